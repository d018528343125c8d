//! Logging and counting what the store removes by itself, whichever broker of a cluster asked for that.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use prometheus_client::{metrics::counter::Counter, registry::Registry};
use veilbus_envelope::Name;
use veilbus_home::lock;
use veilbus_store::{DropCause, DroppedUpload, Swept, Trimmed};

/// A full topic loses messages all the time, so it gets one line for this long.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Removals {
    /// Set when everything has aged at once, so that the sweep does not wait for its hour.
    is_sweep_due: AtomicBool,
    /// The topics that have had a line within the interval.
    recent: Mutex<HashMap<Name, Recent>>,
    messages: Counter,
    uploads: Counter,
    runs: Counter,
    requests: Counter,
}

struct Recent {
    logged: Instant,
    unlogged: Option<Trimmed>,
}

impl Removals {
    pub fn trimmed(&self, topic: Name, trimmed: Trimmed) {
        self.messages.inc_by(trimmed.for_age + trimmed.for_size);
        let mut recent = lock(&self.recent);
        if let Some(Recent { unlogged, .. }) = recent.get_mut(&topic) {
            unlogged.get_or_insert_default().add(trimmed);
        } else {
            log(&topic, &trimmed);
            recent.insert(topic, Recent { logged: Instant::now(), unlogged: None });
        }
    }

    pub fn swept(&self, Swept { uploads, runs, requests }: Swept) {
        self.uploads.inc_by(uploads);
        self.runs.inc_by(runs);
        self.requests.inc_by(requests);
        tracing::info!(
            "removed as too old: {uploads} unfinished uploads, {runs} runs with no messages left, and {requests} \
             answered letters"
        );
    }

    pub fn dropped(&self, DroppedUpload { topic, bytes, cause, .. }: DroppedUpload) {
        self.uploads.inc();
        let cause = match cause {
            DropCause::SizeLimit => "the topic is over its size limit",
            DropCause::AgeLimit => "it has been idle for longer than the topic's age limit",
            DropCause::DiskFull => "the disk is full",
        };
        tracing::info!("dropped an abandoned upload of {bytes} bytes to {topic}: {cause}");
    }

    pub fn request_sweep(&self) {
        self.is_sweep_due.store(true, Ordering::Relaxed);
    }

    /// Whether a sweep has been requested since the last call.
    pub fn take_sweep_request(&self) -> bool {
        self.is_sweep_due.swap(false, Ordering::Relaxed)
    }

    /// Logs what has been held back for the interval.
    pub fn log_due(&self) {
        self.log_held_for(LOG_INTERVAL);
    }

    /// Logs all that has been held back.
    pub fn log_all(&self) {
        self.log_held_for(Duration::ZERO);
    }

    fn log_held_for(&self, interval: Duration) {
        lock(&self.recent).retain(|topic, recent| {
            if recent.logged.elapsed() < interval {
                return true;
            }
            let Some(trimmed) = recent.unlogged.take() else { return false };
            log(topic, &trimmed);
            recent.logged = Instant::now();
            true
        });
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("removed_messages", "Messages that retention has removed", &self.messages),
            ("removed_uploads", "Unfinished uploads that were dropped", &self.uploads),
            ("removed_runs", "Runs with no messages left that were forgotten", &self.runs),
            ("removed_letters", "Answered letters that were dropped for their age", &self.requests),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}

fn log(topic: &Name, Trimmed { seqs: Range { start, end }, for_age, for_size }: &Trimmed) {
    tracing::info!(
        "retention has removed messages {start} to {} of {topic}: {for_age} for their age and {for_size} for its size",
        end - 1
    );
}
