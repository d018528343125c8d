//! The choice of instruction set, and the vector operations that every kernel is written in.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx512;
mod portable;

use std::{env, fmt, sync::OnceLock};

use crate::Error;

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Backend(pub(crate) Kind);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Portable(portable::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
}

impl Backend {
    /// Plain integer arithmetic, which runs anywhere.
    pub const PORTABLE: Self = Self(Kind::Portable(portable::Portable));

    /// The back end that `VEILBUS_BACKEND` names, or the fastest if that is unset or empty.
    ///
    /// The variable is read once in the life of the process.
    pub fn active() -> Result<Self, Error> {
        static ACTIVE: OnceLock<Result<Backend, Error>> = OnceLock::new();
        let choose = || {
            let name = env::var_os("VEILBUS_BACKEND").unwrap_or_default();
            Self::choose(&name.to_string_lossy(), &Self::available())
        };
        ACTIVE.get_or_init(choose).clone()
    }

    /// Every back end that this processor can run, fastest first.
    pub fn available() -> Vec<Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Kind::Avx2),
            Some(Self::PORTABLE.0),
        ];
        detected.into_iter().flatten().map(Self).collect()
    }

    /// `"avx512"`, `"avx2"` or `"portable"`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(_) => "avx512",
        }
    }

    /// Whether `f64::mul_add` is sure to be one instruction inside [`Self::vectorise`].
    pub fn fuses_floats(self) -> bool {
        self != Self::PORTABLE
    }

    /// Runs a loop of the caller's, which is compiled for this instruction set as far as it is inlined.
    #[inline(always)]
    pub fn vectorise<R>(self, kernel: impl FnOnce() -> R) -> R {
        self::dispatch!(self, |_| kernel())
    }

    fn choose(name: &str, available: &[Self]) -> Result<Self, Error> {
        if name.is_empty() {
            return Ok(available[0]);
        }
        let known = ["portable", "avx2", "avx512"].into_iter().find(|&known| known == name);
        let name = known.ok_or_else(|| Error::UnknownBackend(name.to_owned()))?;
        available
            .iter()
            .copied()
            .find(|backend| backend.name() == name)
            .ok_or(Error::UnsupportedBackend(name))
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Compiles `$body` once for each back end, with `$simd` bound to it, and runs the one in `$backend`.
///
/// Whatever the body calls must be `#[inline(always)]` to be compiled for that instruction set.
macro_rules! dispatch {
    ($backend:expr, |$simd:pat_param| $body:expr) => {
        match $backend.0 {
            $crate::backend::Kind::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::backend::Kind::Avx2(token) => token.run(
                #[inline(always)]
                |$simd| $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::backend::Kind::Avx512(token) => token.run(
                #[inline(always)]
                |$simd| $body,
            ),
        }
    };
}
pub(crate) use dispatch;

/// Operations on vectors of 32-bit lanes. Holding a value of the type proves that they can run.
pub(crate) trait Simd: Copy {
    const LANES: usize;
    type Vector: Copy;
    /// A 64-bit sum for each lane.
    type Sums: Copy;

    fn splat(self, x: u32) -> Self::Vector;
    fn load(self, from: &[u32]) -> Self::Vector;
    /// Lane `i` gets `from[i % period]`. The period is a power of two from 2 to `LANES`.
    fn load_repeated(self, from: &[u32], period: usize) -> Self::Vector;
    fn store(self, to: &mut [u32], x: Self::Vector);

    /// Wraps, as do `sub` and `mul_low`.
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// By fewer than 32 bits.
    fn shift_right(self, x: Self::Vector, bits: Self::Vector) -> Self::Vector;
    /// Takes `x` in `[0, 2m)` to `[0, m)`, for `m` up to 2^31.
    fn reduce(self, x: Self::Vector, m: Self::Vector) -> Self::Vector;
    fn mul_low(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The high halves of `a · b`. Lane `2i` of `b_odd` must equal lane `2i + 1` of `b`.
    fn mul_high(self, a: Self::Vector, b: Self::Vector, b_odd: Self::Vector) -> Self::Vector;

    /// `a0 b0 a1 b1 …`, over two vectors.
    fn zip(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);
    /// The inverse of `zip`.
    fn unzip(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);

    fn zero_sums(self) -> Self::Sums;
    fn mul_add(self, sums: Self::Sums, a: Self::Vector, b: Self::Vector) -> Self::Sums;
    /// Something congruent to `sums / 2^32` modulo `q`, for sums below `3 · 2^62`.
    fn montgomery(self, sums: Self::Sums, q: Self::Vector, minus_q_inverse: Self::Vector) -> Self::Vector;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forced_back_end_is_used_or_refused() {
        let all = Backend::available();
        assert_eq!(Backend::choose("", &all), Ok(all[0]));
        for &backend in &all {
            assert_eq!(Backend::choose(backend.name(), &all), Ok(backend));
        }
        assert_eq!(Backend::choose("avx2", &[Backend::PORTABLE]), Err(Error::UnsupportedBackend("avx2")));
        assert_eq!(Backend::choose("AVX", &all), Err(Error::UnknownBackend("AVX".into())));
    }
}
