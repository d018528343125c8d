//! Asking the main broker questions as the authority.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use veilbus_envelope::{Name, Result, identity::Identity, ledger::Ledger, zone::Address};
use veilbus_home::lock;
use veilbus_transport::{Connection, Wanted, all};
use veilbus_wire::{TopicLog, TopicsRequest};

use crate::home::{self, LiveEpochs, OpenHome, Unattended, Waiting};

const STALL_TIME_MAX: Duration = Duration::from_secs(10);

/// A connection for questions, which is kept between them. It signs nothing.
pub struct Lookout {
    identity: Arc<Identity>,
    broker: Option<Address>,
    connection: Mutex<Option<Connection>>,
}

impl Lookout {
    pub fn new(identity: Arc<Identity>, broker: Option<Address>) -> Self {
        Self { identity, broker, connection: Mutex::default() }
    }

    /// Starts with a connection that is open already.
    #[must_use]
    pub fn using(self, connection: Connection) -> Self {
        Self { connection: Mutex::new(Some(connection)), ..self }
    }

    /// The requests that wait for an operator, judged by `ledger`.
    pub async fn requests(&self, ledger: &Ledger) -> Result<Vec<Waiting>> {
        self.look(ledger, |connection| async move { home::waiting(ledger, &connection).await }).await
    }

    /// Whether the broker's store was restored, and waits for the authority to sign that.
    pub async fn awaits_restore(&self, ledger: &Ledger) -> Result<bool> {
        Ok(self.look(ledger, |connection| async move { connection.restore_report().await }).await?.is_some())
    }

    pub async fn unattended(&self, ledger: &Ledger) -> Result<Unattended> {
        self.look(ledger, |connection| async move { home::unattended(ledger, &connection).await }).await
    }

    /// Where the log of `topic` stands, or of each topic.
    pub async fn logs(&self, ledger: &Ledger, topic: Option<&Name>) -> Result<Vec<TopicLog>> {
        let request = TopicsRequest { topics: topic.into_iter().map(Name::to_string).collect() };
        self.look(ledger, |connection| async move { all(connection.rpc().topics(request).await).await }).await
    }

    /// Catches up, and asks for which epochs the broker keeps keys.
    pub async fn live_epochs(&self, home: &mut OpenHome) -> Result<LiveEpochs> {
        let ledger = home.ledger().clone();
        self.look(&ledger, |connection| async move {
            home.catch_up(&connection).await?;
            home.learn_live_epochs(&connection).await
        })
        .await
    }

    /// Asks one question. The connection is kept only while it works.
    pub async fn look<T, F: Future<Output = Result<T>>>(
        &self,
        ledger: &Ledger,
        ask: impl FnOnce(Connection) -> F,
    ) -> Result<T> {
        let addresses = ledger.zone().addresses_or(self.broker.as_ref());
        let known = lock(&self.connection).take();
        let connection = match known {
            Some(known) => known,
            None => Connection::dial(addresses, &self.identity, None, ledger, Wanted::Root).await?,
        };
        ledger.zone().check_not_removed(&connection.broker)?;
        let answer = connection.traffic().unless_stalled(STALL_TIME_MAX, ask(connection.clone())).await?;
        *lock(&self.connection) = Some(connection);
        Ok(answer)
    }
}
