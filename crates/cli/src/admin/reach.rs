//! Saying how far a revocation has reached: the relays and the publishers that may not have it yet.

use serde::Serialize;
use veilbus_authority::{LaggingRelay, Lookout};
use veilbus_envelope::{Name, Result, error, ledger::Ledger, topic::Topic};

use super::Tell;
use crate::{listing::names, report::count, values::show_date};

/// More publishers than this are counted, and left to `topic info` to name.
const NAMED_MAX: usize = 10;

/// An authority's connection and statements, once its change is in force at the main broker.
pub struct Pushed {
    pub lookout: Lookout,
    pub ledger: Ledger,
}

/// What `topic info` shows in the authority's home. Each list is null if the broker did not answer.
#[derive(Default, Serialize)]
pub struct Reach {
    /// Those that have signed nothing in the current epoch, and could publish in an earlier one.
    publishers_behind: Option<Vec<Name>>,
    relays_behind: Option<Vec<Relay>>,
}

#[derive(Serialize)]
struct Relay {
    name: Name,
    lease_ends: Option<String>,
}

impl Pushed {
    /// Fails if a relay may still be serving without one of the zone's revocations.
    pub async fn await_relays(&self, tell: Tell<'_>) -> Result<()> {
        let on_delay = |relays: &[LaggingRelay]| {
            tell(format!("waiting for {}; the main broker has the change", describe(relays)))
        };
        let lagging = self.lookout.await_relays(&self.ledger, on_delay).await.map_err(|cause| {
            error!(Failed, "the change is in force at the main broker, and whether it is at the relays is unknown: {cause}")
                .with_hint("run `veilbus sync` to find out")
        })?;
        if lagging.is_empty() {
            return Ok(());
        }
        let hint = if lagging.iter().all(|relay| relay.lease_ends_s.is_some()) {
            "until then it may serve revoked readers, if it is running; reconnect it or wait, and `veilbus sync` confirms"
        } else {
            "a relay of an earlier release serves revoked readers without end; upgrade and restart it, or stop it and \
             run `veilbus authority brokers remove NAME`"
        };
        Err(error!(
            Failed,
            "a revocation is in force at the main broker, but not yet at {}",
            describe(&lagging)
        )
        .with_hint(hint))
    }

    /// Names the publishers that a broker could still be hiding the topic's new epoch from.
    pub async fn tell_publishers_behind(&self, tell: Tell<'_>, name: &Name) {
        let Some(topic) = self.ledger.topic(name) else { return };
        // A broker that does not answer has shown no signature.
        let unshown = || topic.earlier_publishers().map(|(_, name)| name.clone()).collect();
        let behind = self.lookout.publishers_behind(&self.ledger, topic).await.unwrap_or_else(|_| unshown());
        if behind.is_empty() {
            return;
        }
        let (named, others) = behind.split_at(behind.len().min(NAMED_MAX));
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" and {}", count(others.len() as u64, "other"))
        };
        tell(format!(
            "publishers that have not yet signed anything in epoch {}: {}{others}",
            topic.epoch(),
            names(named)
        ));
        tell(format!(
            "hint: if `veilbus topic info {name}` still names one after it has published, the broker is hiding this \
             revocation from it"
        ));
    }
}

fn describe(relays: &[LaggingRelay]) -> String {
    let each = |LaggingRelay { name, lease_ends_s }: &LaggingRelay| match lease_ends_s {
        Some(end_s) => format!("the relay {name}, whose lease ends at {}", show_date(*end_s)),
        None => format!("the relay {name}, which has never asked for a lease"),
    };
    relays.iter().map(each).collect::<Vec<_>>().join(", and ")
}

impl Reach {
    pub async fn ask(lookout: &Lookout, ledger: &Ledger, topic: &Topic) -> Result<Self> {
        let relay =
            |relay: LaggingRelay| Relay { name: relay.name, lease_ends: relay.lease_ends_s.map(show_date) };
        Ok(Self {
            publishers_behind: Some(lookout.publishers_behind(ledger, topic).await?),
            relays_behind: Some(lookout.lagging_relays(ledger).await?.into_iter().map(relay).collect()),
        })
    }

    pub fn lines(&self, epoch: u64) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        if let Some(behind) = self.publishers_behind.as_ref().filter(|behind| !behind.is_empty()) {
            lines.push((
                "publishers behind",
                format!("{} (nothing signed in epoch {epoch} yet)", names(behind)),
            ));
        }
        for Relay { name, lease_ends } in self.relays_behind.iter().flatten() {
            let end = lease_ends.as_deref().unwrap_or("it is upgraded");
            lines.push(("relay behind", format!("{name} lacks a revocation, and may serve until {end}")));
        }
        lines
    }
}
