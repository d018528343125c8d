//! Packets on a socket. The rest of the gateway speaks MQTT 5, whichever version the client does.
//!
//! [`Decoder`] and [`Encoder`] do no I/O, and keep every rule that can be judged from one connection's bytes.
//! [`Input`] and [`Output`] join them to a socket. Topic aliases never leave this module.
//!
//! The packet types and their encoding are `rmqtt-codec`'s. Its decoder is not used, because it accepts packets that
//! a server must refuse, refuses some that clients send, and gives one error for most faults.

mod aliases;
mod connect;
mod decoder;
mod encoder;
mod fields;
mod limits;
mod packets;
mod properties;
mod refusal;
mod socket;
#[cfg(test)]
mod tests;
mod v311;

pub use self::{
    decoder::Decoder,
    encoder::Encoder,
    refusal::Refusal,
    socket::{Input, Output, split},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Version {
    /// MQTT 3.1 has the packets of 3.1.1, and fewer rules.
    V31,
    #[default]
    V311,
    V5,
}

/// What a client's CONNECT says about the packets that may follow. The default is plain MQTT 3.1.1.
#[derive(Clone, Copy, Debug, Default)]
struct Terms {
    version: Version,
    is_bridge: bool,
    /// The client's Maximum Packet Size, which counts the fixed header.
    packet_bytes_max: Option<usize>,
    /// The client's Topic Alias Maximum.
    aliases_max: u16,
    /// Whether Request Problem Information is 0.
    declines_reasons: bool,
}
