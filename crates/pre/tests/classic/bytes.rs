//! Stored objects: they round-trip, keep their format, and give typed errors when damaged.

use rand::{SeedableRng, rngs::StdRng};
use veilbus_pre::{
    Encoding, Error, Scheme,
    classic::{Ciphertext, Params, Preprocessed, PublicKey, ReKey, SecretKey, Variant},
};

use crate::{VARIANTS, cells, generate, random_plaintext};

const HEADER_BYTES: usize = 10;

fn stored<T: Encoding<Params>>(params: &Params, object: &T, len: usize) -> T {
    let bytes = object.to_bytes();
    assert_eq!(bytes.as_ref().len(), len, "{object:?}");
    let read = T::from_bytes(params, bytes.as_ref()).unwrap();
    assert_eq!(read.to_bytes().as_ref(), bytes.as_ref());
    read
}

fn changed(bytes: &[u8], at: usize, to: &[u8]) -> Vec<u8> {
    [&bytes[..at], to, &bytes[at + to.len()..]].concat()
}

/// Checks the error for each kind of damage to an object's bytes.
fn damage<T>(params: &Params, bytes: &[u8], read: impl Fn(&Params, &[u8]) -> Result<T, Error>) {
    let error = |bytes: &[u8]| read(params, bytes).err();
    assert_eq!(error(bytes), None);
    for len in (0..20).chain([bytes.len() / 2, bytes.len() - 1]) {
        assert!(matches!(error(&bytes[..len]), Some(Error::Malformed(_))), "{len} bytes");
    }
    assert!(matches!(error(&[bytes, &[0]].concat()), Some(Error::Malformed(_))));
    assert_eq!(error(&changed(bytes, 0, &[2])), Some(Error::UnsupportedVersion(2)));
    for kind in (0..=7).filter(|&kind| kind != bytes[1]) {
        assert!(matches!(error(&changed(bytes, 1, &[kind])), Some(Error::WrongKind { .. })));
    }
    assert_eq!(read(&generate(Variant::BvPre, 5, 8, 1), bytes).err(), Some(Error::ParamsMismatch));
    if bytes.len() > HEADER_BYTES + 32 {
        let unreduced = changed(bytes, bytes.len() - 4, &[0xff; 4]);
        assert!(matches!(error(&unreduced), Some(Error::Malformed(_))));
    }
}

#[test]
fn a_message_arrives_when_every_object_has_been_stored() {
    let rng = &mut StdRng::seed_from_u64(1);
    for variant in VARIANTS {
        let params = Params::from_bytes(&generate(variant, 4096, 8, 1).to_bytes()).unwrap();
        let (sizes, message) = (params.sizes(), random_plaintext(&params, rng));
        let [alice, bob] = [(); 2].map(|()| {
            let (secret, public) = params.generate_keys(rng);
            (stored(&params, &secret, HEADER_BYTES + 32), stored(&params, &public, sizes.public_key))
        });
        let rekey = stored(&params, &params.rekey_jointly(&alice.0, &bob, rng).unwrap(), sizes.rekey);
        let fresh = stored(&params, &params.encrypt(&alice.1, &message, rng).unwrap(), sizes.fresh);
        let last =
            stored(&params, &params.reencrypt(&alice.1, &rekey, &fresh, rng).unwrap(), sizes.delivered);
        assert_eq!(params.decrypt(&bob.0, &last), Ok(message));
        assert_eq!(params.reencrypt(&bob.1, &rekey, &last, rng), Err(Error::NoHopsLeft));
    }
}

#[test]
fn damaged_objects_are_typed_errors() {
    let rng = &mut StdRng::seed_from_u64(2);
    for variant in VARIANTS {
        let params = generate(variant, 2, 8, 1);
        let pair = params.generate_keys(rng);
        let ciphertext = params.encrypt(&pair.1, &random_plaintext(&params, rng), rng).unwrap().to_bytes();
        damage(&params, &pair.0.to_bytes(), SecretKey::from_bytes);
        damage(&params, &pair.1.to_bytes(), PublicKey::from_bytes);
        damage(&params, &params.rekey_jointly(&pair.0, &pair, rng).unwrap().to_bytes(), ReKey::from_bytes);
        damage(&params, &ciphertext, Ciphertext::from_bytes);
        let extra_hop = Ciphertext::from_bytes(&params, &changed(&ciphertext, HEADER_BYTES, &[2]));
        assert!(matches!(extra_hop, Err(Error::Malformed(_))));
    }
}

#[test]
fn damaged_preprocessed_keys_are_typed_errors() {
    let (params, rng) = (generate(Variant::BvPrePreprocess, 2, 8, 1), &mut StdRng::seed_from_u64(3));
    let bytes = params.preprocess(&params.generate_keys(rng).0, rng).unwrap().into_bytes();
    assert_eq!(bytes.len(), params.sizes().rekey);
    damage(&params, &bytes, |params, bytes| Preprocessed::from_bytes(params, bytes.to_vec().into()));
    let for_ntru = Preprocessed::from_bytes(&generate(Variant::NtruAbdPre, 2, 8, 1), bytes);
    assert!(matches!(for_ntru, Err(Error::UnsupportedRekey(_))));
}

#[test]
fn every_set_in_the_papers_tables_is_read_back() {
    for cell in cells().iter().filter(|cell| cell.printed_bits.is_some()) {
        let params = Params::generate(&cell.demand).unwrap();
        assert_eq!(Params::from_bytes(&params.to_bytes()), Ok(params));
    }
}

#[test]
fn a_changed_set_is_refused_or_still_reliable() {
    for variant in VARIANTS {
        let bytes = generate(variant, 2, 4, 1).to_bytes();
        for len in 0..bytes.len() {
            assert!(matches!(Params::from_bytes(&bytes[..len]), Err(Error::Malformed(_))));
        }
        assert!(matches!(Params::from_bytes(&[&bytes[..], &[0]].concat()), Err(Error::Malformed(_))));
        for (at, value) in (0..bytes.len()).flat_map(|at| (0..=255).map(move |value| (at, value))) {
            let bytes = changed(&bytes, at, &[value]);
            if let Ok(params) = Params::from_bytes(&bytes) {
                assert_eq!(params.to_bytes(), bytes);
                assert!(params.log2_failure() < -128.0, "{params}");
            }
        }
    }
}

#[test]
fn inconsistent_sets_are_refused() {
    let set = |variant: u8, p: u32, hops: u32, primes: &[u32]| {
        let words = [p, hops].into_iter().chain(primes.iter().copied()).flat_map(u32::to_le_bytes);
        let head = [1, 1, 2, variant, 10, 1, primes.len() as u8];
        Params::from_bytes(&head.into_iter().chain(words).collect::<Vec<_>>())
    };
    assert_eq!(
        set(1, 12_288, 1, &[520_193, 12_289]).unwrap().to_string(),
        "bv-preprocess-weak-p12288-r1-h1-n1024"
    );
    let refused = [
        ("descending", set(1, 12_288, 1, &[12_289, 520_193])),
        ("divides", set(1, 12_289, 1, &[520_193, 12_289])),
        ("inequalities", set(1, 2, 1, &[])),
        ("inequalities", set(1, 2, 1, &[0])),
        ("inequalities", set(1, 2, 100, &[520_193])),
        ("inequalities", set(1, 2, 1, &[1_073_692_673, 520_193])),
        ("too often", set(0, 2, 1, &[520_193])),
        ("not an odd prime", set(1, 2, 1, &[520_195])),
        ("hops", set(2, 2, 3, &[520_193])),
    ];
    for (reason, result) in refused {
        assert!(matches!(&result, Err(Error::InvalidParams(why)) if why.contains(reason)), "{result:?}");
    }
}

#[test]
fn the_sets_of_the_two_families_are_not_read_as_each_other() {
    let (classic, hra) = (generate(Variant::BvPre, 2, 1, 1), veilbus_pre::Params::default_capsule());
    assert!(matches!(veilbus_pre::Params::from_bytes(&classic.to_bytes()), Err(Error::WrongKind { .. })));
    assert!(matches!(Params::from_bytes(&hra.to_bytes()), Err(Error::WrongKind { .. })));
}
