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
        let mut stream = Stream::zero();
        // Branching on whether an attempt failed reveals only discarded randomness.
        let found = (0..=u8::MAX).any(|attempt| {
            let count = 1 + 4 * P::Ring::CHUNKS;
            self.attempt(stream.fill(P::ID, Purpose::KeyGeneration, attempt, seed, &[], count), public)
        });
        assert!(found, "an attempt fails with probability 2^-31, so no seed fails 256 times");
        public.h.encode(public.backend, public.bytes.as_mut());
    }

    /// Overwrites z, f and h. Returns false if f has no inverse.
    fn attempt(&mut self, planes: &[Plane], public: &mut PublicKey<P>) -> bool {
        *self.z = planes[0];
        P::Ring::generate(public.backend, P::VARIANT, &planes[1..], &mut self.f, &mut public.h)
    }
}

pub(crate) fn random<R: CryptoRng + ?Sized>(rng: &mut R) -> Secret<32> {
    let mut bytes = Secret::zero();
    rng.fill_bytes(&mut *bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::poly::Slots;
    use crate::{Nev512, Nev1024, NevPrime512, NevPrime1024};

    /// Random seeds all but never fail, so f is thinned to a polynomial in x^8. Each slot then holds a
    /// single value, and about one f in seven has a slot of zeros.
    fn check_attempts<P: ParameterSet<Ring = Slots<D>>, const D: usize>(backend: Backend) {
        let (rng, mut failures) = (&mut StdRng::seed_from_u64(769), 0);
        for _ in 0..200 {
            let mut planes: [Plane; 17] = rng.random();
            for plane in &mut planes[1..=D] {
                plane[2..16].fill(0);
                plane[18..].fill(0);
            }
            let (mut private, mut public) = (Private::<P>::blank(), PublicKey::blank(backend));
            let invertible = private.attempt(&planes, &mut public);
            let is_zero = |slot: usize| private.f.0[slot / 16].iter().all(|row| row[slot % 16] % 769 == 0);
            assert_eq!(invertible, !(0..128).any(is_zero), "{} on {backend:?}", P::NAME);
            failures += usize::from(!invertible);

            // Nothing of an earlier attempt may reach the key.
            let fresh = SecretKey::<P>::from_seed_on(backend, &planes[0]);
            private.derive(&planes[0], &mut public);
            assert_eq!(
                (&public, *private.z, private.f.0),
                (&fresh.public, *fresh.private.z, fresh.private.f.0)
            );
        }
        assert!((10..60).contains(&failures), "{failures}");
    }

    #[test]
    fn an_attempt_fails_exactly_when_a_slot_of_f_is_zero() {
        for backend in Backend::available() {
            check_attempts::<Nev512, 4>(backend);
            check_attempts::<Nev1024, 8>(backend);
            check_attempts::<NevPrime512, 4>(backend);
            check_attempts::<NevPrime1024, 8>(backend);
        }
    }
}
