//! The key under which a gateway keeps its state in its member's home.

use zeroize::Zeroizing;

use crate::{
    Digest,
    digest::derive,
    primitives::GCM_TAG_BYTES,
    random::{self, Random, Secret},
    seal::OneTimeKey,
};

const SALT_BYTES: usize = 16;

/// A key that is derived from an identity, so that the home's passphrase guards whatever it seals.
pub struct StateKey(Secret);

impl StateKey {
    pub(crate) fn new(seed: &Secret, salt: &[u8]) -> Self {
        Self(derive("veilbus 1 state key", &[&**seed, salt]))
    }

    /// Seals one row. It opens only with the same `place`, so no row can stand in for another.
    pub fn seal(&self, place: &[u8], plaintext: &[u8], rng: &mut Random) -> Vec<u8> {
        let salt = random::bytes::<SALT_BYTES>(rng);
        let mut sealed = Vec::with_capacity(SALT_BYTES + plaintext.len() + GCM_TAG_BYTES);
        sealed.extend(salt);
        self.row_key(place, &salt).seal(plaintext, &mut sealed);
        sealed
    }

    /// Returns `None` if the row is damaged, or is from another place or key.
    pub fn open(&self, place: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (salt, body) = sealed.split_first_chunk()?;
        self.row_key(place, salt).open(salt, body).map(Zeroizing::new)
    }

    /// A hash of a name, from which nobody who lacks the key can tell the name.
    pub fn blind(&self, kind: &str, name: &[u8]) -> Digest {
        Digest::of("veilbus 1 state name", &[&*self.0, kind.as_bytes(), name])
    }

    fn row_key(&self, place: &[u8], salt: &[u8; SALT_BYTES]) -> OneTimeKey {
        OneTimeKey::derive("veilbus 1 state row", &[&*self.0, place, salt])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SystemRng;

    #[test]
    fn a_row_opens_only_unchanged_in_its_place_and_under_its_key() {
        let seed = Secret::new([1; 32]);
        let key = StateKey::new(&seed, b"one");
        let other = StateKey::new(&seed, b"other");
        let sealed = key.seal(b"here", b"value", &mut SystemRng);
        assert_eq!(*key.open(b"here", &sealed).unwrap(), b"value");
        assert_ne!(key.seal(b"here", b"value", &mut SystemRng), sealed);
        assert!(key.open(b"there", &sealed).is_none());
        assert!(other.open(b"here", &sealed).is_none());
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert!(key.open(b"here", &altered).is_none());
            assert!(key.open(b"here", &sealed[..index]).is_none());
        }
        assert_ne!(key.blind("name", b"lamp"), other.blind("name", b"lamp"));
    }
}
