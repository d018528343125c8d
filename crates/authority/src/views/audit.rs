//! The audit: each step of each statement of a home's own zone.

use serde::{Serialize, Serializer, ser::SerializeStruct};
use veilbus_envelope::{Name, Result, error, ledger::Ledger};

use crate::{AuditEvent, Timestamp};

/// One step of one statement.
///
/// It is serialised with the [`action`](AuditEvent::action), [`member`](AuditEvent::member) and
/// [`detail`](AuditEvent::detail) of its event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When the statement was signed, by the authority's clock.
    pub time: Timestamp,
    /// The statement's chain: `zone`, `roster` or `topic/NAME`.
    pub chain: String,
    /// The statement's place in that chain.
    pub index: u64,
    /// The statement's hash, which the next statement and the signatures cover.
    pub hash: String,
    /// The topic, if the chain is a topic's.
    pub topic: Option<Name>,
    /// What the step did.
    pub event: AuditEvent,
}

/// Which entries of the audit are wanted. Unless something is set, all are.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    member: Option<String>,
    topic: Option<String>,
}

impl AuditFilter {
    /// Every entry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps only what concerns this member, `@team` or linked zone.
    #[must_use]
    pub fn member(self, member: impl Into<String>) -> Self {
        Self { member: Some(member.into()), ..self }
    }

    /// Keeps only what concerns this topic.
    #[must_use]
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    pub(super) fn parsed_topic(&self) -> Result<Option<Name>> {
        self.topic.as_deref().map(str::parse).transpose()
    }

    /// A name that the home has never known is an error, so that a slip does not pass for a clean record.
    pub(super) fn apply(&self, ledger: &Ledger, entries: &mut Vec<AuditEntry>) -> Result<()> {
        if let Some(name) = &self.member {
            entries.retain(|entry| entry.event.member() == self.member);
            if entries.is_empty() {
                return Err(error!(Invalid, "nothing that this home knows concerns {name}")
                    .with_hint("check the name"));
            }
        }
        if let Some(name) = &self.topic {
            if ledger.topic_ever(name).is_none() {
                return Err(
                    error!(Invalid, "this home has never known a topic {name}").with_hint("check the name")
                );
            }
            entries.retain(|entry| entry.topic.as_deref() == Some(name));
        }
        Ok(())
    }
}

impl Serialize for AuditEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = serializer.serialize_struct("AuditEntry", 8)?;
        entry.serialize_field("time", &self.time)?;
        entry.serialize_field("chain", &self.chain)?;
        entry.serialize_field("index", &self.index)?;
        entry.serialize_field("hash", &self.hash)?;
        entry.serialize_field("action", self.event.action())?;
        entry.serialize_field("member", &self.event.member())?;
        entry.serialize_field("topic", &self.topic)?;
        entry.serialize_field("detail", &self.event.detail())?;
        entry.end()
    }
}
