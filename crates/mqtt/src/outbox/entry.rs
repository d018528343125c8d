//! One message in the outbox, and how its sender learns what became of it.

use std::{num::NonZeroU16, sync::Arc};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;
use veilbus_client::{Receipt, Result};
use veilbus_envelope::Token;

use crate::{clock::Ms, message::Outgoing, session::SessionId};

/// A message, and how far it has come. Its fields are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Obligation {
    pub message: Outgoing,
    pub accepted_ms: Ms,
    /// The session and the packet identifier of a QoS 2 message.
    pub sender: Option<(SessionId, NonZeroU16)>,
    /// Where it has been sent, or is about to be. It may then be stored, and only the broker knows.
    pub placement: Option<Placement>,
}

/// A message's number in a counted run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Placement {
    pub run: Token,
    pub number: u64,
}

/// What the gateway owes a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    /// QoS 0: it is dropped at a time-out.
    AtMostOnce,
    /// QoS 1: it is given up at a time-out, and its sender sends it again.
    AtLeastOnce,
    /// QoS 2: it waits for the broker however long, and is stored once.
    ExactlyOnce,
    /// A will, or a retained value at QoS 0. Nobody would send it again, so it is treated as if it had QoS 2.
    Unrepeatable,
}

/// The outcome of a message that has had to wait in the outbox.
#[derive(Clone, Default)]
pub struct Ticket(Arc<SetOnce<Result<()>>>);

/// A client's message that the gateway has taken.
#[derive(Clone)]
pub enum Published {
    Sent(Receipt),
    Queued(Ticket),
    Stored,
}

impl Duty {
    /// Whether its sender is sent an acknowledgement, which can tell of a failure.
    pub fn is_answered(self) -> bool {
        matches!(self, Self::AtLeastOnce | Self::ExactlyOnce)
    }

    pub fn outlasts_time_outs(self) -> bool {
        matches!(self, Self::ExactlyOnce | Self::Unrepeatable)
    }
}

impl Ticket {
    pub(super) fn settle(&self, outcome: Result<()>) {
        drop(self.0.set(outcome));
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.0.get(), Some(Err(_)))
    }
}

impl Published {
    /// Waits until the broker has the message.
    pub async fn stored(&self) -> Result<()> {
        match self {
            Self::Sent(receipt) => receipt.stored().await.map(drop),
            Self::Queued(ticket) => ticket.0.wait().await.clone(),
            Self::Stored => Ok(()),
        }
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        match self {
            Self::Queued(ticket) => ticket.0.get().cloned(),
            _ => self.stored().now_or_never(),
        }
    }
}
