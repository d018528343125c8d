//! The options of each benchmark, and what they ask of the library.

use std::{num::NonZeroU16, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use veilbus_abe::circuit::{Device, Digits, Modulus};
use veilbus_bench::{abe, aggregate, bus, cluster, interleaved, log, mqtt, network, nev, papers, pre, zones};

use crate::{strength::ModeName, values};

#[derive(Args)]
pub struct Pre {
    /// Hops from the publisher to the reader; the first is timed, and the reader after the last
    #[arg(long, value_name = "N", default_value_t = 1)]
    hops: u32,
    /// `flooding` is the checked capsule that topics use; the others take OpenFHE's ring degree and modulus
    #[arg(long, default_value = "flooding", ignore_case = true)]
    mode: ModeName,
    /// Flood as the paper does, with no check by the reader
    #[arg(long)]
    paper: bool,
    /// How long to repeat each operation
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = values::duration)]
    time: Duration,
}

impl From<Pre> for pre::Options {
    fn from(args: Pre) -> Self {
        Self { hops: args.hops, mode: args.mode.into(), floods_as_paper: args.paper, time: args.time }
    }
}

#[derive(Args)]
pub struct Bus {
    /// 128-byte messages to publish and consume; a 25th as many of 16 KiB, and a 250th one at a time
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(1..))]
    messages: u64,
    /// The size of the file to pass through; 0 leaves it out
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = file_size)]
    file_size: u64,
    /// Run just these parts [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',', ignore_case = true)]
    only: Vec<BusPart>,
    /// The live readers in the crowd
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(2..=10_000))]
    subscribers: u32,
    /// The sweep's payload, of which it also tries a thousandth to ten times
    #[arg(long, value_name = "SIZE", default_value = "10MB", value_parser = payload_size)]
    payload: usize,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    rig: Rig,
}

#[derive(Clone, Copy, ValueEnum)]
enum BusPart {
    /// Messages and a file through the embedded store
    Embedded,
    /// Small messages over replicated JetStream, beside plaintext ones
    Cluster,
    /// Many live readers, and a revocation among them, on each store
    Crowd,
    /// Throughput by chunk size, payload size, threads and subscribers
    Sweep,
}

impl From<Bus> for bus::Options {
    fn from(args: Bus) -> Self {
        let part = |part| match part {
            BusPart::Embedded => bus::Part::Embedded,
            BusPart::Cluster => bus::Part::Cluster,
            BusPart::Crowd => bus::Part::Crowd,
            BusPart::Sweep => bus::Part::Sweep,
        };
        Self {
            messages: args.messages,
            file_size: args.file_size,
            only: args.only.into_iter().map(part).collect(),
            subscribers: args.subscribers,
            payload: args.payload,
            cluster: args.cluster.into(),
            rig: args.rig.into(),
        }
    }
}

#[derive(Args)]
pub struct Log {
    /// Run just these parts [default: all]
    #[arg(long, value_name = "PART", value_delimiter = ',', ignore_case = true)]
    only: Vec<LogPart>,
    /// How much to publish, in each part that needs a large log
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = data_size)]
    data: u64,
    /// The size of each of those messages
    #[arg(long, value_name = "SIZE", default_value = "16KiB", value_parser = message_size)]
    message_size: usize,
    /// How many members read the log at once, for its throughput
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    readers: u32,
    /// How many publishers share one topic, or have one each
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    publishers: u32,
    /// How long to take samples for, where no other work sets the time
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::duration)]
    time: Duration,
    /// Where the broker's temporary folder goes; use a real disk, or fsync costs nothing
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogPart {
    /// Publishing and consuming with the SDK
    Throughput,
    /// One message at a time
    Lone,
    /// A quiet topic beside a bulk publisher
    Bulk,
    /// A quiet topic while a large one is deleted
    Delete,
    /// A quiet topic while retention removes a large file
    Expire,
    /// Many slow publishers on one topic
    OneTopic,
    /// The same publishers, each on a topic of its own
    ManyTopics,
    /// From `kill -9` to serving, with a small log and a large one
    Recovery,
    /// An idle broker's memory and disk
    Idle,
}

impl From<Log> for log::Options {
    fn from(args: Log) -> Self {
        let part = |part| match part {
            LogPart::Throughput => log::Part::Throughput,
            LogPart::Lone => log::Part::Lone,
            LogPart::Bulk => log::Part::Bulk,
            LogPart::Delete => log::Part::Delete,
            LogPart::Expire => log::Part::Expire,
            LogPart::OneTopic => log::Part::OneTopic,
            LogPart::ManyTopics => log::Part::ManyTopics,
            LogPart::Recovery => log::Part::Recovery,
            LogPart::Idle => log::Part::Idle,
        };
        Self {
            only: args.only.into_iter().map(part).collect(),
            data: args.data,
            message_size: args.message_size,
            readers: args.readers,
            publishers: args.publishers,
            time: args.time,
            dir: args.dir,
        }
    }
}

#[derive(Args)]
pub struct Zones {
    /// 128-byte messages in each round; a 1,000th as many go one at a time
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = clap::value_parser!(u64).range(1..))]
    messages: u64,
    /// Rounds of each kind, taken in turn; the medians are shown
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    rig: Rig,
}

impl From<Zones> for zones::Options {
    fn from(args: Zones) -> Self {
        Self { messages: args.messages, rounds: args.rounds, rig: args.rig.into() }
    }
}

#[derive(Args)]
pub struct Network {
    /// The size of the file, and of the backlog
    #[arg(long, value_name = "SIZE", default_value = "1MB", value_parser = values::size)]
    payload: u64,
    /// The link's rate in each direction
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    kbit_per_s: u32,
    /// The link's delay in each direction
    #[arg(long, value_name = "TIME", default_value = "600ms", value_parser = values::duration)]
    delay: Duration,
    /// The topics' lock
    #[arg(long, default_value = "delegated", value_parser = ["delegated", "compact"])]
    lock: String,
    /// Run just these parts
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    only: Vec<NetworkPart>,
    /// Where the broker's temporary folder goes
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum NetworkPart {
    Transfers,
    Failover,
    Idle,
}

impl From<Network> for network::Options {
    fn from(args: Network) -> Self {
        let part = |part| match part {
            NetworkPart::Transfers => network::Part::Transfers,
            NetworkPart::Failover => network::Part::Failover,
            NetworkPart::Idle => network::Part::Idle,
        };
        Self {
            payload: args.payload,
            kbit_per_s: args.kbit_per_s,
            delay: args.delay,
            lock: args.lock,
            only: args.only.into_iter().map(part).collect(),
            dir: args.dir,
        }
    }
}

#[derive(Args)]
pub struct Interleaved {
    /// How many publishers take turns, in each case
    #[arg(long, value_name = "N", value_delimiter = ',', default_values_t = [100, 10_000], value_parser = clap::value_parser!(u32).range(1..=100_000))]
    publishers: Vec<u32>,
    /// How many values of an attribute one publisher goes through, in each case
    #[arg(long, value_name = "N", value_delimiter = ',', default_values_t = [100, 2000], value_parser = clap::value_parser!(u32).range(1..=65_536))]
    combinations: Vec<u32>,
    /// The messages of each case, after one for each key
    #[arg(long, value_name = "N", default_value_t = 40_000, value_parser = clap::value_parser!(u32).range(1..))]
    messages: u32,
    /// Where the broker's temporary folder goes
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

impl From<Interleaved> for interleaved::Options {
    fn from(args: Interleaved) -> Self {
        Self {
            publishers: args.publishers,
            combinations: args.combinations,
            messages: args.messages,
            dir: args.dir,
        }
    }
}

#[derive(Args)]
pub struct Mqtt {
    /// The Mosquitto to compare with [default: the installed one, if any]
    #[arg(long, value_name = "PATH")]
    mosquitto: Option<PathBuf>,
    /// The numbers of unacknowledged messages to try, for the publisher and the subscriber alike
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,20,100,1000")]
    in_flight: Vec<NonZeroU16>,
    /// How long to publish in each of three rounds
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::duration)]
    time: Duration,
    /// Where the broker's temporary folder goes; use a real disk, or fsync costs nothing
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

impl From<Mqtt> for mqtt::Options {
    fn from(args: Mqtt) -> Self {
        Self { mosquitto: args.mosquitto, in_flight: args.in_flight, time: args.time, dir: args.dir }
    }
}

#[derive(Args)]
pub struct Papers {
    /// Run only the tables whose name contains this, such as `picador` or `table 6`
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    table: String,
    /// How long to repeat each operation
    #[arg(long, value_name = "TIME", default_value = "30ms", value_parser = values::duration)]
    time: Duration,
}

impl From<Papers> for papers::Options {
    fn from(args: Papers) -> Self {
        Self { table: args.table, time: args.time }
    }
}

#[derive(Args)]
pub struct Nev {
    /// Random NEV round trips to time and check, shared among the four sets
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    round_trips: u32,
}

impl From<Nev> for nev::Options {
    fn from(args: Nev) -> Self {
        Self { round_trips: args.round_trips }
    }
}

#[derive(Args)]
pub struct Abe {
    /// Where the circuits run
    #[arg(long, default_value = "auto", ignore_case = true)]
    device: DeviceName,
    /// The trees' sizes: powers of two up to 1024 [default: up to 16 on a CPU, and all on a GPU]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = tree_size)]
    attributes: Vec<usize>,
    /// Only this kind of modulus
    #[arg(long, ignore_case = true)]
    modulus: Option<ModulusName>,
    /// In place of the paper's sets, generate ones for these digits: naf, binary, or a balanced digit's bits
    #[arg(long, value_name = "KIND", value_parser = digits)]
    digits: Option<Digits>,
    /// How long to repeat each operation; a slower one runs once
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::duration)]
    time: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeviceName {
    /// The CPU, until the kernels have run on a card
    Auto,
    Cpu,
    /// The first NVIDIA GPU
    Cuda,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModulusName {
    Composite,
    Prime,
}

impl From<Abe> for abe::Options {
    fn from(args: Abe) -> Self {
        let device = match args.device {
            DeviceName::Auto => Device::Auto,
            DeviceName::Cpu => Device::Cpu,
            DeviceName::Cuda => Device::Cuda,
        };
        let moduli = match args.modulus {
            None => vec![Modulus::Composite, Modulus::Prime],
            Some(ModulusName::Composite) => vec![Modulus::Composite],
            Some(ModulusName::Prime) => vec![Modulus::Prime],
        };
        Self { device, attributes: args.attributes, moduli, digits: args.digits, time: args.time }
    }
}

#[derive(Args)]
pub struct Aggregate {
    /// A Python that has the `openfhe` package, whose operations are then timed in turn with ours
    #[arg(long, value_name = "PYTHON")]
    pub openfhe: Option<PathBuf>,
    /// Readings that each publisher sends, one at a time
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    readings: u32,
    /// Members that send at once
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    publishers: u32,
    #[command(flatten)]
    cluster: Cluster,
    /// Where the broker's temporary folder goes; use a real disk, or fsync costs nothing
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

impl From<Aggregate> for aggregate::Options {
    fn from(args: Aggregate) -> Self {
        Self {
            readings: args.readings,
            publishers: args.publishers,
            cluster: args.cluster.into(),
            dir: args.dir,
        }
    }
}

/// What the benchmarks with a window of messages take.
#[derive(Args)]
struct Rig {
    /// Unacknowledged messages allowed at once, through a cluster or a link
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    in_flight: u32,
    /// Where the broker's temporary folder goes; use a real disk, or fsync costs nothing
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

impl From<Rig> for veilbus_bench::Rig {
    fn from(args: Rig) -> Self {
        Self { in_flight: args.in_flight, dir: args.dir }
    }
}

#[derive(Args)]
#[group(id = "cluster")]
struct Cluster {
    /// The nats-server program, of which the cluster part starts several on loopback [default: the one on PATH]
    #[arg(long, value_name = "FILE")]
    nats_server: Option<PathBuf>,
    /// How many of those keep each message
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: u8,
    /// When they sync
    #[arg(long, default_value = "always", ignore_case = true)]
    sync: Sync,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sync {
    /// Before each acknowledgement
    Always,
    /// Every two minutes
    Default,
}

impl From<Cluster> for cluster::Options {
    fn from(args: Cluster) -> Self {
        Self {
            nats_server: args.nats_server,
            replicas: args.replicas,
            syncs_always: matches!(args.sync, Sync::Always),
        }
    }
}

fn tree_size(text: &str) -> Result<usize, &'static str> {
    let is_size = |size: &usize| size.is_power_of_two() && (2..=1024).contains(size);
    text.trim().parse().ok().filter(is_size).ok_or("write 2, 4, 8, … or 1024")
}

fn digits(text: &str) -> Result<Digits, &'static str> {
    match (&*text.to_ascii_lowercase(), text.parse()) {
        ("naf", _) => Ok(Digits::Naf),
        ("binary", _) => Ok(Digits::Binary),
        (_, Ok(bits @ 2..=12)) => Ok(Digits::Balanced(bits)),
        _ => Err("write `naf`, `binary`, or a number of bits from 2 to 12"),
    }
}

fn file_size(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { values::size(text).map_err(|cause| cause.to_string()) }
}

fn data_size(text: &str) -> Result<u64, String> {
    match values::size(text)? {
        size @ 1..=100_000_000_000 => Ok(size),
        _ => Err("write a size from 1B to 100GB".into()),
    }
}

fn message_size(text: &str) -> Result<usize, String> {
    match values::size(text)? {
        size @ 8..=262_144 => Ok(size as usize),
        _ => Err("write a size from 8B to 256KiB".into()),
    }
}

fn payload_size(text: &str) -> Result<usize, String> {
    let size = values::size(text).map_err(|cause| cause.to_string())?;
    if size > 20_000_000 {
        Err("ten times it is held in memory, so it may be 20MB at most".into())
    } else {
        Ok(size as usize)
    }
}
