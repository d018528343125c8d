//! Moving between moduli without leaving the residue number system.
//!
//! All three operations follow Halevi, Polyakov and Shoup, "An Improved RNS Variant of the BFV
//! Homomorphic Encryption Scheme": with `y_i = x · (Q/q_i)^-1 mod q_i`, the fraction `x / Q` is
//! `Σ y_i / q_i` modulo 1. The sum is taken in fixed point, so that it is the same on every back end.

use crate::{Coeff, Modulus, Poly, Ring, Small, Words, backend::dispatch, kernel, modulus::Factor};

/// Basis extension: lifts an element to its representative in `(−Q/2, Q/2)`, modulo other primes.
///
/// From a single prime the lift is exact. From `k` primes, a coefficient within `k · Q / 2^25` of `Q/2`
/// may get the representative on the other side.
#[derive(Clone, Debug)]
pub struct Extender {
    from: Fractions,
    to: Ring,
    /// For each target prime: every `Q / q_i`, then `−Q`.
    weights: Vec<Vec<u32>>,
}

/// Divides by some of an element's primes and rounds to the nearest integer, as [`Extender`] finds it.
#[derive(Clone, Debug)]
pub struct Divider {
    remainder: Extender,
    inverses: Vec<Factor>,
}

/// Switches between the modulus `Q` and a power of two.
#[derive(Clone, Debug)]
pub struct Rounder(Fractions);

#[derive(Clone, Debug)]
struct Fractions {
    ring: Ring,
    /// `(Q / q_i)^-1` modulo `q_i`
    inverses: Vec<Factor>,
}

impl Extender {
    /// Prepares the lift from the primes of `from` to those of `to`. The two may overlap.
    pub fn new(from: &Ring, to: &Ring) -> Self {
        let weights = (0..to.limbs()).map(|limb| {
            let modulus = to.modulus(limb);
            let cofactors = (0..from.limbs()).map(|i| cofactor(from, i, modulus));
            cofactors.chain([modulus.sub(0, modulus.product(from.primes()))]).collect()
        });
        Self { from: Fractions::new(from), to: to.clone(), weights: weights.collect() }
    }

    /// Lifts `x`, of which only the source primes are read. The result has the degree of `x`.
    pub fn extend(&self, x: &Poly<Coeff>) -> Poly<Coeff> {
        /// Leaves room above the point for a sum of [`Ring::LIMBS_MAX`] fractions.
        const POINT: u32 = 26;
        let (from, degree, backend) = (&self.from.ring, x.ring().degree(), self.to.backend());
        let to = self.to.subring(degree);
        if from.limbs() == 1 {
            let (modulus, mut words) = (from.modulus(0), Words::zeroed(degree));
            dispatch!(backend, |_| kernel::centre(modulus, &mut words, x.residues(modulus, degree)));
            return Poly::from_small(&to, &Small { words, bound: modulus.value() / 2 });
        }
        let numerators = self.from.numerators(x);
        let mut wraps = self.from.sum(&numerators, POINT);
        wraps.iter_mut().for_each(|sum| *sum = (*sum + (1 << (POINT - 1))) >> POINT);
        let mut lifted = Poly::zero(&to);
        for ((modulus, limb), weights) in lifted.limbs_mut().zip(&self.weights) {
            if from.primes().any(|prime| prime == modulus.value()) {
                limb.copy_from_slice(x.residues(modulus, degree));
            } else {
                let rows = numerators.chunks_exact(degree).chain([&*wraps]);
                let terms: Vec<(&[u32], u32)> = rows.zip(weights.iter().copied()).collect();
                dispatch!(backend, |s| kernel::add_products(s, modulus, limb, &terms));
            }
        }
        lifted
    }
}

impl Divider {
    /// Prepares division by the primes of `divisor`, with the result modulo those of `to`.
    ///
    /// # Panics
    /// If the two share a prime.
    pub fn new(divisor: &Ring, to: &Ring) -> Self {
        let inverses = (0..to.limbs()).map(|limb| {
            let modulus = to.modulus(limb);
            let product = modulus.product(divisor.primes());
            assert_ne!(product, 0, "the divisor shares a prime with the result");
            modulus.factor(modulus.invert(product))
        });
        Self { remainder: Extender::new(divisor, to), inverses: inverses.collect() }
    }

    /// Divides `x`, which needs both sets of primes. The result has the degree of `x`.
    pub fn divide(&self, x: &Poly<Coeff>) -> Poly<Coeff> {
        let mut quotient = self.remainder.extend(x);
        let backend = quotient.ring().backend();
        for ((modulus, limb), &inverse) in quotient.limbs_mut().zip(&self.inverses) {
            let x = x.residues(modulus, limb.len());
            dispatch!(backend, |s| kernel::scale_difference(s, modulus, limb, x, inverse));
        }
        quotient
    }
}

impl Rounder {
    /// Prepares for the modulus of `ring`.
    pub fn new(ring: &Ring) -> Self {
        Self(Fractions::new(ring))
    }

    /// `x · 2^bits / Q`, rounded, modulo `2^bits`. Before rounding it is low by less than
    /// `2^(bits − 31)` for each prime.
    ///
    /// # Panics
    /// If `bits` is not from 1 to 32.
    pub fn round(&self, x: &Poly<Coeff>, bits: u32) -> Words {
        assert!((1..=32).contains(&bits));
        let mut sums = self.0.sum(&self.0.numerators(x), 32);
        let half = (1u32 << (32 - bits)) / 2;
        dispatch!(self.0.ring.backend(), |_| {
            for sum in sums.iter_mut() {
                *sum = sum.wrapping_add(half) >> (32 - bits);
            }
        });
        sums
    }

    /// The way back: `value · Q / 2^bits`, rounded, for values below `2^bits`.
    ///
    /// # Panics
    /// If `Q` is not a single prime, `bits` is not from 1 to 32, or the number of values is not the
    /// degree of a [subring](Ring::subring).
    pub fn lift(&self, values: &[u32], bits: u32) -> Poly<Coeff> {
        assert!(self.0.ring.limbs() == 1 && (1..=32).contains(&bits));
        let mut poly = Poly::zero(&self.0.ring.subring(values.len()));
        for (modulus, limb) in poly.limbs_mut() {
            let q = modulus.value();
            dispatch!(self.0.ring.backend(), |_| {
                for (out, &value) in limb.iter_mut().zip(values) {
                    let nearest = (u64::from(value << (32 - bits)) * u64::from(q) + (1 << 31)) >> 32;
                    *out = crate::modulus::reduce_once(nearest as u32, q);
                }
            });
        }
        poly
    }
}

impl Fractions {
    fn new(ring: &Ring) -> Self {
        let inverses = (0..ring.limbs()).map(|i| {
            let modulus = ring.modulus(i);
            modulus.factor(modulus.invert(cofactor(ring, i, modulus)))
        });
        Self { ring: ring.clone(), inverses: inverses.collect() }
    }

    /// Every `y_i`, limb after limb.
    fn numerators(&self, x: &Poly<Coeff>) -> Words {
        let degree = x.ring().degree();
        let mut numerators = Words::zeroed(degree * self.ring.limbs());
        for (i, out) in numerators.chunks_exact_mut(degree).enumerate() {
            let (modulus, inverse) = (self.ring.modulus(i), self.inverses[i]);
            let x = x.residues(modulus, degree);
            dispatch!(self.ring.backend(), |s| kernel::add_scaled(s, modulus, out, x, inverse));
        }
        numerators
    }

    /// `Σ y_i / q_i` with `point` bits after the point, modulo 2^32.
    fn sum(&self, numerators: &[u32], point: u32) -> Words {
        let mut sums = Words::zeroed(numerators.len() / self.ring.limbs());
        for (y, prime) in numerators.chunks_exact(sums.len()).zip(self.ring.primes()) {
            let ratio = (u64::MAX >> (32 - point)) / u64::from(prime);
            dispatch!(self.ring.backend(), |s| kernel::add_fixed_point(s, &mut sums, y, ratio));
        }
        sums
    }
}

/// The product of all the ring's primes but one.
fn cofactor(ring: &Ring, omitted: usize, modulus: &Modulus) -> u32 {
    modulus.product(ring.primes().enumerate().filter(|&(i, _)| i != omitted).map(|(_, prime)| prime))
}
