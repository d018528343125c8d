//! The audit, newest first.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use veilbus_authority::{AuditEntry, Overview};

use super::list::{Page, Query};

/// Each filter that is not empty must hold. Names are compared whole, in any letter case.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    member: String,
    topic: String,
    action: String,
    /// The first second since 1970 that is wanted, and the first that is not.
    from_s: Option<i64>,
    until_s: Option<i64>,
    is_unconfirmed: bool,
    #[serde(flatten)]
    query: Query,
}

#[derive(Serialize)]
pub struct Audit<'a> {
    #[serde(flatten)]
    page: Page<Row<'a>>,
    /// The actions that the whole audit has.
    actions: BTreeSet<&'static str>,
    /// A name in the filters that no entry has, so that a slip does not pass for a clean record.
    unknown: Option<&'a str>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    entry: &'a AuditEntry,
    is_unconfirmed: bool,
}

pub fn list<'a>(overview: &'a Overview, wanted: &'a Wanted) -> Audit<'a> {
    let Wanted { action, from_s, until_s, query, .. } = wanted;
    let member = wanted.member.trim();
    let topic = wanted.topic.trim();
    // A team is also found without its `@`.
    let is_meant = |name: String| {
        [&*name, name.trim_start_matches('@')].iter().any(|it| it.eq_ignore_ascii_case(member))
    };
    let has_member = |entry: &&AuditEntry| member.is_empty() || entry.event.member().is_some_and(is_meant);
    let has_topic = |entry: &&AuditEntry| {
        topic.is_empty() || entry.topic.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(topic))
    };
    let unconfirmed: HashSet<_> = overview.unconfirmed().map(|it| (&it.hash, it.event.revokes())).collect();
    let is_unconfirmed = |entry: &AuditEntry| unconfirmed.contains(&(&entry.hash, entry.event.revokes()));

    let mut entries = overview.audit();
    let actions = entries.iter().map(|entry| entry.event.action()).collect();
    let unknown_member = (!entries.iter().any(has_member)).then_some(member);
    let unknown_topic = (!entries.iter().any(has_topic)).then_some(topic);
    entries.retain(|entry| {
        let time_s = entry.time.0.cast_signed();
        has_topic(entry)
            && (action.is_empty() || entry.event.action() == action)
            && from_s.is_none_or(|from_s| time_s >= from_s)
            && until_s.is_none_or(|until_s| time_s < until_s)
            && (!wanted.is_unconfirmed || is_unconfirmed(entry))
            && has_member(entry)
    });
    query.retain(&mut entries, |AuditEntry { event, topic, hash, .. }| {
        let member = event.member().unwrap_or_default();
        format!(
            "{} {member} {} {} {hash}",
            event.action(),
            topic.as_deref().unwrap_or_default(),
            event.detail()
        )
    });
    entries.reverse();
    let page = query.page(entries).map(|entry| Row { entry, is_unconfirmed: is_unconfirmed(entry) });
    Audit { page, actions, unknown: unknown_member.or(unknown_topic) }
}
