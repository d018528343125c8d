//! Two rows in AVX-512.
//!
//! Every `unsafe` block here rests on one fact: a value of [`Avx512`] exists only if `detect` found the
//! instructions. Those that touch memory reach it through a reference to as many bytes as they access.

use core::arch::x86_64::*;

use super::{Row, Simd};
use crate::field::{Q, Q_INVERSE};

cpufeatures::new!(features, "avx2", "avx512f", "avx512bw", "avx512vl");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        features::get().then_some(Self(()))
    }

    /// Runs `kernel`, which is compiled with these instructions if it is inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        #[target_feature(enable = "avx2,avx512f,avx512bw,avx512vl")]
        fn enabled<R>(simd: Avx512, kernel: impl FnOnce(Avx512) -> R) -> R {
            kernel(simd)
        }
        unsafe { enabled(self, kernel) }
    }

    /// Montgomery reduction of 32-bit lanes.
    #[inline(always)]
    fn reduce_wide(self, x: __m512i) -> __m512i {
        unsafe {
            let multiple = _mm512_mullo_epi16(x, self.splat(Q_INVERSE));
            let product = _mm512_madd_epi16(multiple, _mm512_set1_epi32(Q.into()));
            _mm512_srai_epi32::<16>(_mm512_sub_epi32(x, product))
        }
    }
}

impl Simd for Avx512 {
    const ROWS: usize = 2;
    type Vector = __m512i;
    type Pair = (__m512i, __m512i);
    type Sums = (__m512i, __m512i);

    #[inline(always)]
    fn splat(self, x: i16) -> __m512i {
        unsafe { _mm512_set1_epi16(x) }
    }

    #[inline(always)]
    fn load(self, from: &[Row], at: usize, stride: usize) -> __m512i {
        if stride == 1 {
            return unsafe { _mm512_loadu_si512(from[at..at + 2].as_ptr().cast()) };
        }
        unsafe {
            let first = _mm256_loadu_si256(from[at].as_ptr().cast());
            let second = _mm256_loadu_si256(from[at + stride].as_ptr().cast());
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(first), second)
        }
    }

    #[inline(always)]
    fn store(self, to: &mut [Row], at: usize, stride: usize, x: __m512i) {
        if stride == 1 {
            return unsafe { _mm512_storeu_si512(to[at..at + 2].as_mut_ptr().cast(), x) };
        }
        unsafe {
            _mm256_storeu_si256(to[at].as_mut_ptr().cast(), _mm512_castsi512_si256(x));
            _mm256_storeu_si256(to[at + stride].as_mut_ptr().cast(), _mm512_extracti64x4_epi64::<1>(x));
        }
    }

    #[inline(always)]
    fn add(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_add_epi16(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_sub_epi16(a, b) }
    }

    #[inline(always)]
    fn mul_low(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_mullo_epi16(a, b) }
    }

    #[inline(always)]
    fn mul_high(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_mulhi_epi16(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_and_si512(a, b) }
    }

    #[inline(always)]
    fn sign(self, x: __m512i) -> __m512i {
        unsafe { _mm512_srai_epi16::<15>(x) }
    }

    #[inline(always)]
    fn lift(self, x: __m512i) -> __m512i {
        unsafe { _mm512_min_epu16(x, self.add(x, self.splat(Q))) }
    }

    #[inline(always)]
    fn swap_halves(self, a: __m512i, b: __m512i) -> (__m512i, __m512i) {
        unsafe {
            let low = _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13);
            let high = _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15);
            (_mm512_permutex2var_epi64(a, low, b), _mm512_permutex2var_epi64(a, high, b))
        }
    }

    #[inline(always)]
    fn zip(self, a: __m512i, b: __m512i) -> (__m512i, __m512i) {
        unsafe { (_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)) }
    }

    #[inline(always)]
    fn unzip(self, a: __m512i, b: __m512i) -> (__m512i, __m512i) {
        unsafe {
            let evens_first =
                _mm512_broadcast_i32x4(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
            let (a, b) = (_mm512_shuffle_epi8(a, evens_first), _mm512_shuffle_epi8(b, evens_first));
            (_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b))
        }
    }

    #[inline(always)]
    fn pair(self, a: __m512i, b: __m512i) -> Self::Pair {
        self.zip(a, b)
    }

    #[inline(always)]
    fn zero_sums(self) -> Self::Sums {
        (self.splat(0), self.splat(0))
    }

    #[inline(always)]
    fn add_products(self, sums: Self::Sums, a: Self::Pair, b: Self::Pair) -> Self::Sums {
        unsafe {
            let (low, high) = (_mm512_madd_epi16(a.0, b.0), _mm512_madd_epi16(a.1, b.1));
            (_mm512_add_epi32(sums.0, low), _mm512_add_epi32(sums.1, high))
        }
    }

    #[inline(always)]
    fn montgomery(self, sums: Self::Sums) -> __m512i {
        unsafe { _mm512_packs_epi32(self.reduce_wide(sums.0), self.reduce_wide(sums.1)) }
    }
}
