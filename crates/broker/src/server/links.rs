//! What this broker sees of a topic's links: its own stream from upstream, and those of the zones downstream.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use veilbus_envelope::{Name, Result, ZoneId, ledger::Ledger};
use veilbus_home::lock;
use veilbus_transport::Liveness;
use veilbus_wire::{Downstream, LinkStatus};

use crate::rules::Rules;

/// A broker that follows another sends it a probe or a heartbeat at least every 10 seconds.
const SILENCE_MAX: Duration = Duration::from_secs(15);

pub struct LinkMonitor {
    rules: Arc<Rules>,
    /// The connections of the streams by which other zones follow topics. Each is kept alive by its stream.
    followers: Mutex<HashMap<(Name, ZoneId), Connections>>,
}

type Connections = Vec<Weak<Liveness>>;

impl LinkMonitor {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { rules, followers: Mutex::default() }
    }

    /// Counts `zone` as following the topic for as long as the stream that this returns is kept.
    pub fn track<T: 'static>(
        &self,
        topic: Name,
        zone: ZoneId,
        liveness: Liveness,
        stream: BoxStream<'static, T>,
    ) -> BoxStream<'static, T> {
        let liveness = Arc::new(liveness);
        let mut followers = lock(&self.followers);
        let connections = followers.entry((topic, zone)).or_default();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&liveness));
        let hold = move |_: &T| {
            let _held = &liveness;
        };
        stream.inspect(hold).boxed()
    }

    /// Returns `None` if the topic has been deleted.
    pub async fn describe(&self, name: &Name) -> Result<Option<LinkStatus>> {
        let Rules { store, replica_status, requests, .. } = &*self.rules;
        let ledger = store.ledger();
        let Some(topic) = ledger.topic(name) else { return Ok(None) };
        let mut downstream = Vec::new();
        for (zone, link) in topic.links.iter().filter(|(_, link)| link.ended.is_none()) {
            let is_here = self.is_following(name, *zone);
            let is_known = is_here || self.is_only_source(&ledger);
            downstream.push(Downstream {
                zone: zone.to_string(),
                is_attached: is_known.then_some(is_here),
                is_rekey_due: requests.is_rekey_due(name, link).await?,
            });
        }
        Ok(Some(LinkStatus {
            is_relay: store.is_relay(),
            is_attached: replica_status.is_attached(name),
            obstacle: replica_status.obstacle(topic).await?.into(),
            downstream,
        }))
    }

    fn is_following(&self, topic: &Name, zone: ZoneId) -> bool {
        let followers = lock(&self.followers);
        let connections = followers.get(&(topic.clone(), zone)).into_iter().flatten();
        connections.filter_map(Weak::upgrade).any(|liveness| liveness.heard().elapsed() < SILENCE_MAX)
    }

    /// Another zone may follow any broker of a cluster, and any relay.
    fn is_only_source(&self, ledger: &Ledger) -> bool {
        let zone = ledger.zone();
        let has_relays = zone.relays.iter().any(|relay| zone.brokers.contains_key(relay));
        !has_relays && !self.rules.store.is_shared()
    }
}
