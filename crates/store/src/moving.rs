//! A broker's home and the cluster that it joins: what goes over, and what keeps the two from being confused.

use std::{
    fs,
    path::{Path, PathBuf},
};

use futures_util::{TryStreamExt, stream};
use rusqlite::Connection;
use veilbus_envelope::{Context, Name, Remedy, Result, error};
use veilbus_home::{Home, STORE, chains, db::Sql, files};

use crate::{
    Nats, Page, SCHEMA, Store,
    cluster::{self, Cluster, Server},
    files::KeyFile,
    scratch::Scratch,
};

/// Where in its home a broker keeps its working copy.
const FOLDER: &str = "cluster";
const WORKING_COPY: &str = "working.db";

impl Store {
    /// Opens the zone's store in JetStream, which the zone's first broker makes. The statements and keys of
    /// the home's embedded store go into it. The home must not be in use.
    pub async fn open_cluster(home: &Home, nats: &Nats) -> Result<Self> {
        let own = Self::open(home)?;
        if own.is_relay() {
            return Err(
                error!(Invalid, "a relay keeps its copy in its home").with_remedy(Remedy::UseEmbeddedStore)
            );
        }
        let server = Server::connect(nats, &home.identity).await?;
        let has_moved = own.has_moved().await?;
        let folder = home.path.join(FOLDER);
        if !server.has_zone().await? {
            if has_moved {
                let cause =
                    error!(Tampered: Rollback, "NATS does not hold the zone that this broker has served");
                return Err(cause.with_hint(format!(
                    "check the URL; if the streams are lost, run `veilbus store copy SOURCE nats://HOST:PORT` with a \
                     backup or {} as the source",
folder.join(WORKING_COPY).display())));
            }
            own.check_nothing_is_left(None, home).await?;
            server.create_blobs().await?;
            cluster::seed(&server, None).await?;
        }
        server.adopt_streams().await?;
        let file = prepare(&folder, has_moved)?;
        let (engine, mut cluster) = Cluster::follow(server, &file, &home.identity).await?;
        cluster.keep_tidy();
        let store = Self { engine, cluster: Some(cluster) };
        own.check_nothing_is_left(Some(&store), home).await?;
        // A home that replaces a broker must not count from 1 in a cluster that it has just made.
        if !has_moved && own.is_restored().await? && store.ledger().topics_ever().next().is_none() {
            store.mark_restored().await?;
        }
        store.absorb(&own).await?;
        drop(own);
        // No later revocation would reach the keys that stayed here.
        let sql = "DELETE FROM keys; UPDATE journal SET has_moved = 1";
        home.database(SCHEMA)?.erase(|db| Ok(db.execute_batch(sql)?))?;
        KeyFile::destroy(&home.path.join(STORE)).context("cannot overwrite the keys in the broker's home")?;
        Ok(store)
    }

    /// Takes in the statements, confirmations and keys that `other` has and this store lacks.
    pub(crate) async fn absorb(&self, other: &Self) -> Result<()> {
        let theirs = other.ledger();
        for chain in theirs.chains().chain(theirs.foreign_chains()) {
            // Starting from the last statement that both have shows a fork.
            let shared = self.ledger().length(chain).min(theirs.length(chain));
            for statement in
                other.statements(chain.clone(), shared.saturating_sub(1)..chains::ALL.end).await?
            {
                self.accept(Some(chain), statement).await?;
            }
        }
        for confirmation in theirs.topics().filter_map(|topic| topic.confirmation()) {
            self.confirm(confirmation.clone()).await?;
        }
        for topic in self.ledger().topics().filter(|topic| theirs.topic(&topic.name).is_some()) {
            for (epoch, holders) in self.missing_keys(topic.clone()).await? {
                let take = |holder| async move {
                    let Some(key) = other.key(topic.name.clone(), epoch, holder).await? else {
                        return Ok(());
                    };
                    self.put_key(topic.name.clone(), epoch, holder, key).await
                };
                stream::iter(holders.into_iter().map(Ok)).try_for_each_concurrent(16, take).await?;
            }
        }
        Ok(())
    }

    /// Whether this is the embedded store of a broker that has gone over to a cluster.
    pub async fn has_moved(&self) -> Result<bool> {
        self.engine.read(has_moved).await
    }

    /// Refuses a home whose broker has joined a cluster, since it lacks every revocation and message since.
    pub async fn check_not_moved(&self, home: &Home) -> Result<()> {
        if !self.has_moved().await? {
            return Ok(());
        }
        let home = home.path.display();
        Err(error!(Invalid, "the broker in {home} keeps its zone in NATS")
            .with_remedy(Remedy::UseClusterStore(home.to_string())))
    }

    /// A topic of which this embedded store has messages that `other`, if there is one, lacks.
    async fn ahead_of(&self, other: Option<&Self>) -> Result<Option<Name>> {
        if self.has_moved().await? {
            return Ok(None);
        }
        for topic in self.ledger().topics() {
            let name = &topic.name;
            let end = self.extent(name.clone()).await?.end_seq;
            let newest = |page: Page| page.batches.into_iter().flatten().next().map(|batch| batch.body);
            let readings = self.readings_received(name.clone()).await?;
            let is_there = match other.filter(|other| other.ledger().topic_ever(name).is_some()) {
                Some(other) => {
                    let theirs = other.read(name.clone(), end - 1..end).await?;
                    let extent = theirs.extent;
                    let ours = newest(self.read(name.clone(), end - 1..end).await?);
                    let has_log = extent.first_seq >= end
                        || extent.end_seq >= end && (ours.is_none() || newest(theirs) == ours);
                    has_log && other.readings_received(name.clone()).await? >= readings
                }
                None => end == 1 && readings == 0,
            };
            if !is_there {
                return Ok(Some(topic.name.clone()));
            }
        }
        Ok(None)
    }

    async fn check_nothing_is_left(&self, cluster: Option<&Self>, home: &Home) -> Result<()> {
        let Some(topic) = self.ahead_of(cluster).await? else { return Ok(()) };
        let home = home.path.display();
        let hint = format!(
            "move them first, with `veilbus store copy {home} nats://HOST:PORT` into servers that lack the zone"
        );
        Err(error!(Failed, "{home} holds messages of {topic} that NATS lacks").with_hint(hint))
    }

    pub(crate) async fn check_replaceable(&self, home: &Home) -> Result<()> {
        let Some(topic) = self.ahead_of(None).await? else { return Ok(()) };
        Err(error!(Failed, "{} holds messages of {topic}, and is not overwritten", home.path.display())
            .with_hint("copy into a new home, which `veilbus authority new-broker DIR` makes"))
    }
}

/// See [`Store::has_moved`]. The database may be of any format.
pub(crate) fn has_moved(db: &Connection) -> Sql<bool> {
    Ok(db.query_row("SELECT has_moved FROM journal", [], |row| row.get(0))?)
}

/// Returns the working copy's file. Unless the home `has_moved`, one that is there is from an earlier time.
fn prepare(folder: &Path, has_moved: bool) -> Result<PathBuf> {
    // The folder itself stays, since it may hold the operator's files too.
    for suffix in ["-shm", "-wal", ""] {
        let file = folder.join(format!("{WORKING_COPY}{suffix}"));
        if !has_moved && file.exists() {
            fs::remove_file(&file).context(format_args!("cannot remove {}", file.display()))?;
        }
    }
    files::create_folder(folder)?;
    Scratch::clear(folder)?;
    let file = folder.join(WORKING_COPY);
    if !file.exists() {
        files::create_secret(&file)?;
    }
    Ok(file)
}
