//! What gateways need of a client, and applications do not. None of it is a stable interface.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use veilbus_core::{
    publish::{check_message, publishable},
    retry::is_transient,
};
use veilbus_envelope::{
    Name, Result, Token,
    signature::Unverified,
    state_key::StateKey,
    statement::{ChainId, Change, Statement, TopicStep},
    topic::{Topic, denied},
};
use veilbus_home::now;
use veilbus_transport::{Wanted, all};
use veilbus_wire::{ReadyReply, StatementsRequest};

use crate::{Client, Labels, PublishOptions, Publisher};

#[doc(hidden)]
impl Client {
    pub fn state_key(&self, salt: &[u8]) -> StateKey {
        self.identity.state_key(salt)
    }

    /// Starts a counted run, whose `token` must be new. Its messages have the numbers 0, 1, 2 and so on, and any
    /// failure ends it. [`Self::end_counted_run`] then tells which are stored, also in another process.
    pub async fn counted_publisher(&self, topic: &str, token: Token) -> Result<Publisher> {
        let mut options = PublishOptions::new();
        options.run.counted = Some(token);
        self.publisher(topic, options).await
    }

    /// How many of a counted run's messages are stored. None that is still on its way will be stored after this.
    pub async fn end_counted_run(&self, topic: &str, token: Token) -> Result<u64> {
        Ok(self.counted_publisher(topic, token).await?.acknowledged())
    }

    /// The topic as the home knows it, if the member may publish to it. No broker is asked.
    pub fn known_publishable(&self, name: &Name) -> Result<Arc<Topic>> {
        let (ledger, _) = self.database().ledger_and_newest(&ChainId::Topic(name.clone()))?;
        let topic = ledger.topic(name).filter(|topic| topic.may_publish(&self.identity.id()));
        topic.cloned().ok_or_else(|| denied(name, "publish to"))
    }

    /// The topic as the main broker has it, if the member may publish to it now. This makes one attempt.
    pub async fn current_publishable(&self, name: &Name) -> Result<Arc<Topic>> {
        let answer = self.retrier(false).bound(self.topic_at(name, Wanted::Root)).await;
        if answer.as_ref().is_err_and(is_transient) {
            self.link.disconnect();
        }
        let (_, ledger) = answer?;
        publishable(&ledger, name, &self.identity, now())
    }

    /// The time since 1970 by the broker's clock, which is only its word.
    pub async fn broker_time(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.broker_health().await?.time_ms))
    }

    /// The broker's word on its clock and its disk.
    pub async fn broker_health(&self) -> Result<ReadyReply> {
        self.retrier(false).retry(|| async { self.connection().await?.health().await }).await
    }

    /// Whether the authority has signed the deletion of the topic that was made in `first_epoch`. A mere refusal could
    /// also mean a revocation, or a broker that lies.
    pub async fn is_deleted(&self, topic: &str, first_epoch: u64) -> Result<bool> {
        let name: Name = topic.parse()?;
        let chain = ChainId::Topic(name.clone());
        let (ledger, newest) = self.database().ledger_and_newest(&chain)?;
        if ledger.topic_ever(&name).is_some_and(|topic| topic.first_epoch > first_epoch) {
            return Ok(true);
        }
        let request =
            StatementsRequest { deletion: true, ..StatementsRequest::after(&ledger, &chain, newest) };
        let ask = || async { all(self.connection().await?.rpc().statements(request.clone()).await).await };
        let pages = self.retrier(false).retry(ask).await?;
        let shown: Option<&Bytes> = pages.first().and_then(|page| page.statements.first());
        let Some(shown) = shown else { return Ok(false) };
        let statement = Unverified::<Statement>::parse(shown)?.verify(ledger.key())?;
        let Change::Topic(deleted, steps) = &statement.change else { return Ok(false) };
        let is_new = statement.index >= ledger.length(&chain);
        Ok(is_new && *deleted == name && steps.iter().any(|step| matches!(step, TopicStep::Delete)))
    }
}

#[doc(hidden)]
impl PublishOptions {
    /// Keeps the run out of any topic of its name but the one that was made in `first_epoch`.
    #[must_use]
    pub fn made_in(mut self, first_epoch: u64) -> Self {
        self.run.first_epoch = Some(first_epoch);
        self
    }
}

#[doc(hidden)]
impl Labels {
    /// Refuses a message that a publisher of `topic` would refuse.
    pub fn check_for(&self, topic: &Topic) -> Result<()> {
        self.sealed.checked_bytes()?;
        let attributes = self.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        check_message(topic, attributes)
    }
}
