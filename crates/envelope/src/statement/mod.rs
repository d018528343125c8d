//! Statements: what the authority signs. Each has a place in one of the zone's hash chains.

mod chain_id;

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::chain_id::ChainId;
use crate::{
    Compression, Digest, Name, Token, ZoneId,
    aggregate::FieldSet,
    codec::{Kind, Object},
    grant::{Rights, TeamGrant},
    identity::Card,
    invitation::Invitation,
    link::Hop,
    lock::Lock,
    signature::{KeyId, ShortKey, VerifyingKey},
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

/// The steps of one statement. The order of the variants of each kind of step is part of the format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Zone(Vec<ZoneStep>),
    Roster(Vec<RosterStep>),
    /// With no steps, the statement only sets the time from which the topic's expiry counts.
    Topic(Name, Vec<TopicStep>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ZoneStep {
    Found(Name),
    AddAddress(Address),
    RemoveAddress(Address),
    AddBroker(Name, KeyId),
    RemoveBroker(KeyId),
    /// Makes a broker a relay, in the statement that appoints it.
    MakeRelay(KeyId),
    /// Names a parameter set for which other zones need a key if they are to offer a link.
    Linkable(Bytes),
    /// Sets a relay's lease, in the statement that appoints it.
    Lease {
        relay: KeyId,
        seconds: u64,
    },
    /// Accepts that a store was restored. It takes messages on every topic once this many have their new generation.
    AcceptRestore {
        restore: Token,
        topics: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RosterStep {
    Add(Arc<Card>),
    Remove(KeyId),
    CreateTeam(Name),
    JoinTeam(Name, KeyId),
    LeaveTeam(Name, KeyId),
    DeleteTeam(Name),
    Invite(Arc<Invitation>),
    /// Adds a member, and spends one use of that invitation.
    Redeem(KeyId, Arc<Card>),
    Withdraw(KeyId),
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
    /// Lets a member read an attribute topic under a policy, besides the policies that it has.
    AllowPolicy {
        name: Name,
        member: KeyId,
        from_epoch: u64,
        policy: String,
    },
    /// Makes a new topic a linked one, or takes its link up again.
    Follow(Vec<Hop>),
    Unfollow,
    /// Makes another zone a reader. `RevokeSubscribe` removes the link.
    AllowLink {
        name: Name,
        key: VerifyingKey,
        from_epoch: u64,
        since: u64,
    },
    /// Adds a [`Keying`](crate::link::Keying). A link's first key in a parameter set serves all of that set's epochs.
    KeyLink {
        zone: ZoneId,
        to_epoch: u64,
        key: Digest,
    },
    /// Notes what a team is to have. Its members get that by steps of their own.
    AllowTeam(TeamGrant),
    RevokeTeam(Name, Rights),
    /// What the rest of the statement allows is lent by teams.
    ForTeams,
    NoteStrike {
        reader: KeyId,
        epoch: u64,
        publisher: KeyId,
        broker: KeyId,
    },
    /// The member has these rights of its own only while it is in that team, or with `None` regardless.
    Condition {
        member: KeyId,
        rights: Rights,
        team: Option<Name>,
    },
    /// Lets a member read some fields of an aggregate topic, besides those that it has.
    AllowFields {
        name: Name,
        member: KeyId,
        from_epoch: u64,
        fields: FieldSet,
    },
    /// From the epoch that this statement starts, the topic has this lock. See [`Lock::may_become`].
    Relock(Lock),
    /// From the epoch that this statement starts, publishers compress in this way.
    Compress(Compression),
    /// Begins a [`Generation`](crate::generation::Generation) of the log. A deleted topic can have one too, since its
    /// numbers go on if it is made again.
    NewGeneration {
        restore: Token,
        lost: Range<u64>,
    },
}

/// The order in which changes are brought to a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Revocation,
    /// A deletion takes access away too, but erasing a topic's log can take long.
    Deletion,
    Ordinary,
}

impl Change {
    pub fn urgency(&self) -> Urgency {
        match self {
            Self::Topic(_, steps) if steps.iter().any(|step| matches!(step, TopicStep::Delete)) => {
                Urgency::Deletion
            }
            _ if self.revokes() => Urgency::Revocation,
            _ => Urgency::Ordinary,
        }
    }

    /// Whether the change takes access away from anyone.
    pub(crate) fn revokes(&self) -> bool {
        match self {
            Self::Zone(steps) => steps.iter().any(|step| matches!(step, ZoneStep::RemoveBroker(_))),
            Self::Roster(steps) => steps.iter().any(|step| matches!(step, RosterStep::Remove(_))),
            Self::Topic(_, steps) => steps.iter().any(|step| {
                matches!(
                    step,
                    TopicStep::RevokePublish(_) | TopicStep::RevokeSubscribe(_) | TopicStep::Delete
                )
            }),
        }
    }

    pub fn chain(&self) -> ChainId {
        match self {
            Self::Zone(_) => ChainId::Zone,
            Self::Roster(_) => ChainId::Roster,
            Self::Topic(name, _) => ChainId::Topic(name.clone()),
        }
    }
}

/// The rule that a statement broke.
pub(crate) type Broken = &'static str;

pub(crate) fn require(holds: bool, otherwise: Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(otherwise) }
}
