//! Reading a topic's log in slices of a bounded size, each of which accounts for every number in it.

use std::{fmt, ops::Range};

use veilbus_client::{Client, Error, Event, Message, Result, Start, SubscribeOptions, Subscription};

const SLICE_MESSAGES_MAX: usize = 1024;
const SLICE_BYTES: u64 = 256 << 10;

/// One subscription of a gateway.
pub struct LogReader {
    subscription: Subscription,
    /// The first number that no slice has covered.
    next_seq: u64,
}

/// Makes the messages that a gateway's clients get.
pub trait Convert: Send {
    type Message: Send;

    /// Gives `None` for a message that no client is to get, and fails if a large payload cannot be had.
    fn convert(&mut self, message: &Message) -> impl Future<Output = Result<Option<Self::Message>>> + Send;
}

/// A stretch of a log.
pub struct Slice<M> {
    pub seqs: Range<u64>,
    /// The messages for clients, in order.
    pub messages: Vec<M>,
    pub gaps: Vec<Gap>,
}

/// Messages that cannot be had.
pub struct Gap {
    /// It is empty for a break in a publisher's run, and then starts at the message after the break.
    pub seqs: Range<u64>,
    pub cause: GapCause,
}

pub enum GapCause {
    Retention,
    Restore,
    /// The messages are older than the member's grant.
    Grant,
    Verification(Error),
}

impl LogReader {
    /// A reader of `seqs` that keeps no cursor.
    pub async fn of_range(client: &Client, topic: &str, seqs: Range<u64>) -> Result<Self> {
        let options = SubscribeOptions::new().start(Start::Seq(seqs.start)).stop_before(seqs.end);
        Self::open(client, topic, options, seqs.start).await
    }

    /// A reader that leaves out what comes before `first_seq`.
    pub(crate) async fn open(
        client: &Client,
        topic: &str,
        options: SubscribeOptions,
        first_seq: u64,
    ) -> Result<Self> {
        // The filter passes every message, and makes an aggregate topic refuse.
        let subscription = client.subscribe(topic, options.filter("#")).await?;
        Ok(Self { subscription, next_seq: first_seq })
    }

    pub(crate) fn subscription(&mut self) -> &mut Subscription {
        &mut self.subscription
    }

    pub(crate) fn skip_to(&mut self, seq: u64) {
        self.next_seq = seq;
    }

    /// Waits for the next slice. Dropping the future may lose it, so drop the reader too.
    pub async fn next<C: Convert>(&mut self, converter: &mut C) -> Result<Slice<C::Message>> {
        let first_seq = self.next_seq;
        let mut messages = Vec::new();
        let mut gaps = Vec::new();
        let mut bytes = 0;
        let mut add_gap = |seqs: Range<u64>, cause| {
            if seqs.end > first_seq || seqs.start >= first_seq {
                gaps.push(Gap { seqs: seqs.start.max(first_seq)..seqs.end, cause });
            }
        };
        self.subscription.wait_past(first_seq).await?;
        while messages.len() < SLICE_MESSAGES_MAX
            && bytes < SLICE_BYTES
            && let Some(event) = self.subscription.next_ready()
        {
            match event {
                Event::Message(message) if message.seq() >= first_seq => {
                    bytes += message.size();
                    match converter.convert(&message).await {
                        Ok(converted) => messages.extend(converted),
                        Err(cause) => {
                            add_gap(message.seq()..message.seq() + 1, GapCause::Verification(cause))
                        }
                    }
                }
                Event::Rejected { seqs, cause } => add_gap(seqs, GapCause::Verification(cause)),
                Event::Expired { seqs } => add_gap(seqs, GapCause::Retention),
                Event::Lost { seqs } => add_gap(seqs, GapCause::Restore),
                Event::NotGranted { seqs } => add_gap(seqs, GapCause::Grant),
                _ => {}
            }
        }
        self.next_seq = first_seq.max(self.subscription.position());
        Ok(Slice { seqs: first_seq..self.next_seq, messages, gaps })
    }
}

impl Gap {
    /// The part of the gap that lies within `seqs`, if any does.
    pub fn within(&self, seqs: Range<u64>) -> Option<Range<u64>> {
        let common = self.seqs.start.max(seqs.start)..self.seqs.end.min(seqs.end);
        (!common.is_empty() || seqs.contains(&self.seqs.start)).then_some(common)
    }
}

impl fmt::Display for GapCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retention => f.write_str("retention has removed them"),
            Self::Restore => f.write_str("the broker was restored"),
            Self::Grant => f.write_str("they are older than the member's grant"),
            Self::Verification(cause) => write!(f, "they failed their checks: {cause}"),
        }
    }
}
