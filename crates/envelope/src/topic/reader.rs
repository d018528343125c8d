//! What one reader of a topic has been granted.

use std::collections::BTreeMap;

use crate::{
    Name,
    aggregate::{ALL_FIELDS, FieldSet},
    policy::Policy,
    signature::KeyId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reader {
    pub name: Name,
    /// The index of the statement that made this member a reader, or gave it its newest policy. Another
    /// serial means other keys.
    pub serial: u64,
    /// From which epoch it may read each publisher, or with `None` all of them.
    pub approvals: BTreeMap<Option<(Name, KeyId)>, u64>,
    /// On an attribute topic, its policies, each with the epoch from which it holds.
    pub policies: Vec<(Policy, u64)>,
    /// On an aggregate topic: the fields that it gains from each epoch on.
    pub fields: BTreeMap<u64, FieldSet>,
}

impl Reader {
    /// The first epoch of which it may read anything.
    pub fn first_epoch(&self) -> u64 {
        self.approvals.values().copied().min().unwrap_or(u64::MAX)
    }

    /// Whether it has a key for that publisher in that epoch, or with `None` for every publisher.
    pub fn covers(&self, publisher: Option<&KeyId>, epoch: u64) -> bool {
        self.approvals.iter().any(|(approved, from)| {
            *from <= epoch && approved.as_ref().is_none_or(|(_, id)| Some(id) == publisher)
        })
    }

    /// Whether it may read a message. Those of an attribute topic have attributes, and no others do.
    pub fn may_read(&self, publisher: &KeyId, epoch: u64, attributes: Option<u64>) -> bool {
        let is_met = |attributes| self.policies_of(epoch).any(|policy| policy.allows(attributes));
        self.covers(Some(publisher), epoch) && attributes.map_or(self.policies.is_empty(), is_met)
    }

    /// Whether it may read every message from that epoch on.
    pub fn may_read_all(&self, epoch: u64) -> bool {
        self.covers(None, epoch) && (self.policies.is_empty() || self.policies_of(epoch).any(Policy::is_true))
    }

    /// All its policies of an epoch, as one.
    pub fn policy(&self, epoch: u64) -> Policy {
        Policy::any(self.policies_of(epoch))
    }

    /// The fields that it may read in an epoch; all of them on a topic that has none.
    pub fn fields_in(&self, epoch: u64) -> FieldSet {
        let none = if self.fields.is_empty() { ALL_FIELDS } else { 0 };
        self.fields.range(..=epoch).fold(none, |all, (_, fields)| all | fields)
    }

    pub(crate) fn approve(&mut self, publisher: Option<(Name, KeyId)>, from_epoch: u64) {
        let from = self.approvals.entry(publisher).or_insert(from_epoch);
        *from = from_epoch.min(*from);
    }

    fn policies_of(&self, epoch: u64) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(move |(_, from)| *from <= epoch).map(|(policy, _)| policy)
    }
}
