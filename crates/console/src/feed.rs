//! A subscription as lines of JSON. It is read only as fast as the page reads it, so nothing piles up here.

use std::ops::Range;

use futures_util::stream;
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
    /// Without it, the feed follows the topic.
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
    /// `None` for a file, and for bytes that are not text.
    text: Option<&'a str>,
    is_cut: bool,
}

pub async fn open(client: &Client, Wanted { topic, from, before }: Wanted) -> Result<Response> {
    let options = SubscribeOptions::new().start(Start::Seq(from.max(1))).follow(before.is_none());
    let options = before.into_iter().fold(options, SubscribeOptions::stop_before);
    let subscription = client.subscribe(&topic, options).await?;
    let lines = stream::unfold(Some(subscription), |subscription: Option<Subscription>| async {
        let mut subscription = subscription?;
        loop {
            match subscription.next().await.transpose()? {
                Ok(event) => {
                    if let Some(line) = Line::of(&event) {
                        return Some((Ok(http::line(&line)), Some(subscription)));
                    }
                }
                Err(cause) => return Some((Ok(http::line(&Line::Ended { failure: (&cause).into() })), None)),
            }
        }
    });
    Ok(http::streamed("application/x-ndjson", lines))
}

impl<'a> Line<'a> {
    fn of(event: &'a Event) -> Option<Self> {
        Some(match event {
            Event::Message(message) => Self::Message(Notice::of(message)),
            Event::Window(window) => Self::Window(WindowJson::of(window)),
            Event::Rejected { seqs, cause } => Self::Rejected { seqs, failure: cause.into() },
            Event::Expired { seqs } => Self::Expired { seqs },
            Event::NotGranted { seqs } => Self::NotGranted { seqs },
            Event::Incomplete { publisher, bytes } => Self::Incomplete { publisher, bytes: *bytes },
            _ => return None,
        })
    }
}

impl<'a> Notice<'a> {
    fn of(message: &'a Message) -> Self {
        let text =
            message.inline().filter(|_| message.file_name().is_none()).and_then(|it| str::from_utf8(it).ok());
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
