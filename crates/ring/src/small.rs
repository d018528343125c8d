//! Polynomials with short integer coefficients: secrets, errors and digits.

use crate::{Backend, Words, backend::dispatch, modulus::sign_mask};

/// Signed coefficients with a public bound on their magnitude, not yet tied to any prime.
#[derive(Clone, Debug)]
pub struct Small {
    /// In two's complement.
    pub(crate) words: Words,
    pub(crate) bound: u32,
}

impl Small {
    /// Takes coefficient `i` from `coefficient(i)`.
    ///
    /// # Panics
    /// If `bound` is above 2^30, or a coefficient's magnitude is above `bound`.
    pub fn from_fn(len: usize, bound: u32, mut coefficient: impl FnMut(usize) -> i32) -> Self {
        let mut words = Words::zeroed(len);
        let mut within = bound <= 1 << 30;
        for (i, word) in words.iter_mut().enumerate() {
            *word = coefficient(i) as u32;
            within &= word.wrapping_add(bound) <= bound.wrapping_mul(2);
        }
        assert!(within, "a coefficient exceeds its bound");
        Self { words, bound }
    }

    /// The coefficients.
    pub fn values(&self) -> &[i32] {
        bytemuck::cast_slice(&self.words)
    }

    /// The public bound on their magnitude.
    pub fn bound(&self) -> u32 {
        self.bound
    }

    /// The number of coefficients that are not zero.
    pub fn weight(&self) -> usize {
        self.words.iter().map(|&x| (x | x.wrapping_neg()) >> 31).sum::<u32>() as usize
    }

    /// See [`Poly::digits`](crate::Poly::digits).
    pub(crate) fn into_digits(mut self, backend: Backend, window: u32, count: u32) -> Vec<Self> {
        let mut digits = Vec::with_capacity(count as usize);
        for _ in 1..count {
            let half = 1 << (window - 1);
            let mut words = Words::zeroed(self.words.len());
            dispatch!(backend, |_| {
                for (digit, rest) in words.iter_mut().zip(self.words.iter_mut()) {
                    // Ties go towards zero, so that the digits of −x are minus those of x.
                    let x = *rest as i32;
                    let high = (x + half - 1 - sign_mask(x) as i32) >> window;
                    (*digit, *rest) = ((x - (high << window)) as u32, high as u32);
                }
            });
            self.bound = (self.bound + half as u32) >> window;
            digits.push(Self { words, bound: half as u32 });
        }
        digits.push(self);
        digits
    }
}
