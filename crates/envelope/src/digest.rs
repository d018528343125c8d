//! Hashes, key derivation and short identifiers. All are BLAKE3, each under its own context string.

use std::fmt;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// A 256-bit hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

/// A 128-bit identifier: of a publisher's run or an upload.
pub type Token = [u8; 16];

impl Digest {
    /// Hashes `parts`, each preceded by its length, for the purpose that `context` names.
    pub fn of(context: &'static str, parts: &[&[u8]]) -> Self {
        Self(*derive(context, parts))
    }

    /// The first bytes, as a short identifier.
    pub fn prefix<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|i| self.0[i])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// [`Digest::of`] for a secret result.
pub(crate) fn derive(context: &'static str, parts: &[&[u8]]) -> Zeroizing<[u8; 32]> {
    let mut hasher = Zeroizing::new(blake3::Hasher::new_derive_key(context));
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    Zeroizing::new(hasher.finalize().into())
}
