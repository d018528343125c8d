//! The writer's thread: it commits records in the write-ahead segment, and all else in the database.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rusqlite::Connection;
use veilbus_envelope::{ErrorKind, Result};
use veilbus_home::db::Sql;

use super::{
    Files,
    entry::{Entry, Logged, RecentEnds, replay},
    queue::{Queue, RecordJob, Work},
};
use crate::{
    change::{AnyChange, AnyOutput, Step},
    clock::Timeline,
    engine::{Job, apply_changes, together_or_alone},
    files::WriteAhead,
    machine::{Machine, Outlet},
};

/// The database commits once no record has come for this long, and under load at least this often.
const QUIET: Duration = Duration::from_millis(5);
const HOLD_MAX: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// A larger group is committed by the database, where it has to go anyway.
const ENTRY_BYTES_MAX: usize = 128 << 10;

pub struct Writer {
    machine: Machine,
    pub files: Arc<Files>,
    write_ahead: WriteAhead,
    /// The entries that the database has not committed. Its open transaction holds them, unless a fault has ended that.
    held: Vec<Vec<u8>>,
    /// Whether `held` has any.
    is_ahead: Arc<AtomicBool>,
    /// The number of the last entry that may be on disk, and of the last that the database has committed.
    last_number: u64,
    committed_number: u64,
    /// Whether a commit has failed that a recovery might still find in the database's log, and put before the entries.
    /// Records are then committed by the database, which overwrites it.
    has_doubtful_commit: bool,
    recent: RecentEnds,
    /// When the database is to commit; `None` while no transaction is open.
    due: Option<Due>,
}

#[derive(Clone, Copy)]
struct Due {
    if_quiet: Instant,
    at_latest: Instant,
}

/// The output of a record's change, and whether that has altered the database.
struct Outcome {
    output: AnyOutput,
    has_altered: bool,
}

impl Writer {
    /// The database must have every entry of `write_ahead`, of which `applied` is the last.
    pub fn new(machine: Machine, files: Arc<Files>, write_ahead: WriteAhead, applied: u64) -> Self {
        Self {
            machine,
            files,
            write_ahead,
            held: Vec::new(),
            is_ahead: Arc::default(),
            last_number: applied,
            committed_number: applied,
            has_doubtful_commit: false,
            recent: RecentEnds::new(applied + 1),
            due: None,
        }
    }

    pub fn outlet(&self) -> Arc<Outlet> {
        self.machine.outlet.clone()
    }

    pub fn is_ahead(&self) -> Arc<AtomicBool> {
        self.is_ahead.clone()
    }

    pub fn run(mut self, queue: &Queue<Self>) {
        let _guard = queue.abandon_on_panic();
        while let Some(work) = queue.next_for_writer(self.due.map(|due| due.if_quiet)) {
            self.work(queue, work);
            if self.due.is_some_and(|due| due.at_latest < Instant::now()) {
                self.commit_held();
            }
        }
        self.commit_held();
    }

    pub fn work(&mut self, queue: &Queue<Self>, work: Work<Self>) {
        match work {
            Work::Records(records) => self.answer_records(queue, records),
            Work::Tasks(tasks) => tasks.into_iter().for_each(|task| task(self)),
            Work::Changes(jobs) => self.answer_changes(jobs),
            Work::Idle => self.commit_held(),
        }
    }

    /// Runs a query that sees every acknowledged record.
    pub fn read<T>(&mut self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        self.resume()?;
        self.machine.database.read(work)
    }

    /// Commits `work` in the database, with all that is held. A full disk does not stop it while there is ballast.
    pub fn commit<T>(&mut self, work: impl Fn(&mut Step) -> Sql<T>) -> Result<T> {
        let files = self.files.clone();
        files.disk.with_room(|| {
            self.resume()?;
            self.commit_open(&work)
        })
    }

    /// Brings the database's file up to date, which is when it gets shorter.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.commit(|_| Ok(()))?;
        self.machine.database.pragma("wal_checkpoint(PASSIVE)")
    }

    /// Commits `work` with what the open transaction has.
    fn commit_open<T>(&mut self, work: impl Fn(&mut Step) -> Sql<T>) -> Result<T> {
        let now_ms = self.machine.outlet.clock.now_ms();
        let has_entries = self.last_number > self.committed_number;
        let committed = self.machine.commit(|step| {
            if has_entries {
                step.db.prepare_cached("UPDATE files SET applied = ?1")?.execute([self.last_number])?;
                Timeline::advance(step.db, now_ms)?;
            }
            work(step)
        });
        let value =
            committed.inspect_err(|cause| self.has_doubtful_commit |= cause.kind() == ErrorKind::Failed)?;
        self.has_doubtful_commit &= !has_entries;
        self.held.clear();
        self.is_ahead.store(false, Ordering::Release);
        self.committed_number = self.last_number;
        self.recent = RecentEnds::new(self.last_number + 1);
        self.write_ahead.rewind();
        self.due = None;
        Ok(value)
    }

    fn commit_held(&mut self) {
        if let Err(cause) = self.commit(|_| Ok(())) {
            tracing::error!("the database is behind the write-ahead segment: {cause}");
            let again = Instant::now() + RETRY_PAUSE;
            self.due = Some(Due { if_quiet: again, at_latest: again });
        }
    }

    /// Applies the held entries again, if a fault has ended their transaction.
    fn resume(&mut self) -> Result<()> {
        if self.held.is_empty() || self.machine.database.is_holding() {
            return Ok(());
        }
        let entries = self.held.iter().map(|payload| Entry::decode(payload)).collect::<Result<_>>()?;
        self.machine.hold(|step| replay(step, entries)).map(drop)
    }

    fn answer_changes(&mut self, jobs: Vec<Job>) {
        let now_ms = self.machine.outlet.clock.now_ms();
        let outcomes = together_or_alone(&jobs, |jobs| self.commit(|step| apply_changes(step, now_ms, jobs)));
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            // A caller that has gone away needs no answer.
            drop(job.reply.send(outcome));
        }
    }

    fn answer_records(&mut self, queue: &Queue<Self>, mut records: Vec<RecordJob>) {
        let files = self.files.clone();
        let outcomes = together_or_alone(&records, |records| {
            // The stager has looked at the disk for the bodies that it wrote.
            if records.iter().any(|record| record.staged.is_none()) {
                files.disk.check_room()?;
            }
            self.commit_records(records).map_err(|cause| files.disk.explain(cause))
        });
        queue.finish(&mut records);
        for (RecordJob { job, staged, .. }, outcome) in records.into_iter().zip(outcomes) {
            match (staged, &outcome) {
                (Some((_, written)), Ok(Outcome { has_altered: false, .. })) => written.refuse(),
                (Some((_, written)), Err(_)) => written.doubt(),
                _ => {}
            }
            // A caller that has gone away needs no answer.
            drop(job.reply.send(outcome.map(|outcome| outcome.output)));
        }
    }

    fn commit_records(&mut self, records: &[RecordJob]) -> Result<Vec<Outcome>> {
        self.resume()?;
        let now_ms = self.machine.outlet.clock.now_ms();
        let mut logged = Vec::new();
        let applied = self.machine.hold(|step| {
            step.now_ms = now_ms;
            let mut outcomes = Vec::new();
            for record in records {
                let change = &record.job.change;
                let staged = record.staged.as_ref().map(|(staged, _)| *staged);
                let changed_rows = step.db.total_changes();
                let output = step.apply_staged(change, staged)?;
                let has_altered = step.db.total_changes() != changed_rows;
                if has_altered {
                    logged.push(Logged { change, staged, placed: step.placed.take() });
                }
                outcomes.push(Outcome { output, has_altered });
            }
            Ok(outcomes)
        })?;
        let now = Instant::now();
        let at_latest = self.due.map_or(now + HOLD_MAX, |due| due.at_latest);
        self.due = Some(Due { if_quiet: now + QUIET, at_latest });
        if !logged.is_empty() && !self.write_entry(now_ms, logged) {
            self.commit_open(|_| Ok(()))?;
        }
        Ok(self.machine.announce(applied))
    }

    /// Returns whether the write-ahead segment has committed the records. If not, it may hold them all the same, so
    /// their number is used up: the next entry overwrites them, and the next commit passes over them.
    fn write_entry(&mut self, now_ms: u64, records: Vec<Logged<&AnyChange>>) -> bool {
        self.last_number += 1;
        let entry = self.recent.entry(self.last_number, now_ms, records);
        let payload = entry.encode();
        if self.has_doubtful_commit
            || payload.len() > ENTRY_BYTES_MAX
            || !self.write_ahead.has_room_for(payload.len())
        {
            return false;
        }
        if let Err(cause) = self.write_ahead.append(&payload) {
            tracing::error!("cannot write the write-ahead segment: {cause}");
            return false;
        }
        self.recent.note(&entry);
        self.held.push(payload);
        self.is_ahead.store(true, Ordering::Release);
        true
    }
}
