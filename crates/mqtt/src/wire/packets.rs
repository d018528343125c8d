//! The packets that follow CONNECT. Those of MQTT 3 are read as the MQTT 5 packets that mean the same.

use std::num::NonZeroU16;

use bytestring::ByteString;
use rmqtt_codec::{
    types::{Publish, QoS},
    v5::{self, Packet},
};

use super::{
    Refusal, Version,
    fields::{Fields, push_bounded},
    properties::{Place, Properties},
};

const DUP: u8 = 0x08;
const RETAIN: u8 = 0x01;

const NO_LOCAL: u8 = 0x04;
const RETAIN_AS_PUBLISHED: u8 = 0x08;

/// Reads a packet from its first byte and all that follows its length.
pub fn read(first: u8, fields: Fields, version: Version) -> Result<Packet, Refusal> {
    let flags = first & 0x0F;
    let check_flags = |packet: &str, required: u8| {
        // MQTT 3.1 reserves no flags, and sets DUP on a repeated PUBREL, SUBSCRIBE or UNSUBSCRIBE.
        if flags == required || version == Version::V31 {
            return Ok(());
        }
        Err(Refusal::malformed(format!("the flags of {packet} are {flags:04b}, and must be {required:04b}")))
    };
    match first >> 4 {
        1 => Err(Refusal::forbidden("a connection may have only one CONNECT")),
        3 => publish(flags, fields, version).map(Packet::Publish),
        4 => {
            check_flags("PUBACK", 0)?;
            first_ack("PUBACK", fields, version).map(Packet::PublishAck)
        }
        5 => {
            check_flags("PUBREC", 0)?;
            first_ack("PUBREC", fields, version).map(Packet::PublishReceived)
        }
        6 => {
            check_flags("PUBREL", 2)?;
            second_ack("PUBREL", fields, version).map(Packet::PublishRelease)
        }
        7 => {
            check_flags("PUBCOMP", 0)?;
            second_ack("PUBCOMP", fields, version).map(Packet::PublishComplete)
        }
        8 => {
            check_flags("SUBSCRIBE", 2)?;
            subscribe(fields, version).map(Packet::Subscribe)
        }
        10 => {
            check_flags("UNSUBSCRIBE", 2)?;
            unsubscribe(fields, version).map(Packet::Unsubscribe)
        }
        12 => {
            check_flags("PINGREQ", 0)?;
            fields.end("PINGREQ")?;
            Ok(Packet::PingRequest)
        }
        14 => {
            check_flags("DISCONNECT", 0)?;
            disconnect(fields, version).map(Packet::Disconnect)
        }
        15 if version == Version::V5 => {
            check_flags("AUTH", 0)?;
            Err(Refusal::forbidden("AUTH needs an Authentication Method, and the gateway has none"))
        }
        kind @ (2 | 9 | 11 | 13) => {
            Err(Refusal::forbidden(format!("only a server sends packets of type {kind}")))
        }
        kind => Err(Refusal::malformed(format!("packet type {kind} is reserved"))),
    }
}

/// The name is left empty if the packet has only an alias.
fn publish(flags: u8, mut fields: Fields, version: Version) -> Result<Box<Publish>, Refusal> {
    let qos = QoS::try_from(flags >> 1 & 3).map_err(|_| Refusal::malformed("the QoS of PUBLISH is 3"))?;
    let has_id = qos != QoS::AtMostOnce;
    let dup = flags & DUP != 0;
    if dup && !has_id && version != Version::V31 {
        return Err(Refusal::forbidden("DUP is set at QoS 0"));
    }
    let topic = fields.name("the topic name")?;
    let packet_id = has_id.then(|| fields.packet_id()).transpose()?;
    let properties = (version == Version::V5).then(|| publish_properties(&mut fields)).transpose()?;
    if topic.is_empty() && properties.as_ref().is_none_or(|properties| properties.topic_alias.is_none()) {
        return Err(Refusal::forbidden("the topic name is empty"));
    }
    Ok(Box::new(Publish {
        dup: dup && has_id,
        retain: flags & RETAIN != 0,
        qos,
        topic,
        packet_id,
        payload: fields.0,
        properties,
    }))
}

fn publish_properties(fields: &mut Fields) -> Result<v5::PublishProperties, Refusal> {
    let mut properties = Properties::default();
    properties.read(fields, Place::Publish)?;
    Ok(v5::PublishProperties {
        topic_alias: properties.alias,
        correlation_data: properties.correlation_data,
        message_expiry_interval: properties.message_expiry_s,
        content_type: properties.content_type,
        user_properties: properties.user,
        is_utf8_payload: properties.is_utf8.unwrap_or(false),
        response_topic: properties.response_topic,
        subscription_ids: Vec::new(),
    })
}

fn first_ack(packet: &str, mut fields: Fields, version: Version) -> Result<v5::PublishAck, Refusal> {
    let mut ack = v5::PublishAck { packet_id: fields.packet_id()?, ..Default::default() };
    if !fields.is_empty() {
        let mut properties = Properties::default();
        ack.reason_code = reason(packet, fields, version, Place::Ack, &mut properties)?;
        ack.reason_string = properties.reason;
        ack.properties = properties.user;
    }
    Ok(ack)
}

fn second_ack(packet: &str, mut fields: Fields, version: Version) -> Result<v5::PublishAck2, Refusal> {
    let mut ack = v5::PublishAck2 { packet_id: fields.packet_id()?, ..Default::default() };
    if !fields.is_empty() {
        let mut properties = Properties::default();
        ack.reason_code = reason(packet, fields, version, Place::Ack, &mut properties)?;
        ack.reason_string = properties.reason;
        ack.properties = properties.user;
    }
    Ok(ack)
}

fn disconnect(fields: Fields, version: Version) -> Result<v5::Disconnect, Refusal> {
    if fields.is_empty() {
        return Ok(v5::Disconnect::default());
    }
    let mut properties = Properties::default();
    let reason_code = reason("DISCONNECT", fields, version, Place::Disconnect, &mut properties)?;
    Ok(v5::Disconnect {
        reason_code,
        session_expiry_interval_secs: properties.session_expiry_s,
        server_reference: properties.server_reference,
        reason_string: properties.reason,
        user_properties: properties.user,
    })
}

/// Reads the end that MQTT 5 may give a packet: a reason code, and perhaps properties.
fn reason<Code: TryFrom<u8>>(
    packet: &str,
    mut fields: Fields,
    version: Version,
    place: Place,
    properties: &mut Properties,
) -> Result<Code, Refusal> {
    if version != Version::V5 {
        fields.end(packet)?;
    }
    let code = fields.u8("the reason code")?;
    if !fields.is_empty() {
        properties.read(&mut fields, place)?;
    }
    fields.end(packet)?;
    Code::try_from(code).map_err(|_| Refusal::forbidden(format!("{code:#04X} is no reason code of {packet}")))
}

fn subscribe(mut fields: Fields, version: Version) -> Result<v5::Subscribe, Refusal> {
    let (packet_id, properties) = before_filters(&mut fields, version, Place::Subscribe)?;
    let mut topic_filters = Vec::new();
    while !fields.is_empty() {
        let filter = filter(&mut fields)?;
        let options = options(fields.u8("a filter's byte of options")?, version)?;
        if options.no_local && filter.starts_with("$share/") {
            return Err(Refusal::forbidden("a shared subscription cannot have No Local"));
        }
        push_bounded(&mut topic_filters, (filter, options), "filters")?;
    }
    Ok(v5::Subscribe {
        packet_id,
        id: properties.subscription_id,
        user_properties: properties.user,
        topic_filters,
    })
}

fn unsubscribe(mut fields: Fields, version: Version) -> Result<v5::Unsubscribe, Refusal> {
    let (packet_id, properties) = before_filters(&mut fields, version, Place::Unsubscribe)?;
    let mut topic_filters = Vec::new();
    while !fields.is_empty() {
        push_bounded(&mut topic_filters, filter(&mut fields)?, "filters")?;
    }
    Ok(v5::Unsubscribe { packet_id, user_properties: properties.user, topic_filters })
}

/// Reads how SUBSCRIBE and UNSUBSCRIBE begin, and checks that something follows.
fn before_filters(
    fields: &mut Fields,
    version: Version,
    place: Place,
) -> Result<(NonZeroU16, Properties), Refusal> {
    let packet_id = fields.packet_id()?;
    let mut properties = Properties::default();
    if version == Version::V5 {
        properties.read(fields, place)?;
    }
    if fields.is_empty() {
        return Err(Refusal::forbidden("the list of filters is empty"));
    }
    Ok((packet_id, properties))
}

/// The place of a filter's wildcards is not checked here.
fn filter(fields: &mut Fields) -> Result<ByteString, Refusal> {
    let filter = fields.text("a filter")?;
    if filter.is_empty() {
        return Err(Refusal::forbidden("a filter is empty"));
    }
    Ok(filter)
}

fn options(mut byte: u8, version: Version) -> Result<v5::SubscriptionOptions, Refusal> {
    match version {
        Version::V31 => byte &= 0x03,
        Version::V311 if byte <= 0x03 => {}
        Version::V5 if byte <= 0x3F => {}
        _ => return Err(Refusal::malformed("a subscription's options have a reserved bit set")),
    }
    Ok(v5::SubscriptionOptions {
        qos: (byte & 0x03).try_into().map_err(|_| Refusal::forbidden("a subscription's QoS is 3"))?,
        no_local: byte & NO_LOCAL != 0,
        retain_as_published: byte & RETAIN_AS_PUBLISHED != 0,
        retain_handling: (byte >> 4).try_into().map_err(|_| Refusal::forbidden("Retain Handling is 3"))?,
    })
}
