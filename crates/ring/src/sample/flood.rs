//! Discrete Gaussians by rejection: the wide one of noise flooding, and one about any centre.
//!
//! Scaling a floating-point sample would leave the low bits fixed, and those are the bits that must
//! hide the noise. For deviation `4 · 2^k`, a candidate is `y · 2^k + u`, with `y` half-Gaussian of
//! deviation 4 and `u` uniform on `k` bits. With `f = u / 2^k`, keeping it with probability
//! `exp(−f(f + 2y) / 32)` corrects its weight from `exp(−y² / 32)` to `exp(−(y + f)² / 32)`. It then
//! gets a sign, and `−0` is discarded. About nine candidates in ten are kept.

use zeroize::Zeroizing;

use super::{Sampler, tables::HALF_GAUSSIAN_TAILS};
use crate::{backend::dispatch, nearest};

/// Candidates in one draw from the stream.
const BATCH: usize = 32;

/// A draw is five rows of `BATCH` 64-bit words: the low and high halves of the table's input, the low
/// and high halves of `u`, and the coin, whose lowest bit is the sign.
const ROWS: usize = 5;

/// `2^63 / i!`. With `x < 1/2`, the first term left out of `exp(−x)` is below 2^-60.
const INVERSE_FACTORIALS: [u64; 16] = {
    let mut terms = [1 << 63; 16];
    let mut i = 1;
    while i < terms.len() {
        terms[i] = terms[i - 1] / i as u64;
        i += 1;
    }
    terms
};

pub(super) fn sample(sampler: &mut Sampler, len: usize, k: u32) -> Zeroizing<Vec<i128>> {
    let mut samples = Zeroizing::new(Vec::with_capacity(len));
    // The half-Gaussian samples, the exponents, and the chances of being kept.
    let mut scratch = Zeroizing::new([[0u64; BATCH]; 3]);
    let [ys, exponents, chances] = &mut *scratch;
    while samples.len() < len {
        let random = sampler.words(2 * ROWS * BATCH);
        let (rows, _) = bytemuck::cast_slice::<u32, u64>(&random).as_chunks::<BATCH>();
        dispatch!(sampler.backend, |_| half_gaussians(&rows[0], &rows[1], ys));
        let offset = |i: usize| (u128::from(rows[3][i]) << 64 | u128::from(rows[2][i])) & ((1 << k) - 1);
        for i in 0..BATCH {
            exponents[i] = exponent(ys[i], (offset(i) << (127 - k) >> 63) as u64);
        }
        exp_minus_eight_times(exponents, chances);
        for i in 0..BATCH {
            let (magnitude, coin) = (i128::from(ys[i]) << k | offset(i) as i128, rows[4][i]);
            let sign = -i128::from(coin & 1);
            let minus_zero = ((magnitude - 1) & sign) >> 127;
            let heads = (i128::from(coin >> 1) - i128::from(chances[i])) >> 127;
            if heads & !minus_zero != 0 && samples.len() < len {
                samples.push((magnitude ^ sign) - sign);
            }
        }
    }
    samples
}

/// With the centre at `n + f`, a candidate is `n − y` or `n + 1 + y`. Its distance from the centre is
/// `y + f` or `y + (1 − f)`, so the same chance corrects its weight.
pub(super) fn round(sampler: &mut Sampler, centres: &[f64]) -> Zeroizing<Vec<i64>> {
    let mut samples = Zeroizing::new(vec![0; centres.len()]);
    let mut scratch = Zeroizing::new([[0u64; BATCH]; 3]);
    let [ys, exponents, chances] = &mut *scratch;
    let mut pending: Vec<usize> = (0..centres.len()).collect();
    while !pending.is_empty() {
        let batch = pending.split_off(pending.len().saturating_sub(BATCH));
        let random = sampler.words(2 * 3 * BATCH);
        let (rows, _) = bytemuck::cast_slice::<u32, u64>(&random).as_chunks::<BATCH>();
        dispatch!(sampler.backend, |_| half_gaussians(&rows[0], &rows[1], ys));
        for (i, &position) in batch.iter().enumerate() {
            let whole = nearest(centres[position] - 0.5);
            let fraction = nearest((centres[position] - whole as f64) * (1u64 << 51) as f64) as u64;
            let upwards = (rows[2][i] & 1).wrapping_neg();
            exponents[i] = exponent(ys[i], ((fraction - (fraction >> 51)) << 13) ^ upwards);
            samples[position] = whole - (ys[i] ^ upwards) as i64;
        }
        exp_minus_eight_times(exponents, chances);
        let discarded = batch.iter().enumerate().filter(|(i, _)| rows[2][*i] >> 1 >= chances[*i]);
        pending.extend(discarded.map(|(_, position)| position));
    }
    samples
}

/// Counts the entries above each 128-bit draw.
#[inline(always)]
fn half_gaussians(low: &[u64; BATCH], high: &[u64; BATCH], ys: &mut [u64; BATCH]) {
    ys.fill(0);
    for tail in &HALF_GAUSSIAN_TAILS {
        let (tail_low, tail_high) = (*tail as u64, (tail >> 64) as u64);
        for i in 0..BATCH {
            ys[i] += u64::from(high[i] < tail_high + u64::from(low[i] < tail_low));
        }
    }
}

/// An eighth of `f(f + 2y) / 32`. Both `f` and the result have 64 bits after the point.
fn exponent(y: u64, f: u64) -> u64 {
    mul_high(f, (f >> 8) + (y << 57))
}

/// `2^63 · exp(−8x)`, to within 2^-55 of the scale, for `x < 1/2` with 64 bits after the point.
fn exp_minus_eight_times(xs: &[u64; BATCH], out: &mut [u64; BATCH]) {
    // Eight chains at a time keep the multiplier busy.
    for (xs, out) in xs.as_chunks::<8>().0.iter().zip(out.as_chunks_mut::<8>().0) {
        out.fill(0);
        for &term in INVERSE_FACTORIALS.iter().rev() {
            for (sum, &x) in out.iter_mut().zip(xs) {
                *sum = term - mul_high(*sum, x);
            }
        }
        for power in out {
            for _ in 0..3 {
                *power = (u128::from(*power).pow(2) >> 63) as u64;
            }
        }
    }
}

fn mul_high(a: u64, b: u64) -> u64 {
    ((u128::from(a) * u128::from(b)) >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_of_keeping_a_candidate_is_exact_to_double_precision() {
        let fs: [u64; BATCH] = std::array::from_fn(|i| u64::MAX / (BATCH as u64 - 1) * i as u64);
        for y in 0..=HALF_GAUSSIAN_TAILS.len() as u64 {
            let mut chances = [0; BATCH];
            exp_minus_eight_times(&fs.map(|f| exponent(y, f)), &mut chances);
            for (f, chance) in fs.into_iter().zip(chances) {
                let f = f as f64 / 2f64.powi(64);
                let exact = (-f * (f + 2.0 * y as f64) / 32.0).exp();
                assert!((chance as f64 / 2f64.powi(63) / exact - 1.0).abs() < 2e-15, "y = {y}, f = {f}");
            }
        }
    }

    #[test]
    fn the_table_scan_turns_exactly_at_each_entry() {
        for (k, &tail) in HALF_GAUSSIAN_TAILS.iter().enumerate() {
            let draws: [u128; BATCH] = std::array::from_fn(|i| tail - (i % 2) as u128);
            let mut ys = [0; BATCH];
            half_gaussians(&draws.map(|x| x as u64), &draws.map(|x| (x >> 64) as u64), &mut ys);
            assert_eq!(ys[..2], [k as u64, k as u64 + 1]);
        }
    }
}
