//! The sends as the page shows them.

use serde::Serialize;

use super::entry::{Content, Entry, Id, State, Text, Trouble};

#[derive(Serialize)]
pub struct Listed {
    id: Id,
    topic: String,
    #[serde(flatten)]
    what: What,
    state: &'static str,
    seq: Option<u64>,
    /// Whether it has left, and the broker has not said what became of it.
    is_in_doubt: bool,
    wants_cancel: bool,
    /// How long it has waited, or did until it was stored.
    waited_s: u64,
    bytes_moved: Option<u64>,
    trouble: Option<Trouble>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum What {
    Text { preview: Text, bytes: u64 },
    File { name: Text, bytes: u64 },
    Reading { values: Vec<(String, Text)> },
    Damaged,
}

impl Listed {
    pub fn new(entry: Entry, bytes_moved: Option<u64>, now_s: u64) -> Self {
        let what = match entry.content {
            Content::Message(message) => match message.file_name {
                Some(name) => What::File { name, bytes: message.payload.bytes },
                None => What::Text { preview: message.preview, bytes: message.payload.bytes },
            },
            Content::Reading(values) => What::Reading { values },
            Content::Damaged => What::Damaged,
        };
        let (seq, until_s) = match entry.state {
            State::Stored { seq, at_s } => (seq, at_s),
            _ => (None, now_s),
        };
        Self {
            id: entry.id,
            topic: entry.topic,
            what,
            state: name_of(entry.state),
            seq,
            is_in_doubt: entry.departure.is_some(),
            wants_cancel: entry.wants_cancel,
            waited_s: until_s.saturating_sub(entry.accepted_s),
            bytes_moved,
            trouble: entry.trouble,
        }
    }
}

fn name_of(state: State) -> &'static str {
    match state {
        State::Arriving => "arriving",
        State::Broken => "broken",
        State::Waiting => "waiting",
        State::Failed => "failed",
        State::Unknown => "unknown",
        State::Stored { .. } => "stored",
        State::Cancelled { .. } => "cancelled",
    }
}
