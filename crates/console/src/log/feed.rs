//! Following a topic from where a page ends, and checking all the while that this works.

use std::{convert::Infallible, time::Duration};

use serde::Deserialize;
use tokio::time::timeout;
use veilbus_client::{Attachment, Client, SubscribeOptions};
use veilbus_envelope::{Name, Result};

use super::{
    cursor::{Cursor, FilterWords, Filters, Source},
    lines::{Halt, Line, Lines},
};
use crate::http::Response;

/// The pause between probes. Their answers are what keeps a quiet topic's broker from counting as silent.
const PROBE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct Wanted {
    topic: Name,
    /// The topic's first epoch, as the page gave it.
    first_epoch: u64,
    from: u64,
    #[serde(default)]
    filters: FilterWords,
}

pub fn open(client: &Client, Wanted { topic, first_epoch, from, filters }: Wanted) -> Result<Response> {
    let filters = Filters::parse(filters)?;
    let work = |client, lines| follow(Source { client, topic, first_epoch, filters }, from.max(1), lines);
    Ok(Lines::answer(client, work))
}

async fn follow(source: Source, from: u64, lines: Lines) -> Result<(), Halt> {
    let status = source.client.topic_to_read(&source.topic).await?;
    source.check_topic(status.first_epoch)?;
    let cursor = source.open(from, SubscribeOptions::new()).await?;
    let attachment = cursor.subscription.attachment();
    tokio::select! {
        Err(halt) = pass_on(cursor, &lines) => Err(halt),
        // The stream of a removed link attaches, but only to deliver what is left and then to fail.
        Err(halt) = probe(attachment, &source, &lines), if !status.standing.is_cut => Err(halt),
    }
}

async fn pass_on(mut cursor: Cursor<'_>, lines: &Lines) -> Result<Infallible, Halt> {
    loop {
        let step = cursor.step().await?;
        for upload in step.uploads {
            lines.send(Line::Incomplete(upload)).await;
        }
        lines.send_entries(step.entries, step.seqs).await;
    }
}

async fn probe(mut attachment: Attachment, source: &Source, lines: &Lines) -> Result<Infallible, Halt> {
    loop {
        let answer = attachment.probe().await;
        let line = match &answer {
            Some(log) => {
                source.check_topic(log.first_epoch)?;
                Line::Attached { end_seq: log.end_seq, trouble: log.trouble.as_deref() }
            }
            None => Line::Detached,
        };
        lines.send(line).await;
        let _ = timeout(PROBE_PAUSE, attachment.changed()).await;
    }
}
