//! What the gateway knows of one client, whether or not it is connected.
//!
//! A message for a session is in one of three states: it lies in the log at or after the session's [`Place`], it is in
//! the [`Queue`] of its connection, or it is among the [`Flights`]. When the connection ends, and whenever the session
//! is saved, the queue turns back into places. So no message is kept for a client that is away.

mod delivery;
mod flights;
mod line;
mod place;
mod queue;

use std::{
    collections::{BTreeMap, HashMap},
    num::{NonZeroU16, NonZeroU32},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use veilbus_gateway::Rights;

pub use self::{
    delivery::{Delivery, Outlet, Source, Style, Terms},
    flights::{Fetch, Flight, FlightRun, Flights},
    line::Line,
    place::{Join, Place, Walk},
    queue::Queue,
};
use crate::{
    clock::{Ms, after_seconds},
    message::Outgoing,
    names::TopicName,
    outbox::Ticket,
};

/// A keyed hash of a session's [`Owner`].
pub type SessionId = i64;

pub struct Session {
    pub owner: Owner,
    pub rights: Arc<Rights>,
    /// How long the session outlives its connection. The largest value is over a century, and stands for ever.
    pub expiry_s: u32,
    pub left_ms: Ms,
    /// The connection's will. Once that has ended, the will waits here for its delay.
    pub will: Option<Will>,
    pub subscriptions: BTreeMap<String, Subscription>,
    pub next_subscription: u64,
    /// The client's QoS 2 messages that it has not released. One that is known to be stored may have no ticket.
    pub received: HashMap<NonZeroU16, Option<Ticket>>,
    pub places: BTreeMap<TopicName, Place>,
    pub queue: Queue,
    pub flights: Flights,
    /// If the store has a backlog of format 1 for the session: the number of its first delivery that was never sent.
    pub backlog_from: Option<u64>,
    pub line: Option<Arc<Line>>,
    /// Whether the store has the session, or has been given it.
    pub is_stored: bool,
    pub is_changed: bool,
}

/// Client identifiers are each user's own, so that no device can take another's session.
#[derive(Clone, Serialize, Deserialize)]
pub struct Owner {
    pub user: String,
    pub client_id: String,
}

/// The options of one filter. Its fields are a stored format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Subscription {
    /// The numbers of a session's subscriptions rise. One that is replaced keeps its number.
    pub number: u64,
    pub qos: u8,
    /// Whether it takes what was published while its client was away. It does from QoS 1, and after a change to QoS 0
    /// until the connection ends.
    pub takes_backlog: bool,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<NonZeroU32>,
}

/// The message to publish if a client's connection ends without a normal DISCONNECT. Its fields are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Will {
    pub delay_s: u32,
    pub message: Outgoing,
}

/// A session as it is stored.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub owner: Owner,
    pub expiry_s: u32,
    /// It is `None` if the client was connected.
    pub left_ms: Option<Ms>,
    pub will: Option<Will>,
    pub subscriptions: BTreeMap<String, Subscription>,
    pub next_subscription: u64,
    pub received: Vec<NonZeroU16>,
    pub places: BTreeMap<TopicName, Place>,
    pub flights: Vec<FlightRun>,
    pub backlog_from: Option<u64>,
}

impl Session {
    pub fn new(owner: Owner, rights: Arc<Rights>) -> Self {
        Self {
            owner,
            rights,
            expiry_s: 0,
            left_ms: 0,
            will: None,
            subscriptions: BTreeMap::new(),
            next_subscription: 0,
            received: HashMap::new(),
            places: BTreeMap::new(),
            queue: Queue::default(),
            flights: Flights::default(),
            backlog_from: None,
            line: None,
            is_stored: false,
            is_changed: false,
        }
    }

    /// A client that was connected counts as having left at `now_ms`.
    pub fn restore(record: Record, rights: Arc<Rights>, now_ms: Ms) -> Self {
        Self {
            expiry_s: record.expiry_s,
            left_ms: record.left_ms.unwrap_or(now_ms),
            will: record.will,
            subscriptions: record.subscriptions,
            next_subscription: record.next_subscription,
            received: record.received.into_iter().map(|packet_id| (packet_id, None)).collect(),
            places: record.places,
            flights: Flights::parked(record.flights),
            backlog_from: record.backlog_from,
            is_stored: true,
            ..Self::new(record.owner, rights)
        }
    }

    /// Whether the session is meant to outlive its connection.
    pub fn is_lasting(&self) -> bool {
        self.expiry_s > 0
    }

    pub fn record(&self) -> Record {
        let mut record = Record {
            owner: self.owner.clone(),
            expiry_s: self.expiry_s,
            left_ms: self.line.is_none().then_some(self.left_ms),
            will: self.will.clone(),
            subscriptions: BTreeMap::new(),
            next_subscription: self.next_subscription,
            received: Vec::new(),
            places: BTreeMap::new(),
            flights: Vec::new(),
            backlog_from: None,
        };
        // Any other session is stored only for its will.
        if self.is_lasting() {
            record.subscriptions = self.subscriptions.clone();
            record.received = self.received.keys().copied().collect();
            record.places = self.places.clone();
            self.queue.rewind_places(&mut record.places);
            record.flights = self.flights.runs();
            record.backlog_from = self.unsent_backlog();
        }
        record
    }

    /// What `backlog_from` is to be, given what the connection has been sent.
    fn unsent_backlog(&self) -> Option<u64> {
        if self.line.is_none() {
            return self.backlog_from;
        }
        self.backlog_from?;
        self.queue.first_of_backlog().or_else(|| self.flights.has_backlog().then_some(u64::MAX))
    }

    /// Ends the connection's part, and lets go of every message.
    pub fn disconnect(&mut self, now_ms: Ms) {
        self.backlog_from = self.unsent_backlog();
        self.line = None;
        self.left_ms = now_ms;
        std::mem::take(&mut self.queue).rewind_places(&mut self.places);
        self.flights.park();
    }

    /// The topics and the numbers from which the session may have to read a log again.
    pub fn log_references(&self) -> impl Iterator<Item = (&str, u64)> {
        let places = self.places.iter().map(|(topic, place)| (&**topic, place.next_seq));
        let flights = self.flights.of_logs().map(|flight| (&*flight.topic, flight.seq));
        places.chain(flights).chain(self.queue.log_references())
    }

    pub fn has_expired(&self, now_ms: Ms) -> bool {
        self.line.is_none() && now_ms >= after_seconds(self.left_ms, self.expiry_s)
    }

    pub fn is_will_due(&self, now_ms: Ms) -> bool {
        let is_due = |will: &Will| now_ms >= after_seconds(self.left_ms, will.delay_s);
        self.line.is_none() && self.will.as_ref().is_some_and(is_due)
    }

    pub fn has_no_local(&self) -> bool {
        self.subscriptions.values().any(|subscription| subscription.no_local)
    }

    pub fn wake(&self) {
        if let Some(line) = &self.line {
            line.wake.notify_one();
        }
    }
}
