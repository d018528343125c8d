//! A broker with its home: opening it, serving from it, and copying its store.

use std::{
    convert::Infallible,
    fs::{File, TryLockError},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use tokio::{net::TcpListener, sync::SetOnce, task::spawn_blocking, time::sleep};
use veilbus_envelope::{
    Context, Result, error,
    generation::RestoreReport,
    identity::{Credential, Identity, Role},
    ledger::Accepted,
    random::SystemRng,
    statement::ChainId,
    zone::Address,
};
use veilbus_home::{Home, chains, files};
use veilbus_store::{Durability, Location, Nats, Store, Summary};
use veilbus_wire::{Update, Want};

use crate::{
    compute::Compute,
    push::store_all,
    replica::{Replication, Sources, Uplink},
    rules::{Origin, Rules},
    server::{Exposition, Service, keep_clocks, keep_up},
};

/// How long a broker that is stopping waits for its callers.
pub const DRAIN_TIME_MAX: Duration = Duration::from_secs(5);

/// A broker with its home open. Only one process at a time can have that.
pub struct Broker {
    home: Home,
    rules: Arc<Rules>,
    _lock: File,
}

impl Broker {
    /// Makes a broker's home from its new identity and the zone's chain, which must appoint it.
    pub fn create(path: &Path, identity: Identity, zone_chain: &[Accepted]) -> Result<Home> {
        Home::create(path, identity, None, |home| Store::create(home, zone_chain))
    }

    /// Opens the home with its embedded store, or with the zone's in `nats`. Returns `None` if it is in use.
    pub async fn open(home: Home, nats: Option<&Nats>) -> Result<Option<Self>> {
        let home = home.require(Role::Broker)?;
        let Some(lock) = lock(&home)? else { return Ok(None) };
        let store = match nats {
            Some(nats) => Store::open_cluster(&home, nats).await?,
            None => {
                // A migration can take minutes, and a signal may end the process at any moment of it.
                let home = home.clone();
                spawn_blocking(move || Store::open(&home)).await.context("cannot open the store")??
            }
        };
        let rules = Rules::new(home.identity.clone(), store, Compute::threads(), &mut SystemRng);
        Ok(Some(Self { home, rules: Arc::new(rules), _lock: lock }))
    }

    /// Sets how much of the logs the embedded store keeps in memory, for readers near their ends.
    pub fn set_cache_bytes(&self, bytes: usize) {
        self.rules.store.set_cache_bytes(bytes);
    }

    /// What an acknowledgement means in the broker's cluster, or `None` for the embedded store.
    pub async fn durability(&self) -> Result<Option<Durability>> {
        self.rules.store.durability().await
    }

    /// Whether the home was opened with its embedded store, and keeps its zone in a cluster.
    pub async fn has_moved(&self) -> Result<bool> {
        self.rules.store.has_moved().await
    }

    pub fn is_relay(&self) -> bool {
        self.rules.store.is_relay()
    }

    /// The zone's first address.
    pub fn default_address(&self) -> Result<Address> {
        let first = self.rules.store.ledger().zone().addresses.first().cloned();
        first.ok_or_else(|| error!(Tampered: Damaged, "the broker's home has lost the zone's statements"))
    }

    /// Notes that another store may have gone further than this one, which then takes no messages until the authority
    /// has signed new generations.
    pub async fn mark_restored(&self) -> Result<()> {
        self.rules.store.check_not_moved(&self.home).await?;
        self.rules.store.mark_restored().await
    }

    /// What the authority needs to sign new generations, if the store waits for that.
    pub async fn restore_report(&self) -> Result<Option<RestoreReport>> {
        self.rules.store.restore_report().await
    }

    /// Stores what the authority signed, as if it had been pushed. Returns the first epoch of each topic that
    /// still lacks keys.
    pub async fn import(&self, updates: impl Stream<Item = Result<Update>>) -> Result<Vec<Want>> {
        let keyed = store_all(self.rules.updates.begin(Origin::Caller), updates).await?;
        self.rules.keys.first_wants(keyed).await
    }

    /// Checks that the broker may serve, and returns a future that serves until `stop` resolves and then
    /// drains. A relay follows the broker at `parent`, or else the zone's main one.
    pub async fn serve(
        &self,
        listener: TcpListener,
        monitor: Option<TcpListener>,
        parent: Option<Address>,
        stop: impl Future<Output = ()>,
    ) -> Result<impl Future<Output = Result<()>>> {
        let rules = &self.rules;
        rules.store.check_not_moved(&self.home).await?;
        let appointment = self.appointment().await?;
        let uplink =
            Uplink { identity: self.home.identity.clone(), appointment: appointment.clone(), parent };
        let sources = Arc::new(Sources::new(rules.store.clone(), rules.replica_status.clone(), uplink));
        let replication = Replication::new(self.home.identity.id(), rules.clone(), sources.clone());
        if rules.store.is_restored().await? {
            tracing::warn!(
                "this store was restored or is a replacement, and takes no messages until `veilbus sync` has run in \
                 the authority's home"
            );
        }
        rules.clocks.start();
        let time_notes = rules.signals.time_notes.subscribe();
        Ok(async move {
            let draining = SetOnce::new();
            let drain = async {
                stop.await;
                tracing::info!("draining");
                rules.access.drain();
                replication.end_lease().await;
                draining.set(()).expect("it is set here alone");
                sleep(DRAIN_TIME_MAX).await;
                tracing::warn!("callers that have not hung up are cut off");
            };
            let monitoring = async {
                match monitor {
                    Some(listener) => veilbus_transport::monitor::serve(self.exposition(), listener).await,
                    None => std::future::pending().await,
                }
            };
            let sight_leases = async {
                rules.relay_leases.sight_earlier().await;
                std::future::pending::<Infallible>().await
            };
            let ended = tokio::select! {
                ended = self.answer_calls(listener, appointment, sources.clone(), &draining) => ended,
                () = drain => Ok(()),
                () = replication.run() => Ok(()),
                never = monitoring => match never {},
                never = sight_leases => match never {},
                never = keep_up(&rules.upkeep, &rules.uploads) => match never {},
                never = keep_clocks(&rules.clocks, &rules.store, &sources, time_notes) => match never {},
            };
            rules.removals.log_all();
            ended
        })
    }

    /// Returns once `draining` is set and the open calls have ended.
    async fn answer_calls(
        &self,
        listener: TcpListener,
        appointment: Bytes,
        sources: Arc<Sources>,
        draining: &SetOnce<()>,
    ) -> Result<()> {
        let service = Service::new(self.rules.clone(), sources);
        let rules = self.rules.clone();
        let admit = move |peer, path: &str| {
            let rules = rules.clone();
            let is_lease_call = path.ends_with("/Lease");
            async move { rules.admit(&peer, is_lease_call).await }
        };
        let stop = async { *draining.wait().await };
        veilbus_transport::serve(listener, &self.home.identity, appointment, service, admit, stop).await
    }

    fn exposition(&self) -> Arc<Exposition> {
        Arc::new(Exposition {
            store: self.rules.store.clone(),
            access: self.rules.access.clone(),
            clocks: self.rules.clocks.clone(),
            metrics: self.rules.metrics.clone(),
            removals: self.rules.removals.clone(),
        })
    }

    /// The statement that makes clients trust this broker.
    async fn appointment(&self) -> Result<Bytes> {
        let ledger = self.rules.store.ledger();
        let identity = &self.home.identity;
        ledger.zone().check_not_removed(&identity.id())?;
        for statement in self.rules.store.statements(ChainId::Zone, chains::ALL).await? {
            let credential = Credential {
                key: identity.signing_key().public().clone(),
                appointment: Some(statement.clone()),
            };
            if ledger.admit_broker(&credential).is_ok() {
                return Ok(statement);
            }
        }
        Err(error!(Tampered: Damaged, "the broker's home has lost its appointment"))
    }
}

/// Copies the zone of the broker whose `home` this is from one store to another.
pub async fn copy_store(home: &Home, from: &Location, to: &Location) -> Result<Summary> {
    let busy = |own: &Home| {
        error!(Failed, "a broker is running in {}", own.path.display()).with_hint("stop it first")
    };
    let _lock = match to {
        Location::Home(own) => Some(lock(own)?.ok_or_else(|| busy(own))?),
        _ => None,
    };
    let source_lock = match (from, to) {
        (Location::Home(own), Location::Nats(_)) => lock(own)?,
        _ => None,
    };
    veilbus_store::transfer(home, from, to, source_lock.is_some()).await
}

/// Locks the home, or returns `None` if a broker has it.
fn lock(home: &Home) -> Result<Option<File>> {
    let lock = files::lock_file(&home.path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => {
            locked.context("cannot lock the broker's home")?;
            Ok(Some(lock))
        }
    }
}
