//! Five values in 48 bits (section 6.5 of the paper), sixteen such lanes at a time.
//!
//! Only public keys and ciphertexts that are sent or received pass through here, so it may divide.
//! The loops are left for the compiler to vectorise.

use core::array::from_fn;

use crate::Error;
use crate::backend::{Backend, Row, dispatch};
use crate::field::Q;
use crate::poly::Slots;

/// One more than the greatest value of `c / 8`.
const BASE: u16 = 97;
const BASE_SQUARED: u32 = (BASE * BASE) as u32;

/// Bits 0 to 15 of sixteen lanes, then bits 16 to 31, then bits 32 to 47.
type Block = [[u8; 32]; 3];

impl<const D: usize> Slots<D> {
    /// The length of the encoding: 9.6 bits a value, rounded up.
    pub(crate) const BYTES: usize = (128 * D * 6).div_ceil(5);
    /// The lanes of the short block that follows the full ones.
    const SHORT_LANES: usize = 128 * D % 80 / 5;

    /// Takes values in `[0, q)`, and writes `BYTES` bytes.
    pub(crate) fn write_bytes(&self, backend: Backend, bytes: &mut [u8]) {
        dispatch!(backend, |_| self.pack(&mut bytes[..Self::BYTES]))
    }

    /// Accepts exactly what `write_bytes` can write.
    pub(crate) fn read_bytes(&mut self, backend: Backend, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() != Self::BYTES {
            return Err(Error::Length { expected: Self::BYTES, found: bytes.len() });
        }
        let canonical = dispatch!(backend, |_| self.unpack(&bytes[..Self::BYTES]));
        canonical.then_some(()).ok_or(Error::NonCanonical)
    }

    #[inline(always)]
    fn pack(&self, bytes: &mut [u8]) {
        let (full, rest) = self.rows().as_chunks::<5>();
        let (blocks, bytes) = bytes.split_at_mut(full.len() * size_of::<Block>());
        for (rows, block) in full.iter().zip(blocks.as_chunks_mut().0.as_chunks_mut().0) {
            pack_block(rows, block);
        }

        let lanes = Self::SHORT_LANES;
        let (values, last_values) = rest.as_flattened().split_at(5 * lanes);
        let (bytes, last_bytes) = bytes.split_at_mut(6 * lanes);
        let (mut rows, mut block) = ([[0; 16]; 5], Block::default());
        for (row, values) in rows.iter_mut().zip(values.chunks_exact(lanes)) {
            row[..lanes].copy_from_slice(values);
        }
        pack_block(&rows, &mut block);
        for (bytes, words) in bytes.chunks_exact_mut(2 * lanes).zip(&block) {
            bytes.copy_from_slice(&words[..2 * lanes]);
        }

        let last = last_values.iter().rfold(0, |last, &value| (last << 10) | value as u64);
        last_bytes.copy_from_slice(&last.to_le_bytes()[..last_bytes.len()]);
    }

    /// Returns whether the bytes are canonical.
    #[inline(always)]
    fn unpack(&mut self, bytes: &[u8]) -> bool {
        let (full, rest) = self.rows_mut().as_chunks_mut::<5>();
        let (blocks, bytes) = bytes.split_at(full.len() * size_of::<Block>());
        for (rows, block) in full.iter_mut().zip(blocks.as_chunks().0.as_chunks().0) {
            unpack_block(block, rows);
        }

        let lanes = Self::SHORT_LANES;
        let (values, last_values) = rest.as_flattened_mut().split_at_mut(5 * lanes);
        let (bytes, last_bytes) = bytes.split_at(6 * lanes);
        let (mut rows, mut block) = ([[0; 16]; 5], Block::default());
        for (words, bytes) in block.iter_mut().zip(bytes.chunks_exact(2 * lanes)) {
            words[..2 * lanes].copy_from_slice(bytes);
        }
        unpack_block(&block, &mut rows);
        for (values, row) in values.chunks_exact_mut(lanes).zip(&rows) {
            values.copy_from_slice(&row[..lanes]);
        }

        let mut last = last_bytes.iter().rfold(0, |last, &byte| (last << 8) | u64::from(byte));
        for value in last_values {
            *value = (last % 1024) as i16;
            last /= 1024;
        }
        // A lane of 97^5 or more has a top digit of 97, and so a value that this check refuses.
        last == 0 && self.rows().as_flattened().iter().fold(0, |most, &value| value.max(most)) < Q
    }
}

/// The digits make a 33-bit number, `low + 97² · high`, which is halved to keep within 32 bits.
#[inline(always)]
fn pack_block(rows: &[Row; 5], block: &mut Block) {
    for l in 0..16 {
        let c = rows.each_ref().map(|row| row[l] as u16);
        let low = u32::from(c[0] / 8 + BASE * (c[1] / 8));
        let high = u32::from(c[2] / 8 + BASE * (c[3] / 8)) + BASE_SQUARED * u32::from(c[4] / 8);
        let halved = BASE_SQUARED / 2 * high + (high + low) / 2;
        let first = c.iter().rfold((high + low) as u16 % 2, |word, c| word * 8 + c % 8);
        for (bytes, word) in block.iter_mut().zip([first, halved as u16, (halved >> 16) as u16]) {
            bytes.as_chunks_mut().0[l] = word.to_le_bytes();
        }
    }
}

#[inline(always)]
fn unpack_block(block: &Block, rows: &mut [Row; 5]) {
    for l in 0..16 {
        let [first, second, third] = from_fn(|i| u16::from_le_bytes(block[i].as_chunks().0[l]));
        let halved = u32::from(second) | (u32::from(third) << 16);
        let rest = 2 * (halved % BASE_SQUARED) + u32::from(first >> 15);
        let high = 2 * (halved / BASE_SQUARED) + u32::from(rest >= BASE_SQUARED);
        let low = (if rest >= BASE_SQUARED { rest - BASE_SQUARED } else { rest }) as u16;
        let (middle, top) = ((high % BASE_SQUARED) as u16, (high / BASE_SQUARED) as u16);
        let digits = [low % BASE, low / BASE, middle % BASE, middle / BASE, top];
        for (j, row) in rows.iter_mut().enumerate() {
            row[l] = (8 * digits[j] + (first >> (3 * j)) % 8) as i16;
        }
    }
}
