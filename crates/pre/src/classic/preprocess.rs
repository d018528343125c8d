//! BV-PRE's two-step way to a re-encryption key: §5.2 of "Fast Proxy Re-Encryption".

use std::fmt;

use rand_core::CryptoRng;
use zeroize::Zeroizing;

use super::{
    Params, ReKey, SecretKey,
    keys::Row,
    rekey::{read_rows, write_rows},
};
use crate::{Error, wire::Kind};

/// The target's half of one BV-PRE re-encryption key: the paper's `(β, θ)`.
///
/// The paper calls it public, but it is a secret for one use. Subtracting it from the re-encryption key
/// gives the source's secret key, and two keys made from one `θ` give the difference of two secrets. So
/// it is wiped on drop, left out of `Debug`, consumed by use, and not `Clone`.
///
/// ```
/// use veilbus_pre::{Plaintext, Scheme, classic::{Demand, Params}};
///
/// let rng = &mut rand::rng();
/// let params = Params::generate(&Demand::embedded())?;
/// let (alice_secret, alice) = params.generate_keys(rng);
/// let (bob_secret, _) = params.generate_keys(rng);
/// let from_bob = params.preprocess(&bob_secret, rng)?;
/// let rekey = params.rekey_preprocessed(&alice_secret, from_bob)?;
///
/// let for_alice = params.encrypt(&alice, &Plaintext::new(65536, &[40_000])?, rng)?;
/// let for_bob = params.reencrypt(&alice, &rekey, &for_alice, rng)?;
/// assert_eq!(params.decrypt(&bob_secret, &for_bob)?.coefficients()[0], 40_000);
/// # Ok::<(), veilbus_pre::Error>(())
/// ```
///
/// A second use does not compile, with or without a clone:
///
/// ```compile_fail,E0382
/// # use veilbus_pre::classic::{Params, Preprocessed, SecretKey};
/// fn twice(params: &Params, alice: &SecretKey, carol: &SecretKey, from_bob: Preprocessed) {
///     let _ = params.rekey_preprocessed(alice, from_bob);
///     let _ = params.rekey_preprocessed(carol, from_bob);
/// }
/// ```
///
/// ```compile_fail,E0599
/// # use veilbus_pre::classic::Preprocessed;
/// fn copy(from_bob: Preprocessed) -> Preprocessed {
///     from_bob.clone()
/// }
/// ```
pub struct Preprocessed {
    params: Params,
    rows: Vec<Row>,
}

impl Params {
    /// The target's step towards a BV-PRE re-encryption key. The NTRU variants have no such step, and give
    /// [`Error::UnsupportedRekey`].
    pub fn preprocess(&self, target: &SecretKey, rng: &mut impl CryptoRng) -> Result<Preprocessed, Error> {
        self.check_same(&target.params)?;
        self.check_preprocesses()?;
        let sampler = &mut self.sampler(rng);
        let rows = self.spec().digits().map(|_| target.encrypt_zero(sampler)).collect();
        Ok(Preprocessed { params: self.clone(), rows })
    }

    /// The source's step, which uses up what [`Self::preprocess`] made.
    pub fn rekey_preprocessed(&self, source: &SecretKey, target: Preprocessed) -> Result<ReKey, Error> {
        self.check_same(&source.params)?;
        self.check_same(&target.params)?;
        Ok(ReKey::from_zeros(source, target.rows))
    }

    fn check_preprocesses(&self) -> Result<(), Error> {
        if self.variant().is_ntru() {
            return Err(Error::UnsupportedRekey(
                "only BV-PRE has a Preprocess step; re-key from a public key",
            ));
        }
        Ok(())
    }
}

impl Preprocessed {
    /// Gives it up for bytes, to send to the source's key holder over a confidential, authentic channel.
    ///
    /// No type can stop bytes from being copied: read them once, and destroy them.
    pub fn into_bytes(self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(write_rows(&self.params, Kind::Preprocessed, &self.rows))
    }

    /// Reads what [`Self::into_bytes`] wrote under `params`, and wipes it.
    pub fn from_bytes(params: &Params, bytes: Zeroizing<Vec<u8>>) -> Result<Self, Error> {
        params.check_preprocesses()?;
        Ok(Self { params: params.clone(), rows: read_rows(params, Kind::Preprocessed, &bytes)? })
    }
}

impl fmt::Debug for Preprocessed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preprocessed").field("params", &self.params).finish_non_exhaustive()
    }
}
