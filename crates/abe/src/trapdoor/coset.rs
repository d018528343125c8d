//! Gaussian sampling from a coset of the gadget's lattice, for any modulus.
//!
//! This is the randomised nearest-plane algorithm of Gentry, Peikert and Vaikuntanathan, "Trapdoors for Hard
//! Lattices and New Cryptographic Constructions", on the basis that Micciancio and Peikert give: the
//! vectors `b·e_i − e_(i+1)`, and the digits of `q`.

use veilbus_ring::{ROUNDING_DEVIATION, Sampler};
use zeroize::Zeroizing;

use crate::wide::Gadget;

#[derive(Clone, Debug)]
pub(super) struct CosetSampler {
    planes: Vec<Plane>,
}

#[derive(Clone, Debug)]
struct Plane {
    vector: Vec<f64>,
    /// The Gram–Schmidt vector, divided by its squared length.
    dual: Vec<f64>,
    /// The deviation of the real Gaussian that widens a rounding to this plane's deviation.
    widening: f64,
}

/// The deviation of each sampled digit. No Gram–Schmidt vector is longer than `√(b² + 1)`.
pub(super) fn deviation(log_base: u32) -> f64 {
    ROUNDING_DEVIATION * f64::from(1 << log_base).hypot(1.0)
}

impl CosetSampler {
    pub(super) fn new(gadget: &Gadget) -> Self {
        let (count, bits) = (gadget.count, gadget.digits.log_base());
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let (mut planes, mut orthogonal) = (Vec::<Plane>::new(), Vec::<Vec<f64>>::new());
        for i in 0..count {
            let mut vector = vec![0.0; count];
            if i + 1 < count {
                (vector[i], vector[i + 1]) = (f64::from(1 << bits), -1.0);
            } else {
                for bit in (0..gadget.shape.bits()).filter(|&bit| gadget.shape.modulus.bit(bit.into())) {
                    vector[(bit / bits) as usize] += f64::from(1 << (bit % bits));
                }
            }
            let mut rest = vector.clone();
            for (plane, earlier) in planes.iter().zip(&orthogonal) {
                let along = dot(&rest, &plane.dual);
                rest.iter_mut().zip(earlier).for_each(|(x, y)| *x -= along * y);
            }
            let square = dot(&rest, &rest);
            let widening = (deviation(bits).powi(2) / square - ROUNDING_DEVIATION.powi(2)).max(0.0).sqrt();
            planes.push(Plane { vector, dual: rest.iter().map(|x| x / square).collect(), widening });
            orthogonal.push(rest);
        }
        Self { planes }
    }

    /// Replaces digits with Gaussian ones of the same weighted sum modulo `q`. `digits` has a row for each
    /// power of the base, and a column for each coefficient.
    pub(super) fn resample(&self, digits: &mut [&mut [f64]], sampler: &mut Sampler) {
        for Plane { vector, dual, widening } in self.planes.iter().rev() {
            let mut centres: Zeroizing<Vec<f64>> = sampler.normal(digits[0].len());
            centres.iter_mut().for_each(|centre| *centre *= widening);
            for (row, weight) in digits.iter().zip(dual).filter(|(_, weight)| **weight != 0.0) {
                centres.iter_mut().zip(row.iter()).for_each(|(centre, digit)| *centre += digit * weight);
            }
            let steps = sampler.round(&centres);
            for (row, weight) in digits.iter_mut().zip(vector).filter(|(_, weight)| **weight != 0.0) {
                row.iter_mut().zip(steps.iter()).for_each(|(digit, &step)| *digit -= step as f64 * weight);
            }
        }
    }
}
