//! What one reader of a topic has been granted.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Name,
    aggregate::{ALL_FIELDS, FieldSet},
    policy::Policy,
    signature::KeyId,
};

/// A member or a linked zone that may read a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reader {
    pub name: Name,
    /// The index of the statement that made this member a reader, or gave it its newest policy. Another
    /// serial means other keys.
    pub serial: u64,
    /// The epoch from which the reader may read each publisher, or with `None` all of them.
    pub approvals: BTreeMap<Option<(Name, KeyId)>, u64>,
    /// On an attribute topic, the reader's policies, each with the epoch from which it holds.
    pub policies: Vec<(Policy, u64)>,
    /// On an aggregate topic, the fields that the reader gains from each epoch on.
    pub fields: BTreeMap<u64, FieldSet>,
}

impl Reader {
    /// The first epoch of which the reader may read anything.
    pub fn first_epoch(&self) -> u64 {
        self.approvals.values().copied().min().unwrap_or(u64::MAX)
    }

    /// Whether the reader has a key for that publisher in that epoch, or with `None` for every publisher.
    pub fn covers(&self, publisher: Option<&KeyId>, epoch: u64) -> bool {
        self.approvals.iter().any(|(approved, from)| {
            *from <= epoch && approved.as_ref().is_none_or(|(_, id)| Some(id) == publisher)
        })
    }

    /// Whether the reader may read a message. Messages of an attribute topic have attributes, and no others do.
    pub fn may_read(&self, publisher: &KeyId, epoch: u64, attributes: Option<u64>) -> bool {
        if !self.covers(Some(publisher), epoch) {
            return false;
        }
        match attributes {
            Some(attributes) => self.policies_of(epoch).any(|policy| policy.allows(attributes)),
            None => self.policies.is_empty(),
        }
    }

    /// Whether the reader may read every message from that epoch on.
    pub fn may_read_all(&self, epoch: u64) -> bool {
        self.covers(None, epoch) && (self.policies.is_empty() || self.policies_of(epoch).any(Policy::is_true))
    }

    /// All the reader's policies of an epoch, as one.
    pub fn policy(&self, epoch: u64) -> Policy {
        Policy::any(self.policies_of(epoch))
    }

    /// The fields that the reader may read in an epoch; all of them on a topic that has none.
    pub fn fields_in(&self, epoch: u64) -> FieldSet {
        if self.fields.is_empty() {
            return ALL_FIELDS;
        }
        let mut all = 0;
        for (_, gained) in self.fields.range(..=epoch) {
            all |= gained;
        }
        all
    }

    /// The epochs from which the reader may read more than in the one before.
    pub fn widenings(&self) -> BTreeSet<u64> {
        let policies = self.policies.iter().map(|(_, from)| from);
        self.approvals.values().chain(policies).chain(self.fields.keys()).copied().collect()
    }

    /// Whether this reader may read all that `other` may.
    pub fn includes(&self, other: &Self) -> bool {
        other.widenings().into_iter().all(|epoch| {
            let mut approvals = other.approvals.iter().filter(|(_, from)| **from <= epoch);
            approvals.all(|(approved, _)| self.covers(approved.as_ref().map(|(_, id)| id), epoch))
                && (other.policies.is_empty() || other.policy(epoch).implies(&self.policy(epoch)))
                && other.fields_in(epoch) & !self.fields_in(epoch) == 0
        })
    }

    pub(crate) fn approve(&mut self, publisher: Option<(Name, KeyId)>, from_epoch: u64) {
        let from = self.approvals.entry(publisher).or_insert(from_epoch);
        *from = from_epoch.min(*from);
    }

    fn policies_of(&self, epoch: u64) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(move |(_, from)| *from <= epoch).map(|(policy, _)| policy)
    }
}
