//! Small polynomials from hash output, and the coding of a message in them.

use core::array::from_fn;

use crate::backend::{Row, Simd};
use crate::field::{HALF, Q};
use crate::poly::Chunk;
use crate::wipe::wipe;

/// A bit for each coefficient of a chunk: that of row b and lane l is bit b of 16-bit word l.
pub(crate) type Plane = [u8; 32];

/// Row b holds 2^b.
static BITS: Chunk = powers(2);
/// Row b holds 3^b.
static POWERS_OF_THREE: Chunk = powers(3);
/// Multiplying by row b moves bit b to the top.
static TO_TOP: Chunk = {
    let mut rows = powers(2);
    rows.reverse();
    rows
};

const fn powers(base: i16) -> Chunk {
    let (mut rows, mut b) = ([[0; 16]; 16], 0);
    while b < 16 {
        rows[b] = [base.wrapping_pow(b as u32); 16];
        b += 1;
    }
    rows
}

/// The words of a plane, in every row of the vector.
#[inline(always)]
fn words<S: Simd>(simd: S, plane: &Plane) -> S::Vector {
    let mut row: Row = [0; 16];
    for (word, bytes) in row.iter_mut().zip(plane.as_chunks().0) {
        *word = i16::from_le_bytes(*bytes);
    }
    simd.load(&[row], 0, 0)
}

/// −1 where bit b is set, and otherwise 0. A second row takes the next bit.
#[inline(always)]
fn bit_mask<S: Simd>(simd: S, words: S::Vector, b: usize) -> S::Vector {
    simd.sign(simd.mul_low(words, simd.load(&TO_TOP, b, 1)))
}

/// The format's `B`, times `scale`: each chunk is the difference of two planes.
#[inline(always)]
pub(crate) fn binomial<S: Simd>(simd: S, chunks: &mut [Chunk], planes: &[Plane], scale: i16) {
    for (chunk, [plus, minus]) in chunks.iter_mut().zip(planes.as_chunks().0) {
        let (plus, minus) = (words(simd, plus), words(simd, minus));
        for step in 0..16 / S::ROWS {
            let b = step * S::ROWS;
            let difference = simd.sub(bit_mask(simd, minus, b), bit_mask(simd, plus, b));
            simd.store(chunk, b, 1, simd.mul_low(difference, simd.splat(scale)));
        }
    }
}

/// NEV's e + m/v. The error is the format's `T`: ±1 with probability close to 1/6 each, from three planes
/// a chunk. The message adds one half to each coefficient of a set bit (`Pt2poly`, section 3.1 of the paper).
#[inline(always)]
pub(crate) fn ternary_plus_message<S: Simd>(
    simd: S,
    chunks: &mut [Chunk],
    planes: &[Plane],
    message: &Plane,
) {
    /// The least u with 3u ≥ 2^16.
    const THIRD: i16 = (u16::MAX / 3 + 1) as i16;
    let message = words(simd, message);
    for (chunk, [signs, first, second]) in chunks.iter_mut().zip(planes.as_chunks().0) {
        let (signs, digits) = (words(simd, signs), [words(simd, first), words(simd, second)]);
        for step in 0..16 / S::ROWS {
            let b = step * S::ROWS;
            let u = simd.mul_low(digits[b / 8], simd.load(&POWERS_OF_THREE, b % 8, 1));
            // As a signed number, u must be at least 0 and less than a third.
            let below = simd.sub(simd.and(u, simd.splat(i16::MAX)), simd.splat(THIRD));
            let is_nonzero = simd.sign(simd.and(below, simd.sub(simd.splat(-1), u)));
            let unit = simd.add(simd.splat(1), simd.and(bit_mask(simd, signs, b), simd.splat(-2)));
            let half = simd.and(bit_mask(simd, message, b), simd.splat(HALF));
            simd.store(chunk, b, 1, simd.add(simd.and(is_nonzero, unit), half));
        }
    }
}

/// `B` of the shares and of one more plane, which makes them all XOR to the message (`Pt2noise`, section 4.1).
#[inline(always)]
pub(crate) fn share_message<S: Simd>(simd: S, chunks: &mut [Chunk], shares: &[Plane], message: &Plane) {
    let mut last_pair = [shares[shares.len() - 1], *message];
    for share in shares {
        last_pair[1] = from_fn(|i| last_pair[1][i] ^ share[i]);
    }
    let (chunks, last_chunk) = chunks.split_at_mut(shares.len() / 2);
    binomial(simd, chunks, shares, 1);
    binomial(simd, last_chunk, &last_pair, 1);
    wipe(last_pair.as_flattened_mut(), 0);
}

/// Vector decoding (`Poly2Pt`, section 3.1) of coefficients in `[0, q)`.
///
/// A bit is set when its coefficients are on average less than q/4 from one half.
#[inline(always)]
pub(crate) fn decode_message<S: Simd>(simd: S, chunks: &[Chunk], message: &mut Plane) {
    let mut bits = simd.splat(0);
    for step in 0..16 / S::ROWS {
        let b = step * S::ROWS;
        let mut excess = simd.splat(-(Q / 4) * chunks.len() as i16);
        for chunk in chunks {
            excess = simd.add(excess, distance_from_half(simd, simd.load(chunk, b, 1)));
        }
        bits = simd.add(bits, simd.and(simd.sign(excess), simd.load(&BITS, b, 1)));
    }
    // A vector of two rows has the even bits in one and the odd bits in the other.
    let mut rows = [[0; 16]; 2];
    simd.store(&mut rows, 0, 1, bits);
    for (l, bytes) in message.as_chunks_mut().0.iter_mut().enumerate() {
        *bytes = (rows[0][l] | rows[1][l]).to_le_bytes();
    }
    wipe(rows.as_flattened_mut(), 0);
}

#[inline(always)]
fn distance_from_half<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let offset = simd.sub(x, simd.splat(HALF));
    let size = simd.sub(offset, simd.and(simd.sign(offset), simd.add(offset, offset)));
    // For 0 the way round through q is shorter by one.
    simd.add(size, simd.sign(simd.sub(x, simd.splat(1))))
}
