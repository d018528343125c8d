//! Everything that Veilbus signs, seals or stores, and the rules for believing it.
//!
//! Nothing here does I/O or reads a clock. This crate is shared by the Veilbus programs and is not a
//! stable interface; applications use `veilbus-client`.

mod admin_remedy;
pub mod aggregate;
pub mod armor;
pub mod batch;
pub mod chunk;
pub mod codec;
pub mod compression;
mod digest;
pub mod entry;
mod error;
pub mod frame;
pub mod generation;
pub mod grant;
pub mod grantable;
pub mod identity;
pub mod input;
pub mod invitation;
pub mod key_record;
pub mod ledger;
pub mod link;
pub mod lock;
mod name;
pub mod passphrase;
mod primitives;
pub mod random;
mod reason;
pub mod receipt;
mod remedy;
pub mod request;
pub mod roster;
mod seal;
pub mod signature;
pub mod state_key;
pub mod statement;
pub mod topic;
pub mod zone;

pub use admin_remedy::AdminRemedy;
pub use compression::Compression;
pub use digest::{Digest, Token};
pub use error::{Context, Error, ErrorKind, Result};
pub use name::Name;
pub use reason::Reason;
pub use remedy::Remedy;
pub use veilbus_abe::policy;
pub use zone::ZoneId;

/// Two clocks that differ by no more than this agree.
pub const CLOCK_SKEW_MAX: std::time::Duration = std::time::Duration::from_secs(30);
