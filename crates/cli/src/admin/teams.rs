//! `veilbus team`.

use std::path::Path;

use clap::Subcommand;
use serde::Serialize;
use veilbus_envelope::{Name, Result, grant::Rights, ledger::Ledger};

use super::{Route, view::View};
use crate::{
    listing::{Style, names},
    report::say,
};

#[derive(Subcommand)]
pub enum Command {
    /// Put members in a team, which is made if it is new; they get all that @TEAM has been granted
    #[command(visible_alias = "create")]
    Add {
        #[arg(value_parser = team)]
        team: Name,
        #[arg(value_name = "MEMBER", value_delimiter = ',')]
        members: Vec<Name>,
        #[command(flatten)]
        route: Route,
    },
    /// Take members out of a team, and revoke what they had only through it
    Remove {
        #[arg(value_parser = team)]
        team: Name,
        #[arg(value_name = "MEMBER", required = true, value_delimiter = ',')]
        members: Vec<Name>,
        #[command(flatten)]
        route: Route,
    },
    /// List the teams, with their members and grants
    List(View),
    /// Revoke a team's grants, and forget it
    Delete {
        #[arg(value_parser = team)]
        team: Name,
        #[command(flatten)]
        route: Route,
    },
}

/// A team's name, with or without its `@`.
pub fn team(text: &str) -> Result<Name> {
    text.strip_prefix('@').unwrap_or(text).parse()
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::Add { team, members, route } => {
                let done = match &members[..] {
                    [] => format!("made @{team}"),
                    members => format!("added {} to @{team}", names(members)),
                };
                route.announce(home, done, |draft| draft.add_to_team(&team, &members)).await
            }
            Self::Remove { team, members, route } => {
                let done = format!("removed {} from @{team}", names(&members));
                let admin = route.open(home).await?;
                let pushed =
                    admin.announce(&say, done, |draft| draft.remove_from_team(&team, &members)).await?;
                members.iter().for_each(|member| note_kept(&pushed.ledger, member));
                Ok(())
            }
            Self::List(view) => view.list(home, list).await,
            Self::Delete { team, route } => {
                route.announce(home, format!("deleted @{team}"), |draft| draft.delete_team(&team)).await
            }
        }
    }
}

fn note_kept(ledger: &Ledger, member: &Name) {
    let id = ledger.roster().id_of(member).unwrap_or_default();
    let kept: Vec<_> = ledger.topics().filter(|topic| topic.admits(&id)).map(|topic| &topic.name).collect();
    if !kept.is_empty() {
        say(format_args!("{member} has other grants, and keeps rights on {}", names(kept)));
    }
}

#[derive(Serialize)]
struct Team<'a> {
    name: &'a Name,
    members: Vec<&'a Name>,
    publish: Vec<&'a Name>,
    subscribe: Vec<&'a Name>,
}

fn list(ledger: &Ledger, style: Style) -> Result<()> {
    let roster = ledger.roster();
    let topics = |team: &Name, rights: Rights| {
        let granted = ledger.topics().filter(|topic| {
            topic.team_grants.iter().any(|given| given.team == *team && given.grant.rights.and(rights).any())
        });
        granted.map(|topic| &topic.name).collect()
    };
    let teams = roster.teams.iter().map(|(name, ids)| Team {
        name,
        members: roster.members().filter(|(_, id)| ids.contains(id)).map(|(name, _)| name).collect(),
        publish: topics(name, Rights::PUBLISH),
        subscribe: topics(name, Rights::SUBSCRIBE),
    });
    style.list(&teams.collect::<Vec<_>>(), ["TEAM", "PUBLISHES", "SUBSCRIBES", "MEMBERS"], |team| {
        [format!("@{}", team.name), names(&team.publish), names(&team.subscribe), names(&team.members)]
    })
}
