//! The way from the broker: one subscription for each topic that the member may read, which all sessions share.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use rmqtt_codec::v5::DisconnectReasonCode as Code;
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::sleep,
};
use veilbus_client::{Client, ErrorKind, Event, Result, SubscribeOptions};

use crate::{
    gateway::Shared,
    hub::Place,
    limits::PACKET_BYTES_MAX,
    message::Message,
    names::{is_name, is_text},
    wire::Refusal,
};

/// How long a feed waits for a client that is behind, before it lets that client's queue fill.
const WAIT_MAX: Duration = Duration::from_secs(2);
const ACKNOWLEDGE_PERIOD: Duration = Duration::from_secs(5);

pub struct Feeds {
    client: Client,
    cursor_name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tasks: JoinSet<()>,
    /// For each feed: where the broker last said that its log ends, and how far it has read.
    progress: HashMap<String, (u64, watch::Receiver<u64>)>,
    /// When the broker was last asked, and how that went.
    asked: Option<(Instant, Result<()>)>,
}

impl Feeds {
    pub fn new(client: Client, cursor_name: String) -> Self {
        Self { client, cursor_name, state: Mutex::default() }
    }

    /// Asks the broker what the member may read, and starts the feeds that are missing. Callers who wait
    /// together share one answer.
    pub async fn refresh(&self, shared: &Arc<Shared>) -> Result<()> {
        let (wanted, mut state) = (Instant::now(), self.state.lock().await);
        if let Some((_, outcome)) = state.asked.as_ref().filter(|(asked, _)| *asked > wanted) {
            return outcome.clone();
        }
        let asked = Instant::now();
        let topics = self.client.clone().with_timeout(Duration::ZERO).topics().await;
        state.asked = Some((asked, topics.as_ref().map(drop).map_err(Clone::clone)));
        let mut topics = topics?;
        topics.retain(|topic| topic.may_subscribe && shared.layout.includes(&topic.name));

        while state.tasks.try_join_next().is_some() {}
        state.progress.retain(|_, (_, progress)| progress.has_changed().is_ok());
        let mut hub = shared.hub();
        for name in Vec::from_iter(hub.places.keys().cloned()) {
            // A running feed hears of its revocation by itself.
            if !state.progress.contains_key(&name) && !topics.iter().any(|topic| topic.name == name) {
                hub.close(&name, &shared.layout, &Refusal::new(Code::NotAuthorized, "the grant has ended"));
            }
        }
        for topic in topics {
            if let Some((end, _)) = state.progress.get_mut(&topic.name) {
                *end = topic.seqs.end;
                continue;
            }
            let first = Place {
                first_epoch: topic.first_epoch,
                next_seq: 0,
                history_end: topic.seqs.end,
                is_open: false,
            };
            let place = hub.resume(&topic.name, first, &shared.layout);
            let (progress, watched) = watch::channel(0);
            state.progress.insert(topic.name.clone(), (topic.seqs.end.max(1), watched));
            state.tasks.spawn(Feed { shared: shared.clone(), topic: topic.name, place, progress }.run());
        }
        Ok(())
    }

    /// Waits until the hub has all that was acknowledged before the last refresh, in the topics that are
    /// `wanted`. A new subscription then gets the newest retained values, and no earlier message.
    pub async fn catch_up(&self, wanted: impl Fn(&str) -> bool) {
        let feeds: Vec<_> = {
            let state = self.state.lock().await;
            state.progress.iter().filter(|(topic, _)| wanted(topic)).map(|(_, feed)| feed.clone()).collect()
        };
        for (end, mut progress) in feeds {
            // A feed that has ended has closed its topic.
            drop(progress.wait_for(|next_seq| *next_seq >= end).await);
        }
    }

    pub async fn stop(&self) {
        self.state.lock().await.tasks.shutdown().await;
    }
}

struct Feed {
    shared: Arc<Shared>,
    topic: String,
    /// Where it began.
    place: Place,
    progress: watch::Sender<u64>,
}

impl Feed {
    async fn run(self) {
        let Err(failure) = self.read().await;
        self.shared.hub().close(&self.topic, &self.shared.layout, &failure.clone().into());
        tracing::warn!("cannot serve {}: {failure}", self.topic);
        if failure.kind() == ErrorKind::Invalid {
            // An aggregate topic stays one, so the feed keeps its place and is not started again.
            self.progress.send_replace(u64::MAX);
            std::future::pending().await
        }
    }

    async fn read(&self) -> Result<std::convert::Infallible> {
        let Self { shared, topic, .. } = self;
        // The filter passes every message, and makes an aggregate topic refuse.
        let options = SubscribeOptions::new().durable(&shared.feeds.cursor_name).filter("#");
        let mut subscription = shared.feeds.client.subscribe(topic, options).await?;
        shared.hub().places.entry(topic.clone()).and_modify(|place| place.is_open = true);
        let (mut next_seq, mut acknowledged_at) = (0, Instant::now());
        loop {
            next_seq = subscription.wait_past(next_seq).await?;
            let mut messages = Vec::new();
            while let Some(event) = subscription.next_ready() {
                match event {
                    // The durable cursor trails the hub's place.
                    Event::Message(message) if message.seq() >= self.place.next_seq => {
                        messages.extend(self.convert(&message).await);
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
                    Event::Expired { seqs } if seqs.end > self.place.next_seq.max(self.place.history_end) => {
                        tracing::warn!("retention removed unread messages of {topic}, before {}", seqs.end);
                    }
                    _ => {}
                }
            }
            self.deliver(messages, next_seq).await;
            if acknowledged_at.elapsed() > ACKNOWLEDGE_PERIOD {
                subscription.acknowledge_through(shared.saved_seq(topic).await.saturating_sub(1))?;
                acknowledged_at = Instant::now();
            }
        }
    }

    async fn deliver(&self, messages: Vec<Message>, next_seq: u64) {
        self.shared.hub().route(&self.topic, messages, next_seq);
        self.progress.send_replace(next_seq);
        // The log can be read faster than any client reads.
        let began = Instant::now();
        while self.shared.hub().behind().next().is_some() {
            sleep(Duration::from_millis(2)).await;
            if began.elapsed() > WAIT_MAX {
                self.shared.hub().behind().for_each(|session| session.is_lagging = true);
            }
        }
    }

    /// `None` for a message that no MQTT client is to get.
    async fn convert(&self, source: &veilbus_client::Message) -> Option<Message> {
        let headers = source.headers().filter(|(key, value)| is_text(key) && is_text(value));
        let mut message = Message {
            name: self.shared.layout.join(&self.topic, source.subject()).into(),
            time_s: source.time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            headers: headers.map(|(key, value)| (key.into(), value.into())).collect(),
            payload: Bytes::new(),
        };
        if source.seq() < self.place.history_end && !message.is_retained() {
            return None;
        }
        let payload = match source.inline() {
            _ if !is_name(&message.name) => Err("its subject is no MQTT topic name".into()),
            // A copy, so that a queued message does not keep its whole batch in memory.
            Some(payload) => Ok(Bytes::copy_from_slice(payload)),
            None if source.size() > PACKET_BYTES_MAX.into() => Err("it is too large for a packet".into()),
            None => Box::pin(source.bytes()).await.map_err(|failure| failure.to_string()),
        };
        let left_out = |why| tracing::warn!("message {} of {} is left out: {why}", source.seq(), self.topic);
        message.payload = payload.map_err(left_out).ok()?;
        Some(message)
    }
}
