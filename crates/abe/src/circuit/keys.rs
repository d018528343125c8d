//! Setup, KeyGen and Decrypt: Algorithms 3 and 5, and equation (1).

use rand_core::CryptoRng;
use rayon::prelude::*;
use veilbus_ring::{Coeff, Poly, Small};
use zeroize::Zeroizing;

use super::{
    Evaluated, FixedPolicy, Params, Row,
    ciphertext::{read_elements, write_elements},
    errors,
};
use crate::{
    Error, draw_seed,
    trapdoor::{FREE_PURPOSE, Trapdoor},
    wide::{Element, nearest},
    wire::{self, Kind, WRONG_LENGTH},
};

/// A key is refused if it would fail more often. The paper's smallest set is not far below this.
const LOG2_FAILURE_MAX: f64 = -40.0;

/// The authority's trapdoor, from which it issues a key for any circuit.
pub struct MasterKey {
    trapdoor: Trapdoor,
    public: PublicKey,
}

/// What anyone encrypts to: `A`, and a seed for the rest. Clones share it.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey {
    pub(super) params: Params,
    seed: [u8; 32],
    a: Row,
}

/// A reader's secret, `α_A` and `α_B`.
pub struct PolicyKey {
    params: Params,
    pub(super) alpha: Vec<Small>,
}

impl MasterKey {
    /// The key is always the same for a seed, which is therefore all that needs to be stored. The seed
    /// must be secret and uniform, and serve one parameter set only.
    pub fn from_seed(params: &Params, seed: &[u8; 32]) -> Self {
        let (lattice, mut streams) = (&params.0.lattice, 0..);
        let public_seed = bytemuck::pod_read_unaligned(lattice.sampler(seed, 0, 0).words(8).as_bytes());
        let error_seed: Zeroizing<[u8; 32]> =
            Zeroizing::new(bytemuck::pod_read_unaligned(lattice.sampler(seed, 0, 1).words(8).as_bytes()));
        let mut public = PublicKey { params: params.clone(), seed: public_seed, a: Row::default() };
        let trapdoor = Trapdoor::generate(lattice, public.uniform(0, 0), || {
            let stream = streams.next().expect("the range has no end");
            errors::draw(lattice.basis.ring.backend(), &error_seed, stream, params.spec().degree)
        });
        public.a = trapdoor.row.as_slice().into();
        Self { trapdoor, public }
    }

    /// What anyone encrypts to.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// A new key for a circuit that [`Engine::eval_pk`](super::Engine::eval_pk) has prepared. It is an
    /// error if the circuit is too deep for the set.
    ///
    /// Each call must have fresh randomness: two keys that share their `α_B` give away a short vector of
    /// the trapdoor's lattice. So a key is stored, and never derived again.
    pub fn issue(
        &self,
        policy: &FixedPolicy,
        rng: &mut (impl CryptoRng + ?Sized),
    ) -> Result<PolicyKey, Error> {
        let (params, seed) = (&self.public.params, draw_seed(rng));
        if *policy.public != self.public {
            return Err(Error::ParamsMismatch);
        }
        if params.spec().log2_failure(&policy.circuit)? > LOG2_FAILURE_MAX {
            let cause = "the circuit is too deep for this set's modulus; `Spec::generate` finds one for it";
            return Err(Error::Invalid(cause.into()));
        }
        let (lattice, basis) = (&params.0.lattice, &params.0.lattice.basis);
        let draw = |index| {
            lattice.gaussian(&mut lattice.sampler(&seed, FREE_PURPOSE, index), lattice.widths.preimage)
        };
        let alpha_b: Vec<Small> = (0..policy.row.len()).into_par_iter().map(draw).collect();
        let mut target = basis.transform(&self.public.beta());
        target -= &basis.dot(&policy.row, &alpha_b);
        let mut alpha = self.trapdoor.preimage(lattice, target, &seed);
        alpha.extend(alpha_b);
        Ok(PolicyKey { params: params.clone(), alpha })
    }
}

impl PublicKey {
    /// The parameter set.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Row 0 is `A`, and row `1 + w` is `B` for wire `w`: the constant, and then each attribute.
    pub(super) fn row(&self, index: usize) -> Row {
        if index == 0 {
            return self.a.clone();
        }
        (0..self.a.len()).into_par_iter().map(|column| self.uniform(index, column)).collect::<Vec<_>>().into()
    }

    pub(super) fn beta(&self) -> Element {
        self.uniform(0, 1)
    }

    fn uniform(&self, row: usize, column: usize) -> Element {
        self.params.shape().uniform(&mut self.params.0.lattice.sampler(&self.seed, row as u32, column))
    }

    /// The seed, and `A`.
    pub fn to_bytes(&self) -> Vec<u8> {
        write_elements(&self.params, Kind::CircuitPublicKey, &self.seed, self.a.iter())
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let (seed, a) = read_elements(params, Kind::CircuitPublicKey, bytes, 32, params.spec().row_len())?;
        Ok(Self { params: params.clone(), seed: seed.try_into().map_err(|_| WRONG_LENGTH)?, a: a.into() })
    }
}

impl PolicyKey {
    /// The message, if the ciphertext was evaluated for this key's circuit and that allows it. Otherwise it
    /// is a wrong message, with no error.
    pub fn decrypt(&self, ciphertext: &Evaluated) -> Result<Zeroizing<Vec<u8>>, Error> {
        if ciphertext.params != self.params {
            return Err(Error::ParamsMismatch);
        }
        let phase = self.params.0.lattice.basis.reduce(&self.phase(ciphertext));
        let mut message = Zeroizing::new(vec![0; self.params.message_bytes()]);
        for (i, fraction) in self.params.shape().fractions(&phase).enumerate() {
            message[i / 8] |= (nearest(2.0 * fraction) as u8 & 1) << (i % 8);
        }
        Ok(message)
    }

    /// `c_1 − α_A·C_A − α_B·C_f`.
    pub(super) fn phase(&self, Evaluated { a, output, message, .. }: &Evaluated) -> Poly<Coeff> {
        let (basis, (alpha_a, alpha_b)) = (&self.params.0.lattice.basis, self.alpha.split_at(a.len()));
        let mut mask = basis.dot(a, alpha_a);
        mask += &basis.dot(output, alpha_b);
        let mut phase = basis.residues(message);
        phase -= &mask.into_coeff();
        phase
    }

    /// The secret's bytes.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut out =
            Zeroizing::new(wire::start(Kind::CircuitKey, &self.params.name(), key_bytes(&self.params)));
        self.alpha.iter().for_each(|alpha| out.extend_from_slice(bytemuck::cast_slice(alpha.values())));
        out
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(params: &Params, bytes: &[u8]) -> Result<Self, Error> {
        let (words, _) =
            wire::open_exact(bytes, Kind::CircuitKey, &params.name(), key_bytes(params))?.as_chunks();
        let (degree, bound) = (params.spec().degree, params.0.lattice.widths.coefficient_bound());
        let is_short = |word: &[u8; 4]| u32::from_le_bytes(*word).wrapping_add(bound) <= 2 * bound;
        if !words.iter().fold(true, |all, word| all & is_short(word)) {
            return Err(Error::Malformed("a coefficient of the key is too large"));
        }
        let small = |words: &[[u8; 4]]| Small::from_fn(degree, bound, |i| i32::from_le_bytes(words[i]));
        Ok(Self { params: params.clone(), alpha: words.chunks_exact(degree).map(small).collect() })
    }
}

crate::opaque_debug!(MasterKey, PublicKey, PolicyKey);

fn key_bytes(params: &Params) -> usize {
    2 * params.spec().row_len() * params.spec().degree * size_of::<i32>()
}
