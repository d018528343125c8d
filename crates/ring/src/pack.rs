//! Fixed-width bit packing: value `i` occupies bits `i · bits` onwards, least significant first.

use crate::{Error, Words};

/// Appends `values`, each of which must be below `2^bits`.
///
/// # Panics
/// If `bits` is not from 1 to 32, or the number of values is not a multiple of 32.
pub fn pack(values: &[u32], bits: u32, out: &mut Vec<u8>) {
    assert!((1..=32).contains(&bits) && values.len().is_multiple_of(32));
    let start = out.len();
    out.resize(start + values.len() / 8 * bits as usize, 0);
    let (words, _) = out[start..].as_chunks_mut::<4>();
    let (mut pending, mut held, mut next) = (0u64, 0, 0);
    for &value in values {
        debug_assert!(u64::from(value) >> bits == 0);
        pending |= u64::from(value) << held;
        held += bits;
        if held >= 32 {
            words[next] = (pending as u32).to_le_bytes();
            (pending, held, next) = (pending >> 32, held - 32, next + 1);
        }
    }
}

/// Reads `len` values from exactly the bytes that [`pack`] wrote for them.
///
/// # Panics
/// If `bits` is not from 1 to 32, or `len` is not a multiple of 32.
pub fn unpack(bytes: &[u8], bits: u32, len: usize) -> Result<Words, Error> {
    assert!((1..=32).contains(&bits) && len.is_multiple_of(32));
    let expected = len / 8 * bits as usize;
    if bytes.len() != expected {
        return Err(Error::Length { expected, found: bytes.len() });
    }
    let mut values = Words::zeroed(len);
    unpack_into(bytes, bits, &mut values);
    Ok(values)
}

pub(crate) fn unpack_into(bytes: &[u8], bits: u32, values: &mut [u32]) {
    let (words, _) = bytes.as_chunks::<4>();
    let (mut pending, mut held, mut next) = (0u64, 0, 0);
    for value in values {
        if held < bits {
            pending |= u64::from(u32::from_le_bytes(words[next])) << held;
            (held, next) = (held + 32, next + 1);
        }
        *value = pending as u32 & (u32::MAX >> (32 - bits));
        (pending, held) = (pending >> bits, held - bits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_puts_each_bit_in_its_place() {
        for bits in 1..=32 {
            let values: Vec<u32> = (1..=64u32).map(|i| i.wrapping_mul(0x9E37_79B9) >> (32 - bits)).collect();
            let mut bytes = Vec::new();
            pack(&values, bits, &mut bytes);
            for position in 0..64 * bits as usize {
                let expected = values[position / bits as usize] >> (position % bits as usize) & 1;
                assert_eq!(u32::from(bytes[position / 8] >> (position % 8) & 1), expected);
            }
            assert_eq!(*unpack(&bytes, bits, 64).unwrap(), values);
            assert!(matches!(unpack(&bytes[1..], bits, 64), Err(Error::Length { .. })));
        }
    }
}
