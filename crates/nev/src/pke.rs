//! The passively secure encryption of 32 bytes, from which the KEM is built.
//!
//! Ciphertexts are malleable, and whoever can have chosen ciphertexts decrypted can recover the secret key.
//! Prefer [`DecapsulationKey`](crate::DecapsulationKey), and never use one seed for both: they would share
//! a secret. The NEV' sets are proved one-way only, so their messages must be uniformly random.
//!
//! ```
//! use veilbus_nev::{Nev512, pke::SecretKey};
//!
//! let secret = SecretKey::<Nev512>::generate(&mut rand::rng());
//! let ciphertext = secret.public_key().encrypt(&[7; 32], &mut rand::rng());
//! assert_eq!(*secret.decrypt(&ciphertext)?, [7; 32]);
//! # Ok::<(), veilbus_nev::Error>(())
//! ```

use core::fmt;

use rand_core::CryptoRng;
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::hash::{Purpose, Stream};
use crate::sample::Plane;
use crate::scheme::Ring;
use crate::wipe::Secret;
use crate::{Backend, Error, ParameterSet};

/// A key that decrypts. It is wiped on drop.
#[derive(Clone)]
pub struct SecretKey<P: ParameterSet> {
    private: Private<P>,
    public: PublicKey<P>,
}

impl<P: ParameterSet> SecretKey<P> {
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
        let mut key = Self { private: Private::blank(), public: PublicKey::blank(backend) };
        key.private.derive(seed, &mut key.public);
        key
    }

    /// The seed, which is the stored form of the key.
    pub fn seed(&self) -> &[u8; 32] {
        &self.private.seed
    }

    /// The key that encrypts to this one.
    pub fn public_key(&self) -> &PublicKey<P> {
        &self.public
    }

    /// Recovers the message. Every well-formed ciphertext decrypts to something.
    pub fn decrypt(&self, ciphertext: &[u8]) -> Result<Zeroizing<[u8; 32]>, Error> {
        let (mut c, mut message) = (P::Ring::zero(), Zeroizing::new([0; 32]));
        c.decode(self.public.backend, ciphertext)?;
        self.private.f.decrypt(self.public.backend, &c, &mut message);
        Ok(message)
    }
}

impl<P: ParameterSet> ZeroizeOnDrop for SecretKey<P> {}

impl<P: ParameterSet> fmt::Debug for SecretKey<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey<{}>(..)", P::NAME)
    }
}

/// A key that encrypts.
#[derive(Clone)]
pub struct PublicKey<P: ParameterSet> {
    h: P::Ring,
    bytes: P::Bytes,
    pub(crate) backend: Backend,
}

impl<P: ParameterSet> PublicKey<P> {
    /// Reads a key, and checks that its encoding is canonical.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::from_bytes_on(Backend::default(), bytes)
    }

    /// [`from_bytes`](Self::from_bytes), for a key that computes on `backend`.
    pub fn from_bytes_on(backend: Backend, bytes: &[u8]) -> Result<Self, Error> {
        let mut key = Self::blank(backend);
        key.h.decode(backend, bytes)?;
        key.bytes.as_mut().copy_from_slice(bytes);
        Ok(key)
    }

    /// The encoded key.
    pub fn as_bytes(&self) -> &P::Bytes {
        &self.bytes
    }

    /// Encrypts the message with 32 bytes from `rng`.
    pub fn encrypt<R: CryptoRng + ?Sized>(&self, message: &[u8; 32], rng: &mut R) -> P::Bytes {
        self.encrypt_deterministic(message, &random(rng))
    }

    /// [`encrypt`](Self::encrypt) with its randomness given.
    ///
    /// The coins must be secret, uniformly random and used once.
    pub fn encrypt_deterministic(&self, message: &[u8; 32], coins: &[u8; 32]) -> P::Bytes {
        let mut c = P::Ring::zero();
        self.encrypt_derived(Purpose::Encryption, message, coins, &mut c);
        self.encode(&c)
    }

    pub(crate) fn blank(backend: Backend) -> Self {
        Self { h: P::Ring::zero(), bytes: P::ZERO_BYTES, backend }
    }

    /// Encrypts into `c` with the coins in `Stream(purpose, 0, message ‖ salt)`. Returns the stream's K.
    pub(crate) fn encrypt_derived(
        &self,
        purpose: Purpose,
        message: &Plane,
        salt: &[u8; 32],
        c: &mut P::Ring,
    ) -> Secret<32> {
        let mut stream = Stream::zero();
        let planes =
            stream.fill(P::ID, purpose, 0, message, salt, 1 + P::VARIANT.coin_planes(P::Ring::CHUNKS));
        self.h.encrypt(self.backend, P::VARIANT, message, &planes[1..], c);
        Secret(planes[0])
    }

    pub(crate) fn encode(&self, c: &P::Ring) -> P::Bytes {
        let mut bytes = P::ZERO_BYTES;
        c.encode(self.backend, bytes.as_mut());
        bytes
    }
}

impl<P: ParameterSet> PartialEq for PublicKey<P> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl<P: ParameterSet> Eq for PublicKey<P> {}

impl<P: ParameterSet> fmt::Debug for PublicKey<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey<{}>(", P::NAME)?;
        self.bytes.as_ref()[..8].iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        f.write_str("..)")
    }
}

/// The secrets of a key pair, for the encryption and the KEM alike.
#[derive(Clone)]
pub(crate) struct Private<P: ParameterSet> {
    pub(crate) seed: Secret<32>,
    /// Keys the hash of a rejected ciphertext.
    pub(crate) z: Secret<32>,
    pub(crate) f: P::Ring,
}

impl<P: ParameterSet> Private<P> {
    /// Keys are derived in the place where they stay, since each move can leave a copy behind.
    pub(crate) fn blank() -> Self {
        Self { seed: Secret::zero(), z: Secret::zero(), f: P::Ring::zero() }
    }

    pub(crate) fn derive(&mut self, seed: &[u8; 32], public: &mut PublicKey<P>) {
        *self.seed = *seed;
        self.sample(public, |stream, attempt| {
            stream.fill(P::ID, Purpose::KeyGeneration, attempt, seed, &[], 1 + 4 * P::Ring::CHUNKS)
        });
    }

    /// Keeps the first attempt whose f is invertible. Branching on that reveals only discarded randomness.
    fn sample(&mut self, public: &mut PublicKey<P>, planes: impl Fn(&mut Stream, u8) -> &[Plane]) {
        let mut stream = Stream::zero();
        let found = (0..=u8::MAX).any(|attempt| {
            let planes = planes(&mut stream, attempt);
            *self.z = planes[0];
            P::Ring::generate(public.backend, P::VARIANT, &planes[1..], &mut self.f, &mut public.h)
        });
        assert!(found, "an attempt fails with probability 2^-31, so no seed fails 256 times");
        public.h.encode(public.backend, public.bytes.as_mut());
    }
}

pub(crate) fn random<R: CryptoRng + ?Sized>(rng: &mut R) -> Secret<32> {
    let mut bytes = Secret::zero();
    rng.fill_bytes(&mut *bytes);
    bytes
}
