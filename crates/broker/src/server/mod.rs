//! The driver of the rules: the gRPC service, and all the tasks, timers and channels behind it.

mod exposition;
mod feed;
mod groups;
mod key_wait;
mod links;
mod publish;
mod readings;
mod requests;
mod service;
mod status;
mod updates;
mod upkeep;

pub use exposition::Exposition;
pub use service::Service;
pub use upkeep::{keep_clocks, keep_up};
