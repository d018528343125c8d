//! A degree and a chain of primes as plain numbers, which is all that planning needs.

use std::ops::{Range, RangeInclusive};

use veilbus_ring::{Ring, ntt_primes};

use super::require;
use crate::{Error, Security, wire::Reader};

/// A ciphertext's modulus is a prefix of the primes, and its *level* is their number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Basis {
    pub(crate) degree: usize,
    pub(crate) primes: Vec<u32>,
}

/// The shape of a hybrid key-switching key.
///
/// Its special modulus `P` is the primes just above its level. They may be ones that a fresh ciphertext
/// uses, and there may be none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gadget {
    /// The highest level that the key serves.
    pub(crate) level: usize,
    pub(crate) digit_primes: usize,
    pub(crate) special_primes: usize,
}

/// The largest few primes of each width that suit one degree.
pub(crate) struct PrimePool {
    degree: usize,
    by_width: Vec<Vec<u32>>,
}

/// 1 GiB.
const KEY_WORDS_MAX: usize = 1 << 28;
const WIDTHS: RangeInclusive<u32> = 16..=30;

impl Basis {
    /// The product of some of the primes.
    pub(crate) fn product(&self, limbs: Range<usize>) -> f64 {
        self.primes[limbs].iter().map(|&prime| f64::from(prime)).product()
    }

    /// The packed width of a residue at `level`.
    pub(crate) fn bits(&self, level: usize) -> usize {
        self.primes[..level].iter().map(|prime| prime.ilog2() as usize + 1).sum()
    }

    pub(crate) fn poly_bytes(&self, level: usize) -> usize {
        self.bits(level) * self.degree / 8
    }

    pub(crate) fn security(&self) -> Option<Security> {
        Security::of(self.degree, self.product(0..self.primes.len()).log2())
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.degree.ilog2() as u8, self.primes.len() as u8]);
        out.extend(self.primes.iter().flat_map(|prime| prime.to_le_bytes()));
    }

    /// The primes themselves are checked when their ring is built.
    pub(crate) fn read(reader: &mut Reader) -> Result<Self, Error> {
        let [log_degree, count] = reader.array()?;
        require(u32::from(log_degree) <= Ring::DEGREE_MAX.ilog2(), "N is at most 32768")?;
        let primes = (0..count).map(|_| reader.u32()).collect::<Result<_, _>>()?;
        Ok(Self { degree: 1 << log_degree, primes })
    }
}

impl Gadget {
    /// The limbs of each digit at `level`. A lower level uses fewer rows of the key.
    pub(crate) fn digits(self, level: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..level).step_by(self.digit_primes).map(move |first| first..level.min(first + self.digit_primes))
    }

    pub(crate) fn special(self) -> Range<usize> {
        self.level..self.key_level()
    }

    pub(crate) fn key_level(self) -> usize {
        self.level + self.special_primes
    }

    /// The limbs in one half of each row, which the key's size and the time of a switch follow.
    pub(crate) fn cost(self) -> usize {
        self.digits(self.level).len() * self.key_level()
    }

    /// Every shape at this level with no more special primes than this one.
    pub(crate) fn alternatives(self) -> impl Iterator<Item = Self> {
        (1..=self.level).flat_map(move |digit_primes| {
            (0..=self.special_primes).map(move |special_primes| Self { digit_primes, special_primes, ..self })
        })
    }

    pub(crate) fn validate(self, basis: &Basis) -> Result<(), Error> {
        require(
            (1..=self.level).contains(&self.digit_primes) && self.key_level() <= basis.primes.len(),
            "the digits and special primes must lie within the chain",
        )?;
        require(2 * self.cost() * basis.degree <= KEY_WORDS_MAX, "a key would need more than 1 GiB")
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.extend([self.level, self.digit_primes, self.special_primes].map(|field| field as u8));
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Self, Error> {
        let [level, digit_primes, special_primes] = reader.array()?.map(usize::from);
        Ok(Self { level, digit_primes, special_primes })
    }
}

impl PrimePool {
    /// A pool for each degree of the security table, smallest first.
    pub(crate) fn all(security: Security) -> impl Iterator<Item = Self> {
        (10..=Ring::DEGREE_MAX.ilog2()).map(move |log_degree| {
            let degree = 1 << log_degree;
            let most = |width| (security.modulus_bits_max(degree) / width + 1) as usize;
            let by_width = WIDTHS.map(|width| ntt_primes(width, degree).take(most(width)).collect());
            Self { degree, by_width: by_width.collect() }
        })
    }

    pub(crate) fn degree(&self) -> usize {
        self.degree
    }

    /// Takes a prime out of the pool.
    pub(crate) fn exclude(&mut self, prime: u32) {
        self.by_width.iter_mut().for_each(|primes| primes.retain(|&other| other != prime));
    }

    /// The fewest primes whose widths add up to `bits`, as evenly as they can.
    pub(crate) fn basis(&self, bits: u32) -> Option<Basis> {
        let count = bits.div_ceil(*WIDTHS.end());
        let mut basis = Basis { degree: self.degree, primes: Vec::new() };
        (0..count).try_for_each(|i| self.push(&mut basis, (bits + count - 1 - i) / count))?;
        Some(basis)
    }

    /// For each width that has so many primes, widest first, the largest `count` of them.
    pub(crate) fn uniform_bases(&self, count: usize) -> impl Iterator<Item = Basis> {
        let lists = self.by_width.iter().rev().filter_map(move |primes| primes.get(..count));
        lists.map(|primes| Basis { degree: self.degree, primes: primes.to_vec() })
    }

    /// Lengthens the chain by up to `count` primes, as wide as `security` leaves room for.
    pub(crate) fn extend(&self, basis: &mut Basis, count: usize, security: Security) {
        let _ = (0..count).try_for_each(|_| {
            let used = basis.bits(basis.primes.len()) as u32;
            self.push(basis, security.modulus_bits_max(self.degree).saturating_sub(used).min(*WIDTHS.end()))
        });
    }

    fn push(&self, basis: &mut Basis, width: u32) -> Option<()> {
        let primes = self.by_width.get(width.checked_sub(*WIDTHS.start())? as usize)?;
        let unused = *primes.iter().find(|prime| !basis.primes.contains(prime))?;
        basis.primes.push(unused);
        Some(())
    }
}
