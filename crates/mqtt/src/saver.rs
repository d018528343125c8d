//! Saving the hub, off the threads that serve clients.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex},
    time::Instant,
};

use tokio::task::spawn_blocking;
use veilbus_envelope::{Context, Error, Result, state_key::StateKey};
use veilbus_gateway::Span;
use veilbus_home::lock;

use crate::{
    hub::{Changes, Hub},
    names::TopicName,
    session::{Delivery, Owner, SessionId},
    store::{Store, session_id},
};

pub struct Saver {
    key: Arc<StateKey>,
    writer: Arc<tokio::sync::Mutex<Writer>>,
    outcome: Arc<Mutex<Outcome>>,
}

struct Writer {
    store: Store,
    /// The changes of a save that failed, as on a full disk. They go before any newer ones.
    unsaved: Option<Changes>,
    /// When the last save began.
    last_began: Instant,
}

#[derive(Default)]
struct Outcome {
    /// The position in each topic that the saved state reflects.
    seqs: HashMap<TopicName, u64>,
    /// Why the last save failed.
    failure: Option<Error>,
}

impl Saver {
    pub fn new(store: Store) -> Self {
        let key = store.key().clone();
        let writer = Writer { store, unsaved: None, last_began: Instant::now() };
        Self { key, writer: Arc::new(writer.into()), outcome: Arc::default() }
    }

    pub fn session_id(&self, owner: &Owner) -> SessionId {
        session_id(&self.key, owner)
    }

    /// Returns once the hub, as it is now, is on disk. Callers who wait together share one transaction.
    pub async fn save(&self, hub: &Arc<Mutex<Hub>>) -> Result<()> {
        let wanted_at = Instant::now();
        let mut writer = self.writer.clone().lock_owned().await;
        if writer.last_began <= wanted_at {
            let hub = hub.clone();
            let outcome = self.outcome.clone();
            let save = move || {
                writer.last_began = Instant::now();
                let failure = writer.save(&hub, &outcome).err();
                let earlier = std::mem::replace(&mut lock(&outcome).failure, failure.clone());
                match (earlier, failure) {
                    (None, Some(failure)) => {
                        tracing::error!("cannot save the gateway's state: {failure}; trying again")
                    }
                    (Some(_), None) => tracing::warn!("the gateway's state is being saved again"),
                    _ => {}
                }
            };
            spawn_blocking(save).await.context("cannot save the gateway's state")?;
        }
        self.failure().map_or(Ok(()), Err)
    }

    pub fn failure(&self) -> Option<Error> {
        lock(&self.outcome).failure.clone()
    }

    /// The first message of a topic that the saved state does not reflect, or 0 before the first save.
    pub fn saved_seq(&self, topic: &str) -> u64 {
        lock(&self.outcome).seqs.get(topic).copied().unwrap_or(0)
    }

    /// The spans that a topic's feed has verified around `seqs`, as far as the hub has given them up.
    pub async fn spans(&self, topic: TopicName, seqs: Range<u64>) -> Result<Vec<Span>> {
        let mut writer = self.writer.clone().lock_owned().await;
        let read = move || {
            let mut spans = writer.store.spans(&topic, seqs)?;
            for page in
                writer.unsaved.iter().flat_map(|changes| &changes.pages).filter(|page| page.topic == topic)
            {
                spans.retain(|span| span.seqs.start < page.first_seq);
                spans.extend_from_slice(&page.spans);
            }
            Ok(spans)
        };
        spawn_blocking(read).await.context("cannot read the gateway's state")?
    }

    /// What a database of format 1 had queued for a session.
    pub async fn backlog(&self, id: SessionId) -> Result<Vec<Delivery>> {
        let mut writer = self.writer.clone().lock_owned().await;
        spawn_blocking(move || writer.store.backlog(id)).await.context("cannot read the gateway's state")?
    }
}

impl Writer {
    fn save(&mut self, hub: &Mutex<Hub>, outcome: &Mutex<Outcome>) -> Result<()> {
        if let Some(changes) = self.unsaved.take() {
            self.write(changes, outcome)?;
        }
        let changes = lock(hub).take_changes();
        self.write(changes, outcome)
    }

    fn write(&mut self, changes: Changes, outcome: &Mutex<Outcome>) -> Result<()> {
        if let Err(failure) = self.store.save(&changes) {
            self.unsaved = Some(changes);
            return Err(failure);
        }
        let seqs = &mut lock(outcome).seqs;
        for topic in &changes.deleted {
            seqs.remove(topic);
        }
        seqs.extend(changes.positions.into_iter().map(|(topic, position)| (topic, position.next_seq)));
        Ok(())
    }
}
