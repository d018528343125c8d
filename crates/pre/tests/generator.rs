//! The sets that the generator makes, and the demands that it refuses.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{Demand, Error, KeySwitching, Mode, Params, Published, Scheme, Security};

fn generate(change: impl FnOnce(&mut Demand)) -> Result<Params, Error> {
    let mut demand = Demand::default();
    change(&mut demand);
    Params::generate(&demand)
}

fn modulus_bits(params: &Params) -> u32 {
    params.primes().iter().chain(params.special_primes()).map(|&q| f64::from(q).log2()).sum::<f64>().ceil()
        as u32
}

#[test]
fn the_default_demand_gives_the_default_capsule() {
    let params = generate(|_| ()).unwrap();
    assert_eq!(params, Params::default_capsule());
    assert_eq!(params.to_string(), "hra-flood-128-h1-n4096");
    assert_eq!((params.delivery_budget(), params.statistical_bits()), (Some(1 << 18), Some(48)));
    assert!((-136.0..-135.0).contains(&params.log2_failure()));
}

#[test]
fn generated_sets_meet_their_demands_and_decrypt() {
    let rng = &mut StdRng::seed_from_u64(1);
    for security in [128, 192, 256].map(|bits| Security::from_bits(bits).unwrap()) {
        for mode in [Mode::Cpa, Mode::FixedNoise, Mode::Flooding, Mode::DivideAndRound] {
            for (hops, p, payload_bits) in [(1, 2, 256), (3, 2, 1), (2, 1000, 20_000)] {
                let params = generate(|demand| {
                    (demand.security, demand.mode, demand.hops) = (security, mode, hops);
                    (demand.plaintext_modulus, demand.payload_bits) = (p, payload_bits);
                });
                let params = Params::from_bytes(&params.unwrap().to_bytes()).unwrap();
                assert!(params.security() >= Some(security) && params.log2_failure() < -128.0, "{params}");
                assert_eq!((params.mode(), params.hops(), params.plaintext_modulus()), (mode, hops, p));
                assert!(params.plaintext_len() * p.ilog2() as usize >= payload_bits);
                assert_eq!(params.is_fit_for_topics(), mode != Mode::DivideAndRound, "{params}");
                assert_eq!(params.delivery_budget().is_some(), mode == Mode::Flooding);

                let ((secret, public), key) = (params.generate_keys(rng), rng.random());
                let (next_secret, next_public) = params.generate_keys(rng);
                let prepared = public.prepare(&public.encapsulate(&key, rng).unwrap(), &[0; 32]).unwrap();
                let delivered = prepared.deliver(&secret.rekey(&next_public, rng).unwrap()).unwrap();
                assert_eq!(*next_secret.decapsulate(&delivered).unwrap(), key, "{params}");
            }
        }
    }
}

#[test]
fn more_statistical_security_or_more_deliveries_cost_modulus() {
    let default = Params::default_capsule().primes().len();
    assert!(generate(|demand| demand.statistical_bits = 80).unwrap().primes().len() > default);
    assert!(generate(|demand| demand.delivery_budget = 1 << 50).unwrap().primes().len() > default);
    let careless = generate(|demand| demand.statistical_bits = 20).unwrap();
    assert!(!careless.is_fit_for_topics() && careless.to_string().contains("weak"));
}

#[test]
fn a_refusal_names_the_demand() {
    let blamed = |change: fn(&mut Demand)| match generate(change) {
        Err(Error::Unsatisfiable { demand, .. }) => demand,
        other => panic!("not refused: {other:?}"),
    };
    assert_eq!(blamed(|demand| demand.hops = 0), "hops");
    assert_eq!(blamed(|demand| demand.hops = u32::MAX), "hops");
    assert_eq!(blamed(|demand| demand.payload_bits = 32_769), "payload_bits");
    assert_eq!(blamed(|demand| demand.payload_bits = usize::MAX), "payload_bits");
    assert_eq!(blamed(|demand| demand.plaintext_modulus = 65_537), "plaintext_modulus");
    assert_eq!(blamed(|demand| demand.plaintext_modulus = 0), "plaintext_modulus");
    assert_eq!(blamed(|demand| demand.statistical_bits = 129), "statistical_bits");
    assert_eq!(blamed(|demand| demand.delivery_budget = 0), "delivery_budget");
    assert_eq!(blamed(|demand| demand.key_switching = Some(KeySwitching::Bv { window: 0 })), "key_switching");
    let huge_key = |demand: &mut Demand| {
        (demand.hops, demand.key_switching) = (13, Some(KeySwitching::Bv { window: 1 }))
    };
    assert_eq!(blamed(huge_key), "key_switching");
}

#[test]
fn the_number_of_hops_that_a_refusal_offers_is_the_most_possible() {
    let with_hops = |hops| generate(|demand| (demand.security, demand.hops) = (Security::Bits256, hops));
    assert!(
        with_hops(100)
            .unwrap_err()
            .to_string()
            .ends_with("at most 10 fit in the largest ring at 256-bit security")
    );
    assert!((1..=10).all(|hops| with_hops(hops).is_ok()) && with_hops(11).is_err());
}

#[test]
fn published_sets_have_the_published_rings_and_are_named_weak() {
    let expansion = |mode, plaintext_modulus| Published::Expansion { mode, plaintext_modulus };
    for (set, name, bits) in [
        (Published::BoundedHra, "hra-fixed-weak-h1000000-n2048", 54),
        (Published::HraSecure, "hra-flood-weak-h7-n16384", 438),
        (expansion(Mode::Cpa, 256), "hra-cpa-weak-h1-n1024", 27),
        (expansion(Mode::Cpa, 65536), "hra-cpa-weak-h1-n2048", 54),
        (expansion(Mode::FixedNoise, 16), "hra-fixed-weak-h1-n2048", 54),
        (expansion(Mode::Flooding, 65536), "hra-flood-weak-h1-n4096", 109),
        (Published::OpenFhe { mode: Mode::Cpa, hops: 1, window: 9 }, "hra-cpa-weak-h1-n1024", 27),
    ] {
        let params = Params::published(set).unwrap();
        assert_eq!((params.to_string().as_str(), modulus_bits(&params)), (name, bits));
        assert!(!params.is_fit_for_topics() && params.log2_failure() < -40.0, "{set:?}");
    }
    let overflowing = Published::OpenFhe { mode: Mode::Flooding, hops: 1, window: 9 };
    assert!(matches!(Params::published(overflowing), Err(Error::InvalidParams(_))));
    assert!(Params::published(expansion(Mode::Cpa, 0)).is_err());
}
