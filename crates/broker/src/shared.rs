//! What all of a broker's calls share: the store, the ledger in force, and news of changes to either.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use tokio::{sync::watch, time::Instant};
use tonic::Status;
use veilbus_envelope::{
    Error, Name, Result, error,
    ledger::Ledger,
    lock::{Holder, Issued},
    signature::KeyId,
    statement::ChainId,
    topic::{Topic, denied},
};
use veilbus_store::Store;

use crate::capsules::Capsules;

/// How long a call waits for a key that the authority pushes right after the statement that needs it.
const KEY_WAIT_MAX: Duration = Duration::from_secs(3);

pub struct Shared {
    pub store: Store,
    pub capsules: Capsules,
    /// Changes only after the statement behind it is on disk.
    pub ledger: watch::Sender<Arc<Ledger>>,
    /// Held while an update is checked against the ledger and queued, so that they reach the store in order.
    pub updating: tokio::sync::Mutex<()>,
    pub keys_arrived: watch::Sender<()>,
    appended: Mutex<HashMap<Name, watch::Sender<()>>>,
    /// Chains of which a caller has shown a statement that this broker lacks, with their proven length.
    proven: Mutex<BTreeMap<ChainId, u64>>,
}

impl Shared {
    pub fn new(store: Store, ledger: Ledger) -> Self {
        Self {
            store,
            capsules: Capsules::new(),
            ledger: watch::Sender::new(Arc::new(ledger)),
            updating: tokio::sync::Mutex::default(),
            keys_arrived: watch::Sender::new(()),
            appended: Mutex::default(),
            proven: Mutex::default(),
        }
    }

    pub fn ledger(&self) -> Arc<Ledger> {
        self.ledger.borrow().clone()
    }

    /// Turns strangers away. A broker that has been shut out does the same to all but the authority.
    pub fn admit(&self, broker: &KeyId, peer: &KeyId) -> Result<()> {
        let ledger = self.ledger();
        if *peer == ledger.id() {
            return Ok(());
        }
        if ledger.roster().card(peer).is_none() && !ledger.zone().brokers.contains_key(peer) {
            return Err(error!(
                Denied,
                "you are not a member of this zone: your card was not added, or was removed"
            )
            .with_hint("send your card.pub to the authority, who runs `veilbus member add`"));
        }
        ledger.zone().check_not_removed(broker)
    }

    /// Fires after each append to the topic.
    pub fn appended(&self, topic: &Name) -> watch::Sender<()> {
        lock(&self.appended).entry(topic.clone()).or_default().clone()
    }

    /// Notes that a chain is longer than this broker's copy, and ends the streams that rely on it.
    pub fn mark_behind(&self, chain: &ChainId, length: u64) {
        tracing::error!(
            "this broker lacks statements of `{chain}`; run `veilbus sync` in the authority's home"
        );
        lock(&self.proven)
            .entry(chain.clone())
            .and_modify(|known| *known = length.max(*known))
            .or_insert(length);
        self.ledger.send_modify(|_| ());
    }

    /// A broker that knows itself to be behind may lack a revocation, so it serves nobody from that chain.
    pub fn check_caught_up(&self, ledger: &Ledger, chain: &ChainId) -> Result<()> {
        if lock(&self.proven).get(chain).is_some_and(|proven| *proven > ledger.length(chain)) {
            return Err(error!(
                Tampered,
                "the broker has been rolled back: it lacks statements of `{chain}` that members have seen"
            )
            .with_hint("if it was restored from a backup, run `veilbus sync` in the authority's home"));
        }
        Ok(())
    }

    /// The topic as it stands, if `allowed` says so. `action` words the refusal.
    pub fn topic(
        &self,
        name: &str,
        action: &str,
        allowed: impl FnOnce(&Topic) -> bool,
    ) -> Result<Arc<Topic>> {
        let (name, ledger) = (name.parse::<Name>()?, self.ledger());
        let topic =
            ledger.topic(&name).filter(|topic| allowed(topic)).ok_or_else(|| denied(&name, action))?;
        self.check_caught_up(&ledger, &topic.chain()).map(|()| topic.clone())
    }

    pub fn topic_to_read(&self, name: &str, member: &KeyId) -> Result<Arc<Topic>> {
        self.topic(name, "subscribe to", |topic| topic.readers.contains_key(member))
    }

    pub fn topic_to_publish(&self, name: &str, member: &KeyId) -> Result<Arc<Topic>> {
        self.topic(name, "publish to", |topic| topic.may_publish(member))
    }

    /// The signed key that `publisher` encrypts to now. It may seal with it offline, so the epoch's keys
    /// are kept for a late upload.
    pub async fn hand_out_key(&self, topic: &Arc<Topic>, publisher: &KeyId) -> Result<Bytes, Stop> {
        self.store.keep_keys(topic.name.clone(), topic.epoch()).await?;
        let key = self
            .key(topic, topic.epoch(), Holder { publisher: topic.scope(publisher), reader: None })
            .await?;
        Ok(key.ok_or(Stop::Reopen("the topic changed"))?.signed)
    }

    /// A key from the store, waiting a little for it. `None` if a new statement may have made it needless.
    pub async fn key(&self, topic: &Arc<Topic>, epoch: u64, holder: Holder) -> Result<Option<Issued>> {
        let (mut arrivals, mut statements) = (self.keys_arrived.subscribe(), self.ledger.subscribe());
        let deadline = Instant::now() + KEY_WAIT_MAX;
        loop {
            if let Some(key) = self.store.key(topic.name.clone(), epoch, holder).await? {
                return Ok(Some(key));
            }
            if !self.ledger().topic(&topic.name).is_some_and(|now| Arc::ptr_eq(now, topic)) {
                return Ok(None);
            }
            tokio::select! {
                _ = arrivals.changed() => {}
                _ = statements.changed() => {}
                () = tokio::time::sleep_until(deadline) => {
                    return Err(error!(Unavailable, "the broker has no sound key for epoch {epoch} of {}", topic.name)
                        .with_hint("run `veilbus sync` in the authority's home"));
                }
            }
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How a stream ends early.
pub enum Stop {
    /// Nothing is wrong, and the client should open the stream again at once.
    Reopen(&'static str),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(cause: Error) -> Self {
        Self::Failed(cause)
    }
}

impl From<Stop> for Status {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Reopen(reason) => Self::aborted(reason),
            Stop::Failed(cause) => veilbus_protocol::to_status(cause),
        }
    }
}
