//! One message for one session.

use std::{
    num::{NonZeroU16, NonZeroU32},
    sync::Arc,
};

use bytestring::ByteString;
use rmqtt_codec::{
    types::{Publish, QoS},
    v5::{Packet, PublishProperties},
};
use serde::{Deserialize, Serialize};

use crate::{clock::Ms, message::Message};

pub struct Delivery {
    pub message: Arc<Message>,
    pub terms: Terms,
    pub source: Source,
}

/// What a session's subscriptions make of a message. Its fields are a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub qos: u8,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
}

/// Where a delivery's message can be found again. Its variants are a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Log,
    /// It is the retained value of this name, until another replaces it.
    Retained(ByteString),
    /// It has this number in the backlog that a database of format 1 had for the session.
    Backlog(u64),
}

/// A connection's outgoing packets.
pub trait Outlet {
    fn is_full(&self) -> bool;

    /// Adds a packet, or returns `false` if the client cannot be sent it.
    fn push(&mut self, packet: Packet) -> bool;
}

/// What goes into a PUBLISH besides the delivery.
#[derive(Clone, Copy)]
pub struct Style {
    pub now_ms: Ms,
    pub shows_publisher: bool,
}

impl Terms {
    pub fn packet(&self, message: &Message, packet_id: NonZeroU16, dup: bool, style: Style) -> Packet {
        let subscription_ids = self.subscription_ids.clone();
        let properties = message.properties(style.now_ms, style.shows_publisher);
        Packet::Publish(Box::new(Publish {
            dup,
            retain: self.retain,
            qos: QoS::try_from(self.qos).unwrap_or(QoS::ExactlyOnce),
            topic: message.name.clone(),
            packet_id: (self.qos > 0).then_some(packet_id),
            payload: message.payload.clone(),
            properties: Some(PublishProperties { subscription_ids, ..properties }),
        }))
    }
}
