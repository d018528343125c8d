//! Times one limb's transform in `veilbus-ring` and in `tfhe-ntt`, turn and turn about.
//!
//! ```text
//! cargo run --release                          # AVX-512
//! cargo run --release --no-default-features    # AVX2
//! ```
//!
//! Times are medians, and a ratio above 1 means that `veilbus-ring` is faster. Its inverse includes the
//! division by N; that of `tfhe-ntt` does not. Both work in place on aligned memory.

use std::{error::Error, hint::black_box, time::Instant};

use tfhe_ntt::prime32::Plan;
use veilbus_ring::{Backend, Coeff, Poly, Ring, Sampler, Words, ntt_primes};

const BACKEND: &str = if cfg!(feature = "avx512") { "avx512" } else { "avx2" };
const ROUNDS: usize = 200;
/// Transforms by one side in a row, so that its tables are back in the cache for most of them.
const RUN: usize = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let backend = Backend::available().into_iter().find(|backend| backend.name() == BACKEND);
    let backend = backend.ok_or(format!("this processor lacks {BACKEND}"))?;
    println!("backend      N  direction  veilbus µs  tfhe-ntt µs  ratio");
    for degree in (10..=15).map(|log| 1 << log) {
        let prime = ntt_primes(30, degree).next().ok_or("no prime suits the degree")?;
        let ring = Ring::new(degree, &[prime])?.with_backend(backend);
        let plan = Plan::try_new(degree, prime).ok_or("tfhe-ntt refuses the prime")?;
        for (direction, [ours, theirs]) in ["forward", "inverse"].into_iter().zip(compare(&ring, &plan)) {
            println!("{BACKEND:7} {degree:6}  {direction:9} {ours:11.2} {theirs:12.2} {:6.2}", theirs / ours);
        }
    }
    Ok(())
}

/// Microseconds, by direction and then by side.
fn compare(ring: &Ring, plan: &Plan) -> [[f64; 2]; 2] {
    let input: Poly<Coeff> = Sampler::new(ring.backend(), &[1; 32], 0).uniform(ring);
    let (mut ours, mut theirs) = (input.clone(), Words::from(input.limb(0)));
    let mut times: [[Vec<f64>; 2]; 2] = Default::default();
    for _ in 0..ROUNDS {
        for _ in 0..RUN {
            let values = timed(&mut times[0][0], || ours.into_ntt());
            ours = timed(&mut times[1][0], || values.into_coeff());
        }
        for _ in 0..RUN {
            timed(&mut times[0][1], || plan.fwd(&mut theirs));
            timed(&mut times[1][1], || plan.inv(&mut theirs));
            plan.normalize(&mut theirs);
        }
    }
    assert!(ours == input && *theirs == *input.limb(0), "a transform does not invert");
    times.map(|sides| sides.map(median))
}

fn timed<T>(times: &mut Vec<f64>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = black_box(work());
    times.push(start.elapsed().as_secs_f64() * 1e6);
    result
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
