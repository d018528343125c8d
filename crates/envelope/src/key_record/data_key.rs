//! The publisher's end: drawing a data key, and signing its record.

use bytes::Bytes;

use super::format::{Claim, Context, FullRecord, ShortRecord, TwoLayerRecord};
use crate::{
    Result, Token,
    batch::Sealer,
    codec,
    identity::Identity,
    lock::{Secrets, Wrapped, Wrapper},
    random::Random,
    seal::KemCiphertext,
    signature::RecordSigner,
    topic::Topic,
};

/// A new data key: what goes to the broker, and the sealer that stays in the publisher's memory.
pub struct DataKey {
    pub record: Bytes,
    pub capsule: Bytes,
    pub sealer: Sealer,
}

/// A data key that has been wrapped, and whose record is still to be signed.
pub struct UnsignedKey {
    pub claim: Claim,
    pub attributes: Option<u64>,
    pub capsule: Vec<u8>,
    kem: Option<KemCiphertext>,
    secrets: Secrets,
    batch_signer: RecordSigner,
}

impl DataKey {
    pub fn draw(
        publisher: &Identity,
        topic: &Topic,
        wrapper: &Wrapper,
        run: Token,
        attributes: Option<u64>,
        rng: &mut Random,
    ) -> Result<Self> {
        UnsignedKey::draw(publisher, topic, wrapper, run, attributes, rng)?.sign(publisher, topic)
    }
}

impl UnsignedKey {
    pub fn draw(
        publisher: &Identity,
        topic: &Topic,
        wrapper: &Wrapper,
        run: Token,
        attributes: Option<u64>,
        rng: &mut Random,
    ) -> Result<Self> {
        let batch_signer = RecordSigner::generate(rng);
        let claim = Claim {
            topic: topic.name.clone(),
            epoch: wrapper.epoch,
            publisher: publisher.id(),
            run,
            batch_signer: batch_signer.public(),
        };
        let Wrapped { secrets, capsule, kem } = wrapper.draw(&claim.to_bytes(), attributes, rng)?;
        Ok(Self { claim, attributes, capsule, kem, secrets, batch_signer })
    }

    /// Signs that the capsule holds the key. Only a reader can find out whether it does.
    pub fn sign(self, publisher: &Identity, topic: &Topic) -> Result<DataKey> {
        let Self { claim, attributes, capsule, kem, secrets, batch_signer } = self;
        let context = Context { attributes, kem: kem.clone(), ..Context::new(claim, topic, &capsule)? };
        let (commitment, chain) = context.bind(&secrets);
        let digest = context.digest(&commitment);
        let key = publisher.signing_key();
        let record = match kem {
            Some(kem) => {
                let record = FullRecord { context, commitment, signer: key.public().clone() };
                key.sign(&TwoLayerRecord { record, attributes, kem })
            }
            None => {
                let mut record = codec::encode(&ShortRecord { claim: context.claim, commitment });
                key.sign_short(&digest, &mut record);
                record.into()
            }
        };
        Ok(DataKey {
            record,
            capsule: capsule.into(),
            sealer: Sealer::new(digest.prefix(), chain, batch_signer, topic.compression),
        })
    }
}
