//! The timers behind retention, the disk, uploads, windows and the store's clock.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::broadcast::Receiver,
    time::{sleep, timeout},
};
use veilbus_core::retry::Backoff;
use veilbus_envelope::{CLOCK_SKEW_MAX, random::SystemRng};
use veilbus_store::{NoteTime, Store};
use veilbus_transport::Connection;

use crate::{
    replica::Sources,
    rules::{Clocks, Upkeep, Uploads},
};

/// While its clock is unconfirmed, a broker asks those that it copies from, at first soon and then ever less often.
const ASKING_PAUSE_MAX: Duration = Duration::from_secs(60);

pub async fn keep_up(upkeep: &Upkeep, uploads: &Uploads) -> Infallible {
    tokio::select! {
        never = repeat(|| upkeep.apply_retention()) => never,
        never = repeat(|| upkeep.reclaim()) => never,
        never = repeat(|| async { upkeep.watch_disk() }) => never,
        never = repeat(|| uploads.tend()) => never,
        never = repeat(|| upkeep.close_windows()) => never,
    }
}

/// `notes` are those of the cluster's brokers, from the start of the clock on.
pub async fn keep_clocks(
    clocks: &Clocks,
    store: &Store,
    sources: &Sources,
    notes: Receiver<NoteTime>,
) -> Infallible {
    // The tick waits for nothing but its timer, since steady time passes only while the clock is read.
    let tick = || async {
        clocks.check_for_jump();
        Clocks::TICK
    };
    tokio::select! {
        never = repeat(tick) => never,
        never = repeat(|| clocks.note_time()) => never,
        never = keep_hearing_cluster(clocks, notes) => never,
        never = keep_asking_sources(clocks, store, sources) => never,
    }
}

/// Calls `round` again after each pause that it returns.
async fn repeat<F: Future<Output = Duration>>(round: impl Fn() -> F) -> Infallible {
    loop {
        let pause = round().await;
        sleep(pause).await;
    }
}

async fn keep_hearing_cluster(clocks: &Clocks, mut notes: Receiver<NoteTime>) -> Infallible {
    loop {
        if let Ok(note) = notes.recv().await {
            clocks.hear_note(note).await;
        }
    }
}

/// A replica may have no callers, and its sources hear its time without stating theirs.
async fn keep_asking_sources(clocks: &Clocks, store: &Store, sources: &Sources) -> Infallible {
    let ask = async |source: Connection| {
        if let Ok(Ok(theirs)) = timeout(CLOCK_SKEW_MAX, source.time()).await {
            clocks.hear(source.broker, theirs).await;
        }
    };
    let mut backoff = Backoff::new(2 * Clocks::TICK, ASKING_PAUSE_MAX);
    let mut pause = Clocks::TICK;
    loop {
        sleep(pause).await;
        let asked = if store.clock().is_confirmed() { Vec::new() } else { sources.connected() };
        if asked.is_empty() {
            backoff.reset();
            pause = Clocks::TICK;
        } else {
            pause = backoff.pause(&mut SystemRng);
        }
        join_all(asked.into_iter().map(ask)).await;
    }
}
