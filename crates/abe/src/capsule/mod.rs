//! The practical set: Encrypt and Decrypt for a 256-bit key.

mod evaluate;
mod keys;
mod set;
#[cfg(test)]
mod tests;

pub use evaluate::Evaluator;
pub use keys::{EvaluationKey, MasterKey, PolicyKey, PublicKey};
use rand_core::CryptoRng;
use veilbus_ring::{Coeff, Ntt, Poly, Sampler, Words};
use zeroize::Zeroizing;

use self::set::{COLUMNS, DEGREE, KEPT, KEY_BITS, POLY_BYTES, Row, Set};
use crate::{
    Error, draw_seed,
    wide::WORD_BITS,
    wire::{self, Kind},
};

const HEADER_BYTES: usize = 4;
/// A coefficient of `C_A` loses this many low bits. What is left is packed as a low and a high part.
const DROPPED_BITS: u32 = 13;
const PART_BITS: [u32; 2] = [18, 17];
const ROUNDED_POLY_BYTES: usize = DEGREE / 8 * (PART_BITS[0] + PART_BITS[1]) as usize;
const ROUNDED_BYTES: usize = KEPT.len() * ROUNDED_POLY_BYTES;

/// A 256-bit key, encrypted under attributes. It does not say which, and does not hide them either.
#[derive(Clone, PartialEq, Eq)]
pub struct Capsule {
    bits: u32,
    /// It stays packed, since most paths read a row once at most.
    bytes: Vec<u8>,
}

/// What an [`Evaluator`] makes of a [`Capsule`]. Its size is the same for every policy.
#[derive(Clone, PartialEq, Eq)]
pub struct Delivered {
    bits: u32,
    rounded: Vec<u8>,
    /// The top bytes of the capsule's key part less `C_f·α_B`.
    key: [u8; KEY_BITS],
}

impl PublicKey {
    /// Encrypts a key under the attributes.
    pub fn encapsulate(
        &self,
        attributes: u64,
        key: &[u8; 32],
        rng: &mut (impl CryptoRng + ?Sized),
    ) -> Result<Capsule, Error> {
        check_attributes(self.bits(), attributes)?;
        let Set { lattice, ring, rounder, .. } = self.set;
        let mut sampler = Sampler::new(ring.backend(), &draw_seed(rng), 0);
        let secret = lattice.basis.transform_small(&sampler.error(DEGREE));
        let mut bytes = wire::start(Kind::Capsule, &set::name(self.bits()), Capsule::bytes(self.bits()));
        // Every error is drawn on its own. The paper derives them all from a few, which gives `s` away.
        for a in &self.a {
            let mut entry = (a * &secret).into_coeff();
            entry += &sampler.error(DEGREE);
            pack_rounded(&lattice.basis.reduce(&entry).0, &mut bytes);
        }
        let mut mask = (&self.beta * &secret).into_spaced_coeff(KEY_BITS);
        mask += &sampler.error(KEY_BITS);
        for (i, &top) in rounder.round(&mask, 16).iter().enumerate() {
            bytes.extend((top as u16 ^ u16::from(key[i / 8] >> (i % 8) & 1) << 15).to_le_bytes());
        }
        for (bit, row) in self.rows.iter().enumerate() {
            for (b, power) in row.iter().zip(&self.set.powers) {
                let mut entry = lattice.basis.transform_small(&sampler.error(DEGREE));
                let gadget = (attributes >> bit & 1 == 1).then_some((power, &secret));
                entry.add_products([(b, &secret)].into_iter().chain(gadget));
                set::pack(&entry, &mut bytes);
            }
        }
        Ok(Capsule { bits: self.bits(), bytes })
    }
}

impl PolicyKey {
    /// The key in the capsule, if this key's evaluator made it and the policy allows. Otherwise it is a
    /// wrong key, with no error, so check it against a commitment.
    pub fn decapsulate(&self, capsule: &Delivered) -> Result<Zeroizing<[u8; 32]>, Error> {
        if capsule.bits != self.bits {
            return Err(Error::ParamsMismatch);
        }
        let tops = self.set.rounder.round(&self.mask(&capsule.rounded).into_spaced_coeff(KEY_BITS), 16);
        let mut key = Zeroizing::new([0; 32]);
        for (i, (&byte, top)) in capsule.key.iter().zip(tops.iter()).enumerate() {
            let phase = (u32::from(byte) << 8).wrapping_sub(*top);
            key[i / 8] |= (phase.wrapping_add(1 << 14) >> 15 & 1).wrapping_shl(i as u32 % 8) as u8;
        }
        Ok(key)
    }

    /// `C_A·α_A`.
    fn mask(&self, rounded: &[u8]) -> Poly<Ntt> {
        let entry = |bytes| unpack_rounded(self.set, bytes).into_ntt();
        let entries: Vec<_> = rounded.chunks_exact(ROUNDED_POLY_BYTES).map(entry).collect();
        Poly::dot(&self.set.ring, entries.iter().zip(&self.values))
    }
}

impl Capsule {
    /// The length of [`Self::to_bytes`], for this many attribute bits.
    pub const fn bytes(bits: u32) -> usize {
        HEADER_BYTES + ROUNDED_BYTES + 2 * KEY_BITS + bits as usize * COLUMNS * POLY_BYTES
    }

    /// The bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.bytes.clone()
    }

    /// The bytes, with no copy.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Reads what [`Self::to_bytes`] wrote for this many attribute bits.
    pub fn from_bytes(bits: u32, bytes: &[u8]) -> Result<Self, Error> {
        set::check_bits(bits)?;
        wire::open_exact(bytes, Kind::Capsule, &set::name(bits), Self::bytes(bits) - HEADER_BYTES)?;
        Ok(Self { bits, bytes: bytes.into() })
    }

    /// `C_A = s·A + e`, rounded. Every reader gets it as it is.
    fn rounded(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..][..ROUNDED_BYTES]
    }

    /// The top 16 bits of `s·β + e + key·q/2`, for one bit of the key.
    fn key_top(&self, bit: usize) -> u16 {
        u16::from_le_bytes(self.bytes[HEADER_BYTES + ROUNDED_BYTES..].as_chunks().0[bit])
    }

    /// `s·(B + x·G) + e`, for one attribute bit `x`.
    fn row(&self, set: &Set, bit: usize) -> Row {
        let row = &self.bytes[HEADER_BYTES + ROUNDED_BYTES + 2 * KEY_BITS + bit * COLUMNS * POLY_BYTES..];
        std::array::from_fn(|column| set.unpack(&row[column * POLY_BYTES..]))
    }
}

impl Delivered {
    /// The length of [`Self::to_bytes`].
    pub const BYTES: usize = HEADER_BYTES + ROUNDED_BYTES + KEY_BITS;

    /// The bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = wire::start(Kind::Delivered, &set::name(self.bits), Self::BYTES - HEADER_BYTES);
        out.extend_from_slice(&self.rounded);
        out.extend(self.key);
        out
    }

    /// Reads what [`Self::to_bytes`] wrote for this many attribute bits.
    pub fn from_bytes(bits: u32, bytes: &[u8]) -> Result<Self, Error> {
        set::check_bits(bits)?;
        let body = wire::open_exact(bytes, Kind::Delivered, &set::name(bits), Self::BYTES - HEADER_BYTES)?;
        let (rounded, key) = body.split_at(ROUNDED_BYTES);
        Ok(Self { bits, rounded: rounded.into(), key: bytemuck::pod_read_unaligned(key) })
    }
}

crate::opaque_debug!(Capsule, Delivered);

fn check_attributes(bits: u32, attributes: u64) -> Result<(), Error> {
    let too_wide = || Error::Invalid(format!("the attributes {attributes:#x} do not fit {bits} bits"));
    (attributes.unbounded_shr(bits) == 0).then_some(()).ok_or_else(too_wide)
}

fn pack_rounded(planes: &[u32], out: &mut Vec<u8>) {
    let (mut low, mut high) = (Words::zeroed(DEGREE), Words::zeroed(DEGREE));
    for i in 0..DEGREE {
        let value = u64::from(planes[DEGREE + i]) << WORD_BITS | u64::from(planes[i]);
        let rounded = (value + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS;
        (low[i], high[i]) = (rounded as u32 % (1 << PART_BITS[0]), (rounded >> PART_BITS[0]) as u32);
    }
    veilbus_ring::pack(&low, PART_BITS[0], out);
    veilbus_ring::pack(&high, PART_BITS[1], out);
}

/// Still divided by `2^DROPPED_BITS`, which the key makes up for.
fn unpack_rounded(set: &Set, bytes: &[u8]) -> Poly<Coeff> {
    let (low, high) = bytes.split_at(DEGREE / 8 * PART_BITS[0] as usize);
    let mut digits = Words::zeroed(2 * DEGREE);
    for ((plane, bytes), bits) in digits.chunks_exact_mut(DEGREE).zip([low, high]).zip(PART_BITS) {
        plane.copy_from_slice(&veilbus_ring::unpack(bytes, bits, DEGREE).expect("the length is fixed"));
    }
    let mut poly = Poly::zero(&set.ring);
    poly.add_digits(&digits, PART_BITS[0]);
    poly
}
