//! The replica of one topic, as its tasks see it.

use std::sync::Arc;

use veilbus_envelope::{
    Result,
    link::Provenance,
    topic::{Topic, denied},
};
use veilbus_store::{ReplicaId, Store};
use veilbus_transport::Connection;

use super::sources::Sources;
use crate::{
    compute::Compute,
    rules::{ReplicaStatus, Uploads},
    signals::Signals,
};

pub struct Replica {
    pub id: ReplicaId,
    /// Which of the connections to the source it uses.
    pub lane: usize,
    pub store: Arc<Store>,
    pub status: Arc<ReplicaStatus>,
    pub uploads: Arc<Uploads>,
    pub signals: Arc<Signals>,
    pub compute: Compute,
    pub sources: Arc<Sources>,
}

impl Replica {
    /// The topic as it stands, unless it has been deleted since the replica began.
    pub fn topic(&self) -> Result<Arc<Topic>> {
        match self.store.ledger().topic(&self.id.topic) {
            Some(topic) if topic.first_epoch == self.id.first_epoch => Ok(topic.clone()),
            _ => Err(denied(&self.id.topic, "copy")),
        }
    }

    pub fn provenance(&self) -> Result<Provenance> {
        self.store.ledger().provenance(&self.topic()?)
    }

    pub async fn source(&self, topic: &Topic) -> Result<Connection> {
        self.sources.of_topic(topic, self.lane).await
    }
}
