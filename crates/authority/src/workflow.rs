//! The steps that every change takes: catch up, commit, push, and wait for the relays.

use std::time::Duration;

use veilbus_envelope::{
    Name, Result, generation::RestoreReport, ledger::Ledger, topic::Topic, zone::Address,
};
use veilbus_transport::Connection;

use crate::{
    Authority, Event, LaggingRelay, Outcome, Pending, PublishersBehind, WaitingLink, draft::Draft,
    home::OpenHome, lookout::Lookout,
};

/// A broker that is alive and stores nothing must not keep a call waiting for ever. Issuing one key, or deleting a
/// large topic, takes far less.
const PUSH_STALL_TIME_MAX: Duration = Duration::from_secs(120);

/// One call's open home, which has caught up with the broker if that was in reach.
///
/// Most calls end with [`change`](Self::change). The others commit in [`home`](Self::home), and then use
/// [`put_in_force`](Self::put_in_force) or [`conclude`](Self::conclude).
pub struct Workflow<'a> {
    authority: &'a Authority,
    pub home: OpenHome,
    /// The connection, or why there is none.
    pub connection: Result<Connection>,
    /// The ledger as it stood when the connection had been tried.
    pub before: Ledger,
}

/// When a change waits until no relay serves without it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AwaitRelays {
    /// The change waits if the ledger has more revocations than before.
    IfRevoked,
    /// The change waits even if it signed nothing, since a relay may still lack an earlier try.
    Always,
    Never,
}

impl<'a> Workflow<'a> {
    pub async fn begin(authority: &'a Authority, mut home: OpenHome) -> Self {
        let absence = async { authority.absence.clone()?.wait_for(Option::is_some).await.ok()?.clone() };
        let connection = tokio::select! {
            biased;
            Some(cause) = absence => Err(cause),
            connection = home.connect(authority.broker.as_ref()) => connection,
        };
        let before = home.ledger().clone();
        Self { authority, home, connection, before }
    }

    /// Commits a change and puts it in force. `done` says what it did, if it had anything to do.
    pub async fn change(
        &mut self,
        done: String,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Outcome> {
        let ((), changed) = self.home.commit(change)?;
        Ok(self.conclude(changed, done, AwaitRelays::IfRevoked).await)
    }

    /// [`Self::change`], for a change that takes access away and signs nothing when it is repeated. The repeat waits
    /// for the relays too.
    pub async fn take_away(
        &mut self,
        done: String,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Outcome> {
        let ((), changed) = self.home.commit(change)?;
        Ok(self.conclude(changed, done, AwaitRelays::Always).await)
    }

    /// Puts what has been committed in force.
    pub async fn conclude(&mut self, changed: bool, done: String, relays: AwaitRelays) -> Outcome {
        let has_revoked = self.home.ledger().revocations() > self.before.revocations();
        let awaits_relays = relays == AwaitRelays::Always || relays == AwaitRelays::IfRevoked && has_revoked;
        let mut status = self.put_in_force().await;
        if status.is_ok() && awaits_relays {
            status = self.await_relays().await;
        }
        let done = if changed { done } else { "nothing had to change".into() };
        Outcome { waiting_links: self.waiting_links(), ..Outcome::new(changed, status, vec![done]) }
    }

    /// The links that hold up an epoch which this call has started.
    pub fn waiting_links(&self) -> Vec<WaitingLink> {
        let has_new_epoch =
            |topic: &Topic| self.before.topic(&topic.name).is_none_or(|old| old.epoch() < topic.epoch());
        WaitingLink::find(self.home.ledger(), has_new_epoch)
    }

    /// Pushes what has been committed, and checks that the main broker has taken this call's change.
    pub async fn put_in_force(&mut self) -> Result<(), Pending> {
        self.push().await.map_err(Pending::NotPushed)?;
        self.home.check_in_force().map_err(Pending::HeldUp)
    }

    /// Pushes as [`OpenHome::push`] does, to another of the zone's brokers if the first will not do.
    pub async fn push(&mut self) -> Result<()> {
        let chosen = self.authority.broker.as_ref();
        let zone = self.home.ledger().zone();
        let connection = match &self.connection {
            Ok(connection) if zone.brokers.contains_key(&connection.broker) => connection.clone(),
            Err(away) if self.before.zone().addresses == zone.addresses => return Err(away.clone()),
            // The change has added an address at which a broker may answer.
            Err(_) => self.home.connect(chosen).await?,
            Ok(removed) => {
                // If it is honest it stops serving now, and otherwise nothing is lost by telling it.
                drop(self.home.push_statements(removed).await);
                self.home.connect(chosen).await?
            }
        };
        let outcome = self.push_over(connection.clone()).await;
        let is_in_force = outcome.is_ok() && self.home.is_in_force();
        if is_in_force || !self.has_other_brokers(chosen) || connection.is_ready().await {
            return outcome;
        }
        // The broker has hung or stopped since it was reached, and another may be well.
        let Ok(another) = self.home.connect(None).await else { return outcome };
        self.push_over(another).await
    }

    async fn push_over(&mut self, connection: Connection) -> Result<()> {
        self.connection = Ok(connection.clone());
        connection.traffic().unless_stalled(PUSH_STALL_TIME_MAX, self.home.push(&connection)).await
    }

    /// The broker's report, if its store waits for new generations.
    pub async fn restore_report(&mut self) -> Result<Option<RestoreReport>> {
        let connection = self.connection.clone()?;
        connection.traffic().unless_stalled(PUSH_STALL_TIME_MAX, connection.restore_report()).await
    }

    fn has_other_brokers(&self, chosen: Option<&Address>) -> bool {
        self.home.ledger().zone().addresses_or(chosen).len() > 1
    }

    /// Waits until no relay can be serving without one of the zone's revocations.
    pub async fn await_relays(&mut self) -> Result<(), Pending> {
        let observer = &self.authority.observer;
        let on_delay = |relays: &[LaggingRelay]| observer.tell(Event::WaitingForRelays(relays.to_vec()));
        let lookout = self.lookout();
        let lagging =
            lookout.await_relays(self.home.ledger(), on_delay).await.map_err(Pending::RelaysUnknown)?;
        if lagging.is_empty() { Ok(()) } else { Err(Pending::RelaysBehind(lagging)) }
    }

    /// The publishers that a broker could still be hiding the topic's new epoch from.
    pub async fn publishers_behind(&mut self, name: &Name) -> Option<PublishersBehind> {
        let lookout = self.lookout();
        let ledger = self.home.ledger();
        let topic = ledger.topic(name)?;
        let publishers = match lookout.publishers_behind(ledger, topic).await {
            Ok(publishers) => publishers,
            // A broker that does not answer has shown no signature.
            Err(_) => topic.earlier_publishers().map(|(_, name)| name.clone()).collect(),
        };
        (!publishers.is_empty()).then(|| PublishersBehind {
            topic: name.clone(),
            epoch: topic.epoch(),
            publishers,
        })
    }

    fn lookout(&self) -> Lookout {
        let lookout = self.authority.lookout();
        match &self.connection {
            Ok(connection) => lookout.using(connection.clone()),
            Err(_) => lookout,
        }
    }
}
