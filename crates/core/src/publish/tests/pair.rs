//! A producer, and a broker in memory that stores each number of a run once. Each test says what reaches whom.

use std::{
    collections::{HashMap, VecDeque},
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use veilbus_envelope::{
    Error, Result,
    batch::{Contents, Header, KeyTag, Opener},
    chunk::CHUNK_BYTES,
    entry::{self, Body, Labels},
    error,
    key_record::VerifiedKeyRecord,
    lock::{SourceKeys, Unwrapper},
    random::SystemRng,
};
use veilbus_wire::{self as wire, PublishReply, publish_reply::Reply, publish_request::Request};

use crate::{
    publish::{Output, Producer, Queue, Receipt, RunOptions},
    testing::{Zone, compact, name},
    time::Now,
    warning::Warning,
};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Pair {
    pub zone: Zone,
    pub broker: Broker,
    pub producer: Producer,
    pub now: Now,
    /// Whether connections are refused.
    pub is_down: bool,
    /// The requests that have been sent on the stream, and have not reached the broker.
    pub in_transit: VecDeque<Request>,
    /// The `Open` request of every stream so far.
    pub opens: Vec<wire::Open>,
    pub warnings: Vec<Warning>,
    pub ended: Option<Result<()>>,
}

#[derive(Default)]
pub struct Broker {
    /// The payloads of the log, as Bob reads them. A large message stands as its size.
    pub log: Vec<String>,
    /// The epoch of each key record that has come.
    pub key_epochs: Vec<u64>,
    pub chunks: usize,
    pub runs: HashMap<Bytes, wire::Opened>,
    openers: HashMap<KeyTag, Opener>,
}

impl Pair {
    /// Alice's producer on a compact topic, with its first stream open.
    pub fn new() -> Self {
        Self::start(Zone::new(compact()), Broker::default(), &RunOptions::default())
    }

    pub fn start(zone: Zone, broker: Broker, options: &RunOptions) -> Self {
        let mut pair = Self::unpolled(zone, broker, options);
        pair.poll();
        pair
    }

    pub fn unpolled(zone: Zone, broker: Broker, options: &RunOptions) -> Self {
        Self {
            producer: Producer::new(zone.alice.clone(), name("t"), options, TIMEOUT, &mut SystemRng),
            zone,
            broker,
            now: Now::default(),
            is_down: false,
            in_transit: VecDeque::new(),
            opens: Vec::new(),
            warnings: Vec::new(),
            ended: None,
        }
    }

    pub fn queue(&self) -> &Queue {
        self.producer.queue()
    }

    pub fn try_send(&self, payload: &str) -> Poll<Result<Receipt>> {
        let labels = Labels::default();
        let mut draft = self.queue().prepare(payload.as_bytes(), None, &labels)?;
        self.queue().poll_send(&mut draft, self.now.wall)
    }

    /// Queues a message, and lets the producer send what it will.
    pub fn send(&mut self, payload: &str) -> Receipt {
        let receipt = ready(self.try_send(payload)).unwrap();
        self.poll();
        receipt
    }

    /// Queues a message of so many whole chunks, and lets the producer send what it will.
    pub fn send_large(&mut self, chunks: usize) -> Receipt {
        let labels = Labels::default();
        let mut draft = self.queue().prepare_large(None, &labels).unwrap();
        for _ in 0..chunks {
            ready(self.queue().poll_chunk(&mut draft, &vec![7; CHUNK_BYTES], &mut SystemRng)).unwrap();
        }
        let receipt = ready(self.queue().poll_send_large(&mut draft, self.now.wall)).unwrap();
        drop(draft);
        self.poll();
        receipt
    }

    pub fn flush(&self) -> Poll<Result<()>> {
        self.queue().poll_flush(&self.queue().flush())
    }

    /// Carries out the producer's outputs. Streams open at once, and other requests stay in transit.
    pub fn poll(&mut self) {
        while let Some(output) = self.producer.poll(self.now, &mut SystemRng) {
            match output {
                Output::Connect if self.is_down => {
                    self.producer.handle_failure(broken(), self.now, &mut SystemRng)
                }
                Output::Connect => self.producer.handle_ledger(&self.zone.ledger, self.now, &mut SystemRng),
                Output::Open(request) => {
                    let Some(Request::Open(open)) = request.request else {
                        panic!("a stream starts with Open")
                    };
                    let opened = wire::Opened {
                        epoch_key: self.zone.epoch_key(open.epoch).signed,
                        ..self.broker.runs.get(&open.run).cloned().unwrap_or_default()
                    };
                    self.opens.push(open);
                    self.reply(Reply::Opened(opened));
                }
                Output::Send(request) => self.in_transit.extend(request.request),
                Output::CloseStream => self.in_transit.clear(),
                Output::Warning(warning) => self.warnings.push(warning),
                Output::Ended(outcome) => assert!(self.ended.replace(outcome).is_none()),
                Output::Disconnect | Output::KeepEpochKey { .. } | Output::Ready => {}
            }
        }
    }

    pub fn reply(&mut self, reply: Reply) {
        self.producer.handle_reply(PublishReply { reply: Some(reply) }, self.now, &mut SystemRng);
    }

    /// Lets the oldest request reach the broker, and returns the answer, which the producer has yet to get.
    pub fn store_one(&mut self) -> Reply {
        let request = self.in_transit.pop_front().expect("a request is in transit");
        self.broker.store(&self.zone, &self.opens.last().unwrap().run, request)
    }

    /// Stores and acknowledges until nothing is left to send.
    pub fn settle(&mut self) {
        self.poll();
        while !self.in_transit.is_empty() {
            let reply = self.store_one();
            self.reply(reply);
            self.poll();
        }
    }

    pub fn fail(&mut self, failure: Error) {
        self.producer.handle_failure(failure, self.now, &mut SystemRng);
        self.poll();
    }

    pub fn advance(&mut self, time: Duration) {
        self.now = Now { steady: self.now.steady + time, wall: self.now.wall + time };
        self.producer.handle_timeout(self.now, &mut SystemRng);
        self.poll();
    }

    /// Breaks the stream, and keeps the broker down until the producer has stopped trying.
    pub fn outage(&mut self) {
        self.is_down = true;
        self.fail(broken());
        while let Some(due) = self.producer.poll_timeout() {
            self.advance(due - self.now.steady);
        }
        self.is_down = false;
    }
}

impl Broker {
    pub fn store(&mut self, zone: &Zone, run: &Bytes, request: Request) -> Reply {
        let Request::Append(append) = request else {
            self.chunks += 1;
            return Reply::Stored(0);
        };
        if !append.key_record.is_empty() {
            assert_eq!(self.add_key(zone, &append.key_record, &append.capsule), **run);
        }
        let seq = self.log.len() as u64 + 1;
        let Contents { first, count, .. } = self.add_batch(&append.batch);
        let state = self.runs.entry(run.clone()).or_default();
        assert_eq!(first, state.next, "a batch starts at the run's next number");
        state.next += u64::from(count);
        state.checkpoint = append.checkpoint;
        state.placements.push(wire::Placement { first, count, seq });
        Reply::Stored(seq)
    }

    /// Opens a data key as Bob, and returns its run.
    pub fn add_key(&mut self, zone: &Zone, record: &[u8], capsule: &[u8]) -> [u8; 16] {
        let record = VerifiedKeyRecord::new(zone.topic(), record, capsule).unwrap();
        let epoch = record.claim().epoch;
        let reader_key = zone.reader_key(epoch).signed;
        let unwrapper = Unwrapper::new(&zone.bob, zone.topic(), &reader_key, &SourceKeys::default()).unwrap();
        self.openers.insert(record.tag, record.open(&unwrapper, capsule).unwrap());
        self.key_epochs.push(epoch);
        record.claim().run
    }

    /// Opens a batch as Bob, and adds its payloads to the log.
    pub fn add_batch(&mut self, batch: &[u8]) -> Contents {
        let header = Header::peek(batch).unwrap();
        let plaintext = self.openers.get_mut(&header.key).unwrap().open(batch).unwrap();
        let (_, entries) = entry::read(&plaintext, &header.contents, false).unwrap();
        for entry in entries {
            self.log.push(match entry.body {
                Body::Inline(payload) => String::from_utf8(payload.to_vec()).unwrap(),
                Body::Large(manifest) => manifest.size.to_string(),
            });
        }
        header.contents
    }
}

pub fn broken() -> Error {
    error!(Unavailable, "the connection broke")
}

#[track_caller]
pub fn ready<T>(poll: Poll<T>) -> T {
    match poll {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the result is pending"),
    }
}

/// The sequence number on a receipt that says "stored".
#[track_caller]
pub fn seq(receipt: &Receipt) -> Option<u64> {
    ready(receipt.poll_stored()).unwrap()
}
