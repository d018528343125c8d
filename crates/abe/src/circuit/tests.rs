//! What only the secrets can show: the errors of a ciphertext, and the noise after a circuit.

use num_bigint::BigUint;
use rand::RngExt;
use veilbus_ring::{Backend, Ntt, Poly, Words};

use super::{product::Multiplier, *};
use crate::{
    draw_seed,
    testing::{centred, log2_rms, rank, rng},
    wide::{Basis, Element, Gadget, words_of},
};

fn setup(spec: Spec) -> (MasterKey, Engine) {
    let master = MasterKey::from_seed(&Params::even_below_standard(spec).unwrap(), &[1; 32]);
    let engine = Engine::new(master.public_key(), Device::Cpu).unwrap();
    (master, engine)
}

/// The ciphertext of zeros that generator `number` gives, and its `s`.
fn encrypt(public: &PublicKey, engine: &Engine, attributes: &[bool], number: u64) -> (Ciphertext, Poly<Ntt>) {
    let lattice = &public.params.0.lattice;
    let secret = lattice.basis.shape.uniform(&mut lattice.sampler(&draw_seed(&mut rng(number)), 0, 0));
    let ciphertext = engine.encrypt(attributes, &vec![0; public.params.message_bytes()], &mut rng(number));
    (ciphertext.unwrap(), lattice.basis.transform(&secret))
}

/// `C − s·(B + x·G)`.
fn errors_of(
    params: &Params,
    c: &[Element],
    b: &[Element],
    is_set: bool,
    secret: &Poly<Ntt>,
) -> Vec<Vec<f64>> {
    let (basis, gadget) = (&params.0.lattice.basis, &params.0.lattice.gadget);
    let error = |column: usize| {
        let mut mask = &basis.transform(&b[column]) * secret;
        if is_set && column < gadget.count {
            Basis::add_multiple(&mut mask, secret, &gadget.power(column));
        }
        let mut error = basis.residues(&c[column]);
        error -= &mask.into_coeff();
        centred(basis, &error)
    };
    (0..c.len()).map(error).collect()
}

/// The attack on Algorithm 4 as printed needs errors that are combinations of a few.
#[test]
fn the_errors_of_a_ciphertext_have_full_rank() {
    let (master, engine) = setup(PaperRow::all(Modulus::Prime)[0].spec);
    let (public, len) = (master.public_key(), 38);
    let (ciphertext, secret) = encrypt(public, &engine, &[true, false], 0);
    let row = |(index, is_set): (usize, bool)| {
        errors_of(&public.params, &ciphertext.rows[index], &public.row(index), is_set, &secret)
    };
    let mut errors: Vec<Vec<f64>> =
        [false, true, true, false].into_iter().enumerate().flat_map(row).collect();
    errors.extend(errors_of(&public.params, &[ciphertext.message], &[public.beta()], false, &secret));
    assert!((log2_rms(&errors.concat()) - errors::DEVIATION.log2()).abs() < 0.01);
    assert_eq!(rank(&errors), 4 * len + 1);

    let mut rng = rng(1);
    let mut combination = || {
        let signs: Vec<f64> = (0..len).map(|_| if rng.random() { 1.0 } else { -1.0 }).collect();
        (0..1024).map(|i| signs.iter().zip(&errors).map(|(sign, error)| sign * error[i]).sum()).collect()
    };
    let as_printed: Vec<Vec<f64>> = (0..4 * len).map(|_| combination()).collect();
    assert_eq!(rank(&as_printed), len);
}

#[test]
fn measured_noise_follows_the_model_and_the_papers_estimates() {
    for (digits, modulus_bits, tolerance) in
        [(Digits::Naf, 60, 0.1), (Digits::Balanced(6), 64, 0.15), (Digits::Binary, 66, 1.0)]
    {
        for depth in 1..=3 {
            let spec = Spec {
                attributes: 1 << depth,
                degree: 512,
                modulus_bits,
                modulus: Modulus::Composite,
                digits,
            };
            let ((master, engine), tree) = (setup(spec), Circuit::nand_tree(1 << depth).unwrap());
            let (public, policy) = (master.public_key(), engine.eval_pk(&tree).unwrap());
            let key = master.issue(&policy, &mut rng(0)).unwrap();
            let (mut noise, mut decrypted) = (Vec::new(), Vec::new());
            // A binary circuit's noise is mostly one random number, so it takes several ciphertexts.
            for number in 0..if digits == Digits::Binary { 8 } else { 1 } {
                let attributes = vec![depth % 2 == 1; spec.attributes];
                let (ciphertext, secret) = encrypt(public, &engine, &attributes, number);
                let evaluated = policy.eval_ct(&ciphertext).unwrap();
                noise.extend(
                    errors_of(&public.params, &evaluated.output, &policy.row, false, &secret).concat(),
                );
                decrypted.extend(centred(&public.params.0.lattice.basis, &key.phase(&evaluated)));
            }
            let (measured, model) = (log2_rms(&noise), spec.log2_noise(&tree).unwrap());
            let paper = spec.paper_noise(depth).map(|(mean, deviation)| mean.hypot(deviation).log2());
            println!(
                "{digits:?}, depth {depth}: measured {measured:.2}, model {model:.2}, paper {paper:.2?}"
            );
            assert!((measured - model).abs() < tolerance);
            assert!(paper.is_none_or(|paper| (measured - paper).abs() < 2.5 * tolerance));
            let key_gain =
                spec.widths().preimage.log2() + ((spec.row_len() * spec.degree) as f64).log2() / 2.0;
            assert!((log2_rms(&decrypted) - model - key_gain).abs() < 2.0 * tolerance);
        }
    }
}

#[test]
fn both_halves_of_an_issued_key_have_the_same_width() {
    let spec = PaperRow::all(Modulus::Composite)[0].spec;
    let (master, engine) = setup(spec);
    let key = master.issue(&engine.eval_pk(&Circuit::nand_tree(2).unwrap()).unwrap(), &mut rng(0)).unwrap();
    assert_eq!(key.alpha.len(), 2 * spec.row_len());
    for alpha in &key.alpha {
        let values: Vec<f64> = alpha.values().iter().map(|&x| x.into()).collect();
        assert!((log2_rms(&values) - spec.widths().preimage.log2()).abs() < 0.15);
    }
}

/// The floats are furthest from exact when all the digits, and all the pieces, are as large as they can be.
#[test]
fn a_gates_product_is_exact_in_the_worst_case_on_every_back_end() {
    for (degree, modulus_bits, digits) in
        [(256, 57, Digits::Naf), (4096, 128, Digits::Binary), (16384, 96, Digits::Balanced(12))]
    {
        let spec = Spec { attributes: 1, degree, modulus_bits, modulus: Modulus::Prime, digits };
        let params = Params::even_below_standard(spec).unwrap();
        let (mut basis, gadget) = (params.0.gate_basis.clone(), &params.0.lattice.gadget);
        let constant = |number: &BigUint| {
            let words = words_of(number, basis.shape.words.len());
            Element(Words::from(&*words.iter().flat_map(|&word| vec![word; degree]).collect::<Vec<_>>()))
        };
        let largest = |cut: &Gadget| constant(&(1..cut.count).map(|index| cut.power(index) >> 1u8).sum());
        let factor = vec![largest(&Multiplier::new(&basis, gadget).cut); spec.row_len()];
        let columns = [largest(gadget), basis.shape.uniform(&mut params.0.lattice.sampler(&[0; 32], 0, 0))];
        let exact = |column: &Element| {
            let (split, mut sum) = (gadget.split(Backend::PORTABLE, column), Poly::zero(&basis.ring));
            (0..gadget.count).for_each(|index| sum += &split.digit(&basis.ring, index));
            basis.reduce(&(&sum.into_ntt() * &basis.transform(&factor[0])).into_coeff())
        };
        let expected: Vec<Element> = columns.iter().map(exact).collect();
        for backend in Backend::available() {
            basis.ring = basis.ring.with_backend(backend);
            let multiplier = Multiplier::new(&basis, gadget);
            let products = multiplier.products(&columns, &multiplier.pieces(&factor));
            assert!(
                products.iter().map(|product| basis.reduce(product)).eq(expected.clone()),
                "{spec:?}, {backend:?}"
            );
        }
    }
}
