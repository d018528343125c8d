//! What the tests of both schemes share.

use rand::{SeedableRng, rngs::StdRng};
use veilbus_ring::{Coeff, Modulus, Poly};

use crate::wide::{Basis, Element};

pub(crate) fn rng(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

/// The centred coefficients.
pub(crate) fn centred(basis: &Basis, poly: &Poly<Coeff>) -> Vec<f64> {
    let mut negated = Poly::zero(&basis.ring);
    negated -= poly;
    let values = |Element(planes): Element| {
        let degree = basis.shape.degree;
        let value =
            |i| planes[i..].iter().step_by(degree).rfold(0.0, |x, &word| x * 2f64.powi(28) + f64::from(word));
        (0..degree).map(value).collect::<Vec<f64>>()
    };
    let pairs = values(basis.reduce(poly)).into_iter().zip(values(basis.reduce(&negated)));
    pairs.map(|(x, minus_x)| if x <= minus_x { x } else { -minus_x }).collect()
}

pub(crate) fn log2_rms(values: &[f64]) -> f64 {
    (values.iter().map(|x| x * x).sum::<f64>() / values.len() as f64).log2() / 2.0
}

/// The rank of whole numbers modulo a large prime, which is at most their rank over the rationals.
pub(crate) fn rank(rows: &[Vec<f64>]) -> usize {
    let field = Modulus::new(1_073_692_673).unwrap();
    let residue = |x: &f64| (*x as i64).rem_euclid(field.value().into()) as u32;
    let mut basis: Vec<(usize, Vec<u32>)> = Vec::new();
    for row in rows {
        let mut row: Vec<u32> = row.iter().map(residue).collect();
        for (pivot, other) in &basis {
            let factor = field.mul(row[*pivot], field.invert(other[*pivot]));
            row.iter_mut().zip(other).for_each(|(x, &y)| *x = field.sub(*x, field.mul(factor, y)));
        }
        basis.extend(row.iter().position(|&x| x != 0).map(|pivot| (pivot, row)));
    }
    basis.len()
}

pub(crate) fn differing_bits(a: &[u8], b: &[u8]) -> u32 {
    a.iter().zip(b).map(|(a, b)| (a ^ b).count_ones()).sum()
}
