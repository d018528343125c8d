//! The real programs under crashes, broken connections, failing disks and wrong clocks.
//!
//! A `schedule` comes from a seed, a `world` plays it, and `history` judges what happened.

#![cfg(target_os = "linux")]

mod aftermath;
mod authority;
mod broker;
mod clocks;
mod collusion;
mod damage;
mod expiry;
#[allow(dead_code, unused_imports, reason = "the rest serves the other suites")]
#[path = "../e2e/harness.rs"]
mod harness;
mod history;
mod job;
mod machine;
#[allow(dead_code, reason = "as above")]
#[path = "../e2e/nats.rs"]
mod nats;
mod outputs;
mod planted;
#[allow(dead_code, reason = "as above")]
#[path = "../e2e/process.rs"]
mod process;
mod proxy;
mod schedule;
mod seeds;
mod sharing;
mod site;
mod world;
