//! What a member remembers between processes: statements, strikes, durable cursors and issued keys.
//!
//! All of it guards against the broker, which is why none of it is kept there.

pub mod fork;

use std::ops::Range;

use bytes::Bytes;
use rusqlite::params;
use veilbus_core::{
    cursor::Cursor,
    storage::{ReceivingKey, Storage},
};
use veilbus_envelope::{
    Digest, Name, Result,
    identity::Identity,
    ledger::{Accepted, Ledger},
    lock::{SourceKeys, Unwrapper, Wrapper},
    signature::{KeyId, VerifyingKey},
    statement::ChainId,
    topic::Topic,
};

use self::fork::Reopening;
use crate::{
    Home, chains, cursors,
    keyring::{self, Purpose},
    schema,
};

/// A member's database, which is the [`Storage`] of its state machines. Several processes may have it open.
#[derive(Debug)]
pub struct MemberDb {
    database: Reopening,
    zone_key: VerifyingKey,
}

impl MemberDb {
    pub fn open(home: &Home) -> Result<Self> {
        let database = Reopening::open(home, schema::of(home.identity.role()))?;
        Ok(Self { database, zone_key: home.identity.zone_key().clone() })
    }

    pub fn ledger(&mut self, ids: &[ChainId]) -> Result<Ledger> {
        self.database.read(|db| chains::load(db, &self.zone_key, ids))
    }

    pub fn whole_ledger(&mut self) -> Result<Ledger> {
        self.database.read(|db| chains::load_all(db, &self.zone_key))
    }

    /// Adds to `ledger` whatever is stored and it lacks.
    pub fn extend(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.database.read(|db| chains::extend_all(db, ledger))
    }

    /// The ledger of the zone's chain and `chain`, and the latter's newest statement.
    pub fn ledger_and_newest(&mut self, chain: &ChainId) -> Result<(Ledger, Option<Bytes>)> {
        self.database.read(|db| chains::load_with_newest(db, &self.zone_key, chain))
    }

    pub fn newest(&mut self, ledger: &Ledger, chain: &ChainId) -> Result<Option<Bytes>> {
        self.database.read(|db| chains::newest(db, ledger, chain))
    }

    pub fn statements(&mut self, chain: &ChainId) -> Result<Vec<Bytes>> {
        self.statements_in(chain, chains::ALL)
    }

    pub fn statements_in(&mut self, chain: &ChainId, numbers: Range<u64>) -> Result<Vec<Bytes>> {
        self.database.read(|db| chains::read(db, chain, numbers))
    }

    pub fn save(&mut self, entries: &[Accepted]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.database.write(|db| entries.iter().try_for_each(|entry| chains::save(db, entry)))
    }

    /// Checks and keeps the key that the member encrypts to in the topic's current epoch.
    pub fn keep_epoch_key(&mut self, member: &Identity, topic: &Topic, signed: &[u8]) -> Result<Wrapper> {
        let wrapper = Wrapper::new(member, topic, signed)?;
        self.keep_verified_epoch_key(topic, signed)?;
        Ok(wrapper)
    }

    /// Keeps the key of the topic's current epoch, which [`Wrapper::new`] has accepted.
    pub fn keep_verified_epoch_key(&mut self, topic: &Topic, signed: &[u8]) -> Result<()> {
        self.keep_key(topic, Purpose::Sealing, topic.epoch(), signed)
    }

    /// The key that the member encrypts to in the topic's current epoch, if it has been kept.
    pub fn wrapper(&mut self, member: &Identity, topic: &Topic) -> Result<Option<Wrapper>> {
        match self.database.read(|db| keyring::load(db, &topic.name, Purpose::Sealing, topic.epoch()))? {
            Some(signed) => Wrapper::new(member, topic, &signed).map(Some),
            None => Ok(None),
        }
    }

    /// Checks and keeps the member's key for one epoch of a compact topic.
    pub fn keep_reader_key(&mut self, member: &Identity, topic: &Topic, signed: &[u8]) -> Result<()> {
        let unwrapper = Unwrapper::new(member, topic, signed, &SourceKeys::default())?;
        self.keep_key(topic, Purpose::Reading, unwrapper.epoch, signed)
    }

    /// Most keys are known already, and then cost no write.
    fn keep_key(&mut self, topic: &Topic, purpose: Purpose, epoch: u64, signed: &[u8]) -> Result<()> {
        let known = self.database.read(|db| keyring::load(db, &topic.name, purpose, epoch))?;
        if known.as_deref() == Some(signed) {
            return Ok(());
        }
        self.database.write(|db| keyring::store(db, topic, purpose, epoch, signed))
    }
}

impl Storage for MemberDb {
    fn save_statements(&mut self, statements: &[Accepted]) -> Result<()> {
        self.save(statements)
    }

    /// The database's write lock is held throughout, which keeps other processes out.
    fn update_strikes(
        &mut self,
        key: ReceivingKey,
        decide: &mut dyn FnMut(&[KeyId]) -> Option<KeyId>,
    ) -> Result<()> {
        let topic: &str = key.topic;
        self.database.write(|db| {
            let mut select = db.prepare_cached(
                "SELECT publisher FROM strikes WHERE topic = ?1 AND epoch = ?2 AND serial = ?3",
            )?;
            let rows =
                select.query_map(params![topic, key.epoch, key.serial], |row| row.get(0).map(Digest))?;
            let struck: Vec<KeyId> = rows.collect::<Result<_, _>>()?;
            if let Some(publisher) = decide(&struck) {
                db.execute(
                    "INSERT INTO strikes VALUES (?1, ?2, ?3, ?4)",
                    params![topic, key.epoch, key.serial, publisher.0],
                )?;
            }
            Ok(())
        })
    }

    fn strikes(&mut self, topic: &Name, serial: u64) -> Result<Vec<(u64, KeyId)>> {
        self.database.read(|db| {
            let mut select =
                db.prepare_cached("SELECT epoch, publisher FROM strikes WHERE topic = ?1 AND serial = ?2")?;
            let rows =
                select.query_map(params![&**topic, serial], |row| Ok((row.get(0)?, Digest(row.get(1)?))))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    fn cursor(&mut self, topic: &Name, name: &Name) -> Result<Option<Cursor>> {
        self.database.read(|db| cursors::load(db, topic, name))
    }

    fn advance_cursor(&mut self, topic: &Name, name: &Name, cursor: &Cursor) -> Result<()> {
        self.database.write(|db| cursors::advance(db, topic, name, cursor))
    }

    fn drop_old_watermarks(&mut self, topic: &Name, name: &Name) -> Result<()> {
        self.database.write(|db| cursors::drop_old_watermarks(db, topic, name))
    }

    fn reader_key(&mut self, topic: &Name, epoch: u64) -> Result<Option<Vec<u8>>> {
        self.database.read(|db| keyring::load(db, topic, Purpose::Reading, epoch))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tempfile::TempDir;
    use veilbus_core::{
        MemoryStorage,
        cursor::{LastRead, Newest, Place, WATERMARKS_KEPT, WatermarkRow},
        strikes::{STRIKES_MAX, try_unwrap},
    };
    use veilbus_envelope::{Token, random::SystemRng};

    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    fn home() -> (TempDir, Home) {
        let folder = tempfile::tempdir().unwrap();
        let identity = Identity::authority(name("zone"), &mut SystemRng);
        let fill = |home: &Home| MemberDb::open(home).map(drop);
        let home = Home::create(&folder.path().join("home"), identity, None, fill).unwrap();
        (folder, home)
    }

    /// The simulator's storage must do as the database does, so each check runs on both.
    fn on_both(check: impl Fn(&mut dyn Storage)) {
        let (_folder, home) = home();
        check(&mut MemberDb::open(&home).unwrap());
        check(&mut MemoryStorage::new(home.identity.zone_key()));
    }

    /// The watermark of a run whose one message has this number as its time. Two publishers take turns.
    fn watermark(number: u64, level: u64) -> (Token, WatermarkRow) {
        let newest = Newest { publisher: Digest([(number % 2) as u8; 32]), time_us: number };
        let row = WatermarkRow { level, seq: number, newest: (number > 0).then_some(newest) };
        (u128::from(number).to_le_bytes(), row)
    }

    #[test]
    fn old_watermarks_give_way_to_their_publishers_horizons() {
        on_both(|storage| {
            let watermarks = (0..=WATERMARKS_KEPT as u64 + 10).map(|number| watermark(number, 1)).collect();
            storage
                .advance_cursor(&name("t"), &name("d"), &Cursor { watermarks, ..Cursor::default() })
                .unwrap();
            for _ in 0..2 {
                storage.drop_old_watermarks(&name("t"), &name("d")).unwrap();
                let kept = storage.cursor(&name("t"), &name("d")).unwrap().unwrap();
                assert_eq!(kept.horizons, [(Digest([0; 32]), 10), (Digest([1; 32]), 9)]);
                assert_eq!(kept.watermarks.len(), WATERMARKS_KEPT + 1);
                assert!(kept.watermarks.iter().all(|(_, row)| !(1..=10).contains(&row.seq)));
            }
        });
    }

    #[test]
    fn a_cursor_never_moves_back() {
        let cursor = |level: u64| {
            let last_read = LastRead { seq: level, key: [level as u8; 10] };
            let place = Place { next_seq: level + 1, epoch: level, lost_before: level - 1, last_read };
            Cursor { place, watermarks: vec![watermark(1, level)], horizons: Vec::new() }
        };
        on_both(|storage| {
            for level in [3, 9, 5] {
                storage.advance_cursor(&name("t"), &name("d"), &cursor(level)).unwrap();
            }
            let saved = storage.cursor(&name("t"), &name("d")).unwrap().unwrap();
            assert_eq!(saved.place, cursor(9).place);
            assert_eq!(saved.watermarks, cursor(9).watermarks);
            assert!(storage.cursor(&name("t"), &name("other")).unwrap().is_none());
        });
    }

    #[test]
    fn connections_to_one_home_share_the_limit_on_strikes() {
        let (_folder, home) = home();
        let topic = name("t");
        let key = ReceivingKey { topic: &topic, epoch: 1, serial: 0 };
        let attempts = AtomicUsize::new(0);
        let altered = || {
            attempts.fetch_add(1, Ordering::Relaxed);
            std::thread::yield_now();
            None::<()>
        };
        std::thread::scope(|scope| {
            for number in 0..2 * STRIKES_MAX as u8 {
                let mut database = MemberDb::open(&home).unwrap();
                scope.spawn(move || try_unwrap(&mut database, key, Digest([number; 32]), altered).unwrap());
            }
        });
        assert_eq!(attempts.into_inner(), STRIKES_MAX);
        assert_eq!(MemberDb::open(&home).unwrap().strikes(&topic, 0).unwrap().len(), STRIKES_MAX);
    }
}
