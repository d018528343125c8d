//! The task behind a publisher: one stream at a time, each with its own data keys.

use std::{collections::VecDeque, sync::Arc};

use veilbus_envelope::{Error, ErrorKind, Result, Token, chunk::ChunkHeader, error, random, receipt};
use veilbus_protocol::{Wanted, wire};

use super::{
    call::Call,
    keying::{Keying, Run, publishable},
    named::Stored,
    queue::{BATCH_BYTES, Item, Queue},
    receipt::Placed,
};
use crate::{Client, patience::Patience};

const IN_FLIGHT_MAX: usize = 64;
/// Retention removes whole batches, so a size limit should hold many.
const BATCHES_PER_SIZE_LIMIT: u64 = 16;

pub struct Driver {
    client: Client,
    run: Run,
    is_named: bool,
    queue: Arc<Queue>,
    /// Taken from the queue and not yet acknowledged, oldest first.
    taken: VecDeque<Item>,
    /// The number of the run's first message that this process has not seen stored.
    unacknowledged: u64,
}

struct Stream {
    call: Call,
    keying: Keying,
    /// The broker had the run's messages below this number when the stream opened.
    stored: u64,
    placements: Vec<wire::Placement>,
}

impl Driver {
    /// Opens the first stream, and leaves a task to serve the queue.
    pub async fn start(client: Client, run: Run, is_named: bool, queue: Arc<Queue>) -> Result<()> {
        let mut patience = client.patience(false);
        let mut driver = Self { client, run, is_named, queue, taken: VecDeque::new(), unacknowledged: 0 };
        let stream = driver.open_patiently(&mut patience).await?;
        patience.progressed();
        tokio::spawn(async move {
            if let Err(failure) = driver.run(stream, patience).await {
                driver.queue.end(driver.taken.drain(..), failure);
            }
        });
        Ok(())
    }

    async fn run(&mut self, stream: Stream, mut patience: Patience) -> Result<()> {
        let mut ended = self.pump(stream, &mut patience).await;
        while let Err(failure) = ended {
            // With nothing to send there is no hurry, and an outage is no failure.
            while failure.kind() == ErrorKind::Unavailable && self.queue.is_idle() {
                if self.queue.is_finished() {
                    return Ok(());
                }
                patience.progressed();
                self.queue.work.notified().await;
            }
            ended = match self.reopen(failure, &mut patience).await {
                Ok(stream) => self.pump(stream, &mut patience).await,
                Err(failure) if failure.kind() == ErrorKind::Unavailable => {
                    self.time_out(failure.clone());
                    patience.progressed();
                    Err(failure)
                }
                Err(failure) => return Err(failure),
            };
        }
        Ok(())
    }

    /// Gives up what is queued. Some of it may still reach the broker, and must not be taken for later messages
    /// with the same numbers. So those start a new run, or in a named run wait for a stream that shuts out the old.
    fn time_out(&mut self, failure: Error) {
        self.unacknowledged = self.queue.time_out(self.taken.drain(..), failure);
        if !self.is_named {
            self.run.token = random::bytes();
        }
    }

    async fn reopen(&mut self, failure: Error, patience: &mut Patience) -> Result<Stream> {
        patience.after(failure).await?;
        self.open_patiently(patience).await
    }

    async fn open_patiently(&mut self, patience: &mut Patience) -> Result<Stream> {
        loop {
            match patience.bound(self.open()).await {
                Ok(stream) => return Ok(stream),
                Err(failure) => patience.after(failure).await?,
            }
        }
    }

    async fn open(&mut self) -> Result<Stream> {
        let (connection, ledger) = self.client.topic_at(&self.run.topic, Wanted::Root).await?;
        let topic = publishable(&ledger, &self.run.topic, &self.client.identity)?;
        self.queue.bind(&topic)?;
        let open = wire::Open {
            topic: topic.name.to_string(),
            epoch: topic.epoch(),
            run: self.run.token.to_vec().into(),
            unacknowledged: self.unacknowledged,
            late_from: 0,
            is_named: self.is_named,
            receipt: receipt::sign(&self.client.identity, &topic)?,
        };
        let (call, wire::Opened { epoch_key, next: stored, placements, checkpoint }) =
            Call::open(&connection, open).await?;
        let wrapper = self.client.memory().keep_epoch_key(&self.client.identity, &topic, &epoch_key)?;
        let size_limit = topic.settings.retain_bytes.map_or(u64::MAX, |limit| limit / BATCHES_PER_SIZE_LIMIT);
        self.queue.opened(
            Stored::from_wire(stored, &checkpoint)?,
            if self.run.key_per_message { 0 } else { size_limit.min(BATCH_BYTES as u64) as usize },
        )?;
        self.drop_stored_chunks(stored);
        Ok(Stream { call, keying: Keying::new(topic, wrapper), stored, placements })
    }

    /// A stored message has taken its chunks over, and the broker would refuse them now.
    fn drop_stored_chunks(&mut self, stored: u64) {
        let upload_of = |item: &Item| match item {
            Item::Batch(batch) if batch.end() <= stored => batch.contents.upload.map(|upload| upload.id),
            _ => None,
        };
        let done: Vec<Token> = self.taken.iter().filter_map(upload_of).collect();
        for item in std::mem::take(&mut self.taken) {
            match &item {
                Item::Chunk(chunk)
                    if ChunkHeader::peek(chunk).is_ok_and(|header| done.contains(&header.upload)) =>
                {
                    self.queue.settle(item, None);
                }
                _ => self.taken.push_back(item),
            }
        }
    }

    /// Serves one stream until it breaks, or until the publisher is dropped and all is stored.
    async fn pump(&mut self, mut stream: Stream, patience: &mut Patience) -> Result<()> {
        loop {
            while self.send_next(&mut stream)? {
                if stream.call.in_flight > 1 {
                    // Lets the connection write what is sealed while more is being sealed.
                    tokio::task::yield_now().await;
                }
            }
            if self.queue.is_finished() {
                return Ok(());
            }
            let reply = async {
                if stream.call.in_flight > 0 {
                    return patience.bound(stream.call.stored()).await;
                }
                patience.progressed();
                stream.call.stored().await
            };
            let seq = tokio::select! {
                biased;
                reply = reply => reply?,
                () = self.queue.work.notified() => continue,
            };

            self.settle(0, Some(seq));
            patience.progressed();
        }
    }

    /// Sends one item if one is due. A small batch waits only for the batches before it.
    fn send_next(&mut self, stream: &mut Stream) -> Result<bool> {
        if stream.call.in_flight == self.taken.len() && stream.call.in_flight < IN_FLIGHT_MAX {
            self.taken.extend(self.queue.take(!self.taken.iter().any(|item| matches!(item, Item::Batch(_)))));
        }
        match self.taken.get(stream.call.in_flight) {
            None => return Ok(false),
            Some(Item::Chunk(chunk)) => stream.call.chunk(chunk.clone()),
            Some(Item::Batch(batch)) if batch.end() <= stream.stored => {
                // It was stored before a break, and its acknowledgement was lost.
                let ours = |at: &&wire::Placement| {
                    (at.first, at.count) == (batch.contents.first, batch.contents.count)
                };
                let seq = stream.placements.iter().find(ours).map(|at| at.seq);
                self.settle(stream.call.in_flight, seq);
            }
            Some(Item::Batch(batch)) => {
                if batch.contents.first < stream.stored {
                    return Err(error!(Tampered, "the broker claims to have a part of a batch"));
                }
                if stream.keying.look.is_due(&stream.keying.topic) {
                    // A new stream finds out whether the authority has confirmed the epoch since.
                    return Err(error!(Unavailable, "the epoch is due to be confirmed"));
                }
                let (key, sealed) = stream.keying.seal(&self.client.identity, &self.run, batch)?;
                stream.call.append(key, sealed, self.queue.checkpoint(batch));
            }
        }
        Ok(true)
    }

    fn settle(&mut self, position: usize, seq: Option<u64>) {
        let Some(item) = self.taken.remove(position) else { return };
        let mut placed = None;
        if let Item::Batch(batch) = &item {
            self.unacknowledged = batch.end();
            placed = seq.map(|seq| Placed { first: batch.contents.first, seq });
        }
        self.queue.settle(item, placed);
    }
}

impl Drop for Driver {
    /// Nobody may be left waiting if the runtime drops the task.
    fn drop(&mut self) {
        self.queue.end(self.taken.drain(..), error!(Failed, "the publisher has stopped"));
    }
}
