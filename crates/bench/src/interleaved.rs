//! What a message costs when many publishers, or many combinations of attributes, take turns.

use std::{path::PathBuf, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::ChildStdout,
};
use veilbus_client::{Labels, PublishOptions, Publisher};
use veilbus_envelope::{Context, Result, error};
use veilbus_sandbox::{Sandbox, SlowLink};

use crate::{timing::rounded, usage::cpu_us, workload::add_members};

const TOPIC: &str = "turns";
const PAYLOAD: &[u8] = b"twenty bytes of data";
/// Fewer than the publishers of a case, so that each message is a batch of its own.
const IN_FLIGHT: usize = 50;
/// Well within what a broker lets one member have open.
const PUBLISHERS_PER_MEMBER: u32 = 2500;

/// What to measure.
pub struct Options {
    /// How many publishers take turns, in each case.
    pub publishers: Vec<u32>,
    /// How many values of an attribute one publisher goes through, in each case.
    pub combinations: Vec<u32>,
    /// The messages of each case, after one for each key.
    pub messages: u32,
    /// Where the broker's temporary folder goes.
    pub dir: PathBuf,
}

/// The cost of one message.
#[derive(Serialize)]
pub struct Row {
    pub varied: &'static str,
    pub value: u32,
    pub publisher_bytes: f64,
    pub reader_bytes: f64,
    pub publisher_cpu_us: f64,
    pub broker_cpu_us: f64,
    pub reader_cpu_us: f64,
}

/// What has been spent so far.
struct Totals {
    publisher_bytes: f64,
    reader_bytes: f64,
    publisher_cpu_us: f64,
    broker_cpu_us: f64,
    reader_cpu_us: f64,
}

/// A zone with one topic, and the link that counts its publishers' bytes.
struct Case {
    zone: Sandbox,
    link: SlowLink,
    publishers: Vec<Publisher>,
}

impl Options {
    pub async fn run(self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for &count in &self.publishers {
            let case = Case::start(&self, count, &[], &[]).await?;
            let turns = Vec::from_iter(case.publishers.iter().map(|publisher| (publisher, Labels::new())));
            rows.push(case.measure("publishers", &turns, self.messages).await?);
        }
        let attribute = format!("id=0..{}", self.combinations.iter().max().unwrap_or(&1));
        for &count in &self.combinations {
            let lock = ["--lock", "attribute", "--attr", &attribute];
            let case = Case::start(&self, 1, &lock, &["--policy", "true"]).await?;
            let turns =
                Vec::from_iter((0..count).map(|id| (&case.publishers[0], Labels::new().attribute("id", id))));
            rows.push(case.measure("combinations", &turns, self.messages).await?);
        }
        Ok(rows)
    }
}

impl Case {
    async fn start(options: &Options, publisher_count: u32, lock: &[&str], policy: &[&str]) -> Result<Self> {
        let zone = Sandbox::start(&options.dir, &["reader"]).await?;
        zone.run("hq", &[&["topic", "create", TOPIC], lock].concat()).await?;
        zone.run("hq", &[&["grant", TOPIC, "reader", "--subscribe"], policy].concat()).await?;
        let (names, members) =
            add_members(&zone, "writer", publisher_count.div_ceil(PUBLISHERS_PER_MEMBER)).await?;
        let link = counting_link(&zone)?;
        let mut publishers = Vec::new();
        for (name, member) in names.iter().zip(members) {
            zone.run("hq", &["grant", TOPIC, name, "--publish"]).await?;
            let member = member.with_broker(&link.address.to_string())?;
            for _ in 0..PUBLISHERS_PER_MEMBER.min(publisher_count - publishers.len() as u32) {
                publishers.push(member.publisher(TOPIC, PublishOptions::new()).await?);
            }
        }
        Ok(Self { zone, link, publishers })
    }

    async fn measure(
        &self,
        varied: &'static str,
        turns: &[(&Publisher, Labels)],
        messages: u32,
    ) -> Result<Row> {
        let reader_link = counting_link(&self.zone)?;
        let words = ["sub", TOPIC, "--broker", &reader_link.address.to_string()];
        let mut reader = self.zone.spawn("reader", &words, "subscribed").await?;
        let mut lines = BufReader::new(reader.stdout.take().expect("standard output is piped")).lines();
        let totals = || -> Result<Totals> {
            Ok(Totals {
                publisher_bytes: bytes(&self.link),
                reader_bytes: bytes(&reader_link),
                publisher_cpu_us: cpu_us(Some(std::process::id()))?,
                broker_cpu_us: cpu_us(self.zone.broker_pid())?,
                reader_cpu_us: cpu_us(reader.id())?,
            })
        };
        pass(turns, turns.len(), &mut lines).await?;
        let before = totals()?;
        pass(turns, messages as usize, &mut lines).await?;
        let after = totals()?;
        let per_message = |total: f64| rounded(total / f64::from(messages));
        Ok(Row {
            varied,
            value: turns.len() as u32,
            publisher_bytes: per_message(after.publisher_bytes - before.publisher_bytes),
            reader_bytes: per_message(after.reader_bytes - before.reader_bytes),
            publisher_cpu_us: per_message(after.publisher_cpu_us - before.publisher_cpu_us),
            broker_cpu_us: per_message(after.broker_cpu_us - before.broker_cpu_us),
            reader_cpu_us: per_message(after.reader_cpu_us - before.reader_cpu_us),
        })
    }
}

/// Publishes `count` messages by turns, and waits until the reader has printed them.
async fn pass(
    turns: &[(&Publisher, Labels)],
    count: usize,
    lines: &mut Lines<BufReader<ChildStdout>>,
) -> Result<()> {
    let publishing = stream::iter(turns.iter().cycle().take(count))
        .map(|(publisher, labels)| publisher.publish(PAYLOAD, labels))
        .buffered(IN_FLIGHT)
        .try_for_each(async |_| Ok(()));
    let reading = async {
        for _ in 0..count {
            let line = lines.next_line().await.context("cannot read from the reader")?;
            if line.as_deref().map(str::as_bytes) != Some(PAYLOAD) {
                return Err(error!(Failed, "in place of a message the reader printed {line:?}"));
            }
        }
        Ok(())
    };
    tokio::try_join!(publishing, reading).map(drop)
}

fn counting_link(zone: &Sandbox) -> Result<SlowLink> {
    SlowLink::start(zone.address(), u32::MAX, Duration::ZERO).context("cannot start a link")
}

fn bytes(link: &SlowLink) -> f64 {
    let carried = link.carried();
    (carried.bytes_up + carried.bytes_down) as f64
}
