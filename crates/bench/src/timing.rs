//! Rates, and medians of repeated calls.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use veilbus_envelope::{Result, error};
use veilbus_sandbox::Sandbox;

use crate::usage::cpu_us;

const SAMPLES_MIN: usize = 3;

/// Measures the time that passes, and the CPU time that a zone's broker takes meanwhile.
pub struct Stopwatch {
    broker: Option<u32>,
    cpu_before_us: f64,
    started: Instant,
}

impl Stopwatch {
    pub fn start(zone: &Sandbox) -> Result<Self> {
        let broker = zone.broker_pid();
        Ok(Self { broker, cpu_before_us: cpu_us(broker)?, started: Instant::now() })
    }

    pub fn milliseconds(&self) -> f64 {
        rounded(self.started.elapsed().as_secs_f64() * 1e3)
    }

    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.started.elapsed().as_secs_f64()
    }

    /// The broker's CPU-seconds so far for each gigabyte of `bytes`.
    pub fn cpu_s_per_gb(&self, bytes: u64) -> Result<f64> {
        let seconds = (cpu_us(self.broker)? - self.cpu_before_us) / 1e6;
        Ok(rounded(seconds / (bytes as f64 / 1e9)))
    }
}

/// The median time of `call` in microseconds, over `budget` or three calls, whichever is longer.
pub fn median_us<T, E: std::fmt::Display>(
    budget: Duration,
    mut call: impl FnMut() -> Result<T, E>,
) -> Result<f64> {
    let mut samples = Vec::new();
    let began = Instant::now();
    while samples.len() < SAMPLES_MIN || began.elapsed() < budget {
        let started = Instant::now();
        drop(black_box(call().map_err(failed)?));
        samples.push(started.elapsed());
    }
    Ok(median_of(samples))
}

/// The median in microseconds, to two decimals.
pub fn median_of(mut samples: Vec<Duration>) -> f64 {
    samples.sort_unstable();
    rounded(samples[samples.len() / 2].as_secs_f64() * 1e6)
}

/// The rate of `count` things in the median of `times`.
pub fn per_second(count: u64, times: Vec<Duration>) -> f64 {
    count as f64 * 1e6 / median_of(times)
}

pub fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

pub fn failed(cause: impl std::fmt::Display) -> veilbus_envelope::Error {
    error!(Failed, "{cause}")
}
