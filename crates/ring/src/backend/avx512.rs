//! Sixteen lanes of AVX-512.
//!
//! Every `unsafe` block here rests on one fact: a value of [`Avx512`] exists only if `detect` found the
//! instructions. Those that touch memory first cut the slice to the length that they access.

use std::arch::x86_64::*;

use super::Simd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl"))
        .then_some(Self(()))
    }

    /// Runs `kernel`, which is compiled with these instructions if it is inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(simd: Avx512, kernel: impl FnOnce(Avx512) -> R) -> R {
            kernel(simd)
        }
        unsafe { enabled(self, kernel) }
    }

    /// Copies each odd lane to the even lane below it, where a widening multiplication reads it.
    #[inline(always)]
    fn odd_lanes(self, x: __m512i) -> __m512i {
        unsafe { _mm512_shuffle_epi32::<0xF5>(x) }
    }

    /// Interleaves the high halves of two vectors of 64-bit lanes.
    #[inline(always)]
    fn high_halves(self, even: __m512i, odd: __m512i) -> __m512i {
        unsafe { _mm512_mask_shuffle_epi32::<0xF5>(odd, 0x5555, even) }
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    type Vector = __m512i;
    type Sums = [__m512i; 2];

    #[inline(always)]
    fn splat(self, x: u32) -> __m512i {
        unsafe { _mm512_set1_epi32(x as i32) }
    }

    #[inline(always)]
    fn load(self, from: &[u32]) -> __m512i {
        unsafe { _mm512_loadu_si512(from[..16].as_ptr().cast()) }
    }

    #[inline(always)]
    fn load_repeated(self, from: &[u32], period: usize) -> __m512i {
        match period {
            2 => unsafe { _mm512_set1_epi64(from[..2].as_ptr().cast::<i64>().read_unaligned()) },
            4 => unsafe { _mm512_broadcast_i32x4(_mm_loadu_si128(from[..4].as_ptr().cast())) },
            8 => unsafe { _mm512_broadcast_i64x4(_mm256_loadu_si256(from[..8].as_ptr().cast())) },
            _ => self.load(from),
        }
    }

    #[inline(always)]
    fn store(self, to: &mut [u32], x: __m512i) {
        unsafe { _mm512_storeu_si512(to[..16].as_mut_ptr().cast(), x) }
    }

    #[inline(always)]
    fn add(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_add_epi32(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_sub_epi32(a, b) }
    }

    #[inline(always)]
    fn shift_right(self, x: __m512i, bits: __m512i) -> __m512i {
        unsafe { _mm512_srlv_epi32(x, bits) }
    }

    #[inline(always)]
    fn reduce(self, x: __m512i, m: __m512i) -> __m512i {
        unsafe { _mm512_min_epu32(x, self.sub(x, m)) }
    }

    #[inline(always)]
    fn mul_low(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_mullo_epi32(a, b) }
    }

    #[inline(always)]
    fn mul_high(self, a: __m512i, b: __m512i, b_odd: __m512i) -> __m512i {
        unsafe { self.high_halves(_mm512_mul_epu32(a, b), _mm512_mul_epu32(self.odd_lanes(a), b_odd)) }
    }

    #[inline(always)]
    fn zip(self, a: __m512i, b: __m512i) -> (__m512i, __m512i) {
        unsafe {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = self.add(low, self.splat(8));
            (_mm512_permutex2var_epi32(a, low, b), _mm512_permutex2var_epi32(a, high, b))
        }
    }

    #[inline(always)]
    fn unzip(self, a: __m512i, b: __m512i) -> (__m512i, __m512i) {
        unsafe {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = self.add(even, self.splat(1));
            (_mm512_permutex2var_epi32(a, even, b), _mm512_permutex2var_epi32(a, odd, b))
        }
    }

    #[inline(always)]
    fn zero_sums(self) -> Self::Sums {
        [self.splat(0); 2]
    }

    #[inline(always)]
    fn mul_add(self, [even, odd]: Self::Sums, a: __m512i, b: __m512i) -> Self::Sums {
        unsafe {
            let odd_products = _mm512_mul_epu32(self.odd_lanes(a), self.odd_lanes(b));
            [_mm512_add_epi64(even, _mm512_mul_epu32(a, b)), _mm512_add_epi64(odd, odd_products)]
        }
    }

    #[inline(always)]
    fn montgomery(self, [even, odd]: Self::Sums, q: __m512i, minus_q_inverse: __m512i) -> __m512i {
        unsafe {
            let even_multiple = _mm512_mul_epu32(_mm512_mul_epu32(even, minus_q_inverse), q);
            let odd_multiple = _mm512_mul_epu32(_mm512_mul_epu32(odd, minus_q_inverse), q);
            self.high_halves(_mm512_add_epi64(even, even_multiple), _mm512_add_epi64(odd, odd_multiple))
        }
    }
}
