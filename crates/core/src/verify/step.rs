//! What the keyless verifier makes of one item of a stream.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use veilbus_envelope::{
    Result, error,
    key_record::VerifiedKeyRecord,
    link::{Passage, Provenance},
    statement::ChainId,
    topic::Topic,
};
use veilbus_wire as wire;

/// What the receiver of a stream has to do about an item.
pub enum Step {
    /// The item was a window, which is kept for its batch, or concerns no message that is wanted.
    Nothing,
    /// Accept and store the statement, and then pass on the topic's new provenance.
    Statement {
        chain: ChainId,
        statement: Bytes,
    },
    /// The keys of the links over which the next key records came.
    Passage(Passage),
    /// The signed key of an epoch, with which a reader checks its deliveries. A replica gets none.
    EpochKey(Bytes),
    /// A receiving key. A replica gets none.
    ReaderKey(Bytes),
    /// Verify the key record, and add the outcome to the stream's keys.
    Key(UncheckedKey),
    Absent(Absent),
    /// A batch came again whose messages are all accounted for. For a replica that is an error instead.
    Replayed(Range<u64>),
    /// Report what is `missing` before the batch, and then check the batch.
    Batch {
        missing: Option<Absent>,
        batch: PlacedBatch,
    },
}

/// Wanted messages that the stream will not bring. There is at least one.
#[derive(Debug, PartialEq, Eq)]
pub struct Absent {
    pub seqs: Range<u64>,
    pub why: Why,
}

/// The sender's excuse for absent messages, judged by what the authorities have signed.
#[derive(Debug, PartialEq, Eq)]
pub enum Why {
    /// The receiver's grant or link does not cover every message, so it may not cover these.
    Withheld,
    /// The topic has had retention, which may have removed them.
    Expired,
    /// The authority has signed that a restore lost them.
    Lost,
    /// The sender withholds them, but the receiver is entitled to every message.
    FalselyWithheld,
    /// The sender says that they expired, but the topic never had retention.
    FalselyExpired,
    /// The sender passed over them without a word.
    Missing,
    /// The sender says that its own checks failed on them, for this cause.
    Damaged(String),
}

/// A batch that has a place among the wanted messages. Its contents are still to be checked.
pub struct PlacedBatch {
    /// All the messages that the sender says that it holds, in the receiver's numbers.
    pub seqs: Range<u64>,
    /// The sequence numbers of the batch that are wanted. There is at least one.
    pub wanted: Range<u64>,
    pub wire: wire::Batch,
}

/// A key record and its capsule as they came. Verifying them is costly, and can be done on another thread.
pub struct UncheckedKey {
    pub record: Bytes,
    pub capsule: Bytes,
    topic: Arc<Topic>,
    origin: Arc<Topic>,
}

impl Why {
    /// Judges a sender's word that messages have expired.
    pub fn expiry(provenance: &Provenance) -> Self {
        if provenance.ever_had_retention { Self::Expired } else { Self::FalselyExpired }
    }
}

impl UncheckedKey {
    pub(super) fn new(key: wire::Key, provenance: &Provenance) -> Self {
        Self {
            record: key.record,
            capsule: key.capsule,
            topic: provenance.topic.clone(),
            origin: provenance.origin.clone(),
        }
    }

    /// Checks that the record was signed by someone who could publish in its epoch.
    pub fn verify(&self) -> Result<VerifiedKeyRecord> {
        VerifiedKeyRecord::new(&self.origin, &self.record, &self.capsule)
    }

    /// Also checks the capsule, as far as a replica can. Only a reader can tell whether a capsule that a link has
    /// re-encrypted holds the key that was signed, so of that one only the form is checked.
    pub fn verify_with_capsule(&self) -> Result<VerifiedKeyRecord> {
        let record = self.verify()?;
        let is_sound = match self.topic.path().len() {
            0 => record.covers(&self.capsule),
            links => record.lock().is_forwarded(&self.capsule, links)?,
        };
        if is_sound { Ok(record) } else { Err(error!(Tampered: Altered, "the capsule was altered")) }
    }
}
