//! `bgv` through its public interface, against plain arithmetic.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use veilbus_pre::{
    Error, Security,
    bgv::{Ciphertext, Demand, Params, PublicKey, RelinKey, Rotation, RotationKey, SecretKey},
};

fn demand(depth: u32, hops: u32) -> Demand {
    let mut demand = Demand::default();
    (demand.depth, demand.hops) = (depth, hops);
    demand
}

/// A ciphertext, and what it should hold.
#[derive(Clone)]
struct Twin {
    sealed: Ciphertext,
    plain: Vec<u32>,
}

/// One party's keys. Each operation is done on both halves of a [`Twin`], which are then compared.
struct Party {
    params: Params,
    secret: SecretKey,
    public: PublicKey,
    relin: RelinKey,
    left: RotationKey,
    rng: StdRng,
}

impl Party {
    fn new(params: &Params, seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let secret = SecretKey::generate(params, &mut rng);
        let relin = RelinKey::from_bytes(params, &secret.relinearisation_key(&mut rng).to_bytes()).unwrap();
        let left = secret.rotation_key(Rotation::Left(1), &mut rng).to_bytes();
        let left = RotationKey::from_bytes(params, &left).unwrap();
        Self { params: params.clone(), public: secret.public_key(), secret, relin, left, rng }
    }

    fn of(demand: &Demand) -> Self {
        Self::new(&Params::generate(demand).unwrap(), 0)
    }

    /// Random, but for the values at the edges.
    fn values(&mut self) -> Vec<u32> {
        let t = self.params.plaintext_modulus();
        let random = (4..self.params.degree()).map(|_| self.rng.random_range(0..t));
        [0, t - 1, t / 2, t / 2 + 1].into_iter().chain(random).collect()
    }

    fn fresh(&mut self) -> Twin {
        let plain = self.values();
        let sealed = self.public.encrypt(&plain, &mut self.rng);
        self.check(sealed, plain)
    }

    #[track_caller]
    fn check(&self, sealed: Result<Ciphertext, Error>, plain: Vec<u32>) -> Twin {
        let sealed = Ciphertext::from_bytes(&self.params, &sealed.unwrap().to_bytes()).unwrap();
        assert!(*self.secret.decrypt(&sealed).unwrap() == plain, "wrong slots in {}", self.params);
        Twin { sealed, plain }
    }

    fn combine(&self, a: &[u32], b: &[u32], operation: fn(i64, i64) -> i64) -> Vec<u32> {
        let t = self.params.plaintext_modulus().into();
        a.iter().zip(b).map(|(&a, &b)| operation(a.into(), b.into()).rem_euclid(t) as u32).collect()
    }

    fn add(&self, a: &Twin, b: &Twin) -> Twin {
        self.check(a.sealed.add(&b.sealed), self.combine(&a.plain, &b.plain, |a, b| a + b))
    }

    fn subtract(&self, a: &Twin, b: &Twin) -> Twin {
        self.check(a.sealed.subtract(&b.sealed), self.combine(&a.plain, &b.plain, |a, b| a - b))
    }

    fn multiply(&self, a: &Twin, b: &Twin) -> Twin {
        self.check(a.sealed.multiply(&b.sealed, &self.relin), self.combine(&a.plain, &b.plain, |a, b| a * b))
    }

    fn rotate(&self, a: &Twin, key: &RotationKey, steps: usize) -> Twin {
        let (mut plain, columns) = (a.plain.clone(), self.params.degree() / 2);
        plain.chunks_mut(columns).for_each(|row| row.rotate_left(steps % columns));
        self.check(a.sealed.rotate(key), plain)
    }

    fn switch(&self, a: &Twin, level: usize) -> Twin {
        self.check(a.sealed.switch_modulus(level), a.plain.clone())
    }

    fn send(&mut self, a: &Twin, target: &Self) -> Twin {
        let rekey = self.secret.rekey(&target.public, &mut self.rng).unwrap();
        let prepared = self.public.prepare(&a.sealed, &[1; 32]).unwrap();
        target.check(prepared.reencrypt(&rekey), a.plain.clone())
    }

    /// The noisiest sum that the default demand allows: eight times one rotated term.
    fn full_sum(&self, term: &Twin) -> Twin {
        (0..3).fold(self.rotate(term, &self.left, 1), |sum, _| self.add(&sum, &sum))
    }
}

#[test]
fn every_operation_matches_plain_arithmetic() {
    for (t, security) in [(65537, Security::Bits128), (1_073_479_681, Security::Bits256)] {
        let mut demand = demand(2, 0);
        (demand.plaintext_modulus, demand.security) = (t, security);
        let mut party = Party::of(&demand);
        assert!(party.params.security() >= Some(security));
        let (x, y, values) = (party.fresh(), party.fresh(), party.values());
        let (degree, top) = (party.params.degree(), x.sealed.level());

        // A fresh input, and one whose level and factor have both changed.
        for x in [x.clone(), party.switch(&party.multiply(&x, &y), top - 1)] {
            party.add(&x, &y);
            party.subtract(&x, &y);
            party.subtract(&y, &x);
            party.multiply(&x, &y);
            party.check(x.sealed.add_plain(&values), party.combine(&x.plain, &values, |a, b| a + b));
            party.check(x.sealed.multiply_plain(&values), party.combine(&x.plain, &values, |a, b| a * b));
            let kept = (0..degree).map(|i| if i == 1 || i == 4 { x.plain[i] } else { 0 });
            party.check(x.sealed.select(&[false, true, false, false, true]), kept.collect());
            for steps in [0, 5, degree / 2 - 1, 3 * degree + 2] {
                let key = party.secret.rotation_key(Rotation::Left(steps), &mut party.rng);
                party.rotate(&x, &key, steps);
            }
            let swap = party.secret.rotation_key(Rotation::SwapRows, &mut party.rng);
            party.check(x.sealed.rotate(&swap), [&x.plain[degree / 2..], &x.plain[..degree / 2]].concat());
        }
        let sizes = [2, 3].map(|level| party.switch(&x, level).sealed.to_bytes().len());
        assert!(sizes[0] < sizes[1]);
    }
}

#[test]
fn terms_with_different_histories_add_up() {
    let mut party = Party::of(&demand(3, 0));
    let x = party.fresh();
    let square = party.multiply(&x, &x);
    let cube = party.multiply(&square, &x);
    let terms =
        [party.switch(&x, 2), party.multiply(&cube, &x), party.multiply(&square, &square), cube, square, x];
    for (a, b) in terms.iter().flat_map(|a| terms.iter().map(move |b| (a, b))) {
        assert_eq!(party.add(a, b).sealed.level(), a.sealed.level().min(b.sealed.level()));
    }
}

#[test]
fn a_set_holds_its_depth_and_hops_in_every_order_and_no_more() {
    let params = Params::generate(&demand(2, 2)).unwrap();
    let mut parties = [0, 1, 2].map(|seed| Party::new(&params, seed));
    for order in ["mmhh", "mhmh", "mhhm", "hmmh", "hmhm", "hhmm"] {
        let (fresh, mut holder) = (parties[0].fresh(), 0);
        let mut x = parties[0].full_sum(&fresh);
        for step in order.chars() {
            let term = if step == 'm' {
                parties[holder].multiply(&x, &x)
            } else {
                let [source, target] = parties.get_disjoint_mut([holder, holder + 1]).unwrap();
                holder += 1;
                source.send(&x, target)
            };
            x = parties[holder].full_sum(&term);
        }
        assert_eq!(parties[2].public.prepare(&x.sealed, &[1; 32]).err(), Some(Error::NoiseOverflow));
    }
}

#[test]
fn inputs_under_different_keys_meet_under_one() {
    let params = Params::generate(&demand(2, 2)).unwrap();
    let [mut first, mut second, mut hub, reader] = [0, 1, 2, 3].map(|seed| Party::new(&params, seed));
    let (x, y, own) = (first.fresh(), second.fresh(), hub.fresh());
    let (x, y) = (first.send(&x, &hub), second.send(&y, &hub));
    let result = hub.add(&hub.multiply(&x, &y), &own);
    let mut one_slot = vec![0; params.degree()];
    one_slot[1] = result.plain[1];
    let selected = hub.check(result.sealed.select(&[false, true]), one_slot);
    let delivered = hub.send(&selected, &reader);
    assert!(*hub.secret.decrypt(&delivered.sealed).unwrap() != delivered.plain);
}

#[test]
fn a_hop_repeats_itself_unless_the_seed_changes() {
    let mut party = Party::of(&Demand::default());
    let (x, rekey) = (party.fresh(), party.secret.rekey(&party.public, &mut party.rng).unwrap());
    let hop =
        |seed| party.public.prepare(&x.sealed, &[seed; 32]).unwrap().reencrypt(&rekey).unwrap().to_bytes();
    assert!(hop(1) == hop(1) && hop(1) != hop(2));
}

/// Every result up to the refusal must still be right.
#[test]
fn overflow_is_an_error_and_never_a_wrong_result() {
    type Operation = fn(&Party, &Ciphertext) -> Result<Ciphertext, Error>;
    type OnSlot = fn(u64) -> u64;
    let mut party = Party::of(&demand(2, 0));
    let (x, t) = (party.fresh(), u64::from(party.params.plaintext_modulus()));
    let operations: [(Operation, OnSlot, usize); 4] = [
        (|_, x| x.add(x), |x| 2 * x, 80),
        (|party, x| x.multiply(x, &party.relin), |x| x * x, 2),
        (|party, x| x.multiply_plain(&vec![32768; party.params.degree()]), |x| x << 15, 2),
        (|_, x| x.select(&[true; 16]), |x| x, 2),
    ];
    for (operation, plain, least) in operations {
        let (mut sealed, mut expected, mut done) = (x.sealed.clone(), x.plain[..16].to_vec(), 0);
        while let Ok(next) = operation(&party, &sealed) {
            assert!(next.noise_budget_bits() < sealed.noise_budget_bits());
            expected.iter_mut().for_each(|slot| *slot = (plain(u64::from(*slot)) % t) as u32);
            assert_eq!(party.secret.decrypt(&next).unwrap()[..16], expected);
            (sealed, done) = (next, done + 1);
        }
        assert!(done >= least, "{done}");
        assert_eq!(operation(&party, &sealed).err(), Some(Error::NoiseOverflow));
    }

    let mut wide = demand(1, 0);
    wide.plaintext_modulus = 1_073_479_681;
    assert_eq!(Party::of(&wide).fresh().sealed.switch_modulus(1).err(), Some(Error::NoiseOverflow));
}

#[test]
fn misuse_is_refused() {
    let (mut party, mut other) = (Party::of(&demand(1, 1)), Party::of(&demand(1, 0)));
    let (x, foreign) = (party.fresh().sealed, other.fresh().sealed);
    for values in [vec![65537], vec![0; party.params.degree() + 1]] {
        for result in
            [party.public.encrypt(&values, &mut party.rng), x.add_plain(&values), x.multiply_plain(&values)]
        {
            assert!(matches!(result, Err(Error::InvalidPlaintext(_))));
        }
    }
    for level in [0, x.level() + 1] {
        assert!(matches!(x.switch_modulus(level), Err(Error::InvalidOperation(_))));
    }
    let foreign_rekey = other.secret.rekey(&other.public, &mut other.rng).unwrap();
    let mixed = [
        x.add(&foreign).err(),
        x.subtract(&foreign).err(),
        x.multiply(&foreign, &party.relin).err(),
        x.multiply(&x, &other.relin).err(),
        x.rotate(&other.left).err(),
        party.secret.decrypt(&foreign).err(),
        party.secret.rekey(&other.public, &mut party.rng).err(),
        party.public.prepare(&foreign, &[0; 32]).err(),
        party.public.prepare(&x, &[0; 32]).unwrap().reencrypt(&foreign_rekey).err(),
    ];
    assert!(mixed.iter().all(|error| *error == Some(Error::ParamsMismatch)), "{mixed:?}");
    assert_eq!(
        format!("{:?}", party.secret),
        format!("SecretKey {{ params: Params({}), .. }}", party.params)
    );
}

#[test]
fn the_generator_meets_a_demand_or_names_the_field() {
    let generate = |change: fn(&mut Demand)| {
        let mut demand = Demand::default();
        change(&mut demand);
        match Params::generate(&demand) {
            Ok(params) => params.to_string(),
            Err(Error::Unsatisfiable { demand, .. }) => demand.to_owned(),
            Err(error) => panic!("{error}"),
        }
    };
    assert_eq!(generate(|_| ()), "bgv-128-n8192-t65537-l4");
    assert!(generate(|d| d.slots = 8193).contains("-n16384-"));
    assert!(generate(|d| (d.depth, d.hops) = (16, 0)).starts_with("bgv-128-n32768-"));
    assert!(generate(|d| (d.depth, d.hops) = (0, 14)).starts_with("bgv-128-n32768-"));
    assert_eq!(generate(|d| d.slots = 32769), "slots");
    assert_eq!(generate(|d| d.depth = 30), "depth");
    assert_eq!(generate(|d| d.depth = u32::MAX), "depth");
    assert_eq!(generate(|d| d.hops = 30), "hops");
    assert_eq!(generate(|d| d.hops = u32::MAX), "hops");
    assert_eq!(generate(|d| d.plaintext_modulus = 65536), "plaintext_modulus");
    assert_eq!(generate(|d| d.plaintext_modulus = 12289), "plaintext_modulus");
    assert_eq!(generate(|d| d.statistical_bits = 0), "statistical_bits");
}
