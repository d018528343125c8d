//! What waits for the stager and for the writer. The records of one topic stay in their order through both.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use veilbus_envelope::Name;
use veilbus_home::lock;

use super::turns::Turns;
use crate::{
    body::Staged,
    change::{Content, Record},
    engine::Job,
    files::Written,
};

/// From this size on, a write and a sync of its own cost a body less than passing through the database.
const STAGED_BYTES_MIN: usize = 64 << 10;
/// A topic that has other records under way is after throughput, and its bodies share their syncs.
const STAGED_IN_COMPANY_BYTES_MIN: usize = 8 << 10;
/// The bounds of what shares a commit, and so of what a small message may have to wait for.
const GROUP_MAX: usize = 64;
const GROUP_BYTES: usize = 256 << 10;
const STAGING_GROUP_MAX: usize = 256;
const STAGING_GROUP_BYTES: usize = 1 << 20;
/// The writer looks for records again after so many tasks.
const TASKS_MAX: usize = 16;

/// Work on the writer's thread.
pub type Task<W> = Box<dyn FnOnce(&mut W) + Send>;

/// A change that adds a record to a topic's log.
pub struct RecordJob {
    pub job: Job,
    pub topic: Name,
    /// Whether the record waits for the stager, or is in its hands.
    is_at_stager: bool,
    /// The body, once the stager has moved it from the change to a segment.
    pub staged: Option<(Staged, Written)>,
}

/// What the writer is to do next.
pub enum Work<W> {
    Records(Vec<RecordJob>),
    Tasks(Vec<Task<W>>),
    Changes(Vec<Job>),
    /// Nothing has come before the deadline.
    Idle,
}

/// `W` is the writer.
pub struct Queue<W> {
    state: Mutex<State<W>>,
    for_stager: Condvar,
    for_writer: Condvar,
    is_ahead: Arc<AtomicBool>,
}

struct State<W> {
    staging: Turns<RecordJob>,
    records: Turns<RecordJob>,
    tasks: VecDeque<Task<W>>,
    changes: VecDeque<Job>,
    traffic: HashMap<Name, Traffic>,
    /// The place in [`ROTA`] of the kind of work that comes next.
    turn: usize,
    is_closed: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Records,
    Tasks,
    Changes,
}

/// Records have every second turn.
const ROTA: [Kind; 4] = [Kind::Records, Kind::Tasks, Kind::Records, Kind::Changes];

/// A topic's records that have not been answered.
#[derive(Default)]
struct Traffic {
    all: usize,
    at_stager: usize,
}

impl Traffic {
    fn calls_for_staging(&self, content: &Content) -> bool {
        let bytes_min = if self.all == 0 { STAGED_BYTES_MIN } else { STAGED_IN_COMPANY_BYTES_MIN };
        match content {
            _ if self.at_stager > 0 => true,
            Content::Batch(batch) => batch.body.len() >= bytes_min,
            Content::Chunk { .. } => true,
            Content::Gap => false,
        }
    }
}

impl<W> Queue<W> {
    /// The writer sets `is_ahead`.
    pub fn new(is_ahead: Arc<AtomicBool>) -> Self {
        let state = State {
            staging: Turns::default(),
            records: Turns::default(),
            tasks: VecDeque::new(),
            changes: VecDeque::new(),
            traffic: HashMap::new(),
            turn: 0,
            is_closed: false,
        };
        Self { state: Mutex::new(state), for_stager: Condvar::new(), for_writer: Condvar::new(), is_ahead }
    }

    pub fn is_ahead(&self) -> bool {
        self.is_ahead.load(Ordering::Acquire)
    }

    /// Queues a change. Once the queue is closed it drops the change, from which the caller learns that.
    pub fn push(&self, mut job: Job) {
        let mut state = lock(&self.state);
        if state.is_closed {
            return;
        }
        let Some(Record { topic, content }) = job.change.record() else {
            state.changes.push_back(job);
            return wake(state, &self.for_writer);
        };
        let topic = topic.clone();
        let bytes = content.bytes();
        let traffic = state.traffic.entry(topic.clone()).or_default();
        let is_at_stager = traffic.calls_for_staging(&content);
        traffic.all += 1;
        traffic.at_stager += usize::from(is_at_stager);
        let record = RecordJob { job, topic: topic.clone(), is_at_stager, staged: None };
        if is_at_stager {
            state.staging.push(topic, record, bytes);
            wake(state, &self.for_stager);
        } else {
            state.records.push(topic, record, bytes);
            wake(state, &self.for_writer);
        }
    }

    pub fn push_task(&self, task: Task<W>) {
        let mut state = lock(&self.state);
        if !state.is_closed {
            state.tasks.push_back(task);
            wake(state, &self.for_writer);
        }
    }

    /// Waits for the stager's next group. It is empty once the queue is closed and the stager has had all.
    pub fn next_for_stager(&self) -> Vec<RecordJob> {
        let is_idle = |state: &mut State<W>| state.staging.is_empty() && !state.is_closed;
        let woken = self.for_stager.wait_while(lock(&self.state), is_idle);
        woken.unwrap_or_else(PoisonError::into_inner).staging.take(STAGING_GROUP_MAX, STAGING_GROUP_BYTES)
    }

    /// Hands records from the stager to the writer.
    pub fn pass_on(&self, records: Vec<RecordJob>) {
        let mut state = lock(&self.state);
        for mut record in records {
            state.leave_stager(&mut record);
            let bytes = record.job.change.record().map_or(0, |record| record.content.bytes());
            state.records.push(record.topic.clone(), record, bytes);
        }
        wake(state, &self.for_writer);
    }

    /// Notes that the records are about to be answered.
    pub fn finish(&self, records: &mut [RecordJob]) {
        let mut state = lock(&self.state);
        for record in records {
            state.leave_stager(record);
            if let Some(traffic) = state.traffic.get_mut(&record.topic) {
                traffic.all -= 1;
                if traffic.all == 0 {
                    state.traffic.remove(&record.topic);
                }
            }
        }
        if state.is_closed {
            wake(state, &self.for_writer);
        }
    }

    /// Waits for the writer's next work. It is `None` once the queue is closed and all is done.
    pub fn next_for_writer(&self, deadline: Option<Instant>) -> Option<Work<W>> {
        let mut state = lock(&self.state);
        loop {
            if let Some(work) = state.take_work() {
                return Some(work);
            }
            if state.is_closed && state.traffic.is_empty() {
                return None;
            }
            state = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                None => self.for_writer.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(left) if left.is_zero() => return Some(Work::Idle),
                Some(left) => {
                    self.for_writer.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    /// Takes no more. What is queued is still done.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.for_stager.notify_one();
        self.for_writer.notify_one();
    }

    /// A guard for each of the two threads. If its thread panics, all who wait learn that the store has stopped.
    pub fn abandon_on_panic(&self) -> AbandonOnPanic<'_, W> {
        AbandonOnPanic(self)
    }
}

/// Lets go of the lock first, so that the thread that wakes does not wait for it.
fn wake<W>(state: MutexGuard<State<W>>, thread: &Condvar) {
    drop(state);
    thread.notify_one();
}

impl<W> State<W> {
    fn leave_stager(&mut self, record: &mut RecordJob) {
        if std::mem::take(&mut record.is_at_stager)
            && let Some(traffic) = self.traffic.get_mut(&record.topic)
        {
            traffic.at_stager -= 1;
        }
    }

    fn take_work(&mut self) -> Option<Work<W>> {
        for _ in ROTA {
            let kind = ROTA[self.turn];
            self.turn = (self.turn + 1) % ROTA.len();
            match kind {
                Kind::Records if !self.records.is_empty() => {
                    return Some(Work::Records(self.records.take(GROUP_MAX, GROUP_BYTES)));
                }
                Kind::Tasks if !self.tasks.is_empty() => {
                    return Some(Work::Tasks(first(&mut self.tasks, TASKS_MAX)));
                }
                Kind::Changes if !self.changes.is_empty() => {
                    return Some(Work::Changes(first(&mut self.changes, GROUP_MAX)));
                }
                _ => {}
            }
        }
        None
    }
}

fn first<T>(waiting: &mut VecDeque<T>, count_max: usize) -> Vec<T> {
    waiting.drain(..count_max.min(waiting.len())).collect()
}

pub struct AbandonOnPanic<'a, W>(&'a Queue<W>);

impl<W> Drop for AbandonOnPanic<'_, W> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        self.0.close();
        let mut state = lock(&self.0.state);
        state.staging = Turns::default();
        state.records = Turns::default();
        state.tasks.clear();
        state.changes.clear();
        state.traffic.clear();
        wake(state, &self.0.for_writer);
    }
}
