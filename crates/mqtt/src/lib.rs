//! An MQTT 3.1.1 and 5 server that is one member of a zone.
//!
//! What clients publish goes through the `outbox` to the broker, and reaches subscribers only from the broker's log
//! (`sink`), so every gateway sees one order. A `session` is a position in each log, and one that has fallen behind
//! reads the log again (`replay`). The `hub` holds all the state under one lock, and `store` saves it, sealed. All
//! that is not particular to MQTT is in `veilbus-gateway`.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface.

mod attribution;
mod clock;
mod connection;
mod courier;
mod exposition;
mod gateway;
mod hub;
mod limits;
mod message;
mod metrics;
mod names;
mod outbox;
mod replay;
mod retained;
mod saver;
mod session;
mod shared;
mod sink;
mod store;
mod wire;

pub use gateway::{Gateway, Options, STOP_TIME_MAX, Sockets};
pub use veilbus_gateway::{Access, Origin, TlsFiles, hash_password};
pub use wire::{Decoder, Encoder, Refusal};
