//! What a member sends: messages, readings, and requests for grants.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use futures_util::{FutureExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;
use veilbus_client::{Client, Decision, Labels, PublishOptions, Publisher, Reading, RequestOptions};
use veilbus_envelope::{Context, Name, Result, chunk::CHUNK_BYTES, error, grant::Rights};
use veilbus_home::lock;

use crate::http::{self, JSON_BYTES_MAX};

pub struct Sender {
    client: Client,
    /// Kept, because each new one costs a key record, and a delivery for every reader.
    publishers: Mutex<BTreeMap<Name, Arc<Publisher>>>,
}

#[derive(Deserialize)]
struct Head {
    topic: Name,
    subject: Option<String>,
    name: Option<String>,
    attributes: Vec<(String, String)>,
}

#[derive(Deserialize)]
pub struct Values {
    topic: Name,
    /// As typed, since JavaScript would round a large number.
    values: Vec<(String, String)>,
}

#[derive(Deserialize)]
pub struct Wish {
    topic: String,
    rights: Rights,
    policy: Option<String>,
    note: String,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Pending,
    Approved,
}

impl Sender {
    pub fn new(client: Client) -> Self {
        Self { client, publishers: Mutex::default() }
    }

    /// The body is a line of JSON and then the payload. Returns the message's number once it is stored.
    pub async fn message(&self, body: Incoming) -> Result<Option<u64>> {
        let is_small = body.size_hint().upper().is_some_and(|bytes| bytes <= CHUNK_BYTES as u64);
        let mut source = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let stored = self.publish(&mut source, is_small).await;
        // A browser reads no answer until it has sent the whole body.
        drop(tokio::io::copy_buf(&mut source, &mut tokio::io::sink()).await);
        stored
    }

    async fn publish(&self, mut source: impl AsyncBufRead + Unpin, is_small: bool) -> Result<Option<u64>> {
        let (mut line, mut start) = (Vec::new(), (&mut source).take(JSON_BYTES_MAX as u64));
        start.read_until(b'\n', &mut line).await.context("cannot read the request")?;
        let Head { topic, subject, name, attributes } = http::parse(&line)?;
        let labels = subject.into_iter().fold(Labels::new(), Labels::subject);
        let labels = name.into_iter().fold(labels, Labels::file_name);
        let labels =
            attributes.into_iter().fold(labels, |labels, (name, value)| labels.attribute(name, value));
        // A large payload has a publisher of its own, so that nothing waits behind it or fails with it.
        let publisher = if is_small { self.shared(&topic).await? } else { self.open(&topic).await? };
        publisher.send_stream(source, &labels).await?.stored().await
    }

    async fn shared(&self, topic: &Name) -> Result<Arc<Publisher>> {
        lock(&self.publishers).retain(|_, publisher| publisher.failed().now_or_never().is_none());
        if let Some(known) = lock(&self.publishers).get(topic) {
            return Ok(known.clone());
        }
        let publisher = self.open(topic).await?;
        Ok(lock(&self.publishers).entry(topic.clone()).or_insert(publisher).clone())
    }

    async fn open(&self, topic: &Name) -> Result<Arc<Publisher>> {
        self.client.publisher(topic, PublishOptions::new()).await.map(Arc::new)
    }

    pub async fn reading(&self, Values { topic, values }: Values) -> Result<()> {
        let reading = values.into_iter().try_fold(Reading::new(), |reading, (field, text)| {
            match text.trim().parse() {
                Ok(value) => Ok(reading.value(field, value)),
                Err(_) => Err(error!(Invalid, "{field}: {text:?} is not a whole number of up to 64 bits")),
            }
        })?;
        self.client.contributor(&topic, PublishOptions::new()).await?.send(&reading).await
    }

    pub async fn request(&self, Wish { topic, rights, policy, note }: Wish) -> Result<Answer> {
        let options = RequestOptions::new().publish(rights.publish).subscribe(rights.subscribe).note(note);
        match self.client.request(&topic, policy.into_iter().fold(options, RequestOptions::policy)).await? {
            Decision::Approved => Ok(Answer::Approved),
            Decision::Refused(reason) => Err(error!(Denied, "the request was denied").with_hint(reason)),
            _ => Ok(Answer::Pending),
        }
    }
}
