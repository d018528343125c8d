//! A topic as its chain describes it: lock, settings, epochs, and who may do what in which epoch.

mod apply;
mod expiry;
mod locks;
mod reader;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::expiry::SignedTime;
pub use self::{expiry::Confirmation, reader::Reader};
use crate::{
    Compression, Digest, Error, Name, Result, Token, ZoneId,
    aggregate::Layout,
    error,
    generation::Generation,
    grant::{Rights, TeamGrant},
    link::{Hop, Link, Upstream},
    lock::{Holder, Lock, LockKind},
    policy::Schema,
    signature::{KeyId, ShortKey},
    statement::ChainId,
};

/// A topic's limits. `None` is unlimited.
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

/// One topic's state. Only its [`Ledger`](crate::ledger::Ledger) changes it, a statement at a time.
#[derive(Clone, Debug)]
pub struct Topic {
    pub zone: ZoneId,
    pub name: Name,
    pub settings: Settings,
    /// How publishers compress in the current epoch. A linked topic has no publishers, so its origin's counts.
    pub compression: Compression,
    /// Whether readers accept compressed records. It outlasts a deletion, as a publisher's sealed chunks can.
    pub ever_had_compression: bool,
    /// Epochs count from 1 and go on counting when a deleted topic is made again.
    pub first_epoch: u64,
    /// The members who may read, and the zones that have a link.
    pub readers: BTreeMap<KeyId, Reader>,
    /// Whether the topic was ever limited. If it was not, a broker that says that records expired is lying.
    pub ever_had_retention: bool,
    /// Where a linked topic comes from. [`Self::source`] says whether a topic is linked.
    pub upstream: Option<Upstream>,
    /// The links to other zones. Removed links stay, so that their zones can learn of it.
    pub links: BTreeMap<ZoneId, Link>,
    pub team_grants: Vec<TeamGrant>,
    /// For each member, the rights that the allow-list gave it for being in a team.
    pub conditions: BTreeMap<KeyId, Vec<(Rights, Name)>>,
    /// The rights that have been taken from each member, and not given back.
    pub revoked: BTreeMap<KeyId, Rights>,
    /// The reader, epoch and publisher of each strike that the authority has acted on.
    pub strikes: BTreeSet<(KeyId, u64, KeyId)>,
    /// The generations that restores have begun, oldest first. They outlast a deletion, as the log's numbers do.
    pub generations: Vec<Generation>,
    /// The index of the newest statement that deleted the topic.
    pub last_deletion: Option<u64>,
    /// What members hold [in their own right](Self::own), for those to whom a team has lent something.
    own: BTreeMap<KeyId, Held>,
    /// Each lock that the topic has had, with its first epoch. The list is empty if the topic does not exist.
    locks: Vec<(u64, Lock)>,
    epochs: Vec<Epoch>,
    /// When each member could publish. Past publishers stay, because their records do.
    publishers: BTreeMap<KeyId, Vec<Tenure>>,
    /// When the authority last signed a statement or a confirmation. `None` until the topic is made.
    signed: Option<SignedTime>,
    /// The newest [`Confirmation`] of the chain's last statement, as it was signed.
    confirmation: Option<Bytes>,
}

/// Where a topic's messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Members of this zone publish them.
    Publishers,
    /// They come over a link from another zone.
    Link,
}

/// The hash and the time of the statement that started an epoch.
#[derive(Clone, Copy, Debug)]
struct Epoch {
    id: Digest,
    started_s: u64,
    /// When the authority had last signed for the topic before that.
    preceded_s: Option<u64>,
}

/// What one member holds.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub publish: bool,
    pub reader: Option<Reader>,
}

/// The end of the epochs of a [`Tenure`] that has not been revoked.
const UNENDED: u64 = u64::MAX;

/// A time in which a member may publish.
#[derive(Clone, Debug)]
pub struct Tenure {
    pub name: Name,
    pub(crate) short_key: ShortKey,
    epochs: Range<u64>,
}

impl Topic {
    pub(crate) fn new(zone: ZoneId, name: Name) -> Self {
        Self {
            zone,
            name,
            settings: Settings::default(),
            compression: Compression::None,
            ever_had_compression: false,
            first_epoch: 1,
            readers: BTreeMap::new(),
            ever_had_retention: false,
            upstream: None,
            links: BTreeMap::new(),
            team_grants: Vec::new(),
            conditions: BTreeMap::new(),
            revoked: BTreeMap::new(),
            strikes: BTreeSet::new(),
            generations: Vec::new(),
            last_deletion: None,
            own: BTreeMap::new(),
            locks: Vec::new(),
            epochs: Vec::new(),
            publishers: BTreeMap::new(),
            signed: None,
            confirmation: None,
        }
    }

    pub fn exists(&self) -> bool {
        !self.locks.is_empty()
    }

    /// The lock of the current epoch. An earlier epoch's lock may have another form, and is of the same kind.
    pub fn lock(&self) -> Result<&Lock> {
        self.newest_lock().ok_or_else(|| denied(&self.name, "use"))
    }

    fn newest_lock(&self) -> Option<&Lock> {
        self.locks.last().map(|(_, lock)| lock)
    }

    /// Whether the topic exists and has a lock of this kind.
    pub fn has_lock(&self, kind: LockKind) -> bool {
        self.newest_lock().is_some_and(|lock| lock.kind() == kind)
    }

    /// The attributes of an attribute topic; `None` for any other.
    pub fn schema(&self) -> Option<&Arc<Schema>> {
        self.newest_lock()?.schema()
    }

    /// The fields of an aggregate topic; `None` for any other.
    pub fn layout(&self) -> Option<&Arc<Layout>> {
        self.newest_lock()?.layout()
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
            Ok(self.epochs[epoch as usize - 1].id)
        } else {
            Err(error!(Tampered: Altered, "{} has no epoch {epoch}", self.name))
        }
    }

    /// When the current epoch started, by the authority's clock.
    pub fn epoch_started_s(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.started_s)
    }

    /// When that epoch started, by the authority's clock; `None` if it has not.
    pub fn started_s(&self, epoch: u64) -> Option<u64> {
        Some(self.epochs.get(usize::try_from(epoch.checked_sub(1)?).ok()?)?.started_s)
    }

    /// When the epoch before the current one started, by the authority's clock.
    pub fn previous_epoch_started_s(&self) -> Option<u64> {
        self.epochs.iter().nth_back(1).map(|epoch| epoch.started_s)
    }

    /// Whether the authority has signed a generation for the store that drew this id.
    pub fn has_generation(&self, restore: &Token) -> bool {
        self.generations.iter().any(|generation| generation.restore == *restore)
    }

    /// The member's tenure that covers the epoch; `None` if it could not publish then.
    pub fn tenure(&self, member: &KeyId, epoch: u64) -> Option<&Tenure> {
        self.publishers.get(member)?.iter().find(|tenure| tenure.epochs.contains(&epoch))
    }

    pub fn may_publish(&self, member: &KeyId) -> bool {
        self.tenure(member, self.epoch()).is_some()
    }

    /// The members who may publish now.
    pub fn publishers(&self) -> impl Iterator<Item = (&KeyId, &Name)> {
        self.publishers.keys().filter_map(|id| Some((id, &self.tenure(id, self.epoch())?.name)))
    }

    /// The members who could publish and no longer may, each with the first epoch in which it could not.
    pub fn former_publishers(&self) -> impl Iterator<Item = (KeyId, u64)> {
        self.publishers.iter().filter_map(|(id, tenures)| {
            let ended = tenures.last().filter(|tenure| tenure.epochs.end != UNENDED)?;
            Some((*id, ended.epochs.end))
        })
    }

    /// The members who may publish now, and could in an earlier epoch, whose key they may still be using.
    pub fn earlier_publishers(&self) -> impl Iterator<Item = (&KeyId, &Name)> {
        self.publishers().filter(|(id, _)| self.publishers[id][0].epochs.start < self.epoch())
    }

    /// A member that may read an epoch in which a member of that name or key could publish, and whether one still can.
    pub fn reading_publisher(&self) -> Option<(&Name, bool)> {
        let mut ends = BTreeMap::new();
        for Tenure { name, epochs, .. } in self.publishers.values().flatten() {
            let end = ends.entry(name).or_insert(epochs.end);
            *end = epochs.end.max(*end);
        }
        for (id, reader) in &self.readers {
            if *id == self.zone.key_id() || self.link_of(id).is_some() {
                continue;
            }
            let end_of_key =
                self.publishers.get(id).and_then(|tenures| tenures.last()).map(|last| last.epochs.end);
            let end_of_name = ends.get(&reader.name).copied();
            if let Some(end) = end_of_key.max(end_of_name)
                && end > reader.first_epoch()
            {
                return Some((&reader.name, end == UNENDED));
            }
        }
        None
    }

    pub fn admits(&self, member: &KeyId) -> bool {
        self.may_publish(member) || self.readers.contains_key(member)
    }

    pub fn reader(&self, member: &KeyId) -> Result<&Reader> {
        self.readers.get(member).ok_or_else(|| denied(&self.name, "subscribe to"))
    }

    pub fn rights(&self, member: &KeyId) -> Rights {
        Rights { publish: self.may_publish(member), subscribe: self.readers.contains_key(member) }
    }

    /// What a member holds in its own right, and would keep if it left all its teams.
    pub fn own(&self, member: &KeyId) -> Held {
        let all = || Held { publish: self.may_publish(member), reader: self.readers.get(member).cloned() };
        self.own.get(member).cloned().unwrap_or_else(all)
    }

    /// The member's own rights that depend on a team for which `counts` holds.
    pub fn conditional(&self, member: &KeyId, counts: impl Fn(&Name) -> bool) -> Rights {
        let mut all = Rights::default();
        for (rights, team) in self.conditions.get(member).into_iter().flatten() {
            if counts(team) {
                all = all.or(*rights);
            }
        }
        all
    }

    /// The name of a member who may publish, or once could.
    pub fn publisher_name(&self, member: &KeyId) -> Option<&Name> {
        self.publishers.get(member)?.last().map(|tenure| &tenure.name)
    }

    /// The link in force that `reader` stands for, if that reader is a zone.
    pub fn link_of(&self, reader: &KeyId) -> Option<&Link> {
        self.link(&ZoneId::founded_by(*reader))
    }

    /// The zone's link, if it is in force.
    pub fn link(&self, zone: &ZoneId) -> Option<&Link> {
        self.links.get(zone).filter(|link| link.ended.is_none())
    }

    /// The zones through which the topic comes, the publishers' first. Empty unless it is linked.
    pub fn path(&self) -> &[Hop] {
        self.upstream.as_ref().map_or(&[], |upstream| &upstream.path)
    }

    /// The topic's chain in each of those zones.
    pub fn upstream_chains(&self) -> impl Iterator<Item = ChainId> {
        self.path().iter().map(|hop| self.chain().of(hop.key.zone_id()))
    }

    /// Whether the topic is that zone's own, or comes through it.
    pub fn has_passed(&self, zone: &ZoneId) -> bool {
        *zone == self.zone || self.path().iter().any(|hop| hop.key.zone_id() == *zone)
    }

    pub fn source(&self) -> Source {
        if self.upstream.is_some() { Source::Link } else { Source::Publishers }
    }

    pub fn is_followed(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.is_followed)
    }

    /// The re-encryptions that a capsule in this zone's log can still take, its delivery among them.
    pub fn hops_left(&self) -> Result<u32> {
        Ok(self.lock()?.hops()?.saturating_sub(u32::try_from(self.path().len()).unwrap_or(u32::MAX)))
    }

    fn has_publisher_keys(&self) -> bool {
        self.newest_lock().is_some_and(Lock::has_publisher_keys)
    }

    /// The [`Holder::publisher`] of the keys that serve this publisher's capsules.
    pub fn scope(&self, publisher: &KeyId) -> Option<KeyId> {
        if self.has_publisher_keys() { Some(*publisher) } else { self.upstream_zone() }
    }

    fn upstream_zone(&self) -> Option<KeyId> {
        self.upstream.as_ref().map(|upstream| upstream.zone.key_id())
    }

    /// Whether the grants call for this key.
    pub fn calls_for(&self, epoch: u64, Holder { publisher, reader }: &Holder) -> bool {
        let granted = |(member, serial): (KeyId, u64)| {
            self.reader(&member)
                .is_ok_and(|reader| reader.serial == serial && reader.covers(publisher.as_ref(), epoch))
                && self.link_of(&member).is_none_or(|link| self.keying(link, epoch).is_some())
        };
        let is_in_scope = match publisher {
            Some(publisher) if self.has_publisher_keys() => self.tenure(publisher, epoch).is_some(),
            _ => !self.has_publisher_keys() && *publisher == self.upstream_zone(),
        };
        (self.first_epoch..=self.epoch()).contains(&epoch) && is_in_scope && reader.is_none_or(granted)
    }

    /// Every key of an epoch that the grants call for.
    pub fn holders(&self, epoch: u64) -> impl Iterator<Item = Holder> {
        let publishers = self.publishers.keys().filter(|_| self.has_publisher_keys()).copied();
        let readers = self.readers.iter().map(|(member, reader)| Some((*member, reader.serial)));
        std::iter::once(self.upstream_zone())
            .chain(publishers.map(Some))
            .flat_map(move |publisher| {
                std::iter::once(None).chain(readers.clone()).map(move |reader| Holder { publisher, reader })
            })
            .filter(move |holder| self.calls_for(epoch, holder))
    }
}

/// The one answer for a topic that does not exist and a topic that the asker may not use.
pub fn denied(topic: &str, action: &str) -> Error {
    error!(
        Denied,
        "you may not {action} {topic}: you have no such grant, it was revoked, or there is no such topic"
    )
    .with_hint(format!(
        "check the name with `veilbus topic list`, or ask for a grant with `veilbus request {topic}`"
    ))
}
