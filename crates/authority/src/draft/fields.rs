//! Grants on an aggregate topic.

use veilbus_envelope::{
    Name, Result,
    aggregate::{ALL_FIELDS, FieldSet, Layout},
    error,
    grant::Grant,
    signature::KeyId,
    statement::TopicStep,
    topic::Topic,
};

use super::{Draft, Plan};

/// The fields that a grant to subscribe covers.
pub fn granted_fields(layout: &Layout, grant: &Grant) -> Result<FieldSet> {
    grant.policy.as_deref().map_or(Ok(ALL_FIELDS), |list| layout.select(list))
}

impl Plan {
    pub fn allow_fields(
        &mut self,
        topic: &Topic,
        name: &Name,
        member: KeyId,
        fields: FieldSet,
        from_epoch: u64,
    ) {
        if fields == ALL_FIELDS {
            return self.allow_subscribe(topic, name, member, None, from_epoch);
        }
        self.new_epoch |= from_epoch > topic.epoch();
        self.allow.push(TopicStep::AllowFields { name: name.clone(), member, from_epoch, fields });
    }

    /// Adds fields to those that the member has in its own right.
    pub fn add_fields(
        &mut self,
        (topic, layout): (&Topic, &Layout),
        name: &Name,
        member: KeyId,
        fields: FieldSet,
        from_epoch: u64,
    ) -> Result<()> {
        let held = topic.own(&member).reader.map_or(0, |reader| reader.fields_in(from_epoch));
        let (more, others) = (layout.names(fields & !held), layout.names(held & !fields).join(", "));
        if more.is_empty() && !others.is_empty() {
            return Err(error!(Invalid, "{name} may also read {others}, and a grant takes nothing away")
                .with_hint(format!("first run `veilbus revoke {} {name} --subscribe`", topic.name)));
        }
        if !others.is_empty() {
            tracing::warn!("{name} also keeps {others}; only `veilbus revoke` takes fields away");
        }
        if !more.is_empty() {
            self.allow_fields(topic, name, member, fields, from_epoch);
        }
        Ok(())
    }
}

impl Draft {
    /// A publisher that sees a total can take its own readings out of it, or send one that gives the key away.
    pub(super) fn check_roles_apart(&self, name: &Name) -> Result<()> {
        let topic = self.topic(name)?;
        match topic.layout().and_then(|_| topic.reading_publisher()) {
            None => Ok(()),
            Some((member, true)) => Err(both_roles(name, member)),
            Some((member, false)) => {
                Err(error!(Invalid, "{member} has published to {name}, and so may not read its history")
                    .with_hint("grant the reading with `--history none`"))
            }
        }
    }
}

pub fn both_roles(topic: &Name, who: &str) -> veilbus_envelope::Error {
    error!(Invalid, "{who} may not both publish to the aggregate topic {topic} and subscribe to it").with_hint(
        "a member that did could work out the others' readings; revoke one right first, or use another member",
    )
}
