//! Which members, teams, topics and invitations have a change that is not known to be in force.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use veilbus_authority::{AuditEvent, Overview};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Changed,
    /// It is gone from the home, and may still be at work at the broker.
    Removed,
}

#[derive(Default)]
pub struct Marks {
    /// Members and `@teams`.
    pub holders: BTreeMap<String, Mark>,
    pub topics: BTreeMap<String, Mark>,
    pub invitations: BTreeSet<String>,
    /// The members who have been taken out of a `@team`, each after that team.
    pub departures: BTreeSet<(String, String)>,
}

impl Marks {
    pub fn of(overview: &Overview) -> Self {
        let mut marks = Self::default();
        for entry in overview.unconfirmed() {
            if let Some(topic) = &entry.topic {
                let mark = if overview.topic(topic).is_some() { Mark::Changed } else { Mark::Removed };
                marks.topics.insert(topic.to_string(), mark);
            }
            if let Some(holder) = entry.event.member() {
                marks.holders.entry(holder.clone()).or_insert(Mark::Changed);
                if is_removal(&entry.event) && !exists(overview, &holder) {
                    marks.holders.insert(holder, Mark::Removed);
                }
            }
            match &entry.event {
                AuditEvent::JoinTeam { team, .. } => {
                    marks.holders.entry(format!("@{team}")).or_insert(Mark::Changed);
                }
                AuditEvent::LeaveTeam { team, member } => {
                    marks.holders.entry(format!("@{team}")).or_insert(Mark::Changed);
                    marks.departures.insert((format!("@{team}"), member.clone()));
                }
                AuditEvent::Invite { invitation, .. } | AuditEvent::WithdrawInvitation(invitation) => {
                    marks.invitations.insert(invitation.clone());
                }
                _ => {}
            }
        }
        marks
    }
}

/// The names that are marked as removed.
pub fn removed(marks: &BTreeMap<String, Mark>) -> impl Iterator<Item = &str> {
    marks.iter().filter(|(_, mark)| **mark == Mark::Removed).map(|(name, _)| name.as_str())
}

fn is_removal(event: &AuditEvent) -> bool {
    matches!(event, AuditEvent::RemoveMember { .. } | AuditEvent::DeleteTeam(_))
}

fn exists(overview: &Overview, holder: &str) -> bool {
    let roster = overview.ledger.roster();
    match holder.strip_prefix('@') {
        Some(team) => roster.teams.contains_key(team),
        None => roster.id_of(holder).is_some(),
    }
}
