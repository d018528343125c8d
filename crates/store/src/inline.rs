//! A store in memory that works on its caller's thread, for tests and simulations.
//!
//! It applies the same changes with the same machine as the embedded store, keeps bodies and keys in their rows, and
//! its futures are ready at once.

use std::sync::{Arc, Mutex};

use veilbus_envelope::{Result, identity::Identity, ledger::Accepted};
use veilbus_home::{db::Database, lock};

use crate::{SCHEMA, Store, clock::TimeSource, engine::Engine, machine::Machine, statements::save_all};

/// The contents of a store's database at one moment: what a crash would leave, or a backup would hold.
pub struct Image(Mutex<Database>);

impl Image {
    /// An image with empty tables. Making them takes far longer than copying them, so keep one for many stores.
    pub fn empty() -> Result<Self> {
        Ok(Self(Mutex::new(Database::in_memory(Some(SCHEMA))?)))
    }

    /// A copy that also holds the zone's chain, as the database of a new broker home does.
    pub fn with_statements(&self, zone_chain: &[Accepted]) -> Result<Self> {
        let mut database = self.copy()?;
        database.write(|db| save_all(db, zone_chain))?;
        Ok(Self(Mutex::new(database)))
    }

    fn copy(&self) -> Result<Database> {
        let mut database = Database::in_memory(None)?;
        database.replace_with(&lock(&self.0))?;
        Ok(database)
    }
}

impl Store {
    /// Opens a copy of `image`, with the recovery that follows any start.
    pub fn open_inline(image: &Image, broker: &Identity, time: Arc<dyn TimeSource>) -> Result<Self> {
        let machine = Machine::new(image.copy()?, broker, time)?;
        Ok(Self { engine: Engine::inline(machine)?, cluster: None })
    }

    /// What a store from [`Self::open_inline`] has committed so far.
    pub fn image(&self) -> Result<Image> {
        let mut database = Database::in_memory(None)?;
        self.engine.copy_inline(&mut database)?;
        Ok(Image(Mutex::new(database)))
    }
}
