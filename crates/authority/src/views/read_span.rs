//! What a reader may read of each stretch of a topic's history.

use std::fmt;

use serde::Serialize;
use veilbus_envelope::{
    Name,
    grant::TeamGrant,
    policy::Policy,
    topic::{Reader, Topic},
};

use crate::{Timestamp, text::names};

/// What a reader may read of the messages from one epoch on, up to the next span. `Display` gives the limits in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReadSpan {
    /// The span's first epoch.
    pub from_epoch: u64,
    /// When that epoch started, or `None` if it is the topic's first.
    pub from: Option<Timestamp>,
    /// The publishers that may be read, or `None` for all of them.
    pub publishers: Option<Vec<Name>>,
    /// On an attribute topic: the condition that a message must meet.
    pub policy: Option<String>,
    /// On an aggregate topic: the fields that may be read, or `None` for all of them.
    pub fields: Option<Vec<String>>,
}

impl ReadSpan {
    /// A reader's spans, oldest first.
    pub(super) fn all(topic: &Topic, reader: &Reader) -> Vec<Self> {
        let mut spans: Vec<_> =
            reader.widenings().into_iter().map(|epoch| Self::in_epoch(topic, reader, epoch)).collect();
        spans.dedup_by(|later, earlier| {
            later.publishers == earlier.publishers
                && later.policy == earlier.policy
                && later.fields == earlier.fields
        });
        spans
    }

    pub(super) fn in_epoch(topic: &Topic, reader: &Reader, epoch: u64) -> Self {
        let approvals = reader.approvals.iter().filter(|(_, from)| **from <= epoch);
        let held = reader.fields_in(epoch);
        let limiting = topic.layout().filter(|layout| !layout.covers_all(held));
        Self {
            // An approval of every publisher is `None`, which makes the whole list `None`.
            publishers: approvals.map(|(approved, _)| Some(approved.as_ref()?.0.clone())).collect(),
            policy: topic.schema().map(|_| policy(reader, epoch).to_string()),
            fields: limiting.map(|layout| layout.names(held).into_iter().map(str::to_owned).collect()),
            ..Self::unlimited(topic, epoch)
        }
    }

    /// What one grant lends to the readers of a team.
    pub(super) fn of_team(topic: &Topic, TeamGrant { grant, from_epoch, .. }: &TeamGrant) -> Self {
        let mut span = Self::unlimited(topic, *from_epoch);
        if !grant.publishers.is_empty() {
            span.publishers = Some(grant.publishers.clone());
        }
        // On an aggregate topic, a grant keeps its fields where another keeps its policy.
        match (topic.layout(), &grant.policy) {
            (Some(_), Some(fields)) => span.fields = Some(fields.split(',').map(str::to_owned).collect()),
            (_, policy) => span.policy = policy.clone(),
        }
        span
    }

    fn unlimited(topic: &Topic, from_epoch: u64) -> Self {
        let from = topic.started_s(from_epoch).filter(|_| from_epoch > topic.first_epoch).map(Timestamp);
        Self { from_epoch, from, publishers: None, policy: None, fields: None }
    }
}

/// The reader's policies of an epoch as one, without those that add nothing to another.
fn policy(reader: &Reader, epoch: u64) -> Policy {
    let mut widest: Vec<&Policy> = Vec::new();
    for (policy, _) in reader.policies.iter().filter(|(_, from)| *from <= epoch) {
        if !widest.iter().any(|other| policy.implies(other)) {
            widest.retain(|other| !other.implies(policy));
            widest.push(policy);
        }
    }
    Policy::any(widest)
}

impl fmt::Display for ReadSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { policy: Some(policy), .. } if policy != "true" => write!(f, "what meets {policy}"),
            Self { fields: Some(fields), .. } => write!(f, "only {}", names(fields)),
            Self { publishers: Some(publishers), .. } => write!(f, "only from {}", names(publishers)),
            _ => f.write_str("everything"),
        }
    }
}
