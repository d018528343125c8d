//! A publisher whose queued messages are all accounted for: each is stored, or Python has had an exception about
//! it, or it is reported as lost.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    io::AsyncRead,
    sync::{oneshot, watch},
    time::sleep,
};
use veilbus_client::{self as sdk, Labels, Result};

use crate::{
    engine::Engine,
    exit::{Hold, say},
};

/// An end that takes longer than this says what it is waiting for.
const QUIET_TIME: Duration = Duration::from_secs(2);

pub struct Outbox {
    engine: &'static Engine,
    publisher: Arc<sdk::Publisher>,
    counts: watch::Sender<Counts>,
    /// Dropping this tells the [`Keeper`] that no more will be queued.
    _open: oneshot::Sender<()>,
}

#[derive(Clone)]
pub struct Receipt {
    receipt: sdk::Receipt,
    counts: watch::Sender<Counts>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    queued: u64,
    /// How many had been queued when Python was last given the publisher's failure.
    disclosed: u64,
}

/// The task that outlives an [`Outbox`], and holds up the end of the process.
struct Keeper {
    topic: String,
    publisher: Arc<sdk::Publisher>,
    counts: watch::Receiver<Counts>,
    hold: Hold,
}

impl Outbox {
    pub fn new(engine: &'static Engine, topic: String, publisher: sdk::Publisher) -> Self {
        let publisher = Arc::new(publisher);
        let counts = watch::Sender::default();
        let (open, closed) = oneshot::channel();
        let keeper = Keeper {
            topic,
            publisher: publisher.clone(),
            counts: counts.subscribe(),
            hold: engine.ending.hold(),
        };
        engine.runtime.spawn(keeper.run(closed));
        Self { engine, publisher, counts, _open: open }
    }

    pub async fn send(&self, payload: &[u8], labels: &Labels) -> Result<Receipt> {
        self.count(self.publisher.send(payload, labels).await, labels).await
    }

    pub async fn send_stream(&self, source: impl AsyncRead + Unpin, labels: &Labels) -> Result<Receipt> {
        self.count(self.publisher.send_stream(source, labels).await, labels).await
    }

    pub async fn flush(&self) -> Result<()> {
        self.publisher.flush().await.inspect_err(|_| disclose(&self.counts))
    }

    async fn count(&self, sent: Result<sdk::Receipt>, labels: &Labels) -> Result<Receipt> {
        // Wrong labels say nothing about the messages before.
        if sent.is_err() && self.publisher.check(labels).is_ok() {
            disclose(&self.counts);
        }
        let receipt = Receipt { receipt: sent?, counts: self.counts.clone() };
        self.counts.send_modify(|counts| counts.queued += 1);
        self.engine.ending.stall_if_begun().await;
        Ok(receipt)
    }
}

impl Receipt {
    pub async fn stored(&self) -> Result<Option<u64>> {
        self.receipt.stored().await.inspect_err(|_| disclose(&self.counts))
    }
}

fn disclose(counts: &watch::Sender<Counts>) {
    counts.send_modify(|counts| counts.disclosed = counts.queued);
}

impl Keeper {
    async fn run(mut self, closed: oneshot::Receiver<()>) {
        tokio::select! {
            _ = closed => {}
            () = self.hold.until_ending() => {}
        }
        if self.is_disclosed() {
            return;
        }
        let Err(failure) = self.flush().await else { return };
        // The program may yet learn of the failure from a receipt.
        tokio::select! {
            () = async { while self.counts.changed().await.is_ok() {} } => {}
            () = self.hold.until_ending() => {}
        }
        if !self.is_disclosed() {
            let messages = self.unconfirmed();
            self.hold.report_loss(format_args!("{messages} may be lost: {failure}"));
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let publisher = self.publisher.clone();
        let mut flush = pin!(publisher.flush());
        let is_slow = async {
            self.hold.until_ending().await;
            sleep(QUIET_TIME).await;
        };
        tokio::select! {
            flushed = &mut flush => return flushed,
            () = is_slow => say(format_args!("waiting for the broker to store {}", self.unconfirmed())),
        }
        flush.await
    }

    fn is_disclosed(&self) -> bool {
        let Counts { queued, disclosed } = *self.counts.borrow();
        disclosed == queued
    }

    /// The messages that the broker has not acknowledged, in words.
    fn unconfirmed(&self) -> String {
        let Counts { queued, disclosed } = *self.counts.borrow();
        match queued.saturating_sub(self.publisher.acknowledged().max(disclosed)) {
            1 => format!("1 message to {}", self.topic),
            count => format!("{count} messages to {}", self.topic),
        }
    }
}
