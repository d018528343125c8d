//! `veilbus member`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde::Serialize;
use veilbus_envelope::{Name, Result, ledger::Ledger, topic::Topic};

use super::{Route, view::View};
use crate::{
    exchange::{fingerprint, read_cards},
    listing::{Style, names},
    report::say,
};

#[derive(Subcommand)]
pub enum Command {
    /// Add members by their cards; all of them, or none
    Add {
        #[arg(value_name = "CARD", required = true)]
        cards: Vec<PathBuf>,
        /// Stop unless a card has this fingerprint; give one for each card
        #[arg(long, value_name = "F", value_parser = fingerprint)]
        fingerprint: Vec<String>,
        #[command(flatten)]
        route: Route,
    },
    /// List the members and their grants
    List(View),
    /// Remove members, and revoke all their grants
    Remove {
        #[arg(value_name = "NAME", required = true)]
        members: Vec<Name>,
        #[command(flatten)]
        route: Route,
    },
    /// For a lost machine: revoke a member's card, and grant the same to its new one
    Replace {
        name: Name,
        card: PathBuf,
        /// Stop unless the new card has this fingerprint
        #[arg(long, value_name = "F", value_parser = fingerprint)]
        fingerprint: Option<String>,
        #[command(flatten)]
        route: Route,
    },
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Add { cards, fingerprint, route } => {
                let cards = read_cards(&cards, &fingerprint)?;
                let done = format!("added {}", names(cards.iter().map(|card| &card.name)));
                let admin = route.open_roster(home, &[], &cards).await?;
                admin.announce(&say, done, |draft| draft.add_members(&cards)).await.map(drop)
            }
            Self::List(view) => view.list(home, list).await,
            Self::Remove { members, route } => {
                route
                    .announce(home, format!("removed {}", names(&members)), |draft| {
                        draft.remove_members(&members)
                    })
                    .await
            }
            Self::Replace { name, card, fingerprint, route } => {
                let cards = read_cards(&[card], fingerprint.as_slice())?;
                let done = format!("replaced the card of {name}");
                route.announce(home, done, |draft| draft.replace_member(&name, &cards[0])).await
            }
        }
    }
}

#[derive(Serialize)]
struct Member<'a> {
    name: &'a Name,
    fingerprint: String,
    publish: Vec<&'a Name>,
    subscribe: Vec<&'a Name>,
    teams: Vec<&'a Name>,
}

fn list(ledger: &Ledger, style: Style) -> Result<()> {
    let topics = |has: &dyn Fn(&Topic) -> bool| {
        ledger.topics().filter(|topic| has(topic)).map(|topic| &topic.name).collect()
    };
    let members = ledger.roster().members().map(|(name, id)| Member {
        name,
        fingerprint: id.to_string(),
        publish: topics(&|topic| topic.may_publish(id)),
        subscribe: topics(&|topic| topic.readers.contains_key(id)),
        teams: ledger.roster().teams_of(id).collect(),
    });
    style.list(&members.collect::<Vec<_>>(), ["NAME", "PUBLISHES", "SUBSCRIBES", "FINGERPRINT"], |member| {
        [
            member.name.to_string(),
            names(&member.publish),
            names(&member.subscribe),
            member.fingerprint.clone(),
        ]
    })
}
