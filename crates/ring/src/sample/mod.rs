//! Expanding a seed into the distributions that lattice schemes draw from.

mod flood;
mod tables;

use std::{fmt, ops::RangeInclusive};

use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use zeroize::Zeroizing;

use crate::{Backend, Poly, Ring, Small, Words, backend::dispatch, modulus::sign_mask};
use tables::ERROR_TAILS;

/// The standard deviation of [`Sampler::error`].
pub const ERROR_DEVIATION: f64 = 3.19;

/// The base-2 logarithms of the deviations that [`Sampler::flood`] offers.
pub const FLOOD_LOG_DEVIATIONS: RangeInclusive<u32> = 2..=120;

/// The standard deviation of [`Sampler::round`].
pub const ROUNDING_DEVIATION: f64 = 4.0;

/// A deterministic source of samples. What it gives for a seed is a stored format and never changes.
///
/// The stream is AES-256-CTR keyed with the seed. Each counter block is the label and then the block's
/// number, both as 64 big-endian bits. Every draw starts at a new block, and reads little-endian words.
pub struct Sampler {
    cipher: EncryptingKey,
    counter: u128,
    backend: Backend,
}

impl Sampler {
    /// Starts stream `label` of `seed`. The back end affects only the speed.
    pub fn new(backend: Backend, seed: &[u8; 32], label: u64) -> Self {
        let cipher = UnboundCipherKey::new(&AES_256, seed).and_then(EncryptingKey::ctr);
        Self {
            cipher: cipher.expect("AES-256 takes any 32 bytes"),
            counter: u128::from(label) << 64,
            backend,
        }
    }

    /// The next `len` words of the stream.
    pub fn words(&mut self, len: usize) -> Words {
        let mut words = Words::zeroed(len);
        self.xor_stream(&mut words);
        words
    }

    /// Coefficients from {−1, 0, 1}, each with probability 1/3 to within 2^-16.
    ///
    /// Each takes 16 bits `x`, and is `⌊(3x + 1) / 2^16⌋ − 1`.
    pub fn ternary(&mut self, len: usize) -> Small {
        let (random, mut words) = (self.words(len.div_ceil(2)), Words::zeroed(len));
        dispatch!(self.backend, |_| {
            for (out, &x) in words.iter_mut().zip(bytemuck::cast_slice::<u32, u16>(&random)) {
                *out = ((3 * u32::from(x) + 1) >> 16).wrapping_sub(1);
            }
        });
        Small { words, bound: 1 }
    }

    /// Discrete Gaussian coefficients of deviation [`ERROR_DEVIATION`], with probabilities rounded to
    /// 32 bits.
    ///
    /// Each takes a word. Its top bit is the sign, and the rest is compared with a whole table.
    pub fn error(&mut self, len: usize) -> Small {
        let mut words = self.words(len);
        dispatch!(self.backend, |_| {
            for word in words.iter_mut() {
                let (sign, draw) = (sign_mask(*word as i32), *word & (u32::MAX >> 1));
                let mut magnitude = 0;
                for tail in ERROR_TAILS {
                    magnitude += draw.wrapping_sub(tail) >> 31;
                }
                *word = (magnitude ^ sign).wrapping_sub(sign);
            }
        });
        Small { words, bound: ERROR_TAILS.len() as u32 }
    }

    /// A uniform element, which is uniform in either domain.
    ///
    /// Each limb takes `N` words, masked to the width of its prime. Then each position that is not below
    /// the prime, in order, takes the first such word that is, from further draws of 64 words; what is
    /// left of those is dropped with the limb. Timing shows only which words were discarded.
    pub fn uniform<D>(&mut self, ring: &Ring) -> Poly<D> {
        let mut poly = Poly::zero(ring);
        for (modulus, limb) in poly.limbs_mut() {
            self.uniform_limb(modulus.value(), (1 << modulus.bits()) - 1, limb);
        }
        poly
    }

    /// Discrete Gaussian integers of deviation `2^log_deviation`, right down to their lowest bits.
    ///
    /// Timing shows only which candidates were discarded, and those are independent of the result.
    ///
    /// # Panics
    /// If `log_deviation` is outside [`FLOOD_LOG_DEVIATIONS`].
    pub fn flood(&mut self, len: usize, log_deviation: u32) -> Zeroizing<Vec<i128>> {
        assert!(FLOOD_LOG_DEVIATIONS.contains(&log_deviation));
        flood::sample(self, len, log_deviation - 2)
    }

    /// Real Gaussians of deviation 1, to 48 bits after the point. Timing is as for [`Self::flood`].
    pub fn normal(&mut self, len: usize) -> Zeroizing<Vec<f64>> {
        let scale = |&x: &i128| x as i64 as f64 / (1u64 << 48) as f64;
        Zeroizing::new(self.flood(len, 48).iter().map(scale).collect())
    }

    /// A discrete Gaussian integer of deviation [`ROUNDING_DEVIATION`] about each centre, whose magnitude
    /// must be below 2^50.
    ///
    /// Timing shows only which candidates were discarded, and their rate is the same for every centre.
    pub fn round(&mut self, centres: &[f64]) -> Zeroizing<Vec<i64>> {
        flood::round(self, centres)
    }

    fn uniform_limb(&mut self, q: u32, mask: u32, limb: &mut [u32]) {
        self.xor_stream(limb);
        let (mut spare, mut used) = (Words::zeroed(0), 0);
        dispatch!(self.backend, |_| {
            for chunk in limb.as_chunks_mut::<64>().0 {
                let mut signs = u32::MAX;
                for word in chunk.iter_mut() {
                    *word &= mask;
                    signs &= word.wrapping_sub(q);
                }
                if signs >> 31 == 1 {
                    continue;
                }
                for word in chunk {
                    while *word >= q {
                        if used == spare.len() {
                            (spare, used) = (self.words(64), 0);
                        }
                        (*word, used) = (spare[used] & mask, used + 1);
                    }
                }
            }
        });
    }

    fn xor_stream(&mut self, words: &mut [u32]) {
        let first_block = EncryptionContext::Iv128(self.counter.to_be_bytes().into());
        self.counter += words.len().div_ceil(4) as u128;
        let done = self.cipher.less_safe_encrypt(bytemuck::cast_slice_mut(words), first_block);
        done.expect("counter mode takes any length");
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").finish_non_exhaustive()
    }
}
