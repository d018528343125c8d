//! The outbox's folder in the home. All consoles of the home share it, and each change is one transaction.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::UNIX_EPOCH,
};

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Notify;
use veilbus_envelope::{Context, Result, error, random::SystemRng, state_key::StateKey};
use veilbus_home::{
    db::{Database, Sql},
    files, lock,
    schema::Schema,
    wal,
};
use zeroize::Zeroizing;

use super::{
    drafts::Draft,
    entry::{Content, Entry, Id, State, Trouble},
    spool::Spool,
};

/// The most sends that may be under way, or be waiting for the user.
const OPEN_MAX: usize = 500;
/// The ids of this many sends are remembered, so that a repeat of one adds nothing.
const IDS_KEPT: u64 = 100_000;

const SCHEMA: &Schema = &Schema { oldest_version: 1, tables: &[include_str!("schema.sql")], migrations: &[] };

pub struct Store {
    folder: PathBuf,
    database: Mutex<Database>,
    key: Arc<StateKey>,
    pub spool: Spool,
    /// Tells the courier that this process has changed a send.
    pub changed: Notify,
}

/// What the outbox has under an id.
enum Found {
    Nothing,
    Listed(Box<Entry>),
    /// The send has left the list, and only its id is remembered.
    Cleared,
}

impl Store {
    pub fn open(folder: &Path, key: StateKey) -> Result<Self> {
        let key = Arc::new(key);
        let spool = Spool::open(folder.join("spool"), key.clone())?;
        let file = folder.join("outbox.db");
        // Two consoles that start together must not both make the tables.
        let starting = files::open_lock(&folder.join("starting.lock"))?;
        starting.lock().context("cannot lock the outbox")?;
        if !file.exists() {
            files::create_secret(&file)?;
        }
        wal::check(&file)?;
        let mut database = Database::open(&file, SCHEMA)?;
        database.pragma("secure_delete = ON")?;
        let store = Self {
            folder: folder.into(),
            database: Mutex::new(database),
            key,
            spool,
            changed: Notify::new(),
        };
        store.doubt_if_copied(&file)?;
        Ok(store)
    }

    /// A database that is another file than at the last start is a copy, such as one from a backup.
    fn doubt_if_copied(&self, database: &Path) -> Result<()> {
        let metadata = fs::metadata(database).context("cannot read the outbox")?;
        let born = metadata.created().unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH).unwrap_or_default();
        let origin = format!("{} {}", metadata.ino(), born.as_nanos());
        let file = self.folder.join("origin");
        if fs::read(&file).is_ok_and(|known| known == origin.as_bytes()) {
            return Ok(());
        }
        for entry in self.entries()? {
            self.update(entry.id, Entry::doubt)?;
        }
        files::write_secret(&file, origin.as_bytes())
    }

    /// The file that is locked by the one console that sends.
    pub fn courier_lock(&self) -> Result<File> {
        files::open_lock(&self.folder.join("courier.lock"))
    }

    /// The file on which each hand-over holds a shared lock.
    pub fn hand_over_lock(&self) -> Result<File> {
        files::open_lock(&self.folder.join("hand-over.lock"))
    }

    /// The sends that are listed, oldest first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        lock(&self.database).read(|db| self.all(db))
    }

    pub fn entry(&self, id: Id) -> Result<Option<Entry>> {
        match lock(&self.database).read(|db| self.find(db, id))? {
            Found::Listed(entry) => Ok(Some(*entry)),
            Found::Nothing | Found::Cleared => Ok(None),
        }
    }

    /// Whether a whole send has ever been accepted under `id`.
    pub fn has_accepted(&self, id: Id) -> Result<bool> {
        Ok(match lock(&self.database).read(|db| self.find(db, id))? {
            Found::Nothing => false,
            Found::Listed(entry) => !matches!(entry.state, State::Arriving | State::Broken),
            Found::Cleared => true,
        })
    }

    /// Refuses `count` more sends if they would pass the limit.
    pub fn check_room(&self, count: usize) -> Result<()> {
        check_count(&self.entries()?, count)
    }

    /// Adds all the sends or none, and tells of each whether it is new. A repeat changes nothing.
    pub fn add(&self, entries: &[Entry]) -> Result<Vec<bool>> {
        let added = lock(&self.database).write(|db| {
            let mut added = Vec::new();
            for entry in entries {
                let is_new = match self.find(db, entry.id)? {
                    Found::Nothing => true,
                    Found::Listed(known) if known.state == State::Arriving => {
                        let busy = error!(Unavailable, "the outbox is still receiving this send");
                        return Err(busy.with_hint("try again in a moment").into());
                    }
                    Found::Listed(known) => known.state == State::Broken,
                    Found::Cleared => false,
                };
                if is_new {
                    self.put(db, entry, None)?;
                }
                added.push(is_new);
            }
            if added.contains(&true) {
                check_count(&self.all(db)?, 0)?;
            }
            Ok(added)
        })?;
        self.changed.notify_one();
        Ok(added)
    }

    /// Changes a send, and returns `None` if it is not listed. One that is taken up again goes to the end of the order.
    pub fn update<T>(&self, id: Id, change: impl FnOnce(&mut Entry) -> T) -> Result<Option<T>> {
        let mut released = None;
        let mut is_changed = false;
        let outcome = lock(&self.database).write(|db| {
            let Found::Listed(before) = self.find(db, id)? else { return Ok(None) };
            let mut entry = Entry::clone(&before);
            let outcome = change(&mut entry);
            is_changed = entry != *before;
            if is_changed {
                let is_retried = before.is_stopped() && entry.is_under_way();
                self.put(db, &entry, (!is_retried).then_some(entry.position))?;
                released = before.kept_payload().filter(|_| entry.kept_payload().is_none());
            }
            Ok(Some(outcome))
        })?;
        if is_changed {
            self.changed.notify_one();
        }
        if let Some(payload) = released {
            self.spool.remove(payload);
        }
        Ok(outcome)
    }

    /// Takes sends off the list, except for any that is under way.
    pub fn clear(&self, ids: &[Id]) -> Result<()> {
        let released = lock(&self.database).write(|db| {
            let mut released = Vec::new();
            for id in ids {
                let Found::Listed(entry) = self.find(db, *id)? else { continue };
                let sql = match entry.state {
                    State::Arriving | State::Waiting => continue,
                    // Nothing was accepted under the id, so the page may use it again.
                    State::Broken => "DELETE FROM sends WHERE id = ?1",
                    _ => "UPDATE sends SET body = NULL WHERE id = ?1",
                };
                db.execute(sql, [id.0])?;
                released.extend(entry.kept_payload());
            }
            db.execute(
                "DELETE FROM sends WHERE body IS NULL AND position <= (SELECT max(position) FROM sends) - ?1",
                [IDS_KEPT],
            )?;
            Ok(released)
        })?;
        for payload in released {
            self.spool.remove(payload);
        }
        Ok(())
    }

    pub fn draft(&self, topic: &str) -> Result<Option<Draft>> {
        let Some(body) = lock(&self.database).read(|db| draft_body(db, topic))? else { return Ok(None) };
        let damaged = || error!(Tampered: Damaged, "the saved draft is damaged");
        self.unseal(&draft_place(topic), &body).map(Some).ok_or_else(damaged)
    }

    /// Saves a draft, unless a later one has overtaken it.
    pub fn save_draft(&self, topic: &str, draft: &Draft) -> Result<()> {
        let place = draft_place(topic);
        lock(&self.database).write(|db| {
            let saved: Option<Draft> = draft_body(db, topic)?.and_then(|body| self.unseal(&place, &body));
            if !saved.is_some_and(|saved| saved.is_later_than(draft)) {
                db.execute("REPLACE INTO drafts VALUES (?1, ?2)", params![topic, self.seal(&place, draft)])?;
            }
            Ok(())
        })
    }

    fn all(&self, db: &Connection) -> Sql<Vec<Entry>> {
        let mut select = db.prepare_cached("SELECT * FROM sends WHERE body IS NOT NULL ORDER BY position")?;
        let mut entries = Vec::new();
        for found in select.query_map([], |row| self.decode(row))? {
            if let Found::Listed(entry) = found? {
                entries.push(*entry);
            }
        }
        Ok(entries)
    }

    fn find(&self, db: &Connection, id: Id) -> Sql<Found> {
        let mut select = db.prepare_cached("SELECT * FROM sends WHERE id = ?1")?;
        Ok(select.query_row([id.0], |row| self.decode(row)).optional()?.unwrap_or(Found::Nothing))
    }

    /// A row that does not open is listed as damaged, so that it neither vanishes nor stops the others.
    fn decode(&self, row: &Row) -> rusqlite::Result<Found> {
        let (position, id, body): (_, _, Option<Vec<u8>>) = row.try_into()?;
        let Some(body) = body else { return Ok(Found::Cleared) };
        let id = Id(id);
        let entry = self.unseal(&send_place(id), &body).unwrap_or_else(|| Entry {
            trouble: Some(Trouble {
                cause: "the outbox's record of this send is damaged".into(),
                hint: None,
            }),
            ..Entry::new(id, "", 0, Content::Damaged, 0)
        });
        Ok(Found::Listed(Box::new(Entry { position, ..entry })))
    }

    /// With no `position`, the send goes to the end.
    fn put(&self, db: &Connection, entry: &Entry, position: Option<u64>) -> Sql<()> {
        let body = self.seal(&send_place(entry.id), entry);
        db.prepare_cached("REPLACE INTO sends VALUES (?1, ?2, ?3)")?
            .execute(params![position, entry.id.0, body])?;
        Ok(())
    }

    fn seal(&self, place: &[u8], value: &impl Serialize) -> Vec<u8> {
        // The buffer has its full size from the start, since growing would leave copies that are not wiped.
        let size = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
        let mut plaintext = Zeroizing::new(vec![0; size.expect("every length is known")]);
        postcard::to_slice(value, &mut plaintext).expect("the buffer fits");
        self.key.seal(place, &plaintext, &mut SystemRng)
    }

    fn unseal<T: DeserializeOwned>(&self, place: &[u8], body: &[u8]) -> Option<T> {
        postcard::from_bytes(&self.key.open(place, body)?).ok()
    }
}

fn check_count(listed: &[Entry], more: usize) -> Result<()> {
    let open = listed.iter().filter(|entry| entry.ended_well_s().is_none()).count();
    if open + more <= OPEN_MAX {
        return Ok(());
    }
    Err(error!(Failed, "the outbox holds at most {OPEN_MAX} sends that are waiting or have failed")
        .with_hint("send fewer at a time, or cancel or discard some"))
}

fn draft_body(db: &Connection, topic: &str) -> Sql<Option<Vec<u8>>> {
    Ok(db.query_row("SELECT body FROM drafts WHERE topic = ?1", [topic], |row| row.get(0)).optional()?)
}

fn send_place(id: Id) -> Vec<u8> {
    [&b"send"[..], &id.0].concat()
}

fn draft_place(topic: &str) -> Vec<u8> {
    [b"draft", topic.as_bytes()].concat()
}

#[cfg(test)]
pub(super) mod tests {
    use veilbus_envelope::{identity::Identity, random};

    use super::*;
    use crate::outbox::entry::tests::{arriving, waiting};

    pub fn store_in(folder: &Path) -> Store {
        let identity = Identity::authority("hq".parse().unwrap(), &mut SystemRng);
        Store::open(folder, identity.state_key(b"test")).unwrap()
    }

    fn order(store: &Store) -> Vec<u8> {
        store.entries().unwrap().iter().map(|entry| entry.id.0[0]).collect()
    }

    #[test]
    fn an_id_is_taken_once_unless_its_hand_over_broke_off() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        let sends = [waiting(1), arriving(2)];
        assert_eq!(store.add(&sends).unwrap(), [true, true]);
        assert!(store.add(&[waiting(3), arriving(2)]).is_err());
        assert_eq!(order(&store), [1, 2]);

        store.update(sends[0].id, |entry| entry.store(Some(1), 0)).unwrap();
        store.update(sends[1].id, |entry| entry.break_off(&error!(Failed, "reloaded"))).unwrap();
        assert_eq!(store.add(&sends).unwrap(), [false, true]);
        store.clear(&[sends[0].id, sends[1].id]).unwrap();
        assert_eq!(store.add(&sends[..1]).unwrap(), [false]);
        assert_eq!(order(&store), [2]);
    }

    #[test]
    fn a_retried_send_goes_to_the_end() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        store.add(&[waiting(1), waiting(2)]).unwrap();
        store.update(waiting(1).id, |entry| entry.refuse(&error!(Denied, "revoked"))).unwrap();
        assert_eq!(order(&store), [1, 2]);
        store.update(waiting(1).id, |entry| entry.retry(1, 0)).unwrap();
        assert_eq!(order(&store), [2, 1]);
    }

    #[test]
    fn a_full_outbox_refuses_a_new_send_and_not_a_repeat() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        let draw = |_| Entry { id: Id(random::bytes(&mut SystemRng)), ..waiting(0) };
        let sends: Vec<_> = (0..OPEN_MAX).map(draw).collect();
        store.add(&sends).unwrap();
        assert!(store.add(&[waiting(1)]).is_err());
        assert_eq!(store.add(&sends[..1]).unwrap(), [false]);
        store.update(sends[0].id, |entry| entry.cancel(0)).unwrap();
        assert_eq!(store.add(&[waiting(1)]).unwrap(), [true]);
    }

    #[test]
    fn a_row_that_does_not_open_is_listed_as_unknown() {
        let folder = tempfile::tempdir().unwrap();
        store_in(folder.path()).add(&[waiting(1)]).unwrap();
        let under_other_key = store_in(folder.path());
        under_other_key.add(&[waiting(2)]).unwrap();
        let states: Vec<_> = under_other_key.entries().unwrap().iter().map(|entry| entry.state).collect();
        assert_eq!(states, [State::Unknown, State::Waiting]);
    }

    #[test]
    fn a_late_save_does_not_replace_a_newer_draft_of_its_page() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path());
        for (page, version, kept) in [(1, 5, 5), (1, 4, 5), (2, 1, 1)] {
            let draft = Draft { id: Id([0; 16]), page: Id([page; 16]), version, fields: Vec::new() };
            store.save_draft("vitals", &draft).unwrap();
            assert_eq!(store.draft("vitals").unwrap().unwrap().version, kept);
        }
    }
}
