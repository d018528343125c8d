//! Measurements of the code that the product runs. This crate is not a stable interface.
//!
//! Each public module is one benchmark: fill in its `Options`, and call `run`. Those that need a broker start real
//! `veilbus` processes, so call `veilbus_sandbox::set_program` first. Every benchmark checks what it has computed or
//! carried, and fails if that is wrong. Nothing here prints.

pub mod abe;
pub mod aggregate;
pub mod bus;
pub mod cluster;
mod crowd;
pub mod homomorphic;
pub mod interleaved;
pub mod log;
mod memory;
pub mod mqtt;
mod mqtt_client;
pub mod network;
pub mod nev;
mod outcome;
pub mod papers;
pub mod pre;
pub mod sweep;
mod timing;
mod usage;
mod workload;
pub mod zones;

pub use outcome::{Error, Figures, Notice, Notify};
pub use workload::Rig;
