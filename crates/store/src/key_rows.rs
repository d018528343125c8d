//! The rows of `keys`. A row holds its key, or a reference to the key's place in the file of keys or in JetStream.

use std::io;

use rusqlite::{Connection, OptionalExtension, Row, params};
use veilbus_envelope::{Token, codec, lock::Issued};
use veilbus_home::db::Sql;

use crate::{
    checksum::checksum,
    files::{KeyFile, KeySlot},
};

const COLUMNS: &str = "topic, epoch, holder, checksum, signed, broker_part, blob";

/// What names a row.
#[derive(Clone)]
pub struct KeyPlace {
    /// The topic's row.
    pub topic: i64,
    pub epoch: u64,
    /// The encoded holder.
    pub holder: Vec<u8>,
}

pub struct KeyRow {
    pub place: KeyPlace,
    /// The key, or with a `blob` the reference to it; `None` if the row is damaged.
    pub key: Option<Issued>,
    /// The key's slot in the file of keys, or its blob in JetStream.
    pub blob: Option<Token>,
}

impl KeyPlace {
    pub fn all(db: &Connection) -> Sql<Vec<Self>> {
        let mut select = db.prepare("SELECT topic, epoch, holder FROM keys")?;
        Ok(select.query_map([], Self::from_row)?.collect::<Result<_, _>>()?)
    }

    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self { topic: row.get(0)?, epoch: row.get(1)?, holder: row.get(2)? })
    }

    pub fn get(&self, db: &Connection) -> Sql<Option<KeyRow>> {
        let sql = format!("SELECT {COLUMNS} FROM keys WHERE topic = ?1 AND epoch = ?2 AND holder = ?3");
        let mut select = db.prepare_cached(&sql)?;
        Ok(select.query_row(params![self.topic, self.epoch, self.holder], KeyRow::from_row).optional()?)
    }

    pub fn insert(&self, db: &Connection, key: &Issued, blob: Option<Token>) -> Sql<()> {
        let Self { topic, epoch, holder } = self;
        db.prepare_cached("INSERT OR REPLACE INTO keys VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?.execute(
            params![topic, epoch, holder, self.checksum(key), &*key.signed, &*key.broker_part, blob],
        )?;
        Ok(())
    }

    fn checksum(&self, key: &Issued) -> u32 {
        checksum(&[self.epoch], &[&self.holder, &key.signed, &key.broker_part])
    }
}

impl KeyRow {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let place = KeyPlace::from_row(row)?;
        let key = Issued {
            signed: row.get::<_, Vec<u8>>(4)?.into(),
            broker_part: row.get::<_, Vec<u8>>(5)?.into(),
        };
        let is_sound = row.get::<_, u32>(3)? == place.checksum(&key);
        Ok(Self { place, key: is_sound.then_some(key), blob: row.get(6)? })
    }

    /// The first rows that hold their keys themselves, each with its id, until they have `bytes_enough`.
    pub fn holding_keys(db: &Connection, bytes_enough: usize) -> Sql<Vec<(i64, Self)>> {
        let sql = format!("SELECT {COLUMNS}, rowid FROM keys WHERE blob IS NULL ORDER BY rowid");
        let mut select = db.prepare(&sql)?;
        let mut rows = select.query([])?;
        let mut found = Vec::new();
        let mut bytes = 0;
        while bytes < bytes_enough
            && let Some(row) = rows.next()?
        {
            let read = Self::from_row(row)?;
            bytes += read.key.as_ref().map_or(0, size);
            found.push((row.get(7)?, read));
        }
        Ok(found)
    }
}

fn size(key: &Issued) -> usize {
    key.signed.len() + key.broker_part.len()
}

/// Stores keys in the file. Returns for each what stands for it in its row: its CRC-32 and its size in decimal, and its slot.
pub fn write_to_file(file: &KeyFile, keys: &[&Issued]) -> io::Result<Vec<(Issued, Token)>> {
    let encoded: Vec<_> = keys.iter().map(|key| codec::encode(*key)).collect();
    let slots = file.write(&encoded.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    let mut references = Vec::new();
    for ((key, bytes), slot) in keys.iter().zip(&encoded).zip(slots) {
        let signed = crc32fast::hash(bytes).to_le_bytes().to_vec().into();
        references.push((Issued { signed, broker_part: size(key).to_string().into() }, slot.to_token()));
    }
    Ok(references)
}

/// The key that `reference` stands for; `None` if it is lost or damaged.
pub fn read_from_file(file: &KeyFile, reference: &Issued, blob: Token) -> io::Result<Option<Issued>> {
    let bytes = file.read(KeySlot::from_token(blob))?;
    let sound = bytes.filter(|bytes| *reference.signed == crc32fast::hash(bytes).to_le_bytes());
    Ok(sound.and_then(|bytes| codec::decode(&bytes).ok()))
}
