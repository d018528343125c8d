//! The task behind a publisher: one stream at a time, each with its own data keys.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use veilbus_envelope::{
    Error, ErrorKind, Name, Result, Token,
    batch::Sealer,
    chunk::ChunkHeader,
    error,
    identity::Identity,
    key_record::DataKey,
    lock::Wrapper,
    topic::{Topic, denied},
};
use veilbus_home::now;
use veilbus_protocol::{
    from_status,
    wire::{self, PublishReply, PublishRequest, publish_reply::Reply, publish_request::Request},
};

use super::queue::{BATCH_BYTES, Batch, Item, Placed, Queue};
use crate::{Client, patience::Patience};

const KEY_AGE_MAX: Duration = Duration::from_secs(3600);
const IN_FLIGHT_MAX: usize = 64;
/// Retention removes whole batches, so a size limit should hold many.
const BATCHES_PER_SIZE_LIMIT: u64 = 16;

pub struct Driver {
    client: Client,
    topic: Name,
    run: Token,
    key_per_message: bool,
    queue: Arc<Queue>,
    /// Taken from the queue and not yet acknowledged, oldest first.
    taken: VecDeque<Item>,
    /// The number of the first message that has not been acknowledged.
    unacknowledged: u64,
}

struct Stream {
    requests: mpsc::UnboundedSender<PublishRequest>,
    replies: Streaming<PublishReply>,
    topic: Arc<Topic>,
    wrapper: Wrapper,
    /// The data key in use, and when it was drawn.
    key: Option<(Sealer, Duration)>,
    /// How many of the taken items went out on this stream.
    sent: usize,
    /// The broker had the run's messages below this number when the stream opened.
    stored: u64,
    placements: Vec<wire::Placement>,
}

impl Driver {
    /// Opens the first stream, and leaves a task to serve the queue.
    pub async fn start(
        client: Client,
        topic: Name,
        run: Token,
        key_per_message: bool,
        queue: Arc<Queue>,
    ) -> Result<()> {
        let mut patience = client.patience(false);
        let mut driver =
            Self { client, topic, run, key_per_message, queue, taken: VecDeque::new(), unacknowledged: 0 };
        let stream = driver.open_patiently(&mut patience).await?;
        patience.progressed();
        tokio::spawn(async move {
            if let Err(failure) = driver.run(stream, patience).await {
                driver.queue.fail(driver.taken.drain(..), failure);
            }
        });
        Ok(())
    }

    async fn run(&mut self, mut stream: Stream, mut patience: Patience) -> Result<()> {
        while let Err(failure) = self.pump(stream, &mut patience).await {
            // With nothing to send there is no hurry, and an outage is no failure.
            while failure.kind() == ErrorKind::Unavailable && self.queue.is_empty() {
                if self.queue.is_finished() {
                    return Ok(());
                }
                patience.progressed();
                self.queue.work.notified().await;
            }
            patience.after(failure).await?;
            stream = self.open_patiently(&mut patience).await?;
        }
        Ok(())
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
        let (connection, ledger) = self.client.topic(&self.topic).await?;
        let topic = ledger.topic(&self.topic).filter(|topic| topic.may_publish(&self.client.identity.id()));
        let topic = topic.ok_or_else(|| denied(&self.topic, "publish to"))?.clone();
        if is_expired(&topic) {
            return Err(error!(
                Denied,
                "the epoch of {} has expired: the authority has not confirmed it in time", topic.name
            )
            .with_hint(format!(
                "ask the authority to run `veilbus sync` or `veilbus topic rotate {}`",
                topic.name
            )));
        }
        let (requests, outgoing) = mpsc::unbounded_channel();
        let (run, unacknowledged) = (self.run.to_vec().into(), self.unacknowledged);
        send(
            &requests,
            Request::Open(wire::Open {
                topic: topic.name.to_string(),
                epoch: topic.epoch(),
                run,
                unacknowledged,
            }),
        );
        let call = connection.rpc().publish(UnboundedReceiverStream::new(outgoing)).await;
        let mut replies = call.map_err(from_status)?.into_inner();
        let Reply::Opened(wire::Opened { epoch_key, next: stored, placements }) =
            receive(&mut replies).await?
        else {
            return Err(out_of_turn());
        };
        let wrapper = Wrapper::new(ledger.key(), &topic, &epoch_key)?;

        let size_limit = topic.settings.retain_bytes.map_or(u64::MAX, |limit| limit / BATCHES_PER_SIZE_LIMIT);
        self.queue.opened(
            stored,
            if self.key_per_message { 0 } else { size_limit.min(BATCH_BYTES as u64) as usize },
        );
        self.drop_stored_chunks(stored);
        Ok(Stream { requests, replies, topic, wrapper, key: None, sent: 0, stored, placements })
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
                    self.queue.settle(item, Ok(None));
                }
                _ => self.taken.push_back(item),
            }
        }
    }

    /// Serves one stream until it breaks, or until the publisher is dropped and all is stored.
    async fn pump(&mut self, mut stream: Stream, patience: &mut Patience) -> Result<()> {
        loop {
            while self.send_next(&mut stream)? {
                if stream.sent > 1 {
                    // Lets the connection write what is sealed while more is being sealed.
                    tokio::task::yield_now().await;
                }
            }
            if self.queue.is_finished() {
                return Ok(());
            }
            let reply = async {
                if stream.sent > 0 {
                    return patience.bound(receive(&mut stream.replies)).await;
                }
                patience.progressed();
                receive(&mut stream.replies).await
            };
            let reply = tokio::select! {
                biased;
                reply = reply => reply?,
                () = self.queue.work.notified() => continue,
            };
            let (Reply::Stored(seq), 1..) = (reply, stream.sent) else { return Err(out_of_turn()) };
            stream.sent -= 1;
            self.settle(0, Some(seq));
            patience.progressed();
        }
    }

    /// Sends one item if one is due. A batch that is not full waits only for the batches before it.
    fn send_next(&mut self, stream: &mut Stream) -> Result<bool> {
        if stream.sent == self.taken.len() && stream.sent < IN_FLIGHT_MAX {
            self.taken.extend(self.queue.take(!self.taken.iter().any(|item| matches!(item, Item::Batch(_)))));
        }
        let request = match self.taken.get_mut(stream.sent) {
            None => return Ok(false),
            Some(Item::Chunk(chunk)) => Request::Chunk(chunk.clone()),
            Some(Item::Batch(batch)) if batch.end() <= stream.stored => {
                // Only what this process sent before a break has a place to report.
                let ours = |at: &&wire::Placement| {
                    (at.first, at.count) == (batch.contents.first, batch.contents.count)
                };
                let seq = stream.placements.iter().find(ours).filter(|_| batch.was_sent).map(|at| at.seq);
                self.settle(stream.sent, seq);
                return Ok(true);
            }
            Some(Item::Batch(batch)) => {
                if batch.contents.first < stream.stored {
                    batch.trim(stream.stored)?;
                }
                batch.was_sent = true;
                Request::Append(stream.seal(batch, &self.client.identity, self.run, self.key_per_message)?)
            }
        };
        send(&stream.requests, request);
        stream.sent += 1;
        Ok(true)
    }

    fn settle(&mut self, position: usize, seq: Option<u64>) {
        let Some(item) = self.taken.remove(position) else { return };
        let mut placed = None;
        if let Item::Batch(batch) = &item {
            self.unacknowledged = batch.end();
            placed = seq.map(|seq| Placed { first: batch.contents.first, seq });
        }
        self.queue.settle(item, Ok(placed));
    }
}

impl Drop for Driver {
    /// Nobody may be left waiting if the runtime drops the task.
    fn drop(&mut self) {
        self.queue.fail(self.taken.drain(..), error!(Failed, "the publisher has stopped"));
    }
}

impl Stream {
    fn seal(
        &mut self,
        batch: &Batch,
        identity: &Identity,
        run: Token,
        single_use: bool,
    ) -> Result<wire::Append> {
        if is_expired(&self.topic) {
            // A new stream finds out whether the authority has confirmed the epoch since.
            return Err(error!(Unavailable, "the epoch has expired"));
        }
        let mut append = wire::Append::default();
        let usable =
            |(sealer, drawn): &(Sealer, Duration)| !sealer.is_spent() && now().abs_diff(*drawn) < KEY_AGE_MAX;
        let (mut sealer, drawn) = match self.key.take().filter(usable) {
            Some(key) => key,
            None => {
                let DataKey { record, capsule, sealer } =
                    DataKey::draw(identity, &self.topic, &self.wrapper, run)?;
                (append.key_record, append.capsule) = (record, capsule);
                (sealer, now())
            }
        };
        append.batch = sealer.seal(batch.contents, batch.writer.bytes());
        self.key = (!single_use).then_some((sealer, drawn));
        Ok(append)
    }
}

fn is_expired(topic: &Topic) -> bool {
    topic.expires_s().is_some_and(|expires_s| now().as_secs() > expires_s)
}

fn send(requests: &mpsc::UnboundedSender<PublishRequest>, request: Request) {
    // If the stream has ended, its replies say why.
    drop(requests.send(PublishRequest { request: Some(request) }));
}

async fn receive(replies: &mut Streaming<PublishReply>) -> Result<Reply> {
    let reply = replies.message().await.map_err(from_status)?;
    reply.ok_or_else(|| error!(Unavailable, "the broker closed the stream"))?.reply.ok_or_else(out_of_turn)
}

fn out_of_turn() -> Error {
    error!(Tampered, "the broker answered out of turn")
}
