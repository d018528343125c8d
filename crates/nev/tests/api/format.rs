//! Every back end against the model, on inputs that the vectors do not reach.

use rand::RngExt;
use rand::rngs::StdRng;
use veilbus_nev::{Backend, DecapsulationKey, EncapsulationKey, ParameterSet, pke};

use crate::model::{Model, Q, Values, decode, encode};

test_every_set!(
    a_public_key_is_g_over_f,
    encryption_to_any_key_follows_the_model,
    decryption_of_any_ciphertext_follows_the_model,
    decoding_turns_at_a_quarter_of_q,
    every_flipped_bit_gives_the_rejection_key_or_an_error,
    the_noise_has_the_variance_that_the_failure_rates_assume,
);

/// NTT values at the ends of their range, where a lane would overflow first, and then random ones.
fn hard_and_random_values(model: &Model, rng: &mut StdRng) -> Vec<Values> {
    let mut all = vec![vec![0; model.n], vec![Q - 1; model.n]];
    for _ in 0..10 {
        all.push((0..model.n).map(|_| (Q - 1) * rng.random_range(0..2)).collect());
        all.push((0..model.n).map(|_| rng.random_range(0..Q)).collect());
    }
    all
}

fn a_public_key_is_g_over_f<P: ParameterSet>(rng: &mut StdRng) {
    let model = Model::of::<P>();
    for _ in 0..20 {
        let seed: [u8; 32] = rng.random();
        let secrets = model.secrets(&seed);
        for backend in Backend::available() {
            let key = DecapsulationKey::<P>::from_seed_on(backend, &seed);
            let h = model.interpolate(&decode(key.encapsulation_key().as_bytes().as_ref()).unwrap());
            assert_eq!(
                model.transform(&model.multiply(&h, &secrets.f)),
                model.transform(&secrets.g),
                "{backend:?}"
            );
        }
    }
}

fn encryption_to_any_key_follows_the_model<P: ParameterSet>(rng: &mut StdRng) {
    let model = Model::of::<P>();
    for (i, values) in hard_and_random_values(&model, rng).iter().enumerate() {
        let (h, bytes) = (model.interpolate(values), encode(values));
        let (message, coins) = ([[0; 32], [0xff; 32], rng.random()][i % 3], rng.random::<[u8; 32]>());
        let (encapsulated, encrypted) =
            (model.encapsulate(&h, &message), model.encrypt(4, &h, &message, &coins).0);
        for backend in Backend::available() {
            let public = EncapsulationKey::<P>::from_bytes_on(backend, &bytes).unwrap();
            let (ciphertext, key) = public.encapsulate_deterministic(&message);
            assert_eq!((ciphertext.as_ref().to_vec(), key.as_bytes().to_vec()), encapsulated, "{backend:?}");

            let public = pke::PublicKey::<P>::from_bytes_on(backend, &bytes).unwrap();
            assert_eq!(public.encrypt_deterministic(&message, &coins).as_ref(), encrypted, "{backend:?}");
        }
    }
}

fn decryption_of_any_ciphertext_follows_the_model<P: ParameterSet>(rng: &mut StdRng) {
    let model = Model::of::<P>();
    for values in hard_and_random_values(&model, rng) {
        let (seed, ciphertext) = (rng.random::<[u8; 32]>(), encode(&values));
        let secrets = model.secrets(&seed);
        let message = model.decrypt(&secrets.f, &model.interpolate(&values));
        for backend in Backend::available() {
            let decrypted = pke::SecretKey::<P>::from_seed_on(backend, &seed).decrypt(&ciphertext).unwrap();
            assert_eq!(*decrypted, message, "{backend:?}");

            let key = DecapsulationKey::<P>::from_seed_on(backend, &seed).decapsulate(&ciphertext).unwrap();
            assert_eq!(*key.as_bytes(), model.rejection_key(&secrets.z, &ciphertext), "{backend:?}");
        }
    }
}

/// A constant ciphertext c decrypts by c f. These put the small coefficients of f on both sides of each limit.
fn decoding_turns_at_a_quarter_of_q<P: ParameterSet>(rng: &mut StdRng) {
    let (model, seed) = (Model::of::<P>(), rng.random::<[u8; 32]>());
    let (f, mut c) = (model.secrets(&seed).f, vec![0; model.n]);
    for constant in (190..=195).chain(382..=387).chain(574..=579) {
        c[0] = constant;
        let (ciphertext, message) = (encode(&model.transform(&c)), model.decrypt(&f, &c));
        for backend in Backend::available() {
            let secret = pke::SecretKey::<P>::from_seed_on(backend, &seed);
            assert_eq!(*secret.decrypt(&ciphertext).unwrap(), message, "{constant} on {backend:?}");
        }
    }
}

fn every_flipped_bit_gives_the_rejection_key_or_an_error<P: ParameterSet>(rng: &mut StdRng) {
    let (model, seed) = (Model::of::<P>(), rng.random::<[u8; 32]>());
    let z = model.secrets(&seed).z;
    let keys: Vec<_> =
        Backend::available().map(|on| (on, DecapsulationKey::<P>::from_seed_on(on, &seed))).collect();
    let (ciphertext, _) = keys[0].1.encapsulation_key().encapsulate(rng);
    for bit in 0..8 * P::BYTES {
        let mut changed = ciphertext.as_ref().to_vec();
        changed[bit / 8] ^= 1 << (bit % 8);
        let expected = decode(&changed).map(|_| model.rejection_key(&z, &changed));
        for (backend, secret) in &keys {
            let key = secret.decapsulate(&changed).ok().map(|key| *key.as_bytes());
            assert_eq!(key, expected, "bit {bit} on {backend:?}");
        }
    }
}

fn the_noise_has_the_variance_that_the_failure_rates_assume<P: ParameterSet>(rng: &mut StdRng) {
    const KEYS: usize = 200;
    let model = Model::of::<P>();
    let mut squares = 0;
    for _ in 0..KEYS {
        let secret = pke::SecretKey::<P>::generate(rng);
        let c = model.interpolate(&decode(secret.public_key().encrypt(&[0; 32], rng).as_ref()).unwrap());
        let w = model.multiply(&model.secrets(secret.seed()).f, &c);
        squares += w.iter().map(|&w| w.min(Q - w).pow(2)).sum::<i64>();
    }
    // g r has variance n/4. So has f' e in NEV', and v f' e in NEV has n/3.
    let n = model.n as f64;
    let predicted = n / 4.0 + if P::NAME.contains('\'') { n / 4.0 } else { n / 3.0 };
    let measured = squares as f64 / (KEYS as f64 * n);
    assert!((measured / predicted - 1.0).abs() < 0.03, "{measured} against {predicted}");
}
