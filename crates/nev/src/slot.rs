//! Multiplication and division slot by slot (sections 6.1 and 6.2 of the paper).
//!
//! A slot is `Z_q[x] / (x^D − ζ)`. Each ζ is a non-square and q is 1 modulo 4, so every slot is a field,
//! and so is each ring of half the degree that division passes through.

use crate::backend::{Backend, Row, Simd, dispatch};
use crate::field::{self, Factor, Factors, R, power};
use crate::ntt::{ROOT, reversed};
use crate::poly::{GROUPS, Slots};
use crate::wipe::wipe;

/// The ζ of each slot.
static ZETAS: Factors = {
    let (mut zetas, mut slot) = (Factors::ZERO, 0);
    while slot < 128 {
        zetas.set(slot / 16, slot % 16, power(ROOT, 2 * reversed(slot) + 1));
        slot += 1;
    }
    zetas
};

impl<const D: usize> Slots<D> {
    /// Adds `a · b / R`. Takes sizes up to 3200, and leaves values in `[0, q)`.
    pub(crate) fn add_product(&mut self, backend: Backend, a: &Self, b: &Self) {
        dispatch!(backend, |simd| add_product(simd, self, a, b))
    }

    /// Divides by `divisor`. Takes sizes up to 3200, and leaves values in `[0, q)`.
    ///
    /// Returns false, having taken the same steps, if the divisor has no inverse.
    #[must_use]
    pub(crate) fn divide(&mut self, backend: Backend, divisor: &Self) -> bool {
        dispatch!(backend, |simd| divide(simd, self, divisor))
    }
}

#[inline(always)]
fn add_product<S: Simd, const D: usize>(simd: S, sum: &mut Slots<D>, a: &Slots<D>, b: &Slots<D>) {
    for step in 0..GROUPS / S::ROWS {
        let g = step * S::ROWS;
        let slots = Extension { simd, zeta: ZETAS.load(simd, g) };
        let product = slots.mul(&a.group(simd, g), &b.group(simd, g));
        let mut rows = sum.group(simd, g);
        for t in 0..D {
            rows[t] = field::reduce(simd, simd.add(rows[t], product[t]));
        }
        sum.set_group(simd, g, rows);
    }
}

/// Multiplies both sides by the divisor's adjugate, which leaves one scalar to invert in each slot.
///
/// Every product divides by R, so the values are read as being in Montgomery form. The quotient is then
/// in that form too, and the last scaling takes it out.
#[inline(always)]
fn divide<S: Simd, const D: usize>(simd: S, dividend: &mut Slots<D>, divisor: &Slots<D>) -> bool {
    let mut norms: [Row; GROUPS] = [[0; 16]; GROUPS];
    for step in 0..GROUPS / S::ROWS {
        let g = step * S::ROWS;
        let slots = Extension { simd, zeta: ZETAS.load(simd, g) };
        let (adjugate, norm) = slots.adjugate(&divisor.group(simd, g));
        dividend.set_group(simd, g, slots.mul(&dividend.group(simd, g), &adjugate));
        simd.store(&mut norms, g, 1, norm);
    }
    // A loop of its own lets the processor overlap the chains of multiplications.
    let over_r = const { Factor::new(power(R, 767)) }.splat(simd);
    for step in 0..GROUPS / S::ROWS {
        let inverse = field::invert(simd, simd.load(&norms, step * S::ROWS, 1));
        simd.store(&mut norms, step * S::ROWS, 1, simd.lift(field::scale(simd, inverse, over_r)));
    }
    for step in 0..GROUPS / S::ROWS {
        let g = step * S::ROWS;
        let (mut rows, inverse) = (dividend.group(simd, g), simd.load(&norms, g, 1));
        for x in &mut rows {
            *x = simd.lift(field::mul(simd, *x, inverse));
        }
        dividend.set_group(simd, g, rows);
    }
    let negative_if_any_zero = norms.as_flattened().iter().fold(0, |any, &inverse| any | (inverse - 1));
    wipe(norms.as_flattened_mut(), 0);
    negative_if_any_zero >= 0
}

/// The fields `Z_q[x] / (x^N − ζ)` for N up to 8, with a ζ for each lane.
#[derive(Clone, Copy)]
struct Extension<S: Simd> {
    simd: S,
    zeta: Factor<S::Vector>,
}

impl<S: Simd> Extension<S> {
    /// `a · b / R`. Takes sizes up to 3200 to sizes up to `385 + 157 N`.
    #[inline(always)]
    fn mul<const N: usize>(self, a: &[S::Vector; N], b: &[S::Vector; N]) -> [S::Vector; N] {
        let simd = self.simd;
        if N == 1 {
            return [field::mul(simd, a[0], b[0]); N];
        }
        // Coefficient t of x^i · b is `wrapped[N + t − i]`.
        let mut wrapped = [b[0]; 16];
        for t in 0..N {
            (wrapped[t], wrapped[N + t]) = (field::scale(simd, b[t], self.zeta), b[t]);
        }
        let mut sums = [simd.zero_sums(); N];
        for half in 0..N / 2 {
            let i = 2 * half;
            let terms = simd.pair(a[i], a[i + 1]);
            for t in 0..N {
                let shifted = simd.pair(wrapped[N + t - i], wrapped[N + t - i - 1]);
                sums[t] = simd.add_products(sums[t], terms, shifted);
            }
        }
        let mut product = *a;
        for t in 0..N {
            product[t] = simd.montgomery(sums[t]);
        }
        product
    }

    /// An element whose product with `f` is a scalar, and that scalar, which is zero only if `f` is.
    #[inline(always)]
    fn adjugate<const D: usize>(self, f: &[S::Vector; D]) -> ([S::Vector; D], S::Vector) {
        if D == 4 {
            return self.quartic_adjugate(f);
        }
        let (adjugate, norm) = self.quartic_adjugate(&self.norm::<D, 4>(f));
        (self.times_conjugate::<D, 4>(f, &adjugate), norm)
    }

    /// `adjugate` for N = 4.
    #[inline(always)]
    fn quartic_adjugate<const N: usize>(self, f: &[S::Vector; N]) -> ([S::Vector; N], S::Vector) {
        let [a, b] = self.norm::<N, 2>(f);
        let [norm] = self.norm::<2, 1>(&[a, b]);
        (self.times_conjugate::<N, 2>(f, &[a, self.negate(b)]), norm)
    }

    /// `f(x) · f(−x)` as a polynomial in x², of degree below H = N/2. Sizes stay under 2100.
    #[inline(always)]
    fn norm<const N: usize, const H: usize>(self, f: &[S::Vector; N]) -> [S::Vector; H] {
        let (even, odd) = Self::split::<N, H>(f);
        let (mut norm, odd_squared) = (self.mul(&even, &even), self.mul(&odd, &odd));
        norm[0] = self.simd.sub(norm[0], field::scale(self.simd, odd_squared[H - 1], self.zeta));
        for t in 1..H {
            norm[t] = self.simd.sub(norm[t], odd_squared[t - 1]);
        }
        norm
    }

    /// `f(−x) · a(x²)`, for H = N/2.
    #[inline(always)]
    fn times_conjugate<const N: usize, const H: usize>(
        self,
        f: &[S::Vector; N],
        a: &[S::Vector; H],
    ) -> [S::Vector; N] {
        let (even, odd) = Self::split::<N, H>(f);
        let (even, odd) = (self.mul(&even, a), self.mul(&odd, a));
        let mut product = *f;
        for t in 0..H {
            (product[2 * t], product[2 * t + 1]) = (even[t], self.negate(odd[t]));
        }
        product
    }

    #[inline(always)]
    fn split<const N: usize, const H: usize>(f: &[S::Vector; N]) -> ([S::Vector; H], [S::Vector; H]) {
        let (mut even, mut odd) = ([f[0]; H], [f[1]; H]);
        for t in 1..H {
            (even[t], odd[t]) = (f[2 * t], f[2 * t + 1]);
        }
        (even, odd)
    }

    #[inline(always)]
    fn negate(self, x: S::Vector) -> S::Vector {
        self.simd.sub(self.simd.splat(0), x)
    }
}
