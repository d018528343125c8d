//! What a member remembers between processes: statements, strikes, durable cursors and issued keys.
//!
//! All of it guards against the broker, which is why none of it is kept there.

pub mod fork;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use veilbus_envelope::{
    Digest, Name, Result, Token,
    batch::KeyTag,
    error,
    ledger::{Accepted, Ledger},
    signature::{KeyId, VerifyingKey},
    statement::ChainId,
};

use self::fork::Reopening;
use crate::{Home, chains, db::Sql, schema};

/// The strike that retires a receiving key.
pub const STRIKES_MAX: usize = 4;

#[derive(Debug)]
pub struct Memory {
    pub(crate) database: Reopening,
    zone_key: VerifyingKey,
}

/// One of the member's receiving keys.
#[derive(Clone, Copy)]
pub struct ReceivingKey<'a> {
    pub topic: &'a Name,
    pub epoch: u64,
    pub serial: u64,
}

pub enum Unwrapped<T> {
    Opened(T),
    /// It failed, and this is the key's strike of that number.
    Strike(usize),
    /// Not tried: this publisher has a strike against this key.
    Barred,
    /// Not tried: the key has had all its strikes.
    Retired,
}

/// How far a reader has checked a topic's log.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    pub next_seq: u64,
    /// The newest epoch that it has read from.
    pub epoch: u64,
    /// The end of the newest stretch that it was not shown. A run may have a gap there.
    pub lost_before: u64,
    /// The newest message that it opened, or 0, and that message's key record.
    pub read: (u64, KeyTag),
    pub marks: Vec<(Token, Mark)>,
}

/// How far a reader has followed one publisher's run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    /// The number that the run's next message must have.
    pub next: u64,
    /// The sequence number of the one before.
    pub seq: u64,
}

impl Memory {
    pub fn open(home: &Home) -> Result<Self> {
        let database = Reopening::open(home, schema::steps(home.identity.role()))?;
        Ok(Self { database, zone_key: home.identity.zone_key().clone() })
    }

    pub fn ledger(&mut self, ids: &[ChainId]) -> Result<Ledger> {
        self.database.read(|db| chains::load(db, &self.zone_key, ids))
    }

    pub fn whole_ledger(&mut self) -> Result<Ledger> {
        self.database.read(|db| chains::load_all(db, &self.zone_key))
    }

    /// The ledger of the zone's chain and `chain`, and the latter's newest statement.
    pub fn ledger_and_newest(&mut self, chain: &ChainId) -> Result<(Ledger, Option<Bytes>)> {
        self.database.read(|db| chains::load_with_newest(db, &self.zone_key, chain))
    }

    pub fn newest(&mut self, ledger: &Ledger, chain: &ChainId) -> Result<Option<Bytes>> {
        self.database.read(|db| chains::newest(db, ledger, chain))
    }

    pub fn statements(&mut self, chain: &ChainId) -> Result<Vec<Bytes>> {
        self.database.read(|db| chains::read(db, chain, chains::ALL))
    }

    pub fn save(&mut self, entries: &[Accepted]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.database.write(|db| entries.iter().try_for_each(|entry| chains::save(db, entry)))
    }

    /// Runs `unwrap` unless strikes forbid it, and records a failure before anyone can see it. The write
    /// lock is held throughout, so processes that share the home share the limit.
    pub fn unwrap<T>(
        &mut self,
        key: ReceivingKey,
        publisher: &KeyId,
        unwrap: impl FnOnce() -> Option<T>,
    ) -> Result<Unwrapped<T>> {
        let ReceivingKey { topic, epoch, serial } = key;
        self.database.write(|db| {
            let mut select = db.prepare_cached(
                "SELECT publisher FROM strikes WHERE topic = ?1 AND epoch = ?2 AND serial = ?3",
            )?;
            let struck = select.query_map(params![&**topic, epoch, serial], |row| row.get(0))?;
            let struck = struck.collect::<Result<Vec<[u8; 32]>, _>>()?;
            if struck.len() >= STRIKES_MAX {
                return Ok(Unwrapped::Retired);
            }
            if struck.contains(&publisher.0) {
                return Ok(Unwrapped::Barred);
            }
            if let Some(opened) = unwrap() {
                return Ok(Unwrapped::Opened(opened));
            }
            db.execute(
                "INSERT INTO strikes VALUES (?1, ?2, ?3, ?4)",
                params![&**topic, epoch, serial, publisher.0],
            )?;
            Ok(Unwrapped::Strike(struck.len() + 1))
        })
    }

    /// The epoch and publisher of each strike against the keys of one grant.
    pub fn strikes(&mut self, topic: &str, serial: u64) -> Result<Vec<(u64, KeyId)>> {
        self.database.read(|db| {
            let mut select =
                db.prepare_cached("SELECT epoch, publisher FROM strikes WHERE topic = ?1 AND serial = ?2")?;
            let rows =
                select.query_map(params![topic, serial], |row| Ok((row.get(0)?, Digest(row.get(1)?))))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub fn cursor(&mut self, topic: &str, name: &str) -> Result<Option<Cursor>> {
        self.database.read(|db| {
            let Some(cursor) = Cursor::load(db, topic, name)? else { return Ok(None) };
            let mut select = db.prepare("SELECT run, next, seq FROM marks WHERE topic = ?1 AND name = ?2")?;
            let marks = select.query_map([topic, name], |row| {
                row.try_into().map(|(run, next, seq)| (run, Mark { next, seq }))
            })?;
            Ok(Some(Cursor { marks: marks.collect::<Result<_, _>>()?, ..cursor }))
        })
    }

    /// Moves a cursor forward, and never back. `cursor.marks` holds those that changed.
    pub fn advance(&mut self, topic: &str, name: &str, cursor: &Cursor) -> Result<()> {
        self.database.write(|db| {
            let saved = Cursor::load(db, topic, name)?.unwrap_or_default();
            let moved = Cursor {
                next_seq: saved.next_seq.max(cursor.next_seq),
                epoch: saved.epoch.max(cursor.epoch),
                lost_before: saved.lost_before.max(cursor.lost_before),
                read: if cursor.read.0 > saved.read.0 { cursor.read } else { saved.read },
                marks: Vec::new(),
            };
            moved.store(db, topic, name)?;
            let mut upsert = db.prepare_cached(
                "INSERT INTO marks VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET next = ?4, seq = ?5 WHERE next < ?4",
            )?;
            for (run, mark) in &cursor.marks {
                upsert.execute(params![topic, name, run, mark.next, mark.seq])?;
            }
            Ok(())
        })
    }
}

impl Cursor {
    /// Without its marks. A wrong one of those is reported as a gap or a replay, but a wrong place would skip
    /// messages in silence, and so has a checksum.
    fn load(db: &Connection, topic: &str, name: &str) -> Sql<Option<Self>> {
        let mut select = db.prepare_cached(
            "SELECT next_seq, epoch, lost_before, read_seq, read_key, checksum FROM cursors
             WHERE topic = ?1 AND name = ?2",
        )?;
        let row = select.query_row([topic, name], |row| row.try_into()).optional()?;
        let Some((next_seq, epoch, lost_before, read_seq, read_key, checksum)) = row else { return Ok(None) };
        let cursor = Self { next_seq, epoch, lost_before, read: (read_seq, read_key), marks: Vec::new() };
        if Option::is_some_and(checksum, |stored: Token| stored != cursor.checksum(topic, name)) {
            let cause =
                error!(Tampered, "this home's cursor {name} of {topic} is damaged: its checksum is wrong");
            return Err(cause
                .with_hint("subscribe under a new durable name, and say where to start if you know")
                .with_command_hint("subscribe under a new durable name, with `--from` if you know where")
                .into());
        }
        Ok(Some(cursor))
    }

    fn store(&self, db: &Connection, topic: &str, name: &str) -> Sql<()> {
        let Self { next_seq, epoch, lost_before, read: (read_seq, read_key), .. } = self;
        let row = params![
            topic,
            name,
            next_seq,
            epoch,
            lost_before,
            read_seq,
            read_key,
            self.checksum(topic, name)
        ];
        db.prepare_cached("REPLACE INTO cursors VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)")?.execute(row)?;
        Ok(())
    }

    fn checksum(&self, topic: &str, name: &str) -> Token {
        let numbers = [self.next_seq, self.epoch, self.lost_before, self.read.0].map(u64::to_le_bytes);
        let parts = [topic.as_bytes(), name.as_bytes(), numbers.as_flattened(), &self.read.1];
        Digest::of("veilbus 1 cursor checksum", &parts).prefix()
    }
}
