//! The KEM: the Fujisaki–Okamoto transform with implicit rejection (section 3.3 of the paper).

use core::fmt;

use rand_core::CryptoRng;
use subtle::{ConditionallySelectable, ConstantTimeEq};
use zeroize::ZeroizeOnDrop;

use crate::hash::{self, Purpose};
use crate::pke::{Private, PublicKey, random};
use crate::scheme::Ring;
use crate::wipe::Secret;
use crate::{Backend, Error, ParameterSet};

/// The secret key of the KEM. It is wiped on drop.
#[derive(Clone)]
pub struct DecapsulationKey<P: ParameterSet> {
    private: Private<P>,
    public: EncapsulationKey<P>,
}

impl<P: ParameterSet> DecapsulationKey<P> {
    /// Makes a key from a fresh seed.
    pub fn generate<R: CryptoRng + ?Sized>(rng: &mut R) -> Self {
        Self::from_seed(&random(rng))
    }

    /// Derives the key from a secret, uniformly random seed.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self::from_seed_on(Backend::default(), seed)
    }

    /// [`from_seed`](Self::from_seed), for a key that computes on `backend`.
    pub fn from_seed_on(backend: Backend, seed: &[u8; 32]) -> Self {
        let public = EncapsulationKey { key: PublicKey::blank(backend), hash: None };
        let mut key = Self { private: Private::blank(), public };
        key.private.derive(seed, &mut key.public.key);
        key
    }

    /// The seed, which is the stored form of the key.
    pub fn seed(&self) -> &[u8; 32] {
        &self.private.seed
    }

    /// The public key.
    pub fn encapsulation_key(&self) -> &EncapsulationKey<P> {
        &self.public
    }

    /// Recovers the shared key.
    ///
    /// Bytes that encode no ciphertext are an error. Any other ciphertext that was not made for this key
    /// gives an unrelated key, in the same time, so the failure shows only when that key is used.
    pub fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedKey, Error> {
        let public = &self.public.key;
        let (mut received, mut expected, mut message) = (P::Ring::zero(), P::Ring::zero(), Secret::zero());
        received.decode(public.backend, ciphertext)?;
        self.private.f.decrypt(public.backend, &received, &mut message);

        let digests =
            hash::public_key_and_rejection(P::ID, public.as_bytes().as_ref(), &self.private.z, ciphertext);
        let digests = digests.as_chunks().0;
        let (hash, rejection) = (&digests[0], &digests[1]);
        let mut key = public.encrypt_derived(Purpose::Encapsulation, &message, hash, &mut expected);

        // Encodings are canonical, so comparing values is comparing bytes.
        let rejected = !received.ct_eq(public.backend, &expected);
        for (byte, other) in key.iter_mut().zip(rejection) {
            byte.conditional_assign(other, rejected);
        }
        Ok(SharedKey(key))
    }
}

impl<P: ParameterSet> ZeroizeOnDrop for DecapsulationKey<P> {}

impl<P: ParameterSet> fmt::Debug for DecapsulationKey<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DecapsulationKey<{}>(..)", P::NAME)
    }
}

/// The public key of the KEM.
#[derive(Clone)]
pub struct EncapsulationKey<P: ParameterSet> {
    key: PublicKey<P>,
    /// Key generation leaves this out: the owner needs it only beside the rejection key, where it is free.
    hash: Option<[u8; 32]>,
}

impl<P: ParameterSet> EncapsulationKey<P> {
    /// Reads a key, and checks that its encoding is canonical.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::from_bytes_on(Backend::default(), bytes)
    }

    /// [`from_bytes`](Self::from_bytes), for a key that computes on `backend`.
    pub fn from_bytes_on(backend: Backend, bytes: &[u8]) -> Result<Self, Error> {
        let key = PublicKey::from_bytes_on(backend, bytes)?;
        Ok(Self { key, hash: Some(hash::public_key(P::ID, bytes)) })
    }

    /// The encoded key.
    pub fn as_bytes(&self) -> &P::Bytes {
        self.key.as_bytes()
    }

    /// Makes a fresh shared key, and the ciphertext that carries it.
    pub fn encapsulate<R: CryptoRng + ?Sized>(&self, rng: &mut R) -> (P::Bytes, SharedKey) {
        self.encapsulate_deterministic(&random(rng))
    }

    /// [`encapsulate`](Self::encapsulate) with its randomness given.
    ///
    /// The message decides the shared key, so it must be secret, uniformly random and used once.
    pub fn encapsulate_deterministic(&self, message: &[u8; 32]) -> (P::Bytes, SharedKey) {
        let hash = self.hash.unwrap_or_else(|| hash::public_key(P::ID, self.as_bytes().as_ref()));
        let mut c = P::Ring::zero();
        let key = self.key.encrypt_derived(Purpose::Encapsulation, message, &hash, &mut c);
        (self.key.encode(&c), SharedKey(key))
    }
}

impl<P: ParameterSet> PartialEq for EncapsulationKey<P> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<P: ParameterSet> Eq for EncapsulationKey<P> {}

impl<P: ParameterSet> fmt::Debug for EncapsulationKey<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EncapsulationKey").field(&self.key).finish()
    }
}

/// The secret that both sides arrive at. It is wiped on drop, and compared in constant time.
#[derive(Clone)]
pub struct SharedKey(Secret<32>);

impl SharedKey {
    /// The key's bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl ZeroizeOnDrop for SharedKey {}

impl PartialEq for SharedKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&*other.0).into()
    }
}

impl Eq for SharedKey {}

impl fmt::Debug for SharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedKey(..)")
    }
}
