//! The file of issued keys. A key is written once, into blocks of its own, and is overwritten there.
//!
//! A database would also copy it to its write-ahead log and between its pages, where no deletion reaches it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, OpenOptions},
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::Mutex,
};

use rustix::fs::{SeekFrom, seek};
use veilbus_envelope::Token;
use veilbus_home::{files::SECRET_MODE, lock};

use super::direct::{block_end, punch};

const NAME: &str = "keys";
const ZEROS_BYTES: u64 = 256 << 10;

/// Where a key lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeySlot {
    position: u64,
    length: u64,
}

impl KeySlot {
    /// The two numbers as `le64`.
    pub fn to_token(self) -> Token {
        (u128::from(self.length) << 64 | u128::from(self.position)).to_le_bytes()
    }

    pub fn from_token(token: Token) -> Self {
        let both = u128::from_le_bytes(token);
        Self { position: both as u64, length: (both >> 64) as u64 }
    }

    fn blocks(self) -> Range<u64> {
        self.position..block_end(self.position + self.length)
    }

    /// Whether the slot can be one of a file of that length. A damaged row may name any numbers.
    fn fits(self, file_bytes: u64) -> bool {
        self.position.checked_add(self.length).is_some_and(|end| end <= file_bytes)
    }
}

pub struct KeyFile {
    file: File,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// The length of each key, by its position.
    used: BTreeMap<u64, u64>,
    /// The length and position of each stretch that is free before `end`.
    free: BTreeSet<(u64, u64)>,
    end: u64,
}

impl Space {
    fn claim(&mut self, length: u64) -> KeySlot {
        let needed = block_end(length);
        let position = match self.free.range((needed, 0)..).next().copied() {
            Some((free_bytes, position)) => {
                self.free.remove(&(free_bytes, position));
                self.release(position + needed..position + free_bytes);
                position
            }
            None => {
                self.end += needed;
                self.end - needed
            }
        };
        self.used.insert(position, length);
        KeySlot { position, length }
    }

    fn release(&mut self, blocks: Range<u64>) {
        if !blocks.is_empty() {
            self.free.insert((blocks.end - blocks.start, blocks.start));
        }
    }

    fn holds(&self, slot: &KeySlot) -> bool {
        self.used.get(&slot.position) == Some(&slot.length)
    }
}

impl KeyFile {
    /// Opens the folder's file, and overwrites all of it but `slots`. A crash may have left other keys there.
    pub fn open(folder: &Path, mut slots: Vec<KeySlot>) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(true).mode(SECRET_MODE).open(folder.join(NAME))?;
        let file_bytes = file.metadata()?.len();
        slots.retain(|slot| slot.fits(file_bytes));
        slots.sort_by_key(|slot| slot.position);
        let mut space = Space::default();
        let mut gaps = Vec::new();
        for slot in slots {
            gaps.push(space.end..slot.position);
            space.release(space.end..slot.position);
            space.used.insert(slot.position, slot.length);
            space.end = space.end.max(slot.blocks().end);
        }
        gaps.push(space.end..block_end(file_bytes));
        let keys = Self { file, space: Mutex::new(space) };
        keys.overwrite(&gaps)?;
        Ok(keys)
    }

    /// Opens the file of a store that another process may be serving, for [`Self::read`] alone.
    pub fn borrow(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: File::open(folder.join(NAME))?, space: Mutex::default() })
    }

    /// Overwrites all the keys in the folder, if it has any.
    pub fn destroy(folder: &Path) -> io::Result<()> {
        if folder.join(NAME).exists() { Self::open(folder, Vec::new()).map(drop) } else { Ok(()) }
    }

    pub fn holds(&self, slot: KeySlot) -> bool {
        lock(&self.space).holds(&slot)
    }

    /// Returns once the keys are on disk.
    pub fn write(&self, keys: &[&[u8]]) -> io::Result<Vec<KeySlot>> {
        let slots: Vec<_> = keys.iter().map(|key| lock(&self.space).claim(key.len() as u64)).collect();
        let write = || {
            for (key, slot) in keys.iter().zip(&slots) {
                self.file.write_all_at(key, slot.position)?;
            }
            self.file.sync_data()
        };
        if let Err(cause) = write() {
            self.erase(&slots)?;
            self.free(&slots)?;
            return Err(cause);
        }
        Ok(slots)
    }

    /// What the slot holds, or `None` if it lies past the file's end.
    pub fn read(&self, slot: KeySlot) -> io::Result<Option<Vec<u8>>> {
        if !slot.fits(self.file.metadata()?.len()) {
            return Ok(None);
        }
        let mut key = vec![0; slot.length as usize];
        match self.file.read_exact_at(&mut key, slot.position) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(key)),
        }
    }

    /// Overwrites the keys. Their slots stay taken until they are [freed](Self::free).
    pub fn erase(&self, slots: &[KeySlot]) -> io::Result<()> {
        let held = slots.iter().filter(|slot| self.holds(**slot));
        self.overwrite(&held.map(|slot| slot.blocks()).collect::<Vec<_>>())
    }

    /// Lets other keys take erased slots. No row may name them any more.
    pub fn free(&self, slots: &[KeySlot]) -> io::Result<()> {
        let mut space = lock(&self.space);
        for slot in slots {
            if space.holds(slot) {
                space.used.remove(&slot.position);
                space.release(slot.blocks());
            }
        }
        let end = space.used.last_key_value().map_or(0, |(position, length)| block_end(position + length));
        if end < space.end {
            space.end = end;
            space.free.retain(|(_, position)| *position < end);
            self.file.set_len(end)?;
        }
        Ok(())
    }

    /// Writes zeros over the data in `ranges`, which needs no free room, and gives the blocks back once they are synced.
    fn overwrite(&self, ranges: &[Range<u64>]) -> io::Result<()> {
        let zeros = vec![0; ZEROS_BYTES as usize];
        let mut overwritten = Vec::new();
        for range in ranges {
            let mut position = range.start;
            while let Some(data) = self.next_data(position..range.end)? {
                for start in data.clone().step_by(zeros.len()) {
                    self.file.write_all_at(&zeros[..ZEROS_BYTES.min(data.end - start) as usize], start)?;
                }
                position = data.end;
                overwritten.push(data.start..block_end(data.end));
            }
        }
        if !overwritten.is_empty() {
            self.file.sync_data()?;
        }
        overwritten.into_iter().try_for_each(|range| punch(&self.file, range))
    }

    /// The first part of `range` that is no hole.
    fn next_data(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        if range.is_empty() {
            return Ok(None);
        }
        let start = match seek(&self.file, SeekFrom::Data(range.start)) {
            Ok(start) if start < range.end => start,
            Ok(_) | Err(rustix::io::Errno::NXIO) => return Ok(None),
            Err(cause) => return Err(cause.into()),
        };
        Ok(Some(start..range.end.min(seek(&self.file, SeekFrom::Hole(start))?)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn fills(folder: &Path) -> BTreeSet<u8> {
        fs::read(folder.join(NAME)).unwrap().into_iter().filter(|byte| *byte != 0).collect()
    }

    #[test]
    fn an_erased_key_leaves_no_byte_and_its_room_is_used_again() {
        let folder = tempfile::tempdir().unwrap();
        let file = KeyFile::open(folder.path(), Vec::new()).unwrap();
        let slots = file.write(&[&[1; 5000], &[2; 70_000], &[3; 100]]).unwrap();
        file.erase(&slots[1..2]).unwrap();
        assert_eq!(fills(folder.path()), [1, 3].into());
        assert!(file.write(&[&[4; 100]]).unwrap()[0].position > slots[2].position);
        file.free(&slots[1..2]).unwrap();
        let reused = file.write(&[&[5; 9000], &[6; 9000]]).unwrap();
        assert_eq!([reused[0].position, reused[1].position], [8192, 8192 + 12_288]);
        // A slot that is not held harms nobody.
        file.erase(&[slots[1], KeySlot::from_token([255; 16])]).unwrap();
        assert_eq!(file.read(KeySlot::from_token(reused[1].to_token())).unwrap().unwrap(), [6; 9000]);
        assert_eq!(file.read(KeySlot::from_token([255; 16])).unwrap(), None);
    }

    #[test]
    fn keys_that_no_row_names_are_overwritten_at_the_start() {
        let folder = tempfile::tempdir().unwrap();
        let file = KeyFile::open(folder.path(), Vec::new()).unwrap();
        let slots = file.write(&[&[1; 5000], &[2; 5000], &[3; 5000], &[4; 5000]]).unwrap();
        let file = KeyFile::open(folder.path(), vec![slots[2], KeySlot::from_token([255; 16])]).unwrap();
        assert_eq!(fills(folder.path()), [3].into());
        assert_eq!(file.write(&[&[5; 5000]]).unwrap()[0].position, 0);
        KeyFile::destroy(folder.path()).unwrap();
        assert_eq!(fills(folder.path()), [].into());
    }
}
