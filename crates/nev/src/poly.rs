//! Elements of `Z_q[x] / (x^n + 1)`, for n = 128 D, in the two forms that they take.

use crate::backend::{Row, Simd};
use crate::wipe::wipe;

/// The 128 slots come in groups of 16, one to a lane.
pub(crate) const GROUPS: usize = 8;

/// The NTT form: `self.0[g][t][l]` is the coefficient of x^t in slot 16 g + l, as in the byte format.
///
/// Each function says how far its values are reduced. It is wiped on drop.
#[derive(Clone)]
#[repr(align(64))]
pub struct Slots<const D: usize>(pub(crate) [[Row; D]; GROUPS]);

impl<const D: usize> Slots<D> {
    #[inline(always)]
    pub(crate) fn zero() -> Self {
        Self([[[0; 16]; D]; GROUPS])
    }

    #[inline(always)]
    pub(crate) fn rows(&self) -> &[Row] {
        self.0.as_flattened()
    }

    #[inline(always)]
    pub(crate) fn rows_mut(&mut self) -> &mut [Row] {
        self.0.as_flattened_mut()
    }

    /// The rows of group `g`. Vectors of two rows take in the next group too.
    #[inline(always)]
    pub(crate) fn group<S: Simd>(&self, simd: S, g: usize) -> [S::Vector; D] {
        let mut group = [simd.splat(0); D];
        for (t, x) in group.iter_mut().enumerate() {
            *x = simd.load(self.rows(), g * D + t, D);
        }
        group
    }

    #[inline(always)]
    pub(crate) fn set_group<S: Simd>(&mut self, simd: S, g: usize, group: [S::Vector; D]) {
        for (t, &x) in group.iter().enumerate() {
            simd.store(self.rows_mut(), g * D + t, D, x);
        }
    }

    /// Row `t` of every group. Vectors of two rows take in the next row too.
    #[inline(always)]
    pub(crate) fn column<S: Simd>(&self, simd: S, t: usize) -> [S::Vector; GROUPS] {
        let mut column = [simd.splat(0); GROUPS];
        for (g, x) in column.iter_mut().enumerate() {
            *x = simd.load(&self.0[g], t, 1);
        }
        column
    }

    #[inline(always)]
    pub(crate) fn set_column<S: Simd>(&mut self, simd: S, t: usize, column: [S::Vector; GROUPS]) {
        for (g, &x) in column.iter().enumerate() {
            simd.store(&mut self.0[g], t, 1, x);
        }
    }
}

impl<const D: usize> Drop for Slots<D> {
    fn drop(&mut self) {
        wipe(self.rows_mut().as_flattened_mut(), 0);
    }
}

/// 256 consecutive coefficients: one for each bit of a message.
pub(crate) type Chunk = [Row; 16];

/// The coefficient form, as D/2 chunks. It borrows a [`Slots`] so that the transforms work in place.
pub(crate) struct Coefficients<'a, const D: usize>(pub(crate) &'a mut Slots<D>);

impl<const D: usize> Coefficients<'_, D> {
    #[inline(always)]
    pub(crate) fn chunks(&mut self) -> &mut [Chunk] {
        self.0.rows_mut().as_chunks_mut().0
    }
}
