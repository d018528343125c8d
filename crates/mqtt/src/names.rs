//! MQTT's topic names and filters, and where they lie among topics and subjects.

use veilbus_envelope::Name;

use crate::limits::{FILTER_BYTES_MAX, FILTER_LEVELS_MAX};

/// How MQTT's tree maps to the zone's topics.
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

    pub fn includes(&self, topic: &str) -> bool {
        !matches!(self, Self::Within(only) if **only != *topic)
    }
}

/// Whether every client takes this string. A control character or a noncharacter lets it hang up
/// (MQTT 5, 1.5.4), and it would then be sent the same message each time it came back.
pub fn is_text(text: &str) -> bool {
    let is_noncharacter = |code: u32| (0xFDD0..=0xFDEF).contains(&code) || code & 0xFFFE == 0xFFFE;
    text.len() <= u16::MAX.into() && !text.chars().any(|it| it.is_control() || is_noncharacter(it.into()))
}

pub fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['+', '#']) && is_text(name)
}

pub fn is_filter(filter: &str) -> bool {
    let count = filter.split('/').count();
    let is_level = |(index, level)| match level {
        "+" => true,
        "#" => index + 1 == count,
        _ => !str::contains(level, ['+', '#']),
    };
    (1..=FILTER_BYTES_MAX).contains(&filter.len())
        && count <= FILTER_LEVELS_MAX
        && filter.split('/').enumerate().all(is_level)
        && is_text(filter)
}

/// Whether some name matches both filters. A name is a filter that matches only itself.
pub fn overlap(one: &str, other: &str) -> bool {
    // A leading wildcard does not match `$` (MQTT 5, 4.7.2).
    let hides = |one: &str, other: &str| one.starts_with('$') && other.starts_with(['+', '#']);
    if hides(one, other) || hides(other, one) {
        return false;
    }
    let (mut one, mut other) = (one.split('/'), other.split('/'));
    loop {
        match (one.next(), other.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(one), Some(other)) if one == other || one == "+" || other == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_overlap_where_a_name_matches_both() {
        for (one, other, expected) in [
            ("a/#", "a", true),
            ("a/#", "ab", false),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("a/+", "a/b/c", false),
            ("+/b", "a/+", true),
            ("+/b", "a/c/#", false),
            ("#", "$SYS/load", false),
            ("$SYS/#", "$SYS/load", true),
        ] {
            assert_eq!((overlap(one, other), overlap(other, one)), (expected, expected), "{one} {other}");
        }
    }

    #[test]
    fn malformed_filters_are_refused() {
        assert!(["#", "+/+", "/", "a//b/#"].into_iter().all(is_filter));
        for filter in ["", "a/#/b", "a#", "+a", "a\0", &"/".repeat(64), &"a".repeat(1025)] {
            assert!(!is_filter(filter), "{filter:?}");
        }
    }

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
