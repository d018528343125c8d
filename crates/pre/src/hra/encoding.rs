//! Placing a message in the top of each coefficient, and reading it back.

use veilbus_ring::{Coeff, Poly, Small, Words};

use crate::Plaintext;

/// Adds `⌊Q·m / p⌉` to each coefficient of `c0`.
pub(super) fn add_message(c0: &mut Poly<Coeff>, message: &Plaintext) {
    let (p, ring) = (message.modulus(), c0.ring());
    let q_mod_p = ring.primes().fold(1, |product, q| product * (q % p) % p);
    let reciprocal = u64::MAX / u64::from(p) + 1;
    // Lemire, Kaser and Kurz, "Faster Remainder by Direct Computation": `x % p` without a division.
    let remainder = |x: u32| ((u128::from(reciprocal.wrapping_mul(x.into())) * u128::from(p)) >> 64) as i32;
    // `Q·m + offset` is the nearest multiple of p, so modulo a prime of Q its quotient is `offset / p`.
    let offsets = Small::from_fn(ring.degree(), p, |i| {
        let m = message.coefficients().get(i).copied().unwrap_or(0);
        (p / 2) as i32 - remainder(q_mod_p * m + p / 2)
    });
    c0.add_scaled(&Poly::from_small(ring, &offsets), |modulus| modulus.invert(p));
}

/// Rounds each phase, a 32-bit fraction of the modulus, to the nearest multiple of `1 / p`.
pub(super) fn decode(mut phases: Words, p: u32) -> Plaintext {
    let half_step = (1 << 31) / p;
    for phase in phases.iter_mut() {
        *phase = ((u64::from(phase.wrapping_add(half_step)) * u64::from(p)) >> 32) as u32;
    }
    Plaintext::from_reduced(p, phases)
}

#[cfg(test)]
mod tests {
    use veilbus_ring::{Ring, Rounder};

    use super::*;

    #[test]
    fn messages_sit_at_the_nearest_integer_to_their_fraction_of_q() {
        let ring = Ring::new(256, &[1_073_668_097, 1_073_651_713]).unwrap();
        let q: u128 = ring.primes().map(u128::from).product();
        for p in [2, 3, 256, 1000, 65535, 65536] {
            let values: Vec<u32> = (0..256).map(|i| i * (p - 1) / 255).collect();
            let message = Plaintext::new(p, &values).unwrap();
            let mut c0 = Poly::zero(&ring);
            add_message(&mut c0, &message);
            let nearest = |m: u32| ((2 * q * u128::from(m) + u128::from(p)) / u128::from(2 * p)) as u64;
            assert_eq!(c0, Poly::from_fn(&ring, |_, i| nearest(values[i])), "p = {p}");
            assert_eq!(decode(Rounder::new(&ring).round(&c0, 32), p), message);
        }
    }
}
