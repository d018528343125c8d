//! The broker: stores sealed records, and re-encrypts their capsules for each reader.
//!
//! It holds no key that opens a message. This crate is not a stable interface.

mod callers;
mod capsules;
mod copy;
mod mail;
mod news;
mod publish;
mod service;
mod shared;
mod statements;
mod subscribe;
mod updates;

use std::{
    fs::{File, TryLockError},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use tokio::{net::TcpListener, time::sleep};
use veilbus_envelope::{
    Context, Result, error,
    identity::{Credential, Identity, Role},
    ledger::Accepted,
    statement::ChainId,
    zone::Address,
};
use veilbus_home::{Home, chains, files, now};
use veilbus_protocol::wire::Update;
use veilbus_store::Store;

use crate::{copy::Uplink, service::Service, shared::Shared};

const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const TRIMS_PER_SWEEP: u64 = 3600;

/// A broker with its home open. Only one process at a time can have that.
pub struct Broker {
    home: Home,
    shared: Arc<Shared>,
    _lock: File,
}

impl Broker {
    /// Makes a broker's home from its new identity and the zone's chain, which must appoint it.
    pub fn create(path: &Path, identity: Identity, zone_chain: &[Accepted]) -> Result<Home> {
        Home::create(path, identity, |home| Store::create(home, zone_chain))
    }

    /// `None` if a broker is running in this home.
    pub async fn open(home: Home) -> Result<Option<Self>> {
        let home = home.require(Role::Broker)?;
        let lock = files::lock_file(&home.path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.context("cannot lock the broker's home")?,
        }
        let store = Store::open(&home)?;
        let ledger = store.ledger(home.identity.zone_key().clone()).await?;
        let shared = Arc::new(Shared::new(home.identity.clone(), store, ledger));
        Ok(Some(Self { home, shared, _lock: lock }))
    }

    pub fn is_relay(&self) -> bool {
        self.shared.is_relay
    }

    /// The zone's first address.
    pub fn default_address(&self) -> Result<Address> {
        let first = self.shared.ledger().zone().addresses.first().cloned();
        first.ok_or_else(|| error!(Tampered, "the broker's home has lost the zone's statements"))
    }

    /// Stores what the authority signed, as if it had been pushed.
    pub async fn import(&self, updates: impl Stream<Item = Result<Update>>) -> Result<()> {
        updates::store(&self.shared, updates, false).await
    }

    /// Checks that the broker is still the zone's, and returns a future that serves until it is dropped. A
    /// relay copies the broker at `parent`, or else the zone's main one.
    pub async fn serve(
        &self,
        listener: TcpListener,
        parent: Option<Address>,
    ) -> Result<impl Future<Output = Result<()>>> {
        let (appointment, service) = (self.appointment().await?, Service(self.shared.clone()));
        self.shared.sources.uplink.get_or_init(|| Uplink { appointment: appointment.clone(), parent });
        let shared = self.shared.clone();
        let admit = move |peer: &_| shared.admit(peer);
        Ok(async {
            tokio::select! {
                ended = veilbus_protocol::serve(listener, &self.home.identity, appointment, service, admit) => ended,
                () = self.keep_retention() => Ok(()),
                () = copy::keep_copies(&self.shared) => Ok(()),
            }
        })
    }

    /// The statement that makes clients trust this broker.
    async fn appointment(&self) -> Result<Bytes> {
        let (ledger, identity) = (self.shared.ledger(), &self.home.identity);
        ledger.zone().check_not_removed(&identity.id())?;
        let appoints = |statement: &Bytes| {
            let credential = Credential {
                key: identity.signing_key().public().clone(),
                appointment: Some(statement.clone()),
            };
            ledger.admit_broker(&credential).is_ok()
        };
        let statements = self.shared.store.statements(ChainId::Zone, chains::ALL).await?;
        statements
            .into_iter()
            .find(appoints)
            .ok_or_else(|| error!(Tampered, "the broker's home has lost its appointment"))
    }

    async fn keep_retention(&self) {
        let store = &self.shared.store;
        for round in 0_u64.. {
            let ledger = self.shared.ledger();
            for topic in ledger.topics().filter(|topic| topic.settings.has_retention()) {
                if let Err(cause) = store.trim(&topic.name, topic.settings, now()).await {
                    tracing::error!("cannot apply the retention of {}: {cause}", topic.name);
                }
            }
            if round.is_multiple_of(TRIMS_PER_SWEEP)
                && let Err(cause) = store.sweep(now()).await
            {
                tracing::error!("cannot drop abandoned uploads: {cause}");
            }
            sleep(TRIM_INTERVAL).await;
        }
    }
}
