//! `veilbus request`, and `veilbus requests` with which the authority answers.

use std::{path::Path, time::SystemTime};

use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;
use veilbus_authority::{Authority, Grantee, Lookout, Waiting};
use veilbus_client::{Client, Decision, RequestOptions};
use veilbus_envelope::{
    Name, Result, error,
    grant::{Grant, Rights},
    identity::Role,
};
use veilbus_home::Home;

use crate::{
    Reach,
    admin::{
        Route, Tell,
        grants::{History, scope},
        view::qualify,
    },
    exchange::{ID_DIGITS, short},
    listing::{Style, names},
    report::say,
    values::show_date,
};

#[derive(Args)]
#[command(group(ArgGroup::new("rights").args(["publish", "subscribe"]).multiple(true)))]
pub struct Request {
    topic: Name,
    /// Ask to publish
    #[arg(long)]
    publish: bool,
    /// Ask to subscribe, as is done unless `--publish` is given
    #[arg(long)]
    subscribe: bool,
    /// On an attribute topic: the messages that you want
    #[arg(long, value_name = "CONDITION")]
    policy: Option<String>,
    /// A few words for whoever decides; the broker sees them
    #[arg(long, value_name = "TEXT", visible_alias = "reason")]
    note: Option<String>,
    /// Wait for the answer, however long it takes; a refusal is status 3
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    reach: Reach,
}

impl Request {
    pub async fn run(self, home: &Path) -> Result<()> {
        let Self { topic, publish, subscribe, policy, note, wait, reach } = self;
        Home::open(home)?.require(Role::Member)?;
        let rights = Rights { publish, subscribe: subscribe || !publish };
        let mut options = RequestOptions::new().publish(publish).subscribe(rights.subscribe).wait(wait);
        options = options.note(note.unwrap_or_default());
        if let Some(policy) = policy {
            options = options.policy(policy);
        }
        match reach.client(home)?.request(&topic, options).await? {
            Decision::Approved => say(format_args!("approved: you have {rights} on {topic}")),
            Decision::Refused(reason) if reason.is_empty() => {
                return Err(error!(Denied, "the request was denied"));
            }
            Decision::Refused(reason) => return Err(error!(Denied, "the request was denied: {reason}")),
            _ => say("the request is pending; `veilbus requests list` shows what becomes of it"),
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// List the requests that wait for the authority, or a member's own
    List {
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        route: Route,
    },
    /// Grant what was asked for
    Approve {
        #[command(flatten)]
        choice: Choice,
        /// Whether they may read what was published before
        #[arg(long, default_value = "all", ignore_case = true)]
        history: History,
        /// On an attribute topic: grant this in place of the policy that was asked for
        #[arg(long, value_name = "CONDITION")]
        policy: Option<String>,
        /// On an aggregate topic: grant these fields alone
        #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "policy")]
        fields: Vec<String>,
    },
    /// Refuse requests
    Deny {
        #[command(flatten)]
        choice: Choice,
        /// What to tell those who asked
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(Args)]
pub struct Choice {
    /// A request's id, or the name of a member who has one request
    #[arg(value_name = "ID|MEMBER", required_unless_present = "all", value_delimiter = ',')]
    requests: Vec<String>,
    /// Every request that waits
    #[arg(long, conflicts_with = "requests")]
    all: bool,
    /// Only requests for this topic
    #[arg(long)]
    topic: Option<Name>,
    #[command(flatten)]
    route: Route,
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        self.carry_out(home, &say).await
    }

    pub async fn carry_out(self, home: &Path, tell: Tell<'_>) -> Result<()> {
        let (choice, decision) = match self {
            Self::List { style, route } => return list(home, route, style).await,
            Self::Approve { choice, history, policy, fields } => {
                (choice, Ok((history.into(), policy, fields)))
            }
            Self::Deny { choice, reason } => (choice, Err(reason.unwrap_or_default())),
        };
        let mut admin = choice.route.clone().open(home).await?;
        let connection = admin.connection()?;
        let chosen = choice.pick(admin.authority.requests(&connection).await?)?;
        if let Ok((history, policy, fields)) = &decision {
            let mut grants: Vec<(&Name, Grant, Vec<Grantee>)> = Vec::new();
            for Waiting { member, request, .. } in &chosen {
                let (topic, policy) = (&request.topic, policy.clone().or(request.policy.clone()));
                let policy = match request.rights.subscribe {
                    true => {
                        scope(admin.authority.ledger(), topic, policy.filter(|_| fields.is_empty()), fields)?
                    }
                    false => None,
                };
                let grant = Grant { rights: request.rights, history: *history, policy, ..Grant::default() };
                match grants.iter_mut().find(|known| (known.0, &known.1) == (topic, &grant)) {
                    Some((.., members)) => members.push(Grantee::Member(member.clone())),
                    None => grants.push((topic, grant, vec![Grantee::Member(member.clone())])),
                }
            }
            admin.authority.commit(|draft| {
                grants.iter().try_for_each(|(topic, grant, to)| draft.grant(topic, to, grant))
            })?;
            admin.put_in_force().await?;
            for (topic, Grant { rights, policy, .. }, members) in &grants {
                let what = if fields.is_empty() { "what meets " } else { "" };
                let scope = policy.as_ref().map(|policy| format!(", reading {what}`{policy}`"));
                tell(format!("granted {} {rights} on {topic}{}", names(members), scope.unwrap_or_default()));
            }
            admin.tell_pending(tell);
        }
        let (ids, is_denial) = (chosen.iter().map(|it| it.id.0.to_vec().into()).collect(), decision.is_err());
        Authority::answer(&connection, ids, decision.err()).await?;
        for Waiting { member, request, .. } in chosen.iter().filter(|_| is_denial) {
            tell(format!("denied {member} {} on {}", request.rights, request.topic));
        }
        Ok(())
    }
}

impl Choice {
    pub fn one(id: String, route: Route) -> Self {
        Self { requests: vec![id], all: false, topic: None, route }
    }

    fn pick(&self, mut waiting: Vec<Waiting>) -> Result<Vec<Waiting>> {
        waiting.retain(|it| self.topic.as_ref().is_none_or(|topic| it.request.topic == *topic));
        let mut ids = Vec::new();
        for word in &self.requests {
            let digits = word.to_ascii_lowercase();
            let has_id =
                |it: &Waiting| digits.len() >= ID_DIGITS / 2 && it.id.to_string().starts_with(&digits);
            // A member could name itself after another's request, to be approved in its place.
            let is_whole_id = hex::decode_to_slice(word, &mut [0; 32]).is_ok();
            let is_meant = |it: &&Waiting| has_id(it) || !is_whole_id && *it.member == **word;
            match waiting.iter().filter(is_meant).collect::<Vec<_>>()[..] {
                [only] => ids.push(only.id),
                [] => {
                    return Err(error!(Invalid, "no request that waits has the id or the sender {word}")
                        .with_hint("`veilbus requests list` shows those that do"));
                }
                ref several => {
                    return Err(error!(
                        Invalid,
                        "{word} could mean the requests {}",
                        names(several.iter().map(|it| short(&it.id)))
                    )
                    .with_hint("name them by their ids; `veilbus requests list` shows what each asks for"));
                }
            }
        }
        waiting.retain(|it| self.all || ids.contains(&it.id));
        if waiting.is_empty() {
            say("no request waits");
        }
        Ok(waiting)
    }
}

#[derive(Serialize)]
pub struct Row {
    id: String,
    time: String,
    member: String,
    topic: String,
    publish: bool,
    subscribe: bool,
    policy: Option<String>,
    note: String,
    /// `pending`, `approved` or `denied`.
    state: &'static str,
    reason: Option<String>,
}

impl From<Waiting> for Row {
    fn from(Waiting { id, member, time_s, request }: Waiting) -> Self {
        Self {
            id: id.to_string(),
            time: show_date(time_s),
            member: member.to_string(),
            topic: request.topic.to_string(),
            publish: request.rights.publish,
            subscribe: request.rights.subscribe,
            policy: request.policy,
            note: request.note,
            state: "pending",
            reason: None,
        }
    }
}

/// A member's own requests, with their answers.
pub async fn own(client: &Client) -> Result<Vec<Row>> {
    let rows = client.requests().await?.into_iter().map(|request| {
        let (state, reason) = match request.decision {
            Decision::Approved => ("approved", None),
            Decision::Refused(reason) => ("denied", Some(reason).filter(|reason| !reason.is_empty())),
            _ => ("pending", None),
        };
        Row {
            id: request.id,
            time: show_date(
                request.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            ),
            member: client.name().into(),
            topic: request.topic,
            publish: request.publish,
            subscribe: request.subscribe,
            policy: request.policy,
            note: request.note,
            state,
            reason,
        }
    });
    Ok(rows.collect())
}

async fn list(home: &Path, route: Route, style: Style) -> Result<()> {
    let home = Home::open(home)?;
    if home.identity.role() != Role::Authority {
        return print(own(&Reach::impatient(route.broker).client(&home.path)?).await?, style);
    }
    let lookout = Lookout::new(home.identity.clone(), route.broker);
    let mut authority = Authority::open(home)?;
    let standing = lookout.compare(&mut authority).await?;
    standing.away.clone().map_or(Ok(()), Err)?;
    print(lookout.requests(authority.ledger()).await?.into_iter().map(Row::from).collect(), style)?;
    qualify(&standing)
}

fn print(mut rows: Vec<Row>, style: Style) -> Result<()> {
    rows.iter_mut().for_each(|row| row.id.truncate(ID_DIGITS));
    style.list(&rows, ["ID", "TIME", "MEMBER", "TOPIC", "ASKS", "STATE", "NOTE"], |row| {
        let rights = Rights { publish: row.publish, subscribe: row.subscribe };
        [
            row.id.clone(),
            row.time.clone(),
            row.member.clone(),
            row.topic.clone(),
            row.policy.as_ref().map_or(rights.to_string(), |policy| format!("{rights}: {policy:?}")),
            row.reason.as_ref().map_or(row.state.into(), |reason| format!("{}: {reason}", row.state)),
            if row.note.is_empty() { String::new() } else { format!("{:?}", row.note) },
        ]
    })
}
