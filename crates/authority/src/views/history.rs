//! The audit's entries by chain, and the dates that follow from them. Each statement is read once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use veilbus_envelope::{
    Name, Result,
    grant::Rights,
    ledger::Ledger,
    signature::Unverified,
    statement::{ChainId, Change, Statement},
};
use veilbus_home::{Home, member_db::MemberDb};

use super::chain_reader::ChainReader;
use crate::{AuditEntry, AuditEvent, Direction, Timestamp};

/// What has been read of the zone's own chains. Cloning shares it.
#[derive(Clone, Default)]
pub struct History(BTreeMap<ChainId, Arc<ChainHistory>>);

#[derive(Clone, Default)]
struct ChainHistory {
    reader: ChainReader,
    /// How many statements have been read.
    length: u64,
    entries: Vec<AuditEntry>,
    /// Since when each holding has lasted without a break.
    since: HashMap<Holding, Timestamp>,
}

/// Something that a member, a `@team` or a linked zone has by one chain. A right that a team lends is none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holding {
    Publishing(String),
    Reading(String),
    Membership { member: String, team: Name },
}

impl History {
    /// Reads the statements that `ledger` has checked, as far as they are new.
    pub fn read(&mut self, home: &Home, ledger: &Ledger) -> Result<()> {
        let is_behind = |chain: &&ChainId| self.length(chain) < ledger.length(chain);
        let behind: Vec<_> = ledger.chains().filter(is_behind).collect();
        if behind.is_empty() {
            return Ok(());
        }
        let mut database = MemberDb::open(home)?;
        for chain in behind {
            for bytes in database.statements_in(chain, self.length(chain)..ledger.length(chain))? {
                self.push(ledger, chain, &bytes)?;
            }
        }
        Ok(())
    }

    /// Takes in the chain's next statement.
    pub fn push(&mut self, ledger: &Ledger, chain: &ChainId, bytes: &Bytes) -> Result<()> {
        let Unverified { claim: Statement { index, time_s, change, .. }, digest, .. } =
            Unverified::parse(bytes)?;
        let topic = if let Change::Topic(name, _) = &change { Some(name.clone()) } else { None };
        let history = Arc::make_mut(self.0.entry(chain.clone()).or_default());
        let events = history.reader.events(ledger, change)?;
        history.date(&events, Timestamp(time_s));
        history.entries.extend(events.into_iter().map(|event| AuditEntry {
            time: Timestamp(time_s),
            chain: chain.to_string(),
            index,
            hash: digest.to_string(),
            topic: topic.clone(),
            event,
        }));
        history.length += 1;
        Ok(())
    }

    fn length(&self, chain: &ChainId) -> u64 {
        self.0.get(chain).map_or(0, |history| history.length)
    }

    /// Every entry, oldest first.
    pub fn entries(&self) -> Vec<&AuditEntry> {
        let mut entries: Vec<_> = self.0.values().flat_map(|history| &history.entries).collect();
        entries.sort_by_key(|entry| entry.time);
        entries
    }

    /// The entries of one chain, from the statement `index` on.
    pub fn entries_from(&self, chain: &ChainId, index: u64) -> &[AuditEntry] {
        let entries = self.0.get(chain).map_or(&[][..], |history| &history.entries);
        &entries[entries.partition_point(|entry| entry.index < index)..]
    }

    pub fn since(&self, chain: &ChainId, holding: &Holding) -> Option<Timestamp> {
        self.0.get(chain)?.since.get(holding).copied()
    }
}

impl ChainHistory {
    /// A statement that gives a reader new keys revokes the right and grants it again, which is no break.
    fn date(&mut self, events: &[AuditEvent], time: Timestamp) {
        let mut ended = HashMap::new();
        for event in events {
            if *event == AuditEvent::DeleteTopic {
                self.since.clear();
            }
            for holding in Holding::ended_by(event) {
                ended.extend(self.since.remove_entry(&holding));
            }
            for holding in Holding::begun_by(event) {
                let since = ended.get(&holding).copied().unwrap_or(time);
                // A removed member has left its teams by no step of its own.
                if matches!(holding, Holding::Membership { .. }) {
                    self.since.remove(&holding);
                }
                self.since.entry(holding).or_insert(since);
            }
        }
    }
}

impl Holding {
    pub fn of_rights(holder: &str, rights: Rights) -> Vec<Self> {
        let publishing = rights.publish.then(|| Self::Publishing(holder.to_owned()));
        let reading = rights.subscribe.then(|| Self::Reading(holder.to_owned()));
        publishing.into_iter().chain(reading).collect()
    }

    fn begun_by(event: &AuditEvent) -> Vec<Self> {
        match event {
            AuditEvent::JoinTeam { member, team } => {
                vec![Self::Membership { member: member.clone(), team: team.clone() }]
            }
            AuditEvent::GrantPublish { through_team: true, .. }
            | AuditEvent::GrantSubscribe { through_team: true, .. } => Vec::new(),
            _ => Self::of_rights(&event.member().unwrap_or_default(), granted_by(event)),
        }
    }

    fn ended_by(event: &AuditEvent) -> Vec<Self> {
        Self::of_rights(&event.member().unwrap_or_default(), revoked_by(event))
    }
}

/// The rights that the event gives to [whom it concerns](AuditEvent::member).
pub fn granted_by(event: &AuditEvent) -> Rights {
    match event {
        AuditEvent::GrantPublish { .. } => Rights::PUBLISH,
        AuditEvent::GrantSubscribe { .. } | AuditEvent::LinkDownstream { .. } => Rights::SUBSCRIBE,
        AuditEvent::GrantTeam { rights, .. } => *rights,
        _ => Rights::default(),
    }
}

/// The rights that the event takes from [whom it concerns](AuditEvent::member).
pub fn revoked_by(event: &AuditEvent) -> Rights {
    match event {
        AuditEvent::Revoke { rights, .. } | AuditEvent::RevokeTeam { rights, .. } => *rights,
        AuditEvent::RemoveLink { direction: Direction::Downstream, .. } => Rights::SUBSCRIBE,
        _ => Rights::default(),
    }
}
