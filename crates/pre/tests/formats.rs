//! The stored bytes: that they never change, and that nothing else is taken for them.

use std::{convert::Infallible, fmt::Debug};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_core::{TryCryptoRng, TryRng};
use veilbus_pre::{Ciphertext, Demand, Encoding, Error, Mode, Params, PublicKey, ReKey, Scheme, SecretKey};

/// Gives one byte over and over, so that the test chooses the seed that an operation draws.
struct Repeat(u8);

impl TryRng for Repeat {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes([self.0; 4]))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes([self.0; 8]))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill(self.0);
        Ok(())
    }
}

impl TryCryptoRng for Repeat {}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The answers come from a separate big-integer implementation of the rules in `docs/lattice.md`.
#[test]
fn seeds_give_the_same_keys_and_ciphertexts_for_ever() {
    let digest = |bytes: Vec<u8>| hex(&blake3::hash(&bytes).as_bytes()[..16]);
    let params = Params::default_capsule();
    assert_eq!(
        hex(&params.to_bytes()),
        "010101020c080101060a30000004000000000002000000010000000201e0fe3f01a0fe3f010140ff3f013500"
    );

    let [source, target] = [1, 2].map(|byte| SecretKey::from_seed(&params, &[byte; 32]));
    let (public, key) = (source.public_key(), std::array::from_fn(|i| i as u8));
    let fresh = public.encapsulate(&key, &mut Repeat(3)).unwrap();
    let rekey = source.rekey(&target.public_key(), &mut Repeat(4)).unwrap();
    let delivered = public.prepare(&fresh, &[5; 32]).unwrap().deliver(&rekey).unwrap();
    assert_eq!(digest(public.to_bytes()), "936fa24d7346b9a8552581eabacffa29");
    assert_eq!(digest(fresh.to_bytes()), "7fe2d98c0941cfd07e4fa625e720d694");
    assert_eq!(digest(rekey.to_bytes()), "f6b6eb9028322b5e53d4feab878e2c8a");
    assert_eq!(digest(delivered.to_bytes()), "71e105ce15aee8ef5e91e362230928c0");
    assert_eq!(*target.decapsulate(&delivered).unwrap(), key);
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
