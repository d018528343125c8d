//! The conformance suite: the modules of `main.rs` that say what a store must do, with each zone in JetStream.

mod access;
mod aggregate;
mod crashes;
mod groups;
#[allow(dead_code, reason = "the rest serves the modules that only `main.rs` has")]
mod harness;
mod invitations;
mod messages;
mod named_runs;
#[allow(dead_code, reason = "as above")]
mod nats;
#[allow(dead_code, reason = "as above")]
mod process;
mod retention;
mod stores;
