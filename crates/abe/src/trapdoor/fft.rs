//! A real polynomial's values at the complex roots of `X^N + 1`, where products are pointwise.

use std::{
    f64::consts::{FRAC_PI_2, FRAC_PI_4},
    ops::{Deref, DerefMut},
};

use num_complex::Complex64;
use zeroize::Zeroizing;

/// The values at one root of each conjugate pair. They are wiped on drop.
#[derive(Clone)]
pub(super) struct Spectrum(Zeroizing<Vec<f64>>);

impl Spectrum {
    pub(super) fn zero(degree: usize) -> Self {
        Self(Zeroizing::new(vec![0.0; degree]))
    }
}

impl Deref for Spectrum {
    type Target = [Complex64];

    fn deref(&self) -> &[Complex64] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Spectrum {
    fn deref_mut(&mut self) -> &mut [Complex64] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// A polynomial is first taken modulo `X^(N/2) − i`. Node `k` of a binary tree then splits its modulus
/// `X^2m − w²` into `X^m − w` and `X^m + w`, where `w` is twiddle `k`.
#[derive(Clone, Debug)]
pub(super) struct Fft {
    twiddles: Vec<Complex64>,
}

impl Fft {
    pub(super) fn new(degree: usize) -> Self {
        let mut angles = vec![0.0, FRAC_PI_4];
        for node in 2..degree / 2 {
            angles.push(angles[node / 2] / 2.0 + (node % 2) as f64 * FRAC_PI_2);
        }
        Self { twiddles: angles.into_iter().map(Complex64::cis).collect() }
    }

    pub(super) fn forward(&self, coefficient: impl Fn(usize) -> f64) -> Spectrum {
        let len = self.twiddles.len();
        let mut values = Spectrum::zero(2 * len);
        for (i, value) in values.iter_mut().enumerate() {
            *value = Complex64::new(coefficient(i), coefficient(len + i));
        }
        for level in 0..len.ilog2() {
            self.layer(&mut values, level, |x, y, w| (x + y * w, x - y * w));
        }
        values
    }

    pub(super) fn inverse(&self, mut values: Spectrum) -> Zeroizing<Vec<f64>> {
        for level in (0..values.len().ilog2()).rev() {
            self.layer(&mut values, level, |x, y, w| ((x + y) * 0.5, (x - y) * w.conj() * 0.5));
        }
        Zeroizing::new(values.iter().map(|x| x.re).chain(values.iter().map(|x| x.im)).collect())
    }

    fn layer(
        &self,
        values: &mut [Complex64],
        level: u32,
        butterfly: impl Fn(Complex64, Complex64, Complex64) -> (Complex64, Complex64),
    ) {
        let size = values.len() >> level;
        for (block, &w) in values.chunks_exact_mut(size).zip(&self.twiddles[1 << level..]) {
            let (low, high) = block.split_at_mut(size / 2);
            low.iter_mut().zip(high).for_each(|(x, y)| (*x, *y) = butterfly(*x, *y, w));
        }
    }
}
