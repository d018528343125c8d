use std::f64::consts::LOG2_E;

use rand::RngExt;
use veilbus_ring::{ERROR_DEVIATION, Security, Small};

use super::{set::*, *};
use crate::{
    Next, Node, Program,
    fft::Fft,
    policy::{Policy, Schema},
    testing::{centred, differing_bits, log2_rms, rank, rng},
    wide::Basis,
};

/// The capsule that generator `number` gives, and its `s`.
fn encapsulate(public: &PublicKey, attributes: u64, number: u64) -> (Capsule, Poly<Ntt>) {
    let secret = Sampler::new(public.set.ring.backend(), &draw_seed(&mut rng(number)), 0).error(DEGREE);
    let capsule = public.encapsulate(attributes, &[0; 32], &mut rng(number)).unwrap();
    (capsule, public.set.lattice.basis.transform_small(&secret))
}

/// Counts the set bits modulo 2, twice over: the longest path there may be, with every node at work.
fn longest_program() -> Program {
    let (mut nodes, mut exits) = (Vec::new(), [Next::Allow, Next::Deny]);
    for step in 0..Program::STEPS_MAX {
        let (bit, index) = (step as u8 % 64, nodes.len() as u32);
        nodes.extend([Node { bit, next: exits }, Node { bit, next: [exits[1], exits[0]] }]);
        exits = [Next::Node(index), Next::Node(index + 1)];
    }
    Program::new(nodes, exits[0]).unwrap()
}

#[test]
fn the_set_is_within_the_standard() {
    let shape = &Set::get().unwrap().lattice.basis.shape;
    assert_eq!((shape.bits(), Security::of(DEGREE, shape.bits().into())), (48, Some(Security::Bits128)));
}

#[test]
fn the_noise_of_the_longest_path_is_as_predicted_and_fails_below_2_to_the_minus_128() {
    let master = MasterKey::from_seed(64, &[1; 32]).unwrap();
    let (public, Set { lattice, .. }) = (master.public_key(), Set::get().unwrap());
    let (degree, base) = (DEGREE as f64, f64::from(1 << LOG_BASE));
    // Ψ·α_B meets three errors, and where the bit is set, the dropped digit's share meets s.
    let factor = COLUMNS as f64 * degree * base.powi(2) / 12.0 * WEIGHT_DEVIATION.powi(2);
    let path = Program::STEPS_MAX as f64 * (COLUMNS + 1) as f64 * degree * factor * ERROR_DEVIATION.powi(2);
    let rounding =
        KEPT.len() as f64 * degree * lattice.widths.preimage.powi(2) * 4f64.powi(DROPPED_BITS as i32) / 12.0;
    let predicted = (path + rounding).log2() / 2.0;

    let mut noise = Vec::new();
    for number in 0..4 {
        let (key, evaluation) = master.issue(&longest_program(), &mut rng(number)).unwrap();
        let ((capsule, secret), evaluator) =
            (encapsulate(public, u64::MAX, 100 + number), public.evaluator(&evaluation).unwrap());
        let mut phase = &public.beta * &secret;
        phase -= &evaluator.sum(&capsule, u64::MAX).unwrap();
        phase -= &key.mask(capsule.rounded());
        noise.extend(centred(&lattice.basis, &phase.into_coeff()));
        assert_eq!(*key.decapsulate(&evaluator.evaluate(&capsule, u64::MAX).unwrap()).unwrap(), [0; 32]);
    }
    // A quarter of q, less what the three roundings to 16 bits and the one to 8 can take.
    let margin = 16_760_833.0 * 16_736_257.0 * (0.25 - 1.5 / 65536.0 - 0.5 / 256.0) / predicted.exp2();
    let failure = (KEY_BITS as f64).log2() - margin * margin / 2.0 * LOG2_E;
    println!("noise 2^{:.2}, predicted 2^{predicted:.2}, failure 2^{failure:.0}", log2_rms(&noise));
    assert!((log2_rms(&noise) - predicted).abs() < 0.05 && failure < -128.0);
}

/// The paper's errors span a space of only `m` dimensions, and a linear system then gives `s`.
#[test]
fn the_errors_of_a_capsule_have_full_rank() {
    let master = MasterKey::from_seed(16, &[2; 32]).unwrap();
    let (public, attributes, set) = (master.public_key(), 0xA5C3, Set::get().unwrap());
    let (capsule, secret) = encapsulate(public, attributes, 0);
    let mut errors = vec![centred(&set.lattice.basis, &secret.clone().into_coeff())];
    for (bit, column) in (0..16).flat_map(|bit| (0..COLUMNS).map(move |column| (bit, column))) {
        let mut error = capsule.row(set, bit)[column].clone();
        error -= &(&public.rows[bit][column] * &secret);
        if attributes >> bit & 1 == 1 {
            error -= &(&set.powers[column] * &secret);
        }
        errors.push(centred(&set.lattice.basis, &error.into_coeff()));
    }
    assert!(errors.iter().all(|error| (log2_rms(error) - ERROR_DEVIATION.log2()).abs() < 0.1));
    assert_eq!(rank(&errors), 1 + 16 * COLUMNS);
}

#[test]
fn two_denied_readers_keys_do_not_combine() {
    let schema = Schema::parse(["a", "b", "c", "d"]).unwrap();
    let (master, mut rng) = (MasterKey::from_seed(4, &[3; 32]).unwrap(), rng(0));
    let (public, secret): (_, [u8; 32]) = (master.public_key(), rng.random());
    let mut issue =
        |text| master.issue(&Policy::parse(&schema, text).unwrap().program().unwrap(), &mut rng).unwrap();
    // Between them the two meet `a and c`, and each meets half of its own policy.
    let pairs = [[issue("a and b"), issue("c and d")], [issue("a and b"), issue("a and b")]];
    let both = issue("a and c");
    let capsule = public.encapsulate(0b0101, &secret, &mut rng).unwrap();
    let open = |key: &PolicyKey, evaluation: &EvaluationKey, claimed| {
        let delivered = public.evaluator(evaluation).unwrap().evaluate(&capsule, claimed).unwrap();
        differing_bits(&*key.decapsulate(&delivered).unwrap(), &secret)
    };
    assert_eq!(open(&both.0, &both.1, 0b0101), 0);
    for [(first, first_public), (second, second_public)] in &pairs {
        // With one α_B for both, the keys' difference would be a short vector that A sends to nearly zero.
        let (basis, mut image) = (&public.set.lattice.basis, Poly::zero(&public.set.ring));
        for (entry, a) in public.a.iter().enumerate() {
            image += &(a * &basis.transform_small(&first.alpha[entry]));
            image -= &(a * &basis.transform_small(&second.alpha[entry]));
        }
        assert!(log2_rms(&centred(basis, &image.into_coeff())) > 46.0);
        for (a, b) in [(1, 0), (0, 1), (1, 1), (1, -1), (2, -1), (-1, 2)] {
            let mix = |x: &Small, y: &Small| {
                Small::from_fn(DEGREE, 1 << 30, |i| a * x.values()[i] + b * y.values()[i])
            };
            let key = PolicyKey::new(
                public.set,
                4,
                std::array::from_fn(|i| mix(&first.alpha[i], &second.alpha[i])),
            );
            let weights = std::array::from_fn(|i| mix(&first_public.weights[i], &second_public.weights[i]));
            let mixed = [first_public, second_public, &both.1]
                .map(|of| EvaluationKey { weights: Clone::clone(&weights), ..of.clone() });
            for evaluation in mixed.iter().chain([first_public, second_public, &both.1]) {
                for claimed in [0b0101, 0b0011, 0b1100, 0b1111] {
                    assert!((88..=168).contains(&open(&key, evaluation, claimed)));
                }
            }
        }
    }
}

#[test]
fn an_issued_key_solves_its_equation_with_the_widths_that_the_noise_model_has() {
    let (master, set) = (MasterKey::from_seed(1, &[4; 32]).unwrap(), Set::get().unwrap());
    let program =
        Program::new(vec![Node { bit: 0, next: [Next::Deny, Next::Allow] }], Next::Node(0)).unwrap();
    let ((key, evaluation), public) = (master.issue(&program, &mut rng(0)).unwrap(), master.public_key());
    let is_wide = |small: &Small, deviation: f64| {
        let values: Vec<f64> = small.values().iter().map(|&x| x.into()).collect();
        (log2_rms(&values) - deviation.log2()).abs() < 0.1
    };
    assert!(key.alpha.iter().all(|alpha| is_wide(alpha, set.lattice.widths.preimage)));
    assert!(evaluation.weights.iter().all(|weight| is_wide(weight, WEIGHT_DEVIATION)));
    assert!(set.lattice.widths.coefficient_bound() < 1 << 28);

    // What is left are the two entries of α_A that meet the ones of A.
    let (basis, mut rest): (&Basis, _) = (&set.lattice.basis, public.beta.clone());
    rest -= &evaluate::evaluate_public(public, &evaluation).unwrap().0;
    public.a.iter().zip(&key.alpha).for_each(|(a, alpha)| rest -= &(a * &basis.transform_small(alpha)));
    assert!(
        (log2_rms(&centred(basis, &rest.into_coeff())) - set.lattice.widths.preimage.log2() - 0.5).abs()
            < 0.1
    );
}

/// Without its shaped perturbation, a key's first polynomial would be strongest at the roots where `ρ` is.
#[test]
fn issued_keys_are_as_strong_at_every_root_whatever_the_trapdoor_is_there() {
    let (master, lattice) = (MasterKey::from_seed(1, &[5; 32]).unwrap(), &Set::get().unwrap().lattice);
    let (program, fft) = (Program::new(Vec::new(), Next::Allow).unwrap(), Fft::new(DEGREE));
    let shares = master.trapdoor.shares_of_variance(lattice);
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    let (mut covariance, mut variance) = (0.0, 0.0);
    for number in 0..100 {
        let (key, _) = master.issue(&program, &mut rng(number)).unwrap();
        let spectrum = fft.forward(|i| f64::from(key.alpha[0].values()[i]) / lattice.widths.preimage);
        for (value, share) in spectrum.iter().zip(&shares) {
            covariance += (value.norm_sqr() / DEGREE as f64 - 1.0) * (share - mean);
            variance += (share - mean).powi(2);
        }
    }
    // A leak would make this slope 1.
    assert!((covariance / variance).abs() < 4.0 / f64::sqrt(variance) && variance > 400.0);
}
