//! Payloads go straight to the browser's own downloader, so that no page holds one in memory.
//!
//! That downloader cannot send the token. So the page trades the token for a ticket, which is good for one
//! message, once, and asks by it how the download is going.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::stream;
use hyper::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, HeaderValue};
use serde::{Deserialize, Serialize};
use veilbus_client::{Client, Download, Found, Message};
use veilbus_envelope::{Error, Name, Result, error};
use veilbus_home::lock;

use crate::{
    guard::Secret,
    http::{self, Failure, Response},
};

const TICKETS_MAX: usize = 64;
const TICKET_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Downloads(Mutex<VecDeque<Ticket>>);

struct Ticket {
    secret: Secret,
    issued: Instant,
    /// The message, until the ticket is redeemed.
    message: Option<Message>,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Deserialize)]
pub struct Wanted {
    topic: Name,
    seq: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct Progress {
    /// The bytes that have been verified and passed on.
    bytes: u64,
    is_whole: bool,
    failure: Option<Failure>,
}

impl Downloads {
    pub async fn offer(&self, client: &Client, wanted: Wanted) -> Result<String> {
        let message = Some(find(client, wanted).await?);
        let secret = Secret::draw();
        let text = secret.reveal().to_owned();
        let mut tickets = lock(&self.0);
        if tickets.len() == TICKETS_MAX {
            let idle = tickets.iter().position(|ticket| Arc::strong_count(&ticket.progress) == 1);
            tickets
                .remove(idle.ok_or_else(|| error!(Failed, "{TICKETS_MAX} downloads are running already"))?);
        }
        tickets.push_back(Ticket { secret, issued: Instant::now(), message, progress: Arc::default() });
        Ok(text)
    }

    /// The length is promised, so a browser takes a body that breaks off for a failed download. The page names
    /// the file: nothing that a publisher chose goes into a header.
    pub fn redeem(&self, ticket: &str) -> Result<Response> {
        let transfer = self.with(ticket, |ticket| {
            let message = ticket.message.take().ok_or_else(spent)?;
            lock(&ticket.progress).is_whole = message.size() == 0;
            Ok(Transfer {
                download: message.download(),
                size: message.size(),
                progress: ticket.progress.clone(),
            })
        })?;
        let size = transfer.size;
        let mut response =
            http::streamed("application/octet-stream", stream::try_unfold(transfer, Transfer::next));
        response.headers_mut().insert(CONTENT_LENGTH, size.into());
        response.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
        Ok(response)
    }

    pub fn progress(&self, ticket: &str) -> Result<Progress> {
        self.with(ticket, |ticket| Ok(lock(&ticket.progress).clone()))
    }

    fn with<T>(&self, guess: &str, act: impl FnOnce(&mut Ticket) -> Result<T>) -> Result<T> {
        let mut tickets = lock(&self.0);
        tickets.retain(|ticket| ticket.message.is_none() || ticket.issued.elapsed() < TICKET_TIME_MAX);
        act(tickets.iter_mut().find(|ticket| ticket.secret.matches(guess.as_bytes())).ok_or_else(spent)?)
    }
}

fn spent() -> Error {
    error!(Denied, "this download's link has been used, or has expired").with_hint("start the download again")
}

async fn find(client: &Client, Wanted { topic, seq }: Wanted) -> Result<Message> {
    match client.look_up(&topic, seq, drop).await? {
        Found::Message(message) => Ok(message),
        Found::Rejected(cause) => Err(cause),
        _ => Err(error!(Gone, "{topic} no longer has message {seq}, or your grant does not cover it")),
    }
}

struct Transfer {
    download: Download,
    size: u64,
    progress: Arc<Mutex<Progress>>,
}

impl Transfer {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let piece = match self.download.next().await {
            Ok(Some(piece)) => piece,
            Ok(None) => return Ok(None),
            Err(cause) => {
                lock(&self.progress).failure = Some(Failure::from(&cause));
                return Err(cause);
            }
        };
        let mut progress = lock(&self.progress);
        progress.bytes += piece.len() as u64;
        progress.is_whole = progress.bytes == self.size;
        drop(progress);
        Ok(Some((piece, self)))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let mut progress = lock(&self.progress);
        if !progress.is_whole {
            progress.failure.get_or_insert((&error!(Failed, "the browser stopped the download")).into());
        }
    }
}
