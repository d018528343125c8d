//! What the broker does unasked: applying retention, giving room back, and closing the windows of aggregate topics.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use veilbus_store::Store;

use crate::{removals::Removals, room::RoomWatch, time::Time};

const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const RECLAIM_INTERVAL: Duration = Duration::from_millis(500);
const RECLAIM_RETRY_INTERVAL: Duration = Duration::from_secs(2);
const DISK_INTERVAL: Duration = Duration::from_millis(250);
const TRIMS_PER_SWEEP: u64 = 3600;
/// How far the store's clock may be rounded.
const ROUNDING_MAX: Duration = Duration::from_millis(3);

/// Each method does one round, logs what fails, and returns the pause before its next round.
pub struct Upkeep {
    store: Arc<Store>,
    removals: Arc<Removals>,
    room: RoomWatch,
    time: Time,
    trims: AtomicU64,
}

impl Upkeep {
    pub(super) fn new(store: &Arc<Store>, removals: &Arc<Removals>) -> Self {
        Self {
            store: store.clone(),
            removals: removals.clone(),
            room: RoomWatch::new(store),
            time: Time::of(store),
            trims: AtomicU64::new(0),
        }
    }

    pub async fn apply_retention(&self) -> Duration {
        for topic in self.store.ledger().topics() {
            if self.store.check_in_touch().is_ok()
                && let Err(cause) = self.store.trim(topic).await
            {
                tracing::error!("cannot apply the retention of {}: {cause}", topic.name);
            }
        }
        self.removals.log_due();
        let round = self.trims.fetch_add(1, Ordering::Relaxed);
        let is_sweep_due = self.removals.take_sweep_request() || round.is_multiple_of(TRIMS_PER_SWEEP);
        if is_sweep_due && let Err(cause) = self.store.sweep().await {
            tracing::error!("cannot drop abandoned uploads: {cause}");
        }
        TRIM_INTERVAL
    }

    pub async fn reclaim(&self) -> Duration {
        if self.store.check_in_touch().is_err() {
            return RECLAIM_INTERVAL;
        }
        match self.store.reclaim().await {
            Ok(true) => Duration::ZERO,
            Ok(false) => RECLAIM_INTERVAL,
            Err(cause) => {
                tracing::error!("cannot give back the room of what was removed: {cause}");
                RECLAIM_RETRY_INTERVAL
            }
        }
    }

    pub fn watch_disk(&self) -> Duration {
        self.room.log_change();
        DISK_INTERVAL
    }

    pub async fn close_windows(&self) -> Duration {
        for topic in self.store.ledger().topics() {
            if self.store.check_in_touch().is_ok()
                && let Err(cause) = self.store.close_window(topic).await
            {
                tracing::error!("cannot close the window of {}: {cause}", topic.name);
            }
        }
        // Windows end on whole seconds.
        let into_second = Duration::from_nanos(self.time.wall().subsec_nanos().into());
        Duration::from_secs(1) - into_second + ROUNDING_MAX
    }
}
