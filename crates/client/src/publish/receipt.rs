//! What became of queued messages.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use tokio::sync::SetOnce;
use veilbus_envelope::{Error, Name, Result};
use veilbus_home::lock;

#[cfg(doc)]
use super::PublishOptions;
use super::shutdown::announce;

/// Set once for each batch; `None` means stored at a place that is not known.
pub type Outcome = Arc<SetOnce<Result<Option<Placed>, Arc<Loss>>>>;

/// The run's message `first` has this sequence number, and the rest of its batch follows it.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub first: u64,
    pub seq: u64,
}

/// A failure that took queued messages with it. The broker may or may not have them.
#[derive(Debug)]
pub struct Loss {
    pub cause: Error,
    untold: Arc<Untold>,
    /// The numbers of the messages that their receipts have reported. A receipt can be awaited more than once.
    told: Mutex<HashSet<u64>>,
}

/// The lost messages that no call has reported. If any are left when no call can any more, they are announced.
#[derive(Debug)]
struct Untold {
    count: AtomicU64,
    topic: Name,
    cause: Error,
    is_announced: AtomicBool,
}

impl Loss {
    /// What is untold of an `earlier` loss is counted together with this one, so that either can report it.
    pub fn new(topic: &Name, cause: Error, messages: u64, earlier: Option<&Self>) -> Self {
        let untold = match earlier.filter(|earlier| earlier.untold() > 0) {
            Some(earlier) => earlier.untold.clone(),
            None => Arc::new(Untold {
                count: AtomicU64::new(0),
                topic: topic.clone(),
                cause: cause.clone(),
                is_announced: AtomicBool::new(false),
            }),
        };
        untold.count.fetch_add(messages, Ordering::Relaxed);
        Self { cause, untold, told: Mutex::default() }
    }

    pub fn untold(&self) -> u64 {
        self.untold.count.load(Ordering::Relaxed)
    }

    /// The error that reports all the messages.
    pub fn tell_all(&self) -> Error {
        unknown_outcome(self.untold.count.swap(0, Ordering::Relaxed), &self.cause)
    }

    /// Writes what is untold to standard error, once.
    pub fn announce(&self) {
        self.untold.announce();
    }

    fn tell_one(&self, number: u64) -> Error {
        if lock(&self.told).insert(number) {
            let one_fewer = |untold: u64| untold.checked_sub(1);
            let _ = self.untold.count.try_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer);
        }
        unknown_outcome(1, &self.cause)
    }
}

impl Untold {
    fn announce(&self) {
        let count = self.count.load(Ordering::Relaxed);
        if count > 0 && !self.is_announced.swap(true, Ordering::Relaxed) {
            announce(&self.topic, &unknown_outcome(count, &self.cause));
        }
    }
}

impl Drop for Untold {
    fn drop(&mut self) {
        self.announce();
    }
}

fn unknown_outcome(messages: u64, cause: &Error) -> Error {
    match messages {
        0 => cause.clone(),
        1 => cause.clone().during("1 message is unconfirmed, and it is unknown whether it is stored"),
        _ => cause.clone().during(format_args!(
            "{messages} messages are unconfirmed, and it is unknown whether they are stored"
        )),
    }
}

/// The fate of one queued message.
#[derive(Clone, Debug)]
pub struct Receipt {
    /// `None` for a message that was skipped.
    outcome: Option<Outcome>,
    number: u64,
}

impl Receipt {
    pub(super) fn new(outcome: Outcome, number: u64) -> Self {
        Self { outcome: Some(outcome), number }
    }

    pub(super) fn skipped() -> Self {
        Self { outcome: None, number: 0 }
    }

    /// Waits until the message is stored, and gives its sequence number.
    ///
    /// The number is `None` for a message that was skipped under a [`PublishOptions::id`], and for one that
    /// retention removed before its acknowledgement got through. After an error the message may or may not be
    /// stored.
    pub async fn stored(&self) -> Result<Option<u64>> {
        let Some(outcome) = &self.outcome else { return Ok(None) };
        let placed = outcome.wait().await.as_ref().map_err(|loss| loss.tell_one(self.number))?;
        Ok(placed.and_then(|placed| placed.seq.checked_add(self.number.checked_sub(placed.first)?)))
    }
}
