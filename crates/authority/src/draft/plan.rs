//! The steps of one statement about a topic's grants.

use veilbus_envelope::{
    AdminRemedy, Compression, Name, Remedy,
    grant::Rights,
    identity::Card,
    lock::Lock,
    policy::Policy,
    signature::KeyId,
    statement::TopicStep,
    topic::{Reader, Topic},
};

/// One publisher, or all.
pub type Approved = Option<(Name, KeyId)>;

/// A member who is to read a topic, and the first epoch that it gets.
pub struct Reading<'a> {
    pub name: &'a Name,
    pub member: KeyId,
    pub from_epoch: u64,
}

/// One statement about a topic: revocations, then perhaps a new epoch, then grants, then what teams lend.
#[derive(Default)]
pub struct Plan {
    pub revoke: Vec<TopicStep>,
    pub new_epoch: bool,
    /// The new epoch's lock, if it is not the one that is due anyway.
    pub lock: Option<Lock>,
    /// The new epoch's compression, if it changes.
    pub compression: Option<Compression>,
    pub allow: Vec<TopicStep>,
    pub lent: Vec<TopicStep>,
}

impl Plan {
    pub fn revoke(&mut self, topic: &Topic, member: KeyId, rights: Rights) {
        if rights.publish && topic.may_publish(&member) {
            self.revoke.push(TopicStep::RevokePublish(member));
        }
        if rights.subscribe && topic.readers.contains_key(&member) {
            self.revoke.push(TopicStep::RevokeSubscribe(member));
        }
        self.new_epoch |= !self.revoke.is_empty();
    }

    pub fn allow_publish(&mut self, card: &Card) {
        let short_key = card.verifying.short_key();
        self.allow.push(TopicStep::AllowPublish { name: card.name.clone(), member: card.id(), short_key });
    }

    pub fn allow_subscribe(
        &mut self,
        topic: &Topic,
        name: &Name,
        member: KeyId,
        publisher: Approved,
        from_epoch: u64,
    ) {
        self.new_epoch |= from_epoch > topic.epoch();
        self.allow.push(TopicStep::AllowSubscribe { name: name.clone(), member, from_epoch, publisher });
    }

    pub fn allow_policy(
        &mut self,
        topic: &Topic,
        name: &Name,
        member: KeyId,
        policy: &Policy,
        from_epoch: u64,
    ) {
        self.new_epoch |= from_epoch > topic.epoch();
        self.allow.push(TopicStep::AllowPolicy {
            name: name.clone(),
            member,
            from_epoch,
            policy: policy.to_string(),
        });
    }

    /// Grants `member` all that `reader` has, each part from the epoch that `grantable` makes of its own.
    pub fn allow_same(
        &mut self,
        topic: &Topic,
        reader: &Reader,
        member: KeyId,
        grantable: impl Fn(u64) -> u64,
    ) {
        for (policy, from_epoch) in &reader.policies {
            self.allow_policy(topic, &reader.name, member, policy, grantable(*from_epoch));
        }
        for (&from_epoch, &fields) in &reader.fields {
            self.allow_fields(topic, &reader.name, member, fields, grantable(from_epoch));
        }
        if reader.policies.is_empty() && reader.fields.is_empty() {
            for (publisher, &from_epoch) in &reader.approvals {
                self.allow_subscribe(topic, &reader.name, member, publisher.clone(), grantable(from_epoch));
            }
        }
    }
}

/// The next step when a grant is narrower than what the member has.
pub fn revoke_first(topic: &Topic, member: &Name) -> Remedy {
    AdminRemedy::RevokeFirst { topic: topic.name.clone(), member: member.clone() }.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{Zone, name};

    #[test]
    fn a_plan_revokes_only_what_is_held_and_only_then_starts_an_epoch() {
        let mut zone = Zone::new();
        zone.grant("t", "bob", Rights::SUBSCRIBE);
        let topic = zone.topic("t");
        let bob = zone.id("bob");

        let mut plan = Plan::default();
        plan.revoke(&topic, bob, Rights::PUBLISH);
        assert!(plan.revoke.is_empty() && !plan.new_epoch);

        plan.revoke(&topic, bob, Rights::BOTH);
        assert!(matches!(plan.revoke[..], [TopicStep::RevokeSubscribe(id)] if id == bob));
        assert!(plan.new_epoch);
    }

    #[test]
    fn reading_from_an_epoch_yet_to_come_starts_it() {
        let zone = Zone::new();
        let topic = zone.topic("t");
        let mut plan = Plan::default();
        plan.allow_subscribe(&topic, &name("bob"), zone.id("bob"), None, topic.epoch());
        assert!(!plan.new_epoch);
        plan.allow_subscribe(&topic, &name("carol"), zone.id("carol"), None, topic.epoch() + 1);
        assert!(plan.new_epoch);
    }
}
