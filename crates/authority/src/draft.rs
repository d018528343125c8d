//! The authority's decisions, turned into statements. Asking for what already holds signs nothing.

use std::{collections::BTreeMap, sync::Arc};

use veilbus_envelope::{
    Name, Result, error,
    identity::{Card, Identity},
    ledger::{Ledger, Link},
    lock::Lock,
    random,
    signature::KeyId,
    statement::{Change, RosterStep, TopicStep, ZoneStep},
    topic::{Reader, Settings, Topic},
    zone::Address,
};
use veilbus_home::now;

use crate::{
    plan::{Approved, Plan, checked_policy},
    secrets::{EpochSecret, Held},
};

/// Changes that will be committed together.
pub struct Draft {
    identity: Arc<Identity>,
    held: Held,
    pub(crate) ledger: Ledger,
    pub(crate) links: Vec<Link>,
    pub(crate) secrets: Vec<EpochSecret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    pub publish: bool,
    pub subscribe: bool,
}

impl Rights {
    pub const BOTH: Self = Self { publish: true, subscribe: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    All,
    /// A new epoch starts, and the reader gets nothing before it.
    None,
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub rights: Rights,
    pub history: History,
    /// The publishers that the readers may read; all of them if this is empty.
    pub publishers: Vec<Name>,
    /// What the readers of an attribute topic may read.
    pub policy: Option<String>,
}

impl Draft {
    pub(crate) fn new(identity: Arc<Identity>, ledger: Ledger, held: Held) -> Self {
        Self { identity, held, ledger, links: Vec::new(), secrets: Vec::new() }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn add_members(&mut self, cards: &[Card]) -> Result<()> {
        let mut new = BTreeMap::new();
        for card in cards {
            let known = self.ledger.roster().id_of(&card.name).and_then(|id| self.ledger.roster().card(&id));
            match known.or(new.get(&card.name).copied()) {
                Some(known) if known == card => continue,
                Some(_) => {
                    return Err(error!(Invalid, "another card already has the name {}", card.name)
                        .with_hint(format!(
                            "for a lost machine, use `veilbus member replace {} CARD`",
                            card.name
                        )));
                }
                None => self.check_new(card)?,
            }
            new.insert(&card.name, card);
        }
        if new.is_empty() {
            return Ok(());
        }
        self.sign(Change::Roster(
            new.into_values().map(|card| RosterStep::Add(Arc::new(card.clone()))).collect(),
        ))
    }

    /// Revokes everything that the members may do, with one new epoch for each of their topics.
    pub fn remove_members(&mut self, names: &[Name]) -> Result<()> {
        let members = self.members(names)?;
        for topic in self.topics() {
            self.revoke(&topic.name, names, Rights::BOTH)?;
        }
        self.sign(Change::Roster(members.into_values().map(RosterStep::Remove).collect()))
    }

    /// Revokes a member's card, and grants the new one what the old one had.
    pub fn replace_member(&mut self, name: &Name, card: &Card) -> Result<()> {
        let (old, new) = (self.member(name)?, card.id());
        if card.name != *name {
            return Err(error!(Invalid, "the card has the name {}, not {name}", card.name)
                .with_hint(format!("make it with `veilbus join --name {name}`")));
        }
        if old == new {
            return Ok(());
        }
        self.check_new(card)?;
        for topic in self.topics() {
            let mut plan = Plan::default();
            plan.revoke(&topic, old, Rights::BOTH);
            if topic.may_publish(&old) {
                plan.allow_publish(card);
            }
            for (&id, reader) in &topic.readers {
                let member = if id == old { new } else { id };
                if id == old {
                    plan.allow_same(&topic, reader, new, |from_epoch| self.grantable(&topic, from_epoch));
                }
                for (publisher, &from_epoch) in &reader.approvals {
                    if publisher.as_ref().is_some_and(|(_, publisher)| *publisher == old) {
                        plan.allow_subscribe(
                            &topic,
                            &reader.name,
                            member,
                            Some((name.clone(), new)),
                            self.grantable(&topic, from_epoch),
                        );
                    }
                }
            }
            self.carry_out(&topic, plan)?;
        }
        self.sign(Change::Roster(vec![RosterStep::Remove(old), RosterStep::Add(Arc::new(card.clone()))]))
    }

    pub fn create_topic(&mut self, name: &Name, lock: Lock, settings: Settings) -> Result<()> {
        if self.ledger.topic(name).is_some() {
            return Err(error!(Invalid, "the topic {name} exists").with_hint(
                "change it with `veilbus topic set`; `veilbus sync` pushes it if it is not yet in force",
            ));
        }
        let epoch = self.new_epoch(name);
        self.sign(Change::Topic(
            name.clone(),
            vec![TopicStep::Create(lock), TopicStep::Configure(settings), epoch],
        ))
    }

    pub fn configure(
        &mut self,
        name: &Name,
        change: impl FnOnce(Settings) -> Result<Settings>,
    ) -> Result<()> {
        let before = self.topic(name)?.settings;
        let settings = change(before)?;
        if settings == before {
            return Ok(());
        }
        self.sign(Change::Topic(name.clone(), vec![TopicStep::Configure(settings)]))
    }

    /// Starts an epoch. The readers in `reissue` get new keys for their whole history, which clears strikes.
    pub fn rotate(&mut self, name: &Name, reissue: &[Name]) -> Result<()> {
        let (topic, mut plan) = (self.topic(name)?, Plan { new_epoch: true, ..Plan::default() });
        if let Some(other) =
            reissue.iter().find(|name| topic.readers.values().all(|reader| reader.name != **name))
        {
            return Err(error!(Invalid, "{other} does not subscribe to {name}")
                .with_hint(format!("`veilbus topic info {name}` shows who does")));
        }
        for (&member, reader) in topic.readers.iter().filter(|(_, reader)| reissue.contains(&reader.name)) {
            plan.revoke(&topic, member, Rights { publish: false, subscribe: true });
            plan.allow_same(&topic, reader, member, |from_epoch| self.grantable(&topic, from_epoch));
        }
        self.carry_out(&topic, plan)
    }

    /// Destroys the topic's secrets here, and its messages and keys at the broker.
    pub fn delete_topic(&mut self, name: &Name) -> Result<()> {
        self.topic(name)?;
        self.sign(Change::Topic(name.clone(), vec![TopicStep::Delete]))
    }

    pub fn grant(&mut self, name: &Name, members: &[Name], grant: &Grant) -> Result<()> {
        let (topic, mut plan) = (self.topic(name)?, Plan::default());
        let Grant { rights, history, publishers, policy } = grant;
        let policy = if rights.subscribe { checked_policy(&topic, policy.as_deref())? } else { None };
        if !publishers.is_empty() && !topic.lock()?.has_publisher_keys() {
            return Err(error!(
                Invalid,
                "the publishers of {name} share one key, so a reader gets all or none"
            )
            .with_hint("`--publishers` needs a topic that was created with `--per-publisher-keys`"));
        }
        let publishers = self.members(publishers)?.into_iter().map(|(name, id)| Some((name.clone(), id)));
        let mut approved: Vec<Approved> = publishers.collect();
        approved.extend(approved.is_empty().then_some(None));
        let from_epoch = match history {
            History::All if rights.subscribe => self.grantable(&topic, topic.first_epoch),
            _ => topic.epoch() + 1,
        };
        for (name, member) in self.members(members)? {
            if let Some(card) =
                self.ledger.roster().card(&member).filter(|_| rights.publish && !topic.may_publish(&member))
            {
                plan.allow_publish(card);
            }
            let reader = topic.readers.get(&member);
            if !grant.publishers.is_empty() && reader.is_some_and(|reader| reader.covers(None, from_epoch)) {
                return Err(error!(
                    Invalid,
                    "{name} may read every publisher of {}, and a grant takes nothing away", topic.name
                )
                .with_hint(format!("first run `veilbus revoke {} {name} --subscribe`", topic.name)));
            }
            if matches!(history, History::None) && reader.is_some() {
                tracing::warn!(
                    "{name} keeps the history that it was granted; only `veilbus revoke` takes it away"
                );
            }
            if let Some(policy) = &policy {
                if reader.map(Reader::first_epoch).is_some_and(|first| self.grantable(&topic, first) > first)
                {
                    return Err(error!(
                        Invalid,
                        "another policy would replace keys of {name} that this home cannot issue"
                    )
                    .with_hint(format!(
                        "to give those epochs up, first run `veilbus topic rotate {} --reissue {name}`",
                        topic.name
                    )));
                }
                plan.widen(&topic, name, member, policy, from_epoch)?;
                continue;
            }
            for publisher in approved.iter().filter(|_| rights.subscribe) {
                if !reader
                    .is_some_and(|reader| reader.covers(publisher.as_ref().map(|(_, id)| id), from_epoch))
                {
                    plan.allow_subscribe(&topic, name, member, publisher.clone(), from_epoch);
                }
            }
        }
        self.carry_out(&topic, plan)
    }

    /// Makes the authority a reader of the topic's whole history. It then reads re-encrypted capsules
    /// like anyone else, so no capsule from outside ever meets the topic's own secret key.
    pub fn read_own(&mut self, name: &Name) -> Result<()> {
        let (topic, mut plan) = (self.topic(name)?, Plan::default());
        if !topic.readers.contains_key(&topic.zone) {
            let (name, from_epoch) = (self.identity.name(), self.grantable(&topic, topic.first_epoch));
            match checked_policy(&topic, topic.schema().map(|_| "true"))? {
                Some(all) => plan.allow_policy(&topic, name, topic.zone, &all, from_epoch),
                None => plan.allow_subscribe(&topic, name, topic.zone, None, from_epoch),
            }
        }
        self.carry_out(&topic, plan)
    }

    pub fn revoke(&mut self, name: &Name, members: &[Name], rights: Rights) -> Result<()> {
        let (topic, mut plan) = (self.topic(name)?, Plan::default());
        self.members(members)?.into_values().for_each(|member| plan.revoke(&topic, member, rights));
        self.carry_out(&topic, plan)
    }

    /// Confirms the current epoch of every topic that has an expiry.
    pub fn confirm_epochs(&mut self) -> Result<()> {
        let expiring = self.topics().into_iter().filter(|topic| topic.settings.expiry_s.is_some());
        expiring.into_iter().try_for_each(|topic| self.sign(Change::Topic(topic.name.clone(), Vec::new())))
    }

    /// Appoints a broker, and returns its keys.
    pub fn add_broker(&mut self, name: Name) -> Result<Identity> {
        if self.broker(&name).is_some() {
            return Err(error!(Invalid, "the zone has a broker called {name}").with_hint(format!(
                "choose another `--name`, or shut that one out with `veilbus authority brokers remove \
                 {name}`"
            )));
        }
        let broker = Identity::broker(name.clone(), self.ledger.key());
        self.sign(Change::Zone(vec![ZoneStep::AddBroker(name, broker.id())])).map(|()| broker)
    }

    /// Shuts a broker out. It holds re-encryption keys, so every topic starts a new epoch.
    pub fn remove_broker(&mut self, name: &Name) -> Result<()> {
        let id = self.broker(name).ok_or_else(|| unknown("broker", name, "authority brokers list"))?;
        self.sign(Change::Zone(vec![ZoneStep::RemoveBroker(id)]))?;
        self.topics().into_iter().try_for_each(|topic| self.rotate(&topic.name, &[]))
    }

    pub fn add_address(&mut self, address: &Address) -> Result<()> {
        if self.ledger.zone().addresses.contains(address) {
            return Ok(());
        }
        self.sign(Change::Zone(vec![ZoneStep::AddAddress(address.clone())]))
    }

    pub fn remove_address(&mut self, address: &Address) -> Result<()> {
        match &self.ledger.zone().addresses[..] {
            addresses if !addresses.contains(address) => {
                Err(unknown("address", address.as_str(), "authority brokers list"))
            }
            [_] => {
                Err(error!(Invalid, "{address} is the zone's only address")
                    .with_hint("add the new one first"))
            }
            _ => self.sign(Change::Zone(vec![ZoneStep::RemoveAddress(address.clone())])),
        }
    }

    pub fn broker(&self, name: &str) -> Option<KeyId> {
        self.ledger.zone().brokers.iter().find(|(_, known)| ***known == *name).map(|(id, _)| *id)
    }

    fn carry_out(&mut self, topic: &Topic, Plan { revoke: mut steps, new_epoch, allow }: Plan) -> Result<()> {
        steps.extend(new_epoch.then(|| self.new_epoch(&topic.name)));
        steps.extend(allow);
        if steps.is_empty() {
            return Ok(());
        }
        self.sign(Change::Topic(topic.name.clone(), steps))
    }

    fn new_epoch(&mut self, topic: &Name) -> TopicStep {
        let epoch = self.ledger.topic_ever(topic).map_or(0, |topic| topic.epoch()) + 1;
        self.held.insert((topic.clone(), epoch));
        self.secrets.push(EpochSecret { topic: topic.clone(), epoch, secret: random::secret() });
        TopicStep::NewEpoch { salt: random::bytes() }
    }

    /// The first epoch, from `wanted` on, after which this home lacks no secret. It may be the next one.
    fn grantable(&self, topic: &Topic, wanted: u64) -> u64 {
        let lacking =
            (wanted..=topic.epoch()).rfind(|epoch| !self.held.contains(&(topic.name.clone(), *epoch)));
        lacking.map_or(wanted, |epoch| {
            tracing::warn!(
                "this home is older than epoch {epoch} of {} and lacks its secret, so new keys cover only \
                 later epochs",
                topic.name
            );
            epoch + 1
        })
    }

    fn sign(&mut self, change: Change) -> Result<()> {
        self.links.push(self.ledger.sign(self.identity.signing_key(), now().as_secs(), change)?);
        Ok(())
    }

    fn check_new(&self, card: &Card) -> Result<()> {
        if card.zone != self.ledger.id() {
            return Err(error!(Invalid, "the card of {} was made for another zone", card.name)
                .with_hint("have its owner run `veilbus join` with this zone's zone.pub"));
        }
        match self.ledger.roster().card(&card.id()) {
            Some(owner) => {
                Err(error!(Invalid, "the card of {} has the key of the member {}", card.name, owner.name))
            }
            None => Ok(()),
        }
    }

    fn topic(&self, name: &Name) -> Result<Arc<Topic>> {
        self.ledger.topic(name).cloned().ok_or_else(|| unknown("topic", name, "topic list"))
    }

    fn topics(&self) -> Vec<Arc<Topic>> {
        self.ledger.topics().cloned().collect()
    }

    fn member(&self, name: &Name) -> Result<KeyId> {
        self.ledger.roster().id_of(name).ok_or_else(|| unknown("member", name, "member list"))
    }

    fn members<'a>(&self, names: &'a [Name]) -> Result<BTreeMap<&'a Name, KeyId>> {
        names.iter().map(|name| Ok((name, self.member(name)?))).collect()
    }
}

/// The authority named something that its zone does not have.
pub fn unknown(noun: &str, name: &str, listing: &str) -> veilbus_envelope::Error {
    error!(Invalid, "the zone has no {noun} {name}")
        .with_hint(format!("`veilbus {listing}` shows those that it has"))
}
