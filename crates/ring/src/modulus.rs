//! Scalar arithmetic modulo one prime, and the search for primes.

use crate::Error;

/// An odd prime below 2^30. The two spare bits let the transform put off its reductions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modulus {
    q: u32,
    /// `⌊2^64 / q⌋`
    reciprocal: u64,
    /// `−1 / q` modulo 2^32
    pub(crate) minus_inverse: u32,
    /// 2^32 modulo `q`
    pub(crate) radix: Factor,
}

/// A constant with the quotient `⌊value · 2^32 / q⌋` that Shoup's multiplication needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Factor {
    pub(crate) value: u32,
    pub(crate) quotient: u32,
}

impl Modulus {
    /// Checks that `q` is an odd prime below 2^30.
    pub fn new(q: u32) -> Result<Self, Error> {
        if q < 3 || q >> 30 != 0 || q.is_multiple_of(2) {
            return Err(Error::NotPrime(q));
        }
        // Newton's iteration doubles the correct low bits, and q is its own inverse modulo 8.
        let inverse = (0..4).fold(q, |x, _| x.wrapping_mul(2u32.wrapping_sub(q.wrapping_mul(x))));
        let radix = Factor::new(((1 << 32) % u64::from(q)) as u32, q);
        let modulus =
            Self { q, reciprocal: u64::MAX / u64::from(q), minus_inverse: inverse.wrapping_neg(), radix };
        if modulus.is_prime() { Ok(modulus) } else { Err(Error::NotPrime(q)) }
    }

    /// The prime.
    #[inline]
    pub fn value(&self) -> u32 {
        self.q
    }

    /// The number of bits in a residue.
    pub fn bits(&self) -> u32 {
        self.q.ilog2() + 1
    }

    /// `−1 / q` modulo 2^32, for Montgomery's reduction.
    pub fn minus_inverse(&self) -> u32 {
        self.minus_inverse
    }

    /// Any `x` to `[0, q)`.
    #[inline]
    pub fn reduce(&self, x: u64) -> u32 {
        let quotient = ((u128::from(x) * u128::from(self.reciprocal)) >> 64) as u64;
        reduce_once((x - quotient * u64::from(self.q)) as u32, self.q)
    }

    /// Takes and returns residues in `[0, q)`.
    #[inline]
    pub fn add(&self, a: u32, b: u32) -> u32 {
        reduce_once(a + b, self.q)
    }

    /// Takes and returns residues in `[0, q)`.
    #[inline]
    pub fn sub(&self, a: u32, b: u32) -> u32 {
        reduce_once(a + self.q - b, self.q)
    }

    /// Takes any words and returns a residue in `[0, q)`.
    #[inline]
    pub fn mul(&self, a: u32, b: u32) -> u32 {
        self.reduce(u64::from(a) * u64::from(b))
    }

    /// The product of any words, in `[0, q)`.
    pub fn product(&self, factors: impl IntoIterator<Item = u32>) -> u32 {
        factors.into_iter().fold(1, |product, factor| self.mul(product, factor))
    }

    /// `base^exponent`. The time depends on the exponent, which must be public.
    pub fn pow(&self, base: u32, exponent: u32) -> u32 {
        (0..u32::BITS - exponent.leading_zeros()).rev().fold(1, |power, bit| {
            let square = self.mul(power, power);
            if exponent >> bit & 1 == 1 { self.mul(square, base) } else { square }
        })
    }

    /// `1 / a`, or zero for a multiple of the prime.
    pub fn invert(&self, a: u32) -> u32 {
        self.pow(a, self.q - 2)
    }

    /// Prepares a public constant.
    pub(crate) fn factor(&self, value: u32) -> Factor {
        Factor::new(self.reduce(value.into()), self.q)
    }

    /// Miller–Rabin with the bases 2, 7 and 61, which no composite below 2^32 passes.
    fn is_prime(&self) -> bool {
        let (minus_one, twos) = (self.q - 1, (self.q - 1).trailing_zeros());
        [2, 7, 61].into_iter().filter(|&base| base != self.q).all(|base| {
            let start = self.pow(base, minus_one >> twos);
            let squares = std::iter::successors(Some(start), |&x| Some(self.mul(x, x)));
            start == 1 || squares.take(twos as usize).any(|x| x == minus_one)
        })
    }
}

impl Factor {
    fn new(value: u32, q: u32) -> Self {
        Self { value, quotient: ((u64::from(value) << 32) / u64::from(q)) as u32 }
    }
}

/// The primes of exactly `bits` bits that suit a ring of this degree, largest first.
///
/// There are none if `bits` is above 30.
pub fn ntt_primes(bits: u32, degree: usize) -> impl Iterator<Item = u32> {
    let step = 2 * degree.max(1) as u64;
    let end = if bits <= 30 { 1u64 << bits } else { 0 };
    let candidates = (1..end.div_ceil(step)).rev().map(move |k| k * step + 1);
    candidates.take_while(move |&q| q > end / 2).map(|q| q as u32).filter(|&q| Modulus::new(q).is_ok())
}

/// Takes `x` in `[0, 2m)` to `[0, m)`, for `m` up to 2^31.
#[inline(always)]
pub(crate) fn reduce_once(x: u32, m: u32) -> u32 {
    let less = x.wrapping_sub(m);
    less.wrapping_add(m & sign_mask(less as i32))
}

/// All ones if `x` is negative, otherwise zero.
#[inline(always)]
pub(crate) fn sign_mask(x: i32) -> u32 {
    (x >> 31) as u32
}

/// The integer nearest to `x`, which must be below 2^51 in magnitude, with no branch.
#[inline(always)]
pub fn nearest(x: f64) -> i64 {
    // Adding this leaves the integer in the low bits of the sum.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    (x + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn primality_agrees_with_trial_division() {
        for q in (0..5000u32).chain((1 << 30) - 300..(1 << 30) + 20) {
            let prime = (3..1 << 30).contains(&q) && (2..=q.isqrt()).all(|d| q % d != 0);
            assert_eq!(Modulus::new(q).is_ok(), prime, "{q}");
        }
    }

    #[test]
    fn arithmetic_agrees_with_division_at_the_edges() {
        for q in [3, 12_289, 1_073_692_673] {
            let modulus = Modulus::new(q).unwrap();
            for x in [0, 1, u64::from(q) - 1, q.into(), u64::from(q).pow(2), u64::MAX - 1, u64::MAX] {
                assert_eq!(u64::from(modulus.reduce(x)), x % u64::from(q));
            }
            assert_eq!((modulus.add(q - 1, 1), modulus.sub(0, 1)), (0, q - 1));
            assert_eq!(modulus.mul(modulus.invert(q - 2), q - 2), 1);
            assert_eq!(q.wrapping_mul(modulus.minus_inverse), u32::MAX);
        }
    }

    #[test]
    fn primes_come_largest_first() {
        assert!(ntt_primes(30, 4096).take(3).eq([1_073_692_673, 1_073_668_097, 1_073_651_713]));
        assert!(ntt_primes(14, 512).eq([15_361, 13_313, 12_289]));
        assert_eq!(ntt_primes(31, 512).count() + ntt_primes(10, 512).count(), 0);
    }
}
