//! The RustCrypto `kem` traits.
//!
//! Their arrays cannot be 615 or 1229 bytes long, so keys and ciphertexts are padded to the next size that
//! exists. The padding must be zero: otherwise a ciphertext could be changed and still give the same key.

use core::array::TryFromSliceError;

use hybrid_array::sizes::U32;
use hybrid_array::{Array, ArraySize};
use kem::{
    Ciphertext, Decapsulator, Encapsulate, Generate, InvalidKey, Key, KeyExport, KeyInit, KeySizeUser,
    TryDecapsulate, TryKeyInit,
};
use rand_core::{CryptoRng, TryCryptoRng};

use crate::wipe::Secret;
use crate::{DecapsulationKey, EncapsulationKey, Error, ParameterSet};

impl<P: ParameterSet> Generate for DecapsulationKey<P> {
    fn try_generate_from_rng<R: TryCryptoRng + ?Sized>(rng: &mut R) -> Result<Self, R::Error> {
        let mut seed = Secret::zero();
        rng.try_fill_bytes(&mut *seed)?;
        Ok(Self::from_seed(&seed))
    }
}

impl<P: ParameterSet> KeySizeUser for DecapsulationKey<P> {
    type KeySize = U32;
}

impl<P: ParameterSet> KeyInit for DecapsulationKey<P> {
    fn new(seed: &Key<Self>) -> Self {
        Self::from_seed(&seed.0)
    }
}

impl<P: ParameterSet> KeyExport for DecapsulationKey<P> {
    fn to_bytes(&self) -> Key<Self> {
        Array(*self.seed())
    }
}

impl<P: ParameterSet> Decapsulator for DecapsulationKey<P> {
    type Kem = P;

    fn encapsulation_key(&self) -> &EncapsulationKey<P> {
        self.encapsulation_key()
    }
}

impl<P: ParameterSet> TryDecapsulate for DecapsulationKey<P> {
    type Error = Error;

    fn try_decapsulate(&self, ciphertext: &Ciphertext<P>) -> Result<kem::SharedKey<P>, Error> {
        Ok(Array(*self.decapsulate(unpad::<P>(ciphertext)?)?.as_bytes()))
    }
}

/// [`TryDecapsulate::try_decapsulate_slice`] exists only with this conversion.
impl From<TryFromSliceError> for Error {
    fn from(_: TryFromSliceError) -> Self {
        Self::PaddedLength
    }
}

impl<P: ParameterSet> KeySizeUser for EncapsulationKey<P> {
    type KeySize = P::CiphertextSize;
}

impl<P: ParameterSet> TryKeyInit for EncapsulationKey<P> {
    fn new(key: &Key<Self>) -> Result<Self, InvalidKey> {
        unpad::<P>(key).and_then(Self::from_bytes).map_err(|_| InvalidKey)
    }
}

impl<P: ParameterSet> KeyExport for EncapsulationKey<P> {
    fn to_bytes(&self) -> Key<Self> {
        pad(self.as_bytes().as_ref())
    }
}

impl<P: ParameterSet> Encapsulate for EncapsulationKey<P> {
    type Kem = P;

    fn encapsulate_with_rng<R: CryptoRng + ?Sized>(&self, rng: &mut R) -> (Ciphertext<P>, kem::SharedKey<P>) {
        let (ciphertext, key) = self.encapsulate(rng);
        (pad(ciphertext.as_ref()), Array(*key.as_bytes()))
    }
}

fn pad<N: ArraySize>(bytes: &[u8]) -> Array<u8, N> {
    let mut padded = Array::<u8, N>::default();
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

fn unpad<P: ParameterSet>(padded: &[u8]) -> Result<&[u8], Error> {
    let (bytes, padding) = padded.split_at(P::BYTES);
    padding.iter().all(|&byte| byte == 0).then_some(bytes).ok_or(Error::NonCanonical)
}
