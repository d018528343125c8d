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
    /// When this process last compared the clocks.
    compared_ms: Option<Ms>,
}

/// A step of the clock, for time that it had missed.
pub struct Step {
    /// The missed time may have come as early as this.
    since_ms: Ms,
    by_ms: u64,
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
        // The millisecond more sets this process's times apart from all that are saved.
        Self {
            origin: Instant::now(),
            origin_ms: saved.now_ms + 1,
            comparison: saved.comparison,
            compared_ms: None,
        }
    }

    pub fn is_compared(&self) -> bool {
        self.compared_ms.is_some()
    }

    pub fn now_ms(&self) -> Ms {
        self.origin_ms + self.origin.elapsed().as_millis() as u64
    }

    /// Takes the time since 1970 by the two other clocks, and goes forward by what both confirm.
    pub fn compare(&mut self, machine: Duration, broker: Duration) -> Option<Step> {
        let mut step = None;
        if let Some(last) = self.comparison {
            let passed = machine.saturating_sub(last.machine).min(broker.saturating_sub(last.broker));
            let missed_ms = (last.gateway_ms + passed.as_millis() as u64).saturating_sub(self.now_ms());
            if missed_ms >= STEP_MS_MIN {
                step = Some(Step { since_ms: self.compared_ms.unwrap_or(self.origin_ms), by_ms: missed_ms });
                self.origin_ms += missed_ms;
            }
        }
        self.comparison = Some(Comparison { gateway_ms: self.now_ms(), machine, broker });
        self.compared_ms = Some(self.now_ms());
        step
    }

    pub fn save(&self) -> SavedClock {
        SavedClock { now_ms: self.now_ms(), comparison: self.comparison }
    }
}

impl Step {
    /// Moves a time that may lie after the missed stretch, so that the step does not age it. The result says whether
    /// it did.
    pub fn carry(&self, time_ms: &mut Ms) -> bool {
        let is_carried = *time_ms >= self.since_ms;
        if is_carried {
            *time_ms += self.by_ms;
        }
        is_carried
    }
}

pub fn after_seconds(time_ms: Ms, seconds: u32) -> Ms {
    time_ms.saturating_add(1000 * u64::from(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_ages_what_was_saved_and_not_what_came_after_the_start() {
        let mut clock = Clock::resume(SavedClock::starting_at(Duration::ZERO));
        clock.compare(Duration::ZERO, Duration::ZERO);
        let mut before_ms = clock.now_ms();
        let mut clock = Clock::resume(clock.save());
        let mut after_ms = clock.now_ms();
        let step = clock.compare(Duration::from_secs(7200), Duration::from_secs(7200)).unwrap();
        assert!(!step.carry(&mut before_ms) && step.carry(&mut after_ms));
        assert_eq!([before_ms, after_ms].map(|ms| (clock.now_ms() - ms + 60_000) / 3_600_000), [2, 0]);
    }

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
