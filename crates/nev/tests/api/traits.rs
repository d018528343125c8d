//! The RustCrypto traits, which carry the same bytes with padding.

use rand::RngExt;
use rand::rngs::StdRng;
use veilbus_nev::kem::{Encapsulate, Generate, KeyExport, KeyInit, TryDecapsulate, TryKeyInit};
use veilbus_nev::{DecapsulationKey, EncapsulationKey, Error, ParameterSet};

test_every_set!(code_for_any_kem_round_trips, the_traits_pad_the_same_bytes, bad_padding_is_refused);

fn code_for_any_kem_round_trips<K: veilbus_nev::kem::Kem>(rng: &mut StdRng) {
    let (secret, public) = K::generate_keypair_from_rng(rng);
    let received = K::EncapsulationKey::new_from_slice(&public.to_bytes()).unwrap();
    let (ciphertext, key) = received.encapsulate_with_rng(rng);
    assert_eq!(secret.try_decapsulate(&ciphertext).unwrap(), key);
}

fn the_traits_pad_the_same_bytes<P: ParameterSet>(rng: &mut StdRng) {
    let seed: [u8; 32] = rng.random();
    let (secret, plain) = (DecapsulationKey::<P>::new(&seed.into()), DecapsulationKey::<P>::from_seed(&seed));
    assert_eq!(secret.to_bytes().0, seed);
    let public = secret.encapsulation_key();
    assert_eq!(&public.to_bytes()[..P::BYTES], plain.encapsulation_key().as_bytes().as_ref());

    let (ciphertext, key) = public.encapsulate_with_rng(rng);
    assert_eq!(plain.decapsulate(&ciphertext[..P::BYTES]).unwrap().as_bytes(), &key.0);
    assert_eq!(secret.try_decapsulate_slice(&ciphertext), Ok(key));
}

fn bad_padding_is_refused<P: ParameterSet>(rng: &mut StdRng) {
    let secret = DecapsulationKey::<P>::generate_from_rng(rng);
    let public = secret.encapsulation_key().to_bytes();
    let (ciphertext, _) = secret.encapsulation_key().encapsulate_with_rng(rng);
    assert_eq!(secret.try_decapsulate_slice(&ciphertext[..P::BYTES]), Err(Error::PaddedLength));
    for position in P::BYTES..ciphertext.len() {
        let (mut public, mut ciphertext) = (public.clone(), ciphertext.clone());
        (public[position], ciphertext[position]) = (1, 1);
        assert!(EncapsulationKey::<P>::new(&public).is_err());
        assert_eq!(secret.try_decapsulate(&ciphertext), Err(Error::NonCanonical));
    }
}
