//! Telling the operator of a full disk in the log, once when that begins and once when it ends.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use veilbus_envelope::{Error, Reason};
use veilbus_store::Store;

/// Remembers whether the log has last called the disk full.
pub struct RoomWatch {
    store: Arc<Store>,
    is_full: AtomicBool,
}

impl RoomWatch {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), is_full: AtomicBool::new(false) }
    }

    /// Logs a line if the disk has filled, or has got room, since the last call.
    pub fn log_change(&self) {
        let refusal = self.store.check_room().err().filter(is_disk_full);
        if self.is_full.swap(refusal.is_some(), Ordering::Relaxed) == refusal.is_some() {
            return;
        }
        match refusal {
            Some(cause) => tracing::error!("{cause}"),
            None => tracing::info!("the broker's disk has room again, and it takes messages"),
        }
    }
}

pub fn is_disk_full(failure: &Error) -> bool {
    failure.reason() == Some(Reason::DiskFull)
}
