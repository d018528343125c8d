//! Grants on an attribute topic.

use veilbus_envelope::{AdminRemedy, Result, error, policy::Policy, topic::Topic};

use super::{
    Draft, Plan,
    plan::{Reading, revoke_first},
};
use crate::Warning;

impl Draft<'_> {
    /// The policy of a grant to subscribe, which an attribute topic needs and no other takes.
    pub(super) fn checked_policy(&self, topic: &Topic, text: Option<&str>) -> Result<Option<Policy>> {
        let name = &topic.name;
        let policy = match (topic.schema(), text) {
            (None, None) => return Ok(None),
            (_, Some(text)) => topic.grantable_policy(text)?,
            (Some(schema), None) => {
                return Err(error!(Invalid, "a reader of {name} needs a policy")
                    .with_remedy(AdminRemedy::AddPolicy { attributes: schema.to_string() }.into()));
            }
        };
        if policy.program()?.steps() == 0 && !policy.is_true() {
            self.warn(Warning::PolicyAllowsAll { policy: policy.to_string() });
        }
        Ok(Some(policy))
    }

    /// Adds a policy to those that the member has in its own right, unless they cover it.
    pub(super) fn add_policy(
        &self,
        plan: &mut Plan,
        topic: &Topic,
        reading: &Reading,
        policy: &Policy,
    ) -> Result<()> {
        let &Reading { name, member, from_epoch } = reading;
        if let Some(reader) = topic.readers.get(&member)
            && self.grantable(topic, reader.first_epoch()) > reader.first_epoch()
        {
            let remedy = AdminRemedy::ReissueFirst { topic: topic.name.clone(), member: name.clone() };
            return Err(error!(
                Invalid,
                "another policy would replace keys of {name} that this home cannot issue"
            )
            .with_remedy(remedy.into()));
        }
        let Some(reader) = topic.own(&member).reader else {
            plan.allow_policy(topic, name, member, policy, from_epoch);
            return Ok(());
        };
        let is_repeat = |(known, from): &(Policy, u64)| {
            *from <= from_epoch && known.implies(policy) && policy.implies(known)
        };
        if reader.policies.iter().any(is_repeat) {
            return Ok(());
        }
        let held = reader.policy(from_epoch);
        if policy.implies(&held) {
            return Err(error!(
                Invalid,
                "{name} has the wider policy `{held}`, and a grant takes nothing away"
            )
            .with_remedy(revoke_first(topic, name)));
        }
        // Each epoch has one key for all the policies that hold in it.
        for epoch in reader.policies.iter().map(|(_, from)| from_epoch.max(*from)) {
            if Policy::any([&reader.policy(epoch), policy]).program().is_err() {
                let remedy = AdminRemedy::GrantOnePolicy { topic: topic.name.clone(), member: name.clone() };
                return Err(error!(
                    Invalid,
                    "the policy is too long or too large together with those that {name} has"
                )
                .with_remedy(remedy.into()));
            }
        }
        let kept = reader.policy(u64::MAX);
        if !kept.implies(policy) {
            self.warn(Warning::KeepsPolicy { member: name.clone(), policy: kept.to_string() });
        }
        plan.allow_policy(topic, name, member, policy, from_epoch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::grant::Grant;

    use super::*;
    use crate::fixture::{Zone, grantees, name, reading};

    fn grant(draft: &mut Draft, policy: Option<&str>) -> Result<()> {
        let grant = Grant { policy: policy.map(Into::into), ..reading() };
        draft.grant(&name("records"), &grantees("bob"), &grant)
    }

    #[test]
    fn a_reader_needs_a_policy_that_some_message_can_meet() {
        let mut zone = Zone::new().with_attribute_topic();
        zone.refusal(|draft| grant(draft, None));
        zone.refusal(|draft| grant(draft, Some("dept=a and dept=b")));
        let granted = zone.change(|draft| grant(draft, Some("urgent or not urgent")));
        assert!(matches!(granted.warnings[..], [Warning::PolicyAllowsAll { .. }]));
    }

    #[test]
    fn a_second_policy_adds_to_the_first_and_never_narrows_it() {
        let mut zone = Zone::new().with_attribute_topic();
        zone.change(|draft| grant(draft, Some("dept=a")));
        assert!(zone.change(|draft| grant(draft, Some("dept=a"))).entries.is_empty());

        let refusal = zone.refusal(|draft| grant(draft, Some("dept=a and urgent")));
        assert_eq!(refusal.remedy(), Some(&revoke_first(&zone.topic("records"), &name("bob"))));

        let granted = zone.change(|draft| grant(draft, Some("urgent")));
        assert!(matches!(granted.warnings[..], [Warning::KeepsPolicy { .. }]));
        assert_eq!(zone.topic("records").readers[&zone.id("bob")].policies.len(), 2);
    }
}
