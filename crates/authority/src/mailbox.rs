//! Looking at the requests that wait, without the authority's lock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use veilbus_envelope::{Result, error, identity::Identity, ledger::Ledger, zone::Address};
use veilbus_home::lock;
use veilbus_protocol::{Connection, Wanted};

use crate::{Waiting, mail};

const LOOK_TIME_MAX: Duration = Duration::from_secs(10);

/// For a program that looks often, and must not keep other commands waiting. It signs and stores nothing.
pub struct Mailbox {
    identity: Arc<Identity>,
    broker: Option<Address>,
    connection: Mutex<Option<Connection>>,
}

impl Mailbox {
    pub fn new(identity: Arc<Identity>, broker: Option<Address>) -> Self {
        Self { identity, broker, connection: Mutex::default() }
    }

    /// As [`Authority::requests`](crate::Authority::requests), judged by `ledger`.
    pub async fn requests(&self, ledger: &Ledger) -> Result<Vec<Waiting>> {
        let look = tokio::time::timeout(LOOK_TIME_MAX, self.look(ledger)).await;
        look.unwrap_or_else(|_| Err(error!(Unavailable, "the broker does not answer")))
    }

    /// A connection is kept only while it works.
    async fn look(&self, ledger: &Ledger) -> Result<Vec<Waiting>> {
        let addresses = ledger.zone().addresses_or(self.broker.as_ref());
        let known = lock(&self.connection).take();
        let connection = match known {
            Some(known) => known,
            None => Connection::dial(addresses, &self.identity, None, ledger, Wanted::Root).await?,
        };
        ledger.zone().check_not_removed(&connection.broker)?;
        let requests = mail::requests(ledger, &connection).await?;
        *lock(&self.connection) = Some(connection);
        Ok(requests)
    }
}
