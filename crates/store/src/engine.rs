//! The ways into a database: a queue of changes, and a few readers.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use rusqlite::Connection;
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::Instant,
};
use veilbus_envelope::{Error, Result, error, identity::Identity};
use veilbus_home::{
    db::{Database, Sql},
    lock,
};

use crate::{
    SCHEMA,
    change::{AnyChange, AnyOutput, Change, Step},
    clock::Timeline,
    embedded::Embedded,
    machine::{Machine, Outlet},
};

const READERS: usize = 4;

/// A handle on one database: [`Self::write`] queues a change, and [`Self::read`] runs a query on a snapshot.
#[derive(Clone)]
pub struct Engine {
    pub outlet: Arc<Outlet>,
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    /// The writer is declared last, so that its connection is the one that closes the database.
    Embedded { readers: Arc<Readers>, writer: Arc<Embedded> },
    /// Changes wait in a queue for a cluster's journal.
    Journal { readers: Arc<Readers>, jobs: mpsc::UnboundedSender<Job> },
    /// The caller's thread does all the work, so every future is ready at once.
    Inline(Arc<Mutex<Machine>>),
}

struct Readers {
    idle: Mutex<Vec<Database>>,
    /// There is a permit for each idle connection.
    permits: Arc<Semaphore>,
}

impl Readers {
    fn open(file: &Path) -> Result<Arc<Self>> {
        let idle = (0..READERS).map(|_| Database::open(file, SCHEMA)).collect::<Result<_>>()?;
        Ok(Arc::new(Self { idle: Mutex::new(idle), permits: Arc::new(Semaphore::new(READERS)) }))
    }
}

pub type Reply = oneshot::Sender<Result<AnyOutput>>;

/// A change that waits for the machine, with the way to its caller.
pub struct Job {
    pub change: AnyChange,
    pub queued: Instant,
    pub reply: Reply,
}

impl Engine {
    pub fn over_embedded(file: &Path, outlet: Arc<Outlet>, embedded: Embedded) -> Result<Self> {
        Ok(Self {
            outlet,
            backend: Backend::Embedded { readers: Readers::open(file)?, writer: Arc::new(embedded) },
        })
    }

    /// An engine whose changes the caller takes from the queue and brings to the machine.
    pub fn open(file: &Path, broker: &Identity) -> Result<(Self, Machine, mpsc::UnboundedReceiver<Job>)> {
        let machine = Machine::open(file, broker)?;
        let (jobs, queue) = mpsc::unbounded_channel();
        let backend = Backend::Journal { readers: Readers::open(file)?, jobs };
        Ok((Self { outlet: machine.outlet.clone(), backend }, machine, queue))
    }

    /// An engine that needs neither a thread nor a runtime, and has no files but its database.
    pub fn inline(mut machine: Machine) -> Result<Self> {
        machine.check_tables()?;
        machine.repair(None);
        Ok(Self { outlet: machine.outlet.clone(), backend: Backend::Inline(Arc::new(Mutex::new(machine))) })
    }

    pub fn embedded(&self) -> Option<&Embedded> {
        match &self.backend {
            Backend::Embedded { writer, .. } => Some(writer),
            Backend::Journal { .. } | Backend::Inline(_) => None,
        }
    }

    /// Queues a change now. It shares a commit with whatever else is waiting.
    pub fn write<C: Change>(&self, change: C) -> impl Future<Output = Result<C::Output>> + use<C> {
        let (reply, answer) = oneshot::channel();
        let job = Job { change: change.into(), queued: Instant::now(), reply };
        // If the writer is gone, so is `reply`, and the caller learns it from that.
        match &self.backend {
            Backend::Embedded { writer, .. } => writer.submit(job),
            Backend::Journal { jobs, .. } => drop(jobs.send(job)),
            Backend::Inline(machine) => {
                let now_ms = self.outlet.clock.now_ms();
                let outputs =
                    lock(machine).commit(|step| apply_changes(step, now_ms, std::slice::from_ref(&job)));
                drop(job.reply.send(outputs.map(|mut outputs| outputs.remove(0))));
            }
        }
        async move {
            let output = answer.await.map_err(|_| stopped())??;
            Ok(*output.downcast().expect("a reply holds its own change's output"))
        }
    }

    /// Runs `work` on a snapshot, off the I/O threads. When it returns, the ledger is no older than that snapshot.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Sql<T> + Send + 'static,
    ) -> Result<T> {
        let readers = match &self.backend {
            Backend::Embedded { writer, .. } if writer.is_ahead_of_readers() => {
                return writer.read(work).await;
            }
            Backend::Embedded { readers, .. } | Backend::Journal { readers, .. } => readers.clone(),
            Backend::Inline(machine) => return lock(machine).database.read(work),
        };
        let permit = readers.permits.clone().acquire_owned().await.map_err(|_| stopped())?;
        let value = blocking(move || {
            let mut reader = readers.idle.lock().ok().and_then(|mut idle| idle.pop()).ok_or_else(stopped)?;
            let value = reader.read(work);
            readers.idle.lock().map_err(|_| stopped())?.push(reader);
            drop(permit);
            value
        })
        .await;
        drop(self.outlet.is_ahead.subscribe().wait_for(|is_ahead| !is_ahead).await);
        value
    }

    /// Copies an inline engine's database into `other`.
    pub fn copy_inline(&self, other: &mut Database) -> Result<()> {
        match &self.backend {
            Backend::Inline(machine) => other.replace_with(&lock(machine).database),
            _ => Err(error!(Invalid, "only a store in memory has an image")),
        }
    }
}

pub fn stopped() -> Error {
    error!(Failed, "the broker's store has stopped")
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| stopped())?
}

/// Commits the jobs together. If that fails each runs alone, so that one damaged topic does not stop the others.
pub fn together_or_alone<J, T>(jobs: &[J], mut commit: impl FnMut(&[J]) -> Result<Vec<T>>) -> Vec<Result<T>> {
    match commit(jobs) {
        Ok(outputs) => outputs.into_iter().map(Ok).collect(),
        Err(failure) if jobs.len() == 1 => vec![Err(failure)],
        Err(_) => jobs.chunks(1).map(|job| Ok(commit(job)?.remove(0))).collect(),
    }
}

pub fn apply_changes(step: &mut Step, now_ms: u64, jobs: &[Job]) -> Sql<Vec<AnyOutput>> {
    step.now_ms = now_ms;
    let changed_rows = step.db.total_changes();
    let outputs = jobs.iter().map(|job| job.change.apply(step)).collect::<Sql<_>>()?;
    // A commit that has stamped nothing needs neither a sync nor room on the disk.
    if step.db.total_changes() != changed_rows {
        Timeline::advance(step.db, now_ms)?;
    }
    Ok(outputs)
}
