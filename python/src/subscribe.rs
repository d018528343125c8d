//! A subscription whose waits can be cancelled at any moment, and which can acknowledge during one.

use std::{
    iter,
    ops::Range,
    sync::Arc,
    time::{Duration, SystemTime},
};

use pyo3::prelude::*;
use tokio::{
    sync::{Mutex, MutexGuard, Notify},
    task::block_in_place,
    time::timeout,
};
use veilbus_client::{self as sdk, Event, Totals};
use veilbus_home::lock;

use crate::{
    engine::{Engine, Owned},
    errors::raise,
    fork::between_forks,
    inbox::Inbox,
    job::Job,
    message::{AsyncMessage, BaseMessage, Message},
    turn::Turn,
};

/// A delivery of this many events is probably followed by another, which is then opened while Python handles them.
const BULK_EVENTS_MIN: usize = 16;
/// Reading ahead stops after this, so that an outage while the program is busy does not end the subscription.
const READ_AHEAD_TIME_MAX: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "veilbus._native")]
pub struct Subscription {
    shared: Owned<Arc<Shared>>,
    kind: Kind,
    turn: Turn,
}

/// The class of the items that the program expects.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Message,
    AsyncMessage,
    Window,
}

struct Shared {
    /// The subscription, until it is closed.
    open: Mutex<Option<sdk::Subscription>>,
    /// Only whoever holds `open` adds to this. What a wait has found stays here, so a cancelled one loses nothing.
    inbox: std::sync::Mutex<Inbox>,
    /// Whoever may hold `open` for long holds this first, so there is one such waiter.
    waiter: Mutex<()>,
    /// A notification asks that waiter to let go of `open`.
    wanted: Notify,
    /// A group's member never reads ahead, since it would hold messages that it is too busy to handle.
    is_group: bool,
}

#[derive(IntoPyObject)]
enum Item<'py> {
    Messages(Vec<Bound<'py, PyAny>>),
    Window(Window),
    /// A gap's kind, its sequence numbers from and below, its words, and the exception if it is a rejection.
    Gap(&'static str, u64, u64, String, Option<PyErr>),
    /// What the caller must do in place of handling an item: `wait`, `give way` or `end`.
    Nothing(&'static str),
}

#[derive(IntoPyObject)]
struct Window {
    topic: String,
    seq: u64,
    zone: String,
    start: SystemTime,
    end: SystemTime,
    min_publishers: u64,
    totals: Option<(u64, u64, Vec<Field>, Vec<Product>)>,
}

#[derive(IntoPyObject)]
struct Field(String, i128, f64, Option<i128>, Option<f64>, Vec<(Option<i64>, Option<i64>, u64)>);

#[derive(IntoPyObject)]
struct Product((String, String), i128);

impl Subscription {
    pub fn new(engine: &'static Engine, subscription: sdk::Subscription, kind: Kind, is_group: bool) -> Self {
        let shared = Shared {
            open: Mutex::new(Some(subscription)),
            inbox: Default::default(),
            waiter: Mutex::new(()),
            wanted: Notify::new(),
            is_group,
        };
        Self { shared: engine.own(Arc::new(shared)), kind, turn: Turn::default() }
    }

    /// The inbox, with the next delivery in it if the last is used up. No Python may run while it is locked.
    fn inbox(&self) -> PyResult<std::sync::MutexGuard<'_, Inbox>> {
        self.shared.engine.check()?;
        let mut inbox = lock(&self.shared.inbox);
        if inbox.refill().is_some_and(|events| events >= BULK_EVENTS_MIN) && !self.shared.is_group {
            let shared = self.shared.clone();
            self.shared.engine.runtime.spawn(between_forks(async move { shared.read_ahead().await }));
        }
        Ok(inbox)
    }

    /// This may start Python's collector, and so run any Python.
    fn wrap<'py>(&self, py: Python<'py>, message: sdk::Message) -> PyResult<Bound<'py, PyAny>> {
        let base = PyClassInitializer::from(BaseMessage::new(self.shared.engine.own(message)));
        match self.kind {
            Kind::AsyncMessage => Bound::new(py, base.add_subclass(AsyncMessage)).map(Bound::into_any),
            Kind::Message | Kind::Window => Bound::new(py, base.add_subclass(Message)).map(Bound::into_any),
        }
    }
}

#[pymethods]
impl Subscription {
    /// The next item, if it is a message that has arrived. After `None`, [`Self::take`] says what to do.
    pub fn take_message<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.kind == Kind::Window || self.turn.step() {
            return Ok(None);
        }
        let message = self.inbox()?.pop_message();
        message.map(|message| self.wrap(py, message)).transpose()
    }

    /// Up to `limit` messages that have arrived, or else the next event of another kind.
    fn take<'py>(&self, py: Python<'py>, limit: usize) -> PyResult<Item<'py>> {
        if self.turn.is_over() {
            self.turn.end();
            return Ok(Item::Nothing("give way"));
        }
        let mut inbox = self.inbox()?;
        let messages = inbox.pop_messages(limit);
        if messages.is_empty() {
            let has_ended = inbox.has_ended;
            let event = inbox.pop();
            drop(inbox);
            return Ok(event.map_or(Item::Nothing(if has_ended { "end" } else { "wait" }), Item::from));
        }
        drop(inbox);
        let mut wrapped = Vec::with_capacity(messages.len());
        for message in messages {
            wrapped.push(self.wrap(py, message)?);
        }
        // A Ctrl-C that has come meanwhile would be raised on the way to the program, and take the messages with it.
        if let Err(interruption) = py.check_signals() {
            let received = |message: &Bound<PyAny>| {
                Some(sdk::Message::clone(message.cast::<BaseMessage>().ok()?.get().received()?))
            };
            lock(&self.shared.inbox).put_back(wrapped.iter().filter_map(received));
            return Err(interruption);
        }
        Ok(Item::Messages(wrapped))
    }

    /// Ends when there is something to take.
    fn wait(&self) -> PyResult<Job> {
        self.turn.end();
        let shared = self.shared.clone();
        self.shared.engine.spawn(async move { shared.fill(|inbox| !inbox.is_empty()).await })
    }

    fn acknowledge(&self, through: Option<u64>) -> PyResult<Job> {
        let shared = self.shared.clone();
        self.shared.engine.spawn(async move {
            let Some(open) = &mut *shared.interrupt().await else {
                return Err(sdk::Error::new(sdk::ErrorKind::Invalid, "the subscription is closed"));
            };
            let untaken = lock(&shared.inbox).first_seq();
            block_in_place(|| open.acknowledge_taken(through, untaken))?;
            open.acknowledged().await
        })
    }

    fn close(&self) -> PyResult<Job> {
        let shared = self.shared.clone();
        self.shared.engine.spawn(async move {
            let Some(open) = shared.interrupt().await.take() else { return Ok(()) };
            open.close().await
        })
    }
}

impl Shared {
    /// A failure lasts, so the next wait has it too.
    async fn read_ahead(&self) {
        if timeout(READ_AHEAD_TIME_MAX, self.fill(Inbox::has_ahead)).await.is_err()
            && let Some(open) = &mut *self.interrupt().await
        {
            open.restart_timeout();
        }
    }

    /// Waits for a delivery and puts it in the inbox, unless that `has_enough`. It may be dropped at any time.
    async fn fill(&self, has_enough: fn(&Inbox) -> bool) -> sdk::Result<()> {
        // A wait must not queue behind a reading ahead for events that have come already.
        if has_enough(&lock(&self.inbox)) {
            return Ok(());
        }
        let _waiter = self.waiter.lock().await;
        loop {
            let mut open = self.open.lock().await;
            if has_enough(&lock(&self.inbox)) {
                return Ok(());
            }
            let Some(open) = &mut *open else { break };
            let next = tokio::select! {
                next = open.next() => next?,
                () = self.wanted.notified() => continue,
            };
            let Some(first) = next else { break };
            let mut events = lock(&self.inbox).take_ahead();
            events.push_back(first);
            events.extend(iter::from_fn(|| open.next_ready()));
            lock(&self.inbox).put_ahead(events);
            return Ok(());
        }
        lock(&self.inbox).has_ended = true;
        Ok(())
    }

    /// The lock is fair, so a waiter that lets go queues behind this.
    async fn interrupt(&self) -> MutexGuard<'_, Option<sdk::Subscription>> {
        let (open, ()) = tokio::join!(biased; self.open.lock(), async { self.wanted.notify_one() });
        open
    }
}

impl From<Event> for Item<'_> {
    fn from(event: Event) -> Self {
        let gap =
            |kind, seqs: Range<u64>, words: &str| Item::Gap(kind, seqs.start, seqs.end, words.into(), None);
        match event {
            Event::Window(window) => Item::Window(Window::from(*window)),
            Event::Rejected { seqs, cause } => {
                Item::Gap("rejected", seqs.start, seqs.end, cause.to_string(), Some(raise(cause)))
            }
            Event::Expired { seqs } => gap("expired", seqs, "retention removed them"),
            Event::NotGranted { seqs } => gap("not granted", seqs, "they are older than the grant"),
            Event::Lost { seqs } => {
                gap("lost", seqs, "the broker was restored from a backup, and skipped these numbers")
            }
            Event::Repeated { seqs } => gap("repeated", seqs, "they were published again after a restore"),
            // An unfinished upload is no loss: it is delivered if it is finished.
            _ => Item::Nothing("give way"),
        }
    }
}

impl From<sdk::Window> for Window {
    fn from(sdk::Window { topic, seq, zone, start, end, min_publishers, totals, .. }: sdk::Window) -> Self {
        let totals = totals.map(|Totals { count, publishers, fields, products, .. }| {
            let fields = fields.into_iter().map(|it| {
                let buckets = it.histogram.iter().map(|bucket| (bucket.from, bucket.below, bucket.count));
                Field(it.name, it.sum, it.mean, it.sum_of_squares, it.variance, buckets.collect())
            });
            let products = products.into_iter().map(|product| Product(product.factors.into(), product.sum));
            (count, publishers, fields.collect(), products.collect())
        });
        Self { topic, seq, zone, start, end, min_publishers, totals }
    }
}
