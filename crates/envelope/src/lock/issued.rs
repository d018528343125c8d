//! The keys that the authority issues for an epoch.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilbus_abe::MasterKey;
use veilbus_pre::{Params, PublicKey, SecretKey, tally};
use zeroize::Zeroizing;

use super::{Scheme, malformed};
use crate::{
    Digest, Name, Result,
    codec::{self, Kind, Object},
    digest::derive,
    error,
    identity::Card,
    link::LinkTarget,
    random::{Secret, SystemRng},
    seal::Sealed,
    signature::{KeyId, SigningKey},
    topic::{Reader, Topic},
};

const TOPIC_KEY: &str = "veilbus 1 topic key";
const REENCRYPTION_SEED: &str = "veilbus 1 re-encryption seed";

/// Which of an epoch's keys one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Holder {
    /// Whose capsules it serves, on a topic with a key for each publisher. On a linked topic, the zone
    /// that is followed.
    pub publisher: Option<KeyId>,
    /// The reader and the serial of its grant, or `None` for the key that publishers encrypt to.
    pub reader: Option<(KeyId, u64)>,
}

impl Holder {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::append(self, &mut bytes);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

/// A signed key, with the part of it that stays at the broker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Issued {
    /// An [`EpochKey`], a [`ReaderKey`] or a [`LinkKey`].
    pub signed: Bytes,
    /// The re-encryption seed and any relinearisation key, or the reader's re-encryption key or evaluation
    /// key, where the lock has them. `signed` holds its hash.
    pub broker_part: Bytes,
}

impl Object for Issued {
    const KIND: Kind = Kind::StoredKey;
    const NOUN: &'static str = "stored key";
}

/// What every issued key says of itself.
#[derive(Serialize, Deserialize)]
pub struct Label {
    pub topic: Name,
    pub epoch: u64,
    epoch_id: Digest,
    pub holder: Holder,
    broker_part: Digest,
}

/// The public key of one epoch, signed by the authority.
#[derive(Serialize, Deserialize)]
pub struct EpochKey {
    pub label: Label,
    pub public_key: Bytes,
}

impl Object for EpochKey {
    const KIND: Kind = Kind::EpochKey;
    const NOUN: &'static str = "epoch key";
}

/// One reader's key for one epoch: sealed to its card, and signed by the authority.
#[derive(Serialize, Deserialize)]
pub struct ReaderKey {
    pub label: Label,
    /// A seed, or on an attribute topic the key of its policy.
    pub(super) secret: Sealed,
}

impl Object for ReaderKey {
    const KIND: Kind = Kind::ReaderKey;
    const NOUN: &'static str = "reader key";
}

/// The authority's word on the re-encryption key that leads from one epoch to another zone.
#[derive(Serialize, Deserialize)]
pub struct LinkKey {
    pub label: Label,
}

impl Object for LinkKey {
    const KIND: Kind = Kind::LinkKey;
    const NOUN: &'static str = "link key";
}

/// The secret of a linked topic's first epoch. An offer is made before the topic's parameter set is known,
/// so one `offered` secret gives an unrelated key for each set.
pub fn first_secret(offered: &Secret, params: &[u8]) -> Secret {
    derive("veilbus 1 offered secret", &[&**offered, params])
}

/// The public key that the epoch with this secret has on a topic that follows `upstream`.
pub fn linked_key(secret: &Secret, params: &[u8], upstream: KeyId) -> Result<Bytes> {
    let seed = scoped(TOPIC_KEY, secret, Some(upstream));
    if let Ok(params) = tally::Params::from_bytes(params) {
        return Ok(tally::SecretKey::from_seed(&params, &seed).public_key().to_bytes().into());
    }
    let params = Params::from_bytes(params).map_err(malformed("parameter set"))?;
    Ok(SecretKey::from_seed(&params, &seed).public_key().to_bytes().into())
}

/// A public key to which the broker is to re-encrypt.
enum Target {
    Pre(Params, PublicKey),
    Tally(tally::Params, tally::PublicKey),
}

impl Target {
    fn rekey_from(&self, source: &Secret) -> Result<Bytes> {
        let key = match self {
            Self::Pre(params, target) => {
                SecretKey::from_seed(params, source).rekey(target, &mut SystemRng).map(|key| key.to_bytes())
            }
            Self::Tally(params, target) => tally::SecretKey::from_seed(params, source)
                .rekey(target, &mut SystemRng)
                .map(|key| key.to_bytes()),
        };
        Ok(Bytes::from_owner(Zeroizing::new(key.map_err(malformed("parameter set"))?)))
    }
}

impl LinkTarget {
    pub fn check(&self, topic: &Topic) -> Result<()> {
        self.parse(topic).map(drop)
    }

    fn parse(&self, topic: &Topic) -> Result<Target> {
        let bytes = &self.public_key;
        match topic.lock()?.scheme()? {
            Scheme::Pre(params) => PublicKey::from_bytes(&params, bytes).map(|key| Target::Pre(params, key)),
            Scheme::Tally(params) => {
                tally::PublicKey::from_bytes(&params, bytes).map(|key| Target::Tally(params, key))
            }
            Scheme::Nev(_) | Scheme::Abe(_) => return Err(error!(Invalid, "the topic does not re-encrypt")),
        }
        .map_err(malformed("other zone's key"))
    }
}

impl Label {
    /// Checks that the key was issued for this topic's epoch, and not for its twin on a forked chain.
    pub fn check_epoch(&self, topic: &Topic) -> Result<()> {
        if topic.epoch_id(self.epoch)? == self.epoch_id {
            return Ok(());
        }
        Err(error!(
            Tampered,
            "a key from elsewhere was passed off as that of epoch {} of {}", self.epoch, topic.name
        ))
    }

    pub fn check_broker_part(&self, bytes: &[u8]) -> Result<()> {
        if self.broker_part == broker_part_digest(bytes) {
            return Ok(());
        }
        Err(error!(Tampered, "the broker's part of a key is not the one that the authority signed"))
    }
}

fn broker_part_digest(bytes: &[u8]) -> Digest {
    Digest::of("veilbus 1 broker part", &[bytes])
}

/// The authority's side: issues the keys of one epoch.
pub struct Issuer<'a> {
    pub authority: &'a SigningKey,
    pub topic: &'a Topic,
    pub epoch: u64,
    pub secret: Secret,
}

impl Issuer<'_> {
    pub fn epoch_key(&self, publisher: Option<KeyId>) -> Result<Issued> {
        let seed = scoped(TOPIC_KEY, &self.secret, publisher);
        let (public_key, broker_part) = match self.topic.lock()?.scheme()? {
            Scheme::Pre(params) => (
                SecretKey::from_seed(&params, &seed).public_key().to_bytes().into(),
                Bytes::from_owner(scoped(REENCRYPTION_SEED, &self.secret, publisher)),
            ),
            Scheme::Tally(params) => {
                let key = tally::SecretKey::from_seed(&params, &seed);
                // Only the publishers' broker multiplies.
                let relin = self.topic.upstream.is_none().then(|| key.relinearisation_key(&mut SystemRng));
                let relin = relin.flatten().map(|relin| relin.to_bytes()).unwrap_or_default();
                let part = [&scoped(REENCRYPTION_SEED, &self.secret, publisher)[..], &relin].concat();
                (key.public_key().to_bytes().into(), Bytes::from_owner(Zeroizing::new(part)))
            }
            Scheme::Nev(set) => (set.public_key(&seed), Bytes::new()),
            Scheme::Abe(bits) => (master_key(bits, &seed)?.public_key().to_bytes().into(), Bytes::new()),
        };
        let label = self.label(Holder { publisher, reader: None }, &broker_part)?;
        Ok(Issued { signed: self.authority.sign(&EpochKey { label, public_key }), broker_part })
    }

    pub fn reader_key(&self, publisher: Option<KeyId>, card: &Card) -> Result<Issued> {
        let (member, source) = (card.id(), scoped(TOPIC_KEY, &self.secret, publisher));
        let reader @ &Reader { serial, .. } = self.topic.reader(&member)?;
        let seed = derive("veilbus 1 receiving key", &[&*self.secret, &member.0, &serial.to_le_bytes()]);
        let (secret, broker_part) = match self.topic.lock()?.scheme()? {
            Scheme::Pre(params) => {
                let key = SecretKey::from_seed(&params, &seed).public_key();
                (card.sealing.seal(&*seed)?, Target::Pre(params, key).rekey_from(&source)?)
            }
            Scheme::Tally(params) => {
                let key = tally::SecretKey::from_seed(&params, &seed).public_key();
                (card.sealing.seal(&*seed)?, Target::Tally(params, key).rekey_from(&source)?)
            }
            Scheme::Nev(_) => (card.sealing.seal(&*source)?, Bytes::new()),
            Scheme::Abe(bits) => {
                let issued =
                    master_key(bits, &source)?.issue(&reader.policy(self.epoch).program()?, &mut SystemRng);
                let (secret, evaluation) = issued.map_err(malformed("policy"))?;
                (card.sealing.seal(&secret.to_bytes())?, evaluation.to_bytes().into())
            }
        };
        let label = self.label(Holder { publisher, reader: Some((member, serial)) }, &broker_part)?;
        let key = ReaderKey { label, secret };
        Ok(Issued { signed: self.authority.sign(&key), broker_part })
    }

    /// `target` must be the key that the chain names for this epoch.
    pub fn link_key(&self, publisher: Option<KeyId>, zone: KeyId, target: &LinkTarget) -> Result<Issued> {
        let keying = self.topic.link(&zone).and_then(|link| link.keying(self.epoch));
        if keying.is_none_or(|keying| keying.key != target.digest()) {
            return Err(error!(Tampered, "the stored key of a link of {} is damaged", self.topic.name));
        }
        let broker_part =
            target.parse(self.topic)?.rekey_from(&scoped(TOPIC_KEY, &self.secret, publisher))?;
        let holder = Holder { publisher, reader: Some((zone, self.topic.reader(&zone)?.serial)) };
        let key = LinkKey { label: self.label(holder, &broker_part)? };
        Ok(Issued { signed: self.authority.sign(&key), broker_part })
    }

    /// A broker says which keys it lacks, so nothing is signed that the grants do not call for.
    fn label(&self, holder: Holder, broker_part: &[u8]) -> Result<Label> {
        let (topic, epoch) = (self.topic.name.clone(), self.epoch);
        if !self.topic.calls_for(epoch, &holder) {
            return Err(error!(
                Tampered,
                "the broker asks for a key of epoch {epoch} of {topic} that no grant covers"
            ));
        }
        let epoch_id = self.topic.epoch_id(epoch)?;
        Ok(Label { topic, epoch, epoch_id, holder, broker_part: broker_part_digest(broker_part) })
    }
}

fn scoped(context: &'static str, secret: &Secret, publisher: Option<KeyId>) -> Secret {
    derive(context, &[&**secret, publisher.as_ref().map_or(&[], |id| &id.0)])
}

fn master_key(bits: u32, seed: &Secret) -> Result<MasterKey> {
    MasterKey::from_seed(bits, seed).map_err(malformed("parameter set"))
}
