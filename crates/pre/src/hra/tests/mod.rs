//! Tests that look at the noise itself, which the public interface does not show.

mod leakage;
mod noise;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_ring::Poly;

use super::{
    Ciphertext, Params, Prepared, PublicKey, ReKey, SecretKey,
    ciphertext::{Body, Pair},
    encoding,
};
use crate::{
    Plaintext, Scheme,
    measure::{integers, root_mean_square},
};

/// A source, a target and the key between them.
struct Link {
    source: SecretKey,
    public: PublicKey,
    target: SecretKey,
    rekey: ReKey,
}

impl Link {
    fn new(params: &Params, rng: &mut StdRng) -> Self {
        Self::between(SecretKey::generate(params, rng), SecretKey::generate(params, rng), rng)
    }

    fn between(source: SecretKey, target: SecretKey, rng: &mut StdRng) -> Self {
        let rekey = source.rekey(&target.public_key(), rng).unwrap();
        Self { public: source.public_key(), source, target, rekey }
    }

    fn prepare(&self, ciphertext: &Ciphertext) -> Prepared {
        self.public.prepare(ciphertext, &[3; 32]).unwrap()
    }

    /// The hop's result just before its flood, and just after, at the full modulus.
    fn around_flood(&self, prepared: &Prepared) -> [Pair; 2] {
        let Pair { c0, c1 } = prepared.switch(&self.rekey).unwrap();
        let before = Pair { c0, c1: prepared.without_special(c1) };
        let mut after = before.clone();
        prepared.flood(&mut after.c0, &self.rekey);
        [before, after]
    }
}

fn rng() -> StdRng {
    StdRng::seed_from_u64(1)
}

fn random_message(params: &Params, rng: &mut StdRng) -> Plaintext {
    let p = params.plaintext_modulus();
    let coefficients: Vec<u32> = (0..params.plaintext_len()).map(|_| rng.random_range(0..p)).collect();
    Plaintext::new(p, &coefficients).unwrap()
}

fn pair(ciphertext: &Ciphertext) -> &Pair {
    match &ciphertext.body {
        Body::Live { pair, .. } => pair,
        Body::Delivered { .. } => panic!("a delivered ciphertext has no exact noise"),
    }
}

/// `c0 + c1·s` less the encoded message, exactly.
fn exact_noise(key: &SecretKey, pair: &Pair, message: &Plaintext) -> Vec<i128> {
    let mut encoded = Poly::zero(pair.c0.ring());
    encoding::add_message(&mut encoded, message);
    let mut noise = key.times_secret(pair.c1.clone());
    noise += &pair.c0;
    noise -= &encoded;
    integers(&noise)
}
