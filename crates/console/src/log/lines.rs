//! The answer to a page or a feed: lines of JSON, made only as fast as the browser reads them.

use std::{convert::Infallible, ops::Range, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use veilbus_client::Client;
use veilbus_core::retry::is_transient;
use veilbus_envelope::{Error, Result};
use veilbus_transport::Traffic;

use super::{cursor::Upload, entry::Entry, page::Target};
use crate::http::{self, Failure, Response};

const QUEUED_SENDS_MAX: usize = 2;
const PULSE_PERIOD: Duration = Duration::from_millis(500);
/// A broker that has sent no byte for this long, beside the link's lag, is reported as silent.
const SILENCE_MAX: Duration = Duration::from_millis(3500);

/// A line that is not an [`Entry`].
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Line<'a> {
    /// A page begins with where the log stands. `length` is the most messages that a page has.
    Begun { first_epoch: u64, is_aggregate: bool, length: usize, end_seq: u64, trouble: Option<&'a str> },
    /// What became of the message that a jump asked for.
    Target { outcome: Target },
    /// The entries since the last such line are all that `seqs` has for this reader and these filters.
    Covered { seqs: Range<u64> },
    /// A page has looked at so many of the `total` messages that it may have to.
    Progress { looked: u64, total: u64 },
    /// The page is complete.
    Done,
    /// A feed has a stream, and the broker has just answered over the same connection.
    Attached { end_seq: u64, trouble: Option<&'a str> },
    /// A feed tells of these as it begins.
    Incomplete(Upload),
    /// A feed is between streams.
    Detached,
    /// The topic has been deleted and made again, so nothing that was sent of it holds. This is the last line.
    Remade,
    /// The broker has sent nothing yet, and there is still time. This and the next two are the pulse.
    Awaited,
    /// The broker has sent something lately.
    Heard,
    /// The broker has sent nothing for this long.
    Silent { ms: u128 },
    /// This is the last line. If the failure is transient, the same request may succeed later.
    Ended { failure: Failure, is_transient: bool },
}

/// Why the work on an answer has stopped early.
pub enum Halt {
    Remade,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(cause: Error) -> Self {
        Self::Failed(cause)
    }
}

/// Where an answer's lines go.
#[derive(Clone)]
pub struct Lines(mpsc::Sender<Bytes>);

impl Lines {
    /// Answers with the lines that `work` sends, and a pulse among them. The work is dropped when the browser leaves.
    ///
    /// The work gets a client with a connection of its own, so that other calls' bytes are not taken for its own.
    pub fn answer<Work>(client: &Client, work: impl FnOnce(Client, Self) -> Work) -> Response
    where
        Work: Future<Output = Result<(), Halt>> + Send + 'static,
    {
        let (sender, mut receiver) = mpsc::channel(QUEUED_SENDS_MAX);
        let lines = Self(sender);
        let client = client.clone().disconnected();
        let traffic = client.traffic().clone();
        let work = work(client, lines.clone());
        tokio::spawn(async move {
            tokio::select! {
                outcome = work => lines.end(outcome).await,
                never = lines.pulse(traffic) => match never {},
                () = lines.0.closed() => {}
            }
        });
        let body = stream::poll_fn(move |task| receiver.poll_recv(task).map(|line| line.map(Ok)));
        http::streamed("application/x-ndjson", body)
    }

    pub async fn send(&self, line: Line<'_>) {
        self.send_bytes(http::line(&line)).await;
    }

    /// Sends the entries, and then the range that they account for.
    pub async fn send_entries(&self, entries: impl IntoIterator<Item = Entry>, seqs: Range<u64>) {
        let mut bytes = Vec::new();
        for entry in entries {
            bytes.extend_from_slice(&entry.line);
        }
        bytes.extend_from_slice(&http::line(&Line::Covered { seqs }));
        self.send_bytes(bytes.into()).await;
    }

    async fn send_bytes(&self, bytes: Bytes) {
        // If the browser has left, the work is about to be dropped.
        drop(self.0.send(bytes).await);
    }

    async fn end(&self, outcome: Result<(), Halt>) {
        let line = match outcome {
            Ok(()) => Line::Done,
            Err(Halt::Remade) => Line::Remade,
            Err(Halt::Failed(cause)) => {
                Line::Ended { failure: Failure::from(&cause), is_transient: is_transient(&cause) }
            }
        };
        self.send(line).await;
    }

    /// Tells the page when the broker was last heard from. The lines themselves tell it that the console is alive.
    async fn pulse(&self, traffic: Traffic) -> Infallible {
        let began = Instant::now();
        loop {
            sleep(PULSE_PERIOD).await;
            let moved = traffic.moved(began);
            let silence = moved.elapsed();
            let line = if silence > SILENCE_MAX + traffic.lag() {
                Line::Silent { ms: silence.as_millis() }
            } else if moved == began {
                Line::Awaited
            } else {
                Line::Heard
            };
            self.send(line).await;
        }
    }
}
