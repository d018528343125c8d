//! What the feeds do to the hub, and how a message of the log becomes one of MQTT.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use veilbus_client::{Error, ErrorKind, Result, TopicStatus};
use veilbus_gateway::{
    Convert, Position, Sink, Slice,
    subjects::{is_name, is_text},
};

use crate::{
    clock::Ms,
    limits::PACKET_BYTES_MAX,
    message::{Message, Publisher},
    metrics::Dropped,
    names::TopicName,
    shared::Shared,
};

/// A message's own time may differ by this much from what the broker says of its age, before that is logged.
const TIME_DIFFERENCE_MAX: Duration = Duration::from_secs(60);

impl Sink for Shared {
    type Converter = Converter;

    fn includes(&self, topic: &str) -> bool {
        self.layout.includes(topic)
    }

    fn positions(&self) -> Vec<(String, Position)> {
        self.hub().positions()
    }

    fn learn(&self, topic: &TopicStatus) -> Position {
        self.hub().learn(topic)
    }

    fn open(&self, topic: &str) {
        self.hub().open(topic);
    }

    fn close(&self, topic: &str, cause: &Error) {
        let mut hub = self.hub();
        if hub.is_open(topic) && cause.kind() == ErrorKind::Denied {
            // The topic may have been deleted.
            self.refresh_wanted.notify_one();
        }
        hub.close(topic, cause);
    }

    fn delete(&self, topic: &str) {
        self.hub().delete(topic);
        self.signals.urgent_change.notify_one();
    }

    fn converter(self: Arc<Self>, topic: &str, position: Position) -> Converter {
        Converter::new(self, topic.into(), Reading::Feed { history_end: position.history_end })
    }

    fn deliver(&self, topic: &str, slice: Slice<Arc<Message>>) {
        self.hub().route_feed(topic, &slice);
    }

    fn saved_seq(&self, topic: &str) -> u64 {
        self.saver.saved_seq(topic)
    }
}

/// Makes the messages of one reader of a log.
pub struct Converter {
    shared: Arc<Shared>,
    topic: TopicName,
    reading: Reading,
    /// The publisher of the last message, which the next is likely to share.
    publisher: Option<Arc<Publisher>>,
    has_doubted_time: bool,
}

#[derive(Clone, Copy)]
pub enum Reading {
    /// Messages before `history_end` are only for the retained values, and for those who had subscribed before.
    Feed { history_end: u64 },
    /// The feed has read these messages, and has reported what is wrong with any.
    Replay,
}

impl Convert for Converter {
    type Message = Arc<Message>;

    async fn convert(&mut self, source: &veilbus_client::Message) -> Result<Option<Arc<Message>>> {
        let headers = source.headers().filter(|(key, value)| is_text(key) && is_text(value));
        let mut message = Message {
            topic: self.topic.clone(),
            seq: source.seq(),
            publisher: Some(self.publisher_of(source)),
            stored_ms: 0,
            name: self.shared.layout.join(&self.topic, source.subject()).into(),
            headers: headers.map(|(key, value)| (key.into(), value.into())).collect(),
            payload: Bytes::new(),
        };
        if !self.is_wanted(&message, source) {
            return Ok(None);
        }
        if let Some(flaw) = flaw(&message, source) {
            if let Reading::Feed { .. } = self.reading {
                tracing::warn!("message {} of {} is left out: {flaw}", source.seq(), self.topic);
                self.shared.metrics.drop_messages(Dropped::Unfit, 1);
            }
            return Ok(None);
        }
        if message.can_expire() {
            message.stored_ms = self.stored_ms(source);
        }
        message.payload = match source.inline() {
            // The payload is copied, so that a queued message does not keep its whole batch in memory.
            Some(payload) => Bytes::copy_from_slice(payload),
            None => Box::pin(source.bytes()).await?,
        };
        Ok(Some(Arc::new(message)))
    }
}

impl Converter {
    pub fn new(shared: Arc<Shared>, topic: TopicName, reading: Reading) -> Self {
        Self { shared, topic, reading, publisher: None, has_doubted_time: false }
    }

    fn publisher_of(&mut self, source: &veilbus_client::Message) -> Arc<Publisher> {
        let sealing = source.sealing();
        self.publisher.take_if(|last| last.sealing != sealing);
        let new =
            || Publisher { name: source.publisher().into(), zone: source.zone().into(), sealing }.into();
        self.publisher.get_or_insert_with(new).clone()
    }

    /// A subscription that is made later begins after a topic's history, so that can be passed over.
    fn is_wanted(&self, message: &Message, source: &veilbus_client::Message) -> bool {
        match self.reading {
            Reading::Feed { history_end } if source.seq() < history_end && !message.is_retained() => {
                self.shared.hub().has_subscriber(&message.name)
            }
            _ => true,
        }
    }

    /// Goes by the age that the broker states, which holds whichever member's clock is wrong.
    fn stored_ms(&mut self, source: &veilbus_client::Message) -> Ms {
        let signed_age = SystemTime::now().duration_since(source.time()).unwrap_or_default();
        if let Reading::Feed { .. } = self.reading
            && signed_age > source.age() + TIME_DIFFERENCE_MAX
            && !std::mem::replace(&mut self.has_doubted_time, true)
        {
            tracing::warn!(
                "{} dated message {} of {} {} before the broker says that it stored it; a clock is wrong, or the \
                 message was held up, and its expiry counts from the later time",
                source.publisher(),
                source.seq(),
                self.topic,
                veilbus_home::show_roughly(signed_age - source.age())
            );
        }
        self.shared.hub().clock.now_ms().saturating_sub(source.age().as_millis() as u64)
    }
}

fn flaw(message: &Message, source: &veilbus_client::Message) -> Option<&'static str> {
    if !is_name(&message.name) {
        Some("its subject is no MQTT topic name")
    } else if source.size() > PACKET_BYTES_MAX.into() {
        Some("it is too large for a packet")
    } else {
        None
    }
}
