//! Granting and revoking rights on a topic.

use std::{collections::BTreeMap, fmt, str::FromStr};

use veilbus_envelope::{
    AdminRemedy, Error, Name, Result, error,
    grant::{Grant, History, Rights, TeamGrant},
    grantable::both_roles,
    ledger::Ledger,
    lock::LockKind,
    policy::Policy,
    signature::KeyId,
    statement::TopicStep,
    topic::Topic,
};

use super::{
    Draft, Plan,
    fields::granted_fields,
    links::check_own,
    plan::{Approved, Reading, revoke_first},
};
use crate::Warning;

/// Whoever a grant is for, written as `bob` or `@nurses`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grantee {
    /// One member.
    Member(Name),
    /// Whoever is in the team, now or later.
    Team(Name),
}

impl FromStr for Grantee {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix('@') {
            Some(team) => team.parse().map(Self::Team),
            None => text.parse().map(Self::Member),
        }
    }
}

impl fmt::Display for Grantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(name) => name.fmt(f),
            Self::Team(name) => write!(f, "@{name}"),
        }
    }
}

/// What a new reader may read. Unless something is set, that is all that the topic retains.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub(crate) history: History,
    pub(crate) policy: Option<String>,
    /// `None` is every field.
    pub(crate) fields: Option<Vec<String>>,
}

impl Terms {
    /// The whole history, and every message or field.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the reader gets what was published before.
    #[must_use]
    pub fn history(self, history: History) -> Self {
        Self { history, ..self }
    }

    /// On an attribute topic: limits the reader to the messages that meet this condition. `true` is all of them.
    #[must_use]
    pub fn policy(self, policy: impl Into<String>) -> Self {
        Self { policy: Some(policy.into()), ..self }
    }

    /// On an aggregate topic: limits the reader to the totals of these fields. An empty list is refused.
    #[must_use]
    pub fn fields(self, fields: &[&str]) -> Self {
        Self { fields: Some(fields.iter().map(|field| field.to_string()).collect()), ..self }
    }

    /// The text that a grant keeps as its policy. Each lock reads it in its own way, so the terms must suit the topic.
    pub(crate) fn stored_policy(&self, ledger: &Ledger, name: &Name) -> Result<Option<String>> {
        if self.fields.as_ref().is_some_and(Vec::is_empty) {
            return Err(error!(Invalid, "the list of fields is empty; leave it out to grant them all"));
        }
        if self.policy.is_some() && self.fields.is_some() {
            return Err(error!(Invalid, "a grant has a policy or fields, and not both"));
        }
        if let Some(topic) = ledger.topic(name) {
            let is_aggregate = topic.has_lock(LockKind::Aggregate);
            if is_aggregate && self.policy.is_some() {
                return Err(error!(Invalid, "{name} has no attributes, so a grant on it takes no policy")
                    .with_remedy(AdminRemedy::LimitByFields.into()));
            }
            if !is_aggregate && self.fields.is_some() {
                return Err(error!(Invalid, "{name} has no fields")
                    .with_remedy(AdminRemedy::FieldsNeedAggregateTopic.into()));
            }
        }
        Ok(match &self.fields {
            Some(fields) => Some(fields.join(",")),
            None => self.policy.clone(),
        })
    }
}

/// Reads `publish`, `subscribe`, or both with a comma or a plus between them.
pub fn parse_rights(text: &str) -> Result<Rights> {
    let mut rights = Rights::default();
    for word in text.split([',', '+']) {
        match &*word.trim().to_lowercase() {
            "publish" | "pub" => rights.publish = true,
            "subscribe" | "sub" => rights.subscribe = true,
            _ => {
                return Err(error!(
                    Invalid,
                    "{word:?} is not a right: write `publish`, `subscribe` or `publish,subscribe`"
                ));
            }
        }
    }
    Ok(rights)
}

/// The members' names, and the teams', each team once.
fn sort(grantees: &[Grantee]) -> (Vec<Name>, Vec<Name>) {
    let mut members = Vec::new();
    let mut teams = Vec::new();
    for grantee in grantees {
        match grantee {
            Grantee::Member(name) => members.push(name.clone()),
            Grantee::Team(name) if !teams.contains(name) => teams.push(name.clone()),
            Grantee::Team(_) => {}
        }
    }
    (members, teams)
}

impl Draft<'_> {
    /// Adds rights to those that the members and teams have. It never takes any away.
    pub fn grant(&mut self, name: &Name, grantees: &[Grantee], grant: &Grant) -> Result<()> {
        let topic = self.topic(name)?;
        let (members, teams) = sort(grantees);
        let mut plan = Plan::default();
        let policy = self.check_grant(&topic, grant)?;
        let from_epoch = match grant.history {
            History::All if grant.rights.subscribe => self.grantable(&topic, topic.first_epoch),
            _ => topic.epoch() + 1,
        };
        for (name, member) in self.members(&members)? {
            let rights = topic.conditional(&member, |_| true).and(grant.rights);
            if rights.any() {
                plan.allow.push(TopicStep::Condition { member, rights, team: None });
            }
            if grant.rights.publish
                && !topic.own(&member).publish
                && let Some(card) = self.ledger.roster().card(&member)
            {
                plan.allow_publish(card);
            }
            if grant.rights.subscribe {
                let reading = Reading { name, member, from_epoch };
                self.allow_reading(&mut plan, &topic, &reading, grant, policy.as_ref())?;
            }
        }
        let policy = match topic.layout() {
            Some(layout) => {
                let fields = granted_fields(layout, grant)?;
                if layout.covers_all(fields) { None } else { Some(layout.names(fields).join(",")) }
            }
            None => policy.map(|policy| policy.to_string()),
        };
        let grant = Grant { policy, ..grant.clone() };
        for team in teams {
            self.allow_team(&mut plan, &topic, TeamGrant { team, grant: grant.clone(), from_epoch })?;
        }
        self.carry_out(&topic, plan)
    }

    /// Checks that the grant suits the topic, and returns its policy.
    pub(super) fn check_grant(&self, topic: &Topic, grant: &Grant) -> Result<Option<Policy>> {
        if grant.rights.publish {
            check_own(topic, "publishers")?;
        }
        if !grant.publishers.is_empty() {
            let name = &topic.name;
            if let Some(origin) = topic.path().first() {
                let remedy = AdminRemedy::ChoosePublishersUpstream {
                    topic: name.clone(),
                    origin: origin.name.clone(),
                };
                return Err(error!(
                    Invalid,
                    "{name} comes over a link, so a grant here cannot choose its publishers"
                )
                .with_remedy(remedy.into()));
            }
            if !topic.lock()?.has_publisher_keys() {
                return Err(error!(
                    Invalid,
                    "the publishers of {name} share one key, so a reader gets all or none"
                )
                .with_remedy(AdminRemedy::UsePublisherKeys.into()));
            }
        }
        self.members(&grant.publishers)?;
        if let Some(layout) = topic.layout() {
            if grant.rights == Rights::BOTH {
                return Err(both_roles(&topic.name, "a member"));
            }
            granted_fields(layout, grant)?;
            return Ok(None);
        }
        if grant.rights.subscribe { self.checked_policy(topic, grant.policy.as_deref()) } else { Ok(None) }
    }

    /// The publishers that a grant approves, as far as they are still members.
    pub(super) fn approved(&self, grant: &Grant) -> Vec<Approved> {
        if grant.publishers.is_empty() {
            return vec![None];
        }
        let mut approved = Vec::new();
        for name in &grant.publishers {
            if let Some(id) = self.ledger.roster().id_of(name) {
                approved.push(Some((name.clone(), id)));
            }
        }
        approved
    }

    fn allow_reading(
        &self,
        plan: &mut Plan,
        topic: &Topic,
        reading: &Reading,
        grant: &Grant,
        policy: Option<&Policy>,
    ) -> Result<()> {
        let &Reading { name, member, from_epoch } = reading;
        let own = topic.own(&member).reader;
        let covers =
            |publisher: Option<&KeyId>| own.as_ref().is_some_and(|own| own.covers(publisher, from_epoch));
        if !grant.publishers.is_empty() && covers(None) {
            return Err(error!(
                Invalid,
                "{name} may read every publisher of {}, and a grant takes nothing away", topic.name
            )
            .with_remedy(revoke_first(topic, name)));
        }
        if grant.history == History::None && topic.readers.contains_key(&member) {
            self.warn(Warning::KeepsHistory { member: name.clone() });
        }
        if let Some(layout) = topic.layout() {
            return self.add_fields(plan, topic, layout, reading, grant);
        }
        if let Some(policy) = policy {
            return self.add_policy(plan, topic, reading, policy);
        }
        for publisher in self.approved(grant) {
            if !covers(publisher.as_ref().map(|(_, id)| id)) {
                plan.allow_subscribe(topic, name, member, publisher, from_epoch);
            }
        }
        Ok(())
    }

    /// Makes the authority a reader of the topic's whole history. It then reads re-encrypted capsules
    /// like anyone else, so no capsule from outside ever meets the topic's own secret key.
    pub fn grant_self(&mut self, name: &Name) -> Result<()> {
        let topic = self.topic(name)?;
        let mut plan = Plan::default();
        if !topic.readers.contains_key(&topic.zone.key_id()) {
            let name = self.identity.name();
            let from_epoch = self.grantable(&topic, topic.first_epoch);
            match self.checked_policy(&topic, topic.schema().map(|_| "true"))? {
                Some(all) => plan.allow_policy(&topic, name, topic.zone.key_id(), &all, from_epoch),
                None => plan.allow_subscribe(&topic, name, topic.zone.key_id(), None, from_epoch),
            }
        }
        self.carry_out(&topic, plan)
    }

    /// Takes rights away. It refuses to take from a member what a team would still lend it.
    pub fn revoke(&mut self, name: &Name, grantees: &[Grantee], rights: Rights) -> Result<()> {
        let topic = self.topic(name)?;
        let (members, teams) = sort(grantees);
        let mut plan = Plan::default();
        let mut remaining = topic.team_grants.clone();
        let mut losses = BTreeMap::<KeyId, Rights>::new();
        for team in teams {
            let mut lost = Rights::default();
            for given in remaining.iter_mut().filter(|given| given.team == team) {
                lost = lost.or(given.grant.rights.and(rights));
                given.grant.rights = given.grant.rights.without(rights);
            }
            for member in self.team(&team)? {
                losses.entry(*member).and_modify(|loss| *loss = loss.or(lost)).or_insert(lost);
            }
            if lost.any() {
                plan.revoke.push(TopicStep::RevokeTeam(team, lost));
            }
        }
        for (member_name, member) in self.members(&members)? {
            let lends = |given: &&TeamGrant| given.grant.rights.and(rights).any();
            if let Some(TeamGrant { team, .. }) = self.lent_to(member, &remaining).find(lends) {
                return Err(error!(
                    Invalid,
                    "{member_name} has this right through the team @{team}; nothing was revoked"
                )
                .with_hint(format!("first run `veilbus team remove {team} {member_name}`")));
            }
            losses.remove(&member);
            plan.revoke(&topic, member, rights);
        }
        for (member, lost) in losses {
            self.take_back(&mut plan, &topic, member, lost, &remaining)?;
        }
        self.carry_out(&topic, plan)
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::ErrorKind;

    use super::*;
    use crate::fixture::{Zone, grantees, name, reading};

    #[test]
    fn a_grant_with_history_starts_no_epoch_and_its_repeat_signs_nothing() {
        let mut zone = Zone::new();
        zone.change(|draft| draft.rotate(&name("t"), &[]));
        assert_eq!(zone.grant("t", "bob", Rights::BOTH).entries.len(), 1);
        assert_eq!(zone.topic("t").epoch(), 2);
        assert_eq!(zone.first_epoch("t", "bob"), Some(1));
        assert!(zone.grant("t", "bob", Rights::BOTH).entries.is_empty());
    }

    #[test]
    fn a_grant_without_history_starts_an_epoch_and_takes_no_history_away() {
        let mut zone = Zone::new();
        zone.grant("t", "bob", Rights::SUBSCRIBE);
        let grant = Grant { history: History::None, ..reading() };
        let granted = zone.change(|draft| draft.grant(&name("t"), &grantees("bob,carol"), &grant));
        assert_eq!(zone.topic("t").epoch(), 2);
        assert_eq!(zone.first_epoch("t", "bob"), Some(1));
        assert_eq!(zone.first_epoch("t", "carol"), Some(2));
        assert_eq!(granted.warnings, [Warning::KeepsHistory { member: name("bob") }]);
    }

    #[test]
    fn a_revocation_takes_only_the_named_right_and_starts_one_epoch() {
        let mut zone = Zone::new();
        zone.grant("t", "bob,carol", Rights::BOTH);
        zone.change(|draft| draft.revoke(&name("t"), &grantees("bob,carol"), Rights::SUBSCRIBE));
        assert_eq!(zone.rights("t", "bob"), Rights::PUBLISH);
        assert_eq!(zone.topic("t").epoch(), 2);
        let repeat = zone.change(|draft| draft.revoke(&name("t"), &grantees("bob"), Rights::SUBSCRIBE));
        assert!(repeat.entries.is_empty());
    }

    #[test]
    fn one_unknown_name_grants_nothing_to_the_others() {
        let mut zone = Zone::new();
        let refusal = zone.refusal(|draft| draft.grant(&name("t"), &grantees("bob,nobody"), &reading()));
        assert_eq!(refusal.kind(), ErrorKind::Invalid);
        assert!(!zone.rights("t", "bob").any());
    }

    #[test]
    fn publishers_can_be_chosen_only_where_each_has_a_key() {
        let mut zone = Zone::new();
        let grant = Grant { publishers: vec![name("alice")], ..reading() };
        let refusal = zone.refusal(|draft| draft.grant(&name("t"), &grantees("bob"), &grant));
        assert_eq!(refusal.remedy(), Some(&AdminRemedy::UsePublisherKeys.into()));
    }

    #[test]
    fn nobody_both_publishes_readings_and_sees_their_totals() {
        let mut zone = Zone::new().with_aggregate_topic();
        zone.grant("load", "bob", Rights::PUBLISH);
        zone.refusal(|draft| draft.grant(&name("load"), &grantees("bob"), &reading()));

        zone.change(|draft| draft.revoke(&name("load"), &grantees("bob"), Rights::BOTH));
        let refusal = zone.refusal(|draft| draft.grant(&name("load"), &grantees("bob"), &reading()));
        assert_eq!(refusal.remedy(), Some(&AdminRemedy::GrantWithoutHistory.into()));
    }

    #[test]
    fn terms_must_suit_the_lock() {
        let zone = Zone::new().with_aggregate_topic();
        let fields = Terms::new().fields(&["packets", "drops"]);
        assert_eq!(fields.stored_policy(zone.ledger(), &name("load")), Ok(Some("packets,drops".into())));
        assert!(fields.stored_policy(zone.ledger(), &name("t")).is_err());
        assert!(Terms::new().fields(&[]).stored_policy(zone.ledger(), &name("load")).is_err());
        assert!(Terms::new().policy("packets").stored_policy(zone.ledger(), &name("load")).is_err());
    }
}
