//! The queue between a publisher's callers and its driver. Messages are written straight into the batch
//! that is filling, and stay in the clear until acknowledged, in case they must be sealed again.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, OnceLock},
};

use bytes::Bytes;
use tokio::sync::{Notify, SetOnce};
use veilbus_envelope::{
    Error, Result,
    batch::{Contents, MESSAGES_MAX},
    chunk::Manifest,
    entry::{self, Body, LABEL_BYTES_MAX, Labels, Writer},
    error,
    policy::Schema,
    topic::Topic,
};
use veilbus_home::{lock, now};

use super::Receipt;

/// A batch is full at this size. Larger ones would save nothing more on signatures.
pub const BATCH_BYTES: usize = 256 << 10;
/// A smaller batch is not worth a signature while another is in flight.
const OVERLAP_BYTES_MIN: usize = 16 << 10;
/// Callers wait while this much is unacknowledged.
const QUEUE_BYTES_MAX: usize = 8 << 20;
/// What a batch counts for beyond its plaintext, so that tiny ones are bounded too.
const BATCH_OVERHEAD_BYTES: usize = 1024;

/// Set once for each batch; `None` means stored at a place that is not known.
pub type Outcome = Arc<SetOnce<Result<Option<Placed>>>>;

/// The run's message `first` has this sequence number, and the rest of its batch follows it.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub first: u64,
    pub seq: u64,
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
    pub was_sent: bool,
    /// What it counts for in the queue.
    weight: usize,
}

impl Batch {
    fn new(first: u64, attributes: Option<u64>, writer: Writer) -> Self {
        let contents = Contents { first, count: 0, upload: None };
        Self { contents, attributes, writer, outcome: Arc::default(), was_sent: false, weight: 0 }
    }

    pub fn end(&self) -> u64 {
        self.contents.first + u64::from(self.contents.count)
    }

    /// Leaves out the messages before `next`, which another process of the same named run has stored.
    pub fn trim(&mut self, next: u64) -> Result<()> {
        let (rank, entries) = entry::read(self.writer.bytes(), &self.contents, self.attributes.is_some())?;
        let stored = next - self.contents.first;
        let kept = &entries[stored as usize..];
        let mut writer =
            Writer::new(rank.map(|rank| rank + stored), kept[0].time_us, self.writer.bytes().len());
        kept.iter().for_each(|entry| writer.push(entry.time_us, &entry.labels, &entry.body));
        self.contents = Contents { first: next, count: kept.len() as u32, upload: None };
        drop(entries);
        self.writer = writer;
        Ok(())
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

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    /// Wakes the driver.
    pub work: Notify,
    room: Notify,
    pub failure: SetOnce<Error>,
    schema: OnceLock<Option<Arc<Schema>>>,
}

#[derive(Default)]
pub struct State {
    ready: VecDeque<Item>,
    filling: Option<Batch>,
    newest: Option<Outcome>,
    next_number: u64,
    /// How many messages have had each set of attributes.
    ranks: HashMap<u64, u64>,
    bytes: usize,
    /// The broker has the run's messages below this number.
    stored: u64,
    acknowledged: u64,
    /// Below this number, messages may be empty stand-ins for those that the broker said it had.
    skipped: u64,
    batch_bytes: usize,
    has_news: bool,
    closed: bool,
}

impl Queue {
    /// Fixes the meaning of the attributes, which would be another in a topic that is made again.
    pub fn bind(&self, topic: &Topic) -> Result<()> {
        if topic.layout().is_some() {
            return Err(error!(
                Invalid,
                "{} is an aggregate topic, which takes readings and no messages", topic.name
            )
            .with_hint("send them to the broker with `veilbus pub --values` or `--csv`"));
        }
        if self.schema.get_or_init(|| topic.schema().cloned()).as_ref() == topic.schema() {
            return Ok(());
        }
        Err(error!(Denied, "{} was deleted, and made again with other attributes", topic.name)
            .with_hint("start a new publisher"))
    }

    pub fn schema(&self) -> Option<&Schema> {
        self.schema.get()?.as_deref()
    }

    /// Runs `add` as soon as the queue has room.
    pub async fn with_room<T>(&self, add: impl FnOnce(&mut State) -> T) -> Result<T> {
        loop {
            {
                let mut state = lock(&self.state);
                if let Some(failure) = self.failure.get() {
                    return Err(failure.clone());
                }
                if state.bytes < QUEUE_BYTES_MAX {
                    let added = add(&mut state);
                    if std::mem::take(&mut state.has_news) {
                        drop(state);
                        self.work.notify_one();
                    }
                    return Ok(added);
                }
            }
            let room = self.room.notified();
            if lock(&self.state).bytes >= QUEUE_BYTES_MAX {
                room.await;
            }
        }
    }

    pub fn newest(&self) -> Option<Outcome> {
        lock(&self.state).newest.clone()
    }

    /// The run's messages below this number are known to be on the broker's disk.
    pub fn acknowledged(&self) -> u64 {
        let state = lock(&self.state);
        state.acknowledged.max(state.stored)
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.work.notify_one();
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.state).bytes == 0
    }

    pub fn is_finished(&self) -> bool {
        let state = lock(&self.state);
        state.closed && state.bytes == 0
    }

    /// Passes on what a new stream has shown.
    pub fn opened(&self, stored: u64, batch_bytes: usize) -> Result<()> {
        let mut state = lock(&self.state);
        if stored.max(state.acknowledged) < state.skipped {
            return Err(error!(Tampered, "the broker has lost messages of this run that it said it had")
                .with_hint("publish them again"));
        }
        (state.stored, state.batch_bytes) = (stored, batch_bytes);
        Ok(())
    }

    /// The next full batch or chunk, or else the filling batch if it is large or `even_unfilled`.
    pub fn take(&self, even_unfilled: bool) -> Option<Item> {
        let mut state = lock(&self.state);
        let is_due = even_unfilled || state.should_overlap();
        state.ready.pop_front().or_else(|| state.filling.take_if(|_| is_due).map(Item::Batch))
    }

    /// Ends an item's stay in the queue.
    pub fn settle(&self, item: Item, outcome: Result<Option<Placed>>) {
        let mut state = lock(&self.state);
        match &item {
            Item::Chunk(chunk) => state.bytes -= chunk.len(),
            Item::Batch(batch) => {
                state.bytes -= batch.weight;
                if outcome.is_ok() {
                    state.acknowledged = batch.end();
                }
            }
        }
        drop(state);
        if let Item::Batch(batch) = item {
            batch.outcome.set(outcome).expect("each batch is settled once");
        }
        self.room.notify_waiters();
    }

    /// Refuses all further messages, and fails `taken` and all that is still queued.
    pub fn fail(&self, taken: impl Iterator<Item = Item>, failure: Error) {
        // Only the first failure counts.
        drop(self.failure.set(failure.clone()));
        for item in taken.chain(std::iter::from_fn(|| self.take(true))) {
            self.settle(item, Err(failure.clone()));
        }
    }
}

impl State {
    /// Whether the filling batch is a third of all that is unacknowledged. Sending it then keeps the network
    /// and the broker's disk busy at once, even for a caller who limits its messages in flight.
    fn should_overlap(&self) -> bool {
        self.filling.as_ref().is_some_and(|batch| batch.weight >= OVERLAP_BYTES_MIN.max(self.bytes / 3))
    }

    /// `size` is about what the message will take in a batch.
    pub fn add_inline(
        &mut self,
        attributes: Option<u64>,
        labels: &Labels,
        body: &Body,
        size: usize,
    ) -> Receipt {
        let batch_bytes = self.batch_bytes;
        let full = |batch: &mut Batch| {
            batch.writer.bytes().len() + size > batch_bytes || batch.contents.count == MESSAGES_MAX
        };
        self.ready.extend(self.filling.take_if(|batch| batch.attributes != attributes).map(Item::Batch));
        let capacity = match self.filling.take_if(full) {
            Some(batch) => {
                self.ready.push_back(Item::Batch(batch));
                batch_bytes.max(size)
            }
            None => size,
        };
        self.add(attributes, labels, body, capacity + 64)
    }

    /// A large message is a batch of its own, so that retention removes it together with its chunks.
    pub fn add_large(&mut self, attributes: Option<u64>, labels: &Labels, manifest: Manifest) -> Receipt {
        self.ready.extend(self.filling.take().map(Item::Batch));
        let upload = Some(manifest.upload());
        let receipt = self.add(attributes, labels, &Body::Large(Box::new(manifest)), 2 * LABEL_BYTES_MAX);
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

    /// Counts the next message as sent if an earlier run stored it, which saves uploading it again.
    pub fn skip_if_stored(&mut self, attributes: Option<u64>) -> Option<Receipt> {
        (self.next_number < self.stored).then(|| {
            self.skipped = self.next_number + 1;
            self.add_inline(attributes, &Labels::default(), &Body::Inline(&[]), 0)
        })
    }

    fn add(&mut self, attributes: Option<u64>, labels: &Labels, body: &Body, capacity: usize) -> Receipt {
        let was_due = self.should_overlap();
        let (number, time_us) = (self.next_number, now().as_micros() as u64);
        let rank = attributes.map(|attributes| {
            let count = self.ranks.entry(attributes).or_default();
            std::mem::replace(count, *count + 1)
        });
        let batch = self.filling.get_or_insert_with(|| {
            let batch = Batch::new(number, attributes, Writer::new(rank, time_us, capacity));
            (self.newest, self.has_news) = (Some(batch.outcome.clone()), true);
            batch
        });
        batch.writer.push(time_us, labels, body);
        batch.contents.count += 1;
        let weight = batch.writer.bytes().len() + BATCH_OVERHEAD_BYTES;
        self.bytes += weight - std::mem::replace(&mut batch.weight, weight);
        let receipt = Receipt { outcome: batch.outcome.clone(), number };
        self.next_number += 1;
        self.has_news |= !was_due && self.should_overlap();
        receipt
    }
}
