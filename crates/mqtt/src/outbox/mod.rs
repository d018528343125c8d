//! What clients have published, until the broker has it.
//!
//! Each topic has a lane, which keeps its messages in order and which a courier serves. A message that may be repeated
//! or lost goes straight to the lane's publisher, unless others wait before it. Any other is first saved with its
//! number in a counted run. After a time-out or a crash the broker says how many of that run's messages it has, so
//! each is stored once.

mod entry;
mod lane;

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU16,
    sync::Arc,
    time::Duration,
};

use tokio::sync::Notify;
use veilbus_client::{Error, Publisher, Result};

use self::lane::Entry;
pub use self::{
    entry::{Duty, Obligation, Published, Ticket},
    lane::Lane,
};
use crate::{
    clock::{Ms, Step},
    limits::{LANE_BYTES_MAX, OPENING_LANES_MAX, OUTBOX_BYTES_MAX},
    message::Outgoing,
    metrics::Metrics,
    names::{Layout, TopicName},
    session::{Line, SessionId},
};

/// Making room passes over every message that waits, so it is done this often at most.
pub const ROOM_PERIOD: Duration = Duration::from_millis(100);

pub struct Outbox {
    lanes: HashMap<TopicName, Lane>,
    /// The lanes that have no courier yet.
    new_lanes: Vec<TopicName>,
    next_row: u64,
    /// When room was last made.
    made_room_ms: Ms,
    books: Books,
}

/// What the lanes share.
pub struct Books {
    layout: Layout,
    metrics: Arc<Metrics>,
    signals: Arc<Signals>,
    count: usize,
    bytes: usize,
    unsaved: OutboxChanges,
    /// The QoS 2 messages that have failed for good, whose packet identifiers their sessions must forget.
    refused: Vec<(SessionId, NonZeroU16)>,
}

#[derive(Default)]
pub struct Signals {
    /// Wakes all who wait for [room](Outbox::has_room).
    pub room: Notify,
    pub new_lane: Notify,
    /// Something has changed that should not wait for the periodic save.
    pub urgent_change: Notify,
}

/// The rows to write, or with `None` to delete.
pub type OutboxChanges = BTreeMap<u64, Option<Obligation>>;

/// A client's message, with what the outbox must know of its sender.
pub struct Submission<'a> {
    pub message: Outgoing,
    pub duty: Duty,
    /// The session and the packet identifier of a QoS 2 message, if that session is lasting.
    pub sender: Option<(SessionId, NonZeroU16)>,
    pub line: &'a Arc<Line>,
}

/// What must happen for all that a lane had at one moment to be stored.
pub struct Backlog {
    last: Option<Ticket>,
    publisher: Option<Arc<Publisher>>,
}

impl Backlog {
    /// Returns when the messages are stored, or have failed.
    pub async fn settled(self) {
        if let Some(last) = self.last {
            drop(Published::Queued(last).stored().await);
        }
        if let Some(publisher) = self.publisher {
            drop(publisher.flush().await);
        }
    }
}

impl Outbox {
    pub fn new(layout: Layout, metrics: Arc<Metrics>) -> Self {
        let books = Books {
            layout,
            metrics,
            signals: Arc::default(),
            count: 0,
            bytes: 0,
            unsaved: BTreeMap::new(),
            refused: Vec::new(),
        };
        Self { lanes: HashMap::new(), new_lanes: Vec::new(), next_row: 0, made_room_ms: 0, books }
    }

    pub fn signals(&self) -> &Arc<Signals> {
        &self.books.signals
    }

    /// How many messages wait, besides those that went straight to a publisher.
    pub fn count(&self) -> usize {
        self.books.count
    }

    /// A failure that keeps some messages from the broker.
    pub fn trouble(&self) -> Option<Error> {
        let during = |(name, lane): (_, &Lane)| {
            Some(lane.trouble.clone()?.during(format_args!("publishing to {name}")))
        };
        self.lanes.iter().find_map(during)
    }

    pub fn has_room(&self, topic: &str) -> bool {
        let is_lane_free = match self.lanes.get(topic) {
            Some(lane) => lane.bytes < LANE_BYTES_MAX,
            None => self.lanes.values().filter(|lane| lane.publisher().is_none()).count() < OPENING_LANES_MAX,
        };
        is_lane_free && self.books.bytes < OUTBOX_BYTES_MAX
    }

    /// Drops from the lanes that are in an outage what can be spared. Call it when there is no room.
    pub fn make_room(&mut self, now_ms: Ms) {
        if now_ms >= self.made_room_ms + ROOM_PERIOD.as_millis() as u64 {
            self.made_room_ms = now_ms;
            for lane in self.lanes.values_mut() {
                lane.make_room(now_ms, &mut self.books);
            }
        }
    }

    /// Takes a client's message, for which there must be [room](Self::has_room). `now_ms` reads the clock.
    pub fn submit(&mut self, submission: Submission, now_ms: impl FnOnce() -> Ms) -> Result<Published> {
        let Submission { message, duty, sender, line } = submission;
        let (topic, _) = self.books.layout.split(&message.name);
        if !duty.outlasts_time_outs()
            && let Some(lane) = self.lanes.get_mut(topic)
            && let Some(receipt) = lane.send_at_once(&message, duty, &self.books.layout)?
        {
            return Ok(Published::Sent(receipt));
        }
        let is_saved = duty == Duty::Unrepeatable || sender.is_some();
        let obligation =
            Obligation { message: message.detached(), accepted_ms: now_ms(), sender, placement: None };
        let mut entry = Entry::new(obligation, duty, is_saved.then(|| self.new_row()));
        // The only way to refuse a message that has no answer is to end its connection.
        entry.line = (!duty.is_answered()).then(|| line.clone());
        Ok(Published::Queued(self.add(entry)))
    }

    /// Takes a will, whether or not there is room.
    pub fn add_will(&mut self, message: Outgoing, now_ms: Ms) {
        let obligation = Obligation { message, accepted_ms: now_ms, sender: None, placement: None };
        let row = self.new_row();
        self.add(Entry::new(obligation, Duty::Unrepeatable, Some(row)));
    }

    /// Takes up a row of the store. Rows must come in order.
    pub fn restore(&mut self, row: u64, obligation: Obligation) -> Ticket {
        let duty = if obligation.sender.is_some() { Duty::ExactlyOnce } else { Duty::Unrepeatable };
        self.next_row = row + 1;
        let ticket = self.add(Entry::new(obligation, duty, Some(row)));
        self.books.unsaved.remove(&row);
        ticket
    }

    fn new_row(&mut self) -> u64 {
        self.next_row += 1;
        self.next_row - 1
    }

    fn add(&mut self, entry: Entry) -> Ticket {
        let topic: TopicName = self.books.layout.split(&entry.obligation.message.name).0.into();
        let lane = self.lanes.entry(topic).or_insert_with_key(|topic| {
            self.new_lanes.push(topic.clone());
            self.books.signals.new_lane.notify_one();
            Lane::default()
        });
        lane.push(entry, &mut self.books)
    }

    /// Keeps a step of the clock from shortening the expiry of messages that came after the time that it missed.
    pub fn carry(&mut self, step: &Step) {
        for lane in self.lanes.values_mut() {
            lane.carry(step, &mut self.books);
        }
    }

    pub fn take_new_lanes(&mut self) -> Vec<TopicName> {
        std::mem::take(&mut self.new_lanes)
    }

    /// The lane that a courier serves.
    pub fn lane(&mut self, topic: &str) -> (&mut Lane, &mut Books) {
        (self.lanes.get_mut(topic).expect("only its courier removes a lane"), &mut self.books)
    }

    /// Removes a lane that has failed, unless messages still wait in it, and tells whether it did.
    pub fn remove_if_empty(&mut self, topic: &str) -> bool {
        let is_empty = self.lanes[topic].is_empty();
        if is_empty {
            self.lanes.remove(topic);
            self.books.signals.room.notify_waiters();
        }
        is_empty
    }

    /// What the broker has yet to confirm, in the topics that are `wanted`.
    pub fn backlogs(&self, wanted: impl Fn(&str) -> bool) -> Vec<Backlog> {
        let backlog = |lane: &Lane| Backlog {
            last: lane.last_ticket(),
            publisher: lane.publisher().filter(|publisher| publisher.unconfirmed() > 0).cloned(),
        };
        let backlogs = self.lanes.iter().filter(|(topic, _)| wanted(topic)).map(|(_, lane)| backlog(lane));
        backlogs.filter(|backlog| backlog.last.is_some() || backlog.publisher.is_some()).collect()
    }

    pub fn take_refused(&mut self) -> Vec<(SessionId, NonZeroU16)> {
        std::mem::take(&mut self.books.refused)
    }

    pub fn take_changes(&mut self) -> OutboxChanges {
        std::mem::take(&mut self.books.unsaved)
    }
}
