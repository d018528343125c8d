//! The way from the broker: one subscription for each topic that the member may read, which all clients share.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, watch},
    task::{JoinSet, coop::consume_budget},
};
use veilbus_client::{Client, Error, ErrorKind, Result, SubscribeOptions, TopicStatus};
use veilbus_envelope::error;

use crate::{
    log_reader::{Convert, LogReader},
    slice::Slice,
};

const ACKNOWLEDGE_PERIOD: Duration = Duration::from_secs(5);
/// The broker is asked this often whether a topic that the member has lost is deleted.
const DELETION_CHECK_PERIOD: Duration = Duration::from_secs(5);

/// The tasks that read the member's topics into a [`Sink`].
///
/// Call [`refresh`](Self::refresh) at the start, from time to time, and when a client subscribes; it starts a feed
/// for each topic that lacks one. A feed runs until its topic fails, or until [`stop`](Self::stop). It never waits for
/// a client: one that falls behind needs a [`LogReader`] of its own.
pub struct Feeds {
    client: Client,
    cursor_name: String,
    state: Mutex<State>,
}

/// The part of a gateway that takes in messages, and keeps a [`Position`] for each topic.
pub trait Sink: Send + Sync + 'static {
    type Converter: Convert;

    /// Whether the gateway is to serve this topic.
    fn includes(&self, topic: &str) -> bool;

    /// The topics in which the gateway has a position.
    fn positions(&self) -> Vec<(String, Position)>;

    /// Takes what the broker has just said of a topic that the member may read, and gives the position in it. A topic
    /// that is new to the gateway is read from its beginning.
    fn learn(&self, topic: &TopicStatus) -> Position;

    /// The broker has accepted the topic's subscription.
    fn open(&self, topic: &str);

    /// The topic's feed has failed, or cannot start.
    fn close(&self, topic: &str, cause: &Error);

    /// The authority has deleted the topic.
    fn delete(&self, topic: &str);

    /// The converter for a feed that starts at `position`.
    fn converter(self: Arc<Self>, topic: &str, position: Position) -> Self::Converter;

    /// Takes the slice that follows the position.
    fn deliver(&self, topic: &str, slice: Slice<<Self::Converter as Convert>::Message>);

    /// The first message of the topic that the gateway's saved state does not reflect.
    fn saved_seq(&self, topic: &str) -> u64;
}

/// Where a gateway stands in one topic's log.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    /// The topic's first epoch, which changes if the topic is deleted and made again.
    pub first_epoch: u64,
    /// It is 0 until the first slice.
    pub next_seq: u64,
    /// Messages before this number were there when the gateway first saw the topic.
    pub history_end: u64,
    /// Whether the member could read the topic when it last tried.
    pub is_open: bool,
}

#[derive(Default)]
struct State {
    /// The running feeds, by their topics.
    feeds: HashMap<String, Running>,
    /// When each lost topic was last found not to be deleted.
    undeleted_at: HashMap<String, Instant>,
    last_refresh: Option<Refresh>,
}

struct Running {
    /// The set holds the feed's task alone, and ends it when it is dropped.
    task: JoinSet<()>,
    first_epoch: u64,
    /// Where the broker last said that the log ends.
    end_seq: u64,
    /// How far the feed has read. The channel closes when the feed ends.
    next_seq: watch::Receiver<u64>,
}

struct Refresh {
    asked_at: Instant,
    outcome: Result<bool>,
}

impl Feeds {
    /// `cursor_name` names the feeds' durable subscriptions.
    pub fn new(client: Client, cursor_name: String) -> Self {
        Self { client, cursor_name, state: Mutex::default() }
    }

    /// Asks the broker what the member may read, and starts the feeds that are missing. Callers who wait
    /// together share one answer, which is whether the member has any grant that the gateway can use.
    pub async fn refresh(&self, sink: &Arc<impl Sink>) -> Result<bool> {
        let wanted_at = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(last) = &state.last_refresh
            && last.asked_at > wanted_at
        {
            return last.outcome.clone();
        }
        let asked_at = Instant::now();
        let outcome = self.update(&mut state, sink).await;
        state.last_refresh = Some(Refresh { asked_at, outcome: outcome.clone() });
        outcome
    }

    async fn update(&self, state: &mut State, sink: &Arc<impl Sink>) -> Result<bool> {
        let hasty = self.client.clone().with_timeout(Duration::ZERO);
        let mut topics = hasty.topics().await?;
        topics.retain(|topic| sink.includes(&topic.name));
        let has_grant = !topics.is_empty();
        let deleted: Vec<_> = topics
            .extract_if(.., |topic| topic.standing.is_deleted_upstream)
            .map(|topic| topic.name)
            .collect();
        topics.retain(|topic| topic.may_subscribe);
        let first_epochs: HashMap<_, _> =
            topics.iter().map(|topic| (&topic.name, topic.first_epoch)).collect();

        state.feeds.retain(|_, feed| feed.next_seq.has_changed().is_ok());
        state
            .undeleted_at
            .retain(|name, at| at.elapsed() < DELETION_CHECK_PERIOD && !first_epochs.contains_key(name));
        for (name, position) in sink.positions() {
            if first_epochs.get(&name) == Some(&position.first_epoch)
                || state.undeleted_at.contains_key(&name)
            {
                continue;
            }
            if deleted.contains(&name) || hasty.is_deleted(&name, position.first_epoch).await.unwrap_or(false)
            {
                if let Some(mut feed) = state.feeds.remove(&name) {
                    feed.task.shutdown().await;
                }
                sink.delete(&name);
            } else if !state.feeds.contains_key(&name) {
                // A running feed hears of its revocation by itself.
                sink.close(&name, &error!(Denied, "the grant has ended"));
                state.undeleted_at.insert(name, Instant::now());
            }
        }
        for topic in topics {
            let position = sink.learn(&topic);
            match state.feeds.get_mut(&topic.name) {
                Some(feed) if feed.first_epoch == topic.first_epoch => feed.end_seq = topic.seqs.end,
                // A feed has read all that a removed link brought.
                None if topic.standing.is_cut && !position.is_open && position.next_seq >= topic.seqs.end => {
                }
                _ => drop(state.feeds.insert(topic.name.clone(), self.start(sink, topic, position))),
            }
        }
        Ok(has_grant)
    }

    fn start(&self, sink: &Arc<impl Sink>, topic: TopicStatus, start: Position) -> Running {
        let (progress, next_seq) = watch::channel(0);
        let feed = Feed {
            client: self.client.clone(),
            cursor_name: self.cursor_name.clone(),
            sink: sink.clone(),
            topic: topic.name,
            start,
            progress,
        };
        let mut task = JoinSet::new();
        task.spawn(feed.run());
        Running { task, first_epoch: topic.first_epoch, end_seq: topic.seqs.end, next_seq }
    }

    /// Waits until the sink has all that was acknowledged before the last refresh, in the topics that are `wanted`.
    pub async fn catch_up(&self, wanted: impl Fn(&str) -> bool) {
        let mut awaited = Vec::new();
        for (topic, feed) in &self.state.lock().await.feeds {
            if wanted(topic) {
                awaited.push((feed.end_seq.max(1), feed.next_seq.clone()));
            }
        }
        for (end_seq, mut next_seq) in awaited {
            // A feed that has ended has closed its topic.
            drop(next_seq.wait_for(|next_seq| *next_seq >= end_seq).await);
        }
    }

    pub async fn stop(&self) {
        for (_, mut feed) in self.state.lock().await.feeds.drain() {
            feed.task.shutdown().await;
        }
    }
}

/// The task that reads one topic.
struct Feed<S> {
    client: Client,
    cursor_name: String,
    sink: Arc<S>,
    topic: String,
    start: Position,
    progress: watch::Sender<u64>,
}

impl<S: Sink> Feed<S> {
    async fn run(self) {
        let Err(failure) = self.read().await;
        self.sink.close(&self.topic, &failure);
        tracing::warn!("cannot serve {}: {failure}", self.topic);
        if failure.kind() == ErrorKind::Invalid {
            // An aggregate topic stays one, so the feed keeps its place and is not started again.
            self.progress.send_replace(u64::MAX);
            std::future::pending().await
        }
    }

    async fn read(&self) -> Result<Infallible> {
        let Self { client, sink, topic, start, .. } = self;
        let mut converter = sink.clone().converter(topic, *start);
        // The durable cursor trails the sink's position, and the reader leaves out what lies between.
        let options = SubscribeOptions::new().durable(&self.cursor_name);
        let mut reader = LogReader::open(client, topic, options, start.next_seq).await?;
        sink.open(topic);
        self.progress.send_replace(start.next_seq);

        let cursor_seq = reader.subscription().position();
        if (1..cursor_seq).contains(&start.next_seq) {
            // The gateway's database is from a backup, and so is older than the cursor.
            let mut earlier = LogReader::of_range(client, topic, start.next_seq..cursor_seq).await?;
            while *self.progress.borrow() < cursor_seq {
                self.deliver(earlier.next(&mut converter).await?);
            }
            reader.skip_to(cursor_seq);
        }

        let mut acknowledged_at = Instant::now();
        loop {
            self.deliver(reader.next(&mut converter).await?);
            if acknowledged_at.elapsed() > ACKNOWLEDGE_PERIOD {
                reader.subscription().acknowledge_through(sink.saved_seq(topic).saturating_sub(1))?;
                acknowledged_at = Instant::now();
            }
            consume_budget().await;
        }
    }

    fn deliver(&self, slice: Slice<<S::Converter as Convert>::Message>) {
        let next_seq = slice.seqs.end;
        self.sink.deliver(&self.topic, slice);
        self.progress.send_replace(next_seq);
    }
}
