//! What each step of a statement does to a topic, and the rules that it must keep.

use std::collections::BTreeMap;

use super::{Epoch, Held, Reader, Source, Tenure, Topic, UNENDED};
use crate::{
    Compression, Digest, Name, ZoneId,
    aggregate::{ALL_FIELDS, FieldSet},
    generation::{Generation, START_MAX},
    grant::Rights,
    link::{Coverage, Hop, Keying, Link, Upstream},
    lock::LockKind,
    policy::Policy,
    signature::KeyId,
    statement::{Broken, TopicStep, require},
};

/// The statement that is being applied.
struct Context {
    index: u64,
    hash: Digest,
    time_s: u64,
    /// Whether a step so far calls for a new epoch that has not been started.
    epoch_due: bool,
    /// Whether [`TopicStep::ForTeams`] has been passed.
    lending: bool,
}

impl Topic {
    pub(crate) fn apply(
        &mut self,
        index: u64,
        hash: Digest,
        time_s: u64,
        steps: Vec<TopicStep>,
    ) -> Result<(), Broken> {
        let mut context = Context { index, hash, time_s, epoch_due: false, lending: false };
        for step in steps {
            self.step(&mut context, step)?;
        }
        self.note_statement(time_s);
        require(
            !context.epoch_due,
            "making a topic, changing its lock or its compression, and revoking a member each start an epoch",
        )
    }

    fn step(&mut self, context: &mut Context, step: TopicStep) -> Result<(), Broken> {
        if !matches!(step, TopicStep::NewGeneration { .. }) {
            require(
                self.exists() != matches!(step, TopicStep::Create(_)),
                "a topic is made once, and first",
            )?;
        }
        let epoch = self.epoch();
        let next_epoch = epoch + 1;
        match step {
            TopicStep::Create(lock) => {
                self.locks = vec![(next_epoch, lock)];
                self.first_epoch = next_epoch;
                context.epoch_due = true;
            }
            TopicStep::Relock(lock) => {
                let is_allowed = self.newest_lock().is_some_and(|old| old.may_become(&lock));
                require(is_allowed, "a lock can only gain a layer, or hops")?;
                self.locks.push((next_epoch, lock));
                context.epoch_due = true;
            }
            TopicStep::Configure(settings) => {
                self.ever_had_retention |= settings.has_retention();
                self.settings = settings;
            }
            TopicStep::Compress(compression) => {
                require(!self.has_lock(LockKind::Aggregate), "an aggregate topic has nothing to compress")?;
                self.ever_had_compression |= compression != Compression::None;
                self.compression = compression;
                context.epoch_due = true;
            }
            TopicStep::NewEpoch { .. } => {
                require(!self.is_epoch_from(context), "a statement starts one epoch at most")?;
                let preceded_s = self.signed.map(|signed| signed.time_s);
                self.epochs.push(Epoch { id: context.hash, started_s: context.time_s, preceded_s });
                context.epoch_due = false;
            }
            TopicStep::AllowPublish { name, member, short_key } => {
                require(self.source() == Source::Publishers, "a linked topic has no publishers")?;
                let is_new = !self.may_publish(&member);
                let own = self.own_share(context, member);
                require(!context.epoch_due && (is_new || own.is_some()), "a publisher is added once")?;
                if let Some(own) = own {
                    own.publish |= !context.lending;
                }
                if is_new {
                    let tenure = Tenure { name, short_key, epochs: epoch..UNENDED };
                    self.publishers.entry(member).or_default().push(tenure);
                }
                self.restore(&member, Rights::PUBLISH);
            }
            TopicStep::AllowSubscribe { name, member, from_epoch, publisher: None }
                if self.has_lock(LockKind::Aggregate) =>
            {
                self.allow_fields(context, name, member, from_epoch, ALL_FIELDS)?
            }
            TopicStep::AllowFields { name, member, from_epoch, fields } => {
                self.allow_fields(context, name, member, from_epoch, fields)?
            }
            TopicStep::AllowSubscribe { name, member, from_epoch, publisher } => {
                require(publisher.is_none() || self.has_publisher_keys(), "the publishers share a key")?;
                require(
                    !self.has_lock(LockKind::Attribute),
                    "a reader of an attribute topic needs a policy",
                )?;
                require(self.link_of(&member).is_none(), "the key is a linked zone's")?;
                self.allow(context, name, member, from_epoch, |reader| {
                    reader.approve(publisher.clone(), from_epoch)
                })?;
            }
            TopicStep::AllowPolicy { name, member, from_epoch, policy } => {
                let schema = self.schema().ok_or("the topic has no attributes")?;
                let policy = Policy::parse(schema, &policy).map_err(|_| "the policy is malformed")?;
                let serial = context.index;
                let may_repeat = self.own_share(context, member).is_some();
                self.allow(context, name, member, from_epoch, |reader| {
                    let is_same = |(known, from): &(Policy, u64)| *known == policy && *from <= from_epoch;
                    if !(may_repeat && reader.policies.iter().any(is_same)) {
                        reader.approve(None, from_epoch);
                        reader.policies.push((policy.clone(), from_epoch));
                        reader.serial = serial;
                    }
                })?;
            }
            TopicStep::RevokePublish(member) => {
                require(self.may_publish(&member), "no such publisher")?;
                let tenure = self.publishers.get_mut(&member).and_then(|tenures| tenures.last_mut());
                tenure.ok_or("no such publisher")?.epochs.end = next_epoch;
                if let Some(own) = self.own.get_mut(&member) {
                    own.publish = false;
                }
                self.revoked.entry(member).or_default().publish = true;
                context.epoch_due = true;
            }
            TopicStep::RevokeSubscribe(member) => {
                self.readers.remove(&member).ok_or("no such reader")?;
                if let Some(own) = self.own.get_mut(&member) {
                    own.reader = None;
                }
                self.revoked.entry(member).or_default().subscribe = true;
                if let Some(link) = self.links.get_mut(&ZoneId::founded_by(member)) {
                    link.ended.get_or_insert(context.index);
                }
                context.epoch_due = true;
            }
            TopicStep::Delete => {
                let epochs = std::mem::take(&mut self.epochs);
                let mut links = std::mem::take(&mut self.links);
                for link in links.values_mut() {
                    link.ended.get_or_insert(context.index);
                }
                let empty = Self::new(self.zone, self.name.clone());
                let ever_had_compression = self.ever_had_compression;
                let generations = std::mem::take(&mut self.generations);
                *self = Self {
                    epochs,
                    links,
                    generations,
                    ever_had_compression,
                    first_epoch: next_epoch,
                    last_deletion: Some(context.index),
                    ..empty
                };
            }
            TopicStep::NewGeneration { restore, lost } => {
                let is_published_here = self.exists() && self.source() == Source::Publishers;
                require(!is_published_here || self.is_epoch_from(context), "a generation starts an epoch")?;
                let last_start = self.generations.last().map_or(0, |last| last.lost.end);
                let is_ahead = last_start.max(lost.start) < lost.end && lost.end < START_MAX;
                require(is_ahead && !self.has_generation(&restore), "the generation is not new")?;
                self.generations.push(Generation { restore, lost, epoch });
            }
            TopicStep::Follow(path) => self.follow(path)?,
            TopicStep::Unfollow => {
                self.upstream.as_mut().ok_or("the topic is not linked")?.is_followed = false
            }
            TopicStep::AllowLink { name, key, from_epoch, since } => {
                let zone = key.zone_id();
                require(self.hops_left().is_ok_and(|hops| hops > 1), "the topic has no hop left for a link")?;
                require(!self.has_passed(&zone), "the link makes a cycle")?;
                require(!self.readers.contains_key(&zone.key_id()), "the zone reads the topic already")?;
                self.allow(context, name.clone(), zone.key_id(), from_epoch, |reader| {
                    reader.approve(None, from_epoch)
                })?;
                let is_late = from_epoch > self.first_epoch;
                let coverage = match self.links.get(&zone).filter(|old| old.since == since) {
                    Some(_) if is_late => Coverage::Broken,
                    Some(old) => old.coverage,
                    None if is_late => Coverage::FromLater,
                    None => Coverage::Whole,
                };
                let link = Link { name, key, since, from_epoch, coverage, ended: None, keyings: Vec::new() };
                self.links.insert(zone, link);
            }
            TopicStep::KeyLink { zone, to_epoch, key } => {
                let link = self.link(&zone).ok_or("no such link")?;
                require(
                    to_epoch >= link.since && to_epoch > link.newest_epoch(),
                    "the link's key is not new",
                )?;
                let unkeyed = self.first_unkeyed_epoch(link);
                require(
                    unkeyed.is_some() || self.is_epoch_from(context),
                    "re-keying a link starts an epoch",
                )?;
                let keying = Keying { from_epoch: unkeyed.unwrap_or(epoch), to_epoch, key };
                self.links.get_mut(&zone).ok_or("no such link")?.keyings.push(keying);
            }
            TopicStep::AllowTeam(grant) => self.team_grants.push(grant),
            TopicStep::RevokeTeam(team, rights) => self.team_grants.retain_mut(|given| {
                if given.team == team {
                    given.grant.rights = given.grant.rights.without(rights);
                }
                given.grant.rights.any()
            }),
            TopicStep::Condition { member, rights, team } => {
                let conditions = self.conditions.entry(member).or_default();
                for (earlier, _) in conditions.iter_mut() {
                    *earlier = earlier.without(rights);
                }
                conditions.retain(|(earlier, _)| earlier.any());
                if let Some(team) = team {
                    conditions.push((rights, team));
                }
            }
            TopicStep::ForTeams => context.lending = true,
            TopicStep::NoteStrike { reader, epoch, publisher, .. } => {
                self.strikes.insert((reader, epoch, publisher));
            }
        }
        Ok(())
    }

    /// Whether the statement that is being applied has started the current epoch.
    fn is_epoch_from(&self, context: &Context) -> bool {
        self.epochs.last().is_some_and(|epoch| epoch.id == context.hash)
    }

    fn follow(&mut self, path: Vec<Hop>) -> Result<(), Broken> {
        let zone = path.last().ok_or("the path is empty")?.key.zone_id();
        let is_new = self.epoch() < self.first_epoch;
        require(is_new || self.path() == path, "a topic is linked when it is made, to one place")?;
        require(path.iter().all(|hop| hop.key.zone_id() != self.zone), "the link makes a cycle")?;
        self.upstream = Some(Upstream { path, zone, is_followed: true });
        require(!self.has_publisher_keys(), "a linked topic has one key")?;
        require(self.hops_left().is_ok_and(|hops| hops > 0), "the topic has no hop left for its readers")
    }

    fn allow_fields(
        &mut self,
        context: &Context,
        name: Name,
        member: KeyId,
        from_epoch: u64,
        fields: FieldSet,
    ) -> Result<(), Broken> {
        require(self.has_lock(LockKind::Aggregate), "the topic has no fields")?;
        require(self.link_of(&member).is_none(), "the key is a linked zone's")?;
        self.allow(context, name, member, from_epoch, |reader| {
            reader.approve(None, from_epoch);
            *reader.fields.entry(from_epoch).or_default() |= fields;
        })
    }

    /// Changes what a member may read, and unless that is lent, what it may read in its own right.
    fn allow(
        &mut self,
        context: &Context,
        name: Name,
        member: KeyId,
        from_epoch: u64,
        change: impl Fn(&mut Reader),
    ) -> Result<(), Broken> {
        require((self.first_epoch..=self.epoch()).contains(&from_epoch), "no such epoch")?;
        let new = Reader {
            name,
            serial: context.index,
            approvals: BTreeMap::new(),
            policies: Vec::new(),
            fields: BTreeMap::new(),
        };
        if let Some(own) = self.own_share(context, member).filter(|_| !context.lending) {
            change(own.reader.get_or_insert_with(|| new.clone()));
        }
        change(self.readers.entry(member).or_insert(new));
        self.restore(&member, Rights::SUBSCRIBE);
        Ok(())
    }

    /// What a member holds in its own right, which is set apart when a team first lends it something.
    fn own_share(&mut self, context: &Context, member: KeyId) -> Option<&mut Held> {
        if context.lending {
            let own = self.own(&member);
            self.own.insert(member, own);
        }
        self.own.get_mut(&member)
    }

    fn restore(&mut self, member: &KeyId, rights: Rights) {
        if let Some(revoked) = self.revoked.get_mut(member) {
            *revoked = revoked.without(rights);
        }
    }
}
