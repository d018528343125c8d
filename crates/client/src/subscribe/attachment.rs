//! Checking that a subscription works. A stream that has nothing to deliver looks just like one that is dead.

use tokio::sync::watch;
use veilbus_envelope::Name;
use veilbus_transport::{Connection, Traffic};

use crate::topics::{log_of, trouble_of};

/// Follows one subscription from stream to stream.
pub struct Attachment {
    pub(super) topic: Name,
    /// This is `None` between streams.
    pub(super) attached: watch::Receiver<Option<Attached>>,
    pub(super) traffic: Traffic,
}

/// A stream that has begun.
#[derive(Clone)]
pub(super) struct Attached {
    pub connection: Connection,
    pub first_epoch: u64,
}

/// What the broker of an attached subscription says about the log.
pub struct Probe {
    /// The epoch in which the stream's topic was made.
    pub first_epoch: u64,
    /// The sequence number of the next message to be stored.
    pub end_seq: u64,
    /// See [`TopicStatus::trouble`](crate::TopicStatus::trouble).
    pub trouble: Option<String>,
}

impl Attachment {
    /// Asks about the log over the stream's own connection. Returns `None` if there is no stream, if it breaks
    /// meanwhile, or if the call fails. A connection that stays silent is hung up, and the subscription makes another.
    pub async fn probe(&mut self) -> Option<Probe> {
        let Attached { connection, first_epoch } = self.attached.borrow_and_update().clone()?;
        let _awaiting = self.traffic.awaiting();
        let log = tokio::select! {
            log = log_of(&connection, &self.topic) => log.ok()?,
            _ = self.attached.changed() => return None,
        };
        Some(Probe { first_epoch, end_seq: log.end_seq, trouble: trouble_of(&log) })
    }

    /// Returns once a stream has begun or broken since the last probe.
    pub async fn changed(&mut self) {
        if self.attached.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
