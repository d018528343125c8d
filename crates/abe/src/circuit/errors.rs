//! The paper's error distribution, from ChaCha20, which a GPU computes as easily as a CPU.

use chacha20::ChaCha20Rng;
use rand_core::{Rng, SeedableRng};
use veilbus_ring::{Backend, Small, Words};

pub(super) const DEVIATION: f64 = 4.57825;

/// Entry `k` is `2^31 · P(|x| > k)`, rounded.
pub(super) const TAILS: [u32; 29] = [
    1_960_354_936,
    1_594_919_609,
    1_254_722_321,
    952_774_863,
    697_262_381,
    491_117_253,
    332_549_729,
    216_261_536,
    134_952_800,
    80_750_337,
    46_300_987,
    25_426_142,
    13_366_187,
    6_723_430,
    3_234_990,
    1_488_387,
    654_633,
    275_178,
    110_526,
    42_411,
    15_544,
    5_441,
    1_819,
    580,
    177,
    51,
    14,
    4,
    1,
];

/// One polynomial, from the stream of this number. Each coefficient takes a word: its top bit is the sign,
/// and the rest is compared with the whole table.
pub(super) fn draw(backend: Backend, seed: &[u8; 32], stream: u64, degree: usize) -> Small {
    let (mut generator, mut words) = (ChaCha20Rng::from_seed(*seed), Words::zeroed(degree));
    generator.set_stream(stream);
    generator.fill_bytes(bytemuck::cast_slice_mut(&mut words));
    backend.vectorise(
        #[inline(always)]
        || {
            for word in words.iter_mut() {
                let (sign, draw) = ((*word as i32 >> 31) as u32, *word & (u32::MAX >> 1));
                let magnitude =
                    TAILS.iter().fold(0u32, |sum, &tail| sum.wrapping_add(draw.wrapping_sub(tail) >> 31));
                *word = (magnitude ^ sign).wrapping_sub(sign);
            }
            Small::from_fn(degree, TAILS.len() as u32, |i| words[i] as i32)
        },
    )
}

#[test]
fn the_table_follows_its_formula_to_the_end() {
    let tail =
        |from: usize| (from..200).rev().map(|x| (-0.5 * (x as f64 / DEVIATION).powi(2)).exp()).sum::<f64>();
    for (k, &entry) in TAILS.iter().chain(&[0]).enumerate() {
        assert_eq!(f64::from(entry), (2f64.powi(32) * tail(k + 1) / (2.0 * tail(0) - 1.0)).round());
    }
}
