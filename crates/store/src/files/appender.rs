//! Appending bodies to segments. Each topic has segments of its own, and so has each upload, so that what is removed
//! together lies together.

use std::{io, num::NonZero, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;
use lru::LruCache;
use veilbus_envelope::{Name, Token};
use veilbus_home::{files::sync_folder, lock};

use super::{Location, Segments, direct::block_end};

const SEGMENT_BYTES_MIN: u64 = 1 << 20;
const SEGMENT_BYTES_MAX: u64 = 32 << 20;
/// A topic with a size limit has about this many segments, so that it keeps to the limit where holes cannot be punched.
const SEGMENTS_PER_LIMIT: u64 = 8;
/// A stream that has not written for longer than so many others starts a new segment.
const STREAMS_MAX: NonZero<usize> = NonZero::new(4096).unwrap();

/// The bodies that share segments.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stream {
    pub topic: Name,
    /// The upload whose chunks these are; `None` for batches.
    pub upload: Option<Token>,
}

/// The one writer of a folder's segments.
pub struct Appender {
    segments: Arc<Segments>,
    /// The segment to which each stream has last written.
    newest: LruCache<Stream, u64>,
    next_segment: u64,
}

/// A body that is on disk. Keep this until the body has its row, since its room is not given back before.
pub struct Written {
    pub location: Location,
    segments: Arc<Segments>,
}

impl Appender {
    /// `next_segment` must be above every segment that a row names.
    pub fn new(segments: Arc<Segments>, next_segment: u64) -> Self {
        Self { segments, newest: LruCache::new(STREAMS_MAX), next_segment }
    }

    /// Appends the bodies with one write, and syncs them. `limit_bytes` is the topic's size limit.
    pub fn append(
        &mut self,
        stream: &Stream,
        limit_bytes: Option<u64>,
        bodies: &[Bytes],
    ) -> io::Result<Vec<Written>> {
        let segment_bytes = limit_bytes.map_or(SEGMENT_BYTES_MAX, |limit| limit / SEGMENTS_PER_LIMIT);
        let written =
            self.place(stream, segment_bytes.clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX), bodies)?;
        let Some(Location { segment, position, .. }) = written.first().map(|first| first.location) else {
            return Ok(written);
        };
        if let Err(cause) = self.write(segment, position, bodies) {
            // After a failed sync nobody knows what the file holds from here on, so it is complete.
            let mut activity = lock(&self.segments.activity);
            activity.ends.remove(&segment);
            activity.stale.insert(segment);
            return Err(cause);
        }
        Ok(written)
    }

    /// Claims room for the bodies, in the stream's newest segment unless that has `segment_bytes`.
    fn place(&mut self, stream: &Stream, segment_bytes: u64, bodies: &[Bytes]) -> io::Result<Vec<Written>> {
        let segments = self.segments.clone();
        let mut activity = lock(&segments.activity);
        let newest =
            self.newest.get(stream).and_then(|segment| Some((*segment, *activity.ends.get(segment)?)));
        let (segment, mut position) = match newest {
            Some((segment, end)) if end < segment_bytes => (segment, end),
            _ => {
                let segment = self.create()?;
                if let Some((_, complete)) = self.newest.push(stream.clone(), segment) {
                    activity.ends.remove(&complete);
                }
                (segment, 0)
            }
        };
        let mut written = Vec::new();
        for body in bodies {
            let location = Location { segment, position, length: body.len() as u64 };
            activity.unsettled.insert((segment, position));
            written.push(Written { location, segments: segments.clone() });
            position += location.length;
        }
        activity.ends.insert(segment, block_end(position));
        Ok(written)
    }

    fn create(&mut self) -> io::Result<u64> {
        loop {
            let segment = self.next_segment;
            self.next_segment += 1;
            match self.segments.create(segment) {
                // A crash has left this one, and no row names it.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                created => return created.map(|()| segment),
            }
        }
    }

    fn write(&self, segment: u64, position: u64, bodies: &[Bytes]) -> io::Result<()> {
        let mut buffer = self.segments.pool.take(bodies.iter().map(Bytes::len).sum());
        let mut length = 0;
        for body in bodies {
            buffer[length..][..body.len()].copy_from_slice(body);
            length += body.len();
        }
        buffer[length..].fill(0);
        let file = self.segments.file(segment)?;
        file.write_all_at(&buffer, position)?;
        file.sync_data()?;
        if position == 0 {
            sync_folder(self.segments.folder())?;
        }
        let memory_bytes = buffer.capacity();
        lock(&self.segments.cache).insert((segment, position), buffer.freeze(length), memory_bytes);
        Ok(())
    }
}

impl Written {
    /// Notes that the body will never have a row.
    pub fn refuse(self) {
        lock(&self.segments.activity).refused.push(self.location);
        self.doubt();
    }

    /// Notes that the body may have no row.
    pub fn doubt(self) {
        lock(&self.segments.activity).stale.insert(self.location.segment);
    }
}

impl Drop for Written {
    fn drop(&mut self) {
        lock(&self.segments.activity).unsettled.remove(&(self.location.segment, self.location.position));
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt, path::Path};

    use super::*;

    const BODY_BYTES: usize = 300_000;

    fn stream(topic: &str) -> Stream {
        Stream { topic: topic.parse().unwrap(), upload: None }
    }

    fn body(fill: u8) -> Bytes {
        vec![fill; BODY_BYTES].into()
    }

    fn open(folder: &Path) -> (Arc<Segments>, Appender) {
        let segments = Arc::new(Segments::new(folder, 0));
        (segments.clone(), Appender::new(segments, 1))
    }

    fn room_used(folder: &Path) -> u64 {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap().blocks() * 512).sum()
    }

    #[test]
    fn each_stream_fills_segments_of_its_own_and_a_new_process_starts_others() {
        let folder = tempfile::tempdir().unwrap();
        let mut stored = Vec::new();
        for _process in 0..2 {
            let (_, mut appender) = open(folder.path());
            for topic in ["a", "b", "a", "a"] {
                let fill = stored.len() as u8;
                let written =
                    appender.append(&stream(topic), Some(1), &[body(fill), body(fill + 1)]).unwrap();
                stored.extend(written.iter().map(|written| written.location));
            }
        }
        let numbers: Vec<_> = stored.iter().step_by(2).map(|location| location.segment).collect();
        assert_eq!(numbers, [1, 2, 1, 3, 4, 5, 4, 6]);
        let segments = Segments::new(folder.path(), 32 << 20);
        for (fill, location) in (0..).zip(&stored) {
            assert!(segments.read(location).unwrap() == body(fill));
        }
        assert!(segments.read(&Location { segment: 9, ..stored[0] }).unwrap().is_empty());
        assert!(segments.read(&Location { position: 1 << 30, ..stored[0] }).unwrap().is_empty());
    }

    #[test]
    fn shrinking_spares_a_body_that_was_written_or_given_its_row_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let (segments, mut appender) = open(folder.path());
        let mut append = |fill| appender.append(&stream("a"), None, &[body(fill)]).unwrap().remove(0);
        drop(append(1));
        let before_second = segments.settled(1);
        let second = append(2);
        let location = second.location;
        let while_unsettled = segments.settled(1);
        drop(second);
        for settled in [before_second, while_unsettled] {
            segments.shrink(1, settled, None).unwrap();
            assert!(segments.read(&location).unwrap() == body(2));
            assert!(room_used(folder.path()) < BODY_BYTES as u64 + 10_000);
        }
        assert_eq!(segments.take_stale(9), [1]);
        segments.shrink(1, segments.settled(1), None).unwrap();
        assert_eq!(room_used(folder.path()), 0);
        assert_eq!(append(3).location.segment, 2);
    }

    #[test]
    fn refused_bodies_and_torn_tails_give_their_room_back() {
        let folder = tempfile::tempdir().unwrap();
        let (segments, mut appender) = open(folder.path());
        let mut written = appender.append(&stream("a"), None, &[1, 2, 3, 4].map(body)).unwrap();
        written.remove(1).refuse();
        let kept = [written[0].location, written[1].location];
        segments.punch_refused().unwrap();
        assert!(room_used(folder.path()) < 3 * BODY_BYTES as u64 + 20_000);

        let (restarted, _) = open(folder.path());
        restarted.shrink(1, restarted.settled(1), Some(0..kept[1].range().end)).unwrap();
        assert!(room_used(folder.path()) < 2 * BODY_BYTES as u64 + 20_000);
        assert!(kept.map(|location| restarted.read(&location).unwrap()) == [1, 3].map(body));
    }
}
