//! Moving a zone between stores: a broker's home, a backup file, and JetStream.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};
use veilbus_envelope::{
    Error, Remedy, Result, Token, error, ledger::Ledger, lock::Issued, statement::ChainId,
};
use veilbus_home::{
    DATABASE, Home, chains,
    db::{Database, Sql},
    files::SECRET_MODE,
    outfile::Outfile,
    wal,
};

use crate::{
    Nats, SCHEMA, Store,
    cluster::{self, Blobs, Cluster, Server},
    engine::Engine,
    keys::key_checksum,
    machine::Machine,
    recovery::CHECKED_TABLES,
    scratch::Scratch,
};

/// Where a zone's store is.
pub enum Location {
    /// The embedded store of a broker's home. To be copied into, it must not be in use.
    Home(Home),
    /// A backup, or as a source any of a broker's databases.
    File(PathBuf),
    Nats(Nats),
}

/// What a copy holds.
pub struct Summary {
    pub topics: u64,
    pub messages: u64,
    /// Keys that the source named and did not have.
    pub keys_lost: u64,
    /// Whether a broker that serves the copy takes no messages until the authority has signed a new generation.
    pub is_restored: bool,
}

/// Copies the zone of the broker whose `home` this is, as it stands at one moment. The source may be in use,
/// and nothing that holds messages is overwritten.
///
/// Only a move keeps the logs' numbering: from a home that `is_source_stopped` into NATS, or from NATS back into a
/// home that has served from there. Any other source may go further than its copy, which is thus a restore.
pub async fn transfer(
    home: &Home,
    from: &Location,
    to: &Location,
    is_source_stopped: bool,
) -> Result<Summary> {
    let target = Target::check(home, to).await?;
    let is_move = match (from, &target) {
        (Location::Home(_), Target::Nats(_)) => is_source_stopped,
        (Location::Nats(_), Target::Home(_, store)) => store.has_moved().await?,
        _ => false,
    };
    Scratch::clear(&home.path)?;
    let scratch = Scratch::within(&home.path)?;
    let keys_lost = extract(home, from, &scratch.file).await?;
    let copy = Store { engine: Engine::embedded(&scratch.file, &home.identity)?, cluster: None };
    if !is_move {
        copy.mark_restored().await?;
    }
    if let Target::Home(_, store) = &target {
        copy.absorb(store).await?;
    }
    let topics = copy.ledger().topics().count() as u64;
    let sql = "SELECT coalesce(sum(count), 0) FROM batches";
    let messages = copy.engine.read(|db| Ok(db.query_row(sql, [], |row| row.get(0))?)).await?;
    let is_restored = copy.is_restored().await?;
    drop(copy);
    match target {
        Target::Nats(server) => upload(home, &server, &scratch.file).await?,
        Target::Home(own, store) => {
            drop(store);
            Machine::open(&own.path.join(DATABASE), &own.identity)?.load(&scratch.file)?
        }
        Target::File(outfile) => {
            Database::open(&scratch.file, SCHEMA)?.copy_into(outfile.draft_path())?;
            outfile.finish()?;
        }
    }
    Ok(Summary { topics, messages, keys_lost, is_restored })
}

/// A place with nothing in it that would be lost.
enum Target<'a> {
    Home(&'a Home, Store),
    File(Outfile),
    Nats(Server),
}

impl<'a> Target<'a> {
    async fn check(home: &Home, to: &'a Location) -> Result<Self> {
        match to {
            Location::File(file) => Outfile::new(file, SECRET_MODE).map(Self::File),
            Location::Home(own) => {
                let store = Store::open(own)?;
                store.check_replaceable(own).await?;
                Ok(Self::Home(own, store))
            }
            Location::Nats(nats) => {
                let server = Server::connect(nats, &home.identity).await?;
                if server.has_zone().await? {
                    return Err(error!(Failed, "NATS holds this zone already, and it is not overwritten")
                        .with_hint(
                            "to replace it, stop the brokers and delete the zone's two streams first",
                        ));
                }
                Ok(Self::Nats(server))
            }
        }
    }
}

/// Fills `file` with the source as an embedded store would hold it, and returns how many keys were lost.
async fn extract(home: &Home, from: &Location, file: &Path) -> Result<u64> {
    let mut blobs = None;
    match from {
        Location::Home(own) => {
            let remedy = Remedy::CopyFromCluster(own.path.display().to_string());
            let moved = error!(Invalid, "the broker in {} keeps its zone in NATS", own.path.display());
            open_source(own, &own.path.join(DATABASE), moved.with_remedy(remedy))?.copy_into(file)?
        }
        Location::File(source) => {
            wal::check(source)?;
            let moved =
                error!(Invalid, "{} is out of date: its broker has gone over to NATS", source.display());
            open_source(home, source, moved)?.copy_into(file)?
        }
        Location::Nats(nats) => {
            let server = Server::connect(nats, &home.identity).await?;
            if !server.has_zone().await? {
                return Err(
                    error!(Failed, "NATS does not hold this zone").with_remedy(Remedy::CheckStoreAndHome)
                );
            }
            let working_copy = Scratch::within(&home.path)?;
            let following = Cluster::follow(server.clone(), &working_copy.file, &home.identity).await?;
            Database::open(&working_copy.file, SCHEMA)?.copy_into(file)?;
            drop(following);
            blobs = Some(Blobs(server));
        }
    }
    let mut database = Database::open(file, SCHEMA)?;
    let mut lost = 0;
    for row in database.read(|db| key_rows(db, "blob NOT NULL"))? {
        let key = match (&blobs, database.read(|db| stored_key(db, row))?) {
            (Some(blobs), Some(reference)) => blobs.key(&reference.signed).await?,
            _ => None,
        };
        lost += u64::from(key.is_none());
        database.write(|db| match &key {
            Some(key) => replace_key(db, row, key, None),
            None => delete_key(db, row),
        })?;
    }
    database.write(|db| {
        Ok(db.execute_batch(
            "DELETE FROM dropped_blobs; DELETE FROM writers; UPDATE journal SET seq = 0, hash = zeroblob(32),
             duty_until_ms = 0, has_moved = 0",
        )?)
    })?;
    Ok(lost)
}

/// Opens a broker's database of this zone, of this version or an older one, for reading: a broker may be serving
/// it. `moved` is the error if that broker keeps its zone in NATS.
fn open_source(home: &Home, file: &Path, moved: Error) -> Result<Database> {
    let foreign = || error!(Invalid, "{} is no copy of a broker's store of this zone", file.display());
    let mut database = Database::open_read_only(file)?;
    database.check_version(SCHEMA)?;
    database.check_tables(CHECKED_TABLES)?;
    let is_ours = database.read(|db| {
        if !db.table_exists(None, "batches")? {
            return Ok(false);
        }
        if db.table_exists(None, "journal")?
            && db.query_row("SELECT has_moved FROM journal", [], |row| row.get(0))?
        {
            return Err(moved.into());
        }
        let first = chains::read(db, &ChainId::Zone, 0..1)?.pop().unwrap_or_default();
        Ok(Ledger::new(home.identity.zone_key()).accept(first).is_ok())
    })?;
    if is_ours { Ok(database) } else { Err(foreign()) }
}

/// Moves the keys out of the database in `file`, and makes the rest the zone's first snapshot.
async fn upload(home: &Home, server: &Server, file: &Path) -> Result<()> {
    let mut database = Database::open(file, SCHEMA)?;
    let blobs = Blobs(server.clone());
    server.create_blobs().await?;
    for row in database.read(|db| key_rows(db, "true"))? {
        match database.read(|db| stored_key(db, row))? {
            Some(key) => {
                let (reference, blob) = blobs.put_key(&key).await?;
                database.write(|db| replace_key(db, row, &reference, Some(blob)))?;
            }
            None => database.write(|db| delete_key(db, row))?,
        }
    }
    // The keys are still in the file's free pages, which a copy leaves out.
    let snapshot = Scratch::within(&home.path)?;
    database.copy_into(&snapshot.file)?;
    cluster::seed(server, Some(&snapshot.file)).await
}

fn key_rows(db: &Connection, condition: &str) -> Sql<Vec<i64>> {
    let mut select = db.prepare(&format!("SELECT rowid FROM keys WHERE {condition}"))?;
    Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// The key in a row, or `None` if it is damaged.
fn stored_key(db: &Connection, row: i64) -> Sql<Option<Issued>> {
    let sql = "SELECT epoch, holder, checksum, signed, broker_part FROM keys WHERE rowid = ?1";
    let (epoch, holder, sum, signed, broker_part): (u64, Vec<u8>, u32, Vec<u8>, Vec<u8>) =
        db.query_row(sql, [row], |row| row.try_into())?;
    let key = Issued { signed: signed.into(), broker_part: broker_part.into() };
    Ok((sum == key_checksum(epoch, &holder, &key)).then_some(key))
}

/// Deletes a key that is damaged or lost, so that the authority's next push issues it again.
fn delete_key(db: &Connection, row: i64) -> Sql<()> {
    db.execute("DELETE FROM keys WHERE rowid = ?1", [row])?;
    Ok(())
}

fn replace_key(db: &Connection, row: i64, key: &Issued, blob: Option<Token>) -> Sql<()> {
    let (epoch, holder): (u64, Vec<u8>) =
        db.query_row("SELECT epoch, holder FROM keys WHERE rowid = ?1", [row], |row| row.try_into())?;
    db.execute(
        "UPDATE keys SET checksum = ?2, signed = ?3, broker_part = ?4, blob = ?5 WHERE rowid = ?1",
        params![row, key_checksum(epoch, &holder, key), &*key.signed, &*key.broker_part, blob],
    )?;
    Ok(())
}
