//! SIGINT and SIGTERM: commands get a moment to remove their temporary files and stop their children.

use std::time::Duration;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::SetOnce,
};
use veilbus_envelope::{Context, Result};

/// A command that is stuck in a write is ended after this.
pub const GRACE: Duration = Duration::from_secs(2);

static RECEIVED: SetOnce<i32> = SetOnce::const_new();

pub fn listen(grace: Duration) -> Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind).context("cannot listen for signals")?;
        tokio::spawn(async move {
            if signals.recv().await.is_some() && RECEIVED.set(kind.as_raw_value()).is_ok() {
                tokio::time::sleep(grace).await;
                exit();
            }
        });
    }
    Ok(())
}

pub async fn stopped() {
    RECEIVED.wait().await;
}

/// `None` if a signal came first, in which case `work` has been dropped.
pub async fn unless_stopped<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = stopped() => None,
        done = work => Some(done),
    }
}

/// Exits with the status by which shells know a command that a signal ended.
pub fn exit() -> ! {
    std::process::exit(128 + RECEIVED.get().unwrap_or(&0))
}
