//! Writes packets in the client's version, and within what its CONNECT allows.

use bytes::BytesMut;
use bytestring::ByteString;
use rmqtt_codec::{
    types::Publish,
    v3,
    v5::{self, ConnectAckReason, Packet, UserProperties},
};
use tokio_util::codec::Encoder as _;
use veilbus_gateway::subjects::is_text;

use super::{
    Terms, Version, aliases,
    limits::{INCOMING_ALIASES_MAX, REASON_BYTES_MAX},
    v311,
};

/// Writes packets for one client. [`super::Decoder::encoder`] makes it.
#[derive(Default)]
pub struct Encoder {
    terms: Terms,
    aliases: aliases::Outgoing,
    stage: Stage,
    /// The stage at the last commit.
    committed_stage: Stage,
    /// The number of aliases at the last commit.
    committed_aliases: usize,
}

/// How far an MQTT 5 connection has come, by what has been encoded.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Unanswered,
    Accepted,
    /// A DISCONNECT, or a CONNACK that refuses, was the last packet.
    Ended,
}

impl Encoder {
    pub(super) fn new(terms: Terms) -> Self {
        Self { terms, aliases: aliases::Outgoing::new(terms.aliases_max), ..Self::default() }
    }

    pub fn is_v5(&self) -> bool {
        self.terms.version == Version::V5
    }

    /// Appends a packet to `buffer`, or returns `false` and appends nothing if the client cannot be sent it.
    ///
    /// That is so if the packet is over the client's size limit even without its reason string, or if the client's
    /// version has no such packet. A DISCONNECT can only follow a successful CONNACK, and only once.
    pub fn encode(&mut self, mut packet: Packet, buffer: &mut BytesMut) -> bool {
        if let Packet::ConnectAck(ack) = &mut packet {
            let is_accepted = ack.reason_code == ConnectAckReason::Success;
            // MQTT 3.1 has no Session Present.
            ack.session_present &= is_accepted && self.terms.version != Version::V31;
            ack.topic_alias_max = if is_accepted { INCOMING_ALIASES_MAX } else { 0 };
        }
        if !self.is_v5() {
            return self.append(packet, buffer);
        }
        let stage = match &mut packet {
            Packet::ConnectAck(ack) if ack.reason_code == ConnectAckReason::Success => Stage::Accepted,
            Packet::ConnectAck(_) => Stage::Ended,
            Packet::Disconnect(_) if self.stage != Stage::Accepted => return false,
            Packet::Disconnect(disconnect) => {
                disconnect.session_expiry_interval_secs = None;
                Stage::Ended
            }
            _ => self.stage,
        };
        let is_encoded = match packet {
            Packet::Publish(publish) => self.append_publish(publish, buffer),
            packet => self.append_answer(packet, buffer),
        };
        if is_encoded {
            self.stage = stage;
        }
        is_encoded
    }

    /// Notes that the client will get all that has been encoded.
    pub fn commit(&mut self) {
        self.committed_stage = self.stage;
        self.committed_aliases = self.aliases.count();
    }

    /// Notes that the client will get nothing that was encoded since the last commit.
    pub fn roll_back(&mut self) {
        self.stage = self.committed_stage;
        self.aliases.truncate(self.committed_aliases);
    }

    fn append_publish(&mut self, mut publish: Box<Publish>, buffer: &mut BytesMut) -> bool {
        // This spares the copy of a payload that cannot fit.
        if !self.fits(publish.payload.len()) {
            return false;
        }
        if let Some(alias) = self.aliases.get(&publish.topic) {
            publish.topic = ByteString::new();
            publish.properties.get_or_insert_default().topic_alias = Some(alias);
        } else if let Some(alias) = self.aliases.free_for(&publish.topic) {
            let mut defining = publish.clone();
            defining.properties.get_or_insert_default().topic_alias = Some(alias);
            // A message that fits only without the alias is sent without it.
            if self.append(Packet::Publish(defining), buffer) {
                self.aliases.define(&publish.topic, alias);
                return true;
            }
        }
        self.append(Packet::Publish(publish), buffer)
    }

    /// Appends a packet with its explanation if the client can take that, and otherwise without.
    fn append_answer(&self, mut packet: Packet, buffer: &mut BytesMut) -> bool {
        let may_explain =
            !self.terms.declines_reasons || matches!(packet, Packet::ConnectAck(_) | Packet::Disconnect(_));
        let Some((reason, user)) = explanation(&mut packet) else { return self.append(packet, buffer) };
        if may_explain && (reason.is_some() || !user.is_empty()) {
            *reason = reason.as_deref().map(presentable);
            if self.append(packet.clone(), buffer) {
                return true;
            }
        }
        if let Some((reason, user)) = explanation(&mut packet) {
            *reason = None;
            user.clear();
        }
        self.append(packet, buffer)
    }

    /// The size is measured here, because the codec's own limit drops packets that fit, and overflows when it is low.
    fn append(&self, packet: Packet, buffer: &mut BytesMut) -> bool {
        let before = buffer.len();
        let is_encoded = if self.is_v5() {
            v5::Codec::default().encode(packet, buffer).is_ok()
        } else {
            v311::downgrade(packet).is_some_and(|packet| v3::Codec::default().encode(packet, buffer).is_ok())
        };
        let is_kept = is_encoded && self.fits(buffer.len() - before);
        if !is_kept {
            buffer.truncate(before);
        }
        is_kept
    }

    fn fits(&self, bytes: usize) -> bool {
        self.terms.packet_bytes_max.is_none_or(|bytes_max| bytes <= bytes_max)
    }
}

/// The reason string and the user properties of a packet that can do without them.
fn explanation(packet: &mut Packet) -> Option<(&mut Option<ByteString>, &mut UserProperties)> {
    Some(match packet {
        Packet::ConnectAck(ack) => (&mut ack.reason_string, &mut ack.user_properties),
        Packet::PublishAck(ack) | Packet::PublishReceived(ack) => {
            (&mut ack.reason_string, &mut ack.properties)
        }
        Packet::PublishRelease(ack) | Packet::PublishComplete(ack) => {
            (&mut ack.reason_string, &mut ack.properties)
        }
        Packet::SubscribeAck(ack) => (&mut ack.reason_string, &mut ack.properties),
        Packet::UnsubscribeAck(ack) => (&mut ack.reason_string, &mut ack.properties),
        Packet::Disconnect(disconnect) => (&mut disconnect.reason_string, &mut disconnect.user_properties),
        _ => return None,
    })
}

/// A reason may quote anything, and a client may hang up on a control character.
fn presentable(reason: &str) -> ByteString {
    let reason = &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)];
    reason.replace(|character: char| !is_text(character.encode_utf8(&mut [0; 4])), " ").into()
}
