//! The partial NTT (section 6.1 of the paper): seven layers, which leave 128 slots of degree D.
//!
//! Three *outer* layers join rows of different groups. Four *inner* layers work within a group, and each
//! is followed by a shuffle that moves the index bit just used into the lane number. The slots thus end
//! one to a lane, in the order of the byte format, with no separate transposition.

use crate::backend::{Backend, Simd, dispatch};
use crate::field::{self, Factor, Factors, Q, R, power};
use crate::poly::{Coefficients, GROUPS, Slots};

/// The format's root of unity, of order 256.
pub(crate) const ROOT: i16 = 7;

static FORWARD: Twiddles = Twiddles::new(ROOT);
static INVERSE: Twiddles = Twiddles::new(power(ROOT, 255));

impl<const D: usize> Coefficients<'_, D> {
    /// Leaves the NTT form in the borrowed [`Slots`]. Takes sizes up to 400 to sizes up to 3200.
    pub(crate) fn into_slots(self, backend: Backend) {
        dispatch!(backend, |simd| forward(simd, self.0))
    }
}

impl<const D: usize> Slots<D> {
    /// The coefficients of R times this, in place. Both forms are in `[0, q)`.
    pub(crate) fn invert_transform(&mut self, backend: Backend) -> Coefficients<'_, D> {
        dispatch!(backend, |simd| inverse(simd, self));
        Coefficients(self)
    }
}

/// Reverses seven bits.
pub(crate) const fn reversed(i: usize) -> usize {
    (i as u8).reverse_bits() as usize >> 1
}

/// Block b of layer j uses the root to the power `reversed(2^j + b)`.
struct Twiddles {
    outer: [Factor<i16>; GROUPS],
    inner: [Factors; 4],
}

impl Twiddles {
    const fn new(root: i16) -> Self {
        let mut twiddles = Self { outer: [Factor::new(0); GROUPS], inner: [Factors::ZERO; 4] };
        let mut i = 0;
        while i < GROUPS {
            twiddles.outer[i] = Factor::new(power(root, reversed(i)));
            i += 1;
        }
        let mut i = 0;
        while i < 4 * 128 {
            let (layer, group, lane) = (i / 128, i % 128 / 16, i % 16);
            // The first shuffle fills the top bit of the lane number, and the others enter from the bottom.
            let blocks_per_half = (1 << layer) / 2;
            let block = if layer == 0 { 0 } else { lane / 8 * blocks_per_half + lane % blocks_per_half };
            twiddles.inner[layer].set(
                group,
                lane,
                power(root, reversed(((GROUPS + group) << layer) + block)),
            );
            i += 1;
        }
        twiddles
    }
}

#[inline(always)]
fn forward<S: Simd, const D: usize>(simd: S, poly: &mut Slots<D>) {
    for step in 0..D / S::ROWS {
        let mut column = poly.column(simd, step * S::ROWS);
        forward_outer::<S, 4>(simd, &mut column);
        forward_outer::<S, 2>(simd, &mut column);
        forward_outer::<S, 1>(simd, &mut column);
        poly.set_column(simd, step * S::ROWS, column);
    }
    for step in 0..GROUPS / S::ROWS {
        let g = step * S::ROWS;
        let rows = poly.group(simd, g);
        let rows = forward_inner::<S, D, 0>(simd, rows, g);
        let rows = forward_inner::<S, D, 1>(simd, rows, g);
        let rows = forward_inner::<S, D, 2>(simd, rows, g);
        let rows = forward_inner::<S, D, 3>(simd, rows, g);
        poly.set_group(simd, g, rows);
    }
}

#[inline(always)]
fn forward_outer<S: Simd, const SPAN: usize>(simd: S, x: &mut [S::Vector; GROUPS]) {
    for pair in 0..GROUPS / 2 {
        let (block, i) = (pair / SPAN, pair / SPAN * SPAN + pair);
        let product = field::scale(simd, x[i + SPAN], FORWARD.outer[4 / SPAN + block].splat(simd));
        (x[i], x[i + SPAN]) = (simd.add(x[i], product), simd.sub(x[i], product));
    }
}

#[inline(always)]
fn forward_inner<S: Simd, const D: usize, const LAYER: usize>(
    simd: S,
    x: [S::Vector; D],
    group: usize,
) -> [S::Vector; D] {
    let twiddle = FORWARD.inner[LAYER].load(simd, group);
    let mut y = x;
    for i in 0..D / 2 {
        let product = field::scale(simd, x[i + D / 2], twiddle);
        let (a, b) = (simd.add(x[i], product), simd.sub(x[i], product));
        (y[2 * i], y[2 * i + 1]) = if LAYER == 0 { simd.swap_halves(a, b) } else { simd.zip(a, b) };
    }
    y
}

/// Sizes double with each layer: to 16 q, back under q at the scaling, and to 8 q.
#[inline(always)]
fn inverse<S: Simd, const D: usize>(simd: S, poly: &mut Slots<D>) {
    for step in 0..GROUPS / S::ROWS {
        let g = step * S::ROWS;
        let rows = poly.group(simd, g);
        let rows = inverse_inner::<S, D, 3>(simd, rows, g);
        let rows = inverse_inner::<S, D, 2>(simd, rows, g);
        let rows = inverse_inner::<S, D, 1>(simd, rows, g);
        let rows = inverse_inner::<S, D, 0>(simd, rows, g);
        poly.set_group(simd, g, rows);
    }
    // 128 · 6 = q − 1, so dividing by 128 is multiplying by −6.
    let r_over_128 = const { Factor::new(-(Q / 128) * R) }.splat(simd);
    for step in 0..D / S::ROWS {
        let mut column = poly.column(simd, step * S::ROWS);
        for x in &mut column {
            *x = field::scale(simd, *x, r_over_128);
        }
        inverse_outer::<S, 1>(simd, &mut column);
        inverse_outer::<S, 2>(simd, &mut column);
        inverse_outer::<S, 4>(simd, &mut column);
        for x in &mut column {
            *x = field::reduce(simd, *x);
        }
        poly.set_column(simd, step * S::ROWS, column);
    }
}

#[inline(always)]
fn inverse_outer<S: Simd, const SPAN: usize>(simd: S, x: &mut [S::Vector; GROUPS]) {
    for pair in 0..GROUPS / 2 {
        let (block, i) = (pair / SPAN, pair / SPAN * SPAN + pair);
        let twiddle = INVERSE.outer[4 / SPAN + block].splat(simd);
        let (a, b) = (x[i], x[i + SPAN]);
        (x[i], x[i + SPAN]) = (simd.add(a, b), field::scale(simd, simd.sub(a, b), twiddle));
    }
}

#[inline(always)]
fn inverse_inner<S: Simd, const D: usize, const LAYER: usize>(
    simd: S,
    y: [S::Vector; D],
    group: usize,
) -> [S::Vector; D] {
    let twiddle = INVERSE.inner[LAYER].load(simd, group);
    let mut x = y;
    for i in 0..D / 2 {
        let (a, b) = (y[2 * i], y[2 * i + 1]);
        let (a, b) = if LAYER == 0 { simd.swap_halves(a, b) } else { simd.unzip(a, b) };
        (x[i], x[i + D / 2]) = (simd.add(a, b), field::scale(simd, simd.sub(a, b), twiddle));
    }
    x
}
