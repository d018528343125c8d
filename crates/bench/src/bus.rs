//! Messages and a large file through a broker in its own process: encrypted, signed and fsynced.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Child,
};
use veilbus_client::{Client, Labels, PublishOptions};
use veilbus_envelope::{Context, Result, error};
use veilbus_sandbox::{Sandbox, succeeded};

use crate::{
    Error, Figures, Notice, Notify, cluster, crowd, memory, sweep,
    timing::{median_of, rounded},
    workload::{Numbered, Rig, SMALL_BYTES, noise},
};

const LARGE_BYTES: usize = 16 << 10;
const FILE_BLOCK_BYTES: usize = 1 << 20;

/// What to time.
pub struct Options {
    /// 128-byte messages to publish and consume. A 25th as many have 16 KiB, and a 250th as many go one at a time.
    pub messages: u64,
    /// The size of the file to pass through; 0 leaves it out.
    pub file_size: u64,
    /// The parts to run; all of them if this is empty.
    pub only: Vec<Part>,
    /// The live readers in the crowd.
    pub subscribers: u32,
    /// The sweep's payload, of which it also tries a thousandth to ten times.
    pub payload: usize,
    pub cluster: cluster::Options,
    pub rig: Rig,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Messages and a file through the embedded store.
    Embedded,
    /// Small messages over replicated JetStream, beside plaintext ones.
    Cluster,
    /// Many live readers, and a revocation among them, on each store.
    Crowd,
    /// Throughput by chunk size, payload size, threads and subscribers.
    Sweep,
}

pub struct Report {
    pub figures: Figures,
    /// It is empty unless [`Part::Sweep`] was run.
    pub sweep: Vec<sweep::Point>,
}

impl Options {
    pub async fn run(self, notify: Notify) -> Result<Report, Error> {
        let wants = |part| self.only.is_empty() || self.only.contains(&part);
        let mut figures = Figures::default();
        let embedded = || Sandbox::start(&self.rig.dir, &["writer", "reader"]);
        figures.add("in_flight", self.rig.in_flight);
        if wants(Part::Crowd) {
            let names = ["crowd_broker_peak_mb", "crowd_cut_off_ms", "crowd_rekey_ms", "crowd_message_ms"];
            figures.add("crowd_subscribers", self.subscribers);
            crowd::run(&embedded().await?, self.subscribers, names, &mut figures).await?;
        }
        if wants(Part::Cluster) || wants(Part::Crowd) {
            match self.cluster.start(&self.rig.dir)? {
                Some(servers) => {
                    if wants(Part::Cluster) {
                        self.cluster.run(&servers, &self.rig, self.messages, &mut figures).await?;
                    }
                    if wants(Part::Crowd) {
                        let names = [
                            "cluster_crowd_broker_peak_mb",
                            "cluster_crowd_cut_off_ms",
                            "cluster_crowd_rekey_ms",
                            "cluster_crowd_message_ms",
                        ];
                        let zone = self.cluster.zone(&servers, &self.rig.dir, &["writer"]).await?;
                        crowd::run(&zone, self.subscribers, names, &mut figures).await?;
                    }
                }
                None if self.only.contains(&Part::Cluster) => {
                    return Err(Error::NoNatsServer);
                }
                None => notify(Notice::NoNatsServer),
            }
        }
        let mut sweep = Vec::new();
        if wants(Part::Sweep) {
            sweep = sweep::run(&embedded().await?, self.payload).await?;
        }
        if wants(Part::Embedded) {
            self.embedded(&embedded().await?, &mut figures).await?;
        }
        Ok(Report { figures, sweep })
    }

    async fn embedded(&self, zone: &Sandbox, figures: &mut Figures) -> Result<()> {
        for topic in ["small", "large", "lone", "file"] {
            zone.run("hq", &["topic", "create", topic]).await?;
            zone.run("hq", &["grant", topic, "writer", "--publish"]).await?;
            zone.run("hq", &["grant", topic, "reader", "--subscribe"]).await?;
        }
        let writer = zone.client("writer")?;
        let reader = zone.client("reader")?;
        let workloads = [
            ("small", SMALL_BYTES, self.messages, ["publish_128b_per_s", "consume_128b_per_s"]),
            (
                "large",
                LARGE_BYTES,
                self.messages.div_ceil(25),
                ["publish_16kib_per_s", "consume_16kib_per_s"],
            ),
        ];
        for (topic, bytes, count, [published, consumed]) in workloads {
            let messages = Numbered::new(bytes, count);
            let rate = |took: Duration| (count as f64 / took.as_secs_f64()) as u64;
            figures.add(published, rate(messages.publish(&writer, topic).await?));
            figures.add(consumed, rate(messages.consume(&reader, topic).await?));
        }
        figures.add("lone_ack_us", lone_ack_us(&writer, self.messages.div_ceil(250)).await?);
        // The file comes last, since the disk stays slow for a while after it. The broker's peak thus covers every workload.
        if self.file_size > 0 {
            pass_file(zone, self.file_size, figures).await?;
        }
        Ok(())
    }
}

async fn lone_ack_us(client: &Client, count: u64) -> Result<f64> {
    let publisher = client.publisher("lone", PublishOptions::new()).await?;
    let payload = noise(SMALL_BYTES);
    let labels = Labels::new();
    let mut samples = Vec::new();
    for _ in 0..count {
        let started = Instant::now();
        publisher.send(&payload, &labels).await?.stored().await?;
        samples.push(started.elapsed());
    }
    Ok(median_of(samples))
}

/// Pipes a file into `veilbus pub` and out of `veilbus get`, and compares the two.
async fn pass_file(zone: &Sandbox, size: u64, figures: &mut Figures) -> Result<()> {
    let rate = |started: Instant| rounded(size as f64 / 1e6 / started.elapsed().as_secs_f64());
    let mut block = noise(FILE_BLOCK_BYTES);
    let mut sent = blake3::Hasher::new();
    let mut received = blake3::Hasher::new();
    figures.add("file_bytes", size);

    let started = Instant::now();
    let args = ["pub", "file", "--file", "-"];
    let mut child =
        zone.command("writer", &args)?.stdin(Stdio::piped()).spawn().context("cannot run this program")?;
    let mut input = child.stdin.take().expect("standard input is piped");
    let feed = async {
        for offset in (0..size).step_by(FILE_BLOCK_BYTES) {
            block[..8].copy_from_slice(&offset.to_le_bytes());
            let part = &block[..(size - offset).min(FILE_BLOCK_BYTES as u64) as usize];
            sent.update(part);
            input.write_all(part).await?;
        }
        drop(input);
        std::io::Result::Ok(())
    };
    let (peak, fed) = tokio::join!(watch(&args, child), feed);
    figures.add("file_publisher_peak_mb", peak?);
    fed.context("cannot write to the publisher")?;
    figures.add("file_publish_mb_per_s", rate(started));

    let started = Instant::now();
    let args = ["get", "file", "1"];
    let mut child = zone.command("reader", &args)?.spawn().context("cannot run this program")?;
    let mut output = child.stdout.take().expect("standard output is piped");
    let drain = async {
        while let read @ 1.. = output.read(&mut block).await? {
            received.update(&block[..read]);
        }
        std::io::Result::Ok(())
    };
    let (peak, drained) = tokio::join!(watch(&args, child), drain);
    figures.add("file_subscriber_peak_mb", peak?);
    drained.context("cannot read from the subscriber")?;
    figures.add("file_read_mb_per_s", rate(started));
    figures.add("file_broker_peak_mb", zone.broker_pid().and_then(memory::peak_mb));
    if sent.finalize() != received.finalize() {
        return Err(error!(Failed, "the file that arrived differs from the one sent"));
    }
    Ok(())
}

/// Waits for a command to succeed, and returns the last peak of resident memory seen while it ran.
async fn watch(args: &[&str], child: Child) -> Result<Option<f64>> {
    let pid = child.id();
    let mut peak = None;
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    let mut output = std::pin::pin!(child.wait_with_output());
    loop {
        tokio::select! {
            _ = ticks.tick() => peak = pid.and_then(memory::peak_mb).or(peak),
            output = &mut output => {
                return succeeded(args, output.context("cannot wait for a child process")?).map(|_| peak);
            }
        }
    }
}
