//! Messages survive every hop that a set promises, and nothing else is let through.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{
    Error, Plaintext, Scheme,
    classic::{Params, SecretKey, Variant},
};

use crate::{VARIANTS, cells, generate, random_plaintext};

/// Passes a random plaintext along a chain of new keys, decrypting at each, and then tries one hop more.
fn travel(params: &Params, rng: &mut StdRng) {
    let message = random_plaintext(params, rng);
    let mut holder = params.generate_keys(rng);
    let mut ciphertext = params.encrypt(&holder.1, &message, rng).unwrap();
    assert_eq!(params.decrypt(&holder.0, &ciphertext).as_ref(), Ok(&message), "{params}");
    for left in (0..params.hops()).rev() {
        let next = params.generate_keys(rng);
        let rekey = params.rekey_jointly(&holder.0, &next, rng).unwrap();
        ciphertext = params.reencrypt(&holder.1, &rekey, &ciphertext, rng).unwrap();
        assert_eq!(params.hops_left(&ciphertext), left);
        assert_eq!(params.decrypt(&next.0, &ciphertext).as_ref(), Ok(&message), "{params}, {left} left");
        assert_ne!(params.decrypt(&holder.0, &ciphertext).as_ref(), Ok(&message), "{params}, {left} left");
        if left == 0 {
            assert_eq!(params.reencrypt(&next.1, &rekey, &ciphertext, rng), Err(Error::NoHopsLeft));
        }
        holder = next;
    }
}

#[test]
fn keys_at_every_size_in_the_papers_tables_decrypt() {
    let rng = &mut StdRng::seed_from_u64(1);
    for cell in cells().iter().filter(|cell| cell.printed_bits.is_some()) {
        travel(&Params::generate(&cell.demand).unwrap(), rng);
    }
}

#[test]
fn bv_pre_with_public_key_rekeys_decrypts_for_the_same_demands() {
    let rng = &mut StdRng::seed_from_u64(2);
    for cell in cells().iter().filter(|cell| cell.demand.variant == Variant::BvPrePreprocess) {
        let demand = &cell.demand;
        travel(&generate(Variant::BvPre, demand.plaintext_modulus, demand.window, demand.hops), rng);
    }
}

#[test]
fn any_plaintext_modulus_and_window_decrypts() {
    let rng = &mut StdRng::seed_from_u64(3);
    // 12289 and 40961 are also primes that the transform takes.
    let moduli = [3, 10, 257, 12_289, 40_961, 65_521, 65_535];
    for variant in VARIANTS {
        for (window, p) in (1..=16).zip(moduli.into_iter().cycle()) {
            travel(&generate(variant, p, window, 1), rng);
        }
    }
}

#[test]
fn a_capsule_opens_for_its_holder_alone() {
    let rng = &mut StdRng::seed_from_u64(10);
    for (variant, p) in VARIANTS.into_iter().flat_map(|variant| [2, 1000, 65536].map(|p| (variant, p))) {
        let (params, key) = (generate(variant, p, 4, 1), rng.random());
        let (alice, bob) = (params.generate_keys(rng), params.generate_keys(rng));
        let rekey = params.rekey_jointly(&alice.0, &bob, rng).unwrap();
        let fresh = alice.1.encapsulate(&key, rng).unwrap();
        let delivered = params.reencrypt(&alice.1, &rekey, &fresh, rng).unwrap();
        let opens = |secret: &SecretKey| [&fresh, &delivered].map(|c| *secret.decapsulate(c).unwrap() == key);
        assert_eq!([opens(&alice.0), opens(&bob.0)], [[true, false], [false, true]], "{params}");
    }
}

#[test]
fn two_ntru_hops_carry_the_widest_plaintexts() {
    travel(&generate(Variant::NtruAbdPre, 65536, 16, 2), &mut StdRng::seed_from_u64(4));
}

#[test]
fn a_set_for_public_key_rekeys_also_takes_preprocessed_ones() {
    let (params, rng) = (generate(Variant::BvPre, 256, 4, 1), &mut StdRng::seed_from_u64(5));
    let (alice, bob) = (params.generate_keys(rng), params.generate_keys(rng));
    let rekey = params.rekey_preprocessed(&alice.0, params.preprocess(&bob.0, rng).unwrap()).unwrap();
    let fresh = params.encrypt(&alice.1, &Plaintext::from_bytes(256, b"short").unwrap(), rng).unwrap();
    let received = params.decrypt(&bob.0, &params.reencrypt(&alice.1, &rekey, &fresh, rng).unwrap());
    assert_eq!(*received.unwrap().to_bytes(), [&b"short"[..], &vec![0; params.degree() - 5]].concat());
}

#[test]
fn a_way_to_rekey_that_the_set_lacks_is_refused() {
    let rng = &mut StdRng::seed_from_u64(6);
    let params = generate(Variant::BvPrePreprocess, 2, 1, 1);
    let (secret, public) = params.generate_keys(rng);
    assert!(matches!(params.rekey(&secret, &public, rng), Err(Error::UnsupportedRekey(_))));
    for variant in [Variant::NtruAbdPre, Variant::Picador] {
        let params = generate(variant, 2, 1, 1);
        let secret = params.generate_keys(rng).0;
        assert!(matches!(params.preprocess(&secret, rng), Err(Error::UnsupportedRekey(_))));
    }
}

#[test]
fn plaintexts_that_do_not_fit_are_refused() {
    let (params, rng) = (generate(Variant::BvPre, 16, 4, 1), &mut StdRng::seed_from_u64(7));
    let public = params.generate_keys(rng).1;
    for plaintext in [Plaintext::new(17, &[1]), Plaintext::new(16, &vec![0; params.degree() + 1])] {
        assert!(matches!(params.encrypt(&public, &plaintext.unwrap(), rng), Err(Error::InvalidPlaintext(_))));
    }
}

#[test]
fn every_argument_is_checked_against_the_set() {
    let rng = &mut StdRng::seed_from_u64(8);
    // These differ only in their hops, so nothing but the check can tell their objects apart.
    let [ours, theirs] = [1, 2].map(|hops| generate(Variant::BvPre, 2, 1, hops));
    assert_eq!((ours.degree(), ours.primes()), (theirs.degree(), theirs.primes()));
    let message = random_plaintext(&ours, rng);
    let [(secret, public, rekey, ciphertext), other] = [&ours, &theirs].map(|params| {
        let (secret, public) = params.generate_keys(rng);
        let rekey = params.rekey(&secret, &public, rng).unwrap();
        let ciphertext = params.encrypt(&public, &message, rng).unwrap();
        (secret, public, rekey, ciphertext)
    });
    let errors = [
        ours.encrypt(&other.1, &message, rng).err(),
        ours.rekey(&other.0, &public, rng).err(),
        ours.rekey(&secret, &other.1, rng).err(),
        ours.rekey_jointly(&secret, &(other.0.clone(), public.clone()), rng).err(),
        ours.rekey_jointly(&secret, &(secret.clone(), other.1.clone()), rng).err(),
        ours.reencrypt(&other.1, &rekey, &ciphertext, rng).err(),
        ours.reencrypt(&public, &other.2, &ciphertext, rng).err(),
        ours.reencrypt(&public, &rekey, &other.3, rng).err(),
        ours.decrypt(&other.0, &ciphertext).err(),
        ours.decrypt(&secret, &other.3).err(),
        secret.decapsulate(&other.3).err(),
        ours.preprocess(&other.0, rng).err(),
        ours.rekey_preprocessed(&other.0, ours.preprocess(&secret, rng).unwrap()).err(),
        ours.rekey_preprocessed(&secret, theirs.preprocess(&other.0, rng).unwrap()).err(),
    ];
    assert_eq!(errors, [const { Some(Error::ParamsMismatch) }; 14]);
}

#[test]
fn secrets_stay_out_of_debug_output() {
    let (params, rng) = (generate(Variant::BvPre, 2, 8, 1), &mut StdRng::seed_from_u64(9));
    let pair = params.generate_keys(rng);
    let (preprocessed, rekey) =
        (params.preprocess(&pair.0, rng).unwrap(), params.rekey_jointly(&pair.0, &pair, rng).unwrap());
    assert_eq!(format!("{:?}", pair.0), format!("SecretKey {{ params: Params({params}), .. }}"));
    assert_eq!(format!("{preprocessed:?}"), format!("Preprocessed {{ params: Params({params}), .. }}"));
    assert_eq!(format!("{rekey:?}"), format!("ReKey {{ params: Params({params}), .. }}"));
}
