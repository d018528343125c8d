//! Bytes that must be refused, at every entry point that reads a key or a ciphertext.

use rand::RngExt;
use rand::rngs::StdRng;
use veilbus_nev::{Backend, DecapsulationKey, EncapsulationKey, Error, ParameterSet, pke};

use crate::model::{Model, Q, decode, encode};

test_every_set!(
    a_wrong_length_is_an_error,
    a_value_of_q_is_refused_in_every_position,
    damaged_bytes_are_accepted_only_if_canonical,
);

/// Returns a check that every reader on every back end gives the expected verdict.
fn readers<P: ParameterSet>(rng: &mut StdRng) -> impl Fn(&[u8], Option<Error>) + use<P> {
    let keys = |backend| {
        let kem = DecapsulationKey::<P>::from_seed_on(backend, &rng.random());
        (backend, kem, pke::SecretKey::<P>::from_seed_on(backend, &rng.random()))
    };
    let keys: Vec<_> = Backend::available().map(keys).collect();
    move |bytes, expected| {
        for (backend, kem, passive) in &keys {
            let verdicts = [
                EncapsulationKey::<P>::from_bytes_on(*backend, bytes).err(),
                pke::PublicKey::<P>::from_bytes_on(*backend, bytes).err(),
                kem.decapsulate(bytes).err(),
                passive.decrypt(bytes).err(),
            ];
            assert_eq!(verdicts, [expected; 4], "{} on {backend:?}", hex::encode(bytes));
        }
    }
}

fn a_wrong_length_is_an_error<P: ParameterSet>(rng: &mut StdRng) {
    let check = readers::<P>(rng);
    for found in [0, 1, 614, 615, 616, 624, 1228, 1229, 1230, 1232, 65536] {
        check(&vec![0; found], (found != P::BYTES).then_some(Error::Length { expected: P::BYTES, found }));
    }
}

fn a_value_of_q_is_refused_in_every_position<P: ParameterSet>(rng: &mut StdRng) {
    let (check, mut values) = (readers::<P>(rng), vec![Q - 1; Model::of::<P>().n]);
    check(&encode(&values), None);
    for position in 0..values.len() {
        values[position] = Q;
        check(&encode(&values), Some(Error::NonCanonical));
        values[position] = Q - 1;
    }
}

/// From the greatest encoding, damage takes a lane to 97^5 and beyond, or sets the bits after the last value.
fn damaged_bytes_are_accepted_only_if_canonical<P: ParameterSet>(rng: &mut StdRng) {
    let (check, greatest) = (readers::<P>(rng), encode(&vec![Q - 1; Model::of::<P>().n]));
    check(&vec![0xff; P::BYTES], Some(Error::NonCanonical));
    for position in 0..P::BYTES {
        for damage in [0x10, 0x80, !greatest[position], rng.random()] {
            let mut bytes = greatest.clone();
            bytes[position] ^= damage;
            check(&bytes, decode(&bytes).is_none().then_some(Error::NonCanonical));
        }
    }
}
