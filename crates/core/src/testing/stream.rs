//! The items of a subscription's stream, and a subscriber to hand them to.

use std::ops::Range;

use bytes::Bytes;
use veilbus_envelope::{
    Reason, Result,
    aggregate::ALL_FIELDS,
    batch::Contents,
    entry::{self, Body, Labels},
    identity::Identity,
    key_record::DataKey,
    lock::{Transformer, Wrapper},
    random::{self, SystemRng},
};
use veilbus_wire::{self as wire, Delivery, item::Item};

use super::{Zone, name};
use crate::{
    event::Event,
    memory_storage::MemoryStorage,
    subscribe_options::SubscribeOptions,
    subscriber::{Call, Peer, Started, Subscriber},
    time::Moment,
};

/// One run of a publisher, under one data key of the epoch in which it was made.
pub struct Run {
    pub key: DataKey,
    epoch: u64,
    attributes: Option<u64>,
    /// The number of the run's next message.
    pub next: u64,
    /// How many of the run's messages have had these attributes.
    substream_seq: u64,
}

impl Run {
    /// Alice's run. On an attribute topic its messages are urgent.
    pub fn new(zone: &Zone) -> Self {
        Self::of(zone, &zone.alice, zone.topic().schema().map(|_| 1))
    }

    pub fn of(zone: &Zone, publisher: &Identity, attributes: Option<u64>) -> Self {
        let topic = zone.topic();
        let epoch = topic.epoch();
        let wrapper = Wrapper::new(publisher, topic, &zone.epoch_key(epoch).signed).unwrap();
        let run = random::bytes(&mut SystemRng);
        let key = DataKey::draw(publisher, topic, &wrapper, run, attributes, &mut SystemRng).unwrap();
        Self { key, epoch, attributes, next: 0, substream_seq: 0 }
    }

    /// Seals the run's next `count` messages. The subject of each is its number in the run.
    pub fn seal(&mut self, count: u32) -> Bytes {
        let mut writer = entry::Writer::new(self.attributes.map(|_| self.substream_seq), 1, 0);
        for number in self.next..self.next + u64::from(count) {
            let labels = Labels { subject: Some(number.to_string()), ..Labels::default() };
            writer.push(1, &labels, &Body::Inline(b"pulse 72"));
        }
        let contents = Contents { first: self.next, count, upload: None };
        self.next += u64::from(count);
        self.substream_seq += u64::from(count);
        self.key.sealer.seal(contents, writer.bytes())
    }

    /// The run's next batch, which the broker has put at `seqs`.
    pub fn batch(&mut self, seqs: Range<u64>) -> wire::Batch {
        let count = (seqs.end - seqs.start) as u32;
        wire::Batch { seq: seqs.start, count, batch: self.seal(count), ..wire::Batch::default() }
    }

    /// The key record with its capsule as the publisher made it.
    pub fn stored_key(&self) -> wire::Key {
        wire::Key { record: self.key.record.clone(), capsule: self.key.capsule.clone(), replaces: 0 }
    }

    /// All that an honest broker sends Bob before the run's first batch. The key record comes last.
    pub fn keys(&self, zone: &Zone) -> Vec<Item> {
        let reader_key = zone.reader_key(self.epoch);
        let lock = zone.topic().lock().unwrap();
        let mut key = self.stored_key();
        let mut items = Vec::new();
        if !lock.is_compact() {
            let transformer = Transformer::new(lock, &zone.epoch_key(self.epoch)).unwrap();
            let work = transformer.prepare(&key.capsule, self.attributes).unwrap();
            let route = transformer.route(&reader_key).unwrap();
            key.capsule = route.deliver(&work, ALL_FIELDS).unwrap();
            items.extend(route.epoch_key().cloned().map(Item::EpochKey));
        }
        items.push(Item::ReaderKey(reader_key.signed));
        items.push(Item::Key(key));
        items
    }

    /// Like [`Self::keys`], with a capsule that the broker has altered.
    pub fn altered_keys(&self, zone: &Zone) -> Vec<Item> {
        let mut items = self.keys(zone);
        let Some(Item::Key(key)) = items.last_mut() else { unreachable!() };
        key.capsule = flip_last_bit(&key.capsule);
        items
    }
}

/// An event without its texts, for comparing.
#[derive(Debug, PartialEq, Eq)]
pub enum Seen {
    Message(u64),
    Late(u64),
    Window(u64),
    Rejected(Range<u64>, Reason),
    Expired(Range<u64>),
    NotGranted(Range<u64>),
    Lost(Range<u64>),
    Repeated(Range<u64>),
    Incomplete(String),
}

impl From<Event> for Seen {
    fn from(event: Event) -> Self {
        match event {
            Event::Message(message) if message.is_late => Self::Late(message.seq),
            Event::Message(message) => Self::Message(message.seq),
            Event::Window(window) => Self::Window(window.seq),
            Event::Rejected { seqs, cause } => Self::Rejected(seqs, cause.reason().unwrap()),
            Event::Expired { seqs } => Self::Expired(seqs),
            Event::NotGranted { seqs } => Self::NotGranted(seqs),
            Event::Lost { seqs } => Self::Lost(seqs),
            Event::Repeated { seqs } => Self::Repeated(seqs),
            Event::Incomplete { publisher, .. } => Self::Incomplete(publisher),
        }
    }
}

/// Bob's subscription, with his storage.
pub struct Reading {
    pub subscriber: Subscriber,
    pub storage: MemoryStorage,
    pub peer: Peer,
    pub now: Moment,
}

impl Reading {
    /// A subscription that has no stream yet.
    pub fn new(zone: &Zone, mut storage: MemoryStorage, options: SubscribeOptions) -> Self {
        let subscriber = Subscriber::new(&mut storage, zone.bob.clone(), name("t"), options).unwrap();
        let peer =
            Peer { broker: Default::default(), address: "localhost:7420".parse().unwrap(), is_relay: false };
        Self { subscriber, storage, peer, now: Moment::default() }
    }

    /// A subscription whose first stream has begun at message 1, on a log that ends before `end_seq`.
    pub fn started(zone: &Zone, options: SubscribeOptions, end_seq: u64) -> Self {
        let mut reading = Self::new(zone, zone.storage(), options);
        reading.connect(1, end_seq).unwrap();
        reading
    }

    /// Drops any stream, and opens another.
    pub fn call(&mut self) -> Call {
        self.subscriber.handle_disconnect();
        self.subscriber.open_stream(&self.storage.ledger())
    }

    pub fn start(&mut self, start: wire::Start) -> Result<Started> {
        let ledger = self.storage.ledger();
        self.subscriber.handle_start(
            &mut self.storage,
            self.peer.clone(),
            ledger,
            delivery([Item::Start(start)]),
        )
    }

    /// Opens a stream that the broker starts at `seq`, on a log that ends before `end_seq`.
    pub fn connect(&mut self, seq: u64, end_seq: u64) -> Result<Started> {
        self.call();
        self.start(wire::Start { seq, end_seq, ..wire::Start::default() })
    }

    pub fn deliver(&mut self, items: impl IntoIterator<Item = Item>) -> Result<()> {
        self.subscriber.handle_delivery(&mut self.storage, delivery(items), self.now)
    }

    /// Takes every event that is queued.
    pub fn events(&mut self) -> Vec<Seen> {
        std::iter::from_fn(|| self.subscriber.poll_event()).map(Seen::from).collect()
    }

    /// The events that these items lead to.
    pub fn take(&mut self, items: impl IntoIterator<Item = Item>) -> Vec<Seen> {
        self.deliver(items).unwrap();
        self.events()
    }

    /// The events that this batch leads to.
    pub fn take_batch(&mut self, batch: wire::Batch) -> Vec<Seen> {
        self.take([Item::Batch(batch)])
    }
}

pub fn delivery(items: impl IntoIterator<Item = Item>) -> Delivery {
    Delivery {
        items: items.into_iter().map(|item| wire::Item { item: Some(item) }).collect(),
        acknowledged: 0,
    }
}

pub fn flip_last_bit(bytes: &[u8]) -> Bytes {
    let mut altered = bytes.to_vec();
    *altered.last_mut().unwrap() ^= 1;
    altered.into()
}
