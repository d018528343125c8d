//! A topic as its chain describes it: lock, settings, epochs, and who may do what in which epoch.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use crate::reader::Reader;
use crate::{
    Digest, Error, Name, Result, error,
    lock::{Holder, Lock},
    policy::{Policy, Schema},
    signature::{KeyId, ShortKey},
    statement::{ChainId, TopicStep},
    zone::{Broken, require},
};

/// What `topic set` can change. `None` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub retain_s: Option<u64>,
    pub retain_bytes: Option<u64>,
    /// How long publishers go on under an epoch after the authority last confirmed it.
    pub expiry_s: Option<u64>,
}

impl Settings {
    pub fn has_retention(&self) -> bool {
        self.retain_s.is_some() || self.retain_bytes.is_some()
    }
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub zone: KeyId,
    pub name: Name,
    pub settings: Settings,
    /// Epochs count from 1 and go on counting when a deleted topic is made again.
    pub first_epoch: u64,
    pub readers: BTreeMap<KeyId, Reader>,
    /// If not, a broker that says that records expired is lying.
    pub ever_had_retention: bool,
    lock: Option<Lock>,
    /// The hash of the statement that started each epoch.
    epochs: Vec<Digest>,
    /// Past publishers stay, because their records do.
    publishers: BTreeMap<KeyId, Vec<Tenure>>,
    confirmed_s: u64,
}

/// A time in which a member may publish.
#[derive(Clone, Debug)]
pub struct Tenure {
    pub name: Name,
    pub(crate) short_key: ShortKey,
    epochs: Range<u64>,
}

impl Topic {
    pub(crate) fn new(zone: KeyId, name: Name) -> Self {
        Self {
            zone,
            name,
            settings: Settings::default(),
            first_epoch: 1,
            readers: BTreeMap::new(),
            ever_had_retention: false,
            lock: None,
            epochs: Vec::new(),
            publishers: BTreeMap::new(),
            confirmed_s: 0,
        }
    }

    pub fn exists(&self) -> bool {
        self.lock.is_some()
    }

    pub fn lock(&self) -> Result<&Lock> {
        self.lock.as_ref().ok_or_else(|| denied(&self.name, "use"))
    }

    /// `None` unless it is an attribute topic.
    pub fn schema(&self) -> Option<&Arc<Schema>> {
        self.lock.as_ref()?.schema()
    }

    pub fn chain(&self) -> ChainId {
        ChainId::Topic(self.name.clone())
    }

    /// The current epoch.
    pub fn epoch(&self) -> u64 {
        self.epochs.len() as u64
    }

    /// A hash that stands for the zone, the topic, the epoch and all that was decided before it.
    pub fn epoch_id(&self, epoch: u64) -> Result<Digest> {
        if (self.first_epoch..=self.epoch()).contains(&epoch) {
            Ok(self.epochs[epoch as usize - 1])
        } else {
            Err(error!(Tampered, "{} has no epoch {epoch}", self.name))
        }
    }

    /// When publishers stop, unless the authority confirms the epoch or starts a new one.
    pub fn expires_s(&self) -> Option<u64> {
        self.settings.expiry_s.map(|expiry| self.confirmed_s.saturating_add(expiry))
    }

    /// `now` counts from the start of Unix time.
    pub fn has_expired(&self, now: Duration) -> bool {
        self.expires_s().is_some_and(|expires_s| now.as_secs() > expires_s)
    }

    /// `None` unless the member was allowed to publish in that epoch.
    pub fn tenure(&self, member: &KeyId, epoch: u64) -> Option<&Tenure> {
        self.publishers.get(member)?.iter().find(|tenure| tenure.epochs.contains(&epoch))
    }

    pub fn may_publish(&self, member: &KeyId) -> bool {
        self.tenure(member, self.epoch()).is_some()
    }

    /// Those who may publish now.
    pub fn publishers(&self) -> impl Iterator<Item = (&KeyId, &Name)> {
        self.publishers.keys().filter_map(|id| Some((id, &self.tenure(id, self.epoch())?.name)))
    }

    pub fn admits(&self, member: &KeyId) -> bool {
        self.may_publish(member) || self.readers.contains_key(member)
    }

    pub fn reader(&self, member: &KeyId) -> Result<&Reader> {
        self.readers.get(member).ok_or_else(|| denied(&self.name, "subscribe to"))
    }

    fn has_publisher_keys(&self) -> bool {
        self.lock.as_ref().is_some_and(Lock::has_publisher_keys)
    }

    /// The [`Holder::publisher`] of the keys that serve this publisher's capsules.
    pub fn scope(&self, publisher: &KeyId) -> Option<KeyId> {
        self.has_publisher_keys().then_some(*publisher)
    }

    /// Whether the grants call for this key.
    pub fn calls_for(&self, epoch: u64, Holder { publisher, reader }: &Holder) -> bool {
        let granted = |(member, serial): (KeyId, u64)| {
            self.reader(&member)
                .is_ok_and(|reader| reader.serial == serial && reader.covers(publisher.as_ref(), epoch))
        };
        (self.first_epoch..=self.epoch()).contains(&epoch)
            && publisher.is_some() == self.has_publisher_keys()
            && publisher.is_none_or(|publisher| self.tenure(&publisher, epoch).is_some())
            && reader.is_none_or(granted)
    }

    /// Every key of an epoch that the grants call for.
    pub fn holders(&self, epoch: u64) -> impl Iterator<Item = Holder> {
        let publishers = self.publishers.keys().filter(|_| self.has_publisher_keys()).copied();
        let readers = self.readers.iter().map(|(member, reader)| Some((*member, reader.serial)));
        std::iter::once(None)
            .chain(publishers.map(Some))
            .flat_map(move |publisher| {
                std::iter::once(None).chain(readers.clone()).map(move |reader| Holder { publisher, reader })
            })
            .filter(move |holder| self.calls_for(epoch, holder))
    }

    pub(crate) fn apply(
        &mut self,
        index: u64,
        hash: Digest,
        time_s: u64,
        steps: Vec<TopicStep>,
    ) -> Result<(), Broken> {
        let mut epoch_due = false;
        for step in steps {
            require(
                self.exists() != matches!(step, TopicStep::Create(_)),
                "a topic is made once, and first",
            )?;
            let (epoch, next_epoch) = (self.epoch(), self.epoch() + 1);
            match step {
                TopicStep::Create(lock) => {
                    (self.lock, self.first_epoch, epoch_due) = (Some(lock), next_epoch, true)
                }
                TopicStep::Configure(settings) => {
                    self.ever_had_retention |= settings.has_retention();
                    self.settings = settings;
                }
                TopicStep::NewEpoch { .. } => {
                    require(self.epochs.last() != Some(&hash), "a statement starts one epoch at most")?;
                    self.epochs.push(hash);
                    epoch_due = false;
                }
                TopicStep::AllowPublish { name, member, short_key } => {
                    require(
                        !epoch_due && !self.may_publish(&member),
                        "a publisher is added once, in an open epoch",
                    )?;
                    self.publishers.entry(member).or_default().push(Tenure {
                        name,
                        short_key,
                        epochs: epoch..u64::MAX,
                    });
                }
                TopicStep::AllowSubscribe { name, member, from_epoch, publisher } => {
                    require(publisher.is_none() || self.has_publisher_keys(), "the publishers share a key")?;
                    require(self.schema().is_none(), "a reader of an attribute topic needs a policy")?;
                    self.add_reader(index, name, member, from_epoch)?.approve(publisher, from_epoch);
                }
                TopicStep::AllowPolicy { name, member, from_epoch, policy } => {
                    let schema = self.schema().ok_or("the topic has no attributes")?;
                    let policy = Policy::parse(schema, &policy).map_err(|_| "the policy is malformed")?;
                    let reader = self.add_reader(index, name, member, from_epoch)?;
                    reader.approve(None, from_epoch);
                    reader.policies.push((policy, from_epoch));
                    reader.serial = index;
                }
                TopicStep::RevokePublish(member) => {
                    require(self.may_publish(&member), "no such publisher")?;
                    let tenure = self.publishers.get_mut(&member).and_then(|tenures| tenures.last_mut());
                    tenure.ok_or("no such publisher")?.epochs.end = next_epoch;
                    epoch_due = true;
                }
                TopicStep::RevokeSubscribe(member) => {
                    self.readers.remove(&member).ok_or("no such reader")?;
                    epoch_due = true;
                }
                TopicStep::Delete => {
                    let epochs = std::mem::take(&mut self.epochs);
                    *self =
                        Self { epochs, first_epoch: next_epoch, ..Self::new(self.zone, self.name.clone()) };
                }
            }
        }
        self.confirmed_s = time_s;
        require(!epoch_due, "making a topic and revoking a member each start an epoch")
    }

    fn add_reader(
        &mut self,
        serial: u64,
        name: Name,
        member: KeyId,
        from_epoch: u64,
    ) -> Result<&mut Reader, Broken> {
        require((self.first_epoch..=self.epoch()).contains(&from_epoch), "no such epoch")?;
        let new = Reader { name, serial, approvals: BTreeMap::new(), policies: Vec::new() };
        Ok(self.readers.entry(member).or_insert(new))
    }
}

/// The one answer for a topic that does not exist and a topic that the asker may not use.
pub fn denied(topic: &str, action: &str) -> Error {
    error!(
        Denied,
        "you may not {action} {topic}: you have no such grant, it was revoked, or there is no such topic"
    )
    .with_hint(format!(
        "check the name with `veilbus topic list`, or ask the authority for a grant on {topic}"
    ))
}
