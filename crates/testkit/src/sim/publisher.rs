//! A publisher's process: it starts, sends its input, fails or crashes, and starts again.

use veilbus_core::{Moment, publish::RunOptions};
use veilbus_envelope::{ErrorKind, Result};

use super::{
    clock::Clock,
    input::Input,
    member::{Member, RESTART_PAUSE},
    network::{CallId, Reply},
    scenario::Node,
    world::{Plant, Process, World},
};

/// The application that runs in a publisher's process, with its state machine.
pub trait Sender {
    fn start(world: &mut World, member: &Member, options: &RunOptions) -> Self;

    /// Goes round until neither the state machine nor the application has anything to do. An error ends the process.
    fn work(&mut self, world: &mut World, member: &mut Member, input: &mut Input) -> Result<()>;

    fn wake_at(&self, input: &Input) -> Option<Moment>;

    fn handle_reply(&mut self, world: &mut World, member: &mut Member, reply: Reply);

    /// Whether it has sent something of which it does not know the outcome.
    fn is_waiting(&self) -> bool;
}

pub struct Publisher<S> {
    member: Member,
    input: Input,
    state: State<S>,
}

enum State<S> {
    DownUntil(Moment),
    Running(S),
    /// It has been refused, and has given up.
    Refused,
}

impl<S> Publisher<S> {
    pub fn new(world: &mut World, member: Member) -> Self {
        Self { input: Input::draw(member.node, &mut world.rng), member, state: State::DownUntil(world.now()) }
    }
}

impl<S: Sender> Process for Publisher<S> {
    fn node(&self) -> Node {
        self.member.node
    }

    fn clock(&self) -> &Clock {
        &self.member.clock
    }

    fn step(&mut self, world: &mut World) {
        if matches!(self.state, State::DownUntil(restart) if restart <= world.now()) {
            let options = run_options(world, self.member.node);
            self.state = State::Running(S::start(world, &self.member, &options));
        }
        let State::Running(sender) = &mut self.state else { return };
        let Err(failure) = sender.work(world, &mut self.member, &mut self.input) else { return };
        self.member.report(world, &failure);
        self.crash(world, world.now() + RESTART_PAUSE);
        if failure.kind() == ErrorKind::Denied {
            self.state = State::Refused;
        }
    }

    fn wake_at(&self) -> Option<Moment> {
        match &self.state {
            State::DownUntil(restart) => Some(*restart),
            State::Running(sender) => sender.wake_at(&self.input),
            State::Refused => None,
        }
    }

    fn handle_reply(&mut self, world: &mut World, call: CallId, reply: Reply) {
        if let State::Running(sender) = &mut self.state
            && self.member.awaits(call)
        {
            sender.handle_reply(world, &mut self.member, reply);
        }
    }

    fn crash(&mut self, world: &mut World, restart: Moment) {
        self.member.hang_up(world);
        self.state = State::DownUntil(restart);
        match self.member.node {
            Node::NamedPublisher => self.input.rewind(),
            node => world.checker.run_ended(node),
        }
    }

    fn has_work(&self) -> bool {
        match &self.state {
            State::DownUntil(_) => self.input.next_due().is_some(),
            State::Running(sender) => self.input.next_due().is_some() || sender.is_waiting(),
            State::Refused => false,
        }
    }
}

/// The options of a publisher that starts now.
fn run_options(world: &World, node: Node) -> RunOptions {
    let id = match node {
        Node::NamedPublisher if world.has(Plant::ForgottenId) => Some(format!("{:?}", world.now())),
        Node::NamedPublisher => Some("input".into()),
        _ => None,
    };
    RunOptions { id, key_per_message: world.scenario.key_per_message, ..RunOptions::default() }
}
