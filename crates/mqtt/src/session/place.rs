//! Where a session stands in one topic's log, if that is not where the gateway does.

use std::{collections::VecDeque, num::NonZeroU32};

use bytestring::ByteString;
use serde::{Deserialize, Serialize};

/// A session with no place in a topic has been offered all that the gateway has read of it. Its fields are a stored
/// format, but for those that are skipped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The first message that the session has not been offered. It is never past the gateway's own position.
    pub next_seq: u64,
    /// The subscriptions that the session has yet to reach, oldest first.
    pub joins: VecDeque<Join>,
    /// None of the messages that the gateway has read from this number on is for the session.
    #[serde(skip)]
    pub end_seq: u64,
    /// The client was away before this number, so it gets none of those messages at QoS 0.
    #[serde(skip)]
    pub present_seq: u64,
    /// Whether the slice that is being routed begins at `next_seq` or before, and the session still has room.
    #[serde(skip)]
    pub is_served: bool,
}

/// A SUBSCRIBE, at its place among a topic's messages. Its fields are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    /// It comes before the message of this number.
    pub seq: u64,
    /// The number of the subscription.
    pub subscription: u64,
    /// Whether it made the subscription, which then takes no earlier message.
    pub is_new: bool,
    pub walk: Option<Walk>,
}

/// The retained values that a subscription is owed. Its fields are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Walk {
    pub filter: ByteString,
    pub qos: u8,
    pub no_local: bool,
    pub subscription_id: Option<NonZeroU32>,
    /// The last name that has been dealt with.
    pub after: Option<ByteString>,
}

impl Place {
    pub fn at(next_seq: u64) -> Self {
        Self { next_seq, end_seq: next_seq, ..Self::default() }
    }

    /// Whether there are messages for the session that only a replay can bring.
    pub fn is_behind(&self) -> bool {
        self.next_seq < self.end_seq
    }

    /// The number of the first subscription that is newer than the place.
    pub fn first_new_subscription(&self) -> u64 {
        self.joins.iter().find(|join| join.is_new).map_or(u64::MAX, |join| join.subscription)
    }
}
