//! The topics that a member may use, and where their logs stand.

use std::{ops::Range, sync::Arc};

use veilbus_envelope::{
    ErrorKind, Name, Result,
    ledger::Ledger,
    lock::LockKind,
    topic::{Topic, denied},
};
use veilbus_transport::{Connection, all};
use veilbus_wire::{self as wire, plain};

use crate::{client::Client, standing::Standing};

/// One topic. The rights are the authority's word, and the numbers only the broker's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStatus {
    /// The topic's name.
    pub name: String,
    /// The epoch in which it was made. It tells a topic from a deleted one of the same name.
    pub first_epoch: u64,
    /// Whether this member may publish to it.
    pub may_publish: bool,
    /// Whether this member may subscribe to it.
    pub may_subscribe: bool,
    /// The sequence numbers of the messages that the log holds.
    pub seqs: Range<u64>,
    /// How many messages those are. After a restore they are fewer than the numbers in `seqs`.
    pub messages: u64,
    /// The ranges within `seqs` that restores have skipped, in order.
    pub lost: Vec<Range<u64>>,
    /// The topic's size: its messages, its unfinished uploads and its keys.
    pub bytes: u64,
    /// The part of the size that is unfinished uploads.
    pub upload_bytes: u64,
    /// The part of the size that is keys from the authority.
    pub key_bytes: u64,
    /// The distinct re-encryptions that the broker has made in the current epoch.
    pub deliveries: u64,
    /// If the log is a copy of another broker's, and the copy has stopped or refused a record: why.
    pub trouble: Option<String>,
    #[doc(hidden)]
    pub standing: Standing,
    #[doc(hidden)]
    pub links: wire::LinkStatus,
    #[doc(hidden)]
    pub is_aggregate: bool,
}

impl Client {
    /// The topics on which the member has a grant. Asking also brings the home up to date with them.
    pub async fn topics(&self) -> Result<Vec<TopicStatus>> {
        let mut retrier = self.retrier(false);
        let mut topics = Vec::new();
        for log in retrier.retry(|| self.logs()).await? {
            let name: Name = log.topic.parse()?;
            retrier.progressed();
            let ledger = match retrier.retry(|| self.topic(&name)).await {
                Ok((_, ledger)) => ledger,
                // The grant has ended since the list was made.
                Err(refusal) if refusal.kind() == ErrorKind::Denied => continue,
                Err(failure) => return Err(failure),
            };
            topics.extend(ledger.topic(&name).map(|topic| self.status_of(&ledger, topic, log)));
        }
        Ok(topics)
    }

    /// One topic's status. It is [`Denied`](ErrorKind::Denied) unless the member may subscribe to it.
    #[doc(hidden)]
    pub async fn topic_to_read(&self, name: &Name) -> Result<TopicStatus> {
        let attempt = || async {
            let (connection, ledger) = self.topic(name).await?;
            let topic = ledger.topic(name).ok_or_else(|| denied(name, "subscribe to"))?;
            topic.reader(&self.identity.id())?;
            Ok(self.status_of(&ledger, topic, log_of(&connection, name).await?))
        };
        self.retrier(false).retry(attempt).await
    }

    fn status_of(&self, ledger: &Ledger, topic: &Arc<Topic>, log: wire::TopicLog) -> TopicStatus {
        TopicStatus {
            standing: Standing::of(ledger, topic, &self.identity.id()),
            is_aggregate: topic.has_lock(LockKind::Aggregate),
            messages: log.messages(),
            lost: log.losses(),
            trouble: trouble_of(&log),
            name: log.topic,
            first_epoch: topic.first_epoch,
            may_publish: topic.may_publish(&self.identity.id()),
            may_subscribe: topic.reader(&self.identity.id()).is_ok(),
            seqs: log.first_seq..log.end_seq.max(log.first_seq),
            bytes: log.bytes,
            upload_bytes: log.upload_bytes,
            key_bytes: log.key_bytes,
            deliveries: log.deliveries,
            links: log.links.unwrap_or_default(),
        }
    }

    async fn logs(&self) -> Result<Vec<wire::TopicLog>> {
        all(self.connection().await?.rpc().topics(wire::TopicsRequest::default()).await).await
    }
}

/// Asks a broker where one topic's log stands.
pub(crate) async fn log_of(connection: &Connection, topic: &Name) -> Result<wire::TopicLog> {
    let request = wire::TopicsRequest { topics: vec![topic.to_string()] };
    let logs = all(connection.rpc().topics(request).await).await?;
    logs.into_iter().next().ok_or_else(|| denied(topic, "subscribe to"))
}

pub(crate) fn trouble_of(log: &wire::TopicLog) -> Option<String> {
    (!log.trouble.is_empty()).then(|| plain(&log.trouble))
}
