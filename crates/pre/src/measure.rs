//! Reading noise exactly, for the tests that compare it with a model.

use veilbus_ring::{Coeff, Poly};

use crate::leveled::{Chain, Flooding, Hop, Secret, SwitchKey};

/// Garner's algorithm with centred digits, for values that fit.
pub(crate) fn integers(x: &Poly<Coeff>) -> Vec<i128> {
    let mut values = vec![0i128; x.ring().degree()];
    let mut product = Some(1i128);
    for limb in 0..x.ring().limbs() {
        let modulus = x.ring().modulus(limb);
        let q = i128::from(modulus.value());
        let inverse = modulus.invert(modulus.product(x.ring().primes().take(limb)));
        for (value, &residue) in values.iter_mut().zip(x.limb(limb)) {
            let digit = i128::from(modulus.mul((i128::from(residue) - *value).rem_euclid(q) as u32, inverse));
            if digit != 0 {
                *value += product.expect("the noise fits in 127 bits")
                    * if digit > q / 2 { digit - q } else { digit };
            }
        }
        product = product.and_then(|product| product.checked_mul(q));
    }
    values
}

pub(crate) fn root_mean_square(values: &[i128]) -> f64 {
    (values.iter().map(|&x| (x as f64).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
}

/// The noise in a phase whose message is a multiple of `Q/t`.
pub(crate) fn noise_of(mut phase: Poly<Coeff>, t: u64) -> Vec<i128> {
    phase.scale(|modulus| modulus.reduce(t));
    integers(&phase).iter().map(|scaled| (scaled + i128::from(t / 2)).div_euclid(t.into())).collect()
}

/// Checks that a hop's flood is as wide as Theorem 3 of Cohen et al. asks for the noise that is really under
/// it, and gives the base-2 logarithm of its measured deviation.
pub(crate) fn check_flood(
    chain: &Chain,
    (hop, positions): (&Hop, &[usize]),
    rekey: &SwitchKey,
    target: &Secret,
    t: u64,
    flooding: Flooding,
) -> f64 {
    let switched = hop.switch(chain, rekey, positions);
    let level = switched.c0.ring().limbs();
    let (before, mut flood) = (switched.lower(chain, level), hop.finish(chain, rekey, positions, level).c0);
    flood -= &before.c0;
    let count = positions.len();
    let deviation = root_mean_square(&integers(&flood)[..count]);
    let norm =
        (count as f64).sqrt() * root_mean_square(&noise_of(target.phase(before, positions), t)[..count]);
    let needed = (12.0 * flooding.budget as f64 * 2f64.powi(flooding.statistical_bits as i32)).sqrt() * norm;
    // The bound on each coefficient is about 16 deviations, and the width is rounded up to a power of two.
    assert!((10.0..1000.0).contains(&(deviation / needed)), "{deviation:e} for {needed:e}");
    deviation.log2()
}
