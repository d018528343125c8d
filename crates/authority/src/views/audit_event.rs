//! What one step of a statement did.

use std::ops::Range;

use veilbus_envelope::{Compression, Name, grant::Rights, topic::Settings, zone::Address};

use crate::{
    Direction, Timestamp,
    text::{count, names, show_retention, show_seconds},
};

/// What one step of a statement did.
///
/// A member's home lacks the roster, so there a key that no step of its topics has named is shown by its first digits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AuditEvent {
    /// The zone was founded.
    FoundZone {
        /// The zone's name.
        zone: Name,
        /// The fingerprint of the zone.
        fingerprint: String,
    },
    /// An address was added to the zone.
    AddAddress(Address),
    /// An address was removed from the zone.
    RemoveAddress(Address),
    /// A broker was appointed.
    AddBroker {
        /// The broker's name.
        broker: String,
        /// The fingerprint of its key.
        fingerprint: String,
    },
    /// The broker of that name was made a relay.
    MakeRelay(String),
    /// A relay's lease was set.
    SetLease {
        /// The relay's name.
        relay: String,
        /// How long the lease lasts.
        seconds: u64,
    },
    /// The broker of that name was shut out.
    RemoveBroker(String),
    /// The broker's word was taken that its store had been restored.
    AcceptRestore {
        /// How many topics got a new generation for that, deleted ones included.
        topics: u64,
    },
    /// A member was added.
    AddMember {
        /// The member.
        member: String,
        /// The fingerprint of its card.
        fingerprint: String,
        /// The invitation that let it in, if one did.
        invitation: Option<String>,
    },
    /// A member was removed.
    RemoveMember {
        /// The member.
        member: String,
        /// The fingerprint of its card.
        fingerprint: String,
    },
    /// A team was made.
    CreateTeam(Name),
    /// A team was deleted.
    DeleteTeam(Name),
    /// A member was put in a team.
    JoinTeam {
        /// The member.
        member: String,
        /// The team.
        team: Name,
    },
    /// A member was taken out of a team.
    LeaveTeam {
        /// The member.
        member: String,
        /// The team.
        team: Name,
    },
    /// An invitation was made.
    Invite {
        /// Its identifier.
        invitation: String,
        /// How many members it lets in.
        uses: u64,
        /// When it stops letting anyone in.
        expires: Timestamp,
        /// What each invitee gets, as `TOPIC:RIGHTS[:POLICY]` or `@TEAM`.
        grants: Vec<String>,
    },
    /// The invitation with that identifier was withdrawn.
    WithdrawInvitation(String),
    /// The topic was created.
    CreateTopic {
        /// The lock's name.
        lock: &'static str,
        /// The name of its parameter set.
        parameters: String,
    },
    /// The topic got its second layer, or more hops.
    ChangeLock {
        /// The lock's name.
        lock: &'static str,
        /// The name of its parameter set.
        parameters: String,
        /// The hops that it has from here on.
        hops: u32,
    },
    /// The topic's compression was set, from the next epoch on.
    Compress(Compression),
    /// The topic's retention and expiry were set.
    Configure {
        /// For how many seconds a message is kept.
        retain_s: Option<u64>,
        /// How many bytes of messages are kept.
        retain_bytes: Option<u64>,
        /// For how many seconds publishers go on after a confirmation.
        expiry_s: Option<u64>,
    },
    /// The epoch with that number started.
    NewEpoch(u64),
    /// A generation of the topic's log began, after a restore.
    NewGeneration {
        /// The numbers that were skipped. Any message that had one is lost.
        lost: Range<u64>,
    },
    /// The current epoch was confirmed by a statement.
    Confirm {
        /// The epoch.
        epoch: u64,
    },
    /// The topic was deleted.
    DeleteTopic,
    /// A member was allowed to publish.
    GrantPublish {
        /// The member.
        member: String,
        /// Whether a team lends the right.
        through_team: bool,
    },
    /// A member was allowed to subscribe.
    GrantSubscribe {
        /// The member.
        member: String,
        /// The first epoch that it may read.
        from_epoch: u64,
        /// What it may read, unless that is everything.
        limit: Option<ReadLimit>,
        /// Whether a team lends the right.
        through_team: bool,
    },
    /// A team was granted rights.
    GrantTeam {
        /// The team.
        team: Name,
        /// The rights.
        rights: Rights,
        /// The policy or the fields that its readers are limited to.
        policy: Option<String>,
    },
    /// A member's right was revoked.
    Revoke {
        /// The member.
        member: String,
        /// The rights.
        rights: Rights,
    },
    /// A team's rights were revoked.
    RevokeTeam {
        /// The team.
        team: Name,
        /// The rights.
        rights: Rights,
    },
    /// A member's own rights were tied to a team, or freed from it.
    Condition {
        /// The member.
        member: String,
        /// The rights.
        rights: Rights,
        /// The team that it must stay in to keep them.
        team: Option<Name>,
    },
    /// Another zone was allowed to read the topic.
    LinkDownstream {
        /// The other zone.
        zone: String,
        /// The fingerprint of that zone.
        fingerprint: String,
        /// The first epoch that the link carries.
        from_epoch: u64,
    },
    /// The topic was taken from another zone.
    LinkUpstream {
        /// The other zone.
        zone: String,
        /// The fingerprint of that zone.
        fingerprint: String,
        /// The zones from the publishers' to that one.
        path: Vec<String>,
    },
    /// A link was led to the downstream zone's new key.
    KeyLink {
        /// The other zone.
        zone: String,
        /// That zone's epoch which has the key.
        to_epoch: u64,
    },
    /// A link was removed.
    RemoveLink {
        /// The other zone, if the chain has named it.
        zone: Option<String>,
        /// Where that zone is.
        direction: Direction,
    },
    /// A reader's strike was put on record.
    Strike {
        /// The reader.
        member: String,
        /// The epoch of the capsule.
        epoch: u64,
        /// The publisher who signed it.
        publisher: String,
        /// The broker that delivered it.
        broker: String,
    },
}

/// The part of a topic that a reader is limited to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadLimit {
    /// The messages of this publisher.
    Publisher(Name),
    /// The messages that meet this policy.
    Policy(String),
    /// The totals of these fields.
    Fields(Vec<String>),
}

impl AuditEvent {
    /// A word or two for the kind of event, such as `grant` or `add member`.
    pub fn action(&self) -> &'static str {
        match self {
            Self::FoundZone { .. } => "found zone",
            Self::AddAddress(_) => "add address",
            Self::RemoveAddress(_) => "remove address",
            Self::AddBroker { .. } => "add broker",
            Self::MakeRelay(_) => "make relay",
            Self::SetLease { .. } => "set lease",
            Self::RemoveBroker(_) => "remove broker",
            Self::AcceptRestore { .. } => "accept restore",
            Self::AddMember { .. } => "add member",
            Self::RemoveMember { .. } => "remove member",
            Self::CreateTeam(_) => "create team",
            Self::DeleteTeam(_) => "delete team",
            Self::JoinTeam { .. } => "join team",
            Self::LeaveTeam { .. } => "leave team",
            Self::Invite { .. } => "invite",
            Self::WithdrawInvitation(_) => "withdraw invitation",
            Self::CreateTopic { .. } => "create topic",
            Self::ChangeLock { .. } => "change lock",
            Self::Compress(_) => "compress",
            Self::Configure { .. } => "configure",
            Self::NewEpoch(_) => "new epoch",
            Self::NewGeneration { .. } => "new generation",
            Self::Confirm { .. } => "confirm",
            Self::DeleteTopic => "delete topic",
            Self::GrantPublish { .. } | Self::GrantSubscribe { .. } | Self::GrantTeam { .. } => "grant",
            Self::Revoke { .. } | Self::RevokeTeam { .. } => "revoke",
            Self::Condition { .. } => "condition",
            Self::LinkDownstream { .. } | Self::LinkUpstream { .. } => "link",
            Self::KeyLink { .. } => "key link",
            Self::RemoveLink { .. } => "remove link",
            Self::Strike { .. } => "strike",
        }
    }

    /// Whether the event takes access away.
    pub fn revokes(&self) -> bool {
        matches!(
            self,
            Self::Revoke { .. }
                | Self::RevokeTeam { .. }
                | Self::RemoveLink { .. }
                | Self::RemoveMember { .. }
                | Self::RemoveBroker(_)
                | Self::DeleteTopic
        )
    }

    /// The member, `@team` or linked zone that the event concerns.
    pub fn member(&self) -> Option<String> {
        match self {
            Self::AddMember { member, .. }
            | Self::RemoveMember { member, .. }
            | Self::JoinTeam { member, .. }
            | Self::LeaveTeam { member, .. }
            | Self::GrantPublish { member, .. }
            | Self::GrantSubscribe { member, .. }
            | Self::Revoke { member, .. }
            | Self::Condition { member, .. }
            | Self::Strike { member, .. } => Some(member.clone()),
            Self::CreateTeam(team)
            | Self::DeleteTeam(team)
            | Self::GrantTeam { team, .. }
            | Self::RevokeTeam { team, .. } => Some(format!("@{team}")),
            Self::LinkDownstream { zone, .. }
            | Self::LinkUpstream { zone, .. }
            | Self::KeyLink { zone, .. } => Some(zone.clone()),
            Self::RemoveLink { zone, .. } => zone.clone(),
            _ => None,
        }
    }

    /// The rest of the event, in words.
    pub fn detail(&self) -> String {
        let lent = |through_team: &bool| if *through_team { ", through a team" } else { "" };
        match self {
            Self::FoundZone { zone, fingerprint } => format!("{zone}, fingerprint {fingerprint}"),
            Self::AddAddress(address) | Self::RemoveAddress(address) => address.to_string(),
            Self::AddBroker { broker, fingerprint } => format!("{broker}, fingerprint {fingerprint}"),
            Self::MakeRelay(name) | Self::RemoveBroker(name) | Self::WithdrawInvitation(name) => name.clone(),
            Self::SetLease { relay, seconds } => format!("{relay}, {}", show_seconds(*seconds)),
            Self::AddMember { fingerprint, invitation: Some(invitation), .. } => {
                format!("by invitation {invitation}, fingerprint {fingerprint}")
            }
            Self::AddMember { fingerprint, .. } | Self::RemoveMember { fingerprint, .. } => {
                format!("fingerprint {fingerprint}")
            }
            Self::CreateTeam(_) | Self::DeleteTeam(_) | Self::DeleteTopic => String::new(),
            Self::JoinTeam { team, .. } | Self::LeaveTeam { team, .. } => format!("@{team}"),
            Self::Invite { invitation, uses, expires, grants } => {
                format!("{invitation}, for {uses} until {expires}: {}", names(grants))
            }
            Self::CreateTopic { lock, parameters } => format!("{lock} ({parameters})"),
            Self::ChangeLock { lock, parameters, hops } => {
                format!("{lock} ({parameters}), two layers, {}", count((*hops).into(), "hop"))
            }
            Self::Compress(compression) => compression.to_string(),
            &Self::Configure { retain_s, retain_bytes, expiry_s } => {
                let retention = show_retention(&Settings { retain_s, retain_bytes, expiry_s });
                format!("retention {retention}, expiry {}", expiry_s.map_or("never".into(), show_seconds))
            }
            Self::NewEpoch(epoch) => epoch.to_string(),
            Self::AcceptRestore { topics } => format!("new generations of {}", count(*topics, "topic")),
            Self::NewGeneration { lost } => {
                format!("any messages from {} on are lost, and the numbers go on at {}", lost.start, lost.end)
            }
            Self::Confirm { epoch } => format!("epoch {epoch}"),
            Self::GrantPublish { through_team, .. } => format!("publish{}", lent(through_team)),
            Self::GrantSubscribe { from_epoch, limit, through_team, .. } => {
                let limit = match limit {
                    None => String::new(),
                    Some(ReadLimit::Publisher(publisher)) => format!(", to {publisher}"),
                    Some(ReadLimit::Policy(policy)) => format!(" to `{policy}`"),
                    Some(ReadLimit::Fields(fields)) => format!(" to {}", names(fields)),
                };
                format!("subscribe from epoch {from_epoch}{limit}{}", lent(through_team))
            }
            Self::GrantTeam { rights, policy: Some(policy), .. } => format!("{rights} to `{policy}`"),
            Self::GrantTeam { rights, .. }
            | Self::Revoke { rights, .. }
            | Self::RevokeTeam { rights, .. } => rights.to_string(),
            Self::Condition { rights, team: Some(team), .. } => format!("{rights}, while in @{team}"),
            Self::Condition { rights, team: None, .. } => format!("{rights}, whatever its teams"),
            Self::LinkDownstream { fingerprint, from_epoch, .. } => {
                format!("downstream, from epoch {from_epoch}, fingerprint {fingerprint}")
            }
            Self::LinkUpstream { fingerprint, path, .. } => {
                format!("upstream, by {}, fingerprint {fingerprint}", path.join(" > "))
            }
            Self::KeyLink { to_epoch, .. } => format!("to its epoch {to_epoch}"),
            Self::RemoveLink { direction, .. } => direction.to_string(),
            Self::Strike { epoch, publisher, broker, .. } => {
                format!("in epoch {epoch}, against {publisher} or the broker {broker}")
            }
        }
    }
}
