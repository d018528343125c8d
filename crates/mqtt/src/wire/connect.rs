//! CONNECT, in each version.

use rmqtt_codec::{
    types::QoS,
    v5::{Connect, ConnectAckReason as Reason, LastWill},
};

use super::{
    Refusal, Terms, Version,
    fields::Fields,
    limits::{ASSIGNED_ID_BYTES_MAX, CONNACK_BYTES_MAX},
    properties::{Place, Properties},
};

/// The longer protocol name with its length, and the level.
pub const PROTOCOL_BYTES_MAX: usize = 9;
/// Mosquitto's bridge sets this bit of the protocol level.
const BRIDGE: u8 = 0x80;

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
const PASSWORD: u8 = 0x40;
const USER_NAME: u8 = 0x80;

/// Reads the protocol's name and level into `terms`. A client at level 5 is refused in MQTT 5's form.
pub fn read_protocol(fields: &mut Fields, terms: &mut Terms) -> Result<(), Refusal> {
    let not_mqtt = |_| Refusal::malformed("the first packet names no protocol level of MQTT");
    let name = fields.binary("the protocol name").map_err(not_mqtt)?;
    let level = fields.u8("the protocol level").map_err(not_mqtt)?;
    terms.is_bridge = level & BRIDGE != 0;
    terms.version = match (&name[..], level & !BRIDGE) {
        (b"MQTT", 5) => Version::V5,
        (b"MQTT", 4) => Version::V311,
        // MQTT.js has one option for the name and another for the level, and sends them even if they disagree.
        (b"MQIsdp", 3 | 4) | (b"MQTT", 3) => Version::V31,
        (_, 5) => {
            terms.version = Version::V5;
            return Err(Refusal::of_connect(
                Reason::UnsupportedProtocolVersion,
                "the protocol name is not MQTT",
            ));
        }
        (b"MQTT" | b"MQIsdp", _) => {
            let text =
                format!("it asks for protocol level {level}, and the gateway speaks MQTT 3.1, 3.1.1 and 5");
            return Err(Refusal::of_connect(Reason::UnsupportedProtocolVersion, text));
        }
        _ => return Err(Refusal::malformed("the protocol name is not MQTT")),
    };
    Ok(())
}

/// Reads all that follows the fixed header. After a refusal, `terms` has what came before the fault.
pub fn read(mut fields: Fields, terms: &mut Terms) -> Result<Connect, Refusal> {
    read_protocol(&mut fields, terms)?;
    let version = terms.version;
    let flags = fields.u8("the byte of connect flags")?;
    let keep_alive = fields.u16("the keep-alive")?;
    let mut properties = Properties::default();
    if version == Version::V5 {
        let outcome = properties.read(&mut fields, Place::Connect);
        terms.packet_bytes_max = properties.packet_bytes_max.map(|bytes| bytes.get() as usize);
        terms.aliases_max = properties.aliases_max.unwrap_or(0);
        terms.declines_reasons = properties.wants_problem_info == Some(false);
        outcome?;
    }
    check_flags(flags, version)?;

    let client_id = fields.text("the client identifier")?;
    let last_will = (flags & WILL != 0).then(|| read_will(&mut fields, flags, version)).transpose()?;
    // In MQTT 3.1 the packet's length overrules the flags.
    let has =
        |flag: u8, fields: &Fields| flags & flag != 0 && !(version == Version::V31 && fields.is_empty());
    let username = has(USER_NAME, &fields).then(|| fields.text("the user name")).transpose()?;
    let password = has(PASSWORD, &fields).then(|| fields.binary("the password")).transpose()?;
    fields.end("CONNECT")?;

    let clean_start = flags & CLEAN_START != 0;
    let lasts_for_ever = version != Version::V5 && !clean_start;
    let connect = Connect {
        clean_start,
        keep_alive,
        session_expiry_interval_secs: if lasts_for_ever {
            u32::MAX
        } else {
            properties.session_expiry_s.unwrap_or(0)
        },
        auth_method: properties.auth_method,
        auth_data: properties.auth_data,
        request_problem_info: !terms.declines_reasons,
        request_response_info: properties.wants_response_info.unwrap_or(false),
        receive_max: properties.receive_max,
        topic_alias_max: terms.aliases_max,
        user_properties: properties.user,
        max_packet_size: properties.packet_bytes_max,
        last_will,
        client_id,
        username,
        password,
        cert: None,
    };
    check(&connect, terms)?;
    Ok(connect)
}

fn check_flags(flags: u8, version: Version) -> Result<(), Refusal> {
    if version == Version::V31 {
        return Ok(());
    }
    if flags & RESERVED != 0 {
        return Err(Refusal::malformed("the reserved flag of CONNECT is set"));
    }
    if flags & WILL == 0 && flags & (WILL_QOS | WILL_RETAIN) != 0 {
        return Err(Refusal::malformed("CONNECT sets the QoS or RETAIN of a will, and has no will"));
    }
    if version == Version::V311 && flags & (USER_NAME | PASSWORD) == PASSWORD {
        return Err(Refusal::malformed("in MQTT 3.1.1 a password needs a user name"));
    }
    Ok(())
}

fn read_will(fields: &mut Fields, flags: u8, version: Version) -> Result<LastWill, Refusal> {
    let qos =
        QoS::try_from((flags & WILL_QOS) >> 3).map_err(|_| Refusal::malformed("the will's QoS is 3"))?;
    let mut properties = Properties::default();
    if version == Version::V5 {
        properties.read(fields, Place::Will)?;
    }
    let topic = fields.name("the will's topic")?;
    if topic.is_empty() {
        return Err(Refusal::forbidden("the will's topic is empty"));
    }
    Ok(LastWill {
        qos,
        retain: flags & WILL_RETAIN != 0,
        topic,
        message: fields.binary("the will's payload")?,
        will_delay_interval_sec: properties.will_delay_s,
        correlation_data: properties.correlation_data,
        message_expiry_interval: properties.message_expiry_s,
        content_type: properties.content_type,
        user_properties: properties.user,
        is_utf8_payload: properties.is_utf8,
        response_topic: properties.response_topic,
    })
}

/// The rules that concern several fields.
fn check(connect: &Connect, terms: &Terms) -> Result<(), Refusal> {
    if connect.auth_data.is_some() && connect.auth_method.is_none() {
        return Err(Refusal::forbidden("CONNECT has Authentication Data and no Authentication Method"));
    }
    let is_nameless = connect.client_id.is_empty();
    // Only MQTT 5 can tell the client which identifier it was given.
    if is_nameless && !connect.clean_start && terms.version != Version::V5 {
        let text = "a session that lasts needs a client identifier";
        return Err(Refusal::of_connect(Reason::ClientIdentifierNotValid, text));
    }
    let needed = CONNACK_BYTES_MAX + if is_nameless { ASSIGNED_ID_BYTES_MAX } else { 0 };
    if terms.packet_bytes_max.is_some_and(|bytes| bytes < needed) {
        let text = format!("its Maximum Packet Size is under {needed}, which leaves no room for CONNACK");
        return Err(Refusal::of_connect(Reason::ImplementationSpecificError, text));
    }
    Ok(())
}
