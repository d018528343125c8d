//! Statements: what the authority signs. Each is a link in one of the zone's hash chains.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Digest, Error, Name, Result,
    codec::{Kind, Object},
    identity::Card,
    lock::Lock,
    signature::{KeyId, ShortKey},
    topic::Settings,
    zone::Address,
};

/// One atomic decision of the authority.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    /// The position in its chain, from 0.
    pub index: u64,
    /// The hash of the statement before it, or the zone's identifier for the first.
    pub previous: Digest,
    pub time_s: u64,
    pub change: Change,
}

impl Object for Statement {
    const KIND: Kind = Kind::Statement;
    const NOUN: &'static str = "statement";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Zone(Vec<ZoneStep>),
    Roster(Vec<RosterStep>),
    /// With no steps, it only confirms that the topic's epoch is still the current one.
    Topic(Name, Vec<TopicStep>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ZoneStep {
    Found(Name),
    AddAddress(Address),
    RemoveAddress(Address),
    AddBroker(Name, KeyId),
    RemoveBroker(KeyId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RosterStep {
    Add(Arc<Card>),
    Remove(KeyId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopicStep {
    Create(Lock),
    Configure(Settings),
    /// Starts an epoch. The salt makes the statement's hash, which names the epoch's keys, unique.
    NewEpoch {
        salt: [u8; 16],
    },
    AllowPublish {
        name: Name,
        member: KeyId,
        short_key: ShortKey,
    },
    AllowSubscribe {
        name: Name,
        member: KeyId,
        from_epoch: u64,
        /// The one publisher that this approves, or `None` for all.
        publisher: Option<(Name, KeyId)>,
    },
    RevokePublish(KeyId),
    RevokeSubscribe(KeyId),
    Delete,
    /// The grant of an attribute topic. It adds to the reader's other policies.
    AllowPolicy {
        name: Name,
        member: KeyId,
        from_epoch: u64,
        policy: String,
    },
}

/// Which chain a statement belongs to. Members are shown the zone's chain and those of their topics.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChainId {
    /// The zone's name, addresses and brokers.
    Zone,
    /// The members' cards.
    Roster,
    /// One topic's settings, epochs and grants. It goes on if the topic is deleted and made again.
    Topic(Name),
}

impl Change {
    pub fn chain(&self) -> ChainId {
        match self {
            Self::Zone(_) => ChainId::Zone,
            Self::Roster(_) => ChainId::Roster,
            Self::Topic(name, _) => ChainId::Topic(name.clone()),
        }
    }
}

impl fmt::Display for ChainId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zone => f.write_str("zone"),
            Self::Roster => f.write_str("roster"),
            Self::Topic(name) => write!(f, "topic/{name}"),
        }
    }
}

impl FromStr for ChainId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("topic/")) {
            ("zone", _) => Ok(Self::Zone),
            ("roster", _) => Ok(Self::Roster),
            (_, Some(name)) => name.parse().map(Self::Topic),
            _ => Err(crate::error!(Invalid, "a chain is `zone`, `roster` or `topic/NAME`")),
        }
    }
}
