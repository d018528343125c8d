//! The broker's log: its throughput, its fairness between topics, and what it costs at rest and after a crash.
//!
//! Each part starts a broker of its own, so the memory and CPU time that it reports are that part's alone.

mod bulk;
mod quiet;
mod recovery;
mod throughput;
mod topics;

use std::{path::PathBuf, time::Duration};

use veilbus_envelope::Result;
use veilbus_sandbox::Sandbox;

use crate::{Figures, memory};

/// What to measure.
pub struct Options {
    /// The parts to run; all of them if this is empty.
    pub only: Vec<Part>,
    /// The bytes to publish, in each part that needs a large log.
    pub data: u64,
    /// The size of each of those messages, which is at least eight bytes.
    pub message_size: usize,
    /// How many members read the log at once, in [`Part::Throughput`].
    pub readers: u32,
    /// How many publishers there are in [`Part::OneTopic`] and [`Part::ManyTopics`].
    pub publishers: u32,
    /// How long to take samples for, where no other work sets the time.
    pub time: Duration,
    /// Where the broker's temporary folder goes.
    pub dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Publishing and consuming with the SDK.
    Throughput,
    /// One message at a time, with no pause between them.
    Lone,
    /// A quiet topic beside a bulk publisher.
    Bulk,
    /// A quiet topic while a large one is deleted.
    Delete,
    /// A quiet topic while retention removes a large file.
    Expire,
    /// Many publishers on one topic, each with one message in flight.
    OneTopic,
    /// The same publishers, each on a topic of its own.
    ManyTopics,
    /// The time from `kill -9` to serving, with a small log and a large one.
    Recovery,
    /// The memory and disk of a broker that has stored one message.
    Idle,
}

const PARTS: [(Part, &str); 9] = [
    (Part::Throughput, "throughput"),
    (Part::Lone, "lone"),
    (Part::Bulk, "bulk"),
    (Part::Delete, "delete"),
    (Part::Expire, "expire"),
    (Part::OneTopic, "one-topic"),
    (Part::ManyTopics, "many-topics"),
    (Part::Recovery, "recovery"),
    (Part::Idle, "idle"),
];

impl Options {
    /// Returns each part's name and figures.
    pub async fn run(self) -> Result<Vec<(&'static str, Figures)>> {
        let mut report = Vec::new();
        for (part, name) in PARTS {
            if self.only.is_empty() || self.only.contains(&part) {
                report.push((name, self.run_part(part).await?));
            }
        }
        Ok(report)
    }

    async fn run_part(&self, part: Part) -> Result<Figures> {
        let mut zone = Sandbox::start(&self.dir, &["writer"]).await?;
        let mut figures = match part {
            Part::Throughput => throughput::run(&zone, self).await?,
            Part::Lone => quiet::lone(&zone, self).await?,
            Part::Bulk => quiet::beside_bulk(&zone, self).await?,
            Part::Delete => quiet::during_deletion(&zone, self).await?,
            Part::Expire => quiet::during_expiry(&zone, self).await?,
            Part::OneTopic => topics::run(&zone, self, 1).await?,
            Part::ManyTopics => topics::run(&zone, self, self.publishers).await?,
            Part::Recovery => recovery::run(&mut zone, self).await?,
            Part::Idle => quiet::idle(&zone, self).await?,
        };
        figures.add("broker_peak_mb", zone.broker_pid().and_then(memory::peak_mb));
        Ok(figures)
    }
}
