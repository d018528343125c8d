//! Attribute-based encryption, from the master key's seed to decryption.

use veilbus_abe::{
    Capsule, EvaluationKey, MasterKey, PolicyKey, PublicKey,
    circuit::{self, Circuit, Device, Digits, Engine, Modulus, Params, Spec},
    policy::{Policy, Schema},
};

use crate::{Outcome, Secrets, valgrind::reveal};

/// An attribute topic's whole path, with the reader's key read back from its stored form.
pub fn capsules(secrets: &mut Secrets) -> Outcome {
    let schema = Schema::parse(["urgent", "open"])?;
    let (bits, attributes) = (schema.bits(), schema.encode([("urgent", "true")])?);
    let master = MasterKey::from_seed(bits, &secrets.bytes())?;
    let public = PublicKey::from_bytes(bits, &reveal(master.public_key().to_bytes()))?;
    let (key, evaluation) = master.issue(&Policy::parse(&schema, "urgent or open")?.program()?, secrets)?;
    let evaluator = public.evaluator(&EvaluationKey::from_bytes(bits, &reveal(evaluation.to_bytes()))?)?;

    let data_key = secrets.bytes();
    let capsule = reveal(public.encapsulate(attributes, &data_key, secrets)?.to_bytes());
    let delivered = evaluator.evaluate(&Capsule::from_bytes(bits, &capsule)?, attributes)?;
    let key = PolicyKey::from_bytes(bits, &key.to_bytes())?;
    assert_eq!(reveal(key.decapsulate(&delivered)?), reveal(data_key));
    Ok(())
}

/// The paper's scheme on the CPU, in a small ring.
pub fn circuits(secrets: &mut Secrets) -> Outcome {
    for modulus in [Modulus::Prime, Modulus::Composite] {
        let spec =
            Spec { attributes: 2, degree: 256, modulus_bits: 75, modulus, digits: Digits::Balanced(5) };
        let params = &Params::even_below_standard(spec)?;
        reveal(circuit::MasterKey::from_seed(params, &secrets.bytes()).public_key().to_bytes());
        // Issuing compares public keys, and one with a secret seed stays marked. So here only the key that is
        // issued is secret; `capsules` runs the same sampler with a secret trapdoor.
        let master = circuit::MasterKey::from_seed(params, &[1; 32]);
        let (engine, message) = (Engine::new(master.public_key(), Device::Cpu)?, secrets.bytes::<32>());
        let ciphertext = reveal(engine.encrypt(&[true, true], &message, secrets)?.to_bytes());
        let ciphertext = circuit::Ciphertext::from_bytes(params, &ciphertext)?;
        let (policy, evaluated) = engine.eval_both(&Circuit::nand_tree(2)?, &ciphertext)?;
        let key = circuit::PolicyKey::from_bytes(params, &master.issue(&policy, secrets)?.to_bytes())?;
        assert_eq!(reveal(key.decrypt(&evaluated)?), reveal(message));
    }
    Ok(())
}
