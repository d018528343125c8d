//! What the benchmarks with a broker share: members, payloads, and sending and receiving them.

use std::{
    collections::VecDeque,
    path::PathBuf,
    time::{Duration, Instant},
};

use rand::Rng;
use veilbus_authority::{GrantOptions, TopicOptions};
use veilbus_client::{Client, Event, Labels, PublishOptions, Start, SubscribeOptions, Subscription};
use veilbus_envelope::{Context, Result, error};
use veilbus_sandbox::Sandbox;

pub const SMALL_BYTES: usize = 128;

/// Where the broker runs, and how hard it is driven.
pub struct Rig {
    /// Unacknowledged messages allowed at once.
    pub in_flight: u32,
    /// Where the broker's temporary folder goes.
    pub dir: PathBuf,
}

/// Messages of one size, which are the same noise but for each one's number in its first eight bytes.
#[derive(Clone)]
pub struct Numbered {
    noise: Vec<u8>,
    pub count: u64,
}

impl Numbered {
    pub fn new(size: usize, count: u64) -> Self {
        Self { noise: noise(size), count }
    }

    /// Returns the time from the first message until all are stored. Only the publisher's own backpressure limits
    /// how many are in flight.
    pub async fn publish(&self, client: &Client, topic: &str) -> Result<Duration> {
        let publisher = client.publisher(topic, PublishOptions::new()).await?;
        let labels = Labels::new();
        let mut payload = self.noise.clone();
        let started = Instant::now();
        for number in 0..self.count {
            payload[..8].copy_from_slice(&number.to_be_bytes());
            publisher.send(&payload, &labels).await?;
        }
        publisher.finish().await?;
        Ok(started.elapsed())
    }

    /// Reads the whole topic, and returns the time. It fails unless the topic holds just these messages, in order.
    pub async fn consume(&self, client: &Client, topic: &str) -> Result<Duration> {
        let mut payload = self.noise.clone();
        let started = Instant::now();
        let options = SubscribeOptions::new().start(Start::Beginning).follow(false);
        let mut subscription = client.subscribe(topic, options).await?;
        for number in 0..self.count {
            payload[..8].copy_from_slice(&number.to_be_bytes());
            receive(&mut subscription, &payload).await?;
        }
        match subscription.next().await? {
            None => Ok(started.elapsed()),
            Some(event) => Err(error!(Failed, "after the last message came {event:?}")),
        }
    }
}

pub fn noise(bytes: usize) -> Vec<u8> {
    let mut payload = vec![0; bytes];
    rand::rng().fill_bytes(&mut payload);
    payload
}

/// The time that `count` messages take to be stored, with up to `in_flight` unacknowledged.
pub async fn publish(
    client: &Client,
    topic: &str,
    payload: &[u8],
    count: u64,
    in_flight: usize,
) -> Result<Duration> {
    let publisher = client.publisher(topic, PublishOptions::new()).await?;
    let labels = Labels::new();
    let mut waiting = VecDeque::with_capacity(in_flight);
    let started = Instant::now();
    for _ in 0..count {
        waiting.push_back(publisher.send(payload, &labels).await?);
        if waiting.len() == in_flight {
            waiting.pop_front().expect("the window is full").stored().await?;
        }
    }
    for receipt in waiting {
        receipt.stored().await?;
    }
    Ok(started.elapsed())
}

/// Fails unless the next event is a message with `payload`.
pub async fn receive(subscription: &mut Subscription, payload: &[u8]) -> Result<()> {
    match subscription.next().await? {
        Some(Event::Message(message)) if message.inline() == Some(payload) => Ok(()),
        other => Err(error!(Failed, "in place of the message came {other:?}")),
    }
}

pub async fn create_topic(zone: &Sandbox, topic: &str, publishers: &[&str]) -> Result<()> {
    let authority = zone.authority("hq")?;
    authority.create_topic(topic, TopicOptions::new()).await?.in_force()?;
    authority.grant(topic, publishers, GrantOptions::new().publish(true)).await?.in_force()?;
    Ok(())
}

/// Fails unless the topic holds `count` messages.
pub async fn check_length(client: &Client, topic: &str, count: u64) -> Result<()> {
    let status = client.topics().await?.into_iter().find(|status| status.name == topic);
    let held = status.map_or(0, |status| status.seqs.end - status.seqs.start);
    if held != count {
        return Err(error!(Failed, "{count} messages were published to {topic}, but it holds {held}"));
    }
    Ok(())
}

/// Adds members whose names start with `prefix`, with one command however many they are.
pub async fn add_members(zone: &Sandbox, prefix: &str, count: u32) -> Result<(Vec<String>, Vec<Client>)> {
    let text = std::fs::read_to_string(zone.path("hq/zone.pub")).context("cannot read zone.pub")?;
    let names: Vec<_> = (0..count).map(|number| format!("{prefix}-{number}")).collect();
    let clients =
        names.iter().map(|name| Client::join(zone.path(name), &text, name)).collect::<Result<_>>()?;
    let cards: Vec<_> = names.iter().map(|name| format!("{name}/card.pub")).collect();
    zone.run("hq", &Vec::from_iter(["member", "add"].into_iter().chain(cards.iter().map(String::as_str))))
        .await?;
    Ok((names, clients))
}

pub async fn add_readers(zone: &Sandbox, topic: &str, count: u32) -> Result<Vec<Client>> {
    let (names, clients) = add_members(zone, topic, count).await?;
    let grant = ["grant", topic, "--subscribe"].into_iter().chain(names.iter().map(String::as_str));
    zone.run("hq", &Vec::from_iter(grant)).await.map(|_| clients)
}
