//! Ciphertexts that keep only some coefficients of `c0`. The others cannot be decrypted by anybody.

use veilbus_ring::{Coeff, Poly, Ring, Words};

use super::{Basis, Chain};
use crate::{Error, wire::Reader};

#[derive(Clone)]
pub(crate) struct Sparse {
    /// The kept coefficients in a row, and then zeros. It is a vector in a [`row_ring`], never multiplied.
    pub(crate) c0: Poly<Coeff>,
    pub(crate) c1: Poly<Coeff>,
}

/// Packing takes so many values at a time.
const BLOCK: usize = 32;

impl Sparse {
    pub(crate) fn zero(ring: &Ring, count: usize) -> Self {
        Self { c0: Poly::zero(&row_ring(ring, count)), c1: Poly::zero(ring) }
    }

    pub(crate) fn new(c0: &Poly<Coeff>, c1: Poly<Coeff>, positions: &[usize]) -> Self {
        Self { c0: gather(c0, positions), c1 }
    }

    pub(crate) fn level(&self) -> usize {
        self.c1.ring().limbs()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.c0 += &other.c0;
        self.c1 += &other.c1;
    }

    pub(crate) fn lower(self, chain: &Chain, level: usize) -> Self {
        Self { c0: chain.lower(self.c0, level), c1: chain.lower(self.c1, level) }
    }

    pub(crate) fn packed_bytes(basis: &Basis, level: usize, count: usize) -> usize {
        basis.bits(level) * (count.next_multiple_of(BLOCK) + basis.degree) / 8
    }

    /// Appends the `count` coefficients of `c0`, each limb padded with zeros to whole blocks, and `c1`.
    pub(crate) fn write(&self, count: usize, out: &mut Vec<u8>) {
        for limb in 0..self.level() {
            let bits = self.c1.ring().modulus(limb).bits();
            veilbus_ring::pack(&self.c0.limb(limb)[..count.next_multiple_of(BLOCK)], bits, out);
        }
        self.c1.pack(out);
    }

    pub(crate) fn read(reader: &mut Reader, ring: &Ring, count: usize) -> Result<Self, Error> {
        let mut c0 = Poly::zero(&row_ring(ring, count));
        for (modulus, limb) in c0.limbs_mut() {
            let words: Words = reader.packed(modulus.bits(), count.next_multiple_of(BLOCK))?;
            let (kept, padding) = words.split_at(count);
            if kept.iter().any(|&x| x >= modulus.value()) || padding.iter().any(|&x| x != 0) {
                return Err(Error::Malformed("a coefficient is out of range"));
            }
            limb[..count].copy_from_slice(kept);
        }
        Ok(Self { c0, c1: reader.poly(ring)? })
    }
}

/// The smallest subring with room for `count` coefficients.
pub(crate) fn row_ring(ring: &Ring, count: usize) -> Ring {
    ring.subring(count.next_power_of_two().max(Ring::DEGREE_MIN))
}

/// The coefficients at these public positions, in a row.
pub(super) fn gather(x: &Poly<Coeff>, positions: &[usize]) -> Poly<Coeff> {
    let mut row = Poly::zero(&row_ring(x.ring(), positions.len()));
    for (index, (_, limb)) in row.limbs_mut().enumerate() {
        let source = x.limb(index);
        limb.iter_mut().zip(positions).for_each(|(out, &position)| *out = source[position]);
    }
    row
}
