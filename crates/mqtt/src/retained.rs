//! The newest retained message under each name.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use bytestring::ByteString;
use veilbus_gateway::subjects::overlap;

use crate::{
    limits::{RETAINED_BYTES_MAX, RETAINED_MESSAGES_MAX},
    message::Message,
    names::TopicName,
};

#[derive(Default)]
pub struct Retained {
    by_topic: HashMap<TopicName, BTreeMap<ByteString, Arc<Message>>>,
    count: usize,
    bytes: usize,
    unsaved: HashSet<(TopicName, ByteString)>,
}

impl Retained {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, topic: &str, name: &str) -> Option<&Arc<Message>> {
        self.by_topic.get(topic)?.get(name)
    }

    pub fn of_topic(&self, topic: &str) -> impl Iterator<Item = &Arc<Message>> {
        self.by_topic.get(topic).into_iter().flat_map(BTreeMap::values)
    }

    pub fn has_room(&self, topic: &str, name: &str, bytes: usize) -> bool {
        let old_bytes = self.get(topic, name).map(|old| old.content_bytes());
        (old_bytes.is_some() || self.count < RETAINED_MESSAGES_MAX)
            && self.bytes - old_bytes.unwrap_or(0) + bytes <= RETAINED_BYTES_MAX
    }

    /// An empty payload clears the name. So does one that does not fit, since the old value is out of date, and the
    /// result is then `false`.
    pub fn set(&mut self, message: &Arc<Message>) -> bool {
        self.clear(message);
        if message.payload.is_empty() {
            return true;
        }
        let fits = self.has_room(&message.topic, &message.name, message.content_bytes());
        if fits {
            self.unsaved.insert((message.topic.clone(), message.name.clone()));
            self.restore(message.clone());
        }
        fits
    }

    pub fn restore(&mut self, message: Arc<Message>) {
        self.count += 1;
        self.bytes += message.content_bytes();
        self.by_topic.entry(message.topic.clone()).or_default().insert(message.name.clone(), message);
    }

    /// Clears those of a topic's values that are stale, and returns how many they were.
    pub fn clear_if(&mut self, topic: &str, is_stale: impl Fn(&Message) -> bool) -> usize {
        let stale: Vec<_> = self.of_topic(topic).filter(|message| is_stale(message)).cloned().collect();
        for message in &stale {
            self.clear(message);
        }
        stale.len()
    }

    /// Clears the value that has the name of this message.
    pub fn clear(&mut self, Message { topic, name, .. }: &Message) {
        if let Some(old) = self.by_topic.get_mut(topic).and_then(|values| values.remove(name)) {
            self.count -= 1;
            self.bytes -= old.content_bytes();
            self.unsaved.insert((topic.clone(), name.clone()));
        }
    }

    /// The values of a topic that a filter matches, in the order of their names, from the one that follows `after`.
    pub fn matching<'a>(
        &'a self,
        topic: &str,
        filter: &'a str,
        after: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Message>> + use<'a> {
        // `a/#` also matches `a`, so the slash is no part of the prefix.
        let prefix = filter.split(['+', '#']).next().unwrap_or("").trim_end_matches('/');
        let range = (after.map_or(Bound::Included(prefix), Bound::Excluded), Bound::Unbounded);
        let values =
            self.by_topic.get(topic).into_iter().flat_map(move |values| values.range::<str, _>(range));
        values
            .take_while(move |(name, _)| name.starts_with(prefix))
            .filter_map(move |(name, message)| overlap(filter, name).then_some(message))
    }

    /// The names whose values have changed since the last call, each with its value now.
    pub fn take_changes(&mut self) -> Vec<(ByteString, Option<Arc<Message>>)> {
        let unsaved = std::mem::take(&mut self.unsaved);
        unsaved.into_iter().map(|(topic, name)| (name.clone(), self.get(&topic, &name).cloned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_past_the_limit_is_not_kept_and_leaves_no_stale_one() {
        let mut retained = Retained::default();
        let mut set = |name: &str, bytes| {
            retained
                .set(&Arc::new(Message { payload: vec![0; bytes].into(), ..Message::sample(1, name, &[]) }));
            Vec::from_iter(retained.matching("t", "#", None).map(|message| message.name.to_string()))
        };
        assert_eq!(set("a", RETAINED_BYTES_MAX - 10), ["a"]);
        assert_eq!(set("b", 5), ["a", "b"]);
        assert_eq!(set("b", 50), ["a"]);
        assert_eq!(set("a", 0), [""; 0]);
        assert_eq!(set("b", 50), ["b"]);
    }
}
