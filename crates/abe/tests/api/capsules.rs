//! The practical set, from end to end.

use rand::RngExt;
use veilbus_abe::{
    Capsule, Delivered, Error, EvaluationKey, MasterKey, Next, Node, PolicyKey, Program, PublicKey,
    policy::Policy,
};

use crate::{
    random::{self, Record},
    rng,
};

#[test]
fn a_key_opens_exactly_what_its_policy_allows() {
    let (schema, mut rng) = (random::schema(), rng(1));
    let (bits, master) = (schema.bits(), MasterKey::from_seed(schema.bits(), &[1; 32]).unwrap());
    let public = PublicKey::from_bytes(bits, &master.public_key().to_bytes()).unwrap();
    // The data comes first, and the policies later.
    let published: Vec<_> = (0..24)
        .map(|_| {
            let (record, secret) = (Record::draw(&mut rng), rng.random());
            let capsule = public.encapsulate(record.bits(&schema), &secret, &mut rng).unwrap().to_bytes();
            assert_eq!(capsule.len(), Capsule::bytes(bits));
            (record, secret, Capsule::from_bytes(bits, &capsule).unwrap())
        })
        .collect();
    let mut outcomes = [0; 2];
    for depth in (0..3).cycle().take(42) {
        let (text, meaning) = random::policy(&mut rng, depth);
        let (key, evaluation) =
            master.issue(&Policy::parse(&schema, &text).unwrap().program().unwrap(), &mut rng).unwrap();
        let key = PolicyKey::from_bytes(bits, &key.to_bytes()).unwrap();
        let evaluator =
            public.evaluator(&EvaluationKey::from_bytes(bits, &evaluation.to_bytes()).unwrap()).unwrap();
        for (record, secret, capsule) in &published {
            let delivered = evaluator.evaluate(capsule, record.bits(&schema)).unwrap().to_bytes();
            let opened = key.decapsulate(&Delivered::from_bytes(bits, &delivered).unwrap()).unwrap();
            assert_eq!(*opened == *secret, meaning(record), "{text} on {record:?}");
            outcomes[usize::from(meaning(record))] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 300), "{outcomes:?}");
}

#[test]
fn a_denied_reader_gains_nothing_by_claiming_other_attributes() {
    let schema = veilbus_abe::policy::Schema::parse(["level=0..31"]).unwrap();
    let (master, mut rng) = (MasterKey::from_seed(5, &[2; 32]).unwrap(), rng(2));
    let capsule = master.public_key().encapsulate(20, &[9; 32], &mut rng).unwrap();
    for (policy, allows) in
        [("level != 20", false), ("level < 20", false), ("false", false), ("level = 20", true)]
    {
        let (key, evaluation) =
            master.issue(&Policy::parse(&schema, policy).unwrap().program().unwrap(), &mut rng).unwrap();
        let evaluator = master.public_key().evaluator(&evaluation).unwrap();
        let opens = |claimed: u64| {
            *key.decapsulate(&evaluator.evaluate(&capsule, claimed).unwrap()).unwrap() == [9; 32]
        };
        assert_eq!((0..32).any(opens), allows, "{policy}");
    }
}

#[test]
fn the_key_that_allows_all_opens_only_its_own_authoritys_capsules() {
    let [ours, theirs] = [3, 4].map(|seed| MasterKey::from_seed(1, &[seed; 32]).unwrap());
    let (key, evaluation) = ours.issue(&Program::new(Vec::new(), Next::Allow).unwrap(), &mut rng(3)).unwrap();
    for (master, opens) in [(&ours, true), (&theirs, false)] {
        let capsule = master.public_key().encapsulate(1, &[9; 32], &mut rng(4)).unwrap();
        let delivered = master.public_key().evaluator(&evaluation).unwrap().evaluate(&capsule, 1).unwrap();
        assert_eq!(*key.decapsulate(&delivered).unwrap() == [9; 32], opens);
    }
}

#[test]
fn what_is_out_of_range_is_refused() {
    let chain = |len: u32, bit| {
        let node = |index: u32| Node {
            bit,
            next: [Next::Deny, index.checked_sub(1).map_or(Next::Allow, Next::Node)],
        };
        Program::new((0..len).map(node).collect(), Next::Node(len - 1))
    };
    assert!(chain(129, 0).unwrap_err().to_string().contains("noise budget allows 128"));
    assert!(chain(1, 64).is_err() && Program::new(Vec::new(), Next::Node(0)).is_err());
    assert!(Program::new(vec![Node { bit: 0, next: [Next::Node(0), Next::Allow] }], Next::Node(0)).is_err());
    assert!(MasterKey::from_seed(0, &[0; 32]).is_err() && MasterKey::from_seed(65, &[0; 32]).is_err());

    let [narrow, wide] = [2, 3].map(|bits| MasterKey::from_seed(bits, &[bits as u8; 32]).unwrap());
    assert!(matches!(narrow.public_key().encapsulate(4, &[0; 32], &mut rng(0)), Err(Error::Invalid(_))));
    assert_eq!(narrow.issue(&chain(1, 2).unwrap(), &mut rng(0)).err(), Some(Error::ParamsMismatch));
    let (_, evaluation) = wide.issue(&chain(128, 2).unwrap(), &mut rng(0)).unwrap();
    assert_eq!(narrow.public_key().evaluator(&evaluation).err(), Some(Error::ParamsMismatch));
    let capsule = narrow.public_key().encapsulate(3, &[0; 32], &mut rng(0)).unwrap();
    assert_eq!(
        wide.public_key().evaluator(&evaluation).unwrap().evaluate(&capsule, 3),
        Err(Error::ParamsMismatch)
    );
}
