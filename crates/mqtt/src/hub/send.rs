//! What a connection takes from its session, and what the session wants from the log.

use std::{num::NonZeroU16, ops::Range};

use super::{Hub, route::Bounds, topics::Topic};
use crate::{
    metrics::Dropped,
    names::TopicName,
    session::{Outlet, Session, SessionId, Style},
};

/// A stretch of a log that a session needs. More may follow it.
pub struct Wanted {
    pub topic: TopicName,
    pub seqs: Range<u64>,
}

/// Where a session stands towards a replay of one topic.
pub enum Progress {
    CaughtUp,
    /// It needs the message of this number next.
    Wants(u64),
    /// It stands at this number, and its queue is too full for more.
    Full(u64),
}

impl Hub {
    /// Writes what `window` and `outlet` have room for, and tells whether any of it is new and at QoS 2.
    pub fn send(&mut self, id: SessionId, window: u16, outlet: &mut impl Outlet) -> bool {
        let session = self.peek(id);
        if session.queue.is_empty() && session.places.is_empty() && !session.flights.has_owed() {
            return false;
        }
        let mut has_qos_2 = false;
        loop {
            has_qos_2 |= self.drain(id, window, outlet);
            if !self.settle_places(id) {
                break;
            }
        }
        if self.wanted(id, None).is_some()
            && let Some(line) = &self.peek(id).line
        {
            line.hunger.notify_one();
        }
        has_qos_2
    }

    fn drain(&mut self, id: SessionId, window: u16, outlet: &mut impl Outlet) -> bool {
        let style = Style { now_ms: self.clock.now_ms(), shows_publisher: self.shows_publisher };
        let is_open = |topic: &str| self.topics.get(topic).is_some_and(|topic| topic.position.is_open);
        let is_readable = |topic: &str| self.topics.get(topic).is_some_and(Topic::is_readable);
        let session = self.sessions.get_mut(id).expect("a session outlives its connection");
        let Session { flights, queue, rights, .. } = session;
        if flights.has_owed() {
            let (is_done, too_large_count) = flights.resend(window, style, is_readable, outlet);
            self.metrics.drop_messages(Dropped::TooLargeForClient, too_large_count);
            if !is_done {
                return false;
            }
        }
        let mut has_qos_2 = false;
        let mut sent_count = 0;
        while !outlet.is_full()
            && let Some(delivery) = queue.pop(id, flights.has_room(window), &self.retained, is_open)
        {
            let qos = delivery.terms.qos;
            let packet_id = if qos > 0 { flights.next_packet_id() } else { NonZeroU16::MIN };
            if !rights.may_receive(&delivery.message.name) {
                continue;
            }
            if delivery.message.has_expired(style.now_ms) {
                self.metrics.drop_messages(Dropped::Expired, 1);
            } else if !outlet.push(delivery.terms.packet(&delivery.message, packet_id, false, style)) {
                self.metrics.drop_messages(Dropped::TooLargeForClient, 1);
            } else {
                sent_count += 1;
                has_qos_2 |= qos == 2;
                if qos > 0 {
                    flights.add(delivery);
                }
            }
        }
        self.metrics.delivered.inc_by(sent_count);
        has_qos_2
    }

    /// Settles the places of a session whose queue may have room again, and tells whether that has added to it.
    fn settle_places(&mut self, id: SessionId) -> bool {
        let queue_bytes_max = self.queue_bytes_max();
        let session = self.sessions.get_mut(id).expect("a session outlives its connection");
        let bytes_before = session.queue.bytes();
        for name in Vec::from_iter(session.places.keys().cloned()) {
            let Some(topic) = self.topics.get(&name) else { continue };
            let live_seq = topic.position.next_seq;
            session.settle(&name, &Bounds { live_seq, queue_bytes_max, retained: &self.retained });
        }
        session.queue.bytes() > bytes_before
    }

    /// Takes a PUBACK, a PUBCOMP, or a PUBREC that refuses.
    pub fn finish(&mut self, id: SessionId, packet_id: NonZeroU16) {
        let session = self.session(id);
        session.flights.finish(packet_id);
        if !session.queue.is_empty() || session.flights.has_owed() {
            session.wake();
        }
    }

    /// What a replay should read for a session now. Flights come first. Among the places, the topic that follows
    /// `after` does, so that each has its turn.
    pub fn wanted(&self, id: SessionId, after: Option<&str>) -> Option<Wanted> {
        let session = self.peek(id);
        if let Some(first) = session.flights.unfetched().find(|flight| self.is_readable(&flight.topic)) {
            let of_topic = session.flights.unfetched().filter(|flight| flight.topic == first.topic);
            let place_end = session.places.get(&first.topic).map_or(0, |place| place.end_seq);
            let end_seq = of_topic.map(|flight| flight.seq + 1).fold(place_end, u64::max);
            return Some(Wanted { topic: first.topic.clone(), seqs: first.seq..end_seq });
        }
        if !self.is_hungry(session) {
            return None;
        }
        let behind =
            || session.places.iter().filter(|(name, place)| place.is_behind() && self.is_readable(name));
        let (topic, place) = behind().find(|(name, _)| Some(&***name) > after).or_else(|| behind().next())?;
        Some(Wanted { topic: topic.clone(), seqs: place.next_seq..place.end_seq })
    }

    pub fn progress(&self, id: SessionId, topic: &str) -> Progress {
        let session = self.peek(id);
        if !self.is_readable(topic) {
            return Progress::CaughtUp;
        }
        if let Some(flight) = session.flights.unfetched().find(|flight| *flight.topic == *topic) {
            return Progress::Wants(flight.seq);
        }
        match session.places.get(topic).filter(|place| place.is_behind()) {
            Some(place) if self.is_hungry(session) => Progress::Wants(place.next_seq),
            Some(place) => Progress::Full(place.next_seq),
            None => Progress::CaughtUp,
        }
    }

    fn is_readable(&self, topic: &str) -> bool {
        self.topics.get(topic).is_some_and(Topic::is_readable)
    }

    fn is_hungry(&self, session: &Session) -> bool {
        session.queue.bytes() < self.queue_bytes_max() / 2
    }
}
