//! What [`bgv`](crate::bgv) and [`tally`](crate::tally) share: keys, key switching, modulus switching,
//! flooding and the noise model, over one chain of primes.
//!
//! A ciphertext has `c0 + c1·s = Q·m/t + e` modulo `Q`, a prefix of the chain. Nothing here depends on `t`.

mod api;
mod basis;
mod chain;
mod hop;
mod keys;
mod noise;
mod sparse;
mod switch;

pub(crate) use self::{
    api::{debug_params_only, key_types, params_traits},
    basis::{Basis, Gadget, PrimePool},
    chain::Chain,
    hop::{Flooding, Hop},
    keys::{Public, Secret},
    noise::{Noise, Rows, lowest_cheap_level},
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

/// Turns the refusal of a demand into that of a stored parameter set which breaks the same rule.
pub(crate) fn as_stored(error: Error) -> Error {
    match error {
        Error::Unsatisfiable { demand, reason } => Error::InvalidParams(format!("{demand}: {reason}")),
        other => other,
    }
}
