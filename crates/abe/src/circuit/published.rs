//! The paper's sets, its timings, and its own estimates of noise.

use super::{Digits, Modulus, Spec, errors};

/// A row of Table VII: a tree of NAND gates, with NAF digits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PaperRow {
    /// The set. Seven of the ten sizes are [below the standard](super::Params::even_below_standard).
    pub spec: Spec,
    /// What the authors measured on a Titan Xp.
    pub titan_xp: Times,
}

/// Milliseconds for each operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    /// Encrypt.
    pub encrypt_ms: f64,
    /// EvalPK and EvalCT together.
    pub changing_ms: f64,
    /// EvalCT alone.
    pub fixed_ms: f64,
}

/// `k`, `n`, and the times for a prime and for a composite modulus. One is misprinted as 2.027.
#[expect(clippy::approx_constant, reason = "6.28 is a time")]
const TABLE_VII: [(u32, usize, [f64; 3], [f64; 3]); 10] = [
    (36, 1024, [0.76, 0.41, 0.23], [0.57, 0.36, 0.19]),
    (51, 2048, [2.85, 3.76, 1.70], [1.71, 3.94, 1.62]),
    (60, 2048, [6.28, 13.6, 6.55], [3.51, 12.0, 4.91]),
    (69, 2048, [13.3, 38.2, 17.6], [7.79, 35.1, 13.6]),
    (82, 4096, [67.5, 264.0, 112.0], [39.7, 245.0, 91.8]),
    (92, 4096, [137.0, 642.0, 271.0], [72.0, 594.0, 224.0]),
    (102, 4096, [354.0, 1668.0, 749.0], [196.0, 1555.0, 643.0]),
    (112, 4096, [834.0, 3860.0, 1697.0], [424.0, 3579.0, 1437.0]),
    (122, 4096, [2027.0, 10183.0, 4928.0], [1084.0, 9149.0, 3971.0]),
    (132, 4096, [4705.0, 24503.0, 11455.0], [2565.0, 22396.0, 9411.0]),
];

impl PaperRow {
    /// The rows for 2, 4, … 1024 attributes.
    pub fn all(modulus: Modulus) -> Vec<Self> {
        let row = |((modulus_bits, degree, prime, composite), depth): ((_, _, [f64; 3], _), u32)| {
            let [encrypt_ms, changing_ms, fixed_ms] =
                if modulus == Modulus::Prime { prime } else { composite };
            Self {
                spec: Spec { attributes: 1 << depth, degree, modulus_bits, modulus, digits: Digits::Naf },
                titan_xp: Times { encrypt_ms, changing_ms, fixed_ms },
            }
        };
        TABLE_VII.into_iter().zip(1..).map(row).collect()
    }
}

impl Spec {
    /// The paper's estimate for the errors after a tree of this depth, as in Table VIII: their mean and
    /// their deviation. It supposes that errors and NAF digits have a mean of 2^-8. `None` for other digits.
    pub fn paper_noise(&self, depth: u32) -> Option<(f64, f64)> {
        const BIAS: f64 = 1.0 / 256.0;
        let (digit_mean, digit_deviation): (f64, f64) = match self.digits {
            Digits::Binary => (0.5, 0.5),
            Digits::Naf => (BIAS, 0.58),
            Digits::Balanced(_) => return None,
        };
        let terms = (self.row_len() * self.degree) as f64;
        Some((0..depth).fold((BIAS, errors::DEVIATION), |(mean, deviation), _| {
            let product = (deviation * digit_deviation.hypot(digit_mean)).hypot(mean * digit_deviation);
            (terms * mean * digit_mean, terms.sqrt() * product)
        }))
    }

    /// The paper's estimate of the bits that the modulus needs for a tree of this depth, by its equations
    /// (13) and (14). A set of Table IX is the least whose own size gives an estimate below it.
    pub fn paper_modulus_bits(&self, depth: u32) -> Option<f64> {
        let ((mean, deviation), degree) = (self.paper_noise(depth)?, self.degree as f64);
        let spectral = (degree * f64::from(self.modulus_bits)).sqrt() + (2.0 * degree).sqrt() + 4.7;
        let (key, noise) = (1.8 * errors::DEVIATION.powi(2) * spectral, mean + deviation * 128f64.sqrt());
        Some((4.0 * (self.row_len() as f64 * degree).sqrt() * noise * key).log2())
    }
}
