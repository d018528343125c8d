//! What the console leaves to the `veilbus` command, so that both list and decide alike.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use veilbus_envelope::{Context, Error, Name, Result, error, grant::Rights, ledger::Ledger};

pub trait Commands: Send + Sync + 'static {
    /// Called every few seconds, so it must hold up no other command.
    fn list(&self) -> BoxFuture<'_, Result<Listings>>;

    /// Returns once the change is in force, with lines that say what was done. It may block, and runs on
    /// a thread of its own inside the runtime.
    fn act(&self, action: Action) -> Result<Vec<String>>;
}

pub struct Listings {
    pub ledger: Ledger,
    /// As in `veilbus topic list --json`.
    pub topics: Value,
    /// As in `veilbus requests list --json`, with whole ids. An authority lists its topics without a broker,
    /// but not these.
    pub requests: Result<Value>,
    /// How the broker differs from the ledger: it has another history, or lacks a change.
    pub difference: Option<Error>,
}

/// A decision of the authority's. A grantee is a member or a `@team`.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase", deny_unknown_fields)]
pub enum Action {
    Grant {
        topic: Name,
        grantee: String,
        rights: Rights,
        publishers: Vec<Name>,
        terms: Terms,
    },
    Revoke {
        topic: Name,
        grantee: String,
        rights: Rights,
    },
    Approve {
        id: String,
        terms: Terms,
    },
    Deny {
        id: String,
        reason: Option<String>,
    },
    /// Makes the authority a reader.
    Read {
        topic: Name,
    },
}

/// What a reader gets.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub with_history: bool,
    pub policy: Option<String>,
    /// All of them if this is empty.
    pub fields: Vec<String>,
}

/// Carries out one action at a time.
pub struct Runner {
    pub commands: Arc<dyn Commands>,
    turn: Arc<Mutex<()>>,
}

impl Runner {
    pub fn new(commands: impl Commands) -> Self {
        Self { commands: Arc::new(commands), turn: Arc::default() }
    }

    /// An action that has begun goes on if the browser leaves, or it could be saved and never pushed.
    pub async fn act(&self, action: Action) -> Result<Vec<String>> {
        if let Action::Grant { rights, .. } | Action::Revoke { rights, .. } = &action
            && !rights.any()
        {
            return Err(error!(Invalid, "choose publishing, reading or both"));
        }
        let (turn, commands) = (self.turn.clone().lock_owned().await, self.commands.clone());
        let act = move || {
            let _turn = turn;
            commands.act(action)
        };
        tokio::task::spawn_blocking(act).await.context("the action did not finish")?
    }

    pub async fn finish(&self) {
        drop(self.turn.lock().await);
    }
}
