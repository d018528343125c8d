//! Key records: a publisher's signed word that a capsule holds its data key.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Name, Result, Token,
    batch::{KeyTag, Opener, Sealer},
    codec::{self, Kind, Object},
    digest::derive,
    error,
    identity::Identity,
    lock::{Lock, Unwrapper, Wrapper},
    random::Secret,
    signature::{KeyId, RecordSigner, RecordVerifier, Unverified, VerifyingKey},
    topic::Topic,
};

/// What every key record spells out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub topic: Name,
    pub epoch: u64,
    pub publisher: KeyId,
    /// The publisher process whose message numbers the batches carry.
    pub run: Token,
    batch_signer: [u8; 32],
}

/// All that a data key is bound to.
#[derive(Serialize, Deserialize)]
struct Context {
    claim: Claim,
    zone: KeyId,
    lock: Lock,
    capsule: Digest,
    /// Those of an attribute topic, which its kind of record carries and its hashes cover.
    #[serde(skip)]
    attributes: Option<u64>,
}

/// Signed with ML-DSA-65 and Ed25519.
#[derive(Serialize, Deserialize)]
struct FullRecord {
    context: Context,
    commitment: Digest,
    signer: VerifyingKey,
}

impl Object for FullRecord {
    const KIND: Kind = Kind::KeyRecord;
    const NOUN: &'static str = "key record";
}

/// An attribute topic's.
#[derive(Serialize, Deserialize)]
struct AttributeRecord {
    record: FullRecord,
    attributes: u64,
}

impl Object for AttributeRecord {
    const KIND: Kind = Kind::AttributeKeyRecord;
    const NOUN: &'static str = "key record";
}

/// A compact topic's, signed with Ed25519 alone. The signature covers the whole context, of which a
/// reader knows the rest, since it gets the capsule as it was made.
#[derive(Serialize, Deserialize)]
struct ShortRecord {
    claim: Claim,
    commitment: Digest,
}

impl Object for ShortRecord {
    const KIND: Kind = Kind::ShortKeyRecord;
    const NOUN: &'static str = "key record";
}

impl Claim {
    /// Reads what a key record of any kind claims, without checking it.
    pub fn peek(record: &[u8]) -> Result<Self> {
        Ok(if Kind::ShortKeyRecord.marks(record) {
            codec::decode_prefix::<ShortRecord>(record)?.0.claim
        } else if Kind::AttributeKeyRecord.marks(record) {
            codec::decode_prefix::<AttributeRecord>(record)?.0.record.context.claim
        } else {
            codec::decode_prefix::<FullRecord>(record)?.0.context.claim
        })
    }
}

impl Context {
    fn new(claim: Claim, topic: &Topic, capsule: &[u8], attributes: Option<u64>) -> Result<Self> {
        let (lock, capsule) = (topic.lock()?.clone(), capsule_digest(capsule));
        Ok(Self { claim, zone: topic.zone, lock, capsule, attributes })
    }

    fn hash_with(&self, purpose: &'static str, value: &[u8; 32]) -> Secret {
        let mut context = Vec::new();
        codec::append(self, &mut context);
        self.attributes.inspect(|attributes| codec::append(attributes, &mut context));
        derive(purpose, &[value, &context])
    }

    /// The commitment to a data key, and the start of its chain of batch keys.
    fn bind(&self, data_key: &[u8; 32]) -> (Digest, Secret) {
        (
            Digest(*self.hash_with("veilbus 1 commitment", data_key)),
            self.hash_with("veilbus 1 chain start", data_key),
        )
    }

    /// The hash that stands for the record, and that a short one signs.
    fn digest(&self, commitment: &Digest) -> Digest {
        Digest(*self.hash_with("veilbus 1 key record", &commitment.0))
    }
}

impl FullRecord {
    /// Reads the topic's kind of record, and checks it against the key that it names itself.
    fn self_signed(topic: &Topic, bytes: &[u8]) -> Result<Self> {
        let Some(schema) = topic.schema() else {
            let signed = Unverified::<Self>::parse(bytes)?;
            return signed.check(&signed.claim.signer).map(|()| signed.claim);
        };
        let signed = Unverified::<AttributeRecord>::parse(bytes)?;
        signed.check(&signed.claim.record.signer)?;
        let AttributeRecord { mut record, attributes } = signed.claim;
        if schema.decode(attributes).is_none() {
            return Err(error!(Tampered, "the key record has attribute values that the topic does not"));
        }
        record.context.attributes = Some(attributes);
        Ok(record)
    }
}

fn capsule_digest(capsule: &[u8]) -> Digest {
    Digest::of("veilbus 1 capsule", &[capsule])
}

/// A new data key: what goes to the broker, and the sealer that stays in the publisher's memory.
pub struct DataKey {
    pub record: Bytes,
    pub capsule: Bytes,
    pub sealer: Sealer,
}

impl DataKey {
    pub fn draw(
        publisher: &Identity,
        topic: &Topic,
        wrapper: &Wrapper,
        run: Token,
        attributes: Option<u64>,
    ) -> Result<Self> {
        let (data_key, capsule) = wrapper.draw(attributes)?;
        Self::sign(publisher, topic, wrapper.epoch, run, attributes, &data_key, capsule)
    }

    /// Signs that `capsule` holds `data_key`. Only a reader can find out whether it does.
    pub fn sign(
        publisher: &Identity,
        topic: &Topic,
        epoch: u64,
        run: Token,
        attributes: Option<u64>,
        data_key: &Secret,
        capsule: Bytes,
    ) -> Result<Self> {
        let (key, signer) = (publisher.signing_key(), RecordSigner::generate());
        let claim = Claim {
            topic: topic.name.clone(),
            epoch,
            publisher: publisher.id(),
            run,
            batch_signer: signer.public(),
        };
        let context = Context::new(claim, topic, &capsule, attributes)?;
        let (commitment, chain) = context.bind(data_key);
        let digest = context.digest(&commitment);
        let record = if context.lock.is_compact() {
            let mut record = codec::encode(&ShortRecord { claim: context.claim, commitment });
            key.sign_short(&digest, &mut record);
            record.into()
        } else {
            let record = FullRecord { context, commitment, signer: key.public().clone() };
            match attributes {
                Some(attributes) => key.sign(&AttributeRecord { record, attributes }),
                None => key.sign(&record),
            }
        };
        Ok(Self { record, capsule, sealer: Sealer::new(digest.prefix(), chain, signer) })
    }
}

/// A key record that was signed by someone who was allowed to publish on this topic in its epoch.
pub struct VerifiedKeyRecord {
    pub tag: KeyTag,
    pub publisher_name: Name,
    context: Context,
    commitment: Digest,
}

impl VerifiedKeyRecord {
    /// `capsule` counts only on a compact topic; elsewhere see [`Self::covers`].
    pub fn new(topic: &Topic, record: &[u8], capsule: &[u8]) -> Result<Self> {
        let Claim { topic: name, epoch, publisher, .. } = Claim::peek(record)?;
        let elsewhere = || error!(Tampered, "the key record belongs to another topic or zone");
        if name != topic.name || topic.layout().is_some() {
            return Err(elsewhere());
        }
        topic.epoch_id(epoch)?;
        let forged =
            || error!(Tampered, "the key record is forged: its signer could not publish in epoch {epoch}");
        let tenure = topic.tenure(&publisher, epoch).ok_or_else(forged)?;
        let (context, commitment) = if topic.lock()?.is_compact() {
            let (ShortRecord { claim, commitment }, signature) = codec::decode_prefix(record)?;
            let context = Context::new(claim, topic, capsule, None)?;
            tenure.short_key.check(&context.digest(&commitment), signature)?;
            (context, commitment)
        } else {
            let FullRecord { context, commitment, signer } = FullRecord::self_signed(topic, record)?;
            if signer.id() != publisher {
                return Err(forged());
            }
            if (context.zone, &context.lock) != (topic.zone, topic.lock()?) {
                return Err(elsewhere());
            }
            (context, commitment)
        };
        Ok(Self {
            tag: context.digest(&commitment).prefix(),
            publisher_name: tenure.name.clone(),
            context,
            commitment,
        })
    }

    pub fn claim(&self) -> &Claim {
        &self.context.claim
    }

    /// The signed attributes, on a topic that has them.
    pub fn attributes(&self) -> Option<u64> {
        self.context.attributes
    }

    /// Whether this is the capsule that was signed, and of the right length. A re-encrypted one is not.
    pub fn covers(&self, capsule: &[u8]) -> bool {
        self.context.lock.capsule_bytes() == Ok(capsule.len())
            && self.context.capsule == capsule_digest(capsule)
    }

    /// Checks a batch's signature, which takes no secret.
    pub fn check_batch(&self, batch: &[u8]) -> Result<()> {
        RecordVerifier::new(&self.claim().batch_signer)?.check("batch", batch).map(drop)
    }

    /// Unwraps the data key and compares it with the commitment. `None` is a strike.
    pub fn open(&self, key: &Unwrapper, capsule: &[u8]) -> Option<Opener> {
        let verifier = RecordVerifier::new(&self.claim().batch_signer).ok()?;
        let (commitment, chain) = self.context.bind(&*key.unwrap(capsule)?);
        verify_slices_are_equal(&commitment.0, &self.commitment.0).ok()?;
        Some(Opener::new(chain, verifier))
    }
}
