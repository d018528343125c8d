//! The hub between its two forms: in memory, and as the store keeps it.

use std::{collections::BTreeMap, sync::Arc};

use bytestring::ByteString;
use veilbus_gateway::Position;

use super::{Hub, topics::Topic, trail::Page};
use crate::{
    clock::{Clock, SavedClock},
    message::Message,
    metrics::Metrics,
    names::{Layout, TopicName},
    outbox::{Obligation, Outbox, OutboxChanges},
    retained::Retained,
    session::{Record, Session, SessionId},
};

/// All that the store has, but for backlogs of format 1.
pub struct Saved {
    pub clock: SavedClock,
    pub positions: Vec<(TopicName, Position)>,
    pub retained: Vec<Arc<Message>>,
    pub sessions: Vec<(SessionId, Record)>,
    /// The oldest is first.
    pub obligations: Vec<(u64, Obligation)>,
}

/// What one transaction does, in the order of the fields.
pub struct Changes {
    pub deleted: Vec<TopicName>,
    pub positions: Vec<(TopicName, Position)>,
    pub pages: Vec<Page>,
    /// For each of these topics, the number before which no page is needed.
    pub shortened: Vec<(TopicName, u64)>,
    pub retained: Vec<(ByteString, Option<Arc<Message>>)>,
    pub ended: Vec<SessionId>,
    pub sessions: Vec<(SessionId, Record)>,
    pub outbox: OutboxChanges,
    pub clock: SavedClock,
    /// Whether what it deletes must also be overwritten.
    pub must_erase: bool,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.deleted.is_empty()
            && self.positions.is_empty()
            && self.shortened.is_empty()
            && self.retained.is_empty()
            && self.ended.is_empty()
            && self.sessions.is_empty()
            && self.outbox.is_empty()
    }
}

impl Hub {
    /// Every client counts as having just left. Call [`Self::apply_rights`] and then [`Self::sweep`] before use.
    pub fn restore(saved: Saved, layout: Layout, metrics: Arc<Metrics>) -> Self {
        let mut hub = Self {
            clock: Clock::resume(saved.clock),
            retained: Retained::default(),
            outbox: Outbox::new(layout.clone(), metrics.clone()),
            shows_publisher: false,
            layout,
            metrics,
            topics: BTreeMap::new(),
            deleted: Vec::new(),
            shortened: Vec::new(),
            must_erase: false,
            sessions: Default::default(),
            connected_count: 0,
            present: Default::default(),
            absent: Default::default(),
        };
        hub.topics.extend(saved.positions.into_iter().map(|(name, position)| (name, Topic::new(position))));
        for value in saved.retained {
            hub.retained.restore(value);
        }
        for (id, record) in saved.sessions {
            hub.restore_session(id, record);
        }
        for (number, obligation) in saved.obligations {
            let sender = obligation.sender;
            let ticket = hub.outbox.restore(number, obligation);
            if let Some((id, packet_id)) = sender
                && let Some(received) =
                    hub.sessions.get_mut(id).and_then(|it| it.received.get_mut(&packet_id))
            {
                *received = Some(ticket);
            }
        }
        hub
    }

    fn restore_session(&mut self, id: SessionId, record: Record) {
        let was_connected = record.left_ms.is_none();
        let mut session = Session::restore(record, Arc::default(), self.clock.now_ms());
        for (name, place) in &mut session.places {
            place.end_seq = self.topics.get(name).map_or(0, |topic| topic.position.next_seq);
        }
        for subscription in session.subscriptions.values_mut() {
            subscription.takes_backlog = subscription.qos > 0;
        }
        self.absent.insert(id, &session);
        self.sessions.insert(id, session);
        if was_connected {
            // The time at which it left is saved, so that the next restart does not begin its expiry again.
            self.sessions.get_mut(id);
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        for (id, packet_id) in self.outbox.take_refused() {
            let received = self.sessions.get_mut(id).map(|session| &mut session.received);
            if let Some(received) = received
                && received
                    .get(&packet_id)
                    .is_some_and(|ticket| ticket.as_ref().is_some_and(|it| it.has_failed()))
            {
                received.remove(&packet_id);
            }
        }
        let mut positions = Vec::new();
        let mut pages = Vec::new();
        for (name, topic) in &mut self.topics {
            if std::mem::take(&mut topic.is_changed) {
                positions.push((name.clone(), topic.position));
                topic.trail.take_changes(name, &mut pages);
            }
        }
        let (ended, sessions) = self.sessions.take_changes();
        Changes {
            deleted: std::mem::take(&mut self.deleted),
            positions,
            pages,
            shortened: std::mem::take(&mut self.shortened),
            retained: self.retained.take_changes(),
            ended,
            sessions,
            outbox: self.outbox.take_changes(),
            clock: self.clock.save(),
            must_erase: std::mem::take(&mut self.must_erase),
        }
    }
}
