//! `veilbus request`, and `veilbus requests` with which the authority answers and a member withdraws.

use std::path::Path;

use clap::{ArgGroup, Args, Subcommand};
use veilbus_authority::{RequestInfo, Selection};
use veilbus_client::{Decision, RequestOptions};
use veilbus_envelope::{Name, Result, error, grant::Rights, identity::Role};
use veilbus_home::Home;

use crate::{
    Reach,
    admin::{
        Route, announce,
        grants::{History, terms},
        strs,
        view::show,
    },
    listing::Style,
    report::say,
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
    /// In a member's home: take back a request that is pending
    Withdraw {
        /// The request's id, or the name of a topic on which you have one pending
        #[arg(value_name = "ID|TOPIC")]
        request: String,
        #[command(flatten)]
        reach: Reach,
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
    pub route: Route,
}

impl Command {
    pub async fn run(self, home: &Path) -> Result<()> {
        match self {
            Self::List { style, route } => {
                show(route.viewer(home)?.requests().await?, |requests| list(requests, style))
            }
            Self::Approve { choice, history, policy, fields } => {
                let terms = terms(history, policy.as_deref(), &fields);
                announce(choice.route.open(home)?.approve(choice.selection(), terms).await?)
            }
            Self::Deny { choice, reason } => announce(
                choice.route.open(home)?.deny(choice.selection(), &reason.unwrap_or_default()).await?,
            ),
            Self::Withdraw { request, reach } => {
                Home::open(home)?.require(Role::Member)?;
                reach.client(home)?.withdraw_request(&request).await?;
                say("withdrew the request");
                Ok(())
            }
        }
    }
}

impl Choice {
    pub fn selection(&self) -> Selection {
        let selection = if self.all { Selection::all() } else { Selection::of(&strs(&self.requests)) };
        match &self.topic {
            Some(topic) => selection.topic(topic.to_string()),
            None => selection,
        }
    }
}

fn list(requests: Vec<RequestInfo>, style: Style) -> Result<()> {
    let rows: Vec<_> = requests.into_iter().map(RequestInfo::abbreviated).collect();
    style.list(&rows, ["ID", "TIME", "MEMBER", "TOPIC", "ASKS", "STATE", "NOTE"], |row| {
        let rights = Rights { publish: row.publish, subscribe: row.subscribe };
        [
            row.id.clone(),
            row.time.to_string(),
            row.member.clone(),
            row.topic.clone(),
            row.policy.as_ref().map_or(rights.to_string(), |policy| format!("{rights}: {policy:?}")),
            state(row),
            if row.note.is_empty() { String::new() } else { format!("{:?}", row.note) },
        ]
    })
}

/// A request's state, with what its reader should know beside that.
fn state(request: &RequestInfo) -> String {
    let state = request.state;
    if let Some(reason) = &request.reason {
        format!("{state}: {reason}")
    } else if let Some(granted) = &request.granted {
        format!("{state}: you have {granted}")
    } else if let Some(rights) = request.revoked_before {
        format!("{state}: {rights} was revoked before")
    } else {
        state.to_string()
    }
}
