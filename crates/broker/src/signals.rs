//! Turning the store's events, whichever broker caused them, into wake-ups for the calls that wait here.
//!
//! The rules raise signals and never wait for one.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::{Notify, broadcast, watch};
use veilbus_envelope::{Name, ledger::Ledger, lock::Holder, random::Random, topic::Topic};
use veilbus_home::lock;
use veilbus_store::{Event, NoteTime, Store};

use crate::{removals::Removals, watch::Watch};

/// A listener that is further behind misses the oldest notes, which are out of date by then.
const TIME_NOTES_MAX: usize = 16;

pub struct Signals {
    /// Tells the key server of statements, requests, and budgets that are nearly spent.
    pub for_authority: Watch,
    /// Tells relays of statements, confirmations and keys.
    pub for_relays: Watch,
    /// Fires when the authority has answered requests.
    pub answered: watch::Sender<()>,
    /// Carries what this broker and the others of its cluster say of the time.
    pub time_notes: broadcast::Sender<NoteTime>,
    /// Ends a relay's pause before the next renewal of its lease.
    pub lease_wanted: Notify,
    /// There is one signal for each first byte of a reader's identifier, so that one key does not wake a thousand
    /// readers.
    keys: [watch::Sender<()>; 256],
    keys_stored: AtomicU64,
    logs: Mutex<HashMap<Name, watch::Sender<()>>>,
}

impl Signals {
    /// Becomes the store's observer, and passes what the store removes on to `removals`.
    pub fn observe(store: &Store, removals: Arc<Removals>, rng: &mut Random) -> Arc<Self> {
        let signals = Arc::new(Self {
            for_authority: Watch::new(rng),
            for_relays: Watch::new(rng),
            answered: watch::Sender::default(),
            time_notes: broadcast::Sender::new(TIME_NOTES_MAX),
            lease_wanted: Notify::new(),
            keys: std::array::from_fn(|_| watch::Sender::default()),
            keys_stored: AtomicU64::new(0),
            logs: Mutex::default(),
        });
        let observer = signals.clone();
        let ledgers = store.ledgers().subscribe();
        store.observe(move |event| observer.take(event, &ledgers, &removals));
        signals
    }

    /// Fires when the topic has more to read.
    pub fn watch_log(&self, topic: &Name) -> watch::Receiver<()> {
        lock(&self.logs).entry(topic.clone()).or_default().subscribe()
    }

    pub fn notify_log(&self, topic: &Name) {
        let signal = lock(&self.logs).get(topic).cloned();
        if let Some(signal) = signal {
            signal.send_replace(());
        }
    }

    /// Fires when that holder's key has been stored, and for some other holders' keys.
    pub fn watch_key(&self, holder: &Holder) -> watch::Receiver<()> {
        self.key_signal(holder).subscribe()
    }

    /// A count that grows while keys are coming in.
    pub fn keys_stored(&self) -> u64 {
        self.keys_stored.load(Ordering::Relaxed)
    }

    fn key_signal(&self, holder: &Holder) -> &watch::Sender<()> {
        &self.keys[holder.reader.map_or(0, |(id, _)| id.0[0].into())]
    }

    fn take(&self, event: Event, ledgers: &watch::Receiver<Arc<Ledger>>, removals: &Removals) {
        match event {
            Event::Statement(chain, index) => {
                self.for_relays.notify();
                self.for_authority.notify();
                tracing::info!("statement {index} of `{chain}` is in force");
            }
            Event::Confirmation => self.for_relays.notify(),
            Event::Key(holder) => {
                self.keys_stored.fetch_add(1, Ordering::Relaxed);
                self.key_signal(&holder).send_replace(());
                self.for_relays.notify();
            }
            Event::Readable(topic) => self.notify_log(&topic),
            Event::Delivered { topic, epoch, count } => {
                let ledger = ledgers.borrow().clone();
                if let Some(topic) = ledger.topic(&topic) {
                    self.check_budget(topic, epoch, count);
                }
            }
            Event::Request => self.for_authority.notify(),
            Event::Answer => self.answered.send_replace(()),
            Event::Trimmed(topic, trimmed) => removals.trimmed(topic, trimmed),
            Event::Swept(swept) => removals.swept(swept),
            Event::UploadDropped(dropped) => removals.dropped(dropped),
            // Nobody listens until the broker serves.
            Event::Time(note) => drop(self.time_notes.send(note)),
            Event::Anything => {
                self.for_relays.notify();
                self.for_authority.notify();
                self.answered.send_replace(());
                for signal in lock(&self.logs).values().chain(&self.keys) {
                    signal.send_replace(());
                }
            }
        }
    }

    /// Warns of a budget that is running out, and wakes the key server.
    fn check_budget(&self, topic: &Topic, epoch: u64, count: u64) {
        let Ok(Some(budget)) = topic.lock().and_then(|lock| lock.budget()) else { return };
        if count == budget.due_at() || count == budget.0 {
            let name = &topic.name;
            tracing::warn!(
                "epoch {epoch} of {name} has had {count} of its {} deliveries; run `veilbus topic rotate {name}`",
                budget.0
            );
        }
        if count >= budget.due_at() && epoch == topic.epoch() {
            self.for_authority.notify();
        }
    }
}
