//! Parameter sets: describing one, finding one for a circuit, and building its tables.

use std::sync::Arc;

use num_bigint::BigUint;
use veilbus_ring::{Ring, Security};

use super::{Circuit, Digits, errors};
use crate::{
    Error,
    trapdoor::{Lattice, Widths},
    wide::{Basis, Gadget, MODULUS_BITS_MAX, Shape, primes},
};

const MODULUS_BITS_MIN: u32 = 24;
const ATTRIBUTES_MAX: usize = 1 << 16;

/// The kind of modulus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modulus {
    /// The largest prime of its size. Products are taken over the integers, and then reduced.
    Prime,
    /// A product of transform primes, which is faster.
    Composite,
}

/// The description of a parameter set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    /// `ℓ`, from 1 to 65,536.
    pub attributes: usize,
    /// `n`, a power of two from 256 to 32,768.
    pub degree: usize,
    /// `k`, from 24 to 224.
    pub modulus_bits: u32,
    /// The kind of modulus.
    pub modulus: Modulus,
    /// How gates cut coefficients up.
    pub digits: Digits,
}

/// A parameter set with its tables. Clones share them.
#[derive(Clone)]
pub struct Params(pub(super) Arc<Tables>);

pub(super) struct Tables {
    pub(super) spec: Spec,
    pub(super) lattice: Lattice,
    /// Wide enough for a gate, whose products each have a digit for one factor.
    pub(super) gate_basis: Basis,
}

impl Spec {
    /// The smallest set in which this circuit's keys fail with a probability below 2^-128, and which is
    /// within the Homomorphic Encryption Standard's table for 128 bits against quantum computers.
    pub fn generate(circuit: &Circuit, modulus: Modulus, digits: Digits) -> Result<Self, Error> {
        let (attributes, mut modulus_bits) = (circuit.attributes(), MODULUS_BITS_MIN);
        for degree in (10..=14).map(|log| 1 << log) {
            let most = Security::Bits128.modulus_bits_max(degree).min(MODULUS_BITS_MAX);
            while modulus_bits <= most {
                let spec = Self { attributes, degree, modulus_bits, modulus, digits };
                spec.check()?;
                if spec.log2_failure(circuit).is_ok_and(|failure| failure < -128.0) {
                    return Ok(spec);
                }
                modulus_bits += 1;
            }
        }
        Err(Error::Invalid(format!(
            "the circuit is too deep for a modulus of {MODULUS_BITS_MAX} bits; NAF digits add the least noise"
        )))
    }

    /// Whether the set is within the standard's table, as for [`Self::generate`].
    pub fn meets_standard(&self) -> bool {
        Security::of(self.degree, self.modulus_bits.into()).is_some()
    }

    /// `m`: two more than the number of digits.
    pub fn row_len(&self) -> usize {
        self.modulus_bits.div_ceil(self.digits.log_base().max(1)) as usize + 2
    }

    pub(super) fn widths(&self) -> Widths {
        Widths::new(self.degree, self.digits.log_base(), self.row_len() - 2, errors::DEVIATION)
    }

    /// The modulus, and its factors if it is composite.
    pub(super) fn find_modulus(&self) -> Result<(BigUint, Option<Vec<u32>>), Error> {
        self.check()?;
        if self.modulus == Modulus::Prime {
            return Ok((primes::largest(self.modulus_bits), None));
        }
        let Self { degree, modulus_bits, .. } = self;
        let none =
            || Error::Invalid(format!("degree {degree} has no composite modulus of {modulus_bits} bits"));
        let factors = primes::factors(*modulus_bits, *degree).ok_or_else(none)?;
        Ok((primes::product(&factors), Some(factors)))
    }

    fn check(&self) -> Result<(), Error> {
        check_attributes(self.attributes)?;
        let fault = match self.digits {
            _ if !self.degree.is_power_of_two()
                || !(Ring::DEGREE_MIN..=Ring::DEGREE_MAX).contains(&self.degree) =>
            {
                "the degree must be a power of two from 256 to 32768"
            }
            _ if !(MODULUS_BITS_MIN..=MODULUS_BITS_MAX).contains(&self.modulus_bits) => {
                "the modulus must have 24 to 224 bits"
            }
            Digits::Balanced(..2 | 13..) => "a balanced digit must have 2 to 12 bits",
            _ if self.widths().coefficient_bound() > 1 << 30 => {
                "the base is too large for this degree and modulus: a key's coefficients would pass 30 bits"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(fault.into()))
    }
}

impl Params {
    /// Builds a set that [meets the standard](Spec::meets_standard).
    pub fn new(spec: Spec) -> Result<Self, Error> {
        spec.check()?;
        if !spec.meets_standard() {
            return Err(Error::Invalid(format!(
                "{} bits at degree {} is outside the Homomorphic Encryption Standard's table; for an \
                 experiment, use `Params::even_below_standard`",
                spec.modulus_bits, spec.degree
            )));
        }
        Self::even_below_standard(spec)
    }

    /// Builds any set, however weak. Most of the paper's need this.
    pub fn even_below_standard(spec: Spec) -> Result<Self, Error> {
        let (q, factors) = spec.find_modulus()?;
        let shape = Shape::new(spec.degree, q.clone());
        // Each argument bounds a result's ratio to q.
        let basis = |ratio: BigUint| {
            let primes = factors.clone().unwrap_or_else(|| primes::above(&(ratio * &q * 4u8), spec.degree));
            Basis::new(&shape, &primes)
        };
        let terms = BigUint::from(spec.row_len() * spec.degree);
        let gate_basis = basis((&terms << (spec.digits.log_base() - 1)) + Circuit::VALUE_MAX as u64)?;
        let full_basis = basis((&q * (spec.degree + 2)).max(terms << 32u8))?;
        let lattice = Lattice::new(full_basis, Gadget::new(&shape, spec.digits), 0, errors::DEVIATION);
        Ok(Self(Arc::new(Tables { spec, lattice, gate_basis })))
    }

    /// The description.
    pub fn spec(&self) -> Spec {
        self.0.spec
    }

    /// The length of a message: a bit for each coefficient.
    pub fn message_bytes(&self) -> usize {
        self.0.spec.degree / 8
    }

    /// The memory that a [`Ciphertext`](super::Ciphertext) takes.
    pub fn ciphertext_memory_bytes(&self) -> u64 {
        ((self.0.spec.attributes + 2) * self.0.spec.row_len() + 1) as u64 * 4 * self.shape().len() as u64
    }

    pub(super) fn shape(&self) -> &Shape {
        &self.0.gate_basis.shape
    }

    /// How an object's header names the set.
    pub(super) fn name(&self) -> [u8; 8] {
        let Spec { attributes, degree, modulus_bits, modulus, digits } = self.0.spec;
        let digits = if digits == Digits::Binary { 0 } else { digits.log_base() as u8 };
        let [a, b, c, d] = (attributes as u32).to_le_bytes();
        [degree.ilog2() as u8, modulus_bits as u8, u8::from(modulus == Modulus::Prime), digits, a, b, c, d]
    }
}

impl PartialEq for Params {
    fn eq(&self, other: &Self) -> bool {
        self.0.spec == other.0.spec
    }
}

impl Eq for Params {}

impl std::fmt::Debug for Params {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.spec.fmt(f)
    }
}

pub(super) fn check_attributes(attributes: usize) -> Result<(), Error> {
    let out_of_range =
        || Error::Invalid(format!("there may be 1 to {ATTRIBUTES_MAX} attributes, not {attributes}"));
    (1..=ATTRIBUTES_MAX).contains(&attributes).then_some(()).ok_or_else(out_of_range)
}
