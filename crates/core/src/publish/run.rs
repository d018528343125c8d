//! A run: the messages or readings of one publishing process on one topic.

use std::{sync::Arc, time::Duration};

use veilbus_envelope::{
    Name, Result, Token, error,
    identity::Identity,
    input::InputKey,
    ledger::Ledger,
    random::{self, Random},
    topic::{Topic, denied},
};

use super::expiry;

/// What an application chooses about a run.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// The name of the run, which makes it idempotent across processes.
    pub id: Option<String>,
    /// Whether every message gets a data key of its own.
    pub key_per_message: bool,
    /// The token of a counted run, which goes with no `id`.
    ///
    /// A time-out ends a counted run's producer. A later one with its token shuts out its streams, and learns how many
    /// of its messages are stored. The input has no digest, so that producer may send only what the earlier one would.
    pub counted: Option<Token>,
    /// The epoch in which the topic was made. With it, the run does not go on in a later topic of the same name.
    pub first_epoch: Option<u64>,
}

/// What makes a run idempotent beyond its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunKind {
    Unnamed,
    Named,
    Counted,
}

pub(crate) struct Run {
    pub publisher: Arc<Identity>,
    pub topic: Name,
    /// The broker knows the run by this token, and stores each of its numbers once.
    pub token: Token,
    pub kind: RunKind,
    pub key_per_message: bool,
    first_epoch: Option<u64>,
}

impl Run {
    pub fn new(publisher: Arc<Identity>, topic: Name, options: &RunOptions, rng: &mut Random) -> Self {
        let (kind, token) = match (&options.id, options.counted) {
            (Some(id), _) => (RunKind::Named, publisher.named_run(&topic, id)),
            (None, Some(token)) => (RunKind::Counted, token),
            (None, None) => (RunKind::Unnamed, random::bytes(rng)),
        };
        Self {
            publisher,
            topic,
            token,
            kind,
            key_per_message: options.key_per_message,
            first_epoch: options.first_epoch,
        }
    }

    /// The run's topic, if the publisher may publish to it at the time `wall`.
    pub fn publishable(&self, ledger: &Ledger, wall: Duration) -> Result<Arc<Topic>> {
        let topic = publishable(ledger, &self.topic, &self.publisher, wall)?;
        if let Some(first_epoch) = self.first_epoch {
            check_not_remade(&topic, first_epoch)?;
        }
        Ok(topic)
    }

    /// A new key for the digest of the input; `None` unless the run is named.
    pub fn input_key(&self, rng: &mut Random) -> Option<InputKey> {
        (self.kind == RunKind::Named).then(|| self.publisher.input_key(&self.token, rng))
    }
}

/// The topic, if the member may publish to it at the time `wall`.
pub fn publishable(ledger: &Ledger, name: &Name, member: &Identity, wall: Duration) -> Result<Arc<Topic>> {
    let topic = ledger.topic(name).filter(|topic| topic.may_publish(&member.id()));
    let topic = topic.ok_or_else(|| denied(name, "publish to"))?;
    expiry::check(topic, wall)?;
    Ok(topic.clone())
}

/// Refuses a topic that has only the name of the one that was made in `first_epoch`. It may have other readers.
pub fn check_not_remade(topic: &Topic, first_epoch: u64) -> Result<()> {
    if topic.first_epoch != first_epoch {
        return Err(error!(
            Denied,
            "{} was deleted and made again, and may have other readers now", topic.name
        ));
    }
    Ok(())
}
