//! What [`bgv`](crate::bgv) and [`tally`](crate::tally) share: keys, key switching, modulus switching,
//! flooding and the noise model, over one chain of primes.
//!
//! A ciphertext has `c0 + c1·s = Q·m/t + e` modulo `Q`, a prefix of the chain. Nothing here depends on `t`.

mod basis;
mod chain;
mod hop;
mod keys;
mod noise;
mod sparse;
mod switch;

pub(crate) use self::{
    basis::{Basis, Gadget, PrimePool},
    chain::Chain,
    hop::{Flooding, Hop},
    keys::{Public, Secret},
    noise::{Noise, Rows},
    sparse::{Sparse, row_ring},
    switch::SwitchKey,
};
use crate::Error;

/// Refuses a stored parameter set that breaks `rule`.
pub(crate) fn require(holds: bool, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::InvalidParams(rule.into())) }
}

/// Refuses a demand, blaming one field.
pub(crate) fn demand(holds: bool, field: &'static str, reason: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Unsatisfiable { demand: field, reason: reason.into() }) }
}

/// Implements `Debug` to show an object's parameter set and nothing else.
macro_rules! debug_params_only {
    ($($object:ident),*) => {$(
        impl std::fmt::Debug for $object {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($object)).field("params", &self.params).finish_non_exhaustive()
            }
        }
    )*};
}
pub(crate) use debug_params_only;
