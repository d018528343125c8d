//! Authenticated encryption: under a key that is used once, and to a card's hybrid key.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    agreement::{self, PrivateKey, UnparsedPublicKey, X25519},
    kem::{DecapsulationKey, EncapsulationKey, ML_KEM_768},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    Result,
    digest::derive,
    error,
    random::{self, Secret},
};

const TAG_BYTES: usize = 16;

/// An AES-256-GCM key for one plaintext. Sealing consumes it, which is what makes the fixed nonce safe.
pub(crate) struct OneTimeKey(LessSafeKey);

impl OneTimeKey {
    pub fn derive(context: &'static str, parts: &[&[u8]]) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &*derive(context, parts)).expect("the key has 32 bytes");
        Self(LessSafeKey::new(key))
    }

    /// Appends the sealed `plaintext` to `record`, and authenticates what `record` held before.
    pub fn seal(self, plaintext: &[u8], record: &mut Vec<u8>) {
        let start = record.len();
        record.extend_from_slice(plaintext);
        let (header, body) = record.split_at_mut(start);
        let tag = self.0.seal_in_place_separate_tag(nonce(), Aad::from(header), body);
        record.extend_from_slice(tag.expect("records are far below GCM's limit").as_ref());
    }

    pub fn open(self, header: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (body, tag) = sealed.split_at(sealed.len().checked_sub(TAG_BYTES)?);
        let mut plaintext = vec![0; body.len()];
        self.0.open_separate_gather(nonce(), Aad::from(header), body, tag, &mut plaintext).ok()?;
        Some(plaintext)
    }
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

/// A public key that secrets are sealed to: ML-KEM-768 and X25519, of which one must hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SealingKey {
    ml_kem: Bytes,
    x25519: [u8; 32],
}

/// The private half of a [`SealingKey`].
#[derive(Serialize, Deserialize)]
pub(crate) struct OpeningKey {
    ml_kem: Zeroizing<Vec<u8>>,
    x25519: Secret,
    pub public: SealingKey,
}

/// A secret that only one [`OpeningKey`] opens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sealed {
    ml_kem: Bytes,
    x25519: [u8; 32],
    secret: Bytes,
}

impl SealingKey {
    pub fn seal(&self, secret: &[u8]) -> Result<Sealed> {
        let unusable = || error!(Invalid, "the card's encryption key is malformed");
        let theirs = EncapsulationKey::new(&ML_KEM_768, &self.ml_kem).map_err(|_| unusable())?;
        let (ciphertext, shared) = theirs.encapsulate().map_err(|_| unusable())?;
        let ephemeral = random::secret();
        let ml_kem = Bytes::copy_from_slice(ciphertext.as_ref());
        let mut sealed = Sealed { ml_kem, x25519: x25519_public(&ephemeral), secret: Bytes::new() };
        let agreed = x25519(&ephemeral, &self.x25519).ok_or_else(unusable)?;
        let mut body = Vec::with_capacity(secret.len() + TAG_BYTES);
        self.combine(shared.as_ref(), &agreed, &sealed).seal(secret, &mut body);
        sealed.secret = body.into();
        Ok(sealed)
    }

    /// Hashes both shared secrets with both ciphertexts and both public keys.
    fn combine(&self, ml_kem: &[u8], x25519: &Secret, sealed: &Sealed) -> OneTimeKey {
        let parts: [&[u8]; 6] =
            [ml_kem, &**x25519, &sealed.ml_kem, &sealed.x25519, &self.ml_kem, &self.x25519];
        OneTimeKey::derive("veilbus 1 sealed secret", &parts)
    }
}

impl OpeningKey {
    pub fn generate() -> Self {
        const FRESH: &str = "a fresh ML-KEM key has both halves";
        let private = DecapsulationKey::generate(&ML_KEM_768).expect(FRESH);
        let public = private.encapsulation_key().expect(FRESH).key_bytes().expect(FRESH);
        let x25519 = random::secret();
        Self {
            ml_kem: Zeroizing::new(private.key_bytes().expect(FRESH).as_ref().to_vec()),
            public: SealingKey {
                ml_kem: Bytes::copy_from_slice(public.as_ref()),
                x25519: x25519_public(&x25519),
            },
            x25519,
        }
    }

    pub fn open(&self, sealed: &Sealed) -> Option<Zeroizing<Vec<u8>>> {
        let private = DecapsulationKey::new(&ML_KEM_768, &self.ml_kem).ok()?;
        let shared = private.decapsulate(sealed.ml_kem.as_ref().into()).ok()?;
        let agreed = x25519(&self.x25519, &sealed.x25519)?;
        let key = self.public.combine(shared.as_ref(), &agreed, sealed);
        key.open(&[], &sealed.secret).map(Zeroizing::new)
    }
}

fn x25519_private(secret: &Secret) -> PrivateKey {
    PrivateKey::from_private_key(&X25519, &**secret).expect("any 32 bytes are an X25519 key")
}

fn x25519_public(secret: &Secret) -> [u8; 32] {
    let public = x25519_private(secret).compute_public_key().expect("every X25519 key has a public half");
    public.as_ref().try_into().expect("an X25519 key has 32 bytes")
}

fn x25519(secret: &Secret, theirs: &[u8; 32]) -> Option<Secret> {
    let copy = |agreed: &[u8]| agreed.try_into().map(Zeroizing::new).map_err(drop);
    agreement::agree(&x25519_private(secret), UnparsedPublicKey::new(&X25519, theirs), (), copy).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opening_takes_both_private_keys() {
        let (key, other) = (OpeningKey::generate(), OpeningKey::generate());
        let sealed = key.public.seal(&[7; 32]).unwrap();
        assert_eq!(*key.open(&sealed).unwrap(), [7; 32]);
        for (ml_kem, x25519) in [(&key, &other), (&other, &key)] {
            let half = OpeningKey {
                ml_kem: ml_kem.ml_kem.clone(),
                x25519: x25519.x25519.clone(),
                public: key.public.clone(),
            };
            assert!(half.open(&sealed).is_none());
        }
    }
}
