//! BV-PRE and NTRU-ABD-PRE through the public interface.

mod bytes;
mod formats;
mod generator;
mod hops;

use rand::{RngExt, rngs::StdRng};
use veilbus_pre::{
    Plaintext, Scheme,
    classic::{Demand, Params, Variant},
};

const VARIANTS: [Variant; 4] =
    [Variant::BvPre, Variant::BvPrePreprocess, Variant::NtruAbdPre, Variant::Picador];

fn demand(variant: Variant, plaintext_modulus: u32, window: u32, hops: u32) -> Demand {
    let mut demand = Demand::default();
    (demand.variant, demand.plaintext_modulus) = (variant, plaintext_modulus);
    (demand.window, demand.hops) = (window, hops);
    demand
}

fn generate(variant: Variant, plaintext_modulus: u32, window: u32, hops: u32) -> Params {
    Params::generate(&demand(variant, plaintext_modulus, window, hops)).unwrap()
}

fn random_plaintext(params: &Params, rng: &mut StdRng) -> Plaintext {
    let p = params.plaintext_modulus();
    let coefficients: Vec<u32> = (0..params.plaintext_len()).map(|_| rng.random_range(0..p)).collect();
    Plaintext::new(p, &coefficients).unwrap()
}

/// A cell of Tables 3 to 5 of "Fast Proxy Re-Encryption", or of PICADOR's Table 1.
struct Cell {
    line: &'static str,
    demand: Demand,
    degree: usize,
    /// `None` where the paper has a dash.
    printed_bits: Option<u32>,
}

fn cells() -> Vec<Cell> {
    let parse = |line: &'static str| {
        let [source, table, scheme, p, r, d, n, k, ..] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("{line} has too few fields");
        };
        let variant = match (source, scheme) {
            ("FastPRE", "BV-PRE") => Variant::BvPrePreprocess,
            ("FastPRE", "NTRU-ABD-PRE") => Variant::NtruAbdPre,
            ("PICADOR", "NTRU-ABD-PRE") => Variant::Picador,
            _ => panic!("{line} has an unknown scheme"),
        };
        let mut demand = demand(variant, p.parse().unwrap(), r.parse().unwrap(), d.parse().unwrap());
        let degree = n.parse().unwrap();
        // Table 3 fixes the degree, and the others search for it.
        demand.degree = (table == "3").then_some(degree);
        Cell { line, demand, degree, printed_bits: k.parse().ok() }
    };
    include_str!("../data/pre-parameter-tables.csv").lines().skip(1).map(parse).collect()
}
