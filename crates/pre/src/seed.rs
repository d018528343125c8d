//! Secret seeds, and the hashes that derive one from another.

use rand_core::CryptoRng;
use zeroize::Zeroizing;

pub(crate) type Seed = Zeroizing<[u8; 32]>;

pub(crate) fn draw_seed(rng: &mut impl CryptoRng) -> Seed {
    let mut seed = Seed::default();
    rng.fill_bytes(&mut *seed);
    seed
}

/// The BLAKE3 hash of `parts`, one after another, from a hasher that is then wiped.
pub(crate) fn hash(hasher: blake3::Hasher, parts: &[&[u8]]) -> Seed {
    let mut hasher = Zeroizing::new(hasher);
    for part in parts {
        hasher.update(part);
    }
    Zeroizing::new(hasher.finalize().into())
}

pub(crate) fn derive(context: &str, parts: &[&[u8]]) -> Seed {
    hash(blake3::Hasher::new_derive_key(context), parts)
}

pub(crate) fn keyed_hash(key: &Seed, parts: &[&[u8]]) -> Seed {
    hash(blake3::Hasher::new_keyed(key), parts)
}
