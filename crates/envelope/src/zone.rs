//! The zone as its two zone-wide chains describe it, and `zone.pub`.

use std::{collections::BTreeMap, fmt, net::Ipv6Addr, str::FromStr, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Name, Result, armor,
    codec::{self, Kind, Object},
    error,
    identity::Card,
    ledger::{Ledger, Link},
    signature::{KeyId, VerifyingKey},
    statement::{ChainId, RosterStep, ZoneStep},
};

/// The rule that a statement broke.
pub(crate) type Broken = &'static str;

pub(crate) fn require(holds: bool, otherwise: Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The zone's name, where its brokers listen, and who they are.
#[derive(Clone, Debug, Default)]
pub struct Zone {
    name: Option<Name>,
    pub addresses: Vec<Address>,
    pub brokers: BTreeMap<KeyId, Name>,
    removed: BTreeMap<KeyId, Name>,
}

impl Zone {
    /// Empty until the first statement is known.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn check_not_removed(&self, broker: &KeyId) -> Result<()> {
        match self.removed.get(broker) {
            Some(name) => Err(error!(Denied, "the authority has shut out the broker {name}")
                .with_hint("use the zone's new broker; `--broker ADDR` names it if its address has changed")),
            None => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, steps: Vec<ZoneStep>) -> Result<(), Broken> {
        for step in steps {
            match step {
                ZoneStep::Found(name) => require(self.name.replace(name).is_none(), "the zone exists")?,
                ZoneStep::AddAddress(address) => self.addresses.push(address),
                ZoneStep::RemoveAddress(address) => self.addresses.retain(|known| *known != address),
                ZoneStep::AddBroker(name, id) => drop(self.brokers.insert(id, name)),
                ZoneStep::RemoveBroker(id) => {
                    self.removed.insert(id, self.brokers.remove(&id).ok_or("no such broker")?);
                }
            }
        }
        require(self.name.is_some() && !self.addresses.is_empty(), "a zone has a name and an address")
    }
}

/// The zone's members. Only the authority and the brokers hold it.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    cards: BTreeMap<KeyId, Arc<Card>>,
    names: BTreeMap<Name, KeyId>,
}

impl Roster {
    pub fn card(&self, member: &KeyId) -> Option<&Card> {
        self.cards.get(member).map(Arc::as_ref)
    }

    pub fn id_of(&self, name: &str) -> Option<KeyId> {
        self.names.get(name).copied()
    }

    pub fn members(&self) -> impl Iterator<Item = (&Name, &KeyId)> {
        self.names.iter()
    }

    pub(crate) fn apply(&mut self, steps: Vec<RosterStep>) -> Result<(), Broken> {
        for step in steps {
            match step {
                RosterStep::Add(card) => {
                    let id = card.id();
                    require(self.names.insert(card.name.clone(), id).is_none(), "the name is taken")?;
                    require(self.cards.insert(id, card).is_none(), "the key is another member's")?;
                }
                RosterStep::Remove(id) => {
                    self.names.remove(&self.cards.remove(&id).ok_or("no such member")?.name);
                }
            }
        }
        Ok(())
    }
}

/// `HOST:PORT`, with an IPv6 host in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(String);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) => ipv6.parse::<Ipv6Addr>().is_ok(),
            None => {
                (1..=253).contains(&host.len())
                    && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
            }
        };
        match text.trim().rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(port))) if is_host(host) => {
                Ok(Self(format!("{}:{port}", host.to_ascii_lowercase())))
            }
            _ => Err(error!(Invalid, "{text:?} is not an address: write HOST:PORT, as in localhost:7420")),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `zone.pub`: the authority's key, which every home pins, and the zone's chain so far.
#[derive(Debug, Serialize, Deserialize)]
pub struct ZoneFile {
    pub key: VerifyingKey,
    pub statements: Vec<Bytes>,
}

impl Object for ZoneFile {
    const KIND: Kind = Kind::ZoneFile;
    const NOUN: &'static str = "zone file";
}

impl ZoneFile {
    pub fn to_text(&self, zone: &str) -> String {
        let title = format!("Veilbus zone {zone}. It is public: give it to everyone who will join.");
        armor::write("ZONE", &title, &codec::encode(self))
    }

    pub fn links(&self) -> Vec<Link> {
        (0..)
            .zip(&self.statements)
            .map(|(index, bytes)| Link { chain: ChainId::Zone, index, bytes: bytes.clone() })
            .collect()
    }

    /// Reads the file, checks every signature in it, and also returns what it says.
    pub fn from_text(text: &str) -> Result<(Self, Ledger)> {
        let file: Self = codec::decode(&armor::read("ZONE", text)?)?;
        let mut ledger = Ledger::new(&file.key);
        for statement in &file.statements {
            ledger.accept(statement.clone())?;
        }
        if file.statements.is_empty() || ledger.length(&ChainId::Zone) != file.statements.len() as u64 {
            return Err(error!(Tampered, "the zone file does not hold the zone's chain"));
        }
        Ok((file, ledger))
    }
}
