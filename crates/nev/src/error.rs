//! What can go wrong in reading bytes or in choosing a back end.

/// Bytes that are not a public key or ciphertext of the set. This depends on those bytes alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There are too few bytes or too many.
    #[error("expected {expected} bytes, found {found}")]
    Length {
        /// The length that the set calls for.
        expected: usize,
        /// The length given.
        found: usize,
    },
    /// A value is out of range, or a padding bit is set.
    #[error("the bytes are not a canonical NEV encoding")]
    NonCanonical,
    /// A slice given to the `kem` traits is not the size of their padded array.
    #[error("the kem traits take a ciphertext padded with zeros to 624 or 1232 bytes")]
    PaddedLength,
}

/// An unusable value of `VEILBUS_BACKEND`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// It is not the name of a back end.
    #[error("VEILBUS_BACKEND names no back end; set it to portable, avx2 or avx512, or leave it unset")]
    Unknown,
    /// It names a back end that this processor cannot run.
    #[error("VEILBUS_BACKEND asks for {0}, which this processor lacks; leave it unset to use the best one")]
    Unsupported(&'static str),
}
