//! The names and filters that a gateway takes from its clients and from its users file.

use veilbus_core::filter;
pub use veilbus_core::filter::is_well_formed;

const FILTER_BYTES_MAX: usize = 1024;
/// This limit also bounds the recursion in an index of filters.
const FILTER_LEVELS_MAX: usize = 64;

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
    filter.len() <= FILTER_BYTES_MAX
        && filter.split('/').count() <= FILTER_LEVELS_MAX
        && is_well_formed(filter)
        && is_text(filter)
}

/// Whether some name matches both filters. A name is a filter that matches only itself.
pub fn overlap(one: &str, other: &str) -> bool {
    // A leading wildcard does not match `$` (MQTT 5, 4.7.2).
    let hides = |one: &str, other: &str| one.starts_with('$') && other.starts_with(['+', '#']);
    !hides(one, other) && !hides(other, one) && filter::overlap(one, other)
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
}
