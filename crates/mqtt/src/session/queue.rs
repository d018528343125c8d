//! What is about to be sent to a connected client. It is small, and all of it can be had from the log again.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    SessionId,
    delivery::{Delivery, Source, Terms},
    place::{Join, Place},
};
use crate::{message::Message, names::TopicName, retained::Retained};

/// A walk takes this many retained values at a time.
const WALK_STEP: usize = 256;
const JOIN_BYTES: usize = 4096;

#[derive(Default)]
pub struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
}

enum Item {
    Delivery(Delivery),
    Join(Box<Joining>),
}

/// A subscription that the session has reached.
struct Joining {
    topic: TopicName,
    join: Join,
    /// The walk's next values. A client that keeps up thus gets them as they were when it subscribed.
    values: VecDeque<Arc<Message>>,
    /// Whether more values may follow those.
    has_more: bool,
}

impl Joining {
    fn take_values(&mut self, retained: &Retained) {
        let Some(walk) = &self.join.walk else { return };
        let values = retained.matching(&self.topic, &walk.filter, walk.after.as_deref());
        // A newer value comes as a message of the log.
        self.values =
            values.filter(|value| value.seq < self.join.seq.max(1)).take(WALK_STEP).cloned().collect();
        self.has_more = self.values.len() == WALK_STEP;
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, delivery: Delivery) {
        self.bytes += delivery.message.bytes();
        self.items.push_back(Item::Delivery(delivery));
    }

    pub fn push_join(&mut self, topic: &TopicName, join: Join, retained: &Retained) {
        let mut joining = Joining { topic: topic.clone(), join, values: VecDeque::new(), has_more: false };
        joining.take_values(retained);
        // With nothing before it, a subscription that has no values needs no mark.
        if !joining.values.is_empty() || !self.is_empty() {
            self.bytes += JOIN_BYTES;
            self.items.push_back(Item::Join(joining.into()));
        }
    }

    /// Takes the next delivery, if its QoS is 0 or `has_window`. `is_open` says whose retained values may be sent.
    pub fn pop(
        &mut self,
        session: SessionId,
        has_window: bool,
        retained: &Retained,
        is_open: impl Fn(&str) -> bool,
    ) -> Option<Delivery> {
        loop {
            let joining = match self.items.front_mut()? {
                Item::Delivery(delivery) if delivery.terms.qos > 0 && !has_window => return None,
                Item::Delivery(_) => {
                    let Some(Item::Delivery(delivery)) = self.items.pop_front() else { return None };
                    self.bytes -= delivery.message.bytes();
                    return Some(delivery);
                }
                Item::Join(joining) => joining,
            };
            if joining.values.is_empty() && joining.has_more {
                joining.take_values(retained);
            }
            let value = joining.values.front().filter(|_| is_open(&joining.topic));
            let (Some(walk), Some(value)) = (&mut joining.join.walk, value) else {
                self.items.pop_front();
                self.bytes -= JOIN_BYTES;
                continue;
            };
            let qos = walk.qos.min(value.qos());
            if qos > 0 && !has_window {
                return None;
            }
            let message = joining.values.pop_front()?;
            walk.after = Some(message.name.clone());
            if !(walk.no_local && message.session() == Some(session)) {
                let terms =
                    Terms { qos, retain: true, subscription_ids: Vec::from_iter(walk.subscription_id) };
                return Some(Delivery { source: Source::Retained(message.name.clone()), message, terms });
            }
        }
    }

    pub fn remove_topic(&mut self, topic: &str) {
        self.items.retain(|item| {
            let (of_topic, bytes) = match item {
                Item::Delivery(delivery) => (&delivery.message.topic, delivery.message.bytes()),
                Item::Join(joining) => (&joining.topic, JOIN_BYTES),
            };
            let is_removed = **of_topic == *topic;
            self.bytes -= if is_removed { bytes } else { 0 };
            !is_removed
        });
    }

    /// Moves the session's places back to where they would be had nothing been queued.
    pub fn rewind_places(&self, places: &mut BTreeMap<TopicName, Place>) {
        for item in self.items.iter().rev() {
            match item {
                Item::Delivery(Delivery { message, terms, source: Source::Log }) if terms.qos > 0 => {
                    let place = places.entry(message.topic.clone()).or_default();
                    place.next_seq = message.seq;
                    place.end_seq = place.end_seq.max(message.seq + 1);
                }
                Item::Delivery(_) => {}
                Item::Join(joining) => {
                    let place = places.entry(joining.topic.clone()).or_default();
                    place.next_seq = joining.join.seq;
                    place.joins.push_front(joining.join.clone());
                }
            }
        }
    }

    /// The topic and the number of each item that [`Self::rewind_places`] could go back to.
    pub fn log_references(&self) -> impl Iterator<Item = (&str, u64)> {
        self.items.iter().filter_map(|item| match item {
            Item::Delivery(Delivery { message, source: Source::Log, .. }) => {
                Some((&*message.topic, message.seq))
            }
            Item::Delivery(_) => None,
            Item::Join(joining) => Some((&*joining.topic, joining.join.seq)),
        })
    }

    /// The number of the first delivery that is left of a backlog of format 1.
    pub fn first_of_backlog(&self) -> Option<u64> {
        match self.items.front()? {
            Item::Delivery(Delivery { source: Source::Backlog(number), .. }) => Some(*number),
            _ => None,
        }
    }
}
