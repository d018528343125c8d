//! `veilbus link`: carrying a topic from one zone to another.

use std::{
    path::{Path, PathBuf},
    slice,
};

use clap::Subcommand;
use veilbus_authority::{LinkFile, LinkInfo, LinkOffer};
use veilbus_envelope::{Name, Result, error};

use super::{Route, announce, grants::History, topic_views::link_state, view::show};
use crate::{
    exchange::{confirm, fingerprint, read_zone},
    listing::Style,
    report::say,
};

#[derive(Subcommand)]
pub enum Command {
    /// In the zone that wants a topic: write an offer to the zone that has it
    Offer {
        topic: Name,
        /// The other zone's public file
        #[arg(long, value_name = "ZONE.PUB")]
        from: PathBuf,
        /// Where to write the offer, which holds no secret
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Stop unless the other zone has this fingerprint
        #[arg(long, value_name = "F", value_parser = fingerprint)]
        fingerprint: Option<String>,
        #[command(flatten)]
        route: Route,
    },
    /// In the zone that has the topic: let the zone that made an offer read it, and write the link file
    Accept {
        offer: PathBuf,
        /// Where to write the link file, which holds no secret
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Stop unless the zone that offers has this fingerprint
        #[arg(long, value_name = "F", value_parser = fingerprint)]
        fingerprint: Option<String>,
        /// Stop unless the offer is for this topic
        #[arg(long)]
        topic: Option<Name>,
        /// Whether that zone gets what was published before
        #[arg(long, default_value = "all", ignore_case = true)]
        history: History,
        #[command(flatten)]
        route: Route,
    },
    /// In the zone that made the offer: take the link file in, and with it the topic
    Import {
        file: PathBuf,
        /// Stop unless the zone where the topic is published has this fingerprint
        #[arg(long, value_name = "F", value_parser = fingerprint)]
        fingerprint: Option<String>,
        /// Stop unless the file is for this topic
        #[arg(long)]
        topic: Option<Name>,
        #[command(flatten)]
        route: Route,
    },
    /// List the links from and to this zone, and how they are faring
    List {
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        route: Route,
    },
    /// Remove a link at either end, which cuts off every zone beyond it too
    Remove {
        topic: Name,
        /// The zone at the other end; may be left out if the topic has one link
        zone: Option<Name>,
        #[command(flatten)]
        route: Route,
    },
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Offer { topic, from, out, fingerprint, route } => {
                let (_, text, upstream) = read_zone(&from, fingerprint.as_ref())?;
                let authority = route.open(home)?;
                authority.offer_link(&topic, &text, &out).await?;
                say(format_args!("wrote {}", out.display()));
                let zone = upstream.zone().name();
                say(format_args!("next: send it to the authority of {zone}, who runs `veilbus link accept`"));
                say(format_args!(
                    "tell them this zone's fingerprint by another way: {}",
                    authority.fingerprint()
                ));
                Ok(())
            }
            Self::Accept { offer, out, fingerprint, topic, history, route } => {
                let offer = LinkOffer::read(offer)?;
                let expected = fingerprint.as_ref().map(slice::from_ref);
                confirm(&format!("zone {}", offer.zone()), &offer.fingerprint(), expected)?;
                check_topic("offer", offer.topic(), topic)?;
                let outcome = route.open(home)?.accept_link(&offer, history.into(), &out).await?;
                say(format_args!("wrote {}", out.display()));
                announce(outcome)
            }
            Self::Import { file, fingerprint, topic, route } => {
                let file = LinkFile::read(file)?;
                check_topic("link file", file.topic(), topic)?;
                let expected = fingerprint.as_ref().map(slice::from_ref);
                confirm(
                    &format!("publishers' zone {}", file.origin()),
                    &file.origin_fingerprint(),
                    expected,
                )?;
                let mut lines = route.open(home)?.import_link(&file).await?.in_force()?.summary();
                // The next step comes before whatever the link still waits for.
                let next = format!(
                    "next: let members read it with `veilbus grant {} MEMBER --subscribe`",
                    file.topic()
                );
                lines.insert(1, next);
                for line in lines {
                    say(line);
                }
                Ok(())
            }
            Self::List { style, route } => {
                show(route.viewer(home)?.links().await?, |links| list(&links, style))
            }
            Self::Remove { topic, zone, route } => {
                announce(route.open(home)?.remove_link(&topic, zone.as_deref()).await?)
            }
        }
    }
}

fn check_topic(noun: &str, found: &str, expected: Option<Name>) -> Result<()> {
    match expected {
        Some(expected) if *expected != *found => {
            Err(error!(Invalid, "the {noun} is for the topic {found}, not {expected}"))
        }
        _ => Ok(()),
    }
}

fn list(links: &[LinkInfo], style: Style) -> Result<()> {
    style.list(links, ["TOPIC", "DIRECTION", "ZONE", "PATH", "STATE", "WHO MUST ACT"], |link| {
        [
            link.topic.to_string(),
            link.direction.to_string(),
            link.zone.to_string(),
            link.path.join(" > "),
            link_state(link),
            link.actor.clone().unwrap_or_default(),
        ]
    })
}
