//! A topic that gets one small message at a time, alone or while the broker has other work.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::time::sleep;
use veilbus_client::{Client, Labels, PublishOptions, Publisher};
use veilbus_envelope::{Context, Result, error};
use veilbus_sandbox::Sandbox;

use super::{
    Options,
    bulk::{self, Bulk},
};
use crate::{
    Figures, memory,
    timing::{Stopwatch, median_of, rounded},
    usage::disk_bytes,
    workload::{SMALL_BYTES, check_length, create_topic, noise},
};

const TOPIC: &str = "quiet";
/// The pause between an acknowledgement and the quiet topic's next message.
const PAUSE: Duration = Duration::from_millis(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const REMOVAL_TIME_MAX: Duration = Duration::from_secs(120);
/// The space of removed messages has this many times [`Options::time`] to come back.
const PATIENCE: u32 = 10;

pub async fn lone(zone: &Sandbox, options: &Options) -> Result<Figures> {
    let quiet = Quiet::start(zone).await?;
    let mut samples = Vec::new();
    let started = Instant::now();
    while samples.is_empty() || started.elapsed() < options.time {
        samples.push(quiet.acknowledgement().await?);
    }
    quiet.check().await?;
    let mut figures = Figures::default();
    figures.add("median_us", median_of(samples));
    Ok(figures)
}

pub async fn idle(zone: &Sandbox, options: &Options) -> Result<Figures> {
    Quiet::start(zone).await?.check().await?;
    sleep(options.time).await;
    let mut figures = Figures::default();
    figures.add("broker_resident_mb", zone.broker_pid().and_then(memory::resident_mb));
    figures.add("broker_disk_mb", rounded(disk_bytes(zone) as f64 / 1e6));
    Ok(figures)
}

pub async fn beside_bulk(zone: &Sandbox, options: &Options) -> Result<Figures> {
    let bulk = Bulk::lines(zone, options).await?;
    let quiet = Quiet::start(zone).await?;
    let publish = async {
        let stopwatch = Stopwatch::start(zone)?;
        bulk.publish().await?;
        let mut figures = Figures::default();
        figures.add("bulk_mb_per_s", rounded(stopwatch.per_second(bulk.bytes) / 1e6));
        figures.add("broker_cpu_s_per_gb", stopwatch.cpu_s_per_gb(bulk.bytes)?);
        Ok(figures)
    };
    quiet.compare(options.time, publish).await
}

pub async fn during_deletion(zone: &Sandbox, options: &Options) -> Result<Figures> {
    let bulk = Bulk::lines(zone, options).await?;
    during_removal(zone, options, &bulk, &["topic", "delete", bulk::TOPIC, "--yes"]).await
}

pub async fn during_expiry(zone: &Sandbox, options: &Options) -> Result<Figures> {
    let bulk = Bulk::file(zone, options).await?;
    during_removal(zone, options, &bulk, &["topic", "set", bulk::TOPIC, "--retain", "1s"]).await
}

/// Publishes `bulk`, and then has the authority run `command`, which removes it.
async fn during_removal(
    zone: &Sandbox,
    options: &Options,
    bulk: &Bulk<'_>,
    command: &[&str],
) -> Result<Figures> {
    let quiet = Quiet::start(zone).await?;
    bulk.publish().await?;
    let remove = async {
        // The space counts as back once nine tenths of it are.
        let goal = disk_bytes(zone).saturating_sub(bulk.bytes / 10 * 9);
        let stopwatch = Stopwatch::start(zone)?;
        zone.run("hq", command).await?;
        let is_gone = async || {
            let topics = quiet.client.topics().await?;
            Ok(topics.iter().all(|topic| topic.name != bulk::TOPIC || topic.seqs.is_empty()))
        };
        if !wait_until(REMOVAL_TIME_MAX, is_gone).await? {
            return Err(error!(Failed, "the messages were not removed in {REMOVAL_TIME_MAX:?}"));
        }
        let is_back = wait_until(options.time * PATIENCE, async || Ok(disk_bytes(zone) <= goal)).await?;
        let mut figures = Figures::default();
        figures.add("space_back_ms", is_back.then(|| stopwatch.milliseconds()));
        figures.add("broker_cpu_s_per_gb", stopwatch.cpu_s_per_gb(bulk.bytes)?);
        Ok(figures)
    };
    quiet.compare(options.time, remove).await
}

/// Returns whether `condition` came to hold within `limit`.
async fn wait_until(limit: Duration, condition: impl AsyncFn() -> Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while !condition().await? {
        if started.elapsed() > limit {
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}

/// The quiet topic's publisher.
struct Quiet {
    client: Client,
    publisher: Publisher,
    payload: Vec<u8>,
    sent: AtomicU64,
}

impl Quiet {
    /// Creates the topic, and stores the first message, which also carries a data key.
    async fn start(zone: &Sandbox) -> Result<Arc<Self>> {
        create_topic(zone, TOPIC, &["writer"]).await?;
        let client = zone.client("writer")?;
        let publisher = client.publisher(TOPIC, PublishOptions::new()).await?;
        let quiet = Self { client, publisher, payload: noise(SMALL_BYTES), sent: AtomicU64::new(0) };
        quiet.acknowledgement().await?;
        Ok(Arc::new(quiet))
    }

    /// Adds to the figures of `work` the acknowledgements during it, and those in `time` alone before it. The worst
    /// also covers `time` after it, since a file system may put off some of its work.
    async fn compare(
        self: &Arc<Self>,
        time: Duration,
        work: impl Future<Output = Result<Figures>>,
    ) -> Result<Figures> {
        let rest = async || {
            sleep(time).await;
            Ok(())
        };
        let ((), alone) = self.sample_during(rest()).await?;
        let (mut figures, beside) = self.sample_during(work).await?;
        let ((), after) = self.sample_during(rest()).await?;
        self.check().await?;
        figures.add("samples", beside.len());
        figures.add("alone_worst_us", worst_us(&alone));
        figures.add("alone_median_us", median_of(alone));
        figures.add("worst_us", worst_us(&beside).max(worst_us(&after)));
        figures.add("median_us", median_of(beside));
        Ok(figures)
    }

    /// Times one message or more, in a task that `work` cannot block. One that is in flight at the end counts.
    async fn sample_during<T>(
        self: &Arc<Self>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Vec<Duration>)> {
        let is_done = Arc::new(AtomicBool::new(false));
        let sampling = tokio::spawn(self.clone().sample_until(is_done.clone()));
        let outcome = work.await;
        is_done.store(true, Ordering::Relaxed);
        let samples = sampling.await.context("the quiet publisher stopped")?;
        Ok((outcome?, samples?))
    }

    async fn sample_until(self: Arc<Self>, is_done: Arc<AtomicBool>) -> Result<Vec<Duration>> {
        let mut samples = Vec::new();
        while samples.is_empty() || !is_done.load(Ordering::Relaxed) {
            samples.push(self.acknowledgement().await?);
            sleep(PAUSE).await;
        }
        Ok(samples)
    }

    async fn acknowledgement(&self) -> Result<Duration> {
        let started = Instant::now();
        self.publisher.publish(&self.payload, &Labels::new()).await?;
        self.sent.fetch_add(1, Ordering::Relaxed);
        Ok(started.elapsed())
    }

    async fn check(&self) -> Result<()> {
        check_length(&self.client, TOPIC, self.sent.load(Ordering::Relaxed)).await
    }
}

fn worst_us(samples: &[Duration]) -> f64 {
    rounded(samples.iter().max().map_or(0.0, Duration::as_secs_f64) * 1e6)
}
