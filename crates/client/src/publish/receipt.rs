//! What became of queued messages.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::SetOnce;
use veilbus_envelope::{Error, Result};

#[cfg(doc)]
use super::PublishOptions;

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
    /// How many of them no call has reported.
    untold: AtomicU64,
}

impl Loss {
    pub fn new(cause: Error, messages: u64) -> Self {
        Self { cause, untold: AtomicU64::new(messages) }
    }

    pub fn untold(&self) -> u64 {
        self.untold.load(Ordering::Relaxed)
    }

    /// The error that reports all the messages.
    pub fn tell_all(&self) -> Error {
        unknown_outcome(self.untold.swap(0, Ordering::Relaxed), &self.cause)
    }

    fn tell_one(&self) -> Error {
        let one_fewer = |untold: u64| untold.checked_sub(1);
        let _ = self.untold.try_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer);
        unknown_outcome(1, &self.cause)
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
        let placed = outcome.wait().await.as_ref().map_err(|loss| loss.tell_one())?;
        Ok(placed.and_then(|placed| placed.seq.checked_add(self.number.checked_sub(placed.first)?)))
    }
}
