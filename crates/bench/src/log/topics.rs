//! Many members, each with its own connection and one message in flight, spread over some topics.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use veilbus_client::{Labels, PublishOptions, Publisher};
use veilbus_envelope::{Context, Result};
use veilbus_sandbox::Sandbox;

use super::Options;
use crate::{
    Figures,
    timing::{Stopwatch, median_of},
    workload::{SMALL_BYTES, add_members, check_length, create_topic, noise},
};

/// `topic_count` divides the number of publishers.
pub async fn run(zone: &Sandbox, options: &Options, topic_count: u32) -> Result<Figures> {
    let (names, members) = add_members(zone, "sensor", options.publishers).await?;
    let per_topic = (options.publishers / topic_count) as usize;
    let topic_name = |index: usize| format!("topic-{index}");
    for (index, names) in names.chunks(per_topic).enumerate() {
        create_topic(zone, &topic_name(index), &Vec::from_iter(names.iter().map(String::as_str))).await?;
    }
    let mut publishers = Vec::new();
    for (index, member) in members.iter().enumerate() {
        let publisher = member.publisher(&topic_name(index / per_topic), PublishOptions::new()).await?;
        // The first message also carries a data key, so it is not timed.
        publisher.publish(&noise(SMALL_BYTES), &Labels::new()).await?;
        publishers.push(publisher);
    }

    let stopwatch = Stopwatch::start(zone)?;
    let deadline = Instant::now() + options.time;
    let spawn = |publisher| {
        let task = tokio::spawn(publish_until(publisher, deadline));
        async { task.await.context("a publisher stopped")? }
    };
    let samples = try_join_all(publishers.into_iter().map(spawn)).await?;
    let count = samples.iter().map(Vec::len).sum::<usize>() as u64;
    let mut figures = Figures::default();
    figures.add("publish_per_s", stopwatch.per_second(count) as u64);
    figures.add("broker_cpu_s_per_gb", stopwatch.cpu_s_per_gb(count * SMALL_BYTES as u64)?);
    figures.add("median_us", median_of(samples.concat()));

    for (index, samples) in samples.chunks(per_topic).enumerate() {
        let sent = samples.iter().map(|timed| timed.len() as u64 + 1).sum();
        check_length(&members[index * per_topic], &topic_name(index), sent).await?;
    }
    Ok(figures)
}

/// Returns each acknowledgement's time.
async fn publish_until(publisher: Publisher, deadline: Instant) -> Result<Vec<Duration>> {
    let payload = noise(SMALL_BYTES);
    let labels = Labels::new();
    let mut samples = Vec::new();
    while samples.is_empty() || Instant::now() < deadline {
        let started = Instant::now();
        publisher.publish(&payload, &labels).await?;
        samples.push(started.elapsed());
    }
    Ok(samples)
}
