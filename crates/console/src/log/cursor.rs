//! Reading forwards through a topic, and keeping what the user's filters let pass. Pages and feeds both do so.

use std::{iter, ops::Range};

use serde::{Deserialize, Serialize};
use tokio::task::yield_now;
use veilbus_client::{Client, Event, Start, SubscribeOptions, Subscription};
use veilbus_core::filter::Filter;
use veilbus_envelope::{Name, Result};

use super::{entry::Entry, lines::Halt, search::Search};

/// The most events that one step looks at, so that it keeps neither the pulse waiting nor much in memory.
const STEP_EVENTS_MAX: usize = 256;

/// The filters as the user wrote them. An empty one lets everything pass.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FilterWords {
    text: String,
    subject: String,
}

#[derive(Default)]
pub struct Filters {
    search: Option<Search>,
    subject: Option<String>,
}

impl Filters {
    /// Refuses a bad filter at once, even if the broker is away or the log is empty.
    pub fn parse(FilterWords { text, subject }: FilterWords) -> Result<Self> {
        let mut filters = Self::default();
        if !text.is_empty() {
            filters.search = Some(Search::new(&text)?);
        }
        if !subject.is_empty() {
            Filter::parse(&subject)?;
            filters.subject = Some(subject);
        }
        Ok(filters)
    }
}

/// What is being read.
pub struct Source {
    pub client: Client,
    pub topic: Name,
    /// The epoch in which the topic was made. It tells the topic from a later one of the same name.
    pub first_epoch: u64,
    pub filters: Filters,
}

pub struct Cursor<'a> {
    source: &'a Source,
    pub subscription: Subscription,
    /// The first number that no step has passed.
    position: u64,
}

/// What a cursor has passed in one step.
pub struct Step {
    pub seqs: Range<u64>,
    pub entries: Vec<Entry>,
    /// The uploads that were unfinished when the cursor was opened. They have no place in the log yet.
    pub uploads: Vec<Upload>,
}

#[derive(Serialize)]
pub struct Upload {
    publisher: String,
    bytes: u64,
}

impl Source {
    /// Fails unless the topic that was made in `first_epoch` is the one being read.
    pub fn check_topic(&self, first_epoch: u64) -> Result<(), Halt> {
        if first_epoch == self.first_epoch { Ok(()) } else { Err(Halt::Remade) }
    }

    /// `options` say where the cursor ends, if it does.
    pub async fn open(&self, from: u64, options: SubscribeOptions) -> Result<Cursor<'_>> {
        let mut options = options.start(Start::Seq(from));
        if let Some(subject) = &self.filters.subject {
            options = options.filter(subject);
        }
        let subscription = self.client.subscribe(&self.topic, options).await?;
        Ok(Cursor { source: self, subscription, position: from })
    }
}

impl Cursor<'_> {
    pub fn is_at_end(&self) -> bool {
        self.subscription.stops_before().is_some_and(|end| self.position >= end)
    }

    /// Waits until something has been passed, even if that is only messages which are withheld or filtered out.
    pub async fn step(&mut self) -> Result<Step, Halt> {
        yield_now().await;
        let start = self.position;
        self.subscription.wait_past(start).await?;
        self.source.check_topic(self.subscription.first_epoch())?;
        let search = self.source.filters.search.as_ref();
        let mut entries = Vec::new();
        let mut uploads = Vec::new();
        for event in iter::from_fn(|| self.subscription.next_ready()).take(STEP_EVENTS_MAX) {
            match event {
                Event::Incomplete { publisher, bytes } => uploads.push(Upload { publisher, bytes }),
                event => entries.extend(Entry::of(&event, search)),
            }
        }
        // A batch that the broker replays is rejected under its old numbers, and must not take the cursor back.
        self.position = self.subscription.position().max(start);
        for entry in &mut entries {
            entry.end_seq = entry.end_seq.max(start + 1);
        }
        Ok(Step { seqs: start..self.position, entries, uploads })
    }
}
