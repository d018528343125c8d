//! The keys that the authority issued: kept while an epoch can need them, and no longer.

use std::{collections::BTreeSet, sync::Arc};

use rusqlite::{Connection, OptionalExtension, params};
use veilbus_envelope::{
    Name, Result,
    lock::{Holder, Issued},
    topic::Topic,
};
use veilbus_home::db::Sql;

use crate::{Extent, Store, checksum, engine::Deleted, verify};

/// The epochs of topic `?1` that can still need keys: the current one, those with records left, and those
/// that are kept for late records.
const LIVE_EPOCHS: &str = "
    SELECT this.epoch FROM epochs this JOIN topics ON topics.id = this.topic
    LEFT JOIN epochs next ON next.topic = this.topic AND next.epoch = this.epoch + 1
    WHERE this.topic = ?1 AND (next.epoch IS NULL OR next.first_seq > max(this.first_seq, topics.first_seq)
        OR this.keep_seq >= topics.first_seq)";
const DELETE: &str = "DELETE FROM keys WHERE topic = ?1 AND epoch = ?2 AND holder = ?3";

impl Store {
    /// Stores a key if its epoch is live. The first key stays, unless it is damaged, so that a repeated
    /// request gets the same bytes.
    pub fn put_key(
        &self,
        topic: Name,
        epoch: u64,
        holder: Holder,
        key: Issued,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.engine.write(Deleted::Reuse, move |db| {
            let id = Extent::of(db, &topic)?.id;
            let live = db
                .prepare_cached(&format!("{LIVE_EPOCHS} AND this.epoch = ?2"))?
                .exists(params![id, epoch])?;
            if live && !matches!(get(db, id, epoch, holder)?, Some(Ok(_))) {
                let holder = holder.to_bytes();
                let sum = checksum(&[epoch], &[&holder, &key.signed, &key.broker_part]);
                db.prepare_cached("INSERT OR REPLACE INTO keys VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?
                    .execute(params![id, epoch, holder, sum, &*key.signed, &*key.broker_part])?;
            }
            Ok(())
        })
    }

    /// A damaged key is deleted and counts as missing, so that the authority's next push replaces it.
    pub async fn key(&self, topic: Name, epoch: u64, holder: Holder) -> Result<Option<Issued>> {
        let lookup = move |db: &Connection| {
            let id = Extent::of(db, &topic)?.id;
            Ok((id, get(db, id, epoch, holder)?))
        };
        let (id, key) = self.engine.read(lookup).await?;
        if matches!(key, Some(Err(_))) {
            let delete =
                move |db: &Connection| Ok(db.execute(DELETE, params![id, epoch, holder.to_bytes()])?);
            self.engine.write(Deleted::Overwrite, delete).await?;
        }
        Ok(key.and_then(Result::ok))
    }

    /// Keeps an epoch's keys after it ends, until retention has removed what is published next.
    pub async fn keep_keys(&self, topic: Name, epoch: u64) -> Result<()> {
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            keep(db, extent.id, epoch, extent.end_seq)
        };
        self.engine.write(Deleted::Reuse, work).await
    }

    pub async fn live_epochs(&self, topic: Name) -> Result<Vec<u64>> {
        self.engine.read(move |db| live_epochs(db, Extent::of(db, &topic)?.id)).await
    }

    /// For each live epoch, the keys that the topic's readers and publishers need and the store lacks.
    pub async fn missing_keys(&self, topic: Arc<Topic>) -> Result<Vec<(u64, Vec<Holder>)>> {
        let work = move |db: &Connection| {
            let id = Extent::of(db, &topic.name)?.id;
            let held = held(db, id)?;
            let lacking =
                |epoch| topic.holders(epoch).filter(|holder| !held.contains(&(epoch, *holder))).collect();
            let missing = live_epochs(db, id)?.into_iter().map(|epoch| (epoch, lacking(epoch)));
            Ok(missing.filter(|(_, holders): &(_, Vec<_>)| !holders.is_empty()).collect())
        };
        self.engine.read(work).await
    }
}

fn live_epochs(db: &Connection, topic: i64) -> Sql<Vec<u64>> {
    Ok(db.prepare_cached(LIVE_EPOCHS)?.query_map([topic], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(crate) fn keep(db: &Connection, topic: i64, epoch: u64, seq: u64) -> Sql<()> {
    db.prepare_cached("UPDATE epochs SET keep_seq = ?3 WHERE topic = ?1 AND epoch = ?2 AND keep_seq < ?3")?
        .execute(params![topic, epoch, seq])?;
    Ok(())
}

fn get(db: &Connection, topic: i64, epoch: u64, holder: Holder) -> Sql<Option<Result<Issued>>> {
    let holder = holder.to_bytes();
    let mut select = db.prepare_cached(
        "SELECT checksum, signed, broker_part FROM keys WHERE topic = ?1 AND epoch = ?2 AND holder = ?3",
    )?;
    let row = select.query_row(params![topic, epoch, holder], |row| row.try_into()).optional()?;
    Ok(row.map(|(sum, signed, broker_part): (u32, Vec<u8>, Vec<u8>)| {
        verify("key", sum, &[epoch], &[&holder, &signed, &broker_part])?;
        Ok(Issued { signed: signed.into(), broker_part: broker_part.into() })
    }))
}

fn held(db: &Connection, topic: i64) -> Sql<BTreeSet<(u64, Holder)>> {
    let mut select = db.prepare_cached("SELECT epoch, holder FROM keys WHERE topic = ?1")?;
    let rows =
        select.query_map([topic], |row| row.try_into())?.collect::<Result<Vec<(u64, Vec<u8>)>, _>>()?;
    Ok(rows.into_iter().filter_map(|(epoch, holder)| Some((epoch, Holder::from_bytes(&holder)?))).collect())
}

pub(crate) fn delete_revoked(db: &Connection, id: i64, topic: &Topic) -> Sql<()> {
    for (epoch, holder) in
        held(db, id)?.into_iter().filter(|(epoch, holder)| !topic.calls_for(*epoch, holder))
    {
        db.prepare_cached(DELETE)?.execute(params![id, epoch, holder.to_bytes()])?;
    }
    Ok(())
}

/// Deletes the keys of epochs that have ended and have no records left.
pub(crate) fn delete_unneeded(db: &Connection, topic: i64) -> Sql<()> {
    db.prepare_cached(&format!("DELETE FROM keys WHERE topic = ?1 AND epoch NOT IN ({LIVE_EPOCHS})"))?
        .execute([topic])?;
    Ok(())
}

pub(crate) fn has_unneeded(db: &Connection, topic: i64) -> Sql<bool> {
    Ok(db
        .prepare_cached(&format!("SELECT 1 FROM keys WHERE topic = ?1 AND epoch NOT IN ({LIVE_EPOCHS})"))?
        .exists([topic])?)
}
