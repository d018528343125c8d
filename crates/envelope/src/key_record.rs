//! Key records: a publisher's signed word that a capsule holds its data key.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Name, Result, Token,
    batch::{Opener, Sealer},
    codec::{self, Kind, Object},
    digest::derive,
    error,
    identity::Identity,
    lock::{Lock, Unwrapper, Wrapper},
    random::{self, Secret},
    signature::{KeyId, RecordSigner, RecordVerifier, Unverified, VerifyingKey},
    topic::Topic,
};

#[derive(Serialize, Deserialize)]
struct KeyRecord {
    context: Context,
    commitment: Digest,
}

impl Object for KeyRecord {
    const KIND: Kind = Kind::KeyRecord;
    const NOUN: &'static str = "key record";
}

/// All that a data key is bound to.
#[derive(Serialize, Deserialize)]
struct Context {
    zone: KeyId,
    topic: Name,
    epoch: u64,
    lock: Lock,
    publisher: VerifyingKey,
    /// The publisher process whose message numbers the batches carry.
    run: Token,
    batch_signer: [u8; 32],
    capsule: Digest,
}

impl Context {
    /// The commitment to a data key, and the start of its chain of batch keys.
    fn bind(&self, data_key: &[u8; 32]) -> (Digest, Secret) {
        let mut context = Vec::new();
        codec::append(self, &mut context);
        let parts: [&[u8]; 2] = [data_key, &context];
        (Digest::of("veilbus 1 commitment", &parts), derive("veilbus 1 chain start", &parts))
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
    pub fn draw(publisher: &Identity, topic: &Topic, wrapper: &Wrapper, run: Token) -> Result<Self> {
        let (data_key, signer) = (random::secret(), RecordSigner::generate());
        let capsule = wrapper.wrap(&data_key)?;
        let context = Context {
            zone: topic.zone,
            topic: topic.name.clone(),
            epoch: wrapper.epoch,
            lock: topic.lock()?.clone(),
            publisher: publisher.signing_key().public().clone(),
            run,
            batch_signer: signer.public(),
            capsule: capsule_digest(&capsule),
        };
        let (commitment, chain) = context.bind(&data_key);
        let record = publisher.signing_key().sign(&KeyRecord { context, commitment });
        let id = Unverified::<KeyRecord>::parse(&record)?.digest.token();
        Ok(Self { record, capsule, sealer: Sealer::new(id, chain, signer) })
    }
}

/// A key record that was signed by someone who was allowed to publish on this topic in its epoch.
pub struct VerifiedKeyRecord {
    pub id: Token,
    pub epoch: u64,
    pub run: Token,
    pub publisher: KeyId,
    pub publisher_name: Name,
    record: KeyRecord,
}

impl VerifiedKeyRecord {
    pub fn new(topic: &Topic, bytes: &[u8]) -> Result<Self> {
        let signed = Unverified::<KeyRecord>::parse(bytes)?;
        let context = &signed.claim.context;
        signed.check(&context.publisher)?;
        if (context.zone, &context.topic, &context.lock) != (topic.zone, &topic.name, topic.lock()?) {
            return Err(error!(Tampered, "the key record belongs to another topic or zone"));
        }
        let (publisher, epoch) = (context.publisher.id(), context.epoch);
        topic.epoch_id(epoch)?;
        let Some(name) = topic.publisher_in(&publisher, epoch) else {
            return Err(error!(
                Tampered,
                "the key record is forged: its signer could not publish in epoch {epoch}"
            ));
        };
        let (id, run) = (signed.digest.token(), context.run);
        Ok(Self { id, epoch, run, publisher, publisher_name: name.clone(), record: signed.claim })
    }

    /// Whether this is the capsule that the publisher signed. Readers get it re-encrypted and cannot tell.
    pub fn covers(&self, capsule: &[u8]) -> bool {
        self.record.context.capsule == capsule_digest(capsule)
    }

    /// Unwraps the data key and compares it with the commitment. `None` is a strike.
    pub fn open(&self, key: &Unwrapper, capsule: &[u8]) -> Option<Opener> {
        let verifier = RecordVerifier::new(&self.record.context.batch_signer).ok()?;
        let (commitment, chain) = self.record.context.bind(&*key.unwrap(capsule)?);
        verify_slices_are_equal(&commitment.0, &self.record.commitment.0).ok()?;
        Some(Opener::new(chain, verifier))
    }
}
