//! The negacyclic number-theoretic transform of one limb.
//!
//! Output `i` is the value at `ψ^(2·rev(i) + 1)`, where `rev` reverses `log2 N` bits and `ψ` is the
//! least primitive `2N`-th root of unity. Keys are stored in this order, so it is part of their format.
//!
//! The butterflies are those of Harvey, "Faster arithmetic for number-theoretic transforms". The blocks
//! that they split form a binary tree, numbered from 1 at the root; node `k` uses twiddle `k`.

use crate::{
    Error, Modulus, Words,
    backend::Simd,
    kernel::{Factors, Field},
    modulus::Factor,
};

/// The twiddles for one prime and degree. They also serve every smaller degree.
pub(crate) struct Table {
    pub(crate) modulus: Modulus,
    pub(crate) degree: usize,
    forward: Twiddles,
    inverse: Twiddles,
    /// Entry `k` is the root's inverse twiddle, divided by `2^k`.
    scaled_roots: Vec<Factor>,
}

struct Twiddles {
    values: Words,
    /// One longer than `values`, so that a load one word further on fetches the odd lanes.
    quotients: Words,
}

/// Words in a block that is finished while it sits in the first-level cache.
const CACHED_WORDS: usize = 4096;
/// Vectors in a leaf: a block whose layers are done without a pass over the limb.
const LEAF_VECTORS: usize = 8;
/// Leaves that take turns, layer by layer. One alone would leave the processor waiting for its results.
const ABREAST: usize = 2;

impl Table {
    pub(crate) fn new(prime: u32, degree: usize) -> Result<Self, Error> {
        let modulus = Modulus::new(prime)?;
        let order = 2 * degree as u32;
        let no_root = Error::NoRoot { prime, degree };
        if prime % order != 1 {
            return Err(no_root);
        }
        let mut candidates = (2..prime).map(|x| modulus.pow(x, prime / order));
        let root = candidates.find(|&x| modulus.pow(x, order / 2) == prime - 1).ok_or(no_root)?;
        let square = modulus.mul(root, root);
        let odd_powers = std::iter::successors(Some(root), |&x| Some(modulus.mul(x, square)));
        let psi = odd_powers.take(degree).fold(root, u32::min);
        let forward = Twiddles::new(&modulus, psi, degree);
        let inverse = Twiddles::new(&modulus, modulus.invert(psi), degree);
        let scaled_root = |log: u32| modulus.factor(modulus.mul(modulus.invert(1 << log), inverse.values[1]));
        let scaled_roots = (0..=degree.ilog2()).map(scaled_root).collect();
        Ok(Self { modulus, degree, forward, inverse, scaled_roots })
    }

    /// Takes and returns residues in `[0, q)`.
    #[inline(always)]
    pub(crate) fn forward<S: Simd>(&self, s: S, limb: &mut [u32]) {
        let (field, twiddles) = (Field::new(s, &self.modulus), self.forward.view());
        let (len, leaf) = (limb.len(), LEAF_VECTORS * S::LANES);
        let mut size = len;
        if (len / leaf).ilog2() % 2 == 1 {
            let w = twiddles.one(field, 1);
            let (low, high) = limb.split_at_mut(len / 2);
            for (low, high) in low.chunks_exact_mut(S::LANES).zip(high.chunks_exact_mut(S::LANES)) {
                let (x, y) = butterfly::<S, true>(field, s.load(low), s.load(high), w);
                s.store(low, x);
                s.store(high, y);
            }
            size /= 2;
        }
        while size > CACHED_WORDS {
            two_layers::<S, true>(field, twiddles, limb, size, len);
            size /= 4;
        }
        let span = size.max(ABREAST * leaf);
        for (i, block) in blocks(limb, span).enumerate() {
            let (mut inner, position) = (size, len + i * span);
            while inner > leaf {
                two_layers::<S, true>(field, twiddles, block, inner, position);
                inner /= 4;
            }
            leaves::<S, true>(field, twiddles, block, position);
        }
    }

    /// Undoes `forward`, but divides by `divisor`, a power of two, where that would need the length.
    #[inline(always)]
    pub(crate) fn inverse<S: Simd>(&self, s: S, limb: &mut [u32], divisor: usize) {
        let (field, twiddles) = (Field::new(s, &self.modulus), self.inverse.view());
        let (len, leaf) = (limb.len(), LEAF_VECTORS * S::LANES);
        let mut size = leaf;
        while 4 * size <= len.min(CACHED_WORDS) && 4 * size < len {
            size *= 4;
        }
        let span = size.max(ABREAST * leaf);
        for (i, block) in blocks(limb, span).enumerate() {
            let (mut inner, position) = (leaf, len + i * span);
            leaves::<S, false>(field, twiddles, block, position);
            while inner < size {
                inner *= 4;
                two_layers::<S, false>(field, twiddles, block, inner, position);
            }
        }
        while 4 * size < len {
            size *= 4;
            two_layers::<S, false>(field, twiddles, limb, size, len);
        }
        self.inverse_root(field, limb, len >> size.ilog2(), divisor);
    }

    /// The last one or two layers, which join 2 or 4 `parts`, merged with the division.
    #[inline(always)]
    fn inverse_root<S: Simd>(&self, field: Field<S>, limb: &mut [u32], parts: usize, divisor: usize) {
        let (s, twiddles, log) = (field.simd, self.inverse.view(), divisor.ilog2());
        let scale = Scale {
            log: s.splat(log),
            minus_inverse: s.splat(self.modulus.value() >> log),
            root: field.splat(self.scaled_roots[log as usize]),
        };
        if parts == 2 {
            let (low, high) = limb.split_at_mut(limb.len() / 2);
            for (low, high) in low.chunks_exact_mut(S::LANES).zip(high.chunks_exact_mut(S::LANES)) {
                let (x, y) = last_butterfly(field, s.load(low), s.load(high), scale);
                s.store(low, x);
                s.store(high, y);
            }
        } else {
            let (left, right) = (twiddles.one(field, 2), twiddles.one(field, 3));
            for (((a, b), c), d) in quarters(limb, S::LANES) {
                let (x0, x1) = butterfly::<S, false>(field, s.load(a), s.load(b), left);
                let (x2, x3) = butterfly::<S, false>(field, s.load(c), s.load(d), right);
                let (x0, x2) = last_butterfly(field, x0, x2, scale);
                let (x1, x3) = last_butterfly(field, x1, x3, scale);
                for (out, x) in [(a, x0), (b, x1), (c, x2), (d, x3)] {
                    s.store(out, x);
                }
            }
        }
    }
}

impl Twiddles {
    fn new(modulus: &Modulus, root: u32, degree: usize) -> Self {
        let (mut values, mut quotients) = (Words::zeroed(degree), Words::zeroed(degree + 1));
        let mut power = 1;
        for i in 0..degree {
            let node = i.reverse_bits() >> (usize::BITS - degree.ilog2());
            (values[node], quotients[node]) = (power, modulus.factor(power).quotient);
            power = modulus.mul(power, root);
        }
        Self { values, quotients }
    }

    #[inline(always)]
    fn view(&self) -> View<'_> {
        View { values: &self.values, quotients: &self.quotients }
    }
}

#[derive(Clone, Copy)]
struct View<'a> {
    values: &'a [u32],
    quotients: &'a [u32],
}

impl View<'_> {
    #[inline(always)]
    fn one<S: Simd>(self, field: Field<S>, node: usize) -> Factors<S> {
        field.splat(Factor { value: self.values[node], quotient: self.quotients[node] })
    }

    /// The twiddles of the `count` nodes from `first` on.
    #[inline(always)]
    fn range(self, first: usize, count: usize) -> Self {
        Self { values: &self.values[first..][..count], quotients: &self.quotients[first..][..count + 1] }
    }

    /// Lane `i` gets the twiddle of node `first + i % period`.
    #[inline(always)]
    fn repeated<S: Simd>(self, s: S, first: usize, period: usize) -> Factors<S> {
        Factors {
            value: s.load_repeated(&self.values[first..], period),
            quotient: s.load_repeated(&self.quotients[first..], period),
            quotient_odd: s.load_repeated(&self.quotients[first + 1..], period),
        }
    }
}

type Pair<S> = (<S as Simd>::Vector, <S as Simd>::Vector);

/// Forwards, residues stay in `[0, 4q)`; backwards, in `[0, 2q)`.
#[inline(always)]
fn butterfly<S: Simd, const FORWARD: bool>(
    f: Field<S>,
    x: S::Vector,
    y: S::Vector,
    w: Factors<S>,
) -> Pair<S> {
    let s = f.simd;
    if FORWARD {
        let (x, y) = (s.reduce(x, f.twice_q), f.mul_lazy(y, w));
        (s.add(x, y), s.sub(s.add(x, f.twice_q), y))
    } else {
        (s.reduce(s.add(x, y), f.twice_q), f.mul_lazy(s.sub(s.add(x, f.twice_q), y), w))
    }
}

/// The division by `2^log` that ends the inverse transform.
#[derive(Clone, Copy)]
struct Scale<S: Simd> {
    log: S::Vector,
    /// `(q − 1) / 2^log`, which is `−1 / 2^log` modulo `q`.
    minus_inverse: S::Vector,
    root: Factors<S>,
}

/// Takes residues in `[0, 2q)` and returns them divided, in `[0, q)`.
#[inline(always)]
fn last_butterfly<S: Simd>(f: Field<S>, x: S::Vector, y: S::Vector, scale: Scale<S>) -> Pair<S> {
    let (s, sum) = (f.simd, f.simd.add(x, y));
    // For a sum `h · 2^log + l`, this is `h − l · minus_inverse`, which is in `(−q, q)`.
    let divided = s.sub(s.mul_low(s.shift_right(sum, scale.log), f.q), s.mul_low(sum, scale.minus_inverse));
    (s.reduce(s.add(divided, f.q), f.q), f.mul(s.sub(s.add(x, f.twice_q), y), scale.root))
}

/// `chunks_exact_mut` without its division, which shows in the time of a short transform.
#[inline(always)]
fn blocks(mut words: &mut [u32], size: usize) -> impl Iterator<Item = &mut [u32]> {
    std::iter::from_fn(move || words.split_off_mut(..size))
}

type Quarters<'a> = (((&'a mut [u32], &'a mut [u32]), &'a mut [u32]), &'a mut [u32]);

/// Walks the four quarters of a block side by side.
#[inline(always)]
fn quarters(block: &mut [u32], lanes: usize) -> impl Iterator<Item = Quarters<'_>> {
    let quarter = block.len() / 4;
    let (low, high) = block.split_at_mut(2 * quarter);
    let ((a, b), (c, d)) = (low.split_at_mut(quarter), high.split_at_mut(quarter));
    let low = a.chunks_exact_mut(lanes).zip(b.chunks_exact_mut(lanes));
    low.zip(c.chunks_exact_mut(lanes)).zip(d.chunks_exact_mut(lanes))
}

/// The butterflies of a node and its two children, whose twiddles are `w`, on a vector of each quarter.
#[inline(always)]
fn radix_four<S: Simd, const FORWARD: bool>(
    field: Field<S>,
    [mut a, mut b, mut c, mut d]: [S::Vector; 4],
    w: [Factors<S>; 3],
) -> [S::Vector; 4] {
    if FORWARD {
        (a, c) = butterfly::<S, true>(field, a, c, w[0]);
        (b, d) = butterfly::<S, true>(field, b, d, w[0]);
    }
    (a, b) = butterfly::<S, FORWARD>(field, a, b, w[1]);
    (c, d) = butterfly::<S, FORWARD>(field, c, d, w[2]);
    if !FORWARD {
        (a, c) = butterfly::<S, false>(field, a, c, w[0]);
        (b, d) = butterfly::<S, false>(field, b, d, w[0]);
    }
    [a, b, c, d]
}

#[inline(always)]
fn family<S: Simd>(field: Field<S>, twiddles: View<'_>, node: usize) -> [Factors<S>; 3] {
    [twiddles.one(field, node), twiddles.one(field, 2 * node), twiddles.one(field, 2 * node + 1)]
}

/// Two layers on every block of `size` words. `position` is the limb's length plus the offset of `words`.
#[inline(always)]
fn two_layers<S: Simd, const FORWARD: bool>(
    field: Field<S>,
    twiddles: View<'_>,
    words: &mut [u32],
    size: usize,
    position: usize,
) {
    let s = field.simd;
    for (node, block) in (position >> size.ilog2()..).zip(blocks(words, size)) {
        let w = family(field, twiddles, node);
        for (((a, b), c), d) in quarters(block, S::LANES) {
            let x = radix_four::<S, FORWARD>(field, [s.load(a), s.load(b), s.load(c), s.load(d)], w);
            s.store(a, x[0]);
            s.store(b, x[1]);
            s.store(c, x[2]);
            s.store(d, x[3]);
        }
    }
}

/// The layers inside every leaf. `position` is as for [`two_layers`].
///
/// Each gets a short loop of its own. Taking a leaf through them all in registers makes a chain too long
/// for the processor to look past, and code too long to stay decoded.
#[inline(always)]
fn leaves<S: Simd, const FORWARD: bool>(
    field: Field<S>,
    twiddles: View<'_>,
    words: &mut [u32],
    position: usize,
) {
    if FORWARD {
        two_layers::<S, true>(field, twiddles, words, LEAF_VECTORS * S::LANES, position);
        within_pairs::<S, true, 1>(field, twiddles, words, position);
        within_pairs::<S, true, 2>(field, twiddles, words, position);
        within_pairs::<S, true, 4>(field, twiddles, words, position);
        within_pairs::<S, true, 8>(field, twiddles, words, position);
        within_pairs::<S, true, 16>(field, twiddles, words, position);
    } else {
        within_pairs::<S, false, 16>(field, twiddles, words, position);
        within_pairs::<S, false, 8>(field, twiddles, words, position);
        within_pairs::<S, false, 4>(field, twiddles, words, position);
        within_pairs::<S, false, 2>(field, twiddles, words, position);
        within_pairs::<S, false, 1>(field, twiddles, words, position);
        two_layers::<S, false>(field, twiddles, words, LEAF_VECTORS * S::LANES, position);
    }
}

/// The layer, if there is one, in which each pair of vectors holds `BLOCKS` blocks.
///
/// A zip rotates the bits of an element's place in its pair. That brings the next layer's partners
/// into the same lane, and leaves block `i % BLOCKS` in lane `i`; the last zip restores the order.
#[inline(always)]
fn within_pairs<S: Simd, const FORWARD: bool, const BLOCKS: usize>(
    field: Field<S>,
    twiddles: View<'_>,
    words: &mut [u32],
    position: usize,
) {
    if BLOCKS > S::LANES {
        return;
    }
    let (s, pair, outermost) = (field.simd, 2 * S::LANES, BLOCKS == S::LANES);
    for (i, leaf) in words.chunks_exact_mut(4 * pair).enumerate() {
        let twiddles = twiddles.range((position / pair + 4 * i) * BLOCKS, 4 * BLOCKS);
        for (j, words) in leaf.chunks_exact_mut(pair).enumerate() {
            let w =
                if BLOCKS == 1 { twiddles.one(field, j) } else { twiddles.repeated(s, j * BLOCKS, BLOCKS) };
            let (low, high) = words.split_at_mut(S::LANES);
            let (mut a, mut b) = (s.load(low), s.load(high));
            if FORWARD {
                (a, b) = butterfly::<S, true>(field, a, b, w);
                if outermost {
                    (a, b) = (
                        s.reduce(s.reduce(a, field.twice_q), field.q),
                        s.reduce(s.reduce(b, field.twice_q), field.q),
                    );
                }
                (a, b) = s.zip(a, b);
            } else {
                (a, b) = s.unzip(a, b);
                (a, b) = if outermost {
                    // The inputs are below q, so their sum needs no reduction.
                    (s.add(a, b), field.mul_lazy(s.sub(s.add(a, field.q), b), w))
                } else {
                    butterfly::<S, false>(field, a, b, w)
                };
            }
            s.store(low, a);
            s.store(high, b);
        }
    }
}
