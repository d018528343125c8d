//! A degree, a list of primes and their tables.

use std::{fmt, sync::Arc};

use crate::{Backend, Error, Modulus, backend::dispatch, ntt::Table};

/// `Z_Q[X] / (X^N + 1)`, with `Q` a product of distinct primes. Clones and derived rings share tables.
#[derive(Clone)]
pub struct Ring {
    degree: usize,
    tables: Arc<[Arc<Table>]>,
    backend: Backend,
}

impl Ring {
    /// The least degree.
    pub const DEGREE_MIN: usize = 256;
    /// The greatest degree.
    pub const DEGREE_MAX: usize = 32768;
    /// The most primes in a ring.
    pub const LIMBS_MAX: usize = 60;

    /// Builds the tables, for [`Backend::active`]. Each prime must be 1 modulo `2 · degree`.
    pub fn new(degree: usize, primes: &[u32]) -> Result<Self, Error> {
        if !degree.is_power_of_two() || !(Self::DEGREE_MIN..=Self::DEGREE_MAX).contains(&degree) {
            return Err(Error::Degree(degree));
        }
        if !is_basis(primes) {
            return Err(Error::Basis);
        }
        let tables = primes.iter().map(|&prime| Table::new(prime, degree).map(Arc::new));
        Ok(Self { degree, tables: tables.collect::<Result<_, _>>()?, backend: Backend::active()? })
    }

    /// The same ring on another back end.
    pub fn with_backend(&self, backend: Backend) -> Self {
        Self { backend, ..self.clone() }
    }

    /// The ring over some of these primes, given by position.
    ///
    /// # Panics
    /// If there are no positions, or one is repeated or out of range.
    pub fn select(&self, limbs: impl IntoIterator<Item = usize>) -> Self {
        let ring =
            Self { tables: limbs.into_iter().map(|i| self.tables[i].clone()).collect(), ..self.clone() };
        assert!(is_basis(&ring.primes().collect::<Vec<_>>()), "limbs must be distinct, and at least one");
        ring
    }

    /// The subring of polynomials in `X^(N / degree)`, as a ring of that smaller degree.
    ///
    /// Its transform uses the matching power of this ring's root of unity.
    ///
    /// # Panics
    /// If `degree` is not a power of two from [`Self::DEGREE_MIN`] to `N`.
    pub fn subring(&self, degree: usize) -> Self {
        assert!(degree.is_power_of_two() && (Self::DEGREE_MIN..=self.degree).contains(&degree));
        Self { degree, ..self.clone() }
    }

    /// `N`.
    pub fn degree(&self) -> usize {
        self.degree
    }

    /// The number of primes.
    pub fn limbs(&self) -> usize {
        self.tables.len()
    }

    /// The prime of one limb.
    pub fn modulus(&self, limb: usize) -> &Modulus {
        &self.tables[limb].modulus
    }

    /// The primes, in limb order.
    pub fn primes(&self) -> impl Iterator<Item = u32> + Clone {
        self.tables.iter().map(|table| table.modulus.value())
    }

    /// The back end on which this ring's elements are computed.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The length of [`Poly::pack`](crate::Poly::pack)'s output.
    pub fn packed_bytes(&self) -> usize {
        self.tables.iter().map(|table| table.modulus.bits() as usize).sum::<usize>() * self.degree / 8
    }

    /// Where [`Ntt`](crate::Ntt) keeps the value at `ψ^exponent`.
    ///
    /// # Panics
    /// If `exponent` is even.
    #[inline]
    pub fn position(&self, exponent: usize) -> usize {
        assert!(exponent % 2 == 1, "the roots of X^N + 1 are the odd powers of ψ");
        (exponent / 2).reverse_bits() >> (usize::BITS - self.degree.ilog2())
    }

    pub(crate) fn tables(&self) -> &[Arc<Table>] {
        &self.tables
    }

    /// Transforms each limb of an element.
    pub(crate) fn forward(&self, words: &mut [u32]) {
        for (i, table) in self.tables.iter().enumerate() {
            let limb = &mut words[i * self.degree..][..self.degree];
            dispatch!(self.backend, |s| table.forward(s, limb));
        }
    }

    /// Undoes [`Self::forward`], dividing by `divisor` where that would need the degree.
    pub(crate) fn inverse(&self, words: &mut [u32], divisor: usize) {
        for (i, table) in self.tables.iter().enumerate() {
            let limb = &mut words[i * self.degree..][..self.degree];
            dispatch!(self.backend, |s| table.inverse(s, limb, divisor));
        }
    }
}

fn is_basis(primes: &[u32]) -> bool {
    (1..=Ring::LIMBS_MAX).contains(&primes.len())
        && (1..primes.len()).all(|i| !primes[..i].contains(&primes[i]))
}

/// Rings are equal if their elements are interchangeable, whatever their back ends.
impl PartialEq for Ring {
    fn eq(&self, other: &Self) -> bool {
        self.degree == other.degree
            && self.tables[0].degree == other.tables[0].degree
            && self.primes().eq(other.primes())
    }
}

impl Eq for Ring {}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let primes: Vec<u32> = self.primes().collect();
        f.debug_struct("Ring").field("degree", &self.degree).field("primes", &primes).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusable_rings_are_refused() {
        assert_eq!(Ring::new(768, &[12_289]), Err(Error::Degree(768)));
        assert_eq!(Ring::new(65_536, &[786_433]), Err(Error::Degree(65_536)));
        assert_eq!(Ring::new(512, &[]), Err(Error::Basis));
        assert_eq!(Ring::new(512, &[12_289, 12_289]), Err(Error::Basis));
        assert_eq!(Ring::new(512, &[1025]), Err(Error::NotPrime(1025)));
        assert_eq!(Ring::new(4096, &[12_289]), Err(Error::NoRoot { prime: 12_289, degree: 4096 }));
    }
}
