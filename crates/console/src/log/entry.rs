//! A subscription's events, as the lines from which a page draws its list.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use veilbus_client::{Event, Message};

use super::{
    WindowJson,
    search::{Hit, Search},
};
use crate::http::{self, Failure};

/// The rest of a text is a download.
const TEXT_BYTES_MAX: usize = 4096;

/// An event in JSON. It keeps no payload or batch alive.
pub struct Entry {
    /// The number after those that the event is about. A gap counts as about the message after it.
    pub end_seq: u64,
    /// Whether the event is neither a message nor a window.
    pub is_remark: bool,
    pub line: Bytes,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum EventJson<'a> {
    Message(MessageJson<'a>),
    Window(WindowJson<'a>),
    Rejected { seqs: &'a Range<u64>, failure: Failure },
    Expired { seqs: &'a Range<u64> },
    NotGranted { seqs: &'a Range<u64> },
    Lost { seqs: &'a Range<u64> },
    Repeated { seqs: &'a Range<u64> },
}

/// A message, with no more of its payload than a page can show.
#[derive(Serialize)]
struct MessageJson<'a> {
    seq: u64,
    time: String,
    publisher: &'a str,
    zone: &'a str,
    subject: Option<&'a str>,
    name: Option<&'a str>,
    headers: Vec<(&'a str, &'a str)>,
    attributes: Vec<(&'a str, String)>,
    size: u64,
    is_late: bool,
    /// The start of the payload. It is `None` for a file, and for bytes that are not text.
    text: Option<&'a str>,
    is_cut: bool,
    hit: Option<Hit>,
}

impl Entry {
    /// Returns `None` for a message that the search does not find. A remark always passes, since the messages that
    /// it is about might have matched.
    pub fn of(event: &Event, search: Option<&Search>) -> Option<Self> {
        let json = match event {
            Event::Message(message) => {
                let hit = match search {
                    Some(search) => Some(search.find(message)?),
                    None => None,
                };
                EventJson::Message(MessageJson::of(message, hit))
            }
            Event::Window(window) => EventJson::Window(WindowJson::of(window)),
            Event::Rejected { seqs, cause } => EventJson::Rejected { seqs, failure: cause.into() },
            Event::Expired { seqs } => EventJson::Expired { seqs },
            Event::NotGranted { seqs } => EventJson::NotGranted { seqs },
            Event::Lost { seqs } => EventJson::Lost { seqs },
            Event::Repeated { seqs } => EventJson::Repeated { seqs },
            _ => return None,
        };
        let is_remark = !matches!(event, Event::Message(_) | Event::Window(_));
        Some(Self { end_seq: json.end_seq(), is_remark, line: http::line(&json) })
    }
}

impl EventJson<'_> {
    fn end_seq(&self) -> u64 {
        match self {
            Self::Message(MessageJson { seq, .. }) | Self::Window(WindowJson { seq, .. }) => seq + 1,
            Self::Rejected { seqs, .. }
            | Self::Expired { seqs }
            | Self::NotGranted { seqs }
            | Self::Lost { seqs }
            | Self::Repeated { seqs } => seqs.end.max(seqs.start + 1),
        }
    }
}

impl<'a> MessageJson<'a> {
    fn of(message: &'a Message, hit: Option<Hit>) -> Self {
        let text = match message.inline() {
            Some(payload) if message.file_name().is_none() => str::from_utf8(payload).ok(),
            _ => None,
        };
        Self {
            seq: message.seq(),
            time: humantime::format_rfc3339_seconds(message.time()).to_string(),
            publisher: message.publisher(),
            zone: message.zone(),
            subject: message.subject(),
            name: message.file_name(),
            headers: message.headers().collect(),
            attributes: message.attributes().map(|(name, value)| (name, value.to_string())).collect(),
            size: message.size(),
            is_late: message.is_late(),
            text: text.map(|text| &text[..text.floor_char_boundary(TEXT_BYTES_MAX)]),
            is_cut: text.is_some_and(|text| text.len() > TEXT_BYTES_MAX),
            hit,
        }
    }
}
