//! `veilbus pub` and `veilbus seal`.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use clap::{ArgGroup, Args};
use veilbus_client::{Labels, PublishOptions, Publisher, UploadOptions};
use veilbus_envelope::{Name, Result, error};

use crate::{
    Nearby, Reach,
    input::{Source, UntilSignal},
    lines::Lines,
    policy::Attributes,
    read_report::ReadReport,
    readings::Readings,
    report::{count, say},
    signals, terminal,
};

#[derive(Args)]
#[command(group(ArgGroup::new("payload").args(["message", "file", "lines", "sealed", "values", "csv"]).required(true).multiple(true)))]
pub struct Pub {
    #[arg(required_unless_present = "sealed")]
    topic: Option<Name>,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    readings: Readings,
    /// Upload what `veilbus seal` wrote, from standard input or the files
    #[arg(long, conflicts_with_all = ["message", "lines", "subject", "header", "attr", "id", "key_per_message"])]
    sealed: bool,
    /// With `--sealed`: take records of an epoch that has ended, and mark them late
    #[arg(long, requires = "sealed", conflicts_with_all = ["message", "lines"])]
    allow_old_epoch: bool,
    /// With `--sealed`: go on after missing or damaged records, which can never be added; readers report the gap
    #[arg(long, requires = "sealed", conflicts_with_all = ["message", "lines"])]
    allow_gaps: bool,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Args)]
pub struct Seal {
    topic: Name,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    reach: Nearby,
}

/// What to publish.
#[derive(Args)]
struct Content {
    /// The message; put `--` before one that starts with a dash
    #[arg(conflicts_with_all = ["file", "lines"], allow_negative_numbers = true)]
    message: Option<OsString>,
    /// A file of any size, as one message; may repeat; `-` is standard input
    #[arg(long, short, value_name = "FILE", num_args = 1)]
    file: Vec<PathBuf>,
    /// Take each line of standard input, or of the files, as a message
    #[arg(long)]
    lines: bool,
    /// A subject that subscribers can filter on, such as icu/bed-3
    #[arg(long, short, value_name = "S")]
    subject: Option<String>,
    /// A header; may repeat
    #[arg(long, short = 'H', value_name = "K=V", value_parser = header)]
    header: Vec<(String, String)>,
    #[command(flatten)]
    attributes: Attributes,
    /// Name this run, so that running it again stores nothing new; other input is refused
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Draw a new data key for every message
    #[arg(long)]
    key_per_message: bool,
}

impl Pub {
    pub async fn run(self, home: &Path) -> Result<()> {
        let Some(topic) = self.topic.as_ref().filter(|_| !self.sealed) else {
            return signals::or_exit(self.upload(home)).await;
        };
        if self.readings.is_given() {
            let client = self.reach.client(home)?;
            return signals::or_exit(self.readings.send(&client, topic, self.content.options())).await;
        }
        let labels = self.content.labels()?;
        let sources = self.content.sources()?;
        let client = self.reach.client(home)?;
        let publisher = signals::or_exit(client.publisher(topic, self.content.options())).await?;
        let earlier = publisher.acknowledged();
        if let Err(cause) = self.content.send_all(&publisher, sources, &labels).await {
            say_partly_stored(earlier, publisher.acknowledged());
            return Err(cause);
        }
        if earlier > 0 {
            say(format_args!(
                "skipping {} that an earlier run stored under this `--id`",
                count(earlier, "message")
            ));
        }
        if io::stderr().is_terminal() {
            say(format_args!("{} stored", count(publisher.acknowledged(), "message")));
        }
        Ok(())
    }

    async fn upload(&self, home: &Path) -> Result<()> {
        let mut options =
            UploadOptions::new().allow_old_epoch(self.allow_old_epoch).allow_gaps(self.allow_gaps);
        if let Some(topic) = &self.topic {
            options = options.topic(&**topic);
        }
        let client = self.reach.client(home)?;
        let mut report = ReadReport::default();
        let uploads = async {
            for source in self.content.sources()? {
                let (input, size) = source.open().await?;
                let input = terminal::progress(&source.to_string(), size.or(Some(0))).wrap_async_read(input);
                let done = client.upload(input, options.clone(), |fault| report.fault(&fault)).await;
                let done =
                    done.map_err(|cause| cause.during(format_args!("cannot upload all of {source}")))?;
                say(format_args!(
                    "{source}: {} stored, {} skipped as behind their run",
                    count(done.stored, "message"),
                    done.repeated
                ));
            }
            Ok(())
        };
        let ended = uploads.await;
        report.verdict(ended)
    }
}

impl Seal {
    pub async fn run(mut self, home: &Path) -> Result<()> {
        if io::stdout().is_terminal() {
            return Err(
                error!(Invalid, "a sealed stream is not text").with_hint("send it to a file or a pipe")
            );
        }
        self.content.lines |= self.content.message.is_none() && self.content.file.is_empty();
        let labels = self.content.labels()?;
        let sources = self.content.sources()?;
        let client = self.reach.client(home)?;
        let sealer =
            signals::or_exit(client.sealer(&self.topic, self.content.options(), tokio::io::stdout())).await?;
        self.content.send_all(&sealer, sources, &labels).await
    }
}

impl Content {
    fn options(&self) -> PublishOptions {
        let options = PublishOptions::new().key_per_message(self.key_per_message);
        match &self.id {
            Some(id) => options.id(id),
            None => options,
        }
    }

    async fn send_all(&self, publisher: &Publisher, sources: Vec<Source>, labels: &Labels) -> Result<()> {
        publisher.check(labels)?;
        let sent = async {
            let queued = tokio::select! {
                biased;
                queued = self.send(publisher, sources, labels) => queued,
                failure = publisher.failed() => Err(failure),
            };
            // Whatever came before a signal, or a file that cannot be read, is still published.
            queued.and(publisher.finish().await)
        };
        signals::finishing(sent).await.unwrap_or_else(|| {
            let unconfirmed = count(publisher.unconfirmed(), "message");
            Err(error!(
                Failed,
                "a signal has stopped the command, and what became of the last {unconfirmed} is unknown"
            ))
        })
    }

    fn labels(&self) -> Result<Labels> {
        let mut labels = Labels::new();
        if let Some(subject) = &self.subject {
            labels = labels.subject(subject);
        }
        for (name, value) in self.attributes.pairs() {
            labels = labels.attribute(name, value);
        }
        let mut seen = BTreeSet::new();
        for (key, value) in &self.header {
            if !seen.insert(key) {
                return Err(error!(Invalid, "the header {key:?} is given twice")
                    .with_hint("join its values into one"));
            }
            labels = labels.header(key, value);
        }
        Ok(labels)
    }

    /// Checks every file first, so that a typing error publishes nothing.
    fn sources(&self) -> Result<Vec<Source>> {
        if self.file.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(
                error!(Invalid, "standard input can be read only once").with_hint("give `--file -` once")
            );
        }
        if self.message.is_none() && self.file.is_empty() {
            return Ok(vec![Source::Stdin]);
        }
        self.file.iter().map(|path| Source::check(path)).collect()
    }

    async fn send(&self, publisher: &Publisher, sources: Vec<Source>, labels: &Labels) -> Result<()> {
        if let Some(message) = &self.message {
            publisher.send(message.as_bytes(), labels).await?;
        }
        for source in sources {
            let (input, size) = source.open().await?;
            let hidden = self.lines || size.is_none() && io::stdin().is_terminal();
            let input = terminal::progress(&source.to_string(), if hidden { Some(0) } else { size })
                .wrap_async_read(UntilSignal::new(input));
            let sent = if self.lines {
                Lines::new(input).send(publisher, labels).await
            } else {
                let mut labels = labels.clone();
                if let Some(name) = source.file_name() {
                    labels = labels.file_name(name);
                }
                publisher.send_stream(input, &labels).await.map(drop)
            };
            sent.map_err(|cause| cause.during(format_args!("cannot publish {source}")))?;
        }
        Ok(())
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("write it as KEY=VALUE"),
    }
}

/// What `earlier` runs stored is this input's start only if this run has gone on from it.
fn say_partly_stored(earlier: u64, acknowledged: u64) {
    if acknowledged <= earlier {
        return;
    }
    let first = match acknowledged {
        1 => "message is".into(),
        _ => format!("{acknowledged} messages are"),
    };
    say(format_args!("the first {first} stored; a run with `--id KEY` can be repeated safely"));
}
