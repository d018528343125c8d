//! Cuts a client's bytes into packets.

use bytes::{Buf, Bytes, BytesMut};
use rmqtt_codec::v5::{Connect, DisconnectReasonCode as Code, Packet};

use super::{
    Encoder, Refusal, Terms, Version, aliases, connect,
    fields::{Fields, Varint},
    packets,
};
use crate::limits::{CONNECT_BYTES_MAX, PACKET_BYTES_MAX};

const CONNECT: u8 = 0x10;
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
const LENGTH: &str = "the packet's length";
/// The most room that is made on the word of a packet's length, ahead of the bytes themselves.
const ROOM_BYTES_MAX: usize = 1 << 20;

/// Reads one client's packets: call [`Self::connect`] until it gives one, and then [`Self::packet`].
///
/// Both take a whole packet from the front of the buffer, or give `None` until it has one. A refusal ends the
/// connection.
#[derive(Default)]
pub struct Decoder {
    terms: Terms,
    aliases: aliases::Incoming,
}

impl Decoder {
    pub fn connect(&mut self, buffer: &mut BytesMut) -> Result<Option<Box<Connect>>, Refusal> {
        match buffer.first() {
            None => return Ok(None),
            Some(&CONNECT) => {}
            Some(&TLS) => {
                return Err(Refusal::malformed("it began a TLS handshake where plain MQTT is served"));
            }
            Some(_) => return Err(Refusal::forbidden("the first packet is no CONNECT")),
        }
        let Some(length) = Varint::peek(&buffer[1..], LENGTH)? else { return Ok(None) };
        // The version comes first, because it decides the form of any refusal.
        let protocol_bytes = connect::PROTOCOL_BYTES_MAX.min(length.value as usize);
        let Some(protocol) = buffer[1 + length.bytes..].get(..protocol_bytes) else { return Ok(None) };
        connect::read_protocol(&mut Fields(Bytes::copy_from_slice(protocol)), &mut self.terms)?;
        let Some(fields) = self.take(buffer, length, CONNECT_BYTES_MAX)? else { return Ok(None) };
        Ok(Some(Box::new(connect::read(fields, &mut self.terms)?)))
    }

    /// Gives only what a connected client may send: never CONNECT, AUTH or a server's packet. A PUBLISH has no
    /// alias, and a name that is neither empty nor has a wildcard.
    pub fn packet(&mut self, buffer: &mut BytesMut) -> Result<Option<Packet>, Refusal> {
        let Some((&first, rest)) = buffer.split_first() else { return Ok(None) };
        let Some(length) = Varint::peek(rest, LENGTH)? else { return Ok(None) };
        let Some(fields) = self.take(buffer, length, PACKET_BYTES_MAX)? else { return Ok(None) };
        let mut packet = packets::read(first, fields, self.terms.version)?;
        if let Packet::Publish(publish) = &mut packet {
            self.aliases.resolve(publish)?;
        }
        Ok(Some(packet))
    }

    /// A new encoder for this client, by as much of its CONNECT as could be read.
    pub fn encoder(&self) -> Encoder {
        Encoder::new(self.terms)
    }

    pub fn is_bridge(&self) -> bool {
        self.terms.is_bridge
    }

    /// Takes the first packet if all of it is there, and gives what follows its fixed header.
    fn take(&self, buffer: &mut BytesMut, length: Varint, bytes_max: u32) -> Result<Option<Fields>, Refusal> {
        // Only MQTT 5 forbids a padded length.
        if self.terms.version == Version::V5 {
            length.check_minimal(LENGTH)?;
        }
        let header_bytes = 1 + length.bytes;
        let bytes = header_bytes + length.value as usize;
        if bytes > bytes_max as usize {
            let text = format!("a packet has {bytes} bytes, and the limit is {bytes_max}");
            return Err(Refusal::new(Code::PacketTooLarge, text));
        }
        if buffer.len() < bytes {
            buffer.reserve(bytes.min(ROOM_BYTES_MAX).saturating_sub(buffer.len()));
            return Ok(None);
        }
        buffer.advance(header_bytes);
        Ok(Some(Fields(buffer.split_to(length.value as usize).freeze())))
    }
}
