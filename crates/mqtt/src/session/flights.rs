//! The deliveries that a client has been sent, and has not finished acknowledging.
//!
//! MQTT sends nothing twice on one connection, so a flight keeps no message. For a new connection it is fetched again.

use std::{collections::VecDeque, num::NonZeroU16, sync::Arc};

use rmqtt_codec::v5::{Packet, PublishAck2};
use serde::{Deserialize, Serialize};

use super::delivery::{Delivery, Outlet, Source, Style, Terms};
use crate::{limits::IN_FLIGHT_BYTES_MAX, message::Message, names::TopicName};

const PACKET_IDS: u64 = u16::MAX as u64;

#[derive(Default)]
pub struct Flights {
    /// The oldest flight is first.
    list: VecDeque<Flight>,
    /// While the client is away, the flights are here instead, in their compact form.
    parked: Vec<FlightRun>,
    next_number: u64,
    /// How many flights the present connection has been sent, and their size.
    sent_count: usize,
    sent_bytes: usize,
}

/// Its fields are a stored format, but for `state`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Flight {
    /// Numbers rise, and each stands for a packet identifier.
    number: u64,
    pub topic: TopicName,
    pub seq: u64,
    pub source: Source,
    terms: Terms,
    /// Whether the client has confirmed a delivery at QoS 2, and must never be sent it again.
    is_released: bool,
    #[serde(skip)]
    state: State,
}

#[derive(Clone, Default)]
enum State {
    /// Only an earlier connection has been sent it.
    #[default]
    Owed,
    Fetched(Arc<Message>),
    Sent {
        bytes: usize,
    },
}

/// Flights that differ only in their numbers, which rise by one, and in their places in the log. This is how they are
/// stored, at about a byte each.
#[derive(Clone, Serialize, Deserialize)]
pub struct FlightRun {
    first: Flight,
    seq_steps: Vec<u64>,
}

/// What a search for a flight's message has come to.
pub enum Fetch {
    Found(Arc<Message>),
    NotYet,
    Gone,
}

impl Flight {
    pub fn new(delivery: Delivery, packet_id: NonZeroU16, is_released: bool) -> Self {
        Self {
            number: u64::from(packet_id.get() - 1),
            topic: delivery.message.topic.clone(),
            seq: delivery.message.seq,
            source: delivery.source,
            terms: delivery.terms,
            is_released,
            state: State::Owed,
        }
    }

    fn lacks_message(&self) -> bool {
        !self.is_released && matches!(self.state, State::Owed)
    }

    fn is_sent(&self) -> bool {
        matches!(self.state, State::Sent { .. })
    }

    /// Gives up the message, and returns whether the flight stays. At QoS 2 the client may hold the packet identifier,
    /// and would take its next use for a repeat, so it is released.
    fn abandon(&mut self) -> bool {
        self.is_released = true;
        self.state = State::Owed;
        self.terms.qos == 2
    }
}

fn packet_id(number: u64) -> NonZeroU16 {
    NonZeroU16::MIN.saturating_add((number % PACKET_IDS) as u16)
}

impl Flights {
    pub fn parked(runs: Vec<FlightRun>) -> Self {
        Self { parked: runs, ..Self::default() }
    }

    pub fn of(list: VecDeque<Flight>) -> Self {
        Self { list, ..Self::default() }
    }

    /// Ends the connection's part.
    pub fn park(&mut self) {
        *self = Self { next_number: self.next_number, ..Self::parked(self.runs()) };
    }

    /// Makes the flights ready for a new connection, which is owed them all.
    pub fn unpark(&mut self) {
        for FlightRun { first: mut flight, seq_steps } in std::mem::take(&mut self.parked) {
            self.list.push_back(flight.clone());
            for step in seq_steps {
                flight.number += 1;
                flight.seq += step;
                self.list.push_back(flight.clone());
            }
            self.next_number = self.next_number.max(flight.number + 1);
        }
    }

    pub fn runs(&self) -> Vec<FlightRun> {
        let mut runs = self.parked.clone();
        let mut previous: Option<&Flight> = None;
        for flight in &self.list {
            let follows = |previous: &&Flight| {
                previous.number + 1 == flight.number
                    && previous.seq <= flight.seq
                    && previous.topic == flight.topic
                    && previous.source == flight.source
                    && previous.terms == flight.terms
                    && previous.is_released == flight.is_released
            };
            match (previous.filter(follows), runs.last_mut()) {
                (Some(previous), Some(run)) => run.seq_steps.push(flight.seq - previous.seq),
                _ => runs.push(FlightRun {
                    first: Flight { state: State::Owed, ..flight.clone() },
                    seq_steps: vec![],
                }),
            }
            previous = Some(flight);
        }
        runs
    }

    /// Whether there are flights that the present connection has not been sent.
    pub fn has_owed(&self) -> bool {
        self.sent_count < self.list.len()
    }

    /// Flights from logs, among which is the first of each topic.
    pub fn of_logs(&self) -> impl Iterator<Item = &Flight> {
        self.list
            .iter()
            .chain(self.parked.iter().map(|run| &run.first))
            .filter(|flight| flight.source == Source::Log)
    }

    pub fn has_backlog(&self) -> bool {
        self.list.iter().any(|flight| matches!(flight.source, Source::Backlog(_)))
    }

    /// The flights whose messages must be fetched before they can be sent again.
    pub fn unfetched(&self) -> impl Iterator<Item = &Flight> {
        let searched = if self.has_owed() { self.list.len() } else { 0 };
        self.list.range(..searched).filter(|flight| flight.lacks_message())
    }

    /// Looks for the message of each flight that lacks one, and returns how many are gone.
    pub fn fetch(&mut self, mut search: impl FnMut(&Flight) -> Fetch) -> u64 {
        let mut gone_count = 0;
        if !self.has_owed() {
            return 0;
        }
        self.list.retain_mut(|flight| {
            if !flight.lacks_message() {
                return true;
            }
            match search(flight) {
                Fetch::Found(message) => flight.state = State::Fetched(message),
                Fetch::NotYet => {}
                Fetch::Gone => {
                    gone_count += 1;
                    return flight.abandon();
                }
            }
            true
        });
        gone_count
    }

    /// Gives up the fetched messages that are not `allowed`.
    pub fn keep_fetched(&mut self, is_allowed: impl Fn(&Message) -> bool) {
        self.list.retain_mut(|flight| match &flight.state {
            State::Fetched(message) if !is_allowed(message) => flight.abandon(),
            _ => true,
        });
    }

    /// Gives up the flights of a deleted topic that have yet to be sent again.
    pub fn remove_topic(&mut self, topic: &str) {
        let is_parked = !self.parked.is_empty();
        self.unpark();
        self.keep_fetched(|message| *message.topic != *topic);
        self.fetch(|flight| if *flight.topic == *topic { Fetch::Gone } else { Fetch::NotYet });
        if is_parked {
            self.park();
        }
    }

    /// Sends again, in order, what is owed and can be had. It passes over the topics that cannot be read. The result is
    /// whether new deliveries may follow, and how many messages were too large for the client.
    pub fn resend(
        &mut self,
        window: u16,
        style: Style,
        is_readable: impl Fn(&str) -> bool,
        outlet: &mut impl Outlet,
    ) -> (bool, u64) {
        let mut is_blocked = false;
        let mut too_large_count = 0;
        let Self { list, sent_count, sent_bytes, .. } = self;
        list.retain_mut(|flight| {
            let packet_id = packet_id(flight.number);
            let mut bytes = 0;
            if flight.is_sent() || !flight.is_released && (is_blocked || !is_readable(&flight.topic)) {
                return true;
            }
            if !flight.is_released {
                let has_room = *sent_count < window.into() && !outlet.is_full();
                let (State::Fetched(message), true) = (&flight.state, has_room) else {
                    is_blocked = true;
                    return true;
                };
                bytes = message.bytes();
                if !outlet.push(flight.terms.packet(message, packet_id, true, style)) {
                    too_large_count += 1;
                    if !flight.abandon() {
                        return false;
                    }
                }
            }
            if flight.is_released {
                outlet.push(Packet::PublishRelease(PublishAck2 { packet_id, ..PublishAck2::default() }));
            }
            flight.state = State::Sent { bytes };
            *sent_count += 1;
            *sent_bytes += bytes;
            true
        });
        (!is_blocked, too_large_count)
    }

    /// Whether another delivery may be sent, to a client that takes `window` at once.
    pub fn has_room(&self, window: u16) -> bool {
        self.sent_count < window.into()
            && self.sent_bytes < IN_FLIGHT_BYTES_MAX
            && (self.list.len() as u64) < PACKET_IDS
    }

    /// The packet identifier that the next flight gets. There must be [room](Self::has_room).
    pub fn next_packet_id(&mut self) -> NonZeroU16 {
        // The first flight has the lowest number, but for those of format 1, whose numbers may have wrapped.
        let may_collide = self.list.front().is_some_and(|oldest| {
            matches!(oldest.source, Source::Backlog(_)) || self.next_number - oldest.number >= PACKET_IDS
        });
        while may_collide && self.position(packet_id(self.next_number)).is_some() {
            self.next_number += 1;
        }
        packet_id(self.next_number)
    }

    /// Notes that a delivery was sent under the [next packet identifier](Self::next_packet_id).
    pub fn add(&mut self, delivery: Delivery) {
        let bytes = delivery.message.bytes();
        let flight = Flight::new(delivery, NonZeroU16::MIN, false);
        self.list.push_back(Flight { number: self.next_number, state: State::Sent { bytes }, ..flight });
        self.next_number += 1;
        self.sent_count += 1;
        self.sent_bytes += bytes;
    }

    /// Takes a PUBREC, which the caller answers, and tells whether that packet is in flight.
    pub fn release(&mut self, packet_id: NonZeroU16) -> bool {
        let Some(position) = self.position(packet_id) else { return false };
        let flight = &mut self.list[position];
        flight.is_released = true;
        if !flight.is_sent() {
            flight.state = State::Sent { bytes: 0 };
            self.sent_count += 1;
        }
        true
    }

    /// Takes a PUBACK, a PUBCOMP, or a PUBREC that refuses.
    pub fn finish(&mut self, packet_id: NonZeroU16) {
        let finished = self.position(packet_id).and_then(|position| self.list.remove(position));
        if let Some(Flight { state: State::Sent { bytes }, .. }) = finished {
            self.sent_count -= 1;
            self.sent_bytes -= bytes;
        }
    }

    fn position(&self, wanted: NonZeroU16) -> Option<usize> {
        self.list.iter().position(|flight| packet_id(flight.number) == wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(flights: &mut Flights, seq: u64) -> NonZeroU16 {
        let terms = Terms { qos: 1, retain: false, subscription_ids: Vec::new() };
        let packet_id = flights.next_packet_id();
        flights.add(Delivery { message: Message::sample(seq, "a", &[]).into(), terms, source: Source::Log });
        packet_id
    }

    #[test]
    fn an_identifier_in_flight_is_not_used_again() {
        let mut flights = Flights::default();
        let held = add(&mut flights, 1);
        for seq in 2..200_000 {
            let packet_id = add(&mut flights, seq);
            assert_ne!(packet_id, held);
            flights.finish(packet_id);
        }
        assert_eq!(flights.list.len(), 1);
    }

    #[test]
    fn a_full_window_is_stored_at_about_a_byte_for_each_flight() {
        let mut flights = Flights::default();
        let ids: Vec<_> = (0..1024).map(|step| add(&mut flights, 1_000_000 + 3 * step)).collect();
        flights.finish(ids[500]);
        let stored = postcard::to_allocvec(&flights.runs()).unwrap();
        assert!(stored.len() < 1100, "{}", stored.len());
        let mut restored = Flights::parked(postcard::from_bytes(&stored).unwrap());
        restored.unpark();
        let places = |flights: &Flights| Vec::from_iter(flights.list.iter().map(|it| (it.number, it.seq)));
        assert_eq!(places(&restored), places(&flights));
    }
}
