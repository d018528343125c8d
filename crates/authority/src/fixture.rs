//! A zone in memory, for the unit tests.

use std::sync::Arc;

use veilbus_envelope::{
    Compression, Error, Name, Result,
    grant::{Grant, Rights},
    identity::Identity,
    ledger::Ledger,
    random::SystemRng,
    signature::KeyId,
    topic::{Settings, Topic},
};

use crate::{
    Aggregate, Grantee, Lock, TopicOptions,
    rules::{Committed, Draft, MemoryAuthority, lock_for},
    views::history::History,
};

/// A zone with the members alice, bob and carol, and the compact topic `t` on which nobody has a right.
pub struct Zone {
    pub authority: MemoryAuthority,
    pub now_s: u64,
}

impl Zone {
    pub fn new() -> Self {
        let now_s = 1_800_000_000;
        let addresses = ["127.0.0.1:7420".parse().unwrap()];
        let authority = MemoryAuthority::found(name("plant"), &addresses, now_s, &mut SystemRng).unwrap();
        let mut zone = Self { authority, now_s };
        let cards: Vec<_> = ["alice", "bob", "carol"].iter().map(|name| zone.identity(name).card()).collect();
        zone.change(|draft| draft.add_members(&cards));
        zone.with_topic("t", Lock::Compact)
    }

    pub fn with_topic(mut self, topic: &str, lock: Lock) -> Self {
        let lock = lock_for(&TopicOptions::new().lock(lock)).unwrap();
        self.change(|draft| draft.create_topic(&name(topic), lock, Settings::default(), Compression::None));
        self
    }

    pub fn with_attribute_topic(self) -> Self {
        self.with_topic("records", Lock::Attribute(vec!["urgent".into(), "dept=a,b,c".into()]))
    }

    pub fn with_aggregate_topic(self) -> Self {
        self.with_topic("load", Lock::Aggregate(Aggregate::new(&["packets", "drops"]).unwrap()))
    }

    /// New keys for a member of this zone.
    pub fn identity(&self, member: &str) -> Identity {
        Identity::member(name(member), self.ledger().key(), &mut SystemRng)
    }

    #[track_caller]
    pub fn change<T>(&mut self, change: impl FnOnce(&mut Draft) -> Result<T>) -> Committed<T> {
        self.authority.commit(self.now_s, &mut SystemRng, change).unwrap()
    }

    #[track_caller]
    pub fn refusal(&mut self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Error {
        self.authority.commit(self.now_s, &mut SystemRng, change).unwrap_err()
    }

    #[track_caller]
    pub fn grant(&mut self, topic: &str, to: &str, rights: Rights) -> Committed<()> {
        self.change(|draft| draft.grant(&name(topic), &grantees(to), &Grant { rights, ..Grant::default() }))
    }

    pub fn ledger(&self) -> &Ledger {
        self.authority.ledger()
    }

    pub fn history(&self) -> History {
        let mut history = History::default();
        for entry in self.authority.entries() {
            history.push(self.ledger(), &entry.chain, &entry.bytes).unwrap();
        }
        history
    }

    pub fn topic(&self, name: &str) -> Arc<Topic> {
        self.ledger().topic(name).unwrap().clone()
    }

    pub fn id(&self, member: &str) -> KeyId {
        self.ledger().roster().id_of(member).unwrap()
    }

    pub fn rights(&self, topic: &str, member: &str) -> Rights {
        self.topic(topic).rights(&self.id(member))
    }

    /// The first epoch that the member may read, if it is a reader.
    pub fn first_epoch(&self, topic: &str, member: &str) -> Option<u64> {
        self.topic(topic).readers.get(&self.id(member)).map(|reader| reader.first_epoch())
    }
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn names(list: &str) -> Vec<Name> {
    list.split(',').map(name).collect()
}

pub fn grantees(list: &str) -> Vec<Grantee> {
    list.split(',').map(|text| text.parse().unwrap()).collect()
}

/// A grant to read everything.
pub fn reading() -> Grant {
    Grant { rights: Rights::SUBSCRIBE, ..Grant::default() }
}
