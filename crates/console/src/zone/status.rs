//! What shows on every page.

use serde::Serialize;
use veilbus_authority::{AuditEntry, AuditEvent, ErrorKind, Overview, RequestState};

use super::{
    contact::Contact,
    list::Natural,
    losses::Notice,
    monitor::{Monitor, Snapshot},
    owner::Owner,
    troubles::{self, Trouble},
};
use crate::{State, admin::JobView, http::Failure};

/// The sidebar has this many topics, and the page of topics the rest.
const TOPICS_NAMED_MAX: usize = 12;
const CHANGES_NAMED_MAX: usize = 5;

#[derive(Serialize)]
pub struct Status<'a> {
    owner: &'a Owner,
    /// Whether the broker has answered both the last probe and the last look at the zone. A look can also fail for a
    /// cause in the home, such as a full disk.
    is_connected: bool,
    troubles: Vec<Trouble>,
    unconfirmed: Option<Unconfirmed<'a>>,
    jobs: Vec<JobView>,
    losses: Vec<&'a Notice>,
    /// The names and locks of the first topics.
    topics: Vec<(&'a str, &'a str)>,
    topic_count: usize,
    /// `None` while that is unknown.
    requests_waiting: Option<usize>,
}

/// The saved changes that are not known to be in force.
#[derive(Serialize)]
struct Unconfirmed<'a> {
    /// The first of them. Revocations come before the others.
    entries: Vec<&'a AuditEntry>,
    total: usize,
    has_revocation: bool,
    /// Whether the main broker lacks any of them. Otherwise they wait for a relay.
    is_push_due: bool,
    /// Why the console's last push did not put them in force.
    failure: Option<Failure>,
}

pub fn status<'a>(state: &'a State, snapshot: &'a Snapshot) -> Status<'a> {
    let State { monitor, jobs, outbox, .. } = state;
    let overview = &snapshot.overview;
    let contact = monitor.contact();
    let mut topics: Vec<_> = overview.topics.iter().map(|topic| (&*topic.name, topic.lock)).collect();
    topics.sort_by_cached_key(|(name, _)| Natural::of(name));
    topics.truncate(TOPICS_NAMED_MAX);
    let requests = overview.requests.as_ref().ok();
    Status {
        owner: &monitor.owner,
        is_connected: !matches!(contact, Contact::Away { .. })
            && overview.standing.away.as_ref().is_none_or(|cause| cause.kind() == ErrorKind::Failed),
        troubles: troubles::find(&monitor.owner, &contact, overview, outbox.as_ref().err()),
        unconfirmed: unconfirmed(monitor, overview),
        jobs: jobs.list(),
        losses: snapshot.losses.iter().filter(|loss| !monitor.losses.is_dismissed(&loss.id)).collect(),
        topics,
        topic_count: overview.topics.len(),
        requests_waiting: requests
            .map(|all| all.iter().filter(|it| it.state == RequestState::Pending).count()),
    }
}

fn unconfirmed<'a>(monitor: &Monitor, overview: &'a Overview) -> Option<Unconfirmed<'a>> {
    let mut entries: Vec<_> = overview.unconfirmed().collect();
    // An epoch that comes with another change is no news by itself.
    let is_news = |entry: &&AuditEntry| !matches!(entry.event, AuditEvent::NewEpoch(_));
    if entries.iter().any(is_news) {
        entries.retain(is_news);
    }
    entries.sort_by_key(|entry| !entry.event.revokes());
    let has_revocation = entries.first()?.event.revokes();
    let total = entries.len();
    entries.truncate(CHANGES_NAMED_MAX);
    let failure = monitor.push_failure().filter(|_| overview.standing.away.is_none());
    Some(Unconfirmed {
        entries,
        total,
        has_revocation,
        is_push_due: overview.is_push_due(),
        failure: failure.as_ref().map(Failure::from),
    })
}
