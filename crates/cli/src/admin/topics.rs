//! `veilbus topic`.

use std::{
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use clap::{Args, Subcommand, ValueEnum};
use veilbus_authority::{Authority, Compression, Lock, Retention, TopicChanges, TopicOptions};
use veilbus_envelope::{AdminRemedy, Context, Name, Result, error};

use super::{Route, announce, fields, strs, topic_views, view::show, wording};
use crate::{
    listing::Style,
    report::say,
    strength::Strength,
    values::{self, Limit},
};

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        topic: Name,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        route: Route,
        #[command(flatten)]
        lock: Box<LockChoice>,
    },
    /// List the zone's topics, or those on which you have a grant
    List {
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        route: Route,
    },
    /// Show a topic's lock, epoch, log and grants
    Info {
        topic: Name,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        route: Route,
    },
    /// Change a topic's retention, expiry, hops or compression
    #[command(group(clap::ArgGroup::new("change").args(["retain", "expiry", "hops", "compress"]).required(true).multiple(true)))]
    Set {
        topic: Name,
        #[command(flatten)]
        settings: Settings,
        /// Raise the re-encryptions that a key can pass through, the final delivery included; starts an epoch
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        hops: Option<u32>,
        #[command(flatten)]
        route: Route,
    },
    /// Start a new epoch, with new keys
    Rotate {
        topic: Name,
        /// Also give these readers new keys for their whole history, which clears their strikes
        #[arg(long, value_name = "MEMBER", value_delimiter = ',')]
        reissue: Vec<Name>,
        #[command(flatten)]
        route: Route,
    },
    /// Destroy a topic's secrets and messages, for good
    Delete {
        topic: Name,
        /// Do not ask, even on a terminal
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        route: Route,
    },
}

#[derive(Args)]
pub struct LockChoice {
    /// How data keys reach readers
    #[arg(long, default_value = "delegated", ignore_case = true)]
    lock: LockName,
    #[command(flatten)]
    strength: Strength,
    /// Give each publisher its own key, so that `grant --publishers` can approve each pair
    #[arg(long)]
    per_publisher_keys: bool,
    /// With `--lock attribute`: a flag (urgent), an enumeration (dept=a,b,c) or a range (level=0..7); may
    /// repeat, up to 64 bits in all
    #[arg(long, value_name = "NAME[=VALUES]")]
    attr: Vec<String>,
    #[command(flatten)]
    fields: fields::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum LockName {
    /// The broker re-encrypts for each reader, who never holds a topic secret
    Delegated,
    /// Experimental: each reader opens only the messages whose attributes meet its policy
    Attribute,
    /// For small devices and thin links: readers are given each epoch's NEV key
    Compact,
    /// The broker sums readings, and readers get each window's totals
    Aggregate,
}

#[derive(Clone, Copy, ValueEnum)]
enum CompressionName {
    /// Compress each batch, and each piece of a file, with Zstandard
    Zstd,
    /// Seal messages as they are; the default
    None,
}

// The options that `topic create` and `topic set` share. A doc comment would replace their help.
#[derive(Args)]
pub struct Settings {
    /// Keep messages this long (30d), or this much of them (10GiB), or `unlimited`; give it twice for both
    #[arg(long, value_name = "TIME|SIZE", value_parser = values::retention, value_delimiter = ',')]
    retain: Vec<Limit>,
    /// Publishers stop this long after the authority last confirmed the epoch (7d), or `never`; while a key
    /// server runs, a new topic has 7d unless it is compact
    #[arg(long, value_name = "TIME", value_parser = values::time_limit)]
    expiry: Option<Limit>,
    /// Have publishers compress before they seal; the broker sees the sizes, which can give away content, and
    /// a change starts an epoch
    #[arg(long, value_name = "HOW", ignore_case = true)]
    compress: Option<CompressionName>,
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Create { topic, lock, settings, route } => {
                let options = lock.options(&settings)?;
                announce(route.open(home)?.create_topic(&topic, options).await?)
            }
            Self::List { style, route } => {
                show(route.viewer(home)?.topics().await?, |topics| topic_views::print_list(&topics, style))
            }
            Self::Info { topic, style, route } => show(route.viewer(home)?.topic(&topic).await?, |details| {
                topic_views::print_details(&details, style)
            }),
            Self::Set { topic, settings, hops, route } => {
                announce(route.open(home)?.change_topic(&topic, settings.changes(hops)?).await?)
            }
            Self::Rotate { topic, reissue, route } => {
                announce(route.open(home)?.reissue(&topic, &strs(&reissue)).await?)
            }
            Self::Delete { topic, yes, route } => delete(&route.open(home)?, &topic, yes).await,
        }
    }
}

impl LockChoice {
    /// The options of `topic create`.
    pub fn options(&self, settings: &Settings) -> Result<TopicOptions> {
        let mut options =
            self.strength.options().lock(self.lock()?).per_publisher_keys(self.per_publisher_keys);
        if let Some(retention) = settings.retention()? {
            options = options.retention(retention);
        }
        if let Some(expiry) = settings.expiry {
            options = options.expiry(time(expiry));
        }
        if let Some(name) = settings.compress {
            options = options.compress(name.into());
        }
        Ok(options)
    }

    /// Refuses the options that belong to another lock, and a `--mode` that no topic takes.
    fn lock(&self) -> Result<Lock> {
        match self.lock {
            LockName::Delegated | LockName::Attribute | LockName::Compact if self.fields.is_given() => {
                Err(error!(Invalid, "only an aggregate topic has fields and windows")
                    .with_hint("add `--lock aggregate`"))
            }
            LockName::Delegated | LockName::Compact | LockName::Aggregate if !self.attr.is_empty() => {
                Err(error!(Invalid, "only an attribute topic has attributes")
                    .with_hint("add `--lock attribute`"))
            }
            LockName::Delegated => self.strength.check_floods().map(|()| Lock::Delegated),
            LockName::Aggregate if !self.strength.floods() => Err(error!(
                Invalid,
                "an aggregate topic always floods, or its noise would show single readings"
            )
            .with_hint("leave `--mode` out")),
            LockName::Aggregate => Ok(Lock::Aggregate(self.fields.aggregate()?)),
            LockName::Attribute | LockName::Compact if self.strength.has_mode() => {
                Err(error!(Invalid, "{}", wording::NO_REENCRYPTION)
                    .with_remedy(AdminRemedy::OmitReencryption.into()))
            }
            LockName::Attribute => Ok(Lock::Attribute(self.attr.clone())),
            LockName::Compact => Ok(Lock::Compact),
        }
    }
}

impl Settings {
    /// The changes of `topic set`.
    pub fn changes(&self, hops: Option<u32>) -> Result<TopicChanges> {
        let mut changes = TopicChanges::new();
        if let Some(retention) = self.retention()? {
            changes = changes.retention(retention);
        }
        if let Some(expiry) = self.expiry {
            changes = changes.expiry(time(expiry));
        }
        if let Some(name) = self.compress {
            changes = changes.compress(name.into());
        }
        if let Some(hops) = hops {
            changes = changes.hops(hops);
        }
        Ok(changes)
    }

    /// The retention that `--retain` gives, if it is given.
    fn retention(&self) -> Result<Option<Retention>> {
        if self.retain.is_empty() {
            return Ok(None);
        }
        let mut retention = Retention::default();
        for limit in &self.retain {
            let repeated = match *limit {
                Limit::Unlimited => self.retain.len() > 1,
                Limit::Seconds(seconds) => retention.time.replace(Duration::from_secs(seconds)).is_some(),
                Limit::Bytes(bytes) => retention.bytes.replace(bytes).is_some(),
            };
            if repeated {
                return Err(error!(Invalid, "the values of `--retain` contradict each other")
                    .with_hint("give one time, one size, one of each, or `unlimited`"));
            }
        }
        Ok(Some(retention))
    }
}

impl From<CompressionName> for Compression {
    fn from(name: CompressionName) -> Self {
        match name {
            CompressionName::Zstd => Self::Zstd,
            CompressionName::None => Self::None,
        }
    }
}

/// The length of a time limit, or `None` if it is lifted.
pub fn time(limit: Limit) -> Option<Duration> {
    match limit {
        Limit::Seconds(seconds) => Some(Duration::from_secs(seconds)),
        Limit::Unlimited | Limit::Bytes(_) => None,
    }
}

async fn delete(authority: &Authority, name: &Name, is_confirmed: bool) -> Result<()> {
    if is_confirmed || !io::stdin().is_terminal() {
        return announce(authority.delete_topic(name).await?);
    }
    let first_epoch = authority.first_epoch(name).await?;
    confirm_deletion(name)?;
    announce(authority.delete_topic_if(name, first_epoch).await?)
}

fn confirm_deletion(topic: &Name) -> Result<()> {
    say(format_args!("This destroys the secrets and messages of {topic} for good. Type its name to go on:"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    if answer.trim() == &**topic { Ok(()) } else { Err(error!(Failed, "{topic} was not deleted")) }
}
