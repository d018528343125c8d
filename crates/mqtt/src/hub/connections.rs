//! Clients coming and going: sessions that begin, resume and end, and wills that fall due.

use std::{sync::Arc, time::Duration};

use rmqtt_codec::v5::DisconnectReasonCode as Code;
use veilbus_gateway::Rights;

use super::Hub;
use crate::{
    clock::Ms,
    limits::SESSIONS_MAX,
    metrics::Dropped,
    session::{Delivery, Fetch, Line, Owner, Session, SessionId, Source, Will},
    wire::Refusal,
};

/// What a CONNECT asks for.
#[derive(Clone)]
pub struct Attachment {
    pub id: SessionId,
    pub owner: Owner,
    pub rights: Arc<Rights>,
    pub is_clean: bool,
    pub expiry_s: u32,
    pub will: Option<Will>,
    pub line: Arc<Line>,
}

pub enum Attached {
    Session {
        is_resumed: bool,
        /// Whether the CONNACK promises something that must be on disk first.
        needs_save: bool,
    },
    /// This connection has the session, and must end first.
    Taken(Arc<Line>),
}

impl Hub {
    /// Whether the store has a backlog of format 1 that [`Self::attach`] needs.
    pub fn has_backlog(&self, id: SessionId) -> bool {
        self.sessions.get(id).is_some_and(|session| session.backlog_from.is_some())
    }

    pub fn attach(&mut self, attachment: Attachment, backlog: Vec<Delivery>) -> Result<Attached, Refusal> {
        let Attachment { id, owner, rights, is_clean, expiry_s, will, line } = attachment;
        let now_ms = self.clock.now_ms();
        let mut needs_save = expiry_s > 0 || will.is_some();
        if let Some(session) = self.sessions.get(id) {
            if let Some(other) = &session.line {
                return Ok(Attached::Taken(other.clone()));
            }
            needs_save = true;
            if is_clean || session.has_expired(now_ms) {
                self.end(id);
            } else if session.is_will_due(now_ms) {
                self.publish_will(id);
            }
        }
        let is_resumed = self.sessions.get(id).is_some();
        if !is_resumed {
            if self.sessions.len() >= SESSIONS_MAX {
                return Err(Refusal::new(Code::QuotaExceeded, format!("there are {SESSIONS_MAX} sessions")));
            }
            self.sessions.insert(id, Session::new(owner, rights.clone()));
        }
        if needs_save {
            self.sessions.note_will(id);
        }
        let session = self.session(id);
        session.rights = rights;
        session.expiry_s = expiry_s;
        session.will = will;
        session.line = Some(line);
        self.connected_count += 1;
        self.resume(id, backlog);
        Ok(Attached::Session { is_resumed, needs_save })
    }

    /// Makes ready what a session that has just been attached is owed.
    fn resume(&mut self, id: SessionId, backlog: Vec<Delivery>) {
        let session = self.sessions.get_mut(id).expect("the session has just been attached");
        self.absent.remove(id, session);
        for (filter, subscription) in &session.subscriptions {
            self.present.get_or_default(filter).insert(id, *subscription);
        }
        for (name, place) in &mut session.places {
            let Some(topic) = self.topics.get_mut(name) else { continue };
            place.present_seq = topic.position.next_seq;
            topic.waiting.insert(id);
        }
        session.flights.unpark();
        let rights = session.rights.clone();
        let gone_count = session.flights.fetch(|flight| {
            let found = match (&flight.source, self.topics.get_mut(&flight.topic)) {
                (Source::Log, Some(topic)) => {
                    topic.waiting.insert(id);
                    return Fetch::NotYet;
                }
                (Source::Log, None) => None,
                (Source::Retained(name), _) => {
                    self.retained.get(&flight.topic, name).filter(|value| value.seq == flight.seq)
                }
                (Source::Backlog(_), _) => backlog
                    .iter()
                    .find(|delivery| delivery.source == flight.source)
                    .map(|found| &found.message),
            };
            found
                .filter(|message| rights.may_receive(&message.name))
                .cloned()
                .map_or(Fetch::Gone, Fetch::Found)
        });
        self.metrics.drop_messages(Dropped::Unavailable, gone_count);
        let Some(backlog_from) = session.backlog_from else { return };
        for delivery in backlog {
            let is_unsent = matches!(delivery.source, Source::Backlog(number) if number >= backlog_from);
            if is_unsent && self.topics.contains_key(&delivery.message.topic) {
                session.queue.push(delivery);
            }
        }
    }

    /// Ends a session's connection, and the session too unless it is meant to outlive that. The result says whether a
    /// will has gone, so that a save is urgent.
    pub fn detach(&mut self, id: SessionId, wants_will: bool) -> bool {
        let now_ms = self.clock.now_ms();
        let session = self.sessions.get_mut(id).expect("a session outlives its connection");
        let had_will = session.will.is_some();
        session.will.take_if(|_| !wants_will);
        session.disconnect(now_ms);
        self.connected_count -= 1;
        for (filter, subscription) in &mut session.subscriptions {
            subscription.takes_backlog = subscription.qos > 0;
            self.present.remove(filter, id);
        }
        if !session.is_lasting() {
            self.end(id);
            return had_will;
        }
        self.absent.insert(id, session);
        if session.is_will_due(now_ms) {
            self.publish_will(id);
        }
        had_will
    }

    /// Ends the session of a client that is away.
    fn end(&mut self, id: SessionId) {
        self.publish_will(id);
        if let Some(mut session) = self.sessions.remove(id) {
            self.absent.remove(id, &mut session);
        }
    }

    fn publish_will(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        let Some(Will { mut message, .. }) = session.will.take() else { return };
        if session.has_no_local() {
            message.mark_sender(id);
        }
        self.metrics.wills.inc();
        self.outbox.add_will(message, self.clock.now_ms());
    }

    /// Takes the time since 1970 by the machine's clock and by the broker's.
    pub fn compare_clocks(&mut self, machine: Duration, broker: Duration) {
        let Some(step) = self.clock.compare(machine, broker) else { return };
        self.outbox.carry(&step);
        for id in self.sessions.ids() {
            let Some(mut left_ms) = self.sessions.get(id).map(|session| session.left_ms) else { continue };
            if step.carry(&mut left_ms) {
                self.session(id).left_ms = left_ms;
            }
        }
    }

    /// Ends the sessions that have expired, and publishes the wills that are due at `wills_ms`.
    pub fn sweep(&mut self, wills_ms: Ms) {
        let now_ms = self.clock.now_ms();
        let mut due = Vec::new();
        for (id, session) in self.sessions.iter() {
            if session.has_expired(now_ms) || session.is_will_due(wills_ms) {
                due.push((session.left_ms, id, session.has_expired(now_ms)));
            }
        }
        due.sort_unstable();
        for (_, id, has_expired) in due {
            if has_expired { self.end(id) } else { self.publish_will(id) }
        }
    }

    /// Gives each session the rights that its user has now. A user who is gone loses its sessions, and its
    /// connections are ended. A will that its user may no longer publish is dropped.
    pub fn apply_rights(&mut self, rights_of: impl Fn(&str) -> Option<Arc<Rights>>) {
        for id in self.sessions.ids() {
            let Some(session) = self.sessions.get_mut(id) else { continue };
            let rights = rights_of(&session.owner.user);
            let is_forbidden = |will: &mut Will| {
                rights.as_ref().is_none_or(|rights| !rights.may_publish(&will.message.name))
            };
            let has_lost_will = session.will.take_if(is_forbidden).is_some();
            match (rights, &session.line) {
                (Some(rights), _) => {
                    session.flights.keep_fetched(|message| rights.may_receive(&message.name));
                    session.rights = rights;
                }
                (None, Some(line)) => {
                    line.end(Refusal::new(Code::NotAuthorized, "its user is no longer listed"));
                    session.expiry_s = 0;
                }
                (None, None) => {
                    tracing::warn!("the session of {:?} ends, as its user is gone", session.owner.client_id);
                    self.end(id);
                }
            }
            if has_lost_will {
                self.sessions.note_will(id);
                self.metrics.drop_messages(Dropped::Refused, 1);
            }
        }
    }
}
