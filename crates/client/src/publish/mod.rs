//! Publishing: the application's handle on a queue, and the tasks that empty it.

mod attended;
pub(crate) mod call;
mod driver;
pub(crate) mod host;
mod publisher;
mod receipt;
mod recorder;
mod shutdown;

pub use self::{
    attended::AttendedRun,
    publisher::{PublishOptions, Publisher},
    receipt::Receipt,
};
