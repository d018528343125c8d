//! The broker: stores sealed records, and re-encrypts their capsules for each reader.
//!
//! It holds no key that opens a message. The code has three layers:
//!
//! - `rules` decides everything that a call leads to. It awaits only the store and the compute pool.
//! - `server` drives the rules from gRPC calls and timers, and does all their waiting.
//! - `replica` follows other brokers: the zone upstream of a linked topic, or a relay's parent.
//!
//! [`Broker`] puts them together. This crate is not a stable interface.

mod broker;
mod compute;
mod import;
mod in_flight;
mod metrics;
mod push;
mod removals;
mod replica;
mod room;
#[doc(hidden)]
pub mod rules;
mod server;
mod signals;
mod time;
mod watch;

pub use veilbus_store::{Durability, Location, Nats, SCHEMA, Summary};

pub use crate::{
    broker::{Broker, DRAIN_TIME_MAX, copy_store},
    import::{import_file, restore_report},
};
