//! The keys that the authority issued: kept while an epoch can need them, and no longer.

use std::{collections::BTreeSet, sync::Arc};

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Name, Result, Token,
    lock::{Holder, Issued, LockKind},
    topic::Topic,
};
use veilbus_home::db::Sql;

use crate::{
    Extent, Store,
    change::{Change, Event, Step},
    engine::stopped,
    key_rows::{KeyPlace, KeyRow},
};

/// The epochs of topic `?1` that can still need keys: the current one, those with records left, and those
/// that are kept for late records.
const LIVE_EPOCHS: &str = "
    SELECT this.epoch FROM epochs this JOIN topics ON topics.id = this.topic
    LEFT JOIN epochs next ON next.topic = this.topic AND next.epoch = this.epoch + 1
    WHERE this.topic = ?1 AND (next.epoch IS NULL OR next.first_seq > max(this.first_seq, topics.first_seq)
        OR this.keep_seq >= topics.first_seq)";
const DELETE: &str = "DELETE FROM keys WHERE topic = ?1 AND epoch = ?2 AND holder = ?3";
/// How many keys a topic keeps for the ended epochs that began after its last message. That is about 70 MB.
const SPARE_KEYS_MAX: usize = 1024;
/// A topic with many readers keeps this many of those epochs all the same.
const SPARE_EPOCHS_MIN: usize = 4;

impl Store {
    /// Stores a key if its epoch is live and the grants call for it. The first key stays, unless it is damaged,
    /// so that a repeated request gets the same bytes from every broker.
    pub async fn put_key(&self, topic: Name, epoch: u64, holder: Holder, key: Issued) -> Result<()> {
        let slot = Slot { topic, epoch, holder };
        let engine = self.engine.clone();
        let Some(vault) = self.vault() else {
            return engine.write(PutKey { slot, key, blob: None }).await;
        };
        // This runs in a task of its own, so that a caller who hangs up leaves no key that nothing names.
        let store = tokio::spawn(async move {
            let wanted = slot.clone();
            if !engine.read(move |db| wanted.is_open(db)).await? {
                return Ok(());
            }
            let (key, blob) = vault.put(key).await?;
            let stored = engine.write(PutKey { slot, key, blob: Some(blob) }).await;
            if stored.is_err() {
                vault.abandon(blob).await?;
            }
            stored
        });
        store.await.map_err(|_| stopped())?
    }

    /// Reads a key. A damaged one is deleted and counts as missing, so that the authority's next push replaces it.
    pub async fn key(&self, topic: Name, epoch: u64, holder: Holder) -> Result<Option<Issued>> {
        let slot = Slot { topic, epoch, holder };
        let wanted = slot.clone();
        let Some(KeyRow { key, blob, .. }) = self.engine.read(move |db| wanted.place(db)?.get(db)).await?
        else {
            return Ok(None);
        };
        let key = match (key, blob, self.vault()) {
            (key, None, _) => key,
            (Some(reference), Some(blob), Some(vault)) => vault.get(reference, blob).await?,
            _ => None,
        };
        if key.is_none() {
            self.engine.write(DropKey { slot, blob }).await?;
        }
        Ok(key)
    }

    /// Keeps an epoch's keys after it ends, until retention has removed what is published next.
    pub async fn keep_keys(&self, topic: Name, epoch: u64) -> Result<()> {
        self.engine.write(KeepKeys { topic, epoch }).await
    }

    pub async fn live_epochs(&self, topic: Name) -> Result<Vec<u64>> {
        self.engine.read(move |db| live_epochs(db, Extent::of(db, &topic)?.id)).await
    }

    /// The size of all the keys that are kept for the topic.
    pub async fn key_bytes(&self, topic: Name) -> Result<u64> {
        let sql = "SELECT coalesce(sum(iif(blob IS NULL, length(signed) + length(broker_part),
                   CAST(broker_part AS INTEGER))), 0) FROM keys WHERE topic = ?1";
        let work = move |db: &Connection| {
            Ok(db.prepare_cached(sql)?.query_row([Extent::of(db, &topic)?.id], |row| row.get(0))?)
        };
        self.engine.read(work).await
    }

    /// For each live epoch, the keys that the topic's readers and publishers need and the store lacks.
    pub async fn missing_keys(&self, topic: Arc<Topic>) -> Result<Vec<(u64, Vec<Holder>)>> {
        let work = move |db: &Connection| {
            let id = Extent::of(db, &topic.name)?.id;
            let held = held(db, id)?;
            let mut missing = Vec::new();
            for epoch in live_epochs(db, id)? {
                let holders: Vec<_> =
                    topic.holders(epoch).filter(|holder| !held.contains(&(epoch, *holder))).collect();
                if !holders.is_empty() {
                    missing.push((epoch, holders));
                }
            }
            Ok(missing)
        };
        self.engine.read(work).await
    }
}

/// The place of one key.
#[derive(Clone, Serialize, Deserialize)]
struct Slot {
    topic: Name,
    epoch: u64,
    holder: Holder,
}

impl Slot {
    /// Whether the slot's epoch is live, and the slot has no sound key.
    fn is_open(&self, db: &Connection) -> Sql<bool> {
        let mut live = db.prepare_cached(&format!("{LIVE_EPOCHS} AND this.epoch = ?2"))?;
        Ok(live.exists(params![Extent::of(db, &self.topic)?.id, self.epoch])?
            && self.place(db)?.get(db)?.is_none_or(|row| row.key.is_none() && row.blob.is_none()))
    }

    fn place(&self, db: &Connection) -> Sql<KeyPlace> {
        Ok(KeyPlace {
            topic: Extent::of(db, &self.topic)?.id,
            epoch: self.epoch,
            holder: self.holder.to_bytes().to_vec(),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct PutKey {
    slot: Slot,
    key: Issued,
    blob: Option<Token>,
}

impl Change for PutKey {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let Self { slot, key, blob } = self;
        let Slot { topic, epoch, holder } = slot;
        let db = step.db;
        if step.ledger.topic(topic).is_some_and(|topic| topic.calls_for(*epoch, holder))
            && slot.is_open(db)?
        {
            step.events.push(Event::Key(*holder));
            slot.place(db)?.insert(db, key, *blob)?;
        } else if let Some(blob) = blob {
            db.prepare_cached("INSERT OR IGNORE INTO dropped_blobs VALUES (?1)")?.execute([blob])?;
        }
        Ok(())
    }
}

/// Deletes a damaged key, unless another blob has taken its place.
#[derive(Serialize, Deserialize)]
pub struct DropKey {
    slot: Slot,
    blob: Option<Token>,
}

impl Change for DropKey {
    type Output = ();

    fn apply(&self, &mut Step { db, .. }: &mut Step) -> Sql<()> {
        let Slot { topic, epoch, holder } = &self.slot;
        let row = params![Extent::of(db, topic)?.id, epoch, holder.to_bytes(), self.blob];
        db.execute(&format!("{DELETE} AND blob IS ?4"), row)?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct KeepKeys {
    topic: Name,
    epoch: u64,
}

impl Change for KeepKeys {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let extent = Extent::of(step.db, &self.topic)?;
        keep(step.db, extent.id, self.epoch, extent.end_seq)
    }
}

/// Deletes the keys of epochs that have ended and have no records left.
#[derive(Serialize, Deserialize)]
pub struct DropUnneededKeys(pub Name);

impl Change for DropUnneededKeys {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let delete = format!("DELETE FROM keys WHERE topic = ?1 AND epoch NOT IN ({LIVE_EPOCHS})");
        step.db.execute(&delete, [Extent::of(step.db, &self.0)?.id])?;
        Ok(())
    }
}

fn live_epochs(db: &Connection, topic: i64) -> Sql<Vec<u64>> {
    Ok(db.prepare_cached(LIVE_EPOCHS)?.query_map([topic], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Keeps an epoch's keys until retention has passed `seq`.
pub(crate) fn keep(db: &Connection, topic: i64, epoch: u64, seq: u64) -> Sql<()> {
    db.prepare_cached("UPDATE epochs SET keep_seq = ?3 WHERE topic = ?1 AND epoch = ?2 AND keep_seq < ?3")?
        .execute(params![topic, epoch, seq])?;
    Ok(())
}

/// Stops keeping the oldest of the ended epochs that begin at `end_seq`, and so have no record. Each has a key for
/// every reader, so a run of joins without history would take room by the square of its length.
pub(crate) fn release_spare(db: &Connection, id: i64, topic: &Topic, end_seq: u64) -> Sql<()> {
    // An open window has no record yet, and needs its epoch's keys.
    if topic.has_lock(LockKind::Aggregate) {
        return Ok(());
    }
    let keys_per_epoch = topic.holders(topic.epoch()).count().max(1);
    let kept = (SPARE_KEYS_MAX / keys_per_epoch).max(SPARE_EPOCHS_MIN);
    let mut release = db.prepare_cached(
        "UPDATE epochs SET keep_seq = 0 WHERE topic = ?1 AND epoch IN (
            SELECT epoch FROM epochs WHERE topic = ?1 AND epoch < ?2 AND first_seq = ?3 AND keep_seq = ?3
            ORDER BY epoch DESC LIMIT -1 OFFSET ?4)",
    )?;
    release.execute(params![id, topic.epoch(), end_seq, kept])?;
    Ok(())
}

fn held(db: &Connection, topic: i64) -> Sql<BTreeSet<(u64, Holder)>> {
    let mut select = db.prepare_cached("SELECT epoch, holder FROM keys WHERE topic = ?1")?;
    let rows =
        select.query_map([topic], |row| row.try_into())?.collect::<Result<Vec<(u64, Vec<u8>)>, _>>()?;
    Ok(rows.into_iter().filter_map(|(epoch, holder)| Some((epoch, Holder::from_bytes(&holder)?))).collect())
}

pub(crate) fn delete_revoked(db: &Connection, id: i64, topic: &Topic) -> Sql<()> {
    for (epoch, holder) in held(db, id)? {
        if !topic.calls_for(epoch, &holder) {
            db.prepare_cached(DELETE)?.execute(params![id, epoch, holder.to_bytes()])?;
        }
    }
    Ok(())
}

pub(crate) fn has_unneeded(db: &Connection, topic: i64) -> Sql<bool> {
    Ok(db
        .prepare_cached(&format!("SELECT 1 FROM keys WHERE topic = ?1 AND epoch NOT IN ({LIVE_EPOCHS})"))?
        .exists([topic])?)
}
