//! What a home knows of its topics, for the listings and the console.

use std::{path::Path, sync::Arc};

use veilbus_client::{Client, TopicStatus};
use veilbus_envelope::{Error, ErrorKind, Result, identity::Role, ledger::Ledger, topic::Topic};
use veilbus_home::{Home, memory::Memory};

use crate::{Reach, admin::Route, report::say};

/// What a home knows, brought up to date, and what the broker says of the logs.
pub struct Survey {
    pub ledger: Ledger,
    /// Why the authority knows nothing of the logs. To a member that is an error.
    pub away: Option<Error>,
    pub role: Role,
    logs: Vec<TopicStatus>,
}

impl Survey {
    pub async fn take(home: &Path, route: Route) -> Result<Self> {
        let client = Reach::impatient(route.broker).client(home)?;
        let survey = Self::with(&client, &Home::open(home)?).await?;
        if let Some(away) = &survey.away {
            say(format_args!("warning: the state of the logs is unknown: {away}"));
        }
        Ok(survey)
    }

    pub async fn with(client: &Client, home: &Home) -> Result<Self> {
        let role = home.identity.role();
        let (logs, away) = match client.topics().await {
            Err(away) if role == Role::Authority && away.kind() != ErrorKind::Tampered => {
                (Vec::new(), Some(away))
            }
            logs => (logs?, None),
        };
        Ok(Self { ledger: Memory::open(home)?.whole_ledger()?, away, role, logs })
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Arc<Topic>, Option<&TopicStatus>)> {
        let topics =
            self.ledger.topics().map(|topic| (topic, self.logs.iter().find(|log| log.name == *topic.name)));
        // A member's home also remembers topics on which its grant has ended.
        topics.filter(|(_, log)| self.role == Role::Authority || log.is_some())
    }
}
