//! `veilbus sub`, `ls`, `get` and `open`.

mod folder;
mod handover;
mod output;
mod pipe;
mod totals;

use std::path::{Path, PathBuf};

use clap::Args;
use veilbus_authority::Authority;
use veilbus_client::{Client, Event, Found, Start, SubscribeOptions, Subscription};
use veilbus_envelope::{Name, Result, error, identity::Role};
use veilbus_home::Home;

use self::{
    handover::Handover,
    output::{Format, Output},
};
use crate::{
    Nearby, Reach,
    admin::Route,
    input::Source,
    listing::Style,
    read_report::ReadReport,
    report::{print, say},
    signals,
};

#[derive(Args)]
pub struct Sub {
    #[command(flatten)]
    selection: Selection,
    /// Keep a cursor of this name, and resume from it next time
    #[arg(long, value_name = "NAME")]
    durable: Option<Name>,
    /// Share the messages with this group's other readers; the broker keeps the cursor
    #[arg(long, value_name = "NAME", conflicts_with = "durable")]
    group: Option<Name>,
    /// Stop at the end of the log
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    destination: Destination,
}

/// Where messages go.
#[derive(Args)]
pub struct Destination {
    /// How to print each message
    #[arg(long, default_value = "lines", ignore_case = true)]
    format: Format,
    /// Write each message to a file in this folder, which is made if need be
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Ls {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    style: Style,
}

#[derive(Args)]
pub struct Get {
    topic: Name,
    /// The message's number, as `veilbus ls` shows it
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    seq: u64,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Args)]
pub struct Open {
    /// The sealed stream [default: standard input]
    #[arg(default_value = "-", hide_default_value = true)]
    file: PathBuf,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    reach: Nearby,
}

/// Which messages to read.
#[derive(Args)]
struct Selection {
    topic: Name,
    /// Where to begin [default: new for a `sub` that follows and has no cursor, else start]
    #[arg(long, value_name = "start|new|SEQ", value_parser = start)]
    from: Option<Start>,
    /// Only subjects that match; `+` is one level and `#` the rest; may repeat
    #[arg(long, value_name = "PATTERN")]
    filter: Vec<String>,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    reach: Reach,
}

impl Sub {
    pub async fn run(self, home: &Path) -> Result<()> {
        let mut options = self.selection.options().follow(!self.no_follow);
        if let Some(name) = &self.durable {
            options = options.durable(&**name);
        }
        if let Some(name) = &self.group {
            options = options.group(&**name);
        }
        let mut output = Output::messages(self.destination.format, self.destination.out_dir)?;
        let has_cursor = self.durable.is_some() || self.group.is_some();
        let mut handover = if has_cursor { Handover::for_cursor()? } else { Handover::Unrecorded };
        let mut report = ReadReport::default();
        let mut opened = None;
        let read = async {
            let Selection { topic, reach, .. } = &self.selection;
            let client = reader(home, topic, reach).await?;
            let subscription = opened.insert(client.subscribe(topic, options).await?);
            say("subscribed");
            copy(subscription, self.selection.count, &mut output, &mut handover, &mut report).await
        };
        let ended = signals::unless_stopped(read).await;
        let closed = match opened {
            Some(mut subscription) => {
                // After a failure or a signal, what has reached the pipe may still be taken.
                let settled = signals::finishing(handover.settle(&mut subscription, &mut output)).await;
                subscription.close().await.and(settled.unwrap_or(Ok(())))
            }
            None => Ok(()),
        };
        match ended {
            Some(ended) => report.verdict(ended.and(closed)),
            None if self.no_follow || self.selection.count.is_some() || output.is_mid_message() => {
                drop(output);
                signals::exit()
            }
            None => report.verdict(closed),
        }
    }
}

impl Ls {
    pub async fn run(self, home: &Path) -> Result<()> {
        let Selection { topic, reach, count, .. } = &self.selection;
        let client = reader(home, topic, reach).await?;
        let mut subscription = client.subscribe(topic, self.selection.options().follow(false)).await?;
        let mut output = Output::listing(self.style)?;
        let mut report = ReadReport::default();
        let ended =
            copy(&mut subscription, *count, &mut output, &mut Handover::Unrecorded, &mut report).await;
        report.verdict(ended.and_then(|()| output.end_listing()))
    }
}

impl Get {
    pub async fn run(self, home: &Path) -> Result<()> {
        let Self { topic, seq, reach } = self;
        let client = reader(home, &topic, &reach).await?;
        let mut report = ReadReport::default();
        let ended = match client.look_up(&topic, seq, |rejected| report.note(rejected)).await? {
            Found::Message(message) => {
                let mut output = Output::messages(Format::Raw, None)?;
                output.write(&message).await.and_then(|()| output.flush())
            }
            Found::Window(window) => print(totals::json(&window)),
            // The report has the cause already.
            Found::Rejected(_) => Ok(()),
            Found::OlderThanGrant => Err(error!(Denied, "message {seq} is older than your grant")
                .with_hint("ask the authority for a grant with `--history all`")),
            Found::OutsideGrant => Err(error!(Denied, "your grant does not cover message {seq}")
                .with_hint("ask the authority for a grant that covers its publisher or its attributes")),
            Found::Lost => {
                Err(error!(Gone, "a restore has skipped the number {seq}, and lost any message that had it"))
            }
            Found::Expired => Err(error!(Gone, "retention has removed message {seq}")),
            _ => Err(error!(Gone, "{topic} has no message {seq}")
                .with_hint(format!("`veilbus ls {topic}` lists those that it has"))),
        };
        report.verdict(ended)
    }
}

impl Open {
    pub async fn run(self, home: &Path) -> Result<()> {
        let client = self.reach.client(home)?;
        let (input, _) = Source::check(&self.file)?.open().await?;
        let mut unsealer = client.unsealer(input)?;
        let mut output = Output::messages(self.destination.format, self.destination.out_dir)?;
        let mut report = ReadReport::default();
        let mut has_warned = false;
        let read = async {
            while let Some(event) = unsealer.next().await? {
                match event {
                    Event::Message(message) => {
                        if message.is_late() && !has_warned {
                            has_warned = true;
                            say(format_args!(
                                "warning: message {} is of an epoch that has ended, and may have been \
                                 sealed after that by a publisher who was revoked; `--format json` marks \
                                 each such one late",
                                message.seq()
                            ));
                        }
                        if let Err(cause) = output.write(&message).await {
                            report.note_incomplete(cause, output.is_streamed())?;
                        }
                    }
                    other => report.note(other),
                }
                if unsealer.is_idle() {
                    output.flush()?;
                }
            }
            Ok(())
        };
        let ended = read.await.and(output.flush());
        report.verdict(ended)
    }
}

impl Selection {
    fn options(&self) -> SubscribeOptions {
        let mut options = SubscribeOptions::new();
        if let Some(start) = self.from {
            options = options.start(start);
        }
        for filter in &self.filter {
            options = options.filter(filter);
        }
        options
    }
}

/// A client that may read `topic`. The authority first grants itself the topic, which leaves a signed trace that it
/// reads there.
async fn reader(home: &Path, topic: &Name, reach: &Reach) -> Result<Client> {
    let client = reach.client(home)?;
    let opened = Home::open(home)?;
    if opened.identity.role() == Role::Authority {
        let authority = Route { broker: reach.broker.clone() }.apply(Authority::from_home(opened)?)?;
        if let Some(outcome) = authority.ensure_reader(topic).await? {
            outcome.in_force()?;
        }
    }
    Ok(client)
}

/// Writes messages out, and acknowledges them once they are delivered.
async fn copy(
    subscription: &mut Subscription,
    count: Option<u64>,
    output: &mut Output,
    handover: &mut Handover,
    report: &mut ReadReport,
) -> Result<()> {
    let mut left = count.unwrap_or(u64::MAX);
    while left > 0 {
        let event = match subscription.next_ready() {
            Some(event) => event,
            None => match handover.next(subscription, output).await? {
                Some(event) => event,
                None => break,
            },
        };
        let start = output.bytes_written();
        let seq = match event {
            Event::Message(ref message) => {
                let written = match output.write_plain(message) {
                    Some(written) => written,
                    None => output.write(message).await,
                };
                if let Err(cause) = written {
                    report.note_incomplete(cause, output.is_streamed())?;
                    continue;
                }
                message.seq()
            }
            Event::Window(window) => {
                output.write_window(&window)?;
                window.seq
            }
            other => {
                report.note(other);
                continue;
            }
        };
        handover.note(seq, start, output);
        left -= 1;
    }
    handover.settle(subscription, output).await?;
    subscription.acknowledge()
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "start" | "0" => Ok(Start::Beginning),
        "new" => Ok(Start::New),
        number => number.parse().map(Start::Seq).map_err(|_| "write `start`, `new` or a message's number"),
    }
}
