//! The samplers' distributions, and the bytes that a seed stands for.

use veilbus_ring::{Backend, ERROR_DEVIATION, Ntt, Poly, ROUNDING_DEVIATION, Ring, Sampler};

fn sampler() -> Sampler {
    Sampler::new(Backend::active().unwrap(), &[9; 32], 0)
}

/// Pearson's test of `bins` against `weights`, at five standard deviations. Rare bins are pooled.
#[track_caller]
fn assert_fits(bins: impl Iterator<Item = usize>, weights: &[f64], what: &str) {
    let mut counts = vec![0.0; weights.len()];
    bins.for_each(|bin| counts[bin] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let cells = counts.into_iter().zip(weights.iter().map(|weight| weight * scale));
    let (mut cells, rare): (Vec<_>, Vec<_>) = cells.partition(|&(_, expected)| expected >= 10.0);
    cells.extend(rare.into_iter().reduce(|a, b| (a.0 + b.0, a.1 + b.1)));
    let statistic: f64 = cells.iter().map(|(count, expected)| (count - expected).powi(2) / expected).sum();
    // The cube root of a chi-squared variable is close to normal.
    let freedom = (cells.len() - 1) as f64;
    let variance = 2.0 / (9.0 * freedom);
    let deviations = ((statistic / freedom).cbrt() - 1.0 + variance) / variance.sqrt();
    assert!(deviations < 5.0, "{what}: chi-squared is {statistic} on {freedom} degrees of freedom");
}

fn gaussian_weights(deviation: f64, reach: i32) -> Vec<f64> {
    (-reach..=reach).map(|x| (-0.5 * (f64::from(x) / deviation).powi(2)).exp()).collect()
}

#[test]
fn ternary_coefficients_are_uniform_and_independent() {
    let small = sampler().ternary(1 << 20);
    let pairs = small.values().chunks(2).map(|pair| (3 * pair[0] + pair[1] + 4) as usize);
    assert_fits(pairs, &[1.0; 9], "ternary pairs");
    assert_eq!(small.weight(), small.values().iter().filter(|&&x| x != 0).count());
}

#[test]
fn errors_are_gaussian() {
    let small = sampler().error(1 << 22);
    assert_fits(
        small.values().iter().map(|x| (x + 20) as usize),
        &gaussian_weights(ERROR_DEVIATION, 20),
        "errors",
    );
}

#[test]
fn uniform_residues_are_uniform_where_a_quarter_of_the_words_are_rejected() {
    let (ring, mut sampler) = (Ring::new(2048, &[12_289]).unwrap(), sampler());
    let residues = (0..200).flat_map(|_| sampler.uniform::<Ntt>(&ring).limb(0).to_vec());
    assert_fits(residues.map(|x| x as usize), &[1.0; 12_289], "residues");
}

/// Narrow enough to count every value, which shows a doubled zero or a step between slices.
#[test]
fn narrow_floods_are_gaussian_value_by_value() {
    for log in [2, 3, 6] {
        let (samples, reach) = (sampler().flood(1 << 20, log), 8 << log);
        let bins = samples.iter().map(|&x| (x as i32 + reach) as usize);
        assert_fits(bins, &gaussian_weights(f64::from(1 << log), reach), &format!("deviation 2^{log}"));
    }
}

#[test]
fn wide_floods_are_gaussian_at_the_top_and_uniform_in_every_lower_byte() {
    for log in [20, 53, 66, 67, 120] {
        let samples = sampler().flood(1 << 20, log);
        // Sixty-fourths of a deviation: sixteen in each slice that the sampler draws uniformly.
        let centres = (-512..512).map(|bin| (f64::from(bin) + 0.5) / 64.0);
        let weights: Vec<f64> = centres.map(|x| (-0.5 * x * x).exp()).collect();
        assert_fits(
            samples.iter().map(|x| ((x >> (log - 6)) + 512) as usize),
            &weights,
            &format!("top of 2^{log}"),
        );
        for shift in (0..log - 8).step_by(7) {
            let bytes = samples.iter().map(|x| usize::from((x >> shift) as u8));
            assert_fits(bytes, &[1.0; 256], &format!("bits {shift} and up of 2^{log}"));
        }
    }
}

#[test]
fn rounding_is_gaussian_about_each_centre() {
    let centres = [0.0, 1.0, -1e-20, 0.5, -0.25, 0.999_999, -7_654_321.3];
    let samples = sampler().round(&centres.repeat(1 << 18));
    for (i, centre) in centres.into_iter().enumerate() {
        let low = centre as i64 - 32;
        let distances = (low..low + 65).map(|x| (x as f64 - centre) / ROUNDING_DEVIATION);
        let weights: Vec<f64> = distances.map(|x| (-0.5 * x * x).exp()).collect();
        let bins = samples.iter().skip(i).step_by(centres.len()).map(|x| (x - low) as usize);
        assert_fits(bins, &weights, &format!("about {centre}"));
    }
}

#[test]
fn normals_have_deviation_one() {
    let samples = sampler().normal(1 << 20);
    let weights: Vec<f64> = (-512..512).map(|bin| (f64::from(bin) + 0.5) / 64.0).collect();
    let weights: Vec<f64> = weights.iter().map(|x| (-0.5 * x * x).exp()).collect();
    assert_fits(samples.iter().map(|x| (x * 64.0 + 512.0) as usize), &weights, "normals");
}

/// The answers come from a separate implementation of the documented rules, on OpenSSL's AES.
#[test]
fn a_seed_gives_the_same_samples_on_every_back_end_for_ever() {
    let checksum = |values: &mut dyn Iterator<Item = i128>| {
        values.fold(0u64, |sum, x| sum.wrapping_mul(1_000_003).wrapping_add(x as u64 ^ (x >> 64) as u64))
    };
    let ring = Ring::new(512, &[12_289, 1_073_692_673]).unwrap();
    for backend in Backend::available() {
        let mut sampler = Sampler::new(backend, &std::array::from_fn(|i| i as u8), 5);
        assert_eq!(*sampler.words(3), [0x3d40_5127, 0xf553_9b56, 0x3e38_2b3b]);
        assert_eq!(
            checksum(&mut sampler.ternary(1000).values().iter().map(|&x| x.into())),
            0x75fb_624a_0320_76dd
        );
        assert_eq!(
            checksum(&mut sampler.error(1000).values().iter().map(|&x| x.into())),
            0xe9d3_a8d7_938b_7763
        );
        let uniform: Poly<Ntt> = sampler.uniform(&ring);
        assert_eq!(
            checksum(&mut (0..2).flat_map(|i| uniform.limb(i)).map(|&x| x.into())),
            0xc6fd_669b_ad86_eb6b
        );
        assert_eq!(checksum(&mut sampler.flood(256, 53).iter().copied()), 0xa059_07ed_3c76_f10a);
        assert_eq!(checksum(&mut sampler.flood(100, 90).iter().copied()), 0x909e_9d8a_6ca7_17dd);
    }
}
