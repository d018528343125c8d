//! The embedded store: a database, and beside it segments, a write-ahead segment and a file of keys.
//!
//! A large body goes to its topic's segment first, on the stager's thread. The writer's thread then gives each record
//! its numbers in an open transaction, and commits a group of records, whatever their topics, with one sync of the
//! write-ahead segment. The database commits later, or with the next change that is no record.

mod entry;
mod incoming;
mod migrate;
mod open;
mod pack;
mod queue;
mod reclaim;
mod stager;
#[cfg(test)]
mod tests;
mod turns;
mod writer;

use std::{
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

pub use entry::Entry;
pub(crate) use entry::{Coverage, Tail};
pub(crate) use incoming::replace_files;
pub(crate) use open::{open, store_id};
use rusqlite::Connection;
use tokio::sync::{OnceCell, oneshot};
use veilbus_envelope::{Context, Result};
use veilbus_home::db::Sql;

use self::{queue::Queue, writer::Writer};
use crate::{
    engine::{Job, stopped},
    files::{Appender, Disk, KeyFile, Segments},
};

/// What the store has beside its database and its write-ahead segment.
pub struct Files {
    pub segments: Arc<Segments>,
    appender: Mutex<Appender>,
    pub keys: KeyFile,
    pub disk: Disk,
}

/// The running store. Dropping it finishes what is queued, and closes the database.
pub struct Embedded {
    pub files: Arc<Files>,
    /// Whoever erases keys holds this, so that no slot is erased after another key has taken it.
    pub erasing: Arc<tokio::sync::Mutex<()>>,
    /// Set once the folder has been searched for what a crash may have left.
    searched: OnceCell<()>,
    queue: Arc<Queue<Writer>>,
    threads: Vec<JoinHandle<()>>,
}

impl Embedded {
    fn start(writer: Writer) -> Result<Self> {
        let files = writer.files.clone();
        let outlet = writer.outlet();
        let mut embedded = Self {
            files: files.clone(),
            erasing: Default::default(),
            searched: OnceCell::new(),
            queue: Arc::new(Queue::new(writer.is_ahead())),
            threads: Vec::new(),
        };
        embedded.spawn("stager", move |queue| stager::run(queue, &files, &outlet))?;
        embedded.spawn("store", move |queue| writer.run(queue))?;
        Ok(embedded)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Queue<Writer>) + Send + 'static) -> Result<()> {
        let queue = self.queue.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&queue));
        self.threads.push(thread.context("cannot start the store's thread")?);
        Ok(())
    }

    pub fn submit(&self, job: Job) {
        self.queue.push(job);
    }

    /// Whether records have been acknowledged that only the writer's connection can see.
    pub fn is_ahead_of_readers(&self) -> bool {
        self.queue.is_ahead()
    }

    /// Runs a query on the writer's connection.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Sql<T> + Send + 'static,
    ) -> Result<T> {
        self.on_writer(move |writer| writer.read(work)).await
    }

    /// Commits a write that concerns only where this store keeps things, and so is no change.
    async fn rearrange<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> Sql<T> + Send + 'static,
    ) -> Result<T> {
        self.on_writer(move |writer| writer.commit(|step| work(step.db))).await
    }

    async fn on_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        // A caller that has gone away needs no answer.
        self.queue.push_task(Box::new(move |writer| drop(reply.send(work(writer)))));
        answer.await.map_err(|_| stopped())?
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.queue.close();
        for thread in self.threads.drain(..) {
            drop(thread.join());
        }
    }
}
