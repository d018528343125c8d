//! Generations: how a log goes on after a restore, with numbers that the lost log cannot have reached.
//!
//! A restored store draws an id, takes no messages, and describes its logs in a [`RestoreReport`]. The authority
//! answers with a [`Generation`] in each topic's chain. The chain is the only counter, so neither a clock nor the
//! order in which backups are restored can make two generations overlap.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Name, Token, ZoneId,
    codec::{Kind, Object},
    error,
};

/// No generation begins at this number or above, so that JSON's numbers hold every sequence number exactly.
pub const START_MAX: u64 = (1 << 53) - STRIDE;
/// A generation begins this far past all that is known of the one before, rounded down to [`ROUNDING`].
const STRIDE: u64 = 10 * ROUNDING;
const ROUNDING: u64 = 1_000_000_000_000;
/// A log is no further than this past its newest generation, so one false report cannot use up the numbers. A linked
/// topic has its source's jumps, which its own chain does not show.
const LEAD_MAX: u64 = 32 * STRIDE;

/// The beginning of a generation of one topic's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    /// The id that the restored store drew. Only that store begins the generation.
    pub restore: Token,
    /// The numbers from the end of the restored log to the generation's first. Any message that had one is lost.
    pub lost: Range<u64>,
    /// The topic's epoch when the generation began.
    pub epoch: u64,
}

/// What a restored store says of itself. Nobody signs it, so it is only the broker's word.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreReport {
    pub zone: ZoneId,
    pub restore: Token,
    /// Every topic that the store has heard of, deleted ones included.
    pub logs: BTreeMap<Name, RestoredLog>,
}

/// One topic's log in a restored store.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RestoredLog {
    pub end_seq: u64,
    /// If the log has begun to copy a linked zone's: the first epoch of the topic for which it does.
    pub replica_since: Option<u64>,
}

impl Object for RestoreReport {
    const KIND: Kind = Kind::RestoreReport;
    const NOUN: &'static str = "restore report";
}

/// The numbers to give up when a log that has had these `generations` is restored, and ends at `end_seq`. Returns
/// `None` if the log cannot have come so far, or too few are left.
pub fn numbers_to_skip(generations: &[Generation], end_seq: u64) -> Option<Range<u64>> {
    let end_seq = end_seq.max(1);
    let newest_start = generations.last().map_or(0, |newest| newest.lost.end);
    let reached = newest_start.max(end_seq);
    let start = (reached - reached % ROUNDING).saturating_add(STRIDE);
    (start < START_MAX && reached - newest_start < LEAD_MAX).then_some(end_seq..start)
}

/// The failure of a call that only a signed generation would excuse. It is worth repeating the call, and
/// a caller that gives up reports a rollback.
pub fn unsigned_restore() -> Error {
    error!(
        Unavailable: Rollback,
        "the broker has been rolled back: it says that it was restored, which the authority has not signed"
    )
    .with_hint("if it was restored from a backup, run `veilbus sync` in the authority's home")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restore(generations: &mut Vec<Generation>, end_seq: u64) -> Option<Range<u64>> {
        let lost = numbers_to_skip(generations, end_seq)?;
        generations.push(Generation { restore: [0; 16], lost: lost.clone(), epoch: 1 });
        Some(lost)
    }

    #[test]
    fn a_generation_begins_past_every_earlier_one_whichever_backup_is_restored() {
        let mut generations = Vec::new();
        assert_eq!(restore(&mut generations, 21), Some(21..STRIDE));
        assert_eq!(restore(&mut generations, 21), Some(21..2 * STRIDE));
        assert_eq!(restore(&mut generations, 11), Some(11..3 * STRIDE));
        let long = 5 * STRIDE + 7;
        assert_eq!(restore(&mut generations, long), Some(long..6 * STRIDE));
    }

    #[test]
    fn the_numbers_run_out_before_json_would_round_them() {
        let mut generations = Vec::new();
        while restore(&mut generations, 1).is_some() {}
        assert_eq!(generations.len(), 899);
    }

    #[test]
    fn one_report_cannot_use_up_the_numbers() {
        assert_eq!(numbers_to_skip(&[], LEAD_MAX - 1).map(|lost| lost.end / STRIDE), Some(32));
        for end_seq in [LEAD_MAX, START_MAX - 2 * STRIDE, u64::MAX] {
            assert_eq!(numbers_to_skip(&[], end_seq), None);
        }
    }
}
