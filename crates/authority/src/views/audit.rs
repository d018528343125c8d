//! The audit: each step of each statement of a home's own zone.

use std::{collections::HashMap, sync::Arc};

use serde::{Serialize, Serializer, ser::SerializeStruct};
use veilbus_envelope::{
    Name, Result, ZoneId,
    aggregate::Layout,
    error,
    grant::Rights,
    ledger::Ledger,
    signature::{KeyId, Unverified},
    statement::{Change, RosterStep, Statement, TopicStep, ZoneStep},
};
use veilbus_home::{Home, member_db::MemberDb};

use super::zone::promises;
use crate::{AuditEvent, Direction, ReadLimit, Timestamp, text::short};

/// One step of one statement.
///
/// It is serialised with the [`action`](AuditEvent::action), [`member`](AuditEvent::member) and
/// [`detail`](AuditEvent::detail) of its event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When the statement was signed, by the authority's clock.
    pub time: Timestamp,
    /// The statement's chain: `zone`, `roster` or `topic/NAME`.
    pub chain: String,
    /// The statement's place in that chain.
    pub index: u64,
    /// The statement's hash, which the next statement and the signatures cover.
    pub hash: String,
    /// The topic, if the chain is a topic's.
    pub topic: Option<Name>,
    /// What the step did.
    pub event: AuditEvent,
}

/// Which entries of the audit are wanted. Unless something is set, all are.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    member: Option<String>,
    topic: Option<String>,
}

impl AuditFilter {
    /// Every entry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps only what concerns this member, `@team` or linked zone.
    #[must_use]
    pub fn member(self, member: impl Into<String>) -> Self {
        Self { member: Some(member.into()), ..self }
    }

    /// Keeps only what concerns this topic.
    #[must_use]
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    pub(super) fn parsed_topic(&self) -> Result<Option<Name>> {
        self.topic.as_deref().map(str::parse).transpose()
    }

    /// A name that the home has never known is an error, so that a slip does not pass for a clean record.
    fn apply(&self, ledger: &Ledger, entries: &mut Vec<AuditEntry>) -> Result<()> {
        if let Some(name) = &self.member {
            entries.retain(|entry| entry.event.member() == self.member);
            if entries.is_empty() {
                return Err(error!(Invalid, "nothing that this home knows concerns {name}")
                    .with_hint("check the name"));
            }
        }
        if let Some(name) = &self.topic {
            if ledger.topic_ever(name).is_none() {
                return Err(
                    error!(Invalid, "this home has never known a topic {name}").with_hint("check the name")
                );
            }
            entries.retain(|entry| entry.topic.as_deref() == Some(name));
        }
        Ok(())
    }
}

impl Serialize for AuditEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = serializer.serialize_struct("AuditEntry", 8)?;
        entry.serialize_field("time", &self.time)?;
        entry.serialize_field("chain", &self.chain)?;
        entry.serialize_field("index", &self.index)?;
        entry.serialize_field("hash", &self.hash)?;
        entry.serialize_field("action", self.event.action())?;
        entry.serialize_field("member", &self.event.member())?;
        entry.serialize_field("topic", &self.topic)?;
        entry.serialize_field("detail", &self.event.detail())?;
        entry.end()
    }
}

/// The entries of the chains in `ledger`, which has checked them, oldest first.
pub(super) fn entries(home: &Home, ledger: &Ledger, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
    let mut database = MemberDb::open(home)?;
    let mut entries = Vec::new();
    let mut reader =
        ChainReader { ledger, names: HashMap::new(), upstream: None, layout: None, epoch: 0, is_lent: false };
    for chain in ledger.chains() {
        reader.epoch = 0;
        for bytes in database.statements(chain)?.iter().take(ledger.length(chain) as usize) {
            let Unverified { claim: Statement { index, time_s, change, .. }, digest, .. } =
                Unverified::parse(bytes)?;
            let topic = if let Change::Topic(name, _) = &change { Some(name.clone()) } else { None };
            for event in reader.events(change)? {
                entries.push(AuditEntry {
                    time: Timestamp(time_s),
                    chain: chain.to_string(),
                    index,
                    hash: digest.to_string(),
                    topic: topic.clone(),
                    event,
                });
            }
        }
    }
    entries.sort_by_key(|entry| entry.time);
    filter.apply(ledger, &mut entries)?;
    Ok(entries)
}

/// Follows the chains, since a step names by its key whoever an earlier one has named.
struct ChainReader<'a> {
    ledger: &'a Ledger,
    names: HashMap<KeyId, Name>,
    /// The zone that the topic was last linked to.
    upstream: Option<String>,
    layout: Option<Arc<Layout>>,
    epoch: u64,
    /// Whether the statement's remaining grants are lent by teams.
    is_lent: bool,
}

impl ChainReader<'_> {
    fn events(&mut self, change: Change) -> Result<Vec<AuditEvent>> {
        self.is_lent = false;
        let mut events = Vec::new();
        match change {
            Change::Zone(steps) => events.extend(steps.into_iter().filter_map(|step| self.zone(step))),
            Change::Roster(steps) => events.extend(steps.into_iter().map(|step| self.roster(step))),
            Change::Topic(_, steps) if steps.is_empty() => {
                events.push(AuditEvent::Confirm { epoch: self.epoch })
            }
            Change::Topic(_, steps) => {
                for step in steps {
                    events.extend(self.topic(step)?);
                }
            }
        }
        Ok(events)
    }

    /// Remembers a key's name, and returns it.
    fn meet(&mut self, id: KeyId, name: Name) -> String {
        self.names.insert(id, name);
        self.name(&id)
    }

    fn name(&self, id: &KeyId) -> String {
        self.names.get(id).map_or_else(|| short(id), Name::to_string)
    }

    fn zone(&mut self, step: ZoneStep) -> Option<AuditEvent> {
        Some(match step {
            ZoneStep::Found(zone) => {
                AuditEvent::FoundZone { zone, fingerprint: self.ledger.id().to_string() }
            }
            ZoneStep::AddAddress(address) => AuditEvent::AddAddress(address),
            ZoneStep::RemoveAddress(address) => AuditEvent::RemoveAddress(address),
            ZoneStep::AddBroker(name, id) => {
                AuditEvent::AddBroker { broker: self.meet(id, name), fingerprint: id.to_string() }
            }
            ZoneStep::MakeRelay(id) => AuditEvent::MakeRelay(self.name(&id)),
            ZoneStep::Lease { relay, seconds } => AuditEvent::SetLease { relay: self.name(&relay), seconds },
            ZoneStep::RemoveBroker(id) => AuditEvent::RemoveBroker(self.name(&id)),
            ZoneStep::AcceptRestore { topics, .. } => AuditEvent::AcceptRestore { topics },
            ZoneStep::Linkable(_) => return None,
        })
    }

    fn roster(&mut self, step: RosterStep) -> AuditEvent {
        match step {
            RosterStep::Add(card) => AuditEvent::AddMember {
                member: self.meet(card.id(), card.name.clone()),
                fingerprint: card.id().to_string(),
                invitation: None,
            },
            RosterStep::Redeem(invitation, card) => AuditEvent::AddMember {
                member: self.meet(card.id(), card.name.clone()),
                fingerprint: card.id().to_string(),
                invitation: Some(short(&invitation)),
            },
            RosterStep::Remove(id) => {
                AuditEvent::RemoveMember { member: self.name(&id), fingerprint: id.to_string() }
            }
            RosterStep::CreateTeam(team) => AuditEvent::CreateTeam(team),
            RosterStep::DeleteTeam(team) => AuditEvent::DeleteTeam(team),
            RosterStep::JoinTeam(team, id) => AuditEvent::JoinTeam { member: self.name(&id), team },
            RosterStep::LeaveTeam(team, id) => AuditEvent::LeaveTeam { member: self.name(&id), team },
            RosterStep::Invite(terms) => AuditEvent::Invite {
                invitation: short(&terms.key.id()),
                uses: terms.uses,
                expires: Timestamp(terms.expires_s),
                grants: promises(&terms),
            },
            RosterStep::Withdraw(id) => AuditEvent::WithdrawInvitation(short(&id)),
        }
    }

    fn topic(&mut self, step: TopicStep) -> Result<Option<AuditEvent>> {
        Ok(Some(match step {
            TopicStep::Create(lock) => {
                self.layout = lock.layout().cloned();
                AuditEvent::CreateTopic { lock: lock.name(), parameters: lock.parameters()? }
            }
            TopicStep::Relock(lock) => AuditEvent::ChangeLock {
                lock: lock.name(),
                parameters: lock.parameters()?,
                hops: lock.hops()?,
            },
            TopicStep::Configure(settings) => AuditEvent::Configure {
                retain_s: settings.retain_s,
                retain_bytes: settings.retain_bytes,
                expiry_s: settings.expiry_s,
            },
            TopicStep::Compress(compression) => AuditEvent::Compress(compression),
            TopicStep::NewEpoch { .. } => {
                self.epoch += 1;
                AuditEvent::NewEpoch(self.epoch)
            }
            TopicStep::NewGeneration { lost, .. } => AuditEvent::NewGeneration { lost },
            TopicStep::Delete => AuditEvent::DeleteTopic,
            TopicStep::AllowPublish { name, member, .. } => {
                AuditEvent::GrantPublish { member: self.meet(member, name), through_team: self.is_lent }
            }
            TopicStep::AllowSubscribe { name, member, from_epoch, publisher } => {
                let limit = publisher.map(|(name, _)| ReadLimit::Publisher(name));
                self.reading(member, name, from_epoch, limit)
            }
            TopicStep::AllowPolicy { name, member, from_epoch, policy } => {
                self.reading(member, name, from_epoch, Some(ReadLimit::Policy(policy)))
            }
            TopicStep::AllowFields { name, member, from_epoch, fields } => {
                let fields =
                    self.layout.iter().flat_map(|layout| layout.names(fields)).map(str::to_owned).collect();
                self.reading(member, name, from_epoch, Some(ReadLimit::Fields(fields)))
            }
            TopicStep::RevokePublish(id) => {
                AuditEvent::Revoke { member: self.name(&id), rights: Rights::PUBLISH }
            }
            TopicStep::RevokeSubscribe(id) if self.ledger.foreign(&ZoneId::founded_by(id)).is_some() => {
                AuditEvent::RemoveLink { zone: Some(self.name(&id)), direction: Direction::Downstream }
            }
            TopicStep::RevokeSubscribe(id) => {
                AuditEvent::Revoke { member: self.name(&id), rights: Rights::SUBSCRIBE }
            }
            TopicStep::AllowTeam(given) => AuditEvent::GrantTeam {
                team: given.team,
                rights: given.grant.rights,
                policy: given.grant.policy,
            },
            TopicStep::RevokeTeam(team, rights) => AuditEvent::RevokeTeam { team, rights },
            TopicStep::Condition { member, rights, team } => {
                AuditEvent::Condition { member: self.name(&member), rights, team }
            }
            TopicStep::ForTeams => {
                self.is_lent = true;
                return Ok(None);
            }
            TopicStep::AllowLink { name, key, from_epoch, .. } => AuditEvent::LinkDownstream {
                zone: self.meet(key.id(), name),
                fingerprint: key.id().to_string(),
                from_epoch,
            },
            TopicStep::KeyLink { zone, to_epoch, .. } => {
                AuditEvent::KeyLink { zone: self.name(&zone.key_id()), to_epoch }
            }
            TopicStep::Follow(path) => {
                let Some(nearest) = path.last() else { return Ok(None) };
                self.upstream = Some(nearest.name.to_string());
                AuditEvent::LinkUpstream {
                    zone: nearest.name.to_string(),
                    fingerprint: nearest.key.zone_id().to_string(),
                    path: path.iter().map(|hop| hop.name.to_string()).collect(),
                }
            }
            TopicStep::Unfollow => {
                AuditEvent::RemoveLink { zone: self.upstream.clone(), direction: Direction::Upstream }
            }
            TopicStep::NoteStrike { reader, epoch, publisher, broker } => AuditEvent::Strike {
                member: self.name(&reader),
                epoch,
                publisher: self.name(&publisher),
                broker: self.name(&broker),
            },
        }))
    }

    fn reading(&mut self, id: KeyId, name: Name, from_epoch: u64, limit: Option<ReadLimit>) -> AuditEvent {
        AuditEvent::GrantSubscribe {
            member: self.meet(id, name),
            from_epoch,
            limit,
            through_team: self.is_lent,
        }
    }
}
