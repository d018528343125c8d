//! Turning the store's events, whichever broker caused them, into news for the calls that wait here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;
use veilbus_envelope::{Name, ledger::Ledger, topic::Topic};
use veilbus_store::{Event, Store};

use crate::{news::News, shared::lock};

pub struct Signals {
    /// Tells of statements, letters, and budgets that are nearly spent.
    pub for_authority: News,
    /// Tells of statements and keys.
    pub for_relays: News,
    /// Fires when the authority has answered letters.
    pub answered: watch::Sender<()>,
    pub keys_arrived: watch::Sender<()>,
    appended: Mutex<HashMap<Name, watch::Sender<()>>>,
}

impl Signals {
    pub fn of(store: &Store) -> Arc<Self> {
        let signals = Arc::new(Self {
            for_authority: News::new(),
            for_relays: News::new(),
            answered: watch::Sender::default(),
            keys_arrived: watch::Sender::default(),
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

    fn take(&self, event: Event, ledger: impl FnOnce() -> Arc<Ledger>) {
        match event {
            Event::Statement(chain, index) => {
                self.for_relays.tell();
                self.for_authority.tell();
                tracing::info!("statement {index} of `{chain}` is in force");
            }
            Event::Key => {
                self.keys_arrived.send_replace(());
                self.for_relays.tell();
            }
            Event::Readable(topic) => self.appended(&topic).send_replace(()),
            Event::Delivered { topic, epoch, count } => {
                ledger().topic(&topic).inspect(|topic| self.check_budget(topic, epoch, count));
            }
            Event::Letter => self.for_authority.tell(),
            Event::Answer => self.answered.send_replace(()),
            Event::Anything => {
                self.for_relays.tell();
                self.for_authority.tell();
                for signal in lock(&self.appended).values().chain([&self.answered, &self.keys_arrived]) {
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
