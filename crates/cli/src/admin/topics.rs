//! `veilbus topic`.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use clap::{Args, Subcommand, ValueEnum};
use veilbus_authority::{Draft, unknown};
use veilbus_envelope::{
    Context, Name, Result, error,
    ledger::Ledger,
    lock::{Lock, NevSet},
    policy::Schema,
    topic::Settings,
};

use super::{Route, fields};
use crate::{
    listing::Style,
    report::say,
    strength::Strength,
    topics,
    values::{self, Limit},
};

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        topic: Name,
        #[command(flatten)]
        limits: Limits,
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
    /// Change a topic's retention, expiry or hops
    #[command(group(clap::ArgGroup::new("change").args(["retain", "expiry", "hops"]).required(true).multiple(true)))]
    Set {
        topic: Name,
        #[command(flatten)]
        limits: Limits,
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

#[derive(Args)]
pub struct Limits {
    /// Keep messages this long (30d), or this much of them (10GiB), or `unlimited`; give it twice for both
    #[arg(long, value_name = "TIME|SIZE", value_parser = values::retention, value_delimiter = ',')]
    retain: Vec<Limit>,
    /// Publishers stop this long after the authority last confirmed the epoch (7d), or `never`; while a key
    /// server runs, a new topic has 7d unless it is compact
    #[arg(long, value_name = "TIME", value_parser = values::time_limit)]
    expiry: Option<Limit>,
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Create { topic, lock, limits, route } => {
                let lock = lock.build()?;
                let mut admin = route.open_for(home, Some(&topic)).await?;
                let settings = limits.applied_to(admin.authority.default_settings(&lock)?)?;
                admin.authority.commit(|draft| draft.create_topic(&topic, lock, settings))?;
                let expiry = match settings.expiry_s.filter(|_| limits.expiry.is_none()) {
                    Some(seconds) => format!(
                        ", with an expiry of {} that the key server renews",
                        values::show_seconds(seconds)
                    ),
                    None => String::new(),
                };
                admin.conclude(&say, Some(format!("created {topic}{expiry}")), false).await.map(drop)
            }
            Self::List { style, route } => topics::list(home, route, style).await,
            Self::Info { topic, style, route } => topics::info(home, &topic, route, style).await,
            Self::Set { topic, limits, hops, route } => {
                let set = |draft: &mut Draft| {
                    draft.configure(&topic, |settings| limits.applied_to(settings))?;
                    hops.map_or(Ok(()), |hops| draft.raise_hops(&topic, hops))
                };
                route.announce_for(&say, home, Some(&topic), format!("changed {topic}"), set).await
            }
            Self::Rotate { topic, reissue, route } => {
                let rotate = |draft: &mut Draft| draft.rotate(&topic, &reissue);
                route.announce_for(&say, home, Some(&topic), format!("{topic} has a new epoch"), rotate).await
            }
            Self::Delete { topic, yes, route } => delete(home, &topic, yes, route).await,
        }
    }
}

impl LockChoice {
    fn build(&self) -> Result<Lock> {
        match self.lock {
            LockName::Delegated | LockName::Attribute | LockName::Compact if self.fields.is_given() => {
                Err(error!(Invalid, "only an aggregate topic has fields and windows")
                    .with_hint("add `--lock aggregate`"))
            }
            LockName::Delegated | LockName::Compact | LockName::Aggregate if !self.attr.is_empty() => {
                Err(error!(Invalid, "only an attribute topic has attributes")
                    .with_hint("add `--lock attribute`"))
            }
            LockName::Delegated => {
                Lock::delegated(&self.strength.for_topic()?, self.strength.hops(), self.per_publisher_keys)
            }
            LockName::Aggregate if self.per_publisher_keys => Err(error!(
                Invalid,
                "readings are summed under one key, so there are no `--per-publisher-keys`"
            )),
            LockName::Aggregate => {
                let layout = self.fields.layout()?;
                let params = self.strength.for_readings(layout.demand())?;
                if layout.min_publishers == 1 {
                    say("warning: with `--min-publishers 1`, a window's totals may be one member's readings");
                }
                Lock::aggregate(&params, layout)
            }
            _ if self.per_publisher_keys || self.strength.shapes_reencryption() => Err(error!(
                Invalid,
                "a compact or attribute topic does not re-encrypt, so it takes no `--hops`, `--mode`, \
                 `--tau` or `--per-publisher-keys`"
            )
            .with_hint("leave those out, or use `--lock delegated`")),
            LockName::Attribute if self.strength.security.bits() != 128 => {
                Err(error!(Invalid, "the attribute lock has one parameter set, of 128 bits")
                    .with_hint("leave `--security` out"))
            }
            LockName::Attribute if self.attr.is_empty() => {
                Err(error!(Invalid, "an attribute topic needs attributes")
                    .with_hint("add some, such as `--attr urgent --attr dept=a,b,c --attr level=0..7`"))
            }
            LockName::Attribute => {
                let schema = Schema::parse(&self.attr)?;
                say("warning: the attribute lock is experimental, and has no security proof");
                Ok(Lock::Attribute(schema.into()))
            }
            LockName::Compact if self.strength.security.bits() == 128 => Ok(Lock::Compact(NevSet::Prime512)),
            LockName::Compact => Ok(Lock::Compact(NevSet::Prime1024)),
        }
    }
}

impl Limits {
    /// `--retain` replaces both limits of the retention.
    fn applied_to(&self, mut settings: Settings) -> Result<Settings> {
        if !self.retain.is_empty() {
            (settings.retain_s, settings.retain_bytes) = (None, None);
        }
        for limit in &self.retain {
            let repeated = match *limit {
                Limit::Unlimited => self.retain.len() > 1,
                Limit::Seconds(seconds) => settings.retain_s.replace(seconds).is_some(),
                Limit::Bytes(bytes) => settings.retain_bytes.replace(bytes).is_some(),
            };
            if repeated {
                return Err(error!(Invalid, "the values of `--retain` contradict each other")
                    .with_hint("give one time, one size, one of each, or `unlimited`"));
            }
        }
        match self.expiry {
            Some(Limit::Seconds(seconds)) => settings.expiry_s = Some(seconds),
            Some(_) => settings.expiry_s = None,
            None => {}
        }
        Ok(settings)
    }
}

async fn delete(home: &Path, name: &Name, is_confirmed: bool, route: Route) -> Result<()> {
    let life = |ledger: &Ledger| ledger.topic(name).map(|topic| topic.first_epoch);
    let mut asked_about = None;
    if !is_confirmed && io::stdin().is_terminal() {
        // The answer can take any time, so nothing stays open meanwhile.
        asked_about = life(route.clone().open_for(home, Some(name)).await?.authority.ledger());
        asked_about.ok_or_else(|| unknown("topic", name, "topic list"))?;
        confirm_deletion(name)?;
    }
    let delete = |draft: &mut Draft| {
        if asked_about.zip(life(draft.ledger())).is_some_and(|(then, now)| then != now) {
            return Err(error!(
                Failed,
                "{name} has been deleted and made again since, and the new one is kept"
            ));
        }
        draft.delete_topic(name)
    };
    route.announce_for(&say, home, Some(name), format!("deleted {name}"), delete).await
}

fn confirm_deletion(topic: &Name) -> Result<()> {
    say(format_args!("This destroys the secrets and messages of {topic} for good. Type its name to go on:"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    if answer.trim() == &**topic { Ok(()) } else { Err(error!(Failed, "{topic} was not deleted")) }
}
