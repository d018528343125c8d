//! Subject filters, with MQTT's wildcards.

use veilbus_envelope::{Result, error};

/// `+` stands for one level, and a final `#` for any number, even none.
#[derive(Debug)]
pub struct Filter(Vec<String>);

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        let levels: Vec<String> = text.split('/').map(str::to_owned).collect();
        let misplaced = |(index, level): (usize, &String)| match level.as_str() {
            "+" => false,
            "#" => index + 1 < levels.len(),
            _ => level.contains(['+', '#']),
        };
        if text.is_empty() || levels.iter().enumerate().any(misplaced) {
            return Err(error!(
                Invalid,
                "{text:?} is not a filter: `+` and `#` must each fill a level, and `#` must be the last"
            )
            .with_hint("write it as in `icu/+/pulse` or `icu/#`"));
        }
        if has_foreign_wildcard(text) {
            return Err(error!(
                Invalid,
                "{text:?} is not a filter: `*` and `>` are no wildcards here, and only `/` divides a subject"
            )
            .with_hint("use `+` for one level and `#` for the rest, as in `orders/+/paid` or `orders/#`"));
        }
        Ok(Self(levels))
    }

    /// A message with no subject has no levels, so only `#` matches it.
    pub fn matches(&self, subject: Option<&str>) -> bool {
        let mut levels = subject.into_iter().flat_map(|subject| subject.split('/'));
        for wanted in &self.0 {
            if wanted == "#" {
                return true;
            }
            if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
                return false;
            }
        }
        levels.next().is_none()
    }
}

/// Whether `text` has `*` or `>` where NATS or a shell would take it for a wildcard. As plain text it would match
/// nothing that its author meant.
fn has_foreign_wildcard(text: &str) -> bool {
    text.split(['/', '.'])
        .map(str::trim)
        .any(|part| part == ">" || part.starts_with('*') || part.ends_with('*'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_follow_mqtt() {
        for (filter, subject, expected) in [
            ("#", None, true),
            ("+", None, false),
            ("icu/#", Some("icu"), true),
            ("icu/#", Some("icu/a/b"), true),
            ("icu/#", Some("icuX"), false),
            ("icu/+", Some("icu"), false),
            ("icu/+", Some("icu/"), true),
            ("icu/+", Some("icu/a/b"), false),
            ("+/+", Some("/a"), true),
            ("icu", Some("ICU"), false),
            ("icu", Some("#"), false),
        ] {
            assert_eq!(Filter::parse(filter).unwrap().matches(subject), expected, "{filter} on {subject:?}");
        }
    }

    #[test]
    fn the_wildcards_of_nats_and_shells_are_refused() {
        for filter in [
            ">",
            "*",
            "orders.>",
            "orders.*",
            "orders.*.paid",
            "orders/>",
            "icu/*",
            "icu/bed*",
            "*.dcm",
            "a/**",
        ] {
            let refusal = Filter::parse(filter).unwrap_err();
            assert!(refusal.hint().unwrap().contains("orders/#"), "{filter}");
        }
        for subject in ["orders.paid", "2*3", "a->b", "<none>"] {
            assert!(Filter::parse(subject).unwrap().matches(Some(subject)));
        }
    }

    #[test]
    fn misplaced_wildcards_are_refused() {
        for filter in ["", "a/#/b", "a#", "a/b+", "##"] {
            assert!(Filter::parse(filter).is_err(), "{filter}");
        }
    }
}
