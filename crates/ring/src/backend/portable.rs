//! One lane of plain integer arithmetic.

use super::Simd;
use crate::modulus::reduce_once;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Portable;

impl Simd for Portable {
    const LANES: usize = 1;
    type Vector = u32;
    type Sums = u64;

    #[inline(always)]
    fn splat(self, x: u32) -> u32 {
        x
    }

    #[inline(always)]
    fn load(self, from: &[u32]) -> u32 {
        from[0]
    }

    #[inline(always)]
    fn load_repeated(self, from: &[u32], _period: usize) -> u32 {
        from[0]
    }

    #[inline(always)]
    fn store(self, to: &mut [u32], x: u32) {
        to[0] = x;
    }

    #[inline(always)]
    fn add(self, a: u32, b: u32) -> u32 {
        a.wrapping_add(b)
    }

    #[inline(always)]
    fn sub(self, a: u32, b: u32) -> u32 {
        a.wrapping_sub(b)
    }

    #[inline(always)]
    fn shift_right(self, x: u32, bits: u32) -> u32 {
        x >> bits
    }

    #[inline(always)]
    fn reduce(self, x: u32, m: u32) -> u32 {
        reduce_once(x, m)
    }

    #[inline(always)]
    fn mul_low(self, a: u32, b: u32) -> u32 {
        a.wrapping_mul(b)
    }

    #[inline(always)]
    fn mul_high(self, a: u32, b: u32, _b_odd: u32) -> u32 {
        ((u64::from(a) * u64::from(b)) >> 32) as u32
    }

    #[inline(always)]
    fn zip(self, a: u32, b: u32) -> (u32, u32) {
        (a, b)
    }

    #[inline(always)]
    fn unzip(self, a: u32, b: u32) -> (u32, u32) {
        (a, b)
    }

    #[inline(always)]
    fn zero_sums(self) -> u64 {
        0
    }

    #[inline(always)]
    fn mul_add(self, sums: u64, a: u32, b: u32) -> u64 {
        sums + u64::from(a) * u64::from(b)
    }

    #[inline(always)]
    fn montgomery(self, sums: u64, q: u32, minus_q_inverse: u32) -> u32 {
        (self.mul_add(sums, (sums as u32).wrapping_mul(minus_q_inverse), q) >> 32) as u32
    }
}
