//! Flooded re-encryption, after which the computation can go on under the recipient's key.

use veilbus_ring::Poly;

use super::{Ciphertext, Params, PublicKey, ReKey, estimate::Estimate};
use crate::{
    Error,
    leveled::{Hop, Sparse},
};

/// A ciphertext that is ready to be re-encrypted for any number of recipients.
///
/// The same ciphertext, seed and keys always give the same result, so asking again gains a recipient
/// nothing. Any change in the polynomials gives an independent flood.
pub struct Prepared {
    pub(super) params: Params,
    pub(super) hop: Hop,
    /// Every one, since each coefficient bears on every slot.
    pub(super) positions: Vec<usize>,
    /// Of the result, as is the estimate.
    factor: u32,
    estimate: Estimate,
}

impl PublicKey {
    /// Does the part of a hop that all recipients share. `ciphertext` must be under this key.
    ///
    /// All of the hop's randomness comes from `seed`, which must be uniform and kept from the recipients;
    /// one can serve every ciphertext. If the flood that the noise needs does not fit, it gives
    /// [`Error::NoiseOverflow`].
    pub fn prepare(&self, ciphertext: &Ciphertext, seed: &[u8; 32]) -> Result<Prepared, Error> {
        let (params, spec) = (&self.params, self.params.spec());
        params.check_same(&ciphertext.params)?;
        let (plan, chain) = (ciphertext.estimate.hop(spec)?, params.chain());
        let [c0, c1] = ciphertext.halves.clone().map(Poly::into_coeff);
        let (input, positions) =
            (Sparse { c0, c1 }.lower(chain, plan.level), Vec::from_iter(0..params.degree()));
        let hop = Hop::new(chain, spec.rekey, &self.public, (&input, &positions), plan.log_flood, seed);
        let factor = ciphertext.factor_at(plan.output.level);
        Ok(Prepared { params: params.clone(), hop, positions, factor, estimate: plan.output })
    }
}

impl Prepared {
    /// The ciphertext for the target of `rekey`, at the lowest level that keeps its room for noise.
    pub fn reencrypt(&self, rekey: &ReKey) -> Result<Ciphertext, Error> {
        let Self { params, hop, positions, factor, estimate } = self;
        params.check_same(&rekey.params)?;
        let Sparse { c0, c1 } = hop.finish(params.chain(), &rekey.key, positions, estimate.level);
        let halves = [c0, c1].map(Poly::into_ntt);
        Ok(Ciphertext { params: params.clone(), halves, factor: *factor, estimate: *estimate })
    }
}
