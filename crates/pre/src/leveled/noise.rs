//! The noise model. It is a heuristic, which the tests compare with measurements.
//!
//! Noise is a sum of products of polynomials, and so its evaluations at the complex roots of `X^N + 1`
//! are products of Gaussians. A coefficient is the mean of those `N` values: Gaussian, except when one
//! of them is very large. So the model keeps a deviation, and a bound on the largest evaluation.

use std::f64::consts::LN_2;

use veilbus_ring::ERROR_DEVIATION;

use super::{Basis, Gadget};
use crate::bounds::{TAIL_DEVIATIONS, fresh_variance, rounding_variance};

/// An estimate of `c0 + c1·s − Q·m/t`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Noise {
    /// Of one coefficient.
    pub(crate) deviation: f64,
    /// A bound on every evaluation, over `√N`, which makes their root mean square the deviation.
    pub(crate) peak: f64,
}

/// How the rows of a key-switching key were encrypted.
#[derive(Clone, Copy)]
pub(crate) enum Rows {
    Secret,
    Public,
}

/// Peaks in deviations, for products of one, two and three complex Gaussians. Such a product passes `x`
/// with probability about `exp(−k·x^(2/k))`, which these bring below 2^-140 over 2^14 evaluations.
const PEAKS: [f64; 3] = [11.0, 56.0, 240.0];
/// Allows for several peaks in one ciphertext's history. No failure bound is lower.
const LOG2_PEAK_FAILURE: f64 = -136.0;
/// Allows for keys that are longer than the average.
const KEY_MARGIN: f64 = 1.1;

impl Noise {
    pub(crate) fn fresh(basis: &Basis) -> Self {
        Self::of_factors(2, fresh_variance(basis.degree).sqrt())
    }

    pub(crate) fn flood(log_deviation: u32) -> Self {
        Self::of_factors(1, (1u128 << log_deviation) as f64)
    }

    /// What a key switch at `level` adds: `Σ digit · (the noise of its row) / P`, and the rounding.
    pub(crate) fn of_switch(basis: &Basis, gadget: Gadget, level: usize, rows: Rows) -> Self {
        let special = basis.product(gadget.special());
        let squares: f64 = gadget.digits(level).map(|digit| (basis.product(digit) / special).powi(2)).sum();
        let digits = (basis.degree as f64 * squares / 12.0).sqrt();
        let noise = match rows {
            Rows::Secret => Self::of_factors(2, digits * ERROR_DEVIATION),
            Rows::Public => Self::of_factors(3, digits * Self::fresh(basis).deviation),
        };
        if gadget.special_primes == 0 { noise } else { noise.plus(Self::rounding(basis)) }
    }

    /// The sum of two uncorrelated noises.
    pub(crate) fn plus(self, other: Self) -> Self {
        let variance = self.deviation * self.deviation + other.deviation * other.deviation;
        Self { deviation: variance.sqrt(), peak: self.peak + other.peak }
    }

    /// The sum of two noises that may be correlated, or even equal.
    pub(crate) fn plus_correlated(self, other: Self) -> Self {
        Self { deviation: self.deviation + other.deviation, peak: self.peak + other.peak }
    }

    /// Of the product with any polynomial whose coefficients are at most `magnitude`.
    pub(crate) fn times_plain(self, basis: &Basis, magnitude: f64) -> Self {
        let degree = basis.degree as f64;
        Self { deviation: self.deviation * degree.sqrt(), peak: self.peak * degree }.scaled(magnitude)
    }

    pub(crate) fn scaled(self, factor: f64) -> Self {
        Self { deviation: self.deviation * factor, peak: self.peak * factor }
    }

    /// Of `t · (c ⊗ c')`, which is `t·e·e'`.
    ///
    /// Factors under one key are large at the same roots. That doubles the deviation of a square, and
    /// does more to factors that are products already, which their high peaks give away.
    pub(crate) fn times(self, other: Self, basis: &Basis, plaintext_modulus: f64) -> Self {
        let excess = |noise: Self| (noise.peak / noise.deviation / PEAKS[1]).max(1.0);
        let correlation = 2.0 * (excess(self) * excess(other)).sqrt().sqrt();
        Self { deviation: correlation * self.deviation * other.deviation, peak: self.peak * other.peak }
            .scaled(plaintext_modulus * (basis.degree as f64).sqrt())
    }

    /// After a modulus switch between two levels.
    pub(crate) fn lowered(self, basis: &Basis, from: usize, to: usize) -> Self {
        if from == to { self } else { self.scaled(1.0 / basis.product(to..from)).plus(Self::rounding(basis)) }
    }

    /// A bound on one coefficient.
    pub(crate) fn bound(self, basis: &Basis) -> f64 {
        TAIL_DEVIATIONS * KEY_MARGIN * self.deviation + self.spike(basis)
    }

    /// The bound as a fraction of the modulus at `level`.
    pub(crate) fn share(self, basis: &Basis, level: usize) -> f64 {
        self.bound(basis) / basis.product(0..level)
    }

    /// Of a bound on the chance that any of `count` coefficients is beyond `room`.
    pub(crate) fn log2_failure(self, basis: &Basis, room: f64, count: usize) -> f64 {
        let deviations = ((room - self.spike(basis)) / (KEY_MARGIN * self.deviation)).max(0.0);
        let tail = (2.0 * count as f64).log2() - deviations * deviations / (2.0 * LN_2);
        (tail.exp2() + LOG2_PEAK_FAILURE.exp2()).log2().min(0.0)
    }

    /// The most that one evaluation and its conjugate add to a coefficient.
    fn spike(self, basis: &Basis) -> f64 {
        2.0 * self.peak / (basis.degree as f64).sqrt()
    }

    fn rounding(basis: &Basis) -> Self {
        Self::of_factors(2, rounding_variance(basis.degree).sqrt())
    }

    fn of_factors(factors: usize, deviation: f64) -> Self {
        Self { deviation, peak: PEAKS[factors - 1] * deviation }
    }
}

/// The lowest level, up to `from`, at which an operation's `noise` is within 5% of its least share.
pub(crate) fn lowest_cheap_level(basis: &Basis, from: usize, noise: impl Fn(usize) -> Noise) -> usize {
    let shares: Vec<f64> = (1..=from).map(|level| noise(level).share(basis, level)).collect();
    let least = shares.iter().copied().fold(f64::INFINITY, f64::min);
    (1..from).find(|&level| shares[level - 1] <= 1.05 * least).unwrap_or(from)
}
