//! What all of a broker's feeds share, and the look-ups in a log that need no stream.

use std::sync::Arc;

use veilbus_envelope::{Name, Result};
use veilbus_store::{Store, StoredChunk};
use veilbus_wire::{Chunk, TopicLog, Turn};

use crate::{
    metrics::Metrics,
    rules::{
        access::Access,
        caller::{Caller, CallerKind},
        key_cache::KeyCache,
        keys::{Keys, named_or_all},
        replica_status::ReplicaStatus,
    },
    time::Time,
};

/// The part of the broker that serves topics' logs.
pub struct Feeds {
    pub(super) store: Arc<Store>,
    pub(super) access: Arc<Access>,
    pub(super) keys: Arc<Keys>,
    pub(super) key_cache: Arc<KeyCache>,
    pub(super) replica_status: Arc<ReplicaStatus>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) time: Time,
}

impl Feeds {
    pub(crate) fn new(
        store: &Arc<Store>,
        access: &Arc<Access>,
        keys: &Arc<Keys>,
        key_cache: &Arc<KeyCache>,
        replica_status: &Arc<ReplicaStatus>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        Self {
            store: store.clone(),
            access: access.clone(),
            keys: keys.clone(),
            key_cache: key_cache.clone(),
            replica_status: replica_status.clone(),
            metrics: metrics.clone(),
            time: Time::of(store),
        }
    }

    /// A chunk of the large message `seq`, or `None` past its last.
    pub async fn chunk(&self, caller: &Caller, topic: &Name, seq: u64, index: u64) -> Result<Option<Chunk>> {
        let StoredChunk { epoch, publisher, attributes, body } =
            self.store.chunk(topic.clone(), seq, index).await?;
        // Access is checked for each chunk, so that a revocation ends a download too.
        self.store.confirm_ledger().await?;
        self.access.check_still_admitted(caller)?;
        self.access.topic(topic, "read this message of", |topic| {
            caller.may_read(topic, &publisher, epoch, attributes)
        })?;
        Ok(body.map(|chunk| Chunk { chunk }))
    }

    /// The topics that the caller may know of, among those that it names or else among all.
    pub fn visible_topics(&self, caller: &Caller, names: &[String]) -> Vec<Name> {
        let ledger = self.store.ledger();
        named_or_all(&ledger, names)
            .into_iter()
            .filter(|topic| caller.kind == CallerKind::Authority || topic.admits(&caller.id))
            .map(|topic| topic.name.clone())
            .collect()
    }

    /// Where a topic's log stands. What is seen of its links depends on connections, and is left to the driver.
    pub async fn describe(&self, topic: Name) -> Result<TopicLog> {
        let (extent, losses) = self.store.extent_and_losses(topic.clone()).await?;
        let size = self.store.topic_size(topic.clone()).await?;
        Ok(TopicLog {
            topic: topic.to_string(),
            first_seq: extent.first_seq,
            end_seq: extent.end_seq,
            lost: losses.into_iter().map(|lost| Turn { seq: lost.start, end_seq: lost.end }).collect(),
            bytes: size.total(),
            upload_bytes: size.upload_bytes,
            key_bytes: size.key_bytes,
            deliveries: self.store.deliveries(topic.clone(), extent.epoch).await?,
            trouble: self.replica_status.describe(&topic).await?,
            links: None,
        })
    }
}
