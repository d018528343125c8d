//! The ways into a database: a queue of changes, and a few readers. Also the embedded store's writer.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    thread,
};

use rusqlite::Connection;
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::Instant,
};
use veilbus_envelope::{Context, Error, Result, error, identity::Identity};
use veilbus_home::db::{Database, Sql};

use crate::{
    SCHEMA,
    change::{AnyChange, AnyOutput, Change},
    clock::Timeline,
    machine::{Machine, Outlet},
};

const READERS: usize = 4;
/// With records of 640 KiB at most, this bounds one transaction.
const GROUP_MAX: usize = 64;

#[derive(Clone)]
pub struct Engine {
    pub outlet: Arc<Outlet>,
    jobs: mpsc::UnboundedSender<Job>,
    readers: Arc<Mutex<Vec<Database>>>,
    idle_readers: Arc<Semaphore>,
    /// Declared after `jobs`, whose end is what stops the thread.
    _writer: Option<Arc<Writer>>,
}

pub type Reply = oneshot::Sender<Result<AnyOutput>>;

pub struct Job {
    pub change: AnyChange,
    pub queued: Instant,
    pub reply: Reply,
}

impl Engine {
    /// An engine whose changes the caller takes from the queue and brings to the machine.
    pub fn open(file: &Path, broker: &Identity) -> Result<(Self, Machine, mpsc::UnboundedReceiver<Job>)> {
        let (machine, (jobs, queue)) = (Machine::open(file, broker)?, mpsc::unbounded_channel());
        let readers = (0..READERS).map(|_| Database::open(file, SCHEMA)).collect::<Result<_>>()?;
        let engine = Self {
            outlet: machine.outlet.clone(),
            jobs,
            readers: Arc::new(Mutex::new(readers)),
            idle_readers: Arc::new(Semaphore::new(READERS)),
            _writer: None,
        };
        Ok((engine, machine, queue))
    }

    pub fn embedded(file: &Path, broker: &Identity) -> Result<Self> {
        let (engine, mut machine, queue) = Self::open(file, broker)?;
        machine.recover()?;
        let writer = thread::Builder::new().name("store".into()).spawn(move || commit_groups(machine, queue));
        let writer = Writer(Some(writer.context("cannot start the store's thread")?));
        Ok(Self { _writer: Some(writer.into()), ..engine })
    }

    /// Queues a change now. It shares a commit with whatever else is waiting.
    pub fn write<C: Change>(&self, change: C) -> impl Future<Output = Result<C::Output>> + use<C> {
        let (reply, answer) = oneshot::channel();
        // If the writer is gone, so is `reply`, and the caller learns it from that.
        drop(self.jobs.send(Job { change: change.into(), queued: Instant::now(), reply }));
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
        let permit = self.idle_readers.clone().acquire_owned().await.map_err(|_| stopped())?;
        let readers = self.readers.clone();
        let value = blocking(move || {
            let mut reader = readers.lock().ok().and_then(|mut idle| idle.pop()).ok_or_else(stopped)?;
            let value = reader.read(work);
            readers.lock().map_err(|_| stopped())?.push(reader);
            drop(permit);
            value
        })
        .await;
        drop(self.outlet.is_ahead.subscribe().wait_for(|is_ahead| !is_ahead).await);
        value
    }
}

struct Writer(Option<thread::JoinHandle<()>>);

impl Drop for Writer {
    /// Lets the writer finish and close the database, so that a stopped broker's home is one file.
    fn drop(&mut self) {
        drop(self.0.take().map(thread::JoinHandle::join));
    }
}

pub fn stopped() -> Error {
    error!(Failed, "the broker's store has stopped")
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| stopped())?
}

fn commit_groups(mut machine: Machine, mut queue: mpsc::UnboundedReceiver<Job>) {
    let mut group = Vec::new();
    while queue.blocking_recv_many(&mut group, GROUP_MAX) > 0 {
        let outcomes: Vec<_> = match commit(&mut machine, &group) {
            Ok(outputs) => outputs.into_iter().map(Ok).collect(),
            Err(failure) if group.len() == 1 => vec![Err(failure)],
            // Each job runs alone, so that one damaged topic does not stop the others.
            Err(_) => group.chunks(1).map(|job| Ok(commit(&mut machine, job)?.remove(0))).collect(),
        };
        // A caller that has gone away needs no answer.
        group.drain(..).zip(outcomes).for_each(|(job, outcome)| drop(job.reply.send(outcome)));
    }
}

fn commit(machine: &mut Machine, group: &[Job]) -> Result<Vec<AnyOutput>> {
    // A deletion that fails leaves the write-ahead log as large as the disk allows. Earlier commits in that log would
    // then find no room in the database's file, and it could never be emptied.
    if group.iter().any(|job| matches!(&job.change, AnyChange::Accept(accept) if accept.is_deletion())) {
        // The deletion may succeed all the same, and it is what frees room.
        drop(machine.database.checkpoint());
    }
    let now_ms = machine.outlet.clock.now_ms();
    machine.commit(group.iter().any(|job| job.change.erases()), false, |step| {
        step.now_ms = now_ms;
        let changed_rows = step.db.total_changes();
        let outputs = group.iter().map(|job| job.change.apply(step)).collect::<Sql<_>>()?;
        // A commit that has stamped nothing needs neither a sync nor room on the disk.
        if step.db.total_changes() != changed_rows {
            Timeline::advance(step.db, now_ms)?;
        }
        Ok(outputs)
    })
}
