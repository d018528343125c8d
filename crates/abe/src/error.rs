//! The error type of both schemes.

use veilbus_ring::Error as RingError;

/// Why an operation was refused. No variant depends on a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `VEILBUS_BACKEND` names no back end, or one that this processor lacks.
    #[error("{0}")]
    Backend(String),
    /// The bytes are in a format that this release does not know.
    #[error("format version {0} is not supported; a newer release may read it")]
    UnsupportedVersion(u8),
    /// The bytes hold another kind of object, or no encoding of any.
    #[error("malformed bytes: {0}")]
    Malformed(&'static str),
    /// Two objects belong to different parameter sets, or have different numbers of attributes.
    #[error("the keys, ciphertexts and policies belong to different parameter sets")]
    ParamsMismatch,
    /// A parameter set, attribute, message, program or circuit is out of range.
    #[error("{0}")]
    Invalid(String),
    /// There is no GPU to use, or it failed.
    #[error("{0}")]
    Device(String),
}

impl From<RingError> for Error {
    fn from(error: RingError) -> Self {
        match error {
            RingError::UnknownBackend(_) | RingError::UnsupportedBackend(_) => {
                Self::Backend(error.to_string())
            }
            RingError::Unreduced => Self::UNREDUCED,
            _ => Self::Invalid(error.to_string()),
        }
    }
}

impl Error {
    pub(crate) const UNREDUCED: Self = Self::Malformed("a coefficient is not below its modulus");
}
