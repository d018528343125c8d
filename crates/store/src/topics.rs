//! Statements, and what they do to a topic's rows.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use rusqlite::{Connection, params};
use veilbus_envelope::{
    Name, Result,
    ledger::{Ledger, Link},
    signature::VerifyingKey,
    statement::ChainId,
    topic::Topic,
};
use veilbus_home::{chains, db::Sql};

use crate::{Store, engine::Deleted, keys};

/// Where a topic's log stands. It holds the messages in `first_seq..end_seq`.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub(crate) id: i64,
    pub epoch: u64,
    pub first_seq: u64,
    pub end_seq: u64,
    pub bytes: u64,
}

impl Extent {
    pub(crate) fn of(db: &Connection, topic: &str) -> Sql<Self> {
        let mut select =
            db.prepare_cached("SELECT id, epoch, first_seq, end_seq, bytes FROM topics WHERE name = ?1")?;
        let (id, epoch, first_seq, end_seq, bytes) = select.query_row([topic], |row| row.try_into())?;
        Ok(Self { id, epoch, first_seq, end_seq, bytes })
    }
}

impl Store {
    pub async fn ledger(&self, zone_key: VerifyingKey) -> Result<Ledger> {
        self.engine.read(move |db| chains::load_all(db, &zone_key)).await
    }

    pub async fn statements(&self, chain: ChainId, numbers: Range<u64>) -> Result<Vec<Bytes>> {
        self.engine.read(move |db| chains::read(db, &chain, numbers)).await
    }

    /// Stores a statement. For a topic's, `topic` is the state that it leads to: in the same transaction
    /// its epoch takes its place in the log, and revoked keys are erased.
    pub async fn apply(&self, link: Link, topic: Option<Arc<Topic>>) -> Result<()> {
        let deleted = if topic.is_some() { Deleted::Overwrite } else { Deleted::Reuse };
        let work = move |db: &Connection| {
            chains::save(db, &link)?;
            topic.as_deref().map_or(Ok(()), |topic| follow(db, topic))
        };
        self.engine.write(deleted, work).await
    }

    pub async fn extent(&self, topic: Name) -> Result<Extent> {
        self.engine.read(move |db| Extent::of(db, &topic)).await
    }

    /// The sequence number at which an epoch began.
    pub async fn epoch_start(&self, topic: Name, epoch: u64) -> Result<u64> {
        let sql = "SELECT first_seq FROM epochs WHERE topic = ?1 AND epoch = ?2";
        let work = move |db: &Connection| {
            Ok(db.query_row(sql, params![Extent::of(db, &topic)?.id, epoch], |row| row.get(0))?)
        };
        self.engine.read(work).await
    }
}

fn follow(db: &Connection, topic: &Topic) -> Sql<()> {
    db.execute("INSERT OR IGNORE INTO topics (name) VALUES (?1)", [&*topic.name])?;
    let Extent { id, end_seq, .. } = Extent::of(db, &topic.name)?;
    if !topic.exists() {
        db.execute("DELETE FROM chunks WHERE upload IN (SELECT id FROM uploads WHERE topic = ?1)", [id])?;
        for table in ["uploads", "batches", "key_records", "runs", "keys", "epochs"] {
            db.execute(&format!("DELETE FROM {table} WHERE topic = ?1"), [id])?;
        }
        // No epoch is 0, so appends that are already queued are refused.
        db.execute("UPDATE topics SET epoch = 0, first_seq = end_seq, bytes = 0 WHERE id = ?1", [id])?;
        return Ok(());
    }
    db.execute("UPDATE topics SET epoch = ?2 WHERE id = ?1", params![id, topic.epoch()])?;
    db.execute(
        "INSERT OR IGNORE INTO epochs (topic, epoch, first_seq) VALUES (?1, ?2, ?3)",
        params![id, topic.epoch(), end_seq],
    )?;
    keys::delete_revoked(db, id, topic)?;
    keys::delete_unneeded(db, id)
}
