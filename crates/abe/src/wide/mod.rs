//! Polynomials modulo a `q` of up to 224 bits, prime or not.
//!
//! An [`Element`] is how one is stored. Sums and products are taken in a [`Basis`] of word-sized primes,
//! and a [`Gadget`] cuts one into digits. Nothing here branches on a coefficient, unless it says so.

mod basis;
mod gadget;
pub(crate) mod primes;

pub(crate) use basis::Basis;
#[cfg(feature = "cuda")]
pub(crate) use basis::residue;
pub use gadget::Digits;
pub(crate) use gadget::Gadget;
use num_bigint::BigUint;
pub(crate) use veilbus_ring::nearest;
use veilbus_ring::{Sampler, Words};

use crate::Error;

/// Narrow enough for a signed 64-bit sum of sixteen products of a word and a residue.
pub(crate) const WORD_BITS: u32 = 28;
const WORD_MASK: u32 = (1 << WORD_BITS) - 1;
const WORDS_MAX: usize = 8;
pub(crate) const MODULUS_BITS_MAX: u32 = WORDS_MAX as u32 * WORD_BITS;

/// Coefficients that go through a loop side by side.
const BLOCK: usize = 64;

/// Coefficients in `[0, q)`, as planes: the lowest word of each, then the next word of each, and so on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Element(pub(crate) Words);

/// A degree and an odd modulus.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) degree: usize,
    pub(crate) modulus: BigUint,
    /// The modulus, lowest word first.
    pub(crate) words: Vec<u32>,
}

impl Shape {
    pub(crate) fn new(degree: usize, modulus: BigUint) -> Self {
        let words = words_of(&modulus, modulus.bits().div_ceil(WORD_BITS.into()) as usize);
        Self { degree, modulus, words }
    }

    pub(crate) fn bits(&self) -> u32 {
        self.modulus.bits() as u32
    }

    /// The number of words in an [`Element`].
    pub(crate) fn len(&self) -> usize {
        self.degree * self.words.len()
    }

    /// A uniform element. Each coefficient that is not below `q` is drawn again, and timing shows only which.
    pub(crate) fn uniform(&self, sampler: &mut Sampler) -> Element {
        let mut planes = sampler.words(self.len());
        for (plane, bits) in planes.chunks_exact_mut(self.degree).zip(self.plane_bits()) {
            plane.iter_mut().for_each(|word| *word &= (1 << bits) - 1);
        }
        let mut spare = Vec::new();
        for position in 0..self.degree {
            while !self.is_reduced(&planes, position) {
                if spare.is_empty() {
                    spare = sampler.words(64 * self.words.len()).to_vec();
                }
                let words = spare.drain(spare.len() - self.words.len()..).zip(self.plane_bits());
                for (plane, (word, bits)) in words.enumerate() {
                    planes[plane * self.degree + position] = word & ((1 << bits) - 1);
                }
            }
        }
        Element(planes)
    }

    pub(crate) fn packed_bytes(&self) -> usize {
        self.degree / 8 * self.bits() as usize
    }

    /// Appends the planes, each packed to its width.
    pub(crate) fn pack(&self, element: &Element, out: &mut Vec<u8>) {
        for (plane, bits) in element.0.chunks_exact(self.degree).zip(self.plane_bits()) {
            veilbus_ring::pack(plane, bits, out);
        }
    }

    /// Reads [`Self::packed_bytes`] bytes of a public element.
    pub(crate) fn unpack(&self, mut bytes: &[u8]) -> Result<Element, Error> {
        let mut planes = Words::zeroed(self.len());
        for (plane, bits) in planes.chunks_exact_mut(self.degree).zip(self.plane_bits()) {
            let packed;
            (packed, bytes) = bytes.split_at(self.degree / 8 * bits as usize);
            plane.copy_from_slice(&veilbus_ring::unpack(packed, bits, self.degree)?);
        }
        let is_reduced = (0..self.degree).all(|position| self.is_reduced(&planes, position));
        is_reduced.then_some(Element(planes)).ok_or(Error::UNREDUCED)
    }

    /// Each coefficient divided by `q`.
    pub(crate) fn fractions<'a>(&'a self, element: &'a Element) -> impl Iterator<Item = f64> + 'a {
        let value = |words: &mut dyn DoubleEndedIterator<Item = u32>| {
            words.rfold(0.0, |sum, word| sum * f64::from(1 << WORD_BITS) + f64::from(word as i32))
        };
        let reciprocal = value(&mut self.words.iter().copied()).recip();
        (0..self.degree).map(move |position| {
            value(&mut element.0[position..].iter().step_by(self.degree).copied()) * reciprocal
        })
    }

    fn plane_bits(&self) -> impl Iterator<Item = u32> {
        (0..self.words.len() as u32).map(|plane| WORD_BITS.min(self.bits() - plane * WORD_BITS))
    }

    /// Whether taking `q` away borrows. Stopping at the first word that differs would show a secret's top word.
    fn is_reduced(&self, planes: &[u32], position: usize) -> bool {
        let words = planes[position..].iter().step_by(self.degree).zip(&self.words);
        words.fold(0, |borrow, (word, q)| word.wrapping_sub(q + borrow) >> 31) == 1
    }
}

/// The lowest `count` words of a public number.
pub(crate) fn words_of(number: &BigUint, count: usize) -> Vec<u32> {
    let word =
        |i: usize| (number >> (i * WORD_BITS as usize)).iter_u32_digits().next().unwrap_or(0) & WORD_MASK;
    (0..count).map(word).collect()
}

#[cfg(test)]
mod tests;
