//! The files beside the embedded store's database. None of this knows the database's tables.

mod appender;
mod cache;
mod direct;
mod disk;
mod key_file;
mod read_ahead;
mod segments;
mod write_ahead;

pub use appender::{Appender, Stream, Written};
pub use cache::CACHE_BYTES_DEFAULT;
pub use disk::{Disk, DiskUse};
pub use key_file::{KeyFile, KeySlot};
pub use read_ahead::ReadAhead;
pub use segments::{Location, Segments};
pub use write_ahead::{Scan, WriteAhead, scan_write_ahead, sound_payloads};
