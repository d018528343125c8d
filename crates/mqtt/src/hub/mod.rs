//! The gateway's state: sessions, retained values, the outbox, and the position in each log that they reflect.
//!
//! It does no I/O, and one lock covers it, so every saved state is one that the gateway was in. Each file here adds
//! the methods for one side of it.

mod absent;
mod changes;
mod connections;
mod index;
mod route;
mod send;
mod sessions;
mod subscriptions;
#[cfg(test)]
mod tests;
mod topics;
mod trail;

use std::{collections::BTreeMap, sync::Arc};

use self::{absent::Absent, index::Index, sessions::Sessions, topics::Topic};
pub use self::{
    changes::{Changes, Saved},
    connections::{Attached, Attachment},
    send::{Progress, Wanted},
    trail::Page,
};
use crate::{
    clock::Clock,
    limits::{ALL_QUEUES_BYTES_MAX, QUEUE_BYTES_MAX},
    metrics::Metrics,
    names::{Layout, TopicName},
    outbox::Outbox,
    retained::Retained,
    session::{Place, Session, SessionId, Subscription},
};

pub struct Hub {
    pub clock: Clock,
    pub retained: Retained,
    pub outbox: Outbox,
    pub shows_publisher: bool,
    layout: Layout,
    metrics: Arc<Metrics>,
    topics: BTreeMap<TopicName, Topic>,
    /// Topics that have been deleted, and of which the store still has something.
    deleted: Vec<TopicName>,
    /// Topics whose trails the store may delete before a number.
    shortened: Vec<(TopicName, u64)>,
    /// Whether values have gone that must also be overwritten on disk.
    must_erase: bool,
    sessions: Sessions,
    connected_count: usize,
    /// The subscriptions of the sessions that are connected.
    present: Index<BTreeMap<SessionId, Subscription>>,
    absent: Absent,
}

/// How much the hub holds.
pub struct Census {
    pub sessions: usize,
    pub connected: usize,
    pub behind: usize,
}

impl Hub {
    /// The session of a connection, for it to change.
    pub fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.get_mut(id).expect("a session outlives its connection")
    }

    /// The session of a connection.
    pub fn peek(&self, id: SessionId) -> &Session {
        self.sessions.get(id).expect("a session outlives its connection")
    }

    pub fn census(&self) -> Census {
        let is_behind = |session: &Session| session.places.values().any(Place::is_behind);
        Census {
            sessions: self.sessions.len(),
            connected: self.connected_count,
            behind: self.sessions.iter().filter(|(_, session)| is_behind(session)).count(),
        }
    }

    /// A session's queue takes messages while it holds less than this.
    fn queue_bytes_max(&self) -> usize {
        (ALL_QUEUES_BYTES_MAX / self.connected_count.max(1)).min(QUEUE_BYTES_MAX)
    }
}
