//! The queue between an application and its producer: backpressure, and who is told of a failure.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    task::{Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use veilbus_envelope::{
    Compression, Error, Name, Remedy, Result, Token,
    chunk::{CHUNK_BYTES, ChunkSealer},
    entry::Labels,
    error,
    input::{InputKey, PayloadHash, PayloadHasher},
    lock::LockKind,
    policy::Schema,
    random::Random,
    topic::Topic,
};

use super::{
    batches::{Batch, Batches, Entry, Generation, Item},
    bulk::BulkDraft,
    host::{Host, Polled},
    named::{NamedRun, Stored},
    receipt::{Fate, Loss, Outcome, Receipt},
};
use crate::warning::Warning;

/// Callers wait while this much is unacknowledged.
pub(super) const QUEUE_BYTES_MAX: usize = 8 << 20;

/// The application's half of a publisher. Any number of threads may call it.
///
/// Each thing that an application may wait for is a value and a method that polls it: a [`Draft`] and
/// [`Self::poll_send`], a [`Flush`] and [`Self::poll_flush`], and so on. After `Pending`, poll again with the same
/// value once [`Self::changed`] is raised.
pub struct Queue<H: Host = Polled> {
    topic: Name,
    /// The key that hashes payloads outside the lock; `None` unless the run is named.
    input_key: Option<InputKey>,
    /// The topic's attributes, if it has any, from the first look at it.
    schema: OnceLock<Option<Arc<Schema>>>,
    state: Mutex<State<H>>,
    work: H::Signal,
    changed: H::Signal,
    failed: H::Signal,
}

struct State<H: Host> {
    batches: Batches<H>,
    acknowledged: u64,
    /// See [`Queue::inherited_seq`].
    inherited_seq: Option<u64>,
    named: Option<NamedRun>,
    /// How chunks are compressed; `None` while no stream is there to tell of compression being switched off.
    compression: Option<Compression>,
    /// Whether a caller waits for a named run to find its place, or to learn the compression.
    wants_stream: bool,
    is_closed: bool,
    /// The last time-out, or the failure that has ended the publisher.
    loss: Option<Arc<Loss<H>>>,
    generation: Generation,
    has_ended: bool,
}

/// A message of at most [`CHUNK_BYTES`] on its way into the queue.
pub struct Draft<'a> {
    payload: &'a [u8],
    attributes: Option<u64>,
    labels: &'a Labels,
    /// About what the message will take in a batch.
    size: usize,
    /// The payload's hash; `None` unless the run is named.
    hash: Option<PayloadHash>,
    began: Option<Generation>,
}

/// A larger message on its way into the queue, one chunk at a time.
pub struct LargeDraft<'a, H: Host = Polled> {
    queue: &'a Queue<H>,
    attributes: Option<u64>,
    labels: &'a Labels,
    /// The hash of the pieces so far; `None` unless the run is named.
    hasher: Option<PayloadHasher>,
    upload: Upload,
    began: Option<Generation>,
}

enum Upload {
    /// Whether the message is stored already is not known yet.
    Undecided,
    /// The message is stored already, so it is only read, to be compared.
    Skipped,
    Sealing {
        sealer: ChunkSealer,
        waiting: Option<Bytes>,
    },
}

/// A wait for all that was queued when it was made.
pub struct Flush<H: Host = Polled> {
    newest: Option<Arc<Outcome<H>>>,
}

/// A wait for the next failure.
pub struct FailureWatch {
    began: Generation,
}

/// Refuses what a publisher of `topic` would refuse of a message with these attributes.
pub fn check_message<'a>(
    topic: &Topic,
    attributes: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<()> {
    let queue = Queue::<Polled>::new(topic.name.clone(), None);
    queue.bind(topic)?;
    queue.attributes(attributes).map(drop)
}

/// The application's side.
impl<H: Host> Queue<H> {
    pub fn topic(&self) -> &Name {
        &self.topic
    }

    /// The signal that is raised when a `poll_` method that was pending may be ready.
    pub fn changed(&self) -> &H::Signal {
        &self.changed
    }

    /// The signal that is raised when [`Self::poll_failure`] may be ready. No acknowledgement raises it.
    pub fn failed(&self) -> &H::Signal {
        &self.failed
    }

    /// The signal that is raised when the producer should be polled.
    pub fn work(&self) -> &H::Signal {
        &self.work
    }

    /// Encodes the names and values of a message's attributes; `None` on a topic that has none.
    pub fn attributes<'a>(&self, given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Option<u64>> {
        if let Some(Some(schema)) = self.schema.get() {
            return Ok(Some(schema.encode(given)?));
        }
        if given.into_iter().next().is_none() {
            return Ok(None);
        }
        Err(error!(Invalid, "{} has no attributes, so all its readers read every message", self.topic)
            .with_remedy(Remedy::UseAttributeTopic))
    }

    /// Checks a message of at most [`CHUNK_BYTES`], for [`Self::poll_send`].
    pub fn prepare<'a>(
        &self,
        payload: &'a [u8],
        attributes: Option<u64>,
        labels: &'a Labels,
    ) -> Result<Draft<'a>> {
        assert!(payload.len() <= CHUNK_BYTES, "a larger payload goes in chunks");
        let size = payload.len() + label_bytes(labels)?;
        let hash = self.input_key.as_ref().map(|key| key.hash(payload));
        Ok(Draft { payload, attributes, labels, size, hash, began: None })
    }

    /// Queues the message, dated `wall`, if there is room. The draft is used up once this is ready.
    pub fn poll_send(&self, draft: &mut Draft, wall: Duration) -> Poll<Result<Receipt<H>>> {
        let mut state = ready!(self.poll_room(&mut draft.began))?;
        let receipt = match state.admit(draft.attributes, draft.labels, draft.hash.as_ref(), wall) {
            Ok(Some(entry)) => {
                state.batches.add_inline(entry, draft.payload, draft.size);
                Ok(state.batches.newest_receipt())
            }
            Ok(None) => Ok(Receipt::skipped()),
            Err(refusal) => Err(refusal),
        };
        Poll::Ready(self.finish_adding(state, receipt))
    }

    /// Checks messages of at most [`CHUNK_BYTES`] each, for [`Self::poll_send_group`].
    pub fn prepare_bulk<'a, P: AsRef<[u8]>>(
        &self,
        payloads: &'a [P],
        attributes: Option<u64>,
        labels: &'a Labels,
    ) -> Result<BulkDraft<'a, P>> {
        Ok(BulkDraft::new(payloads, attributes, labels, label_bytes(labels)?, self.input_key.as_ref()))
    }

    /// Queues the draft's next group of messages, dated `wall`, if there is room. Repeat it until the draft is empty.
    pub fn poll_send_group(
        &self,
        draft: &mut BulkDraft<impl AsRef<[u8]>>,
        wall: Duration,
    ) -> Poll<Result<()>> {
        let mut state = ready!(self.poll_room(&mut draft.began))?;
        let added = draft.group().iter().enumerate().try_for_each(|(index, payload)| {
            let payload = payload.as_ref();
            if let Some(entry) = state.admit(draft.attributes, draft.labels, draft.hashes.get(index), wall)? {
                state.batches.add_inline(entry, payload, payload.len() + draft.label_bytes);
            }
            Ok(())
        });
        self.finish_adding(state, added)?;
        draft.next_group(self.input_key.as_ref());
        Poll::Ready(Ok(()))
    }

    /// Begins a message of more than [`CHUNK_BYTES`]. Give its pieces to [`Self::poll_chunk`], and end with
    /// [`Self::poll_send_large`]. Readers never see a draft that is dropped before that.
    pub fn prepare_large<'a>(
        &'a self,
        attributes: Option<u64>,
        labels: &'a Labels,
    ) -> Result<LargeDraft<'a, H>> {
        labels.checked_bytes()?;
        let hasher = self.input_key.as_ref().map(InputKey::hasher);
        Ok(LargeDraft { queue: self, attributes, labels, hasher, upload: Upload::Undecided, began: None })
    }

    /// Seals the next piece, and queues it if there is room. Every piece but the last has [`CHUNK_BYTES`].
    pub fn poll_chunk(&self, draft: &mut LargeDraft<H>, piece: &[u8], rng: &mut Random) -> Poll<Result<()>> {
        if let Upload::Undecided = draft.upload {
            let is_stored = ready!(self.poll_room(&mut draft.began))?.is_skipping();
            draft.upload = if is_stored {
                Upload::Skipped
            } else {
                Upload::Sealing { sealer: ChunkSealer::generate(rng), waiting: None }
            };
        }
        if let Upload::Sealing { sealer, waiting } = &mut draft.upload {
            let chunk = match waiting {
                Some(chunk) => chunk,
                None => {
                    let compression = ready!(self.poll_compression(&mut draft.began))?;
                    waiting.insert(sealer.seal(piece, compression))
                }
            };
            let mut state = ready!(self.poll_room(&mut draft.began))?;
            state.batches.add_chunk(sealer.upload(), std::mem::take(chunk));
            *waiting = None;
            self.finish_adding(state, Ok(()))?;
        }
        if let Some(hasher) = &mut draft.hasher {
            hasher.update(piece);
        }
        Poll::Ready(Ok(()))
    }

    /// Queues the message whose pieces have been given, if there is room. The draft is used up once this is ready.
    pub fn poll_send_large(&self, draft: &mut LargeDraft<H>, wall: Duration) -> Poll<Result<Receipt<H>>> {
        let mut state = ready!(self.poll_room(&mut draft.began))?;
        let hash = draft.hasher.take().map(PayloadHasher::finish);
        let admitted = state.admit(draft.attributes, draft.labels, hash.as_ref(), wall);
        let receipt = match (admitted, std::mem::replace(&mut draft.upload, Upload::Undecided)) {
            (Ok(Some(entry)), Upload::Sealing { sealer, .. }) => {
                state.batches.add_large(entry, sealer.finish());
                Ok(state.batches.newest_receipt())
            }
            // Other messages have taken the place at which this one would have been skipped.
            (Ok(Some(_)), _) => {
                Err(error!(Invalid, "the messages of a run with an id were sent at the same time")
                    .with_hint("send them one after another, so that a repeat has the same order"))
            }
            (Ok(None), _) => Ok(Receipt::skipped()),
            (Err(refusal), _) => Err(refusal),
        };
        Poll::Ready(self.finish_adding(state, receipt))
    }

    pub fn flush(&self) -> Flush<H> {
        Flush { newest: self.lock().batches.newest.clone() }
    }

    /// Is ready when the flush's messages are stored. It reports any loss that the caller has not been told of.
    pub fn poll_flush(&self, flush: &Flush<H>) -> Poll<Result<()>> {
        if let Some(newest) = &flush.newest {
            match newest.fate() {
                None => return Poll::Pending,
                Some(Fate::Lost(loss)) => return Poll::Ready(Err(loss.report_all())),
                Some(Fate::Placed { .. } | Fate::Stored) => {}
            }
        }
        match self.lock().unreported_loss() {
            Some(loss) => Poll::Ready(Err(loss.report_all())),
            None => Poll::Ready(Ok(())),
        }
    }

    /// Fails if a named run's input has ended within what is stored already, or has differed from it.
    pub fn end_input(&self) -> Result<()> {
        self.lock().named.as_mut().map_or(Ok(()), NamedRun::finish)
    }

    pub fn watch_failures(&self) -> FailureWatch {
        FailureWatch { began: self.lock().generation }
    }

    /// Is ready with the failure that ends the publisher, or with a time-out that is new or has not been reported.
    pub fn poll_failure(&self, watch: &FailureWatch) -> Poll<Error> {
        let state = self.lock();
        match state.loss_since(watch.began) {
            Some(loss) => Poll::Ready(loss.cause.clone()),
            None => Poll::Pending,
        }
    }

    /// How many messages are known to be stored, with those that a named run found stored.
    pub fn acknowledged(&self) -> u64 {
        let state = self.lock();
        state.named.as_ref().map_or(state.acknowledged, NamedRun::acknowledged)
    }

    /// The sequence number of the last message that an earlier producer of a counted run has stored. It is `None` if
    /// there is none, or the log no longer has it.
    pub fn inherited_seq(&self) -> Option<u64> {
        self.lock().inherited_seq
    }

    /// How many messages are queued, are lost and unreported, or were skipped and are not compared yet.
    pub fn unconfirmed(&self) -> u64 {
        let state = self.lock();
        let uncompared = state.named.as_ref().map_or(0, NamedRun::uncompared);
        let unreported = state.loss.as_ref().map_or(0, |loss| loss.unreported());
        state.batches.messages + uncompared + unreported
    }

    /// Has the host announce the messages that are lost, and that no call has reported.
    pub fn announce_loss(&self) {
        if let Some(loss) = &self.lock().loss {
            loss.announce();
        }
    }

    /// Lets the producer end once all that is queued is stored.
    pub fn close(&self) {
        self.lock().is_closed = true;
        H::raise(&self.work);
    }

    /// The locked state, if a message may be added. It fails if messages were lost that the caller has not been told
    /// of, or any since `began`, which the first poll sets.
    fn poll_room(&self, began: &mut Option<Generation>) -> Poll<Result<MutexGuard<'_, State<H>>>> {
        let mut state = self.lock();
        let began = *began.get_or_insert(state.generation);
        if let Some(loss) = state.loss_since(began) {
            return Poll::Ready(Err(loss.report_all()));
        }
        if state.named.as_ref().is_some_and(|named| !named.is_placed()) {
            state.wants_stream = true;
            H::raise(&self.work);
            return Poll::Pending;
        }
        if state.batches.bytes >= QUEUE_BYTES_MAX {
            return Poll::Pending;
        }
        Poll::Ready(Ok(state))
    }

    /// How to compress the next chunk. A chunk's key is used once, so it cannot be sealed again after a change.
    fn poll_compression(&self, began: &mut Option<Generation>) -> Poll<Result<Compression>> {
        if let Some(compression) = self.lock().compression {
            return Poll::Ready(Ok(compression));
        }
        let mut state = ready!(self.poll_room(began))?;
        if let Some(compression) = state.compression {
            return Poll::Ready(Ok(compression));
        }
        state.wants_stream = true;
        H::raise(&self.work);
        Poll::Pending
    }

    /// Unlocks the state before it wakes the producer. A message that a named run has refused ends the publisher.
    fn finish_adding<T>(&self, mut state: MutexGuard<State<H>>, added: Result<T>) -> Result<T> {
        let has_new_work = std::mem::take(&mut state.batches.has_new_work);
        drop(state);
        if has_new_work {
            H::raise(&self.work);
        }
        if let Err(refusal) = &added {
            self.end([], refusal.clone());
        }
        added
    }

    /// A panic in another thread does not make the queue unusable.
    fn lock(&self) -> MutexGuard<'_, State<H>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The side of the producer, or of the recorder.
impl<H: Host> Queue<H> {
    pub(super) fn new(topic: Name, input_key: Option<InputKey>) -> Self {
        let state = State {
            batches: Batches::new(),
            acknowledged: 0,
            inherited_seq: None,
            named: input_key.clone().map(NamedRun::new),
            compression: Some(Compression::None),
            wants_stream: false,
            is_closed: false,
            loss: None,
            generation: Generation(0),
            has_ended: false,
        };
        Self {
            topic,
            input_key,
            schema: OnceLock::new(),
            state: Mutex::new(state),
            work: H::Signal::default(),
            changed: H::Signal::default(),
            failed: H::Signal::default(),
        }
    }

    /// Fixes the meaning of the attributes, which would be another in a topic that is made again.
    pub(super) fn bind(&self, topic: &Topic) -> Result<()> {
        if topic.has_lock(LockKind::Aggregate) {
            return Err(error!(
                Invalid,
                "{} is an aggregate topic, which takes readings and no messages", topic.name
            )
            .with_remedy(Remedy::SendReadings));
        }
        let bound = self.schema.get_or_init(|| topic.schema().cloned());
        if bound.as_ref() == topic.schema() {
            return Ok(());
        }
        Err(error!(Denied, "{} was deleted, and made again with other attributes", topic.name)
            .with_hint("start a new publisher"))
    }

    /// Notes what an earlier producer of a counted run has stored.
    pub(super) fn set_inherited(&self, count: u64, last_seq: Option<u64>) {
        let mut state = self.lock();
        state.acknowledged = count;
        state.inherited_seq = last_seq;
    }

    /// Sets how chunks are compressed from here on.
    pub(super) fn set_compression(&self, compression: Compression) {
        self.lock().compression = Some(compression);
    }

    /// Notes that the stream has ended, perhaps with its epoch. No chunk is compressed until the next one has opened.
    pub(super) fn doubt_compression(&self) {
        self.lock().compression.take_if(|compression| *compression != Compression::None);
    }

    /// Whether nothing calls for a stream.
    pub(super) fn is_idle(&self) -> bool {
        let state = self.lock();
        state.batches.bytes == 0 && !state.wants_stream
    }

    /// See [`Batches::uploads`].
    pub(super) fn uploads(&self) -> Vec<Token> {
        self.lock().batches.uploads.clone()
    }

    /// Whether the queue is closed, and nothing in it is unacknowledged.
    pub fn is_finished(&self) -> bool {
        let state = self.lock();
        state.is_closed && state.batches.bytes == 0
    }

    /// Takes what a new stream has shown. It fails if a named run cannot go on from there.
    pub(super) fn opened(
        &self,
        stored: Stored,
        batch_bytes_max: usize,
        wall: Duration,
    ) -> Result<Option<Warning>> {
        let mut state = self.lock();
        let mut warning = None;
        if let Some(named) = &mut state.named {
            warning = named.observe(stored)?;
            named.check_kept(stored, wall)?;
        }
        state.batches.batch_bytes_max = batch_bytes_max;
        state.wants_stream = false;
        H::raise(&self.changed);
        Ok(warning)
    }

    /// The checkpoint that goes with the batch in a named run, and otherwise no bytes.
    pub(super) fn checkpoint(&self, batch: &Batch<H>) -> Bytes {
        let Some(digest) = &batch.digest else { return Bytes::new() };
        self.lock().named.as_ref().map(|named| named.checkpoint(digest)).unwrap_or_default()
    }

    /// See [`Batches::take`].
    pub(super) fn take(&self, even_unfilled: bool) -> Option<Item<H>> {
        self.lock().batches.take(even_unfilled)
    }

    /// Ends the stay of an item that is stored. `seq` is the sequence number of a batch's first message, if known.
    pub(super) fn settle(&self, item: Item<H>, seq: Option<u64>, wall: Duration) {
        let mut state = self.lock();
        state.batches.release(&item);
        if let Item::Batch(mut batch) = item {
            state.acknowledged += u64::from(batch.contents.count);
            if let Some(named) = &mut state.named
                && let Some(digest) = batch.digest.take()
            {
                named.confirm(digest, wall);
            }
            drop(state);
            batch.outcome.settle(match seq {
                Some(seq) => Fate::Placed { first: batch.contents.first, seq },
                None => Fate::Stored,
            });
        }
        H::raise(&self.changed);
    }

    /// Fails `taken` and all that is queued, and takes new messages. Those of a named run follow the last that was
    /// acknowledged, and others start a run. Returns the number of the next.
    pub(super) fn time_out(
        &self,
        taken: impl IntoIterator<Item = Item<H>>,
        cause: Error,
        rng: &mut Random,
    ) -> u64 {
        let mut state = self.lock();
        state.lose(&self.topic, taken, cause);
        state.wants_stream = false;
        let next_number = match &mut state.named {
            Some(named) => {
                named.rewind(rng);
                named.given().count
            }
            None => 0,
        };
        state.batches.restart_at(next_number);
        H::raise(&self.changed);
        H::raise(&self.failed);
        next_number
    }

    /// Refuses all further messages, and fails `taken` and all that is queued. Only the first failure counts.
    pub(super) fn end(&self, taken: impl IntoIterator<Item = Item<H>>, cause: Error) {
        let mut state = self.lock();
        let first_cause = match &state.loss {
            Some(loss) if state.has_ended => loss.cause.clone(),
            _ => cause,
        };
        state.lose(&self.topic, taken, first_cause);
        state.has_ended = true;
        H::raise(&self.changed);
        H::raise(&self.failed);
    }
}

impl<H: Host> Drop for LargeDraft<'_, H> {
    fn drop(&mut self) {
        if let Upload::Sealing { sealer, .. } = &self.upload {
            self.queue.lock().batches.abandon(sealer.upload());
            H::raise(&self.queue.work);
        }
    }
}

impl<H: Host> Drop for Queue<H> {
    fn drop(&mut self) {
        if let Some(named) = &mut self.lock().named
            && let Err(uncompared) = named.abandon()
        {
            H::announce(&self.topic, &uncompared);
        }
    }
}

impl<H: Host> State<H> {
    fn unreported_loss(&self) -> Option<&Loss<H>> {
        self.loss.as_deref().filter(|loss| loss.unreported() > 0)
    }

    /// The loss that concerns a caller who began to wait in the generation `began`.
    fn loss_since(&self, began: Generation) -> Option<&Loss<H>> {
        if self.has_ended || self.generation != began { self.loss.as_deref() } else { self.unreported_loss() }
    }

    fn lose(&mut self, topic: &Name, taken: impl IntoIterator<Item = Item<H>>, cause: Error) {
        let batches = self.batches.give_up(taken);
        let messages = batches.iter().map(|batch| u64::from(batch.contents.count)).sum();
        let loss = Arc::new(Loss::new(topic, cause, messages, self.loss.as_deref()));
        for batch in batches {
            batch.outcome.settle(Fate::Lost(loss.clone()));
        }
        self.loss = Some(loss);
        self.generation.0 += 1;
    }

    /// Whether the next message is one that an earlier process of the named run has stored.
    fn is_skipping(&self) -> bool {
        self.named.as_ref().is_some_and(NamedRun::is_skipping)
    }

    /// Adds a message to a named run's digest. It returns `None` for one that is stored already, and is passed over.
    fn admit<'a>(
        &mut self,
        attributes: Option<u64>,
        labels: &'a Labels,
        hash: Option<&PayloadHash>,
        time: Duration,
    ) -> Result<Option<Entry<'a>>> {
        let mut digest = None;
        if let Some(named) = &mut self.named
            && let Some(hash) = hash
        {
            if !named.push(attributes, labels, hash)? {
                self.batches.number(attributes);
                return Ok(None);
            }
            digest = Some(named.given().clone());
        }
        Ok(Some(Entry { attributes, labels, time, digest }))
    }
}

/// Checks the labels, and returns about what they will take in a batch.
fn label_bytes(labels: &Labels) -> Result<usize> {
    Ok(labels.checked_bytes()? + 8 * labels.headers.len())
}
