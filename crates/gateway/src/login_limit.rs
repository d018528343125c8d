//! The limit on the rate of wrong passwords.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    time::{Duration, Instant},
};

/// The limit holds for a minute, for one user name from one address.
pub const WRONG_PASSWORDS_MAX: u8 = 100;
const PERIOD: Duration = Duration::from_secs(60);
const COUNTERS: usize = 1 << 20;

/// Counts by address and user name together, so that a device with a stale password keeps out neither its
/// neighbours nor its own name elsewhere. The pairs are hashed into a fixed table: made-up names take no memory,
/// and are treated just like real ones.
pub struct LoginLimit {
    hasher: RandomState,
    since: Instant,
    wrong: Vec<u8>,
}

/// One try that has been counted as wrong.
pub struct Charge {
    since: Instant,
    index: usize,
}

impl LoginLimit {
    pub fn new(now: Instant) -> Self {
        Self { hasher: RandomState::new(), since: now, wrong: vec![0; COUNTERS] }
    }

    /// Counts a try as wrong before it is checked, so that a client gains nothing by hanging up early. Returns `None`
    /// if no further password may be tried in this minute.
    pub fn charge(&mut self, address: IpAddr, name: &str, now: Instant) -> Option<Charge> {
        if now.duration_since(self.since) >= PERIOD {
            *self = Self::new(now);
        }
        let index = self.hasher.hash_one((address, name)) as usize % COUNTERS;
        if self.wrong[index] >= WRONG_PASSWORDS_MAX {
            return None;
        }
        self.wrong[index] += 1;
        Some(Charge { since: self.since, index })
    }

    /// Takes back the charge for a password that was right.
    pub fn refund(&mut self, charge: Charge) {
        if charge.since == self.since {
            self.wrong[charge.index] -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_for_one_address_and_ends_with_the_minute() {
        let began = Instant::now();
        let here = IpAddr::from([127, 0, 0, 1]);
        let there = IpAddr::from([127, 0, 0, 2]);
        let mut limit = LoginLimit::new(began);
        let mut charges: Vec<_> = std::iter::from_fn(|| limit.charge(here, "lamp", began)).collect();
        assert_eq!(charges.len(), WRONG_PASSWORDS_MAX.into());
        assert!(limit.charge(here, "lamp", began + PERIOD / 2).is_none());
        assert!(limit.charge(there, "lamp", began + PERIOD / 2).is_some());
        limit.refund(charges.remove(0));
        assert!(limit.charge(here, "lamp", began + PERIOD / 2).is_some());

        assert!(limit.charge(here, "lamp", began + PERIOD).is_some());
        limit.refund(charges.remove(0));
        assert_eq!(limit.wrong.iter().sum::<u8>(), 1);
    }
}
