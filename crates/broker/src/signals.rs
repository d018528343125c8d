//! Turning the store's events, whichever broker caused them, into news for the calls that wait here.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::{broadcast, watch};
use veilbus_envelope::{Name, ledger::Ledger, lock::Holder, topic::Topic};
use veilbus_home::lock;
use veilbus_store::{Event, NoteTime, Store};

use crate::{news::News, removals::Removals};

/// A listener that is further behind misses the oldest, which are out of date by then.
const TIME_NOTES_MAX: usize = 16;

pub struct Signals {
    /// Tells of statements, letters, and budgets that are nearly spent.
    pub for_authority: News,
    /// Tells of statements, confirmations and keys.
    pub for_relays: News,
    /// Fires when the authority has answered letters.
    pub answered: watch::Sender<()>,
    /// What this broker and the others of its cluster say of the time.
    pub time_notes: broadcast::Sender<NoteTime>,
    pub removals: Removals,
    /// By the first byte of the reader's identifier, so that one key does not wake a thousand readers.
    keys: [watch::Sender<()>; 256],
    keys_stored: AtomicU64,
    appended: Mutex<HashMap<Name, watch::Sender<()>>>,
}

impl Signals {
    pub fn of(store: &Store) -> Arc<Self> {
        let signals = Arc::new(Self {
            for_authority: News::new(),
            for_relays: News::new(),
            answered: watch::Sender::default(),
            time_notes: broadcast::Sender::new(TIME_NOTES_MAX),
            removals: Removals::default(),
            keys: std::array::from_fn(|_| watch::Sender::default()),
            keys_stored: AtomicU64::new(0),
            appended: Mutex::default(),
        });
        let (observer, ledgers) = (signals.clone(), store.ledgers().subscribe());
        store.observe(move |event| observer.take(event, || ledgers.borrow().clone()));
        signals
    }

    /// Fires when the topic has more to read.
    pub fn appended(&self, topic: &Name) -> watch::Sender<()> {
        lock(&self.appended).entry(topic.clone()).or_default().clone()
    }

    /// Fires when that holder's key has been stored, and for some others.
    pub fn key_arrived(&self, holder: &Holder) -> &watch::Sender<()> {
        &self.keys[holder.reader.map_or(0, |(id, _)| id.0[0].into())]
    }

    /// Grows while keys are coming in.
    pub fn keys_stored(&self) -> u64 {
        self.keys_stored.load(Ordering::Relaxed)
    }

    fn take(&self, event: Event, ledger: impl FnOnce() -> Arc<Ledger>) {
        match event {
            Event::Statement(chain, index) => {
                self.for_relays.tell();
                self.for_authority.tell();
                tracing::info!("statement {index} of `{chain}` is in force");
            }
            Event::Confirmation => self.for_relays.tell(),
            Event::Key(holder) => {
                self.keys_stored.fetch_add(1, Ordering::Relaxed);
                self.key_arrived(&holder).send_replace(());
                self.for_relays.tell();
            }
            Event::Readable(topic) => self.appended(&topic).send_replace(()),
            Event::Delivered { topic, epoch, count } => {
                ledger().topic(&topic).inspect(|topic| self.check_budget(topic, epoch, count));
            }
            Event::Letter => self.for_authority.tell(),
            Event::Answer => self.answered.send_replace(()),
            Event::Trimmed(topic, trimmed) => self.removals.trimmed(topic, trimmed),
            Event::Swept(swept) => self.removals.swept(swept),
            // Nobody listens until the broker serves.
            Event::Time(note) => drop(self.time_notes.send(note)),
            Event::Anything => {
                self.for_relays.tell();
                self.for_authority.tell();
                for signal in lock(&self.appended).values().chain(&self.keys).chain([&self.answered]) {
                    signal.send_replace(());
                }
            }
        }
    }

    /// Warns of a budget that is running out, and wakes the key server.
    fn check_budget(&self, topic: &Topic, epoch: u64, count: u64) {
        let Ok(Some(budget)) = topic.lock().and_then(|lock| lock.budget()) else { return };
        if [budget.due_at(), budget.0].contains(&count) {
            let (name, budget) = (&topic.name, budget.0);
            tracing::warn!(
                "epoch {epoch} of {name} has had {count} of its {budget} deliveries; run `veilbus topic \
                 rotate {name}`"
            );
        }
        if count >= budget.due_at() && epoch == topic.epoch() {
            self.for_authority.tell();
        }
    }
}
