//! The ledger: a zone's chains, checked statement by statement and folded into today's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;

use crate::{
    Digest, Error, Name, Result, ZoneId, error,
    identity::Credential,
    roster::Roster,
    signature::{KeyId, SigningKey, Unverified, VerifyingKey},
    statement::{ChainId, Change, Statement, TopicStep, ZoneStep},
    topic::{Confirmation, Topic},
    zone::Zone,
};

/// How large another zone's chain may be. Without a limit, that zone could fill this one's homes, or give them a
/// statement that no connection can carry.
struct ForeignLimit {
    count_max: u64,
    bytes_max: usize,
}

const FOREIGN_ZONE_MAX: ForeignLimit = ForeignLimit { count_max: 2048, bytes_max: 16 << 10 };
const FOREIGN_TOPIC_MAX: ForeignLimit = ForeignLimit { count_max: 1 << 24, bytes_max: 8 << 20 };
/// A statement cannot be taken back, so one that no connection can carry would stop its chain for good.
const STATEMENT_BYTES_MAX: usize = 60 << 20;

/// What one party knows of a zone. Cloning shares everything that is not then changed.
///
/// Start with [`Self::new`]. Feed it stored chains with [`Self::restore`], and statements from anywhere with
/// [`Self::accept`], and store each [`Accepted`] that comes back. The authority makes statements with [`Self::sign`].
///
/// A statement that breaks the rules may leave the ledger half changed, so callers that go on after an
/// error work on a clone.
#[derive(Clone, Debug)]
pub struct Ledger {
    key: VerifyingKey,
    id: ZoneId,
    chains: BTreeMap<ChainId, Arc<Vec<Digest>>>,
    zone: Arc<Zone>,
    roster: Arc<Roster>,
    topics: BTreeMap<Name, Arc<Topic>>,
    /// What is known of the zones that this one's links name, under the keys that they name.
    foreign: BTreeMap<ZoneId, Arc<Ledger>>,
    /// The chains of those zones that the links call for.
    foreign_chains: Arc<BTreeSet<ChainId>>,
    revocations: u64,
}

/// A statement or a [`Confirmation`] that the ledger has just taken in, ready to be stored.
#[derive(Clone, Debug)]
pub struct Accepted {
    pub chain: ChainId,
    /// The statement's place in the chain, or that of the statement which is confirmed.
    pub index: u64,
    pub bytes: Bytes,
}

impl Ledger {
    pub fn new(key: &VerifyingKey) -> Self {
        Self {
            key: key.clone(),
            id: key.zone_id(),
            chains: BTreeMap::new(),
            zone: Arc::default(),
            roster: Arc::default(),
            topics: BTreeMap::new(),
            foreign: BTreeMap::new(),
            foreign_chains: Arc::default(),
            revocations: 0,
        }
    }

    /// Takes in a statement from anywhere. Returns `None` if it is known already.
    pub fn accept(&mut self, bytes: Bytes) -> Result<Option<Accepted>> {
        let statement = Unverified::<Statement>::parse(&bytes)?;
        statement.check(&self.key)?;
        let chain = statement.claim.change.chain();
        let index = statement.claim.index;
        match self.hash_at(&chain, index) {
            Some(known) if known == statement.digest => Ok(None),
            Some(_) => Err(fork(&chain, index)),
            None => {
                self.extend(statement)?;
                Ok(Some(Accepted { chain, index, bytes }))
            }
        }
    }

    /// Like [`Self::accept`], for a statement that must belong to `chain`, which may be another zone's.
    pub fn accept_in(&mut self, chain: &ChainId, bytes: Bytes) -> Result<Option<Accepted>> {
        let (ledger, own) = self.owner_mut(chain)?;
        let Statement { index, change, .. } = Unverified::parse(&bytes)?.claim;
        let ForeignLimit { count_max, bytes_max } =
            if *own == ChainId::Zone { FOREIGN_ZONE_MAX } else { FOREIGN_TOPIC_MAX };
        if chain.is_foreign() && (index >= count_max || bytes.len() > bytes_max) {
            return Err(error!(
                Invalid,
                "another zone's `{own}` may have {count_max} statements of {bytes_max} bytes each"
            ));
        }
        if change.chain() != *own {
            return Err(
                error!(Tampered: Altered, "a statement of another chain was passed off as one of `{chain}`"),
            );
        }
        Ok(ledger.accept(bytes)?.map(|entry| Accepted { chain: chain.clone(), ..entry }))
    }

    /// The ledger of the zone that signs `chain`, and the chain's name there.
    fn owner_mut<'a>(&mut self, chain: &'a ChainId) -> Result<(&mut Self, &'a ChainId)> {
        let ChainId::Foreign(zone, own) = chain else { return Ok((self, chain)) };
        let ledger = self.foreign.get_mut(zone).filter(|_| self.foreign_chains.contains(chain));
        let ledger =
            ledger.ok_or_else(|| error!(Tampered: Altered, "no link of this zone calls for `{chain}`"))?;
        Ok((Arc::make_mut(ledger), own))
    }

    /// Takes in a stored chain. Each statement names the hash of the one before, so the last one's
    /// signature vouches for all.
    pub fn restore(&mut self, chain: &ChainId, statements: &[Bytes]) -> Result<()> {
        let (ledger, own) = self.owner_mut(chain)?;
        let mut parsed = statements.iter().map(|bytes| Unverified::<Statement>::parse(bytes)).peekable();
        while let Some(statement) = parsed.next().transpose()? {
            let id = statement.claim.change.chain();
            if id != *own {
                return Err(error!(Tampered: Altered, "a statement of `{id}` is filed under another chain"));
            }
            if parsed.peek().is_none() {
                statement.check(&ledger.key)?;
            }
            ledger.extend(statement)?;
        }
        Ok(())
    }

    /// Signs the next statement of a chain and takes it in.
    pub fn sign(&mut self, key: &SigningKey, time_s: u64, change: Change) -> Result<Accepted> {
        let chain = change.chain();
        let statement = Statement { index: self.length(&chain), previous: self.head(&chain), time_s, change };
        let signed = key.sign(&statement);
        if signed.len() > STATEMENT_BYTES_MAX {
            return Err(error!(Invalid, "the change takes over {} MiB to state", STATEMENT_BYTES_MAX >> 20)
                .with_hint("make it in several commands, with fewer members in each"));
        }
        Ok(self.accept(signed)?.expect("the statement is past the end of its chain"))
    }

    /// Takes in a confirmation from anywhere. Returns `None` unless it is of its topic's last statement, and newer
    /// than the one that is known.
    pub fn accept_confirmation(&mut self, bytes: Bytes) -> Result<Option<Accepted>> {
        let confirmation = Unverified::<Confirmation>::parse(&bytes)?.verify(&self.key)?;
        let chain = ChainId::Topic(confirmation.topic.clone());
        let index = confirmation.index;
        let is_of_head =
            self.last_hash(&chain) == Some(confirmation.head) && index == self.length(&chain) - 1;
        match self.topics.get_mut(&confirmation.topic) {
            Some(topic) if is_of_head && topic.is_renewed_by(&confirmation) => {
                Arc::make_mut(topic).note_confirmation(&confirmation, bytes.clone());
                Ok(Some(Accepted { chain, index, bytes }))
            }
            _ => Ok(None),
        }
    }

    /// Signs that the topic's chain has no further statement at that time, and takes that in. Returns `None` if
    /// a confirmation as late is known.
    pub fn confirm(&mut self, key: &SigningKey, time_s: u64, name: &Name) -> Result<Option<Accepted>> {
        let topic = self.topic(name).ok_or_else(|| error!(Invalid, "the zone has no topic {name}"))?;
        let chain = topic.chain();
        let confirmation = topic.confirmation_at(self.length(&chain) - 1, self.head(&chain), time_s);
        self.accept_confirmation(key.sign(&confirmation))
    }

    fn extend(&mut self, statement: Unverified<Statement>) -> Result<()> {
        let Unverified { claim: Statement { index, previous, time_s, change }, digest, .. } = statement;
        let chain = change.chain();
        let length = self.length(&chain);
        if index != length {
            return Err(error!(
                Tampered: Altered,
                "statement {index} of `{chain}` came where statement {length} was due"
            ));
        }
        if previous != self.head(&chain) {
            return Err(fork(&chain, index.saturating_sub(1)));
        }
        self.revocations += u64::from(change.revokes());
        let applied = match change {
            Change::Zone(steps) => Arc::make_mut(&mut self.zone).apply(steps),
            Change::Roster(steps) => Arc::make_mut(&mut self.roster).apply(time_s, steps),
            Change::Topic(name, steps) => {
                for step in &steps {
                    self.note_zones(&chain, step);
                }
                let topic =
                    self.topics.entry(name.clone()).or_insert_with(|| Arc::new(Topic::new(self.id, name)));
                Arc::make_mut(topic).apply(index, digest, time_s, steps)
            }
        };
        applied
            .map_err(|rule| error!(Tampered: Altered, "statement {index} of `{chain}` is invalid: {rule}"))?;
        Arc::make_mut(self.chains.entry(chain).or_default()).push(digest);
        Ok(())
    }

    /// Notes the other zones, and the chains of theirs, that a step of this `topic` calls for.
    fn note_zones(&mut self, topic: &ChainId, step: &TopicStep) {
        let mut note = |key: &VerifyingKey, chain: &ChainId| {
            self.foreign.entry(key.zone_id()).or_insert_with(|| Self::new(key).into());
            Arc::make_mut(&mut self.foreign_chains).insert(chain.clone().of(key.zone_id()));
        };
        match step {
            TopicStep::Follow(path) => {
                for hop in path {
                    note(&hop.key, topic);
                }
                if let Some(followed) = path.last() {
                    note(&followed.key, &ChainId::Zone);
                }
            }
            TopicStep::AllowLink { key, .. } => note(key, &ChainId::Zone),
            _ => {}
        }
    }

    /// Checks that a broker's credential carries this zone's signature and has not been withdrawn.
    pub fn admit_broker(&self, credential: &Credential) -> Result<KeyId> {
        let id = credential.key.id();
        let Ok(statement) = credential.claim()?.verify(&self.key) else {
            return Err(error!(Denied, "the broker there does not belong to this home's zone")
                .with_hint("check the address, and that this home was made from that zone's zone.pub"));
        };
        let names_it = |step: &ZoneStep| matches!(step, ZoneStep::AddBroker(_, broker) if *broker == id);
        if !matches!(&statement.change, Change::Zone(steps) if steps.iter().any(names_it)) {
            return Err(error!(Tampered: Altered, "the broker there shows another broker's appointment"));
        }
        self.zone.check_not_removed(&id)?;
        Ok(id)
    }

    pub fn key(&self) -> &VerifyingKey {
        &self.key
    }

    /// The zone's identifier, shown as its fingerprint.
    pub fn id(&self) -> ZoneId {
        self.id
    }

    /// How many of the zone's own statements take access away. Parties that hold all of its chains compare this
    /// to learn whether one of them lacks a revocation.
    pub fn revocations(&self) -> u64 {
        self.revocations
    }

    pub fn foreign(&self, zone: &ZoneId) -> Option<&Ledger> {
        self.foreign.get(zone).map(Arc::as_ref)
    }

    /// The other zones' chains that this zone's links call for. Some may still be empty.
    pub fn foreign_chains(&self) -> impl Iterator<Item = &ChainId> {
        self.foreign_chains.iter()
    }

    /// The zones that have a link from this one, or had.
    pub fn downstream(&self) -> impl Iterator<Item = &Ledger> {
        let zones: BTreeSet<_> = self.topics.values().flat_map(|topic| topic.links.keys()).collect();
        zones.into_iter().filter_map(|zone| self.foreign(zone))
    }

    /// The zone's own chains.
    pub fn chains(&self) -> impl DoubleEndedIterator<Item = &ChainId> {
        self.chains.keys()
    }

    fn hashes(&self, chain: &ChainId) -> &[Digest] {
        match chain {
            ChainId::Foreign(zone, own) => self.foreign(zone).map_or(&[], |ledger| ledger.hashes(own)),
            _ => self.chains.get(chain).map_or(&[], |hashes| hashes),
        }
    }

    pub fn length(&self, chain: &ChainId) -> u64 {
        self.hashes(chain).len() as u64
    }

    pub fn hash_at(&self, chain: &ChainId, index: u64) -> Option<Digest> {
        self.hashes(chain).get(usize::try_from(index).ok()?).copied()
    }

    pub fn last_hash(&self, chain: &ChainId) -> Option<Digest> {
        self.hashes(chain).last().copied()
    }

    /// The hash that the chain's next statement must name.
    fn head(&self, chain: &ChainId) -> Digest {
        self.last_hash(chain).unwrap_or(self.id.key_id())
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// A topic that exists now.
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_ever(name).filter(|topic| topic.exists())
    }

    /// A topic that exists or has been deleted.
    pub fn topic_ever(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name)
    }

    /// The number of a topic's next epoch. Numbers go on when a deleted topic is made again.
    pub fn next_epoch(&self, name: &str) -> u64 {
        self.topic_ever(name).map_or(0, |topic| topic.epoch()) + 1
    }

    /// The topics that exist or have been deleted.
    pub fn topics_ever(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values().filter(|topic| topic.exists())
    }
}

/// The error for two different statements that hold the same place in a chain.
pub fn fork(chain: &ChainId, index: u64) -> Error {
    error!(
        Tampered: Fork,
        "the chain `{chain}` has forked: two different statements exist at or before number {index}"
    )
    .with_hint(
        "a copy of the authority signed without catching up; restore that copy from its backup again, and \
         run `veilbus sync` with the broker in reach before any other command",
    )
}
