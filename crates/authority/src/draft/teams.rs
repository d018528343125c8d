//! Teams. A team's grant is lent to whoever is in the team, and taken back from whoever leaves it.

use std::collections::BTreeSet;

use veilbus_envelope::{
    Name, Result,
    aggregate::ALL_FIELDS,
    error,
    grant::{Grant, History, Rights, TeamGrant},
    policy::Policy,
    signature::KeyId,
    statement::{RosterStep, TopicStep},
    topic::{Held, Topic},
};

use super::{Draft, Grantee, Plan, fields::granted_fields, unknown};

impl Draft {
    /// Makes the team if it is new.
    pub fn add_to_team(&mut self, team: &Name, members: &[Name]) -> Result<()> {
        let roster = self.ledger.roster();
        let mut joining: Vec<_> = self.members(members)?.into_values().collect();
        joining.retain(|member| !roster.is_in(team, member));
        let create = (!roster.teams.contains_key(team)).then(|| RosterStep::CreateTeam(team.clone()));
        let joins = joining.iter().map(|member| RosterStep::JoinTeam(team.clone(), *member));
        self.sign_roster(create.into_iter().chain(joins).collect())?;
        for topic in self.topics() {
            let mut plan = Plan::default();
            for given in topic.team_grants.iter().filter(|given| given.team == *team) {
                joining
                    .iter()
                    .try_for_each(|member| self.lend(&mut plan, &topic, *member, given, Rights::BOTH))?;
            }
            self.carry_out(&topic, plan)?;
        }
        Ok(())
    }

    pub fn remove_from_team(&mut self, team: &Name, members: &[Name]) -> Result<()> {
        let named: BTreeSet<_> = self.members(members)?.into_values().collect();
        let leaving = self.team(team)? & &named;
        self.sign_roster(
            leaving.iter().map(|member| RosterStep::LeaveTeam(team.clone(), *member)).collect(),
        )?;
        for topic in self.topics() {
            let given = topic.team_grants.iter().filter(|given| given.team == *team);
            let lost = given.fold(Rights::default(), |lost, given| lost.or(given.grant.rights));
            let mut plan = Plan::default();
            for member in &leaving {
                let ended = self.end_conditional(&mut plan, &topic, *member, team)?;
                self.take_back(&mut plan, &topic, *member, lost.without(ended), &topic.team_grants)?;
            }
            self.carry_out(&topic, plan)?;
        }
        Ok(())
    }

    pub fn delete_team(&mut self, team: &Name) -> Result<()> {
        let names = self.team(team)?.iter().filter_map(|member| self.ledger.roster().name_of(member));
        self.remove_from_team(team, &names.cloned().collect::<Vec<_>>())?;
        for topic in self.topics() {
            self.revoke(&topic.name, &[Grantee::Team(team.clone())], Rights::BOTH)?;
        }
        self.sign_roster(vec![RosterStep::DeleteTeam(team.clone())])
    }

    /// Notes for each right the team, if any, on which it depends.
    pub(crate) fn make_conditional(
        &mut self,
        name: &Name,
        member: KeyId,
        terms: Vec<(Rights, Option<Name>)>,
    ) -> Result<()> {
        let tied = terms.into_iter().filter(|(_, team)| team.is_some());
        let allow = tied.map(|(rights, team)| TopicStep::Condition { member, rights, team }).collect();
        self.carry_out(&*self.topic(name)?, Plan { allow, ..Plan::default() })
    }

    /// Revokes the member's own rights that depended on a team that it has left, and returns them.
    fn end_conditional(&self, plan: &mut Plan, topic: &Topic, member: KeyId, team: &Name) -> Result<Rights> {
        let own = topic.own(&member);
        let held = Rights { publish: own.publish, subscribe: own.reader.is_some() };
        let ended = topic.conditional(&member, |condition| condition == team).and(held);
        plan.revoke(topic, member, ended);
        let mut lent = self.lent_to(member, &topic.team_grants);
        lent.try_for_each(|given| self.lend(plan, topic, member, given, ended)).map(|()| ended)
    }

    pub(super) fn team(&self, name: &Name) -> Result<&BTreeSet<KeyId>> {
        self.ledger.roster().teams.get(name).ok_or_else(|| unknown("team", &format!("@{name}"), "team list"))
    }

    pub(super) fn allow_team(&self, plan: &mut Plan, topic: &Topic, new: TeamGrant) -> Result<()> {
        let (members, mut lacking) = (self.team(&new.team)?, new.grant.rights);
        for TeamGrant { grant, from_epoch, .. } in topic.team_grants.iter().filter(|old| old.team == new.team)
        {
            let is_same = (&grant.publishers, &grant.policy) == (&new.grant.publishers, &new.grant.policy);
            if grant.rights.and(new.grant.rights).subscribe
                && (!is_same || new.grant.history == History::None)
            {
                tracing::warn!(
                    "@{} keeps its earlier grant too; only `veilbus revoke` takes it away",
                    new.team
                );
            }
            let covers = Rights { publish: true, subscribe: is_same && *from_epoch <= new.from_epoch };
            lacking = lacking.without(grant.rights.and(covers));
        }
        let new = TeamGrant { grant: Grant { rights: lacking, ..new.grant }, ..new };
        members.iter().try_for_each(|member| self.lend(plan, topic, *member, &new, lacking))?;
        plan.new_epoch |= lacking.subscribe && new.from_epoch > topic.epoch();
        plan.allow.extend(lacking.any().then_some(TopicStep::AllowTeam(new)));
        Ok(())
    }

    /// Those of `grants` that are for the member's teams.
    pub(super) fn lent_to<'a>(
        &'a self,
        member: KeyId,
        grants: &'a [TeamGrant],
    ) -> impl Iterator<Item = &'a TeamGrant> {
        grants.iter().filter(move |given| self.ledger.roster().is_in(&given.team, &member))
    }

    /// Lends a member those of a team's rights that are among `rights`.
    pub(super) fn lend(
        &self,
        plan: &mut Plan,
        topic: &Topic,
        member: KeyId,
        given: &TeamGrant,
        rights: Rights,
    ) -> Result<()> {
        let Some(card) = self.ledger.roster().card(&member) else { return Ok(()) };
        let (mut loan, rights) = (Plan::default(), given.grant.rights.and(rights));
        if rights.publish {
            loan.allow_publish(card);
        }
        if rights.subscribe {
            let from_epoch = self.grantable(topic, given.from_epoch);
            match (topic.layout(), topic.schema().zip(given.grant.policy.as_ref())) {
                (Some(layout), _) => loan.allow_fields(
                    topic,
                    &card.name,
                    member,
                    granted_fields(layout, &given.grant)?,
                    from_epoch,
                ),
                (_, Some((schema, policy))) => {
                    loan.allow_policy(topic, &card.name, member, &Policy::parse(schema, policy)?, from_epoch)
                }
                _ => self.approved(&given.grant).into_iter().for_each(|publisher| {
                    loan.allow_subscribe(topic, &card.name, member, publisher, from_epoch)
                }),
            }
        }
        plan.new_epoch |= loan.new_epoch;
        plan.lent.extend(loan.allow);
        Ok(())
    }

    /// Lets a member whose keys the plan revokes read what `own` and its teams' `grants` cover.
    pub(super) fn allow_again(
        &self,
        plan: &mut Plan,
        topic: &Topic,
        member: KeyId,
        own: &Held,
        grants: &[TeamGrant],
    ) -> Result<()> {
        if let Some(reader) = &own.reader {
            plan.allow_same(topic, reader, member, |from_epoch| self.grantable(topic, from_epoch));
        }
        self.lent_to(member, grants)
            .try_for_each(|given| self.lend(plan, topic, member, given, Rights::SUBSCRIBE))
    }

    /// Revokes the `lost` rights, as far as the member has them neither itself nor by the `remaining` grants.
    pub(super) fn take_back(
        &self,
        plan: &mut Plan,
        topic: &Topic,
        member: KeyId,
        lost: Rights,
        remaining: &[TeamGrant],
    ) -> Result<()> {
        let (own, lent) = (topic.own(&member), || self.lent_to(member, remaining));
        if lost.publish && !own.publish && lent().all(|given| !given.grant.rights.publish) {
            plan.revoke(topic, member, Rights::PUBLISH);
        }
        let Some(reader) = topic.readers.get(&member).filter(|_| lost.subscribe) else { return Ok(()) };
        let first = reader.first_epoch();
        let gives_all = |TeamGrant { grant, from_epoch, .. }: &TeamGrant| {
            grant.rights.subscribe
                && grant.publishers.is_empty()
                && grant.policy.is_none()
                && *from_epoch <= first
        };
        if own
            .reader
            .as_ref()
            .is_some_and(|own| own.may_read_all(first) && own.fields_in(first) == ALL_FIELDS)
            || lent().any(gives_all)
        {
            return Ok(());
        }
        plan.revoke(topic, member, Rights::SUBSCRIBE);
        self.allow_again(plan, topic, member, &own, remaining)
    }

    /// Each epoch has one key for all of a reader's policies, its own and its teams'.
    pub(super) fn check_lent_policies(&self, name: &Name) -> Result<()> {
        let topic = self.topic(name)?;
        let readers = topic.readers.values().filter(|reader| reader.policies.len() > 1);
        for reader in readers.filter(|_| !topic.team_grants.is_empty()) {
            if reader.policies.iter().any(|(_, from_epoch)| reader.policy(*from_epoch).program().is_err()) {
                return Err(error!(
                    Invalid,
                    "the policies of {} and its teams are too large together", reader.name
                )
                .with_hint(format!("`veilbus topic info {name}` shows them; revoke one first")));
            }
        }
        Ok(())
    }
}
