//! Round trips, and what keys show of themselves.

use rand::RngExt;
use rand::rngs::StdRng;
use veilbus_nev::{Backend, DecapsulationKey, EncapsulationKey, ParameterSet, pke};

test_every_set!(
    round_trips_agree_between_back_ends,
    another_key_gets_another_secret,
    encryption_is_randomised_and_decrypts,
    debug_output_holds_no_secret,
);

fn round_trips_agree_between_back_ends<P: ParameterSet>(rng: &mut StdRng) {
    let backends: Vec<_> = Backend::available().collect();
    for _ in 0..2000 {
        let [maker, sender, receiver] = [(); 3].map(|()| backends[rng.random_range(..backends.len())]);
        let made = DecapsulationKey::<P>::from_seed_on(maker, &rng.random());
        let public =
            EncapsulationKey::<P>::from_bytes_on(sender, made.encapsulation_key().as_bytes().as_ref());
        let (ciphertext, key) = public.unwrap().encapsulate(rng);
        let restored = DecapsulationKey::<P>::from_seed_on(receiver, made.seed());
        assert_eq!(restored.decapsulate(ciphertext.as_ref()), Ok(key), "{maker:?}, {sender:?}, {receiver:?}");
    }
}

fn another_key_gets_another_secret<P: ParameterSet>(rng: &mut StdRng) {
    let (ours, theirs) = (DecapsulationKey::<P>::generate(rng), DecapsulationKey::<P>::generate(rng));
    assert_ne!(ours.encapsulation_key(), theirs.encapsulation_key());
    let (ciphertext, key) = ours.encapsulation_key().encapsulate(rng);
    assert_ne!(theirs.decapsulate(ciphertext.as_ref()).unwrap(), key);
    assert_ne!(ours.encapsulation_key().encapsulate(rng).1, key);
}

fn encryption_is_randomised_and_decrypts<P: ParameterSet>(rng: &mut StdRng) {
    let secret = pke::SecretKey::<P>::generate(rng);
    let public = pke::PublicKey::<P>::from_bytes(secret.public_key().as_bytes().as_ref()).unwrap();
    assert_eq!(&public, secret.public_key());
    for message in [[0; 32], [0xff; 32], rng.random()] {
        let ciphertext = public.encrypt(&message, rng);
        assert_ne!(public.encrypt(&message, rng), ciphertext);
        assert_eq!(*secret.decrypt(ciphertext.as_ref()).unwrap(), message);
    }
}

fn debug_output_holds_no_secret<P: ParameterSet>(rng: &mut StdRng) {
    let (kem, passive) = (DecapsulationKey::<P>::generate(rng), pke::SecretKey::<P>::generate(rng));
    let (_, key) = kem.encapsulation_key().encapsulate(rng);
    let expected = format!("DecapsulationKey<{0}>(..) SecretKey<{0}>(..) SharedKey(..)", P::NAME);
    assert_eq!(format!("{kem:?} {passive:?} {key:?}"), expected);
}
