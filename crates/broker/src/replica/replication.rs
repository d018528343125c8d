//! The tasks that keep this broker's replicas.

use std::{collections::BTreeMap, sync::Arc};

use tokio::task::{AbortHandle, JoinSet};
use veilbus_envelope::{
    Name,
    signature::KeyId,
    topic::{Source, Topic},
};
use veilbus_store::ReplicaId;

use super::{
    follower::Follower, lease::LeaseHolder, mirror::Mirror, rekey::keep_link_keyed, sources::Sources,
    spending::keep_reporting_deliveries, topic::Replica,
};
use crate::rules::Rules;

/// Further topics get another connection, since all the streams of one share its window.
const TOPICS_PER_CONNECTION: usize = 256;

/// Starts the tasks of replication, and hands each the parts that it needs.
pub struct Replication {
    rules: Arc<Rules>,
    sources: Arc<Sources>,
    lease: Arc<LeaseHolder>,
}

impl Replication {
    pub fn new(broker: KeyId, rules: Arc<Rules>, sources: Arc<Sources>) -> Self {
        let lease = LeaseHolder {
            relay: broker,
            store: rules.store.clone(),
            access: rules.access.clone(),
            status: rules.replica_status.clone(),
            signals: rules.signals.clone(),
            sources: sources.clone(),
            time: rules.time.clone(),
            changing: tokio::sync::Mutex::default(),
        };
        Self { rules, sources, lease: Arc::new(lease) }
    }

    /// Runs a task for each topic that has a source, and those of a relay, until it is dropped.
    pub async fn run(&self) {
        let store = &self.rules.store;
        let mut tasks = JoinSet::new();
        if store.is_relay() {
            tasks.spawn(self.mirror().run());
            tasks.spawn(self.lease.clone().keep());
        }
        let mut ledgers = store.ledgers().subscribe();
        // A topic that is deleted and made again has another first epoch, and gets another task.
        let mut running = BTreeMap::<(Name, u64), AbortHandle>::new();
        let mut started = 0;
        loop {
            ledgers.mark_unchanged();
            let mut ended = std::mem::take(&mut running);
            for topic in store.ledger().topics().filter(|topic| self.rules.replica_status.follows(topic)) {
                let life = (topic.name.clone(), topic.first_epoch);
                let task = ended.remove(&life).unwrap_or_else(|| {
                    started += 1;
                    tasks.spawn(keep(self.replica(topic, started)))
                });
                running.insert(life, task);
            }
            for task in ended.values() {
                task.abort();
            }
            while tasks.try_join_next().is_some() {}
            if ledgers.changed().await.is_err() {
                return;
            }
        }
    }

    /// Gives a relay's lease back, if it holds one.
    pub async fn end_lease(&self) {
        self.lease.end().await;
    }

    fn mirror(&self) -> Mirror {
        Mirror {
            store: self.rules.store.clone(),
            status: self.rules.replica_status.clone(),
            signals: self.rules.signals.clone(),
            keys: self.rules.keys.clone(),
            updates: self.rules.updates.clone(),
            sources: self.sources.clone(),
            lease: self.lease.clone(),
        }
    }

    /// `number` counts the replicas that this process has started.
    fn replica(&self, topic: &Topic, number: usize) -> Replica {
        let is_relay = self.rules.store.is_relay();
        Replica {
            id: ReplicaId {
                topic: topic.name.clone(),
                first_epoch: topic.first_epoch,
                is_relay,
                has_origins_epochs: topic.source() == Source::Publishers,
            },
            // On a relay, lane 0 is kept for revocations and leases, which must not queue behind a backlog.
            lane: usize::from(is_relay) + number / TOPICS_PER_CONNECTION,
            store: self.rules.store.clone(),
            status: self.rules.replica_status.clone(),
            signals: self.rules.signals.clone(),
            uploads: self.rules.uploads.clone(),
            compute: self.rules.compute.clone(),
            sources: self.sources.clone(),
        }
    }
}

async fn keep(replica: Replica) {
    let follower = Follower::new(&replica);
    if replica.id.is_relay {
        follower.run().await;
    } else {
        tokio::join!(follower.run(), keep_link_keyed(&replica), keep_reporting_deliveries(&replica));
    }
}
