//! Arithmetic modulo q = 769 in signed 16-bit lanes, by Montgomery's method with R = 2^16.
//!
//! A product of `a` and `b` is at most `385 + |ab| / 2^16` in size. Lanes hold 42 q, so sums go unreduced.

use crate::backend::{Row, Simd};
use crate::poly::GROUPS;

pub(crate) const Q: i16 = 769;
/// One half, modulo q.
pub(crate) const HALF: i16 = (Q + 1) / 2;
/// R modulo q.
pub(crate) const R: i16 = power(2, 16);
/// 1/q modulo R.
pub(crate) const Q_INVERSE: i16 = -767;
const _: () = assert!(Q.wrapping_mul(Q_INVERSE) == 1);

/// A public constant to multiply by: its value times R, centred, and that times 1/q.
#[derive(Clone, Copy)]
pub(crate) struct Factor<T> {
    value: T,
    over_q: T,
}

impl Factor<i16> {
    /// For use at compile time: it divides.
    pub(crate) const fn new(x: i16) -> Self {
        let value = (x as i32 * R as i32).rem_euclid(Q as i32) as i16;
        let value = if value >= HALF { value - Q } else { value };
        Self { value, over_q: value.wrapping_mul(Q_INVERSE) }
    }

    #[inline(always)]
    pub(crate) fn splat<S: Simd>(self, simd: S) -> Factor<S::Vector> {
        Factor { value: simd.splat(self.value), over_q: simd.splat(self.over_q) }
    }
}

/// A factor for each lane of each group.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Factors(Factor<[Row; GROUPS]>);

impl Factors {
    pub(crate) const ZERO: Self = Self(Factor { value: [[0; 16]; GROUPS], over_q: [[0; 16]; GROUPS] });

    pub(crate) const fn set(&mut self, group: usize, lane: usize, x: i16) {
        let factor = Factor::new(x);
        self.0.value[group][lane] = factor.value;
        self.0.over_q[group][lane] = factor.over_q;
    }

    #[inline(always)]
    pub(crate) fn load<S: Simd>(&self, simd: S, group: usize) -> Factor<S::Vector> {
        Factor { value: simd.load(&self.0.value, group, 1), over_q: simd.load(&self.0.over_q, group, 1) }
    }
}

/// `base^exponent` in `[0, q)`. For use at compile time: it divides.
pub(crate) const fn power(base: i16, exponent: usize) -> i16 {
    let (mut result, mut done) = (1, 0);
    while done < exponent {
        result = result * base as i32 % Q as i32;
        done += 1;
    }
    result as i16
}

/// `x · factor`, at most `385 + |x| / 170` in size.
#[inline(always)]
pub(crate) fn scale<S: Simd>(simd: S, x: S::Vector, factor: Factor<S::Vector>) -> S::Vector {
    let multiple = simd.mul_low(x, factor.over_q);
    simd.sub(simd.mul_high(x, factor.value), simd.mul_high(multiple, simd.splat(Q)))
}

/// `a · b / R`.
#[inline(always)]
pub(crate) fn mul<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    scale(simd, a, Factor { value: b, over_q: simd.mul_low(b, simd.splat(Q_INVERSE)) })
}

/// Takes any `x` to `[0, q)`.
#[inline(always)]
pub(crate) fn reduce<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    simd.lift(scale(simd, x, const { Factor::new(1) }.splat(simd)))
}

/// `R² / x` in `(-q, q)`, or 0 for a multiple of q, by raising to the power q − 2. Needs `|x|` ≤ 4000.
#[inline(always)]
pub(crate) fn invert<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let x2 = mul(simd, x, x);
    let x3 = mul(simd, x2, x);
    let x6 = mul(simd, x3, x3);
    let x15 = mul(simd, mul(simd, x6, x6), x3);
    let mut x240 = x15;
    for _ in 0..4 {
        x240 = mul(simd, x240, x240);
    }
    let x255 = mul(simd, x240, x15);
    mul(simd, mul(simd, x255, x255), mul(simd, x255, x2))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Backend, dispatch};

    #[test]
    fn every_lane_value_reduces_and_every_residue_inverts() {
        for backend in Backend::available() {
            let (mut reduced, mut inverse) = ([[0; 16]; 2], [[0; 16]; 2]);
            for x in i16::MIN..=i16::MAX {
                dispatch!(backend, |simd| simd.store(&mut reduced, 0, 1, reduce(simd, simd.splat(x))));
                assert_eq!(reduced[0], [x.rem_euclid(Q); 16]);
            }
            for x in -4000..=4000 {
                dispatch!(backend, |simd| simd.store(&mut inverse, 0, 1, invert(simd, simd.splat(x))));
                let y = inverse[0][0];
                if x % Q == 0 {
                    assert_eq!(y, 0);
                } else {
                    assert!(y.abs() < Q);
                    assert_eq!((i32::from(x) * i32::from(y)).rem_euclid(Q.into()), power(R, 2).into());
                }
            }
        }
    }
}
