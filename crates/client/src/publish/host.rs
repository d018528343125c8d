//! What Tokio and the process lend to a publisher's queue.

use std::{
    io::{self, Write},
    task::Poll,
};

use tokio::sync::Notify;
use veilbus_core::publish::{self, Host};
use veilbus_envelope::{Error, Name};

pub type Queue = publish::Queue<Tokio>;

#[derive(Debug)]
pub struct Tokio;

impl Host for Tokio {
    type Signal = Notify;

    fn raise(signal: &Notify) {
        signal.notify_waiters();
    }

    /// The loss is no `tracing` event, which a program without a subscriber would never see.
    fn announce(topic: &Name, loss: &Error) {
        drop(io::stderr().write_all(format!("veilbus: error: publishing to {topic}: {loss}\n").as_bytes()));
    }
}

/// Polls now, and again each time that `signal` is raised, until the result is ready.
pub async fn wait<T>(signal: &Notify, mut poll: impl FnMut() -> Poll<T>) -> T {
    // Most polls are ready at once, and beginning a wait would cost as much as they do.
    if let Poll::Ready(result) = poll() {
        return result;
    }
    loop {
        // The wait begins before the poll, so no signal can fall between the two.
        let raised = signal.notified();
        if let Poll::Ready(result) = poll() {
            return result;
        }
        raised.await;
    }
}
