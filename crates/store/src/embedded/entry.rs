//! The entries of the write-ahead segment, and bringing a database up to date with them.
//!
//! Each entry says where the logs that were last written ended before it. So when an entry is damaged and a later one
//! is sound, the numbers that the damaged one had given out are known: they stay used, and readers are told the range.

use std::{collections::VecDeque, path::Path};

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Context, Result, Token, error};
use veilbus_home::{WRITE_AHEAD, db::Sql};

use crate::{
    Absence, Gap,
    body::Staged,
    change::{AnyChange, Content, Placed, Step},
    clock::Timeline,
    files::{Scan, scan_write_ahead},
    replica::put_gap,
};

/// An entry repeats the ends of this many logs, or of all those that the entry before it has written.
const ENDS_MAX: usize = 64;

/// A group of records that one sync has committed. `C` is a change, or a reference to one.
#[derive(Serialize, Deserialize)]
pub struct Entry<C = AnyChange> {
    /// Entries count from 1, for the life of the store.
    pub number: u64,
    now_ms: u64,
    /// `ends` has every log that the entries from this number on have written.
    ends_from: u64,
    /// The row of each such topic, and where its log ended before this entry.
    ends: Vec<(i64, u64)>,
    records: Vec<Logged<C>>,
}

/// A change that has altered the database.
#[derive(Serialize, Deserialize)]
pub struct Logged<C> {
    pub change: C,
    pub staged: Option<Staged>,
    pub placed: Option<Placed>,
}

impl<C: Serialize> Entry<C> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, Vec::with_capacity(1 << 10)).expect("every sequence here knows its length")
    }
}

impl Entry {
    pub fn decode(payload: &[u8]) -> Result<Self> {
        postcard::from_bytes(payload).map_err(|_| {
            error!(Failed, "the write-ahead segment has an entry that this Veilbus cannot read")
                .with_hint("if a newer Veilbus has served this home, upgrade")
        })
    }
}

/// The logs that have been written since the database's last commit.
pub struct RecentEnds {
    /// The number of the last entry that wrote to a log, the topic's row, and the log's end. The oldest is first.
    logs: VecDeque<(u64, i64, u64)>,
    from: u64,
}

impl RecentEnds {
    /// `from` is the number of the next entry.
    pub fn new(from: u64) -> Self {
        Self { logs: VecDeque::new(), from }
    }

    pub fn entry<C>(&self, number: u64, now_ms: u64, records: Vec<Logged<C>>) -> Entry<C> {
        let ends = self.logs.iter().map(|&(_, topic, end_seq)| (topic, end_seq)).collect();
        Entry { number, now_ms, ends_from: self.from, ends, records }
    }

    /// Takes in an entry that is on disk.
    pub fn note<C>(&mut self, entry: &Entry<C>) {
        for Placed { topic, seqs } in entry.records.iter().filter_map(|record| record.placed.as_ref()) {
            let earlier = self.logs.iter().rposition(|(_, other, _)| other == topic);
            let earlier_end = earlier.and_then(|place| self.logs.remove(place)).map_or(0, |(_, _, end)| end);
            self.logs.push_back((entry.number, *topic, seqs.end.max(earlier_end)));
        }
        while self.logs.len() > ENDS_MAX
            && let Some(&(number, ..)) = self.logs.front()
            && number < entry.number
        {
            self.logs.pop_front();
            self.from = number + 1;
        }
    }
}

/// What the write-ahead segment had when it was read.
pub struct Tail {
    /// The sound entries, in order.
    pub entries: Vec<Entry>,
    is_start_damaged: bool,
}

impl Tail {
    /// Reads the store in `folder`. It is `None` if the file is lost or is another store's.
    pub fn read(folder: &Path, store: &Token) -> Result<Option<Self>> {
        let file = folder.join(WRITE_AHEAD);
        let scan = scan_write_ahead(&file, store).context(format_args!("cannot read {}", file.display()))?;
        let Some(Scan { payloads, is_start_damaged }) = scan else { return Ok(None) };
        let mut entries =
            payloads.iter().map(|payload| Entry::decode(payload)).collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| entry.number);
        Ok(Some(Self { entries, is_start_damaged }))
    }

    /// Applies the entries that the database lacks.
    pub fn replay(self, step: &mut Step) -> Sql<Coverage> {
        let stored = applied_number(step.db)?;
        // Only a later entry could say what the damaged ones at the start had.
        if self.is_start_damaged && self.entries.last().is_none_or(|newest| newest.number <= stored) {
            return Ok(Coverage::Partial);
        }
        replay(step, self.entries)
    }
}

/// The number of the last entry that the database has.
pub fn applied_number(db: &Connection) -> Sql<u64> {
    Ok(db.query_row("SELECT applied FROM files", [], |row| row.get(0))?)
}

/// How far the entries have accounted for what came before them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    /// Every message is there, or in a range that is known to be lost.
    Whole,
    /// Messages may be lost whose numbers nobody knows.
    Partial,
}

/// Applies the entries that the database lacks. One that a crash has torn is the last, and is simply not among them.
pub fn replay(step: &mut Step, entries: Vec<Entry>) -> Sql<Coverage> {
    let db = step.db;
    let stored = applied_number(db)?;
    let mut applied = stored;
    let mut coverage = Coverage::Whole;
    for entry in entries.into_iter().filter(|entry| entry.number > stored) {
        if entry.ends_from > applied + 1 {
            coverage = Coverage::Partial;
        }
        if entry.number > applied + 1 {
            for (topic, end_seq) in entry.ends {
                lose_before(db, topic, end_seq)?;
            }
        }
        step.now_ms = entry.now_ms;
        Timeline::advance(db, entry.now_ms)?;
        for record in entry.records {
            redo(step, record)?;
        }
        applied = entry.number;
    }
    if applied > stored {
        db.execute("UPDATE files SET applied = ?1", [applied])?;
    }
    Ok(coverage)
}

fn redo(step: &mut Step, Logged { mut change, staged, placed }: Logged<AnyChange>) -> Sql<()> {
    if let Some(Content::Batch(batch)) = change.record().map(|record| record.content) {
        // The run's earlier messages were acknowledged, even if they are lost.
        batch.acknowledged = batch.contents.first;
    }
    let Some(Placed { topic, seqs }) = placed else {
        return step.apply_staged(&change, staged).map(drop);
    };
    lose_before(step.db, topic, seqs.start)?;
    step.apply_staged(&change, staged)?;
    // The batch is refused if its key record or a chunk was in a damaged entry.
    lose_before(step.db, topic, seqs.end)
}

/// Makes a log reach `end_seq`, and reports what it lacks for that.
fn lose_before(db: &Connection, topic: i64, end_seq: u64) -> Sql<()> {
    let mut select =
        db.prepare_cached("SELECT name, end_seq, shift NOT NULL FROM topics WHERE id = ?1 AND end_seq < ?2")?;
    let row: Option<(String, u64, bool)> =
        select.query_row((topic, end_seq), |row| row.try_into()).optional()?;
    let Some((name, first_lost, is_replica)) = row else { return Ok(()) };
    let last_lost = end_seq - 1;
    tracing::error!(
        "messages {first_lost} to {last_lost} of {name} are lost: the write-ahead segment is damaged"
    );
    db.execute("UPDATE topics SET end_seq = ?2 WHERE id = ?1", params![topic, end_seq])?;
    if is_replica {
        let why = Absence::Damaged("the broker's write-ahead segment was damaged".into());
        put_gap(db, topic, &Gap { seqs: first_lost..end_seq, why })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_names_the_end_of_every_log_that_it_claims_to_cover() {
        let mut recent = RecentEnds::new(1);
        let mut written: Vec<(u64, i64, u64)> = Vec::new();
        for number in 1..=60_u64 {
            let topics = (0..number * 7 % 90).map(|place| (place * number % 200) as i64);
            let placed = |topic| Some(Placed { topic, seqs: number..number + 1 });
            let records = topics.map(|topic| Logged { change: (), staged: None, placed: placed(topic) });
            let entry = recent.entry(number, 0, records.collect());
            assert!(entry.ends_from <= (number - 1).max(1), "the entry before is always covered");
            assert!(entry.ends.len() < 90);
            for &(_, topic, end_seq) in written.iter().filter(|(earlier, ..)| *earlier >= entry.ends_from) {
                assert!(entry.ends.iter().any(|&(other, end)| other == topic && end >= end_seq));
            }
            recent.note(&entry);
            for placed in entry.records.iter().flat_map(|record| &record.placed) {
                written.push((number, placed.topic, placed.seqs.end));
            }
        }
        assert!(recent.from > 50);
    }
}
