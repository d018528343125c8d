//! The topics that the gateway reads: their beginnings, revocations and deletions.

use std::{collections::HashSet, ops::Range};

use veilbus_client::{Error, ErrorKind, Standing, TopicStatus};
use veilbus_gateway::Position;

use super::{Hub, trail::Trail};
use crate::{
    message::Message,
    metrics::Dropped,
    session::{Session, SessionId},
    wire::Refusal,
};

pub struct Topic {
    pub position: Position,
    pub is_changed: bool,
    /// What the broker last said that the log holds.
    pub log: Range<u64>,
    pub trail: Trail,
    /// The store has been told that it needs no trail before this number.
    pub trail_start: u64,
    /// The connected sessions that may have a place in the topic, or flights to fetch from it.
    pub waiting: HashSet<SessionId>,
    /// What the statements said at the last look.
    standing: Standing,
    /// Why the topic's feed has stopped, unless that is the authority's will.
    trouble: Option<Error>,
}

impl Topic {
    pub fn new(position: Position) -> Self {
        Self {
            position,
            is_changed: true,
            log: 0..0,
            trail: Trail::starting_at(position.next_seq),
            trail_start: 0,
            waiting: HashSet::new(),
            standing: Standing::default(),
            trouble: None,
        }
    }

    /// Whether a replay can be expected to work. No session waits for any other topic.
    pub fn is_readable(&self) -> bool {
        self.position.is_open && self.trouble.is_none()
    }

    /// Whether the message's publisher has been revoked since it sealed the message.
    pub fn is_from_revoked(&self, message: &Message) -> bool {
        message.publisher.as_ref().is_some_and(|publisher| self.standing.has_revoked(&publisher.sealing))
    }
}

impl Hub {
    pub fn positions(&self) -> Vec<(String, Position)> {
        self.topics.iter().map(|(name, topic)| (name.to_string(), topic.position)).collect()
    }

    pub fn is_open(&self, topic: &str) -> bool {
        self.topics.get(topic).is_some_and(|topic| topic.position.is_open)
    }

    /// Whether a filter reads any topic that the member may read.
    pub fn reads_open_topic(&self, filter: &str) -> bool {
        match self.layout.topic_of(filter) {
            Some(topic) => self.is_open(topic),
            None => self.topics.values().any(|topic| topic.position.is_open),
        }
    }

    /// A failure that keeps some topic from being read.
    pub fn trouble(&self) -> Option<Error> {
        let during =
            |(name, topic): (_, &Topic)| Some(topic.trouble.clone()?.during(format_args!("reading {name}")));
        self.topics.iter().find_map(during)
    }

    /// Takes what the broker says of a topic, and returns the gateway's position in it.
    pub fn learn(&mut self, status: &TopicStatus) -> Position {
        self.meet(&status.name, status.first_epoch, status.seqs.clone());
        let topic = self.topics.get_mut(&*status.name).expect("the topic has just been met");
        if topic.standing != status.standing {
            topic.standing.clone_from(&status.standing);
            // A newer value may have been read under a wider grant than this look has found.
            let is_uncovered = |value: &Message| {
                value.seq < status.seqs.end
                    && value
                        .publisher
                        .as_ref()
                        .is_some_and(|publisher| !status.standing.covers(&publisher.sealing))
            };
            let count = self
                .retained
                .clear_if(&status.name, |value| topic.is_from_revoked(value) || is_uncovered(value));
            if count > 0 {
                tracing::warn!(
                    "{count} of the retained values of {} have gone, as their publishers are revoked or the member's \
                     grant no longer covers them",
                    status.name
                );
                self.must_erase = true;
            }
        }
        topic.position
    }

    /// Has the next look at a topic check all its retained values, whether or not its statements have changed.
    pub fn doubt_values(&mut self, name: &str) {
        if let Some(topic) = self.topics.get_mut(name) {
            topic.standing = Standing::default();
        }
    }

    /// Notes what a topic's log holds. A topic that is new inherits nothing from a deleted one.
    pub(super) fn meet(&mut self, name: &str, first_epoch: u64, log: Range<u64>) {
        if self.topics.get(name).is_some_and(|topic| topic.position.first_epoch != first_epoch) {
            self.delete(name);
        }
        let first = Position { first_epoch, next_seq: 0, history_end: log.end, is_open: false };
        self.topics.entry(name.into()).or_insert_with(|| Topic::new(first)).log = log;
    }

    pub fn open(&mut self, name: &str) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        topic.trouble = None;
        topic.position.is_open = true;
        topic.is_changed = true;
        topic.waiting.iter().filter_map(|id| self.sessions.get(*id)).for_each(Session::wake);
    }

    /// Takes the failure of a topic's feed. If the member may not read the topic, that ends the connections that have
    /// subscribed to it by name. After any other failure the gateway serves what it has.
    pub fn close(&mut self, name: &str, cause: &Error) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        if !matches!(cause.kind(), ErrorKind::Denied | ErrorKind::Invalid) {
            topic.trouble = Some(cause.clone());
            topic.waiting.iter().filter_map(|id| self.sessions.get(*id)).for_each(Session::wake);
            return;
        }
        topic.trouble = None;
        if !std::mem::replace(&mut topic.position.is_open, false) {
            return;
        }
        topic.is_changed = true;
        let refusal = Refusal::from(cause.clone());
        for (_, session) in self.sessions.iter() {
            let Some(line) = &session.line else { continue };
            if session.subscriptions.keys().any(|filter| self.layout.topic_of(filter) == Some(name)) {
                line.end(refusal.clone());
            }
            // The topic's flights no longer hold up the others.
            line.wake.notify_one();
        }
    }

    /// Forgets all of a topic that the authority has deleted.
    pub fn delete(&mut self, name: &str) {
        self.close(name, &Error::new(ErrorKind::Denied, format!("{name} has been deleted")));
        let Some((name, _)) = self.topics.remove_entry(name) else { return };
        tracing::warn!(
            "{name} has been deleted, and so have its retained values and what sessions had yet to get"
        );
        self.retained.clear_if(&name, |_| true);
        for id in self.sessions.ids() {
            let Some(session) = self.sessions.get_mut(id) else { continue };
            session.places.remove(&name);
            session.queue.remove_topic(&name);
            session.flights.remove_topic(&name);
            session.wake();
        }
        self.shortened.retain(|(shortened, _)| *shortened != name);
        self.deleted.push(name);
        self.must_erase = true;
    }

    pub fn clear_expired_values(&mut self) {
        let now_ms = self.clock.now_ms();
        for name in self.topics.keys() {
            let count = self.retained.clear_if(name, |value| value.has_expired(now_ms));
            self.metrics.drop_messages(Dropped::Expired, count as u64);
        }
    }
}
