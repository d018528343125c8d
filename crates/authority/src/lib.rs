//! Administer a Veilbus zone: found it, add members, create topics, grant and revoke.
//!
//! An [`Authority`] opens the authority's home, the folder that `veilbus authority init` or [`Authority::found`]
//! made. It does all that the command does there, and needs a Tokio runtime. Members use `veilbus-client`.
//!
//! ```
//! use veilbus_authority::{Authority, BrokerOptions, GrantOptions, Rights, TopicOptions, read_card};
//! use veilbus_client::Client;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # let folder = scratch.path();
//! # // The port is taken, and refuses connections until the broker listens.
//! # let socket = tokio::net::TcpSocket::new_v4()?;
//! # socket.bind("127.0.0.1:0".parse()?)?;
//! # let address = socket.local_addr()?.to_string();
//! let authority = Authority::found(folder.join("hq"), "hospital", &[&address])?;
//! authority.add_broker(folder.join("broker"), BrokerOptions::new()).await?;
//! // From here on, `veilbus broker` runs in that folder.
//! # let home = veilbus_home::Home::open(&folder.join("broker"))?;
//! # let broker = veilbus_broker::Broker::open(home, None).await?.unwrap();
//! # let listener = socket.listen(16)?;
//! # tokio::spawn(async move { broker.serve(listener, None, None, std::future::pending()).await?.await });
//!
//! // Bob makes his keys on his own machine, and sends his card.
//! Client::join(folder.join("bob"), &std::fs::read_to_string(authority.zone_file())?, "bob")?;
//! authority.add_members(&[read_card(folder.join("bob/card.pub"))?]).await?.in_force()?;
//!
//! authority.create_topic("vitals", TopicOptions::new()).await?.in_force()?;
//! authority.grant("vitals", &["bob"], GrantOptions::new().subscribe(true)).await?.in_force()?;
//! authority.revoke("vitals", &["bob"], Rights::BOTH).await?.in_force()?;
//!
//! let topic = authority.viewer().topic("vitals").await?.value.info;
//! assert_eq!(topic.epoch, 2);
//! assert!(topic.subscribers.is_empty());
//! # Ok(())
//! # }
//! ```
//!
//! # Saved, and in force
//!
//! A change is saved in the home first, and then pushed to the broker. Each call therefore returns an [`Outcome`],
//! whose [`Status`] is [`InForce`](Status::InForce), or [`Pending`] with the cause: the broker is away, it has refused
//! the change, or a relay may still be serving without a revocation. [`Outcome::in_force`] turns the latter into an
//! error. [`Authority::sync`] puts all pending changes in force, and [`Authority::write_sync_file`] carries them across
//! an air gap.
//!
//! # Warnings and events
//!
//! A [`Warning`] is something that needs attention and has stopped nothing, such as a reader who keeps a wider grant.
//! Warnings and other [`Event`]s go to [`Authority::on_event`] as they happen, or else to `tracing`.
//!
//! # Listings
//!
//! A [`Viewer`] lists members, teams, topics, links, brokers, invitations, requests and the audit. It also opens a
//! member's home. Each view serialises to what the command prints as JSON.
//!
//! # The key server
//!
//! A [`KeyServer`] stays connected, and does what needs no operator.

mod admin;
mod bursts;
mod draft;
mod event;
#[doc(hidden)]
pub mod files;
#[cfg(test)]
mod fixture;
mod home;
mod issue;
mod key_server;
mod lookout;
mod outcome;
mod reach;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod typed;
mod views;
mod warning;
mod workflow;

pub use admin::{
    Aggregate, Authority, Backup, BrokerOptions, GrantOptions, Invitation, InviteGrant, InviteOptions,
    LinkFile, LinkOffer, Lock, NewBroker, Retention, Selection, SyncFile, SyncFileOptions, TopicChanges,
    TopicOptions,
};
pub use draft::{Allowance, Grantee, Terms, parse_rights};
pub use event::{Event, RotationCause};
#[doc(inline)]
pub use files::{check_fingerprint, read_card};
pub use key_server::KeyServer;
pub use outcome::{Outcome, Pending, PublishersBehind, Status, WaitingLink};
pub use reach::LaggingRelay;
pub use veilbus_envelope::{
    Compression, Error, ErrorKind, Name, Reason, Result,
    aggregate::Field,
    grant::{History, Rights},
    identity::Card,
    zone::Address,
};
pub use veilbus_pre::Security;
pub use views::{
    Access, AccessSource, AggregateInfo, AuditEntry, AuditEvent, AuditFilter, BrokerEntry, Direction,
    HolderKind, InvitationInfo, LinkInfo, LinkState, Listing, Loss, MemberInfo, Overview, ReadLimit,
    ReadSpan, RequestInfo, RequestState, Standing, Subscriber, TeamInfo, TeamRights, Timestamp, TopicDetails,
    TopicInfo, Unconfirmed, Unpushed, Viewer,
};
pub use warning::{LinkObstacle, Warning};

/// The manual's Rust examples are compiled as this crate's tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/using/admin-rust.md")]
#[doc = include_str!("../../../docs/using/errors.md")]
struct Manual;
