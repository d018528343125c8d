//! Randomness, from AWS-LC's generator, which reseeds after a fork.

use std::convert::Infallible;

use rand_core::{TryCryptoRng, TryRng};
use zeroize::Zeroizing;

/// A 256-bit secret, wiped on drop.
pub type Secret = Zeroizing<[u8; 32]>;

pub fn secret() -> Secret {
    Zeroizing::new(bytes())
}

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut out = [0; N];
    let Ok(()) = SystemRng.try_fill_bytes(&mut out);
    out
}

/// The generator in the form that the lattice crates take.
pub struct SystemRng;

impl TryRng for SystemRng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(bytes()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(bytes()))
    }

    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), Infallible> {
        aws_lc_rs::rand::fill(out).expect("AWS-LC aborts rather than return without randomness");
        Ok(())
    }
}

impl TryCryptoRng for SystemRng {}
