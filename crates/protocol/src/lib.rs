//! The wire: a gRPC service over TLS 1.3, with both ends authenticated by their zone keys.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface; the `.proto` file is.

mod absence;
pub mod bundle;
mod channel;
mod codec;
mod confirmations;
mod dial;
mod dialer;
mod keepalive;
mod key_table;
mod listen;
mod lobby;
mod seats;
mod socket;
mod stated_time;
mod status;
mod tls;
mod traffic;
mod watched;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use channel::Channel;
pub use dial::{Connection, all};
pub use dialer::{Dialer, Wanted};
pub use key_table::{KeyTable, STREAM_KEYS_MAX};
pub use listen::{Peer, serve};
pub use socket::Liveness;
pub use status::{from_status, plain, to_status};
pub use traffic::{Traffic, unanswered, until};
use veilbus_envelope::{lock::Issued, statement::ChainId};

/// The generated messages, client and server.
pub mod wire {
    tonic::include_proto!("veilbus.v1");
}

/// The limit on one gRPC message. Re-encryption keys of the largest sets need most of it.
const MESSAGE_BYTES_MAX: usize = 64 << 20;
/// What one stream may have in flight. It bounds what a stalled reader or writer holds in memory.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// So large that stalled streams never hold up the others on their connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES_MAX: u32 = 256 << 10;
/// A handshake has about 25 KB, which pass in this time at 4 kbit/s.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(60);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl wire::Update {
    pub fn statement(chain: &ChainId, statement: bytes::Bytes) -> Self {
        Self {
            update: Some(if chain.is_foreign() {
                wire::update::Update::Foreign(wire::Foreign { chain: chain.to_string(), statement })
            } else {
                wire::update::Update::Statement(statement)
            }),
        }
    }
}

impl From<Issued> for wire::IssuedKey {
    fn from(Issued { signed, broker_part }: Issued) -> Self {
        Self { signed, broker_part }
    }
}

impl From<wire::IssuedKey> for Issued {
    fn from(wire::IssuedKey { signed, broker_part }: wire::IssuedKey) -> Self {
        Self { signed, broker_part }
    }
}

impl std::fmt::Debug for wire::IssuedKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("IssuedKey(..)")
    }
}
