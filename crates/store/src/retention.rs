//! Removing what is too old or too much, and whatever only those records needed.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Name, Result,
    topic::{Settings, Topic},
};
use veilbus_home::{db::Sql, now};

use crate::{
    Extent, Store,
    change::{Change, Step},
    keys,
};

/// How long an upload may pause before its chunks are dropped.
const UPLOAD_PAUSE_MAX: Duration = Duration::from_secs(24 * 3600);
/// How long a run is recognised after its last write, even if retention has removed its messages.
const RUN_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);
/// Appends wait behind a transaction, so a long backlog is removed in several.
const BATCHES_PER_STEP: usize = 256;

impl Store {
    /// Removes whole batches from the start of the log. A size limit always leaves the newest.
    pub async fn trim(&self, topic: &Topic) -> Result<()> {
        let (name, settings) = (topic.name.clone(), topic.settings);
        let is_due =
            move |db: &Connection| Ok(overdue(db, &Extent::of(db, &name)?, settings, now())?.is_some());
        if !settings.has_retention() || !self.engine.read(is_due).await? {
            return Ok(());
        }
        loop {
            match self.engine.write(Trim(topic.name.clone())).await? {
                Trimmed::Partly => {}
                Trimmed::Wholly => return Ok(()),
                Trimmed::Epoch => return self.engine.write(keys::DropUnneededKeys(topic.name.clone())).await,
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

    fn apply(&self, &mut Step { db, now_ms, .. }: &mut Step) -> Sql<()> {
        for (age, sql) in [
            (
                UPLOAD_PAUSE_MAX,
                "DELETE FROM chunks WHERE upload IN (SELECT id FROM uploads WHERE touched_ms < ?1)",
            ),
            (UPLOAD_PAUSE_MAX, "DELETE FROM uploads WHERE touched_ms < ?1"),
            (RUN_MEMORY, "DELETE FROM runs WHERE key IS NULL AND touched_ms < ?1"),
            (RUN_MEMORY, "DELETE FROM mail WHERE approved NOT NULL AND posted_ms < ?1"),
            (RUN_MEMORY, "DELETE FROM writers WHERE touched_ms < ?1"),
        ] {
            db.execute(sql, [now_ms.saturating_sub(age.as_millis() as u64)])?;
        }
        db.execute("DELETE FROM gaps WHERE end_seq <= (SELECT first_seq FROM topics WHERE id = topic)", [])?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Trim(Name);

pub enum Trimmed {
    Partly,
    Wholly,
    /// Wholly, and the last record of an ended epoch went.
    Epoch,
}

impl Change for Trim {
    type Output = Trimmed;

    fn apply(&self, Step { db, now_ms, ledger, .. }: &mut Step) -> Sql<Trimmed> {
        let Some(topic) = ledger.topic(&self.0) else { return Ok(Trimmed::Wholly) };
        for _ in 0..BATCHES_PER_STEP {
            let extent = Extent::of(db, &topic.name)?;
            match overdue(db, &extent, topic.settings, Duration::from_millis(*now_ms))? {
                Some(oldest) => remove(db, extent.id, oldest)?,
                None if keys::has_unneeded(db, extent.id)? => return Ok(Trimmed::Epoch),
                None => return Ok(Trimmed::Wholly),
            }
        }
        Ok(Trimmed::Partly)
    }
}

struct Oldest {
    seq: u64,
    count: u64,
    key: u64,
    run: i64,
    upload: Option<u64>,
    bytes: u64,
    has_attributes: bool,
}

/// The oldest batch, if it has to go.
fn overdue(db: &Connection, extent: &Extent, settings: Settings, now: Duration) -> Sql<Option<Oldest>> {
    let mut select = db.prepare_cached(
        "SELECT seq, count, key, run, upload, bytes, stored_ms, attributes NOT NULL FROM batches
         WHERE topic = ?1 ORDER BY seq LIMIT 1",
    )?;
    let Some((seq, count, key, run, upload, bytes, stored_ms, has_attributes)) =
        select.query_row([extent.id], |row| row.try_into()).optional()?
    else {
        return Ok(None);
    };
    let age = now.saturating_sub(Duration::from_millis(stored_ms));
    let too_old = settings.retain_s.is_some_and(|limit| age > Duration::from_secs(limit));
    let too_much =
        settings.retain_bytes.is_some_and(|limit| extent.bytes > limit) && seq + count < extent.end_seq;
    Ok((too_old || too_much).then_some(Oldest { seq, count, key, run, upload, bytes, has_attributes }))
}

fn remove(db: &Connection, topic: i64, oldest: Oldest) -> Sql<()> {
    let Oldest { seq, count, key, run, upload, bytes, has_attributes } = oldest;
    db.prepare_cached("DELETE FROM batches WHERE topic = ?1 AND seq = ?2")?.execute(params![topic, seq])?;
    db.prepare_cached("UPDATE topics SET first_seq = ?2, bytes = max(0, bytes - ?3) WHERE id = ?1")?
        .execute(params![topic, seq + count, bytes])?;
    if let Some(upload) = upload {
        db.execute("DELETE FROM chunks WHERE upload = ?1", [upload])?;
        db.execute("DELETE FROM uploads WHERE id = ?1", [upload])?;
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
