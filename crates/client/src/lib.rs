//! Publish and subscribe through Veilbus brokers, which cannot read what they carry.
//!
//! A [`Client`] opens a member's home, the folder that `veilbus join` or [`Client::join`] made. It needs
//! a Tokio runtime, and reconnects by itself.
//!
//! ```no_run
//! use veilbus_client::{Client, Event, Labels, PublishOptions, Start, SubscribeOptions};
//!
//! # async fn example() -> veilbus_client::Result<()> {
//! let publisher = Client::open("alice")?.publisher("vitals", PublishOptions::new()).await?;
//! publisher.publish(b"pulse 72", &Labels::new().subject("icu/bed-3")).await?;
//!
//! let options = SubscribeOptions::new().start(Start::Beginning).filter("icu/#");
//! let mut subscription = Client::open("bob")?.subscribe("vitals", options).await?;
//! while let Some(event) = subscription.next().await? {
//!     match event {
//!         Event::Message(message) => println!("{}: {:?}", message.publisher(), message.bytes().await?),
//!         Event::Rejected { seqs, cause } => eprintln!("{seqs:?} was not delivered: {cause}"),
//!         _ => {}
//!     }
//! }
//! # Ok(())
//! # }
//! ```

#[doc(hidden)]
pub mod checkup;
mod client;
mod clock;
mod contribute;
mod download;
mod event;
mod gateways;
mod import;
mod look_up;
mod message;
mod policy;
mod publish;
mod requests;
mod retry;
mod sealed;
mod standing;
mod subscribe;
mod sync;
mod topics;

pub use bytes::Bytes;
pub use client::Client;
pub use contribute::{Contributor, Reading};
pub use download::Download;
pub use event::Event;
pub use import::Imported;
pub use look_up::Found;
pub use message::{Labels, Message};
pub use policy::{PolicySource, PolicyVerdict};
#[doc(hidden)]
pub use publish::AttendedRun;
pub use publish::{PublishOptions, Publisher, Receipt};
pub use requests::{Decision, RequestOptions, RequestStatus};
pub use sealed::{Unsealer, UploadOptions, Uploaded};
#[doc(hidden)]
pub use standing::{Sealing, Standing};
pub use subscribe::Subscription;
#[doc(hidden)]
pub use subscribe::{Attachment, Probe};
pub use topics::TopicStatus;
pub use veilbus_core::{Start, SubscribeOptions, Window};
pub use veilbus_envelope::{
    Error, ErrorKind, Reason, Result,
    aggregate::{Bucket, FieldTotals, Product, Totals},
    policy::Value as AttributeValue,
};
pub use veilbus_transport::MissingKeys;
