//! Finding a piece of text in a message, in any letter case.

use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;
use veilbus_client::Message;
use veilbus_envelope::{Result, error};

const TEXT_CHARS_MAX: usize = 200;
/// How much of the text on each side of a match is shown with it.
const CONTEXT_BYTES: usize = 120;

pub struct Search(Regex);

/// The first match in a message, with the text around it. An ellipsis marks where that is cut.
#[derive(Debug, Serialize)]
pub struct Hit {
    part: Part,
    before: String,
    text: String,
    after: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Payload,
    Name,
    Subject,
    Header,
    Attribute,
    Sender,
}

impl Search {
    /// Every character of `text` stands for itself.
    pub fn new(text: &str) -> Result<Self> {
        if text.chars().count() > TEXT_CHARS_MAX {
            return Err(error!(Invalid, "a search may have {TEXT_CHARS_MAX} characters at most"));
        }
        let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
        pattern.map(Self).map_err(|cause| error!(Invalid, "cannot search for that: {cause}"))
    }

    /// A large message's payload is not fetched, so only its labels are searched.
    pub fn find(&self, message: &Message) -> Option<Hit> {
        let in_header = |(key, value)| self.find_in(Part::Header, format!("{key}: {value}"));
        let in_attribute = |(name, value)| self.find_in(Part::Attribute, format!("{name}={value}"));
        let in_payload = message.inline().and_then(|payload| self.find_in(Part::Payload, payload));
        in_payload
            .or_else(|| self.find_in(Part::Name, message.file_name()?))
            .or_else(|| self.find_in(Part::Subject, message.subject()?))
            .or_else(|| message.headers().find_map(in_header))
            .or_else(|| message.attributes().find_map(in_attribute))
            .or_else(|| self.find_in(Part::Sender, message.publisher()))
    }

    fn find_in(&self, part: Part, whole: impl AsRef<[u8]>) -> Option<Hit> {
        let whole = whole.as_ref();
        let found = self.0.find(whole)?;
        let start = found.start().saturating_sub(CONTEXT_BYTES);
        let end = whole.len().min(found.end() + CONTEXT_BYTES);
        let mut before = String::from_utf8_lossy(&whole[start..found.start()]).into_owned();
        let mut after = String::from_utf8_lossy(&whole[found.end()..end]).into_owned();
        // A cut may fall within a character, whose remains are dropped.
        if start > 0 {
            before = format!("…{}", before.trim_start_matches(char::REPLACEMENT_CHARACTER));
        }
        if end < whole.len() {
            after = format!("{}…", after.trim_end_matches(char::REPLACEMENT_CHARACTER));
        }
        Some(Hit { part, before, text: String::from_utf8_lossy(found.as_bytes()).into_owned(), after })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(wanted: &str, whole: impl AsRef<[u8]>) -> Option<String> {
        let hit = Search::new(wanted).unwrap().find_in(Part::Payload, whole)?;
        Some(format!("{}[{}]{}", hit.before, hit.text, hit.after))
    }

    #[test]
    fn letter_case_does_not_matter_in_any_script() {
        assert_eq!(shown("ärzte", "Die ÄRZTE kommen").unwrap(), "Die [ÄRZTE] kommen");
        assert_eq!(shown("ΟΔΟΣ", "η οδος").unwrap(), "η [οδος]");
    }

    #[test]
    fn no_character_is_a_wildcard() {
        assert_eq!(shown("a.c", "abc"), None);
        assert_eq!(shown("(a.c*", "x(a.c*").unwrap(), "x[(a.c*]");
    }

    #[test]
    fn the_context_is_cut_between_characters() {
        let side = "€".repeat(100);
        let kept = "€".repeat((CONTEXT_BYTES - 1) / 3);
        assert_eq!(shown("x", format!("{side} x {side}")).unwrap(), format!("…{kept} [x] {kept}…"));
    }

    #[test]
    fn text_is_found_among_bytes_that_are_not_text() {
        assert_eq!(shown("dicm", b"\xffDICM\xfe").unwrap(), "\u{fffd}[DICM]\u{fffd}");
    }

    #[test]
    fn the_longest_search_works_and_a_longer_one_is_refused() {
        assert!(shown(&"k".repeat(TEXT_CHARS_MAX), "K".repeat(TEXT_CHARS_MAX)).is_some());
        assert!(Search::new(&"k".repeat(TEXT_CHARS_MAX + 1)).is_err());
    }
}
