//! Eight lanes of AVX2.
//!
//! Every `unsafe` block here rests on one fact: a value of [`Avx2`] exists only if `detect` found the
//! instructions. Those that touch memory first cut the slice to the length that they access.

use std::arch::x86_64::*;

use super::Simd;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }

    /// Runs `kernel`, which is compiled with these instructions if it is inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        fn enabled<R>(simd: Avx2, kernel: impl FnOnce(Avx2) -> R) -> R {
            kernel(simd)
        }
        unsafe { enabled(self, kernel) }
    }

    /// Copies each odd lane to the even lane below it, where a widening multiplication reads it.
    #[inline(always)]
    fn odd_lanes(self, x: __m256i) -> __m256i {
        unsafe { _mm256_shuffle_epi32::<0xF5>(x) }
    }

    /// Interleaves the high halves of two vectors of 64-bit lanes.
    #[inline(always)]
    fn high_halves(self, even: __m256i, odd: __m256i) -> __m256i {
        unsafe { _mm256_blend_epi32::<0xAA>(self.odd_lanes(even), odd) }
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    type Vector = __m256i;
    type Sums = [__m256i; 2];

    #[inline(always)]
    fn splat(self, x: u32) -> __m256i {
        unsafe { _mm256_set1_epi32(x as i32) }
    }

    #[inline(always)]
    fn load(self, from: &[u32]) -> __m256i {
        unsafe { _mm256_loadu_si256(from[..8].as_ptr().cast()) }
    }

    #[inline(always)]
    fn load_repeated(self, from: &[u32], period: usize) -> __m256i {
        match period {
            2 => unsafe { _mm256_set1_epi64x(from[..2].as_ptr().cast::<i64>().read_unaligned()) },
            4 => unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(from[..4].as_ptr().cast())) },
            _ => self.load(from),
        }
    }

    #[inline(always)]
    fn store(self, to: &mut [u32], x: __m256i) {
        unsafe { _mm256_storeu_si256(to[..8].as_mut_ptr().cast(), x) }
    }

    #[inline(always)]
    fn add(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_add_epi32(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_sub_epi32(a, b) }
    }

    #[inline(always)]
    fn shift_right(self, x: __m256i, bits: __m256i) -> __m256i {
        unsafe { _mm256_srlv_epi32(x, bits) }
    }

    #[inline(always)]
    fn reduce(self, x: __m256i, m: __m256i) -> __m256i {
        unsafe { _mm256_min_epu32(x, self.sub(x, m)) }
    }

    #[inline(always)]
    fn mul_low(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_mullo_epi32(a, b) }
    }

    #[inline(always)]
    fn mul_high(self, a: __m256i, b: __m256i, b_odd: __m256i) -> __m256i {
        unsafe { self.high_halves(_mm256_mul_epu32(a, b), _mm256_mul_epu32(self.odd_lanes(a), b_odd)) }
    }

    #[inline(always)]
    fn zip(self, a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        unsafe {
            let (low, high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            (_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high))
        }
    }

    #[inline(always)]
    fn unzip(self, a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        unsafe {
            let low = _mm256_castsi256_ps(_mm256_permute2x128_si256::<0x20>(a, b));
            let high = _mm256_castsi256_ps(_mm256_permute2x128_si256::<0x31>(a, b));
            let (even, odd) = (_mm256_shuffle_ps::<0x88>(low, high), _mm256_shuffle_ps::<0xDD>(low, high));
            (_mm256_castps_si256(even), _mm256_castps_si256(odd))
        }
    }

    #[inline(always)]
    fn zero_sums(self) -> Self::Sums {
        [self.splat(0); 2]
    }

    #[inline(always)]
    fn mul_add(self, [even, odd]: Self::Sums, a: __m256i, b: __m256i) -> Self::Sums {
        unsafe {
            let odd_products = _mm256_mul_epu32(self.odd_lanes(a), self.odd_lanes(b));
            [_mm256_add_epi64(even, _mm256_mul_epu32(a, b)), _mm256_add_epi64(odd, odd_products)]
        }
    }

    #[inline(always)]
    fn montgomery(self, [even, odd]: Self::Sums, q: __m256i, minus_q_inverse: __m256i) -> __m256i {
        unsafe {
            let even_multiple = _mm256_mul_epu32(_mm256_mul_epu32(even, minus_q_inverse), q);
            let odd_multiple = _mm256_mul_epu32(_mm256_mul_epu32(odd, minus_q_inverse), q);
            self.high_halves(_mm256_add_epi64(even, even_multiple), _mm256_add_epi64(odd, odd_multiple))
        }
    }
}
