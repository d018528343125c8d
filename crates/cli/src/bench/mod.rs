//! `veilbus bench`: measurements of the code that the product runs.

mod options;
mod show;

use clap::{Args, Subcommand};
use veilbus_bench::{
    abe, aggregate, bus, homomorphic, interleaved, log, mqtt, network, nev, papers, pre, zones,
};
use veilbus_envelope::{Context, Result};

use crate::{listing::Style, report::say};

#[derive(Args)]
pub struct Bench {
    #[command(subcommand)]
    suite: Suite,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Suite {
    /// Time each re-encryption operation on one thread
    Pre(options::Pre),
    /// Time real brokers: messages, a large file, a cluster beside plain JetStream, and a crowd of readers
    Bus(options::Bus),
    /// Time the log: throughput, a quiet topic beside bulk work, many topics, and recovery from a crash
    Log(options::Log),
    /// Time messages that cross a link to another zone, beside those that pass one broker
    Zones(options::Zones),
    /// Time transfers over a slow link and the move from a hung broker, and count an idle publisher's bytes
    Network(options::Network),
    /// Count a message's bytes and CPU time while many publishers, or attribute values, take turns
    Interleaved(options::Interleaved),
    /// Time MQTT from gateway to gateway, beside plaintext Mosquitto
    Mqtt(options::Mqtt),
    /// Run the rows of the re-encryption papers' tables
    Papers(options::Papers),
    /// Time NEV beside ML-KEM, and check random round trips
    Nev(options::Nev),
    /// Time attribute-based encryption: the set of topics, and the paper's circuits on the CPU or a GPU
    Abe(options::Abe),
    /// Time homomorphic addition and multiplication beside OpenFHE, and readings through real brokers
    Aggregate(options::Aggregate),
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        if cfg!(debug_assertions) {
            say("warning: this is a debug build; measure one made with `cargo build --release`");
        }
        let style = Style { json: self.json };
        match self.suite {
            Suite::Pre(args) => {
                let figures = on_own_thread(|| pre::Options::from(args).run().map_err(show::failure)).await?;
                show::figures(style, figures)
            }
            Suite::Bus(args) => {
                show::bus(style, bus::Options::from(args).run(show::notice).await.map_err(show::failure)?)
            }
            Suite::Log(args) => show::log(style, log::Options::from(args).run().await?),
            Suite::Zones(args) => show::figures(style, zones::Options::from(args).run().await?),
            Suite::Network(args) => show::figures(style, network::Options::from(args).run().await?),
            Suite::Interleaved(args) => {
                show::interleaved(style, &interleaved::Options::from(args).run().await?)
            }
            Suite::Mqtt(args) => show::mqtt(style, &mqtt::Options::from(args).run(show::notice).await?),
            Suite::Papers(args) => {
                show::papers(style, &on_own_thread(|| papers::Options::from(args).run()).await?)
            }
            Suite::Nev(args) => show::figures(style, on_own_thread(|| nev::Options::from(args).run()).await?),
            Suite::Abe(args) => {
                let run = || abe::Options::from(args).run(show::notice).map_err(show::failure);
                show::abe(style, on_own_thread(run).await?)
            }
            Suite::Aggregate(mut args) => {
                let python = args.openfhe.take();
                let operations = on_own_thread(move || homomorphic::run(python.as_deref())).await?;
                if !style.json {
                    show::operations(&operations)?;
                }
                let mut figures = aggregate::Options::from(args).run(show::notice).await?;
                if style.json {
                    figures.0.insert(0, ("operations", serde_json::json!(operations)));
                }
                show::figures(style, figures)
            }
        }
    }
}

/// Runs a benchmark that never waits, and leaves this thread free to notice a signal.
async fn on_own_thread<T: Send + 'static>(run: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(run).await.context("the benchmark stopped")?
}
