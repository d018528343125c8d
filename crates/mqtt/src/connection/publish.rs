//! PUBLISH: what the gateway requires of a client's message, and what it then owes it.

use rmqtt_codec::{
    types::{Publish, QoS},
    v5::DisconnectReasonCode as Code,
};
use veilbus_envelope::Name;
use veilbus_gateway::{Rights, subjects::is_name};

use super::admit::Admitted;
use crate::{
    hub::Hub,
    message::{self, Outgoing},
    names::Layout,
    outbox::{Duty, Published, Submission},
    wire::Refusal,
};

/// Whether this is where Mosquitto's bridge tells a server of its own state, in its will and once it is connected.
/// It cannot work with a server that refuses that, so the gateway takes it, and keeps nothing.
pub fn is_bridge_notice(name: &str) -> bool {
    name.starts_with("$SYS/broker/connection/")
}

/// Hands a message to the outbox, which must have room. With `marks_sender`, the message names its session.
pub fn submit(
    hub: &mut Hub,
    layout: &Layout,
    client: &Admitted,
    publish: Publish,
    marks_sender: bool,
) -> Result<Published, Refusal> {
    let session = hub.peek(client.session);
    let once = publish.packet_id.filter(|_| publish.qos == QoS::ExactlyOnce);
    match once.and_then(|packet_id| session.received.get(&packet_id)) {
        Some(None) => return Ok(Published::Stored),
        Some(Some(earlier)) if !earlier.has_failed() => return Ok(Published::Queued(earlier.clone())),
        _ => {}
    }
    let published = if is_bridge_notice(&publish.topic) {
        Published::Stored
    } else {
        check(hub, layout, &session.rights, &publish)?;
        let duty = match publish.qos {
            QoS::AtMostOnce if publish.retain => Duty::Unrepeatable,
            QoS::AtMostOnce => Duty::AtMostOnce,
            QoS::AtLeastOnce => Duty::AtLeastOnce,
            QoS::ExactlyOnce => Duty::ExactlyOnce,
        };
        let mut message = Outgoing::new(publish);
        if marks_sender {
            message.mark_sender(client.session);
        }
        let sender = once.filter(|_| client.is_lasting).map(|packet_id| (client.session, packet_id));
        hub.outbox.submit(Submission { message, duty, sender, line: &client.line }, || hub.clock.now_ms())?
    };
    if let Some(packet_id) = once {
        let ticket = match &published {
            Published::Queued(ticket) => Some(ticket.clone()),
            Published::Sent(_) | Published::Stored => None,
        };
        hub.session(client.session).received.insert(packet_id, ticket);
    }
    Ok(published)
}

/// What the gateway itself requires of a message or a will.
pub fn check(hub: &Hub, layout: &Layout, rights: &Rights, publish: &Publish) -> Result<(), Refusal> {
    let name = &publish.topic;
    if !is_name(name) {
        let text = "a topic name is empty, or has a wildcard or a control character";
        return Err(Refusal::new(Code::TopicNameInvalid, text));
    }
    if !rights.may_publish(name) {
        return Err(Refusal::new(Code::NotAuthorized, format!("the user may not publish to {name:.200}")));
    }
    let (topic, _) = layout.split(name);
    if let Err(cause) = topic.parse::<Name>() {
        return Err(Refusal::new(Code::NotAuthorized, format!("the first level names no topic: {cause}")));
    }
    if !publish.properties.as_ref().is_none_or(message::are_deliverable) {
        return Err(Refusal::new(Code::ImplementationSpecificError, "a property has a forbidden character"));
    }
    let is_kept = publish.retain && !publish.payload.is_empty();
    if is_kept && !hub.retained.has_room(topic, name, name.len() + publish.payload.len()) {
        return Err(Refusal::new(Code::QuotaExceeded, "the retained values have reached their limit"));
    }
    Ok(())
}
