//! Storing a sealed stream at the broker, as it is. The publisher has erased its keys, so it can check the
//! signatures and no more.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use tokio::io::AsyncRead;
use veilbus_core::publish::{Stored, other_input, out_of_turn, publishable, shorter_input};
use veilbus_envelope::{
    Error, ErrorKind, Name, Remedy, Result, Token,
    batch::{Contents, KeyTag},
    codec, error,
    frame::SealedKey,
    input::Checkpoint,
    key_record::{Claim, VerifiedKeyRecord},
    random::SystemRng,
    receipt,
    topic::Topic,
};
use veilbus_home::now;
use veilbus_transport::Wanted;
use veilbus_wire::{self as wire, PublishRequest, publish_reply::Reply, publish_request::Request};

use super::{
    Spool,
    frames::{Frames, Record, SealedBatch},
    upload_keys::{Key, UploadKeys},
};
use crate::{client::Client, publish::call::Call, retry::Retrier};

/// Batches are held until they are stored, this many bytes of them at a time.
const WINDOW_BYTES: usize = 4 << 20;
/// A batch counts for this much beyond its own bytes.
const BATCH_OVERHEAD_BYTES: usize = 1024;
const IN_FLIGHT_MAX: usize = 32;
/// A key counts for this much at most, so that a window holds enough batches with large capsules to share a commit.
const KEY_WEIGHT_MAX: usize = WINDOW_BYTES / (2 * IN_FLIGHT_MAX);

/// What [`Client::upload`] accepts.
#[derive(Clone, Debug, Default)]
pub struct UploadOptions {
    topic: Option<String>,
    allow_old_epoch: bool,
    allow_gaps: bool,
}

impl UploadOptions {
    /// Records of any of the member's topics, in its current epoch, with none missing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses records of any other topic.
    #[must_use]
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Takes records of an epoch that has ended. Readers see them as [late](crate::Message::is_late), and
    /// those who were revoked since could open them with the broker's help.
    #[must_use]
    pub fn allow_old_epoch(self, allow_old_epoch: bool) -> Self {
        Self { allow_old_epoch, ..self }
    }

    /// Goes on with a run after records that are missing. These can then never be added, and readers
    /// report the gap.
    #[must_use]
    pub fn allow_gaps(self, allow_gaps: bool) -> Self {
        Self { allow_gaps, ..self }
    }
}

/// What became of a stream's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Uploaded {
    /// How many messages this call stored.
    pub stored: u64,
    /// How many messages were left out, because the broker was already past them in their run.
    pub repeated: u64,
}

/// A batch that has passed its checks, and is not yet stored.
struct Pending {
    key: Arc<Key>,
    contents: Contents,
    batch: Bytes,
    /// The chunks of a large message.
    spool: Arc<Spool>,
    /// The batch's checkpoint; `None` unless the run is named.
    checkpoint: Option<Checkpoint>,
}

/// What the batches of one call have in common.
#[derive(PartialEq)]
struct Place {
    topic: Name,
    /// The epoch in which the batches were sealed.
    epoch: u64,
    run: Token,
}

/// A call that serves one window after another, so that each key is sent once.
struct Stream {
    call: Call,
    /// How many requests have not been answered.
    in_flight: usize,
    place: Place,
    /// The topic's epoch when the call began.
    epoch: u64,
    /// Whether the call takes records of an epoch that has ended.
    is_late: bool,
    stored: Stored,
    /// The newest key that was sent for each set of attributes.
    keys_sent: HashMap<Option<u64>, KeyTag>,
}

/// Batches of a named run that were skipped, and that no checkpoint has yet shown to be the stored ones.
struct Uncompared {
    end: u64,
    stored: u64,
}

struct Uploader<F> {
    client: Client,
    options: UploadOptions,
    on_fault: F,
    topics: HashMap<Name, Arc<Topic>>,
    keys: UploadKeys,
    stream: Option<Stream>,
    uncompared: HashMap<Token, Uncompared>,
    /// Consecutive batches of one run and epoch.
    window: VecDeque<Pending>,
    window_bytes: usize,
    /// Runs that have stopped at a gap.
    stopped: HashSet<Token>,
    done: Uploaded,
}

impl Client {
    /// Stores what this member's [`Self::sealer`] wrote, for any lock. Repeating it stores nothing twice. A
    /// stream whose [id](crate::PublishOptions::id) has been used for other input is [`Invalid`](ErrorKind::Invalid).
    ///
    /// A damaged record goes to `on_fault`, and the rest of its run waits for a better copy.
    pub async fn upload(
        &self,
        input: impl AsyncRead + Unpin,
        options: UploadOptions,
        on_fault: impl FnMut(Error),
    ) -> Result<Uploaded> {
        let mut uploader = Uploader {
            client: self.clone(),
            options,
            on_fault,
            topics: HashMap::new(),
            keys: UploadKeys::default(),
            stream: None,
            uncompared: HashMap::new(),
            window: VecDeque::new(),
            window_bytes: 0,
            stopped: HashSet::new(),
            done: Uploaded::default(),
        };
        uploader.read(Frames::new(input)).await?;
        match uploader.uncompared.values().next() {
            Some(skipped) => Err(skipped.refusal()),
            None => Ok(uploader.done),
        }
    }
}

impl<F: FnMut(Error)> Uploader<F> {
    async fn read(&mut self, mut frames: Frames<impl AsyncRead + Unpin>) -> Result<()> {
        loop {
            let checked = match frames.next().await {
                Ok(Some(Record::Key(key))) => self.add_key(key).await,
                Ok(Some(Record::Batch(batch))) => match self.check(batch) {
                    Ok(pending) => {
                        self.add_batch(pending).await?;
                        Ok(())
                    }
                    Err(cause) => Err(cause),
                },
                Ok(Some(Record::Damaged(cause))) => Err(cause),
                Ok(None) => return self.flush().await,
                Err(unreadable) => {
                    self.flush().await?;
                    return Err(unreadable);
                }
            };
            match checked {
                Err(fault) if fault.kind() == ErrorKind::Tampered => (self.on_fault)(fault),
                Err(failure) => {
                    self.flush().await?;
                    return Err(failure);
                }
                Ok(()) => {}
            }
            if frames.is_idle() || self.window_bytes >= WINDOW_BYTES {
                self.flush().await?;
            }
        }
    }

    async fn add_key(&mut self, sealed: SealedKey) -> Result<()> {
        let Claim { topic: name, epoch, publisher, .. } = Claim::peek(&sealed.record)?;
        if let Some(wanted) = &self.options.topic
            && **wanted != *name
        {
            return Err(error!(Invalid, "the stream was sealed for {name}, not {wanted}")
                .with_hint("leave the topic out"));
        }
        if self.topics.get(&name).is_none_or(|topic| topic.epoch() < epoch) {
            let (_, ledger) = self.client.retrier(false).retry(|| self.client.topic(&name)).await?;
            self.topics.insert(name.clone(), publishable(&ledger, &name, &self.client.identity, now())?);
        }
        let verified = VerifiedKeyRecord::new(&self.topics[&name], &sealed.record, &sealed.capsule)?;
        if publisher != self.client.identity.id() {
            let name = &verified.publisher_name;
            return Err(error!(Denied, "{name} sealed the stream, and nobody else may upload it")
                .with_hint(format!("use {name}'s home")));
        }
        if !verified.covers(&sealed.capsule) {
            return Err(error!(Tampered: Altered, "a capsule is not the one that was signed"));
        }
        let input_key = self.client.identity.input_key(&verified.claim().run, &mut SystemRng);
        self.keys.add(sealed, verified, input_key)
    }

    fn check(&mut self, SealedBatch { header, bytes, chunks, checkpoint }: SealedBatch) -> Result<Pending> {
        let key = self.keys.find(header.key);
        let key =
            key.ok_or_else(|| error!(Tampered: Altered, "a batch's key record is missing or damaged"))?;
        key.verified.check_batch(&bytes)?;
        if let Some(upload) = header.contents.upload {
            for index in 0..upload.chunks {
                upload.check(index, &chunks.chunk(index)?)?;
            }
        }
        let pending = Pending { key, contents: header.contents, batch: bytes, spool: chunks, checkpoint };
        if let Some(checkpoint) = &pending.checkpoint {
            pending.key.input_key.open(checkpoint, pending.end())?;
        }
        Ok(pending)
    }

    async fn add_batch(&mut self, pending: Pending) -> Result<()> {
        let breaks_off =
            |last: &Pending| last.place() != pending.place() || last.end() != pending.contents.first;
        if self.window.back().is_some_and(breaks_off) {
            self.flush().await?;
        }
        // A batch keeps its key in memory even after another has replaced it.
        let is_same_key = self.window.back().is_some_and(|last| Arc::ptr_eq(&last.key, &pending.key));
        let key_bytes = if is_same_key { 0 } else { pending.key.memory_bytes().min(KEY_WEIGHT_MAX) };
        // Each spool holds a file open, so it fills the window.
        let spool_bytes = if pending.contents.upload.is_some() { WINDOW_BYTES } else { 0 };
        self.window_bytes += pending.batch.len() + BATCH_OVERHEAD_BYTES + key_bytes + spool_bytes;
        self.window.push_back(pending);
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let mut retrier = self.client.retrier(false);
        let mut is_retry = false;
        while !self.window.is_empty() {
            if let Err(failure) = self.store_window(&mut retrier, is_retry).await {
                retrier.after(failure).await?;
                is_retry = true;
            }
        }
        self.window_bytes = 0;
        Ok(())
    }

    async fn store_window(&mut self, retrier: &mut Retrier, is_retry: bool) -> Result<()> {
        let place = self.window[0].place();
        let first = self.window[0].contents.first;
        let mut stream = match self.stream.take() {
            Some(stream) if stream.place == place && first <= stream.stored.count => stream,
            _ => retrier.bound(self.open(false)).await?,
        };
        let next = stream.stored.count;
        while let Some(skipped) = self.window.pop_front_if(|pending| pending.contents.first < next) {
            self.compare(&skipped, stream.stored)?;
            // After a break, a batch that the broker has is taken for this call's, whose answer was lost.
            let counter = if is_retry { &mut self.done.stored } else { &mut self.done.repeated };
            *counter += u64::from(skipped.contents.count);
        }
        let Place { topic, epoch: sealed_in, run } = place;
        if first > next && !self.options.allow_gaps {
            if self.stopped.insert(run) {
                let gap = error!(
                    Tampered: Gap,
                    "a run lacks {} of its messages after the first {next}, so the rest of it is not stored",
                    first - next
                );
                (self.on_fault)(gap.with_remedy(Remedy::AllowGaps));
            }
            self.window.clear();
        }
        if self.window.is_empty() {
            self.stream = Some(stream);
            return Ok(());
        }
        if let Some(skipped) = self.uncompared.get(&run) {
            return Err(skipped.refusal());
        }
        if sealed_in < stream.epoch && !stream.is_late {
            if !self.options.allow_old_epoch {
                return Err(error!(
                    Denied,
                    "the stream was sealed in epoch {sealed_in} of {topic}, which has ended"
                )
                .with_remedy(Remedy::AllowOldEpoch));
            }
            stream = retrier.bound(self.open(true)).await?;
            if stream.stored.count != next {
                return Err(error!(Unavailable, "the run has moved on"));
            }
        }
        self.send_window(&mut stream, retrier).await?;
        self.stream = Some(stream);
        Ok(())
    }

    /// Opens a call for the window's first batch.
    async fn open(&mut self, is_late: bool) -> Result<Stream> {
        let pending = &self.window[0];
        let claim = pending.key.verified.claim();
        let (connection, ledger) = self.client.topic_at(&claim.topic, Wanted::Root).await?;
        let topic = publishable(&ledger, &claim.topic, &self.client.identity, now())?;
        let epoch = topic.epoch();
        // Records of an ended epoch show that their sealer does not know of this one.
        let receipt =
            if claim.epoch == epoch { receipt::sign(&self.client.identity, &topic)? } else { Bytes::new() };
        let open = wire::Open {
            topic: claim.topic.to_string(),
            epoch,
            run: claim.run.to_vec().into(),
            unacknowledged: pending.contents.first,
            late_from: if is_late { claim.epoch } else { 0 },
            receipt,
            is_named: pending.checkpoint.is_some(),
            // Each stream sends a large message from its first chunk.
            uploads: Vec::new(),
        };
        let mut call = Call::open(&connection, PublishRequest { request: Some(Request::Open(open)) }).await?;
        let Some(Reply::Opened(opened)) = call.receive().await?.reply else { return Err(out_of_turn()) };
        let stored = Stored::from_wire(opened.next, &opened.checkpoint)?;
        Ok(Stream {
            call,
            in_flight: 0,
            place: pending.place(),
            epoch,
            is_late,
            stored,
            keys_sent: HashMap::new(),
        })
    }

    /// In a named run, the batch that ends where the stored ones do shows whether they are the same.
    fn compare(&mut self, skipped: &Pending, stored: Stored) -> Result<()> {
        let Some(own) = skipped.checkpoint else { return Ok(()) };
        let Some(theirs) = stored.checkpoint else { return Ok(()) };
        let run = skipped.key.verified.claim().run;
        if let Some(earlier) = self.uncompared.remove(&run)
            && skipped.contents.first < earlier.end
        {
            return Err(earlier.refusal());
        }
        let key = &skipped.key.input_key;
        if skipped.end() < stored.count {
            // A carrier may bring a part of the stored stream again.
            if !own.shares_writer_with(&theirs) {
                self.uncompared.insert(run, Uncompared { end: skipped.end(), stored: stored.count });
            }
        } else if key.open(&own, skipped.end())? != key.open(&theirs, stored.count)? {
            return Err(other_input(stored.count));
        }
        Ok(())
    }

    async fn send_window(&mut self, stream: &mut Stream, retrier: &mut Retrier) -> Result<()> {
        for Pending { key, contents, batch, spool, checkpoint } in &self.window {
            for index in 0..contents.upload.map_or(0, |upload| upload.chunks) {
                stream.send(Request::Chunk(spool.chunk(index)?));
                stream.drain(IN_FLIGHT_MAX, retrier).await?;
            }
            let tag = key.verified.tag;
            let is_new = stream.keys_sent.insert(key.verified.attributes(), tag) != Some(tag);
            let SealedKey { record, capsule } =
                if is_new { self.keys.sealed(key)? } else { SealedKey::default() };
            stream.send(Request::Append(wire::Append {
                batch: batch.clone(),
                key_record: record,
                capsule,
                checkpoint: checkpoint.as_ref().map(codec::encode).unwrap_or_default().into(),
            }));
            stream.drain(IN_FLIGHT_MAX, retrier).await?;
        }
        stream.drain(0, retrier).await?;
        for pending in self.window.drain(..) {
            self.done.stored += u64::from(pending.contents.count);
            stream.stored = Stored { count: pending.end(), checkpoint: pending.checkpoint };
        }
        Ok(())
    }
}

impl Pending {
    fn end(&self) -> u64 {
        self.contents.first + u64::from(self.contents.count)
    }

    fn place(&self) -> Place {
        let Claim { topic, epoch, run, .. } = self.key.verified.claim();
        Place { topic: topic.clone(), epoch: *epoch, run: *run }
    }
}

impl Uncompared {
    fn refusal(&self) -> Error {
        shorter_input(self.stored, self.end)
    }
}

impl Stream {
    fn send(&mut self, request: Request) {
        self.call.send(PublishRequest { request: Some(request) });
        self.in_flight += 1;
    }

    /// Takes answers until no more than `in_flight_max` requests lack one.
    async fn drain(&mut self, in_flight_max: usize, retrier: &mut Retrier) -> Result<()> {
        while self.in_flight > in_flight_max {
            let Some(Reply::Stored(_)) = retrier.bound(self.call.receive()).await?.reply else {
                return Err(out_of_turn());
            };
            self.in_flight -= 1;
            retrier.progressed();
        }
        Ok(())
    }
}
