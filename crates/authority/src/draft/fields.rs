//! Grants on an aggregate topic.

use veilbus_envelope::{
    AdminRemedy, Name, Result,
    aggregate::{ALL_FIELDS, FieldSet, Layout},
    error,
    grant::Grant,
    grantable::both_roles,
    signature::KeyId,
    statement::TopicStep,
    topic::Topic,
};

use super::{
    Draft, Plan,
    plan::{Reading, revoke_first},
};
use crate::Warning;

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
}

impl Draft<'_> {
    /// Adds the grant's fields to those that the member has in its own right.
    pub(super) fn add_fields(
        &self,
        plan: &mut Plan,
        topic: &Topic,
        layout: &Layout,
        reading: &Reading,
        grant: &Grant,
    ) -> Result<()> {
        let &Reading { name, member, from_epoch } = reading;
        let fields = granted_fields(layout, grant)?;
        let held = topic.own(&member).reader.map_or(0, |reader| reader.fields_in(from_epoch));
        let adds_any = !layout.names(fields & !held).is_empty();
        let others = layout.names(held & !fields);
        if !others.is_empty() {
            if !adds_any {
                let others = others.join(", ");
                return Err(error!(Invalid, "{name} may also read {others}, and a grant takes nothing away")
                    .with_remedy(revoke_first(topic, name)));
            }
            let fields = others.into_iter().map(str::to_owned).collect();
            self.warn(Warning::KeepsFields { member: name.clone(), fields });
        }
        if adds_any {
            plan.allow_fields(topic, name, member, fields, from_epoch);
        }
        Ok(())
    }

    /// A publisher that sees a total can take its own readings out of it, or send one that gives the key away.
    pub(super) fn check_roles_apart(&self, name: &Name) -> Result<()> {
        let topic = self.topic(name)?;
        match topic.layout().and_then(|_| topic.reading_publisher()) {
            None => Ok(()),
            Some((member, true)) => Err(both_roles(name, member)),
            Some((member, false)) => {
                Err(error!(Invalid, "{member} has published to {name}, and so may not read its history")
                    .with_remedy(AdminRemedy::GrantWithoutHistory.into()))
            }
        }
    }
}
