//! What follows from a broker's description of a log.

use std::ops::Range;

use crate::TopicLog;

impl TopicLog {
    /// The ranges that restores have skipped.
    pub fn losses(&self) -> Vec<Range<u64>> {
        self.lost.iter().map(|lost| lost.seq..lost.end_seq).collect()
    }

    /// How many messages the log holds. The numbers that restores have skipped do not count.
    pub fn messages(&self) -> u64 {
        let mut messages = self.end_seq.saturating_sub(self.first_seq);
        for lost in &self.lost {
            messages = messages.saturating_sub(lost.end_seq.saturating_sub(lost.seq));
        }
        messages
    }
}
