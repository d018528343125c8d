//! Numbering a publisher's messages, and gathering them into batches. A message is written straight into the batch
//! that is filling, and stays in the clear until acknowledged, in case it must be sealed again.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use veilbus_envelope::{
    batch::{Contents, MESSAGES_MAX},
    chunk::Manifest,
    entry::{Body, LABEL_BYTES_MAX, Labels, Writer},
    input::{InputDigest, PayloadHash},
};
use veilbus_home::now;

use super::receipt::{Outcome, Receipt};

/// A batch is full at this size. Larger ones would save nothing more on signatures.
pub const BATCH_BYTES: usize = 256 << 10;
/// A smaller batch is not worth a signature while another is in flight.
const OVERLAP_BYTES_MIN: usize = 16 << 10;
/// What a batch counts for beyond its plaintext, so that tiny ones are bounded too.
const BATCH_OVERHEAD_BYTES: usize = 1024;

#[derive(Default)]
pub struct Batches {
    ready: VecDeque<Item>,
    filling: Option<Batch>,
    /// The outcome of the newest batch.
    pub newest: Option<Outcome>,
    next_number: u64,
    /// How many messages of the run have had each set of attributes.
    ranks: HashMap<u64, u64>,
    /// The size of all that is unacknowledged, here or with the driver.
    pub bytes: usize,
    /// The messages among that.
    pub messages: u64,
    pub batch_bytes_max: usize,
    /// Whether the driver has something new to take.
    pub has_news: bool,
}

pub enum Item {
    Batch(Batch),
    Chunk(Bytes),
}

pub struct Batch {
    pub contents: Contents,
    pub attributes: Option<u64>,
    pub writer: Writer,
    pub outcome: Outcome,
    /// In a named run: the digest of the input up to this batch's end.
    pub digest: Option<InputDigest>,
    /// What it counts for in the queue.
    weight: usize,
}

impl Batch {
    fn new(first: u64, attributes: Option<u64>, writer: Writer) -> Self {
        let contents = Contents { first, count: 0, upload: None };
        Self { contents, attributes, writer, outcome: Arc::default(), digest: None, weight: 0 }
    }

    pub fn end(&self) -> u64 {
        self.contents.first + u64::from(self.contents.count)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // Only a large message's plaintext holds a key.
        if self.contents.upload.is_some() {
            self.writer.wipe();
        }
    }
}

/// One message on its way into the queue.
pub struct Entry<'a> {
    pub attributes: Option<u64>,
    pub labels: &'a Labels,
    /// Only a named run has it.
    pub hash: Option<PayloadHash>,
}

impl Batches {
    /// `size` is about what the message will take in a batch. `digest` is a named run's, with this message.
    pub fn add_inline(
        &mut self,
        entry: &Entry,
        payload: &[u8],
        size: usize,
        digest: Option<InputDigest>,
    ) -> Receipt {
        let bytes_max = self.batch_bytes_max;
        let full = |batch: &mut Batch| {
            batch.writer.bytes().len() + size > bytes_max || batch.contents.count == MESSAGES_MAX
        };
        self.ready
            .extend(self.filling.take_if(|batch| batch.attributes != entry.attributes).map(Item::Batch));
        let capacity = match self.filling.take_if(full) {
            Some(batch) => {
                self.ready.push_back(Item::Batch(batch));
                bytes_max.max(size)
            }
            None => size,
        };
        self.add(entry, &Body::Inline(payload), capacity + 64, digest)
    }

    /// A large message is a batch of its own, so that retention removes it together with its chunks.
    pub fn add_large(&mut self, entry: &Entry, manifest: Manifest, digest: Option<InputDigest>) -> Receipt {
        self.ready.extend(self.filling.take().map(Item::Batch));
        let upload = Some(manifest.upload());
        let receipt = self.add(entry, &Body::Large(Box::new(manifest)), 2 * LABEL_BYTES_MAX, digest);
        if let Some(mut batch) = self.filling.take() {
            batch.contents.upload = upload;
            self.ready.push_back(Item::Batch(batch));
        }
        receipt
    }

    pub fn add_chunk(&mut self, chunk: Bytes) {
        self.bytes += chunk.len();
        self.ready.push_back(Item::Chunk(chunk));
        self.has_news = true;
    }

    /// The next full batch or chunk, or else the filling batch if it is large or `even_unfilled`.
    pub fn take(&mut self, even_unfilled: bool) -> Option<Item> {
        let is_due = even_unfilled || self.should_overlap();
        self.ready.pop_front().or_else(|| self.filling.take_if(|_| is_due).map(Item::Batch))
    }

    /// Stops counting an item that was taken.
    pub fn release(&mut self, item: &Item) {
        match item {
            Item::Chunk(chunk) => self.bytes -= chunk.len(),
            Item::Batch(batch) => {
                self.bytes -= batch.weight;
                self.messages -= u64::from(batch.contents.count);
            }
        }
    }

    /// Releases `taken` and all that is still here, gives their ranks back, and returns their batches.
    pub fn give_up(&mut self, taken: impl IntoIterator<Item = Item>) -> Vec<Batch> {
        let items = Vec::from_iter(taken.into_iter().chain(std::iter::from_fn(|| self.take(true))));
        let mut batches = Vec::new();
        for item in items {
            self.release(&item);
            let Item::Batch(batch) = item else { continue };
            if let Some(rank) = batch.attributes.and_then(|attributes| self.ranks.get_mut(&attributes)) {
                *rank -= u64::from(batch.contents.count);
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
            self.ranks.clear();
        }
    }

    /// Gives a message its number in the run, and its rank among those with its attributes.
    pub fn number(&mut self, attributes: Option<u64>) -> (u64, Option<u64>) {
        let rank = attributes.map(|attributes| {
            let count = self.ranks.entry(attributes).or_default();
            std::mem::replace(count, *count + 1)
        });
        self.next_number += 1;
        (self.next_number - 1, rank)
    }

    fn add(&mut self, entry: &Entry, body: &Body, capacity: usize, digest: Option<InputDigest>) -> Receipt {
        let was_due = self.should_overlap();
        let time_us = now().as_micros() as u64;
        let (number, rank) = self.number(entry.attributes);
        let batch = self.filling.get_or_insert_with(|| {
            let batch = Batch::new(number, entry.attributes, Writer::new(rank, time_us, capacity));
            self.newest = Some(batch.outcome.clone());
            self.has_news = true;
            batch
        });
        batch.writer.push(time_us, entry.labels, body);
        batch.contents.count += 1;
        batch.digest = digest;
        let weight = batch.writer.bytes().len() + BATCH_OVERHEAD_BYTES;
        self.bytes += weight - std::mem::replace(&mut batch.weight, weight);
        let receipt = Receipt::new(batch.outcome.clone(), number);
        self.messages += 1;
        self.has_news |= !was_due && self.should_overlap();
        receipt
    }

    /// Whether the filling batch is a third of all that is unacknowledged. Sending it then keeps the network
    /// and the broker's disk busy at once, even for a caller who limits its messages in flight.
    fn should_overlap(&self) -> bool {
        self.filling.as_ref().is_some_and(|batch| batch.weight >= OVERLAP_BYTES_MIN.max(self.bytes / 3))
    }
}
