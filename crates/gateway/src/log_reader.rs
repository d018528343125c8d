//! Reading a topic's log in slices of a bounded size, each of which accounts for every number in it.

use std::ops::Range;

use veilbus_client::{Client, Event, Message, Result, Start, SubscribeOptions, Subscription};

use crate::slice::{Gap, GapCause, Slice, Span};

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
        let mut spans = Vec::new();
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
                    span_of(&message).append_to(&mut spans);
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
        Ok(Slice { seqs: first_seq..self.next_seq, messages, spans, gaps })
    }
}

fn span_of(message: &Message) -> Span {
    let (run, first_number) = message.place_in_run();
    let epoch = message.sealing().epoch;
    Span { seqs: message.seq()..message.seq() + 1, run, epoch, first_number }
}
