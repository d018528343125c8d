//! NEV's KEM and its bare encryption.

use veilbus_nev::{
    DecapsulationKey, EncapsulationKey, Nev512, Nev1024, NevPrime512, NevPrime1024, ParameterSet, pke,
};

use crate::{Outcome, Secrets, valgrind::reveal};

pub fn every_set(secrets: &mut Secrets) -> Outcome {
    one_set::<Nev512>(secrets)?;
    one_set::<Nev1024>(secrets)?;
    one_set::<NevPrime512>(secrets)?;
    one_set::<NevPrime1024>(secrets)
}

fn one_set<P: ParameterSet>(secrets: &mut Secrets) -> Outcome {
    let secret = DecapsulationKey::<P>::generate(secrets);
    let public = EncapsulationKey::<P>::from_bytes(&reveal(secret.encapsulation_key().as_bytes()))?;
    let (ciphertext, key) = public.encapsulate(secrets);
    let (ciphertext, key) = (reveal(ciphertext), reveal(key.as_bytes()));
    assert_eq!(reveal(secret.decapsulate(&ciphertext)?.as_bytes()), key);
    // Another key rejects it, which must not show either.
    assert_ne!(reveal(DecapsulationKey::<P>::generate(secrets).decapsulate(&ciphertext)?.as_bytes()), key);

    let (secret, message) = (pke::SecretKey::<P>::generate(secrets), secrets.bytes());
    let public = pke::PublicKey::<P>::from_bytes(&reveal(secret.public_key().as_bytes()))?;
    assert_eq!(reveal(secret.decrypt(&reveal(public.encrypt(&message, secrets)))?), reveal(message));
    Ok(())
}
