//! What an MQTT client sends to a gateway, from its CONNECT on.

use bytes::BytesMut;
use rmqtt_codec::v5::Packet;
use veilbus_mqtt::{Decoder, Refusal};

use crate::Parser;

const CONNECT: u8 = 0x10;

pub fn parsers() -> Vec<Parser> {
    let v5 = [
        packet(
            CONNECT,
            b"\0\x04MQTT\x05\xEE\0\x3C\x0D\x11\0\0\0\x09\x22\0\x05\x27\0\0\x01\0\
              \0\x01c\x05\x18\0\0\0\x01\0\x01w\0\x01p\0\x01u\0\x01p",
        ),
        packet(
            0x3B,
            b"\0\x05t/one\0\x01\x15\x23\0\x01\x02\0\0\0\0\x08\0\x01r\x26\0\x01k\0\x01v\x01\x01payload",
        ),
        packet(0x30, b"\0\0\x03\x23\0\x01payload"),
        packet(0x50, b"\0\x01\x80\x04\x1F\0\x01r"),
        packet(0x82, b"\0\x02\x03\x0B\x80\x01\0\x03t/#\x2E"),
        packet(0xA2, b"\0\x03\0\0\x03t/#"),
        packet(0xE0, b"\x04\x05\x11\0\0\0\x01"),
    ];
    let v311 = [
        packet(CONNECT, b"\0\x04MQTT\x84\x2C\0\x3C\0\x01c\0\x01w\0\x01p"),
        packet(0x34, b"\0\x05t/one\0\x01payload"),
        packet(0x62, b"\0\x01"),
        packet(0x82, b"\0\x02\0\x03t/+\x01"),
        packet(0xC0, b""),
        packet(0xE0, b""),
    ];
    let v31 = [packet(CONNECT, b"\0\x06MQIsdp\x03\x82\0\x3C\0\x01c"), packet(0x8A, b"\0\x02\0\x01#\x01")];
    vec![Parser::new("MQTT connection", [v5.concat(), v311.concat(), v31.concat()], is_accepted)]
}

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    [&[first, body.len() as u8], body].concat()
}

fn is_accepted(stream: &[u8]) -> bool {
    let whole = read(stream, stream.len().max(1));
    assert_eq!(whole, read(stream, 3), "the outcome depends on how the stream is cut");
    match whole {
        Ok(packets) => {
            for packet in &packets {
                assert_deliverable(packet, stream);
            }
            !packets.is_empty()
        }
        Err(refusal) => {
            assert!(refusal.code > 0x80 && !refusal.text.is_empty(), "a refusal gives no reason");
            false
        }
    }
}

/// Keeps only CONNECT and the last PUBLISH, as a gateway would not hold all the packets at once either.
fn read(stream: &[u8], piece_bytes: usize) -> Result<Vec<Packet>, Refusal> {
    let mut decoder = Decoder::default();
    let mut buffer = BytesMut::new();
    let mut kept = Vec::new();
    for piece in stream.chunks(piece_bytes) {
        buffer.extend_from_slice(piece);
        if kept.is_empty() {
            let Some(connect) = decoder.connect(&mut buffer)? else { continue };
            kept.push(Packet::Connect(connect));
        }
        while let Some(packet) = decoder.packet(&mut buffer)? {
            if let Packet::Publish(publish) = &packet {
                assert!(!publish.topic.is_empty() && !publish.topic.contains(['+', '#', '\0']));
                kept.truncate(1);
                kept.push(packet);
            }
        }
    }
    Ok(kept)
}

/// A message that was accepted can be written for the same client, within its limit, and reads back the same.
fn assert_deliverable(packet: &Packet, stream: &[u8]) {
    let Packet::Publish(_) = packet else { return };
    let mut decoder = Decoder::default();
    let connect = decoder.connect(&mut stream.into()).unwrap().unwrap();
    let mut buffer = BytesMut::new();
    if !decoder.encoder().encode(packet.clone(), &mut buffer) {
        assert!(connect.max_packet_size.is_some() && buffer.is_empty());
        return;
    }
    assert!(connect.max_packet_size.is_none_or(|bytes_max| buffer.len() <= bytes_max.get() as usize));
    assert_eq!(decoder.packet(&mut buffer), Ok(Some(packet.clone())));
}
