//! The generator against the papers' tables, and its refusals.

use veilbus_pre::{
    Error,
    classic::{Demand, PaperRow, Params, Variant},
};
use veilbus_ring::ntt_primes;

use crate::{VARIANTS, cells, demand, generate};

#[track_caller]
fn blamed(demand: &Demand) -> &'static str {
    match Params::generate(demand) {
        Err(Error::Unsatisfiable { demand, .. }) => demand,
        other => panic!("{demand:?} gave {other:?}"),
    }
}

#[test]
fn every_cell_of_the_papers_tables_follows_from_the_inequalities() {
    let (mut misprinted, mut widened) = (Vec::new(), Vec::new());
    assert_eq!(cells().len(), 130);
    for cell in cells() {
        let Some(printed) = cell.printed_bits else {
            let expected = if cell.demand.hops > 2 { "hops" } else { "degree" };
            assert_eq!(blamed(&cell.demand), expected, "{}", cell.line);
            continue;
        };
        let params = Params::generate(&cell.demand).unwrap();
        assert_eq!(params.degree(), cell.degree, "{}", cell.line);
        assert!(params.log2_failure() < -128.0, "{}", cell.line);
        let q: u128 = params.primes().iter().map(|&prime| u128::from(prime)).product();
        assert_eq!(q.ilog2() + 1, params.modulus_bits(), "{}", cell.line);
        if params.paper_modulus_bits() != printed {
            misprinted.push((params.to_string(), printed, params.paper_modulus_bits()));
        }
        if params.modulus_bits() != params.paper_modulus_bits() {
            widened.push((params.to_string(), params.modulus_bits()));
        }
    }
    assert_eq!(misprinted, [("bv-preprocess-weak-p2-r8-h20-n1024".to_owned(), 25, 26)]);
    assert_eq!(widened, [("bv-preprocess-weak-p2-r1-h1-n8192".to_owned(), 20)]);
    assert_eq!(ntt_primes(19, 8192).next(), None);
}

#[test]
fn degree_512_holds_23_hops_as_the_paper_says() {
    let degree = |hops| generate(Variant::BvPrePreprocess, 2, 1, hops).degree();
    assert_eq!([degree(23), degree(24)], [512, 1024]);
}

#[test]
fn the_presets_are_cells_of_table_4() {
    let presets = [
        (Demand::enterprise(), "bv-preprocess-weak-p65536-r16-h1-n2048", 45),
        (Demand::embedded(), "bv-preprocess-weak-p65536-r1-h1-n1024", 33),
        (Demand::embedded_32_bit(), "bv-preprocess-weak-p2-r4-h1-n512", 18),
    ];
    for (demand, name, bits) in presets {
        let params = Params::generate(&demand).unwrap();
        assert_eq!((params.to_string().as_str(), params.modulus_bits()), (name, bits));
    }
}

#[test]
fn the_rows_of_the_papers_experiments_have_the_printed_sizes() {
    let rows = PaperRow::all();
    let tables = rows.chunk_by(|a, b| a.table == b.table).map(|rows| (rows[0].table, rows.len()));
    let expected = [
        ("Fast PRE Table 6", 11),
        ("Fast PRE Table 7", 10),
        ("Fast PRE Table 8", 10),
        ("Fast PRE Table 9", 7),
        ("PICADOR Table 2", 3),
    ];
    assert_eq!(tables.collect::<Vec<_>>(), expected);
    let cells = cells();
    for (i, row) in rows.iter().enumerate() {
        assert!(!rows[..i].iter().any(|other| other.table == row.table && other.demand == row.demand));
        let cell = cells.iter().find(|cell| cell.demand == row.demand).unwrap();
        let params = Params::generate(&row.demand).unwrap();
        let size = (params.degree(), Some(params.paper_modulus_bits()));
        assert_eq!(size, (cell.degree, cell.printed_bits), "{row:?}");
    }
}

#[test]
fn a_refusal_names_the_demand_that_cannot_be_met() {
    for variant in VARIANTS {
        for p in [0, 1, 65537, u32::MAX] {
            assert_eq!(blamed(&demand(variant, p, 1, 1)), "plaintext_modulus");
        }
        for window in [0, 17, u32::MAX] {
            assert_eq!(blamed(&demand(variant, 2, window, 1)), "window");
        }
        assert_eq!(blamed(&demand(variant, 2, 1, 0)), "hops");
        for degree in [0, 256, 512, 1000, 65536, usize::MAX] {
            let mut demand = demand(variant, 256, 1, 1);
            demand.degree = Some(degree);
            assert_eq!(blamed(&demand), "degree");
        }
    }
    assert_eq!(blamed(&demand(Variant::NtruAbdPre, 2, 1, 3)), "hops");
    assert_eq!(blamed(&demand(Variant::Picador, 2, 1, 2)), "hops");

    let mut cramped = demand(Variant::NtruAbdPre, 2, 1, 2);
    cramped.degree = Some(1024);
    assert_eq!(
        Params::generate(&cramped).unwrap_err().to_string(),
        "no parameter set meets the demand for degree: at degree 1024 the papers' security rule allows a \
         modulus of 38 bits, which is too few; degree 4096 is enough"
    );
}

#[test]
fn the_greatest_demands_are_met() {
    for (variant, hops) in VARIANTS.into_iter().zip([u32::MAX, u32::MAX, 2, 1]) {
        for (p, window, degree) in [(65536, 16, None), (65536, 1, Some(32768)), (2, 1, Some(32768))] {
            let mut demand = demand(variant, p, window, hops);
            demand.degree = degree;
            let params = Params::generate(&demand).unwrap();
            assert!(params.log2_failure() < -128.0 && params.modulus_bits() >= params.paper_modulus_bits());
            assert!(params.to_string().contains("-weak-"));
        }
    }
}
