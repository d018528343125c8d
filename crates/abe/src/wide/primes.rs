//! The search for moduli.

use num_bigint::BigUint;
use veilbus_ring::ntt_primes;

/// The largest prime of `bits` bits, for `bits` of 8 or more.
pub(crate) fn largest(bits: u32) -> BigUint {
    let candidates = (1u32..).step_by(2).map(|gap| (BigUint::from(1u8) << bits) - gap);
    candidates.into_iter().find(is_prime).expect("primes lie close together")
}

/// As few transform primes as can make a product of `bits` bits, each as large as its share allows.
pub(crate) fn factors(bits: u32, degree: usize) -> Option<Vec<u32>> {
    let count = bits.div_ceil(30);
    let (narrow, wider) = (bits / count, bits % count);
    let primes = ntt_primes(narrow + 1, degree).take(wider as usize);
    let primes: Vec<u32> = primes.chain(ntt_primes(narrow, degree).take((count - wider) as usize)).collect();
    (primes.len() as u32 == count && product(&primes).bits() == bits.into()).then_some(primes)
}

/// The fewest 30-bit transform primes whose product is above `bound`.
pub(crate) fn above(bound: &BigUint, degree: usize) -> Vec<u32> {
    let mut primes = Vec::new();
    for prime in ntt_primes(30, degree) {
        primes.push(prime);
        if product(&primes) > *bound {
            break;
        }
    }
    primes
}

pub(crate) fn product(primes: &[u32]) -> BigUint {
    primes.iter().map(|&prime| BigUint::from(prime)).product()
}

/// Miller–Rabin, for an odd number that nobody chose to deceive it.
fn is_prime(number: &BigUint) -> bool {
    let minus_one = number - 1u8;
    let twos = minus_one.trailing_zeros().unwrap_or(0);
    [2u8, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37].into_iter().all(|base| {
        let start = BigUint::from(base).modpow(&(&minus_one >> twos), number);
        let mut squares =
            std::iter::successors(Some(start.clone()), |x| Some(x * x % number)).take(twos as _);
        start == BigUint::from(1u8) || squares.any(|x| x == minus_one)
    })
}
