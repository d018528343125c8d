//! Small polynomials from hash output, and the coding of a message in them.
//!
//! These are plain loops over lanes, which the compiler vectorises for the back end that inlines them.

use core::array::from_fn;

use crate::backend::Row;
use crate::field::{HALF, Q};
use crate::poly::Chunk;
use crate::wipe::wipe;

/// A bit for each coefficient of a chunk: that of row b and lane l is bit b of 16-bit word l.
pub(crate) type Plane = [u8; 32];

#[inline(always)]
fn words(plane: &Plane) -> Row {
    from_fn(|l| i16::from_le_bytes([plane[2 * l], plane[2 * l + 1]]))
}

/// The format's `B`, times `scale`: each chunk is the difference of two planes.
#[inline(always)]
pub(crate) fn binomial(chunks: &mut [Chunk], planes: &[Plane], scale: i16) {
    for (chunk, [plus, minus]) in chunks.iter_mut().zip(planes.as_chunks().0) {
        let (plus, minus) = (words(plus), words(minus));
        for (b, row) in chunk.iter_mut().enumerate() {
            *row = from_fn(|l| (((plus[l] >> b) & 1) - ((minus[l] >> b) & 1)) * scale);
        }
    }
}

/// The format's `T`: ±1 with probability close to 1/6 each, from three planes a chunk.
#[inline(always)]
pub(crate) fn ternary(chunks: &mut [Chunk], planes: &[Plane]) {
    /// The least u with 3u ≥ 2^16.
    const THIRD: i16 = (u16::MAX / 3 + 1) as i16;
    for (chunk, [signs, first, second]) in chunks.iter_mut().zip(planes.as_chunks().0) {
        let signs = words(signs);
        for (half, digits) in [first, second].into_iter().enumerate() {
            let mut u = words(digits);
            for b in 8 * half..8 * half + 8 {
                chunk[b] = from_fn(|l| {
                    let below_third = (u[l].wrapping_sub(THIRD) & !u[l]) >> 15;
                    below_third & (1 - 2 * ((signs[l] >> b) & 1))
                });
                u = from_fn(|l| u[l].wrapping_mul(3));
            }
        }
    }
}

/// Adds m/v, which is one half on each coefficient of a set bit (`Pt2poly`, section 3.1 of the paper).
#[inline(always)]
pub(crate) fn add_message(chunks: &mut [Chunk], message: &Plane) {
    let message = words(message);
    for chunk in chunks {
        for (b, row) in chunk.iter_mut().enumerate() {
            *row = from_fn(|l| row[l] + ((message[l] >> b) & 1) * HALF);
        }
    }
}

/// `B` of the shares and of one more plane, which makes them all XOR to the message (`Pt2noise`, section 4.1).
#[inline(always)]
pub(crate) fn share_message(chunks: &mut [Chunk], shares: &[Plane], message: &Plane) {
    let mut last_pair = [shares[shares.len() - 1], *message];
    for share in shares {
        last_pair[1] = from_fn(|i| last_pair[1][i] ^ share[i]);
    }
    let (chunks, last_chunk) = chunks.split_at_mut(shares.len() / 2);
    binomial(chunks, shares, 1);
    binomial(last_chunk, &last_pair, 1);
    wipe(last_pair.as_flattened_mut(), 0);
}

/// Vector decoding (`Poly2Pt`, section 3.1) of coefficients in `[0, q)`.
///
/// A bit is set when its coefficients are on average less than q/4 from one half.
#[inline(always)]
pub(crate) fn decode_message(chunks: &[Chunk], message: &mut Plane) {
    let mut bits: Row = [0; 16];
    for b in 0..16 {
        let mut excess = [-(Q / 4) * chunks.len() as i16; 16];
        for chunk in chunks {
            excess = from_fn(|l| excess[l] + distance_from_half(chunk[b][l]));
        }
        bits = from_fn(|l| bits[l] | ((excess[l] >> 15) & (1 << b)));
    }
    *message = from_fn(|i| bits[i / 2].to_le_bytes()[i % 2]);
}

#[inline(always)]
fn distance_from_half(x: i16) -> i16 {
    let offset = x - HALF;
    let sign = offset >> 15;
    // For 0 the way round through q is shorter by one.
    (offset ^ sign) - sign + ((x - 1) >> 15)
}
