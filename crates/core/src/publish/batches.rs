//! Numbering a publisher's messages, and gathering them into batches. A message is written straight into the batch
//! that is filling, and stays in the clear until acknowledged, in case it must be sealed again.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use veilbus_envelope::{
    Token,
    batch::{Contents, MESSAGES_MAX},
    chunk::{CHUNK_BYTES, Manifest},
    entry::{Body, LABEL_BYTES_MAX, Labels, Writer},
    input::InputDigest,
};

use super::{
    host::Host,
    receipt::{Outcome, Receipt},
};

/// A batch is full at this size, which is that of the largest message in one.
pub const BATCH_BYTES: usize = CHUNK_BYTES;
/// A smaller batch is not worth a signature while another is in flight.
const OVERLAP_BYTES_MIN: usize = 16 << 10;
/// A batch counts for this much beyond its plaintext, so that tiny ones are bounded too.
const BATCH_OVERHEAD_BYTES: usize = 1024;

/// The messages and chunks that wait to be taken, and the count of all that is unacknowledged.
pub struct Batches<H: Host> {
    ready: VecDeque<Item<H>>,
    filling: Option<Batch<H>>,
    /// The outcome of the newest batch.
    pub newest: Option<Arc<Outcome<H>>>,
    /// The ids of the large messages that have begun, and are neither acknowledged nor given up.
    pub uploads: Vec<Token>,
    next_number: u64,
    /// How many messages each substream has had. A substream is the run's messages with one set of attributes.
    substream_lengths: HashMap<u64, u64>,
    /// The size of all that is unacknowledged, whether it is here or has been taken.
    pub bytes: usize,
    /// How many messages are unacknowledged.
    pub messages: u64,
    /// With a size of zero, each message is a batch of its own.
    pub batch_bytes_max: usize,
    /// Whether there is something to take of which the producer has not been told.
    pub has_new_work: bool,
}

pub enum Item<H: Host> {
    Batch(Batch<H>),
    /// A sealed piece of a large message, whose batch follows its last piece.
    Chunk(Bytes),
    /// The id of a large message whose batch will never follow.
    Abandon(Token),
}

pub struct Batch<H: Host> {
    pub contents: Contents,
    pub attributes: Option<u64>,
    writer: Writer,
    pub outcome: Arc<Outcome<H>>,
    /// The digest of the input up to this batch's end; `None` unless the run is named.
    pub digest: Option<InputDigest>,
    /// The bytes that the batch counts for in the queue.
    weight: usize,
}

/// All of a message but its payload.
pub struct Entry<'a> {
    pub attributes: Option<u64>,
    pub labels: &'a Labels,
    pub time: Duration,
    /// The digest of the input up to and with this message; `None` unless the run is named.
    pub digest: Option<InputDigest>,
}

/// How many times a failure has emptied the queue. A message must be queued in the generation in which it began to
/// wait, or it would follow a hole that its sender does not know of.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(pub u64);

/// Where a message stands.
pub struct Position {
    in_run: u64,
    /// The number within the message's substream; `None` on a topic without attributes.
    in_substream: Option<u64>,
}

impl<H: Host> Batches<H> {
    pub fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            filling: None,
            newest: None,
            uploads: Vec::new(),
            next_number: 0,
            substream_lengths: HashMap::new(),
            bytes: 0,
            messages: 0,
            batch_bytes_max: 0,
            has_new_work: false,
        }
    }

    /// `size` is about what the message will take in a batch.
    pub fn add_inline(&mut self, entry: Entry, payload: &[u8], size: usize) {
        let mut capacity = size;
        if let Some(batch) = &self.filling {
            let is_full =
                batch.plaintext().len() + size > self.batch_bytes_max || batch.contents.count == MESSAGES_MAX;
            if batch.attributes != entry.attributes {
                self.close_filling();
            } else if is_full {
                self.close_filling();
                // The caller is sending in bulk, so the next batch will probably fill too.
                capacity = self.batch_bytes_max.max(size);
            }
        }
        self.add(entry, &Body::Inline(payload), capacity + 64);
    }

    /// A large message is a batch of its own, so that retention removes it together with its chunks.
    pub fn add_large(&mut self, entry: Entry, manifest: Box<Manifest>) {
        self.close_filling();
        let upload = manifest.upload();
        self.add(entry, &Body::Large(manifest), 2 * LABEL_BYTES_MAX);
        if let Some(batch) = &mut self.filling {
            batch.contents.upload = Some(upload);
        }
        self.close_filling();
    }

    /// The receipt of the message that has just been added.
    pub fn newest_receipt(&self) -> Receipt<H> {
        Receipt::new(self.newest.clone().expect("a message has been added"), self.next_number - 1)
    }

    pub fn add_chunk(&mut self, upload: Token, chunk: Bytes) {
        if !self.uploads.contains(&upload) {
            self.uploads.push(upload);
        }
        self.bytes += chunk.len();
        self.ready.push_back(Item::Chunk(chunk));
        self.has_new_work = true;
    }

    /// Gives a large message up. The broker is told after the last of its chunks.
    pub fn abandon(&mut self, upload: Token) {
        if let Some(position) = self.uploads.iter().position(|begun| *begun == upload) {
            self.uploads.remove(position);
            self.ready.push_back(Item::Abandon(upload));
        }
    }

    /// The next full batch or chunk, or else the filling batch if it is large or `even_unfilled`.
    pub fn take(&mut self, even_unfilled: bool) -> Option<Item<H>> {
        if self.ready.is_empty() && (even_unfilled || self.should_overlap()) {
            return self.filling.take().map(Item::Batch);
        }
        self.ready.pop_front()
    }

    /// Stops counting an item that was taken.
    pub fn release(&mut self, item: &Item<H>) {
        match item {
            Item::Chunk(chunk) => self.bytes -= chunk.len(),
            Item::Abandon(_) => {}
            Item::Batch(batch) => {
                if let Some(upload) = batch.contents.upload {
                    self.uploads.retain(|begun| *begun != upload.id);
                }
                self.bytes -= batch.weight;
                self.messages -= u64::from(batch.contents.count);
            }
        }
    }

    /// Releases `taken` and all that is still here, gives their substream numbers back, and returns their batches.
    pub fn give_up(&mut self, taken: impl IntoIterator<Item = Item<H>>) -> Vec<Batch<H>> {
        self.close_filling();
        self.uploads.clear();
        let waiting = std::mem::take(&mut self.ready);
        let mut batches = Vec::new();
        for item in taken.into_iter().chain(waiting) {
            self.release(&item);
            let Item::Batch(batch) = item else { continue };
            if let Some(attributes) = batch.attributes
                && let Some(length) = self.substream_lengths.get_mut(&attributes)
            {
                *length -= u64::from(batch.contents.count);
            }
            batches.push(batch);
        }
        batches
    }

    /// Numbers the next message `next_number`. At 0 a run begins.
    pub fn restart_at(&mut self, next_number: u64) {
        self.newest = None;
        self.next_number = next_number;
        if next_number == 0 {
            self.substream_lengths.clear();
        }
    }

    /// Gives the next message its numbers. A message that is skipped takes them too.
    pub fn number(&mut self, attributes: Option<u64>) -> Position {
        let mut position = Position { in_run: self.next_number, in_substream: None };
        self.next_number += 1;
        if let Some(attributes) = attributes {
            let length = self.substream_lengths.entry(attributes).or_default();
            position.in_substream = Some(*length);
            *length += 1;
        }
        position
    }

    fn add(&mut self, entry: Entry, body: &Body, capacity: usize) {
        let was_due = self.should_overlap();
        let time_us = entry.time.as_micros() as u64;
        let position = self.number(entry.attributes);
        let batch = self.filling.get_or_insert_with(|| {
            let writer = Writer::new(position.in_substream, time_us, capacity);
            let batch = Batch::new(position.in_run, entry.attributes, writer);
            self.newest = Some(batch.outcome.clone());
            self.has_new_work = true;
            batch
        });
        batch.writer.push(time_us, entry.labels, body);
        batch.contents.count += 1;
        batch.digest = entry.digest;
        let weight = batch.plaintext().len() + BATCH_OVERHEAD_BYTES;
        self.bytes += weight - batch.weight;
        batch.weight = weight;
        self.messages += 1;
        if !was_due && self.should_overlap() {
            self.has_new_work = true;
        }
    }

    fn close_filling(&mut self) {
        if let Some(batch) = self.filling.take() {
            self.ready.push_back(Item::Batch(batch));
        }
    }

    /// Whether the filling batch is a third of all that is unacknowledged. Sending it then keeps the network
    /// and the broker's disk busy at once, even for a caller who limits its messages in flight.
    fn should_overlap(&self) -> bool {
        self.filling.as_ref().is_some_and(|batch| batch.weight >= OVERLAP_BYTES_MIN.max(self.bytes / 3))
    }
}

impl<H: Host> Batch<H> {
    fn new(first: u64, attributes: Option<u64>, writer: Writer) -> Self {
        let contents = Contents { first, count: 0, upload: None };
        Self { contents, attributes, writer, outcome: Arc::new(Outcome::new()), digest: None, weight: 0 }
    }

    /// The number of the run's message after this batch.
    pub fn end(&self) -> u64 {
        self.contents.first + u64::from(self.contents.count)
    }

    pub fn plaintext(&self) -> &[u8] {
        self.writer.bytes()
    }
}

impl<H: Host> Drop for Batch<H> {
    fn drop(&mut self) {
        // Only a large message's plaintext holds a key.
        if self.contents.upload.is_some() {
            self.writer.wipe();
        }
    }
}
