//! The broker's store: each topic's log, the statements, the keys and the groups' cursors.
//!
//! Every write is a [`change::Change`] that is applied to a SQLite database. In the embedded store that database, with
//! the segments and keys beside it, is the truth. In a cluster the truth is a journal of changes in NATS JetStream,
//! which each broker applies to a working copy of its own.
//!
//! Every change is stored when its future resolves, and every record carries a checksum, because neither SQLite nor a
//! file system would notice a flipped bit. This crate is not a stable interface.

mod append;
mod batches;
mod body;
mod change;
mod checksum;
mod clock;
mod cluster;
mod confirmations;
mod deliveries;
mod embedded;
mod engine;
mod extent;
mod files;
mod generations;
mod groups;
mod inline;
mod key_rows;
mod keys;
mod machine;
mod moving;
mod named_runs;
mod open_uploads;
mod passages;
mod purge;
mod read;
mod receipts;
mod recovery;
mod relay_leases;
mod replica;
mod requests;
mod retention;
mod scratch;
mod size;
mod source;
mod statements;
mod transfer;
mod uploads;
mod vault;
mod windows;

use std::sync::Arc;

pub use append::{Placement, Resumed};
pub use batches::{Append, NewKey, Refusal, RunId};
pub use change::Event;
pub use clock::{Clock, NOTE_INTERVAL, NoteTime, TimeSource};
pub use cluster::{Durability, Nats};
#[doc(hidden)]
pub use embedded::Entry as WriteAheadEntry;
pub use extent::Extent;
pub use files::DiskUse;
#[doc(hidden)]
pub use files::sound_payloads;
pub use groups::{LEASE, MemberId};
pub use inline::Image;
pub use open_uploads::{DropCause, DroppedUpload, UnfinishedUpload, UploadId, UploadVersion};
pub use passages::PassageOfKey;
pub use read::{Page, StoredBatch, StoredKey};
pub use relay_leases::Renewal;
pub use replica::{Absence, Copied, Gap, ReplicaId};
pub use requests::{Answer, Posted, StoredRequest, Withdrawal};
pub use retention::{Swept, Trimmed};
pub use size::TopicSize;
use tokio::sync::watch;
pub use transfer::{Location, Summary, transfer};
pub use uploads::StoredChunk;
use veilbus_envelope::{
    Result,
    ledger::{Accepted, Ledger},
};
use veilbus_home::{
    Home,
    schema::{STATEMENTS, Schema},
};
pub use windows::{Contribution, Vacancy};

use crate::{cluster::Cluster, engine::Engine};

/// The tables of a broker's home.
pub const SCHEMA: &Schema = &Schema {
    oldest_version: 5,
    tables: &[STATEMENTS, include_str!("schema/5.sql")],
    migrations: &[&[include_str!("schema/6.sql")]],
};

/// A handle on the store.
///
/// Open one with [`Self::open`], [`Self::open_cluster`] or [`Self::open_inline`], and start its [clock](Self::clock).
/// A topic's records are applied in the order in which their methods are called, and so are all other changes.
/// [`Self::observe`] tells of each as it commits,
/// and [`Self::ledger`] gives what the stored statements say.
pub struct Store {
    engine: Engine,
    /// The journal in JetStream; `None` if the database itself is the truth.
    cluster: Option<Cluster>,
}

impl Store {
    /// Makes the store of a new broker home, holding the zone's chain.
    pub fn create(home: &Home, zone_chain: &[Accepted]) -> Result<()> {
        home.database(SCHEMA)?.write(|db| statements::save_all(db, zone_chain))
    }

    /// Opens the home's embedded store, which must not be in use. This migrates one of an earlier format.
    pub fn open(home: &Home) -> Result<Self> {
        scratch::Scratch::clear(&home.path)?;
        Ok(Self { engine: embedded::open(&home.path, &home.identity)?, cluster: None })
    }

    /// A watch on the ledger, which changes only after the statement behind it is stored. Take a clone and let go:
    /// a second borrow while one is held deadlocks with a writer that has come between them.
    pub fn ledgers(&self) -> &watch::Sender<Arc<Ledger>> {
        &self.engine.outlet.ledgers
    }

    pub fn is_relay(&self) -> bool {
        self.engine.outlet.is_relay
    }

    /// Whether other brokers may be serving from the same store.
    pub fn is_shared(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn ledger(&self) -> Arc<Ledger> {
        self.ledgers().borrow().clone()
    }

    /// Sets who is told of each change, whichever broker made it, before its future resolves.
    pub fn observe(&self, observer: impl Fn(Event) + Send + Sync + 'static) {
        self.engine.outlet.observer.get_or_init(|| Box::new(observer));
    }
}
