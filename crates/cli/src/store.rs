//! `veilbus store`, and the options that say how to reach NATS.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use veilbus_broker::{Broker, Location, Nats, Summary};
use veilbus_envelope::{Result, error, identity::Role};
use veilbus_home::{Home, IDENTITY};

use crate::report::{count, say};

const NEXT_AFTER_RESTORE: &str =
    "next: start the broker, and run `veilbus sync` in the authority's home; until then it takes no messages";

#[derive(Subcommand)]
pub enum Command {
    /// Copy a zone's logs, statements, keys and groups, as they stand at one moment
    ///
    /// Each side is a broker's home, a backup file, or a nats:// or tls:// URL. The source may be in use. A
    /// target that holds messages is never overwritten. Unless one side is a home, `--home` names the broker
    /// whose zone is meant. Unless the copy moves a stopped zone into NATS or back, it is a restore, and
    /// takes no messages until `veilbus sync` has run in the authority's home.
    Copy {
        #[arg(value_name = "FROM")]
        from: PathBuf,
        #[arg(value_name = "TO")]
        to: PathBuf,
        #[command(flatten)]
        access: NatsAccess,
    },
    /// Tell a stopped broker that its home was put back from a plain copy of the folder
    ///
    /// The broker then takes no messages until `veilbus sync` in the authority's home has signed a new
    /// generation of each log, so that no sequence number is used twice.
    MarkRestored,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "NATS")]
pub struct NatsAccess {
    /// How many servers keep the zone [default: as before; at first 3, or 1 on a lone server]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
    /// A .creds file, or a file with an NKey's seed; a password or token goes in the URL
    #[arg(long, value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// Require TLS, and trust this authority's certificate in place of the system's
    #[arg(long, value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
    /// Reach NATS beyond loopback without TLS, so that the network sees re-encryption keys
    #[arg(long)]
    allow_plaintext: bool,
}

/// Returns a URL of NATS with its scheme in lower case, and `None` for text that is no URL.
fn url(text: &str) -> Result<Option<String>> {
    let Some((scheme, rest)) = text.trim().split_once("://") else { return Ok(None) };
    match scheme.to_ascii_lowercase().as_str() {
        scheme @ ("nats" | "tls") => Ok(Some(format!("{scheme}://{rest}"))),
        _ => Err(not_nats()),
    }
}

/// A URL may hold a password, so it is not repeated.
fn not_nats() -> veilbus_envelope::Error {
    error!(Invalid, "a store's URL starts with nats:// or tls://").with_hint("write nats://HOST:PORT")
}

impl NatsAccess {
    pub fn to(&self, servers: &str) -> Result<Nats> {
        Ok(Nats {
            servers: url(servers)?.ok_or_else(not_nats)?,
            credentials: self.nats_creds.clone(),
            ca: self.nats_ca.clone(),
            certificate: self.nats_cert.clone().zip(self.nats_key.clone()),
            replicas: self.replicas.map(usize::from),
            monitors: Vec::new(),
            allows_plaintext: self.allow_plaintext,
        })
    }

    fn locate(&self, place: PathBuf) -> Result<Location> {
        Ok(match url(&place.to_string_lossy())? {
            Some(servers) => Location::Nats(self.to(&servers)?),
            None if place.join(IDENTITY).exists() => {
                Location::Home(Home::open(&place)?.require(Role::Broker)?)
            }
            None if place.is_dir() => {
                return Err(error!(Invalid, "{} is a folder, and no broker's home", place.display())
                    .with_hint(format!("name a file, such as {}", place.join("zone.backup").display())));
            }
            None => Location::File(place),
        })
    }
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Copy { from, to, access } => Self::copy(home, from, to, &access).await,
            Self::MarkRestored => Self::mark_restored(home).await,
        }
    }

    async fn mark_restored(home: &Path) -> Result<()> {
        let broker = Broker::open(Home::open(home)?, None).await?.ok_or_else(|| {
            error!(Failed, "a broker is running in {}", home.display()).with_hint("stop it first")
        })?;
        if broker.is_relay() {
            say("a relay needs no mark: it copies again what it lacks");
            return Ok(());
        }
        broker.mark_restored().await?;
        say(NEXT_AFTER_RESTORE);
        Ok(())
    }

    async fn copy(home: &Path, from: PathBuf, to: PathBuf, access: &NatsAccess) -> Result<()> {
        let from = access.locate(from)?;
        let to = access.locate(to)?;
        let home = match (&from, &to) {
            (_, Location::Home(home)) | (Location::Home(home), _) => home.clone(),
            _ => Home::open(home)?.require(Role::Broker)?,
        };
        let Summary { topics, messages, keys_lost, is_tail_lost, is_restored } =
            veilbus_broker::copy_store(&home, &from, &to).await?;
        say(format_args!("copied {} in {}", count(messages, "message"), count(topics, "topic")));
        if is_tail_lost {
            say(
                "warning: the source's write-ahead segment is damaged or lost, so its newest messages may be missing",
            );
        }
        if is_restored && !matches!(to, Location::File(_)) {
            say(NEXT_AFTER_RESTORE);
        }
        if keys_lost > 0 {
            say(format_args!(
                "warning: the source lacked {}; once a broker serves the copy, run `veilbus sync` in the \
                 authority's home",
                count(keys_lost, "key")
            ));
        }
        Ok(())
    }
}
