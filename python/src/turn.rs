//! Giving way. Calls that never have to wait would keep an event loop, other threads and Ctrl-C waiting for ever.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use veilbus_home::lock;

const TURN_TIME: Duration = Duration::from_millis(2);
/// Reading the clock for every message would take a tenth of a call's time.
const STEPS_PER_READING: u32 = 16;

/// How long a caller has gone on without waiting. It is used only under the GIL.
#[derive(Default)]
pub struct Turn {
    steps: AtomicU32,
    /// The first reading of the clock in this turn, so that the time for which the caller gave way does not count.
    began: Mutex<Option<Instant>>,
}

impl Turn {
    /// Counts one message, and says at times whether the turn [is over](Self::is_over).
    pub fn step(&self) -> bool {
        let steps = self.steps.load(Relaxed).wrapping_add(1);
        self.steps.store(steps, Relaxed);
        steps.is_multiple_of(STEPS_PER_READING) && self.is_over()
    }

    pub fn is_over(&self) -> bool {
        let now = Instant::now();
        now - *lock(&self.began).get_or_insert(now) > TURN_TIME
    }

    /// Notes that the caller gives way.
    pub fn end(&self) {
        *lock(&self.began) = None;
    }
}
