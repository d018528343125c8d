//! The hub against a model: clients that come, go and stall, feeds and replays of any size, and crashes, from seeds.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    num::NonZeroU16,
    ops::Range,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rmqtt_codec::{
    types::{Publish, QoS},
    v5::{Packet, SubscriptionOptions},
};
use veilbus_client::{Error, ErrorKind};
use veilbus_gateway::{Position, Slice, Span, subjects::overlap};

use super::{Attachment, Hub, Saved};
use crate::{
    clock::SavedClock,
    message::Message,
    names::{Layout, TopicName},
    session::{Outlet, Owner, SessionId},
};

const TOPICS: [&str; 2] = ["t", "u"];
const FILTERS: [&str; 5] = ["#", "t/#", "t/a", "u/b", "+/c"];
const CLIENTS: usize = 3;
/// A few such messages fill a queue.
static LARGE: [u8; 1 << 20] = [0; 1 << 20];

struct World {
    rng: StdRng,
    hub: Hub,
    logs: BTreeMap<&'static str, Vec<Arc<Message>>>,
    disk: Disk,
    clients: Vec<Client>,
}

#[derive(Default)]
struct Disk {
    positions: BTreeMap<TopicName, Position>,
    trails: BTreeMap<TopicName, BTreeMap<u64, Vec<Span>>>,
    retained: BTreeMap<String, Arc<Message>>,
    sessions: BTreeMap<SessionId, Vec<u8>>,
}

#[derive(Default)]
struct Client {
    /// Its Receive Maximum, while it is connected.
    window: Option<u16>,
    inbox: VecDeque<Packet>,
    /// The identifiers of QoS 2 messages that it has taken, and that are not released.
    held: BTreeSet<NonZeroU16>,
    /// Each filter, with where the logs ended when it subscribed.
    filters: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    taken: Vec<Publish>,
}

impl Outlet for VecDeque<Packet> {
    fn is_full(&self) -> bool {
        self.len() >= 8
    }

    fn push(&mut self, packet: Packet) -> bool {
        self.push_back(packet);
        true
    }
}

fn seq_of(publish: &Publish) -> u64 {
    publish.properties.as_ref().unwrap().user_properties[0].1.parse().unwrap()
}

impl Disk {
    fn load(&self) -> Hub {
        let saved = Saved {
            clock: SavedClock::starting_at(Duration::ZERO),
            positions: self.positions.clone().into_iter().collect(),
            retained: self.retained.values().cloned().collect(),
            sessions: self
                .sessions
                .iter()
                .map(|(id, row)| (*id, postcard::from_bytes(row).unwrap()))
                .collect(),
            obligations: Vec::new(),
        };
        let mut hub = Hub::restore(saved, Layout::ByFirstLevel, Arc::default());
        for topic in TOPICS {
            hub.meet(topic, 1, 1..1);
            hub.open(topic);
        }
        hub
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let disk = Disk::default();
        Self {
            rng: StdRng::seed_from_u64(seed),
            hub: disk.load(),
            logs: TOPICS.map(|topic| (topic, Vec::new())).into(),
            disk,
            clients: (0..CLIENTS).map(|_| Client::default()).collect(),
        }
    }

    fn end_seq(&self, topic: &str) -> u64 {
        self.logs[topic].len() as u64 + 1
    }

    fn slice(&self, topic: &str, seqs: Range<u64>) -> Slice<Arc<Message>> {
        let seqs = seqs.start..seqs.end.min(self.end_seq(topic));
        let messages =
            self.logs[topic].iter().filter(|message| seqs.contains(&message.seq)).cloned().collect();
        // Neighbours are of different runs, so that trails grow.
        let span = |seq| Span { seqs: seq..seq + 1, run: [seq as u8; 16], epoch: 1, first_number: 0 };
        Slice { spans: (seqs.start.max(1)..seqs.end).map(span).collect(), seqs, messages, gaps: Vec::new() }
    }

    fn publish(&mut self, topic: &'static str, name: &str, qos: &str, is_retained: bool, bytes: usize) {
        let seq = self.end_seq(topic);
        let retain = if is_retained { "1" } else { "0" };
        let headers = [("seq", &*seq.to_string()), ("mqtt.qos", qos), ("mqtt.retain", retain)];
        let sample = Message::sample(seq, &format!("{topic}/{name}"), &headers);
        let message = Message { topic: topic.into(), payload: Bytes::from_static(&LARGE[..bytes]), ..sample };
        self.logs.get_mut(topic).unwrap().push(message.into());
    }

    fn feed(&mut self, topic: &str, count: u64) {
        let next_seq = self.hub.topics[topic].position.next_seq;
        self.hub.route_feed(topic, &self.slice(topic, next_seq..next_seq + count));
    }

    fn save(&mut self) {
        self.hub.shorten_trails();
        let changes = self.hub.take_changes();
        for page in changes.pages {
            self.disk.trails.entry(page.topic).or_default().insert(page.first_seq, page.spans);
        }
        for (topic, needed_seq) in changes.shortened {
            let pages = self.disk.trails.entry(topic).or_default();
            let first_seq = pages.range(..=needed_seq).next_back().map_or(0, |(first_seq, _)| *first_seq);
            *pages = pages.split_off(&first_seq);
        }
        self.disk.positions.extend(changes.positions);
        for (name, value) in changes.retained {
            match value {
                Some(value) => self.disk.retained.insert(name.to_string(), value),
                None => self.disk.retained.remove(&*name),
            };
        }
        for (id, record) in changes.sessions {
            self.disk.sessions.insert(id, postcard::to_allocvec(&record).unwrap());
        }
    }

    fn connect(&mut self, index: usize, window: u16) {
        let attachment = Attachment {
            id: index as SessionId,
            owner: Owner { user: String::new(), client_id: index.to_string() },
            rights: Arc::default(),
            is_clean: false,
            expiry_s: u32::MAX,
            will: None,
            line: Arc::default(),
        };
        self.hub.attach(attachment, Vec::new()).unwrap();
        self.save();
        self.clients[index].window = Some(window);
    }

    fn hang_up(&mut self, index: usize) {
        self.clients[index].window = None;
        self.clients[index].inbox.clear();
    }

    fn subscribe(&mut self, index: usize, filter: &'static str) {
        let ends: BTreeMap<_, _> = TOPICS.map(|topic| (topic, self.end_seq(topic))).into();
        for (topic, end_seq) in &ends {
            self.hub.meet(topic, 1, 1..*end_seq);
        }
        let options = SubscriptionOptions { qos: QoS::ExactlyOnce, ..Default::default() };
        assert!(self.hub.subscribe(index as SessionId, filter, options, None));
        self.save();
        self.clients[index].filters.entry(filter).or_insert(ends);
    }

    fn send(&mut self, index: usize, window: u16) {
        if self.hub.send(index as SessionId, window, &mut self.clients[index].inbox) {
            self.save();
        }
    }

    /// The client takes one packet, and answers it if the connection still `holds`.
    fn receive(&mut self, index: usize, holds: bool) {
        let id = index as SessionId;
        let client = &mut self.clients[index];
        match client.inbox.pop_front() {
            Some(Packet::Publish(publish)) => {
                let is_once = publish.qos == QoS::ExactlyOnce;
                if !is_once || client.held.insert(publish.packet_id.unwrap()) {
                    client.taken.push((*publish).clone());
                }
                match publish.packet_id.filter(|_| holds) {
                    Some(packet_id) if is_once => {
                        assert!(self.hub.session(id).flights.release(packet_id));
                        let release = rmqtt_codec::v5::PublishAck2 { packet_id, ..Default::default() };
                        client.inbox.push_back(Packet::PublishRelease(release));
                        self.save();
                    }
                    Some(packet_id) => self.hub.finish(id, packet_id),
                    None => {}
                }
            }
            Some(Packet::PublishRelease(release)) => {
                client.held.remove(&release.packet_id);
                if holds {
                    self.hub.finish(id, release.packet_id);
                }
            }
            other => assert!(other.is_none()),
        }
    }

    fn replay(&mut self, index: usize, count: u64) {
        let after = TOPICS[self.rng.random_range(..TOPICS.len())];
        let Some(wanted) = self.hub.wanted(index as SessionId, Some(after)) else { return };
        let first_seq = wanted.seqs.start;
        let slice = self.slice(&wanted.topic, first_seq..first_seq + count);
        let pages = self.disk.trails.get(&wanted.topic).into_iter().flat_map(BTreeMap::values);
        self.hub.route_replay(&wanted.topic, &slice, &Vec::from_iter(pages.flatten().cloned()), first_seq);
    }

    fn step(&mut self) {
        let index = self.rng.random_range(..CLIENTS);
        let topic = TOPICS[self.rng.random_range(..TOPICS.len())];
        let count = self.rng.random_range(1..12);
        let pick = |rng: &mut StdRng, all: &[&'static str]| all[rng.random_range(..all.len())];
        match (self.rng.random_range(0..100), self.clients[index].window) {
            (0..25, _) => {
                let name = pick(&mut self.rng, &["a", "b", "c", "d"]);
                let qos = pick(&mut self.rng, &["0", "1", "1", "2", "2"]);
                let bytes = if self.rng.random_bool(0.4) { LARGE.len() } else { 1 };
                let is_retained = self.rng.random_bool(0.2);
                self.publish(topic, name, qos, is_retained, bytes);
            }
            (25..35, _) => self.feed(topic, count),
            (35..37, _) => self.save(),
            (37, _) => {
                self.hub = self.disk.load();
                (0..CLIENTS).for_each(|index| self.hang_up(index));
            }
            (38..45, None) => self.connect(index, count as u16),
            (38..41, Some(_)) => {
                self.receive(index, false);
                self.hub.detach(index as SessionId, false);
                self.hang_up(index);
            }
            (41..43, Some(_)) => {
                let filter = pick(&mut self.rng, &FILTERS);
                self.subscribe(index, filter);
            }
            (45..55, Some(_)) => self.replay(index, count),
            (55..70, Some(window)) => self.send(index, window),
            (70.., Some(_)) => self.receive(index, true),
            _ => {}
        }
    }

    /// Lets everything come to rest, with every client connected.
    fn settle(&mut self) {
        for topic in TOPICS {
            self.feed(topic, u32::MAX.into());
        }
        for index in 0..CLIENTS {
            if self.clients[index].window.is_none() {
                self.connect(index, 5);
            }
            loop {
                self.send(index, 5);
                if self.clients[index].inbox.is_empty() && self.hub.wanted(index as SessionId, None).is_none()
                {
                    break;
                }
                self.replay(index, 7);
                self.receive(index, true);
            }
        }
    }

    fn check(&self, client: &Client, topic: &str) {
        let is_owed = |message: &Message| {
            client
                .filters
                .iter()
                .any(|(filter, ends)| overlap(filter, &message.name) && message.seq >= ends[topic])
        };
        let of_topic = || client.taken.iter().filter(|publish| publish.topic.starts_with(topic));
        let mut firsts = Vec::new();
        for publish in of_topic().filter(|publish| !publish.retain) {
            let seq = seq_of(publish);
            assert!(is_owed(&self.logs[topic][seq as usize - 1]), "{topic} {seq} is not for this client");
            if publish.qos == QoS::AtMostOnce {
                continue;
            }
            if firsts.contains(&seq) {
                assert_eq!(publish.qos, QoS::AtLeastOnce, "{topic} {seq} came twice");
            } else {
                firsts.push(seq);
            }
        }
        let owed = self.logs[topic].iter().filter(|message| message.qos() > 0 && is_owed(message));
        assert_eq!(firsts, Vec::from_iter(owed.map(|message| message.seq)), "in {topic}");

        // Whether as a retained value or as a message, a client has had the newest value of each of its names.
        for value in self.hub.retained.matching(topic, "#", None).filter(|value| value.qos() > 0) {
            let is_subscribed = client.filters.keys().any(|filter| overlap(filter, &value.name));
            assert_eq!(
                of_topic().any(|publish| seq_of(publish) == value.seq),
                is_subscribed,
                "{}",
                value.name
            );
        }
    }
}

#[test]
fn each_session_gets_its_messages_in_order_and_those_of_qos_2_once() {
    let mut replayed_count = 0;
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..1000 {
            world.step();
            replayed_count += world.hub.census().behind;
        }
        world.settle();
        world.save();
        assert!(world.disk.trails.values().all(|pages| pages.len() <= 2));
        for (index, client) in world.clients.iter().enumerate() {
            TOPICS.iter().for_each(|topic| world.check(client, topic));
            let session = world.hub.peek(index as SessionId);
            assert!(session.places.is_empty() && session.queue.is_empty() && client.held.is_empty());
        }
    }
    assert!(replayed_count > 10_000);
}

#[test]
fn an_absent_session_is_saved_once_and_replays_only_what_has_matched() {
    let mut world = World::new(0);
    world.feed("t", 1);
    world.connect(0, 1);
    world.subscribe(0, "t/a");
    world.hub.detach(0, false);
    world.save();
    for (name, changed_count) in [("b", 0), ("a", 1), ("b", 0), ("a", 0), ("b", 0), ("b", 0)] {
        world.publish("t", name, "1", false, 1);
        world.feed("t", 1);
        assert_eq!(world.hub.take_changes().sessions.len(), changed_count);
    }
    world.connect(0, 1);
    assert_eq!(world.hub.wanted(0, None).unwrap().seqs, 2..5);
}

#[test]
fn a_subscription_gets_more_retained_values_than_a_walk_takes_at_once() {
    let mut world = World::new(0);
    for number in 0..1000 {
        world.publish("t", &format!("{number:04}"), "1", true, 1);
    }
    world.connect(0, 5);
    world.subscribe(0, "t/#");
    world.feed("t", 2000);
    for _ in 0..300 {
        world.send(0, 5);
        world.receive(0, true);
    }
    world.hub.detach(0, false);
    world.hang_up(0);
    world.settle();
    assert!(world.clients[0].taken.iter().all(|publish| publish.retain));
    assert_eq!(Vec::from_iter(world.clients[0].taken.iter().map(seq_of)), Vec::from_iter(1..=1000));
}

#[test]
fn a_flight_in_a_topic_that_cannot_be_read_holds_up_no_other_topic() {
    let mut world = World::new(0);
    world.connect(0, 5);
    world.subscribe(0, "#");
    world.publish("t", "a", "1", false, 1);
    world.feed("t", 9);
    world.send(0, 5);
    world.hub.detach(0, false);
    world.hang_up(0);
    world.hub.close("t", &Error::new(ErrorKind::Tampered, "the log has been rolled back"));
    world.publish("u", "a", "1", false, 1);
    let names = |world: &World| Vec::from_iter(world.clients[0].taken.iter().map(|it| it.topic.to_string()));
    world.settle();
    assert_eq!(names(&world), ["u/a"]);
    world.hub.open("t");
    world.settle();
    assert_eq!(names(&world), ["u/a", "t/a"]);
}

#[test]
fn a_deletion_that_empties_a_queue_wakes_its_connection() {
    let mut world = World::new(0);
    world.connect(0, 1);
    world.subscribe(0, "#");
    world.publish("t", "a", "1", false, 1);
    world.feed("t", 9);
    world.hub.close("t", &Error::new(ErrorKind::Denied, "the grant has ended"));
    let line = world.hub.peek(0).line.clone().unwrap();
    let is_woken = || line.wake.notified().now_or_never().is_some();
    assert!(is_woken() && !is_woken());
    world.hub.delete("t");
    assert!(is_woken());
}
