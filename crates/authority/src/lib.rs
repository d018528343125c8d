//! The authority: decides who reads what, signs it, and issues the keys.
//!
//! A change is made in a [`Draft`], committed to the authority's home, and then pushed to a broker, now
//! or later. This crate is not a stable interface.

mod allow;
mod backup;
mod clock;
mod confirmations;
mod draft;
mod export;
mod issue;
mod key_server;
mod links;
mod lookout;
mod mail;
mod reach;
mod secrets;
mod sync;
mod targets;

use std::{
    fs::{self, File},
    path::Path,
};

pub use allow::{Allowance, parse_rights};
pub use draft::{Draft, Grantee, unknown};
pub use key_server::KeyServer;
pub use lookout::Lookout;
pub use mail::Waiting;
pub use reach::LaggingRelay;
use veilbus_envelope::{
    Context, Digest, Name, Result,
    identity::{Identity, Role},
    ledger::{Accepted, Ledger},
    statement::{ChainId, Change, ZoneStep},
    zone::{Address, ZoneFile},
};
use veilbus_home::{Home, ZONE, chains, db::Database, files, now, schema, unlock};

/// An authority with its home open. Another process that opens the same home waits for this one.
pub struct Authority {
    home: Home,
    database: Database,
    ledger: Ledger,
    /// The place and hash of each statement that a broker showed before this home had it.
    shown: Vec<(ChainId, u64, Digest)>,
    _lock: File,
}

impl Authority {
    /// Founds a zone, and writes its `zone.pub`.
    pub fn init(path: &Path, zone: Name, addresses: &[Address]) -> Result<Home> {
        Home::create(path, Identity::authority(zone.clone()), unlock::known().as_ref(), |home| {
            let distinct = addresses
                .iter()
                .enumerate()
                .filter(|(index, address)| !addresses[..*index].contains(address));
            let steps = std::iter::once(ZoneStep::Found(zone))
                .chain(distinct.map(|(_, address)| ZoneStep::AddAddress(address.clone())));
            let mut authority = Self::open(home.clone())?;
            let mut ledger = authority.ledger.clone();
            let entry =
                ledger.sign(home.identity.signing_key(), now().as_secs(), Change::Zone(steps.collect()))?;
            authority.store(ledger, &[entry], &[])
        })
    }

    pub fn open(home: Home) -> Result<Self> {
        let home = home.require(Role::Authority)?;
        let lock = files::lock_file(&home.path)?;
        lock.lock().context("cannot lock the authority's home")?;
        let mut database = home.database(schema::steps(Role::Authority))?;
        secrets::seal_bare(&mut database, &home)?;
        let ledger = database.read(|db| chains::load_all(db, home.identity.zone_key()))?;
        let mut authority = Self { home, database, ledger, shown: Vec::new(), _lock: lock };
        // A crash may have come between a change to the zone and the writing of its file.
        if !authority.ledger.zone().name().is_empty() {
            authority.write_zone_file()?;
        }
        Ok(authority)
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Makes all of a change durable, or none of it. Also returns whether anything was signed.
    pub fn commit<T>(&mut self, change: impl FnOnce(&mut Draft) -> Result<T>) -> Result<(T, bool)> {
        let held = self.database.read(secrets::held)?;
        let mut draft = Draft::new(self.home.identity.clone(), self.ledger.clone(), held);
        let value = change(&mut draft)?;
        if !draft.targets.is_empty() {
            let save =
                |db: &_| draft.targets.iter().try_for_each(|(topic, key)| targets::save(db, topic, key));
            self.database.write(save)?;
        }
        self.store(draft.ledger, &draft.entries, &draft.secrets)?;
        Ok((value, !draft.entries.is_empty()))
    }

    fn store(
        &mut self,
        ledger: Ledger,
        entries: &[Accepted],
        new_secrets: &[secrets::EpochSecret],
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.database.erase(|db| {
            entries.iter().try_for_each(|entry| chains::save(db, entry))?;
            new_secrets.iter().try_for_each(|secret| secrets::save(db, &self.home.identity, secret))?;
            secrets::destroy_deleted(db, &ledger, entries)
        })?;
        self.ledger = ledger;
        if entries.iter().any(|entry| entry.chain == ChainId::Zone) {
            self.write_zone_file()?;
        }
        Ok(())
    }

    fn write_zone_file(&mut self) -> Result<()> {
        let text = self.zone_file()?.to_text(self.ledger.zone().name());
        let path = self.home.path.join(ZONE);
        if fs::read(&path).is_ok_and(|present| present == text.as_bytes()) {
            return Ok(());
        }
        files::write_public(&path, &text)
    }

    pub fn zone_file(&mut self) -> Result<ZoneFile> {
        let statements = self.database.read(|db| chains::read(db, &ChainId::Zone, chains::ALL))?;
        Ok(ZoneFile { key: self.ledger.key().clone(), statements })
    }
}
