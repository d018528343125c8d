//! What gateways share. A gateway is one member of a zone that serves the clients of another protocol.
//!
//! It accepts clients through each [`Listener`] and admits them through one [`Gate`], made from the operator's
//! [`Access`]. They can share publishers through a [`PublisherPool`]. What they receive comes from the broker's log
//! alone, through [`Feeds`] into the gateway's own [`Sink`], so every gateway sees one order. A client that is behind is
//! served through a [`LogReader`] of its own.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface.

mod access;
mod client_ca;
mod feeds;
mod gate;
mod listener;
mod log_reader;
mod login_limit;
mod logins;
mod origin;
mod password;
mod password_hash;
mod peer;
mod publishers;
mod rationed;
mod rights;
mod slice;
pub mod subjects;
mod tls;
mod turns;
mod users;
pub mod users_file;
mod websocket;
mod words;
mod x509_v1;

pub use access::Access;
pub use feeds::{Feeds, Position, Sink};
pub use gate::{Gate, Login};
pub use listener::{Arrival, Framing, Layered, Listener, Stream};
pub use log_reader::{Convert, LogReader};
pub use login_limit::WRONG_PASSWORDS_MAX;
pub use logins::LoginError;
pub use origin::Origin;
pub use password_hash::hash_password;
pub use peer::Peer;
pub use publishers::PublisherPool;
pub use rights::Rights;
pub use slice::{Gap, GapCause, Slice, Span};
pub use tls::TlsFiles;
pub use websocket::WebSocketOptions;
