//! Emptying a queue into a sealed stream, with no broker in reach.

use std::{sync::Arc, time::Duration};

use veilbus_envelope::{
    Error, Name, Remedy, Result, codec, error, frame, identity::Identity, ledger::Ledger, lock::Wrapper,
    random::Random, topic::Topic,
};

use super::{
    batches::{BATCH_BYTES, Item},
    expiry::ExpiryWatch,
    host::{Host, Polled},
    keys::{DataKeys, KEY_AGE_MAX},
    named::Stored,
    queue::Queue,
    run::{Run, RunOptions, publishable},
};
use crate::warning::Warning;

/// Turns the messages of its [`Queue`] into the frames of a sealed stream.
///
/// A driver calls [`Self::poll`], and carries out and answers each output before it polls again. After `None` it waits
/// for the queue's [`work`](Queue::work) signal. It ends the recorder with [`Self::stop`] after any failure, its own or
/// one that a method returns. The application may use the queue once the first [`RecorderOutput::LookUp`] is answered.
pub struct Recorder<H: Host = Polled> {
    run: Run,
    queue: Arc<Queue<H>>,
    /// The epoch in which messages are sealed; `None` before the first look-up.
    epoch: Option<Epoch>,
    /// The items that have been taken from the queue, and are not yet written.
    unwritten: Vec<Item<H>>,
}

/// What a [`Recorder`] asks of its driver, or tells it.
pub enum RecorderOutput {
    /// Bring the topic up to date if a broker is in reach, and answer with [`Recorder::handle_ledger`].
    LookUp,
    /// Write and flush these frames, and answer with [`Recorder::handle_written`].
    Write(Vec<u8>),
    /// The queue is closed, and all is written.
    Finished,
}

struct Epoch {
    keys: DataKeys,
    expiry: ExpiryWatch,
    looked_up_at: Duration,
}

impl<H: Host> Recorder<H> {
    pub fn new(publisher: Arc<Identity>, topic: Name, options: &RunOptions, rng: &mut Random) -> Self {
        let run = Run::new(publisher, topic, options, rng);
        let queue = Arc::new(Queue::new(run.topic.clone(), run.input_key(rng)));
        Self { run, queue, epoch: None, unwritten: Vec::new() }
    }

    pub fn queue(&self) -> &Arc<Queue<H>> {
        &self.queue
    }

    /// The next thing to do at the time `wall`.
    pub fn poll(&mut self, wall: Duration, rng: &mut Random) -> Result<Option<RecorderOutput>> {
        let Some(epoch) = &mut self.epoch else { return Ok(Some(RecorderOutput::LookUp)) };
        if self.queue.is_finished() {
            return Ok(Some(RecorderOutput::Finished));
        }
        if self.queue.is_idle() {
            return Ok(None);
        }
        if epoch.expiry.is_due(&epoch.keys.topic, wall) || wall.abs_diff(epoch.looked_up_at) > KEY_AGE_MAX {
            return Ok(Some(RecorderOutput::LookUp));
        }
        let mut frames = Vec::new();
        while frames.len() < BATCH_BYTES
            && let Some(item) = self.queue.take(true)
        {
            match &*self.unwritten.push_mut(item) {
                Item::Chunk(chunk) => frame::append(chunk, &mut frames),
                Item::Abandon(_) => {}
                Item::Batch(batch) => {
                    let sealed = epoch.keys.seal(
                        &self.run,
                        batch.attributes,
                        batch.contents,
                        batch.plaintext(),
                        wall,
                        rng,
                    )?;
                    if let Some(key) = &sealed.new_key {
                        frame::append(&codec::encode(key), &mut frames);
                    }
                    let checkpoint = self.queue.checkpoint(batch);
                    if !checkpoint.is_empty() {
                        frame::append(&checkpoint, &mut frames);
                    }
                    frame::append(&sealed.batch, &mut frames);
                }
            }
        }
        Ok(Some(RecorderOutput::Write(frames)))
    }

    /// Takes the answer to [`RecorderOutput::LookUp`]. `kept_key` gives the member's key for a topic's current epoch.
    /// It returns a warning if that epoch will soon expire.
    pub fn handle_ledger(
        &mut self,
        ledger: &Ledger,
        kept_key: impl FnOnce(&Topic) -> Result<Option<Wrapper>>,
        wall: Duration,
    ) -> Result<Option<Warning>> {
        let name = &self.run.topic;
        let no_key = || {
            error!(Denied, "this home has no key to seal for {name}, and no broker is in reach")
                .with_remedy(Remedy::SyncKeys)
        };
        ledger.topic(name).ok_or_else(no_key)?;
        let topic = publishable(ledger, name, &self.run.publisher, wall)?;
        self.queue.bind(&topic)?;
        let wrapper = kept_key(&topic)?.ok_or_else(no_key)?;
        self.queue.set_compression(topic.compression);
        if self.epoch.is_none() {
            // Each message is a batch of its own, so a carrier that loses one loses no other.
            let batch_bytes_max = 0;
            self.queue.opened(Stored::default(), batch_bytes_max, wall)?;
        }
        let mut expiry = ExpiryWatch::default();
        let warning = expiry.look(&topic, wall);
        self.epoch = Some(Epoch { keys: DataKeys::new(topic, wrapper), expiry, looked_up_at: wall });
        Ok(warning)
    }

    /// Takes the answer to [`RecorderOutput::Write`], after which its messages count as stored.
    pub fn handle_written(&mut self, wall: Duration) {
        for item in self.unwritten.drain(..) {
            self.queue.settle(item, None, wall);
        }
    }

    /// Fails all that is not written, and refuses further messages. The queue keeps the first cause that it is given.
    pub fn stop(&mut self, cause: Error) {
        self.queue.end(self.unwritten.drain(..), cause);
    }
}
