//! The four parameter sets (table 4 of the paper).

use core::fmt::Debug;

use hybrid_array::sizes::{U32, U624, U1232};

use crate::poly::Slots;
use crate::scheme::{Ring, Variant};
use crate::{DecapsulationKey, EncapsulationKey};

/// One of [`Nev512`], [`Nev1024`], [`NevPrime512`] and [`NevPrime1024`].
pub trait ParameterSet:
    Sealed + kem::Kem<SharedKeySize = U32, EncapsulationKey = EncapsulationKey<Self>>
{
    /// The paper's name for the set, such as `NEV'-512`.
    const NAME: &'static str;
    /// The length of a public key, and of a ciphertext.
    const BYTES: usize;
    /// `[u8; BYTES]`.
    type Bytes: AsRef<[u8]> + AsMut<[u8]> + Copy + Debug + Eq + Send + Sync;

    #[doc(hidden)]
    const ZERO_BYTES: Self::Bytes;
}

/// What only this crate needs to know of a set.
pub trait Sealed {
    /// The set's byte in every hash prefix.
    const ID: u8;
    const VARIANT: Variant;
    type Ring: Ring;
}

macro_rules! parameter_set {
    ($(#[$doc:meta])* $set:ident, $name:literal, id $id:literal, $variant:ident, d $d:literal, $padded:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $set;

        impl ParameterSet for $set {
            const NAME: &'static str = $name;
            const BYTES: usize = Slots::<$d>::BYTES;
            type Bytes = [u8; Slots::<$d>::BYTES];
            const ZERO_BYTES: Self::Bytes = [0; _];
        }

        impl Sealed for $set {
            const ID: u8 = $id;
            const VARIANT: Variant = Variant::$variant;
            type Ring = Slots<$d>;
        }

        impl kem::Kem for $set {
            type DecapsulationKey = DecapsulationKey<Self>;
            type EncapsulationKey = EncapsulationKey<Self>;
            type SharedKeySize = U32;
            type CiphertextSize = $padded;
        }
    };
}

parameter_set! {
    /// NEV-512: 615 bytes, aimed at NIST category 1.
    Nev512, "NEV-512", id 1, Plain, d 4, U624
}
parameter_set! {
    /// NEV-1024: 1229 bytes, aimed at NIST category 5.
    ///
    /// Decryption fails with probability about 2^-115, not the paper's 2^-152. Prefer [`NevPrime1024`].
    Nev1024, "NEV-1024", id 2, Plain, d 8, U1232
}
parameter_set! {
    /// NEV'-512: 615 bytes, aimed at NIST category 1. It rests on the paper's sspRLWE assumption.
    NevPrime512, "NEV'-512", id 3, Prime, d 4, U624
}
parameter_set! {
    /// NEV'-1024: 1229 bytes, aimed at NIST category 5. It rests on the paper's sspRLWE assumption.
    NevPrime1024, "NEV'-1024", id 4, Prime, d 8, U1232
}
