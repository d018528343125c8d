//! Proxy re-encryption. Re-encryption keys and the proxy's seed stay secret throughout.

use veilbus_pre::{
    Ciphertext, Demand, Encoding, KeySwitching, Mode, Params, Plaintext, PublicKey, ReKey, Scheme, SecretKey,
    bgv,
    classic::{self, Variant},
    tally,
};

use crate::{Outcome, Secrets, valgrind::reveal};

/// A delegated topic's whole path, with keys read back from their stored form.
pub fn capsules(secrets: &mut Secrets) -> Outcome {
    let params = &Params::default_capsule();
    let topic = SecretKey::generate(params, secrets);
    let reader = SecretKey::from_bytes(params, &SecretKey::generate(params, secrets).to_bytes())?;
    let public = |key: &SecretKey| PublicKey::from_bytes(params, &reveal(key.public_key().to_bytes()));
    let sent = |capsule: Ciphertext| Ciphertext::from_bytes(params, &reveal(capsule.to_bytes()));
    let rekey = ReKey::from_bytes(params, &topic.rekey(&public(&reader)?, secrets)?.to_bytes())?;

    let (source, data_key) = (public(&topic)?, secrets.bytes());
    let capsule = sent(source.encapsulate(&data_key, secrets)?)?;
    let delivered = sent(source.prepare(&capsule, &secrets.bytes())?.deliver(&rekey)?)?;
    assert_eq!(reveal(topic.decapsulate(&capsule)?), reveal(data_key));
    assert_eq!(reveal(reader.decapsulate(&delivered)?), reveal(data_key));
    Ok(())
}

pub fn hops_in_every_mode(secrets: &mut Secrets) -> Outcome {
    for (mode, plaintext_modulus, key_switching) in [
        (Mode::Flooding, 2, None),
        (Mode::Cpa, 257, Some(KeySwitching::Bv { window: 10 })),
        (Mode::FixedNoise, 2, None),
        (Mode::DivideAndRound, 2, None),
    ] {
        let mut demand = Demand::default();
        (demand.mode, demand.hops) = (mode, 2);
        (demand.plaintext_modulus, demand.key_switching) = (plaintext_modulus, key_switching);
        every_hop(&Params::generate(&demand)?, secrets)?;
    }
    Ok(())
}

pub fn classic_schemes(secrets: &mut Secrets) -> Outcome {
    for variant in [Variant::BvPre, Variant::BvPrePreprocess, Variant::NtruAbdPre, Variant::Picador] {
        let mut demand = classic::Demand::default();
        (demand.variant, demand.window) = (variant, 4);
        every_hop(&classic::Params::generate(&demand)?, secrets)?;
    }
    Ok(())
}

fn every_hop<S: Scheme>(scheme: &S, secrets: &mut Secrets) -> Outcome {
    let pair = |secrets: &mut Secrets| {
        let (secret, public) = scheme.generate_keys(secrets);
        S::PublicKey::from_bytes(scheme, &reveal(public.to_bytes())).map(|public| (secret, public))
    };
    let sent = |ciphertext: S::Ciphertext| S::Ciphertext::from_bytes(scheme, &reveal(ciphertext.to_bytes()));
    let (mut source, message) = (pair(secrets)?, secrets.bytes::<32>());
    let plaintext = Plaintext::from_bytes(scheme.plaintext_modulus(), &message)?;
    let mut ciphertext = sent(scheme.encrypt(&source.1, &plaintext, secrets)?)?;
    for _ in 0..scheme.hops() {
        let target = pair(secrets)?;
        let rekey = scheme.rekey_jointly(&source.0, &target, secrets)?;
        (ciphertext, source) = (sent(scheme.reencrypt(&source.1, &rekey, &ciphertext, secrets)?)?, target);
    }
    assert_eq!(reveal(&scheme.decrypt(&source.0, &ciphertext)?.to_bytes()[..32]), reveal(message));
    Ok(())
}

pub fn bgv_computation(secrets: &mut Secrets) -> Outcome {
    use bgv::{Ciphertext, PublicKey, Rotation, SecretKey};

    let params = &bgv::Params::generate(&bgv::Demand::default())?;
    let (owner, reader) = (SecretKey::generate(params, secrets), SecretKey::generate(params, secrets));
    let public = |key: &SecretKey| PublicKey::from_bytes(params, &reveal(key.public_key().to_bytes()));
    let sent = |ciphertext: Ciphertext| Ciphertext::from_bytes(params, &reveal(ciphertext.to_bytes()));
    let (source, rekey) = (public(&owner)?, owner.rekey(&public(&reader)?, secrets)?);
    reveal(owner.rotation_key(Rotation::Left(1), secrets).to_bytes());

    let values = secrets.bytes::<2>();
    let fresh = sent(source.encrypt(&values.map(u32::from), secrets)?)?;
    let squares = sent(fresh.multiply(&fresh, &owner.relinearisation_key(secrets))?)?;
    let delivered = sent(source.prepare(&squares, &secrets.bytes())?.reencrypt(&rekey)?)?;
    let square = u32::from(reveal(values)[1]).pow(2);
    assert_eq!(reveal(reader.decrypt(&delivered)?[1].to_le_bytes()), square.to_le_bytes());
    Ok(())
}

/// A set with products encodes its readings in another way than one without.
pub fn tallies(secrets: &mut Secrets) -> Outcome {
    use tally::{PublicKey, SecretKey, Sum};

    for products in [vec![], vec![(0, 1)]] {
        let mut demand = tally::Demand::default();
        (demand.entries, demand.products) = (2, products);
        let params = &tally::Params::generate(&demand)?;
        let (topic, reader) = (SecretKey::generate(params, secrets), SecretKey::generate(params, secrets));
        let public = |key: &SecretKey| PublicKey::from_bytes(params, &reveal(key.public_key().to_bytes()));
        let (source, rekey) = (public(&topic)?, topic.rekey(&public(&reader)?, secrets)?);

        let (mut sum, values) = (Sum::new(params), secrets.bytes::<2>());
        sum.add_reading(&reveal(source.encrypt(&values.map(|value| (value as i8).into()), secrets)?))?;
        let prepared = source.prepare(&sum, topic.relinearisation_key(secrets).as_ref(), &secrets.bytes())?;
        let keep = vec![true; 2 + params.products().len()];
        let outputs = reader.decrypt(&reveal(prepared.deliver(&rekey, &keep)?))?;
        let [a, b] = [0, 1].map(|i| i128::from(reveal(values)[i] as i8));
        for (output, expected) in outputs.iter().zip([a, b, a * b]) {
            assert_eq!(reveal(output.ok_or("an output is missing")?.to_le_bytes()), expected.to_le_bytes());
        }
    }
    Ok(())
}
