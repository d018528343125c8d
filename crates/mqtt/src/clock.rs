//! The time by which sessions, wills and messages expire.
//!
//! It runs with the monotonic clock, so setting the machine's clock changes nothing. Time in which the gateway was
//! down or suspended counts only as far as both the machine's clock and the broker's say that it has passed.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A smaller difference is the round trip to the broker.
const STEP_MS_MIN: u64 = 500;

/// Milliseconds on the gateway's clock. It began at the time since 1970, and may have drifted from that.
pub type Ms = u64;

pub struct Clock {
    origin: Instant,
    origin_ms: Ms,
    comparison: Option<Comparison>,
}

/// A clock as it is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SavedClock {
    now_ms: Ms,
    comparison: Option<Comparison>,
}

/// One reading of the three clocks.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Comparison {
    gateway_ms: Ms,
    machine: Duration,
    broker: Duration,
}

impl SavedClock {
    /// The clock of a new gateway, at the machine's time since 1970.
    pub fn starting_at(machine: Duration) -> Self {
        Self { now_ms: machine.as_millis() as u64, comparison: None }
    }
}

impl Clock {
    pub fn resume(saved: SavedClock) -> Self {
        Self { origin: Instant::now(), origin_ms: saved.now_ms, comparison: saved.comparison }
    }

    pub fn now_ms(&self) -> Ms {
        self.origin_ms + self.origin.elapsed().as_millis() as u64
    }

    /// Takes the time since 1970 by the two other clocks, and goes forward by what both confirm.
    pub fn compare(&mut self, machine: Duration, broker: Duration) {
        if let Some(last) = self.comparison {
            let passed = machine.saturating_sub(last.machine).min(broker.saturating_sub(last.broker));
            let missed_ms = (last.gateway_ms + passed.as_millis() as u64).saturating_sub(self.now_ms());
            if missed_ms >= STEP_MS_MIN {
                self.origin_ms += missed_ms;
            }
        }
        self.comparison = Some(Comparison { gateway_ms: self.now_ms(), machine, broker });
    }

    pub fn save(&self) -> SavedClock {
        SavedClock { now_ms: self.now_ms(), comparison: self.comparison }
    }
}

pub fn after_seconds(time_ms: Ms, seconds: u32) -> Ms {
    time_ms.saturating_add(1000 * u64::from(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downtime_counts_as_far_as_both_other_clocks_agree() {
        let hours = |count: u64| Duration::from_secs(3600 * count);
        let mut clock = Clock::resume(SavedClock::starting_at(hours(100)));
        clock.compare(hours(100), hours(500));
        let saved = clock.save();
        for (machine, broker, expected) in
            [(103, 503, 103), (9000, 501, 101), (102, 9000, 102), (0, 503, 100)]
        {
            let mut clock = Clock::resume(saved);
            clock.compare(hours(machine), hours(broker));
            assert_eq!(clock.now_ms() / 3_600_000, expected);
        }
    }
}
