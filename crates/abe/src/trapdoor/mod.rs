//! The gadget trapdoor of Micciancio and Peikert, "Trapdoors for Lattices: Simpler, Tighter, Faster,
//! Smaller": Algorithms 1 and 2 of the KP-ABE paper.
//!
//! The public row is `A = [a, 1, g − (a·ρ + υ)]`, so that `A·T = g` for `T = [ρ; υ; I]`. A preimage is
//! `p + T·z`, where `z` is a Gaussian preimage under `g`. Alone, `T·z` would have the covariance `σ²·T·Tᵀ`
//! and give `T` away; the perturbation `p` has the covariance `s²·I − σ²·T·Tᵀ`, and the sum is spherical.
//!
//! Each discrete Gaussian is a real one rounded at random, as in Peikert, "An Efficient and Parallel
//! Gaussian Sampler for Lattices". The reals are doubles, and no branch, index or division depends on one.

mod coset;

use num_complex::Complex64;
use rayon::prelude::*;
use veilbus_ring::{Coeff, Ntt, Poly, ROUNDING_DEVIATION, Sampler, Small};
use zeroize::Zeroizing;

use self::coset::CosetSampler;
use crate::{
    fft::{Fft, Spectrum},
    wide::{Basis, Element, Gadget, nearest},
};

/// No coefficient of a preimage is further than this many deviations from zero, but once in 2^145.
pub(crate) const TAIL_DEVIATIONS: f64 = 14.0;
/// Coefficients whose digits one task samples.
const CHUNK: usize = 256;

type Reals = Zeroizing<Vec<f64>>;

/// What all the trapdoors of a parameter set share.
#[derive(Clone, Debug)]
pub(crate) struct Lattice {
    /// Wide enough for the product of two elements.
    pub(crate) basis: Basis,
    pub(crate) gadget: Gadget,
    pub(crate) widths: Widths,
    /// So many of the first entries of `g` are left bare: their `ρ` and `υ` are zero.
    bare: usize,
    coset: CosetSampler,
    fft: Fft,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Widths {
    /// The bound on the largest singular value of `[ρ; υ]`.
    singular: f64,
    /// `σ`, the deviation of `z`.
    digit: f64,
    /// `s`, the deviation of a preimage.
    pub(crate) preimage: f64,
}

impl Widths {
    /// For `columns` pairs `ρ, υ` whose coefficients have the deviation `error`.
    pub(crate) fn new(degree: usize, log_base: u32, columns: usize, error: f64) -> Self {
        // At each root, `[ρ; υ]` is a Gaussian matrix of 2 rows. Nearly all trapdoors are within this.
        let singular = error * (degree as f64).sqrt() * ((columns as f64).sqrt() + 2f64.sqrt() + 1.5);
        let digit = coset::deviation(log_base);
        // The condition of Micciancio and Peikert's Algorithm 3.
        let preimage = (digit.powi(2) + 2.0 * ROUNDING_DEVIATION.powi(2)).sqrt() * singular.hypot(1.0);
        Self { singular, digit, preimage }
    }

    pub(crate) fn coefficient_bound(&self) -> u32 {
        (TAIL_DEVIATIONS * self.preimage) as u32
    }
}

impl Lattice {
    pub(crate) fn new(basis: Basis, gadget: Gadget, bare: usize, error: f64) -> Self {
        let degree = basis.shape.degree;
        let widths = Widths::new(degree, gadget.digits.log_base(), gadget.count - bare, error);
        Self { coset: CosetSampler::new(&gadget), fft: Fft::new(degree), basis, gadget, widths, bare }
    }

    pub(crate) fn sampler(&self, seed: &[u8; 32], purpose: u32, index: usize) -> Sampler {
        Sampler::new(self.basis.ring.backend(), seed, u64::from(purpose) << 32 | index as u64)
    }

    /// A polynomial of independent discrete Gaussians, of a deviation from 4 to that of a preimage.
    pub(crate) fn gaussian(&self, sampler: &mut Sampler, deviation: f64) -> Small {
        let centres = self.reals(sampler, (deviation.powi(2) - ROUNDING_DEVIATION.powi(2)).sqrt());
        self.round(sampler, &centres)
    }

    fn reals(&self, sampler: &mut Sampler, deviation: f64) -> Reals {
        let mut reals = sampler.normal(self.basis.shape.degree);
        reals.iter_mut().for_each(|x| *x *= deviation);
        reals
    }

    fn round(&self, sampler: &mut Sampler, centres: &[f64]) -> Small {
        let rounded = sampler.round(centres);
        self.small(|i| rounded[i])
    }

    fn small(&self, coefficient: impl Fn(usize) -> i64) -> Small {
        Small::from_fn(self.basis.shape.degree, self.widths.coefficient_bound(), |i| coefficient(i) as i32)
    }
}

/// `T`, and the row `A` that it opens.
pub(crate) struct Trapdoor {
    pub(crate) row: Vec<Element>,
    /// `ρ` and `υ`, for each entry of `g`.
    columns: Vec<[Spectrum; 2]>,
}

/// The streams of a preimage's seed. Callers may use those above.
const PERTURBATION: u32 = 0;
const ROUNDING: u32 = 1;
const COSET: u32 = 2;
pub(crate) const FREE_PURPOSE: u32 = 3;

impl Trapdoor {
    /// Draws `ρ` and `υ` from `error`, and again if they are too long for the lattice's preimages.
    pub(crate) fn generate(lattice: &Lattice, a: Element, mut error: impl FnMut() -> Small) -> Self {
        let Lattice { basis, gadget, .. } = lattice;
        let constant = |value| Small::from_fn(basis.shape.degree, 1, |i| if i == 0 { value } else { 0 });
        loop {
            let mut draw = |index| if index < lattice.bare { constant(0) } else { error() };
            let pairs: Vec<[Small; 2]> = (0..gadget.count).map(|index| [draw(index), draw(index)]).collect();
            let spectrum = |small: &Small| lattice.fft.forward(|i| small.values()[i].into());
            let columns = pairs.iter().map(|pair| pair.each_ref().map(spectrum)).collect();
            let mut trapdoor = Self { row: Vec::new(), columns };
            if !trapdoor.is_short(lattice) {
                continue;
            }
            let (one, a_values) = (Poly::from_small(&basis.ring, &constant(1)), basis.transform(&a));
            trapdoor.row = vec![a, basis.reduce(&one)];
            trapdoor.row.extend(pairs.iter().enumerate().map(|(index, [rho, upsilon])| {
                let mut mask = (&a_values * &basis.transform_small(rho)).into_coeff();
                mask += upsilon;
                let mut entry = Poly::zero(&basis.ring);
                Basis::add_multiple(&mut entry, &one, &gadget.power(index));
                entry -= &mask;
                basis.reduce(&entry)
            }));
            return trapdoor;
        }
    }

    /// A spherical Gaussian `α` with `A·α = target`. The seed must be secret, and used once.
    pub(crate) fn preimage(&self, lattice: &Lattice, target: Poly<Ntt>, seed: &[u8; 32]) -> Vec<Small> {
        self.lift(lattice, self.perturbation(lattice, seed), target, seed)
    }

    /// `p + T·z`, where `g·z = target − A·p`.
    fn lift(&self, lattice: &Lattice, p: Vec<Small>, mut target: Poly<Ntt>, seed: &[u8; 32]) -> Vec<Small> {
        target -= &lattice.basis.dot(&self.row, &p);
        let z = sample_digits(lattice, &target.into_coeff(), seed);
        let top = self.multiply(lattice, &z).map(|product| lattice.fft.inverse(product));
        let sum = |(p, x): (&Small, &Reals)| lattice.small(|i| i64::from(p.values()[i]) + nearest(x[i]));
        p.iter().zip(top.iter().chain(&z)).map(sum).collect()
    }

    /// The last entries are independent. Given them, the first two have a centre, and a covariance that is
    /// a 2 × 2 matrix at each root, whose Cholesky factor shapes two more independent polynomials.
    fn perturbation(&self, lattice: &Lattice, seed: &[u8; 32]) -> Vec<Small> {
        let (Lattice { fft, widths, .. }, len) = (lattice, self.row.len());
        let (total, digit) = (widths.preimage.powi(2) - ROUNDING_DEVIATION.powi(2), widths.digit.powi(2));
        let reals = |index| {
            let deviation = if index < 2 { 1.0 } else { (total - digit).sqrt() };
            lattice.reals(&mut lattice.sampler(seed, PERTURBATION, index), deviation)
        };
        let mut centres: Vec<Reals> = (0..len).into_par_iter().map(reals).collect();
        let [mut first, mut second] = self.multiply(lattice, &centres[2..]);
        let (x, y) = (fft.forward(|i| centres[0][i]), fft.forward(|i| centres[1][i]));
        let pull = digit / (total - digit);
        for root in 0..x.len() {
            let (rho, mixed, upsilon) = self.gram(root);
            let top = total - pull * total * rho;
            let (top, corner) = (top * inverse_sqrt(top), mixed * (-pull * total * inverse_sqrt(top)));
            let bottom = total - pull * total * upsilon - corner.norm_sqr();
            let bottom = bottom * inverse_sqrt(bottom);
            first[root] = x[root] * top - first[root] * pull;
            second[root] = x[root] * corner + y[root] * bottom - second[root] * pull;
        }
        (centres[0], centres[1]) = (fft.inverse(first), fft.inverse(second));
        let round = |index| lattice.round(&mut lattice.sampler(seed, ROUNDING, index), &centres[index]);
        (0..len).into_par_iter().map(round).collect()
    }

    /// `[ρ; υ] · vector`.
    fn multiply(&self, lattice: &Lattice, vector: &[Reals]) -> [Spectrum; 2] {
        let mut sums = [(); 2].map(|()| Spectrum::zero(lattice.basis.shape.degree));
        for (column, entry) in self.columns.iter().zip(vector) {
            let values = lattice.fft.forward(|i| entry[i]);
            for (sum, factor) in sums.iter_mut().zip(column) {
                sum.iter_mut().zip(factor.iter().zip(values.iter())).for_each(|(sum, (a, b))| *sum += a * b);
            }
        }
        sums
    }

    /// `ρ·ρ*`, `υ·ρ*` and `υ·υ*` at one root.
    fn gram(&self, root: usize) -> (f64, Complex64, f64) {
        self.columns.iter().fold((0.0, Complex64::ZERO, 0.0), |(a, b, c), [rho, upsilon]| {
            let (rho, upsilon) = (rho[root], upsilon[root]);
            (a + rho.norm_sqr(), b + upsilon * rho.conj(), c + upsilon.norm_sqr())
        })
    }

    fn is_short(&self, lattice: &Lattice) -> bool {
        let bound = lattice.widths.singular.powi(2);
        // Whether `bound·I` less the Gram matrix is positive definite.
        (0..lattice.basis.shape.degree / 2).fold(true, |is_short, root| {
            let (a, b, c) = self.gram(root);
            is_short & (a < bound) & ((bound - a) * (bound - c) > b.norm_sqr())
        })
    }
}

/// `1 / √x` by Newton's method, since the time of a division or a root may depend on its operand.
fn inverse_sqrt(x: f64) -> f64 {
    // Halving and negating the exponent gives a start that is within 13%.
    let start = f64::from_bits((1.0f64.to_bits() / 2 * 3).wrapping_sub(x.to_bits() >> 1));
    (0..6).fold(start, |y, _| y * (1.5 - 0.5 * x * y * y))
}

/// A Gaussian `z` with `g·z = syndrome`.
fn sample_digits(lattice: &Lattice, syndrome: &Poly<Coeff>, seed: &[u8; 32]) -> Vec<Reals> {
    let Lattice { basis, gadget, .. } = lattice;
    let split = gadget.split(basis.ring.backend(), &basis.reduce(syndrome));
    let mut digits: Vec<Reals> =
        (0..gadget.count).map(|index| Zeroizing::new(split.values(index).map(f64::from).collect())).collect();
    let mut chunks: Vec<Vec<&mut [f64]>> = (0..basis.shape.degree / CHUNK).map(|_| Vec::new()).collect();
    for row in &mut digits {
        chunks.iter_mut().zip(row.chunks_exact_mut(CHUNK)).for_each(|(chunk, part)| chunk.push(part));
    }
    chunks.into_par_iter().enumerate().for_each(|(index, mut chunk)| {
        lattice.coset.resample(&mut chunk, &mut lattice.sampler(seed, COSET, index));
    });
    digits
}

#[cfg(test)]
mod tests;
