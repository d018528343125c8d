//! The broker's embedded store: each topic's log, the statements and the keys, in SQLite.
//!
//! Every change is on disk when its future resolves, and every record carries a checksum, because
//! SQLite would return a flipped bit unnoticed. This crate is not a stable interface.

mod append;
mod copy;
mod deliveries;
mod engine;
mod keys;
mod mail;
mod read;
mod retention;
mod topics;

pub use append::{Append, NewKey, Placement, Refusal, RunId};
pub use copy::{Absence, Copied, CopyId, Gap};
pub use mail::{Answer, Posted, StoredLetter};
pub use read::{Page, StoredBatch, StoredChunk, StoredKey};
pub use topics::Extent;
use veilbus_envelope::{Result, error, ledger::Accepted};
use veilbus_home::{Home, chains};

use crate::engine::Engine;

const SCHEMA: &[&str] =
    &[include_str!("schema/1.sql"), include_str!("schema/2.sql"), include_str!("schema/3.sql")];

/// A handle on the store. Changes are applied in the order in which their methods are called.
pub struct Store {
    engine: Engine,
}

impl Store {
    /// Makes the store of a new broker home, holding the zone's chain.
    pub fn create(home: &Home, zone_chain: &[Accepted]) -> Result<()> {
        home.database(SCHEMA)?.write(|db| zone_chain.iter().try_for_each(|entry| chains::save(db, entry)))
    }

    pub fn open(home: &Home) -> Result<Self> {
        Engine::start(home).map(|engine| Self { engine })
    }
}

/// CRC-32 over a record and the numbers that place it.
fn checksum(place: &[u64], parts: &[&[u8]]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    place.iter().for_each(|number| crc.update(&number.to_le_bytes()));
    parts.iter().for_each(|part| crc.update(part));
    crc.finalize()
}

/// A batch's attributes count as one more of the numbers that place it.
fn batch_place(place: [u64; 5], attributes: Option<u64>) -> Vec<u64> {
    place.into_iter().chain(attributes).collect()
}

fn verify(noun: &str, stored: u32, place: &[u64], parts: &[&[u8]]) -> Result<()> {
    if stored == checksum(place, parts) {
        return Ok(());
    }
    Err(error!(Tampered, "the broker's copy of the {noun} is damaged: its checksum is wrong"))
}
