//! A home: the folder in which an authority, a broker or a member keeps its keys and its database.
//!
//! This crate is shared by the Veilbus programs and is not a stable interface.

pub mod chains;
mod cursors;
mod damage;
pub mod db;
pub mod files;
mod keyring;
pub mod member_db;
pub mod outfile;
pub mod schema;
pub mod unlock;
pub mod wal;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

pub use veilbus_core::show_roughly;
use veilbus_envelope::{
    Context, Remedy, Result, error,
    identity::{Identity, Role},
    ledger::Ledger,
    passphrase::{Passphrase, is_locked},
    random::SystemRng,
    statement::ChainId,
};
use zeroize::Zeroizing;

use crate::{damage::damaged, db::Database, schema::Schema};

pub const IDENTITY: &str = "identity.key";
pub const DATABASE: &str = "state.db";
pub const CARD: &str = "card.pub";
pub const ZONE: &str = "zone.pub";
/// The folder in which a broker keeps its segments and keys.
pub const STORE: &str = "store";
/// The write-ahead segment, in [`STORE`].
pub const WRITE_AHEAD: &str = "write-ahead";

/// An open home. [`Self::create`] makes one, [`Self::open`] opens one, and [`Self::database`] gives its database.
#[derive(Clone, Debug)]
pub struct Home {
    pub path: PathBuf,
    pub identity: Arc<Identity>,
}

impl Home {
    /// Makes a home, and never overwrites one. The identity is written after `fill` has written the
    /// rest, so a folder that has one is complete.
    pub fn create(
        path: &Path,
        identity: impl Into<Arc<Identity>>,
        passphrase: Option<&Passphrase>,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let identity = identity.into();
        let public = match identity.role() {
            Role::Authority => Some(ZONE),
            Role::Member => Some(CARD),
            Role::Broker => None,
        };
        Self::check_free(path, public.as_slice())?;
        files::create_folder(path)?;
        // Of two commands that race for one folder, only one can make this file.
        files::create_secret(&path.join(DATABASE))?;
        let home = Self { path: path.to_owned(), identity };
        let made = fill(&home).and_then(|()| home.store_identity(passphrase));
        if made.is_err() {
            // None of these existed before, and what is left would block another attempt.
            for file in [IDENTITY, DATABASE].into_iter().chain(public) {
                drop(fs::remove_file(path.join(file)));
            }
        }
        made.map(|()| home)
    }

    /// Refuses a folder that holds a home, or any of the files in `also`.
    pub fn check_free(path: &Path, also: &[&str]) -> Result<()> {
        match [IDENTITY, DATABASE].iter().chain(also).map(|file| path.join(file)).find(|file| file.exists()) {
            Some(file) => Err(error!(Failed, "{} exists, and a home is never overwritten", file.display())
                .with_hint(if file.ends_with(DATABASE) {
                    "it has no identity.key beside it; if the command that made it was cut short, remove the folder"
                } else {
                    "choose another folder"
                })),
            None => Ok(()),
        }
    }

    /// The bytes of an `identity.key`, locked if there is a passphrase.
    pub fn identity_file(&self, passphrase: Option<&Passphrase>) -> Result<Zeroizing<Vec<u8>>> {
        match passphrase {
            Some(passphrase) => passphrase.lock(&self.identity, &mut SystemRng).map(Zeroizing::new),
            None => Ok(self.identity.to_bytes()),
        }
    }

    pub fn store_identity(&self, passphrase: Option<&Passphrase>) -> Result<()> {
        files::write_secret(&self.path.join(IDENTITY), &self.identity_file(passphrase)?)
    }

    pub fn is_locked(&self) -> Result<bool> {
        let file =
            fs::read(self.path.join(IDENTITY)).map(Zeroizing::new).context("cannot read the identity")?;
        Ok(is_locked(&file))
    }

    /// Opens a home. A locked one is opened with [the process's passphrase](unlock).
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, None)
    }

    pub fn open_with(path: &Path, passphrase: Option<&Passphrase>) -> Result<Self> {
        let file = path.join(IDENTITY);
        let bytes = match fs::read(&file) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Err(error!(Failed, "{} is not a Veilbus home", path.display())
                    .with_remedy(Remedy::CheckHomePath));
            }
            read => Zeroizing::new(read.context(format_args!("cannot read {}", file.display()))?),
        };
        let identity = unlock::identity(&bytes, passphrase).map_err(|cause| damaged(&file, cause))?;
        wal::check(&path.join(DATABASE))?;
        Ok(Self { path: path.to_owned(), identity })
    }

    /// Refuses a home of another role.
    pub fn require(self, role: Role) -> Result<Self> {
        let found = self.identity.role();
        let name = self.identity.name();
        if found == role {
            return Ok(self);
        }
        Err(error!(
            Denied,
            "this needs the {role}'s home, and {} is the home of the {found} {name}",
            self.path.display()
        )
        .with_remedy(Remedy::OpenOtherHome))
    }

    /// Opens the home's database, and migrates it, wholly or not at all.
    pub fn database(&self, schema: &Schema) -> Result<Database> {
        checked(Database::open(&self.path.join(DATABASE), schema)?)
    }

    /// Opens the home's database whatever its role and version, for its statements alone.
    pub fn database_unmigrated(&self) -> Result<Database> {
        checked(Database::open_unmigrated(&self.path.join(DATABASE))?)
    }

    /// The zone's own chain, which a home of any role has.
    pub fn zone_ledger(&self) -> Result<Ledger> {
        self.database_unmigrated()?.read(|db| chains::load(db, self.identity.zone_key(), &[ChainId::Zone]))
    }
}

fn checked(mut database: Database) -> Result<Database> {
    database.check_tables(&["statements", "secrets", "cursors", "strikes"])?;
    Ok(database)
}

/// The time since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A panic in another task does not make the value unusable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn a_length_of_time_is_shown_in_one_unit() {
    let shown = [1, 119, 120, 47 * 3600, 365 * 86_400 - 1].map(Duration::from_secs).map(show_roughly);
    assert_eq!(shown, ["1 second", "119 seconds", "2 minutes", "47 hours", "365 days"]);
}
