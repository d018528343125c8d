//! The stretches of segments that were last written or read, so that readers near a log's tail need no disk.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::{Location, direct::block_end};

/// The size of the cache unless the operator sets another.
pub const CACHE_BYTES_DEFAULT: usize = 32 << 20;

/// A segment, and a position in it.
type Start = (u64, u64);

/// The oldest stretch goes first.
pub struct Cache {
    stretches: BTreeMap<Start, Bytes>,
    /// Each stretch in the order of arrival, with the memory that it takes up.
    arrivals: VecDeque<(Start, usize)>,
    bytes: usize,
    bytes_max: usize,
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        Self { stretches: BTreeMap::new(), arrivals: VecDeque::new(), bytes: 0, bytes_max }
    }

    pub fn bytes_max(&self) -> usize {
        self.bytes_max
    }

    /// The body's bytes, in as many parts as it has stretches.
    pub fn get(&self, location: &Location) -> Option<Vec<Bytes>> {
        let mut parts = Vec::new();
        let mut rest = location.range();
        while !rest.is_empty() {
            let (start, stretch) = self.stretch_before(location.segment, rest.start)?;
            let end = rest.end.min(start + stretch.len() as u64);
            if end <= rest.start {
                return None;
            }
            parts.push(stretch.slice((rest.start - start) as usize..(end - start) as usize));
            rest.start = end;
        }
        Some(parts)
    }

    /// Where the last block ends of the stretch that holds `position`.
    pub fn end_of_stretch(&self, segment: u64, position: u64) -> Option<u64> {
        let (start, stretch) = self.stretch_before(segment, position)?;
        Some(block_end(start + stretch.len() as u64)).filter(|end| *end > position)
    }

    /// The last stretch that starts no later than `position`, with its start.
    fn stretch_before(&self, segment: u64, position: u64) -> Option<(u64, &Bytes)> {
        let ((_, start), stretch) = self.stretches.range((segment, 0)..=(segment, position)).next_back()?;
        Some((*start, stretch))
    }

    pub fn insert(&mut self, start: Start, stretch: Bytes, memory_bytes: usize) {
        self.stretches.insert(start, stretch);
        self.arrivals.push_back((start, memory_bytes));
        self.bytes += memory_bytes;
        while self.bytes > self.bytes_max
            && let Some((oldest, memory_bytes)) = self.arrivals.pop_front()
        {
            self.stretches.remove(&oldest);
            self.bytes -= memory_bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_found_only_whole_and_until_newer_ones_take_its_room() {
        let at = |segment, position, length| Location { segment, position, length };
        let mut cache = Cache::new(20);
        cache.insert((1, 100), "abcdef".into(), 10);
        cache.insert((2, 0), "uvwxyz".into(), 10);
        assert_eq!(cache.get(&at(1, 102, 4)).unwrap(), ["cdef"]);
        for absent in [at(1, 102, 5), at(1, 99, 2), at(3, 0, 1), at(2, 100, 1)] {
            assert_eq!(cache.get(&absent), None);
        }
        cache.insert((2, 6), "0".into(), 1);
        assert_eq!(cache.get(&at(1, 102, 4)), None);
        assert_eq!(cache.get(&at(2, 5, 1)).unwrap(), ["z"]);
        assert_eq!(cache.get(&at(2, 4, 3)).unwrap(), ["yz", "0"]);
    }
}
