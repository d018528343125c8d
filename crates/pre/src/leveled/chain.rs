//! A parameter set's ring and identity, and modulus switching.

use veilbus_ring::{Coeff, Divider, Ntt, Poly, Ring, Sampler};

use super::Basis;
use crate::{
    Error,
    wire::{self, HEADER_BYTES, Kind, ParamsId, Reader},
};

pub(crate) struct Chain {
    /// Over every prime.
    pub(crate) ring: Ring,
    /// The set's stored form.
    pub(crate) descriptor: Vec<u8>,
    id: ParamsId,
}

impl Chain {
    pub(crate) fn new(basis: &Basis, descriptor: Vec<u8>) -> Result<Self, Error> {
        Ok(Self { ring: Ring::new(basis.degree, &basis.primes)?, id: ParamsId::of(&descriptor), descriptor })
    }

    pub(crate) fn level(&self, level: usize) -> Ring {
        self.ring.select(0..level)
    }

    pub(crate) fn sampler(&self, seed: &[u8; 32], label: u64) -> Sampler {
        Sampler::new(self.ring.backend(), seed, label)
    }

    /// Starts an object's bytes, with room for `body_bytes` after the header.
    pub(crate) fn start(&self, kind: Kind, body_bytes: usize) -> Vec<u8> {
        wire::start(kind, self.id, HEADER_BYTES + body_bytes)
    }

    pub(crate) fn open<'a>(&self, bytes: &'a [u8], kind: Kind) -> Result<Reader<'a>, Error> {
        Reader::open(bytes, kind, self.id)
    }

    /// Divides `x` by all its primes after the first `level`, and rounds.
    pub(crate) fn lower(&self, x: Poly<Coeff>, level: usize) -> Poly<Coeff> {
        match self.divider(x.ring(), level) {
            Some(divider) => divider.divide(&x),
            None => x,
        }
    }

    /// [`Self::lower`] for both halves of a ciphertext, as evaluations.
    pub(crate) fn lower_ntt(&self, pair: [Poly<Ntt>; 2], level: usize) -> [Poly<Ntt>; 2] {
        match self.divider(pair[0].ring(), level) {
            Some(divider) => pair.map(|half| divider.divide_ntt(&half)),
            None => pair,
        }
    }

    fn divider(&self, from: &Ring, level: usize) -> Option<Divider> {
        (level < from.limbs()).then(|| Divider::new(&from.select(level..from.limbs()), &self.level(level)))
    }
}
