//! An MQTT 3.1.1 and 5 server that is one member of a zone.
//!
//! What clients publish goes to the broker (`outlets`), and reaches subscribers only from the broker's log
//! (`feeds`), so every gateway sees one order. The `hub` holds the sessions and the retained values, and
//! `store` saves them together with the place in each log that they reflect.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface.

mod connection;
mod feeds;
mod gateway;
mod guesses;
mod hub;
mod index;
mod limits;
mod message;
mod names;
mod older;
mod outlets;
mod queue;
mod retained;
mod session;
mod store;
mod tls;
mod users;
mod wire;

pub use gateway::{Gateway, Options, STOP_TIME_MAX};
