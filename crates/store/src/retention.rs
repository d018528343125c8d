//! Removing what is too old or too much, and whatever only those records needed.

use std::{ops::Range, time::Duration};

use rusqlite::{Connection, OptionalExtension, params, types::Value};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Name, Result,
    topic::{Settings, Topic},
};
use veilbus_home::db::Sql;

use crate::{
    Extent, Store,
    change::{Change, Event, Step},
    clock::Timeline,
    keys,
    purge::{DISCARD_UPLOAD, discard_upload},
};

/// How long an upload may pause before its chunks are dropped.
const UPLOAD_PAUSE_MAX: Duration = Duration::from_secs(24 * 3600);
/// How long a run is recognised after its last write, even if retention has removed its messages.
const RUN_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);
/// How many batches one change removes. Appends wait behind a transaction, so a long backlog takes several.
const BATCHES_PER_STEP: usize = 256;

/// Messages that retention has removed from the start of a log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trimmed {
    pub seqs: Range<u64>,
    pub for_age: u64,
    pub for_size: u64,
}

impl Trimmed {
    /// Takes in what was removed next.
    pub fn add(&mut self, next: Self) {
        self.seqs = if self.seqs.is_empty() { next.seqs } else { self.seqs.start..next.seqs.end };
        self.for_age += next.for_age;
        self.for_size += next.for_size;
    }
}

/// How many of each kind a sweep has removed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Swept {
    pub uploads: u64,
    pub runs: u64,
    pub requests: u64,
}

impl Store {
    /// Removes whole batches from the start of the log. A size limit always leaves the newest.
    pub async fn trim(&self, topic: &Topic) -> Result<()> {
        let name = topic.name.clone();
        let settings = topic.settings;
        let timeline = self.clock().timeline();
        let is_due =
            move |db: &Connection| Ok(overdue(db, &Extent::of(db, &name)?, settings, &timeline)?.is_some());
        if !settings.has_retention() || !self.engine.read(is_due).await? {
            return Ok(());
        }
        loop {
            match self.engine.write(Trim(topic.name.clone())).await? {
                Progress::Unfinished => {}
                Progress::Finished => return Ok(()),
                Progress::EmptiedEpoch => {
                    self.engine.write(keys::DropUnneededKeys(topic.name.clone())).await?;
                    return self.erase_dropped_keys().await;
                }
            }
        }
    }

    /// Drops abandoned uploads, and forgets old runs that have no messages left, old answers, passed gaps and
    /// the journal's old writers.
    pub async fn sweep(&self) -> Result<()> {
        self.engine.write(Sweep).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Sweep;

impl Change for Sweep {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let db = step.db;
        let timeline = step.timeline()?;
        // `select` gives the key and the stamp of each candidate, and `delete` takes a key.
        let sweep = |age_max: Duration, select: &str, delete: &str| -> Sql<u64> {
            let mut old = Vec::new();
            for row in db.prepare(select)?.query_map([], |row| <(Value, u64)>::try_from(row))? {
                let (key, stamp_ms) = row?;
                if timeline.age(db, stamp_ms)? > age_max {
                    old.push(key);
                }
            }
            let mut delete = db.prepare(delete)?;
            for key in &old {
                delete.execute([key])?;
            }
            Ok(old.len() as u64)
        };
        let swept = Swept {
            uploads: sweep(
                UPLOAD_PAUSE_MAX,
                "SELECT id, touched_ms FROM uploads WHERE touched_ms NOT NULL",
                DISCARD_UPLOAD,
            )?,
            runs: sweep(
                RUN_MEMORY,
                "SELECT id, touched_ms FROM runs WHERE key IS NULL",
                "DELETE FROM runs WHERE id = ?1",
            )?,
            requests: sweep(
                RUN_MEMORY,
                "SELECT rowid, posted_ms FROM mail WHERE approved NOT NULL",
                "DELETE FROM mail WHERE rowid = ?1",
            )?,
        };
        sweep(RUN_MEMORY, "SELECT token, touched_ms FROM writers", "DELETE FROM writers WHERE token = ?1")?;
        db.execute("DELETE FROM gaps WHERE end_seq <= (SELECT first_seq FROM topics WHERE id = topic)", [])?;
        if swept != Swept::default() {
            step.events.push(Event::Swept(swept));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Trim(Name);

/// How far a [`Trim`] has come.
pub enum Progress {
    /// More batches may be overdue.
    Unfinished,
    /// No batch is overdue.
    Finished,
    /// No batch is overdue, and the last record of an ended epoch has gone, so its keys can go too.
    EmptiedEpoch,
}

impl Change for Trim {
    type Output = Progress;

    fn apply(&self, step: &mut Step) -> Sql<Progress> {
        let db = step.db;
        let Some(topic) = step.ledger.topic(&self.0) else { return Ok(Progress::Finished) };
        let timeline = step.timeline()?;
        let mut trimmed = Trimmed::default();
        let mut progress = Progress::Unfinished;
        for _ in 0..BATCHES_PER_STEP {
            let extent = Extent::of(db, &topic.name)?;
            let Some(oldest) = overdue(db, &extent, topic.settings, &timeline)? else {
                progress = if keys::has_unneeded(db, extent.id)? {
                    Progress::EmptiedEpoch
                } else {
                    Progress::Finished
                };
                break;
            };
            let Oldest { seq, count, is_too_old, .. } = oldest;
            let for_age = if is_too_old { count } else { 0 };
            trimmed.add(Trimmed { seqs: seq..seq + count, for_age, for_size: count - for_age });
            remove(db, extent.id, oldest)?;
        }
        if !trimmed.seqs.is_empty() {
            step.events.push(Event::Trimmed(self.0.clone(), trimmed));
        }
        Ok(progress)
    }
}

/// The first batch of a log, without its body.
struct Oldest {
    seq: u64,
    count: u64,
    key: u64,
    run: i64,
    upload: Option<u64>,
    bytes: u64,
    has_attributes: bool,
    is_too_old: bool,
}

/// The oldest batch, if it has to go.
fn overdue(db: &Connection, extent: &Extent, settings: Settings, timeline: &Timeline) -> Sql<Option<Oldest>> {
    let mut select = db.prepare_cached(
        "SELECT seq, count, key, run, upload, bytes, stored_ms, arrival_age_ms, attributes NOT NULL FROM batches
         WHERE topic = ?1 ORDER BY seq LIMIT 1",
    )?;
    let Some((seq, count, key, run, upload, bytes, stored_ms, arrival_age_ms, has_attributes)) =
        select.query_row([extent.id], |row| row.try_into()).optional()?
    else {
        return Ok(None);
    };
    let age = timeline.age(db, stored_ms)? + Duration::from_millis(arrival_age_ms);
    let is_too_old = settings.retain_s.is_some_and(|limit| age > Duration::from_secs(limit));
    let too_much =
        settings.retain_bytes.is_some_and(|limit| extent.bytes > limit) && seq + count < extent.end_seq;
    if !is_too_old && !too_much {
        return Ok(None);
    }
    Ok(Some(Oldest { seq, count, key, run, upload, bytes, has_attributes, is_too_old }))
}

fn remove(db: &Connection, topic: i64, oldest: Oldest) -> Sql<()> {
    let Oldest { seq, count, key, run, upload, bytes, has_attributes, .. } = oldest;
    db.prepare_cached("DELETE FROM batches WHERE topic = ?1 AND seq = ?2")?.execute(params![topic, seq])?;
    db.prepare_cached("UPDATE topics SET first_seq = ?2, bytes = max(0, bytes - ?3) WHERE id = ?1")?
        .execute(params![topic, seq + count, bytes])?;
    if let Some(upload) = upload {
        discard_upload(db, upload)?;
    }
    let is_used = if has_attributes {
        db.prepare_cached("SELECT 1 FROM batches WHERE key = ?1 AND attributes IS NOT NULL")?.exists([key])?
    } else {
        // Such a run never goes back to an earlier key, so its oldest batch shows whether this one is used.
        let mut select =
            db.prepare_cached("SELECT key FROM batches WHERE run = ?1 ORDER BY first LIMIT 1")?;
        select.query_row([run], |row| row.get(0)).optional()? == Some(key)
    };
    if !is_used && has_attributes {
        db.prepare_cached(
            "UPDATE topics SET bytes = max(0, bytes - length(record) - length(capsule)) FROM key_records
             WHERE topics.id = ?1 AND key_records.id = ?2",
        )?
        .execute(params![topic, key])?;
    }
    if !is_used {
        db.prepare_cached("DELETE FROM key_records WHERE id = ?1")?.execute([key])?;
        db.prepare_cached("UPDATE runs SET key = NULL WHERE id = ?1 AND key = ?2")?
            .execute(params![run, key])?;
    }
    Ok(())
}
