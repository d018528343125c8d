//! Events as applications see them.

use std::ops::Range;

use veilbus_core::{Event as Verified, Window};
use veilbus_envelope::Error;

use crate::message::{ChunkSource, Message};

/// What a subscription has found, in the order of the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A verified message.
    Message(Message),
    /// On an aggregate topic, in place of messages.
    Window(Box<Window>),
    /// Tampering or damage. The subscription goes on after it.
    Rejected {
        /// The messages that are not delivered. For a gap in a publisher's run it is empty, and starts
        /// at the message after the gap.
        seqs: Range<u64>,
        /// What was wrong.
        cause: Error,
    },
    /// Retention removed messages before they were read.
    Expired {
        /// The messages that are lost.
        seqs: Range<u64>,
    },
    /// Messages were asked for that are older than the grant, or that a link was not given.
    NotGranted {
        /// The messages that are left out.
        seqs: Range<u64>,
    },
    /// The broker was restored from a backup, and the authority has signed that its log goes on at `seqs.end`.
    Lost {
        /// The numbers that were skipped. Any message that had one is lost; most never stood for a message.
        seqs: Range<u64>,
    },
    /// After a restore, a publisher has stored messages again whose first copies this subscription is past.
    Repeated {
        /// The second copies, which are not delivered.
        seqs: Range<u64>,
    },
    /// The broker says that it holds the beginning of a large message. It is delivered if it is finished.
    Incomplete {
        /// Who is sending it, or was.
        publisher: String,
        /// How much has arrived.
        bytes: u64,
    },
}

impl Event {
    /// The first sequence number that the event accounts for, if it has a place in the log.
    pub fn first_seq(&self) -> Option<u64> {
        match self {
            Self::Message(message) => Some(message.seq()),
            Self::Window(window) => Some(window.seq),
            Self::Rejected { seqs, .. }
            | Self::Expired { seqs }
            | Self::NotGranted { seqs }
            | Self::Lost { seqs }
            | Self::Repeated { seqs } => Some(seqs.start),
            Self::Incomplete { .. } => None,
        }
    }

    /// `chunks` says where the payload is to be had, and is called only for a large message.
    #[inline]
    pub(crate) fn new(event: Verified, chunks: impl FnOnce() -> ChunkSource) -> Self {
        match event {
            Verified::Message(message) => Self::Message(Message::new(message, chunks)),
            Verified::Window(window) => Self::Window(window),
            Verified::Rejected { seqs, cause } => Self::Rejected { seqs, cause },
            Verified::Expired { seqs } => Self::Expired { seqs },
            Verified::NotGranted { seqs } => Self::NotGranted { seqs },
            Verified::Lost { seqs } => Self::Lost { seqs },
            Verified::Repeated { seqs } => Self::Repeated { seqs },
            Verified::Incomplete { publisher, bytes } => Self::Incomplete { publisher, bytes },
        }
    }
}
