//! Reading a segment ahead of its reader, so that the disk works while the last page is being sent.

use std::{
    ops::Range,
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use veilbus_home::lock;

use super::{Location, Segments};

/// How many stretches may lie ready, or be on their way, past a reader's place.
const LEAD_STRETCHES: u64 = 2;
/// How many stretches of all segments may be on their way.
const UNDER_WAY_MAX: usize = 4;

/// The stretches that are being read ahead.
#[derive(Default)]
pub(super) struct UnderWay {
    stretches: Mutex<Vec<Claimed>>,
    ended: Condvar,
}

struct Claimed {
    segment: u64,
    range: Range<u64>,
    /// Until then the read may be queued behind the very threads that would wait for it.
    has_begun: bool,
}

impl UnderWay {
    /// Blocks while a part of the body is being read.
    pub fn wait_for(&self, body: &Location) {
        let overlaps = |Claimed { segment, range, has_begun }: &Claimed| {
            *has_begun
                && *segment == body.segment
                && range.start < body.range().end
                && body.position < range.end
        };
        let waited = self.ended.wait_while(lock(&self.stretches), |all| all.iter().any(overlaps));
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}

/// A claim on a stretch. While it runs, whoever needs a body in it waits.
pub struct ReadAhead {
    segments: Arc<Segments>,
    segment: u64,
    range: Range<u64>,
}

impl ReadAhead {
    /// Claims the next stretch that a reader will need after the body `last`, unless it has its lead already.
    pub fn claim(segments: &Arc<Segments>, last: &Location) -> Option<Self> {
        let segment = last.segment;
        let stretch_bytes = segments.stretch_bytes();
        let limit = segments.settled_end(segment);
        let mut under_way = lock(&segments.under_way.stretches);
        let lead_end = limit.min(last.range().end + (LEAD_STRETCHES - 1) * stretch_bytes);
        let mut start = last.position;
        while start < lead_end {
            let coming =
                under_way.iter().find(|other| other.segment == segment && other.range.contains(&start));
            let cached_end = || lock(&segments.cache).end_of_stretch(segment, start);
            match coming.map(|claimed| claimed.range.end).or_else(cached_end) {
                Some(end) => start = end,
                None => break,
            }
        }
        // A body that has left the cache shows that there is no room for reading ahead.
        if !(last.range().end..lead_end).contains(&start) || under_way.len() >= UNDER_WAY_MAX {
            return None;
        }
        let range = start..limit.min(start + stretch_bytes);
        under_way.push(Claimed { segment, range: range.clone(), has_begun: false });
        Some(Self { segments: segments.clone(), segment, range })
    }

    /// Reads the stretch into the cache. A fault is left for the read that needs a body.
    pub fn run(self) {
        for claimed in lock(&self.segments.under_way.stretches).iter_mut() {
            claimed.has_begun |= self.is(claimed);
        }
        drop(self.segments.read_stretch(self.segment, self.range.clone()));
    }

    fn is(&self, claimed: &Claimed) -> bool {
        claimed.segment == self.segment && claimed.range == self.range
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        let under_way = &self.segments.under_way;
        lock(&under_way.stretches).retain(|claimed| !self.is(claimed));
        under_way.ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::files::{Appender, Stream};

    const CACHE_BYTES: usize = 4 << 20;

    /// Bodies that end within blocks and straddle stretches, in one segment, of which nothing is cached.
    fn cold_segment(folder: &std::path::Path) -> (Arc<Segments>, Vec<(Location, Bytes)>) {
        let segments = Arc::new(Segments::new(folder, CACHE_BYTES));
        let mut appender = Appender::new(segments.clone(), 1);
        let stream = Stream { topic: "vitals".parse().unwrap(), upload: None };
        let body = |number: usize| (0..60_001).map(|index| (index % 251 + number) as u8).collect();
        let bodies: Vec<Bytes> = (0..60).map(body).collect();
        let mut stored = Vec::new();
        for group in bodies.chunks(7) {
            let written = appender.append(&stream, None, group).unwrap();
            stored.extend(written.iter().map(|written| written.location).zip(group.iter().cloned()));
        }
        segments.set_cache_bytes(CACHE_BYTES);
        (segments, stored)
    }

    #[test]
    fn only_the_first_body_of_a_segment_waits_for_the_disk() {
        let folder = tempfile::tempdir().unwrap();
        let (segments, stored) = cold_segment(folder.path());
        assert!(ReadAhead::claim(&segments, &stored[0].0).is_none());
        segments.read(&stored[0].0).unwrap();
        let mut reads = 0;
        for (location, body) in &stored {
            assert!(segments.cached(location).as_ref() == Some(body), "{location:?}");
            if let Some(ahead) = ReadAhead::claim(&segments, location) {
                ahead.run();
                reads += 1;
            }
        }
        assert_eq!(reads, stored[59].0.range().end / segments.stretch_bytes());
    }

    #[test]
    fn a_stretch_is_claimed_once_and_a_claim_that_has_not_begun_holds_up_nobody() {
        let folder = tempfile::tempdir().unwrap();
        let (segments, stored) = cold_segment(folder.path());
        segments.read(&stored[0].0).unwrap();
        let _claim = ReadAhead::claim(&segments, &stored[1].0).unwrap();
        assert!(ReadAhead::claim(&segments, &stored[1].0).is_none());
        let (location, body) = &stored[5];
        assert!(segments.cached(location).is_none());
        assert!(segments.read(location).unwrap() == body);
    }
}
