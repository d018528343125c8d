//! Moving a zone between stores: a broker's home, a backup file, and JetStream.

use std::{collections::HashMap, path::PathBuf};

use futures_util::{TryStreamExt, stream};
use rusqlite::Connection;
use veilbus_envelope::{Name, Result, error, lock::Holder};
use veilbus_home::{Home, db::Sql, files::SECRET_MODE, outfile::Outfile};

use crate::{
    Nats, Store,
    cluster::{self, Blobs, Server},
    embedded,
    engine::Engine,
    machine::Machine,
    scratch::Scratch,
    source::{Source, open_draft},
};

/// So many keys share the syncs of a home.
const KEYS_IN_FLIGHT: usize = 16;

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
    /// Whether the source's write-ahead segment was so damaged that its newest messages may be missing.
    pub is_tail_lost: bool,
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
    Scratch::clear(&home.path)?;
    let scratch = Scratch::within(&home.path)?;
    let mut source = Source::open(home, from, &scratch.file).await?;
    let is_move = match (from, &target) {
        (Location::Home(_), Target::Nats(_)) => is_source_stopped && !source.is_tail_lost,
        (Location::Nats(_), Target::Home(_, store)) => store.has_moved().await?,
        _ => false,
    };
    let copy =
        Store { engine: Engine::inline(Machine::open(&scratch.file, &home.identity)?)?, cluster: None };
    if !is_move {
        copy.mark_restored().await?;
    }
    let mut summary = copy.summary().await?;
    drop(copy);
    match target {
        Target::Nats(server) => into_cluster(&mut source, &scratch, home, &server).await?,
        Target::Home(own, store) => summary = into_home(&mut source, &scratch, own, store).await?,
        Target::File(outfile) => into_file(&mut source, &scratch, outfile).await?,
    }
    Ok(Summary { keys_lost: source.keys_lost, is_tail_lost: source.is_tail_lost, ..summary })
}

impl Store {
    async fn summary(&self) -> Result<Summary> {
        let sql = "SELECT coalesce(sum(count), 0) FROM batches WHERE topic NOT IN
                   (SELECT id FROM topics WHERE name LIKE '#%')";
        Ok(Summary {
            topics: self.ledger().topics().count() as u64,
            messages: self.engine.read(|db| Ok(db.query_row(sql, [], |row| row.get(0))?)).await?,
            keys_lost: 0,
            is_tail_lost: false,
            is_restored: self.is_restored().await?,
        })
    }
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

/// Makes a backup: one database with its bodies and keys in their rows.
async fn into_file(source: &mut Source, scratch: &Scratch, outfile: Outfile) -> Result<()> {
    open_draft(&scratch.file)?.copy_into(outfile.draft_path())?;
    let mut backup = open_draft(outfile.draft_path())?;
    // The draft is synced when it is finished.
    backup.pragma("synchronous = OFF")?;
    while let Some((place, key)) = source.next_key().await? {
        backup.write(|db| place.insert(db, &key, None))?;
    }
    source.fill_bodies(&mut backup)?;
    drop(backup);
    outfile.finish().map(drop)
}

/// Makes each key a blob, and the rest the zone's first snapshot.
async fn into_cluster(source: &mut Source, scratch: &Scratch, home: &Home, server: &Server) -> Result<()> {
    let snapshot = Scratch::within(&home.path)?;
    open_draft(&scratch.file)?.copy_into(&snapshot.file)?;
    let mut database = open_draft(&snapshot.file)?;
    let blobs = Blobs(server.clone());
    server.create_blobs().await?;
    while let Some((place, key)) = source.next_key().await? {
        let (reference, blob) = blobs.put_key(&key).await?;
        database.write(|db| place.insert(db, &reference, Some(blob)))?;
    }
    source.fill_bodies(&mut database)?;
    drop(database);
    cluster::seed(server, Some(&snapshot.file)).await
}

/// Builds a store in `scratch`, gives it what the home's `own` store has besides, and puts it in that one's place.
async fn into_home(source: &mut Source, scratch: &Scratch, home: &Home, own: Store) -> Result<Summary> {
    let mut database = open_draft(&scratch.file)?;
    source.fill_bodies(&mut database)?;
    let names = database.read(topic_names)?;
    drop(database);
    let copy = Store { engine: embedded::open(scratch.folder(), &home.identity)?, cluster: None };
    let keys =
        stream::try_unfold(source, async |source| Ok(source.next_key().await?.map(|key| (key, source))));
    keys.try_for_each_concurrent(KEYS_IN_FLIGHT, async |(place, key)| {
        let Some(topic) = names.get(&place.topic) else { return Ok(()) };
        let Some(holder) = Holder::from_bytes(&place.holder) else { return Ok(()) };
        copy.put_key(topic.clone(), place.epoch, holder, key).await
    })
    .await?;
    copy.absorb(&own).await?;
    let summary = copy.summary().await?;
    drop((copy, own));

    embedded::replace_files(home, scratch.folder())?;
    Ok(summary)
}

fn topic_names(db: &Connection) -> Sql<HashMap<i64, Name>> {
    let mut names = HashMap::new();
    for row in
        db.prepare("SELECT id, name FROM topics")?.query_map([], |row| <(i64, String)>::try_from(row))?
    {
        let (id, name) = row?;
        names.insert(id, name.parse()?);
    }
    Ok(names)
}
