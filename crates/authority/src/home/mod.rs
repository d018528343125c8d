//! The authority's home: its chains and secrets on disk, and their exchange with a broker.

mod backup;
mod catch_up;
mod confirmations;
mod export;
mod holdups;
mod keys;
mod links;
mod live_epochs;
mod push;
mod requests;
mod scope;
mod secrets;
mod targets;
mod updates;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::Path,
};

use veilbus_envelope::{
    Context, Name, Result,
    identity::{Card, Identity, Role},
    ledger::{Accepted, Ledger},
    passphrase::Passphrase,
    random::SystemRng,
    statement::ChainId,
    zone::{Address, ZoneFile},
};
use veilbus_home::{DATABASE, Home, ZONE, chains, db::Database, files, now, schema};

use self::{catch_up::Shown, holdups::Holdups, scope::Scope};
pub use self::{
    export::Exported,
    holdups::list_chains,
    keys::LiveEpochs,
    push::await_other_pushes,
    requests::{Unattended, Waiting, answer, unattended, waiting},
    scope::ReadChains,
};
use crate::{
    Warning,
    draft::{Draft, EpochSecret, Knowledge, Signed, founding},
    event::Observer,
};

/// The authority's home with its database open and its chains read. Any number of processes can have that.
///
/// Open it, [`connect`](Self::connect), [`commit`](Self::commit) a change, [`push`](Self::push), and then
/// [`check_in_force`](Self::check_in_force). It locks the home only to sign and store, and waits for nothing else
/// meanwhile, so no process holds up another's revocation.
pub struct OpenHome {
    home: Home,
    observer: Observer,
    database: Database,
    ledger: Ledger,
    scope: Scope,
    /// The one chain that the call is about, if it is about one.
    subject: Option<ChainId>,
    /// The last row of the statements' table when the ledger was read.
    read_row: Option<i64>,
    /// For each chain, the newest statement that a broker showed before this home had it.
    shown: BTreeMap<ChainId, Shown>,
    /// The chains that have been added to through this handle.
    signed: BTreeSet<ChainId>,
    /// What the last push could not put in force.
    holdups: Holdups,
    /// Whether a push may leave keys to a later one, as only a key server's does.
    may_postpone: bool,
    /// The chains for which the last push has done so.
    postponed: BTreeSet<ChainId>,
}

impl OpenHome {
    /// Founds a zone, and writes its `zone.pub`.
    pub fn found(
        path: &Path,
        zone: Name,
        addresses: &[Address],
        passphrase: Option<&Passphrase>,
    ) -> Result<Home> {
        let identity = Identity::authority(zone, &mut SystemRng);
        Home::create(path, identity, passphrase, |home| {
            let (ledger, entry) = founding(&home.identity, addresses, now().as_secs())?;
            Self::open(home.clone(), Observer::default())?.take_in(ledger, &[entry])
        })
    }

    /// Reads every chain.
    pub fn open(home: Home, observer: Observer) -> Result<Self> {
        Self::open_scope(home, observer, Scope::All, None)
    }

    /// Like [`Self::open`], but reads only what has been stored since an earlier handle gave `read`.
    pub fn reopen(home: Home, observer: Observer, read: ReadChains) -> Result<Self> {
        let database = Database::open(&home.path.join(DATABASE), schema::of(Role::Authority))?;
        Self::read(home, observer, database, read, Scope::All, None)
    }

    /// With a `topic`, it reads no other topic's chain, and so is only for changes to that one.
    pub fn open_for(home: Home, observer: Observer, topic: Option<&Name>) -> Result<Self> {
        let Some(topic) = topic else { return Self::open(home, observer) };
        let scope = Scope::Topics([topic.clone()].into());
        Self::open_scope(home, observer, scope, Some(ChainId::Topic(topic.clone())))
    }

    /// Opens it for a change to the roster alone, which may name these `topics` and add these `cards`. It reads no
    /// other topic's chain.
    pub fn open_roster(home: Home, observer: Observer, topics: &[Name], cards: &[Card]) -> Result<Self> {
        let scope = Scope::Topics(topics.iter().cloned().collect());
        let mut opened = Self::open_scope(home, observer, scope, Some(ChainId::Roster))?;
        for card in cards {
            // The key of a linked zone must be refused, and only the linked topic's chain names that zone.
            let zone = ChainId::Zone.of(card.verifying.zone_id());
            if !opened.database.read(|db| chains::read(db, &zone, 0..1))?.is_empty() {
                return Self::open(opened.home, opened.observer);
            }
        }
        Ok(opened)
    }

    fn open_scope(home: Home, observer: Observer, scope: Scope, subject: Option<ChainId>) -> Result<Self> {
        let home = home.require(Role::Authority)?;
        let schema = schema::of(Role::Authority);
        let database = match scope {
            Scope::All => home.database(schema)?,
            // Checking the tables would read all of them. What is used of them is checked as it is read.
            Scope::Topics(_) => Database::open(&home.path.join(DATABASE), schema)?,
        };
        let nothing = ReadChains { ledger: Ledger::new(home.identity.zone_key()), row: None };
        Self::read(home, observer, database, nothing, scope, subject)
    }

    fn read(
        home: Home,
        observer: Observer,
        database: Database,
        read: ReadChains,
        scope: Scope,
        subject: Option<ChainId>,
    ) -> Result<Self> {
        let mut opened = Self {
            ledger: read.ledger,
            home,
            observer,
            database,
            scope,
            subject,
            read_row: read.row,
            shown: BTreeMap::new(),
            signed: BTreeSet::new(),
            holdups: Holdups::default(),
            may_postpone: false,
            postponed: BTreeSet::new(),
        };
        opened.refresh()?;
        // A crash may have come between a change to the zone and the writing of its file.
        if !opened.ledger.zone().name().is_empty() && opened.due_zone_file()?.is_some() {
            let lock = opened.lock()?;
            opened.write_zone_file(&lock)?;
        }
        Ok(opened)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Whether anything has been signed through this handle.
    pub fn has_signed(&self) -> bool {
        !self.signed.is_empty()
    }

    /// Makes all of a change durable, or none of it. Also returns whether anything was signed.
    ///
    /// `change` runs while the home is locked, so it must not wait, nor write to any output.
    pub fn commit<T>(&mut self, change: impl FnOnce(&mut Draft) -> Result<T>) -> Result<(T, bool)> {
        let lock = self.lock()?;
        self.refresh()?;
        let knowledge = self.knowledge()?;
        let identity = self.home.identity.clone();
        let mut rng = SystemRng;
        let mut draft = Draft::new(&identity, self.ledger.clone(), knowledge, now().as_secs(), &mut rng);
        let changed = change(&mut draft);
        let mut warnings = draft.take_warnings();
        let outcome =
            changed.and_then(|value| Ok((value, self.store_draft(&lock, draft.finish(), &mut warnings)?)));
        drop(lock);
        for warning in warnings {
            self.observer.warn(warning);
        }
        outcome
    }

    /// Returns whether anything was signed.
    fn store_draft(&mut self, lock: &File, signed: Signed, warnings: &mut Vec<Warning>) -> Result<bool> {
        if !signed.targets.is_empty() {
            self.database.write(|db| {
                signed.targets.iter().try_for_each(|(topic, target)| targets::save(db, topic, target))
            })?;
        }
        self.store(signed.ledger, &signed.entries, &signed.secrets)?;
        // The change is saved by now, so a full disk must neither hide that nor keep it from being pushed.
        if let Err(cause) = self.finish_storing(lock, &signed.entries) {
            warnings.push(Warning::HomeUnfinished(cause));
        }
        self.signed.extend(signed.entries.iter().map(|entry| entry.chain.clone()));
        Ok(!signed.entries.is_empty())
    }

    fn knowledge(&mut self) -> Result<Knowledge> {
        let held = self.database.read(|db| secrets::held(db, &self.ledger))?;
        let epochs: u64 = self.ledger.topics().map(|topic| topic.epoch() + 1 - topic.first_epoch).sum();
        // A secret is missing after a restore, or because a damaged index hides it.
        if (held.len() as u64) < epochs {
            self.database.check_tables(&["secrets"])?;
        }
        Ok(Knowledge {
            secrets: held,
            has_all_topics: matches!(self.scope, Scope::All),
            outdated: self.outdated(),
        })
    }

    fn lock(&self) -> Result<File> {
        let lock = files::lock_file(&self.home.path)?;
        lock.lock().context("cannot lock the authority's home")?;
        Ok(lock)
    }

    /// Stores what was signed elsewhere. `ledger` is this one with those `entries`.
    fn take_in(&mut self, mut ledger: Ledger, entries: &[Accepted]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let lock = self.lock()?;
        // Storing destroys what the ledger has no use for, so the ledger needs what other processes have added since.
        let mut extended: Vec<_> = entries.iter().map(|entry| entry.chain.clone()).collect();
        extended.dedup();
        self.database.read(|db| chains::extend(db, &mut ledger, &extended))?;
        self.store(ledger, entries, &[])?;
        self.finish_storing(&lock, entries)
    }

    /// Commits, all or nothing. [`Self::finish_storing`] follows.
    fn store(&mut self, ledger: Ledger, entries: &[Accepted], new_secrets: &[EpochSecret]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.database.begin_erasing(|db| {
            for entry in entries {
                chains::save(db, entry)?;
                scope::note_stored(db, entry)?;
            }
            for secret in new_secrets {
                secrets::save(db, &self.home.identity, secret)?;
            }
            secrets::destroy_deleted(db, &ledger, entries)
        })?;
        self.ledger = ledger;
        Ok(())
    }

    /// Clears destroyed secrets from the database's files, and brings `zone.pub` up to date.
    fn finish_storing(&mut self, lock: &File, entries: &[Accepted]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let erased = self.database.finish_erasing();
        if entries.iter().any(|entry| entry.chain == ChainId::Zone) {
            self.write_zone_file(lock)?;
        }
        erased
    }

    /// The lock keeps an older text from taking the place of a newer one.
    fn write_zone_file(&mut self, _lock: &File) -> Result<()> {
        match self.due_zone_file()? {
            Some(text) => files::write_public(&self.home.path.join(ZONE), &text),
            None => Ok(()),
        }
    }

    /// The text that `zone.pub` should have, unless it has it.
    fn due_zone_file(&mut self) -> Result<Option<String>> {
        let text = self.zone_file()?.to_text(self.ledger.zone().name());
        let is_current = fs::read(self.home.path.join(ZONE)).is_ok_and(|present| present == text.as_bytes());
        Ok((!is_current).then_some(text))
    }

    pub fn zone_file(&mut self) -> Result<ZoneFile> {
        let statements = self.database.read(|db| chains::read(db, &ChainId::Zone, chains::ALL))?;
        Ok(ZoneFile { key: self.ledger.key().clone(), statements })
    }
}
