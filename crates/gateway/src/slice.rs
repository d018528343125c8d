//! A stretch of a log, and the check of one that was read again against what the feed saw there.
//!
//! A reader that begins in the middle of a log cannot tell a run's old message from its next one. Only the feed has
//! followed each run from its start, so a gateway keeps the [`Span`]s that its feed has verified, and believes a
//! second reading only where it agrees with them.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};
use veilbus_client::Error;
use veilbus_envelope::{Token, error};

pub struct Slice<M> {
    pub seqs: Range<u64>,
    /// The messages for clients, in order.
    pub messages: Vec<M>,
    /// All the verified messages, in order, whether or not they are for clients.
    pub spans: Vec<Span>,
    pub gaps: Vec<Gap>,
}

/// Messages that follow each other both in a log and in one publisher's run. Its fields are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub seqs: Range<u64>,
    /// A hash of the publisher and its run.
    pub run: Token,
    pub epoch: u64,
    /// The first message's number in the run.
    pub first_number: u64,
}

/// Messages that cannot be had.
#[derive(Clone)]
pub struct Gap {
    /// It is empty for a break in a publisher's run, and then starts at the message after the break.
    pub seqs: Range<u64>,
    pub cause: GapCause,
}

#[derive(Clone)]
pub enum GapCause {
    Retention,
    Restore,
    /// The member's grant does not cover the messages, or no longer does.
    Grant,
    Verification(Error),
}

impl<M: Clone> Slice<M> {
    /// What is left of the slice before `end_seq`, given the spans that the feed has verified there. A message that the
    /// feed has refused goes in silence, and one that it has accepted and that is not here becomes a gap.
    pub fn confirmed(&self, verified: &[Span], end_seq: u64, seq_of: impl Fn(&M) -> u64) -> Self {
        let seqs = self.seqs.start..self.seqs.end.min(end_seq);
        let mut agreed = Vec::new();
        let mut gaps = self.gaps.clone();
        // A gateway forgets its spans once the broker has said that retention has removed them.
        let forgotten = seqs.start..verified.first().map_or(seqs.end, |first| first.seqs.start.min(seqs.end));
        for shown in overlapping(&self.spans, &forgotten).iter().filter(|_| !forgotten.is_empty()) {
            gaps.push(Gap { seqs: common(&shown.seqs, &forgotten), cause: GapCause::Retention });
        }
        let mut add_gap = |missing: Range<u64>| {
            if missing.is_empty() || self.gaps.iter().any(|gap| !common(&gap.seqs, &missing).is_empty()) {
                return;
            }
            // The verifier lets a broker pass over messages in silence only under a grant that does not cover them all.
            let cause = match overlapping(&self.spans, &missing) {
                [] => GapCause::Grant,
                _ => GapCause::Verification(
                    error!(Tampered: Replay, "the broker has shown other messages there before"),
                ),
            };
            gaps.push(Gap { seqs: missing, cause });
        };
        for span in overlapping(verified, &seqs) {
            let mut unseen = common(&span.seqs, &seqs);
            for shown in overlapping(&self.spans, &unseen).iter().filter(|shown| shown.agrees_with(span)) {
                let seen = common(&shown.seqs, &unseen);
                add_gap(unseen.start..seen.start);
                unseen.start = seen.end;
                agreed.push(seen);
            }
            add_gap(unseen);
        }
        let is_agreed = |message: &&M| {
            let seq = seq_of(message);
            agreed.get(agreed.partition_point(|seqs| seqs.end <= seq)).is_some_and(|seqs| seqs.contains(&seq))
        };
        let messages = self.messages.iter().filter(is_agreed).cloned().collect();
        Self { seqs, messages, spans: Vec::new(), gaps }
    }
}

impl Span {
    /// Adds the span to those before it, as part of the last if it continues that.
    pub fn append_to(self, spans: &mut Vec<Self>) {
        match spans.last_mut() {
            Some(last) if last.seqs.end == self.seqs.start && last.agrees_with(&self) => {
                last.seqs.end = self.seqs.end
            }
            _ => spans.push(self),
        }
    }

    /// Whether both would put the same message at the same place.
    fn agrees_with(&self, other: &Self) -> bool {
        let offset = |span: &Self| span.seqs.start.wrapping_sub(span.first_number);
        self.run == other.run && self.epoch == other.epoch && offset(self) == offset(other)
    }
}

impl Gap {
    /// The part of the gap that lies within `seqs`, if any does.
    pub fn within(&self, seqs: Range<u64>) -> Option<Range<u64>> {
        let common = common(&self.seqs, &seqs);
        (!common.is_empty() || seqs.contains(&self.seqs.start)).then_some(common)
    }
}

impl fmt::Display for GapCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retention => f.write_str("retention has removed them"),
            Self::Restore => f.write_str("the broker was restored"),
            Self::Grant => f.write_str("the broker withholds them as outside the member's grant"),
            Self::Verification(cause) => write!(f, "they failed their checks: {cause}"),
        }
    }
}

fn common(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn overlapping<'a>(spans: &'a [Span], seqs: &Range<u64>) -> &'a [Span] {
    let later = &spans[spans.partition_point(|span| span.seqs.end <= seqs.start)..];
    &later[..later.partition_point(|span| span.seqs.start < seqs.end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a run, and each digit a number in it. A dot is a place with no message.
    fn spans(log: &str) -> Vec<Span> {
        let mut spans = Vec::new();
        for (seq, message) in (1..).zip(log.split(' ')) {
            if let &[run, number] = message.as_bytes() {
                Span { seqs: seq..seq + 1, run: [run; 16], epoch: 1, first_number: number.into() }
                    .append_to(&mut spans);
            }
        }
        spans
    }

    #[test]
    fn a_second_reading_is_believed_only_where_it_agrees_with_the_first() {
        let verified = spans("a1 a2 a3 b1 . a4 a5");
        assert_eq!(verified.len(), 3);
        for (shown, delivered, missed) in [
            ("a1 a2 a3 b1 . a4 a5", vec![1, 2, 3, 4, 6], vec![]),
            ("a0 a2 a3 c1 . a4 a5", vec![2, 3, 6], vec![1, 4]),
            ("a1 . a3 b1 b2 a4 a5", vec![1, 3, 4, 6], vec![2]),
            ("a2 a3 a4 . . . .", vec![], vec![1, 2, 3, 4, 6]),
        ] {
            let spans = spans(shown);
            let messages = spans.iter().flat_map(|span| span.seqs.clone()).collect();
            let confirmed =
                Slice { seqs: 1..8, messages, spans, gaps: Vec::new() }.confirmed(&verified, 7, |seq| *seq);
            assert_eq!((confirmed.seqs, confirmed.messages), (1..7, delivered), "{shown}");
            assert_eq!(
                Vec::from_iter(confirmed.gaps.into_iter().flat_map(|gap| gap.seqs)),
                missed,
                "{shown}"
            );
        }
    }

    #[test]
    fn messages_before_all_that_is_remembered_are_a_gap() {
        let slice = Slice { seqs: 1..4, messages: vec![1, 2, 3], spans: spans("a1 a2 a3"), gaps: Vec::new() };
        let confirmed = slice.confirmed(&spans(". . a3"), 4, |seq| *seq);
        assert_eq!(confirmed.messages, [3]);
        assert!(matches!(&confirmed.gaps[..], [Gap { seqs, cause: GapCause::Retention }] if *seqs == (1..3)));
    }
}
