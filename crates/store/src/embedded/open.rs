//! Opening the embedded store, after a crash or for the first time. The work does not grow with the log.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use rusqlite::Connection;
use veilbus_envelope::{
    Context, Error, Result, Token, error,
    identity::Identity,
    random::{self, SystemRng},
};
use veilbus_home::{
    DATABASE, STORE, WRITE_AHEAD,
    db::{Database, Sql},
    files,
};

use super::{
    Embedded, Files,
    entry::{Coverage, Tail, applied_number},
    incoming, migrate,
    writer::Writer,
};
use crate::{
    SCHEMA,
    engine::Engine,
    files::{Appender, CACHE_BYTES_DEFAULT, Disk, KeyFile, KeySlot, Segments, WriteAhead},
    machine::Machine,
    moving::has_moved,
};

/// A checkpoint holds records up, so it comes while it is short. The database's own write-ahead log keeps its room up
/// to a limit, and a full disk cannot take that.
const PRAGMAS: [&str; 3] = ["journal_mode = WAL", "wal_autocheckpoint = 256", "journal_size_limit = 4194304"];

/// Opens the store in the folder `home`.
pub fn open(home: &Path, broker: &Identity) -> Result<Engine> {
    let file = home.join(DATABASE);
    match open_writer(home, broker)? {
        Some(writer) => Engine::over_embedded(&file, writer.outlet(), Embedded::start(writer)?),
        // The zone is in a cluster, and all that is still read here is statements.
        None => Engine::inline(Machine::open(&file, broker)?),
    }
}

/// Returns `None` if the home's broker has gone over to a cluster.
pub(super) fn open_writer(home: &Path, broker: &Identity) -> Result<Option<Writer>> {
    let file = home.join(DATABASE);
    let folder = home.join(STORE);
    let disk = Disk::new(home, &folder)?;
    // Even reading a database needs room, for the index of its write-ahead log.
    let mut unmigrated = disk.with_room(|| Database::open_unmigrated(&file))?;
    unmigrated.check_version(SCHEMA)?;
    let store = unmigrated.read(store_id)?;
    incoming::settle(home, store)?;
    if unmigrated.read(has_moved)? {
        return Ok(None);
    }
    migrate::check_room(&mut unmigrated, home, &disk)?;
    let mut machine = disk.with_room(|| Machine::open(&file, broker))?;
    drop(unmigrated);
    for pragma in PRAGMAS {
        machine.database.pragma(pragma)?;
    }
    machine.check_tables()?;

    let store = match store {
        Some(store) => store,
        None => begin(&mut machine.database, &file, &folder)?,
    };
    let applied = disk.with_room(|| catch_up(&mut machine, home, &folder, &store))?;
    let keys = open_keys(&mut machine.database, &folder, &disk)?;
    let segments = Arc::new(Segments::new(&folder, CACHE_BYTES_DEFAULT));
    let appender = Appender::new(segments.clone(), machine.database.read(next_segment)?);
    let files = Arc::new(Files { segments, appender: Mutex::new(appender), keys, disk });
    if !machine.database.read(migrate::is_migrated)? {
        migrate::migrate(&mut machine, &files, &file)?;
    }
    machine.repair(Some(&files.segments));

    let path = folder.join(WRITE_AHEAD);
    let write_ahead =
        WriteAhead::open(&path, store).context(format_args!("cannot write {}", path.display()))?;
    Ok(Some(Writer::new(machine, files, write_ahead, applied)))
}

/// The id of the files that belong to the database; `None` if it has none. The database may be of any format.
pub fn store_id(db: &Connection) -> Sql<Option<Token>> {
    if !db.table_exists(None, "files")? {
        return Ok(None);
    }
    Ok(db.query_row("SELECT store FROM files", [], |row| row.get(0))?)
}

/// Makes the files of the database in `file`, which has none, and returns their id.
fn begin(database: &mut Database, file: &Path, folder: &Path) -> Result<Token> {
    files::create_folder(folder)?;
    let failed = format!("cannot write in {}", folder.display());
    let is_leftover = |entry: fs::DirEntry| entry.file_name() != WRITE_AHEAD;
    if fs::read_dir(folder).context(&failed)?.flatten().any(is_leftover) {
        let cause = error!(Tampered: Damaged, "{} does not belong with {}", folder.display(), file.display());
        return Err(cause.with_hint("put back the database that does, or move that folder away"));
    }
    let store = random::bytes(&mut SystemRng);
    WriteAhead::create(&folder.join(WRITE_AHEAD), store).context(&failed)?;
    files::sync_folder(folder).context(&failed)?;
    database.write(|db| Ok(db.execute("UPDATE files SET store = ?1", [store])?))?;
    Ok(store)
}

/// Gives the database what only the write-ahead segment has, and returns the number of the last entry.
fn catch_up(machine: &mut Machine, home: &Path, folder: &Path, store: &Token) -> Result<u64> {
    let file = folder.join(WRITE_AHEAD);
    let file = file.display();
    let tail = Tail::read(folder, store)?
        .ok_or_else(|| unknown_loss(home, format!("{file} is missing, damaged or another store's")))?;
    machine.commit(|step| {
        if tail.replay(step)? == Coverage::Partial {
            let cause = format!("{file} is damaged, or {} is out of date", home.join(DATABASE).display());
            return Err(unknown_loss(home, cause).into());
        }
        applied_number(step.db)
    })
}

/// To go on could give a message the number of a lost one, so the way out is a restore.
fn unknown_loss(home: &Path, cause: String) -> Error {
    let home = home.display();
    error!(Tampered: Damaged, "{cause}, so the newest messages may be lost")
        .with_hint(format!("restore what is left into a new home, with `veilbus store copy {home} NEW-HOME`"))
}

/// Opens the file of keys. Rows that name no part of it go, so that the authority issues their keys again.
fn open_keys(database: &mut Database, folder: &Path, disk: &Disk) -> Result<KeyFile> {
    let rows: Vec<(i64, Option<Token>)> = database.read(|db| {
        let mut select = db.prepare("SELECT rowid, blob FROM keys WHERE blob NOT NULL")?;
        Ok(select.query_map([], |row| Ok((row.get(0)?, row.get(1).ok())))?.collect::<Result<_, _>>()?)
    })?;
    let slots = rows.iter().filter_map(|(_, blob)| blob.map(KeySlot::from_token)).collect();
    let failed = format!("cannot use the keys in {}", folder.display());
    let keys = KeyFile::open(folder, slots).context(&failed)?;
    files::sync_folder(folder).context(&failed)?;
    let is_lost = |blob: &Option<Token>| blob.is_none_or(|blob| !keys.holds(KeySlot::from_token(blob)));
    let lost: Vec<_> = rows.iter().filter(|(_, blob)| is_lost(blob)).collect();
    disk.with_room(|| {
        database.write(|db| {
            for (row, _) in &lost {
                db.execute("DELETE FROM keys WHERE rowid = ?1", [row])?;
            }
            // The condition spares an empty table a write.
            Ok(db.execute("DELETE FROM dropped_blobs WHERE id NOT NULL", [])?)
        })
    })?;
    if !lost.is_empty() {
        tracing::error!(
            "{} keys are lost from {}; `veilbus sync` issues them again",
            lost.len(),
            folder.display()
        );
    }
    Ok(keys)
}

/// A number that no row names. A stale segment's will not do, since its file is about to be deleted.
fn next_segment(db: &Connection) -> Sql<u64> {
    // The bound leaves out numbers that only damage can have made.
    let sql = "SELECT 1 + max(coalesce((SELECT max(segment) FROM batches WHERE segment < 1 << 48), 0),
                              coalesce((SELECT max(segment) FROM chunks WHERE segment < 1 << 48), 0),
                              coalesce((SELECT max(segment) FROM stale_segments WHERE segment < 1 << 48), 0), 0)";
    Ok(db.query_row(sql, [], |row| row.get(0))?)
}
