//! What has become of a change.

use std::fmt;

use veilbus_envelope::{
    AdminRemedy, Error, ErrorKind, Name, Result, error, ledger::Ledger, link::Link, topic::Topic,
};

use crate::{
    LaggingRelay,
    text::{count, names},
};

/// More publishers than this are counted, and left to the topic's details to name.
const NAMED_MAX: usize = 10;

/// A change that is saved in the authority's home, and may or may not be in force.
///
/// Call [`in_force`](Self::in_force) to treat anything less as an error, or look at [`status`](Self::status).
/// [`Authority::sync`](crate::Authority::sync) puts a pending change in force, as does any later change.
#[derive(Clone, Debug)]
#[must_use = "the change may not be in force; call `in_force`, or look at `status`"]
#[non_exhaustive]
pub struct Outcome<T = ()> {
    /// What the call has made, such as an invitation.
    pub value: T,
    /// Whether anything was signed. Asking for what already holds signs nothing.
    pub changed: bool,
    /// Whether the change is in force.
    pub status: Status,
    /// The links that carry no new epoch until another zone's authority has acted.
    pub waiting_links: Vec<WaitingLink>,
    /// After a revocation: the publishers from which a broker could still be hiding the new epoch, if there are any.
    pub publishers_behind: Option<PublishersBehind>,
    /// The lines that [`Self::summary`] starts with.
    pub(crate) done: Vec<String>,
    /// The lines that [`Self::summary`] ends with.
    pub(crate) notes: Vec<String>,
}

/// Whether a saved change is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// The main broker has the change and its keys. If it takes access away, no relay serves without it.
    InForce,
    /// The change is saved, and is not known to be in force everywhere.
    Pending(Pending),
}

/// Why a saved change is not in force.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pending {
    /// The main broker could not be reached or used, for this cause.
    NotPushed(Error),
    /// The broker has refused a statement of the change, or still lacks keys for it. The error says which.
    HeldUp(Error),
    /// The main broker has the change, and these relays may still serve without it.
    RelaysBehind(Vec<LaggingRelay>),
    /// The main broker has the change, and could not be asked about the relays.
    RelaysUnknown(Error),
}

/// A link that waits for an authority to act.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitingLink {
    /// The topic has been upgraded, and the downstream zone has yet to send a key for its new lock.
    Downstream {
        /// The topic.
        topic: Name,
        /// The downstream zone.
        zone: Name,
    },
    /// A linked topic has a new epoch, which is not used until a zone upstream has re-keyed its link.
    Upstream {
        /// The topic.
        topic: Name,
        /// The new epoch.
        epoch: u64,
        /// The zone that has yet to re-key.
        zone: String,
    },
}

/// The publishers of which the broker has shown no signature in a topic's current epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishersBehind {
    /// The topic.
    pub topic: Name,
    /// Its current epoch.
    pub epoch: u64,
    /// The publishers, who could publish in an earlier epoch.
    pub publishers: Vec<Name>,
}

impl<T> Outcome<T> {
    /// Whether the status is [`Status::InForce`].
    pub fn is_in_force(&self) -> bool {
        self.status == Status::InForce
    }

    /// Fails unless the change is in force. The error says that it is saved all the same, and what to do.
    pub fn in_force(&self) -> Result<&Self> {
        match &self.status {
            Status::InForce => Ok(self),
            Status::Pending(pending) => Err(pending.clone().into()),
        }
    }

    /// What was done and what to do next, as lines for a person. For a pending change they say why it is not in force.
    pub fn summary(&self) -> Vec<String> {
        if let Err(pending) = self.in_force() {
            let hint = pending.hint().map(|hint| format!("hint: {hint}"));
            return [pending.to_string()].into_iter().chain(hint).collect();
        }
        let mut lines = self.done.clone();
        for link in &self.waiting_links {
            lines.push(link.to_string());
            if matches!(link, WaitingLink::Upstream { .. }) {
                lines.push(
                    "hint: its `veilbus authority serve` does that by itself, as does its `veilbus sync`; \
                     `veilbus link list` shows when"
                        .into(),
                );
            }
        }
        if let Some(behind) = &self.publishers_behind {
            lines.push(behind.to_string());
            lines.push(format!(
                "hint: if `veilbus topic info {}` still names one after it has published, the broker is hiding \
                 this revocation from it",
                behind.topic
            ));
        }
        lines.extend_from_slice(&self.notes);
        lines
    }

    #[doc(hidden)]
    pub fn with_value<U>(self, value: U) -> Outcome<U> {
        let Self { changed, status, waiting_links, publishers_behind, done, notes, .. } = self;
        Outcome { value, changed, status, waiting_links, publishers_behind, done, notes }
    }
}

impl Outcome {
    pub(crate) fn new(changed: bool, status: Result<(), Pending>, done: Vec<String>) -> Self {
        let status = match status {
            Ok(()) => Status::InForce,
            Err(pending) => Status::Pending(pending),
        };
        Self {
            value: (),
            changed,
            status,
            waiting_links: Vec::new(),
            publishers_behind: None,
            done,
            notes: Vec::new(),
        }
    }
}

impl From<Pending> for Error {
    fn from(pending: Pending) -> Self {
        const SAVED: &str = "the change is saved but not yet in force";
        match pending {
            Pending::NotPushed(cause) => match cause.kind() {
                ErrorKind::Tampered => cause.during(SAVED),
                ErrorKind::Denied => error!(Failed, "{SAVED}: {cause}").with_hint(
                    "run `veilbus sync` with the zone's main broker; `veilbus authority new-broker` makes one",
                ),
                _ => error!(Failed, "{SAVED}: {cause}").with_remedy(AdminRemedy::SyncLater.into()),
            },
            Pending::HeldUp(cause) => cause,
            Pending::RelaysBehind(relays) => {
                let hint = if relays.iter().all(|relay| relay.lease_ends.is_some()) {
                    "until then it may serve revoked readers, if it is running; reconnect it or wait, and `veilbus \
                     sync` confirms"
                } else {
                    "a relay of an earlier release serves revoked readers without end; upgrade and restart it, or \
                     stop it and run `veilbus authority brokers remove NAME`"
                };
                let relays = LaggingRelay::describe(&relays);
                error!(Failed, "a revocation is in force at the main broker, but not yet at {relays}").with_hint(hint)
            }
            Pending::RelaysUnknown(cause) => error!(
                Failed,
                "the change is in force at the main broker, and whether it is at the relays is unknown: {cause}"
            )
            .with_hint("run `veilbus sync` to find out"),
        }
    }
}

impl WaitingLink {
    /// The waiting links of the topics for which `concerns` holds.
    pub(crate) fn find(ledger: &Ledger, concerns: impl Fn(&Topic) -> bool) -> Vec<Self> {
        let mut waiting = Vec::new();
        for topic in ledger.topics().filter(|topic| concerns(topic)) {
            for link in topic.links.values().filter(|link| is_stalled(topic, link)) {
                waiting.push(Self::Downstream { topic: topic.name.clone(), zone: link.name.clone() });
            }
            if let Ok(provenance) = ledger.provenance(topic)
                && provenance.cut.is_none()
                && let Some(zone) = provenance.pending_at
            {
                waiting.push(Self::Upstream {
                    topic: topic.name.clone(),
                    epoch: topic.epoch(),
                    zone: zone.to_string(),
                });
            }
        }
        waiting
    }
}

/// Whether a link that has carried messages stands still since the topic's upgrade.
pub(crate) fn is_stalled(topic: &Topic, link: &Link) -> bool {
    link.ended.is_none() && !link.keyings.is_empty() && topic.first_unkeyed_epoch(link).is_some()
}

/// What a stalled link to that zone waits for.
pub(crate) fn awaited(zone: &Name) -> String {
    format!("new messages wait until the authority of {zone}, and then this one, has run `veilbus sync`")
}

impl fmt::Display for WaitingLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Downstream { topic, zone } => {
                write!(f, "the link of {topic} to {zone} is awaiting its key: {}", awaited(zone))
            }
            Self::Upstream { topic, epoch, zone } => write!(
                f,
                "pending upstream: epoch {epoch} of {topic} is not used until the zone {zone} has re-keyed the link"
            ),
        }
    }
}

impl fmt::Display for PublishersBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (named, others) = self.publishers.split_at(self.publishers.len().min(NAMED_MAX));
        write!(f, "publishers that have not yet signed anything in epoch {}: {}", self.epoch, names(named))?;
        if !others.is_empty() {
            write!(f, " and {}", count(others.len() as u64, "other"))?;
        }
        Ok(())
    }
}
