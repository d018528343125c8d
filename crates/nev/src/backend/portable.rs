//! One row in plain integers. The compiler vectorises these loops where the target allows.

use super::{Row, Simd};
use crate::field::{Q, Q_INVERSE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Portable;

impl Portable {
    /// Runs `kernel` out of line, so that the other back ends do not pay for its stack frame.
    #[inline(never)]
    pub(crate) fn run<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        kernel(self)
    }
}

#[inline(always)]
fn lanes<T: Copy + Default>(lane: impl Fn(usize) -> T) -> [T; 16] {
    let mut row = [T::default(); 16];
    for (l, x) in row.iter_mut().enumerate() {
        *x = lane(l);
    }
    row
}

#[inline(always)]
fn widening_mul(a: i16, b: i16) -> i32 {
    i32::from(a) * i32::from(b)
}

impl Simd for Portable {
    const ROWS: usize = 1;
    type Vector = Row;
    type Pair = (Row, Row);
    type Sums = [i32; 16];

    #[inline(always)]
    fn splat(self, x: i16) -> Row {
        [x; 16]
    }

    #[inline(always)]
    fn load(self, from: &[Row], at: usize, _: usize) -> Row {
        from[at]
    }

    #[inline(always)]
    fn store(self, to: &mut [Row], at: usize, _: usize, x: Row) {
        to[at] = x;
    }

    #[inline(always)]
    fn add(self, a: Row, b: Row) -> Row {
        lanes(|l| a[l] + b[l])
    }

    #[inline(always)]
    fn sub(self, a: Row, b: Row) -> Row {
        lanes(|l| a[l] - b[l])
    }

    #[inline(always)]
    fn mul_low(self, a: Row, b: Row) -> Row {
        lanes(|l| a[l].wrapping_mul(b[l]))
    }

    #[inline(always)]
    fn mul_high(self, a: Row, b: Row) -> Row {
        lanes(|l| (widening_mul(a[l], b[l]) >> 16) as i16)
    }

    #[inline(always)]
    fn and(self, a: Row, b: Row) -> Row {
        lanes(|l| a[l] & b[l])
    }

    #[inline(always)]
    fn sign(self, x: Row) -> Row {
        lanes(|l| x[l] >> 15)
    }

    #[inline(always)]
    fn lift(self, x: Row) -> Row {
        lanes(|l| x[l] + ((x[l] >> 15) & Q))
    }

    #[inline(always)]
    fn swap_halves(self, a: Row, b: Row) -> (Row, Row) {
        (lanes(|l| if l < 8 { a[l] } else { b[l - 8] }), lanes(|l| if l < 8 { a[l + 8] } else { b[l] }))
    }

    #[inline(always)]
    fn zip(self, a: Row, b: Row) -> (Row, Row) {
        let from = |start: usize| lanes(|l| [&a, &b][l % 2][(l & 8) + start + l % 8 / 2]);
        (from(0), from(4))
    }

    #[inline(always)]
    fn unzip(self, a: Row, b: Row) -> (Row, Row) {
        let from = |start: usize| lanes(|l| [&a, &b][l % 8 / 4][(l & 8) + start + l % 4 * 2]);
        (from(0), from(1))
    }

    #[inline(always)]
    fn pair(self, a: Row, b: Row) -> (Row, Row) {
        (a, b)
    }

    #[inline(always)]
    fn zero_sums(self) -> [i32; 16] {
        [0; 16]
    }

    #[inline(always)]
    fn add_products(self, sums: [i32; 16], a: (Row, Row), b: (Row, Row)) -> [i32; 16] {
        lanes(|l| sums[l] + widening_mul(a.0[l], b.0[l]) + widening_mul(a.1[l], b.1[l]))
    }

    #[inline(always)]
    fn montgomery(self, sums: [i32; 16]) -> Row {
        lanes(|l| ((sums[l] - widening_mul((sums[l] as i16).wrapping_mul(Q_INVERSE), Q)) >> 16) as i16)
    }
}
