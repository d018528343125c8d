//! Moving the bodies and keys out of a database that holds them all: one of format 5, a backup, or a new home's.
//!
//! Every step is a commit after which the store is whole, so a migration that is interrupted goes on at the next start.

use std::path::Path;

use rusqlite::Connection;
use veilbus_envelope::{Context, ErrorKind, Name, Result, error};
use veilbus_home::db::{Database, Sql};

use super::{Files, pack::Pack};
use crate::{
    SCHEMA,
    body::PACKED_BYTES_MIN,
    files::Disk,
    key_rows::{self, KeyRow},
    machine::Machine,
    scratch::Scratch,
};

const STEP_BYTES: usize = 4 << 20;
/// Room for the write-ahead segment, and for the tables that the new format adds.
const FIXED_BYTES: u64 = 3 << 20;
/// A smaller migration is not worth a line in the log.
const LOGGED_BYTES_MIN: u64 = 1 << 20;

/// Refuses to begin without enough room. `database` is still in its old format, which the last release can open.
pub fn check_room(database: &mut Database, home: &Path, disk: &Disk) -> Result<()> {
    let Some(Sizes { moving_bytes, staying_bytes }) = database.read(Sizes::of)? else { return Ok(()) };
    let step_bytes = moving_bytes.min(2 * STEP_BYTES as u64);
    // The database shrinks only at the end, by way of a copy and of its write-ahead log.
    let needed_bytes = moving_bytes + 2 * staying_bytes + step_bytes + FIXED_BYTES;
    let free_bytes = disk.usage()?.free_bytes;
    let mib = |bytes: u64| bytes.div_ceil(1 << 20);
    if free_bytes < needed_bytes {
        let cause = error!(
            Failed: DiskFull,
            "migrating the store in {} to segment files needs {} MiB of free disk space, and {} MiB is free",
            home.display(),
            mib(needed_bytes),
            free_bytes >> 20
        );
        return Err(cause.with_hint(
            "free that much, or move the home to a larger disk; nothing is lost, and the room comes back afterwards",
        ));
    }
    if moving_bytes >= LOGGED_BYTES_MIN {
        let moving_mib = mib(moving_bytes);
        tracing::info!(
            "migrating {moving_mib} MiB to segment files; if this is interrupted, the next start goes on"
        );
    }
    Ok(())
}

struct Sizes {
    moving_bytes: u64,
    staying_bytes: u64,
}

impl Sizes {
    /// Returns `None` if the database has been migrated.
    fn of(db: &Connection) -> Sql<Option<Self>> {
        if db.table_exists(None, "files")? && is_migrated(db)? {
            return Ok(None);
        }
        let used = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let used_bytes: u64 = db.query_row(used, [], |row| row.get(0))?;
        let moving = "SELECT coalesce(sum(bytes), 0) FROM (
            SELECT length(body) AS bytes FROM batches UNION ALL SELECT length(body) FROM chunks
            UNION ALL SELECT length(signed) + length(broker_part) FROM keys) WHERE bytes >= ?1";
        // Damage is reported where it is read, and must not keep the rest from being served.
        let moving_bytes = db.query_row(moving, [PACKED_BYTES_MIN], |row| row.get(0)).unwrap_or(used_bytes);
        Ok(Some(Self { moving_bytes, staying_bytes: used_bytes.saturating_sub(moving_bytes) }))
    }
}

pub fn is_migrated(db: &Connection) -> Sql<bool> {
    Ok(db.query_row("SELECT is_migrated FROM files", [], |row| row.get(0))?)
}

pub fn migrate(machine: &mut Machine, files: &Files, file: &Path) -> Result<()> {
    let ledger = machine.outlet.ledgers.borrow().clone();
    let database = &mut machine.database;
    unless_damaged("the keys", move_keys(database, files))?;
    for topic in ledger.topics() {
        let limit_bytes = topic.settings.retain_bytes;
        unless_damaged(&topic.name, move_batches(database, files, &topic.name, limit_bytes))?;
        unless_damaged(&topic.name, move_chunks(database, files, &topic.name, limit_bytes))?;
    }
    unless_damaged("the database", shrink(database, file))?;
    database.write(|db| Ok(db.execute_batch("UPDATE files SET is_migrated = 1")?))
}

/// What lies past damage stays in the database, where it can still be read.
fn unless_damaged(what: &str, outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::Tampered => {
            tracing::error!("cannot migrate all of {what}: {cause}");
            Ok(())
        }
        outcome => outcome,
    }
}

fn move_keys(database: &mut Database, files: &Files) -> Result<()> {
    loop {
        let rows = database.read(|db| KeyRow::holding_keys(db, STEP_BYTES))?;
        if rows.is_empty() {
            return Ok(());
        }
        let sound: Vec<_> = rows.iter().filter_map(|(_, row)| row.key.as_ref()).collect();
        let references =
            key_rows::write_to_file(&files.keys, &sound).context("cannot write the file of keys")?;
        let mut references = references.into_iter();
        database.erase(|db| {
            for (id, row) in &rows {
                db.execute("DELETE FROM keys WHERE rowid = ?1", [id])?;
                // A damaged key counts as missing, so that the authority's next push replaces it.
                if let Some((reference, blob)) = row.key.as_ref().and_then(|_| references.next()) {
                    row.place.insert(db, &reference, Some(blob))?;
                }
            }
            Ok(())
        })?;
    }
}

fn move_batches(
    database: &mut Database,
    files: &Files,
    topic: &Name,
    limit_bytes: Option<u64>,
) -> Result<()> {
    loop {
        let pack = database.read(|db| Pack::of_batches(db, topic, STEP_BYTES))?;
        let is_last = pack.next.is_none();
        let packed = pack.write(files, limit_bytes)?;
        database.write(|db| packed.record(db))?;
        if is_last {
            return Ok(());
        }
    }
}

fn move_chunks(database: &mut Database, files: &Files, topic: &Name, limit_bytes: Option<u64>) -> Result<()> {
    let uploads: Vec<i64> = database.read(|db| {
        let mut select =
            db.prepare("SELECT id FROM uploads WHERE topic = (SELECT id FROM topics WHERE name = ?1)")?;
        Ok(select.query_map([&**topic], |row| row.get(0))?.collect::<Result<_, _>>()?)
    })?;
    for upload in uploads {
        let mut next = Some(0);
        while let Some(number) = next {
            let pack = database.read(|db| Pack::of_chunks(db, topic, upload, number, STEP_BYTES))?;
            next = pack.next;
            let packed = pack.write(files, limit_bytes)?;
            database.write(|db| packed.record(db))?;
        }
    }
    Ok(())
}

/// Rewrites the database without its free pages, and in the form that can give pages back from then on.
fn shrink(database: &mut Database, file: &Path) -> Result<()> {
    let scratch = Scratch::beside(file)?;
    database.pragma("auto_vacuum = INCREMENTAL")?;
    database.copy_into(&scratch.file)?;
    database.replace_with(&Database::open(&scratch.file, SCHEMA)?)
}
