//! One row in AVX2.
//!
//! Every `unsafe` block here rests on one fact: a value of [`Avx2`] exists only if `detect` found the
//! instructions. Those that touch memory reach it through a reference to as many bytes as they access.

use core::arch::x86_64::*;

use super::{Row, Simd};
use crate::field::{Q, Q_INVERSE};

cpufeatures::new!(features, "avx2");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        features::get().then_some(Self(()))
    }

    /// Runs `kernel`, which is compiled with these instructions if it is inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        #[target_feature(enable = "avx2")]
        fn enabled<R>(simd: Avx2, kernel: impl FnOnce(Avx2) -> R) -> R {
            kernel(simd)
        }
        unsafe { enabled(self, kernel) }
    }

    /// Montgomery reduction of 32-bit lanes.
    #[inline(always)]
    fn reduce_wide(self, x: __m256i) -> __m256i {
        unsafe {
            let multiple = _mm256_mullo_epi16(x, self.splat(Q_INVERSE));
            let product = _mm256_madd_epi16(multiple, _mm256_set1_epi32(Q.into()));
            _mm256_srai_epi32::<16>(_mm256_sub_epi32(x, product))
        }
    }
}

impl Simd for Avx2 {
    const ROWS: usize = 1;
    type Vector = __m256i;
    type Pair = (__m256i, __m256i);
    type Sums = (__m256i, __m256i);

    #[inline(always)]
    fn splat(self, x: i16) -> __m256i {
        unsafe { _mm256_set1_epi16(x) }
    }

    #[inline(always)]
    fn load(self, from: &[Row], at: usize, _: usize) -> __m256i {
        unsafe { _mm256_loadu_si256(from[at].as_ptr().cast()) }
    }

    #[inline(always)]
    fn store(self, to: &mut [Row], at: usize, _: usize, x: __m256i) {
        unsafe { _mm256_storeu_si256(to[at].as_mut_ptr().cast(), x) }
    }

    #[inline(always)]
    fn add(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_add_epi16(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_sub_epi16(a, b) }
    }

    #[inline(always)]
    fn mul_low(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_mullo_epi16(a, b) }
    }

    #[inline(always)]
    fn mul_high(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_mulhi_epi16(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_and_si256(a, b) }
    }

    #[inline(always)]
    fn sign(self, x: __m256i) -> __m256i {
        unsafe { _mm256_srai_epi16::<15>(x) }
    }

    #[inline(always)]
    fn lift(self, x: __m256i) -> __m256i {
        unsafe { _mm256_min_epu16(x, self.add(x, self.splat(Q))) }
    }

    #[inline(always)]
    fn swap_halves(self, a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        unsafe { (_mm256_permute2x128_si256::<0x20>(a, b), _mm256_permute2x128_si256::<0x31>(a, b)) }
    }

    #[inline(always)]
    fn zip(self, a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        unsafe { (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)) }
    }

    #[inline(always)]
    fn unzip(self, a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        unsafe {
            let evens_first = _mm256_broadcastsi128_si256(_mm_setr_epi8(
                0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,
            ));
            let (a, b) = (_mm256_shuffle_epi8(a, evens_first), _mm256_shuffle_epi8(b, evens_first));
            (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b))
        }
    }

    #[inline(always)]
    fn pair(self, a: __m256i, b: __m256i) -> Self::Pair {
        self.zip(a, b)
    }

    #[inline(always)]
    fn zero_sums(self) -> Self::Sums {
        (self.splat(0), self.splat(0))
    }

    #[inline(always)]
    fn add_products(self, sums: Self::Sums, a: Self::Pair, b: Self::Pair) -> Self::Sums {
        unsafe {
            let (low, high) = (_mm256_madd_epi16(a.0, b.0), _mm256_madd_epi16(a.1, b.1));
            (_mm256_add_epi32(sums.0, low), _mm256_add_epi32(sums.1, high))
        }
    }

    #[inline(always)]
    fn montgomery(self, sums: Self::Sums) -> __m256i {
        unsafe { _mm256_packs_epi32(self.reduce_wide(sums.0), self.reduce_wide(sums.1)) }
    }
}
