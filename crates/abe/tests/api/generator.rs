//! The paper's tables, and the sets that we find.

use veilbus_abe::circuit::{Circuit, Digits, Modulus, PaperRow, Params, Spec};

fn spec(digits: Digits, modulus_bits: u32, degree: usize) -> Spec {
    Spec { attributes: 2, degree, modulus_bits, modulus: Modulus::Prime, digits }
}

#[test]
fn the_papers_estimate_gives_table_viii() {
    let binary = [(9.51, 10.95), (27.02, 19.75), (44.52, 35.27), (62.03, 52.78)];
    let naf = [(2.51, 10.66), (13.02, 19.13), (23.52, 27.60), (34.03, 36.07)];
    for (digits, levels) in [(Digits::Binary, binary), (Digits::Naf, naf)] {
        for (printed, depth) in levels.into_iter().zip(1..) {
            let (mean, deviation) = spec(digits, 89, 4096).paper_noise(depth).unwrap();
            let found = (mean.log2(), deviation.log2());
            assert!((found.0 - printed.0).abs() < 0.01 && (found.1 - printed.1).abs() < 0.02, "{found:?}");
        }
    }
}

#[test]
fn the_papers_estimate_gives_table_ix() {
    let binary = [
        (36, 10),
        (48, 11),
        (65, 11),
        (88, 12),
        (108, 12),
        (127, 12),
        (155, 13),
        (176, 13),
        (197, 13),
        (218, 13),
    ];
    let naf = [
        (36, 10),
        (45, 11),
        (53, 11),
        (61, 11),
        (74, 12),
        (83, 12),
        (95, 12),
        (107, 12),
        (119, 12),
        (131, 12),
    ];
    for (digits, rows) in [(Digits::Binary, binary), (Digits::Naf, naf)] {
        let needed = |((bits, log_degree), depth)| {
            spec(digits, bits, 1usize << log_degree).paper_modulus_bits(depth).unwrap()
        };
        let found: Vec<f64> = rows.into_iter().zip(1..).map(needed).collect();
        assert!(
            found.iter().zip(rows).all(|(found, (bits, _))| found.ceil() == f64::from(bits)),
            "{found:.2?}"
        );
    }
}

#[test]
fn generated_sets_are_the_least_that_are_sound_and_naf_needs_less_than_binary() {
    for depth in [1, 3, 6] {
        let tree = Circuit::nand_tree(1 << depth).unwrap();
        let [naf, binary, balanced] = [Digits::Naf, Digits::Binary, Digits::Balanced(8)].map(|digits| {
            let spec = Spec::generate(&tree, Modulus::Composite, digits).unwrap();
            assert!(Params::new(spec).is_ok() && spec.log2_failure(&tree).unwrap() < -128.0);
            let narrower = Spec { modulus_bits: spec.modulus_bits - 1, ..spec };
            assert!(!narrower.log2_failure(&tree).is_ok_and(|failure| failure < -128.0));
            assert!(!Spec { degree: spec.degree / 2, ..spec }.meets_standard());
            spec
        });
        assert!(naf.modulus_bits < binary.modulus_bits && 3 * balanced.row_len() < naf.row_len());
    }
    let too_deep = Spec::generate(&Circuit::nand_tree(1024).unwrap(), Modulus::Prime, Digits::Balanced(12));
    assert!(too_deep.is_err());
}

#[test]
fn the_papers_sets_hold_their_trees_and_seven_are_below_the_standard() {
    for modulus in [Modulus::Prime, Modulus::Composite] {
        let rows = PaperRow::all(modulus);
        for PaperRow { spec, .. } in &rows {
            assert!(spec.log2_failure(&Circuit::nand_tree(spec.attributes).unwrap()).unwrap() < -40.0);
        }
        let weak: Vec<_> = rows.iter().filter(|row| !row.spec.meets_standard()).collect();
        assert!(weak.iter().map(|row| row.spec.attributes).eq([2, 8, 16, 128, 256, 512, 1024]));
        assert!(Params::new(weak[0].spec).unwrap_err().to_string().contains("even_below_standard"));
    }
}

#[test]
fn senseless_sets_are_refused() {
    let sound = spec(Digits::Naf, 51, 2048);
    for (spec, cause) in [
        (Spec { degree: 3000, ..sound }, "power of two"),
        (Spec { modulus_bits: 225, ..sound }, "24 to 224"),
        (Spec { attributes: 0, ..sound }, "attributes"),
        (Spec { digits: Digits::Balanced(0), ..sound }, "2 to 12"),
        (Spec { digits: Digits::Balanced(12), degree: 32768, modulus_bits: 224, ..sound }, "too large"),
        (Spec { modulus: Modulus::Composite, degree: 32768, modulus_bits: 31, ..sound }, "no composite"),
    ] {
        assert!(Params::even_below_standard(spec).unwrap_err().to_string().contains(cause), "{spec:?}");
    }
}
