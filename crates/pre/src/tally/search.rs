//! The search for the set with the smallest reading, and then the smallest keys and delivery.

use super::{Demand, spec::Spec};
use crate::leveled::{Basis, Gadget, Hop, PrimePool, Sparse};

/// More special primes would lengthen the public key for little gain.
const EXTRA_PRIMES_MAX: usize = 4;

pub(super) fn smallest(demand: &Demand) -> Option<Spec> {
    let shape = demand.shape();
    let carried = shape.carried_bits();
    let mut widths: Vec<u32> = (1..=carried).map(|digits| carried.div_ceil(digits)).collect();
    widths.dedup();
    widths.truncate(if shape.multiplies() { 1 } else { usize::MAX });

    // A larger ring never gives a smaller reading.
    PrimePool::all(demand.security).find_map(|pool| {
        let fitting = widths.iter().filter(|&&digit_bits| shape.layout(digit_bits).span <= pool.degree());
        let narrowest = fitting.filter_map(|&digit_bits| {
            let least = digit_bits + demand.hops * demand.statistical_bits / 2;
            (least..=demand.security.modulus_bits_max(pool.degree()))
                .find_map(|bits| quietest(demand, &pool, pool.basis(bits)?, digit_bits))
        });
        narrowest
            .min_by_key(|spec| Sparse::packed_bytes(&spec.basis, spec.fresh_level(), spec.kept()))
            .map(trim)
    })
}

/// The set for readings modulo `basis` whose keys add the least noise, if it decrypts.
fn quietest(demand: &Demand, pool: &PrimePool, mut basis: Basis, digit_bits: u32) -> Option<Spec> {
    let fresh = basis.primes.len();
    pool.extend(&mut basis, EXTRA_PRIMES_MAX, demand.security);
    let primes = basis.primes.len();
    let gadget = |level| Gadget { level, digit_primes: 1, special_primes: primes - level };
    let mut spec = Spec {
        shape: demand.shape(),
        flooding: demand.flooding(),
        basis,
        digit_bits,
        relin: Gadget { special_primes: 0, ..gadget(fresh) },
        rekey: gadget(fresh),
        hop_levels: Vec::new(),
        delivered_level: 0,
    };
    let mut level = Hop::best_level(&spec.basis, gadget, fresh, spec.summed(demand.readings_max));
    (spec.rekey, spec.hop_levels) = (gadget(level), vec![level]);
    for done in 1..demand.hops as usize {
        let input = spec.flooded(demand.readings_max, done - 1).ok()?;
        level = Hop::best_level(&spec.basis, |_| spec.rekey, level, input);
        spec.hop_levels.push(level);
    }
    spec.delivered_level = level;
    spec.decrypts().then_some(spec)
}

/// Spends the spare room for noise on a smaller delivery and smaller keys.
fn trim(spec: Spec) -> Spec {
    let deliveries =
        (1..spec.delivered_level).map(|delivered_level| Spec { delivered_level, ..spec.clone() });
    let spec = first_that_decrypts(deliveries).unwrap_or(spec);

    let mut rekeys: Vec<Gadget> = spec.rekey.alternatives().collect();
    rekeys.sort_by_key(|gadget| gadget.cost());
    let spec =
        first_that_decrypts(rekeys.into_iter().map(|rekey| Spec { rekey, ..spec.clone() })).unwrap_or(spec);

    let mut relins: Vec<Gadget> = spec.relin.alternatives().collect();
    relins.sort_by_key(|gadget| gadget.cost());
    let mut spec =
        first_that_decrypts(relins.into_iter().map(|relin| Spec { relin, ..spec.clone() })).unwrap_or(spec);
    spec.basis.primes.truncate(spec.fresh_level().max(spec.rekey.key_level()));
    spec
}

fn first_that_decrypts(mut specs: impl Iterator<Item = Spec>) -> Option<Spec> {
    specs.find(Spec::decrypts)
}
