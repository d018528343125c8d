//! Choosing the entries that fit on a page. What does not fit is left to the next page, and never skipped.

use std::{collections::VecDeque, ops::Range};

use super::entry::Entry;

/// Remarks take no message's place, but a damaged log can have any number of them.
const REMARKS_MAX: usize = 100;

/// How many more entries of each kind a page can take.
#[derive(Clone, Copy)]
pub struct Room {
    pub messages: usize,
    remarks: usize,
}

impl Room {
    pub fn new(messages: usize) -> Self {
        Self { messages, remarks: REMARKS_MAX }
    }

    pub fn is_used_up(&self) -> bool {
        self.messages == 0 || self.remarks == 0
    }

    /// Keeps the first of `entries`, until the room is used up. Returns where the page then ends, if it is.
    pub fn keep_oldest(&mut self, entries: &mut Vec<Entry>) -> Option<u64> {
        for (index, entry) in entries.iter().enumerate() {
            *self.left_for(entry) -= 1;
            if self.is_used_up() {
                let end = entry.end_seq;
                // A gap goes on one page with the message after it.
                let companions = entries[index + 1..].iter().take_while(|next| next.end_seq == end).count();
                entries.truncate(index + 1 + companions);
                return Some(end);
            }
        }
        None
    }

    fn left_for(&mut self, entry: &Entry) -> &mut usize {
        if entry.is_remark { &mut self.remarks } else { &mut self.messages }
    }
}

/// The newest entries of a stretch that is read forwards.
pub struct Newest {
    /// The room that `entries` leave.
    pub room: Room,
    pub entries: VecDeque<Entry>,
    /// The part of the stretch from which no entry has been dropped.
    pub seqs: Range<u64>,
}

impl Newest {
    /// `room` must not be used up.
    pub fn new(stretch: Range<u64>, room: Room) -> Self {
        Self { room, entries: VecDeque::new(), seqs: stretch }
    }

    pub fn push(&mut self, entry: Entry) {
        while let Some(oldest) = self.entries.front()
            && (*self.room.left_for(&entry) == 0 || oldest.end_seq <= self.seqs.start)
        {
            self.seqs.start = oldest.end_seq.clamp(self.seqs.start, self.seqs.end);
            *self.room.left_for(oldest) += 1;
            self.entries.pop_front();
        }
        *self.room.left_for(&entry) -= 1;
        self.entries.push_back(entry);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    fn message(seq: u64) -> Entry {
        Entry { end_seq: seq + 1, is_remark: false, line: Bytes::new() }
    }

    fn remark(seq: u64) -> Entry {
        Entry { is_remark: true, ..message(seq) }
    }

    fn seqs_of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<u64> {
        entries.into_iter().map(|entry| entry.end_seq - 1).collect()
    }

    #[test]
    fn the_newest_begin_right_after_the_last_entry_that_was_dropped() {
        let mut newest = Newest::new(1..50, Room::new(2));
        for entry in [remark(2), message(5), remark(7), message(20), message(30)] {
            newest.push(entry);
        }
        assert_eq!(seqs_of(&newest.entries), [7, 20, 30]);
        assert_eq!(newest.seqs, 6..50);
    }

    #[test]
    fn a_flood_of_remarks_ends_a_page_and_a_gap_leaves_with_its_message() {
        let mut newest = Newest::new(1..500, Room::new(2));
        newest.push(remark(1));
        newest.push(message(1));
        for seq in 2..=101 {
            newest.push(remark(seq));
        }
        assert_eq!(seqs_of(&newest.entries), Vec::from_iter(2..=101));
        assert_eq!(newest.seqs, 2..500);
        assert!(newest.room.is_used_up());
    }

    #[test]
    fn the_oldest_end_with_the_entry_that_uses_up_the_room() {
        let mut room = Room::new(3);
        assert_eq!(room.keep_oldest(&mut vec![message(1), remark(2)]), None);
        let mut entries = vec![message(5), message(9), remark(10), message(11)];
        assert_eq!(room.keep_oldest(&mut entries), Some(10));
        assert_eq!(seqs_of(&entries), [5, 9]);
    }

    #[test]
    fn a_gap_that_ends_a_page_brings_its_message() {
        let mut entries = Vec::from_iter((1..=100).map(remark));
        entries.extend([message(100), message(101)]);
        assert_eq!(Room::new(5).keep_oldest(&mut entries), Some(101));
        assert_eq!(seqs_of(&entries[99..]), [100, 100]);
    }
}
