//! What the connections, the feeds and the couriers share.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::sync::{Notify, Semaphore, SetOnce, watch};
use veilbus_client::{Client, Error, ErrorKind, Result};
use veilbus_envelope::error;
use veilbus_gateway::{Feeds, Gate, PublisherPool};
use veilbus_home::lock;

use crate::{hub::Hub, metrics::Metrics, names::Layout, outbox::Signals, saver::Saver};

pub struct Shared {
    pub client: Client,
    pub layout: Layout,
    pub gate: Arc<Gate>,
    /// Tells the connections that the gate has read its files again.
    pub reloads: watch::Sender<()>,
    /// These publish nothing, and only find out whether a will could be published.
    pub will_checkers: PublisherPool,
    pub feeds: Feeds,
    pub hub: Arc<Mutex<Hub>>,
    pub saver: Saver,
    pub metrics: Arc<Metrics>,
    pub signals: Arc<Signals>,
    /// Each replay holds one of these permits.
    pub replays: Semaphore,
    /// Asks for a look at the member's grants before the next is due.
    pub refresh_wanted: Notify,
    /// Why the last look at them failed, or that it found none.
    pub refresh_failure: Mutex<Option<Error>>,
    pub stopping: SetOnce<()>,
}

impl Shared {
    pub fn hub(&self) -> MutexGuard<'_, Hub> {
        lock(&self.hub)
    }

    /// Returns once the hub, as it is now, is on disk.
    pub async fn save(&self) -> Result<()> {
        self.saver.save(&self.hub).await
    }

    pub fn is_broker_away(&self) -> bool {
        lock(&self.refresh_failure).as_ref().is_some_and(|failure| failure.kind() == ErrorKind::Unavailable)
    }

    pub async fn compare_clocks(&self) -> Result<()> {
        let broker_time = self.client.clone().with_timeout(Duration::ZERO).broker_time().await?;
        self.hub().compare_clocks(veilbus_home::now(), broker_time);
        Ok(())
    }

    /// Asks the broker what the member may read, and starts the feeds that are missing.
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        let refresh = async {
            // No feed may date a message by a clock that has yet to count the gateway's downtime.
            if !self.hub().clock.is_compared() {
                self.compare_clocks().await?;
            }
            self.feeds.refresh(self).await
        };
        let outcome = refresh.await;
        let failure = match &outcome {
            Ok(true) => None,
            Ok(false) => Some(self.lack_of_grant()),
            Err(failure) => Some(failure.clone()),
        };
        let earlier = std::mem::replace(&mut *lock(&self.refresh_failure), failure.clone());
        if let Some(failure) = failure.filter(|failure| outcome.is_ok() && earlier.as_ref() != Some(failure))
        {
            tracing::warn!("{failure}");
        }
        outcome.map(drop)
    }

    fn lack_of_grant(&self) -> Error {
        let member = self.client.name();
        match &self.layout {
            Layout::ByFirstLevel => {
                error!(Denied, "{member} has no grant on any topic, so every client is refused")
            }
            Layout::Within(topic) => error!(
                Denied,
                "{member} has no grant on {topic}, or there is no such topic, so every client is refused"
            ),
        }
    }
}
