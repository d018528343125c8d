//! The search for the smallest ring and chain that meet a demand, and then the fastest keys.

use std::collections::BTreeMap;

use veilbus_ring::Ring;

use super::{Demand, estimate::Estimate, spec::Spec};
use crate::leveled::{Basis, Gadget, Noise, PrimePool};

pub(super) fn smallest(demand: &Demand) -> Option<Spec> {
    let mut pools = PrimePool::all(demand.security).filter(|pool| demand.suits(pool.degree()));
    let quietest = pools.find_map(|mut pool| {
        pool.exclude(demand.plaintext_modulus);
        let mut bases = (1..Ring::LIMBS_MAX / 2).flat_map(|count| pool.uniform_bases(count));
        bases.find_map(|basis| quietest(demand, &pool, basis))
    });
    quietest.map(|spec| trim(demand, spec))
}

/// The set for ciphertexts modulo `basis` whose keys add the least noise, if it meets the demand.
fn quietest(demand: &Demand, pool: &PrimePool, mut basis: Basis) -> Option<Spec> {
    let level = basis.primes.len();
    pool.extend(&mut basis, level + 1, demand.security);
    let gadget = Gadget { level, digit_primes: 1, special_primes: basis.primes.len() - level };
    let spec = Spec {
        plaintext_modulus: demand.plaintext_modulus,
        flooding: demand.flooding(),
        basis,
        relin: gadget,
        rotation: gadget,
        rekey: gadget,
    };
    (gadget.special_primes > 0 && meets(demand, &spec)).then_some(spec)
}

/// Spends the spare room for noise on faster keys, the most used first.
fn trim(demand: &Demand, mut spec: Spec) -> Spec {
    let mut gadgets: Vec<Gadget> = spec.relin.alternatives().collect();
    // The transforms in a switch: those of the digits, and those of both halves to divide them by P.
    gadgets.sort_by_key(|gadget| gadget.cost() + 2 * gadget.key_level() * gadget.special_primes.min(1));
    let keys: [fn(&mut Spec) -> &mut Gadget; 3] =
        [|spec| &mut spec.relin, |spec| &mut spec.rotation, |spec| &mut spec.rekey];
    for key in keys {
        // The quietest gadget is one of them, so the loop ends on one that meets the demand.
        for &gadget in &gadgets {
            *key(&mut spec) = gadget;
            if meets(demand, &spec) {
                break;
            }
        }
    }
    let levels = spec.gadgets().map(Gadget::key_level);
    spec.basis.primes.truncate(levels.into_iter().fold(spec.fresh_level() + 1, usize::max));
    spec
}

/// Whether the demand's multiplications and hops decrypt in every order.
fn meets(demand: &Demand, spec: &Spec) -> bool {
    let sum = |term: Estimate| term.rotated(spec).scaled(f64::from(demand.additions) + 1.0).checked(spec);
    // For each number of hops, what the multiplications so far can lead to.
    let mut reached = vec![Vec::<Estimate>::new(); demand.hops as usize + 1];
    for depth in 0..=demand.depth {
        for hops in 0..reached.len() {
            let fresh = (depth == 0 && hops == 0).then(|| Ok(Estimate::fresh(spec)));
            let multiplied = reached[hops].iter().map(|&input| Ok(input.times(spec, input)));
            let before_hop = hops.checked_sub(1).map_or(&[][..], |fewer| &reached[fewer]);
            let hopped = before_hop.iter().map(|input| input.hop(spec).map(|plan| plan.output));
            let sums = fresh.into_iter().chain(multiplied).chain(hopped).map(|term| term.and_then(sum));
            let Ok(sums) = sums.collect() else { return false };
            reached[hops] = worst_at_each_level(sums);
        }
    }
    true
}

fn worst_at_each_level(estimates: Vec<Estimate>) -> Vec<Estimate> {
    let mut worst = BTreeMap::<usize, Noise>::new();
    for Estimate { level, noise } in estimates {
        let known = worst.entry(level).or_insert(noise);
        *known = Noise { deviation: known.deviation.max(noise.deviation), peak: known.peak.max(noise.peak) };
    }
    worst.into_iter().map(|(level, noise)| Estimate { level, noise }).collect()
}
