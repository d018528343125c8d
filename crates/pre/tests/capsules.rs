//! Carrying a key from a publisher to readers, through the public interface.

use std::num::NonZeroUsize;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{
    Ciphertext, Demand, Error, Params, Plaintext, Prepared, PublicKey, ReKey, Scheme, SecretKey,
};

const SEED: &[u8; 32] = &[8; 32];

fn rng() -> StdRng {
    StdRng::seed_from_u64(1)
}

fn with_hops(hops: u32) -> Params {
    let mut demand = Demand::default();
    demand.hops = hops;
    Params::generate(&demand).unwrap()
}

#[test]
fn a_capsule_opens_for_the_right_key_only() {
    let (params, rng) = (Params::default_capsule(), &mut rng());
    for key in [[0; 32], [255; 32], rng.random()] {
        let ((topic, public), (reader, reader_public)) =
            (params.generate_keys(rng), params.generate_keys(rng));
        let fresh = public.encapsulate(&key, rng).unwrap();
        let rekey = topic.rekey(&reader_public, rng).unwrap();
        let delivered = public.prepare(&fresh, SEED).unwrap().deliver(&rekey).unwrap();
        assert_eq!(*topic.decapsulate(&fresh).unwrap(), key);
        assert_eq!(*reader.decapsulate(&delivered).unwrap(), key);
        assert_ne!(*reader.decapsulate(&fresh).unwrap(), key);
        assert_ne!(*topic.decapsulate(&delivered).unwrap(), key);
        assert_ne!(public.encapsulate(&key, rng).unwrap(), fresh);
        assert!(delivered.to_bytes().len() <= 5500);
    }
}

#[test]
fn another_proxy_with_the_same_stored_state_delivers_the_same_bytes() {
    let (params, rng) = (Params::default_capsule(), &mut rng());
    let (topic, public) = params.generate_keys(rng);
    let rekey = topic.rekey(&params.generate_keys(rng).1, rng).unwrap();
    let fresh = public.encapsulate(&[1; 32], rng).unwrap();
    let delivered = public.prepare(&fresh, SEED).unwrap().deliver(&rekey).unwrap();

    let params = Params::from_bytes(&params.to_bytes()).unwrap();
    let public = PublicKey::from_bytes(&params, &public.to_bytes()).unwrap();
    let rekey = ReKey::from_bytes(&params, &rekey.to_bytes()).unwrap();
    let fresh = Ciphertext::from_bytes(&params, &fresh.to_bytes()).unwrap();
    assert_eq!(public.prepare(&fresh, SEED).unwrap().deliver(&rekey).as_ref(), Ok(&delivered));
    assert_ne!(public.prepare(&fresh, &[9; 32]).unwrap().deliver(&rekey), Ok(delivered));
}

#[test]
fn a_chain_can_be_delivered_at_any_hop_and_goes_no_further() {
    let (params, rng) = (with_hops(3), &mut rng());
    let (mut secret, mut public) = params.generate_keys(rng);
    let mut ciphertext = public.encapsulate(&[5; 32], rng).unwrap();
    for hops_left in (1..=3).rev() {
        assert_eq!(ciphertext.hops_left(), hops_left);
        let (next_secret, next_public) = params.generate_keys(rng);
        let rekey = secret.rekey(&next_public, rng).unwrap();
        let prepared = public.prepare(&ciphertext, SEED).unwrap();

        let delivered = prepared.deliver(&rekey).unwrap();
        assert_eq!(*next_secret.decapsulate(&delivered).unwrap(), [5; 32]);
        assert_eq!((delivered.hops_left(), delivered.to_bytes().len()), (0, params.sizes().delivered));
        assert_eq!(next_public.prepare(&delivered, SEED).unwrap_err(), Error::NoHopsLeft);

        if hops_left == 1 {
            assert_eq!(prepared.forward(&rekey), Err(Error::LastHop));
        } else {
            let forwarded = prepared.forward(&rekey).unwrap().to_bytes();
            assert!(forwarded.len() < ciphertext.to_bytes().len());
            ciphertext = Ciphertext::from_bytes(&params, &forwarded).unwrap();
        }
        (secret, public) = (next_secret, next_public);
    }
}

#[test]
fn fan_out_gives_each_reader_its_own_delivery_on_any_number_of_threads() {
    let (params, rng) = (Params::default_capsule(), &mut rng());
    let (topic, public) = params.generate_keys(rng);
    let readers: Vec<_> = (0..7).map(|_| params.generate_keys(rng)).collect();
    let rekeys: Vec<_> = readers.iter().map(|(_, public)| topic.rekey(public, rng).unwrap()).collect();
    let mut rekeys: Vec<&ReKey> = rekeys.iter().collect();
    let prepared = public.prepare(&public.encapsulate(&[6; 32], rng).unwrap(), SEED).unwrap();
    let one_by_one: Vec<_> = rekeys.iter().map(|rekey| prepared.deliver(rekey).unwrap()).collect();
    for ((reader, _), delivered) in readers.iter().zip(&one_by_one) {
        assert_eq!(*reader.decapsulate(delivered).unwrap(), [6; 32]);
    }
    let threads = [1, 2, 3, 64].map(|threads| NonZeroUsize::new(threads).unwrap());
    for threads in threads {
        assert_eq!(prepared.deliver_all(&rekeys, threads).as_ref(), Ok(&one_by_one));
        assert_eq!(prepared.deliver_all(&[], threads), Ok(vec![]));
    }
    let (stranger, stranger_public) = with_hops(2).generate_keys(rng);
    let foreign = stranger.rekey(&stranger_public, rng).unwrap();
    rekeys.push(&foreign);
    assert_eq!(prepared.deliver_all(&rekeys, threads[2]), Err(Error::ParamsMismatch));
}

#[test]
fn objects_of_different_sets_do_not_mix() {
    let (params, other, rng) = (Params::default_capsule(), with_hops(2), &mut rng());
    let ((secret, public), (other_secret, other_public)) =
        (params.generate_keys(rng), other.generate_keys(rng));
    let (fresh, rekey) = (public.encapsulate(&[0; 32], rng).unwrap(), secret.rekey(&public, rng).unwrap());
    let other_prepared =
        other_public.prepare(&other_public.encapsulate(&[0; 32], rng).unwrap(), SEED).unwrap();
    let errors = [
        secret.rekey(&other_public, rng).err(),
        other_secret.decapsulate(&fresh).err(),
        other_public.prepare(&fresh, SEED).err(),
        other_prepared.deliver(&rekey).err(),
        other_prepared.forward(&rekey).err(),
        other.encrypt(&public, &Plaintext::new(2, &[1]).unwrap(), rng).err(),
        other.rekey(&secret, &public, rng).err(),
        other.reencrypt(&public, &rekey, &fresh, rng).err(),
        other.decrypt(&secret, &fresh).err(),
    ];
    assert_eq!(errors, [const { Some(Error::ParamsMismatch) }; 9]);
}

#[test]
fn plaintexts_are_padded_or_refused() {
    let (params, rng) = (Params::default_capsule(), &mut rng());
    let (secret, public) = params.generate_keys(rng);
    let short = params.encrypt(&public, &Plaintext::new(2, &[1, 0, 1]).unwrap(), rng).unwrap();
    assert_eq!(params.decrypt(&secret, &short).unwrap().coefficients(), [&[1, 0, 1][..], &[0; 253]].concat());
    for unfit in [Plaintext::new(3, &[1]), Plaintext::new(2, &[0; 257])] {
        assert!(matches!(params.encrypt(&public, &unfit.unwrap(), rng), Err(Error::InvalidPlaintext(_))));
    }
}

#[test]
fn debug_output_holds_no_secret_and_objects_cross_threads() {
    fn shown<T: Send + Sync + std::fmt::Debug>(object: &T) -> String {
        format!("{object:?}").replace("params: Params(hra-flood-128-h1-n4096), ", "")
    }
    let (params, rng) = (Params::default_capsule(), &mut rng());
    let (secret, public): (SecretKey, _) = params.generate_keys(rng);
    let prepared: Prepared = public.prepare(&public.encapsulate(&[0; 32], rng).unwrap(), SEED).unwrap();
    assert_eq!(shown(&secret), "SecretKey { .. }");
    assert_eq!(shown(&secret.rekey(&public, rng).unwrap()), "ReKey { .. }");
    assert_eq!(shown(&prepared), "Prepared { .. }");
    assert_eq!(shown(&Plaintext::new(7, &[5, 6]).unwrap()), "Plaintext { modulus: 7, len: 2, .. }");
}
