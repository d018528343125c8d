//! A message between its two forms: MQTT's flags and properties, and the headers that carry them on the bus.

use std::{num::NonZeroU32, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use bytestring::ByteString;
use rmqtt_codec::{
    types::{Publish, QoS},
    v5::PublishProperties,
};
use serde::{Deserialize, Serialize};
use veilbus_client::{Labels, Sealing};
use veilbus_envelope::signature::KeyId;
use veilbus_gateway::subjects::{is_name, is_text};

use crate::{
    clock::{Ms, after_seconds},
    names::{Layout, TopicName},
    session::SessionId,
};

const RESERVED: &str = "mqtt.";
/// This prefix goes before a user property that would look reserved.
const ESCAPE: &str = "mqtt.user.";
const QOS: &str = "mqtt.qos";
const RETAIN: &str = "mqtt.retain";
const EXPIRY: &str = "mqtt.expiry";
const UTF8: &str = "mqtt.utf8";
const CONTENT_TYPE: &str = "mqtt.content-type";
const RESPONSE_TOPIC: &str = "mqtt.response-topic";
const CORRELATION: &str = "mqtt.correlation";
const SESSION: &str = "mqtt.session";

/// The user properties in which the gateway names a verified sender start with this, and no publisher's then does.
const VERIFIED: &str = "veilbus-";
const PUBLISHER: &str = "veilbus-publisher";
const ZONE: &str = "veilbus-zone";
/// This prefix goes before a publisher's own user property that would look verified.
const UNVERIFIED: &str = "unverified-";

/// What a message takes in memory besides its texts.
const OVERHEAD_BYTES: usize = 256;

/// A client's message on its way to the broker. Its fields are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outgoing {
    pub name: ByteString,
    headers: Vec<(String, String)>,
    pub payload: Bytes,
}

impl Outgoing {
    pub fn new(publish: Publish) -> Self {
        let properties = publish.properties.unwrap_or_default();
        let mut headers = Vec::new();
        for (key, value) in &properties.user_properties {
            let escape = if key.starts_with(RESERVED) { ESCAPE } else { "" };
            headers.push(([escape, key].concat(), value.to_string()));
        }
        let reserved = [
            (QOS, (publish.qos != QoS::AtLeastOnce).then(|| publish.qos.value().to_string())),
            (RETAIN, publish.retain.then(|| "1".into())),
            (EXPIRY, properties.message_expiry_interval.map(|seconds| seconds.to_string())),
            (UTF8, properties.is_utf8_payload.then(|| "1".into())),
            (CONTENT_TYPE, properties.content_type.as_deref().map(str::to_owned)),
            (RESPONSE_TOPIC, properties.response_topic.as_deref().map(str::to_owned)),
            (CORRELATION, properties.correlation_data.as_ref().map(|data| BASE64_STANDARD.encode(data))),
        ];
        for (key, value) in reserved {
            if let Some(value) = value {
                headers.push((key.into(), value));
            }
        }
        Self { name: publish.topic, headers, payload: publish.payload }
    }

    /// Names the sending session, which has asked not to get its own messages back.
    pub fn mark_sender(&mut self, session: SessionId) {
        self.headers.push((SESSION.into(), session.to_string()));
    }

    /// The same message in memory of its own, so that it does not keep a socket's whole buffer alive.
    pub fn detached(self) -> Self {
        Self { name: self.name.to_string().into(), payload: Bytes::copy_from_slice(&self.payload), ..self }
    }

    pub fn is_retained(&self) -> bool {
        self.headers.iter().any(|(key, _)| key == RETAIN)
    }

    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.name.len() + self.payload.len() + header_bytes(&self.headers)
    }

    /// The labels of the message, whose expiry is shorter by the time for which it has waited in the gateway.
    pub fn labels(&self, layout: &Layout, waited_ms: Ms) -> Labels {
        let mut labels = Labels::new();
        if let (_, Some(subject)) = layout.split(&self.name) {
            labels = labels.subject(subject);
        }
        for (key, value) in &self.headers {
            labels = match value.parse::<u64>() {
                Ok(expiry_s) if key == EXPIRY => {
                    labels.header(key, expiry_s.saturating_sub(waited_ms / 1000).to_string())
                }
                _ => labels.header(key, value),
            };
        }
        labels
    }
}

/// Whether subscribers could be given all of these.
pub fn are_deliverable(properties: &PublishProperties) -> bool {
    properties.user_properties.iter().all(|(key, value)| is_text(key) && is_text(value))
        && properties.content_type.as_deref().is_none_or(is_text)
        && properties.response_topic.as_deref().is_none_or(is_name)
}

/// A message from the log, under its MQTT name. Its fields are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    pub topic: TopicName,
    /// It is 0 in a message from a database of format 1, which has no `publisher` either, until the log is searched.
    pub seq: u64,
    pub publisher: Option<Arc<Publisher>>,
    /// When the broker stored the message. It is known only if the message can expire.
    pub stored_ms: Ms,
    pub name: ByteString,
    pub headers: Vec<(ByteString, ByteString)>,
    pub payload: Bytes,
}

/// The member whose signature a message has. Its fields are a stored format.
#[derive(Serialize, Deserialize)]
pub struct Publisher {
    pub name: ByteString,
    pub zone: ByteString,
    #[serde(with = "StoredSealing")]
    pub sealing: Sealing,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Sealing")]
struct StoredSealing {
    publisher: KeyId,
    epoch: u64,
    reader_epoch: u64,
    attributes: Option<u64>,
}

impl Message {
    pub fn qos(&self) -> u8 {
        self.header(QOS).and_then(|qos| qos.parse().ok()).filter(|qos| *qos <= 2).unwrap_or(1)
    }

    pub fn is_retained(&self) -> bool {
        self.header(RETAIN) == Some("1")
    }

    /// The session that sent the message, if it has asked not to get it back.
    pub fn session(&self) -> Option<SessionId> {
        self.header(SESSION)?.parse().ok()
    }

    pub fn can_expire(&self) -> bool {
        self.expires_ms().is_some()
    }

    pub fn has_expired(&self, now_ms: Ms) -> bool {
        self.expires_ms().is_some_and(|expires_ms| now_ms >= expires_ms)
    }

    /// The message's name, headers and payload, as they count against the limit on retained values.
    pub fn content_bytes(&self) -> usize {
        self.name.len() + self.payload.len() + header_bytes(&self.headers)
    }

    /// About what the message takes in memory.
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.content_bytes()
    }

    pub fn properties(&self, now_ms: Ms, shows_publisher: bool) -> PublishProperties {
        let left_s = |expires_ms: Ms| {
            let seconds = expires_ms.saturating_sub(now_ms).div_ceil(1000);
            NonZeroU32::new(seconds.try_into().unwrap_or(u32::MAX)).unwrap_or(NonZeroU32::MIN)
        };
        let correlation = self.header(CORRELATION).and_then(|data| BASE64_STANDARD.decode(data).ok());
        PublishProperties {
            user_properties: self.user_properties(shows_publisher),
            message_expiry_interval: self.expires_ms().map(left_s),
            is_utf8_payload: self.header(UTF8) == Some("1"),
            content_type: self.header(CONTENT_TYPE).map(Into::into),
            response_topic: self.header(RESPONSE_TOPIC).filter(|name| is_name(name)).map(Into::into),
            correlation_data: correlation.map(Into::into),
            ..PublishProperties::default()
        }
    }

    fn user_properties(&self, shows_publisher: bool) -> Vec<(ByteString, ByteString)> {
        let mut properties = Vec::new();
        for (key, value) in &self.headers {
            let mut key = match key.strip_prefix(ESCAPE) {
                Some(key) => key.into(),
                None if key.starts_with(RESERVED) => continue,
                None => key.clone(),
            };
            // A reader may well ignore blanks, and the case of letters.
            if shows_publisher && key.trim_start().to_uppercase().to_lowercase().starts_with(VERIFIED) {
                key = [UNVERIFIED, &key].concat().into();
            }
            properties.push((key, value.clone()));
        }
        if let Some(publisher) = self.publisher.as_ref().filter(|_| shows_publisher) {
            properties.push((ByteString::from_static(PUBLISHER), publisher.name.clone()));
            properties.push((ByteString::from_static(ZONE), publisher.zone.clone()));
        }
        properties
    }

    fn expires_ms(&self) -> Option<Ms> {
        Some(after_seconds(self.stored_ms, self.header(EXPIRY)?.parse().ok()?))
    }

    fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| **key == *wanted).map(|(_, value)| &**value)
    }
}

fn header_bytes(headers: &[(impl AsRef<str>, impl AsRef<str>)]) -> usize {
    headers.iter().map(|(key, value)| 64 + key.as_ref().len() + value.as_ref().len()).sum()
}

#[cfg(test)]
impl Message {
    /// A message of the topic `t`, whose payload is its number.
    pub fn sample(seq: u64, name: &str, headers: &[(&str, &str)]) -> Self {
        Self {
            topic: "t".into(),
            seq,
            publisher: None,
            stored_ms: 0,
            name: name.into(),
            headers: headers.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
            payload: seq.to_string().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_header_passes_for_the_verified_publisher() {
        let forged = [PUBLISHER, "mqtt.user.veilbus-publisher", " Veilbus-Zone", "veilbu\u{17f}-zone"];
        let publisher = Publisher { name: "alice".into(), zone: "hq".into(), sealing: Sealing::default() };
        let message = Message {
            publisher: Some(publisher.into()),
            ..Message::sample(1, "a", &forged.map(|key| (key, "x")))
        };
        let properties = message.user_properties(true);
        let (claimed, verified) = properties.split_at(forged.len());
        assert!(claimed.iter().all(|(key, _)| key.starts_with(UNVERIFIED)));
        assert_eq!(verified, [(PUBLISHER.into(), "alice".into()), (ZONE.into(), "hq".into())]);
        assert_eq!(message.user_properties(false).len(), forged.len());
    }

    #[test]
    fn waiting_shortens_an_expiry() {
        let properties =
            PublishProperties { message_expiry_interval: NonZeroU32::new(60), ..Default::default() };
        let outgoing = Outgoing::new(Publish {
            dup: false,
            retain: false,
            qos: QoS::AtLeastOnce,
            topic: "t".into(),
            packet_id: None,
            payload: Bytes::new(),
            properties: Some(properties),
        });
        for (waited_ms, left) in [(0, "60"), (45_500, "15"), (99_000, "0")] {
            assert_eq!(outgoing.labels(&Layout::ByFirstLevel, waited_ms), Labels::new().header(EXPIRY, left));
        }
    }
}
