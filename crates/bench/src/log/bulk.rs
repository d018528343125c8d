//! A topic that `veilbus pub` fills from a process of its own, so that it takes no thread from what is timed.

use std::{fs, iter};

use veilbus_envelope::{Context, Result};
use veilbus_sandbox::Sandbox;

use super::Options;
use crate::workload::{check_length, create_topic};

pub const TOPIC: &str = "bulk";
const INPUT: &str = "input";
/// The command is given the same file of lines this many times, which keeps the file small.
const REPEATS: u64 = 64;

/// An input for `veilbus pub`, and an empty topic for it.
pub struct Bulk<'a> {
    zone: &'a Sandbox,
    args: Vec<&'static str>,
    pub messages: u64,
    pub bytes: u64,
}

impl<'a> Bulk<'a> {
    /// The data is to be published as lines.
    pub async fn lines(zone: &'a Sandbox, options: &Options) -> Result<Self> {
        let size = options.message_size as u64;
        let lines = options.data.div_ceil(size * REPEATS);
        let line = "x".repeat(options.message_size) + "\n";
        fs::write(zone.path(INPUT), line.repeat(lines as usize)).context("cannot write the input")?;
        // Otherwise the system would write the file out while something is timed.
        fs::File::open(zone.path(INPUT)).and_then(|file| file.sync_all()).context("cannot sync the input")?;
        create_topic(zone, TOPIC, &["writer"]).await?;
        let mut args = vec!["pub", TOPIC, "--lines"];
        args.extend(iter::repeat_n(["--file", INPUT], REPEATS as usize).flatten());
        Ok(Self { zone, args, messages: lines * REPEATS, bytes: lines * REPEATS * size })
    }

    /// The data is to be published as one file.
    pub async fn file(zone: &'a Sandbox, options: &Options) -> Result<Self> {
        let file = fs::File::create(zone.path(INPUT));
        file.and_then(|file| file.set_len(options.data)).context("cannot write the input")?;
        create_topic(zone, TOPIC, &["writer"]).await?;
        Ok(Self { zone, args: vec!["pub", TOPIC, "--file", INPUT], messages: 1, bytes: options.data })
    }

    pub async fn publish(&self) -> Result<()> {
        self.zone.run("writer", &self.args).await?;
        check_length(&self.zone.client("writer")?, TOPIC, self.messages).await
    }
}
