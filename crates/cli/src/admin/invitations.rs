//! `veilbus invite`.

use std::{path::Path, time::Duration};

use clap::{Args, Subcommand};
use serde::Serialize;
use veilbus_authority::parse_rights;
use veilbus_envelope::{
    Name, Result, error,
    grant::Grant,
    invitation::{Invitation, Promise},
    ledger::Ledger,
};
use veilbus_home::now;

use super::{Route, grants::History, teams, view::View};
use crate::{
    exchange::{fingerprint, short},
    listing::{Style, names},
    report::{count, print, say},
    values::{self, show_date},
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Invite {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many members the token lets in
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// How long the token holds
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = values::duration)]
    expires: Duration,
    /// What each of them may do, such as vitals:publish, alerts:publish,subscribe, on an attribute topic
    /// 'records:subscribe:dept=cardiology', or on an aggregate one load:subscribe:packets,drops; may repeat
    #[arg(long, value_name = "TOPIC:RIGHTS[:POLICY]", value_parser = grant)]
    grant: Vec<(Name, Grant)>,
    /// Whether `--grant` lets them read what was published before they came
    #[arg(long, default_value = "all", ignore_case = true)]
    history: History,
    /// A team that each of them joins, which is made if it is new; may repeat
    #[arg(long, value_name = "TEAM", value_parser = teams::team, value_delimiter = ',')]
    team: Vec<Name>,
    #[command(flatten)]
    route: Route,
}

#[derive(Subcommand)]
enum Command {
    /// List the invitations, and how far each is used
    List(View),
    /// Let nobody else in with a token; those who came stay
    #[command(visible_alias = "revoke")]
    Withdraw {
        /// As `veilbus invite list` shows it
        #[arg(value_parser = fingerprint)]
        id: String,
        #[command(flatten)]
        route: Route,
    },
}

fn grant(text: &str) -> Result<(Name, Grant)> {
    let mut parts = text.splitn(3, ':').map(str::trim);
    let (Some(topic), Some(rights)) = (parts.next(), parts.next()) else {
        return Err(error!(Invalid, "write TOPIC:RIGHTS, as in vitals:publish or vitals:publish,subscribe"));
    };
    let grant =
        Grant { rights: parse_rights(rights)?, policy: parts.next().map(Into::into), ..Grant::default() };
    if grant.policy.is_some() && !grant.rights.subscribe {
        return Err(error!(Invalid, "a policy goes with `subscribe`"));
    }
    Ok((topic.parse()?, grant))
}

impl Invite {
    pub async fn run(self, home: &Path) -> Result<()> {
        let Self { command, uses, expires, mut grant, history, team, route } = self;
        match command {
            Some(Command::List(view)) => return view.list(home, list).await,
            Some(Command::Withdraw { id, route }) => {
                let admin = route.open_roster(home, &[], &[]).await?;
                return admin
                    .announce(&say, format!("withdrew {id}"), |draft| draft.withdraw(&id))
                    .await
                    .map(drop);
            }
            None if expires < Duration::from_secs(1) => {
                return Err(error!(Invalid, "`--expires` is one second at least"));
            }
            None => grant.iter_mut().for_each(|(_, grant)| grant.history = history.into()),
        }
        if matches!(history, History::None) && !team.is_empty() {
            say("warning: `--history none` applies to `--grant`, and not to what a team is granted");
        }
        let topics = Vec::from_iter(grant.iter().map(|(topic, _)| topic.clone()));
        // A team may have grants on any topic.
        let mut admin = if team.is_empty() {
            route.open_roster(home, &topics, &[]).await?
        } else {
            route.open(home).await?
        };
        let expires_s = (now() + expires).as_secs();
        let (token, _) = admin.authority.commit(|draft| {
            team.iter().try_for_each(|team| draft.add_to_team(team, &[]))?;
            draft.invite(uses.into(), expires_s, grant, team)
        })?;
        // The token is stored nowhere, so it is shown even if the broker is away.
        print(token.to_text().as_str())?;
        admin.put_in_force().await?;
        let (id, until) = (short(&token.key().id()), show_date(expires_s));
        say(format_args!(
            "the token of invitation {id} lets in {} until {until}; keep it secret",
            count(uses.into(), "member")
        ));
        say("next: each runs `veilbus join ZONE.PUB --name NAME --invite TOKEN`, and is let in by `veilbus \
             authority serve` or the next `veilbus sync` here");
        Ok(())
    }
}

/// `vitals:publish`, and `@team`.
pub fn promises(terms: &Invitation) -> Vec<String> {
    let grants = terms.grants.iter().map(|Promise { topic, grant, .. }| {
        format!(
            "{topic}:{}{}",
            grant.rights,
            grant.policy.as_ref().map(|it| format!(":{it}")).unwrap_or_default()
        )
    });
    grants.chain(terms.teams.iter().map(|team| format!("@{team}"))).collect()
}

#[derive(Serialize)]
struct Row {
    id: String,
    state: &'static str,
    uses: u64,
    used: u64,
    expires: String,
    grants: Vec<String>,
}

fn list(ledger: &Ledger, style: Style) -> Result<()> {
    let rows = ledger.roster().invitations.iter().map(|(id, invited)| Row {
        id: short(id),
        state: invited.strict_closure(now().as_secs()).unwrap_or("open"),
        uses: invited.terms.uses,
        used: invited.used,
        expires: show_date(invited.terms.expires_s),
        grants: promises(&invited.terms),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| a.expires.cmp(&b.expires));
    style.list(&rows, ["ID", "STATE", "USED", "EXPIRES", "GRANTS"], |row| {
        let used = format!("{} of {}", row.used, row.uses);
        [row.id.clone(), row.state.into(), used, row.expires.clone(), names(&row.grants)]
    })
}
