//! The list of who may use a topic, or of what a member or a team may use.

use serde::Deserialize;
use veilbus_authority::{Access, Overview};

use super::list::{Natural, Page, Query};

#[derive(Deserialize)]
pub struct Wanted {
    #[serde(flatten)]
    of: Subject,
    #[serde(flatten)]
    query: Query,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Subject {
    Topic(String),
    Holder(String),
}

/// Revocations that are not in force come first, so that no page of a long list hides one.
pub fn list(overview: &Overview, Wanted { of, query }: &Wanted) -> Page<Access> {
    let mut rows = match of {
        Subject::Topic(topic) => overview.access_to(topic),
        Subject::Holder(holder) => overview.access_of(&[holder]),
    };
    let name = |access: &Access| match of {
        Subject::Topic(_) => access.holder.clone(),
        Subject::Holder(_) => access.topic.to_string(),
    };
    query.retain(&mut rows, |access| {
        let teams = access.sources.iter().filter_map(|source| Some(format!(" @{}", source.team.as_ref()?)));
        name(access) + &teams.collect::<String>()
    });
    rows.sort_by_cached_key(|access| {
        (!access.unconfirmed.revoked.any(), access.kind, Natural::of(&name(access)))
    });
    query.page(rows)
}
