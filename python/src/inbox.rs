//! The events that the SDK has handed over, and Python has not taken yet.

use std::{collections::VecDeque, iter, mem};

use veilbus_client::{Event, Message};

/// An acknowledgement must end before these, at [`Self::first_seq`].
#[derive(Default)]
pub struct Inbox {
    /// The delivery from which Python takes.
    current: VecDeque<Event>,
    /// The delivery after it, which is opened on another thread meanwhile.
    ahead: VecDeque<Event>,
    /// Whether no event will follow these.
    pub has_ended: bool,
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
        self.current.pop_front()
    }

    /// Undoes the taking of `messages`.
    pub fn put_back(&mut self, messages: impl DoubleEndedIterator<Item = Message>) {
        for message in messages.rev() {
            self.current.push_front(Event::Message(message));
        }
    }

    /// Where the events here begin in the log.
    pub fn first_seq(&self) -> Option<u64> {
        self.current.iter().chain(&self.ahead).find_map(Event::first_seq)
    }
}
