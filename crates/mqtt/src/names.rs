//! Where MQTT's topic names and filters lie among topics and subjects.

use std::sync::Arc;

use veilbus_envelope::Name;

/// The name of one of the zone's topics.
pub type TopicName = Arc<str>;

/// How MQTT's tree maps to the zone's topics.
#[derive(Clone)]
pub enum Layout {
    /// The first level names the topic, and the rest is the subject.
    ByFirstLevel,
    /// The whole name is a subject of this topic.
    Within(Name),
}

impl Layout {
    /// The topic and the subject of an MQTT name.
    pub fn split<'a>(&'a self, name: &'a str) -> (&'a str, Option<&'a str>) {
        match (self, name.split_once('/')) {
            (Self::Within(topic), _) => (topic, Some(name)),
            (Self::ByFirstLevel, Some((topic, subject))) => (topic, Some(subject)),
            (Self::ByFirstLevel, None) => (name, None),
        }
    }

    pub fn join(&self, topic: &str, subject: Option<&str>) -> String {
        match (self, subject) {
            (_, None) => topic.into(),
            (Self::Within(_), Some(subject)) => subject.into(),
            (Self::ByFirstLevel, Some(subject)) => [topic, subject].join("/"),
        }
    }

    /// The topic that a filter reads, or `None` if it reads them all.
    pub fn topic_of<'a>(&'a self, filter: &'a str) -> Option<&'a str> {
        Some(self.split(filter).0).filter(|topic| !matches!(*topic, "+" | "#"))
    }

    /// Whether a filter can match names of this topic.
    pub fn reads(&self, filter: &str, topic: &str) -> bool {
        self.topic_of(filter).is_none_or(|named| named == topic)
    }

    pub fn includes(&self, topic: &str) -> bool {
        !matches!(self, Self::Within(only) if **only != *topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_back_from_its_topic_and_subject() {
        for layout in [Layout::ByFirstLevel, Layout::Within("house".parse().unwrap())] {
            for name in ["a", "a/", "a//b", "a/b/c"] {
                let (topic, subject) = layout.split(name);
                assert_eq!(layout.join(topic, subject), name);
            }
        }
    }
}
