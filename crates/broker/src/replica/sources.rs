//! Connections to the brokers that this one replicates from.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use bytes::Bytes;
use tokio::sync::Notify;
use veilbus_envelope::{
    Result, ZoneId, error, identity::Identity, statement::ChainId, topic::Topic, zone::Address,
};
use veilbus_home::lock;
use veilbus_store::Store;
use veilbus_transport::{Connection, Wanted, from_status};
use veilbus_wire::{LeaseReply, LeaseRequest, StatementsRequest};

use crate::rules::ReplicaStatus;

pub struct Sources {
    store: Arc<Store>,
    status: Arc<ReplicaStatus>,
    uplink: Uplink,
    /// The connections, by zone and lane.
    connections: Mutex<HashMap<(ZoneId, usize), Slot>>,
    /// Ends the followers' pauses between attempts.
    pub(super) hurry: Notify,
    /// Says that a relay has stored a record whose keys it may lack.
    pub(super) keys_wanted: AtomicBool,
}

/// How this broker calls others.
pub struct Uplink {
    pub identity: Arc<Identity>,
    pub appointment: Bytes,
    /// A relay's parent, unless that is the zone's main broker.
    pub parent: Option<Address>,
}

/// The lock is held while dialling, so that callers who come together share one connection.
type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

impl Sources {
    pub fn new(store: Arc<Store>, status: Arc<ReplicaStatus>, uplink: Uplink) -> Self {
        Self {
            store,
            status,
            uplink,
            connections: Mutex::default(),
            hurry: Notify::new(),
            keys_wanted: AtomicBool::new(false),
        }
    }

    /// One connection to each source, of those that are at hand.
    pub fn connected(&self) -> Vec<Connection> {
        let slots = lock(&self.connections);
        let first_lanes = slots.iter().filter(|((_, lane), _)| *lane == 0);
        first_lanes.filter_map(|(_, slot)| slot.try_lock().ok()?.clone()).collect()
    }

    /// A relay's parent, for passing a call on. It fails while the relay is out of touch.
    pub async fn attached_parent(&self) -> Result<Connection> {
        self.status.check_attached()?;
        self.parent().await
    }

    /// Passes a request for a lease on towards the zone's main broker.
    pub async fn ask_for_lease(&self, request: LeaseRequest) -> Result<LeaseReply> {
        let reply = self.attached_parent().await?.rpc().lease(request).await;
        Ok(reply.map_err(from_status)?.into_inner())
    }

    pub(super) async fn parent(&self) -> Result<Connection> {
        self.connect(self.store.ledger().id(), 0).await
    }

    /// The zone of the topic's source. A relay's is its own.
    pub(super) fn zone_of(&self, topic: &Topic) -> ZoneId {
        match &topic.upstream {
            Some(upstream) if !self.store.is_relay() => upstream.zone,
            _ => topic.zone,
        }
    }

    pub(super) async fn of_topic(&self, topic: &Topic, lane: usize) -> Result<Connection> {
        self.connect(self.zone_of(topic), lane).await
    }

    /// Makes the next caller dial again. Streams on the old connection go on.
    pub(super) fn hang_up(&self, zone: ZoneId, lane: usize) {
        lock(&self.connections).remove(&(zone, lane));
    }

    /// Takes in the statements of `chain` that `source` has and this broker lacks.
    pub(super) async fn catch_up(&self, source: &Connection, chain: &ChainId) -> Result<()> {
        let length = self.store.ledger().length(chain);
        let newest = self.store.statements(chain.clone(), length.saturating_sub(1)..length).await?.pop();
        let request = StatementsRequest {
            chain: chain.to_string(),
            newest: newest.unwrap_or_default(),
            ..StatementsRequest::default()
        };
        let mut pages = source.rpc().statements(request).await.map_err(from_status)?.into_inner();
        while let Some(page) = pages.message().await.map_err(from_status)? {
            for statement in page.statements {
                self.store.accept(Some(chain), statement).await?;
            }
        }
        Ok(())
    }

    /// A connection to another zone's broker, or with this zone's identifier to the relay's parent.
    async fn connect(&self, zone: ZoneId, lane: usize) -> Result<Connection> {
        let slot = lock(&self.connections).entry((zone, lane)).or_default().clone();
        let mut slot = slot.lock().await;
        let ledger = self.store.ledger();
        let there = ledger.foreign(&zone).unwrap_or(&ledger);
        if let Some(known) = &*slot
            && there.zone().check_not_removed(&known.broker).is_ok()
        {
            return Ok(known.clone());
        }
        if there.length(&ChainId::Zone) == 0 {
            return Err(error!(Unavailable, "the broker lacks the upstream zone's addresses")
                .with_hint("run `veilbus sync` in the authority's home"));
        }
        let Uplink { identity, appointment, parent } = &self.uplink;
        let addresses = there.zone().addresses_or(parent.as_ref());
        let wanted = if self.store.is_relay() && parent.is_none() { Wanted::Root } else { Wanted::Any };
        let connection =
            Connection::dial(addresses, identity, Some(appointment.clone()), there, wanted).await?;
        *slot = Some(connection.clone());
        Ok(connection)
    }
}
