//! Key pairs and encryption.

use std::sync::OnceLock;

use veilbus_ring::{Coeff, Ntt, Poly, Ring, Small};
use zeroize::Zeroizing;

use super::{Chain, Sparse, sparse};
use crate::{
    Error,
    bounds::weight_max,
    seed::{Seed, derive},
    wire::Kind,
};

/// A ternary secret, modulo the whole chain.
#[derive(Clone)]
pub(crate) struct Secret {
    seed: Seed,
    pub(crate) s: Poly<Ntt>,
}

/// `(b, a) = (e − a·s, a)` modulo the whole chain, with `a` expanded from a seed.
#[derive(Clone)]
pub(crate) struct Public {
    a_seed: [u8; 32],
    a: Poly<Ntt>,
    b: Poly<Ntt>,
    digest: OnceLock<[u8; 32]>,
}

// These strings and labels are part of the stored format.
const SECRET_CONTEXT: &str = "veilbus-pre 1 leveled secret";
const PUBLIC_CONTEXT: &str = "veilbus-pre 1 leveled public seed";
const SECRET_LABEL: u64 = 0;
const ERROR_LABEL: u64 = 1;

impl Secret {
    pub(crate) fn from_seed(chain: &Chain, seed: &[u8; 32]) -> Self {
        let degree = chain.ring.degree();
        let mut sampler = chain.sampler(&derive(SECRET_CONTEXT, &[seed, &chain.descriptor]), SECRET_LABEL);
        // The branch reveals only that a candidate was discarded.
        loop {
            let candidate = sampler.ternary(degree);
            if candidate.weight() <= weight_max(degree) {
                return Self { seed: Zeroizing::new(*seed), s: evaluate(&chain.ring, &candidate) };
            }
        }
    }

    pub(crate) fn to_bytes(&self, chain: &Chain) -> Zeroizing<Vec<u8>> {
        let mut out = Zeroizing::new(chain.start(Kind::SecretKey, self.seed.len()));
        out.extend_from_slice(&*self.seed);
        out
    }

    pub(crate) fn from_bytes(chain: &Chain, bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = chain.open(bytes, Kind::SecretKey)?;
        let seed = Seed::new(reader.array()?);
        reader.finish().map(|()| Self::from_seed(chain, &seed))
    }

    pub(crate) fn public(&self, chain: &Chain) -> Public {
        let material = [&self.seed[..], &chain.descriptor];
        let a_seed = *derive(PUBLIC_CONTEXT, &material);
        let a = chain.sampler(&a_seed, 0).uniform(&chain.ring);
        let e = chain.sampler(&derive(SECRET_CONTEXT, &material), ERROR_LABEL).error(chain.ring.degree());
        Public { a_seed, b: self.mask(&a, &e), a, digest: OnceLock::new() }
    }

    /// `e − a·s`, over the primes of `a`.
    pub(super) fn mask(&self, a: &Poly<Ntt>, e: &Small) -> Poly<Ntt> {
        let mut b = evaluate(a.ring(), e);
        b -= &(a * &self.s);
        b
    }

    /// `c0 + c1·s` at the positions that the ciphertext keeps.
    pub(crate) fn phase(&self, ciphertext: Sparse, positions: &[usize]) -> Poly<Coeff> {
        let mut phase = sparse::gather(&(&ciphertext.c1.into_ntt() * &self.s).into_coeff(), positions);
        phase += &ciphertext.c0;
        phase
    }
}

impl Public {
    /// `(b·v + e0 + message, a·v + e1)`, over the primes of `message`.
    pub(crate) fn encrypt(&self, chain: &Chain, mut message: Poly<Coeff>, seed: &Seed) -> [Poly<Ntt>; 2] {
        let (ring, mut sampler) = (message.ring().clone(), chain.sampler(seed, 0));
        let v = evaluate(&ring, &sampler.ternary(ring.degree()));
        message += &sampler.error(ring.degree());
        let (mut c0, mut c1) = (message.into_ntt(), evaluate(&ring, &sampler.error(ring.degree())));
        c0.add_products([(&v, &self.b)]);
        c1.add_products([(&v, &self.a)]);
        [c0, c1]
    }

    /// An encryption of zero that keeps only some positions of `c0`.
    pub(crate) fn encrypt_zero(
        &self,
        chain: &Chain,
        level: usize,
        positions: &[usize],
        seed: &Seed,
    ) -> Sparse {
        let (ring, mut sampler) = (chain.level(level), chain.sampler(seed, 0));
        let v = evaluate(&ring, &sampler.ternary(ring.degree()));
        let mut c0 = sparse::gather(&(&v * &self.b).into_coeff(), positions);
        let e0 = sampler.error(positions.len());
        let padded = |i| e0.values().get(i).copied().unwrap_or(0);
        c0 += &Small::from_fn(c0.ring().degree(), e0.bound(), padded);
        let mut c1 = (&v * &self.a).into_coeff();
        c1 += &sampler.error(ring.degree());
        Sparse { c0, c1 }
    }

    pub(crate) fn to_bytes(&self, chain: &Chain) -> Vec<u8> {
        let mut out = chain.start(Kind::PublicKey, 32 + chain.ring.packed_bytes());
        out.extend(self.a_seed);
        self.b.pack(&mut out);
        out
    }

    pub(crate) fn from_bytes(chain: &Chain, bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = chain.open(bytes, Kind::PublicKey)?;
        let (a_seed, b) = (reader.array()?, reader.poly(&chain.ring)?);
        reader.finish()?;
        Ok(Self { a_seed, a: chain.sampler(&a_seed, 0).uniform(&chain.ring), b, digest: OnceLock::new() })
    }

    pub(super) fn digest(&self, chain: &Chain) -> &[u8; 32] {
        self.digest.get_or_init(|| blake3::hash(&self.to_bytes(chain)).into())
    }
}

fn evaluate(ring: &Ring, small: &Small) -> Poly<Ntt> {
    Poly::from_small(ring, small).into_ntt()
}
