//! An application that reads through a [`Subscriber`], takes its time over each event, and acknowledges now and then.

use std::time::Duration;

use rand::RngExt;
use veilbus_core::{
    Event, Moment, Start, SubscribeOptions,
    event::Payload,
    group::Heartbeat,
    retry::{Activity, Retry},
    subscriber::{Call, Peer, Subscriber},
};
use veilbus_envelope::{Error, ErrorKind, Result, error, ledger::Ledger};
use veilbus_wire::{Delivery, share_request};

use super::{
    clock::Clock,
    member::{Member, RESTART_PAUSE},
    network::{CallId, Reply, Request},
    scenario::Node,
    world::{Plant, Process, World},
};

const HANDLING_TIME_MAX: Duration = Duration::from_millis(400);

pub struct Reader {
    member: Member,
    broker: Peer,
    state: State,
}

enum State {
    DownUntil(Moment),
    Running(Box<Running>),
    /// It has read all that it wanted, or has been revoked.
    Ended,
}

struct Running {
    subscriber: Subscriber,
    retry: Retry,
    link: Link,
    /// The event that the application is busy with, and when it will be done.
    handling: Option<(Event, Moment)>,
    /// A failure that ends the subscription once the events before it are handled.
    failure: Option<Error>,
}

enum Link {
    PausingUntil(Moment),
    CatchingUp,
    /// The stream has been asked for with this ledger, and has not begun.
    Starting(Ledger),
    /// A group's member has a heartbeat.
    Streaming(Option<Heartbeat>),
    Failed,
}

impl Reader {
    pub fn new(member: Member, broker: Peer, start: Moment) -> Self {
        Self { member, broker, state: State::DownUntil(start) }
    }

    fn start(&mut self, world: &mut World) -> Result<()> {
        let Member { node, identity, storage, .. } = &mut self.member;
        let options = SubscribeOptions::new().start(Start::Beginning);
        let options = match *node {
            Node::Auditor => options.follow(false),
            node if node.is_durable() => options.durable("cursor"),
            node if node.is_worker() => options.group("workers"),
            _ => options,
        };
        world.checker.reader_started(*node);
        let running = Running {
            subscriber: Subscriber::new(storage, identity.clone(), world.topic.clone(), options)?,
            retry: Retry::new(None),
            link: Link::PausingUntil(world.now()),
            handling: None,
            failure: None,
        };
        self.state = State::Running(running.into());
        Ok(())
    }

    fn work(&mut self, world: &mut World) -> Result<()> {
        if matches!(self.state, State::DownUntil(restart) if restart <= world.now()) {
            self.start(world)?;
        }
        let State::Running(running) = &mut self.state else { return Ok(()) };
        running.run_application(world, &mut self.member)?;
        running.tend_link(world, &mut self.member);
        if running.handling.is_none() && running.subscriber.is_finished() {
            world.note(self.member.node, "has reached its end");
            world.checker.reader_finished(self.member.node);
            self.member.hang_up(world);
            self.state = State::Ended;
        }
        Ok(())
    }
}

impl Running {
    fn run_application(&mut self, world: &mut World, member: &mut Member) -> Result<()> {
        let now = world.now();
        if let Some((event, _)) = self.handling.take_if(|(_, done)| *done <= now) {
            hand_over(world, member.node, event);
            if !self.subscriber.has_events() || world.rng.random() {
                self.acknowledge(world, member)?;
            }
        }
        if self.handling.is_some() {
            return Ok(());
        }
        match self.subscriber.poll_event() {
            Some(event) => {
                self.handling = Some((event, world.within(HANDLING_TIME_MAX)));
                if world.has(Plant::EarlyAcknowledgement) {
                    self.acknowledge(world, member)?;
                }
            }
            None => {
                if let Some(failure) = self.failure.take() {
                    return Err(failure);
                }
                // A lease may hold nothing that the application is shown.
                self.acknowledge(world, member)?;
                self.subscriber.handle_demand(now, Duration::ZERO);
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self, world: &mut World, member: &mut Member) -> Result<()> {
        self.subscriber.acknowledge(&mut member.storage, None, None)?;
        world.checker.reader_acknowledged(member.node);
        Ok(())
    }

    fn tend_link(&mut self, world: &mut World, member: &mut Member) {
        let now = world.now();
        if matches!(self.link, Link::PausingUntil(until) if until <= now) {
            member.catch_up(world);
            self.link = Link::CatchingUp;
        }
        if !matches!(self.link, Link::Starting(_) | Link::Streaming(_)) {
            return;
        }
        while let Some(request) = self.subscriber.poll_request() {
            if let Some(share_request::Request::Ask(_)) = request.request {
                world.checker.worker_asked(member.node);
            }
            member.send(world, Request::Share(request));
            if let Link::Streaming(Some(heartbeat)) = &mut self.link {
                heartbeat.handle_sent(now);
            }
        }
        if let Link::Streaming(Some(heartbeat)) = &mut self.link
            && let Some(request) = heartbeat.handle_timeout(now)
        {
            member.send(world, Request::Share(request));
        }
    }

    fn open_stream(&mut self, world: &mut World, member: &mut Member, ledger: Ledger) {
        if let Call::Subscribe(request) = self.subscriber.open_stream(&ledger) {
            member.call(world, Request::Subscribe(request));
        }
        self.link = Link::Starting(ledger);
    }

    fn take(
        &mut self,
        world: &mut World,
        member: &mut Member,
        broker: &Peer,
        delivery: Delivery,
    ) -> Result<()> {
        let now = world.now();
        if let Link::Starting(ledger) = &self.link {
            self.subscriber.handle_start(&mut member.storage, broker.clone(), ledger.clone(), delivery)?;
            self.link = Link::Streaming(member.node.is_worker().then(|| Heartbeat::new(now)));
            self.retry.progressed();
            return Ok(());
        }
        self.subscriber.handle_delivery(&mut member.storage, delivery, now)?;
        if member.node.is_worker() && !self.subscriber.has_unconfirmed() {
            world.checker.worker_confirmed(member.node);
        }
        Ok(())
    }

    fn disconnect(&mut self, world: &mut World, member: &mut Member, failure: Error) {
        member.hang_up(world);
        self.subscriber.handle_disconnect();
        match self.retry.after(failure, world.now(), Activity::default(), &mut world.rng) {
            Ok(pause) => self.link = Link::PausingUntil(pause.until),
            Err(failure) => {
                self.link = Link::Failed;
                self.failure = Some(failure);
            }
        }
    }
}

/// Shows the checker an event that the application has handled.
fn hand_over(world: &mut World, reader: Node, event: Event) {
    match event {
        Event::Message(message) => {
            world.note(reader, format_args!("handles {message:?}"));
            world.counts.deliveries += 1;
            let Payload::Inline(payload) = message.payload() else { unreachable!("no payload is large") };
            let origin = message.origin();
            world.checker.message_delivered(reader, message.seq, &origin.publisher, origin.epoch, payload);
        }
        Event::Window(window) => {
            let totals = window.totals.expect("one publisher is enough for a window");
            world.note(reader, format_args!("handles window {}, of {} readings", window.seq, totals.count));
            world.counts.deliveries += totals.count;
            world.checker.window_delivered(reader, window.seq, totals.count, totals.fields[0].sum);
        }
        Event::Rejected { .. } if world.has(Plant::SilentRejections) => {}
        Event::Rejected { seqs, cause } => {
            world.note(reader, format_args!("rejects {seqs:?}: {:?}", cause.reason()));
            world.counts.rejections += 1;
            world.checker.fault_reported(reader, &cause.to_string());
        }
        Event::Expired { seqs } => {
            world.note(reader, format_args!("hears that {seqs:?} have expired"));
            world.checker.fault_reported(reader, "messages expired before their time");
        }
        Event::NotGranted { seqs } => {
            world.note(reader, format_args!("is not granted {seqs:?}"));
            world.checker.skip_reported(reader);
        }
        Event::Lost { .. } | Event::Repeated { .. } => unreachable!("no store is restored"),
        Event::Incomplete { .. } => unreachable!("no payload is large"),
    }
}

impl Process for Reader {
    fn node(&self) -> Node {
        self.member.node
    }

    fn clock(&self) -> &Clock {
        &self.member.clock
    }

    fn step(&mut self, world: &mut World) {
        let Err(failure) = self.work(world) else { return };
        self.member.report(world, &failure);
        self.crash(world, world.now() + RESTART_PAUSE);
        if failure.kind() == ErrorKind::Denied && self.member.node == Node::PlainReader {
            self.state = State::Ended;
        }
    }

    fn wake_at(&self) -> Option<Moment> {
        match &self.state {
            State::DownUntil(restart) => Some(*restart),
            State::Running(running) => {
                let link = match &running.link {
                    Link::PausingUntil(until) => Some(*until),
                    Link::Streaming(Some(heartbeat)) => Some(heartbeat.poll_timeout()),
                    _ => None,
                };
                let application = running.handling.as_ref().map(|(_, done)| *done);
                link.into_iter().chain(application).min()
            }
            State::Ended => None,
        }
    }

    fn handle_reply(&mut self, world: &mut World, call: CallId, reply: Reply) {
        let State::Running(running) = &mut self.state else { return };
        let member = &mut self.member;
        if !member.awaits(call) {
            return;
        }
        let handled = match reply {
            Reply::Statements(pages) => {
                member.take_statements(world, pages).map(|ledger| running.open_stream(world, member, ledger))
            }
            Reply::Delivery(delivery) => running.take(world, member, &self.broker, delivery),
            Reply::End(ended) => ended.and(Err(error!(Unavailable, "the broker ended the stream"))),
            other => Err(error!(Failed, "the reply is {other:?}")),
        };
        if let Err(failure) = handled {
            running.disconnect(world, member, failure);
        }
    }

    fn crash(&mut self, world: &mut World, restart: Moment) {
        self.member.hang_up(world);
        self.state = State::DownUntil(restart);
    }

    fn has_work(&self) -> bool {
        false
    }
}
