//! The variances and limits that the noise models of all the flooding schemes start from.

use veilbus_ring::ERROR_DEVIATION;

/// Sets fit for topics fail to decrypt with probability below 2 to the minus this.
pub(crate) const FAILURE_BITS: u32 = 128;

/// The least ν of a flooding set that is fit for topics.
pub(crate) const STATISTICAL_BITS_MIN: u32 = 40;

/// `√(2 · 128 · ln 2)`: a Gaussian passes so many deviations with probability below 2^-128.
pub(crate) const TAIL_DEVIATIONS: f64 = 13.33;

/// Secrets with more non-zero coefficients are drawn again. It is six deviations above the mean.
pub(crate) fn weight_max(degree: usize) -> usize {
    (2 * degree + (72 * degree).isqrt()) / 3 + 1
}

/// Of `e·v + e0 + e1·s`, in a public-key encryption.
pub(crate) fn fresh_variance(degree: usize) -> f64 {
    ERROR_DEVIATION.powi(2) * (1.0 + 2.0 * mean_weight(degree))
}

/// Of `r0 + r1·s`, from rounding both halves of a ciphertext.
pub(crate) fn rounding_variance(degree: usize) -> f64 {
    (1.0 + mean_weight(degree)) / 12.0
}

/// Of the least flood that hides a noise of Euclidean norm `t`: `σ = √(12τ) · 2^(ν/2) · t`, by Theorem 3
/// of Cohen et al.
pub(crate) fn log2_flood(norm: f64, statistical_bits: u32, budget: u64) -> f64 {
    ((12.0 * budget as f64).log2() + f64::from(statistical_bits)) / 2.0 + norm.log2()
}

fn mean_weight(degree: usize) -> f64 {
    2.0 * degree as f64 / 3.0
}
