//! The broker's side of a publisher: one stream at a time, and what to do when it breaks.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use veilbus_envelope::{
    Error, Name, Result,
    identity::Identity,
    ledger::Ledger,
    lock::Wrapper,
    random::{self, Random},
    receipt,
    topic::Topic,
};
use veilbus_wire::{
    self as wire, PublishReply, PublishRequest, publish_reply::Reply, publish_request::Request,
};

use super::{
    batches::BATCH_BYTES,
    expiry::ExpiryWatch,
    host::{Host, Polled},
    keys::DataKeys,
    named::Stored,
    queue::Queue,
    run::{Run, RunKind, RunOptions},
    stream::{Stream, Unacknowledged, out_of_turn},
};
use crate::{
    retry::{Activity, Retry, is_transient},
    time::{Moment, Now},
    warning::Warning,
};

/// Retention removes whole batches, so a size limit should hold many.
const BATCHES_PER_SIZE_LIMIT: u64 = 16;
/// A broker keeps an unfinished upload for some seconds without a stream, so an idle producer that has one tries this often.
const UPLOAD_RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// An idempotent producer: it gets the messages of its [`Queue`] stored at a broker, in order, each once.
///
/// A driver repeats three steps:
///
/// 1. Call [`Self::poll`] until it returns `None`, and carry out each [`Output`].
/// 2. Wait for the broker, for [`Self::poll_timeout`], or for the queue's [`work`](Queue::work) signal.
/// 3. Pass what happened to the `handle_` method of its name.
///
/// The application may use the queue from [`Output::Ready`] on.
pub struct Producer<H: Host = Polled> {
    run: Run,
    queue: Arc<Queue<H>>,
    unacknowledged: Unacknowledged<H>,
    state: State,
    stage: Stage,
    /// How many generations the topic's log had begun when the last stream opened.
    generations: usize,
    retry: Retry,
    /// Whether the broker owes an answer, so that the retry's deadline is running.
    is_awaiting: bool,
    activity: Activity,
    outputs: VecDeque<Output>,
}

/// What a [`Producer`] asks of its driver, or tells it.
pub enum Output {
    /// Reach the zone's main broker, and bring the zone's and the topic's chains up to date. Answer with
    /// [`Producer::handle_ledger`].
    Connect,
    /// Start a `Publish` stream with this request, and pass each reply to [`Producer::handle_reply`].
    Open(PublishRequest),
    /// Send this request on the stream.
    Send(PublishRequest),
    /// Drop the stream, or the attempt to connect, and pass on nothing more from it.
    CloseStream,
    /// Make the next connection afresh.
    Disconnect,
    /// Keep this verified epoch key, so that the member can seal with no broker in reach.
    KeepEpochKey {
        topic: Arc<Topic>,
        signed: Bytes,
    },
    /// The first stream is open, so the broker has confirmed the grant.
    Ready,
    Warning(Warning),
    /// This is the last output. Either the queue is closed and all is stored, or the failure has ended the queue too.
    Ended(Result<()>),
}

enum State {
    /// The next poll asks for a connection.
    Due,
    Connecting,
    /// `Open` has been sent for this topic.
    Opening(Arc<Topic>),
    Streaming(Box<Stream>),
    /// An attempt has failed, and the next waits for this moment.
    Pausing(Moment),
    /// The stream has broken with this failure. With nothing to send there is no hurry, and an outage is no failure.
    Dormant {
        failure: Error,
        since: Moment,
    },
    Ended,
}

/// Where the producer is in its life, which decides what a time-out means.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// No stream has opened yet, and a time-out is the end.
    Starting,
    /// A time-out fails what is queued, and the producer takes messages again.
    Running,
    /// The process is exiting, and a time-out is the end.
    Draining,
}

impl<H: Host> Producer<H> {
    /// A producer that gives its messages up after `timeout` without progress.
    pub fn new(
        publisher: Arc<Identity>,
        topic: Name,
        options: &RunOptions,
        timeout: Duration,
        rng: &mut Random,
    ) -> Self {
        let run = Run::new(publisher, topic, options, rng);
        Self {
            queue: Arc::new(Queue::new(run.topic.clone(), run.input_key(rng))),
            run,
            unacknowledged: Unacknowledged { items: VecDeque::new(), first: 0 },
            state: State::Due,
            stage: Stage::Starting,
            generations: 0,
            retry: Retry::new(Some(timeout)),
            is_awaiting: false,
            activity: Activity::default(),
            outputs: VecDeque::new(),
        }
    }

    pub fn queue(&self) -> &Arc<Queue<H>> {
        &self.queue
    }

    /// The next thing to do. It seals one batch at most, so a driver can send that while the next is sealed.
    pub fn poll(&mut self, now: Now, rng: &mut Random) -> Option<Output> {
        loop {
            if let Some(output) = self.outputs.pop_front() {
                return Some(output);
            }
            match &mut self.state {
                State::Due => {
                    self.state = State::Connecting;
                    self.await_broker(now);
                    return Some(Output::Connect);
                }
                State::Streaming(stream) => {
                    match stream.next_request(&self.run, &self.queue, &mut self.unacknowledged, now.wall, rng)
                    {
                        Ok(Some(request)) => {
                            // The broker's time starts again once all that is due has been sealed.
                            self.is_awaiting = false;
                            return Some(Output::Send(PublishRequest { request: Some(request) }));
                        }
                        Ok(None) if stream.in_flight > 0 => {
                            self.await_broker(now);
                            return None;
                        }
                        Ok(None) if self.queue.is_finished() => self.finish(),
                        Ok(None) => {
                            self.retry.progressed();
                            return None;
                        }
                        Err(failure) => self.handle_failure(failure, now, rng),
                    }
                }
                State::Dormant { .. } if self.queue.is_finished() => self.finish(),
                State::Dormant { .. } if self.queue.is_idle() => return None,
                State::Dormant { failure, .. } => {
                    let failure = failure.clone();
                    self.retry.progressed();
                    self.retry_after(failure, now, rng);
                }
                State::Connecting | State::Opening(_) | State::Pausing(_) | State::Ended => return None,
            }
        }
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Moment> {
        match self.state {
            State::Pausing(until) => Some(until),
            State::Dormant { since, .. } if !self.queue.uploads().is_empty() => {
                Some(since + UPLOAD_RECONNECT_PAUSE)
            }
            _ if self.is_awaiting => self.retry.deadline(self.activity),
            _ => None,
        }
    }

    /// How many requests on the stream have not been answered.
    pub fn in_flight(&self) -> usize {
        match &self.state {
            State::Streaming(stream) => stream.in_flight,
            _ => 0,
        }
    }

    /// Takes what the link has been doing. Call it before a time-out or a failure, so that a slow transfer is not
    /// taken for silence.
    pub fn handle_activity(&mut self, activity: Activity) {
        self.activity = activity;
    }

    /// Ends a pause, or an attempt that has been silent for too long. Before [`Self::poll_timeout`] it does nothing.
    pub fn handle_timeout(&mut self, now: Now, rng: &mut Random) {
        if self.poll_timeout().is_none_or(|due| now.steady < due) {
            return;
        }
        match self.state {
            State::Pausing(_) => self.state = State::Due,
            State::Dormant { .. } => {
                self.outputs.push_back(Output::Disconnect);
                self.retry.progressed();
                self.state = State::Due;
            }
            _ => self.handle_failure(self.retry.silence(), now, rng),
        }
    }

    /// Takes the answer to [`Output::Connect`].
    pub fn handle_ledger(&mut self, ledger: &Ledger, now: Now, rng: &mut Random) {
        if let State::Connecting = self.state
            && let Err(failure) = self.open(ledger, now)
        {
            self.handle_failure(failure, now, rng);
        }
    }

    /// Takes the stream's next reply.
    pub fn handle_reply(&mut self, reply: PublishReply, now: Now, rng: &mut Random) {
        let handled = match (&mut self.state, reply.reply) {
            (State::Opening(topic), Some(Reply::Opened(opened))) => {
                let topic = topic.clone();
                self.resume(topic, opened, now)
            }
            (State::Streaming(stream), Some(Reply::Stored(seq))) if stream.in_flight > 0 => {
                stream.in_flight -= 1;
                self.unacknowledged.settle(0, Some(seq), &self.queue, now.wall);
                self.retry.progressed();
                self.is_awaiting = false;
                Ok(())
            }
            _ => Err(out_of_turn()),
        };
        if let Err(failure) = handled {
            self.handle_failure(failure, now, rng);
        }
    }

    /// Takes the failure of the stream, or of the attempt to connect. With neither under way it does nothing.
    pub fn handle_failure(&mut self, failure: Error, now: Now, rng: &mut Random) {
        let has_streamed = match self.state {
            State::Streaming(_) => true,
            State::Connecting | State::Opening(_) => self.stage == Stage::Running,
            State::Due | State::Pausing(_) | State::Dormant { .. } | State::Ended => return,
        };
        self.close_stream();
        if !is_transient(&failure) {
            self.stop(failure);
        } else if has_streamed && self.queue.is_idle() {
            self.state = State::Dormant { failure, since: now.steady };
        } else {
            self.retry_after(failure, now, rng);
        }
    }

    /// Closes the queue, and stores what is in it over a new stream. From here on a time-out is the end.
    pub fn drain(&mut self) {
        self.queue.close();
        if let State::Ended = self.state {
            return;
        }
        self.outputs.clear();
        self.close_stream();
        self.stage = Stage::Draining;
        self.retry.progressed();
        self.state = State::Due;
        if self.queue.is_finished() {
            self.finish();
        }
    }

    /// Fails all that is unacknowledged, and refuses further messages. The queue keeps the first cause that it is given.
    pub fn stop(&mut self, cause: Error) {
        self.queue.end(self.unacknowledged.items.drain(..), cause.clone());
        self.end(Err(cause));
    }

    fn open(&mut self, ledger: &Ledger, now: Now) -> Result<()> {
        let topic = self.run.publishable(ledger, now.wall)?;
        self.queue.bind(&topic)?;
        let open = wire::Open {
            topic: topic.name.to_string(),
            epoch: topic.epoch(),
            run: self.run.token.to_vec().into(),
            unacknowledged: self.unacknowledged.first,
            late_from: 0,
            is_named: self.run.kind != RunKind::Unnamed,
            uploads: self.queue.uploads().iter().map(|upload| upload.to_vec().into()).collect(),
            receipt: receipt::sign(&self.run.publisher, &topic)?,
        };
        self.outputs.push_back(Output::Open(PublishRequest { request: Some(Request::Open(open)) }));
        self.state = State::Opening(topic);
        Ok(())
    }

    /// Goes on from what the broker has of the run. All that it lacks is sealed again, under new data keys.
    fn resume(&mut self, topic: Arc<Topic>, opened: wire::Opened, now: Now) -> Result<()> {
        let wrapper = Wrapper::new(&self.run.publisher, &topic, &opened.epoch_key)?;
        self.outputs.push_back(Output::KeepEpochKey { topic: topic.clone(), signed: opened.epoch_key });

        let stored = Stored::from_wire(opened.next, &opened.checkpoint)?;
        self.queue.set_compression(topic.compression);
        let uncompared = self.queue.opened(stored, self.batch_bytes_max(&topic), now.wall)?;
        self.outputs.extend(uncompared.map(Output::Warning));
        self.unacknowledged.settle_stored_chunks(stored.count, &self.queue, now.wall);

        self.report_loss(&topic, stored.count);

        let last_seq = last_seq(&opened.placements, stored.count);
        let mut expiry = ExpiryWatch::default();
        self.outputs.extend(expiry.look(&topic, now.wall).map(Output::Warning));
        self.state = State::Streaming(Box::new(Stream {
            keys: DataKeys::new(topic, wrapper),
            expiry,
            stored: stored.count,
            placements: opened.placements,
            in_flight: 0,
        }));
        self.is_awaiting = false;
        if self.stage == Stage::Starting {
            if self.run.kind == RunKind::Counted {
                self.queue.set_inherited(stored.count, last_seq);
            }
            self.stage = Stage::Running;
            self.retry.progressed();
            self.outputs.push_back(Output::Ready);
        }
        Ok(())
    }

    /// Warns if a restore since the last stream has left the broker with fewer of the run's messages than it had
    /// acknowledged. A named run fails instead.
    fn report_loss(&mut self, topic: &Topic, stored: u64) {
        let is_restored = topic.generations.len() > self.generations;
        self.generations = topic.generations.len();
        let messages = self.unacknowledged.first.saturating_sub(stored);
        if is_restored && messages > 0 && self.run.kind != RunKind::Named {
            let warning = Warning::LostInRestore { topic: topic.name.clone(), messages };
            self.outputs.push_back(Output::Warning(warning));
        }
    }

    fn batch_bytes_max(&self, topic: &Topic) -> usize {
        if self.run.key_per_message {
            return 0;
        }
        match topic.settings.retain_bytes {
            Some(limit) => (limit / BATCHES_PER_SIZE_LIMIT).min(BATCH_BYTES as u64) as usize,
            None => BATCH_BYTES,
        }
    }

    fn await_broker(&mut self, now: Now) {
        if !self.is_awaiting {
            self.retry.begin_attempt(now.steady);
            self.is_awaiting = true;
        }
    }

    fn close_stream(&mut self) {
        self.is_awaiting = false;
        self.queue.doubt_compression();
        self.outputs.push_back(Output::CloseStream);
    }

    /// Follows a transient failure with another attempt, or with a time-out.
    fn retry_after(&mut self, failure: Error, now: Now, rng: &mut Random) {
        self.outputs.push_back(Output::Disconnect);
        match self.retry.after(failure.clone(), now.steady, self.activity, rng) {
            Ok(pause) => {
                self.outputs.extend(pause.warning.map(Output::Warning));
                self.state = if pause.until > now.steady { State::Pausing(pause.until) } else { State::Due };
            }
            Err(gave_up) if self.stage == Stage::Running && self.run.kind != RunKind::Counted => {
                self.time_out(gave_up, rng);
                self.state = State::Dormant { failure, since: now.steady };
            }
            Err(gave_up) => self.stop(gave_up),
        }
    }

    /// Gives up what is queued. Some of it may still reach the broker, and must not be taken for later messages
    /// with the same numbers. So those start a new run, or in a named run wait for a stream that shuts out the old.
    fn time_out(&mut self, cause: Error, rng: &mut Random) {
        self.unacknowledged.first = self.queue.time_out(self.unacknowledged.items.drain(..), cause, rng);
        if self.run.kind == RunKind::Unnamed {
            self.run.token = random::bytes(rng);
        }
    }

    fn finish(&mut self) {
        self.end(Ok(()));
    }

    fn end(&mut self, outcome: Result<()>) {
        if !matches!(self.state, State::Ended) {
            self.state = State::Ended;
            self.is_awaiting = false;
            self.outputs.push_back(Output::Ended(outcome));
        }
    }
}

/// The sequence number of the last of a run's `count` messages, if the broker has named its batch's place.
fn last_seq(placements: &[wire::Placement], count: u64) -> Option<u64> {
    let last = count.checked_sub(1)?;
    placements.iter().find_map(|placement| {
        let offset = last.checked_sub(placement.first).filter(|offset| *offset < placement.count.into())?;
        placement.seq.checked_add(offset)
    })
}
