//! Publishing messages: in order, each once, across broken streams and epoch changes.
//!
//! The application fills a [`Queue`], and gets a [`Receipt`] for each message. A [`Producer`] empties that queue into
//! streams to a broker, or a [`Recorder`] into a sealed stream. The two halves share only the queue's lock, which is
//! never held for sealing, so that one batch fills while the last is sealed.

mod batches;
mod bulk;
pub(crate) mod expiry;
mod host;
mod keys;
pub(crate) mod named;
mod producer;
mod queue;
mod receipt;
mod recorder;
pub(crate) mod run;
mod stream;
#[cfg(test)]
mod tests;

pub use self::{
    bulk::BulkDraft,
    host::{Host, Polled},
    named::{Stored, other_input, shorter_input},
    producer::{Output, Producer},
    queue::{Draft, FailureWatch, Flush, LargeDraft, Queue, check_message},
    receipt::Receipt,
    recorder::{Recorder, RecorderOutput},
    run::{RunOptions, check_not_remade, publishable},
    stream::out_of_turn,
};
