//! What a connection's reader leaves for its writer.

use std::{
    collections::VecDeque,
    num::NonZeroU16,
    sync::{Mutex, MutexGuard},
};

use rmqtt_codec::{types::QoS, v5::Packet};
use tokio::sync::Notify;

use crate::{limits::RECEIVE_MAX, outbox::Published, wire::Refusal};

#[derive(Default)]
pub struct Answers {
    owed: Mutex<Owed>,
    /// Tells the reader that answers have been sent.
    pub room: Notify,
}

#[derive(Default)]
pub struct Owed {
    pub ready: Vec<Packet>,
    /// Whether `ready` promises something that a lasting session must have on disk first.
    pub is_promise: bool,
    /// The client's messages, in the order in which they were published.
    pub pending: VecDeque<Pending>,
}

/// A publish that has yet to be answered.
pub struct Pending {
    pub qos: QoS,
    pub packet_id: Option<NonZeroU16>,
    pub outcome: Result<Published, Refusal>,
}

impl Answers {
    pub fn lock(&self) -> MutexGuard<'_, Owed> {
        veilbus_home::lock(&self.owed)
    }
}

impl Owed {
    /// Whether the client is too far behind in reading for more of its packets to be taken.
    pub fn is_clogged(&self) -> bool {
        self.ready.len() >= RECEIVE_MAX.into()
    }

    pub fn is_at_receive_maximum(&self) -> bool {
        self.pending.len() >= RECEIVE_MAX.into()
    }
}
