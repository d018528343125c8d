//! `G⁻¹`: an element as short polynomials, which give it back when weighted by the powers of a base.

use num_bigint::BigUint;
use veilbus_ring::{Backend, Coeff, Poly, Ring, Words};
use zeroize::Zeroizing;

use super::{BLOCK, Element, Shape, WORD_BITS, WORD_MASK, WORDS_MAX, words_of};

/// How a coefficient is cut into digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Digits {
    /// Its bits. Their mean is not zero, which nearly doubles the modulus that a circuit needs.
    Binary,
    /// The non-adjacent form of its centred value: −1, 0 or 1, and two thirds of them 0.
    Naf,
    /// Digits of its centred value in base 2^this, from 2^2 to 2^12, each at most half the base. There are
    /// fewer of them, so a gate is much faster and adds more noise.
    Balanced(u32),
}

impl Digits {
    pub(crate) fn log_base(self) -> u32 {
        match self {
            Self::Binary | Self::Naf => 1,
            Self::Balanced(log_base) => log_base,
        }
    }
}

/// Every kind of digit is the difference of the same field of two unsigned numbers.
///
/// | Digits | For `x ≥ 0` |
/// |---|---|
/// | Binary | `x` and 0 |
/// | NAF | `3x` and `x`, without their lowest bits |
/// | Balanced | `x + H` and `H`, where `H` has half the base in all fields but the last |
///
/// For a negative centred `x` they are those of `−x`, exchanged, so the digits' mean is exactly zero.
#[derive(Clone, Debug)]
pub(crate) struct Gadget {
    pub(crate) digits: Digits,
    pub(crate) count: usize,
    pub(crate) shape: Shape,
    /// The words of `H`.
    pub(crate) offset: Vec<u32>,
    /// The words of the largest coefficient that counts as positive.
    pub(crate) positive_max: Vec<u32>,
}

/// Each group of digits, as a plane of its even ones and a plane of its odd ones. A digit has the base added
/// to it, and spills into the place of its neighbour, which is free.
pub(crate) struct Split<'a> {
    gadget: &'a Gadget,
    pub(crate) planes: Words,
}

/// A number's words for a block of coefficients, with room for `3x` and for reading one word past it.
type Number = [[u32; BLOCK]; WORDS_MAX + 2];

impl Gadget {
    pub(crate) fn new(shape: &Shape, digits: Digits) -> Self {
        let (count, words) = (shape.bits().div_ceil(digits.log_base()), shape.words.len());
        let offset = match digits {
            Digits::Balanced(bits) => (1..count).map(|field| BigUint::from(1u8) << (field * bits - 1)).sum(),
            Digits::Binary | Digits::Naf => BigUint::ZERO,
        };
        Self {
            digits,
            count: count as usize,
            shape: shape.clone(),
            offset: words_of(&offset, words),
            positive_max: words_of(&(&shape.modulus >> u8::from(digits != Digits::Binary)), words),
        }
    }

    /// Entry `index` of `G`.
    pub(crate) fn power(&self, index: usize) -> BigUint {
        BigUint::from(1u8) << (index * self.digits.log_base() as usize)
    }

    /// The number of digits in a group, which is as many as fit a word.
    pub(crate) fn group_digits(&self) -> usize {
        (WORD_BITS / self.digits.log_base()) as usize
    }

    pub(crate) fn groups(&self) -> usize {
        self.count.div_ceil(self.group_digits())
    }

    /// The plane of a [`Split`] that holds a digit, and what gets it from a word.
    #[inline(always)]
    pub(crate) fn locate<'a, T>(
        &self,
        planes: &'a [T],
        index: usize,
    ) -> (&'a [T], impl Fn(u32) -> i32 + use<T>) {
        let (group, place, bits) =
            (index / self.group_digits(), index % self.group_digits(), self.digits.log_base());
        let (shift, base, degree) = (place as u32 * bits, 1 << bits, self.shape.degree);
        let cut_out = move |word: u32| (word >> shift & (2 * base - 1)).wrapping_sub(base) as i32;
        (&planes[(2 * group + place % 2) * degree..][..degree], cut_out)
    }

    pub(crate) fn split(&self, backend: Backend, element: &Element) -> Split<'_> {
        let mut planes = Words::zeroed(2 * self.groups() * self.shape.degree);
        backend.vectorise(
            #[inline(always)]
            || {
                let mut numbers = Zeroizing::new([[[0; BLOCK]; WORDS_MAX + 2]; 2]);
                for start in (0..self.shape.degree).step_by(BLOCK) {
                    self.split_block(element, start, &mut numbers, &mut planes);
                }
            },
        );
        Split { gadget: self, planes }
    }

    #[inline(always)]
    fn split_block(&self, element: &Element, start: usize, [plus, minus]: &mut [Number; 2], out: &mut [u32]) {
        let (Shape { degree, words: q, .. }, is_naf) = (&self.shape, self.digits == Digits::Naf);
        let plane = |word: usize| &element.0[word * degree + start..][..BLOCK];
        let (mut signs, mut borrows, mut carries) = ([0i32; BLOCK], [0i32; BLOCK], [0u32; BLOCK]);
        for (word, &limit) in self.positive_max.iter().enumerate() {
            let x = plane(word);
            (0..BLOCK).for_each(|i| signs[i] = (signs[i] + limit as i32 - x[i] as i32) >> 31);
        }
        let naf_mask = u32::from(is_naf).wrapping_neg();
        for word in 0..q.len() {
            let (x, offset) = (plane(word), self.offset[word]);
            for i in 0..BLOCK {
                let negated = borrows[i] + q[word] as i32 - x[i] as i32;
                let magnitude = (x[i] ^ ((x[i] ^ negated as u32) & signs[i] as u32)) & WORD_MASK;
                let sum = carries[i] + magnitude + ((2 * magnitude) & naf_mask) + offset;
                (borrows[i], carries[i]) = (negated >> 31, sum >> WORD_BITS);
                (plus[word][i], minus[word][i]) = (sum & WORD_MASK, (magnitude & naf_mask) + offset);
            }
        }
        plus[q.len()] = carries;
        let bits = self.digits.log_base();
        let ones = |parity| {
            (parity..self.group_digits() as u32).step_by(2).map(|place| 1 << (place * bits)).sum::<u32>()
        };
        let [even, odd] = [0, 1].map(ones).map(|ones| (ones * ((1 << bits) - 1), ones << bits));
        let difference =
            |a: u32, b: u32, (mask, bases): (u32, u32)| ((a & mask) | bases).wrapping_sub(b & mask);
        for (group, out) in out.chunks_exact_mut(2 * degree).enumerate() {
            let bit = (group * self.group_digits()) as u32 * bits + u32::from(is_naf);
            let (word, shift) = ((bit / WORD_BITS) as usize, bit % WORD_BITS);
            let (first, second) = out.split_at_mut(*degree);
            let (first, second) = (&mut first[start..][..BLOCK], &mut second[start..][..BLOCK]);
            for i in 0..BLOCK {
                let a = plus[word][i] >> shift | plus[word + 1][i] << (WORD_BITS - shift);
                let b = minus[word][i] >> shift | minus[word + 1][i] << (WORD_BITS - shift);
                let exchange = (a ^ b) & signs[i] as u32;
                let (a, b) = (a ^ exchange, b ^ exchange);
                (first[i], second[i]) = (difference(a, b, even), difference(a, b, odd));
            }
        }
    }
}

impl Split<'_> {
    /// The coefficients of digit `index`, from the lowest.
    #[inline(always)]
    pub(crate) fn values(&self, index: usize) -> impl Iterator<Item = i32> {
        let (plane, cut_out) = self.gadget.locate(&self.planes, index);
        plane.iter().map(move |&word| cut_out(word))
    }

    pub(crate) fn digit(&self, ring: &Ring, index: usize) -> Poly<Coeff> {
        let mut poly = Poly::zero(ring);
        for (modulus, limb) in poly.limbs_mut() {
            let prime = modulus.value() as i32;
            ring.backend().vectorise(
                #[inline(always)]
                || {
                    for (out, digit) in limb.iter_mut().zip(self.values(index)) {
                        *out = digit.wrapping_add(prime & digit >> 31) as u32;
                    }
                },
            );
        }
        poly
    }
}
