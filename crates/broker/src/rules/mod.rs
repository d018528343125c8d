//! The broker's rules, apart from the Tokio and gRPC code that drives them.
//!
//! A rule is a function, often an `async` one, that awaits only the store and the compute pool. It starts no task,
//! and waits for no timer, channel or socket. Where it cannot go on it returns, and says what it lacks: the driver
//! does the waiting and calls it again. It reads the time from the store's [`TimeSource`], and is handed a generator
//! if it draws randomness.
//!
//! With [`Store::open_inline`] and [`Compute::inline`] every rule is therefore ready when it is first polled, and a
//! test or a simulation can run a whole broker on one thread.

mod access;
mod budgets;
mod caller;
mod clocks;
mod confirmations;
mod feed;
#[cfg(test)]
mod fixture;
mod groups;
mod key_cache;
mod keys;
mod publish;
mod readings;
mod refusals;
mod relay_leases;
mod replica_status;
mod requests;
mod statements;
mod stop;
mod updates;
mod upkeep;
mod uploads;

use std::sync::Arc;

use veilbus_envelope::{Result, identity::Identity, random::Random};
pub use veilbus_store::{Image, Store, TimeSource};
pub use veilbus_transport::Peer;

use self::key_cache::KeyCache;
pub use self::{
    access::Access,
    budgets::Budgets,
    caller::{Caller, CallerKind},
    clocks::Clocks,
    feed::{Feed, Feeds, Offer},
    groups::{GroupMember, Groups},
    keys::{Halt, KeyWait, Keys},
    publish::{PublishStream, Publishing},
    readings::{Readings, ReadingsCall},
    relay_leases::RelayLeases,
    replica_status::ReplicaStatus,
    requests::{AuthorityRequests, Posting},
    statements::{StatementPages, Statements},
    stop::Stop,
    updates::{Origin, Push, Updates},
    upkeep::Upkeep,
    uploads::{UploadHold, Uploads},
};
pub use crate::compute::Compute;
use crate::{metrics::Metrics, removals::Removals, signals::Signals, time::Time};

/// The parts of one broker, each of which holds only the others that it needs.
///
/// Call [`Clocks::start`] once, and [`Self::admit`] before each call. Then hand the call to its part.
pub struct Rules {
    pub store: Arc<Store>,
    pub access: Arc<Access>,
    pub budgets: Budgets,
    pub clocks: Arc<Clocks>,
    pub feeds: Arc<Feeds>,
    pub groups: Groups,
    pub keys: Arc<Keys>,
    pub publishing: Arc<Publishing>,
    pub readings: Arc<Readings>,
    pub relay_leases: RelayLeases,
    pub replica_status: Arc<ReplicaStatus>,
    pub requests: AuthorityRequests,
    pub statements: Statements,
    pub updates: Updates,
    pub upkeep: Upkeep,
    pub uploads: Arc<Uploads>,
    pub(crate) compute: Compute,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) removals: Arc<Removals>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) time: Time,
}

impl Rules {
    pub fn new(identity: Arc<Identity>, store: Store, compute: Compute, rng: &mut Random) -> Self {
        let store = Arc::new(store);
        let metrics = Arc::new(Metrics::new());
        let removals = Arc::new(Removals::default());
        let signals = Signals::observe(&store, removals.clone(), rng);
        let replica_status = Arc::new(ReplicaStatus::new(identity.id(), &store));
        let access = Arc::new(Access::new(identity.id(), &store, &signals, &replica_status));
        let keys = Arc::new(Keys::new(&store, &signals, &access));
        let key_cache = Arc::new(KeyCache::new(&store, &keys, &compute, &metrics));
        let feeds = Arc::new(Feeds::new(&store, &access, &keys, &key_cache, &replica_status, &metrics));
        let uploads = Arc::new(Uploads::new(&store));
        Self {
            budgets: Budgets::new(&store, &access),
            clocks: Arc::new(Clocks::new(identity.id(), &store, &signals, &removals)),
            groups: Groups::new(&store, &access, &feeds),
            publishing: Arc::new(Publishing::new(&store, &access, &keys, &uploads, &compute, &metrics)),
            readings: Arc::new(Readings::new(&store, &access, &keys, &compute, &metrics)),
            relay_leases: RelayLeases::new(&store),
            requests: AuthorityRequests::new(&store, &compute),
            statements: Statements::new(&store, &access, &signals),
            updates: Updates::new(&store),
            upkeep: Upkeep::new(&store, &removals),
            time: Time::of(&store),
            store,
            access,
            feeds,
            keys,
            replica_status,
            uploads,
            compute,
            metrics,
            removals,
            signals,
        }
    }

    /// Lets a call in as [`Access::admit`] does, and takes in the time that came with it.
    pub async fn admit(&self, peer: &Peer, is_lease_call: bool) -> Result<Caller> {
        let admitted = self.access.admit(peer.id, &peer.credential, is_lease_call).await;
        let caller = admitted.inspect_err(|_| {
            self.metrics.refused.inc();
        })?;
        if let Some(time) = peer.time {
            self.clocks.hear(caller.key, time).await;
        }
        Ok(caller)
    }
}
