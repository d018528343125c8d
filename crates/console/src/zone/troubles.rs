//! What is wrong in the zone, and who must act.

use serde::Serialize;
use veilbus_authority::{LinkInfo, LinkState, Name, Overview, Timestamp, Warning, text::count};
use veilbus_envelope::{Error, ErrorKind};

use super::{contact::Contact, owner::Owner};

const BROKERS_OPERATOR: &str = "whoever runs the broker, or the network on the way to it";

#[derive(Serialize)]
pub struct Trouble {
    title: String,
    cause: String,
    hint: Option<String>,
    since: Option<Timestamp>,
    /// Who must act.
    actor: String,
    /// Whether something has stopped, or may leak.
    is_grave: bool,
    remedy: Option<Remedy>,
}

/// What the page can offer.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Remedy {
    Sync,
    ShowLinks,
    ShowTopic { topic: Name },
}

impl Trouble {
    fn new(title: impl Into<String>, cause: impl ToString, actor: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            cause: cause.to_string(),
            hint: None,
            since: None,
            actor: actor.into(),
            is_grave: true,
            remedy: None,
        }
    }

    fn with(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    fn mild(self) -> Self {
        Self { is_grave: false, ..self }
    }

    fn of_error(title: &str, cause: &Error, actor: &str) -> Self {
        Self { hint: cause.hint().map(str::to_owned), ..Self::new(title, cause, actor) }
    }
}

pub fn find(owner: &Owner, contact: &Contact, overview: &Overview, outbox: Option<&Error>) -> Vec<Trouble> {
    let authority =
        if owner.is_authority { "you".to_owned() } else { format!("the authority of {}", owner.zone) };
    let mut troubles = Vec::from_iter(absence(contact, overview, &authority));
    troubles.extend(outbox.map(|cause| Trouble::of_error("Nothing can be sent", cause, "you")));
    if let Some(cause) = overview.standing.outdated.first() {
        troubles.push(Trouble::of_error("The broker has statements that this home lacks", cause, &authority));
    }
    if let Contact::Up { is_disk_full: true, .. } = contact {
        let cause = "it takes no messages until it has room; reading, revoking and deleting still work";
        let actor = format!("whoever runs the broker, or {authority}, by a shorter retention");
        troubles.push(Trouble::new("The broker's disk is full", cause, actor));
    }
    if let Contact::Up { is_skewed: true, .. } = contact {
        let cause = "this machine's clock differs from the broker's, so dates and expiries may be wrong";
        let actor = "whoever runs the machine whose clock is wrong";
        troubles.push(Trouble::new("The clocks differ", cause, actor).mild());
    }
    for relay in &overview.relays_behind {
        let end =
            relay.lease_ends.map_or("it is upgraded".to_owned(), |end| format!("its lease ends at {end}"));
        troubles.push(Trouble::new(
            format!("A revocation is not in force at the relay {}", relay.name),
            format!("it may serve revoked readers until it reconnects, or {end}"),
            format!("whoever runs {}", relay.name),
        ));
    }
    if owner.is_authority && overview.standing.away.is_some() && !overview.ledger.zone().relays.is_empty() {
        let cause = "only the main broker can tell whether they have every revocation, and each serves until its lease ends";
        troubles.push(Trouble::new("The state of the relays is unknown", cause, BROKERS_OPERATOR).mild());
    }
    troubles.extend(upkeep(overview, &authority));
    if owner.is_authority {
        troubles.extend(links(overview, &authority));
    } else {
        troubles.iter_mut().for_each(|trouble| trouble.remedy = None);
    }
    troubles
}

fn absence(contact: &Contact, overview: &Overview, authority: &str) -> Option<Trouble> {
    let (cause, since) = match contact {
        Contact::Away { cause, since } => (cause, Some(*since)),
        _ => (overview.standing.away.as_ref()?, None),
    };
    let trouble = match cause.kind() {
        ErrorKind::Denied => Trouble::of_error("The broker refuses this home", cause, authority),
        ErrorKind::Tampered => Trouble::of_error("The broker cannot be trusted", cause, authority),
        ErrorKind::Unavailable => Trouble::new("No answer from the broker", cause, BROKERS_OPERATOR),
        _ => {
            let actor = "you if the cause is on this machine, and otherwise whoever runs the broker";
            Trouble::of_error("These pages cannot be kept up to date", cause, actor)
        }
    };
    Some(Trouble { since, ..trouble })
}

/// What waits for the authority, or for its key server.
fn upkeep(overview: &Overview, authority: &str) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    if overview.awaits_restore {
        let cause = "it takes no messages until a sync has signed that those after its backup are lost";
        troubles
            .push(Trouble::new("The broker was restored from a backup", cause, authority).with(Remedy::Sync));
    }
    if overview.invitees > 0 {
        let title = format!("{} waiting to be let in", count(overview.invitees as u64, "invitee"));
        let cause = "a sync lets invitees in, as does a key server";
        troubles.push(Trouble::new(title, cause, authority).with(Remedy::Sync).mild());
    }
    let warnings: Vec<_> = overview.topics.iter().filter_map(|topic| topic.warning()).collect();
    if let Some(first) = warnings.first() {
        let title = format!("Upkeep is due on {}", count(warnings.len() as u64, "topic"));
        let trouble = Trouble::new(title, first, authority);
        troubles.push(match first {
            Warning::RotationDue(topic) => trouble.with(Remedy::ShowTopic { topic: topic.clone() }).mild(),
            _ => trouble.with(Remedy::Sync),
        });
    }
    troubles
}

/// A link whose state is unknown has an actor only if this zone's broker is away, which is a trouble already.
fn links(overview: &Overview, authority: &str) -> Vec<Trouble> {
    let links = overview.topics.iter().flat_map(|topic| &topic.links);
    let broken = links.filter(|link| !matches!(link.state, LinkState::Active | LinkState::Unknown));
    let (due, others): (Vec<_>, Vec<_>) = broken.partition(|link| link.state == LinkState::RekeyDue);
    let mut troubles = Vec::new();
    if let Some(first) = due.first() {
        let title = format!("A re-key is due on {}", count(due.len() as u64, "link"));
        troubles.push(Trouble::new(title, describe(first), authority).with(Remedy::Sync));
    }
    if let Some(first) = others.first() {
        let title = format!("Trouble on {}", count(others.len() as u64, "link"));
        let actor = first.actor.as_deref().unwrap_or(authority);
        troubles.push(Trouble::new(title, describe(first), actor).with(Remedy::ShowLinks).mild());
    }
    troubles
}

fn describe(LinkInfo { topic, zone, state, detail, .. }: &LinkInfo) -> String {
    format!("the link of {topic} with {zone}: {}", detail.clone().unwrap_or_else(|| state.to_string()))
}
