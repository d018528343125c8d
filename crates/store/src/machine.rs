//! The one writer of a database: applies changes, keeps the ledger in step, and tells of what happened.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use rusqlite::{Connection, ErrorCode};
use tokio::sync::watch;
use veilbus_envelope::{Result, identity::Identity, ledger::Ledger};
use veilbus_home::{
    chains,
    db::{Database, Fault, Sql},
};

use crate::{
    SCHEMA,
    body::Staged,
    change::{AnyChange, AnyOutput, Event, Isolation, Step},
    clock::{Clock, SystemClocks, TimeSource, Timeline},
};

/// What the machine shares with the store's handles.
pub struct Outlet {
    pub ledgers: watch::Sender<Arc<Ledger>>,
    /// Whether readers may see rows that rely on a ledger which is not yet in `ledgers`.
    pub is_ahead: watch::Sender<bool>,
    pub is_relay: bool,
    pub clock: Clock,
    pub observer: OnceLock<Box<dyn Fn(Event) + Send + Sync>>,
}

impl Outlet {
    fn apply<T>(&self, db: &Connection, work: impl FnOnce(&mut Step) -> Sql<T>) -> Sql<Applied<T>> {
        let before = self.ledgers.borrow().clone();
        let mut step = Step {
            db,
            now_ms: 0,
            ledger: before.clone(),
            is_relay: self.is_relay,
            events: Vec::new(),
            staged: None,
            placed: None,
        };
        let value = work(&mut step)?;
        let ledger = (!Arc::ptr_eq(&step.ledger, &before)).then_some(step.ledger);
        Ok(Applied { value, ledger, events: step.events })
    }

    /// Publishes a commit's ledger, if that has changed, and lets reads return.
    fn settle(&self, ledger: Option<Arc<Ledger>>) {
        if let Some(ledger) = ledger {
            self.ledgers.send_replace(ledger);
        }
        self.is_ahead.send_replace(false);
    }
}

/// Work that has been applied, with what is to be made known once it is durable.
pub struct Applied<T> {
    value: T,
    /// The new ledger; `None` if it has not changed.
    ledger: Option<Arc<Ledger>>,
    events: Vec<Event>,
}

/// The database's writer. Whoever owns it takes changes from a queue or a journal, and runs them in [`Self::commit`].
pub struct Machine {
    pub database: Database,
    pub outlet: Arc<Outlet>,
}

impl Machine {
    pub fn open(file: &Path, broker: &Identity) -> Result<Self> {
        Self::new(Database::open(file, SCHEMA)?, broker, Arc::new(SystemClocks::new()))
    }

    pub fn new(mut database: Database, broker: &Identity, time: Arc<dyn TimeSource>) -> Result<Self> {
        let ledger = database.read(|db| chains::load_all(db, broker.zone_key()))?;
        let is_relay = ledger.zone().relays.contains(&broker.id());
        let outlet = Outlet {
            ledgers: watch::Sender::new(ledger.into()),
            is_ahead: watch::Sender::new(false),
            is_relay,
            clock: Clock::new(broker.id(), database.read(Timeline::read)?, time),
            observer: OnceLock::new(),
        };
        Ok(Self { database, outlet: outlet.into() })
    }

    /// Runs `work` in one transaction, with all that is [held](Self::hold), and makes its effects known once that is
    /// committed.
    pub fn commit<T>(&mut self, work: impl FnOnce(&mut Step) -> Sql<T>) -> Result<T> {
        let outlet = &self.outlet;
        let committed = self.database.write(|db| {
            let applied = outlet.apply(db, work)?;
            let timeline = Timeline::read(db)?;
            outlet.is_ahead.send_replace(applied.ledger.is_some());
            Ok((applied, timeline))
        });
        let (mut applied, timeline) = committed.inspect_err(|_| outlet.settle(None))?;
        outlet.settle(applied.ledger.take());
        outlet.clock.adopt(timeline);
        Ok(self.announce(applied))
    }

    /// Runs `work`, which must not change the ledger, and leaves the transaction open. Once the work is durable some
    /// other way, [announce](Self::announce) it.
    pub fn hold<T>(&mut self, work: impl FnOnce(&mut Step) -> Sql<T>) -> Result<Applied<T>> {
        self.database.hold(|db| self.outlet.apply(db, work))
    }

    pub fn announce<T>(&self, Applied { value, mut events, .. }: Applied<T>) -> T {
        events.dedup();
        self.tell(events);
        value
    }

    /// Takes the contents of the database in `file`, whose statements are checked first.
    pub fn load(&mut self, file: &Path) -> Result<()> {
        let mut other = Database::open(file, SCHEMA)?;
        let key = self.outlet.ledgers.borrow().key().clone();
        let ledger = other.read(|db| chains::load_all(db, &key))?;
        self.outlet.is_ahead.send_replace(true);
        let replaced = self.database.replace_with(&other);
        self.outlet.settle(replaced.is_ok().then(|| ledger.into()));
        replaced?;
        self.outlet.clock.adopt(self.database.read(Timeline::read)?);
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
    /// Applies a change whose body may have gone to a segment ahead of it.
    pub fn apply_staged(&mut self, change: &AnyChange, staged: Option<Staged>) -> Sql<AnyOutput> {
        self.staged = staged;
        self.placed = None;
        let output = change.apply(self);
        self.staged = None;
        output
    }

    /// Applies one change. The inner error is the change's own, which every broker meets alike. The outer one is
    /// this disk's.
    pub fn attempt(&mut self, change: &AnyChange, isolation: Isolation) -> Sql<Sql<AnyOutput>> {
        if isolation == Isolation::None {
            return change.apply(self).map(Ok);
        }
        let db = self.db;
        let ledger_before = self.ledger.clone();
        let events_before = self.events.len();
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
            self.ledger = ledger_before;
            self.events.truncate(events_before);
        }
        db.prepare_cached("RELEASE change")?.execute([])?;
        Ok(outcome)
    }
}
