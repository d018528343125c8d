//! The write-ahead segment: a small file, shared by all topics, whose sync commits messages.
//!
//! It has a fixed size and is overwritten in place, so a sync touches nothing but the entry's own blocks. An entry
//! starts a block: the store's id, the payload's length and a CRC-32 as `le32`, then the payload. Nobody but the store
//! knows the id, so no message can pose as an entry.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use veilbus_envelope::Token;
use veilbus_home::files::SECRET_MODE;

use super::direct::{self, BLOCK_BYTES, Pool};

const FILE_BYTES: usize = 2 << 20;
/// The last block holds an empty entry for good, which shows whose file this is.
const LABEL_POSITION: usize = FILE_BYTES - BLOCK_BYTES;
const ID_BYTES: usize = size_of::<Token>();
const HEADER_BYTES: usize = ID_BYTES + 8;

pub struct WriteAhead {
    file: File,
    id: Token,
    /// Where the next entry goes.
    position: usize,
    pool: Pool,
}

impl WriteAhead {
    /// Makes the file, or empties it. Every block is written, so that later writes allocate none.
    pub fn create(path: &Path, id: Token) -> io::Result<()> {
        let file = direct::open(OpenOptions::new().write(true).create(true).mode(SECRET_MODE), path)?;
        let mut buffer = Pool::default().take(FILE_BYTES);
        frame(&id, &[], &mut buffer[..BLOCK_BYTES]);
        frame(&id, &[], &mut buffer[LABEL_POSITION..]);
        file.write_all_at(&buffer, 0)?;
        file.sync_all()
    }

    /// Opens the file for writing from its start, and mends a damaged start or label. The database must have all that
    /// it holds.
    pub fn open(path: &Path, id: Token) -> io::Result<Self> {
        let file = direct::open(OpenOptions::new().read(true).write(true), path)?;
        let write_ahead = Self { file, id, position: 0, pool: Pool::default() };
        let mut start = write_ahead.pool.take(BLOCK_BYTES);
        direct::read_at(&write_ahead.file, &mut start, 0)?;
        // A sound first entry stays, since it may be all that exposes a database which is out of date.
        if !start.starts_with(&id) {
            write_ahead.write(&[], 0)?;
        }
        write_ahead.write(&[], LABEL_POSITION)?;
        Ok(write_ahead)
    }

    pub fn has_room_for(&self, payload_bytes: usize) -> bool {
        self.position + HEADER_BYTES + payload_bytes <= LABEL_POSITION
    }

    /// Returns once the entry is on disk. After a failure, the next entry takes its place.
    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        assert!(self.has_room_for(payload.len()));
        self.position += self.write(payload, self.position)?;
        Ok(())
    }

    /// Lets new entries overwrite the old ones.
    pub fn rewind(&mut self) {
        self.position = 0;
    }

    fn write(&self, payload: &[u8], position: usize) -> io::Result<usize> {
        let mut buffer = self.pool.take(HEADER_BYTES + payload.len());
        frame(&self.id, payload, &mut buffer);
        self.file.write_all_at(&buffer, position as u64)?;
        self.file.sync_data()?;
        Ok(buffer.len())
    }
}

fn frame(id: &Token, payload: &[u8], blocks: &mut [u8]) {
    let (header, rest) = blocks.split_at_mut(HEADER_BYTES);
    header[..ID_BYTES].copy_from_slice(id);
    header[ID_BYTES..][..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    header[ID_BYTES + 4..].copy_from_slice(&checksum(payload));
    rest[..payload.len()].copy_from_slice(payload);
    rest[payload.len()..].fill(0);
}

fn checksum(payload: &[u8]) -> [u8; 4] {
    crate::checksum::checksum(&[payload.len() as u64], &[payload]).to_le_bytes()
}

/// What a write-ahead segment holds.
#[derive(Debug, PartialEq)]
pub struct Scan {
    /// The payloads of all sound entries, old and new, in the file's order.
    pub payloads: Vec<Vec<u8>>,
    /// Whether the file does not begin with the store's id, which even a torn entry does. New entries begin there.
    pub is_start_damaged: bool,
}

/// Returns `None` if the file is missing, cut short or without one entry of this store.
pub fn scan_write_ahead(path: &Path, id: &Token) -> io::Result<Option<Scan>> {
    let file = match direct::open(OpenOptions::new().read(true), path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut buffer = Pool::default().take(FILE_BYTES);
    let is_whole = direct::read_at(&file, &mut buffer, 0)? == FILE_BYTES;
    let mut payloads = sound_payloads(&buffer, id).peekable();
    if !is_whole || payloads.peek().is_none() {
        return Ok(None);
    }
    Ok(Some(Scan {
        payloads: payloads.filter(|payload| !payload.is_empty()).map(<[u8]>::to_vec).collect(),
        is_start_damaged: !buffer.starts_with(id),
    }))
}

/// The payloads of the entries in `file` whose id and checksum are right.
pub fn sound_payloads<'a>(file: &'a [u8], id: &'a Token) -> impl Iterator<Item = &'a [u8]> {
    (0..file.len()).step_by(BLOCK_BYTES).filter_map(move |start| {
        let (length, rest) = file[start..].strip_prefix(id)?.split_first_chunk()?;
        let (stored, rest) = rest.split_first_chunk()?;
        let payload = rest.get(..u32::from_le_bytes(*length) as usize)?;
        (checksum(payload) == *stored).then_some(payload)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use veilbus_envelope::Digest;

    use super::*;

    const ID: Token = [7; 16];

    #[test]
    fn damage_costs_exactly_the_entries_that_it_touches() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        WriteAhead::create(&path, ID).unwrap();
        let mut write_ahead = WriteAhead::open(&path, ID).unwrap();
        let mut entries = Vec::new();
        for (fill, length) in (1..).zip([1, 4072, 4073, 70_000, 300, 9000]) {
            entries.push((write_ahead.position, vec![fill; length]));
            write_ahead.append(&vec![fill; length]).unwrap();
        }
        let sound = fs::read(&path).unwrap();
        for seed in 0..300_u64 {
            let dice =
                u64::from_le_bytes(Digest::of("a test's dice", &[&seed.to_le_bytes()]).prefix()) as usize;
            let (start, _) = entries[dice % entries.len()];
            let position = start + (dice >> 8) % if seed % 2 == 0 { HEADER_BYTES } else { 10_000 };
            let mut file = sound[..128 << 10].to_vec();
            file[position] ^= 1 << (dice >> 40 & 7);
            let is_spared = |(start, payload): &&(usize, Vec<u8>)| {
                !(*start..start + HEADER_BYTES + payload.len()).contains(&position)
            };
            let spared = entries.iter().filter(is_spared).map(|(_, payload)| &payload[..]);
            assert!(sound_payloads(&file, &ID).eq(spared), "seed {seed}");
        }
    }

    #[test]
    fn a_file_that_is_missing_short_blank_or_anothers_is_told_from_an_empty_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let scan = |id| scan_write_ahead(&path, id).unwrap().map(|scan| scan.payloads);
        assert_eq!(scan(&ID), None);
        WriteAhead::create(&path, ID).unwrap();
        assert_eq!(scan(&ID), Some(Vec::new()));
        assert_eq!(scan(&[8; 16]), None);
        WriteAhead::open(&path, ID).unwrap().append(b"entry").unwrap();
        assert_eq!(scan(&ID), Some(vec![b"entry".to_vec()]));
        let sound = fs::read(&path).unwrap();
        for harmed in [sound[..LABEL_POSITION].to_vec(), vec![0; FILE_BYTES]] {
            fs::write(&path, harmed).unwrap();
            assert_eq!(scan(&ID), None);
        }
    }
}
