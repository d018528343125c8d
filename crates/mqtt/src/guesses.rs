//! The limit on the rate of wrong passwords.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::limits::WRONG_PASSWORDS_MAX;

const PERIOD: Duration = Duration::from_secs(60);
const COUNTERS: usize = 1 << 20;

/// Counts by address and user name together, so that a device with a stale password keeps out neither its
/// neighbours nor its own name elsewhere. The pairs are hashed into a fixed table: made-up names take no memory,
/// and are treated just like real ones.
pub struct Guesses {
    hasher: RandomState,
    since: Instant,
    wrong: Vec<u8>,
}

impl Guesses {
    pub fn new(now: Instant) -> Self {
        Self { hasher: RandomState::new(), since: now, wrong: vec![0; COUNTERS] }
    }

    /// The count of this minute's wrong passwords, or `None` if no further one may be tried.
    pub fn count(&mut self, address: IpAddr, name: &str, now: Instant) -> Option<&mut u8> {
        if now.duration_since(self.since) >= PERIOD {
            *self = Self::new(now);
        }
        let count = &mut self.wrong[self.hasher.hash_one((address, name)) as usize % COUNTERS];
        (*count < WRONG_PASSWORDS_MAX).then_some(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_for_one_address_and_ends_with_the_minute() {
        let (began, [here, there]) = (Instant::now(), [1, 2].map(|last| IpAddr::from([127, 0, 0, last])));
        let mut guesses = Guesses::new(began);
        *guesses.count(here, "lamp", began).unwrap() = WRONG_PASSWORDS_MAX;
        assert!(guesses.count(here, "lamp", began + PERIOD / 2).is_none());
        assert!(guesses.count(there, "lamp", began + PERIOD / 2).is_some());
        assert_eq!(guesses.count(here, "lamp", began + PERIOD), Some(&mut 0));
    }
}
