//! The crate as its users see it.

mod capsules;
mod circuits;
mod formats;
mod generator;
mod language;
mod random;

use rand::{SeedableRng, rngs::StdRng};

fn rng(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}
