//! What is known of a topic.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Arc, time::Duration};

use serde::{Serialize, Serializer};
use veilbus_envelope::{
    Compression, Name, Result,
    aggregate::Field,
    grant::Rights,
    ledger::Ledger,
    lock::Lock,
    signature::KeyId,
    topic::{Reader, Topic},
};
use veilbus_wire::{TopicLog, plain};

use super::link_state::LinkReport;
use crate::{Access, LaggingRelay, LinkInfo, ReadSpan, Timestamp, Warning};

/// A topic. The numbers about its log are the broker's word, and `None` if the broker is away.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TopicInfo {
    /// The topic's name.
    pub name: Name,
    /// `delegated`, `compact`, `attribute` or `aggregate`.
    pub lock: &'static str,
    /// The name of the lock's parameter set.
    pub parameters: String,
    /// The standard scheme of the second layer. An aggregate topic has none, nor has one that has yet to be upgraded.
    pub standard_layer: Option<&'static str>,
    /// Whether it is of an earlier release, and has yet to get its second layer.
    pub upgrade_due: bool,
    /// The first epoch with two layers, if earlier ones have one.
    pub upgraded_in: Option<u64>,
    /// The re-encryptions that a key can pass through.
    pub hops: u32,
    /// Whether each publisher has its own key.
    pub per_publisher_keys: bool,
    /// The definitions of an attribute topic's attributes.
    pub attributes: Vec<String>,
    /// What an aggregate topic computes.
    pub aggregate: Option<AggregateInfo>,
    /// How publishers compress, in the zone where it is published.
    pub compress: Compression,
    /// The current epoch.
    pub epoch: u64,
    /// For how many seconds a message is kept.
    pub retain_s: Option<u64>,
    /// How many bytes of messages are kept.
    pub retain_bytes: Option<u64>,
    /// For how many seconds publishers go on after the authority last confirmed the epoch.
    pub expiry_s: Option<u64>,
    /// When they stop, unless it is confirmed again.
    pub expires: Option<Timestamp>,
    /// The members who may publish, in the zone where it is published.
    pub publishers: Vec<Name>,
    /// The members who may subscribe.
    pub subscribers: Vec<Name>,
    /// What each reader may read. The authority is among them if it has made itself one.
    pub grants: Vec<Subscriber>,
    /// The teams' grants.
    pub teams: Vec<TeamRights>,
    /// The zone where it is published.
    pub zone: String,
    /// Its links.
    pub links: Vec<LinkInfo>,
    /// Whether its newest epoch waits for a zone upstream.
    pub pending_upstream: bool,
    /// How many messages the log holds.
    pub messages: Option<u64>,
    /// The sequence number of the oldest of them.
    pub first_seq: Option<u64>,
    /// The sequence number of the next message.
    pub next_seq: Option<u64>,
    /// The ranges between those two that restores have skipped, in order. They hold no messages.
    pub lost: Vec<Range<u64>>,
    /// The topic's size: its messages, its unfinished uploads and its keys.
    pub bytes: Option<u64>,
    /// The part of the size that is unfinished uploads.
    pub upload_bytes: Option<u64>,
    /// The part of the size that is keys from the authority.
    pub key_bytes: Option<u64>,
    /// The distinct re-encryptions that the broker has made in the current epoch.
    pub deliveries: Option<u64>,
    /// How many of those one epoch withstands.
    pub delivery_budget: Option<u64>,
    /// How many of those are left.
    pub deliveries_left: Option<u64>,
    /// Whether the epoch has expired, or has spent most of its deliveries.
    pub rotation_due: bool,
    #[serde(skip)]
    has_expired: bool,
    #[serde(skip)]
    is_misdated: bool,
}

/// A topic, and who may lack its last revocation. Only the authority learns that, and only from its broker.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TopicDetails {
    /// What a list of topics shows too.
    #[serde(flatten)]
    pub info: TopicInfo,
    /// The publishers that have signed nothing in the current epoch, and could publish in an earlier one.
    pub publishers_behind: Option<Vec<Name>>,
    /// The relays that lack a revocation.
    pub relays_behind: Option<Vec<LaggingRelay>>,
    /// Each right with its source and date, and the changes that are not in force. Only the authority has this.
    pub access: Option<Vec<Access>>,
}

/// What one reader may read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Subscriber {
    /// The reader's name.
    pub name: Name,
    /// The first epoch that it may read.
    pub from_epoch: u64,
    /// The publishers that it may read, or `None` for all of them.
    pub publishers: Option<Vec<Name>>,
    /// Whether the reader is the authority itself.
    pub authority: bool,
    /// On an attribute topic: what it may read in the current epoch.
    pub policy: Option<String>,
    /// On an aggregate topic: the fields that it may read in the current epoch, or `None` for all of them.
    pub fields: Option<Vec<String>>,
    /// What it may read of each stretch of the topic's history, oldest first. A grant that was widened without
    /// history has several.
    pub reads: Vec<ReadSpan>,
}

/// One grant to a team. It is shown and serialised as `@team:rights`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TeamRights {
    /// The team.
    pub team: Name,
    /// What its members may do.
    pub rights: Rights,
}

/// What an aggregate topic computes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AggregateInfo {
    /// The fields, each with its range and the edges of its histogram.
    pub fields: Vec<Field>,
    /// Whether it gives each field's variance.
    pub variance: bool,
    /// The products that it sums, each as `a*b`.
    pub products: Vec<String>,
    /// For how many seconds a window lasts.
    pub window_s: u64,
    /// The fewest members whose readings a window needs.
    pub min_publishers: u64,
    /// The most readings in one window.
    pub max_readings: u64,
    /// The size of one encrypted reading.
    pub reading_bytes: usize,
}

/// The broker's word on one topic.
pub(super) struct Log {
    pub seqs: Range<u64>,
    pub messages: u64,
    pub lost: Vec<Range<u64>>,
    pub bytes: u64,
    pub upload_bytes: u64,
    pub key_bytes: u64,
    pub deliveries: u64,
    pub links: LinkReport,
}

impl TopicInfo {
    pub(super) fn new(ledger: &Ledger, topic: &Arc<Topic>, log: Option<&Log>, now: Duration) -> Result<Self> {
        let provenance = ledger.provenance(topic).ok();
        let lock = topic.lock()?;
        let budget = lock.budget()?;
        let deliveries = log.map(|log| log.deliveries);
        let origin = provenance.as_ref().map_or(topic, |provenance| &provenance.origin);
        let mut publishers: Vec<_> = origin.publishers().map(|(_, name)| name.clone()).collect();
        publishers.sort();
        let members = topic.readers.iter().filter(|(id, _)| topic.link_of(id).is_none());
        let mut grants: Vec<_> = members.map(|(id, reader)| Subscriber::new(topic, id, reader)).collect();
        grants.sort_by(|a, b| a.name.cmp(&b.name));
        let teams = topic.team_grants.iter();
        let has_expired = topic.has_expired(now);
        let is_spent = budget.zip(deliveries).is_some_and(|(budget, made)| made >= budget.due_at());
        Ok(Self {
            name: topic.name.clone(),
            lock: lock.name(),
            parameters: lock.parameters()?,
            standard_layer: lock.standard_layer(),
            upgrade_due: lock.is_one_layer(),
            upgraded_in: topic.upgraded_in(),
            hops: lock.hops()?,
            per_publisher_keys: lock.has_publisher_keys(),
            attributes: topic.schema().iter().flat_map(|schema| schema.definitions()).collect(),
            aggregate: AggregateInfo::of(lock)?,
            compress: origin.compression,
            epoch: topic.epoch(),
            retain_s: topic.settings.retain_s,
            retain_bytes: topic.settings.retain_bytes,
            expiry_s: topic.settings.expiry_s,
            expires: topic.expires_s(now).map(Timestamp),
            publishers,
            subscribers: grants.iter().filter(|it| !it.authority).map(|it| it.name.clone()).collect(),
            grants,
            teams: teams
                .map(|given| TeamRights { team: given.team.clone(), rights: given.grant.rights })
                .collect(),
            zone: topic.path().first().map_or(ledger.zone().name(), |hop| &hop.name).into(),
            links: LinkInfo::of(ledger, topic, log.map(|log| &log.links))?,
            pending_upstream: provenance.is_some_and(|it| it.pending_at.is_some() && it.cut.is_none()),
            messages: log.map(|log| log.messages),
            first_seq: log.map(|log| log.seqs.start),
            next_seq: log.map(|log| log.seqs.end),
            lost: log.map(|log| log.lost.clone()).unwrap_or_default(),
            bytes: log.map(|log| log.bytes),
            upload_bytes: log.map(|log| log.upload_bytes),
            key_bytes: log.map(|log| log.key_bytes),
            deliveries,
            delivery_budget: budget.map(|budget| budget.0),
            deliveries_left: budget.zip(deliveries).map(|(budget, made)| budget.0.saturating_sub(made)),
            rotation_due: is_spent || has_expired,
            has_expired,
            is_misdated: topic.is_misdated(now),
        })
    }

    /// The gravest thing about the topic that needs the authority's attention, if anything does.
    pub fn warning(&self) -> Option<Warning> {
        let topic = self.name.clone();
        if self.upgrade_due {
            Some(Warning::UpgradeDue(topic))
        } else if self.is_misdated {
            Some(Warning::Misdated { topic, has_expired: self.has_expired })
        } else if self.has_expired {
            Some(Warning::Expired(topic))
        } else if self.rotation_due {
            Some(Warning::RotationDue(topic))
        } else {
            None
        }
    }
}

impl Subscriber {
    fn new(topic: &Topic, id: &KeyId, reader: &Reader) -> Self {
        let ReadSpan { publishers, policy, fields, .. } = ReadSpan::in_epoch(topic, reader, topic.epoch());
        Self {
            name: reader.name.clone(),
            from_epoch: reader.first_epoch(),
            publishers,
            authority: *id == topic.zone.key_id(),
            policy,
            fields,
            reads: ReadSpan::all(topic, reader),
        }
    }
}

impl AggregateInfo {
    fn of(lock: &Lock) -> Result<Option<Self>> {
        let Some(layout) = lock.layout() else { return Ok(None) };
        let product =
            |&(a, b): &(usize, usize)| format!("{}*{}", layout.fields[a].name, layout.fields[b].name);
        Ok(Some(Self {
            fields: layout.fields.clone(),
            variance: layout.variance,
            products: layout.products.iter().map(product).collect(),
            window_s: layout.window_s,
            min_publishers: layout.min_publishers,
            max_readings: layout.readings_max,
            reading_bytes: lock.capsule_bytes()?,
        }))
    }
}

impl Log {
    pub fn by_topic(logs: Vec<TopicLog>) -> BTreeMap<String, Self> {
        let mut by_topic = BTreeMap::new();
        for log in logs {
            let messages = log.messages();
            let lost = log.losses();
            let TopicLog {
                topic,
                first_seq,
                end_seq,
                bytes,
                upload_bytes,
                key_bytes,
                deliveries,
                trouble,
                links,
                ..
            } = log;
            let trouble = Some(plain(&trouble)).filter(|trouble| !trouble.is_empty());
            let links = LinkReport { trouble, status: links.unwrap_or_default() };
            let seqs = first_seq..end_seq.max(first_seq);
            by_topic.insert(
                topic,
                Self { seqs, messages, lost, bytes, upload_bytes, key_bytes, deliveries, links },
            );
        }
        by_topic
    }
}

impl fmt::Display for TeamRights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}:{}", self.team, self.rights)
    }
}

impl Serialize for TeamRights {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
