//! What a broker counts as it serves.

use std::{sync::Arc, time::Instant};

use prometheus_client::{
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use veilbus_envelope::Result;
use veilbus_store::Refusal;

use crate::room::is_disk_full;

pub struct Metrics {
    stored: Counter,
    stored_bytes: Counter,
    store_failures: Counter,
    disk_full_refusals: Counter,
    store_time: Histogram,
    pub delivered: Counter,
    pub capsules: Counter,
    pub refused: Counter,
    pub publishers: StreamCount,
    pub subscribers: StreamCount,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            stored: Counter::default(),
            stored_bytes: Counter::default(),
            store_failures: Counter::default(),
            disk_full_refusals: Counter::default(),
            store_time: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
            delivered: Counter::default(),
            capsules: Counter::default(),
            refused: Counter::default(),
            publishers: StreamCount::default(),
            subscribers: StreamCount::default(),
        }
    }

    /// Counts a record of `count` messages once `storing` has resolved.
    pub fn count_stored<T, F: Future<Output = Result<Result<T, Refusal>>>>(
        self: &Arc<Self>,
        count: u64,
        bytes: usize,
        storing: F,
    ) -> impl Future<Output = F::Output> + use<T, F> {
        let stopwatch = Stopwatch::start();
        let metrics = self.clone();
        async move {
            let outcome = storing.await;
            metrics.note_stored(count, bytes, stopwatch, &outcome);
            outcome
        }
    }

    /// Counts a record of `count` messages, which arrived when `stopwatch` was started.
    pub fn note_stored<T>(
        &self,
        count: u64,
        bytes: usize,
        stopwatch: Stopwatch,
        outcome: &Result<Result<T, Refusal>>,
    ) {
        match outcome {
            Ok(Ok(_)) => {
                self.stored.inc_by(count);
                self.stored_bytes.inc_by(bytes as u64);
                self.store_time.observe(stopwatch.0.elapsed().as_secs_f64());
            }
            Ok(Err(_)) => {}
            Err(failure) => {
                self.store_failures.inc();
                self.disk_full_refusals.inc_by(is_disk_full(failure).into());
            }
        }
    }

    pub fn register_counters(&self, registry: &mut Registry) {
        let mut register = |name, help, counter: &Counter| registry.register(name, help, counter.clone());
        register(
            "stored_messages",
            "Messages and readings that publishers stored through this broker",
            &self.stored,
        );
        register("stored_bytes", "Their bytes, sealed", &self.stored_bytes);
        register("store_failures", "Records that the store failed on", &self.store_failures);
        register("disk_full_refusals", "Those of them that a full disk refused", &self.disk_full_refusals);
        register("delivered_messages", "Messages sent to readers, relays and other zones", &self.delivered);
        register("capsules", "Capsules transformed for readers", &self.capsules);
        register(
            "refused_calls",
            "Calls of strangers, and calls while the broker could not serve",
            &self.refused,
        );
    }

    pub fn register_store_time(&self, registry: &mut Registry) {
        let help = "From a record's arrival until it is stored";
        registry.register_with_unit("store", help, Unit::Seconds, self.store_time.clone());
    }
}

/// Measures real time for the metrics. No rule's outcome depends on it.
#[derive(Clone, Copy)]
pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }
}

/// How many streams of one kind are open.
#[derive(Default)]
pub struct StreamCount(Gauge);

impl StreamCount {
    pub fn get(&self) -> i64 {
        self.0.get()
    }

    pub fn open(&self) -> OpenStream {
        self.0.inc();
        OpenStream(self.0.clone())
    }
}

/// Counts as an open stream until it is dropped.
pub struct OpenStream(Gauge);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}
