//! What a member sends: messages and readings.

use std::{convert::Infallible, future::pending, io, sync::Arc};

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use serde::Deserialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;
use veilbus_client::{Client, Labels, PublishOptions, Reading};
use veilbus_envelope::{Context, Name, Result, chunk::CHUNK_BYTES, error};
use veilbus_gateway::PublisherPool;
use veilbus_home::Home;

use crate::http::{self, JSON_BYTES_MAX, Response, json, read};

pub struct Outbox {
    client: Client,
    publishers: PublisherPool,
}

#[derive(Deserialize)]
struct Head {
    topic: Name,
    subject: Option<String>,
    name: Option<String>,
    attributes: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Values {
    topic: Name,
    /// The values are as they were typed, since JavaScript would round a large number.
    values: Vec<(String, String)>,
}

impl Outbox {
    pub fn open(_home: &Home, client: Client) -> Result<Self> {
        Ok(Self { publishers: PublisherPool::new(client.clone()), client })
    }

    /// Answers a call of `/api/outbox/ROUTE`.
    pub async fn answer(&self, route: &str, body: Incoming) -> Result<Response> {
        Ok(match route {
            "message" => json(&self.message(body).await?),
            "reading" => json(&self.reading(read(body).await?).await?),
            _ => return Err(http::no_such_page()),
        })
    }

    /// Sends what waits, for as long as the console serves.
    pub async fn run(&self) -> Infallible {
        pending().await
    }

    /// The body is a line of JSON and then the payload. Returns the message's number once it is stored.
    async fn message(&self, body: Incoming) -> Result<Option<u64>> {
        let is_small = body.size_hint().upper().is_some_and(|bytes| bytes <= CHUNK_BYTES as u64);
        let mut source = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let stored = self.publish(&mut source, is_small).await;
        // A browser reads no answer until it has sent the whole body.
        drop(tokio::io::copy_buf(&mut source, &mut tokio::io::sink()).await);
        stored
    }

    async fn publish(&self, mut source: impl AsyncBufRead + Unpin, is_small: bool) -> Result<Option<u64>> {
        let mut line = Vec::new();
        let mut start = (&mut source).take(JSON_BYTES_MAX as u64);
        start.read_until(b'\n', &mut line).await.context("cannot read the request")?;
        let Head { topic, subject, name, attributes } = http::parse(&line)?;
        let mut labels = Labels::new();
        if let Some(subject) = subject {
            labels = labels.subject(subject);
        }
        if let Some(name) = name {
            labels = labels.file_name(name);
        }
        for (name, value) in attributes {
            labels = labels.attribute(name, value);
        }
        // A large payload has a publisher of its own, so that nothing waits behind it or fails with it.
        let publisher = if is_small {
            self.publishers.publisher(&topic).await?
        } else {
            Arc::new(self.client.publisher(&topic, PublishOptions::new()).await?)
        };
        publisher.send_stream(source, &labels).await?.stored().await
    }

    async fn reading(&self, Values { topic, values }: Values) -> Result<()> {
        let mut reading = Reading::new();
        for (field, text) in values {
            let Ok(value) = text.trim().parse() else {
                return Err(error!(Invalid, "{field}: {text:?} is not a whole number of up to 64 bits"));
            };
            reading = reading.value(field, value);
        }
        self.client.contributor(&topic, PublishOptions::new()).await?.send(&reading).await
    }
}
