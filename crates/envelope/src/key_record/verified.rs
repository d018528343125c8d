//! The end of a broker or a reader: checking a key record, and opening its data key.

use super::format::{Claim, Context, FullRecord, ShortRecord};
use crate::{
    Digest, Name, Result,
    batch::{KeyTag, Opener},
    codec, error,
    lock::{Lock, LockKind, Secrets, Signed, Unwrapper},
    primitives,
    signature::{KeyId, RecordVerifier},
    topic::Topic,
};

/// A key record that was signed by someone who was allowed to publish on this topic in its epoch.
pub struct VerifiedKeyRecord {
    pub tag: KeyTag,
    pub publisher_name: Name,
    /// The publisher's [scope](Topic::scope).
    scope: Option<KeyId>,
    context: Context,
    commitment: Digest,
    ever_had_compression: bool,
}

impl VerifiedKeyRecord {
    /// Checks a record against the topic's grants. `capsule` counts only on a compact topic; elsewhere see
    /// [`Self::covers`].
    pub fn new(topic: &Topic, record: &[u8], capsule: &[u8]) -> Result<Self> {
        let Claim { topic: name, epoch, publisher, .. } = Claim::peek(record)?;
        let elsewhere = || error!(Tampered: Altered, "the key record belongs to another topic or zone");
        if name != topic.name || topic.has_lock(LockKind::Aggregate) {
            return Err(elsewhere());
        }
        let lock = topic.lock_of(epoch)?;
        let forged = || error!(Tampered: Altered, "the key record is forged: its signer could not publish in epoch {epoch}");
        let tenure = topic.tenure(&publisher, epoch).ok_or_else(forged)?;
        let (context, commitment) = if lock.is_compact() {
            let (ShortRecord { claim, commitment }, signature) = codec::decode_prefix(record)?;
            let context = Context::new(claim, topic, capsule)?;
            tenure.short_key.check(&context.digest(&commitment), signature)?;
            (context, commitment)
        } else {
            let FullRecord { context, commitment, signer } = FullRecord::self_signed(lock, record)?;
            if signer.id() != publisher {
                return Err(forged());
            }
            if context.zone != topic.zone || context.lock != *lock {
                return Err(elsewhere());
            }
            (context, commitment)
        };
        Ok(Self {
            tag: context.digest(&commitment).prefix(),
            publisher_name: tenure.name.clone(),
            scope: topic.scope(&publisher),
            context,
            commitment,
            ever_had_compression: topic.ever_had_compression,
        })
    }

    pub fn claim(&self) -> &Claim {
        &self.context.claim
    }

    /// The lock of the record's epoch, in the publishers' zone.
    pub fn lock(&self) -> &Lock {
        &self.context.lock
    }

    /// The epoch and the scope of the key that the capsule was made for.
    pub fn source(&self) -> (u64, Option<KeyId>) {
        (self.claim().epoch, self.scope)
    }

    /// The signed attributes, on a topic that has them.
    pub fn attributes(&self) -> Option<u64> {
        self.context.attributes
    }

    /// Whether this is the capsule that was signed, and of the right length. A re-encrypted one is not.
    pub fn covers(&self, capsule: &[u8]) -> bool {
        self.context.lock.capsule_bytes() == Ok(capsule.len())
            && self.context.capsule == self.context.lock.capsule_digest(capsule)
    }

    /// Checks a batch's signature, which takes no secret.
    pub fn check_batch(&self, batch: &[u8]) -> Result<()> {
        RecordVerifier::new(&self.claim().batch_signer)?.check("batch", batch).map(drop)
    }

    /// Whether `key` is one that an honest broker could send for this record. That takes no secret, so a record
    /// that does not suit costs no strike.
    pub fn suits(&self, key: &Unwrapper) -> bool {
        key.source == self.lock().is_checked().then(|| self.source())
    }

    /// Unwraps the data key and compares it with the commitment. `None` is a strike.
    pub fn open(&self, key: &Unwrapper, capsule: &[u8]) -> Option<Opener> {
        let Context { claim, capsule: digest, kem, .. } = &self.context;
        let signed = Signed { claim: &claim.to_bytes(), digest, kem: kem.as_ref() };
        self.open_with(&key.unwrap(capsule, &signed)?)
    }

    pub(crate) fn open_with(&self, secrets: &Secrets) -> Option<Opener> {
        let verifier = RecordVerifier::new(&self.claim().batch_signer).ok()?;
        let (commitment, chain) = self.context.bind(secrets);
        if !primitives::is_equal(&commitment.0, &self.commitment.0) {
            return None;
        }
        Some(Opener::new(chain, verifier, self.ever_had_compression))
    }
}
