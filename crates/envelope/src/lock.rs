//! Locks: how a data key gets from a publisher to a reader.
//!
//! The authority keeps one secret for each epoch. From it come the topic's lattice key, each reader's
//! receiving key, and the seed that makes the broker's re-encryptions repeatable.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilbus_pre::{Ciphertext, Params, Prepared, PublicKey, ReKey, SecretKey};

use crate::{
    Digest, Error, Name, Result,
    codec::{Kind, Object},
    digest::derive,
    error,
    identity::{Card, Identity},
    random::{Secret, SystemRng},
    seal::Sealed,
    signature::{KeyId, SigningKey, Unverified, VerifyingKey},
    topic::Topic,
};

/// A topic's scheme, with its parameter set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lock {
    /// Proxy re-encryption.
    Delegated { params: Bytes },
}

impl Lock {
    pub fn delegated(params: &Params) -> Self {
        Self::Delegated { params: params.to_bytes().into() }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Delegated { .. } => "delegated",
        }
    }

    pub fn params(&self) -> Result<Params> {
        let Self::Delegated { params } = self;
        Params::from_bytes(params).map_err(malformed("parameter set"))
    }
}

fn malformed(noun: &'static str) -> impl Fn(veilbus_pre::Error) -> Error {
    move |cause| error!(Tampered, "the {noun} is unusable: {cause}")
}

/// A signed key, with the part of it that stays at the broker.
#[derive(Clone)]
pub struct Issued {
    /// An [`EpochKey`] or a [`ReaderKey`].
    pub signed: Bytes,
    /// The epoch's re-encryption seed, or the reader's re-encryption key. `signed` holds its hash.
    pub broker_part: Bytes,
}

/// The public key of one epoch, signed by the authority.
#[derive(Serialize, Deserialize)]
pub struct EpochKey {
    pub topic: Name,
    pub epoch: u64,
    epoch_id: Digest,
    public_key: Bytes,
    broker_part: Digest,
}

impl Object for EpochKey {
    const KIND: Kind = Kind::EpochKey;
    const NOUN: &'static str = "epoch key";
}

/// One reader's receiving key for one epoch: sealed to its card, and signed by the authority.
#[derive(Serialize, Deserialize)]
pub struct ReaderKey {
    pub topic: Name,
    pub epoch: u64,
    epoch_id: Digest,
    pub member: KeyId,
    pub serial: u64,
    seed: Sealed,
    broker_part: Digest,
}

impl Object for ReaderKey {
    const KIND: Kind = Kind::ReaderKey;
    const NOUN: &'static str = "reader key";
}

fn broker_part_digest(bytes: &[u8]) -> Digest {
    Digest::of("veilbus 1 broker part", &[bytes])
}

/// Checks that a key was issued for this topic's epoch, and not for its twin on a forked chain.
fn check_epoch(topic: &Topic, epoch: u64, epoch_id: &Digest) -> Result<()> {
    if topic.epoch_id(epoch)? == *epoch_id {
        Ok(())
    } else {
        Err(error!(
            Tampered,
            "a key from elsewhere was passed off as that of epoch {epoch} of {}", topic.name
        ))
    }
}

fn check_broker_part(signed: &Digest, bytes: &[u8]) -> Result<()> {
    if *signed == broker_part_digest(bytes) {
        Ok(())
    } else {
        Err(error!(Tampered, "the broker's part of a key is not the one that the authority signed"))
    }
}

impl EpochKey {
    /// Checks what a broker is handed to store.
    pub fn check(&self, topic: &Topic, broker_part: &[u8]) -> Result<()> {
        check_epoch(topic, self.epoch, &self.epoch_id)?;
        check_broker_part(&self.broker_part, broker_part)
    }

    fn public_key(&self, topic: &Topic) -> Result<PublicKey> {
        check_epoch(topic, self.epoch, &self.epoch_id)?;
        PublicKey::from_bytes(&topic.lock()?.params()?, &self.public_key).map_err(malformed("epoch key"))
    }
}

impl ReaderKey {
    /// Checks what a broker is handed to store.
    pub fn check(&self, topic: &Topic, broker_part: &[u8]) -> Result<()> {
        check_epoch(topic, self.epoch, &self.epoch_id)?;
        check_broker_part(&self.broker_part, broker_part)
    }
}

/// The authority's side: issues the keys of one epoch.
pub struct Issuer<'a> {
    topic: &'a Topic,
    epoch: u64,
    epoch_id: Digest,
    params: Params,
    secret: Secret,
    key: SecretKey,
}

impl<'a> Issuer<'a> {
    pub fn new(topic: &'a Topic, epoch: u64, secret: Secret) -> Result<Self> {
        let params = topic.lock()?.params()?;
        let key = SecretKey::from_seed(&params, &derive("veilbus 1 topic key", &[&*secret]));
        Ok(Self { topic, epoch, epoch_id: topic.epoch_id(epoch)?, params, secret, key })
    }

    pub fn epoch_key(&self, authority: &SigningKey) -> Issued {
        let seed = derive("veilbus 1 re-encryption seed", &[&*self.secret]);
        let key = EpochKey {
            topic: self.topic.name.clone(),
            epoch: self.epoch,
            epoch_id: self.epoch_id,
            public_key: self.key.public_key().to_bytes().into(),
            broker_part: broker_part_digest(&*seed),
        };
        Issued { signed: authority.sign(&key), broker_part: Bytes::from_owner(seed) }
    }

    pub fn reader_key(&self, authority: &SigningKey, card: &Card) -> Result<Issued> {
        let member = card.id();
        let reader = self.topic.reader(&member)?;
        if self.epoch < reader.from_epoch {
            return Err(error!(Denied, "{}'s grant does not cover epoch {}", reader.name, self.epoch));
        }
        let seed =
            derive("veilbus 1 receiving key", &[&*self.secret, &member.0, &reader.serial.to_le_bytes()]);
        let target = SecretKey::from_seed(&self.params, &seed).public_key();
        let rekey = self.key.rekey(&target, &mut SystemRng).map_err(malformed("parameter set"))?.to_bytes();
        let key = ReaderKey {
            topic: self.topic.name.clone(),
            epoch: self.epoch,
            epoch_id: self.epoch_id,
            member,
            serial: reader.serial,
            seed: card.sealing.seal(&seed)?,
            broker_part: broker_part_digest(&rekey),
        };
        Ok(Issued { signed: authority.sign(&key), broker_part: rekey.into() })
    }
}

/// The publisher's side: wraps data keys for one epoch.
pub struct Wrapper {
    pub(crate) epoch: u64,
    key: PublicKey,
}

impl Wrapper {
    /// Accepts only the key of the topic's current epoch.
    pub fn new(zone_key: &VerifyingKey, topic: &Topic, signed: &[u8]) -> Result<Self> {
        let key = Unverified::<EpochKey>::parse(signed)?.verify(zone_key)?;
        if key.epoch != topic.epoch() {
            return Err(error!(
                Tampered,
                "the broker gave the key of epoch {} for epoch {}",
                key.epoch,
                topic.epoch()
            ));
        }
        Ok(Self { epoch: key.epoch, key: key.public_key(topic)? })
    }

    pub fn wrap(&self, data_key: &[u8; 32]) -> Result<Bytes> {
        let capsule = self.key.encapsulate(data_key, &mut SystemRng).map_err(malformed("epoch key"))?;
        Ok(capsule.to_bytes().into())
    }
}

/// The broker's side: re-encrypts the capsules of one epoch. It reads keys that the broker checked
/// when it stored them.
pub struct Transformer {
    params: Params,
    key: PublicKey,
    seed: Secret,
}

/// The part of a capsule's re-encryption that all its readers share.
pub struct SharedWork(Prepared);

/// A reader's re-encryption key, parsed.
pub struct Route(ReKey);

impl Transformer {
    pub fn new(topic: &Topic, epoch_key: &Issued) -> Result<Self> {
        let key = Unverified::<EpochKey>::parse(&epoch_key.signed)?.claim.public_key(topic)?;
        let seed = <[u8; 32]>::try_from(&*epoch_key.broker_part)
            .map_err(|_| error!(Tampered, "the epoch's re-encryption seed has the wrong length"))?;
        Ok(Self { params: topic.lock()?.params()?, key, seed: seed.into() })
    }

    pub fn prepare(&self, capsule: &[u8]) -> Result<SharedWork> {
        let capsule = Ciphertext::from_bytes(&self.params, capsule).map_err(malformed("capsule"))?;
        self.key.prepare(&capsule, &self.seed).map(SharedWork).map_err(malformed("capsule"))
    }
}

impl Route {
    pub fn new(topic: &Topic, reader_key: &Issued) -> Result<Self> {
        let key = ReKey::from_bytes(&topic.lock()?.params()?, &reader_key.broker_part);
        key.map(Self).map_err(malformed("re-encryption key"))
    }

    /// The capsule as this reader gets it. The same capsule always gives the same bytes.
    pub fn deliver(&self, work: &SharedWork) -> Result<Bytes> {
        Ok(work.0.deliver(&self.0).map_err(malformed("capsule"))?.to_bytes().into())
    }
}

/// The reader's side: unwraps the capsules of one epoch.
pub struct Unwrapper {
    pub epoch: u64,
    pub serial: u64,
    params: Params,
    key: SecretKey,
}

impl Unwrapper {
    /// Accepts only a key issued under the reader's current grant, so a retired one cannot come back.
    pub fn new(reader: &Identity, topic: &Topic, signed: &[u8]) -> Result<Self> {
        let key = Unverified::<ReaderKey>::parse(signed)?.verify(reader.zone_key())?;
        check_epoch(topic, key.epoch, &key.epoch_id)?;
        let current = key.member == reader.id() && key.serial == topic.reader(&reader.id())?.serial;
        let Some(seed) = reader.unseal(&key.seed).filter(|_| current) else {
            return Err(error!(Tampered, "the broker gave a receiving key from another grant"));
        };
        let params = topic.lock()?.params()?;
        Ok(Self { epoch: key.epoch, serial: key.serial, key: SecretKey::from_seed(&params, &seed), params })
    }

    /// `None` if the capsule is malformed. Any well-formed capsule gives some key.
    pub fn unwrap(&self, capsule: &[u8]) -> Option<Secret> {
        self.key.decapsulate(&Ciphertext::from_bytes(&self.params, capsule).ok()?).ok()
    }
}
