//! The `veilbus` command, for the binary and the Python package to run. This crate is not a stable interface.

mod admin;
mod audit;
mod bench;
mod broker;
mod console;
mod demo;
mod doctor;
mod enrol;
mod exchange;
#[cfg(test)]
mod frozen;
mod hints;
mod import;
mod input;
mod kem;
mod lines;
mod listing;
mod manual;
mod mqtt;
pub mod options;
mod params;
mod passphrase;
mod policy;
mod publish;
mod read;
mod read_report;
mod readings;
mod report;
mod requests;
mod signals;
mod store;
mod strength;
mod sync;
pub mod table;
mod terminal;
mod values;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, FromArgMatches, Parser, Subcommand};
use veilbus_client::Client;
use veilbus_envelope::{Context, Result, error, zone::Address};

/// Publish/subscribe whose brokers cannot read, safe against quantum computers.
///
/// New here? `veilbus demo` shows every role at work.
#[derive(Parser)]
#[command(name = "veilbus", version, max_term_width = 110)]
struct Cli {
    /// The folder with your keys [default: `veilbus` in the platform's data folder]
    #[arg(long, global = true, env = "VEILBUS_HOME", value_name = "DIR", display_order = 1000)]
    home: Option<PathBuf>,
    /// Take the home's passphrase from this file's first line [default: VEILBUS_PASSPHRASE, or ask]
    #[arg(long, global = true, env = passphrase::VARIABLES[1], value_name = "FILE", display_order = 1001)]
    passphrase_file: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run every role over loopback in a temporary folder, and say what happens
    Demo(demo::Demo),
    /// Found a zone, appoint its brokers, back it up, and run its key server
    #[command(subcommand)]
    Authority(admin::zone::Command),
    /// Run a broker or a relay
    Broker(broker::Serve),
    /// Back a zone's store up, restore it, or move it to or from NATS
    #[command(subcommand)]
    Store(store::Command),
    /// Make a member's home and card, and redeem an invitation if you have one
    Join(enrol::Join),
    /// Show whose home this is, with its fingerprints
    Whoami(enrol::Whoami),
    /// Check this home, its permissions, the clock and the path to the broker
    Doctor(doctor::Doctor),
    /// Lock this home's secret keys with a passphrase, or unlock them
    #[command(subcommand)]
    Passphrase(passphrase::Command),
    /// Add, list, remove or replace members
    #[command(subcommand)]
    Member(admin::members::Command),
    /// Make a token with which many members can join by themselves
    Invite(admin::invitations::Invite),
    /// Define @teams, which can be granted what members can
    #[command(subcommand)]
    Team(admin::teams::Command),
    /// Create, inspect, change, rotate or delete topics
    #[command(subcommand)]
    Topic(admin::topics::Command),
    /// Let members publish to a topic, or subscribe to it
    Grant(admin::grants::Grant),
    /// Take rights away, and start a new epoch
    Revoke(admin::grants::Revoke),
    /// Ask the authority for a grant
    Request(requests::Request),
    /// List, approve, deny or withdraw requests for grants
    #[command(subcommand)]
    Requests(requests::Command),
    /// Carry a topic from one zone to another
    #[command(subcommand)]
    Link(admin::links::Command),
    /// List the signed, dated history of members, grants and links
    Audit(audit::Audit),
    /// Try a policy of an attribute topic
    #[command(subcommand)]
    Policy(policy::Command),
    /// Put the authority's saved changes in force, or bring a member's home up to date
    Sync(sync::Sync),
    /// Publish a message, files, lines, or readings
    Pub(publish::Pub),
    /// Read a topic
    Sub(read::Sub),
    /// List a topic's messages, without their payloads
    Ls(read::Ls),
    /// Write one message's payload to standard output
    Get(read::Get),
    /// Seal messages, by default the lines of standard input, into a stream; needs no broker
    Seal(publish::Seal),
    /// Read a compact topic's sealed stream; needs no broker
    Open(read::Open),
    /// Serve web pages for this home, to a browser on this machine
    Console(console::Serve),
    /// Serve MQTT clients as this member
    Mqtt(mqtt::Serve),
    /// Run the NEV KEM on hex, to check another implementation
    #[command(subcommand)]
    Kem(kem::Command),
    /// Find a re-encryption parameter set, and show its sizes and failure bound
    Params(params::Show),
    /// Measure this machine
    Bench(bench::Bench),
    /// Print a script that completes this command in your shell
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::Man),
}

/// How a member's command reaches a broker.
#[derive(Args)]
struct Reach {
    /// Use this broker in place of the zone's addresses
    #[arg(long, value_name = "ADDR", display_order = 900)]
    broker: Option<Address>,
    /// Give up after this long without progress; a following `sub` never does
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration, display_order = 901)]
    timeout: Duration,
}

impl Reach {
    /// For commands that report an absent broker at once.
    fn impatient(broker: Option<Address>) -> Self {
        Self { broker, timeout: Duration::ZERO }
    }

    fn client(&self, home: &Path) -> Result<Client> {
        let client = Client::open(home)?.with_timeout(self.timeout);
        match &self.broker {
            Some(address) => client.with_broker(address.as_str()),
            None => Ok(client),
        }
    }
}

/// How a command that needs no broker learns of new epochs from one that happens to be in reach.
#[derive(Args)]
struct Nearby {
    /// Ask this broker for new keys, in place of the zone's addresses
    #[arg(long, value_name = "ADDR", display_order = 900)]
    broker: Option<Address>,
    /// Ask no broker, and use the keys that the home has
    #[arg(long, conflicts_with = "broker", display_order = 901)]
    offline: bool,
}

impl Nearby {
    fn client(&self, home: &Path) -> Result<Client> {
        let client = Reach::impatient(self.broker.clone()).client(home)?;
        Ok(if self.offline { client.offline() } else { client })
    }
}

/// Runs the command once in this process, and returns its exit status. `program` is the words that start it.
pub fn main(program: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    veilbus_sandbox::set_program(program);
    let matches = manual::command().get_matches_from(["veilbus".into()].into_iter().chain(arguments));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|mistake| mistake.exit());
    match &cli.command {
        Command::Broker(serve) => report::log_to_stderr(serve.log_level, serve.log_format),
        _ => report::log_to_stderr(tracing::Level::WARN, report::LogFormat::Text),
    }
    report::exit_code(start(cli))
}

fn start(cli: Cli) -> Result<()> {
    veilbus_pre::backend().map_err(|cause| error!(Invalid, "{cause}").with_hint("unset VEILBUS_BACKEND"))?;
    // These two use no home of the user's, and the homes that they make must not be locked.
    if !matches!(cli.command, Command::Demo(_) | Command::Bench(_)) {
        passphrase::configure(cli.passphrase_file.as_deref())?;
    }
    // A broker has a socket for each client, and many systems start a process with room for a thousand.
    drop(rlimit::increase_nofile_limit(u64::MAX));
    let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
    let outcome = runtime.block_on(async {
        let drain_time = match cli.command {
            Command::Broker(_) => veilbus_broker::DRAIN_TIME_MAX,
            Command::Mqtt(_) => veilbus_mqtt::STOP_TIME_MAX,
            Command::Console(_) => veilbus_console::STOP_TIME_MAX,
            Command::Authority(admin::zone::Command::Serve { .. }) => {
                veilbus_authority::KeyServer::STOP_TIME_MAX
            }
            _ => Duration::ZERO,
        };
        signals::listen(signals::GRACE + drain_time)?;
        match cli.command {
            // A signal is how these are meant to end, and they see to it themselves.
            Command::Broker(_)
            | Command::Sub(_)
            | Command::Console(_)
            | Command::Mqtt(_)
            | Command::Authority(admin::zone::Command::Serve { .. }) => run(cli).await,
            // These first store what they have read.
            Command::Pub(_) | Command::Seal(_) => signals::exit_if_interrupted(run(cli).await),
            _ => signals::or_exit(run(cli)).await,
        }
    });
    // A read of standard input cannot be cancelled, so it is not waited for.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

async fn run(Cli { home, command, .. }: Cli) -> Result<()> {
    let home = || {
        home.or_else(|| Some(dirs::data_dir()?.join("veilbus")))
            .ok_or_else(|| error!(Invalid, "this account has no data folder").with_hint("use `--home DIR`"))
    };
    match command {
        Command::Demo(demo) => demo.run().await,
        Command::Authority(command) => command.run(&home()?).await,
        Command::Broker(serve) => serve.run(&home()?).await,
        Command::Store(command) => command.run(&home()?).await,
        Command::Join(join) => join.run(&home()?).await,
        Command::Whoami(whoami) => whoami.run(&home()?),
        Command::Doctor(doctor) => doctor.run(&home()?).await,
        Command::Passphrase(command) => command.run(&home()?),
        Command::Member(command) => command.run(&home()?).await,
        Command::Topic(command) => command.run(&home()?).await,
        Command::Grant(grant) => grant.run(&home()?).await,
        Command::Revoke(revoke) => revoke.run(&home()?).await,
        Command::Invite(invite) => invite.run(&home()?).await,
        Command::Team(command) => command.run(&home()?).await,
        Command::Request(request) => request.run(&home()?).await,
        Command::Requests(command) => command.run(&home()?).await,
        Command::Link(command) => command.run(&home()?).await,
        Command::Audit(audit) => audit.run(&home()?).await,
        Command::Policy(command) => command.run(&home()?).await,
        Command::Sync(sync) => sync.run(&home()?).await,
        Command::Pub(publish) => publish.run(&home()?).await,
        Command::Sub(sub) => sub.run(&home()?).await,
        Command::Ls(ls) => ls.run(&home()?).await,
        Command::Get(get) => get.run(&home()?).await,
        Command::Seal(seal) => seal.run(&home()?).await,
        Command::Open(open) => open.run(&home()?).await,
        Command::Console(serve) => serve.run(&home()?).await,
        Command::Mqtt(serve) => serve.run(&home()?).await,
        Command::Kem(command) => command.run(),
        Command::Params(show) => show.run(),
        Command::Bench(bench) => bench.run().await,
        Command::Completions(completions) => completions.run(),
        Command::Man(man) => man.run(),
    }
}
