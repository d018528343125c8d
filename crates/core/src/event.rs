//! What a reader's state machines tell the application.

use std::{fmt, ops::Range, sync::Arc};

use bytes::Bytes;
use veilbus_envelope::{
    Error, Name, Token,
    chunk::Manifest,
    entry::{Labels, SharedLabels},
    policy::Value,
    signature::KeyId,
};

use crate::window::Window;

/// What a reader has found, in the order of the log.
#[derive(Clone, Debug)]
pub enum Event {
    Message(Message),
    /// An aggregate topic has windows in place of messages.
    Window(Box<Window>),
    /// These messages were tampered with or damaged. For a fault that costs no message of its own, such as a gap in
    /// a publisher's run, `seqs` is empty and starts at the next message.
    Rejected {
        seqs: Range<u64>,
        cause: Error,
    },
    /// Retention removed these messages before they were read.
    Expired {
        seqs: Range<u64>,
    },
    /// These messages are older than the grant, or a link was not given them.
    NotGranted {
        seqs: Range<u64>,
    },
    /// A restore has skipped these numbers, and lost whichever messages had them. The authority has signed that.
    Lost {
        seqs: Range<u64>,
    },
    /// A publisher has stored these messages again after a restore. The reader is past their first copies.
    Repeated {
        seqs: Range<u64>,
    },
    /// The broker says that it holds this many bytes of a large message that is not finished.
    Incomplete {
        publisher: String,
        bytes: u64,
    },
}

/// A message whose publisher and contents have been verified. It points into its batch, so it is cheap to make and to
/// move.
#[derive(Clone)]
pub struct Message {
    pub(crate) batch: Arc<OpenBatch>,
    /// The message's place in the log, or in the sealed stream that it came in, from 1.
    pub seq: u64,
    /// Whether the message arrived after the epoch in which it was sealed had ended.
    pub is_late: bool,
    /// How long the message had been stored when it was sent to this reader, by the broker's word.
    pub age_s: u32,
}

/// The inside of a batch, which its messages share.
pub(crate) struct OpenBatch {
    pub origin: Arc<Origin>,
    pub first_seq: u64,
    /// The first message's number in its publisher's run.
    pub first_number: u64,
    /// The plaintext is empty if the batch's message is large.
    pub plaintext: Bytes,
    pub entries: Vec<Entry>,
    /// The payload of the batch's one message, if that is large.
    pub large: Option<Arc<LargePayload>>,
}

/// What is particular to one message of a batch.
pub(crate) struct Entry {
    pub time_us: u64,
    pub labels: SharedLabels,
    /// Where the payload lies in the plaintext.
    pub payload: Range<usize>,
}

/// What all the messages of one data key have in common.
pub struct Origin {
    pub topic: Name,
    /// The name of the publisher's zone.
    pub zone: String,
    pub publisher: Name,
    pub publisher_id: KeyId,
    /// The data key's epoch, in the publisher's zone.
    pub epoch: u64,
    /// The epoch of the key that opened it, in the reader's zone.
    pub reader_epoch: u64,
    /// A hash that stands for the publisher and its run together.
    pub run: Token,
    /// The signed attribute bits, on an attribute topic.
    pub attributes: Option<u64>,
    /// What those bits say.
    pub values: Vec<(String, Value)>,
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Inline(&'a [u8]),
    Large(&'a Arc<LargePayload>),
}

/// A payload that is still sealed in chunks, which the driver fetches and the manifest opens.
pub struct LargePayload {
    /// The manifest stays in its box, since moving it would leave a copy of its key behind.
    pub manifest: Box<Manifest>,
}

impl Event {
    /// The first sequence number that the event accounts for, if it has a place in the log.
    pub fn first_seq(&self) -> Option<u64> {
        match self {
            Self::Message(message) => Some(message.seq),
            Self::Window(window) => Some(window.seq),
            Self::Rejected { seqs, .. }
            | Self::Expired { seqs }
            | Self::NotGranted { seqs }
            | Self::Lost { seqs }
            | Self::Repeated { seqs } => Some(seqs.start),
            Self::Incomplete { .. } => None,
        }
    }
}

impl Message {
    #[inline]
    pub fn origin(&self) -> &Origin {
        &self.batch.origin
    }

    /// The message's number in its publisher's run.
    #[inline]
    pub fn number(&self) -> u64 {
        self.batch.first_number.wrapping_add(self.seq - self.batch.first_seq)
    }

    /// The publisher's clock, in microseconds since 1970.
    #[inline]
    pub fn time_us(&self) -> u64 {
        self.entry().time_us
    }

    #[inline]
    pub fn labels(&self) -> &Labels {
        &self.entry().labels
    }

    #[inline]
    pub fn payload(&self) -> Payload<'_> {
        match &self.batch.large {
            Some(large) => Payload::Large(large),
            None => Payload::Inline(&self.batch.plaintext[self.entry().payload.clone()]),
        }
    }

    /// The payload as a share of the batch's memory; `None` if the message is large.
    pub fn inline_bytes(&self) -> Option<Bytes> {
        self.batch.large.is_none().then(|| self.batch.plaintext.slice(self.entry().payload.clone()))
    }

    /// The size of the payload in bytes.
    #[inline]
    pub fn size(&self) -> u64 {
        match self.payload() {
            Payload::Inline(bytes) => bytes.len() as u64,
            Payload::Large(large) => large.manifest.size,
        }
    }

    #[inline]
    fn entry(&self) -> &Entry {
        &self.batch.entries[(self.seq - self.batch.first_seq) as usize]
    }
}

impl fmt::Debug for Message {
    /// Leaves out everything that was sealed.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin { topic, publisher, .. } = self.origin();
        write!(f, "Message({topic} {} from {publisher}, {} bytes)", self.seq, self.size())
    }
}
