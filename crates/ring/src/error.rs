//! What can go wrong in setting up a ring or reading its elements.

/// An unusable back end, ring or encoding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `VEILBUS_BACKEND` holds something other than the name of a back end.
    #[error("VEILBUS_BACKEND is {0:?}; set it to portable, avx2 or avx512, or leave it unset")]
    UnknownBackend(String),
    /// `VEILBUS_BACKEND` names a back end that this processor cannot run.
    #[error("VEILBUS_BACKEND asks for {0}, which this processor lacks; leave it unset to use the best one")]
    UnsupportedBackend(&'static str),
    /// The degree is out of range.
    #[error("ring degree {0} is not a power of two from 256 to 32768")]
    Degree(usize),
    /// A modulus is composite, even or too wide.
    #[error("{0} is not an odd prime of at most 30 bits")]
    NotPrime(u32),
    /// A prime has no root of unity of the order that the transform needs.
    #[error("prime {prime} is not 1 modulo twice the degree {degree}")]
    NoRoot {
        /// The prime.
        prime: u32,
        /// The ring's degree.
        degree: usize,
    },
    /// The list of primes is empty, too long, or repeats one.
    #[error("a ring needs from 1 to 60 distinct primes")]
    Basis,
    /// Packed bytes have the wrong length.
    #[error("expected {expected} packed bytes, found {found}")]
    Length {
        /// The length that the ring calls for.
        expected: usize,
        /// The length given.
        found: usize,
    },
    /// A packed residue is not below its prime.
    #[error("a packed residue is not below its prime")]
    Unreduced,
}
