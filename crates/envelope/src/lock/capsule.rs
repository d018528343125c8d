//! A capsule's way: the publisher wraps it, the broker transforms it, and the reader unwraps it.

use bytes::Bytes;
use veilbus_pre::{Ciphertext, Params, Prepared, PublicKey, ReKey, SecretKey};

use super::{EpochKey, Holder, Issued, NevSet, ReaderKey, Scheme, malformed};
use crate::{
    Result, Token, error,
    identity::Identity,
    random::{self, Secret, SystemRng},
    signature::Unverified,
    topic::Topic,
};

/// The publisher's side: draws and wraps data keys for one epoch.
pub struct Wrapper {
    pub(crate) epoch: u64,
    key: WrappingKey,
}

enum WrappingKey {
    Pre(PublicKey),
    Nev(NevSet, Bytes),
}

impl Wrapper {
    /// Accepts only this publisher's key for the topic's current epoch.
    pub fn new(publisher: &Identity, topic: &Topic, signed: &[u8]) -> Result<Self> {
        let EpochKey { label, public_key } = Unverified::parse(signed)?.verify(publisher.zone_key())?;
        label.check_epoch(topic)?;
        let (epoch, holder) =
            (topic.epoch(), Holder { publisher: topic.scope(&publisher.id()), reader: None });
        if (label.epoch, label.holder) != (epoch, holder) {
            return Err(error!(
                Tampered,
                "the broker gave another key than this publisher's for epoch {epoch}"
            ));
        }
        let key = match topic.lock()?.scheme()? {
            Scheme::Pre(params) => {
                WrappingKey::Pre(PublicKey::from_bytes(&params, &public_key).map_err(malformed("epoch key"))?)
            }
            Scheme::Nev(set) => WrappingKey::Nev(set, public_key),
        };
        Ok(Self { epoch, key })
    }

    /// A new data key, and its capsule.
    pub fn draw(&self) -> Result<(Secret, Bytes)> {
        match &self.key {
            WrappingKey::Pre(key) => {
                let data_key = random::secret();
                let capsule = key.encapsulate(&data_key, &mut SystemRng).map_err(malformed("epoch key"))?;
                Ok((data_key, capsule.to_bytes().into()))
            }
            WrappingKey::Nev(set, key) => set.encapsulate(key).map_err(malformed("epoch key")),
        }
    }
}

/// The broker's side: re-encrypts the capsules under one epoch key. It reads keys that the broker checked
/// when it stored them.
pub struct Transformer {
    params: Params,
    key: PublicKey,
    seed: Secret,
}

/// The part of a capsule's re-encryption that all its readers share.
pub struct SharedWork(Prepared);

/// A reader's re-encryption key, parsed.
pub struct Route {
    /// Tells this key from any other, even one issued again to the same reader.
    pub id: Token,
    key: ReKey,
}

impl Transformer {
    pub fn new(params: Params, epoch_key: &Issued) -> Result<Self> {
        let public_key = Unverified::<EpochKey>::parse(&epoch_key.signed)?.claim.public_key;
        let key = PublicKey::from_bytes(&params, &public_key).map_err(malformed("epoch key"))?;
        let seed = <[u8; 32]>::try_from(&*epoch_key.broker_part).map_err(malformed("re-encryption seed"))?;
        Ok(Self { params, key, seed: seed.into() })
    }

    pub fn prepare(&self, capsule: &[u8]) -> Result<SharedWork> {
        let capsule = Ciphertext::from_bytes(&self.params, capsule).map_err(malformed("capsule"))?;
        self.key.prepare(&capsule, &self.seed).map(SharedWork).map_err(malformed("capsule"))
    }
}

impl Route {
    pub fn new(params: &Params, reader_key: &Issued) -> Result<Self> {
        let key = ReKey::from_bytes(params, &reader_key.broker_part);
        let id = Unverified::<ReaderKey>::parse(&reader_key.signed)?.digest.prefix();
        Ok(Self { id, key: key.map_err(malformed("re-encryption key"))? })
    }

    /// The capsule as this reader gets it. The same capsule always gives the same bytes.
    pub fn deliver(&self, work: &SharedWork) -> Result<Bytes> {
        Ok(work.0.deliver(&self.key).map_err(malformed("capsule"))?.to_bytes().into())
    }
}

/// The reader's side: unwraps the capsules of one epoch.
pub struct Unwrapper {
    pub epoch: u64,
    pub serial: u64,
    key: UnwrappingKey,
}

enum UnwrappingKey {
    Pre(Params, SecretKey),
    Nev(NevSet, Secret),
}

impl Unwrapper {
    /// Accepts only a key issued under the reader's current grant, so a retired one cannot come back.
    pub fn new(reader: &Identity, topic: &Topic, signed: &[u8]) -> Result<Self> {
        let ReaderKey { label, seed } = Unverified::parse(signed)?.verify(reader.zone_key())?;
        label.check_epoch(topic)?;
        let serial = topic.reader(&reader.id())?.serial;
        let current = label.holder.reader == Some((reader.id(), serial));
        let Some(seed) = reader.unseal(&seed).filter(|_| current) else {
            return Err(error!(Tampered, "the broker gave a receiving key from another grant"));
        };
        let key = match topic.lock()?.scheme()? {
            Scheme::Pre(params) => UnwrappingKey::Pre(params.clone(), SecretKey::from_seed(&params, &seed)),
            Scheme::Nev(set) => UnwrappingKey::Nev(set, seed),
        };
        Ok(Self { epoch: label.epoch, serial, key })
    }

    /// `None` if the capsule is malformed. Any well-formed capsule gives some key.
    pub fn unwrap(&self, capsule: &[u8]) -> Option<Secret> {
        match &self.key {
            UnwrappingKey::Pre(params, key) => {
                key.decapsulate(&Ciphertext::from_bytes(params, capsule).ok()?).ok()
            }
            UnwrappingKey::Nev(set, seed) => set.decapsulate(seed, capsule).ok(),
        }
    }
}
