//! The stored bytes: that they round-trip, and that nothing else is taken for them.

use std::fmt::Debug;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{Ciphertext, Demand, Encoding, Error, Mode, Params, PublicKey, ReKey, Scheme};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Checks the round trip, and each way of damaging the frame.
fn check_frame<T: Encoding<Params> + Debug>(params: &Params, object: &T) -> Vec<u8> {
    let bytes = object.to_bytes().as_ref().to_vec();
    assert_eq!(T::from_bytes(params, &bytes).unwrap().to_bytes().as_ref(), bytes);
    let error = |bytes: &[u8]| T::from_bytes(params, bytes).unwrap_err();
    let with = |index: usize, byte| [&bytes[..index], &[byte], &bytes[index + 1..]].concat();
    for len in (0..42).chain([bytes.len() / 2, bytes.len() - 1]) {
        assert!(matches!(error(&bytes[..len]), Error::Malformed(_)), "{object:?} cut to {len}");
    }
    assert!(matches!(error(&[&bytes[..], &[0]].concat()), Error::Malformed(_)));
    assert_eq!(error(&with(0, 2)), Error::UnsupportedVersion(2));
    assert!(matches!(error(&with(1, bytes[1] % 5 + 1)), Error::WrongKind { .. }));
    assert_eq!(T::from_bytes(&Params::default_capsule(), &bytes).unwrap_err(), Error::ParamsMismatch);
    bytes
}

#[test]
fn objects_round_trip_at_their_stated_sizes_and_damage_is_a_typed_error() {
    let (mut demand, rng) = (Demand::default(), &mut StdRng::seed_from_u64(1));
    demand.hops = 2;
    let params = Params::generate(&demand).unwrap();
    let (secret, public) = params.generate_keys(rng);
    let rekey = secret.rekey(&public, rng).unwrap();
    let fresh = public.encapsulate(&[7; 32], rng).unwrap();
    let forwarded = params.reencrypt(&public, &rekey, &fresh, rng).unwrap();
    let delivered = params.reencrypt(&public, &rekey, &forwarded, rng).unwrap();

    let sizes = params.sizes();
    assert_eq!(check_frame(&params, &secret).len(), 42);
    assert_eq!(check_frame(&params, &public).len(), sizes.public_key);
    assert_eq!(check_frame(&params, &rekey).len(), sizes.rekey);
    assert_eq!(check_frame(&params, &fresh).len(), sizes.fresh);
    assert!(check_frame(&params, &forwarded).len() < sizes.fresh);
    assert_eq!(check_frame(&params, &delivered).len(), sizes.delivered);

    let unreduced = |mut bytes: Vec<u8>| {
        bytes.iter_mut().rev().take(4).for_each(|byte| *byte = 0xFF);
        bytes
    };
    let refused = Some(Error::Malformed("a coefficient is not below its modulus"));
    assert_eq!(PublicKey::from_bytes(&params, &unreduced(public.to_bytes())).err(), refused);
    assert_eq!(ReKey::from_bytes(&params, &unreduced(rekey.to_bytes())).err(), refused);
    assert_eq!(Ciphertext::from_bytes(&params, &unreduced(fresh.to_bytes())).err(), refused);
    for hops_left in [0, 2, 3, 255] {
        let mut bytes = forwarded.to_bytes();
        bytes[10] = hops_left;
        assert!(matches!(Ciphertext::from_bytes(&params, &bytes), Err(Error::Malformed(_))));
    }
}

/// Whatever is accepted must be canonical, and must run without a panic, even if it cannot decrypt.
#[test]
fn altered_parameter_sets_are_refused_or_usable() {
    let rng = &mut StdRng::seed_from_u64(2);
    let (mut accepted, mut refused) = (0, 0);
    for (mode, hops) in
        [(Mode::Cpa, 2), (Mode::FixedNoise, 2), (Mode::Flooding, 2), (Mode::DivideAndRound, 1)]
    {
        let mut demand = Demand::default();
        (demand.mode, demand.hops) = (mode, hops);
        let original = Params::generate(&demand).unwrap().to_bytes();
        assert!((0..original.len()).all(|len| Params::from_bytes(&original[..len]).is_err()));
        for (index, &old) in original.iter().enumerate() {
            for byte in [0, 1, 255, old.wrapping_add(1), old.wrapping_sub(1), rng.random()] {
                let bytes = [&original[..index], &[byte], &original[index + 1..]].concat();
                let Ok(params) = Params::from_bytes(&bytes) else {
                    refused += 1;
                    continue;
                };
                accepted += 1;
                assert_eq!(params.to_bytes(), bytes);
                assert!(params.to_string().starts_with("hra-") && params.log2_failure() <= 0.0);
                let (secret, public) = params.generate_keys(rng);
                let rekey = secret.rekey(&public, rng).unwrap();
                let mut ciphertext = public.encapsulate(&[7; 32], rng).unwrap();
                for _ in 0..params.hops().min(2) {
                    ciphertext = params.reencrypt(&public, &rekey, &ciphertext, rng).unwrap();
                }
                let opened = *secret.decapsulate(&ciphertext).unwrap() == [7; 32];
                assert!(opened || params.log2_failure() > -20.0, "{params} from {}", hex(&bytes));
            }
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}
