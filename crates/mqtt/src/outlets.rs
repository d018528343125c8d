//! The way to the broker: one publisher for each topic, which all clients share, so that they share batches.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OnceCell;
use veilbus_client::{Client, ErrorKind, Labels, PublishOptions, Publisher, Receipt, Result};
use veilbus_home::lock;

/// All who come while it is being opened share the outcome.
type Outlet = Arc<OnceCell<Result<Publisher>>>;

pub struct Outlets {
    client: Client,
    by_topic: Mutex<HashMap<String, Outlet>>,
}

impl Outlets {
    pub fn new(client: Client) -> Self {
        Self { client, by_topic: Mutex::default() }
    }

    pub async fn send(&self, topic: &str, payload: &[u8], labels: &Labels) -> Result<Receipt> {
        let mut is_retry = false;
        loop {
            let outlet = self.outlet(topic);
            match self.publisher(topic, &outlet).await?.send(payload, labels).await {
                // The failure may be long past, as when a revoked right has been granted again.
                Err(failure) if failure.kind() != ErrorKind::Invalid && !is_retry => is_retry = true,
                sent => return sent,
            }
            self.forget(topic, &outlet);
        }
    }

    /// Fails if the member may not publish such a message.
    pub async fn check(&self, topic: &str, labels: &Labels) -> Result<()> {
        self.publisher(topic, &self.outlet(topic)).await?.check(labels)
    }

    pub async fn flush(&self) -> Result<()> {
        let (outlets, mut outcome) = (Vec::from_iter(lock(&self.by_topic).values().cloned()), Ok(()));
        for publisher in outlets.iter().filter_map(|outlet| outlet.get()?.as_ref().ok()) {
            outcome = outcome.and(publisher.flush().await);
        }
        outcome
    }

    fn outlet(&self, topic: &str) -> Outlet {
        let mut by_topic = lock(&self.by_topic);
        by_topic.get(topic).cloned().unwrap_or_else(|| {
            // Those that a caller began to open and then left.
            by_topic.retain(|_, outlet| outlet.initialized() || Arc::strong_count(outlet) > 1);
            by_topic.entry(topic.into()).or_default().clone()
        })
    }

    async fn publisher<'a>(&self, topic: &str, outlet: &'a Outlet) -> Result<&'a Publisher> {
        let opened = outlet.get_or_init(|| Box::pin(self.client.publisher(topic, PublishOptions::new())));
        opened.await.as_ref().map_err(|failure| {
            self.forget(topic, outlet);
            failure.clone()
        })
    }

    fn forget(&self, topic: &str, outlet: &Outlet) {
        lock(&self.by_topic).retain(|name, known| name != topic || !Arc::ptr_eq(known, outlet));
    }
}
