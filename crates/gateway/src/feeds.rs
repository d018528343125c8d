//! The way from the broker: one subscription for each topic that the member may read, which all clients share.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
};
use veilbus_client::{Client, Error, ErrorKind, Event, Message, Result, SubscribeOptions};
use veilbus_envelope::error;

const ACKNOWLEDGE_PERIOD: Duration = Duration::from_secs(5);

/// The tasks that read the member's topics into a [`Sink`].
///
/// Call [`refresh`](Self::refresh) at the start, from time to time, and when a client subscribes; it starts a feed
/// for each topic that lacks one. A feed runs until its topic fails, or until [`stop`](Self::stop).
pub struct Feeds {
    client: Client,
    cursor_name: String,
    state: Mutex<State>,
}

/// The part of a gateway that takes in messages, and keeps a [`Position`] for each topic.
pub trait Sink: Send + Sync + 'static {
    /// A message in the form that the gateway's clients get.
    type Message: Send;

    /// Whether the gateway is to serve this topic.
    fn includes(&self, topic: &str) -> bool;

    /// The topics in which the gateway has a position.
    fn known_topics(&self) -> Vec<String>;

    /// The position from which a new feed goes on. It is `first` for a topic that is new to the gateway.
    fn resume(&self, topic: &str, first: Position) -> Position;

    /// The broker has accepted the topic's subscription.
    fn open(&self, topic: &str);

    /// The topic cannot be served any more.
    fn close(&self, topic: &str, cause: &Error);

    /// Converts a message, or gives `None` if no client is to get it. With `is_history`, the message is older than
    /// the gateway.
    fn convert(
        &self,
        topic: &str,
        message: &Message,
        is_history: bool,
    ) -> impl Future<Output = Option<Self::Message>> + Send;

    /// Takes the topic's messages up to `next_seq`.
    fn deliver(&self, topic: &str, messages: Vec<Self::Message>, next_seq: u64);

    /// Resolves when the feeds may read on. This is the gateway's backpressure.
    fn wait_for_room(&self) -> impl Future<Output = ()> + Send;

    /// The first message of the topic that the gateway's saved state does not reflect.
    fn saved_seq(&self, topic: &str) -> impl Future<Output = u64> + Send;
}

/// Where a gateway stands in one topic's log.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    /// The topic's first epoch, which changes if the topic is deleted and made again.
    pub first_epoch: u64,
    pub next_seq: u64,
    /// Messages before this number are older than the gateway.
    pub history_end: u64,
    /// Whether the member could read the topic when it last tried.
    pub is_open: bool,
}

#[derive(Default)]
struct State {
    tasks: JoinSet<()>,
    /// The progress of each running feed, by its topic.
    progress: HashMap<String, Progress>,
    last_refresh: Option<Refresh>,
}

#[derive(Clone)]
struct Progress {
    /// Where the broker last said that the log ends.
    end_seq: u64,
    /// How far the feed has read. The channel closes when the feed ends.
    next_seq: watch::Receiver<u64>,
}

struct Refresh {
    asked_at: Instant,
    outcome: Result<()>,
}

impl Feeds {
    /// `cursor_name` names the feeds' durable subscriptions.
    pub fn new(client: Client, cursor_name: String) -> Self {
        Self { client, cursor_name, state: Mutex::default() }
    }

    /// Asks the broker what the member may read, and starts the feeds that are missing. Callers who wait
    /// together share one answer.
    pub async fn refresh(&self, sink: &Arc<impl Sink>) -> Result<()> {
        let wanted_at = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(last) = &state.last_refresh
            && last.asked_at > wanted_at
        {
            return last.outcome.clone();
        }
        let asked_at = Instant::now();
        let topics = self.client.clone().with_timeout(Duration::ZERO).topics().await;
        let outcome = match &topics {
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.clone()),
        };
        state.last_refresh = Some(Refresh { asked_at, outcome });
        let mut topics = topics?;
        topics.retain(|topic| topic.may_subscribe && sink.includes(&topic.name));

        while state.tasks.try_join_next().is_some() {}
        state.progress.retain(|_, progress| progress.next_seq.has_changed().is_ok());
        for name in sink.known_topics() {
            // A running feed hears of its revocation by itself.
            if !state.progress.contains_key(&name) && !topics.iter().any(|topic| topic.name == name) {
                sink.close(&name, &error!(Denied, "the grant has ended"));
            }
        }
        for topic in topics {
            if let Some(progress) = state.progress.get_mut(&topic.name) {
                progress.end_seq = topic.seqs.end;
                continue;
            }
            let first = Position {
                first_epoch: topic.first_epoch,
                next_seq: 0,
                history_end: topic.seqs.end,
                is_open: false,
            };
            let start = sink.resume(&topic.name, first);
            let (progress, next_seq) = watch::channel(0);
            state.progress.insert(topic.name.clone(), Progress { end_seq: topic.seqs.end.max(1), next_seq });
            let feed = Feed {
                client: self.client.clone(),
                cursor_name: self.cursor_name.clone(),
                sink: sink.clone(),
                topic: topic.name,
                start,
                progress,
            };
            state.tasks.spawn(feed.run());
        }
        Ok(())
    }

    /// Waits until the sink has all that was acknowledged before the last refresh, in the topics that are `wanted`.
    pub async fn catch_up(&self, wanted: impl Fn(&str) -> bool) {
        let mut feeds = Vec::new();
        for (topic, progress) in &self.state.lock().await.progress {
            if wanted(topic) {
                feeds.push(progress.clone());
            }
        }
        for Progress { end_seq, mut next_seq } in feeds {
            // A feed that has ended has closed its topic.
            drop(next_seq.wait_for(|next_seq| *next_seq >= end_seq).await);
        }
    }

    pub async fn stop(&self) {
        self.state.lock().await.tasks.shutdown().await;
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
        let Self { sink, topic, start, .. } = self;
        // The filter passes every message, and makes an aggregate topic refuse.
        let options = SubscribeOptions::new().durable(&self.cursor_name).filter("#");
        let mut subscription = self.client.subscribe(topic, options).await?;
        sink.open(topic);
        let mut next_seq = 0;
        let mut acknowledged_at = Instant::now();
        loop {
            next_seq = subscription.wait_past(next_seq).await?;
            let mut messages = Vec::new();
            while let Some(event) = subscription.next_ready() {
                match event {
                    // The durable cursor trails the sink's position.
                    Event::Message(message) if message.seq() >= start.next_seq => {
                        let is_history = message.seq() < start.history_end;
                        messages.extend(sink.convert(topic, &message, is_history).await);
                        if message.inline().is_none() {
                            self.deliver(std::mem::take(&mut messages), message.seq() + 1).await;
                        }
                    }
                    Event::Rejected { seqs, cause } => {
                        tracing::error!(
                            "{topic} is not delivered whole from message {}: {cause}",
                            seqs.start
                        );
                    }
                    Event::Expired { seqs } if seqs.end > start.next_seq.max(start.history_end) => {
                        tracing::warn!("retention removed unread messages of {topic}, before {}", seqs.end);
                    }
                    Event::Lost { seqs } if seqs.end > start.next_seq.max(start.history_end) => {
                        tracing::warn!(
                            "the broker was restored: any messages of {topic} from {} on are lost, and the numbers go \
                             on at {}",
                            seqs.start.max(start.next_seq),
                            seqs.end
                        );
                    }
                    Event::Repeated { seqs } if seqs.end > start.next_seq => {
                        tracing::info!(
                            "messages {} to {} of {topic} were published again after a restore, and are left out",
                            seqs.start,
                            seqs.end - 1
                        );
                    }
                    _ => {}
                }
            }
            self.deliver(messages, next_seq).await;
            if acknowledged_at.elapsed() > ACKNOWLEDGE_PERIOD {
                subscription.acknowledge_through(sink.saved_seq(topic).await.saturating_sub(1))?;
                acknowledged_at = Instant::now();
            }
        }
    }

    async fn deliver(&self, messages: Vec<S::Message>, next_seq: u64) {
        self.sink.deliver(&self.topic, messages, next_seq);
        self.progress.send_replace(next_seq);
        self.sink.wait_for_room().await;
    }
}
