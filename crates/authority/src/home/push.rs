//! Putting what is committed in force at a broker, which gets just what it lacks.
//!
//! All chains travel together, and the broker stores what it can. After a refusal, each chain that it still lacks is
//! sent by itself, to learn its own cause.

use std::{collections::BTreeMap, fs::TryLockError, slice, time::Duration};

use tokio::time::{Instant, sleep};
use veilbus_envelope::{
    Context, Error, Result,
    ledger::Ledger,
    signature::Unverified,
    statement::{ChainId, Statement, Urgency},
};
use veilbus_home::{Home, chains, files, now};
use veilbus_transport::Connection;
use veilbus_wire::Update;

use super::{Holdups, LiveEpochs, OpenHome, live_epochs, scope, updates::push_updates};

/// Whoever pushes holds this file of the home, so that a key server can leave the keys to it.
const PUSHING_LOCK: &str = "pushing.lock";
const PUSH_WAIT_MAX: Duration = Duration::from_secs(3);
const PUSH_POLL_PAUSE: Duration = Duration::from_millis(20);

/// Waits a while for those who are pushing from this home, so as not to issue their keys a second time.
pub async fn await_other_pushes(home: &Home) -> Result<()> {
    let pushing = files::open_lock(&home.path.join(PUSHING_LOCK))?;
    let deadline = Instant::now() + PUSH_WAIT_MAX;
    while matches!(pushing.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
        sleep(PUSH_POLL_PAUSE).await;
    }
    Ok(())
}

impl OpenHome {
    /// Pushes every chain and key that the broker takes. It fails if the broker cannot be used at all, and otherwise
    /// leaves it to [`Self::check_in_force`] to say what is held up.
    pub async fn push(&mut self, connection: &Connection) -> Result<()> {
        self.ledger.zone().check_not_removed(&connection.broker)?;
        let pushing = files::open_lock(&self.home.path.join(PUSHING_LOCK))?;
        pushing.lock_shared().context("cannot lock the authority's home")?;
        self.load_unpushed()?;
        self.postponed.clear();
        self.holdups = Holdups { refused: self.push_statements(connection).await?, unkeyed: BTreeMap::new() };

        let pushed = self.ledger.clone();
        let mut live = LiveEpochs::new();
        let mut unissued = self.push_keys(connection, &pushed, &mut live).await;
        if let Err(cause) = self.exchange_confirmations(connection).await {
            for topic in pushed.topics().filter(|topic| topic.settings.expiry_s.is_some()) {
                unissued.entry(topic.name.clone()).or_insert_with(|| cause.clone());
            }
        }
        for (topic, cause) in unissued {
            let chain = ChainId::Topic(topic);
            if !self.holdups.contains(&chain) {
                self.holdups.unkeyed.insert(chain, cause);
            }
        }
        // The changes are in force whether or not this is noted, and the next push would note it.
        drop(self.note_push(&pushed, &live));
        Ok(())
    }

    pub(super) fn note_push(&mut self, pushed: &Ledger, live: &LiveEpochs) -> Result<()> {
        self.database.write(|db| {
            for chain in scope::unpushed(db)? {
                if !self.holdups.contains(&chain) && !self.postponed.contains(&chain) {
                    scope::note_pushed(db, &chain, pushed.length(&chain))?;
                }
            }
            for (topic, epochs) in live {
                live_epochs::replace(db, topic, epochs, now().as_secs())?;
            }
            Ok(())
        })
    }

    /// Sends the statements that the broker lacks, and no keys. Returns the chains that it still lacks, with the cause.
    pub async fn push_statements(&mut self, connection: &Connection) -> Result<BTreeMap<ChainId, Error>> {
        let lengths = self.broker_lengths(connection).await?;
        let mut refused = self.outdated();
        let sound = self.ledger.chains().filter(|chain| !refused.contains_key(chain));
        let chains: Vec<_> = sound.chain(self.ledger.foreign_chains()).cloned().collect();
        let Err(failure) = self.send(connection, &chains, &lengths).await else { return Ok(refused) };

        let Ok(lengths) = self.broker_lengths(connection).await else { return Err(failure) };
        refused = self.outdated();
        let mut lacking = self.lacking(&lengths);
        lacking.retain(|chain| !refused.contains_key(chain));
        if let [only] = &lacking[..] {
            refused.insert(only.clone(), failure);
            return Ok(refused);
        }
        for chain in lacking {
            if let Err(cause) = self.send(connection, slice::from_ref(&chain), &lengths).await {
                refused.insert(chain, cause);
            }
        }
        Ok(refused)
    }

    /// The zone's own chains that are longer here.
    pub fn lacking(&self, lengths: &BTreeMap<ChainId, u64>) -> Vec<ChainId> {
        let is_longer =
            |chain: &&ChainId| lengths.get(chain).copied().unwrap_or(0) < self.ledger.length(chain);
        self.ledger.chains().filter(is_longer).cloned().collect()
    }

    async fn send(
        &mut self,
        connection: &Connection,
        chains: &[ChainId],
        lengths: &BTreeMap<ChainId, u64>,
    ) -> Result<()> {
        let statements = self.statements_after(chains, lengths)?;
        push_updates(connection, &self.observer, tokio_stream::iter(statements)).await
    }

    /// The statements of `chains` from their `lengths` on. The most urgent come first, each after those that precede
    /// it in its chain, so that a push which is cut short has made its revocations.
    pub(super) fn statements_after(
        &mut self,
        chains: &[ChainId],
        lengths: &BTreeMap<ChainId, u64>,
    ) -> Result<Vec<Update>> {
        let mut ranked = Vec::new();
        for chain in chains {
            let numbers = lengths.get(chain).copied().unwrap_or(0)..self.ledger.length(chain);
            if numbers.is_empty() {
                continue;
            }
            let start = ranked.len();
            let mut urgency = Urgency::Ordinary;
            for bytes in self.database.read(|db| chains::read(db, chain, numbers))?.into_iter().rev() {
                if !chain.is_foreign() {
                    urgency = urgency.min(Unverified::<Statement>::parse(&bytes)?.claim.change.urgency());
                }
                ranked.push((urgency, Update::statement(chain, bytes)));
            }
            ranked[start..].reverse();
        }
        ranked.sort_by_key(|(urgency, _)| *urgency);
        Ok(ranked.into_iter().map(|(_, update)| update).collect())
    }
}
