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
mod full_disks;
mod history;
mod job;
mod machine;
mod migration;
mod outputs;
mod planted;
mod proxy;
mod schedule;
mod seeds;
mod sharing;
mod site;
mod small_disk;
mod store_damage;
mod world;
