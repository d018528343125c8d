//! The paper's scheme, from end to end.

use rand::{RngExt, rngs::StdRng};
use veilbus_abe::{
    Error,
    circuit::{
        Ciphertext, Circuit, Device, Digits, Engine, Gate, MasterKey, Modulus, PaperRow, Params, Spec, Wire,
    },
};

use crate::rng;

fn setup(spec: Spec) -> (MasterKey, Engine) {
    let master = MasterKey::from_seed(&Params::even_below_standard(spec).unwrap(), &[1; 32]);
    let engine = Engine::new(master.public_key(), Device::Auto).unwrap();
    (master, engine)
}

fn bits(number: u32, len: usize) -> Vec<bool> {
    (0..len).map(|i| number >> i & 1 == 1).collect()
}

/// With its value for each of the eight sets of attributes.
fn random_circuit(rng: &mut StdRng) -> (Circuit, [i64; 8]) {
    let attribute = |i: usize| (Wire::Attribute(i), std::array::from_fn(|x| x as i64 >> i & 1));
    let (mut wires, mut gates) =
        (vec![(Wire::One, [1; 8]), attribute(0), attribute(1), attribute(2)], Vec::new());
    for index in 0..5 {
        let mut pair = [wires[wires.len() - 1], wires[rng.random_range(0..wires.len())]];
        pair.rotate_left(rng.random_range(0..2));
        let [(a, x), (b, y)] = pair;
        let (gate, apply): (_, fn(i64, i64) -> i64) = match rng.random_range(0..4) {
            0 => (Gate::Add(a, b), |x, y| x + y),
            1 => (Gate::Subtract(a, b), |x, y| x - y),
            2 => (Gate::Multiply(a, b), |x, y| x * y),
            _ => (Gate::Nand(a, b), |x, y| 1 - x * y),
        };
        gates.push(gate);
        wires.push((Wire::Gate(index), std::array::from_fn(|i| apply(x[i], y[i]))));
    }
    (Circuit::new(3, gates).unwrap(), wires[8].1)
}

#[test]
fn a_key_opens_exactly_what_its_circuit_sends_to_zero() {
    let (mut rng, mut outcomes) = (rng(1), [0; 2]);
    for (modulus, digits, modulus_bits) in [
        (Modulus::Prime, Digits::Naf, 75),
        (Modulus::Composite, Digits::Naf, 75),
        (Modulus::Composite, Digits::Binary, 100),
        (Modulus::Prime, Digits::Balanced(5), 101),
        (Modulus::Composite, Digits::Balanced(12), 140),
    ] {
        let (master, engine) = setup(Spec { attributes: 3, degree: 256, modulus_bits, modulus, digits });
        let message: [u8; 32] = rng.random();
        let ciphertexts: Vec<_> =
            (0..8).map(|x| engine.encrypt(&bits(x, 3), &message, &mut rng).unwrap()).collect();
        for _ in 0..4 {
            let (circuit, values) = random_circuit(&mut rng);
            let (policy, changing) = engine.eval_both(&circuit, &ciphertexts[5]).unwrap();
            assert_eq!(
                (&policy, &changing),
                (&engine.eval_pk(&circuit).unwrap(), &policy.eval_ct(&ciphertexts[5]).unwrap())
            );
            let key = master.issue(&policy, &mut rng).unwrap();
            for (ciphertext, value) in ciphertexts.iter().zip(values) {
                let opens = *key.decrypt(&policy.eval_ct(ciphertext).unwrap()).unwrap() == message;
                assert_eq!(
                    (opens, circuit.allows(ciphertext.attributes())),
                    (value == 0, value == 0),
                    "{circuit:?}"
                );
                outcomes[usize::from(opens)] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 30), "{outcomes:?}");
}

#[test]
fn the_first_rows_of_table_vii_decrypt_and_deny() {
    for modulus in [Modulus::Prime, Modulus::Composite] {
        for PaperRow { spec, .. } in PaperRow::all(modulus).into_iter().take(2) {
            let ((master, engine), tree) = (setup(spec), Circuit::nand_tree(spec.attributes).unwrap());
            let (policy, message) = (engine.eval_pk(&tree).unwrap(), vec![0xA7; spec.degree / 8]);
            let key = master.issue(&policy, &mut rng(2)).unwrap();
            for is_set in [false, true] {
                let ciphertext =
                    engine.encrypt(&vec![is_set; spec.attributes], &message, &mut rng(3)).unwrap();
                let opens = *key.decrypt(&policy.eval_ct(&ciphertext).unwrap()).unwrap() == message;
                assert_eq!(opens, is_set == (spec.attributes == 2));
            }
        }
    }
}

#[test]
fn a_denied_reader_gains_nothing_by_editing_the_attributes() {
    let spec = PaperRow::all(Modulus::Composite)[0].spec;
    let ((master, engine), message) = (setup(spec), [1; 128]);
    let policy = engine.eval_pk(&Circuit::nand_tree(2).unwrap()).unwrap();
    let key = master.issue(&policy, &mut rng(4)).unwrap();
    let mut bytes = engine.encrypt(&[true, false], &message, &mut rng(5)).unwrap().to_bytes();
    bytes[11] = 1;
    let edited = Ciphertext::from_bytes(master.public_key().params(), &bytes).unwrap();
    assert_eq!(edited.attributes(), [true, true]);
    assert_ne!(*key.decrypt(&policy.eval_ct(&edited).unwrap()).unwrap(), message);
}

#[test]
fn what_does_not_fit_is_refused() {
    let spec = PaperRow::all(Modulus::Composite)[0].spec;
    let (master, engine) = setup(spec);
    let (x, y) = (Wire::Attribute(0), Wire::Attribute(1));
    let deep = Circuit::new(2, vec![Gate::Nand(x, y), Gate::Nand(x, Wire::Gate(0))]).unwrap();
    let refusal = master.issue(&engine.eval_pk(&deep).unwrap(), &mut rng(0)).unwrap_err();
    assert!(refusal.to_string().contains("too deep"));
    assert_eq!(engine.eval_pk(&Circuit::nand_tree(4).unwrap()), Err(Error::ParamsMismatch));
    assert!(engine.encrypt(&[true], &[0; 128], &mut rng(0)).is_err());
    assert!(engine.encrypt(&[true; 2], &[0; 127], &mut rng(0)).is_err());
    let other = MasterKey::from_seed(master.public_key().params(), &[2; 32]);
    let policy = engine.eval_pk(&Circuit::nand_tree(2).unwrap()).unwrap();
    assert_eq!(other.issue(&policy, &mut rng(0)).err(), Some(Error::ParamsMismatch));

    assert!(Circuit::new(2, Vec::new()).is_err() && Circuit::nand_tree(6).is_err());
    assert!(Circuit::new(1, vec![Gate::Add(x, y)]).is_err());
    assert!(Circuit::new(1, vec![Gate::Add(x, Wire::Gate(0))]).is_err());
    let squares = (0..8).map(|i| Gate::Multiply(Wire::Gate(i), Wire::Gate(i)));
    assert!(Circuit::new(1, [Gate::Add(x, x)].into_iter().chain(squares).collect()).is_err());
}
