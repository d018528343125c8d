//! Signals. On SIGINT and SIGTERM, commands get a moment to remove their temporary files and stop their children.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use signal_hook::consts::SIGXFSZ;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::SetOnce,
};
use veilbus_envelope::{Context, Result};

use crate::report;

/// A command that is stuck in a write is ended after this.
pub const GRACE: Duration = Duration::from_secs(2);

static RECEIVED: SetOnce<()> = SetOnce::const_new();
/// The signal's number, or 0. The handler itself sets it, so it is known before any task has run.
static NUMBER: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn listen(grace: Duration) -> Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let number = kind.as_raw_value();
        signal_hook::flag::register_usize(number, NUMBER.clone(), number as usize)
            .context("cannot listen for signals")?;
        let mut signals = signal(kind).context("cannot listen for signals")?;
        tokio::spawn(async move {
            if signals.recv().await.is_some() && RECEIVED.set(()).is_ok() {
                tokio::time::sleep(grace).await;
                exit();
            }
        });
    }
    // Once SIGXFSZ is caught, a write past the limit on a file's size fails as it does on a full disk.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).context("cannot listen for signals")?;
    Ok(())
}

/// SIGHUP, by which an operator asks a server to read its files again.
pub struct Hangups(Signal);

impl Hangups {
    /// From this call on, SIGHUP no longer ends the process.
    pub fn listen() -> Result<Self> {
        signal(SignalKind::hangup()).map(Self).context("cannot listen for signals")
    }

    /// Waits for a signal. All that came since the last call count as one.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

pub async fn stopped() {
    RECEIVED.wait().await;
}

pub fn has_come() -> bool {
    NUMBER.load(Ordering::SeqCst) != 0
}

/// Awaits `work`. The result is `None` if a signal came first, in which case `work` has been dropped.
pub async fn unless_stopped<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = stopped() => None,
        done = work => Some(done),
    }
}

/// Exits if a signal comes before `work` is done.
pub async fn or_exit<T>(work: impl Future<Output = T>) -> T {
    unless_stopped(work).await.unwrap_or_else(|| exit())
}

/// Like [`unless_stopped`], but `work` has half of [`GRACE`] to finish after the signal.
pub async fn finishing<T>(work: impl Future<Output = T>) -> Option<T> {
    let deadline = async {
        stopped().await;
        tokio::time::sleep(GRACE / 2).await;
    };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = deadline => None,
    }
}

/// Gives a failure that follows a signal that signal's status.
pub fn exit_if_interrupted(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if has_come() => {
            report::failure(&cause);
            exit()
        }
        outcome => outcome,
    }
}

/// Exits with the status by which shells know a command that a signal ended.
pub fn exit() -> ! {
    std::process::exit(128 + NUMBER.load(Ordering::SeqCst) as i32)
}
