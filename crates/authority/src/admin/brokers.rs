//! Brokers, relays and addresses.

use std::{
    io::{BufReader, BufWriter, Seek},
    path::Path,
    time::Duration,
};

use veilbus_broker::Broker;
use veilbus_envelope::{
    Context, Name, Result, error,
    ledger::Ledger,
    zone::{Address, LEASE_DEFAULT},
};
use veilbus_home::Home;
use veilbus_wire::bundle;

use crate::{Authority, Outcome, Warning, home::OpenHome, workflow::AwaitRelays};

/// How a new broker is appointed. Unless something is set it is a main broker, named after its folder.
#[derive(Clone, Debug, Default)]
pub struct BrokerOptions {
    name: Option<String>,
    is_relay: bool,
    lease: Option<Duration>,
}

/// A broker whose home has been made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewBroker {
    /// The name by which it is listed and removed.
    pub name: Name,
    /// Whether it is a relay.
    pub is_relay: bool,
}

impl BrokerOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the broker's name.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// With `true`, makes a relay, which copies another of the zone's brokers and serves readers.
    #[must_use]
    pub fn relay(self, is_relay: bool) -> Self {
        Self { is_relay, ..self }
    }

    /// Sets how long a relay may serve while it is out of touch, and so how long it can delay a revocation; 30 seconds
    /// unless set.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// The lease of a relay, or `None` for a main broker.
    fn checked_lease(&self) -> Result<Option<Duration>> {
        match self.lease {
            Some(_) if !self.is_relay => Err(error!(Invalid, "only a relay has a lease")),
            Some(lease) if lease.as_secs() == 0 => Err(error!(Invalid, "a lease is at least one second")),
            lease => Ok(self.is_relay.then_some(lease.unwrap_or(LEASE_DEFAULT))),
        }
    }
}

impl Authority {
    /// Appoints a broker, and makes its home in `folder`. That home has all that has been decided so far, and no topic
    /// secret, so no other broker needs to be running.
    pub async fn add_broker(&self, folder: impl AsRef<Path>, options: BrokerOptions) -> Result<NewBroker> {
        let folder = folder.as_ref();
        let lease = options.checked_lease()?;
        let mut workflow = self.begin().await?;
        Home::check_free(folder, &[])?;
        let (identity, _) = workflow.home.commit(|draft| {
            let name = match &options.name {
                Some(name) => name.parse()?,
                None => draft.free_broker_name(&folder.file_name().unwrap_or_default().to_string_lossy())?,
            };
            draft.add_broker(name, lease)
        })?;
        let name = identity.name().clone();
        let new_home = Broker::create(folder, identity, &workflow.home.zone_file()?.entries())?;
        self.fill(new_home, &mut workflow.home).await?;
        // A broker that is running already can learn of a new broker with any later change, but a relay waits for that.
        if let Err(cause) = workflow.push().await
            && options.is_relay
        {
            self.observer.warn(Warning::RelayUnannounced(cause));
        }
        Ok(NewBroker { name, is_relay: options.is_relay })
    }

    /// Gives a new broker's home every statement, and the keys of the current epochs.
    async fn fill(&self, new_home: Home, home: &mut OpenHome) -> Result<()> {
        const FAILED: &str = "cannot fill the broker's home";
        let scratch = BufWriter::new(tempfile::tempfile_in(&new_home.path).context(FAILED)?);
        let exported = home.export_for_new_broker(scratch)?;
        for cause in exported.unissued {
            self.observer.warn(Warning::KeysLeftOut(cause));
        }
        let mut scratch = exported.out.into_inner().context(FAILED)?;
        scratch.rewind().context(FAILED)?;
        let updates = bundle::Reader::new(BufReader::new(scratch), &home.ledger().id())?;
        let broker =
            Broker::open(new_home, None).await?.ok_or_else(|| error!(Failed, "{FAILED}: it is in use"))?;
        if has_had_logs(home.ledger()) && !broker.is_relay() {
            broker.mark_restored().await?;
        }
        broker.import(tokio_stream::iter(updates)).await.map(drop)
    }

    /// Shuts a broker out. It holds re-encryption keys, so every topic starts a new epoch.
    ///
    /// Members learn of this from the zone's next broker, or from a new `zone.pub`.
    pub async fn remove_broker(&self, name: &str) -> Result<Outcome> {
        let name: Name = name.parse()?;
        let mut workflow = self.begin().await?;
        workflow.home.commit(|draft| draft.remove_broker(&name))?;
        Ok(workflow.conclude(true, format!("shut out {name}"), AwaitRelays::Always).await)
    }

    /// Adds a `HOST:PORT` at which the broker answers.
    pub async fn add_address(&self, address: &str) -> Result<Outcome> {
        let address: Address = address.parse()?;
        self.begin().await?.change(format!("added {address}"), |draft| draft.add_address(&address)).await
    }

    /// Removes one of the zone's addresses, unless it is the last.
    pub async fn remove_address(&self, address: &str) -> Result<Outcome> {
        let address: Address = address.parse()?;
        self.begin().await?.change(format!("removed {address}"), |draft| draft.remove_address(&address)).await
    }
}

/// Whether another main broker than the newest may have numbered messages, so that an empty store must not count from 1.
fn has_had_logs(ledger: &Ledger) -> bool {
    let zone = ledger.zone();
    let main_brokers = zone.brokers.keys().chain(zone.removed.keys()).filter(|id| !zone.relays.contains(id));
    main_brokers.count() > 1 && ledger.topics_ever().next().is_some()
}
