//! Hybrid key switching, for re-encryption, relinearisation and rotation alike.

use std::{ops::Range, sync::OnceLock};

use rand_core::CryptoRng;
use veilbus_ring::{Coeff, Extender, Ntt, Poly};

use super::{Chain, Gadget, Public, Rows, Secret};
use crate::{
    Error,
    seed::{draw_seed, hash},
    wire::{Kind, Reader},
};

/// For each digit, an encryption of `P · source` modulo the digit's primes and of zero modulo the rest.
#[derive(Clone)]
pub(crate) struct SwitchKey {
    gadget: Gadget,
    rows: Vec<[Poly<Ntt>; 2]>,
    /// Rows encrypted with the secret key take their second halves from this.
    a_seed: Option<[u8; 32]>,
    digest: OnceLock<[u8; 32]>,
}

impl SwitchKey {
    /// Switches from `source` to the secret of somebody else.
    pub(crate) fn to_public(
        chain: &Chain,
        gadget: Gadget,
        source: &Secret,
        target: &Public,
        rng: &mut impl CryptoRng,
    ) -> Self {
        let ring = chain.level(gadget.key_level());
        let zero = || target.encrypt(chain, Poly::zero(&ring), &draw_seed(rng));
        Self::from_zeros(chain, gadget, &source.s, None, zero)
    }

    /// Switches from `source`, a function of `target`, to `target`.
    pub(crate) fn to_secret(
        chain: &Chain,
        gadget: Gadget,
        source: &Poly<Ntt>,
        target: &Secret,
        rng: &mut impl CryptoRng,
    ) -> Self {
        let (ring, a_seed) = (chain.level(gadget.key_level()), *draw_seed(rng));
        let (mut uniform, mut errors) = (chain.sampler(&a_seed, 0), chain.sampler(&draw_seed(rng), 0));
        Self::from_zeros(chain, gadget, source, Some(a_seed), || {
            let a = uniform.uniform(&ring);
            [target.mask(&a, &errors.error(ring.degree())), a]
        })
    }

    fn from_zeros(
        chain: &Chain,
        gadget: Gadget,
        source: &Poly<Ntt>,
        a_seed: Option<[u8; 32]>,
        mut zero: impl FnMut() -> [Poly<Ntt>; 2],
    ) -> Self {
        let primes = |limbs: Range<usize>| limbs.map(|limb| chain.ring.modulus(limb).value());
        let rows = gadget.digits(gadget.level).map(|digit| {
            let mut row = zero();
            row[0].add_scaled(source, |modulus| {
                let own = primes(digit.clone()).any(|prime| prime == modulus.value());
                if own { modulus.product(primes(gadget.special())) } else { 0 }
            });
            row
        });
        Self { gadget, rows: rows.collect(), a_seed, digest: OnceLock::new() }
    }

    /// A ciphertext under the target whose phase is `x · source`, at the level of `x`.
    pub(crate) fn switch(&self, chain: &Chain, x: Poly<Ntt>) -> [Poly<Ntt>; 2] {
        let level = x.ring().limbs();
        let digits = decompose(chain, self.gadget, &x.into_coeff());
        chain.lower_ntt(self.multiply(&digits), level)
    }

    /// The sum of each digit times its row, which is still to be divided by `P`.
    pub(super) fn multiply(&self, digits: &[Poly<Ntt>]) -> [Poly<Ntt>; 2] {
        [0, 1].map(|half| {
            Poly::dot(digits[0].ring(), digits.iter().zip(self.rows.iter().map(|row| &row[half])))
        })
    }

    pub(crate) fn to_bytes(&self, chain: &Chain, kind: Kind) -> Vec<u8> {
        let halves = if self.a_seed.is_some() { 1 } else { 2 };
        // The 36 bytes are for the seed, and for the power that a rotation key appends.
        let mut out =
            chain.start(kind, 36 + halves * self.rows.len() * self.rows[0][0].ring().packed_bytes());
        out.extend(self.a_seed.iter().flatten());
        self.rows.iter().flat_map(|row| &row[..halves]).for_each(|half| half.pack(&mut out));
        out
    }

    /// Reads what follows the header.
    pub(crate) fn read(
        reader: &mut Reader,
        chain: &Chain,
        gadget: Gadget,
        rows: Rows,
    ) -> Result<Self, Error> {
        let ring = chain.level(gadget.key_level());
        let a_seed = match rows {
            Rows::Secret => Some(reader.array()?),
            Rows::Public => None,
        };
        let mut uniform = a_seed.map(|seed| chain.sampler(&seed, 0));
        let rows = gadget.digits(gadget.level).map(|_| match &mut uniform {
            Some(uniform) => Ok([reader.poly(&ring)?, uniform.uniform(&ring)]),
            None => Ok([reader.poly(&ring)?, reader.poly(&ring)?]),
        });
        Ok(Self { gadget, rows: rows.collect::<Result<_, Error>>()?, a_seed, digest: OnceLock::new() })
    }

    pub(super) fn digest(&self) -> &[u8; 32] {
        self.digest.get_or_init(|| {
            let halves: Vec<&[u8]> = self.rows.iter().flatten().map(Poly::as_bytes).collect();
            *hash(blake3::Hasher::new(), &halves)
        })
    }
}

/// The centred digits of `x`, over its own primes and then the special ones.
pub(super) fn decompose(chain: &Chain, gadget: Gadget, x: &Poly<Coeff>) -> Vec<Poly<Ntt>> {
    let level = x.ring().limbs();
    let extended = chain.ring.select((0..level).chain(gadget.special()));
    let lift = |digit| Extender::new(&chain.ring.select(digit), &extended).extend(x).into_ntt();
    gadget.digits(level).map(lift).collect()
}
