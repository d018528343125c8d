//! A gate's product `factor·G⁻¹(left)` on the CPU, which is nearly all of its time.
//!
//! Each of the `m·k` digit polynomials must be transformed. A transform modulo each prime would repeat that
//! two to six times, so this takes one in floating point, and cuts the factor into pieces so short that every
//! product rounds to the exact integer. Eight columns share the lanes of a vector, and so each value of the
//! factor that is read.

use std::array;

use num_complex::Complex64;
use rayon::prelude::*;
use veilbus_ring::{Backend, Coeff, Poly, Small, Words};

use super::lanes::{LANES, Lanes};
use crate::{
    fft::Fft,
    wide::{Basis, Digits, Element, Gadget, WORD_BITS, nearest},
};

/// Digits are multiplied this many at a time, and at this many roots, so that they and the sums stay in the
/// second-level cache.
const DIGITS_ABREAST: usize = 4;
const ROOTS_ABREAST: usize = 512;

pub(super) struct Multiplier {
    basis: Basis,
    gadget: Gadget,
    /// How a factor is cut into pieces.
    pub(super) cut: Gadget,
    fft: Fft,
}

/// The values of one piece of a factor: for each few entries, at each root.
pub(super) struct Piece(Vec<Vec<[Complex64; DIGITS_ABREAST]>>);

impl Multiplier {
    pub(super) fn new(basis: &Basis, gadget: &Gadget) -> Self {
        let shape = &basis.shape;
        // A product is off by at most its factors' Euclidean lengths times its relative error. In units of
        // 2^-53, each layer of three transforms and each step of Horner's rule adds less than 12 to that,
        // twiddle included, and each term of the sum adds 2. The pieces keep the whole below a half.
        let (layers, steps) = (shape.degree.ilog2() as usize - 1, shape.degree / 2 / ROOTS_ABREAST);
        let units = 12 * (3 * layers + steps) + 2 * gadget.count;
        let lengths = (gadget.count * shape.degree) << (gadget.digits.log_base() - 1);
        let bits = (53 - (units as u64 * lengths as u64).next_power_of_two().ilog2()).min(WORD_BITS);
        let cut = Gadget::new(shape, Digits::Balanced(bits));
        Self { basis: basis.clone(), gadget: gadget.clone(), cut, fft: Fft::new(shape.degree) }
    }

    /// The pieces of a factor, from the lowest. The last two entries of `G` are zero, so its own are not used.
    pub(super) fn pieces(&self, factor: &[Element]) -> Vec<Piece> {
        let some = if self.backend().fuses_floats() {
            Self::some_pieces::<true>
        } else {
            Self::some_pieces::<false>
        };
        let parts: Vec<_> =
            factor[..self.gadget.count].par_chunks(LANES).map(|entries| some(self, entries)).collect();
        let mut pieces: Vec<Piece> = (0..self.cut.count).map(|_| Piece(Vec::new())).collect();
        for parts in parts {
            pieces.iter_mut().zip(parts).for_each(|(piece, part)| piece.0.extend(part.0));
        }
        pieces
    }

    /// For up to [`LANES`] columns of `left`, and the pieces of some factors: the product for each column
    /// and then each factor, as integers in the gate's basis.
    pub(super) fn products(&self, columns: &[Element], pieces: &[Piece]) -> Vec<Poly<Coeff>> {
        if self.backend().fuses_floats() {
            self.multiply::<true>(columns, pieces)
        } else {
            self.multiply::<false>(columns, pieces)
        }
    }

    fn some_pieces<const FUSED: bool>(&self, entries: &[Element]) -> Vec<Piece> {
        let (planes, mut values) =
            (self.planes(&self.cut, entries), vec![Lanes::<FUSED>::ZERO; self.degree() / 2]);
        let piece = |index| {
            self.backend().vectorise(
                #[inline(always)]
                || self.transform(self.cut.locate(&planes, index), 1, &mut values),
            );
            let few = |first: usize| {
                let at_root =
                    |x: &Lanes<FUSED>| array::from_fn(|i| Complex64::new(x.re[first + i], x.im[first + i]));
                values.iter().map(at_root).collect()
            };
            Piece((0..entries.len()).step_by(DIGITS_ABREAST).map(few).collect())
        };
        (0..self.cut.count).map(piece).collect()
    }

    fn multiply<const FUSED: bool>(&self, columns: &[Element], pieces: &[Piece]) -> Vec<Poly<Coeff>> {
        let planes = self.planes(&self.gadget, columns);
        let mut sums = vec![vec![Lanes::<FUSED>::ZERO; self.degree() / 2]; pieces.len()];
        self.backend().vectorise(
            #[inline(always)]
            || self.accumulate(&planes, pieces, &mut sums),
        );
        let mut factors: Vec<_> =
            sums.chunks_exact_mut(self.cut.count).map(|sums| self.integers(sums)).collect();
        let count = factors.len();
        (0..columns.len() * count).filter_map(|index| factors[index % count].next()).collect()
    }

    /// The elements' splits, side by side. Lanes that are left over have the digits of zero.
    fn planes(&self, gadget: &Gadget, elements: &[Element]) -> Vec<[u32; LANES]> {
        let zero = Element(Words::zeroed(self.basis.shape.len()));
        let splits: [_; LANES] =
            array::from_fn(|lane| gadget.split(self.backend(), elements.get(lane).unwrap_or(&zero)));
        let lanes = splits.each_ref().map(|split| &*split.planes);
        (0..lanes[0].len()).map(|position| array::from_fn(|lane| lanes[lane][position])).collect()
    }

    #[inline(always)]
    fn accumulate<const FUSED: bool>(
        &self,
        planes: &[[u32; LANES]],
        pieces: &[Piece],
        sums: &mut [Vec<Lanes<FUSED>>],
    ) {
        /// These roots of the digits stay in the first-level cache, from one piece to the next.
        const RUN: usize = 32;
        let (roots, blocks) =
            (ROOTS_ABREAST.min(self.degree() / 2), (self.degree() / 2).div_ceil(ROOTS_ABREAST));
        let mut values = [(); DIGITS_ABREAST].map(|()| vec![Lanes::ZERO; roots]);
        for block in 0..blocks {
            for few in 0..self.gadget.count.div_ceil(DIGITS_ABREAST) {
                // Where the last few digits leave stale values, the pieces are zero.
                for (values, index) in values.iter_mut().zip(few * DIGITS_ABREAST..self.gadget.count) {
                    self.transform(self.gadget.locate(planes, index), blocks + block, values);
                }
                for start in (0..roots).step_by(RUN) {
                    let (values, first) =
                        (values.each_ref().map(|values| &values[start..][..RUN]), block * roots + start);
                    for (sum, Piece(piece)) in sums.iter_mut().zip(pieces) {
                        let (sum, piece) = (&mut sum[first..][..RUN], &piece[few][first..][..RUN]);
                        for root in 0..RUN {
                            let add = |sum: Lanes<FUSED>, i: usize| {
                                sum.add_product(values[i][root], piece[root][i])
                            };
                            sum[root] = (0..DIGITS_ABREAST).fold(sum[root], add);
                        }
                    }
                }
            }
        }
    }

    /// A digit's values at the roots below one node of the transform's tree.
    #[inline(always)]
    fn transform<const FUSED: bool>(
        &self,
        (plane, cut_out): (&[[u32; LANES]], impl Fn(u32) -> i32),
        node: usize,
        values: &mut [Lanes<FUSED>],
    ) {
        let (len, half, constant) = (values.len(), self.degree() / 2, self.fft.constant(node));
        // Horner's rule gives the remainder by the node's modulus.
        for start in (0..half).step_by(len).rev() {
            let (re, im) = (&plane[start..][..len], &plane[half + start..][..len]);
            for j in 0..len {
                let part = Lanes::from_fn(|i| (cut_out(re[j][i]).into(), cut_out(im[j][i]).into()));
                values[j] = if start + len == half { part } else { part.add_product(values[j], constant) };
            }
        }
        self.fft.split(values, node);
    }

    /// Transforms the pieces' products back, rounds them and adds them up, for each lane.
    fn integers<const FUSED: bool>(
        &self,
        sums: &mut [Vec<Lanes<FUSED>>],
    ) -> impl Iterator<Item = Poly<Coeff>> {
        let (degree, bits, scale) = (self.degree(), self.cut.digits.log_base(), self.fft.scale());
        let mut planes = vec![[0u32; LANES]; (sums.len() + 1) * degree];
        self.backend().vectorise(
            #[inline(always)]
            || {
                let (low, carries) = planes.split_at_mut(sums.len() * degree);
                for (sum, plane) in sums.iter_mut().zip(low.chunks_exact_mut(degree)) {
                    self.fft.join(sum);
                    for (position, (digits, carries)) in plane.iter_mut().zip(&mut *carries).enumerate() {
                        let value = &sum[position & (degree / 2 - 1)];
                        let parts = if position < degree / 2 { value.re } else { value.im };
                        let totals: [i64; LANES] = array::from_fn(|i| {
                            nearest(parts[i] * scale).wrapping_add((carries[i] as i32).into())
                        });
                        *digits = array::from_fn(|i| totals[i] as u32 & ((1 << bits) - 1));
                        *carries = array::from_fn(|i| (totals[i] >> bits) as u32);
                    }
                }
            },
        );
        (0..LANES).map(move |lane| {
            let ((low, top), ring) = (planes.split_at(self.cut.count * degree), &self.basis.ring);
            let (mut digits, mut poly) = (Words::zeroed(low.len()), Poly::zero(ring));
            digits.iter_mut().zip(low).for_each(|(digit, lanes)| *digit = lanes[lane]);
            poly.add_digits(&digits, bits);
            let top = Poly::from_small(ring, &Small::from_fn(degree, 1 << 30, |i| top[i][lane] as i32));
            Basis::add_multiple(&mut poly, &top, &self.cut.power(self.cut.count));
            poly
        })
    }

    fn degree(&self) -> usize {
        self.basis.shape.degree
    }

    fn backend(&self) -> Backend {
        self.basis.ring.backend()
    }
}
