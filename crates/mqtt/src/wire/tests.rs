//! Seeded properties of the packet layer. `rmqtt-codec` plays the client.

use std::{
    collections::HashMap,
    num::{NonZeroU16, NonZeroU32},
};

use bytes::BytesMut;
use bytestring::ByteString;
use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rmqtt_codec::{
    types::{Publish, QoS},
    v3,
    v5::{self, DisconnectReasonCode as Code, Packet},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::{Decoder as _, Encoder as _};

use super::{
    Decoder, Refusal,
    limits::{INCOMING_ALIASES_MAX, ITEMS_MAX, OUTGOING_ALIASES_MAX, REASON_BYTES_MAX},
    split, v311,
};

const SEEDS: u64 = 300;
const CONNECT_V311: &[u8] = b"\x10\x0D\0\x04MQTT\x04\x02\0\0\0\x01a";

#[test]
fn what_a_client_encodes_is_decoded_however_it_is_cut() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut sent = vec![Packet::Connect(any_connect(rng).into())];
        sent.extend((0..20).map(|_| any_packet(rng)));
        let stream: Vec<u8> = sent.iter().cloned().flat_map(encode).collect();
        assert_eq!(decode_all(&stream, rng.random_range(1..200)), (sent, None), "seed {seed}");
    }
}

#[test]
fn mqtt_3_packets_are_decoded_as_their_mqtt_5_forms() {
    let rng = &mut StdRng::seed_from_u64(0);
    for _ in 0..SEEDS {
        let publish = Publish { properties: None, ..any_publish(rng) };
        let ack = v5::PublishAck { packet_id: any_id(rng), ..Default::default() };
        let sent = [Packet::Publish(publish.into()), Packet::PublishAck(ack)];
        let mut stream = BytesMut::from(CONNECT_V311);
        for packet in sent.clone() {
            v3::Codec::default().encode(v311::downgrade(packet).unwrap(), &mut stream).unwrap();
        }
        assert_eq!(decode_all(&stream, 7).0[1..], sent);
    }
}

#[test]
fn a_damaged_packet_is_refused_or_read_as_the_codec_reads_it() {
    let connect = encode(Packet::Connect(named().into()));
    let mut compared = 0;
    for seed in 0..SEEDS * 50 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut bytes = encode(any_packet(rng));
        let at = rng.random_range(0..bytes.len());
        bytes[at] = *[0, 1, 0x80, b'#', bytes[at] ^ 1 << rng.random_range(0..8)].choose(rng).unwrap();
        let stream = [&connect[..], &bytes].concat();
        let (packets, refusal) = decode_all(&stream, stream.len());
        assert_eq!(decode_all(&stream, 3), (packets.clone(), refusal.clone()), "seed {seed}");
        if let Some(refusal) = refusal {
            assert!(refusal.code > 0x80 && !refusal.text.is_empty(), "seed {seed}");
        }
        let theirs = v5::Codec::default().decode(&mut bytes);
        let (Some(ours), Ok(Some((mut theirs, _)))) = (packets.get(1), theirs) else { continue };
        if let Packet::Publish(publish) = &mut theirs {
            let properties = publish.properties.as_mut().unwrap();
            properties.topic_alias = None;
            properties.response_topic.take_if(|name| name.is_empty());
        }
        assert_eq!(*ours, theirs, "seed {seed}");
        compared += 1;
    }
    assert!(compared > SEEDS * 5);
}

#[test]
fn a_clients_aliases_stand_for_the_names_it_last_gave_them() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut decoder = connected(named());
        let mut names = HashMap::new();
        for _ in 0..50 {
            let alias = *[0, 1, 2, INCOMING_ALIASES_MAX - 1].choose(rng).unwrap() + 1;
            let mut meant = any_publish(rng);
            let mut sent = meant.clone();
            sent.properties.as_mut().unwrap().topic_alias = NonZeroU16::new(alias);
            if let Some(name) = names.get(&alias).filter(|_| rng.random_bool(0.7)) {
                meant.topic = ByteString::clone(name);
                sent.topic = ByteString::new();
            }
            names.insert(alias, meant.topic.clone());
            let decoded = decoder.packet(&mut encode(Packet::Publish(sent.into())));
            assert_eq!(decoded, Ok(Some(Packet::Publish(meant.into()))), "seed {seed}");
        }
    }
}

#[test]
fn a_client_can_resolve_every_alias_whatever_is_dropped_or_taken_back() {
    let mut shortened = 0;
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let offered = *[0, 1, 5, u16::MAX].choose(rng).unwrap();
        let bytes_max = rng.random_range(30..150);
        let connect =
            v5::Connect { topic_alias_max: offered, max_packet_size: NonZeroU32::new(bytes_max), ..named() };
        let mut encoder = connected(connect).encoder();
        let mut names = HashMap::new();
        for _ in 0..60 {
            let mut buffer = BytesMut::new();
            let mut accepted = Vec::new();
            for _ in 0..8 {
                let topic = format!("name/{}", rng.random_range(0..200)).into();
                let publish = Publish { topic, ..any_publish(rng) };
                let packet = Packet::Publish(publish.clone().into());
                let fits = encode(packet.clone()).len() <= bytes_max as usize;
                if encoder.encode(packet, &mut buffer) {
                    accepted.push(publish);
                } else {
                    assert!(!fits, "seed {seed}");
                }
            }
            if rng.random_bool(0.3) {
                encoder.roll_back();
                continue;
            }
            encoder.commit();
            for publish in accepted {
                let before = buffer.len();
                let Packet::Publish(mut got) = decode(&mut buffer) else { panic!("seed {seed}") };
                assert!(before - buffer.len() <= bytes_max as usize, "seed {seed}");
                if let Some(alias) = got.properties.as_mut().unwrap().topic_alias.take() {
                    assert!(alias.get() <= offered.min(OUTGOING_ALIASES_MAX), "seed {seed}");
                    if got.topic.is_empty() {
                        got.topic = ByteString::clone(&names[&alias]);
                        shortened += 1;
                    }
                    names.insert(alias, got.topic.clone());
                }
                assert_eq!(*got, publish, "seed {seed}");
            }
            assert!(buffer.is_empty(), "seed {seed}");
        }
    }
    assert!(shortened > SEEDS);
}

#[test]
fn an_explanation_is_sent_just_when_it_fits_and_is_wanted() {
    for request_problem_info in [true, false] {
        for bytes_max in 30..80 {
            let max_packet_size = NonZeroU32::new(bytes_max);
            let connect = v5::Connect { request_problem_info, max_packet_size, ..named() };
            let mut encoder = connected(connect).encoder();
            let explained =
                answers(Some("the reason, in a good many words".into()), vec![("a".into(), "b".into())]);
            for (full, bare) in explained.into_iter().zip(answers(None, Vec::new())) {
                let is_wanted =
                    request_problem_info || matches!(full, Packet::ConnectAck(_) | Packet::Disconnect(_));
                let fits = encode(full.clone()).len() <= bytes_max as usize;
                let mut buffer = BytesMut::new();
                assert!(encoder.encode(full.clone(), &mut buffer));
                assert_eq!(decode(&mut buffer), if is_wanted && fits { full } else { bare });
            }
        }
    }
}

#[test]
fn a_reason_is_cut_and_loses_its_control_characters() {
    let reason_string = Some(format!("a\0b\n{}", "€".repeat(30_000)).into());
    let ack = v5::PublishAck { reason_string, ..Default::default() };
    let mut buffer = BytesMut::new();
    assert!(connected(named()).encoder().encode(Packet::PublishAck(ack), &mut buffer));
    let Packet::PublishAck(ack) = decode(&mut buffer) else { panic!("another packet") };
    let reason = ack.reason_string.unwrap();
    assert!(reason.starts_with("a b €") && reason.len() <= REASON_BYTES_MAX);
}

#[test]
fn disconnect_follows_only_a_connack_that_the_client_gets() {
    let disconnect = || Packet::Disconnect(v5::Disconnect::new(Code::ServerBusy));
    let buffer = &mut BytesMut::new();
    let mut encoder = connected(named()).encoder();
    assert!(encoder.encode(Packet::ConnectAck(Box::default()), buffer));
    encoder.roll_back();
    assert!(!encoder.encode(disconnect(), buffer));
    assert!(encoder.encode(Packet::ConnectAck(Box::default()), buffer));
    assert!(encoder.encode(disconnect(), buffer));
    assert!(!encoder.encode(disconnect(), buffer));
}

#[test]
fn a_list_that_would_swell_in_memory_is_refused() {
    for (count, code) in [(ITEMS_MAX, None), (ITEMS_MAX + 1, Some(Code::QuotaExceeded as u8))] {
        for (filters, pairs) in [(count, 0), (1, count)] {
            let unsubscribe = v5::Unsubscribe {
                packet_id: NonZeroU16::MIN,
                user_properties: vec![Default::default(); pairs],
                topic_filters: vec!["a".into(); filters],
            };
            let decoded = connected(named()).packet(&mut encode(Packet::Unsubscribe(unsubscribe)));
            assert_eq!(decoded.err().map(|refusal| refusal.code), code);
        }
    }
}

#[tokio::test]
async fn clearing_keeps_the_rest_of_a_packet_that_is_half_written() {
    let (mut client, server) = tokio::io::duplex(16);
    let (mut input, mut output) = split(server);
    client.write_all(b"\x10\x0D\0\x04MQTT\x84\x02\0\0\0\x01a").await.unwrap();
    input.connect(&mut output).await.unwrap();
    assert!(input.is_bridge() && !output.is_v5());

    let publish = any_publish(&mut StdRng::seed_from_u64(0));
    let publish = Box::new(Publish { payload: vec![7; 100].into(), properties: None, ..publish });
    output.push(Packet::Publish(publish.clone()));
    assert!(output.flush().now_or_never().is_none());
    output.push(Packet::PingResponse);
    output.clear();
    let mut got = Vec::new();
    let ((), read) = tokio::join!(output.close(), client.read_to_end(&mut got));
    read.unwrap();
    let mut got = BytesMut::from(&got[..]);
    assert_eq!(v3::Codec::default().decode(&mut got).unwrap().unwrap().0, v3::Packet::Publish(publish));
    assert!(got.is_empty());
}

fn encode(packet: Packet) -> BytesMut {
    let mut bytes = BytesMut::new();
    v5::Codec::default().encode(packet, &mut bytes).unwrap();
    bytes
}

fn decode(bytes: &mut BytesMut) -> Packet {
    v5::Codec::default().decode(bytes).unwrap().unwrap().0
}

fn named() -> v5::Connect {
    v5::Connect::default().client_id("a")
}

fn connected(connect: v5::Connect) -> Decoder {
    let mut decoder = Decoder::default();
    decoder.connect(&mut encode(Packet::Connect(connect.into()))).unwrap().unwrap();
    decoder
}

/// The packets of a stream that arrives in pieces, and the refusal that ends it.
fn decode_all(stream: &[u8], piece_bytes: usize) -> (Vec<Packet>, Option<Refusal>) {
    let mut decoder = Decoder::default();
    let mut buffer = BytesMut::new();
    let mut packets = Vec::new();
    for piece in stream.chunks(piece_bytes) {
        buffer.extend_from_slice(piece);
        loop {
            let next = if packets.is_empty() {
                decoder.connect(&mut buffer).map(|connect| connect.map(Packet::Connect))
            } else {
                decoder.packet(&mut buffer)
            };
            match next {
                Ok(Some(packet)) => packets.push(packet),
                Ok(None) => break,
                Err(refusal) => return (packets, Some(refusal)),
            }
        }
    }
    (packets, None)
}

/// Each of a server's packets that can have an explanation, in an order in which it may send them.
fn answers(reason: Option<ByteString>, user: v5::UserProperties) -> Vec<Packet> {
    let packet_id = NonZeroU16::MIN;
    let first =
        v5::PublishAck { reason_string: reason.clone(), properties: user.clone(), ..Default::default() };
    let second =
        v5::PublishAck2 { reason_string: reason.clone(), properties: user.clone(), ..Default::default() };
    vec![
        Packet::ConnectAck(Box::new(v5::ConnectAck {
            topic_alias_max: INCOMING_ALIASES_MAX,
            reason_string: reason.clone(),
            user_properties: user.clone(),
            ..Default::default()
        })),
        Packet::PublishAck(first.clone()),
        Packet::PublishReceived(first),
        Packet::PublishRelease(second.clone()),
        Packet::PublishComplete(second),
        Packet::SubscribeAck(v5::SubscribeAck {
            packet_id,
            properties: user.clone(),
            reason_string: reason.clone(),
            status: vec![v5::SubscribeAckReason::NotAuthorized; 25],
        }),
        Packet::UnsubscribeAck(v5::UnsubscribeAck {
            packet_id,
            properties: user.clone(),
            reason_string: reason.clone(),
            status: vec![v5::UnsubscribeAckReason::Success],
        }),
        Packet::Disconnect(v5::Disconnect {
            reason_string: reason,
            user_properties: user,
            ..Default::default()
        }),
    ]
}

fn maybe<T>(rng: &mut StdRng, make: impl FnOnce(&mut StdRng) -> T) -> Option<T> {
    rng.random_bool(0.3).then(|| make(rng))
}

fn any_text(rng: &mut StdRng) -> ByteString {
    let characters = ['a', 'B', '/', ' ', '$', 'é', '\u{FEFF}', '😀'];
    (0..rng.random_range(1..8)).map(|_| characters.choose(rng).unwrap()).collect::<String>().into()
}

fn any_bytes(rng: &mut StdRng) -> bytes::Bytes {
    (0..rng.random_range(0..130)).map(|_| rng.random::<u8>()).collect()
}

fn any_pairs(rng: &mut StdRng) -> v5::UserProperties {
    (0..rng.random_range(0..3)).map(|_| (any_text(rng), any_text(rng))).collect()
}

fn any_id(rng: &mut StdRng) -> NonZeroU16 {
    rng.random()
}

fn any_qos(rng: &mut StdRng) -> QoS {
    QoS::try_from(rng.random_range(0..3u8)).unwrap()
}

fn any_connect(rng: &mut StdRng) -> v5::Connect {
    let will = |rng: &mut StdRng| v5::LastWill {
        qos: any_qos(rng),
        retain: rng.random(),
        topic: any_text(rng),
        message: any_bytes(rng),
        will_delay_interval_sec: maybe(rng, StdRng::random),
        correlation_data: maybe(rng, any_bytes),
        message_expiry_interval: maybe(rng, StdRng::random),
        content_type: maybe(rng, any_text),
        user_properties: any_pairs(rng),
        is_utf8_payload: maybe(rng, StdRng::random),
        response_topic: maybe(rng, any_text),
    };
    let auth_method = maybe(rng, any_text);
    v5::Connect {
        clean_start: rng.random(),
        keep_alive: rng.random(),
        session_expiry_interval_secs: rng.random(),
        auth_data: auth_method.as_ref().map(|_| any_bytes(rng)),
        auth_method,
        request_problem_info: rng.random(),
        request_response_info: rng.random(),
        receive_max: maybe(rng, any_id),
        topic_alias_max: rng.random(),
        user_properties: any_pairs(rng),
        max_packet_size: maybe(rng, StdRng::random),
        last_will: maybe(rng, will),
        client_id: maybe(rng, any_text).unwrap_or_default(),
        username: maybe(rng, any_text),
        password: maybe(rng, any_bytes),
        cert: None,
    }
}

fn any_publish(rng: &mut StdRng) -> Publish {
    let qos = any_qos(rng);
    let packet_id = (qos != QoS::AtMostOnce).then(|| any_id(rng));
    let properties = v5::PublishProperties {
        correlation_data: maybe(rng, any_bytes),
        message_expiry_interval: maybe(rng, StdRng::random),
        content_type: maybe(rng, any_text),
        user_properties: any_pairs(rng),
        is_utf8_payload: rng.random(),
        response_topic: maybe(rng, any_text),
        ..Default::default()
    };
    Publish {
        dup: packet_id.is_some() && rng.random(),
        retain: rng.random(),
        qos,
        topic: any_text(rng),
        packet_id,
        payload: any_bytes(rng),
        properties: Some(properties),
    }
}

/// A packet that a connected client may send.
fn any_packet(rng: &mut StdRng) -> Packet {
    let packet_id = any_id(rng);
    let reason_string = maybe(rng, any_text);
    let user = any_pairs(rng);
    let subscription = |rng: &mut StdRng| {
        let options = v5::SubscriptionOptions {
            qos: any_qos(rng),
            no_local: rng.random(),
            retain_as_published: rng.random(),
            retain_handling: rng.random_range(0..3u8).try_into().unwrap(),
        };
        (any_text(rng), options)
    };
    match rng.random_range(0..8) {
        0 => {
            let reason_code = [0u8, 0x10, 0x80, 0x99].choose(rng).copied().unwrap().try_into().unwrap();
            let kind = [Packet::PublishAck, Packet::PublishReceived].choose(rng).unwrap();
            kind(v5::PublishAck { packet_id, reason_code, properties: user, reason_string })
        }
        1 => {
            let reason_code = [0u8, 0x92].choose(rng).copied().unwrap().try_into().unwrap();
            let kind = [Packet::PublishRelease, Packet::PublishComplete].choose(rng).unwrap();
            kind(v5::PublishAck2 { packet_id, reason_code, properties: user, reason_string })
        }
        2 => Packet::Subscribe(v5::Subscribe {
            packet_id,
            id: NonZeroU32::new(rng.random::<u32>() >> rng.random_range(4..32)),
            user_properties: user,
            topic_filters: (0..rng.random_range(1..4)).map(|_| subscription(rng)).collect(),
        }),
        3 => Packet::Unsubscribe(v5::Unsubscribe {
            packet_id,
            user_properties: user,
            topic_filters: (0..rng.random_range(1..4)).map(|_| any_text(rng)).collect(),
        }),
        4 => Packet::PingRequest,
        5 => Packet::Disconnect(v5::Disconnect {
            reason_code: *[Code::NormalDisconnection, Code::DisconnectWithWillMessage].choose(rng).unwrap(),
            session_expiry_interval_secs: maybe(rng, StdRng::random),
            server_reference: None,
            reason_string,
            user_properties: user,
        }),
        _ => Packet::Publish(any_publish(rng).into()),
    }
}
