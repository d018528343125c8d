//! Making, re-keying and removing links, at either end.

use std::sync::Arc;

use bytes::Bytes;
use veilbus_envelope::{
    Name, Result, error,
    grant::{History, Rights},
    ledger::Ledger,
    link::{LinkFile, LinkTarget, Offer},
    lock::{first_secret, linked_key},
    random::Secret,
    signature::KeyId,
    statement::{ChainId, Change, TopicStep, ZoneStep},
    topic::{Settings, Topic},
};

use super::{Draft, Plan};

/// Refuses what only the publishers' zone can have.
pub fn check_own(topic: &Topic, what: &str) -> Result<()> {
    let Some(origin) = topic.path().first() else { return Ok(()) };
    Err(error!(Invalid, "{} comes over a link, so it cannot have {what} here", topic.name)
        .with_hint(format!("that is for the zone {}, where it is published", origin.name)))
}

impl Draft {
    /// Lets other zones see the topic's parameter set in `zone.pub`, if it has a hop to spare for them.
    pub(super) fn list_if_linkable(&mut self, name: &Name) -> Result<()> {
        let topic = self.topic(name)?;
        match topic.lock()?.params_bytes() {
            Some(params) if topic.hops_left()? > 1 && !self.ledger.zone().linkable.contains(params) => {
                self.sign(Change::Zone(vec![ZoneStep::Linkable(params.clone())]))
            }
            _ => Ok(()),
        }
    }

    /// Links the zone that made the offer, or re-keys its link. `other` is what the offer shows of it.
    pub fn accept_offer(&mut self, offer: &Offer, other: &Ledger, history: History) -> Result<()> {
        let (topic, since) = self.check_offer(offer, other)?;
        let (zone, mut plan) = (other.id(), Plan::default());
        let kept = topic.link(&zone).filter(|link| link.since == since);
        if kept.is_none() {
            plan.revoke(&topic, zone, Rights::SUBSCRIBE);
            let from_epoch = match history {
                History::All => self.grantable(&topic, topic.first_epoch),
                History::None => topic.epoch() + 1,
            };
            plan.new_epoch |= from_epoch > topic.epoch();
            let (name, key) = (other.zone().name().parse()?, other.key().clone());
            plan.allow.push(TopicStep::AllowLink { name, key, from_epoch, since });
        } else if history == History::None {
            tracing::warn!("the link exists, and keeps the history that it has");
        }
        self.carry_out(&topic, plan)?;
        self.take_in(ChainId::Zone.of(zone), &offer.zone.statements)?;
        let params = topic.lock()?.params_bytes();
        if let Some((_, key)) = offer.keys.iter().find(|(set, _)| Some(set) == params) {
            self.key_link(&topic.name, zone, LinkTarget { epoch: offer.epoch, public_key: key.clone() })?;
        }
        Ok(())
    }

    /// Returns the topic, and its first epoch in the other zone.
    fn check_offer(&self, offer: &Offer, other: &Ledger) -> Result<(Arc<Topic>, u64)> {
        let (Offer { upstream: (addressee, addressee_id), topic: name, .. }, zone) =
            (offer, other.zone().name());
        if *addressee_id != self.ledger.id() {
            return Err(error!(
                Invalid,
                "the offer is addressed to another zone: {addressee}, {addressee_id}"
            )
            .with_hint("have it made again, with this zone's zone.pub as `--from`"));
        }
        let topic = self.topic(name)?;
        let way: Vec<_> =
            topic.path().iter().map(|hop| &*hop.name).chain([self.ledger.zone().name()]).collect();
        if topic.has_passed(&other.id()) {
            let way = way.join(" > ");
            return Err(error!(
                Invalid,
                "the link would make a cycle: {name} goes {way}, and back to {zone}"
            ));
        }
        let since = offer.since.ok_or_else(|| {
            error!(Invalid, "the zone {zone} has a topic {name} already, which does not come from this zone")
                .with_hint("a zone gets a topic from one place; it must delete that one, and offer again")
        })?;
        let lock = topic.lock()?;
        if lock.params_bytes().is_none() {
            return Err(error!(
                Invalid,
                "{name} has the {} lock, and only delegated and aggregate topics can be linked",
                lock.name()
            ));
        }
        if topic.hops_left()? < 2 {
            let (hops, needed) = (lock.hops()?, way.len() + 1);
            return Err(error!(
                Invalid,
                "{name} has no hop left for this link: it has `--hops {hops}`, and reading it in {zone} \
                 takes {needed}"
            )
            .with_hint(format!(
                "the delivery is a hop too; {} needs a topic with `--hops {needed}`",
                way[0]
            )));
        }
        self.ledger.trail(&topic)?.cut.map_or(Ok(()), Err)?;
        if self.ledger.roster().name_of(&other.id()).is_some() {
            return Err(error!(Invalid, "the zone {zone} has the key of a member of this one"));
        }
        let others = topic.links.iter().filter(|(id, link)| link.ended.is_none() && **id != other.id());
        if others.map(|(_, link)| &*link.name).chain(way).any(|known| known == zone) {
            return Err(error!(Invalid, "another zone called {zone}, with another key, has {name} already")
                .with_hint("the offer may be forged; compare its fingerprint with that zone's authority"));
        }
        match topic.links.get(&other.id()) {
            Some(link) if link.since > since || link.since == since && link.newest_epoch() > offer.epoch => {
                Err(error!(Invalid, "the offer is older than what this zone has from {zone}")
                    .with_hint("have it run `veilbus link offer` again"))
            }
            _ => Ok((topic, since)),
        }
    }

    /// Leads a link to the other zone's new key, in a new epoch: those who held the old key, with both
    /// brokers' help, can open this zone's current one. Returns whether the key was new.
    pub(crate) fn key_link(&mut self, name: &Name, zone: KeyId, target: LinkTarget) -> Result<bool> {
        let topic = self.topic(name)?;
        let link = topic.link(&zone).ok_or_else(|| error!(Denied, "that zone has no link to {name}"))?;
        let (to_epoch, key) = (target.epoch, target.digest());
        let is_new = to_epoch >= link.since && to_epoch > link.newest_epoch();
        if is_new {
            target.check(&topic)?;
            let allow = vec![TopicStep::KeyLink { zone, to_epoch, key }];
            self.carry_out(&topic, Plan { new_epoch: !link.keyings.is_empty(), allow, ..Plan::default() })?;
        }
        if is_new || link.keyings.iter().any(|keying| keying.key == key) {
            self.targets.push((name.clone(), target));
        }
        Ok(is_new)
    }

    /// Makes the linked topic, or takes its link up again. `other` is what the file shows of the upstream
    /// zone, and `offered` the secret of this zone's open offer to it.
    pub(crate) fn import_link(
        &mut self,
        file: &LinkFile,
        other: &Ledger,
        offered: Option<Secret>,
    ) -> Result<()> {
        let (LinkFile { downstream: (addressee, addressee_id), topic: name, .. }, zone) =
            (file, other.zone().name());
        if *addressee_id != self.ledger.id() {
            return Err(error!(Invalid, "the link file is for another zone: {addressee}, {addressee_id}")
                .with_hint("ask for the file that answers this zone's own offer"));
        }
        let there = other.topic(name).and_then(|there| Some((there, there.link(addressee_id)?)));
        let (there, link) =
            there.ok_or_else(|| error!(Tampered, "the file holds no link of {name} to this zone"))?;
        let path = LinkFile::path(other, there)?;
        let steps = match (self.ledger.topic(name), there.lock()?.params_bytes(), offered) {
            (Some(topic), ..) if topic.path() == path && topic.first_epoch == link.since => {
                Vec::from_iter((!topic.is_followed()).then_some(TopicStep::Follow(path)))
            }
            (Some(_), ..) => {
                return Err(error!(Invalid, "this zone has another topic called {name}").with_hint(format!(
                    "to replace it, run `veilbus topic delete {name}`, and offer again"
                )));
            }
            (None, Some(params), Some(offered)) if link.since == self.ledger.next_epoch(name) => {
                let secret = first_secret(&offered, params);
                let key =
                    LinkTarget { epoch: link.since, public_key: linked_key(&secret, params, other.id())? };
                if link
                    .keyings
                    .iter()
                    .any(|keying| (keying.to_epoch, keying.key) != (key.epoch, key.digest()))
                {
                    return Err(error!(Tampered, "the link does not lead to the key that this zone offered"));
                }
                vec![
                    TopicStep::Create(there.lock()?.linked()?),
                    TopicStep::Configure(Settings { expiry_s: None, ..there.settings }),
                    TopicStep::Follow(path),
                    self.new_epoch(name, secret),
                ]
            }
            _ => {
                return Err(error!(
                    Invalid,
                    "the link file is for the topic {name} of {zone}, and answers no open offer of this zone"
                )
                .with_hint("ask for the file that answers your offer, or run `veilbus link offer` again"));
            }
        };
        if !steps.is_empty() {
            self.sign(Change::Topic(name.clone(), steps))?;
        }
        for (chain, statements) in &file.chains {
            self.take_in(chain.parse::<ChainId>()?.of(other.id()), statements)?;
        }
        let trail = self.ledger.trail(&self.topic(name)?);
        let trail =
            trail.map_err(|cause| error!(Tampered, "the file does not prove the topic's way: {cause}"))?;
        if trail.origin.upstream.is_some() || trail.origin.lock()?.linked()? != there.lock()?.linked()? {
            return Err(error!(
                Tampered,
                "the file's topic is not the one that {} publishes", trail.origin_zone
            ));
        }
        trail.cut.map_or(Ok(()), Err)?;
        self.list_if_linkable(name)
    }

    /// Removes the topic's link to or from the zone of that name.
    pub fn remove_link(&mut self, name: &Name, zone: &Name) -> Result<()> {
        let (topic, mut plan) = (self.topic(name)?, Plan::default());
        let named: Vec<_> = topic.links.iter().filter(|(_, link)| link.name == *zone).collect();
        named.iter().for_each(|(id, _)| plan.revoke(&topic, **id, Rights::SUBSCRIBE));
        match &topic.upstream {
            Some(upstream) if upstream.name() == zone => {
                plan.revoke.extend(upstream.is_followed.then_some(TopicStep::Unfollow))
            }
            _ if named.is_empty() => {
                return Err(error!(Invalid, "{name} has no link to or from a zone {zone}")
                    .with_hint("`veilbus link list` shows the links"));
            }
            _ => {}
        }
        self.carry_out(&topic, plan)
    }

    fn take_in(&mut self, chain: ChainId, statements: &[Bytes]) -> Result<()> {
        for statement in statements {
            self.entries.extend(self.ledger.accept_in(&chain, statement.clone())?);
        }
        Ok(())
    }
}
