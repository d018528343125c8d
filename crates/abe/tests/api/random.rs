//! Random policies, as text and with an evaluation that shares no code with the crate's.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use veilbus_abe::policy::Schema;

const DEPARTMENTS: [&str; 5] = ["cardiology", "oncology", "in", "x-ray", "pédiatrie"];

pub fn schema() -> Schema {
    Schema::parse(["urgent", &format!("dept={}", DEPARTMENTS.join(",")), "level=0..7", "heat=-20..45", "vip"])
        .unwrap()
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    urgent: bool,
    vip: bool,
    dept: &'static str,
    level: i64,
    heat: i64,
}

impl Record {
    pub fn draw(rng: &mut StdRng) -> Self {
        Self {
            urgent: rng.random(),
            vip: rng.random(),
            dept: DEPARTMENTS.choose(rng).unwrap(),
            level: rng.random_range(0..=7),
            heat: rng.random_range(-20..=45),
        }
    }

    pub fn bits(&self, schema: &Schema) -> u64 {
        let Self { urgent, vip, dept, level, heat } = self;
        let text = format!("heat={heat} vip={vip} dept={dept} urgent={urgent} level={level}");
        schema.encode(text.split(' ').map(|pair| pair.split_once('=').unwrap())).unwrap()
    }
}

pub type Meaning = Box<dyn Fn(&Record) -> bool>;

pub fn policy(rng: &mut StdRng, depth: u32) -> (String, Meaning) {
    if depth == 0 || rng.random_ratio(1, 6) {
        return test(rng);
    }
    let (texts, parts): (Vec<String>, Vec<Meaning>) =
        (0..rng.random_range(2..=4)).map(|_| policy(rng, depth - 1)).unzip();
    let (len, count) = (parts.len(), rng.random_range(1..=parts.len()));
    let (text, wanted) = match rng.random_range(0..4) {
        0 => (format!("({})", texts.join(" and ")), len..=len),
        1 => (format!("({})", texts.join(" or ")), 1..=len),
        2 => (format!("not ({})", texts.join(" or ")), 0..=0),
        _ => (format!("{count} of ({})", texts.join(", ")), count..=len),
    };
    (text, Box::new(move |record| wanted.contains(&parts.iter().filter(|part| part(record)).count())))
}

fn test(rng: &mut StdRng) -> (String, Meaning) {
    let (Record { dept, level, heat, .. }, other) = (Record::draw(rng), Record::draw(rng));
    let (low, high, limit) = (heat.min(other.heat), heat.max(other.heat), rng.random_range(-25..=50));
    let tests: [(String, Meaning); 13] = [
        ("urgent".into(), Box::new(|r| r.urgent)),
        ("not vip".into(), Box::new(|r| !r.vip)),
        ("vip != false".into(), Box::new(|r| r.vip)),
        (format!("dept={dept}"), Box::new(move |r| r.dept == dept)),
        (format!("dept != {dept}"), Box::new(move |r| r.dept != dept)),
        (
            format!("dept in ({dept}, {})", other.dept),
            Box::new(move |r| [dept, other.dept].contains(&r.dept)),
        ),
        (format!("level = {level}"), Box::new(move |r| r.level == level)),
        (format!("level<={level}"), Box::new(move |r| r.level <= level)),
        (format!("level>{level}"), Box::new(move |r| r.level > level)),
        (format!("heat<{limit}"), Box::new(move |r| r.heat < limit)),
        (format!("heat >= {limit}"), Box::new(move |r| r.heat >= limit)),
        (
            format!("heat in ({low}..{high}, 0)"),
            Box::new(move |r| (low..=high).contains(&r.heat) || r.heat == 0),
        ),
        (format!("level not in ({level}, 3)"), Box::new(move |r| r.level != level && r.level != 3)),
    ];
    let index = rng.random_range(0..tests.len());
    tests.into_iter().nth(index).unwrap()
}
