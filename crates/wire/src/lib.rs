//! The protocol's messages, apart from any way of carrying them.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface; the `.proto` file is.

pub mod bundle;
mod catch_up;
mod convert;
mod key_table;
mod topic_log;

pub use key_table::{KeyTable, STREAM_KEYS_MAX};

include!(concat!(env!("OUT_DIR"), "/veilbus.v1.rs"));

/// The compiled `.proto` file: an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The limit on one message. Re-encryption keys of the largest sets need most of it.
pub const MESSAGE_BYTES_MAX: usize = 64 << 20;

const TEXT_CHARS_MAX: usize = 4096;

/// Text that a broker chose, cut short, and with its control characters replaced.
pub fn plain(text: &str) -> String {
    text.chars().take(TEXT_CHARS_MAX).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}
