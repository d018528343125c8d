//! How far a reader has followed each run, which is what exposes a replay or a gap.
//!
//! A reader keeps the marks of the runs with the newest messages, by their publishers' signed times. For the runs
//! that it forgets, it keeps each publisher's *horizon*: the time of their newest message. A replay of one of them
//! cannot be dated after that.

use std::collections::HashMap;

use veilbus_envelope::{Token, signature::KeyId};
use veilbus_home::cursors::{MARKS_KEPT, Mark};

pub struct Marks {
    by_id: HashMap<Token, Mark>,
    horizons: HashMap<KeyId, u64>,
    /// Past this many marks, the oldest are forgotten.
    len_max: usize,
    /// Whether marks were forgotten since a cursor was last saved.
    pub has_forgotten: bool,
}

impl Marks {
    pub fn new(marks: Vec<(Token, Mark)>, horizons: Vec<(KeyId, u64)>) -> Self {
        Self {
            by_id: marks.into_iter().collect(),
            horizons: horizons.into_iter().collect(),
            len_max: 2 * MARKS_KEPT,
            has_forgotten: false,
        }
    }

    pub fn get(&self, id: &Token) -> Option<Mark> {
        self.by_id.get(id).copied()
    }

    /// `None` if no run of this publisher has been forgotten.
    pub fn horizon_us(&self, publisher: &KeyId) -> Option<u64> {
        self.horizons.get(publisher).copied()
    }

    pub fn insert(&mut self, id: Token, mark: Mark) {
        advance(&mut self.by_id, id, mark);
        if self.by_id.len() > self.len_max {
            self.forget_oldest();
        }
    }

    pub fn clear(&mut self) {
        self.by_id.clear();
        self.horizons.clear();
    }

    fn forget_oldest(&mut self) {
        let mut times_us: Vec<u64> =
            self.by_id.values().filter_map(|mark| Some(mark.newest?.time_us)).collect();
        if let Some(last) = times_us.len().checked_sub(MARKS_KEPT + 1) {
            let cut_us = *times_us.select_nth_unstable(last).1;
            let is_old =
                |_: &Token, mark: &mut Mark| mark.newest.is_some_and(|newest| newest.time_us <= cut_us);
            for newest in self.by_id.extract_if(is_old).filter_map(|(_, mark)| mark.newest) {
                let horizon_us = self.horizons.entry(newest.publisher).or_default();
                *horizon_us = newest.time_us.max(*horizon_us);
            }
            self.has_forgotten = true;
        }
        self.len_max = self.by_id.len() + MARKS_KEPT;
    }
}

/// The last of each run's marks.
pub fn latest(marks: impl Iterator<Item = (Token, Mark)>) -> Vec<(Token, Mark)> {
    let mut by_id = HashMap::new();
    marks.for_each(|(id, mark)| advance(&mut by_id, id, mark));
    by_id.into_iter().collect()
}

fn advance(by_id: &mut HashMap<Token, Mark>, id: Token, mark: Mark) {
    let known = by_id.entry(id).or_insert(mark);
    // A publisher's clock may step back within a run.
    let newest = known.newest.into_iter().chain(mark.newest).max_by_key(|newest| newest.time_us);
    *known = Mark { newest, ..mark };
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::Digest;
    use veilbus_home::cursors::Newest;

    use super::*;

    const ALICE: KeyId = Digest([1; 32]);
    const BOB: KeyId = Digest([2; 32]);

    fn id(number: u64) -> Token {
        u128::from(number).to_le_bytes()
    }

    fn mark(publisher: KeyId, time_us: u64) -> Mark {
        Mark { next: 1, seq: 1, newest: Some(Newest { publisher, time_us }) }
    }

    #[test]
    fn every_run_has_a_mark_or_lies_behind_its_publishers_horizon() {
        let mut marks = Marks::new(vec![(id(0), Mark::default())], Vec::new());
        let runs = 1..=5 * MARKS_KEPT as u64;
        for run in runs.clone() {
            marks.insert(id(run), mark(ALICE, run));
            assert!(marks.by_id.len() <= 2 * MARKS_KEPT + 1);
        }
        let horizon_us = marks.horizon_us(&ALICE).unwrap();
        assert!(horizon_us <= runs.end() - MARKS_KEPT as u64);
        assert!(runs.into_iter().all(|run| marks.get(&id(run)).is_some() == (run > horizon_us)));
        assert!(marks.get(&id(0)).is_some());
    }

    #[test]
    fn a_flood_of_runs_from_the_future_leaves_anothers_horizon_at_its_own_last_message() {
        let mut marks = Marks::new(Vec::new(), Vec::new());
        marks.insert(id(0), mark(BOB, 50));
        marks.insert(id(0), mark(BOB, 40));
        for run in 1..=3 * MARKS_KEPT as u64 {
            marks.insert(id(run), mark(ALICE, u64::MAX / 2 + run));
        }
        assert_eq!(marks.horizon_us(&BOB), Some(50));
    }
}
