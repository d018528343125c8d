//! The count of each epoch's distinct deliveries, which the flooding noise is sized for.

use rusqlite::{Connection, params};
use veilbus_envelope::{Name, Result, Token, signature::KeyId};
use veilbus_home::db::Sql;

use crate::{Extent, Store, engine::Deleted};

impl Store {
    /// Queues the note that a key record's capsule went along a route. It resolves to the epoch's new
    /// count, or to `None` for a repeat.
    pub fn count_delivery(
        &self,
        topic: Name,
        epoch: u64,
        key: u64,
        route: Token,
    ) -> impl Future<Output = Result<Option<u64>>> + use<> {
        self.engine.write(Deleted::Reuse, move |db| {
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO deliveries VALUES (?1, ?2)")?;
            if insert.execute(params![key, route])? == 0 {
                return Ok(None);
            }
            let id = Extent::of(db, &topic)?.id;
            db.prepare_cached(
                "UPDATE epochs SET deliveries = deliveries + 1 WHERE topic = ?1 AND epoch = ?2",
            )?
            .execute(params![id, epoch])?;
            total(db, id, epoch).map(Some)
        })
    }

    /// Notes what a relay has delivered in an epoch, and returns the epoch's count if that is news.
    pub async fn count_relayed(
        &self,
        topic: Name,
        epoch: u64,
        relay: KeyId,
        count: u64,
    ) -> Result<Option<u64>> {
        let work = move |db: &Connection| {
            let id = Extent::of(db, &topic)?.id;
            let mut upsert = db.prepare_cached(
                "INSERT INTO relay_deliveries VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET deliveries = ?4 WHERE deliveries < ?4",
            )?;
            let changed = upsert.execute(params![id, epoch, relay.0, count.min(1 << 48)])?;
            (changed > 0).then(|| total(db, id, epoch)).transpose()
        };
        self.engine.write(Deleted::Reuse, work).await
    }

    pub async fn deliveries(&self, topic: Name, epoch: u64) -> Result<u64> {
        self.engine.read(move |db| total(db, Extent::of(db, &topic)?.id, epoch)).await
    }
}

/// A capsule that one reader takes from two brokers counts twice, which errs on the safe side.
fn total(db: &Connection, topic: i64, epoch: u64) -> Sql<u64> {
    let mut select = db.prepare_cached(
        "SELECT coalesce(sum(deliveries), 0) FROM (
            SELECT deliveries FROM epochs WHERE topic = ?1 AND epoch = ?2
            UNION ALL SELECT deliveries FROM relay_deliveries WHERE topic = ?1 AND epoch = ?2)",
    )?;
    Ok(select.query_row(params![topic, epoch], |row| row.get(0))?)
}
