//! The events that the SDK has handed over, and Python has not taken yet.

use std::{collections::VecDeque, iter, mem};

use veilbus_client::{Event, Message};

/// The SDK counts all of these as handled at the next acknowledgement, so [`Self::bound`] must limit that.
#[derive(Default)]
pub struct Inbox {
    /// The delivery from which Python takes.
    current: VecDeque<Event>,
    /// The delivery after it, which is opened on another thread meanwhile.
    ahead: VecDeque<Event>,
    /// The last sequence number of what Python has taken last.
    pub taken: Option<u64>,
    /// Whether no event will follow these.
    pub has_ended: bool,
}

/// How far an acknowledgement goes.
pub enum Extent {
    Nothing,
    Through(u64),
    /// All that the SDK has handed over or passed over.
    All,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.current.is_empty() && self.ahead.is_empty()
    }

    pub fn has_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Lends the room for the next delivery, which [`Self::put_ahead`] brings back.
    pub fn take_ahead(&mut self) -> VecDeque<Event> {
        mem::take(&mut self.ahead)
    }

    pub fn put_ahead(&mut self, events: VecDeque<Event>) {
        self.ahead = events;
    }

    /// Goes on to the next delivery if this one is used up, and then says how many events that has.
    pub fn refill(&mut self) -> Option<usize> {
        if !self.current.is_empty() {
            return None;
        }
        mem::swap(&mut self.current, &mut self.ahead);
        Some(self.current.len())
    }

    /// The next event of this delivery, if it is a message.
    pub fn pop_message(&mut self) -> Option<Message> {
        let Event::Message(message) =
            self.current.pop_front_if(|event| matches!(event, Event::Message(_)))?
        else {
            unreachable!("only a message is taken")
        };
        self.taken = Some(message.seq());
        Some(message)
    }

    /// The messages at the start of this delivery, up to `limit`.
    pub fn pop_messages(&mut self, limit: usize) -> Vec<Message> {
        let mut messages = Vec::with_capacity(limit.min(self.current.len()));
        messages.extend(iter::from_fn(|| self.pop_message()).take(limit));
        messages
    }

    /// The next event of this delivery.
    pub fn pop(&mut self) -> Option<Event> {
        let event = self.current.pop_front()?;
        self.taken = last_seq(&event).or(self.taken);
        Some(event)
    }

    /// Undoes the taking of `messages`. `taken` is what that field was before.
    pub fn put_back(&mut self, messages: impl DoubleEndedIterator<Item = Message>, taken: Option<u64>) {
        for message in messages.rev() {
            self.current.push_front(Event::Message(message));
        }
        self.taken = taken;
    }

    /// Limits an acknowledgement of everything, or of all `through` a message, to what Python has taken.
    ///
    /// A group's leases come in any order, so there a higher number than any here belongs to an earlier lease.
    pub fn bound(&self, through: Option<u64>, is_group: bool) -> Extent {
        if self.is_empty() {
            return through.map_or(Extent::All, Extent::Through);
        }
        let untaken = || self.current.iter().chain(&self.ahead).filter_map(last_seq);
        let reaches_untaken = |seq| {
            untaken().next().is_some_and(|first| seq >= first)
                && (!is_group || untaken().next_back().is_some_and(|last| seq <= last))
        };
        match through {
            Some(seq) if !reaches_untaken(seq) => Extent::Through(seq),
            _ => self.taken.map_or(Extent::Nothing, Extent::Through),
        }
    }
}

/// The last sequence number that the event accounts for, if there is one.
fn last_seq(event: &Event) -> Option<u64> {
    match event {
        Event::Message(message) => Some(message.seq()),
        Event::Window(window) => Some(window.seq),
        Event::Rejected { seqs, .. }
        | Event::Expired { seqs }
        | Event::NotGranted { seqs }
        | Event::Lost { seqs }
        | Event::Repeated { seqs } => seqs.clone().next_back(),
        _ => None,
    }
}
