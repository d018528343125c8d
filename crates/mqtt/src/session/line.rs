//! How the rest of the gateway reaches a client's connection.

use tokio::sync::{Notify, SetOnce};

use crate::wire::Refusal;

#[derive(Default)]
pub struct Line {
    /// Tells the connection that there may be something to send.
    pub wake: Notify,
    /// Tells the connection that its session wants messages from the log.
    pub hunger: Notify,
    pub ending: SetOnce<Refusal>,
    /// This is set once the session is free, and any will has its place in the outbox.
    pub gone: SetOnce<()>,
}

impl Line {
    /// Ends the connection. Only the first reason counts.
    pub fn end(&self, reason: Refusal) {
        drop(self.ending.set(reason));
    }
}
