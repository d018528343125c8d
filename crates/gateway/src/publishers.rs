//! The way to the broker: one publisher for each topic.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use futures_util::FutureExt;
use tokio::sync::OnceCell;
use veilbus_client::{Client, PublishOptions, Publisher, Result};
use veilbus_home::lock;

/// Publishers that are opened on first use, shared by all callers, and opened again after a failure.
///
/// Callers who share a publisher share its batches. Each new publisher would also cost a key record, and a delivery
/// for every reader.
pub struct PublisherPool {
    client: Client,
    by_topic: Mutex<HashMap<String, Slot>>,
}

/// All who come while a slot's publisher is being opened share the outcome.
type Slot = Arc<OnceCell<Result<Arc<Publisher>>>>;

impl PublisherPool {
    pub fn new(client: Client) -> Self {
        Self { client, by_topic: Mutex::default() }
    }

    /// The topic's publisher. One that is known to have failed is replaced.
    pub async fn publisher(&self, topic: &str) -> Result<Arc<Publisher>> {
        let slot = self.slot(topic);
        let publisher = self.open(topic, &slot).await?;
        if publisher.failed().now_or_never().is_none() {
            return Ok(publisher.clone());
        }
        self.forget(topic, &slot);
        self.open(topic, &self.slot(topic)).await.cloned()
    }

    fn slot(&self, topic: &str) -> Slot {
        let mut by_topic = lock(&self.by_topic);
        if let Some(slot) = by_topic.get(topic) {
            return slot.clone();
        }
        // This drops the slots that a caller began to open and then left.
        by_topic.retain(|_, slot| slot.initialized() || Arc::strong_count(slot) > 1);
        by_topic.entry(topic.into()).or_default().clone()
    }

    async fn open<'a>(&self, topic: &str, slot: &'a Slot) -> Result<&'a Arc<Publisher>> {
        // The box keeps the large future of a rare step out of every message's.
        let opening =
            || Box::pin(async { self.client.publisher(topic, PublishOptions::new()).await.map(Arc::new) });
        match slot.get_or_init(opening).await {
            Ok(publisher) => Ok(publisher),
            Err(failure) => {
                self.forget(topic, slot);
                Err(failure.clone())
            }
        }
    }

    fn forget(&self, topic: &str, slot: &Slot) {
        lock(&self.by_topic).retain(|name, known| name != topic || !Arc::ptr_eq(known, slot));
    }
}
