//! Keeping the authority and a broker in step over a connection. The broker gets just what it lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{Instant, timeout, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;
use veilbus_envelope::{
    Context, Result, error,
    ledger::fork,
    lock::Holder,
    signature::Unverified,
    statement::{ChainId, Statement},
    zone::Address,
};
use veilbus_home::chains;
use veilbus_protocol::{
    Connection, Wanted, from_status, unanswered,
    wire::{Update, WantsRequest},
};

use crate::{Authority, clock, issue::issue, secrets};

/// A broker that stalls, or that dribbles its answer, must not keep the authority from signing.
const STALL_TIME_MAX: Duration = Duration::from_secs(60);
/// What each chain adds to the time for comparing heads: its hash and its name at about 8 kbit/s.
const HEAD_TIME_MAX: Duration = Duration::from_millis(100);

/// Nor must another zone keep it from signing. What is left of its chains by then is taken in the next time.
const FOREIGN_TIME_MAX: Duration = Duration::from_secs(3);
/// On a slow link that time grows by this many times the handshake's.
const FOREIGN_HANDSHAKES: u32 = 10;

impl Authority {
    /// Connects, and takes in the statements that this home lacks, as one restored from a backup does.
    pub async fn connect(&mut self, broker: Option<&Address>) -> Result<Connection> {
        let addresses = self.ledger.zone().addresses_or(broker);
        let connection =
            Connection::dial(addresses, &self.home.identity, None, &self.ledger, Wanted::Root).await?;
        connection.traffic().unless_stalled(STALL_TIME_MAX, self.catch_up(&connection)).await?;
        drop(timeout(STALL_TIME_MAX, clock::compare_with_broker(&connection)).await);
        Ok(connection)
    }

    /// Whether a broker has shown a statement that this zone's key signed and this home does not have.
    pub fn is_outdated(&self) -> bool {
        self.shown.iter().any(|(chain, index, digest)| self.ledger.hash_at(chain, *index) != Some(*digest))
    }

    pub(crate) async fn catch_up(&mut self, connection: &Connection) -> Result<()> {
        let foreign_time = FOREIGN_TIME_MAX + FOREIGN_HANDSHAKES * connection.traffic().lag();
        let mut foreign_deadline = None;
        for (chain, length) in self.broker_lengths(connection).await? {
            if length <= self.ledger.length(&chain) {
                continue;
            }
            let (mut ledger, mut entries) = (self.ledger.clone(), Vec::new());
            let newest = self.database.read(|db| chains::newest(db, &ledger, &chain))?;
            let taking = connection.catch_up(&mut ledger, &chain, newest, &mut entries);
            if !chain.is_foreign() {
                taking.await?;
                tracing::warn!("this home was behind on `{chain}`, and has caught up from the broker");
            } else if let Ok(Err(cause)) =
                timeout_at(*foreign_deadline.get_or_insert(Instant::now() + foreign_time), taking).await
            {
                tracing::warn!("cannot follow `{chain}`: {cause}");
                continue;
            }
            self.store(ledger, &entries, &[])?;
        }
        self.ledger.zone().check_not_removed(&connection.broker)
    }

    /// Returns once everything committed here is in force at the broker.
    pub async fn push(&mut self, connection: &Connection) -> Result<()> {
        self.ledger.zone().check_not_removed(&connection.broker)?;
        self.push_statements(connection).await?;

        let mut wants = connection.rpc().wants(WantsRequest {}).await.map_err(from_status)?.into_inner();
        // A policy's key is new each time, so a broker gets each key once, however often it asks.
        let (mut orders, mut asked) = (Vec::new(), BTreeSet::new());
        while let Some(want) = wants.message().await.map_err(from_status)? {
            let topic = self.ledger.topic(&want.topic).cloned();
            let topic = topic
                .ok_or_else(|| error!(Tampered, "the broker asks for keys of a topic that does not exist"))?;
            let holders = want.holders.iter().filter_map(|holder| Holder::from_bytes(holder));
            let holders =
                holders.filter(|holder| asked.insert((topic.name.clone(), want.epoch, *holder))).collect();
            match self.database.read(|db| secrets::get(db, &self.home.identity, &topic.name, want.epoch))? {
                Some(secret) => orders.push(self.order(topic, want.epoch, secret, holders)?),
                None => tracing::warn!(
                    "the broker lacks keys of epoch {} of {1}, and this home lacks its secret; `veilbus \
                     topic rotate {1} --reissue READER` moves a reader past it",
                    want.epoch,
                    topic.name
                ),
            }
        }
        let (identity, ledger) = (self.home.identity.clone(), self.ledger.clone());
        let (keys, issued) = mpsc::channel(16);
        let send = move |update| keys.blocking_send(update).context("the broker stopped taking keys");
        let issuing = tokio::task::spawn_blocking(move || issue(&identity, &ledger, orders, send));
        connection.push(ReceiverStream::new(issued)).await?;
        issuing.await.context("cannot issue keys")??;
        self.exchange_confirmations(connection).await
    }

    /// Sends the statements that the broker lacks, and no keys.
    pub async fn push_statements(&mut self, connection: &Connection) -> Result<()> {
        let lengths = self.broker_lengths(connection).await?;
        connection.push(tokio_stream::iter(self.statements_after(&lengths)?)).await
    }

    /// The length of each of the broker's chains, none of which contradicts this home's.
    async fn broker_lengths(&mut self, connection: &Connection) -> Result<BTreeMap<ChainId, u64>> {
        let mut lengths = BTreeMap::new();
        let time_max = STALL_TIME_MAX + HEAD_TIME_MAX * self.ledger.chains().count() as u32;
        let heads = timeout(time_max, connection.heads(&self.ledger)).await.map_err(|_| unanswered())?;
        for (chain, newest) in heads? {
            let Some(newest) = newest else {
                lengths.insert(chain.clone(), self.ledger.length(&chain));
                continue;
            };
            let newest = Unverified::<Statement>::parse(&newest)?;
            let index = newest.claim.index;
            let known = self.ledger.hash_at(&chain, index);
            if known != Some(newest.digest) && !chain.is_foreign() {
                newest.check(self.ledger.key())?;
                self.shown.push((chain.clone(), index, newest.digest));
                if known.is_some() {
                    return Err(fork(&chain, index));
                }
            }
            lengths.insert(chain, index.saturating_add(1).min(chains::ALL.end));
        }
        Ok(lengths)
    }

    /// Topics come first, so that a push that is cut short has made its revocations.
    pub(crate) fn statements_after(&mut self, lengths: &BTreeMap<ChainId, u64>) -> Result<Vec<Update>> {
        let mut updates = Vec::new();
        for chain in self.ledger.chains().rev().chain(self.ledger.foreign_chains()) {
            let numbers = lengths.get(chain).copied().unwrap_or(0)..self.ledger.length(chain);
            let statements = self.database.read(|db| chains::read(db, chain, numbers))?;
            updates.extend(statements.into_iter().map(|bytes| Update::statement(chain, bytes)));
        }
        Ok(updates)
    }
}
