//! The zone as its own chain describes it.

mod address;
mod file;
mod id;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;

pub use self::{address::Address, file::ZoneFile, id::ZoneId};
use crate::{
    Name, Remedy, Result, Token, error,
    signature::KeyId,
    statement::{Broken, ZoneStep, require},
};

/// The lease of a relay that was given no other, or was appointed before there were leases.
pub const LEASE_DEFAULT: Duration = Duration::from_secs(30);

/// The zone's name, where its brokers listen, and who they are.
#[derive(Clone, Debug, Default)]
pub struct Zone {
    name: Option<Name>,
    pub addresses: Vec<Address>,
    pub brokers: BTreeMap<KeyId, Name>,
    /// The brokers that only replicate another's log.
    pub relays: BTreeSet<KeyId>,
    leases_s: BTreeMap<KeyId, u64>,
    /// The parameter sets of topics that other zones could link to, oldest first.
    pub linkable: Vec<Bytes>,
    pub removed: BTreeMap<KeyId, Name>,
    /// The restores that the authority has accepted, each with the number of topics that got a new generation.
    pub restores: BTreeMap<Token, u64>,
}

impl Zone {
    /// The zone's name, which is empty until the first statement is known.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// The addresses to dial: the one that the user chose, or else the zone's.
    pub fn addresses_or<'a>(&'a self, chosen: Option<&'a Address>) -> &'a [Address] {
        chosen.map_or(&*self.addresses, std::slice::from_ref)
    }

    /// How long a relay may serve after the main broker last told it that it lacks no revocation.
    pub fn lease(&self, relay: &KeyId) -> Duration {
        self.leases_s.get(relay).copied().map_or(LEASE_DEFAULT, Duration::from_secs)
    }

    /// Whether a relay may be running a program that knows of no leases, and so serves without one.
    pub fn predates_leases(&self, relay: &KeyId) -> bool {
        !self.leases_s.contains_key(relay)
    }

    pub fn check_not_removed(&self, broker: &KeyId) -> Result<()> {
        match self.removed.get(broker) {
            Some(name) => Err(error!(Denied, "the authority has shut out the broker {name}")
                .with_remedy(Remedy::UseNewBroker)),
            None => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, steps: Vec<ZoneStep>) -> Result<(), Broken> {
        for step in steps {
            match step {
                ZoneStep::Found(name) => require(self.name.replace(name).is_none(), "the zone exists")?,
                ZoneStep::AddAddress(address) => self.addresses.push(address),
                ZoneStep::RemoveAddress(address) => self.addresses.retain(|known| *known != address),
                ZoneStep::AddBroker(name, id) => {
                    self.brokers.insert(id, name);
                }
                ZoneStep::MakeRelay(id) => {
                    self.relays.insert(id);
                }
                ZoneStep::Lease { relay, seconds } => {
                    self.leases_s.insert(relay, seconds);
                }
                ZoneStep::Linkable(params) => self.linkable.push(params),
                ZoneStep::AcceptRestore { restore, topics } => {
                    require(self.restores.insert(restore, topics).is_none(), "a restore is accepted once")?
                }
                ZoneStep::RemoveBroker(id) => {
                    let name = self.brokers.remove(&id).ok_or("no such broker")?;
                    self.removed.insert(id, name);
                }
            }
        }
        require(self.name.is_some() && !self.addresses.is_empty(), "a zone has a name and an address")
    }
}
