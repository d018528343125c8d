//! Removing from JetStream what the zone no longer needs. Every broker sees to it, so none is special.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_nats::jetstream::stream::Info;
use futures_util::{StreamExt, TryStreamExt, stream};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use veilbus_envelope::{ErrorKind, Result, Token};
use veilbus_home::db::Sql;

use super::{Blobs, Journal};
use crate::change::{Change, Step};

const INTERVAL: Duration = Duration::from_secs(1);
/// A blob that has not grown for this long, and that nothing names, was left by a broker that died.
const ORPHAN_AGE: Duration = Duration::from_secs(15 * 60);
/// The journal is compacted when it costs this much more than twice the database.
const SLACK_BYTES: u64 = 64 << 20;
/// What an entry costs beyond its bytes: a new broker has to fetch each.
const ENTRY_COST_BYTES: u64 = 1024;
/// A broker has this long for a snapshot, and a millisecond more for each of so many bytes.
const DUTY_MIN: Duration = Duration::from_secs(10);
const DUTY_BYTES_PER_MS: u64 = 10_000;
const DELETIONS_IN_FLIGHT: usize = 4;

impl Journal {
    pub(super) async fn keep_up(self: Arc<Self>) {
        let blobs = Blobs(self.server.clone());
        let mut orphans_due = Instant::now();
        let mut logged = None;
        let mut suspects = HashMap::new();
        loop {
            sleep(INTERVAL).await;
            if self.status.borrow().fault.is_some() {
                continue;
            }
            // Each step may be the one that makes room for the others, so none waits for another to succeed.
            let mut outcome = self.delete_dropped(&blobs).await.and(self.compact_if_due().await);
            if orphans_due <= Instant::now() {
                outcome = outcome.and(self.delete_orphans(&blobs, &mut suspects).await);
                orphans_due = Instant::now() + ORPHAN_AGE;
            }
            let failure = outcome.err();
            if let Some(cause) = &failure
                && failure != logged
            {
                tracing::warn!("cannot tidy the store: {cause}");
            }
            logged = failure;
        }
    }

    async fn ids(&self, sql: &'static str) -> Result<Vec<Token>> {
        let work = move |db: &Connection| {
            Ok(db.prepare_cached(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        self.engine.read(work).await
    }

    async fn delete_dropped(&self, blobs: &Blobs) -> Result<()> {
        // The order is random, so that several brokers share the work.
        let ids = self.ids("SELECT id FROM dropped_blobs ORDER BY random() LIMIT 256").await?;
        if ids.is_empty() {
            return Ok(());
        }
        let deletions = stream::iter(ids.clone()).map(|id| async move { blobs.delete(&id).await });
        deletions.buffer_unordered(DELETIONS_IN_FLIGHT).try_collect::<()>().await?;
        self.engine.write(ForgetBlobs(ids)).await
    }

    async fn compact_if_due(&self) -> Result<()> {
        let Info { state, config, .. } = self.server.info().await?;
        let size = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let bytes: u64 = self.engine.read(move |db| Ok(db.query_row(size, [], |row| row.get(0))?)).await?;
        let is_near_limit =
            u64::try_from(config.max_bytes).is_ok_and(|limit| limit > 0 && state.bytes > limit / 2);
        if !is_near_limit && state.bytes + state.messages * ENTRY_COST_BYTES <= 2 * bytes + SLACK_BYTES {
            return Ok(());
        }
        let duty = DUTY_MIN + Duration::from_millis(bytes / DUTY_BYTES_PER_MS);
        match self.engine.write(TakeDuty(duty.as_millis() as u64)).await {
            Ok(true) => self.compact().await,
            // A journal that is full takes no word of the duty either.
            Err(cause) if cause.kind() == ErrorKind::Failed => {
                let compacted = self.compact().await;
                sleep(duty).await;
                compacted
            }
            other => other.map(drop),
        }
    }

    /// Deletes the blobs that nothing has named for [`ORPHAN_AGE`]. `suspects` are those that nothing named at the
    /// last call, each with its last part. Their age is thus this process's running time, and no two clocks are compared.
    async fn delete_orphans(&self, blobs: &Blobs, suspects: &mut HashMap<Token, u64>) -> Result<()> {
        let mut unnamed = blobs.list().await?;
        self.reach(Instant::now()).await?;
        let keys = self.ids("SELECT blob FROM keys WHERE blob NOT NULL").await?;
        for id in keys {
            unnamed.remove(&id);
        }
        if let Some((snapshot, _)) = blobs.snapshot().await? {
            unnamed.remove(&snapshot.blob.id);
        }
        for (id, last_part) in std::mem::replace(suspects, unnamed) {
            if suspects.get(&id) == Some(&last_part) {
                blobs.delete(&id).await?;
                tracing::info!("removed a blob from NATS that nothing names");
            }
        }
        Ok(())
    }
}

/// These blobs have left JetStream, or the file of keys.
#[derive(Serialize, Deserialize)]
pub struct ForgetBlobs(pub Vec<Token>);

impl Change for ForgetBlobs {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let mut delete = step.db.prepare_cached("DELETE FROM dropped_blobs WHERE id = ?1")?;
        for id in &self.0 {
            delete.execute([id])?;
        }
        Ok(())
    }
}

/// Asks to be the one broker that compacts, for so many milliseconds. It only saves work: two at once do no harm.
#[derive(Serialize, Deserialize)]
pub struct TakeDuty(u64);

impl Change for TakeDuty {
    type Output = bool;

    fn apply(&self, step: &mut Step) -> Sql<bool> {
        let sql = "UPDATE journal SET duty_until_ms = ?1 + ?2 WHERE duty_until_ms <= ?1";
        Ok(step.db.execute(sql, [step.now_ms, self.0])? > 0)
    }
}
