//! The properties that an MQTT 5 client may send, and the packets in which it may send each.

use std::num::{NonZeroU16, NonZeroU32};

use bytes::Bytes;
use bytestring::ByteString;
use rmqtt_codec::v5::{DisconnectReasonCode as Code, UserProperties};

use super::{
    Refusal,
    fields::{Fields, push_bounded, zero},
};

/// What a list of properties belongs to.
#[derive(Clone, Copy)]
pub enum Place {
    Connect,
    Will,
    Publish,
    /// PUBACK, PUBREC, PUBREL or PUBCOMP.
    Ack,
    Subscribe,
    Unsubscribe,
    Disconnect,
}

#[derive(Default)]
pub struct Properties {
    pub is_utf8: Option<bool>,
    pub message_expiry_s: Option<NonZeroU32>,
    pub content_type: Option<ByteString>,
    pub response_topic: Option<ByteString>,
    pub correlation_data: Option<Bytes>,
    pub subscription_id: Option<NonZeroU32>,
    pub session_expiry_s: Option<u32>,
    pub auth_method: Option<ByteString>,
    pub auth_data: Option<Bytes>,
    pub wants_problem_info: Option<bool>,
    pub will_delay_s: Option<u32>,
    pub wants_response_info: Option<bool>,
    pub server_reference: Option<ByteString>,
    pub reason: Option<ByteString>,
    pub receive_max: Option<NonZeroU16>,
    pub aliases_max: Option<u16>,
    pub alias: Option<NonZeroU16>,
    pub user: UserProperties,
    pub packet_bytes_max: Option<NonZeroU32>,
}

/// The identifier of the one property that may repeat.
const USER_PROPERTY: u8 = 0x26;

impl Properties {
    /// Reads a list with its length. After a refusal, `self` has the properties that came before the fault.
    pub fn read(&mut self, fields: &mut Fields, place: Place) -> Result<(), Refusal> {
        let bytes = fields.varint("the length of the properties")?;
        if bytes == 0 {
            return Ok(());
        }
        let mut list = Fields(fields.take(bytes as usize, "the list of properties")?);
        let mut seen = [false; 256];
        while !list.is_empty() {
            let id = list.u8("a property")?;
            self.read_one(id, &mut list, place)?;
            if seen[usize::from(id)] && id != USER_PROPERTY {
                return Err(Refusal::forbidden(format!("{} has property {id:#04X} twice", place.name())));
            }
            seen[usize::from(id)] = true;
        }
        Ok(())
    }

    fn read_one(&mut self, id: u8, list: &mut Fields, place: Place) -> Result<(), Refusal> {
        use Place::{Ack, Connect, Disconnect, Publish, Subscribe, Will};
        match (id, place) {
            (0x01, Publish | Will) => self.is_utf8 = Some(list.flag("the Payload Format Indicator")?),
            (0x02, Publish | Will) => {
                // Node-RED and MQTT.js send 0 for a message that does not expire.
                self.message_expiry_s = NonZeroU32::new(list.u32("the Message Expiry Interval")?);
            }
            (0x03, Publish | Will) => self.content_type = Some(list.text("the Content Type")?),
            (0x08, Publish | Will) => {
                // An empty name is a field left blank. Passed on, it could make a subscriber hang up.
                let name = list.name("the Response Topic")?;
                self.response_topic = (!name.is_empty()).then_some(name);
            }
            (0x09, Publish | Will) => self.correlation_data = Some(list.binary("the Correlation Data")?),
            (0x0B, Publish) => {
                return Err(Refusal::forbidden("only a server's PUBLISH may have a Subscription Identifier"));
            }
            (0x0B, Subscribe) => {
                let what = "the Subscription Identifier";
                self.subscription_id = Some(NonZeroU32::new(list.varint(what)?).ok_or_else(|| zero(what))?);
            }
            (0x11, Connect | Disconnect) => {
                self.session_expiry_s = Some(list.u32("the Session Expiry Interval")?);
            }
            (0x15, Connect) => self.auth_method = Some(list.text("the Authentication Method")?),
            (0x16, Connect) => self.auth_data = Some(list.binary("the Authentication Data")?),
            (0x17, Connect) => self.wants_problem_info = Some(list.flag("Request Problem Information")?),
            (0x18, Will) => self.will_delay_s = Some(list.u32("the Will Delay Interval")?),
            (0x19, Connect) => self.wants_response_info = Some(list.flag("Request Response Information")?),
            (0x1C, Disconnect) => self.server_reference = Some(list.text("the Server Reference")?),
            (0x1F, Ack | Disconnect) => self.reason = Some(list.text("the Reason String")?),
            (0x21, Connect) => {
                let what = "the Receive Maximum";
                self.receive_max = Some(NonZeroU16::new(list.u16(what)?).ok_or_else(|| zero(what))?);
            }
            (0x22, Connect) => self.aliases_max = Some(list.u16("the Topic Alias Maximum")?),
            (0x23, Publish) => {
                let invalid = || Refusal::new(Code::TopicAliasInvalid, "the Topic Alias must not be 0");
                self.alias = Some(NonZeroU16::new(list.u16("the Topic Alias")?).ok_or_else(invalid)?);
            }
            (USER_PROPERTY, _) => {
                let key = list.text("a user property's key")?;
                let value = list.text("a user property's value")?;
                push_bounded(&mut self.user, (key, value), "user properties")?;
            }
            (0x27, Connect) => {
                let what = "the Maximum Packet Size";
                self.packet_bytes_max = Some(NonZeroU32::new(list.u32(what)?).ok_or_else(|| zero(what))?);
            }
            _ => return Err(Refusal::malformed(format!("{} cannot have property {id:#04X}", place.name()))),
        }
        Ok(())
    }
}

impl Place {
    fn name(self) -> &'static str {
        match self {
            Self::Connect => "CONNECT",
            Self::Will => "a will",
            Self::Publish => "PUBLISH",
            Self::Ack => "an acknowledgement",
            Self::Subscribe => "SUBSCRIBE",
            Self::Unsubscribe => "UNSUBSCRIBE",
            Self::Disconnect => "DISCONNECT",
        }
    }
}
