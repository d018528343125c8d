//! The lists of members, teams and invitations.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use veilbus_authority::{Access, InvitationInfo, Overview};
use veilbus_envelope::{Name, ledger::Ledger, signature::KeyId};

use super::{
    list::{Natural, Page, Query},
    marks::{self, Mark, Marks},
};

/// A row names this many topics, and counts the rest.
const TOPICS_NAMED_MAX: usize = 8;

#[derive(Deserialize)]
pub struct Wanted {
    /// Leaves out those who are not in this `@team`.
    team: Option<String>,
    #[serde(flatten)]
    query: Query,
}

/// A member or a `@team`.
#[derive(Serialize)]
pub struct Holder {
    name: String,
    mark: Option<Mark>,
    /// A member's `@teams`.
    teams: Vec<String>,
    /// How many members a team has.
    size: usize,
    /// The first of its topics.
    access: Vec<Access>,
    topics: usize,
}

#[derive(Serialize)]
pub struct Details {
    mark: Option<Mark>,
    teams: Vec<String>,
    /// `None` for a team.
    fingerprint: Option<String>,
}

#[derive(Serialize)]
pub struct Invitation {
    #[serde(flatten)]
    info: InvitationInfo,
    mark: Option<Mark>,
}

pub fn members(overview: &Overview, Wanted { team, query }: &Wanted) -> Page<Holder> {
    let roster = overview.ledger.roster();
    let marks = Marks::of(overview);
    let mut members: Vec<_> = roster.members().map(|(name, id)| (&**name, Some(id))).collect();
    members.extend(
        marks::removed(&marks.holders).filter(|name| !name.starts_with('@')).map(|name| (name, None)),
    );
    if let Some(team) = team {
        let is_in = |id: &KeyId| roster.is_in(team.trim_start_matches('@'), id);
        let is_leaving = |name: &str| marks.departures.contains(&(team.clone(), name.to_owned()));
        members.retain(|(name, id)| id.is_some_and(is_in) || is_leaving(name));
    }
    for word in query.words() {
        let related = related(&overview.ledger, &word);
        members.retain(|(name, id)| {
            name.to_lowercase().contains(&word) || id.is_some_and(|id| related.contains(id))
        });
    }
    holders(overview, &marks, members.into_iter().map(|(name, _)| name.to_owned()).collect(), query)
}

/// The members of the teams and of the topics whose names have this word.
fn related<'a>(ledger: &'a Ledger, word: &str) -> HashSet<&'a KeyId> {
    let mut related = HashSet::new();
    for (team, members) in &ledger.roster().teams {
        if format!("@{team}").to_lowercase().contains(word) {
            related.extend(members);
        }
    }
    for topic in ledger.topics().filter(|topic| topic.name.to_lowercase().contains(word)) {
        related.extend(topic.readers.keys());
        related.extend(topic.publishers().map(|(id, _)| id));
    }
    related
}

pub fn teams(overview: &Overview, query: &Query) -> Page<Holder> {
    let marks = Marks::of(overview);
    let mut teams: Vec<_> = overview.ledger.roster().teams.keys().map(|team| format!("@{team}")).collect();
    teams.extend(marks::removed(&marks.holders).filter(|name| name.starts_with('@')).map(str::to_owned));
    query.retain(&mut teams, String::clone);
    holders(overview, &marks, teams, query)
}

fn holders(overview: &Overview, marks: &Marks, mut names: Vec<String>, query: &Query) -> Page<Holder> {
    names.sort_by_cached_key(|name| Natural::of(name));
    let page = query.page(names);
    let mut all = overview.access_of(&page.rows.iter().map(String::as_str).collect::<Vec<_>>());
    all.sort_by_cached_key(|access| (!access.unconfirmed.revoked.any(), Natural::of(&access.topic)));
    page.map(|name| {
        let own = || all.iter().filter(|access| access.holder == name);
        let team = name.strip_prefix('@').and_then(|team| overview.ledger.roster().teams.get(team));
        Holder {
            mark: marks.holders.get(&name).copied(),
            teams: teams_of(&overview.ledger, &name),
            size: team.map_or(0, |members| members.len()),
            access: own().take(TOPICS_NAMED_MAX).cloned().collect(),
            topics: own().count(),
            name,
        }
    })
}

fn teams_of(ledger: &Ledger, member: &str) -> Vec<String> {
    let Some(id) = ledger.roster().id_of(member) else { return Vec::new() };
    let mut teams: Vec<&Name> = ledger.roster().teams_of(&id).collect();
    teams.sort_by_cached_key(|team| Natural::of(team));
    teams.into_iter().map(|team| format!("@{team}")).collect()
}

/// A member or a `@team`, if the zone has it or its removal is not in force.
pub fn member(overview: &Overview, name: &str) -> Option<Details> {
    let roster = overview.ledger.roster();
    let mark = Marks::of(overview).holders.get(name).copied();
    let id = roster.id_of(name);
    let is_team = name.strip_prefix('@').is_some_and(|team| roster.teams.contains_key(team));
    (id.is_some() || is_team || mark == Some(Mark::Removed)).then(|| Details {
        mark,
        teams: teams_of(&overview.ledger, name),
        fingerprint: id.map(|id| id.to_string()),
    })
}

/// The open ones come first, and then those that expire last.
pub fn invitations(overview: &Overview, query: &Query) -> Page<Invitation> {
    let marks = Marks::of(overview);
    let mut rows = overview.invitations();
    query.retain(&mut rows, |it| format!("{} {} {}", it.id, it.state, it.grants.join(" ")));
    rows.reverse();
    rows.sort_by_key(|it| it.state != "open");
    let page = query.page(rows);
    page.map(|info| Invitation { mark: marks.invitations.contains(&info.id).then_some(Mark::Changed), info })
}
