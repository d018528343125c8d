//! The one writer of a database: applies changes, keeps the ledger in step, and tells of what happened.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use rusqlite::ErrorCode;
use tokio::sync::watch;
use veilbus_envelope::{Result, identity::Identity, ledger::Ledger};
use veilbus_home::{
    chains,
    db::{Database, Fault, Sql},
};

use crate::{
    SCHEMA,
    change::{AnyChange, AnyOutput, Event, Step},
};

pub struct Outlet {
    pub ledgers: watch::Sender<Arc<Ledger>>,
    pub observer: OnceLock<Box<dyn Fn(Event) + Send + Sync>>,
}

pub struct Machine {
    pub database: Database,
    pub outlet: Arc<Outlet>,
    is_relay: bool,
}

impl Machine {
    pub fn open(file: &Path, broker: &Identity) -> Result<Self> {
        let mut database = Database::open(file, SCHEMA)?;
        let ledger = database.read(|db| chains::load_all(db, broker.zone_key()))?;
        let is_relay = ledger.zone().relays.contains(&broker.id());
        let outlet = Outlet { ledgers: watch::Sender::new(ledger.into()), observer: OnceLock::new() };
        Ok(Self { database, outlet: outlet.into(), is_relay })
    }

    /// Runs `work` in one transaction, and makes its effects known once that is committed.
    pub fn commit<T>(&mut self, erases: bool, work: impl FnOnce(&mut Step) -> Sql<T>) -> Result<T> {
        let (before, is_relay) = (self.outlet.ledgers.borrow().clone(), self.is_relay);
        let work = |db: &rusqlite::Connection| {
            let mut step = Step { db, now_ms: 0, ledger: before.clone(), is_relay, events: Vec::new() };
            work(&mut step).map(|value| (value, step.ledger, step.events))
        };
        let (value, ledger, mut events) =
            if erases { self.database.erase(work) } else { self.database.write(work) }?;
        if !Arc::ptr_eq(&ledger, &before) {
            self.outlet.ledgers.send_replace(ledger);
        }
        events.dedup();
        self.tell(events);
        Ok(value)
    }

    /// Takes the contents of the database in `file`, whose statements are checked first.
    pub fn load(&mut self, file: &Path) -> Result<()> {
        let (mut other, key) = (Database::open(file, SCHEMA)?, self.outlet.ledgers.borrow().key().clone());
        let ledger = other.read(|db| chains::load_all(db, &key))?;
        self.database.replace_with(&other)?;
        self.outlet.ledgers.send_replace(ledger.into());
        self.tell(vec![Event::Anything]);
        Ok(())
    }

    fn tell(&self, events: Vec<Event>) {
        if let Some(observer) = self.outlet.observer.get() {
            events.into_iter().for_each(observer);
        }
    }
}

impl Step<'_> {
    /// The inner error is the change's own, which every broker meets alike. The outer one is this disk's.
    pub fn attempt(&mut self, change: &AnyChange) -> Sql<Sql<AnyOutput>> {
        let (db, ledger, events) = (self.db, self.ledger.clone(), self.events.len());
        db.prepare_cached("SAVEPOINT change")?.execute([])?;
        let outcome = match change.apply(self) {
            Err(Fault::Sql(cause))
                if cause.sqlite_error_code().is_some_and(|code| code != ErrorCode::ConstraintViolation) =>
            {
                return Err(cause.into());
            }
            outcome => outcome,
        };
        if outcome.is_err() {
            db.execute_batch("ROLLBACK TO change")?;
            self.ledger = ledger;
            self.events.truncate(events);
        }
        db.prepare_cached("RELEASE change")?.execute([])?;
        Ok(outcome)
    }
}
