//! `tally` through its public interface.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{
    Error, Security,
    tally::{Demand, Params, PublicKey, ReKey, RelinKey, SecretKey, Sum},
};

fn demand(entries: usize, products: &[(usize, usize)], total_bits: u32, hops: u32) -> Demand {
    let mut demand = Demand::default();
    (demand.entries, demand.products) = (entries, products.to_vec());
    (demand.total_bits, demand.hops) = (total_bits, hops);
    demand
}

/// A key for each hop and one for the last reader, with every object passed through its bytes.
struct Zones {
    params: Params,
    secrets: Vec<SecretKey>,
    publics: Vec<PublicKey>,
    rekeys: Vec<ReKey>,
    relin: Option<RelinKey>,
    rng: StdRng,
}

impl Zones {
    fn new(demand: &Demand) -> Self {
        let params = Params::from_bytes(&Params::generate(demand).unwrap().to_bytes()).unwrap();
        assert!(params.is_fit_for_topics() && params.log2_failure() < -128.0, "{params}");
        let mut rng = StdRng::seed_from_u64(7);
        let secrets: Vec<_> =
            (0..=demand.hops).map(|_| SecretKey::from_seed(&params, &rng.random())).collect();
        let public =
            |secret: &SecretKey| PublicKey::from_bytes(&params, &secret.public_key().to_bytes()).unwrap();
        let publics: Vec<_> = secrets.iter().map(public).collect();
        let rekeys = secrets.iter().zip(&publics[1..]).map(|(source, target)| {
            ReKey::from_bytes(&params, &source.rekey(target, &mut rng).unwrap().to_bytes()).unwrap()
        });
        let rekeys = rekeys.collect();
        let relin = secrets[0].relinearisation_key(&mut rng);
        let relin = relin.map(|key| RelinKey::from_bytes(&params, &key.to_bytes()).unwrap());
        assert_eq!(relin.is_some(), !demand.products.is_empty());
        Self { params, secrets, publics, rekeys, relin, rng }
    }

    fn sum(&mut self, readings: &[Vec<i64>]) -> Sum {
        let mut total = Sum::new(&self.params);
        for batch in readings.chunks(2) {
            let mut sum = Sum::new(&self.params);
            for reading in batch {
                let bytes = self.publics[0].encrypt(reading, &mut self.rng).unwrap();
                assert_eq!(bytes.len(), self.params.reading_bytes());
                sum.add_reading(&bytes).unwrap();
            }
            total.add(&Sum::from_bytes(&self.params, &sum.to_bytes()).unwrap()).unwrap();
        }
        total
    }

    fn deliver(&self, sum: &Sum, seed: u8, keep: &[bool]) -> Vec<u8> {
        let prepared = self.publics[0].prepare(sum, self.relin.as_ref(), &[seed; 32]).unwrap();
        prepared.deliver(&self.rekeys[0], keep).unwrap()
    }

    /// Compares a delivery at every hop with the plain outputs.
    fn check(&self, mut sum: Sum, readings: &[Vec<i64>]) {
        let entry = |i: usize| readings.iter().map(move |reading| i128::from(reading[i]));
        let sums = (0..self.params.entries()).map(|i| entry(i).sum());
        let products =
            self.params.products().iter().map(|&(a, b)| entry(a).zip(entry(b)).map(|(x, y)| x * y).sum());
        let expected: Vec<Option<i128>> = sums.chain(products).map(Some).collect();
        for (hop, rekey) in self.rekeys.iter().enumerate() {
            assert_eq!(sum.hops_left(), self.params.hops() - hop as u32);
            let relin = self.relin.as_ref().filter(|_| hop == 0);
            let prepared = self.publics[hop].prepare(&sum, relin, &[1; 32]).unwrap();
            let delivered = prepared.deliver(rekey, &vec![true; expected.len()]).unwrap();
            assert_eq!(delivered.len(), self.params.delivered_bytes());
            assert_eq!(*self.secrets[hop + 1].decrypt(&delivered).unwrap(), expected, "{}", self.params);
            match prepared.forward(rekey) {
                Ok(next) => sum = Sum::from_bytes(&self.params, &next.to_bytes()).unwrap(),
                Err(error) => assert_eq!((error, sum.hops_left()), (Error::LastHop, 1)),
            }
        }
    }
}

/// The same sum with the count, and so the floods, of a full one.
fn filled(params: &Params, sum: &Sum) -> Sum {
    let mut bytes = sum.to_bytes();
    bytes[11..19].copy_from_slice(&params.readings_max().to_le_bytes());
    Sum::from_bytes(params, &bytes).unwrap()
}

#[test]
fn outputs_match_a_plain_computation_at_every_hop() {
    let all_pairs: Vec<_> = (0..24).flat_map(|i| (0..=i).map(move |j| (40 * i + 3, 40 * j + 3))).collect();
    let mut demands = vec![
        Demand::default(),
        demand(3, &[], 41, 4),
        demand(1024, &[], 100, 1),
        demand(1, &[(0, 0)], 58, 1),
        demand(5, &[(3, 1), (1, 1), (1, 3), (4, 3)], 41, 3),
        demand(1024, &all_pairs, 58, 1),
        demand(2, &[(0, 1)], 112, 4),
        demand(2, &[], 64, 2),
    ];
    (demands[6].readings_max, demands[7].readings_max) = (1 << 32, 1 << 32);
    demands[7].security = Security::Bits256;
    for demand in demands {
        let mut zones = Zones::new(&demand);
        let bits = if demand.products.is_empty() { demand.total_bits - 4 } else { demand.total_bits / 2 - 2 };
        let mut reading =
            || (0..demand.entries).map(|_| zones.rng.random::<i64>() >> (63 - bits.min(63))).collect();
        let readings: Vec<Vec<i64>> = (0..5).map(|_| reading()).collect();
        let sum = zones.sum(&readings);
        assert_eq!(sum.count(), 5);
        zones.check(filled(&zones.params, &sum), &readings);
    }
}

#[test]
fn outputs_are_exact_at_the_edges_of_their_range() {
    let edge = (1 << 40) - 1;
    let cases = [
        (demand(4, &[], 41, 1), vec![vec![edge, -edge, edge, -1], vec![0, 0, -edge, 0]]),
        (demand(2, &[], 66, 1), vec![vec![i64::MAX, i64::MIN + 1]; 4]),
        (demand(2, &[], 2, 1), vec![vec![1, -1]]),
        (
            demand(4, &[(0, 1), (0, 2)], 41, 1),
            vec![vec![(1 << 20) - 1, (1 << 20) + 1, -(1 << 20) - 1, -edge]],
        ),
        (demand(1, &[(0, 0)], 41, 1), vec![vec![1 - (1 << 20)], vec![1448], vec![-21], vec![2], vec![1]]),
        (demand(1, &[(0, 0)], 41, 1), vec![]),
    ];
    for (demand, readings) in cases {
        let mut zones = Zones::new(&demand);
        let sum = zones.sum(&readings);
        zones.check(sum, &readings);
    }
}

#[test]
fn a_selection_leaves_coefficients_out_and_repeats_the_rest() {
    let mut zones = Zones::new(&demand(96, &[(0, 1)], 41, 1));
    let sum = zones.sum(&[(1..=96).collect()]);
    let first = |count| (0..97).map(|i| i < count).collect::<Vec<_>>();
    let (narrow, wide) = (zones.deliver(&sum, 1, &first(32)), zones.deliver(&sum, 1, &first(97)));
    let expected: Vec<_> = (1..=97).map(|i| (i <= 32).then_some(i)).collect();
    assert_eq!(*zones.secrets[1].decrypt(&narrow).unwrap(), expected);
    assert!(narrow.len() < wide.len());
    // After the header and the selection: the first coefficients of c0, and at the end c1.
    assert_eq!(narrow[23..100], wide[23..100]);
    assert_eq!(narrow[narrow.len() - 8192..], wide[wide.len() - 8192..]);
    assert_eq!(*zones.secrets[1].decrypt(&zones.deliver(&sum, 1, &first(0))).unwrap(), [None; 97]);

    assert_eq!(zones.deliver(&sum, 1, &first(97)), wide);
    assert_ne!(zones.deliver(&sum, 2, &first(97))[23..100], wide[23..100]);
    assert_ne!(zones.secrets[0].decrypt(&narrow).unwrap()[0], Some(1));
}

#[test]
fn misuse_is_refused_and_changes_nothing() {
    let mut small = demand(2, &[(0, 1)], 20, 2);
    small.readings_max = 3;
    let (mut zones, mut other) = (Zones::new(&small), Zones::new(&Demand::default()));
    let reading = zones.publics[0].encrypt(&[1, 2], &mut zones.rng).unwrap();
    let mut sum = zones.sum(&[vec![1, 2], vec![3, 4]]);
    let before = sum.to_bytes();
    assert_eq!(sum.add(&sum.clone()), Err(Error::TooManyReadings(3)));
    assert_eq!(sum.add(&other.sum(&[])), Err(Error::ParamsMismatch));
    assert!(matches!(sum.add_reading(&[&reading[..], &[0]].concat()), Err(Error::Malformed(_))));
    assert!(matches!(sum.add_reading(&before), Err(Error::WrongKind { .. })));
    assert_eq!(sum.to_bytes(), before);
    sum.add_reading(&reading).unwrap();
    assert_eq!(sum.add_reading(&reading), Err(Error::TooManyReadings(3)));

    assert!(matches!(zones.publics[0].encrypt(&[1], &mut zones.rng), Err(Error::InvalidPlaintext(_))));
    assert!(matches!(zones.publics[0].prepare(&sum, None, &[0; 32]), Err(Error::InvalidOperation(_))));
    let empty = zones.sum(&[]);
    let prepared = zones.publics[0].prepare(&empty, zones.relin.as_ref(), &[0; 32]).unwrap();
    assert!(matches!(prepared.deliver(&zones.rekeys[0], &[true]), Err(Error::InvalidOperation(_))));
    assert_eq!(prepared.deliver(&other.rekeys[0], &[true; 3]), Err(Error::ParamsMismatch));
    let mut forwarded = prepared.forward(&zones.rekeys[0]).unwrap();
    assert!(matches!(forwarded.add_reading(&reading), Err(Error::InvalidOperation(_))));
    assert!(matches!(empty.clone().add(&forwarded), Err(Error::InvalidOperation(_))));
}

#[test]
fn demands_past_a_limit_name_their_field() {
    let refused = |change: fn(&mut Demand)| {
        let mut demand = Demand::default();
        change(&mut demand);
        match Params::generate(&demand) {
            Err(Error::Unsatisfiable { demand, .. }) => demand,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(refused(|d| d.entries = 0), "entries");
    assert_eq!(refused(|d| d.entries = 1025), "entries");
    assert_eq!(refused(|d| d.products = vec![(0, 1)]), "products");
    assert_eq!(refused(|d| (d.entries, d.products) = (25, (0..25).map(|i| (i, i)).collect())), "products");
    assert_eq!(refused(|d| d.total_bits = 113), "total_bits");
    assert_eq!(refused(|d| d.readings_max = (1 << 32) + 1), "readings_max");
    assert_eq!(refused(|d| d.hops = 0), "hops");
    assert_eq!(refused(|d| (d.hops, d.products) = (24, vec![(0, 0)])), "hops");
    assert_eq!(refused(|d| d.delivery_budget = 0), "delivery_budget");
    assert_eq!(refused(|d| (d.statistical_bits, d.delivery_budget) = (129, 1)), "statistical_bits");
}
