//! `veilbus authority`: the zone and its brokers.

use std::{
    io::{BufReader, BufWriter, Seek},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use futures_util::stream;
use serde::Serialize;
use veilbus_authority::{Authority, Draft};
use veilbus_broker::Broker;
use veilbus_envelope::{Context, Name, Result, error, ledger::Ledger, zone::Address};
use veilbus_home::{Home, ZONE};
use veilbus_protocol::bundle;

use super::Route;
use crate::{listing::Style, report::say};

#[derive(Subcommand)]
pub enum Command {
    /// Found a zone: make the authority's home, and zone.pub in it
    Init {
        /// The zone's name
        #[arg(long, value_name = "NAME")]
        zone: Name,
        /// Where members will find the broker; may repeat
        #[arg(long, value_name = "ADDR", required = true)]
        broker: Vec<Address>,
    },
    /// Make a broker's home: its credentials, and no topic secret
    NewBroker {
        /// The folder to make
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The broker's name [default: the folder's]
        #[arg(long)]
        name: Option<Name>,
        #[command(flatten)]
        route: Route,
    },
    /// List or change the zone's addresses, or shut out a broker
    #[command(subcommand)]
    Brokers(Brokers),
}

#[derive(Subcommand)]
pub enum Brokers {
    /// List the addresses and the appointed brokers
    List(Style),
    /// Add an address at which the broker answers
    Add {
        #[arg(value_name = "ADDR")]
        address: Address,
        #[command(flatten)]
        route: Route,
    },
    /// Remove an address; or shut out a broker by name, which starts a new epoch on every topic
    Remove {
        #[arg(value_name = "ADDR|NAME")]
        target: String,
        #[command(flatten)]
        route: Route,
    },
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Init { zone, broker } => {
                let id = Authority::init(home, zone.clone(), &broker)?.identity.id();
                say(format_args!("zone {zone}: fingerprint {id}"));
                say(format_args!(
                    "next: make a broker with `veilbus authority new-broker DIR`, and give members {}",
                    home.join(ZONE).display()
                ));
                Ok(())
            }
            Self::NewBroker { folder, name, route } => new_broker(home, &folder, name, route).await,
            Self::Brokers(Brokers::List(style)) => list(Authority::open(Home::open(home)?)?.ledger(), style),
            Self::Brokers(Brokers::Add { address, route }) => {
                route.announce(home, format!("added {address}"), |draft| draft.add_address(&address)).await
            }
            Self::Brokers(Brokers::Remove { target, route }) if target.contains(':') => {
                let address = target.parse()?;
                route
                    .announce(home, format!("removed {address}"), |draft| draft.remove_address(&address))
                    .await
            }
            Self::Brokers(Brokers::Remove { target, route }) => {
                let name = target.parse()?;
                let remove = |draft: &mut Draft| {
                    draft.remove_broker(&name)?;
                    say("members learn of this from the zone's next broker, or at once with `veilbus sync \
                         --zone ZONE.PUB`");
                    Ok(())
                };
                route.announce(home, format!("shut out {name}"), remove).await
            }
        }
    }
}

async fn new_broker(home: &Path, folder: &Path, name: Option<Name>, route: Route) -> Result<()> {
    let mut admin = route.open(home).await?;
    Home::check_free(folder, &[])?;
    let (identity, _) = admin.authority.commit(|draft| {
        let name = name.unwrap_or_else(|| free_name(draft, folder));
        draft.add_broker(name)
    })?;
    let name = identity.name().clone();
    let new_home = Broker::create(folder, identity, &admin.authority.zone_file()?.links())?;

    // The new home starts with all that has been decided so far, so it needs no `sync`.
    const FAILED: &str = "cannot fill the broker's home";
    let scratch = BufWriter::new(tempfile::tempfile_in(folder).context(FAILED)?);
    let mut scratch = admin.authority.export(scratch)?.into_inner().context(FAILED)?;
    scratch.rewind().context(FAILED)?;
    let updates = bundle::Reader::new(BufReader::new(scratch), &admin.authority.ledger().id())?;
    let broker = Broker::open(new_home).await?.ok_or_else(|| error!(Failed, "{FAILED}: it is in use"))?;
    broker.import(stream::iter(updates)).await?;

    // A broker that is running already can learn of the new one now or with any later change.
    drop(admin.push().await);
    say(format_args!("made the home of the broker {name}, with empty logs"));
    say(format_args!("next: copy it to the server, and run `veilbus broker --home {}`", folder.display()));
    Ok(())
}

/// The folder's name, or `broker`, with a number if that is taken.
fn free_name(draft: &Draft, folder: &Path) -> Name {
    let own = folder.file_name().and_then(|name| name.to_str()).filter(|name| name.len() <= 56);
    let stem = own.filter(|name| name.parse::<Name>().is_ok()).unwrap_or("broker");
    let candidates = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    let mut free = candidates.filter(|name| draft.broker(name).is_none()).flat_map(|name| name.parse());
    free.next().expect("the numbers never end")
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Entry<'a> {
    Address { address: &'a Address },
    Broker { name: &'a Name, fingerprint: String },
}

fn list(ledger: &Ledger, style: Style) -> Result<()> {
    let addresses = ledger.zone().addresses.iter().map(|address| Entry::Address { address });
    let brokers =
        ledger.zone().brokers.iter().map(|(id, name)| Entry::Broker { name, fingerprint: id.to_string() });
    style.list(&addresses.chain(brokers).collect::<Vec<_>>(), ["KIND", "NAME", "FINGERPRINT"], |entry| {
        match entry {
            Entry::Address { address } => ["address".into(), address.to_string(), String::new()],
            Entry::Broker { name, fingerprint } => ["broker".into(), name.to_string(), fingerprint.clone()],
        }
    })
}
