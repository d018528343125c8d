//! The interface that every re-encryption scheme offers.

use std::fmt::{Debug, Display};

use rand_core::CryptoRng;

use crate::{Error, Plaintext};

/// A proxy re-encryption scheme, implemented by its type of parameter set. `Display` gives the set's name.
///
/// Keys and ciphertexts of another set give [`Error::ParamsMismatch`].
///
/// ```
/// use veilbus_pre::{Error, Params, Plaintext, Scheme};
///
/// fn one_hop<S: Scheme>(scheme: &S, message: &Plaintext) -> Result<Plaintext, Error> {
///     let rng = &mut rand::rng();
///     let (alice_secret, alice) = scheme.generate_keys(rng);
///     let (bob_secret, bob) = scheme.generate_keys(rng);
///     let rekey = scheme.rekey(&alice_secret, &bob, rng)?;
///     let for_alice = scheme.encrypt(&alice, message, rng)?;
///     let for_bob = scheme.reencrypt(&alice, &rekey, &for_alice, rng)?;
///     scheme.decrypt(&bob_secret, &for_bob)
/// }
///
/// let received = one_hop(&Params::default_capsule(), &Plaintext::from_bytes(2, b"hello")?)?;
/// assert!(received.to_bytes().starts_with(b"hello"));
/// # Ok::<(), Error>(())
/// ```
pub trait Scheme: Clone + PartialEq + Debug + Display + Send + Sync {
    /// Decrypts, and makes re-encryption keys.
    type SecretKey: Encoding<Self>;
    /// Encrypts.
    type PublicKey: Encoding<Self>;
    /// Re-encrypts from one key pair to another.
    type ReKey: Encoding<Self>;
    /// An encrypted [`Plaintext`], which knows how many hops it has left.
    type Ciphertext: Encoding<Self>;

    /// A versioned description of the set, complete in itself.
    fn to_bytes(&self) -> Vec<u8>;

    /// Reads what [`Self::to_bytes`] wrote.
    fn from_bytes(bytes: &[u8]) -> Result<Self, Error>;

    /// The modulus `p` of plaintexts.
    fn plaintext_modulus(&self) -> u32;

    /// The number of coefficients that a ciphertext carries.
    fn plaintext_len(&self) -> usize;

    /// How often a fresh ciphertext can be re-encrypted.
    fn hops(&self) -> u32;

    /// How often this ciphertext can still be re-encrypted.
    fn hops_left(&self, ciphertext: &Self::Ciphertext) -> u32;

    /// Draws a key pair.
    fn generate_keys(&self, rng: &mut impl CryptoRng) -> (Self::SecretKey, Self::PublicKey);

    /// Encrypts `plaintext`, padded with zeros to [`Self::plaintext_len`].
    fn encrypt(
        &self,
        key: &Self::PublicKey,
        plaintext: &Plaintext,
        rng: &mut impl CryptoRng,
    ) -> Result<Self::Ciphertext, Error>;

    /// Makes the key that re-encrypts from `source` to `target`.
    fn rekey(
        &self,
        source: &Self::SecretKey,
        target: &Self::PublicKey,
        rng: &mut impl CryptoRng,
    ) -> Result<Self::ReKey, Error>;

    /// [`Self::rekey`] with the target's whole key pair. It also serves the sets whose target must take part.
    fn rekey_jointly(
        &self,
        source: &Self::SecretKey,
        target: &(Self::SecretKey, Self::PublicKey),
        rng: &mut impl CryptoRng,
    ) -> Result<Self::ReKey, Error> {
        self.rekey(source, &target.1, rng)
    }

    /// Takes one hop, or gives [`Error::NoHopsLeft`].
    ///
    /// `source` is the key that `ciphertext` is now under. Schemes that re-randomise need it.
    fn reencrypt(
        &self,
        source: &Self::PublicKey,
        rekey: &Self::ReKey,
        ciphertext: &Self::Ciphertext,
        rng: &mut impl CryptoRng,
    ) -> Result<Self::Ciphertext, Error>;

    /// Gives [`Self::plaintext_len`] coefficients. The wrong key gives wrong ones, and no error.
    fn decrypt(&self, key: &Self::SecretKey, ciphertext: &Self::Ciphertext) -> Result<Plaintext, Error>;
}

/// The bytes of a key or ciphertext of scheme `S`. They start with a version and name their parameter set.
pub trait Encoding<S>: Sized + Debug + Send + Sync {
    /// A vector of bytes; for a secret, one that is wiped on drop.
    type Bytes: AsRef<[u8]>;

    /// The one encoding of this value.
    fn to_bytes(&self) -> Self::Bytes;

    /// Reads what [`Self::to_bytes`] wrote under `params`. Anything else is an error, never a panic.
    fn from_bytes(params: &S, bytes: &[u8]) -> Result<Self, Error>;
}
