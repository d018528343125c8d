//! The count of each epoch's distinct deliveries, which the flooding noise is sized for.

use rusqlite::{OptionalExtension, params};
use veilbus_envelope::{Name, Result, Token};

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
            let mut count = db.prepare_cached(
                "UPDATE epochs SET deliveries = deliveries + 1 WHERE topic = ?1 AND epoch = ?2
                 RETURNING deliveries",
            )?;
            Ok(count.query_row(params![Extent::of(db, &topic)?.id, epoch], |row| row.get(0)).optional()?)
        })
    }

    pub async fn deliveries(&self, topic: Name, epoch: u64) -> Result<u64> {
        let sql = "SELECT coalesce(sum(deliveries), 0) FROM epochs WHERE topic = ?1 AND epoch = ?2";
        self.engine
            .read(move |db| {
                Ok(db.query_row(sql, params![Extent::of(db, &topic)?.id, epoch], |row| row.get(0))?)
            })
            .await
    }
}
