//! Taking sends from the page. Once a call here has succeeded, its sends are on disk.

use std::{fs::File, io, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt},
    time::timeout,
};
use tokio_util::io::StreamReader;
use veilbus_client::Client;
use veilbus_core::contribute::layout_of;
use veilbus_envelope::{
    Context, Error, Name, Result,
    chunk::CHUNK_BYTES,
    error,
    random::{self, SystemRng},
    topic::Topic,
};
use zeroize::Zeroizing;

use super::{
    Shared,
    entry::{Content, Entry, Id, Message, Payload, Text, Track, parse_values},
    now_s,
    spool::piece_bytes,
    store::Store,
};
use crate::{
    STALL_TIME_MAX,
    http::{self, JSON_BYTES_MAX},
};

/// A text must fit in memory, to be shown again after a failure.
const TEXT_BYTES_MAX: u64 = 4 << 20;
const PREVIEW_CHARACTERS: usize = 80;
/// How long a form waits for the broker, when the home knows of no grant.
const GRANT_WAIT_MAX: Duration = Duration::from_secs(5);

/// Messages with the same labels, which are stored in this order: one text, or files that were chosen together.
#[derive(Deserialize)]
pub struct Head {
    topic: Name,
    subject: Option<Text>,
    attributes: Vec<(String, String)>,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    id: Id,
    /// A text has no name.
    name: Option<Text>,
    bytes: u64,
}

#[derive(Deserialize)]
pub struct Values {
    id: Id,
    topic: Name,
    values: Vec<(String, Text)>,
}

#[derive(Serialize)]
pub struct Accepted {
    /// Whether the outbox had all of it already.
    is_repeat: bool,
}

/// Refuses what [`messages`] would, before a browser reads large files in vain.
pub async fn check(shared: &Shared, head: Head) -> Result<()> {
    let entries = checked_entries(shared, head).await?;
    shared.store.check_room(entries.len())
}

/// The body is a [`Head`] as a line of JSON, and then the payload of each part.
pub async fn messages(shared: &Shared, body: Incoming) -> Result<Accepted> {
    let mut source = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let accepted = receive(shared, &mut source).await;
    // A browser reads no answer until it has sent the whole body.
    drop(timeout(STALL_TIME_MAX, tokio::io::copy_buf(&mut source, &mut tokio::io::sink())).await);
    accepted
}

pub async fn reading(shared: &Shared, Values { id, topic, values }: Values) -> Result<Accepted> {
    if shared.store.has_accepted(id)? {
        return Ok(Accepted { is_repeat: true });
    }
    let numbers = parse_values(&values)?;
    let topic = granted_topic(&shared.client, &topic).await?;
    layout_of(&topic)?.values(numbers.iter().map(|(field, value)| (*field, **value)))?;
    let entry = Entry::new(id, &topic.name, topic.first_epoch, Content::Reading(values), now_s());
    Ok(Accepted { is_repeat: !shared.store.add(&[entry])?.contains(&true) })
}

/// Why a send is [broken](super::entry::State::Broken) when its page or its console has gone.
pub fn interrupted() -> Error {
    error!(Failed, "the browser did not finish handing it over, so nothing of it was sent")
        .with_hint("send it again, and keep the page open until the outbox has all of it")
}

async fn receive(shared: &Shared, mut source: impl AsyncBufRead + Unpin) -> Result<Accepted> {
    let mut line = Zeroizing::new(Vec::new());
    let mut start = (&mut source).take(JSON_BYTES_MAX as u64);
    start.read_until(b'\n', &mut line).await.context("cannot read the request")?;
    let head: Head = http::parse(&line)?;
    // A repeat is not checked again. A refusal would tell the page that it was not sent.
    let mut is_repeat = true;
    for part in &head.parts {
        is_repeat &= shared.store.has_accepted(part.id)?;
    }
    if is_repeat {
        return Ok(Accepted { is_repeat });
    }
    let entries = checked_entries(shared, head).await?;
    let mut hand_over = HandOver::begin(&shared.store, &entries)?;
    for entry in &entries {
        let payload = entry.kept_payload().expect("a new message keeps its payload");
        if !hand_over.unfinished.contains(&entry.id) {
            skip(&mut source, payload).await?;
            continue;
        }
        let spooled = spool(shared, entry.id, payload, &mut source).await;
        hand_over.finish(entry.id, payload, spooled)?;
    }
    Ok(Accepted { is_repeat })
}

async fn checked_entries(shared: &Shared, head: Head) -> Result<Vec<Entry>> {
    let topic = granted_topic(&shared.client, &head.topic).await?;
    let mut entries = Vec::new();
    let mut track = Track::Main;
    let mut all_bytes: u64 = 0;
    for Part { id, name, bytes } in head.parts {
        if name.is_none() && bytes > TEXT_BYTES_MAX {
            return Err(error!(Invalid, "a text may have {} MiB", TEXT_BYTES_MAX >> 20)
                .with_hint("send it as a file"));
        }
        let message = Message {
            subject: head.subject.clone(),
            attributes: head.attributes.clone(),
            file_name: name,
            preview: Text::default(),
            payload: Payload { file: Id(random::bytes(&mut SystemRng)), bytes },
        };
        message.labels().check_for(&topic)?;
        // The files after a large one stay behind it.
        if bytes > CHUNK_BYTES as u64 && message.file_name.is_some() {
            track = Track::Bulk;
        }
        all_bytes = all_bytes.saturating_add(bytes);
        let entry = Entry::new(id, &topic.name, topic.first_epoch, Content::Message(message), now_s());
        entries.push(Entry { track, ..entry });
    }
    shared.store.spool.check_room(all_bytes)?;
    Ok(entries)
}

/// The topic as the home knows it. Only if that gives no right to publish is the broker asked for news.
async fn granted_topic(client: &Client, name: &Name) -> Result<Arc<Topic>> {
    if let Ok(topic) = client.known_publishable(name) {
        return Ok(topic);
    }
    drop(timeout(GRANT_WAIT_MAX, client.current_publishable(name)).await);
    client.known_publishable(name)
}

/// Copies one payload into the spool, and returns how it begins.
async fn spool(
    shared: &Shared,
    id: Id,
    payload: Payload,
    source: &mut (impl AsyncRead + Unpin),
) -> Result<Text> {
    let meter = shared.progress.meter(id);
    let mut writer = shared.store.spool.create(payload).await?;
    let mut buffer = Zeroizing::new(vec![0; piece_bytes(payload, 0)]);
    let mut start = Text::default();
    let mut offset = 0;
    while offset < payload.bytes {
        let piece = &mut buffer[..piece_bytes(payload, offset)];
        let Ok(Ok(_)) = timeout(STALL_TIME_MAX, source.read_exact(piece)).await else {
            return Err(interrupted());
        };
        if offset == 0 {
            start = preview(piece);
        }
        writer.write(piece).await?;
        meter.add(piece.len());
        offset += piece.len() as u64;
    }
    writer.finish().await?;
    Ok(start)
}

async fn skip(source: &mut (impl AsyncRead + Unpin), payload: Payload) -> Result<()> {
    let skipped = tokio::io::copy(&mut source.take(payload.bytes), &mut tokio::io::sink()).await;
    skipped.map(drop).map_err(|_| interrupted())
}

fn preview(start: &[u8]) -> Text {
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    match text.char_indices().nth(PREVIEW_CHARACTERS) {
        Some((end, _)) => [&text[..end], "…"].concat().into(),
        None => text.to_owned().into(),
    }
}

/// The sends of one call while they arrive. Dropping this reports those that have not.
struct HandOver<'a> {
    store: &'a Store,
    unfinished: Vec<Id>,
    /// Keeps the courier from taking these sends for those of a console that has died.
    _lock: File,
}

impl<'a> HandOver<'a> {
    fn begin(store: &'a Store, entries: &[Entry]) -> Result<Self> {
        let lock = store.hand_over_lock()?;
        lock.lock_shared().context("cannot lock the outbox")?;
        let mut unfinished = Vec::new();
        for (entry, is_new) in entries.iter().zip(store.add(entries)?) {
            unfinished.extend(is_new.then_some(entry.id));
        }
        Ok(Self { store, unfinished, _lock: lock })
    }

    /// Ends one send's hand-over. A failure ends that of the later ones too.
    fn finish(&mut self, id: Id, payload: Payload, spooled: Result<Text>) -> Result<()> {
        let arrive = |start| {
            self.store.update(id, |entry| {
                entry.arrive(start);
                entry.kept_payload().is_some()
            })
        };
        let is_whole = spooled.is_ok();
        let is_kept = spooled.and_then(arrive);
        // A part of a file may hold the room that is needed to note the failure. A send that was cancelled before its
        // turn has only now got its file.
        if !is_whole || matches!(is_kept, Ok(None | Some(false))) {
            self.store.spool.remove(payload);
        }
        is_kept.inspect_err(|failure| self.break_off(failure))?;
        self.unfinished.retain(|other| *other != id);
        Ok(())
    }

    fn break_off(&mut self, cause: &Error) {
        for id in self.unfinished.drain(..) {
            // If this cannot be written, the courier reports the send once the lock is free.
            drop(self.store.update(id, |entry| entry.break_off(cause)));
        }
    }
}

impl Drop for HandOver<'_> {
    fn drop(&mut self) {
        self.break_off(&interrupted());
    }
}
