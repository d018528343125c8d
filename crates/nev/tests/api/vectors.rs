//! Answers from an independent implementation of the byte format, on every back end.

use serde_json::Value;
use veilbus_nev::{
    Backend, DecapsulationKey, EncapsulationKey, Nev512, Nev1024, NevPrime512, NevPrime1024, ParameterSet,
    pke,
};

fn check<P: ParameterSet>(vector: &Value, backend: Backend) {
    let bytes = |field: &str| hex::decode(vector[field].as_str().unwrap()).unwrap();
    let array = |field: &str| <[u8; 32]>::try_from(bytes(field)).unwrap();
    let case = format!("{} on {backend:?}", P::NAME);

    let secret = DecapsulationKey::<P>::from_seed_on(backend, &array("seed"));
    assert_eq!(secret.encapsulation_key().as_bytes().as_ref(), bytes("pk"), "{case}");

    let received = EncapsulationKey::<P>::from_bytes_on(backend, &bytes("pk")).unwrap();
    for public in [&received, secret.encapsulation_key()] {
        let (ciphertext, key) = public.encapsulate_deterministic(&array("message"));
        assert_eq!(ciphertext.as_ref(), bytes("ct"), "{case}");
        assert_eq!(key.as_bytes(), &array("shared_key"), "{case}");
    }

    let mut ciphertext = bytes("ct");
    assert_eq!(secret.decapsulate(&ciphertext).unwrap().as_bytes(), &array("shared_key"), "{case}");
    let passive = pke::SecretKey::<P>::from_seed_on(backend, &array("seed"));
    assert_eq!(*passive.decrypt(&ciphertext).unwrap(), array("message"), "{case}");

    let bit = vector["flipped_bit"].as_u64().unwrap() as usize;
    ciphertext[bit / 8] ^= 1 << (bit % 8);
    assert_eq!(secret.decapsulate(&ciphertext).unwrap().as_bytes(), &array("rejection_key"), "{case}");
}

#[test]
fn every_vector_matches_on_every_back_end() {
    let file: Value = serde_json::from_str(include_str!("nev.json")).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert_eq!(vectors.len(), 8);
    for vector in vectors {
        let check = match vector["set"].as_str().unwrap() {
            Nev512::NAME => check::<Nev512>,
            Nev1024::NAME => check::<Nev1024>,
            NevPrime512::NAME => check::<NevPrime512>,
            NevPrime1024::NAME => check::<NevPrime1024>,
            other => panic!("unknown set {other}"),
        };
        Backend::available().for_each(|backend| check(vector, backend));
    }
}
