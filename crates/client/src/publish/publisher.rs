//! The application's side of publishing.

use std::{fmt, sync::Arc};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use veilbus_core::publish::RunOptions;
use veilbus_envelope::{Context, Error, Result, chunk::CHUNK_BYTES, random::SystemRng};
use veilbus_home::now;

use super::{
    driver,
    host::{Queue, wait},
    receipt::Receipt,
    recorder,
};
use crate::{client::Client, message::Labels};

/// How a [`Publisher`] behaves.
#[derive(Clone, Debug, Default)]
pub struct PublishOptions {
    pub(crate) run: RunOptions,
}

impl PublishOptions {
    /// A new run of messages, with a new data key each hour.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the run, which makes it idempotent: if an earlier publisher of this member stored n messages under
    /// the name, this one's first n are skipped. They must be the same, labels included. If they are not, sending
    /// the nth is [`Invalid`](crate::ErrorKind::Invalid), and nothing is stored. End with [`Publisher::finish`],
    /// which notices an input of fewer than n.
    ///
    /// Of two publishers that write under one name at a time, the second to write is fenced: it fails with
    /// `Invalid` too.
    ///
    /// The broker remembers a name while it retains the run's messages, and for 30 days at least.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.run.id = Some(id.into());
        self
    }

    /// Draws a data key for every message, at the cost of about 29 KB each.
    #[must_use]
    pub fn key_per_message(mut self, key_per_message: bool) -> Self {
        self.run.key_per_message = key_per_message;
        self
    }
}

impl Client {
    /// Starts a run of messages on a topic, once the broker has confirmed the grant.
    pub async fn publisher(&self, topic: &str, options: PublishOptions) -> Result<Publisher> {
        let queue = driver::start(self.clone(), topic.parse()?, &options.run).await?;
        Ok(Publisher { queue })
    }

    /// A publisher that writes its records to `out`. A message counts as stored once it is flushed there,
    /// and has no sequence number.
    ///
    /// It asks a broker for the current epoch at the start and once an hour. With none in reach it uses
    /// the key that the home has from [`Self::sync`] or from publishing.
    pub async fn sealer(
        &self,
        topic: &str,
        options: PublishOptions,
        out: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Publisher> {
        let queue = recorder::start(self.clone(), topic.parse()?, &options.run, out).await?;
        Ok(Publisher { queue })
    }
}

/// Publishes to one topic, in order, each message once.
///
/// When the broker is out of reach for the client's [timeout](Client::with_timeout), all queued messages fail, and
/// it is unknown whether they are stored. Their receipts say so, or else the next `send` or `flush` does. The
/// publisher then takes messages again. In a [named](PublishOptions::id) run, send the failed ones again first:
/// any that did arrive are skipped. After a failure of another kind, every `send` returns that failure.
///
/// End with [`Self::finish`] or [`Self::flush`], which return any failure. Without that, what is queued goes out in
/// the background, and dropping the runtime waits for it, as at the end of `#[tokio::main]`. A loss that no call has
/// returned is then written to standard error. [`std::process::exit`] waits for nothing.
pub struct Publisher {
    pub(super) queue: Arc<Queue>,
}

impl Publisher {
    /// Sends one message and waits until it is stored. See [`Receipt::stored`].
    pub async fn publish(&self, payload: &[u8], labels: &Labels) -> Result<Option<u64>> {
        self.send(payload, labels).await?.stored().await
    }

    /// Queues one message. This waits only while the queue is full, so it is the way to send many.
    pub async fn send(&self, payload: &[u8], labels: &Labels) -> Result<Receipt> {
        if payload.len() > CHUNK_BYTES {
            return Box::pin(self.send_stream(payload, labels)).await;
        }
        let mut draft = self.queue.prepare(payload, self.attributes(labels)?, &labels.sealed)?;
        wait(self.queue.changed(), || self.queue.poll_send(&mut draft, now())).await.map(Receipt)
    }

    /// Queues a message for each payload, in order, all with the same labels. For small payloads this is cheaper than
    /// [`Self::send`]. It gives no receipts, so follow it with [`Self::flush`] or [`Self::finish`].
    ///
    /// If it fails or is dropped, some of the first messages may have been queued, and [`Self::acknowledged`] counts
    /// those that are stored. Other callers' messages may come between these.
    pub async fn send_all(&self, payloads: &[impl AsRef<[u8]>], labels: &Labels) -> Result<()> {
        let attributes = self.attributes(labels)?;
        let mut rest = payloads;
        loop {
            let small_count = rest.iter().take_while(|payload| payload.as_ref().len() <= CHUNK_BYTES).count();
            let mut draft = self.queue.prepare_bulk(&rest[..small_count], attributes, &labels.sealed)?;
            while !draft.is_empty() {
                wait(self.queue.changed(), || self.queue.poll_send_group(&mut draft, now())).await?;
            }
            let Some((large, after)) = rest[small_count..].split_first() else { return Ok(()) };
            self.send(large.as_ref(), labels).await?;
            rest = after;
        }
    }

    /// Queues all that `source` yields as one message, in constant memory. Readers see the message once
    /// its last byte is stored; if `source` fails, they never do.
    pub async fn send_stream(&self, mut source: impl AsyncRead + Unpin, labels: &Labels) -> Result<Receipt> {
        let mut draft = self.queue.prepare_large(self.attributes(labels)?, &labels.sealed)?;
        // One byte more than a chunk tells a payload that fits a batch from one that does not.
        let mut buffer = vec![0; CHUNK_BYTES + 1];
        let mut length = fill(&mut source, &mut buffer).await?;
        if length <= CHUNK_BYTES {
            return self.send(&buffer[..length], labels).await;
        }
        loop {
            let piece = &buffer[..length.min(CHUNK_BYTES)];
            wait(self.queue.changed(), || self.queue.poll_chunk(&mut draft, piece, &mut SystemRng)).await?;
            if length <= CHUNK_BYTES {
                break;
            }
            buffer[0] = buffer[CHUNK_BYTES];
            length = 1 + fill(&mut source, &mut buffer[1..]).await?;
        }
        wait(self.queue.changed(), || self.queue.poll_send_large(&mut draft, now())).await.map(Receipt)
    }

    /// Waits until every message queued so far is stored. It also fails if a time-out has taken earlier messages,
    /// and no call has reported them.
    pub async fn flush(&self) -> Result<()> {
        let flush = self.queue.flush();
        wait(self.queue.changed(), || self.queue.poll_flush(&flush)).await
    }

    /// [`Self::flush`], at the end of the input. A [named](PublishOptions::id) run that was given fewer messages
    /// than are stored under its name is [`Invalid`](crate::ErrorKind::Invalid), since they could not be compared.
    pub async fn finish(&self) -> Result<()> {
        let flushed = self.flush().await;
        let compared = self.queue.end_input();
        flushed.and(compared)
    }

    /// How many messages are known to be stored. Up to a first failure, they are the first that were sent. In
    /// a [named](PublishOptions::id) run this starts at the number that earlier publishers stored.
    pub fn acknowledged(&self) -> u64 {
        self.queue.acknowledged()
    }

    /// How many messages are queued, have failed without a call reporting it, or were skipped in
    /// a [named](PublishOptions::id) run and are not compared yet.
    pub fn unconfirmed(&self) -> u64 {
        self.queue.unconfirmed()
    }

    /// Waits for a time-out, or for the failure that ends this publisher, such as its revocation, even while it is
    /// idle. After an outage or an epoch change, an idle publisher has no stream, and hears nothing until it next
    /// sends.
    pub async fn failed(&self) -> Error {
        let watch = self.queue.watch_failures();
        wait(self.queue.failed(), || self.queue.poll_failure(&watch)).await
    }

    /// Refuses labels that [`Self::send`] would, such as attributes that the topic does not have.
    pub fn check(&self, labels: &Labels) -> Result<()> {
        labels.sealed.checked_bytes()?;
        self.attributes(labels)?;
        Ok(())
    }

    fn attributes(&self, labels: &Labels) -> Result<Option<u64>> {
        self.queue.attributes(labels.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }
}

/// Reads until the buffer is full or the source has ended, and returns how many bytes that was.
async fn fill(source: &mut (impl AsyncRead + Unpin), buffer: &mut [u8]) -> Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match source.read(&mut buffer[length..]).await.context("cannot read the payload")? {
            0 => break,
            read => length += read,
        }
    }
    Ok(length)
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Publisher({})", self.queue.topic())
    }
}
