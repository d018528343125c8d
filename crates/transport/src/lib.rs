//! A gRPC service over TLS 1.3, with both ends authenticated by their zone keys.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface; the `.proto` file is.

pub mod accept;
mod channel;
mod codec;
mod confirmations;
mod dial;
mod dial_failure;
mod dialer;
mod executor;
mod heap;
mod keepalive;
mod listen;
pub mod monitor;
mod pending;
mod permits;
mod restore;
mod socket;
mod stated_time;
mod status;
mod sync_file;
mod tls;
mod traffic;
mod watched;

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use channel::Channel;
pub use dial::{Connection, LateRelay, all, skew_from};
pub use dialer::{Dialer, Wanted};
pub use executor::absorbing_wake;
pub use listen::{Peer, serve};
pub use socket::Liveness;
pub use status::{from_status, to_status};
pub use sync_file::{MissingKeys, SyncFile};
pub use traffic::{Traffic, unanswered, until};

use veilbus_wire::{self as wire, MESSAGE_BYTES_MAX};

/// The generated client and server.
pub mod grpc {
    tonic::include_proto!("veilbus.v1");
}

/// What one stream may have in flight. It bounds what a stalled reader or writer holds in memory.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// A connection's window is so large that stalled streams never hold up the others on their connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// Two frames hold a full batch or a chunk, with its seal.
const FRAME_BYTES_MAX: u32 = 260 << 10;
/// What TLS seals for one write to the socket: a whole frame, so that the peer is woken once for it. A peer that does
/// not read makes its sender hold this much.
const WRITE_BYTES_MAX: usize = FRAME_BYTES_MAX as usize + 1024;
/// A handshake has about 25 KB, which pass in this time at 4 kbit/s.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(60);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
