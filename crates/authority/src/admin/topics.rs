//! Making, changing, rotating and deleting topics.

use veilbus_envelope::{Name, Result, error, lock::LockKind};

use super::parse_all;
use crate::{
    Authority, Outcome, TopicChanges, TopicOptions, Warning, key_server,
    text::{show_seconds, unknown},
    workflow::AwaitRelays,
};

impl Authority {
    /// Creates a topic, on which nobody has a right yet.
    pub async fn create_topic(&self, topic: &str, options: TopicOptions) -> Result<Outcome> {
        let topic: Name = topic.parse()?;
        let lock = options.build_lock()?;
        if lock.kind() == LockKind::Attribute {
            self.observer.warn(Warning::ExperimentalLock);
        }
        if lock.layout().is_some_and(|layout| layout.min_publishers == 1) {
            self.observer.warn(Warning::SinglePublisherWindows);
        }
        let mut workflow = self.begin_topic(&topic).await?;
        let settings = options.settings(key_server::is_running(&self.home)?)?;
        workflow.home.commit(|draft| draft.create_topic(&topic, lock, settings, options.compression))?;
        let mut done = format!("created {topic}");
        if let Some(seconds) = settings.expiry_s
            && !options.has_expiry_chosen()
        {
            done += &format!(", with an expiry of {} that the key server renews", show_seconds(seconds));
        }
        Ok(workflow.conclude(true, done, AwaitRelays::Never).await)
    }

    /// Changes a topic's retention, expiry, hops or compression.
    pub async fn change_topic(&self, topic: &str, changes: TopicChanges) -> Result<Outcome> {
        let topic: Name = topic.parse()?;
        changes.check()?;
        let mut workflow = self.begin_topic(&topic).await?;
        workflow
            .change(format!("changed {topic}"), |draft| {
                draft.configure(&topic, |settings| changes.applied_to(settings))?;
                if let Some(compression) = changes.compression {
                    draft.set_compression(&topic, compression)?;
                }
                match changes.hops {
                    Some(hops) => draft.raise_hops(&topic, hops),
                    None => Ok(()),
                }
            })
            .await
    }

    /// Starts a new epoch, with new keys.
    pub async fn rotate(&self, topic: &str) -> Result<Outcome> {
        self.reissue(topic, &[]).await
    }

    /// Starts a new epoch, and gives these readers new keys for their whole history, which clears their strikes.
    pub async fn reissue(&self, topic: &str, readers: &[&str]) -> Result<Outcome> {
        let topic: Name = topic.parse()?;
        let readers: Vec<Name> = parse_all(readers)?;
        let done = format!("{topic} has a new epoch");
        self.begin_topic(&topic).await?.change(done, |draft| draft.rotate(&topic, &readers)).await
    }

    /// Destroys a topic's secrets and messages, for good.
    pub async fn delete_topic(&self, topic: &str) -> Result<Outcome> {
        let topic: Name = topic.parse()?;
        let done = format!("deleted {topic}");
        self.begin_topic(&topic).await?.change(done, |draft| draft.delete_topic(&topic)).await
    }

    /// The epoch in which the topic was made. It tells the topic from a later one of the same name.
    pub async fn first_epoch(&self, topic: &str) -> Result<u64> {
        let workflow = self.begin_topic(&topic.parse()?).await?;
        let found =
            workflow.home.ledger().topic(topic).ok_or_else(|| unknown("topic", topic, "topic list"))?;
        Ok(found.first_epoch)
    }

    /// Like [`Self::delete_topic`], unless the topic has been made again since [`Self::first_epoch`] was asked. Use it
    /// when a person has confirmed the deletion, which can take any time.
    pub async fn delete_topic_if(&self, topic: &str, first_epoch: u64) -> Result<Outcome> {
        let name: Name = topic.parse()?;
        let mut workflow = self.begin_topic(&name).await?;
        workflow
            .change(format!("deleted {name}"), |draft| {
                if draft.ledger().topic(&name).is_some_and(|topic| topic.first_epoch != first_epoch) {
                    return Err(error!(
                        Failed,
                        "{name} has been deleted and made again since, and the new one is kept"
                    ));
                }
                draft.delete_topic(&name)
            })
            .await
    }
}
