//! What can be granted on a topic, and so what a member may ask for. The broker and the authority judge alike.

use crate::{
    AdminRemedy, Error, Name, Result, error,
    grant::Rights,
    ledger::Ledger,
    lock::LockKind,
    policy::Policy,
    request::GrantRequest,
    signature::KeyId,
    topic::{Source, Topic},
};

impl GrantRequest {
    /// Refuses a request that no approval could grant as the zone stands.
    ///
    /// The sender may have no grant on the topic, so the error names no zone, and no attribute or value but its own.
    pub fn check_grantable(&self, ledger: &Ledger, sender: &KeyId) -> Result<()> {
        let name = &self.topic;
        let Some(topic) = ledger.topic(name) else {
            return Err(error!(Invalid, "there is no topic {name}")
                .with_hint("check the name, or ask again once the authority has created the topic"));
        };
        if self.rights.publish && topic.source() == Source::Link {
            return Err(error!(
                Invalid,
                "{name} comes over a link, so nobody in this zone can publish to it"
            )
            .with_hint("ask only to subscribe"));
        }
        if topic.has_lock(LockKind::Aggregate) && self.rights.or(topic.rights(sender)) == Rights::BOTH {
            return Err(both_roles(name, "a member"));
        }
        let Some(text) = &self.policy else { return Ok(()) };
        match topic.grantable_policy(text) {
            Ok(_) => Ok(()),
            // The hint of a mistake in a policy would list the topic's attributes, or their values.
            Err(cause) => Err(cause.with_hint("ask without a policy, and say in the note what you want")),
        }
    }
}

impl Topic {
    /// Reads the policy of a grant. It must suit the topic's attributes and fit a key, and some message must meet it.
    pub fn grantable_policy(&self, text: &str) -> Result<Policy> {
        let Some(schema) = self.schema() else {
            return Err(error!(Invalid, "{} has no attributes, so a grant on it takes no policy", self.name)
                .with_remedy(AdminRemedy::PolicyNeedsAttributeTopic.into()));
        };
        let policy = Policy::parse(schema, text)?;
        let program = policy.program()?;
        if program.steps() == 0 && !program.allows(0) {
            return Err(error!(Invalid, "no message can meet the policy `{policy}`").with_hint(
                "an attribute has one value in each message, so join its alternatives with `or`",
            ));
        }
        Ok(policy)
    }
}

impl Ledger {
    /// The rights on the topic that were taken from a member, or from an earlier card of its name, and that it lacks.
    pub fn revoked_from(&self, topic: &Topic, member: &KeyId) -> Rights {
        let roster = self.roster();
        let mut taken = Rights::default();
        for (id, revoked) in &topic.revoked {
            if roster.name_of(id) == roster.name_of(member) {
                taken = taken.or(*revoked);
            }
        }
        taken.without(topic.rights(member))
    }
}

/// The refusal to let `who` both publish readings and see their totals.
pub fn both_roles(topic: &Name, who: &str) -> Error {
    error!(Invalid, "{who} may not both publish to the aggregate topic {topic} and subscribe to it").with_hint(
        "a member that did could work out the others' readings; revoke one right first, or use another member",
    )
}
