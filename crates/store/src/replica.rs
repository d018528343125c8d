//! Writing to a replica of another broker's log: each record at its own number, once.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Name, Result};
use veilbus_home::db::Sql;

use crate::{
    Append, Extent, PassageOfKey, Refusal, RunId, Store,
    batches::{KeyLookup, Place, find_run, insert},
    body::{BODY_COLUMNS, NewBody},
    change::{Change, Content, Event, Record, Step},
    checksum::checksum,
    clock::ORIGIN_MS,
    keys,
    read::{BATCH_COLUMNS, BatchRow},
};

/// Stands for a place in the log that a replica has not reached.
pub(crate) const NOT_YET: u64 = 1 << 62;
/// The values of the column `expired` of `gaps`, besides 0.
const EXPIRED: u8 = 1;
pub(crate) const LOST: u8 = 2;

/// The replica of one life of a topic. What was meant for it must not reach a later topic of that name.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaId {
    pub topic: Name,
    pub first_epoch: u64,
    /// Whether the replica has the source's own epochs and numbers.
    pub is_relay: bool,
    /// Whether the topic is this zone's own, so that a batch's `late_in` is an epoch here.
    pub has_origins_epochs: bool,
}

/// A batch as the source's log has it.
#[derive(Serialize, Deserialize)]
pub struct Copied {
    pub seq: u64,
    /// See [`StoredBatch::late_in`](crate::StoredBatch::late_in).
    pub late_in: u64,
    /// How old the source says that the batch is. In a journal entry from before steady time, this is its date.
    pub age_ms: u64,
    pub run: RunId,
    /// The batch, whose `sealed_in` is the epoch here that its capsule belongs to.
    pub batch: Append,
}

/// Messages that a log lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub seqs: Range<u64>,
    pub why: Absence,
}

/// Why a log lacks messages. Only a replica has gaps that are not [`Self::Lost`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Absence {
    /// The source's retention had removed the messages.
    Expired,
    /// The messages are older than the link's history.
    Withheld,
    /// The messages were missing or failed their checks, for this cause. A later batch may repair the gap.
    Damaged(String),
    /// A restore has skipped these numbers, and lost whichever messages had them.
    Lost,
}

impl Store {
    /// Settles which of this log's numbers the source's `first_seq` has.
    pub async fn begin_replica(&self, replica: ReplicaId, first_seq: u64) -> Result<()> {
        self.engine.write(BeginReplica(replica, first_seq)).await
    }

    /// Queues a batch at once. It must come next in the log, or fill a damaged gap, or be there already:
    /// every broker of a cluster follows the source.
    pub fn copy(
        &self,
        replica: ReplicaId,
        replicated: Copied,
    ) -> impl Future<Output = Result<Result<(), Refusal>>> + use<> {
        self.engine.write(ReplicateBatch(replica, replicated))
    }

    /// Like [`Self::copy`], for a batch whose key record comes with it and has a passage.
    pub fn copy_with_passage(
        &self,
        replica: ReplicaId,
        replicated: Copied,
        passage: PassageOfKey,
    ) -> impl Future<Output = Result<Result<(), Refusal>>> + use<> {
        self.engine.write(ReplicateBatchWithPassage(ReplicateBatch(replica, replicated), passage))
    }

    /// Queues a gap at once. It must come next in the log.
    pub fn copy_gap(
        &self,
        replica: ReplicaId,
        gap: Gap,
    ) -> impl Future<Output = Result<Result<(), Refusal>>> + use<> {
        self.engine.write(ReplicateGap(replica, gap))
    }

    /// Makes the replica end at `end_seq`, if all that it has from there on is gaps: a source that claimed too
    /// much must not leave it out of step for good. Returns whether it did.
    pub async fn rewind(&self, replica: ReplicaId, end_seq: u64) -> Result<bool> {
        self.engine.write(Rewind(replica, end_seq)).await
    }

    /// The newest damaged gaps that retention has not passed.
    pub async fn damage(&self, topic: Name, limit: u32) -> Result<Vec<Gap>> {
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            let mut select = db.prepare_cached(
                "SELECT seq, end_seq, expired, cause FROM gaps
                 WHERE topic = ?1 AND end_seq > ?2 AND cause NOT NULL ORDER BY end_seq DESC LIMIT ?3",
            )?;
            Ok(select
                .query_map(params![extent.id, extent.first_seq, limit], gap)?
                .collect::<Result<_, _>>()?)
        };
        self.engine.read(work).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct BeginReplica(ReplicaId, u64);

impl Change for BeginReplica {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let Self(replica, first_seq) = self;
        let db = step.db;
        let Some(extent) = extent(db, replica)? else { return Ok(()) };
        if extent.is_replica() {
            return Ok(());
        }
        let start = if replica.is_relay { *first_seq } else { extent.end_seq };
        db.execute(
            "UPDATE topics SET first_seq = ?2, end_seq = ?2, shift = ?2 - ?3 WHERE id = ?1",
            params![extent.id, start, first_seq],
        )?;
        step.events.push(Event::Readable(replica.topic.clone()));
        start_epoch(db, extent.id, replica.first_epoch, start)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReplicateBatch(ReplicaId, Copied);

impl Change for ReplicateBatch {
    type Output = Result<(), Refusal>;

    fn record(&mut self) -> Option<Record<'_>> {
        Some(Record { topic: &self.0.topic, content: Content::Batch(&mut self.1.batch) })
    }

    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        let Self(replica, replicated) = self;
        let Some(extent) = extent(step.db, replica)? else { return Ok(Err(Refusal::EpochEnded)) };
        step.events.push(Event::Readable(replica.topic.clone()));
        put_batch(step, &extent, replica, replicated)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReplicateBatchWithPassage(ReplicateBatch, PassageOfKey);

impl Change for ReplicateBatchWithPassage {
    type Output = Result<(), Refusal>;

    fn record(&mut self) -> Option<Record<'_>> {
        self.0.record()
    }

    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        let Self(batch, passage) = self;
        let ReplicateBatch(replica, replicated) = batch;
        let topic = Extent::of(step.db, &replica.topic)?.id;
        if !passage.is_at_hand(step.db, topic)? {
            return Ok(Err(Refusal::KeyMissing));
        }
        let stored = batch.apply(step)?;
        if stored.is_ok() {
            passage.attach(step.db, topic, replicated.seq)?;
        }
        Ok(stored)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReplicateGap(ReplicaId, Gap);

impl Change for ReplicateGap {
    type Output = Result<(), Refusal>;

    fn record(&mut self) -> Option<Record<'_>> {
        Some(Record { topic: &self.0.topic, content: Content::Gap })
    }

    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        let Self(replica, gap) = self;
        let db = step.db;
        let Some(extent) = extent(db, replica)?.filter(|extent| extent.end_seq == gap.seqs.start) else {
            return Ok(Err(Refusal::OutOfTurn));
        };
        if gap.why == Absence::Expired && extent.first_seq == extent.end_seq {
            db.execute("UPDATE topics SET first_seq = ?2 WHERE id = ?1", params![extent.id, gap.seqs.end])?;
        } else {
            put_gap(db, extent.id, gap)?;
        }
        db.execute("UPDATE topics SET end_seq = ?2 WHERE id = ?1", params![extent.id, gap.seqs.end])?;
        step.events.push(Event::Readable(replica.topic.clone()));
        Ok(Ok(()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Rewind(ReplicaId, u64);

impl Change for Rewind {
    type Output = bool;

    fn apply(&self, &mut Step { db, .. }: &mut Step) -> Sql<bool> {
        let Self(replica, end_seq) = self;
        let Some(Extent { id, .. }) = extent(db, replica)? else { return Ok(false) };
        let floor = "SELECT max(first_seq, coalesce((SELECT seq + count FROM batches WHERE topic = ?1
                     ORDER BY seq DESC LIMIT 1), 0)) FROM epochs WHERE topic = ?1 AND epoch = ?2";
        if *end_seq < db.query_row(floor, params![id, replica.first_epoch], |row| row.get(0))? {
            return Ok(false);
        }
        for sql in [
            "DELETE FROM gaps WHERE topic = ?1 AND seq >= ?2",
            "UPDATE gaps SET end_seq = ?2 WHERE topic = ?1 AND end_seq > ?2",
            "UPDATE topics SET first_seq = min(first_seq, ?2), end_seq = min(end_seq, ?2) WHERE id = ?1",
        ] {
            db.execute(sql, params![id, end_seq])?;
        }
        Ok(true)
    }
}

/// Where the log stands, or `None` if this life of the topic is over.
fn extent(db: &Connection, replica: &ReplicaId) -> Sql<Option<Extent>> {
    let extent = Extent::of(db, &replica.topic)?;
    let mut select = db.prepare_cached("SELECT 1 FROM epochs WHERE topic = ?1 AND epoch = ?2")?;
    Ok(select.exists(params![extent.id, replica.first_epoch])?.then_some(extent))
}

fn gap(row: &Row) -> rusqlite::Result<Gap> {
    let (seq, end_seq, expired, cause): (u64, u64, u8, Option<String>) = row.try_into()?;
    let why = match cause {
        Some(cause) => Absence::Damaged(cause),
        None if expired == EXPIRED => Absence::Expired,
        None if expired == LOST => Absence::Lost,
        None => Absence::Withheld,
    };
    Ok(Gap { seqs: seq..end_seq, why })
}

/// The first gap that holds `seq` or comes after it.
pub(crate) fn next_gap(db: &Connection, extent: &Extent, seq: u64) -> Sql<Option<Gap>> {
    let mut select = db.prepare_cached(
        "SELECT seq, end_seq, expired, cause FROM gaps
         WHERE topic = ?1 AND end_seq > ?2 ORDER BY end_seq LIMIT 1",
    )?;
    Ok(select.query_row(params![extent.id, seq.max(extent.first_seq)], gap).optional()?)
}

pub(crate) fn put_gap(db: &Connection, topic: i64, Gap { seqs, why }: &Gap) -> Sql<()> {
    let cause = if let Absence::Damaged(cause) = why { Some(cause) } else { None };
    let expired = match why {
        Absence::Expired => EXPIRED,
        Absence::Lost => LOST,
        Absence::Withheld | Absence::Damaged(_) => 0,
    };
    let row = params![topic, seqs.start, seqs.end, expired, cause];
    if !seqs.is_empty() {
        db.prepare_cached("INSERT INTO gaps VALUES (?1, ?2, ?3, ?4, ?5)")?.execute(row)?;
    }
    Ok(())
}

fn start_epoch(db: &Connection, topic: i64, epoch: u64, seq: u64) -> Sql<()> {
    db.prepare_cached(
        "UPDATE epochs SET first_seq = ?3 WHERE topic = ?1 AND epoch <= ?2 AND first_seq > ?3",
    )?
    .execute(params![topic, epoch, seq])?;
    Ok(())
}

/// Whether the batch at `seq` has this body, by its checksum.
fn holds(db: &Connection, topic: i64, seq: u64, body: NewBody) -> Sql<bool> {
    let sql = format!("SELECT {BATCH_COLUMNS}, {BODY_COLUMNS} FROM batches WHERE topic = ?1 AND seq = ?2");
    let row = db.prepare_cached(&sql)?.query_row((topic, seq), |row| Ok(BatchRow::read(row))).optional()?;
    let Some(Ok(row)) = row else { return Ok(false) };
    Ok(row.checksum == body.checksum(checksum(&row.place(), &[&row.batch.publisher.0])))
}

fn put_batch(
    step: &mut Step,
    extent: &Extent,
    replica: &ReplicaId,
    replicated: &Copied,
) -> Sql<Result<(), Refusal>> {
    let db = step.db;
    let &Copied { seq, late_in, age_ms, ref run, ref batch } = replicated;
    let end_seq = seq + u64::from(batch.contents.count);
    let epoch = batch.sealed_in;
    let fits = |Gap { seqs, why }: &Gap| {
        matches!(why, Absence::Damaged(_)) && seqs.start.max(extent.first_seq) <= seq && end_seq <= seqs.end
    };
    let repaired = if seq < extent.end_seq { next_gap(db, extent, seq)?.filter(fits) } else { None };
    if seq != extent.end_seq && repaired.is_none() {
        let is_repeat = holds(db, extent.id, seq, NewBody::of(&batch.body, step.staged))?;
        return Ok(if is_repeat { Ok(()) } else { Err(Refusal::OutOfTurn) });
    }
    // After a link is made anew, a capsule may come again under another epoch's key.
    let key_lookup = KeyLookup::Named([&batch.tag[..], &epoch.to_le_bytes()].concat());
    let mut place = Place {
        topic: extent.id,
        seq,
        late_in,
        stored_ms: step.now_ms,
        arrival_age_ms: age_ms.min(ORIGIN_MS),
        key_lookup,
        staged: step.staged,
    };
    if step.now_ms < ORIGIN_MS {
        // A journal entry from before steady time has the batch's date in place of its age.
        place.stored_ms = age_ms;
        place.arrival_age_ms = 0;
    }
    match insert(db, &place, run, find_run(db, extent.id, run)?, batch)? {
        Ok(placed) => step.placed = Some(placed),
        Err(refusal) => return Ok(Err(refusal)),
    }
    if batch.key.is_some() {
        let reached = if replica.has_origins_epochs { epoch.max(late_in) } else { epoch };
        start_epoch(db, extent.id, reached, seq)?;
        // A late batch may still come under the keys of earlier epochs. A relay can fetch them again.
        db.prepare_cached(
            "UPDATE epochs SET keep_seq = ?3 WHERE topic = ?1 AND epoch < ?2 AND keep_seq = ?4",
        )?
        .execute(params![extent.id, reached, if replica.is_relay { 0 } else { seq }, NOT_YET])?;
    }
    if late_in > 0 || repaired.is_some() {
        keys::keep(db, extent.id, epoch, seq)?;
    }
    if let Some(Gap { seqs, why }) = repaired {
        db.execute("DELETE FROM gaps WHERE topic = ?1 AND end_seq = ?2", params![extent.id, seqs.end])?;
        put_gap(db, extent.id, &Gap { seqs: seqs.start..seq, why: why.clone() })?;
        put_gap(db, extent.id, &Gap { seqs: end_seq..seqs.end, why })?;
    }
    Ok(Ok(()))
}
