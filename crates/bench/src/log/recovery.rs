//! How long a killed broker takes to serve again.

use std::time::Instant;

use veilbus_client::{Labels, PublishOptions};
use veilbus_envelope::Result;
use veilbus_sandbox::Sandbox;

use super::{
    Options,
    bulk::{self, Bulk},
};
use crate::{
    Figures,
    timing::rounded,
    workload::{SMALL_BYTES, check_length, create_topic, noise},
};

const SMALL: &str = "small";

pub async fn run(zone: &mut Sandbox, options: &Options) -> Result<Figures> {
    let mut figures = Figures::default();
    create_topic(zone, SMALL, &["writer"]).await?;
    publish_one(zone, SMALL).await?;
    figures.add("small_log_ms", recovery_ms(zone, SMALL, 1).await?);

    let bulk = Bulk::lines(zone, options).await?;
    bulk.publish().await?;
    let messages = bulk.messages;
    figures.add("large_log_ms", recovery_ms(zone, bulk::TOPIC, messages).await?);
    Ok(figures)
}

/// The time from `kill -9` until a new broker has acknowledged a message on `topic`, which holds `messages`.
async fn recovery_ms(zone: &mut Sandbox, topic: &str, messages: u64) -> Result<f64> {
    let started = Instant::now();
    zone.restart("srv").await?;
    publish_one(zone, topic).await?;
    let took = started.elapsed();
    check_length(&zone.client("writer")?, topic, messages + 1).await?;
    Ok(rounded(took.as_secs_f64() * 1e3))
}

async fn publish_one(zone: &Sandbox, topic: &str) -> Result<()> {
    let publisher = zone.client("writer")?.publisher(topic, PublishOptions::new()).await?;
    publisher.publish(&noise(SMALL_BYTES), &Labels::new()).await.map(drop)
}
