//! The choice of instruction set, and the vector operations that the arithmetic is written in.
//!
//! Kernel and firmware targets switch the vector registers off, hence the test for SSE2 below.

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[allow(unsafe_code)]
mod avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[allow(unsafe_code)]
mod avx512;
mod portable;

use core::fmt;

use crate::BackendError;

/// An instruction set that this processor is known to have.
///
/// It governs the lattice arithmetic. The `keccak` crate makes its own choice for the hashes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Backend(pub(crate) Kind);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Portable(portable::Portable),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    Avx2(avx2::Avx2),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    Avx512(avx512::Avx512),
}

impl Backend {
    /// Plain integer arithmetic, which runs anywhere.
    pub const PORTABLE: Self = Self(Kind::Portable(portable::Portable));

    /// The back end that `VEILBUS_BACKEND` names, or the fastest if that is unset or empty.
    ///
    /// The variable is read once in the life of the process, and only with the `std` feature.
    pub fn active() -> Result<Self, BackendError> {
        #[cfg(feature = "std")]
        {
            static ACTIVE: std::sync::OnceLock<Result<Backend, BackendError>> = std::sync::OnceLock::new();
            *ACTIVE.get_or_init(|| {
                let name = std::env::var_os("VEILBUS_BACKEND").unwrap_or_default();
                Self::choose(&name.to_string_lossy(), Self::available())
            })
        }
        #[cfg(not(feature = "std"))]
        Self::choose("", Self::available())
    }

    /// Every back end that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = [
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            avx512::Avx512::detect().map(Kind::Avx512),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            avx2::Avx2::detect().map(Kind::Avx2),
            Some(Self::PORTABLE.0),
        ];
        detected.into_iter().flatten().map(Self)
    }

    /// `"avx512"`, `"avx2"` or `"portable"`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable(_) => "portable",
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx2(_) => "avx2",
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx512(_) => "avx512",
        }
    }

    fn choose(name: &str, mut available: impl Iterator<Item = Self>) -> Result<Self, BackendError> {
        if name.is_empty() {
            return Ok(available.next().unwrap_or(Self::PORTABLE));
        }
        let known = ["portable", "avx2", "avx512"].into_iter().find(|&known| known == name);
        let name = known.ok_or(BackendError::Unknown)?;
        available.find(|backend| backend.name() == name).ok_or(BackendError::Unsupported(name))
    }
}

/// What keys use unless told otherwise: [`Backend::active`], or the portable one if that is an error.
///
/// The `kem` traits give key generation no way to fail. To refuse a bad setting, call `active` first.
impl Default for Backend {
    fn default() -> Self {
        Self::active().unwrap_or(Self::PORTABLE)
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
            $crate::backend::Kind::Portable(token) => token.run(
                #[inline(always)]
                |$simd| $body,
            ),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            $crate::backend::Kind::Avx2(token) => token.run(
                #[inline(always)]
                |$simd| $body,
            ),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            $crate::backend::Kind::Avx512(token) => token.run(
                #[inline(always)]
                |$simd| $body,
            ),
        }
    };
}
pub(crate) use dispatch;

/// Sixteen lanes, the unit in which the byte format orders everything.
pub(crate) type Row = [i16; 16];

/// Operations on vectors of one or two rows. Holding a value of the type proves that they can run.
///
/// No operation moves a lane from one row to the other, so a kernel is written for a single row.
pub(crate) trait Simd: Copy {
    const ROWS: usize;
    type Vector: Copy;
    /// Two vectors, arranged for `add_products`.
    type Pair: Copy;
    /// A 32-bit sum for each lane.
    type Sums: Copy;

    fn splat(self, x: i16) -> Self::Vector;
    /// Reads row `at` and, if the vector has two, row `at + stride`.
    fn load(self, from: &[Row], at: usize, stride: usize) -> Self::Vector;
    fn store(self, to: &mut [Row], at: usize, stride: usize, x: Self::Vector);

    /// The result must fit in a lane, as must that of `sub`.
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_low(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_high(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// −1 where `x` is negative, and otherwise 0.
    fn sign(self, x: Self::Vector) -> Self::Vector;
    /// Takes `x` in `(-q, q)` to `[0, q)`.
    fn lift(self, x: Self::Vector) -> Self::Vector;

    /// The low halves of `a` and `b`, and then their high halves. It is its own inverse.
    fn swap_halves(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);
    /// `a0 b0 … a3 b3` and `a4 b4 … a7 b7`, and likewise in the high half of the row.
    fn zip(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);
    /// The inverse of `zip`.
    fn unzip(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);

    fn pair(self, a: Self::Vector, b: Self::Vector) -> Self::Pair;
    fn zero_sums(self) -> Self::Sums;
    /// `sums + a.0 · b.0 + a.1 · b.1`.
    fn add_products(self, sums: Self::Sums, a: Self::Pair, b: Self::Pair) -> Self::Sums;
    /// `sums / 2^16` modulo q, at most `385 + |sums| / 2^16` in size, for `|sums|` below 2^30.
    fn montgomery(self, sums: Self::Sums) -> Self::Vector;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forced_back_end_is_used_or_refused() {
        assert_eq!(Backend::choose("", Backend::available()).ok(), Backend::available().next());
        for backend in Backend::available() {
            assert_eq!(Backend::choose(backend.name(), Backend::available()), Ok(backend));
        }
        assert_eq!(Backend::choose("sse", Backend::available()), Err(BackendError::Unknown));
        let only_portable = [Backend::PORTABLE].into_iter();
        assert_eq!(Backend::choose("avx2", only_portable), Err(BackendError::Unsupported("avx2")));
    }
}
