//! A subscription as lines of JSON. It is read only as fast as the page reads it, so nothing piles up here.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use veilbus_client::{Client, Event, Message, Start, SubscribeOptions, Subscription};
use veilbus_envelope::{Name, Result};

use crate::{
    WindowJson,
    http::{self, Failure, Response},
};

/// The rest of a text is a download.
const TEXT_BYTES_MAX: usize = 4096;

#[derive(Deserialize)]
pub struct Wanted {
    topic: Name,
    from: u64,
    /// The sequence number before which the feed ends. Without one, the feed follows the topic.
    before: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Line<'a> {
    Message(Notice<'a>),
    Window(WindowJson<'a>),
    Rejected { seqs: &'a Range<u64>, failure: Failure },
    Expired { seqs: &'a Range<u64> },
    NotGranted { seqs: &'a Range<u64> },
    Lost { seqs: &'a Range<u64> },
    Repeated { seqs: &'a Range<u64> },
    Incomplete { publisher: &'a str, bytes: u64 },
    Ended { failure: Failure },
}

/// A message, with no more of its payload than a page can show.
#[derive(Serialize)]
struct Notice<'a> {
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
}

pub async fn open(client: &Client, Wanted { topic, from, before }: Wanted) -> Result<Response> {
    let mut options = SubscribeOptions::new().start(Start::Seq(from.max(1))).follow(before.is_none());
    if let Some(before) = before {
        options = options.stop_before(before);
    }
    let subscription = client.subscribe(&topic, options).await?;
    let lines = stream::unfold(Some(subscription), next_line);
    Ok(http::streamed("application/x-ndjson", lines.map(Ok)))
}

/// Returns the next line, and the subscription unless a failure has ended it.
async fn next_line(subscription: Option<Subscription>) -> Option<(Bytes, Option<Subscription>)> {
    let mut subscription = subscription?;
    loop {
        match subscription.next().await {
            Ok(Some(event)) => {
                if let Some(line) = Line::of(&event) {
                    return Some((http::line(&line), Some(subscription)));
                }
            }
            Ok(None) => return None,
            Err(cause) => return Some((http::line(&Line::Ended { failure: Failure::from(&cause) }), None)),
        }
    }
}

impl<'a> Line<'a> {
    fn of(event: &'a Event) -> Option<Self> {
        Some(match event {
            Event::Message(message) => Self::Message(Notice::of(message)),
            Event::Window(window) => Self::Window(WindowJson::of(window)),
            Event::Rejected { seqs, cause } => Self::Rejected { seqs, failure: cause.into() },
            Event::Expired { seqs } => Self::Expired { seqs },
            Event::NotGranted { seqs } => Self::NotGranted { seqs },
            Event::Lost { seqs } => Self::Lost { seqs },
            Event::Repeated { seqs } => Self::Repeated { seqs },
            Event::Incomplete { publisher, bytes } => Self::Incomplete { publisher, bytes: *bytes },
            _ => return None,
        })
    }
}

impl<'a> Notice<'a> {
    fn of(message: &'a Message) -> Self {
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
        }
    }
}
