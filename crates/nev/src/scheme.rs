//! The lattice half of NEV (section 3.2 of the paper) and NEV' (section 4.2), with randomness passed in.

use subtle::{Choice, ConstantTimeEq};

use crate::Error;
use crate::backend::{Backend, dispatch};
use crate::field::{HALF, R};
use crate::poly::{Chunk, Coefficients, Slots};
use crate::sample::{self, Plane};

/// Where the factor 1/v goes, which is all that separates the two schemes.
#[derive(Clone, Copy)]
pub enum Variant {
    /// NEV: f = v f' + 1, and the ciphertext holds m/v.
    Plain,
    /// NEV': f = f' + 1/v, and the message is the parity of the noise.
    Prime,
}

impl Variant {
    /// The planes that `encrypt` reads, for r and then for e. NEV' derives its last from the message.
    pub(crate) fn coin_planes(self, chunks: usize) -> usize {
        match self {
            Self::Plain => 5 * chunks,
            Self::Prime => 4 * chunks - 1,
        }
    }
}

/// The schemes over a ring of one degree. Public keys and ciphertexts have values in `[0, q)`.
pub trait Ring: Clone + Send + Sync {
    /// The paper's k: how many coefficients carry each bit of the message.
    const CHUNKS: usize;

    fn zero() -> Self;
    fn encode(&self, backend: Backend, bytes: &mut [u8]);
    fn decode(&mut self, backend: Backend, bytes: &[u8]) -> Result<(), Error>;
    fn ct_eq(&self, backend: Backend, other: &Self) -> Choice;

    /// Samples f and h = g/f from 4k planes. Returns false if f has no inverse.
    #[must_use]
    fn generate(backend: Backend, variant: Variant, planes: &[Plane], f: &mut Self, h: &mut Self) -> bool;
    /// Sets `c` to h r + e, where `self` is h.
    fn encrypt(&self, backend: Backend, variant: Variant, message: &Plane, coins: &[Plane], c: &mut Self);
    /// Decodes f c, where `self` is f.
    fn decrypt(&self, backend: Backend, c: &Self, message: &mut Plane);
}

// One implementation for each degree, in place of a generic one, has the arithmetic compiled here and not
// in every crate that names a parameter set, at that crate's level of optimisation.
macro_rules! impl_ring {
    ($d:literal) => {
        impl Ring for Slots<$d> {
            const CHUNKS: usize = $d / 2;

            fn zero() -> Self {
                Slots::zero()
            }

            fn encode(&self, backend: Backend, bytes: &mut [u8]) {
                self.write_bytes(backend, bytes);
            }

            fn decode(&mut self, backend: Backend, bytes: &[u8]) -> Result<(), Error> {
                self.read_bytes(backend, bytes)
            }

            fn ct_eq(&self, backend: Backend, other: &Self) -> Choice {
                dispatch!(backend, |_| difference(self, other)).ct_eq(&0)
            }

            fn generate(
                backend: Backend,
                variant: Variant,
                planes: &[Plane],
                f: &mut Self,
                h: &mut Self,
            ) -> bool {
                generate(backend, variant, planes, f, h)
            }

            fn encrypt(
                &self,
                backend: Backend,
                variant: Variant,
                message: &Plane,
                coins: &[Plane],
                c: &mut Self,
            ) {
                encrypt(backend, variant, self, message, coins, c);
            }

            fn decrypt(&self, backend: Backend, c: &Self, message: &mut Plane) {
                decrypt(backend, self, c, message);
            }
        }
    };
}
impl_ring!(4);
impl_ring!(8);

fn generate<const D: usize>(
    backend: Backend,
    variant: Variant,
    planes: &[Plane],
    f: &mut Slots<D>,
    h: &mut Slots<D>,
) -> bool {
    let (mut secret, mut g) = (Coefficients(f), Coefficients(h));
    dispatch!(backend, |simd| {
        sample::binomial(simd, secret.chunks(), &planes[..D], 1);
        sample::binomial(simd, g.chunks(), &planes[D..2 * D], 1);
        match variant {
            Variant::Plain => times_v_plus_one(secret.chunks()),
            Variant::Prime => secret.chunks().iter_mut().for_each(|chunk| chunk[0][0] += HALF),
        }
    });
    secret.into_slots(backend);
    g.into_slots(backend);
    h.divide(backend, f)
}

/// v = 1 − x^256 subtracts from each chunk the one before it, and adds the last to the first.
#[inline(always)]
fn times_v_plus_one(chunks: &mut [Chunk]) {
    for b in 0..16 {
        let mut previous = chunks[chunks.len() - 1][b].map(|x| -x);
        for chunk in chunks.iter_mut() {
            (chunk[b], previous) = (core::array::from_fn(|l| chunk[b][l] - previous[l]), chunk[b]);
        }
    }
    chunks[0][0][0] += 1;
}

fn encrypt<const D: usize>(
    backend: Backend,
    variant: Variant,
    h: &Slots<D>,
    message: &Plane,
    coins: &[Plane],
    c: &mut Slots<D>,
) {
    let mut r_slots = Slots::zero();
    let (mut r, mut e) = (Coefficients(&mut r_slots), Coefficients(c));
    dispatch!(backend, |simd| {
        let (r_planes, e_planes) = coins.split_at(D);
        // The factor R cancels the one that the product divides by.
        sample::binomial(simd, r.chunks(), r_planes, R);
        match variant {
            Variant::Plain => sample::ternary_plus_message(simd, e.chunks(), &e_planes[..3 * D / 2], message),
            Variant::Prime => sample::share_message(simd, e.chunks(), &e_planes[..D - 1], message),
        }
    });
    r.into_slots(backend);
    e.into_slots(backend);
    c.add_product(backend, h, &r_slots);
}

fn decrypt<const D: usize>(backend: Backend, f: &Slots<D>, c: &Slots<D>, message: &mut Plane) {
    let mut product = Slots::zero();
    product.add_product(backend, f, c);
    let mut w = product.invert_transform(backend);
    dispatch!(backend, |simd| sample::decode_message(simd, w.chunks(), message));
}

/// Zero exactly when the values are the same.
#[inline(always)]
fn difference<const D: usize>(a: &Slots<D>, b: &Slots<D>) -> i16 {
    a.rows().as_flattened().iter().zip(b.rows().as_flattened()).fold(0, |bits, (a, b)| bits | (a ^ b))
}
