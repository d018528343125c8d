//! Who someone is: the secret keys in a home, and their public forms.

mod card;
mod credential;

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use self::{card::Card, credential::Credential};
use crate::{
    Digest, Name, Result, Token, ZoneId, armor,
    codec::{self, Kind, Object},
    error,
    input::InputKey,
    random::{self, Random, Secret},
    seal::{OneTimeKey, OpeningKey, Sealed},
    signature::{KeyId, SigningKey, VerifyingKey},
    state_key::StateKey,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Authority,
    Broker,
    Member,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Authority => "authority",
            Self::Broker => "broker",
            Self::Member => "member",
        })
    }
}

/// The secret keys of one authority, broker or member, and the zone key that it pins.
pub struct Identity {
    stored: Stored,
    signing: SigningKey,
    id: KeyId,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    role: Role,
    name: Name,
    zone_key: VerifyingKey,
    seed: Secret,
    opening: OpeningKey,
}

impl Object for Stored {
    const KIND: Kind = Kind::Identity;
    const NOUN: &'static str = "identity";
}

impl Identity {
    /// The authority of a new zone.
    pub fn authority(zone: Name, rng: &mut Random) -> Self {
        Self::generate(Role::Authority, zone, None, rng)
    }

    pub fn broker(name: Name, zone_key: &VerifyingKey, rng: &mut Random) -> Self {
        Self::generate(Role::Broker, name, Some(zone_key), rng)
    }

    pub fn member(name: Name, zone_key: &VerifyingKey, rng: &mut Random) -> Self {
        Self::generate(Role::Member, name, Some(zone_key), rng)
    }

    pub(crate) fn from_seed(name: Name, zone_key: &VerifyingKey, seed: Secret, rng: &mut Random) -> Self {
        Self::new(Role::Member, name, Some(zone_key), seed, rng)
    }

    fn generate(role: Role, name: Name, zone_key: Option<&VerifyingKey>, rng: &mut Random) -> Self {
        Self::new(role, name, zone_key, random::secret(rng), rng)
    }

    fn new(role: Role, name: Name, zone_key: Option<&VerifyingKey>, seed: Secret, rng: &mut Random) -> Self {
        let signing = SigningKey::from_seed(&seed);
        let zone_key = zone_key.unwrap_or(signing.public()).clone();
        let stored = Stored { role, name, zone_key, seed, opening: OpeningKey::generate(rng) };
        Self { stored, id: signing.public().id(), signing }
    }

    /// Returns the identity, followed by a checksum, since a damaged seed would be a valid key of someone else.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        // Large enough never to be moved, which would leave an unwiped copy behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(8192));
        codec::encode_into(&self.stored, &mut bytes);
        let checksum = checksum(&bytes);
        bytes.extend_from_slice(&checksum.0);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (stored, rest): (Stored, _) = codec::decode_prefix(bytes)?;
        if rest != checksum(&bytes[..bytes.len() - rest.len()]).0 {
            return Err(error!(Tampered: Damaged, "the identity is damaged: its checksum is wrong"));
        }
        let signing = SigningKey::from_seed(&stored.seed);
        Ok(Self { stored, id: signing.public().id(), signing })
    }

    pub fn role(&self) -> Role {
        self.stored.role
    }

    pub fn name(&self) -> &Name {
        &self.stored.name
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    pub fn zone_id(&self) -> ZoneId {
        self.stored.zone_key.zone_id()
    }

    pub fn zone_key(&self) -> &VerifyingKey {
        &self.stored.zone_key
    }

    pub fn signing_key(&self) -> &SigningKey {
        &self.signing
    }

    pub fn card(&self) -> Card {
        Card {
            zone: self.zone_id(),
            name: self.name().clone(),
            verifying: self.signing.public().clone(),
            sealing: self.stored.opening.public.clone(),
        }
    }

    pub fn signed_card(&self) -> Bytes {
        self.signing.sign(&self.card())
    }

    /// The signed card, as text.
    pub fn card_text(&self) -> String {
        let title =
            format!("Veilbus card of {}. It is public: send it to your zone's authority.", self.name());
        armor::write("CARD", &title, &self.signed_card())
    }

    /// The run that an idempotency key stands for. It is keyed, so the broker cannot guess the text.
    pub fn named_run(&self, topic: &Name, id: &str) -> Token {
        Digest::of("veilbus 1 named run", &[&*self.stored.seed, topic.as_bytes(), id.as_bytes()]).prefix()
    }

    /// The key with which a named run's input is compared with what it stored before.
    pub fn input_key(&self, run: &Token, rng: &mut Random) -> InputKey {
        InputKey::new(&self.stored.seed, run, rng)
    }

    /// The key of a gateway's database. Each database has a `salt` of its own.
    pub fn state_key(&self, salt: &[u8]) -> StateKey {
        StateKey::new(&self.stored.seed, salt)
    }

    /// Seals a secret that the home keeps beside this identity, so that one passphrase guards both.
    pub fn seal_kept(&self, secret: &Secret, rng: &mut Random) -> Vec<u8> {
        let salt = random::bytes::<16>(rng);
        let mut kept = Vec::with_capacity(64);
        kept.extend(salt);
        self.keeping_key(&salt).seal(&**secret, &mut kept);
        kept
    }

    /// Opens what [`Self::seal_kept`] sealed. Returns `None` if that is damaged.
    pub fn open_kept(&self, kept: &[u8]) -> Option<Secret> {
        let (salt, sealed) = kept.split_first_chunk()?;
        let secret = Zeroizing::new(self.keeping_key(salt).open(salt, sealed)?);
        secret[..].try_into().ok().map(Secret::new)
    }

    fn keeping_key(&self, salt: &[u8; 16]) -> OneTimeKey {
        OneTimeKey::derive("veilbus 1 kept secret", &[&*self.stored.seed, salt])
    }

    pub(crate) fn unseal(&self, sealed: &Sealed) -> Option<Zeroizing<Vec<u8>>> {
        self.stored.opening.open(sealed)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({} {})", self.role(), self.name())
    }
}

pub(crate) fn checksum(bytes: &[u8]) -> Digest {
    Digest::of("veilbus 1 identity checksum", &[bytes])
}
