//! Publishing and consuming as fast as the SDK goes.

use futures_util::future::try_join_all;
use veilbus_client::Client;
use veilbus_envelope::{Context, Result};
use veilbus_sandbox::Sandbox;

use super::Options;
use crate::{
    Figures,
    timing::Stopwatch,
    workload::{Numbered, add_readers, create_topic},
};

const TOPIC: &str = "stream";

pub async fn run(zone: &Sandbox, options: &Options) -> Result<Figures> {
    create_topic(zone, TOPIC, &["writer"]).await?;
    let readers = add_readers(zone, TOPIC, options.readers).await?;
    let messages = Numbered::new(options.message_size, options.data.div_ceil(options.message_size as u64));
    let bytes = messages.count * options.message_size as u64;
    let mut figures = Figures::default();

    let writer = zone.client("writer")?;
    let stopwatch = Stopwatch::start(zone)?;
    let took = messages.publish(&writer, TOPIC).await?;
    figures.add("publish_per_s", (messages.count as f64 / took.as_secs_f64()) as u64);
    figures.add("publish_broker_cpu_s_per_gb", stopwatch.cpu_s_per_gb(bytes)?);

    // Asking for its topics connects a reader, as the peer's are connected before their time starts.
    try_join_all(readers.iter().map(Client::topics)).await?;
    let stopwatch = Stopwatch::start(zone)?;
    let read = |reader: Client| {
        let messages = messages.clone();
        let task = tokio::spawn(async move { messages.consume(&reader, TOPIC).await });
        async { task.await.context("a reader stopped")? }
    };
    try_join_all(readers.into_iter().map(read)).await?;
    let copies = u64::from(options.readers);
    figures.add("consume_per_s", stopwatch.per_second(messages.count * copies) as u64);
    figures.add("consume_broker_cpu_s_per_gb", stopwatch.cpu_s_per_gb(bytes * copies)?);
    Ok(figures)
}
