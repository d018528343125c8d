//! The lists of topics and of links, and one topic's facts.

use std::ops::Range;

use serde::Serialize;
use veilbus_authority::{
    AggregateInfo, Compression, LinkInfo, LinkState, Overview, ReadSpan, Rights, TopicInfo,
};
use veilbus_envelope::Name;

use super::{
    list::{Natural, Page, Query},
    marks::{self, Mark, Marks},
    owner::Owner,
};

#[derive(Serialize)]
pub struct Entry<'a> {
    name: String,
    mark: Option<Mark>,
    /// `None` if the topic is deleted, and that is not in force.
    facts: Option<Facts<'a>>,
}

/// A [`TopicInfo`] without its lists of members, which can be long.
#[derive(Serialize)]
struct Facts<'a> {
    lock: &'a str,
    zone: &'a str,
    hops: u32,
    per_publisher_keys: bool,
    attributes: &'a [String],
    aggregate: Option<&'a AggregateInfo>,
    compress: Compression,
    first_epoch: u64,
    epoch: u64,
    retain_s: Option<u64>,
    retain_bytes: Option<u64>,
    expiry_s: Option<u64>,
    publishers: usize,
    subscribers: usize,
    links: &'a [LinkInfo],
    messages: Option<u64>,
    first_seq: Option<u64>,
    next_seq: Option<u64>,
    lost: &'a [Range<u64>],
    bytes: Option<u64>,
    upload_bytes: Option<u64>,
    key_bytes: Option<u64>,
    rotation_due: bool,
    /// The rights of the console's owner, and what it may read.
    rights: Rights,
    reads: &'a [ReadSpan],
}

#[derive(Serialize)]
pub struct Links<'a> {
    #[serde(flatten)]
    page: Page<&'a LinkInfo>,
    /// Every link, for the map.
    all: Vec<&'a LinkInfo>,
    fingerprint: String,
    members: usize,
    brokers: Vec<&'a Name>,
}

pub fn list<'a>(owner: &Owner, overview: &'a Overview, query: &Query) -> Page<Entry<'a>> {
    let marks = Marks::of(overview);
    let mut names: Vec<_> = overview.topics.iter().map(|topic| &*topic.name).collect();
    names.extend(marks::removed(&marks.topics));
    query
        .retain(&mut names, |name| format!("{name} {}", overview.topic(name).map_or("", |topic| topic.lock)));
    names.sort_by_cached_key(|name| Natural::of(name));
    query.page(names).map(|name| Entry::new(owner, overview, &marks, name))
}

pub fn one<'a>(owner: &Owner, overview: &'a Overview, name: &str) -> Entry<'a> {
    Entry::new(owner, overview, &Marks::of(overview), name)
}

/// Those that do not work come first.
pub fn links<'a>(overview: &'a Overview, query: &Query) -> Links<'a> {
    let all: Vec<_> = overview.topics.iter().flat_map(|topic| &topic.links).collect();
    let mut rows = all.clone();
    query.retain(&mut rows, |link| format!("{} {} {}", link.topic, link.zone, link.state));
    rows.sort_by_cached_key(|link| (link.state == LinkState::Active, Natural::of(&link.topic)));
    Links {
        page: query.page(rows),
        all,
        fingerprint: overview.ledger.id().to_string(),
        members: overview.ledger.roster().members().count(),
        brokers: overview.ledger.zone().brokers.values().collect(),
    }
}

impl<'a> Entry<'a> {
    fn new(owner: &Owner, overview: &'a Overview, marks: &Marks, name: &str) -> Self {
        let facts = overview.topic(name).and_then(|info| Facts::new(owner, overview, info));
        Self { name: name.to_owned(), mark: marks.topics.get(name).copied(), facts }
    }
}

impl<'a> Facts<'a> {
    fn new(owner: &Owner, overview: &Overview, info: &'a TopicInfo) -> Option<Self> {
        let topic = overview.ledger.topic(&info.name)?;
        let own = info
            .grants
            .iter()
            .find(|grant| grant.name == owner.name && grant.authority == owner.is_authority);
        Some(Self {
            lock: info.lock,
            zone: &info.zone,
            hops: info.hops,
            per_publisher_keys: info.per_publisher_keys,
            attributes: &info.attributes,
            aggregate: info.aggregate.as_ref(),
            compress: info.compress,
            first_epoch: topic.first_epoch,
            epoch: info.epoch,
            retain_s: info.retain_s,
            retain_bytes: info.retain_bytes,
            expiry_s: info.expiry_s,
            publishers: info.publishers.len(),
            subscribers: info.subscribers.len(),
            links: &info.links,
            messages: info.messages,
            first_seq: info.first_seq,
            next_seq: info.next_seq,
            lost: &info.lost,
            bytes: info.bytes,
            upload_bytes: info.upload_bytes,
            key_bytes: info.key_bytes,
            rotation_due: info.rotation_due,
            rights: topic.rights(&owner.id),
            reads: own.map_or(&[], |grant| &grant.reads),
        })
    }
}
