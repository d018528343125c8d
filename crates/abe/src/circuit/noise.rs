//! The noise that a circuit leaves.
//!
//! A product turns the errors `e` of a wire into `e·Ψ`. Digits with a mean of zero multiply the variance by
//! `n` times the sum of the digits' variances. A mean adds the polynomial `mean·(1 + X + … )` to every entry
//! of `Ψ`, which is huge at the roots near 1 and gives all the new errors a common part; the next product
//! adds those up in step. So the model follows both parts, at each root. The paper instead assumes a biased
//! sampler, which comes to nearly the same for binary digits.

use std::f64::consts::{LOG2_E, PI, SQRT_2};

use num_traits::ToPrimitive;

use super::{Circuit, Digits, Spec, errors, gates::Step};
use crate::Error;

/// The deviations of the part that a wire's errors share, and of each one's own, at each root.
type Noise = Vec<[f64; 2]>;

impl Spec {
    /// The base-2 logarithm of the deviation of the errors in an [`Evaluated`](super::Evaluated)
    /// ciphertext. Wires that meet in a sum count as if their errors were equal, so it can be too high.
    pub fn log2_noise(&self, circuit: &Circuit) -> Result<f64, Error> {
        Ok(self.deviation(circuit, self.real_modulus()?).log2())
    }

    /// The base-2 logarithm of the estimated probability that a key which is allowed fails to decrypt.
    pub fn log2_failure(&self, circuit: &Circuit) -> Result<f64, Error> {
        let q = self.real_modulus()?;
        let terms = (self.row_len() * self.degree) as f64;
        let deviation =
            self.deviation(circuit, q).hypot(errors::DEVIATION) * self.widths().preimage * terms.sqrt();
        let margin = q / 4.0 / deviation;
        // With binary digits one product of two Gaussians outweighs the rest, and its tail is exponential.
        let exponent = if self.digits == Digits::Binary { SQRT_2 * margin } else { margin * margin / 2.0 };
        Ok(((self.degree as f64).log2() - exponent * LOG2_E).min(0.0))
    }

    fn real_modulus(&self) -> Result<f64, Error> {
        Ok(self.find_modulus()?.0.to_f64().expect("a modulus is far below 2^1024"))
    }

    fn deviation(&self, circuit: &Circuit, q: f64) -> f64 {
        let (count, degree) = ((self.row_len() - 2) as f64, self.degree as f64);
        let (mean, variances) = match self.digits {
            Digits::Binary => (0.5, count / 4.0),
            Digits::Naf => (0.0, count / 3.0),
            Digits::Balanced(bits) => {
                let base = f64::from(1 << bits);
                (
                    0.0,
                    ((count - 1.0) * (base * base + 2.0) + (q / base.powf(count - 1.0)).powi(2) + 1.0) / 12.0,
                )
            }
        };
        // Without a mean, all roots are alike.
        let roots = if mean == 0.0 { 1 } else { self.degree / 2 };
        let means: Vec<f64> =
            (0..roots).map(|root| mean / (PI * (root as f64 + 0.5) / degree).sin()).collect();
        let (magnitudes, last_uses) = (circuit.magnitudes(), circuit.last_uses());
        let (fresh, inputs) = (vec![[0.0, errors::DEVIATION]; roots], 1 + circuit.attributes());
        let mut gates: Vec<Noise> = Vec::new();
        for (index, step) in circuit.steps.iter().enumerate() {
            let (left, right) = step.wires();
            let [a, b] =
                [left, right].map(|wire| wire.checked_sub(inputs).map_or(&fresh, |gate| &gates[gate]));
            let at_root = |root: usize| match (*step, a[root], b[root]) {
                (Step::Sum { .. }, a, b) => [a[0] + b[0], a[1] + b[1]],
                (Step::Product { is_nand, .. }, a, [common, own]) => {
                    let (weight, one) = (magnitudes[right] as f64, f64::from(is_nand) * errors::DEVIATION);
                    [
                        weight * a[0] + means[root] * (count * common).hypot(count.sqrt() * own),
                        weight * a[1] + one + (degree * variances).sqrt() * common.hypot(own),
                    ]
                }
            };
            gates.push((0..roots).map(at_root).collect());
            for wire in [left, right].into_iter().filter(|&wire| wire >= inputs && last_uses[wire] == index) {
                gates[wire - inputs] = Vec::new();
            }
        }
        let variance = gates.pop().into_iter().flatten().flatten().map(|x| x * x).sum::<f64>() / roots as f64;
        if variance.is_nan() { f64::INFINITY } else { variance.sqrt() }
    }
}
