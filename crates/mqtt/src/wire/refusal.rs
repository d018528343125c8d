//! Why a packet, a message or a connection is refused.

use std::io;

use rmqtt_codec::v5::{ConnectAckReason, DisconnectReasonCode as Code};
use veilbus_client::{Error, ErrorKind};

/// Why something is not done. A reason code has the same number in every kind of packet.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub code: u8,
    pub text: String,
}

impl Refusal {
    /// The socket has ended, so there is nobody to tell.
    pub const HUNG_UP: Self = Self { code: Code::NormalDisconnection as u8, text: String::new() };

    pub fn new(code: Code, text: impl Into<String>) -> Self {
        Self { code: code as u8, text: text.into() }
    }

    /// The gateway cannot save what it would have to promise. A client may try again later.
    pub fn unsaved(failure: &Error) -> Self {
        Self::new(Code::ServerBusy, format!("the gateway cannot save its state: {failure}"))
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == code as u8
    }

    /// The bytes are no packet.
    #[cold]
    pub(super) fn malformed(text: impl Into<String>) -> Self {
        Self::new(Code::MalformedPacket, text)
    }

    /// The packet can be read, and says something that MQTT forbids.
    #[cold]
    pub(super) fn forbidden(text: impl Into<String>) -> Self {
        Self::new(Code::ProtocolError, text)
    }

    /// A refusal with a code that only CONNACK has.
    pub(super) fn of_connect(reason: ConnectAckReason, text: impl Into<String>) -> Self {
        Self { code: reason as u8, text: text.into() }
    }
}

impl From<Error> for Refusal {
    fn from(failure: Error) -> Self {
        let code = match failure.kind() {
            ErrorKind::Denied => Code::NotAuthorized,
            ErrorKind::Invalid => Code::ImplementationSpecificError,
            ErrorKind::Unavailable => Code::ServerBusy,
            _ => Code::UnspecifiedError,
        };
        Self::new(code, failure.to_string())
    }
}

impl From<io::Error> for Refusal {
    fn from(_: io::Error) -> Self {
        Self::HUNG_UP
    }
}
