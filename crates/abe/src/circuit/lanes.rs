//! Complex numbers of eight polynomials side by side, in loops that compile to vector instructions.

use std::ops::{Add, Mul, Sub};

use num_complex::Complex64;

use crate::fft::Value;

pub(super) const LANES: usize = 8;

/// `FUSED` says that the processor has fused multiply-add; without it, that would be a slow library call.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Lanes<const FUSED: bool> {
    pub(super) re: [f64; LANES],
    pub(super) im: [f64; LANES],
}

impl<const FUSED: bool> Lanes<FUSED> {
    pub(super) const ZERO: Self = Self { re: [0.0; LANES], im: [0.0; LANES] };

    #[inline(always)]
    pub(super) fn from_fn(parts: impl Fn(usize) -> (f64, f64)) -> Self {
        // Without this barrier, the compiler vectorises the loop around a call, and gathers each lane.
        std::hint::black_box(());
        let mut lanes = Self::ZERO;
        for i in 0..LANES {
            (lanes.re[i], lanes.im[i]) = parts(i);
        }
        lanes
    }

    /// `self + y·w`.
    #[inline(always)]
    pub(super) fn add_product(self, y: Self, w: Complex64) -> Self {
        Self::from_fn(|i| {
            // Negating a factor instead would cost an instruction for each `w`.
            let re = Self::mul_add(y.re[i], w.re, -Self::mul_add(y.im[i], w.im, -self.re[i]));
            (re, Self::mul_add(y.re[i], w.im, Self::mul_add(y.im[i], w.re, self.im[i])))
        })
    }

    #[inline(always)]
    fn mul_add(a: f64, b: f64, c: f64) -> f64 {
        if FUSED { a.mul_add(b, c) } else { a * b + c }
    }
}

impl<const FUSED: bool> Value for Lanes<FUSED> {
    /// The difference is `2x` less the sum, which makes six operations of ten.
    #[inline(always)]
    fn butterfly(x: Self, y: Self, w: Complex64) -> (Self, Self) {
        let sum = x.add_product(y, w);
        (
            sum,
            Self::from_fn(|i| {
                (Self::mul_add(2.0, x.re[i], -sum.re[i]), Self::mul_add(2.0, x.im[i], -sum.im[i]))
            }),
        )
    }
}

impl<const FUSED: bool> Add for Lanes<FUSED> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::from_fn(|i| (self.re[i] + other.re[i], self.im[i] + other.im[i]))
    }
}

impl<const FUSED: bool> Sub for Lanes<FUSED> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self::from_fn(|i| (self.re[i] - other.re[i], self.im[i] - other.im[i]))
    }
}

impl<const FUSED: bool> Mul<Complex64> for Lanes<FUSED> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, w: Complex64) -> Self {
        Self::ZERO.add_product(self, w)
    }
}
