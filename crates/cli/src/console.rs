//! `veilbus console`. What the pages show and do for an authority is what its commands show and do.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex},
};

use clap::Args;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tracing::Level;
use veilbus_authority::Lookout;
use veilbus_client::Client;
use veilbus_console::{Action, Commands, Console, Listings, Terms};
use veilbus_envelope::{Context, Result, error, grant::Rights, identity::Role};
use veilbus_home::{Home, lock};

use crate::{
    Reach,
    admin::{
        Route, Tell,
        grants::{Grant, History, Revoke},
    },
    report::say,
    requests::{self, Choice, Row},
    signals,
    survey::Survey,
    topics::summaries,
};

#[derive(Args)]
pub struct Serve {
    /// Where to listen, on loopback only; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    route: Route,
}

impl Serve {
    pub async fn run(self, home: &Path) -> Result<()> {
        let (client, home) = (Reach::impatient(self.route.broker.clone()).client(home)?, Home::open(home)?);
        let lookout = (home.identity.role() == Role::Authority)
            .then(|| Lookout::new(home.identity.clone(), self.route.broker.clone()));
        let desk = Desk { home: home.clone(), client: client.clone(), lookout, route: self.route };
        let console = Console::bind(self.listen, &home, client, desk).await?;
        say(format_args!("open {}", console.url()));
        say(format_args!(
            "whoever has that address can act as {}, so share it with nobody",
            home.identity.name()
        ));
        say(format_args!("listening on {}", console.address()));
        console.serve(signals::stopped()).await;
        Ok(())
    }
}

/// No name is looked up, since the answer could be anything.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_ascii_lowercase().replace("localhost:", "127.0.0.1:");
    text.parse().map_err(|_| "write a loopback address and a port, such as 127.0.0.1:8420")
}

struct Desk {
    home: Home,
    client: Client,
    /// `None` for a member.
    lookout: Option<Lookout>,
    route: Route,
}

impl Commands for Desk {
    fn list(&self) -> BoxFuture<'_, Result<Listings>> {
        Box::pin(async {
            let survey = match &self.lookout {
                Some(lookout) => {
                    Survey::of_authority(lookout, || Ok(self.client.clone()), &self.home, None).await?
                }
                None => Survey::of_member(&self.client, &self.home).await?,
            };
            let requests = match (&survey.standing.away, &self.lookout) {
                (Some(away), _) => Err(away.clone()),
                (None, Some(lookout)) => {
                    lookout.requests(&survey.ledger).await.map(|all| all.into_iter().map(Row::from).collect())
                }
                (None, None) => requests::own(&self.client).await,
            };
            let unpushed = survey.standing.unpushed.as_ref().map(|words| error!(Failed, "{words}"));
            Ok(Listings {
                difference: survey.standing.outdated.first().cloned().or(unpushed),
                topics: serde_json::to_value(summaries(&survey)?).context("cannot list the topics")?,
                requests: requests
                    .and_then(|rows| serde_json::to_value(rows).context("cannot list the requests")),
                ledger: survey.ledger,
            })
        })
    }

    fn act(&self, action: Action) -> Result<Vec<String>> {
        let notes = Notes::default();
        let (writer, tell) = (notes.clone(), |line| lock(&notes.0).push(line));
        // The authority's warnings, such as that a reader keeps its history, belong on the page too.
        let warnings =
            tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(move || writer.clone());
        let warnings = warnings.without_time().with_level(false).with_target(false).finish();
        tracing::subscriber::with_default(warnings, || Handle::current().block_on(self.run(action, &tell)))?;
        Ok(lock(&notes.0).clone())
    }
}

impl Desk {
    async fn run(&self, action: Action, tell: Tell<'_>) -> Result<()> {
        let (home, route) = (&self.home.path, self.route.clone());
        let history = |is_kept| if is_kept { History::All } else { History::None };
        match action {
            Action::Grant { topic, grantee, rights: Rights { publish, subscribe }, publishers, terms } => {
                let (members, Terms { with_history, policy, fields }) = (vec![grantee.parse()?], terms);
                let history = subscribe.then(|| history(with_history));
                let grant =
                    Grant { topic, members, publish, subscribe, history, publishers, policy, fields, route };
                grant.carry_out(home, tell).await
            }
            Action::Revoke { topic, grantee, rights: Rights { publish, subscribe } } => {
                Revoke { topic, members: vec![grantee.parse()?], publish, subscribe, route }
                    .carry_out(home, tell)
                    .await
            }
            Action::Approve { id, terms: Terms { with_history, policy, fields } } => {
                let (choice, history) = (Choice::one(id, route), history(with_history));
                requests::Command::Approve { choice, history, policy, fields }.carry_out(home, tell).await
            }
            Action::Deny { id, reason } => {
                requests::Command::Deny { choice: Choice::one(id, route), reason }.carry_out(home, tell).await
            }
            Action::Read { topic } => {
                let done = format!("the authority now reads {topic}");
                route.announce_for(tell, home, Some(&topic), done, |draft| draft.read_own(&topic)).await
            }
        }
    }
}

/// Each write is one warning.
#[derive(Clone, Default)]
struct Notes(Arc<Mutex<Vec<String>>>);

impl Write for Notes {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        lock(&self.0).push(format!("warning: {}", String::from_utf8_lossy(line).trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
