//! The practical parameter set.

use std::sync::LazyLock;

use veilbus_ring::{ERROR_DEVIATION, Ntt, Poly, Ring, Rounder};

use crate::{
    Error,
    trapdoor::Lattice,
    wide::{Basis, Digits, Gadget, Shape, primes},
};

pub(super) const DEGREE: usize = 2048;
/// Two 24-bit transforms take less time than one of 48 bits.
const PRIMES: [u32; 2] = [16_760_833, 16_736_257];
pub(super) const LOG_BASE: u32 = 12;
/// Of the four digits, the lowest is left out of `G`. What it would have carried becomes noise.
pub(super) const COLUMNS: usize = 3;
/// The entries of `A` that a capsule has. The other two are 1, and would give a short `s` away; since they
/// multiply only `s`, leaving them out also just adds noise.
pub(super) const KEPT: [usize; 1 + COLUMNS] = [0, 3, 4, 5];
/// The deviation of `α_B`. It is above the base, so `G·α_B` spreads over `q`, but for the dropped digit.
pub(super) const WEIGHT_DEVIATION: f64 = 2.6 * (1 << LOG_BASE) as f64;
/// A capsule has a bit of the key in the top of every eighth coefficient.
pub(super) const KEY_BITS: usize = 256;
pub(super) const POLY_BYTES: usize = DEGREE * 48 / 8;

/// One polynomial for each entry of `G`.
pub(super) type Row = [Poly<Ntt>; COLUMNS];

pub(super) struct Set {
    pub(super) lattice: Lattice,
    pub(super) ring: Ring,
    /// `G`, without its first entry.
    pub(super) powers: Row,
    pub(super) rounder: Rounder,
}

impl Set {
    pub(super) fn get() -> Result<&'static Self, Error> {
        static SET: LazyLock<Result<Set, Error>> = LazyLock::new(Set::new);
        SET.as_ref().map_err(Clone::clone)
    }

    fn new() -> Result<Self, Error> {
        let shape = Shape::new(DEGREE, primes::product(&PRIMES));
        let (basis, gadget) = (Basis::new(&shape, &PRIMES)?, Gadget::new(&shape, Digits::Balanced(LOG_BASE)));
        let ring = basis.ring.clone();
        let power = |column| Poly::from_fn(&ring, |_, _| 1 << (LOG_BASE * (column as u32 + 1)));
        Ok(Self {
            lattice: Lattice::new(basis, gadget, 1, ERROR_DEVIATION),
            powers: std::array::from_fn(power),
            rounder: Rounder::new(&ring),
            ring,
        })
    }

    /// Reads the [`POLY_BYTES`] that [`pack`] wrote. Any bytes stand for some polynomial.
    pub(super) fn unpack(&self, bytes: &[u8]) -> Poly<Ntt> {
        let mut poly = Poly::zero(&self.ring);
        for ((modulus, limb), bytes) in poly.limbs_mut().zip(bytes.chunks_exact(3 * DEGREE)) {
            let ((low, high), prime) = (bytes.split_at(2 * DEGREE), modulus.value());
            self.ring.backend().vectorise(
                #[inline(always)]
                || {
                    for ((out, &low), &high) in limb.iter_mut().zip(low.as_chunks().0).zip(high) {
                        let value = u32::from(high) << 16 | u32::from(u16::from_le_bytes(low));
                        *out = value.min(value.wrapping_sub(prime));
                    }
                },
            );
        }
        poly
    }
}

/// For each prime, the low two bytes of every value and then the high byte of every value, which vector
/// instructions read many times faster than 24 bits in a row.
pub(super) fn pack(poly: &Poly<Ntt>, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + POLY_BYTES, 0);
    for (limb, bytes) in out[start..].chunks_exact_mut(3 * DEGREE).enumerate() {
        let (low, high) = bytes.split_at_mut(2 * DEGREE);
        poly.ring().backend().vectorise(
            #[inline(always)]
            || {
                for ((&value, low), high) in poly.limb(limb).iter().zip(low.as_chunks_mut().0).zip(high) {
                    (*low, *high) = ((value as u16).to_le_bytes(), (value >> 16) as u8);
                }
            },
        );
    }
}

/// The header's name for the set, with the number of attribute bits.
pub(super) fn name(bits: u32) -> [u8; 2] {
    [1, bits as u8]
}

pub(super) fn check_bits(bits: u32) -> Result<(), Error> {
    let out_of_range = || Error::Invalid(format!("there may be 1 to 64 attribute bits, not {bits}"));
    (1..=64).contains(&bits).then_some(()).ok_or_else(out_of_range)
}
