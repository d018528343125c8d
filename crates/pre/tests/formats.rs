//! The stored bytes: that they round-trip, and that nothing else is taken for them.

use std::fmt::Debug;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{Ciphertext, Demand, Encoding, Error, Mode, Params, PublicKey, ReKey, Scheme, bgv, tally};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Checks the round trip, and each way of damaging the frame. `reread` decodes and encodes again.
#[track_caller]
fn check_bytes(bytes: &[u8], reread: impl Fn(&[u8]) -> Result<Vec<u8>, Error>) {
    assert!(reread(bytes).unwrap() == bytes);
    let error = |bytes: &[u8]| reread(bytes).err().unwrap();
    for len in (0..42).chain([bytes.len() / 2, bytes.len() - 1]) {
        assert!(matches!(error(&bytes[..len]), Error::Malformed(_)), "cut to {len}");
    }
    assert!(matches!(error(&[bytes, &[0]].concat()), Error::Malformed(_)));
    assert_eq!(error(&patched(bytes, 0, &[2])), Error::UnsupportedVersion(2));
    assert!(matches!(error(&patched(bytes, 1, &[bytes[1] % 5 + 1])), Error::WrongKind { .. }));
    assert_eq!(error(&patched(bytes, 2, &[!bytes[2]])), Error::ParamsMismatch);
}

fn check_frame<T: Encoding<Params> + Debug>(params: &Params, object: &T) -> Vec<u8> {
    let bytes = object.to_bytes().as_ref().to_vec();
    check_bytes(&bytes, |bytes| Ok(T::from_bytes(params, bytes)?.to_bytes().as_ref().to_vec()));
    assert_eq!(T::from_bytes(&Params::default_capsule(), &bytes).unwrap_err(), Error::ParamsMismatch);
    bytes
}

/// For the objects that have no trait in common.
macro_rules! check_object {
    ($params:expr, $type:ty, $object:expr) => {
        check_bytes(&$object.to_bytes(), |bytes| Ok(<$type>::from_bytes($params, bytes)?.to_bytes().to_vec()))
    };
}

fn patched(bytes: &[u8], index: usize, patch: &[u8]) -> Vec<u8> {
    [&bytes[..index], patch, &bytes[index + patch.len()..]].concat()
}

/// Changes each byte of a stored set in several ways. `accept` must run what it accepts, and say if it did.
fn alter(original: &[u8], mut accept: impl FnMut(&[u8]) -> bool) {
    assert!((0..original.len()).all(|len| !accept(&original[..len])));
    let (rng, mut accepted) = (&mut StdRng::seed_from_u64(2), 0);
    for (index, &old) in original.iter().enumerate() {
        let changes = [0, 1, 255, old.wrapping_add(1), old.wrapping_sub(1), rng.random()];
        let altered = changes.into_iter().filter(|&byte| byte != old);
        accepted += altered.filter(|&byte| accept(&patched(original, index, &[byte]))).count();
    }
    assert!((10..4 * original.len()).contains(&accepted), "{accepted} accepted");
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

#[test]
fn homomorphic_objects_round_trip_and_damage_is_a_typed_error() {
    let rng = &mut StdRng::seed_from_u64(3);
    let params = &bgv::Params::generate(&bgv::Demand::default()).unwrap();
    let secret = bgv::SecretKey::generate(params, rng);
    let (public, rotation) = (secret.public_key(), secret.rotation_key(bgv::Rotation::Left(3), rng));
    let ciphertext = public.encrypt(&[1, 2], rng).unwrap().switch_modulus(2).unwrap();
    check_object!(params, bgv::SecretKey, secret);
    check_object!(params, bgv::PublicKey, public);
    check_object!(params, bgv::ReKey, secret.rekey(&public, rng).unwrap());
    check_object!(params, bgv::RelinKey, secret.relinearisation_key(rng));
    check_object!(params, bgv::RotationKey, rotation);
    check_object!(params, bgv::Ciphertext, ciphertext);

    let bytes = ciphertext.to_bytes();
    let levels = [0, 1, 3, 255].map(|level| patched(&bytes, 10, &[level]));
    let factors = [0, 65537u32].map(|factor| patched(&bytes, 11, &factor.to_le_bytes()));
    let estimates = [0.0, -30.0, 1e20, f64::INFINITY, f64::NAN].map(f64::to_le_bytes);
    let estimates = estimates.iter().flat_map(|value| [15, 23].map(|index| patched(&bytes, index, value)));
    let unreduced = patched(&bytes, 31, &[255; 4]);
    for bytes in levels.into_iter().chain(factors).chain(estimates).chain([unreduced]) {
        assert!(matches!(bgv::Ciphertext::from_bytes(params, &bytes), Err(Error::Malformed(_))));
    }
    let bytes = rotation.to_bytes();
    for power in [0, 4, 2 * params.degree() as u32 + 1] {
        let bytes = patched(&bytes, bytes.len() - 4, &power.to_le_bytes());
        assert!(matches!(bgv::RotationKey::from_bytes(params, &bytes), Err(Error::Malformed(_))));
    }
    assert!(matches!(tally::Params::from_bytes(&params.to_bytes()), Err(Error::WrongKind { .. })));
}

#[test]
fn readings_sums_and_deliveries_refuse_damage() {
    let rng = &mut StdRng::seed_from_u64(4);
    for (products, degree) in [(vec![], 4096), (vec![(0, 0)], 8192)] {
        let mut demand = tally::Demand::default();
        demand.products = products;
        let params = &tally::Params::generate(&demand).unwrap();
        let secret = tally::SecretKey::generate(params, rng);
        let (public, relin) = (secret.public_key(), secret.relinearisation_key(rng));
        let (reading, mut sum) = (public.encrypt(&[5], rng).unwrap(), tally::Sum::new(params));
        check_bytes(&reading, |bytes| tally::Sum::new(params).add_reading(bytes).map(|()| bytes.to_vec()));
        assert!(matches!(sum.add_reading(&patched(&reading, 10, &[255; 4])), Err(Error::Malformed(_))));
        sum.add_reading(&reading).unwrap();
        check_object!(params, tally::Sum, sum);
        for (index, patch) in [(10, &[1][..]), (11, &(params.readings_max() + 1).to_le_bytes())] {
            let bytes = patched(&sum.to_bytes(), index, patch);
            assert!(matches!(tally::Sum::from_bytes(params, &bytes), Err(Error::Malformed(_))));
        }

        let (rekey, keep) = (secret.rekey(&public, rng).unwrap(), vec![true; 1 + demand.products.len()]);
        let delivered =
            public.prepare(&sum, relin.as_ref(), &[1; 32]).unwrap().deliver(&rekey, &keep).unwrap();
        check_bytes(&delivered, |bytes| secret.decrypt(bytes).map(|_| bytes.to_vec()));
        // An output that does not exist, and a value in the padding that brings c0 to 32 coefficients.
        let c0_bytes = (delivered.len() - 11) * 32 / (32 + degree);
        for (index, byte) in [(10, 0x81), (10 + c0_bytes, 1)] {
            assert!(matches!(secret.decrypt(&patched(&delivered, index, &[byte])), Err(Error::Malformed(_))));
        }
    }
}

/// Whatever is accepted must be canonical, and must run without a panic, even if it cannot decrypt.
#[test]
fn altered_parameter_sets_are_refused_or_usable() {
    let rng = &mut StdRng::seed_from_u64(2);
    for (mode, hops) in
        [(Mode::Cpa, 2), (Mode::FixedNoise, 2), (Mode::Flooding, 2), (Mode::DivideAndRound, 1)]
    {
        let mut demand = Demand::default();
        (demand.mode, demand.hops) = (mode, hops);
        alter(&Params::generate(&demand).unwrap().to_bytes(), |bytes| {
            let Ok(params) = Params::from_bytes(bytes) else { return false };
            assert_eq!(params.to_bytes(), bytes);
            assert!(params.to_string().starts_with("hra-") && params.log2_failure() <= 0.0);
            let (secret, public) = params.generate_keys(rng);
            let rekey = secret.rekey(&public, rng).unwrap();
            let mut ciphertext = public.encapsulate(&[7; 32], rng).unwrap();
            for _ in 0..params.hops().min(2) {
                ciphertext = params.reencrypt(&public, &rekey, &ciphertext, rng).unwrap();
            }
            let opened = *secret.decapsulate(&ciphertext).unwrap() == [7; 32];
            assert!(opened || params.log2_failure() > -20.0, "{params} from {}", hex(bytes));
            true
        });
    }
}

#[test]
fn an_altered_bgv_set_is_refused_overflows_or_computes_rightly() {
    let rng = &mut StdRng::seed_from_u64(5);
    alter(&bgv::Params::generate(&bgv::Demand::default()).unwrap().to_bytes(), |bytes| {
        let Ok(params) = bgv::Params::from_bytes(bytes) else { return false };
        let secret = bgv::SecretKey::generate(&params, rng);
        let (public, relin) = (secret.public_key(), secret.relinearisation_key(rng));
        let left = secret.rotation_key(bgv::Rotation::Left(1), rng);
        let rekey = secret.rekey(&public, rng).unwrap();
        let result = public.encrypt(&[2, 3], rng).and_then(|x| {
            public.prepare(&x.multiply(&x.rotate(&left)?, &relin)?, &[1; 32])?.reencrypt(&rekey)
        });
        match result {
            Ok(result) => assert_eq!(secret.decrypt(&result).unwrap()[..2], [6, 0], "{}", hex(bytes)),
            Err(error) => assert_eq!(error, Error::NoiseOverflow),
        }
        true
    });
}

#[test]
fn an_altered_tally_set_is_refused_overflows_or_sums_rightly() {
    let (mut demand, rng) = (tally::Demand::default(), &mut StdRng::seed_from_u64(6));
    (demand.entries, demand.products, demand.total_bits) = (2, vec![(0, 1)], 20);
    alter(&tally::Params::generate(&demand).unwrap().to_bytes(), |bytes| {
        let Ok(params) = tally::Params::from_bytes(bytes) else { return false };
        let secret = tally::SecretKey::generate(&params, rng);
        let (public, relin) = (secret.public_key(), secret.relinearisation_key(rng));
        let mut sum = tally::Sum::new(&params);
        sum.add_reading(&public.encrypt(&vec![1; params.entries()], rng).unwrap()).unwrap();
        let (rekey, outputs) =
            (secret.rekey(&public, rng).unwrap(), params.entries() + params.products().len());
        let prepared = public.prepare(&sum, relin.as_ref(), &[1; 32]);
        match prepared.and_then(|prepared| prepared.deliver(&rekey, &vec![true; outputs])) {
            Ok(delivered) => assert_eq!(*secret.decrypt(&delivered).unwrap(), vec![Some(1); outputs]),
            Err(error) => assert_eq!(error, Error::NoiseOverflow),
        }
        true
    });
}
