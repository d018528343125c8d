//! Sending readings to an aggregate topic, so that each counts once.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use veilbus_envelope::{
    Error, Name, Remedy, Result,
    aggregate::{CLOCK_SKEW_S_MAX, Layout},
    entry::Labels,
    error,
    identity::Identity,
    input::InputDigest,
    ledger::Ledger,
    lock::Wrapper,
    random::Random,
    receipt,
    topic::Topic,
};
use veilbus_wire::{
    ContributeRequest, Contribution, WindowReply, WindowRequest, contribute_request::Request,
};
use zeroize::Zeroizing;

use crate::{
    publish::{
        expiry::ExpiryWatch,
        named::{NamedRun, Stored},
        run::{Run, RunOptions},
    },
    retry::{Activity, Retry, is_transient},
    time::{Moment, Now},
    warning::Warning,
};

#[cfg(test)]
mod tests;

/// One reading: a value for each of the topic's fields, in their order.
pub type Values = Zeroizing<Vec<i64>>;

/// Sends the readings of one run, one call at a time.
///
/// [`Self::new`] begins the first call, which finds the topic's open window, and [`Self::send`] each later one. A
/// driver calls [`Self::poll`] and carries out each [`Output`] until [`Output::Done`]. It passes what the broker
/// answers to the `handle_` methods, and calls [`Self::handle_timeout`] at [`Self::poll_timeout`]. The methods that
/// speak of the topic's fields or its window may be used once the first call has succeeded.
pub struct Contributor {
    run: Run,
    named: Option<NamedRun>,
    /// The digest of a named run's input before a call that has not succeeded.
    unfinished: Option<InputDigest>,
    /// The number of the next reading in a run that is not named.
    next_number: u64,
    window: Option<Window>,
    expiry: ExpiryWatch,
    task: Task,
    state: State,
    timeout: Duration,
    retry: Retry,
    /// The wait that sets the deadline of the request under way.
    request_wait: Retry,
    activity: Activity,
    outputs: VecDeque<Output>,
}

/// What a [`Contributor`] asks of its driver, or tells it.
pub enum Output {
    /// Reach the zone's main broker, and bring the zone's and the topic's chains up to date. Answer with
    /// [`Contributor::handle_ledger`].
    Connect,
    /// Call `Window`, and answer with [`Contributor::handle_window`].
    Window(WindowRequest),
    /// Call `Contribute` with the transfer's requests, on the last connection. Report each request that leaves to
    /// [`Contributor::handle_progress`], and answer with [`Contributor::handle_stored`].
    Contribute(Transfer),
    /// Drop any request that is under way, and make the next connection afresh.
    Disconnect,
    Warning(Warning),
    /// The call has ended.
    Done(Result<()>),
}

/// The requests of one `Contribute` call. Making them is slow, so a driver may do it on another thread.
pub struct Transfer {
    /// The first request, until it has been taken.
    start: Option<Contribution>,
    readings: Arc<[Values]>,
    next: usize,
    wrapper: Arc<Wrapper>,
    layout: Arc<Layout>,
}

/// The window that takes readings, as of the last look.
struct Window {
    topic: Arc<Topic>,
    layout: Arc<Layout>,
    /// When the look was taken, by the wall clock.
    found_at: Duration,
    epoch: u64,
    wrapper: Arc<Wrapper>,
    /// How many readings the window had.
    count: u64,
    /// What the broker has of the run.
    stored: Stored,
}

/// What the call under way has yet to do.
enum Task {
    /// The call only finds the window.
    Open,
    /// A named run must find its place before these readings get their numbers.
    Place(Arc<[Values]>),
    /// These readings have the numbers from `first` on.
    Store { first: u64, readings: Arc<[Values]> },
}

enum State {
    /// No call is under way.
    Idle,
    /// The next poll asks for a connection.
    Due,
    Connecting,
    /// The broker has been asked for this topic's window.
    Looking(Arc<Topic>),
    Transferring,
    /// An attempt has failed, and the next waits for this moment.
    Pausing(Moment),
}

impl Contributor {
    /// A contributor whose calls give up after `timeout` without progress.
    pub fn new(
        publisher: Arc<Identity>,
        topic: Name,
        options: &RunOptions,
        timeout: Duration,
        rng: &mut Random,
    ) -> Self {
        let run = Run::new(publisher, topic, options, rng);
        Self {
            named: run.input_key(rng).map(NamedRun::new),
            run,
            unfinished: None,
            next_number: 0,
            window: None,
            expiry: ExpiryWatch::default(),
            task: Task::Open,
            state: State::Due,
            timeout,
            retry: Retry::new(Some(timeout)),
            request_wait: Retry::new(Some(timeout)),
            activity: Activity::default(),
            outputs: VecDeque::new(),
        }
    }

    pub fn topic(&self) -> &Name {
        &self.run.topic
    }

    pub fn layout(&self) -> &Layout {
        &self.window().layout
    }

    /// Makes a reading of named values. It refuses a field that is unknown, missing or out of range.
    pub fn values<'a>(&self, given: impl Iterator<Item = (&'a str, i64)>) -> Result<Values> {
        self.layout().values(given)
    }

    /// How many readings had been given when the last were stored.
    pub fn acknowledged(&self) -> u64 {
        self.window().stored.count
    }

    /// How many readings were skipped in a named run, and are not compared yet.
    pub fn unconfirmed(&self) -> u64 {
        self.named.as_ref().map_or(0, NamedRun::uncompared)
    }

    /// How many more readings the open window could take, when the broker was last asked.
    pub fn room(&self) -> u64 {
        self.layout().readings_max.saturating_sub(self.window().count)
    }

    /// Ends the input. It fails if a named run was given fewer readings than are stored, or other ones.
    pub fn finish(&mut self) -> Result<()> {
        self.named.as_mut().map_or(Ok(()), NamedRun::finish)
    }

    /// Ends an input that the application has not ended. It fails if readings are left uncompared.
    pub fn abandon(&mut self) -> Result<()> {
        self.named.as_mut().map_or(Ok(()), NamedRun::abandon)
    }

    /// Begins a call whose readings all count in one window, or not at all. A call that was under way counts as failed.
    pub fn send(&mut self, readings: Vec<Values>, now: Now, rng: &mut Random) {
        self.outputs.clear();
        self.retry.progressed();
        if let Some(named) = &mut self.named {
            if let Some(start) = self.unfinished.take() {
                named.rewind_to(start, rng);
            }
            if !named.is_placed() {
                self.task = Task::Place(readings.into());
                self.state = State::Due;
                return;
            }
        }
        if let Err(failure) = self.begin_storing(readings.into(), now) {
            self.end_call(Err(failure));
        }
    }

    /// Gives up the call that is under way, if any, and wipes its readings. They may or may not have counted.
    pub fn cancel(&mut self) {
        self.outputs.clear();
        self.go_idle();
    }

    /// The next thing to do.
    pub fn poll(&mut self, now: Now) -> Option<Output> {
        if let Some(output) = self.outputs.pop_front() {
            return Some(output);
        }
        let State::Due = self.state else { return None };
        self.state = State::Connecting;
        self.await_broker(now);
        Some(Output::Connect)
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Moment> {
        match self.state {
            State::Pausing(until) => Some(until),
            State::Connecting | State::Looking(_) | State::Transferring => {
                self.request_wait.deadline(self.activity)
            }
            State::Idle | State::Due => None,
        }
    }

    /// Takes what the link has been doing. Call it before a time-out or a failure.
    pub fn handle_activity(&mut self, activity: Activity) {
        self.activity = activity;
    }

    /// Ends a pause, or a request that has been silent for too long. Before [`Self::poll_timeout`] it does nothing.
    pub fn handle_timeout(&mut self, now: Now, rng: &mut Random) {
        if self.poll_timeout().is_none_or(|due| now.steady < due) {
            return;
        }
        match self.state {
            State::Pausing(_) => self.state = State::Due,
            _ => self.handle_failure(self.request_wait.silence(), now, rng),
        }
    }

    /// Takes the answer to [`Output::Connect`].
    pub fn handle_ledger(&mut self, ledger: &Ledger, now: Now, rng: &mut Random) {
        if let State::Connecting = self.state
            && let Err(failure) = self.ask_for_window(ledger, now)
        {
            self.handle_failure(failure, now, rng);
        }
    }

    /// Takes the answer to [`Output::Window`].
    pub fn handle_window(&mut self, reply: WindowReply, now: Now, rng: &mut Random) {
        let State::Looking(topic) = &self.state else { return };
        let window = Window::check(&self.run.publisher, topic.clone(), &reply, now.wall);
        if let Err(failure) = window.and_then(|window| self.go_on_in(window, now, rng)) {
            self.handle_failure(failure, now, rng);
        }
    }

    /// Notes that one request of the transfer has left. The time limit is on each reading, not on all of them.
    pub fn handle_progress(&mut self, now: Now) {
        if let State::Transferring = self.state {
            self.await_broker(now);
        }
    }

    /// Takes the answer to [`Output::Contribute`].
    pub fn handle_stored(&mut self, now: Now) {
        if let State::Transferring = self.state
            && let Task::Store { first, readings } = &self.task
            && let Some(window) = &mut self.window
        {
            window.stored.count = first + readings.len() as u64;
            self.succeed(now);
        }
    }

    /// Takes the failure of the request under way. With none under way it does nothing.
    pub fn handle_failure(&mut self, failure: Error, now: Now, rng: &mut Random) {
        if let State::Idle | State::Due | State::Pausing(_) = self.state {
            return;
        }
        if is_transient(&failure) {
            self.outputs.push_back(Output::Disconnect);
        }
        match self.retry.after(failure, now.steady, self.activity, rng) {
            Ok(pause) => {
                self.outputs.extend(pause.warning.map(Output::Warning));
                self.state = if pause.until > now.steady { State::Pausing(pause.until) } else { State::Due };
            }
            Err(failure) => self.end_call(Err(failure)),
        }
    }

    fn window(&self) -> &Window {
        self.window.as_ref().expect("the first call has succeeded")
    }

    fn await_broker(&mut self, now: Now) {
        self.request_wait = match self.task {
            // Sending many readings takes long, so each step of it has the whole time limit.
            Task::Store { .. } => Retry::new(Some(self.timeout)),
            Task::Open | Task::Place(_) => {
                self.retry.begin_attempt(now.steady);
                self.retry.clone()
            }
        };
        self.request_wait.begin_attempt(now.steady);
    }

    fn ask_for_window(&mut self, ledger: &Ledger, now: Now) -> Result<()> {
        let topic = self.run.publishable(ledger, now.wall)?;
        let layout = layout_of(&topic)?;
        let last = self.window.as_ref();
        if last.is_some_and(|last| last.layout != layout) {
            return Err(error!(Denied, "{} was deleted, and made again otherwise", self.run.topic)
                .with_hint("start a new contributor"));
        }
        let has_sent_receipt = last.is_some_and(|last| last.topic.epoch() == topic.epoch());
        let receipt =
            if has_sent_receipt { Bytes::new() } else { receipt::sign(&self.run.publisher, &topic)? };
        self.outputs.push_back(Output::Window(WindowRequest {
            topic: self.run.topic.to_string(),
            run: self.run.token.to_vec().into(),
            epoch: topic.epoch(),
            receipt,
        }));
        self.state = State::Looking(topic);
        Ok(())
    }

    /// Takes a new look at the window, and does what the call was waiting for.
    fn go_on_in(&mut self, window: Window, now: Now, rng: &mut Random) -> Result<()> {
        self.outputs.extend(self.expiry.look(&window.topic, now.wall).map(Output::Warning));
        self.observe(window.stored, rng)?;
        self.window = Some(window);
        match &self.task {
            Task::Open => {
                self.end_call(Ok(()));
                Ok(())
            }
            Task::Place(readings) => self.begin_storing(readings.clone(), now),
            Task::Store { first, readings } => self.transfer(*first, readings.clone(), now),
        }
    }

    /// Shows a named run what the broker holds. If an earlier call that failed has been stored after all, the readings
    /// of this one are given again, to be compared with it.
    fn observe(&mut self, stored: Stored, rng: &mut Random) -> Result<()> {
        let Some(named) = &mut self.named else { return Ok(()) };
        if let Task::Store { readings, .. } = &self.task
            && let Some(start) = &self.unfinished
            && named.is_overtaken_by_former_write(stored)
        {
            named.rewind_to(start.clone(), rng);
            named.observe(stored)?;
            return give(named, readings);
        }
        self.outputs.extend(named.observe(stored)?.map(Output::Warning));
        Ok(())
    }

    /// Numbers the readings of a call, and makes its first attempt.
    fn begin_storing(&mut self, readings: Arc<[Values]>, now: Now) -> Result<()> {
        let first = match &mut self.named {
            Some(named) => {
                let start = self.unfinished.insert(named.given().clone());
                give(named, &readings)?;
                start.count
            }
            None => {
                let first = self.next_number;
                self.next_number += readings.len() as u64;
                first
            }
        };
        self.task = Task::Store { first, readings: readings.clone() };
        self.retry.progressed();
        let window = self.window();
        let is_stale = self.expiry.is_due(&window.topic, now.wall) || window.is_stale(now.wall);
        // One reading costs less to send in vain than to ask about.
        if readings.len() > 1 || self.room() == 0 || is_stale {
            self.state = State::Due;
            return Ok(());
        }
        self.transfer(first, readings, now)
    }

    /// Sends those of the readings that the broker lacks.
    fn transfer(&mut self, first: u64, readings: Arc<[Values]>, now: Now) -> Result<()> {
        let window = self.window();
        let skipped = window.stored.count.saturating_sub(first).min(readings.len() as u64);
        let count = readings.len() as u64 - skipped;
        let room = self.room();
        if count > room {
            return Err(error!(
                Invalid: WindowFull,
                "{}: the total could wrap, since a window holds {} readings and has room for {room}",
                window.layout.widest_field(),
                window.layout.readings_max
            )
            .with_remedy(Remedy::SendFewerReadings));
        }
        if count == 0 {
            self.succeed(now);
            return Ok(());
        }
        let start = Contribution {
            topic: self.run.topic.to_string(),
            epoch: window.epoch,
            run: self.run.token.to_vec().into(),
            first: first + skipped,
            count,
            checkpoint: self.named.as_ref().map(|named| named.checkpoint(named.given())).unwrap_or_default(),
        };
        let transfer = Transfer {
            start: Some(start),
            readings,
            next: skipped as usize,
            wrapper: window.wrapper.clone(),
            layout: window.layout.clone(),
        };
        self.outputs.push_back(Output::Contribute(transfer));
        self.state = State::Transferring;
        self.await_broker(now);
        Ok(())
    }

    fn succeed(&mut self, now: Now) {
        if let Some(named) = &mut self.named
            && !named.is_skipping()
        {
            named.confirm(named.given().clone(), now.wall);
        }
        self.unfinished = None;
        self.end_call(Ok(()));
    }

    fn end_call(&mut self, outcome: Result<()>) {
        self.go_idle();
        self.outputs.push_back(Output::Done(outcome));
    }

    fn go_idle(&mut self) {
        // The readings are secret, and are wiped here.
        self.task = Task::Open;
        self.state = State::Idle;
    }
}

impl Transfer {
    /// The next request of the call. After the first, each holds one reading, which is encrypted here.
    pub fn next_request(&mut self, rng: &mut Random) -> Option<Result<ContributeRequest>> {
        let request = match self.start.take() {
            Some(start) => Ok(Request::Contribution(start)),
            None => {
                let values = self.readings.get(self.next)?;
                self.next += 1;
                self.wrapper.encrypt(&self.layout, values, rng).map(Request::Reading)
            }
        };
        Some(request.map(|request| ContributeRequest { request: Some(request) }))
    }
}

impl Window {
    /// Believes the broker's answer only as far as the topic's chain bears it out.
    fn check(publisher: &Identity, topic: Arc<Topic>, reply: &WindowReply, wall: Duration) -> Result<Self> {
        let layout = layout_of(&topic)?;
        if reply.epoch > topic.epoch() {
            return Err(error!(Unavailable, "a new epoch has started"));
        }
        if topic.is_long_over(reply.epoch, grace_s(&layout), wall) {
            return Err(error!(
                Tampered: ProtocolViolation,
                "the broker asks for readings in epoch {} of {}, which ended more than a window ago", reply.epoch, topic.name
            )
            .with_hint(
                "check this machine's clock. If the new epoch reached the broker late, or the authority's clock was \
                 wrong, this passes with the open window; otherwise tell the authority, since revoked readers could \
                 open such readings",
            ));
        }
        Ok(Self {
            wrapper: Wrapper::of_epoch(publisher, &topic, reply.epoch, &reply.epoch_key)?.into(),
            topic,
            layout,
            found_at: wall,
            epoch: reply.epoch,
            count: reply.count,
            stored: Stored::from_wire(reply.next, &reply.checkpoint)?,
        })
    }

    /// Whether the window must be looked for again before its key is used.
    fn is_stale(&self, wall: Duration) -> bool {
        let grace_s = grace_s(&self.layout);
        self.topic.is_long_over(self.epoch, grace_s, wall) || wall.abs_diff(self.found_at).as_secs() > grace_s
    }
}

/// Adds readings to a named run's digest.
fn give(named: &mut NamedRun, readings: &[Values]) -> Result<()> {
    for reading in readings {
        let bytes = Zeroizing::new(Vec::from_iter(reading.iter().flat_map(|value| value.to_le_bytes())));
        named.push(None, &Labels::default(), &named.hash(&bytes))?;
    }
    Ok(())
}

/// A window stays in the epoch in which it began, so an ended epoch serves for one more window at most.
fn grace_s(layout: &Layout) -> u64 {
    layout.window_s + CLOCK_SKEW_S_MAX
}

/// The fields and windows of a topic that takes readings.
pub fn layout_of(topic: &Topic) -> Result<Arc<Layout>> {
    topic.layout().cloned().ok_or_else(|| {
        error!(Invalid, "{} takes messages, not readings", topic.name).with_remedy(Remedy::UseAggregateTopic)
    })
}
