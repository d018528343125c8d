//! A topic's links.

use std::{fmt, sync::Arc};

use serde::Serialize;
use veilbus_envelope::{Name, Result, ledger::Ledger, topic::Topic};

use super::link_state::{Condition, LinkReport, LinkState};

/// A link that carries a topic into this zone, or out of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The topic.
    pub topic: Name,
    /// Where the other zone is.
    pub direction: Direction,
    /// The other zone's name.
    pub zone: Name,
    /// The other zone's fingerprint.
    pub fingerprint: String,
    /// The zones from the publishers' to the link's lower end.
    pub path: Vec<String>,
    /// How many more links can follow this one.
    pub links_left: u32,
    /// Whether it carries messages.
    pub state: LinkState,
    /// All that keeps it from being active, in words, the gravest first.
    pub detail: Option<String>,
    /// Who must act on the gravest of that, such as "the authority of hq". It is `None` if the link is active, and if
    /// its state is unknown only because another broker would have to be asked.
    pub actor: Option<String>,
}

/// Where the zone at a link's other end is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// The topic comes from that zone.
    Upstream,
    /// The topic goes to that zone.
    Downstream,
}

impl LinkInfo {
    /// The topic's links that this zone has not removed. `report` is `None` if this zone's broker gave none.
    pub(crate) fn of(ledger: &Ledger, topic: &Arc<Topic>, report: Option<&LinkReport>) -> Result<Vec<Self>> {
        let mut here: Vec<_> = topic.path().iter().map(|hop| hop.name.to_string()).collect();
        here.push(ledger.zone().name().to_owned());
        let hops_left = topic.hops_left()?;
        let mut links = Vec::new();
        if let Some(upstream) = &topic.upstream
            && upstream.is_followed
        {
            let Condition { state, detail, actor } = Condition::of_upstream(ledger, topic, upstream, report);
            links.push(Self {
                topic: topic.name.clone(),
                direction: Direction::Upstream,
                zone: upstream.name().clone(),
                fingerprint: upstream.zone.to_string(),
                path: here.clone(),
                links_left: hops_left - 1,
                state,
                detail,
                actor,
            });
        }
        for (id, link) in topic.links.iter().filter(|(_, link)| link.ended.is_none()) {
            let Condition { state, detail, actor } = Condition::of_downstream(ledger, topic, link, report);
            links.push(Self {
                topic: topic.name.clone(),
                direction: Direction::Downstream,
                zone: link.name.clone(),
                fingerprint: id.to_string(),
                path: here.iter().cloned().chain([link.name.to_string()]).collect(),
                links_left: hops_left - 2,
                state,
                detail,
                actor,
            });
        }
        Ok(links)
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Upstream => "upstream",
            Self::Downstream => "downstream",
        })
    }
}
