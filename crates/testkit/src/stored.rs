//! What an embedded store keeps beside its database, read as the manual's page on storage describes it.

use std::{fs, os::unix::fs::FileExt, path::Path};

use rusqlite::{Connection, OpenFlags, Row};
use veilbus_envelope::{
    codec,
    lock::{Holder, Issued},
};

const BLOCK_BYTES: usize = 4096;
const STORE_ID_BYTES: usize = 16;
const ENTRY_HEADER_BYTES: usize = STORE_ID_BYTES + 8;

/// The columns that [`body`] reads.
pub const BODY_COLUMNS: &str = "body, segment, position, length";

/// A key that the authority has issued.
pub struct IssuedKey {
    pub epoch: u64,
    pub holder: Holder,
    pub key: Issued,
}

/// Read-only, so that looking recovers nothing on the broker's behalf.
pub fn database(home: &Path) -> Connection {
    Connection::open_with_flags(home.join("state.db"), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
}

fn read_at(file: &Path, position: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    fs::File::open(file).unwrap().read_exact_at(&mut bytes, position).unwrap();
    bytes
}

/// The body of a batch or a chunk, wherever it lies.
pub fn body(home: &Path, row: &Row) -> rusqlite::Result<Vec<u8>> {
    let Some(segment) = row.get::<_, Option<u64>>("segment")? else { return row.get("body") };
    let file = home.join(format!("store/{segment:010}.segment"));
    Ok(read_at(&file, row.get("position")?, row.get("length")?))
}

/// All keys, the smallest first.
pub fn issued_keys(home: &Path) -> Vec<IssuedKey> {
    let database = database(home);
    let mut select = database.prepare("SELECT epoch, holder, blob FROM keys").unwrap();
    let mut keys = Vec::new();
    for row in select.query_map([], |row| row.try_into()).unwrap() {
        let (epoch, holder, slot): (u64, Vec<u8>, [u8; 16]) = row.unwrap();
        let slot = u128::from_le_bytes(slot);
        let bytes = read_at(&home.join("store/keys"), slot as u64, (slot >> 64) as u64);
        keys.push(IssuedKey {
            epoch,
            holder: Holder::from_bytes(&holder).unwrap(),
            key: codec::decode(&bytes).unwrap(),
        });
    }
    keys.sort_by_key(|issued| issued.key.broker_part.len());
    keys
}

/// The position and the number of each entry in a write-ahead segment. The label at its end has the number 0.
pub fn write_ahead_entries(file: &[u8]) -> Vec<(usize, u64)> {
    let id = &file[file.len() - BLOCK_BYTES..][..STORE_ID_BYTES];
    let starts = (0..file.len()).step_by(BLOCK_BYTES).filter(|start| file[*start..].starts_with(id));
    starts.map(|start| (start, postcard::from_bytes(&file[start + ENTRY_HEADER_BYTES..]).unwrap())).collect()
}

/// Whether the database has every record that the write-ahead segment has.
pub fn has_caught_up(home: &Path) -> bool {
    let Ok(file) = fs::read(home.join("store/write-ahead")) else { return true };
    let applied: u64 = database(home).query_row("SELECT applied FROM files", [], |row| row.get(0)).unwrap();
    write_ahead_entries(&file).iter().all(|(_, number)| *number <= applied)
}
