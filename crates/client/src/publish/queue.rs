//! The queue between a publisher's callers and its driver. Messages are written straight into the batch
//! that is filling, and stay in the clear until acknowledged, in case they must be sealed again.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, OnceLock},
};

use bytes::Bytes;
use tokio::sync::Notify;
use veilbus_envelope::{
    Error, Name, Result,
    batch::{Contents, MESSAGES_MAX},
    chunk::Manifest,
    entry::{Body, LABEL_BYTES_MAX, Labels, Writer},
    error,
    input::{InputDigest, InputKey, PayloadHash},
    policy::Schema,
    topic::Topic,
};
use veilbus_home::{lock, now};

use super::{
    named::{NamedRun, Stored},
    receipt::{Loss, Outcome, Placed, Receipt},
};

/// A batch is full at this size. Larger ones would save nothing more on signatures.
pub const BATCH_BYTES: usize = 256 << 10;
/// A smaller batch is not worth a signature while another is in flight.
const OVERLAP_BYTES_MIN: usize = 16 << 10;
/// Callers wait while this much is unacknowledged.
const QUEUE_BYTES_MAX: usize = 8 << 20;
/// What a batch counts for beyond its plaintext, so that tiny ones are bounded too.
const BATCH_OVERHEAD_BYTES: usize = 1024;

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
    digest: Option<InputDigest>,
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

pub struct Queue {
    topic: Name,
    state: Mutex<State>,
    /// Wakes the driver.
    pub work: Notify,
    /// Wakes callers who wait for room, or for a failure.
    changed: Notify,
    schema: OnceLock<Option<Arc<Schema>>>,
}

#[derive(Default)]
pub struct State {
    ready: VecDeque<Item>,
    filling: Option<Batch>,
    newest: Option<Outcome>,
    next_number: u64,
    ranks: Ranks,
    bytes: usize,
    /// The messages of this publisher that are in the queue, or with the driver.
    queued: u64,
    acknowledged: u64,
    named: Option<NamedRun>,
    batch_bytes: usize,
    has_news: bool,
    /// Whether a caller waits for a named run to find its place.
    wants_stream: bool,
    closed: bool,
    /// The last time-out, or the failure that has ended the publisher.
    loss: Option<Arc<Loss>>,
    losses: u64,
    has_ended: bool,
}

/// How many messages of the run have had each set of attributes.
type Ranks = HashMap<u64, u64>;

/// How many times the queue had been emptied by a failure. An upload must end in the one in which it began.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(u64);

impl Queue {
    pub fn new(topic: Name, input_key: Option<InputKey>) -> Self {
        let state = State { named: input_key.map(NamedRun::new), ..State::default() };
        Self {
            topic,
            state: Mutex::new(state),
            work: Notify::new(),
            changed: Notify::new(),
            schema: OnceLock::new(),
        }
    }

    /// Fixes the meaning of the attributes, which would be another in a topic that is made again.
    pub fn bind(&self, topic: &Topic) -> Result<()> {
        if topic.layout().is_some() {
            return Err(error!(
                Invalid,
                "{} is an aggregate topic, which takes readings and no messages", topic.name
            )
            .with_hint("send readings through a contributor")
            .with_command_hint("send them to the broker with `veilbus pub --values` or `--csv`"));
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

    pub fn generation(&self) -> Generation {
        Generation(lock(&self.state).losses)
    }

    /// Runs `add` as soon as the queue has room. It fails instead if messages were lost that the caller has not
    /// been told of, or any since `began`.
    pub async fn with_room<T>(
        &self,
        mut began: Option<Generation>,
        add: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        loop {
            let changed = {
                let mut state = lock(&self.state);
                let present = Generation(state.losses);
                state.check(*began.get_or_insert(present) != present)?;
                let is_placed = state.named.as_ref().is_none_or(|named| named.is_placed);
                if is_placed && state.bytes < QUEUE_BYTES_MAX {
                    let added = add(&mut state);
                    let has_news = std::mem::take(&mut state.has_news);
                    drop(state);
                    if has_news {
                        self.work.notify_one();
                    }
                    return added.inspect_err(|failure| self.end([], failure.clone()));
                }
                if !is_placed {
                    state.wants_stream = true;
                    self.work.notify_one();
                }
                self.changed.notified()
            };
            changed.await;
        }
    }

    /// Waits until all that is queued is stored, and reports any loss that the caller has not been told of.
    pub async fn flush(&self) -> Result<()> {
        let newest = lock(&self.state).newest.clone();
        if let Some(newest) = newest
            && let Err(loss) = newest.wait().await
        {
            return Err(loss.tell_all());
        }
        lock(&self.state).untold_loss().map_or(Ok(()), |loss| Err(loss.tell_all()))
    }

    /// Fails if a named run's input has ended within what is stored already, or has differed from it.
    pub fn end_input(&self) -> Result<()> {
        lock(&self.state).named.as_mut().map_or(Ok(()), NamedRun::finish)
    }

    /// Waits for the failure that ends the publisher, or for a time-out that is new or has not been reported.
    pub async fn failure(&self) -> Error {
        let began = self.generation();
        loop {
            let changed = {
                let state = lock(&self.state);
                let is_due =
                    state.has_ended || Generation(state.losses) != began || state.untold_loss().is_some();
                if let Some(loss) = state.loss.as_ref().filter(|_| is_due) {
                    return loss.cause.clone();
                }
                self.changed.notified()
            };
            changed.await;
        }
    }

    pub fn acknowledged(&self) -> u64 {
        let state = lock(&self.state);
        state.named.as_ref().map_or(state.acknowledged, NamedRun::acknowledged)
    }

    pub fn unconfirmed(&self) -> u64 {
        let state = lock(&self.state);
        let uncompared = state.named.as_ref().map_or(0, NamedRun::uncompared);
        state.queued + uncompared + state.loss.as_ref().map_or(0, |loss| loss.untold())
    }

    /// Writes the messages that are lost, and that no call has reported, to standard error.
    pub fn announce_loss(&self) {
        if let Some(loss) = &lock(&self.state).loss {
            loss.announce();
        }
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.work.notify_one();
    }

    /// Whether nothing calls for a stream.
    pub fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        state.bytes == 0 && !state.wants_stream
    }

    pub fn is_finished(&self) -> bool {
        let state = lock(&self.state);
        state.closed && state.bytes == 0
    }

    /// Passes on what a new stream has shown.
    pub fn opened(&self, stored: Stored, batch_bytes: usize) -> Result<()> {
        let mut state = lock(&self.state);
        if let Some(named) = &mut state.named {
            named.observe(stored)?;
            named.check_kept(stored, now())?;
        }
        state.batch_bytes = batch_bytes;
        state.wants_stream = false;
        self.changed.notify_waiters();
        Ok(())
    }

    /// What goes with the batch in a named run, and otherwise nothing.
    pub fn checkpoint(&self, batch: &Batch) -> Bytes {
        let Some(digest) = &batch.digest else { return Bytes::new() };
        lock(&self.state).named.as_ref().map(|named| named.checkpoint(digest)).unwrap_or_default()
    }

    /// The next full batch or chunk, or else the filling batch if it is large or `even_unfilled`.
    pub fn take(&self, even_unfilled: bool) -> Option<Item> {
        let mut state = lock(&self.state);
        let is_due = even_unfilled || state.should_overlap();
        state.ready.pop_front().or_else(|| state.filling.take_if(|_| is_due).map(Item::Batch))
    }

    /// Ends the stay of an item that is stored.
    pub fn settle(&self, item: Item, placed: Option<Placed>) {
        let mut state = lock(&self.state);
        match item {
            Item::Chunk(chunk) => state.bytes -= chunk.len(),
            Item::Batch(mut batch) => {
                state.bytes -= batch.weight;
                state.queued -= u64::from(batch.contents.count);
                state.acknowledged += u64::from(batch.contents.count);
                if let Some((named, digest)) = state.named.as_mut().zip(batch.digest.take()) {
                    named.confirm(digest);
                }
                drop(state);
                batch.outcome.set(Ok(placed)).expect("each batch is settled once");
            }
        }
        self.changed.notify_waiters();
    }

    /// Fails `taken` and all that is queued, and takes new messages. Those of a named run follow the last that was
    /// acknowledged, and others start a run. Returns the number of the next.
    pub fn time_out(&self, taken: impl IntoIterator<Item = Item>, cause: Error) -> u64 {
        let mut state = lock(&self.state);
        state.lose(&self.topic, taken, cause);
        state.newest = None;
        state.wants_stream = false;
        state.next_number = match &mut state.named {
            Some(named) => {
                named.rewind();
                named.given().count
            }
            None => 0,
        };
        if state.named.is_none() {
            state.ranks.clear();
        }
        self.changed.notify_waiters();
        state.next_number
    }

    /// Refuses all further messages, and fails `taken` and all that is queued. Only the first failure counts.
    pub fn end(&self, taken: impl IntoIterator<Item = Item>, cause: Error) {
        let mut state = lock(&self.state);
        let first_cause = state.loss.as_ref().filter(|_| state.has_ended).map(|loss| loss.cause.clone());
        state.lose(&self.topic, taken, first_cause.unwrap_or(cause));
        state.has_ended = true;
        self.changed.notify_waiters();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(named) = &mut lock(&self.state).named {
            named.abandon(&self.topic);
        }
    }
}

impl State {
    /// Whether the filling batch is a third of all that is unacknowledged. Sending it then keeps the network
    /// and the broker's disk busy at once, even for a caller who limits its messages in flight.
    fn should_overlap(&self) -> bool {
        self.filling.as_ref().is_some_and(|batch| batch.weight >= OVERLAP_BYTES_MIN.max(self.bytes / 3))
    }

    fn untold_loss(&self) -> Option<&Arc<Loss>> {
        self.loss.as_ref().filter(|loss| loss.untold() > 0)
    }

    fn check(&self, was_interrupted: bool) -> Result<()> {
        match &self.loss {
            Some(loss) if self.has_ended || was_interrupted || loss.untold() > 0 => Err(loss.tell_all()),
            _ => Ok(()),
        }
    }

    fn lose(&mut self, topic: &Name, taken: impl IntoIterator<Item = Item>, cause: Error) {
        let queued = self.ready.drain(..).chain(self.filling.take().map(Item::Batch));
        let items: Vec<Item> = taken.into_iter().chain(queued).collect();
        let mut batches = Vec::new();
        for item in items {
            match item {
                Item::Chunk(chunk) => self.bytes -= chunk.len(),
                Item::Batch(batch) => batches.push(batch),
            }
        }
        let count: u64 = batches.iter().map(|batch| u64::from(batch.contents.count)).sum();
        let loss = Arc::new(Loss::new(topic, cause, count, self.loss.as_deref()));
        for batch in batches {
            self.bytes -= batch.weight;
            if let Some(rank) = batch.attributes.and_then(|attributes| self.ranks.get_mut(&attributes)) {
                *rank -= u64::from(batch.contents.count);
            }
            batch.outcome.set(Err(loss.clone())).expect("each batch is settled once");
        }
        self.queued -= count;
        self.loss = Some(loss);
        self.losses += 1;
    }

    /// Whether the next message is one that an earlier process of the named run has stored.
    pub fn is_skipping(&self) -> bool {
        self.named.as_ref().is_some_and(NamedRun::is_skipping)
    }

    /// `size` is about what the message will take in a batch.
    pub fn add_inline(&mut self, entry: &Entry, payload: &[u8], size: usize) -> Result<Receipt> {
        if !self.is_new(entry)? {
            return Ok(Receipt::skipped());
        }
        let batch_bytes = self.batch_bytes;
        let full = |batch: &mut Batch| {
            batch.writer.bytes().len() + size > batch_bytes || batch.contents.count == MESSAGES_MAX
        };
        self.ready
            .extend(self.filling.take_if(|batch| batch.attributes != entry.attributes).map(Item::Batch));
        let capacity = match self.filling.take_if(full) {
            Some(batch) => {
                self.ready.push_back(Item::Batch(batch));
                batch_bytes.max(size)
            }
            None => size,
        };
        Ok(self.add(entry, &Body::Inline(payload), capacity + 64))
    }

    /// A large message is a batch of its own, so that retention removes it together with its chunks. It has no
    /// `manifest` if it was not uploaded, since it was to be skipped.
    pub fn add_large(&mut self, entry: &Entry, manifest: Option<Manifest>) -> Result<Receipt> {
        if !self.is_new(entry)? {
            return Ok(Receipt::skipped());
        }
        let Some(manifest) = manifest else {
            return Err(error!(Invalid, "the messages of a run with an id were sent at the same time")
                .with_hint("send them one after another, so that a repeat has the same order"));
        };
        self.ready.extend(self.filling.take().map(Item::Batch));
        let upload = Some(manifest.upload());
        let receipt = self.add(entry, &Body::Large(Box::new(manifest)), 2 * LABEL_BYTES_MAX);
        if let Some(mut batch) = self.filling.take() {
            batch.contents.upload = upload;
            self.ready.push_back(Item::Batch(batch));
        }
        Ok(receipt)
    }

    pub fn add_chunk(&mut self, chunk: Bytes) {
        self.bytes += chunk.len();
        self.ready.push_back(Item::Chunk(chunk));
        self.has_news = true;
    }

    /// Adds the message to a named run's digest, and passes over it if it is stored already.
    fn is_new(&mut self, entry: &Entry) -> Result<bool> {
        let Some((named, hash)) = self.named.as_mut().zip(entry.hash.as_ref()) else { return Ok(true) };
        let is_new = named.push(entry.attributes, entry.labels, hash)?;
        if !is_new {
            self.number(entry.attributes);
        }
        Ok(is_new)
    }

    /// Gives a message its number in the run, and its rank among those with its attributes.
    fn number(&mut self, attributes: Option<u64>) -> (u64, Option<u64>) {
        let rank = attributes.map(|attributes| {
            let count = self.ranks.entry(attributes).or_default();
            std::mem::replace(count, *count + 1)
        });
        self.next_number += 1;
        (self.next_number - 1, rank)
    }

    fn add(&mut self, entry: &Entry, body: &Body, capacity: usize) -> Receipt {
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
        batch.digest = self.named.as_ref().map(|named| named.given().clone());
        let weight = batch.writer.bytes().len() + BATCH_OVERHEAD_BYTES;
        self.bytes += weight - std::mem::replace(&mut batch.weight, weight);
        let receipt = Receipt::new(batch.outcome.clone(), number);
        self.queued += 1;
        self.has_news |= !was_due && self.should_overlap();
        receipt
    }
}
