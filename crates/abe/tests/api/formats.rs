//! Bytes: what a seed stands for never changes, and nothing else is read.

use veilbus_abe::{
    Capsule, Delivered, Error, EvaluationKey, MasterKey, Next, Node, PolicyKey, Program, PublicKey,
    circuit::{self, Ciphertext, Circuit, Device, Engine, Evaluated, Modulus, PaperRow, Params},
};

use crate::rng;

type Reader<'a> = Box<dyn Fn(&[u8]) -> Result<Vec<u8>, Error> + 'a>;

/// Each object comes back as it was, and is refused under another version, kind, set or length.
fn check(objects: &[(Vec<u8>, Reader)]) {
    for (index, (bytes, read)) in objects.iter().enumerate() {
        assert_eq!(read(bytes).as_ref(), Ok(bytes), "object {index}");
        let with = |at: usize| read(&[&bytes[..at], &[99], &bytes[at + 1..]].concat());
        assert_eq!((with(0), with(3)), (Err(Error::UnsupportedVersion(99)), Err(Error::ParamsMismatch)));
        assert!(with(1).is_err() && read(&[bytes, &[0][..]].concat()).is_err());
        assert!([0, 1, 3, 20, bytes.len() - 1].into_iter().all(|len| read(&bytes[..len]).is_err()));
    }
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].into()
}

#[test]
fn the_practical_sets_objects() {
    let master = MasterKey::from_seed(2, &[7; 32]).unwrap();
    let program =
        Program::new(vec![Node { bit: 1, next: [Next::Deny, Next::Allow] }], Next::Node(0)).unwrap();
    let (key, evaluation) = master.issue(&program, &mut rng(0)).unwrap();
    let capsule = master.public_key().encapsulate(2, &[5; 32], &mut rng(1)).unwrap();
    let delivered = master.public_key().evaluator(&evaluation).unwrap().evaluate(&capsule, 2).unwrap();
    let objects: [(_, Reader); 5] = [
        (master.public_key().to_bytes(), Box::new(|bytes| Ok(PublicKey::from_bytes(2, bytes)?.to_bytes()))),
        (capsule.to_bytes(), Box::new(|bytes| Ok(Capsule::from_bytes(2, bytes)?.to_bytes()))),
        (key.to_bytes().to_vec(), Box::new(|bytes| Ok(PolicyKey::from_bytes(2, bytes)?.to_bytes().to_vec()))),
        (evaluation.to_bytes(), Box::new(|bytes| Ok(EvaluationKey::from_bytes(2, bytes)?.to_bytes()))),
        (delivered.to_bytes(), Box::new(|bytes| Ok(Delivered::from_bytes(2, bytes)?.to_bytes()))),
    ];
    check(&objects);
    assert_eq!(objects.each_ref().map(|(bytes, _)| bytes.len()), [36_900, 110_084, 29_700, 14_603, 36_100]);
    assert_eq!(digest(&objects[0].0), "a3f599a2beafc483");
    assert_eq!(format!("{key:?} {master:?}"), "PolicyKey { .. } MasterKey { .. }");
}

#[test]
fn the_circuit_schemes_objects() {
    let params = &Params::even_below_standard(PaperRow::all(Modulus::Prime)[0].spec).unwrap();
    let master = circuit::MasterKey::from_seed(params, &[7; 32]);
    let engine = Engine::new(master.public_key(), Device::Cpu).unwrap();
    let ciphertext = engine.encrypt(&[true, true], &[5; 128], &mut rng(1)).unwrap();
    let (policy, evaluated) = engine.eval_both(&Circuit::nand_tree(2).unwrap(), &ciphertext).unwrap();
    let key = master.issue(&policy, &mut rng(0)).unwrap();
    let objects: [(_, Reader); 4] = [
        (
            master.public_key().to_bytes(),
            Box::new(|bytes| Ok(circuit::PublicKey::from_bytes(params, bytes)?.to_bytes())),
        ),
        (ciphertext.to_bytes(), Box::new(|bytes| Ok(Ciphertext::from_bytes(params, bytes)?.to_bytes()))),
        (evaluated.to_bytes(), Box::new(|bytes| Ok(Evaluated::from_bytes(params, bytes)?.to_bytes()))),
        (
            key.to_bytes().to_vec(),
            Box::new(|bytes| Ok(circuit::PolicyKey::from_bytes(params, bytes)?.to_bytes().to_vec())),
        ),
    ];
    check(&objects);
    assert_eq!(digest(&objects[0].0), "bcddca9c9772c703");
}
