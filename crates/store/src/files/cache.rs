//! The stretches of segments that were last written or read, so that readers near a log's tail need no disk.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::Location;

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

    pub fn get(&self, location: &Location) -> Option<Bytes> {
        let earlier = (location.segment, 0)..=(location.segment, location.position);
        let ((_, start), stretch) = self.stretches.range(earlier).next_back()?;
        location.within(*start, stretch)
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
        assert_eq!(cache.get(&at(1, 102, 4)).unwrap(), "cdef");
        for absent in [at(1, 102, 5), at(1, 99, 2), at(3, 0, 1), at(2, 100, 1)] {
            assert_eq!(cache.get(&absent), None);
        }
        cache.insert((2, 6), "0".into(), 1);
        assert_eq!(cache.get(&at(1, 102, 4)), None);
        assert_eq!(cache.get(&at(2, 5, 1)).unwrap(), "z");
    }
}
