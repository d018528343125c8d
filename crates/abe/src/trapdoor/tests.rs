use veilbus_ring::ERROR_DEVIATION;

use super::*;
use crate::wide::{Digits, Shape, primes};

const DEGREE: usize = 256;

impl Trapdoor {
    /// At each root, the share of a preimage's first polynomial's variance that comes from `ρ·z`.
    pub(crate) fn shares_of_variance(&self, lattice: &Lattice) -> Vec<f64> {
        let ratio = (lattice.widths.digit / lattice.widths.preimage).powi(2);
        (0..lattice.basis.shape.degree / 2).map(|root| ratio * self.gram(root).0).collect()
    }
}

fn setup(is_prime: bool, bits: u32, digits: Digits, bare: usize) -> (Lattice, Trapdoor) {
    let factors = primes::factors(bits, DEGREE).unwrap();
    let shape = Shape::new(DEGREE, if is_prime { primes::largest(bits) } else { primes::product(&factors) });
    let primes = if is_prime { primes::above(&(&shape.modulus << 64u8 << bits), DEGREE) } else { factors };
    let basis = Basis::new(&shape, &primes).unwrap();
    let lattice = Lattice::new(basis, Gadget::new(&shape, digits), bare, ERROR_DEVIATION);
    let mut sampler = lattice.sampler(&[3; 32], 0, 0);
    let trapdoor = Trapdoor::generate(&lattice, shape.uniform(&mut sampler), || sampler.error(DEGREE));
    (lattice, trapdoor)
}

fn seed(number: usize) -> [u8; 32] {
    *blake3::hash(&number.to_le_bytes()).as_bytes()
}

#[test]
fn a_preimage_maps_to_its_target() {
    for (is_prime, bits, digits, bare) in [
        (true, 36, Digits::Naf, 0),
        (false, 132, Digits::Binary, 0),
        (true, 61, Digits::Balanced(5), 0),
        (false, 48, Digits::Balanced(12), 1),
    ] {
        let (lattice, trapdoor) = setup(is_prime, bits, digits, bare);
        let basis = &lattice.basis;
        let target = basis.shape.uniform(&mut lattice.sampler(&[4; 32], 0, 0));
        let alpha = trapdoor.preimage(&lattice, basis.transform(&target), &seed(0));
        assert_eq!(basis.reduce(&basis.dot(&trapdoor.row, &alpha).into_coeff()), target);
    }
}

#[test]
fn a_trapdoor_that_is_too_long_is_drawn_again() {
    let (lattice, first) = setup(false, 48, Digits::Balanced(12), 0);
    let (mut sampler, mut draws) = (lattice.sampler(&[5; 32], 0, 0), 0);
    Trapdoor::generate(&lattice, first.row[0].clone(), || {
        draws += 1;
        if draws == 1 { Small::from_fn(DEGREE, 3, |_| 3) } else { sampler.error(DEGREE) }
    });
    assert_eq!(draws, 2 * 2 * lattice.gadget.count);
}

/// Statistics of many vectors, each in standard errors from what a spherical Gaussian would give.
struct Departures {
    /// The worst entry of the covariance matrix between polynomials, at any root.
    covariance: f64,
    /// The worst mean, at any root.
    mean: f64,
    /// The worst polynomial's variance, over all roots.
    variance: f64,
    /// The correlation of the first two polynomials with the trapdoor times the rest, which is the best
    /// test for someone who knows the trapdoor.
    along_trapdoor: f64,
    /// The same for the first two polynomials' own covariance.
    along_gram: f64,
}

fn departures(lattice: &Lattice, trapdoor: &Trapdoor, vectors: &[Vec<Small>]) -> Departures {
    let (len, roots, count) = (trapdoor.row.len(), DEGREE / 2, vectors.len() as f64);
    let rms = |values: &mut dyn Iterator<Item = f64>| {
        let (sum, terms) = values.fold((0.0, 0.0), |(sum, terms), x| (sum + x * x, terms + 1.0));
        f64::sqrt(sum / terms)
    };
    let unit = lattice.widths.preimage * (DEGREE as f64).sqrt();
    let spectrum = |small: &Small| lattice.fft.forward(|i| f64::from(small.values()[i]) / unit);
    let spectra: Vec<Vec<Spectrum>> = vectors.iter().map(|v| v.iter().map(spectrum).collect()).collect();
    let moment = |i: usize, j: usize, root: usize| {
        spectra.iter().map(|x| x[i][root] * x[j][root].conj()).sum::<Complex64>() / count
    };
    let (mut covariance, mut mean, mut variance) = (0f64, 0f64, 0f64);
    let (mut along, mut weights, mut along_gram, mut gram_weights) = (0.0, 0.0, 0.0, 0.0);
    for i in 0..len {
        let deviation = rms(&mut vectors.iter().flat_map(|v| v[i].values()).map(|&x| f64::from(x)));
        let ratio = deviation / lattice.widths.preimage;
        variance = variance.max((ratio * ratio - 1.0).abs() * (count * roots as f64).sqrt());
        for root in 0..roots {
            mean = mean.max(spectra.iter().map(|x| x[i][root]).sum::<Complex64>().norm() / count.sqrt());
            for j in i..len {
                let excess = moment(i, j, root) - f64::from(i == j);
                covariance = covariance.max(excess.norm() * count.sqrt());
                if i < 2 && j >= 2 {
                    let entry = trapdoor.columns[j - 2][i][root];
                    (along, weights) = (along + (excess * entry.conj()).re, weights + entry.norm_sqr() / 2.0);
                } else if (i, j) == (0, 1) {
                    let entry = trapdoor.gram(root).1;
                    along_gram += (excess * entry).re;
                    gram_weights += entry.norm_sqr() / 2.0;
                }
            }
        }
    }
    Departures {
        covariance,
        mean,
        variance,
        along_trapdoor: along.abs() * (count / weights).sqrt(),
        along_gram: along_gram.abs() * (count / gram_weights).sqrt(),
    }
}

/// The last polynomials' covariance with the first is too small to see under the perturbation, unless the
/// trapdoor is tiny, so the second case takes one with a single ±1 in each polynomial.
#[test]
fn preimages_are_spherical_and_say_nothing_of_the_trapdoor() {
    const KEYS: usize = 500;
    let (lattice, trapdoor) = setup(false, 48, Digits::Balanced(12), 1);
    let (mut tiny, other) = setup(true, 20, Digits::Balanced(4), 0);
    tiny.widths = Widths::new(1, 4, tiny.gadget.count, 0.7);
    let mut positions = (1..).map(|i| i * 37 % DEGREE);
    let tiny_trapdoor = Trapdoor::generate(&tiny, other.row[0].clone(), || {
        let position = positions.next().unwrap();
        Small::from_fn(DEGREE, 1, |i| i32::from(i == position))
    });
    for (lattice, trapdoor, is_tiny) in [(&lattice, &trapdoor, false), (&tiny, &tiny_trapdoor, true)] {
        // One target for all: keys for the same policy must not give the trapdoor away either.
        let target = lattice.basis.transform(&trapdoor.row[0]);
        let keys: Vec<_> = (0..KEYS).map(|i| trapdoor.preimage(lattice, target.clone(), &seed(i))).collect();
        let found = departures(lattice, trapdoor, &keys);
        let all = [found.covariance, found.mean, found.variance, found.along_trapdoor, found.along_gram];
        assert!(all.iter().all(|departure| *departure < 5.0), "{all:?}");

        // With a spherical perturbation in place of the shaped one, the same statistics see the trapdoor.
        let leaky = (0..KEYS).map(|i| {
            let mut sampler = lattice.sampler(&seed(i), FREE_PURPOSE, 0);
            let p =
                trapdoor.row.iter().map(|_| lattice.gaussian(&mut sampler, lattice.widths.preimage * 0.9));
            trapdoor.lift(lattice, p.collect(), target.clone(), &seed(i))
        });
        let found = departures(lattice, trapdoor, &leaky.collect::<Vec<_>>());
        assert!(found.along_gram > 20.0 && (!is_tiny || found.along_trapdoor > 20.0));
    }
}

#[test]
fn the_inverse_root_is_exact_to_the_last_bits() {
    for x in (0..20_000).map(|i| 1.002f64.powi(i)) {
        assert!((inverse_sqrt(x) * x.sqrt() - 1.0).abs() < 4.0 * f64::EPSILON, "{x}");
    }
}
