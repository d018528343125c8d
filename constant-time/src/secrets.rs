//! The source of every seed, key and plaintext that the check uses.

use std::convert::Infallible;

use rand_core::{Rng, TryCryptoRng, TryRng, utils};

use crate::valgrind::conceal;

/// A generator whose output is secret, and the same on every run.
pub struct Secrets(blake3::OutputReader);

impl Secrets {
    pub fn new() -> Self {
        Self(blake3::Hasher::new().finalize_xof())
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill_bytes(&mut bytes);
        bytes
    }
}

impl TryRng for Secrets {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(out);
        conceal(out);
        Ok(())
    }
}

impl TryCryptoRng for Secrets {}
