//! How a link is faring, by the signed statements and the word of this zone's broker.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};
use veilbus_envelope::{
    Error, ErrorKind, Result,
    ledger::Ledger,
    link::{Link, Provenance, Upstream},
    topic::Topic,
};
use veilbus_wire::{LinkStatus, Obstacle};

use crate::outcome::{awaited, is_stalled};

/// Whether a link carries messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// It does: this zone's broker says that the two brokers have a stream of the topic now.
    Active,
    /// A zone upstream has yet to re-key its link for this zone's newest epoch.
    PendingUpstream,
    /// The zone downstream has yet to send a key for the topic's present lock.
    AwaitingKey,
    /// This zone's broker has stopped copying the topic.
    Stopped,
    /// A link on the way has been removed.
    CutOff,
    /// The broker of the zone downstream is not following the topic.
    Disconnected,
    /// A new key of the zone downstream waits for this zone's authority.
    RekeyDue,
    /// The statements show nothing wrong, and this zone's broker was not reached or cannot tell.
    Unknown,
}

/// What this zone's broker says of one topic's links.
pub(crate) struct LinkReport {
    /// Why its copy has stopped, or the last record that it refused.
    pub trouble: Option<String>,
    pub status: LinkStatus,
}

/// A link's state, all that is wrong with it, and who must act on the gravest of that.
pub(super) struct Condition {
    pub state: LinkState,
    pub detail: Option<String>,
    pub actor: Option<String>,
}

impl Condition {
    const ACTIVE: Self = Self { state: LinkState::Active, detail: None, actor: None };

    /// The condition of the link by which a topic comes.
    pub fn of_upstream(
        ledger: &Ledger,
        topic: &Arc<Topic>,
        upstream: &Upstream,
        report: Option<&LinkReport>,
    ) -> Self {
        let provenance = match unbroken(ledger, topic) {
            Ok(provenance) => provenance,
            Err(cause) => return Self::broken(ledger, &cause),
        };
        let copy = match report {
            Some(report) => Self::of_copy(ledger, &provenance, upstream, report),
            None => Self::unreported(ledger),
        };
        let Some(zone) = &provenance.pending_at else { return copy };
        let actor = authority(zone);
        copy.and(Self::new(LinkState::PendingUpstream, format!("{actor} has yet to re-key"), actor))
    }

    /// The condition of a link by which a topic goes to another zone.
    pub fn of_downstream(
        ledger: &Ledger,
        topic: &Arc<Topic>,
        link: &Link,
        report: Option<&LinkReport>,
    ) -> Self {
        if let Err(cause) = unbroken(ledger, topic) {
            return Self::broken(ledger, &cause);
        }
        let zone = &link.name;
        let fingerprint = link.key.zone_id().to_string();
        let seen =
            report.and_then(|report| report.status.downstream.iter().find(|it| it.zone == fingerprint));
        let is_keyed = topic.first_unkeyed_epoch(link).is_none();
        // The broker gives no stream to a link that has no key, so that alone says nothing of the other broker.
        let stream = match seen {
            _ if !is_keyed => Self::ACTIVE,
            Some(seen) => Self::of_stream(zone, seen.is_attached),
            None => Self::unreported(ledger),
        };
        if seen.is_some_and(|seen| seen.is_rekey_due) {
            let actor = authority(ledger.zone().name());
            let stake = if is_keyed { "a new key" } else { "the key that messages wait for" };
            let detail =
                format!("{zone} has sent {stake}: {actor} must run `veilbus sync` or its key server");
            stream.and(Self::new(LinkState::RekeyDue, detail, actor))
        } else if is_stalled(topic, link) {
            Self::new(LinkState::AwaitingKey, awaited(zone), authority(zone))
        } else if !is_keyed {
            let detail =
                format!("messages wait until {zone} has imported the link, and its broker has sent a key");
            Self::new(LinkState::AwaitingKey, detail, authority(zone))
        } else {
            stream
        }
    }

    /// How this zone's broker fares in copying the topic from upstream.
    fn of_copy(ledger: &Ledger, provenance: &Provenance, upstream: &Upstream, report: &LinkReport) -> Self {
        let here = ledger.zone().name();
        let there = upstream.name();
        let Some(trouble) = &report.trouble else {
            return if report.status.is_relay {
                Self::untold("a relay cannot tell whether its zone's main broker follows the topic".into())
            } else if report.status.is_attached {
                Self::ACTIVE
            } else {
                let detail =
                    format!("the broker of {here} has yet to say that it is attached to that of {there}");
                Self::new(LinkState::Unknown, detail, operator(here))
            };
        };
        let has_no_key = ledger.link_into(&provenance.topic).is_some_and(|(_, link)| link.keyings.is_empty());
        let actor = match report.status.obstacle() {
            // The statements show that a link waits for its first key, and the source has only confirmed it.
            Obstacle::LinkKey if has_no_key => return Self::ACTIVE,
            // After an upgrade upstream, this zone makes the new key before the other can take it.
            Obstacle::LinkKey => authority(provenance.pending_at.as_deref().unwrap_or(here)),
            Obstacle::Source => operator(there),
            Obstacle::SourceAuthority => authority(there),
            Obstacle::Broker => operator(here),
            Obstacle::Authority => authority(here),
        };
        Self::new(LinkState::Stopped, trouble.clone(), actor)
    }

    /// Whether the broker of the downstream `zone` follows the topic.
    fn of_stream(zone: &str, is_attached: Option<bool>) -> Self {
        match is_attached {
            Some(true) => Self::ACTIVE,
            Some(false) => {
                let detail = format!(
                    "the broker of {zone} is down or out of reach, or that zone has not imported the link or has \
                     removed it"
                );
                Self::new(LinkState::Disconnected, detail, operator(zone))
            }
            None => Self::untold(format!(
                "the broker of {zone} does not follow this broker, and may follow a relay or another of the cluster"
            )),
        }
    }

    /// The topic does not come all the way from its publishers, or the statements that would show it are missing.
    fn broken(ledger: &Ledger, cause: &Error) -> Self {
        if cause.kind() == ErrorKind::Denied {
            Self::new(LinkState::CutOff, cause.to_string(), "the authorities of the linked zones".into())
        } else {
            Self::new(LinkState::Unknown, cause.to_string(), authority(ledger.zone().name()))
        }
    }

    fn unreported(ledger: &Ledger) -> Self {
        let here = ledger.zone().name();
        Self::new(
            LinkState::Unknown,
            format!("the broker of {here} has given no word of the link"),
            operator(here),
        )
    }

    /// The broker that answered cannot know, and nothing may be wrong.
    fn untold(detail: String) -> Self {
        Self { state: LinkState::Unknown, detail: Some(detail), actor: None }
    }

    fn new(state: LinkState, detail: String, actor: String) -> Self {
        Self { state, detail: Some(detail), actor: Some(actor) }
    }

    /// The graver of two conditions, with the words for both.
    fn and(self, other: Self) -> Self {
        if other.state.gravity() > self.state.gravity() {
            return other.and(self);
        }
        match (&self.detail, other.detail) {
            (Some(graver), Some(lesser)) => Self { detail: Some(format!("{graver}; and {lesser}")), ..self },
            _ => self,
        }
    }
}

/// The topic's way to this zone, unless a link on it has been removed.
fn unbroken(ledger: &Ledger, topic: &Arc<Topic>) -> Result<Provenance> {
    let provenance = ledger.provenance(topic)?;
    match provenance.cut {
        Some(cut) => Err(cut),
        None => Ok(provenance),
    }
}

fn authority(zone: &str) -> String {
    format!("the authority of {zone}")
}

fn operator(zone: &str) -> String {
    format!("the operator of {zone}'s broker")
}

impl LinkState {
    fn gravity(self) -> u8 {
        match self {
            Self::Active => 0,
            Self::Unknown => 1,
            Self::PendingUpstream | Self::RekeyDue => 2,
            Self::AwaitingKey | Self::Stopped | Self::Disconnected => 3,
            Self::CutOff => 4,
        }
    }
}

impl fmt::Display for LinkState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::PendingUpstream => "pending upstream",
            Self::AwaitingKey => "awaiting key",
            Self::Stopped => "stopped",
            Self::CutOff => "cut off",
            Self::Disconnected => "disconnected",
            Self::RekeyDue => "re-key due",
            Self::Unknown => "unknown",
        })
    }
}

impl Serialize for LinkState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
