//! One flooded re-encryption: re-randomise under the source key, switch keys, flood and switch the modulus.

use veilbus_ring::{Coeff, FLOOD_LOG_DEVIATIONS, Ntt, Poly};
use zeroize::Zeroizing;

use super::{
    Basis, Chain, Gadget, Noise, Public, Rows, Sparse, SwitchKey, lowest_cheap_level, sparse, switch,
};
use crate::{
    Error,
    bounds::log2_flood,
    seed::{Seed, derive, keyed_hash},
    wire::Reader,
};

/// What floods are sized for: ν and τ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flooding {
    pub(crate) statistical_bits: u32,
    pub(crate) budget: u64,
}

/// The part of a hop that all recipients share.
pub(crate) struct Hop {
    c0: Poly<Coeff>,
    /// Of `c1`.
    digits: Vec<Poly<Ntt>>,
    log_flood: u32,
    /// Bound to the seed, the flood's width and the re-randomised input.
    flood_key: Seed,
}

// Brokers of one zone must agree on these, whatever their release.
const RERANDOMISE_CONTEXT: &str = "veilbus-pre 1 leveled re-randomise";
const FLOOD_CONTEXT: &str = "veilbus-pre 1 leveled flood";

impl Flooding {
    /// The width of the flood that hides `hidden` in `count` coefficients.
    ///
    /// Their norm is bounded as if each were at its own bound, which holds however they are correlated.
    pub(crate) fn log_deviation(self, basis: &Basis, hidden: Noise, count: usize) -> Result<u32, Error> {
        let norm = (count as f64).sqrt() * hidden.bound(basis);
        let needed = log2_flood(norm, self.statistical_bits, self.budget).ceil();
        if needed <= f64::from(*FLOOD_LOG_DEVIATIONS.end()) {
            Ok((needed as u32).max(*FLOOD_LOG_DEVIATIONS.start()))
        } else {
            Err(Error::NoiseOverflow)
        }
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        super::demand(
            (1..=128).contains(&self.statistical_bits),
            "statistical_bits",
            "it must be from 1 to 128",
        )?;
        super::demand(self.budget > 0, "delivery_budget", "it must be at least 1")
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.push(self.statistical_bits as u8);
        out.extend(self.budget.to_le_bytes());
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Self, Error> {
        Ok(Self { statistical_bits: reader.u8()?.into(), budget: reader.u64()? })
    }
}

impl Hop {
    /// What the flood has to hide: the input's noise, the re-randomisation's and the key switch's.
    pub(crate) fn hidden(basis: &Basis, gadget: Gadget, level: usize, input: Noise) -> Noise {
        input.plus(Noise::fresh(basis)).plus(Noise::of_switch(basis, gadget, level, Rows::Public))
    }

    /// The level for a hop on `input` at level `from`: the lowest that costs next to nothing in noise.
    pub(crate) fn best_level(
        basis: &Basis,
        gadget: impl Fn(usize) -> Gadget,
        from: usize,
        input: Noise,
    ) -> usize {
        lowest_cheap_level(basis, from, |level| {
            Self::hidden(basis, gadget(level), level, input.lowered(basis, from, level))
        })
    }

    /// `input` is under `source`, and keeps `positions` of `c0`.
    pub(crate) fn new(
        chain: &Chain,
        gadget: Gadget,
        source: &Public,
        (input, positions): (&Sparse, &[usize]),
        log_flood: u32,
        seed: &[u8; 32],
    ) -> Self {
        let bind = |context, pair: &Sparse| {
            let key = derive(context, &[seed, source.digest(chain), &[pair.level() as u8, log_flood as u8]]);
            keyed_hash(&key, &[pair.c1.as_bytes(), pair.c0.as_bytes()])
        };
        let mut pair =
            source.encrypt_zero(chain, input.level(), positions, &bind(RERANDOMISE_CONTEXT, input));
        pair.add(input);
        let flood_key = bind(FLOOD_CONTEXT, &pair);
        Self { digits: switch::decompose(chain, gadget, &pair.c1), c0: pair.c0, log_flood, flood_key }
    }

    /// The output for one recipient, at `level`.
    pub(crate) fn finish(
        &self,
        chain: &Chain,
        rekey: &SwitchKey,
        positions: &[usize],
        level: usize,
    ) -> Sparse {
        let mut pair = self.switch(chain, rekey, positions);
        let mut sampler = chain.sampler(&keyed_hash(&self.flood_key, &[rekey.digest()]), 0);
        let mut flood = Zeroizing::new(vec![0; pair.c0.ring().degree()]);
        flood[..positions.len()].copy_from_slice(&sampler.flood(positions.len(), self.log_flood));
        pair.c0.add_wide(&flood);
        pair.lower(chain, level)
    }

    /// The key switch. `c0` comes back at the input's level, but `c1` is still to be divided by `P`.
    pub(crate) fn switch(&self, chain: &Chain, rekey: &SwitchKey, positions: &[usize]) -> Sparse {
        let [c0, c1] = rekey.multiply(&self.digits).map(Poly::into_coeff);
        let mut c0 = chain.lower(sparse::gather(&c0, positions), self.c0.ring().limbs());
        c0 += &self.c0;
        Sparse { c0, c1 }
    }
}
