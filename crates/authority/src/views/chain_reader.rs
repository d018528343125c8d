//! Turning the steps of statements into the audit's events.

use std::{collections::HashMap, sync::Arc};

use veilbus_envelope::{
    Name, Result, ZoneId,
    aggregate::Layout,
    grant::Rights,
    ledger::Ledger,
    signature::KeyId,
    statement::{Change, RosterStep, TopicStep, ZoneStep},
};

use super::zone::promises;
use crate::{AuditEvent, Direction, ReadLimit, Timestamp, text::short};

/// Follows one chain, since a step names by its key whoever an earlier one has named.
#[derive(Clone, Default)]
pub struct ChainReader {
    names: HashMap<KeyId, Name>,
    /// The zone that the topic was last linked to.
    upstream: Option<String>,
    layout: Option<Arc<Layout>>,
    epoch: u64,
    /// Whether the statement's remaining grants are lent by teams.
    is_lent: bool,
}

impl ChainReader {
    /// The events of the chain's next statement, which `ledger` has checked.
    pub fn events(&mut self, ledger: &Ledger, change: Change) -> Result<Vec<AuditEvent>> {
        self.is_lent = false;
        let mut events = Vec::new();
        match change {
            Change::Zone(steps) => {
                events.extend(steps.into_iter().filter_map(|step| self.zone(ledger, step)))
            }
            Change::Roster(steps) => events.extend(steps.into_iter().map(|step| self.roster(ledger, step))),
            Change::Topic(_, steps) if steps.is_empty() => {
                events.push(AuditEvent::Confirm { epoch: self.epoch })
            }
            Change::Topic(_, steps) => {
                for step in steps {
                    events.extend(self.topic(ledger, step)?);
                }
            }
        }
        Ok(events)
    }

    /// Remembers a key's name, and returns it.
    fn meet(&mut self, id: KeyId, name: Name) -> String {
        let text = name.to_string();
        self.names.insert(id, name);
        text
    }

    fn name(&self, ledger: &Ledger, id: &KeyId) -> String {
        let zone = ledger.zone();
        let known = self.names.get(id).or_else(|| ledger.roster().name_of(id));
        known
            .or_else(|| zone.brokers.get(id))
            .or_else(|| zone.removed.get(id))
            .map_or_else(|| short(id), Name::to_string)
    }

    fn zone(&mut self, ledger: &Ledger, step: ZoneStep) -> Option<AuditEvent> {
        Some(match step {
            ZoneStep::Found(zone) => AuditEvent::FoundZone { zone, fingerprint: ledger.id().to_string() },
            ZoneStep::AddAddress(address) => AuditEvent::AddAddress(address),
            ZoneStep::RemoveAddress(address) => AuditEvent::RemoveAddress(address),
            ZoneStep::AddBroker(name, id) => {
                AuditEvent::AddBroker { broker: self.meet(id, name), fingerprint: id.to_string() }
            }
            ZoneStep::MakeRelay(id) => AuditEvent::MakeRelay(self.name(ledger, &id)),
            ZoneStep::Lease { relay, seconds } => {
                AuditEvent::SetLease { relay: self.name(ledger, &relay), seconds }
            }
            ZoneStep::RemoveBroker(id) => AuditEvent::RemoveBroker(self.name(ledger, &id)),
            ZoneStep::AcceptRestore { topics, .. } => AuditEvent::AcceptRestore { topics },
            ZoneStep::Linkable(_) => return None,
        })
    }

    fn roster(&mut self, ledger: &Ledger, step: RosterStep) -> AuditEvent {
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
                AuditEvent::RemoveMember { member: self.name(ledger, &id), fingerprint: id.to_string() }
            }
            RosterStep::CreateTeam(team) => AuditEvent::CreateTeam(team),
            RosterStep::DeleteTeam(team) => AuditEvent::DeleteTeam(team),
            RosterStep::JoinTeam(team, id) => AuditEvent::JoinTeam { member: self.name(ledger, &id), team },
            RosterStep::LeaveTeam(team, id) => AuditEvent::LeaveTeam { member: self.name(ledger, &id), team },
            RosterStep::Invite(terms) => AuditEvent::Invite {
                invitation: short(&terms.key.id()),
                uses: terms.uses,
                expires: Timestamp(terms.expires_s),
                grants: promises(&terms),
            },
            RosterStep::Withdraw(id) => AuditEvent::WithdrawInvitation(short(&id)),
        }
    }

    fn topic(&mut self, ledger: &Ledger, step: TopicStep) -> Result<Option<AuditEvent>> {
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
                AuditEvent::Revoke { member: self.name(ledger, &id), rights: Rights::PUBLISH }
            }
            TopicStep::RevokeSubscribe(id) if ledger.foreign(&ZoneId::founded_by(id)).is_some() => {
                AuditEvent::RemoveLink {
                    zone: Some(self.name(ledger, &id)),
                    direction: Direction::Downstream,
                }
            }
            TopicStep::RevokeSubscribe(id) => {
                AuditEvent::Revoke { member: self.name(ledger, &id), rights: Rights::SUBSCRIBE }
            }
            TopicStep::AllowTeam(given) => AuditEvent::GrantTeam {
                team: given.team,
                rights: given.grant.rights,
                policy: given.grant.policy,
            },
            TopicStep::RevokeTeam(team, rights) => AuditEvent::RevokeTeam { team, rights },
            TopicStep::Condition { member, rights, team } => {
                AuditEvent::Condition { member: self.name(ledger, &member), rights, team }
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
                AuditEvent::KeyLink { zone: self.name(ledger, &zone.key_id()), to_epoch }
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
                member: self.name(ledger, &reader),
                epoch,
                publisher: self.name(ledger, &publisher),
                broker: self.name(ledger, &broker),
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
