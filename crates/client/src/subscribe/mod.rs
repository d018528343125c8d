//! Subscribing: the Tokio driver of [`Subscriber`](veilbus_core::subscriber::Subscriber).

mod attachment;
mod group_requests;
mod subscription;

pub use attachment::{Attachment, Probe};
pub use subscription::Subscription;
