//! Counting messages in a log whose numbers have holes. A restore skips far more numbers than any log has messages.

use std::{iter, ops::Range};

/// Reading this many messages costs about as much as a new subscription.
const SHORTCUT_MESSAGES_MIN: u64 = 500;

/// The ranges that hold no messages, in order. They are the broker's word, so they only choose what to ask for next:
/// each of them is still read, and reported by the subscription.
pub struct Holes(Vec<Range<u64>>);

impl Holes {
    /// The log begins at `first_seq`, and restores have skipped `lost`.
    pub fn new(first_seq: u64, lost: &[Range<u64>]) -> Self {
        Self(iter::once(1..first_seq).chain(lost.iter().cloned()).collect())
    }

    /// How many of `seqs` are messages.
    pub fn messages_in(&self, seqs: Range<u64>) -> u64 {
        let overlap = |hole: &Range<u64>| hole.end.min(seqs.end).saturating_sub(hole.start.max(seqs.start));
        self.0.iter().map(overlap).fold(seqs.end.saturating_sub(seqs.start), u64::saturating_sub)
    }

    /// Stretches that lead from `end` back to number 1. The first has `count` messages, which must not be 0, and each
    /// has twice as many as the last. So reaching a message costs at most about twice its distance.
    pub fn stretches_before(&self, mut end: u64, mut count: u64) -> impl Iterator<Item = Range<u64>> {
        iter::from_fn(move || {
            let stretch = self.step_back(end, count)..end;
            end = stretch.start;
            count = count.saturating_mul(2);
            (!stretch.is_empty()).then_some(stretch)
        })
    }

    /// The number halfway from `read` to `end`, if going there saves more than it costs to read `read` again.
    pub fn shortcut(&self, read: Range<u64>, end: u64) -> Option<u64> {
        let half = self.messages_in(read.end..end) / 2;
        if half < self.messages_in(read.clone()).max(SHORTCUT_MESSAGES_MIN) {
            return None;
        }
        Some(self.step_back(end, half)).filter(|middle| *middle > read.end)
    }

    /// The number that lies `count` messages before `end`, or 1.
    fn step_back(&self, end: u64, mut count: u64) -> u64 {
        let mut start = end;
        for hole in self.0.iter().rev() {
            let messages_after = start.saturating_sub(hole.end.max(hole.start));
            if messages_after >= count {
                break;
            }
            count -= messages_after;
            start = start.min(hole.start);
        }
        start.saturating_sub(count).max(1)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Checks that the stretches cover every number before `end` once, and returns them.
    fn tiling(holes: &Holes, end: u64, count: u64) -> Vec<Range<u64>> {
        let stretches: Vec<_> = holes.stretches_before(end, count).take(100).collect();
        let mut reached = end;
        for stretch in &stretches {
            assert_eq!(stretch.end, reached);
            reached = stretch.start;
        }
        assert_eq!(reached, 1);
        stretches
    }

    #[test]
    fn each_stretch_has_twice_the_messages_of_the_last_and_splits_no_hole() {
        for seed in 0..2000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let first_seq = rng.random_range(1..20);
            let mut messages = Vec::new();
            let mut lost = Vec::new();
            let mut next_seq = first_seq;
            for _ in 0..rng.random_range(0..80) {
                if rng.random_bool(0.1) {
                    let length = 1 << rng.random_range(0..50);
                    lost.push(next_seq..next_seq + length);
                    next_seq += length;
                } else {
                    messages.push(next_seq);
                    next_seq += 1;
                }
            }
            let holes = Holes::new(first_seq, &lost);
            let end = if rng.random() { next_seq } else { rng.random_range(1..=next_seq) };
            let mut count = rng.random_range(1..8);
            let mut left = messages.iter().filter(|seq| **seq < end).count() as u64;
            for stretch in tiling(&holes, end, count) {
                let held = messages.iter().filter(|seq| stretch.contains(seq)).count() as u64;
                assert_eq!(held, count.min(left), "seed {seed}");
                assert_eq!(holes.messages_in(stretch.clone()), held, "seed {seed}");
                assert!(stretch.start == 1 || messages.contains(&stretch.start), "seed {seed}");
                left -= held;
                count *= 2;
            }
        }
    }

    #[test]
    fn a_shortcut_halves_the_messages_that_are_left_if_that_is_worth_it() {
        let holes = Holes::new(1, &[5_001..1_000_001, 1_000_002..1_000_003]);
        assert_eq!(holes.shortcut(901..1001, 1_001_002), Some(3501));
        assert_eq!(holes.shortcut(1..3001, 1_001_002), None);
        assert_eq!(holes.shortcut(4901..5001, 1_000_500), None);
    }

    #[test]
    fn no_holes_that_a_broker_invents_make_a_number_go_unread() {
        for seed in 0..2000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut number = || rng.random::<u64>() >> rng.random_range(0..64);
            let lost: Vec<_> = (0..4).map(|_| number()..number()).collect();
            let holes = Holes::new(number(), &lost);
            for stretch in tiling(&holes, number().max(1), 100) {
                assert!(holes.messages_in(stretch.clone()) <= stretch.end - stretch.start, "seed {seed}");
            }
        }
    }
}
