//! A queue that takes turns between topics, so that one topic's backlog does not stand before another's message.

use std::collections::{HashMap, VecDeque};

use veilbus_envelope::Name;

/// Each topic's items stay in their order.
pub struct Turns<T> {
    /// The waiting items of each topic, with their sizes.
    waiting: HashMap<Name, VecDeque<(T, usize)>>,
    /// The topics that have any. The first is next.
    order: VecDeque<Name>,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { waiting: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> Turns<T> {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn push(&mut self, topic: Name, item: T, bytes: usize) {
        let items = self.waiting.entry(topic.clone()).or_default();
        if items.is_empty() {
            self.order.push_back(topic);
        }
        items.push_back((item, bytes));
    }

    /// Takes one item of each topic in turn, until it has `count_max` of them or `bytes_enough`.
    pub fn take(&mut self, count_max: usize, bytes_enough: usize) -> Vec<T> {
        let mut taken = Vec::new();
        let mut taken_bytes = 0;
        while taken.len() < count_max
            && taken_bytes < bytes_enough
            && let Some(topic) = self.order.pop_front()
        {
            let items = self.waiting.get_mut(&topic).expect("a topic in the order has items");
            let (item, bytes) = items.pop_front().expect("a topic in the order has items");
            taken.push(item);
            taken_bytes += bytes;
            if items.is_empty() {
                self.waiting.remove(&topic);
            } else {
                self.order.push_back(topic);
            }
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_topic_waits_for_one_item_of_a_busy_one() {
        let mut turns = Turns::default();
        for item in 0..6 {
            turns.push("busy".parse().unwrap(), item, 10);
        }
        assert_eq!(turns.take(9, 20), [0, 1]);
        turns.push("quiet".parse().unwrap(), 100, 1);
        assert_eq!(turns.take(9, 20), [2, 100, 3]);
        assert_eq!(turns.take(1, 20), [4]);
        assert_eq!(turns.take(9, 20), [5]);
        assert!(turns.is_empty());
    }
}
