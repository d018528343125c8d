//! The keys that the authority issued: kept while an epoch can need them, and no longer.

use std::{collections::BTreeSet, sync::Arc};

use rusqlite::{Connection, OptionalExtension, params};
use veilbus_envelope::{Digest, Name, Result, lock::Issued, signature::KeyId, topic::Topic};
use veilbus_home::db::Sql;

use crate::{Extent, Store, checksum, engine::Deleted, verify};

/// Whose key it is, within an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    Epoch,
    Reader { member: KeyId, serial: u64 },
}

impl Holder {
    fn columns(&self) -> (&[u8], u64) {
        match self {
            Self::Epoch => (&[], 0),
            Self::Reader { member, serial } => (&member.0, *serial),
        }
    }
}

/// The epochs of topic `?1` that can still need keys: the current one, and those with records left.
const LIVE_EPOCHS: &str = "
    SELECT this.epoch FROM epochs this JOIN topics ON topics.id = this.topic
    LEFT JOIN epochs next ON next.topic = this.topic AND next.epoch = this.epoch + 1
    WHERE this.topic = ?1 AND (next.epoch IS NULL OR next.first_seq > max(this.first_seq, topics.first_seq))";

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
                let (member, serial) = holder.columns();
                let sum = checksum(&[epoch, serial], &[member, &key.signed, &key.broker_part]);
                db.prepare_cached("INSERT OR REPLACE INTO keys VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?
                    .execute(params![id, epoch, member, serial, sum, &*key.signed, &*key.broker_part])?;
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
            let (member, serial) = holder.columns();
            let member = member.to_vec();
            let sql = "DELETE FROM keys WHERE topic = ?1 AND epoch = ?2 AND member = ?3 AND serial = ?4";
            self.engine
                .write(Deleted::Overwrite, move |db| Ok(db.execute(sql, params![id, epoch, member, serial])?))
                .await?;
        }
        Ok(key.and_then(Result::ok))
    }

    /// For each live epoch, the keys that the topic's readers and publishers need and the store lacks.
    pub async fn missing_keys(&self, topic: Arc<Topic>) -> Result<Vec<(u64, Vec<Holder>)>> {
        let work = move |db: &Connection| {
            let id = Extent::of(db, &topic.name)?.id;
            let held = held(db, id)?;
            let lacking = |epoch: u64| {
                let readers = topic.readers.iter().filter(|(_, reader)| reader.from_epoch <= epoch);
                let readers =
                    readers.map(|(&member, reader)| Holder::Reader { member, serial: reader.serial });
                let needed = std::iter::once(Holder::Epoch).chain(readers);
                (epoch, needed.filter(|holder| !held.contains(&(epoch, *holder))).collect::<Vec<_>>())
            };
            let mut live = db.prepare_cached(LIVE_EPOCHS)?;
            let mut missing =
                live.query_map([id], |row| row.get(0).map(lacking))?.collect::<Result<Vec<_>, _>>()?;
            missing.retain(|(_, holders)| !holders.is_empty());
            Ok(missing)
        };
        self.engine.read(work).await
    }
}

fn get(db: &Connection, topic: i64, epoch: u64, holder: Holder) -> Sql<Option<Result<Issued>>> {
    let (member, serial) = holder.columns();
    let mut select = db.prepare_cached(
        "SELECT checksum, signed, broker_part FROM keys WHERE topic = ?1 AND epoch = ?2 AND member = ?3 AND serial = ?4",
    )?;
    let row = select.query_row(params![topic, epoch, member, serial], |row| row.try_into()).optional()?;
    Ok(row.map(|(sum, signed, broker_part): (u32, Vec<u8>, Vec<u8>)| {
        verify("key", sum, &[epoch, serial], &[member, &signed, &broker_part])?;
        Ok(Issued { signed: signed.into(), broker_part: broker_part.into() })
    }))
}

fn held(db: &Connection, topic: i64) -> Sql<BTreeSet<(u64, Holder)>> {
    let mut select = db.prepare_cached("SELECT epoch, member, serial FROM keys WHERE topic = ?1")?;
    let rows = select.query_map([topic], |row| {
        let (epoch, member, serial): (u64, Vec<u8>, u64) = row.try_into()?;
        Ok((
            epoch,
            member
                .try_into()
                .map_or(Holder::Epoch, |member| Holder::Reader { member: Digest(member), serial }),
        ))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub(crate) fn delete_revoked(db: &Connection, id: i64, topic: &Topic) -> Sql<()> {
    let mut delete = db
        .prepare_cached("DELETE FROM keys WHERE topic = ?1 AND epoch = ?2 AND member = ?3 AND serial = ?4")?;
    for (epoch, holder) in held(db, id)? {
        if let Holder::Reader { member, serial } = holder
            && topic.readers.get(&member).is_none_or(|reader| reader.serial != serial)
        {
            delete.execute(params![id, epoch, member.0, serial])?;
        }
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
