//! The threads behind the store: one writer that commits in groups, and a few readers.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
};

use rusqlite::Connection;
use tokio::sync::{Semaphore, oneshot};
use veilbus_envelope::{Context, Error, Result, error};
use veilbus_home::{
    Home,
    db::{Database, Sql},
};

use crate::SCHEMA;

const READERS: usize = 4;
/// With records of 640 KiB at most, this bounds one transaction.
const GROUP_MAX: usize = 64;

pub struct Engine {
    jobs: Option<mpsc::Sender<Box<dyn Job>>>,
    writer: Option<thread::JoinHandle<()>>,
    readers: Arc<Mutex<Vec<Database>>>,
    idle_readers: Arc<Semaphore>,
}

/// Whether a change deletes secrets, which must then leave the disk too.
#[derive(Clone, Copy, PartialEq)]
pub enum Deleted {
    Reuse,
    Overwrite,
}

impl Engine {
    pub fn start(home: &Home) -> Result<Self> {
        let writer = home.database(SCHEMA)?;
        let readers = (0..READERS).map(|_| home.database(SCHEMA)).collect::<Result<_>>()?;
        let (jobs, queue) = mpsc::channel();
        let writer = thread::Builder::new().name("store".into()).spawn(move || commit_groups(writer, queue));
        Ok(Self {
            jobs: Some(jobs),
            writer: Some(writer.context("cannot start the store's thread")?),
            readers: Arc::new(Mutex::new(readers)),
            idle_readers: Arc::new(Semaphore::new(READERS)),
        })
    }

    /// Queues `work` now. It shares a transaction with whatever else is waiting, so it must report a
    /// refusal as a value, before it has changed anything: an error undoes the whole group.
    pub fn write<T, F>(&self, deleted: Deleted, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&Connection) -> Sql<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            // If the writer is gone, so is `reply`, and the caller learns it from that.
            drop(jobs.send(Box::new(Pending { work, deleted, value: None, reply })));
        }
        async move { answer.await.unwrap_or_else(|_| Err(stopped())) }
    }

    /// Runs `work` on a snapshot, off the I/O threads.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Sql<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.idle_readers.clone().acquire_owned().await.map_err(|_| stopped())?;
        let readers = self.readers.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut reader = readers.lock().ok().and_then(|mut idle| idle.pop()).ok_or_else(stopped)?;
            let value = reader.read(work);
            readers.lock().map_err(|_| stopped())?.push(reader);
            drop(permit);
            value
        });
        task.await.map_err(|_| stopped())?
    }
}

impl Drop for Engine {
    /// Lets the writer finish and close the database, so that a stopped broker's home is one file.
    fn drop(&mut self) {
        self.jobs = None;
        drop(self.writer.take().map(thread::JoinHandle::join));
    }
}

fn stopped() -> Error {
    error!(Failed, "the broker's store has stopped")
}

fn commit_groups(mut database: Database, queue: mpsc::Receiver<Box<dyn Job>>) {
    while let Ok(first) = queue.recv() {
        let mut group: Vec<_> = std::iter::once(first).chain(queue.try_iter()).take(GROUP_MAX).collect();
        let outcome = commit(&mut database, &mut group);
        let blameless = outcome.is_ok() || group.len() == 1;
        for mut job in group {
            // After a failure each job runs alone, so that one damaged topic does not stop the others.
            let outcome = if blameless {
                outcome.clone()
            } else {
                commit(&mut database, std::slice::from_mut(&mut job))
            };
            job.finish(outcome);
        }
    }
}

fn commit(database: &mut Database, group: &mut [Box<dyn Job>]) -> Result<()> {
    let overwrite = group.iter().any(|job| job.deleted() == Deleted::Overwrite);
    let work = |db: &Connection| group.iter_mut().try_for_each(|job| job.run(db));
    if overwrite { database.erase(work) } else { database.write(work) }
}

trait Job: Send {
    fn deleted(&self) -> Deleted;
    fn run(&mut self, db: &Connection) -> Sql<()>;
    fn finish(self: Box<Self>, outcome: Result<()>);
}

struct Pending<T, F> {
    work: F,
    deleted: Deleted,
    value: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnMut(&Connection) -> Sql<T> + Send> Job for Pending<T, F> {
    fn deleted(&self) -> Deleted {
        self.deleted
    }

    fn run(&mut self, db: &Connection) -> Sql<()> {
        (self.work)(db).map(|value| self.value = Some(value))
    }

    fn finish(self: Box<Self>, outcome: Result<()>) {
        // A caller that has gone away needs no answer.
        drop(self.reply.send(outcome.and(self.value.ok_or_else(stopped))));
    }
}
