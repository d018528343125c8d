//! Between an element's words and its residues.

use num_bigint::BigUint;
use num_traits::ToPrimitive;
use veilbus_ring::{Coeff, Modulus, Ntt, Poly, Ring, Small, Words};
use zeroize::Zeroizing;

use super::{BLOCK, Element, Shape, WORD_BITS, WORD_MASK, nearest, primes, words_of};
use crate::Error;

/// Primes with the product `P`, in which to compute modulo `q`.
///
/// Either `P` is `q`, or every integer result that is computed in it stays below `P / 4` in magnitude.
#[derive(Clone, Debug)]
pub(crate) struct Basis {
    pub(crate) shape: Shape,
    pub(crate) ring: Ring,
    /// For each prime `p`, the inverse of `P / p` modulo `p`.
    pub(crate) inverses: Vec<u32>,
    /// `P / p` for each prime, and then `−P`, modulo `q`.
    pub(crate) terms: Vec<Term>,
}

#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) words: Vec<u32>,
    /// The term divided by `q`.
    pub(crate) ratio: f64,
}

impl Basis {
    pub(crate) fn new(shape: &Shape, primes: &[u32]) -> Result<Self, Error> {
        let (ring, q) = (Ring::new(shape.degree, primes)?, &shape.modulus);
        let product = primes::product(primes);
        let cofactors: Vec<BigUint> = primes.iter().map(|&prime| &product / prime).collect();
        let invert = |(limb, cofactor)| ring.modulus(limb).invert(residue(cofactor, ring.modulus(limb)));
        let inverses = cofactors.iter().enumerate().map(invert).collect();
        let real = |number: &BigUint| number.to_f64().expect("a modulus is far below 2^1024");
        let terms = cofactors.into_iter().chain([q - &product % q]).map(|term| term % q);
        let terms = terms
            .map(|term| Term { words: words_of(&term, shape.words.len()), ratio: real(&term) / real(q) })
            .collect();
        Ok(Self { shape: shape.clone(), ring, inverses, terms })
    }

    pub(crate) fn residues(&self, element: &Element) -> Poly<Coeff> {
        let mut poly = Poly::zero(&self.ring);
        poly.add_digits(&element.0, WORD_BITS);
        poly
    }

    pub(crate) fn transform(&self, element: &Element) -> Poly<Ntt> {
        self.residues(element).into_ntt()
    }

    pub(crate) fn transform_small(&self, small: &Small) -> Poly<Ntt> {
        Poly::from_small(&self.ring, small).into_ntt()
    }

    /// `Σ row · vector`.
    pub(crate) fn dot(&self, row: &[Element], vector: &[Small]) -> Poly<Ntt> {
        use rayon::prelude::*;
        let products = row.par_iter().zip(vector).map(|(a, b)| &self.transform(a) * &self.transform_small(b));
        products.reduce(
            || Poly::zero(&self.ring),
            |mut sum, product| {
                sum += &product;
                sum
            },
        )
    }

    /// Adds `x · factor`, for a public factor.
    pub(crate) fn add_multiple<D>(sum: &mut Poly<D>, x: &Poly<D>, factor: &BigUint) {
        sum.add_scaled(x, |modulus| residue(factor, modulus));
    }

    /// The element that these residues stand for.
    ///
    /// With `y = x / (P/p)` modulo each `p`, the integer is `Σ y · P/p − v · P`, where `v` is `Σ y / p`,
    /// rounded. That sum is taken with its terms reduced modulo `q`. An estimate of its quotient then
    /// brings it below `2q`, so the result is exact however the floats round.
    pub(crate) fn reduce(&self, residues: &Poly<Coeff>) -> Element {
        let (mut scaled, mut inverses) = (Poly::zero(&self.ring), self.inverses.iter().copied());
        scaled.add_scaled(residues, |_| inverses.next().expect("each prime has an inverse"));
        let mut planes = Words::zeroed(self.shape.len());
        self.ring.backend().vectorise(
            #[inline(always)]
            || {
                let mut scratch = Zeroizing::new(([[0.0; BLOCK]; 2], [[0; BLOCK]; 3]));
                for start in (0..self.shape.degree).step_by(BLOCK) {
                    self.reduce_block(&scaled, start, &mut planes, &mut scratch);
                }
            },
        );
        Element(planes)
    }

    #[inline(always)]
    fn reduce_block(
        &self,
        scaled: &Poly<Coeff>,
        start: usize,
        planes: &mut [u32],
        ([turns, estimates], [wraps, quotients, sums]): &mut ([[f64; BLOCK]; 2], [[i64; BLOCK]; 3]),
    ) {
        let (Shape { degree, words: q, .. }, limbs) = (&self.shape, self.ring.limbs());
        let ys = |limb: usize| &scaled.limb(limb)[start..][..BLOCK];
        (*turns, *estimates, *sums) = ([0.0; BLOCK], [-1.0; BLOCK], [0; BLOCK]);
        for (limb, prime) in self.ring.primes().enumerate() {
            let (ys, reciprocal, ratio) = (ys(limb), f64::from(prime).recip(), self.terms[limb].ratio);
            for i in 0..BLOCK {
                turns[i] += f64::from(ys[i] as i32) * reciprocal;
                estimates[i] += f64::from(ys[i] as i32) * ratio;
            }
        }
        let minus_product = &self.terms[limbs];
        for i in 0..BLOCK {
            wraps[i] = nearest(turns[i]);
            quotients[i] = nearest(estimates[i] + f64::from(wraps[i] as i32) * minus_product.ratio);
        }
        for (word, &q_word) in q.iter().enumerate() {
            for limb in 0..limbs {
                let (ys, factor) = (ys(limb), i64::from(self.terms[limb].words[word]));
                (0..BLOCK).for_each(|i| sums[i] += i64::from(ys[i]) * factor);
            }
            let (out, factor) = (&mut planes[word * degree + start..][..BLOCK], minus_product.words[word]);
            let mask = if word + 1 == q.len() { u32::MAX } else { WORD_MASK };
            for i in 0..BLOCK {
                let sum = (sums[i].wrapping_add(i64::from(wraps[i] as u32) * i64::from(factor)))
                    .wrapping_sub(quotients[i].wrapping_mul(q_word.into()));
                (out[i], sums[i]) = (sum as u32 & mask, sum >> WORD_BITS);
            }
        }
        // The borrows of subtracting q, and then the subtraction where there is none.
        let (borrows, carries) = (wraps, quotients);
        (*borrows, *carries) = ([0; BLOCK], [0; BLOCK]);
        for (word, &q_word) in q.iter().enumerate() {
            let out = &planes[word * degree + start..][..BLOCK];
            (0..BLOCK).for_each(|i| borrows[i] = (borrows[i] + i64::from(out[i]) - i64::from(q_word)) >> 63);
        }
        for (word, &q_word) in q.iter().enumerate() {
            let out = &mut planes[word * degree + start..][..BLOCK];
            for i in 0..BLOCK {
                let difference = carries[i] + i64::from(out[i]) - (i64::from(q_word) & !borrows[i]);
                (out[i], carries[i]) = (difference as u32 & WORD_MASK, difference >> 63);
            }
        }
    }
}

/// A public number modulo one prime.
pub(crate) fn residue(number: &BigUint, modulus: &Modulus) -> u32 {
    number.iter_u32_digits().rfold(0, |rest, digit| modulus.reduce(u64::from(rest) << 32 | u64::from(digit)))
}
