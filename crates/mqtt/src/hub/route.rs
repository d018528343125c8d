//! Slices of a log become deliveries.
//!
//! A topic's feed and its replays are routed alike: a slice serves each session whose place lies within it, for as
//! long as that session's queue has room. The feed alone also serves the sessions that have no place, and keeps the
//! retained values.

use std::{ops::Range, sync::Arc};

use veilbus_gateway::{GapCause, Slice, Span};

use super::{Hub, topics::Topic};
use crate::{
    message::Message,
    metrics::Dropped,
    names::TopicName,
    retained::Retained,
    session::{Delivery, Fetch, Place, Queue, Session, SessionId, Source, Subscription, Terms},
};

/// What a session's progress in one topic depends on.
pub struct Bounds<'a> {
    /// The gateway's own position in the topic.
    pub live_seq: u64,
    pub queue_bytes_max: usize,
    pub retained: &'a Retained,
}

impl Hub {
    /// Takes the slice that follows the gateway's position in a topic.
    pub fn route_feed(&mut self, name: &str, slice: &Slice<Arc<Message>>) {
        let Some(topic) = self.topics.get_mut(name).filter(|it| it.position.next_seq == slice.seqs.start)
        else {
            return;
        };
        for gap in &slice.gaps {
            let is_history = gap.seqs.end <= topic.position.history_end;
            if !is_history || matches!(gap.cause, GapCause::Verification(_)) {
                self.metrics.report_gap("the gateway", name, gap.seqs.clone(), &gap.cause);
            }
        }
        topic.position.next_seq = slice.seqs.end;
        topic.is_changed = true;
        topic.trail.extend(&slice.spans);
        self.route(name, slice, slice.seqs.clone(), true);
    }

    /// The number from which the spans that the feed has verified are in memory.
    pub fn trail_seq(&self, name: &str) -> u64 {
        self.topics.get(name).map_or(0, |topic| topic.trail.first_seq)
    }

    /// Takes a slice that has been read again, from `first_seq` on. `stored` must have those of the store's spans that
    /// lie both within the slice and before [`Self::trail_seq`].
    pub fn route_replay(&mut self, name: &str, slice: &Slice<Arc<Message>>, stored: &[Span], first_seq: u64) {
        let Some(Topic { trail, position, .. }) = self.topics.get(name) else { return };
        let older = stored.iter().filter(|span| span.seqs.start < trail.first_seq);
        let verified: Vec<_> = older.chain(&trail.spans).cloned().collect();
        let slice = slice.confirmed(&verified, position.next_seq, |message| message.seq);
        self.route(name, &slice, slice.seqs.start.max(first_seq)..slice.seqs.end, false);
    }

    fn route(&mut self, name: &str, slice: &Slice<Arc<Message>>, seqs: Range<u64>, is_feed: bool) {
        let Some((name, _)) = self.topics.get_key_value(name) else { return };
        let name = name.clone();
        let served = self.begin_slice(&name, slice, &seqs);
        let mut matches = Vec::new();
        for message in slice.messages.iter().filter(|message| seqs.contains(&message.seq)) {
            self.offer(message, is_feed, &mut matches);
            if is_feed {
                self.note(message);
            }
        }
        self.end_slice(&name, slice, seqs.end, served, is_feed);
    }

    /// Gives flights their messages, and returns the sessions that the slice serves, each with where it stood.
    fn begin_slice(
        &mut self,
        name: &TopicName,
        slice: &Slice<Arc<Message>>,
        seqs: &Range<u64>,
    ) -> Vec<(SessionId, u64)> {
        let mut served = Vec::new();
        let Some(topic) = self.topics.get_mut(name) else { return served };
        topic.waiting.retain(|&id| {
            let Some(session) = self.sessions.get(id).filter(|session| session.line.is_some()) else {
                return false;
            };
            let place = session.places.get(name);
            let mut unfetched = session.flights.unfetched().filter(|flight| flight.topic == *name).peekable();
            let is_waiting = place.is_some() || unfetched.peek().is_some();
            let first_seq = place.map(|place| place.next_seq).filter(|seq| seqs.contains(seq));
            if first_seq.is_none() && !unfetched.any(|flight| seqs.contains(&flight.seq)) {
                return is_waiting;
            }
            drop(unfetched);
            let session = self.sessions.get_mut(id).expect("the session has just been found");
            self.metrics.drop_messages(Dropped::Unavailable, session.fetch_flights(name, slice, seqs));
            if let (Some(first_seq), Some(place)) = (first_seq, session.places.get_mut(name)) {
                place.is_served = true;
                served.push((id, first_seq));
            }
            session.wake();
            true
        });
        served
    }

    /// Offers a message to each connected session, once however many of its filters match.
    fn offer(&mut self, message: &Arc<Message>, is_feed: bool, matches: &mut Vec<(SessionId, Subscription)>) {
        matches.clear();
        self.present.visit(&message.name, &mut |sessions| {
            matches.extend(sessions.iter().map(|(id, subscription)| (*id, *subscription)));
        });
        let sender = message.session();
        matches.retain(|(id, subscription)| !(subscription.no_local && sender == Some(*id)));
        matches.sort_by_key(|(id, _)| *id);
        let bounds =
            Bounds { live_seq: 0, queue_bytes_max: self.queue_bytes_max(), retained: &self.retained };
        for matches in matches.chunk_by(|one, other| one.0 == other.0) {
            let (id, _) = matches[0];
            let Some(session) = self.sessions.get_mut(id) else { continue };
            let subscriptions = matches.iter().map(|(_, subscription)| subscription);
            let has_fallen_behind = session.offer(message, subscriptions, is_feed, &bounds);
            if has_fallen_behind && let Some(topic) = self.topics.get_mut(&message.topic) {
                topic.waiting.insert(id);
            }
        }
    }

    /// Does what a message of the feed means for absent sessions and for the retained values.
    fn note(&mut self, message: &Arc<Message>) {
        let Some(topic) = self.topics.get(&message.topic) else { return };
        if message.qos() > 0 {
            self.absent.note(message, topic.position.first_epoch, |id| {
                let has_place = |session: &Session| session.places.contains_key(&message.topic);
                if self.sessions.get(id).is_some_and(|session| !has_place(session))
                    && let Some(session) = self.sessions.get_mut(id)
                {
                    let place = Place { end_seq: message.seq + 1, ..Place::at(message.seq) };
                    session.places.insert(message.topic.clone(), place);
                }
            });
        }
        if message.is_retained() {
            if topic.is_from_revoked(message) {
                self.retained.clear(message);
            } else if !self.retained.set(message) {
                self.metrics.drop_messages(Dropped::RetainedLimit, 1);
            }
        }
    }

    /// Moves the sessions that were served to the slice's end, and tells of the gaps that they have passed.
    fn end_slice(
        &mut self,
        name: &TopicName,
        slice: &Slice<Arc<Message>>,
        end_seq: u64,
        served: Vec<(SessionId, u64)>,
        is_feed: bool,
    ) {
        let Some(topic) = self.topics.get(name) else { return };
        let live_seq = topic.position.next_seq;
        let bounds = Bounds { live_seq, queue_bytes_max: self.queue_bytes_max(), retained: &self.retained };
        for (id, first_seq) in served {
            let Some(session) = self.sessions.get_mut(id) else { continue };
            let Some(place) = session.places.get_mut(name) else { continue };
            if std::mem::take(&mut place.is_served) {
                place.next_seq = end_seq;
            }
            // The feed has reported its own gaps.
            for gap in slice.gaps.iter().filter(|_| !is_feed) {
                if let Some(missed) = gap.within(first_seq..place.next_seq.min(place.end_seq)) {
                    let reader = format_args!("the session of {:?}", session.owner.client_id);
                    self.metrics.report_gap(reader, name, missed, &gap.cause);
                }
            }
            session.settle(name, &bounds);
        }
    }
}

impl Session {
    /// Gives the flights that lie within `seqs` their messages, and returns how many the log no longer has.
    fn fetch_flights(&mut self, topic: &TopicName, slice: &Slice<Arc<Message>>, seqs: &Range<u64>) -> u64 {
        self.flights.fetch(|flight| {
            if flight.source != Source::Log || flight.topic != *topic || !seqs.contains(&flight.seq) {
                return Fetch::NotYet;
            }
            match slice.messages.binary_search_by_key(&flight.seq, |message| message.seq) {
                Ok(found) if self.rights.may_receive(&slice.messages[found].name) => {
                    Fetch::Found(slice.messages[found].clone())
                }
                _ => Fetch::Gone,
            }
        })
    }

    /// Queues a message that `subscriptions` match, if it is the session's next and there is room. The result says
    /// whether the session has had to take a place in the topic.
    fn offer<'a>(
        &mut self,
        message: &Arc<Message>,
        subscriptions: impl Iterator<Item = &'a Subscription>,
        is_feed: bool,
        bounds: &Bounds,
    ) -> bool {
        let Message { topic, seq, .. } = &**message;
        if !self.rights.may_receive(&message.name) {
            return false;
        }
        let mut first_new_subscription = u64::MAX;
        let mut was_away = false;
        match self.places.get_mut(topic) {
            None if !is_feed => return false,
            None if self.queue.bytes() >= bounds.queue_bytes_max => {
                self.places.insert(topic.clone(), Place { end_seq: seq + 1, ..Place::at(*seq) });
                return true;
            }
            None => {}
            Some(place) => {
                if is_feed {
                    place.end_seq = seq + 1;
                }
                if !place.is_served || *seq < place.next_seq {
                    return false;
                }
                place.next_seq = *seq;
                bounds.queue_joins(topic, place, &mut self.queue);
                if self.queue.bytes() >= bounds.queue_bytes_max {
                    place.is_served = false;
                    return false;
                }
                first_new_subscription = place.first_new_subscription();
                was_away = *seq < place.present_seq;
            }
        }
        let applies = |subscription: &&Subscription| {
            subscription.number < first_new_subscription
                && (!was_away || subscription.takes_backlog && message.qos() > 0)
        };
        if let Some(terms) = terms(message, subscriptions.filter(applies)) {
            if self.queue.is_empty() {
                self.wake();
            }
            self.queue.push(Delivery { message: message.clone(), terms, source: Source::Log });
        }
        false
    }

    /// Moves the session's place past what is not for it, and gives the place up once the session has caught up. The
    /// result says whether the place is still there.
    pub(super) fn settle(&mut self, topic: &TopicName, bounds: &Bounds) -> bool {
        let Some(place) = self.places.get_mut(topic) else { return false };
        if !place.is_behind() {
            place.next_seq = bounds.live_seq;
        }
        bounds.queue_joins(topic, place, &mut self.queue);
        let stays = place.is_behind() || !place.joins.is_empty();
        if !stays {
            self.places.remove(topic);
        }
        stays
    }
}

impl Bounds<'_> {
    /// Queues the subscriptions that a place has reached, as far as there is room.
    fn queue_joins(&self, topic: &TopicName, place: &mut Place, queue: &mut Queue) {
        while queue.bytes() < self.queue_bytes_max
            && let Some(join) = place.joins.pop_front_if(|join| join.seq <= place.next_seq)
        {
            queue.push_join(topic, join, self.retained);
        }
    }
}

/// The terms of the one delivery that these subscriptions get; `None` if there are none.
fn terms<'a>(message: &Message, subscriptions: impl Iterator<Item = &'a Subscription>) -> Option<Terms> {
    let mut terms = None;
    for subscription in subscriptions {
        let terms =
            terms.get_or_insert_with(|| Terms { qos: 0, retain: false, subscription_ids: Vec::new() });
        terms.qos = terms.qos.max(subscription.qos.min(message.qos()));
        terms.retain |= subscription.retain_as_published && message.is_retained();
        terms.subscription_ids.extend(subscription.id);
    }
    terms
}
