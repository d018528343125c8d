//! Who may use a topic: with what rights, from where, since when, and how much of that is in force.

use std::collections::BTreeMap;

use serde::Serialize;
use veilbus_envelope::{
    Name, grant::Rights, ledger::Ledger, signature::KeyId, statement::ChainId, topic::Topic,
};

use super::history::{History, Holding, granted_by, revoked_by};
use crate::{AuditEntry, AuditEvent, ReadSpan, Timestamp};

/// What one holder may do on one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Access {
    /// The topic.
    pub topic: Name,
    /// The member, `@team` or zone.
    pub holder: String,
    /// Which of those it is.
    pub kind: HolderKind,
    /// The rights by what the authority has signed. There may be none, if a revocation is not yet in force.
    pub rights: Rights,
    /// What it may read, oldest first.
    pub reads: Vec<ReadSpan>,
    /// Where each right comes from. One right may have several sources.
    pub sources: Vec<AccessSource>,
    /// The changes to these rights that are not known to be in force.
    pub unconfirmed: Unconfirmed,
}

/// What holds rights on a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HolderKind {
    /// The authority, which has made itself a reader.
    Authority,
    /// A linked zone.
    Zone,
    /// A team, which lends its rights to its members.
    Team,
    /// A member.
    Member,
}

/// Where one right comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AccessSource {
    /// The right: to publish, or to subscribe.
    pub right: Rights,
    /// The team that lends it, or `None` if it was granted to the holder itself.
    pub team: Option<Name>,
    /// The team that the holder must stay in to keep a right of its own.
    pub while_in: Option<Name>,
    /// Since when the holder has had it from there, by the authority's clock.
    pub since: Option<Timestamp>,
}

/// Changes to one holder's rights that are saved, and not known to be in force. A right that is in both has been
/// granted anew, perhaps on other terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// The rights that the holder may be unable to use yet.
    pub granted: Rights,
    /// The rights that the holder may still be using.
    pub revoked: Rights,
}

/// What access to one topic is worked out from.
pub struct AccessFacts<'a> {
    ledger: &'a Ledger,
    history: &'a History,
    topic: &'a Topic,
    /// For each holder's name, what it is and its unconfirmed changes.
    unconfirmed: BTreeMap<String, (HolderKind, Unconfirmed)>,
}

impl<'a> AccessFacts<'a> {
    /// `unconfirmed` are the entries of the topic's chain that are not known to be in force.
    pub fn new(
        ledger: &'a Ledger,
        history: &'a History,
        topic: &'a Topic,
        unconfirmed: &[AuditEntry],
    ) -> Self {
        let mut changes = BTreeMap::new();
        for AuditEntry { event, .. } in unconfirmed {
            let Some(holder) = event.member() else { continue };
            let kind = match event {
                AuditEvent::GrantTeam { .. } | AuditEvent::RevokeTeam { .. } => HolderKind::Team,
                AuditEvent::LinkDownstream { .. } | AuditEvent::RemoveLink { .. } => HolderKind::Zone,
                _ => HolderKind::Member,
            };
            let (_, change) = changes.entry(holder).or_insert((kind, Unconfirmed::default()));
            change.granted = change.granted.or(granted_by(event));
            change.revoked = change.revoked.or(revoked_by(event));
        }
        Self { ledger, history, topic, unconfirmed: changes }
    }

    /// Every holder's access.
    pub fn all(&self) -> Vec<Access> {
        let mut keys: BTreeMap<&KeyId, &Name> = self.topic.publishers().collect();
        keys.extend(self.topic.readers.iter().map(|(id, reader)| (id, &reader.name)));
        let mut all = BTreeMap::new();
        for (id, name) in keys {
            let access = self.of_key(id, name);
            all.insert((access.kind, access.holder.clone()), access);
        }
        for given in &self.topic.team_grants {
            let access = self.of_team(&given.team);
            all.insert((access.kind, access.holder.clone()), access);
        }
        for (holder, (kind, change)) in &self.unconfirmed {
            if change.revoked.any() {
                all.entry((*kind, holder.clone())).or_insert_with(|| self.without_rights(holder, *kind));
            }
        }
        all.into_values().collect()
    }

    /// The access of a member or a `@team`, if it has any or may still have.
    pub fn of(&self, holder: &str) -> Option<Access> {
        let roster = self.ledger.roster();
        let access = match (holder.strip_prefix('@'), roster.id_of(holder)) {
            (Some(team), _) => self.of_team(team),
            (None, Some(id)) if self.topic.admits(&id) => self.of_key(&id, holder),
            (None, _) if self.unconfirmed.contains_key(holder) => {
                self.without_rights(holder, HolderKind::Member)
            }
            (None, _) => return None,
        };
        (access.rights.any() || access.unconfirmed.revoked.any()).then_some(access)
    }

    fn without_rights(&self, holder: &str, kind: HolderKind) -> Access {
        Access {
            topic: self.topic.name.clone(),
            holder: holder.to_owned(),
            kind,
            rights: Rights::default(),
            reads: Vec::new(),
            sources: Vec::new(),
            unconfirmed: self.unconfirmed.get(holder).map(|(_, change)| *change).unwrap_or_default(),
        }
    }

    fn of_key(&self, id: &KeyId, name: &str) -> Access {
        let topic = self.topic;
        let kind = if *id == topic.zone.key_id() {
            HolderKind::Authority
        } else if topic.link_of(id).is_some() {
            HolderKind::Zone
        } else {
            HolderKind::Member
        };
        let own = topic.own(id);
        let mut sources =
            self.sources(name, Rights { publish: own.publish, subscribe: own.reader.is_some() });
        for source in &mut sources {
            let mut conditions = topic.conditions.get(id).into_iter().flatten();
            let condition = conditions.find(|(rights, _)| rights.and(source.right).any());
            source.while_in = condition.map(|(_, team)| team.clone());
        }
        for given in topic.team_grants.iter().filter(|given| self.ledger.roster().is_in(&given.team, id)) {
            let membership = Holding::Membership { member: name.to_owned(), team: given.team.clone() };
            let joined = self.history.since(&ChainId::Roster, &membership);
            for source in self.sources(&format!("@{}", given.team), given.grant.rights) {
                let lent = AccessSource {
                    team: Some(given.team.clone()),
                    since: source.since.max(joined),
                    ..source
                };
                if !sources.contains(&lent) {
                    sources.push(lent);
                }
            }
        }
        Access {
            rights: topic.rights(id),
            reads: topic.readers.get(id).map(|reader| ReadSpan::all(topic, reader)).unwrap_or_default(),
            sources,
            ..self.without_rights(name, kind)
        }
    }

    fn of_team(&self, team: &str) -> Access {
        let mut access = self.without_rights(&format!("@{team}"), HolderKind::Team);
        for given in self.topic.team_grants.iter().filter(|given| *given.team == *team) {
            access.rights = access.rights.or(given.grant.rights);
            if given.grant.rights.subscribe {
                access.reads.push(ReadSpan::of_team(self.topic, given));
            }
        }
        access.reads.sort_by_key(|span| span.from_epoch);
        access.sources = self.sources(&access.holder, access.rights);
        access
    }

    /// A source for each of the `rights` that were granted to the holder itself.
    fn sources(&self, holder: &str, rights: Rights) -> Vec<AccessSource> {
        let source = |holding| AccessSource {
            right: if let Holding::Publishing(_) = holding { Rights::PUBLISH } else { Rights::SUBSCRIBE },
            team: None,
            while_in: None,
            since: self.history.since(&self.topic.chain(), &holding),
        };
        Holding::of_rights(holder, rights).into_iter().map(source).collect()
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::grant::{self, Grant};

    use super::*;
    use crate::fixture::{Zone, grantees, name, names, reading};

    /// The access to a topic, of whose chain a broker has the first `in_force` statements.
    fn access(zone: &Zone, topic: &str, in_force: u64) -> Vec<Access> {
        let history = zone.history();
        let topic = zone.topic(topic);
        AccessFacts::new(zone.ledger(), &history, &topic, history.entries_from(&topic.chain(), in_force))
            .all()
    }

    /// Bob's sources on `t`: the team, and the seconds after `start_s`.
    fn sources(zone: &Zone, start_s: u64) -> Vec<(Option<Name>, u64)> {
        let bob = access(zone, "t", u64::MAX).into_iter().find(|it| it.holder == "bob").unwrap();
        bob.sources.into_iter().map(|it| (it.team, it.since.unwrap().0 - start_s)).collect()
    }

    #[test]
    fn a_right_dates_from_its_grant_or_from_joining_and_new_keys_do_not_move_that() {
        let mut zone = Zone::new();
        let start_s = zone.now_s;
        zone.change(|draft| draft.add_to_team(&name("nurses"), &[]));
        zone.grant("t", "@nurses", Rights::SUBSCRIBE);
        zone.now_s += 10;
        zone.change(|draft| draft.add_to_team(&name("nurses"), &names("bob")));
        assert_eq!(sources(&zone, start_s), [(Some(name("nurses")), 10)]);

        zone.now_s += 10;
        zone.grant("t", "bob", Rights::SUBSCRIBE);
        zone.now_s += 10;
        zone.change(|draft| draft.rotate(&name("t"), &names("bob")));
        assert_eq!(sources(&zone, start_s), [(None, 20), (Some(name("nurses")), 10)]);

        zone.change(|draft| draft.remove_from_team(&name("nurses"), &names("bob")));
        zone.change(|draft| draft.revoke(&name("t"), &grantees("bob"), Rights::BOTH));
        zone.now_s += 10;
        zone.grant("t", "bob", Rights::SUBSCRIBE);
        assert_eq!(sources(&zone, start_s), [(None, 40)]);
    }

    #[test]
    fn a_revoked_reader_stays_listed_until_the_broker_has_the_revocation() {
        let mut zone = Zone::new();
        zone.grant("t", "bob", Rights::SUBSCRIBE);
        let before = zone.ledger().length(&zone.topic("t").chain());
        zone.change(|draft| draft.remove_members(&names("bob")));
        let [bob] = &access(&zone, "t", before)[..] else { panic!("bob alone is listed") };
        assert_eq!(bob.rights, Rights::default());
        assert_eq!(bob.unconfirmed.revoked, Rights::SUBSCRIBE);
        assert_eq!(access(&zone, "t", before + 1), []);
    }

    #[test]
    fn a_reader_who_was_widened_without_history_has_a_span_for_each_policy() {
        let mut zone = Zone::new().with_attribute_topic();
        for (policy, history) in [("urgent", grant::History::All), ("true", grant::History::None)] {
            zone.now_s += 10;
            let grant = Grant { policy: Some(policy.into()), history, ..reading() };
            zone.change(|draft| draft.grant(&name("records"), &grantees("bob"), &grant));
        }
        let reads = access(&zone, "records", u64::MAX).remove(0).reads;
        let spans: Vec<_> = reads.iter().map(|span| (span.from, span.to_string())).collect();
        assert_eq!(
            spans,
            [(None, "what meets urgent".into()), (Some(Timestamp(zone.now_s)), "everything".into())]
        );
    }
}
