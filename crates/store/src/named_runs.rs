//! Named runs: which stream may write to one, and the publisher's checkpoint of its input.
//!
//! The store compares no input. It keeps a checkpoint with the messages that it covers, and shuts out all but the
//! newest stream, so that nothing can be stored between a publisher's look at the checkpoint and its next batch.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Result, Token};
use veilbus_home::db::Sql;

use crate::{
    Append, Extent, Refusal, RunId, Store,
    append::PutBatch,
    batches::{Run, find_run},
    change::{Change, Record, Step},
    windows::AddReadings,
};

impl Store {
    /// Makes `stream` the only one that may [append](Self::append_named) to the run.
    pub async fn claim_run(&self, run: RunId, stream: Token) -> Result<()> {
        self.engine.write(ClaimRun { run, stream }).await
    }

    /// Like [`Self::append`], for the stream that has claimed the run.
    pub fn append_named(
        &self,
        run: RunId,
        batch: Append,
        stream: Token,
        checkpoint: Bytes,
    ) -> impl Future<Output = Result<Result<u64, Refusal>>> + use<> {
        self.engine.write(PutNamedBatch { put: PutBatch { run, batch }, stream, checkpoint })
    }
}

/// The checkpoint of all the run's messages, which is empty if there is none.
pub(crate) fn checkpoint(db: &Connection, run: &Run) -> Sql<Bytes> {
    let mut select = db.prepare_cached("SELECT checkpoint FROM named_runs WHERE run = ?1 AND count = ?2")?;
    let checkpoint: Option<Vec<u8>> =
        select.query_row(params![run.id, run.next], |row| row.get(0)).optional()?;
    Ok(checkpoint.unwrap_or_default().into())
}

fn find(db: &Connection, run: &RunId) -> Sql<Option<Run>> {
    find_run(db, Extent::of(db, &run.topic)?.id, run)
}

/// Notes the checkpoint of all that the run holds now.
fn keep_checkpoint(db: &Connection, run: &RunId, checkpoint: &[u8]) -> Sql<()> {
    let Some(run) = find(db, run)? else { return Ok(()) };
    db.prepare_cached(
        "INSERT INTO named_runs VALUES (?1, NULL, ?2, ?3) ON CONFLICT DO UPDATE SET count = ?2, checkpoint = ?3",
    )?
    .execute(params![run.id, run.next, checkpoint])?;
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct ClaimRun {
    run: RunId,
    stream: Token,
}

impl Change for ClaimRun {
    type Output = ();

    fn apply(&self, &mut Step { db, now_ms, .. }: &mut Step) -> Sql<()> {
        let topic = Extent::of(db, &self.run.topic)?.id;
        let run: i64 = db
            .prepare_cached(
                "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, 0, NULL, zeroblob(10), ?4)
                 ON CONFLICT DO UPDATE SET touched_ms = ?4 RETURNING id",
            )?
            .query_row(params![topic, self.run.publisher.0, self.run.token, now_ms], |row| row.get(0))?;
        db.prepare_cached(
            "INSERT INTO named_runs VALUES (?1, ?2, 0, x'') ON CONFLICT DO UPDATE SET stream = ?2",
        )?
        .execute(params![run, self.stream])?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct PutNamedBatch {
    put: PutBatch,
    stream: Token,
    checkpoint: Bytes,
}

impl Change for PutNamedBatch {
    type Output = Result<u64, Refusal>;

    fn record(&mut self) -> Option<Record<'_>> {
        self.put.record()
    }

    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        let db = step.db;
        let run = find(db, &self.put.run)?.map(|run| run.id);
        let mut claim = db.prepare_cached("SELECT 1 FROM named_runs WHERE run = ?1 AND stream = ?2")?;
        if !claim.exists(params![run, self.stream])? {
            return Ok(Err(Refusal::OutOfTurn));
        }
        let stored = self.put.apply(step)?;
        // A counted run has no checkpoints, and one that covers fewer messages than the run holds is never given out.
        if stored.is_ok() && !self.checkpoint.is_empty() {
            keep_checkpoint(db, &self.put.run, &self.checkpoint)?;
        }
        Ok(stored)
    }
}

/// Readings, with the checkpoints of their named runs. They need no claim: a contributor sends one call at a time,
/// and a call that another has overtaken is out of sequence.
#[derive(Serialize, Deserialize)]
pub struct AddNamedReadings {
    pub(crate) readings: AddReadings,
    pub(crate) checkpoints: Vec<(RunId, Bytes)>,
    /// The date less the steady time, for a window that the readings open.
    pub(crate) date_offset_ms: i64,
}

impl Change for AddNamedReadings {
    type Output = Result<(), Refusal>;

    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        let stored = self.readings.apply_on(step, step.now_ms.saturating_add_signed(self.date_offset_ms))?;
        if stored.is_ok() {
            for (run, checkpoint) in &self.checkpoints {
                keep_checkpoint(step.db, run, checkpoint)?;
            }
        }
        Ok(stored)
    }
}
