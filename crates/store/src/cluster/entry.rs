//! The journal's entries, and applying them to a working copy.

use std::sync::Arc;

use bytes::Bytes;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Digest, Result, Token,
    codec::{self, Kind, Object},
};
use veilbus_home::{db::Sql, lock};

use super::Journal;
use crate::{
    change::{AnyChange, AnyOutput, Isolation, Step},
    clock::{ORIGIN_MS, Timeline},
};

/// One message of the journal's stream.
#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    pub writer: Token,
    /// A writer's entries count from 1, and one whose number is not above the last is ignored. So
    /// a repeat does nothing, however late it comes, and changes never take effect out of order.
    pub number: u64,
    /// The writer's steady time, or in an entry of a format before that, the date by its clock.
    pub time_ms: u64,
    /// The number of the entry in which the changes begin.
    pub first: u64,
    /// Whether the changes end in this entry.
    pub is_last: bool,
    #[serde(serialize_with = "as_bytes")]
    pub part: &'a [u8],
}

fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Object for Entry<'_> {
    const KIND: Kind = Kind::JournalEntry;
    const NOUN: &'static str = "journal entry";
}

/// Each change is an object of its own, and they follow one another.
impl Object for AnyChange {
    const KIND: Kind = Kind::Change;
    const NOUN: &'static str = "change in the journal";
}

/// An entry's place in the journal, and its hash. Before the first, `seq` is 0.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Position {
    pub seq: u64,
    pub hash: Digest,
}

impl Position {
    pub fn of(seq: u64, entry: &[u8]) -> Self {
        Self { seq, hash: Digest::of("veilbus 1 journal entry", &[entry]) }
    }

    pub fn read(db: &Connection) -> Sql<Self> {
        let (seq, hash) = db.query_row("SELECT seq, hash FROM journal", [], |row| row.try_into())?;
        Ok(Self { seq, hash: Digest(hash) })
    }

    /// Whether any entry has been applied, which is never so in an embedded store.
    pub fn is_in_journal(&self) -> bool {
        self.seq > 0
    }
}

impl Journal {
    /// Applies the entries that come next, and answers those who wait for them.
    pub(super) async fn apply(self: &Arc<Self>, entries: Vec<Bytes>) -> Result<()> {
        let Some(last) = entries.last().cloned() else { return Ok(()) };
        self.with_machine(move |journal, machine| {
            let position = Position::of(journal.applied().seq + entries.len() as u64, &last);
            let work = |step: &mut Step, isolation| {
                let mut own = Vec::new();
                for entry in &entries {
                    let entry: Entry = codec::decode(entry)?;
                    if let Some(outcomes) = apply(step, &entry, isolation)?
                        && entry.writer == journal.writer
                    {
                        own.push((entry.number, outcomes));
                    }
                }
                let mut update = step.db.prepare_cached("UPDATE journal SET seq = ?1, hash = ?2")?;
                update.execute(params![position.seq, position.hash.0])?;
                Ok(own)
            };
            let own = machine
                .commit(|step| work(step, Isolation::None))
                .or_else(|_| machine.commit(|step| work(step, Isolation::EachChange)))?;
            journal.status.send_modify(|status| status.applied = position);
            for (number, outcomes) in own {
                journal.abandon(|overtaken, _| overtaken < number);
                let Some(waiting) = lock(&journal.waiting).remove(&number) else { continue };
                for (reply, outcome) in waiting.replies.into_iter().zip(outcomes) {
                    // A caller that has gone away needs no answer.
                    drop(reply.send(outcome.map_err(|fault| machine.database.explain(fault))));
                }
            }
            Ok(())
        })
        .await
    }
}

/// The outcomes of the changes that the entry completes, if any.
fn apply(step: &mut Step, entry: &Entry, isolation: Isolation) -> Sql<Option<Vec<Sql<AnyOutput>>>> {
    let &Entry { writer, number, time_ms, first, is_last, part } = entry;
    let db = step.db;
    let mut advance = db.prepare_cached(
        "INSERT INTO writers VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET number = ?2, touched_ms = ?3 WHERE number < ?2",
    )?;
    if advance.execute(params![writer, number, time_ms])? == 0 {
        return Ok(None);
    }
    if !is_last {
        db.execute("INSERT INTO parts VALUES (?1, ?2, ?3)", params![writer, number, part])?;
        return Ok(None);
    }
    let mut whole = Vec::new();
    if first < number {
        let mut select =
            db.prepare("SELECT body FROM parts WHERE writer = ?1 AND number >= ?2 ORDER BY number")?;
        let earlier = select
            .query_map(params![writer, first], |row| row.get(0))?
            .collect::<Result<Vec<Vec<u8>>, _>>()?;
        db.execute("DELETE FROM parts WHERE writer = ?1", [writer])?;
        if earlier.len() as u64 != number - first {
            // NATS has lost a part. The change fails, at every broker alike, and the journal goes on.
            return Ok(None);
        }
        whole = earlier.concat();
        whole.extend(part);
    }
    let mut rest = if first < number { &whole } else { part };
    let mut outcomes = Vec::new();
    step.now_ms = if time_ms < ORIGIN_MS { time_ms } else { Timeline::advance(db, time_ms)? };
    while !rest.is_empty() {
        let (change, after) = codec::decode_prefix(rest).map_err(|cause| {
            cause.with_hint("if another broker of the cluster runs a newer Veilbus, upgrade this one")
        })?;
        outcomes.push(step.attempt(&change, isolation)?);
        rest = after;
    }
    Ok(Some(outcomes))
}
