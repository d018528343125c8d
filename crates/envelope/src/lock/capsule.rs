//! A capsule's two ends: the publisher wraps it, and the reader unwraps it. Also a reading's, and its total's.

use std::sync::Arc;

use bytes::Bytes;
use veilbus_abe::{self as abe, Delivered, PolicyKey};
use veilbus_pre::{Ciphertext, Params, PublicKey, SecretKey, tally};

use super::{EpochKey, Holder, NevSet, ReaderKey, Scheme, malformed, other_lock};
use crate::{
    Result,
    aggregate::{Layout, Totals},
    error,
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
    Abe(Box<abe::PublicKey>),
    Tally(Box<tally::PublicKey>),
}

impl Wrapper {
    /// Accepts only this publisher's key for the topic's current epoch.
    pub fn new(publisher: &Identity, topic: &Topic, signed: &[u8]) -> Result<Self> {
        Self::of_epoch(publisher, topic, topic.epoch(), signed)
    }

    /// The open window of an aggregate topic stays in the epoch in which it began.
    pub fn of_epoch(publisher: &Identity, topic: &Topic, epoch: u64, signed: &[u8]) -> Result<Self> {
        let EpochKey { label, public_key } = Unverified::parse(signed)?.verify(publisher.zone_key())?;
        label.check_epoch(topic)?;
        let holder = Holder { publisher: topic.scope(&publisher.id()), reader: None };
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
            Scheme::Tally(params) => WrappingKey::Tally(
                tally::PublicKey::from_bytes(&params, &public_key).map_err(malformed("epoch key"))?.into(),
            ),
            Scheme::Nev(set) => WrappingKey::Nev(set, public_key),
            Scheme::Abe(bits) => WrappingKey::Abe(
                abe::PublicKey::from_bytes(bits, &public_key).map_err(malformed("epoch key"))?.into(),
            ),
        };
        Ok(Self { epoch, key })
    }

    /// A new data key, and its capsule. An attribute topic needs `attributes`, and no other takes them.
    pub fn draw(&self, attributes: Option<u64>) -> Result<(Secret, Bytes)> {
        let data_key = random::secret();
        let capsule = match (&self.key, attributes) {
            (WrappingKey::Pre(key), None) => {
                key.encapsulate(&data_key, &mut SystemRng).map_err(malformed("epoch key"))?.to_bytes()
            }
            (WrappingKey::Abe(key), Some(attributes)) => key
                .encapsulate(attributes, &data_key, &mut SystemRng)
                .map_err(malformed("epoch key"))?
                .into_bytes(),
            (WrappingKey::Nev(set, key), None) => {
                return set.encapsulate(key).map_err(malformed("epoch key"));
            }
            _ => return Err(error!(Invalid, "the attributes do not suit the topic's lock")),
        };
        Ok((data_key, capsule.into()))
    }

    /// Encrypts a reading with these [values](Layout::values).
    pub fn encrypt(&self, layout: &Layout, values: &[i64]) -> Result<Bytes> {
        let WrappingKey::Tally(key) = &self.key else { return Err(other_lock()) };
        Ok(key.encrypt(&layout.entries(values), &mut SystemRng).map_err(malformed("epoch key"))?.into())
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
    Abe(u32, Box<PolicyKey>),
    Tally(Arc<Layout>, Box<tally::SecretKey>),
}

impl Unwrapper {
    /// Accepts only a key issued under the reader's current grant, so a retired one cannot come back.
    pub fn new(reader: &Identity, topic: &Topic, signed: &[u8]) -> Result<Self> {
        let ReaderKey { label, secret } = Unverified::parse(signed)?.verify(reader.zone_key())?;
        label.check_epoch(topic)?;
        let serial = topic.reader(&reader.id())?.serial;
        let current = label.holder.reader == Some((reader.id(), serial));
        let Some(secret) = reader.unseal(&secret).filter(|_| current) else {
            return Err(error!(Tampered, "the broker gave a receiving key from another grant"));
        };
        let seed = || <[u8; 32]>::try_from(&secret[..]).map(Secret::new).map_err(malformed("receiving key"));
        let key = match topic.lock()?.scheme()? {
            Scheme::Pre(params) => {
                UnwrappingKey::Pre(params.clone(), SecretKey::from_seed(&params, &*seed()?))
            }
            Scheme::Tally(params) => UnwrappingKey::Tally(
                topic.layout().ok_or_else(other_lock)?.clone(),
                tally::SecretKey::from_seed(&params, &*seed()?).into(),
            ),
            Scheme::Nev(set) => UnwrappingKey::Nev(set, seed()?),
            Scheme::Abe(bits) => UnwrappingKey::Abe(
                bits,
                PolicyKey::from_bytes(bits, &secret).map_err(malformed("policy key"))?.into(),
            ),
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
            UnwrappingKey::Abe(bits, key) => {
                key.decapsulate(&Delivered::from_bytes(*bits, capsule).ok()?).ok()
            }
            UnwrappingKey::Tally(..) => None,
        }
    }

    /// Decrypts the delivered sum of a window that has passed its checks.
    pub fn totals(&self, delivered: &[u8], count: u64, publishers: u64) -> Result<Totals> {
        let UnwrappingKey::Tally(layout, key) = &self.key else { return Err(other_lock()) };
        Totals::new(layout, count, publishers, &key.decrypt(delivered).map_err(malformed("sum"))?)
    }
}
