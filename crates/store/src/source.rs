//! Reading a store that a broker may be serving: its database at one moment, and then the bodies and keys that this names.

use std::{fs::File, path::Path};

use rusqlite::{Connection, params};
use veilbus_envelope::{
    Context, Error, Remedy, Result, Token, error, ledger::Ledger, lock::Issued, statement::ChainId,
};
use veilbus_home::{
    DATABASE, Home, STORE, chains,
    db::{Database, Sql},
    wal,
};

use crate::{
    Location, SCHEMA,
    body::{BODY_COLUMNS, Body},
    cluster::{Blobs, Cluster, Server},
    embedded::{Coverage, Tail, store_id},
    files::{KeyFile, Segments},
    key_rows::{self, KeyPlace, KeyRow},
    machine::Machine,
    moving::has_moved,
    purge::purge,
    recovery::CHECKED_TABLES,
    scratch::Scratch,
};

/// Enough for the segments' read-ahead.
const CACHE_BYTES: usize = 16 << 20;
const ROWS_PER_QUERY: usize = 1024;

/// A store that is being copied. Nothing is written to it.
pub struct Source {
    database: Database,
    beside: Beside,
    /// The keys that the store had at the moment of the copy.
    places: Vec<KeyPlace>,
    /// How many keys the store has named and not had.
    pub keys_lost: u64,
    /// Whether the write-ahead segment is so damaged that the newest messages may be missing.
    pub is_tail_lost: bool,
}

/// What a database's rows refer to.
enum Beside {
    Nothing,
    /// The lock keeps the segments from shrinking.
    Files {
        segments: Box<Segments>,
        keys: KeyFile,
        _lock: File,
    },
    Nats {
        blobs: Blobs,
        _working_copy: Scratch,
    },
}

impl Source {
    /// Fills `file` with the store's database, without keys. Its rows still refer to the source's segments.
    pub async fn open(home: &Home, from: &Location, file: &Path) -> Result<Self> {
        let mut source = match from {
            Location::Home(own) => {
                let remedy = Remedy::CopyFromCluster(own.path.display().to_string());
                let moved = error!(Invalid, "the broker in {} keeps its zone in NATS", own.path.display());
                Self::of_file(home, &own.path.join(DATABASE), moved.with_remedy(remedy), file)?
            }
            Location::File(source) => {
                wal::check(source)?;
                let moved =
                    error!(Invalid, "{} is out of date: its broker has gone over to NATS", source.display());
                Self::of_file(home, source, moved, file)?
            }
            Location::Nats(nats) => {
                Self::of_cluster(home, Server::connect(nats, &home.identity).await?, file).await?
            }
        };
        let mut copy = open_draft(file)?;
        source.places = copy.read(KeyPlace::all)?;
        copy.erase(|db| Ok(db.execute_batch("DELETE FROM keys; DELETE FROM dropped_blobs")?))?;
        copy.write(|db| {
            while purge(db)? {}
            Ok(db.execute_batch(
                "DELETE FROM writers; DELETE FROM stale_segments;
                 UPDATE journal SET seq = 0, hash = zeroblob(32), duty_until_ms = 0, has_moved = 0;
                 UPDATE files SET store = NULL, applied = 0, is_migrated = 0;
                 UPDATE topics SET packed_seq = 0, unpacked_bytes = 0",
            )?)
        })?;
        Ok(source)
    }

    fn new(database: Database, beside: Beside) -> Self {
        Self { database, beside, places: Vec::new(), keys_lost: 0, is_tail_lost: false }
    }

    /// `moved` is the error if the database's broker keeps its zone in NATS.
    fn of_file(home: &Home, source: &Path, moved: Error, file: &Path) -> Result<Self> {
        let mut database = open_checked(home, source, moved)?;
        let Some(store) = database.read(store_id)? else {
            database.copy_into(file)?;
            if open_draft(file)?.read(store_id)?.is_some() {
                return Err(error!(Failed, "a broker has begun to migrate {}", source.display())
                    .with_hint("run the command again"));
            }
            return Ok(Self::new(database, Beside::Nothing));
        };
        let folder = source.with_file_name(STORE);
        let (segments, lock) = Segments::borrow(&folder, CACHE_BYTES)?;
        let keys =
            KeyFile::borrow(&folder).context(format_args!("cannot read the keys in {}", folder.display()))?;
        // An entry is overwritten only after the database has it, so the database is copied second.
        let tail = settled_tail(&folder, &store)?;
        database.copy_into(file)?;
        let coverage = match tail {
            Some(tail) => Machine::open(file, &home.identity)?.commit(|step| tail.replay(step))?,
            None => Coverage::Partial,
        };
        let beside = Beside::Files { segments: Box::new(segments), keys, _lock: lock };
        Ok(Self { is_tail_lost: coverage == Coverage::Partial, ..Self::new(database, beside) })
    }

    async fn of_cluster(home: &Home, server: Server, file: &Path) -> Result<Self> {
        if !server.has_zone().await? {
            return Err(error!(Failed, "NATS does not hold this zone").with_remedy(Remedy::CheckStoreAndHome));
        }
        let working_copy = Scratch::within(&home.path)?;
        let following = Cluster::follow(server.clone(), &working_copy.file, &home.identity).await?;
        let mut database = Database::open(&working_copy.file, SCHEMA)?;
        database.copy_into(file)?;
        drop(following);
        Ok(Self::new(database, Beside::Nats { blobs: Blobs(server), _working_copy: working_copy }))
    }

    /// Another of the store's keys. One that has been revoked since the copy is left out, and so is one that is lost,
    /// which the authority's next push issues again.
    pub async fn next_key(&mut self) -> Result<Option<(KeyPlace, Issued)>> {
        while let Some(place) = self.places.pop() {
            let Some(KeyRow { key, blob, .. }) = self.database.read(|db| place.get(db))? else { continue };
            let key = match (key, blob, &self.beside) {
                (key, None, _) => key,
                (Some(reference), Some(blob), Beside::Files { keys, .. }) => {
                    key_rows::read_from_file(keys, &reference, blob).context("cannot read a key")?
                }
                (Some(reference), Some(_), Beside::Nats { blobs, .. }) => {
                    blobs.key(&reference.signed).await?
                }
                _ => None,
            };
            match key {
                Some(key) => return Ok(Some((place, key))),
                None => self.keys_lost += u64::from(self.database.read(|db| place.get(db))?.is_some()),
            }
        }
        Ok(None)
    }

    /// Puts into the rows of a copy the bodies that they name. A damaged body stays damaged, and keeps its checksum.
    pub fn fill_bodies(&self, copy: &mut Database) -> Result<()> {
        let Beside::Files { segments, .. } = &self.beside else { return Ok(()) };
        copy.write(|db| {
            for table in ["batches", "chunks"] {
                while fill_some(db, table, segments)? {}
            }
            Ok(())
        })
    }
}

/// Returns whether there was any row to fill.
fn fill_some(db: &Connection, table: &str, segments: &Segments) -> Sql<bool> {
    let mut select = db.prepare(&format!(
        "SELECT rowid, {BODY_COLUMNS} FROM {table} WHERE segment NOT NULL ORDER BY segment, position LIMIT ?1"
    ))?;
    let rows = select.query_map([ROWS_PER_QUERY], |row| Ok((row.get(0)?, Body::from_row(row, 1).ok())))?;
    let rows: Vec<(i64, Option<Body>)> = rows.collect::<Result<_, _>>()?;
    let mut update = db.prepare(&format!(
        "UPDATE {table} SET body = ?2, segment = NULL, position = NULL, length = NULL WHERE rowid = ?1"
    ))?;
    for (row, body) in &rows {
        let bytes = body.as_ref().map(|body| body.load(Some(segments))).transpose()?.unwrap_or_default();
        update.execute(params![row, &*bytes])?;
    }
    Ok(!rows.is_empty())
}

/// The entries that were on disk when this was called. A later one may be half written, which would look like damage.
fn settled_tail(folder: &Path, store: &Token) -> Result<Option<Tail>> {
    let Some(first_look) = Tail::read(folder, store)? else { return Ok(None) };
    let newest = first_look.entries.last().map_or(0, |entry| entry.number);
    let mut tail = Tail::read(folder, store)?;
    if let Some(tail) = &mut tail {
        tail.entries.retain(|entry| entry.number <= newest);
    }
    Ok(tail)
}

/// Opens a database that is thrown away after any failure. It has no journal, through which keys would pass.
pub fn open_draft(file: &Path) -> Result<Database> {
    let mut database = Database::open(file, SCHEMA)?;
    database.pragma("journal_mode = OFF")?;
    Ok(database)
}

/// Opens a broker's database of this zone, of this version or an older one, for reading.
fn open_checked(home: &Home, file: &Path, moved: Error) -> Result<Database> {
    let foreign = || error!(Invalid, "{} is no copy of a broker's store of this zone", file.display());
    let mut database = Database::open_read_only(file)?;
    database.check_version(SCHEMA)?;
    database.check_tables(CHECKED_TABLES)?;
    let is_ours = database.read(|db| {
        if !db.table_exists(None, "batches")? {
            return Ok(false);
        }
        if has_moved(db)? {
            return Err(moved.into());
        }
        let first = chains::read(db, &ChainId::Zone, 0..1)?.pop().unwrap_or_default();
        Ok(Ledger::new(home.identity.zone_key()).accept(first).is_ok())
    })?;
    if is_ours { Ok(database) } else { Err(foreign()) }
}
