//! The ledger: a zone's chains, checked link by link and folded into today's state.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use crate::{
    Digest, Error, Name, Result, error,
    identity::Credential,
    signature::{KeyId, SigningKey, Unverified, VerifyingKey},
    statement::{ChainId, Change, Statement, ZoneStep},
    topic::Topic,
    zone::{Roster, Zone},
};

/// What one party knows of a zone. Cloning shares everything that is not then changed.
///
/// A statement that breaks the rules may leave the ledger half changed, so callers that go on after an
/// error work on a clone.
#[derive(Clone, Debug)]
pub struct Ledger {
    key: VerifyingKey,
    id: KeyId,
    chains: BTreeMap<ChainId, Arc<Vec<Digest>>>,
    zone: Arc<Zone>,
    roster: Arc<Roster>,
    topics: BTreeMap<Name, Arc<Topic>>,
}

/// A statement that the ledger has just taken in, ready to be stored.
#[derive(Clone, Debug)]
pub struct Link {
    pub chain: ChainId,
    pub index: u64,
    pub bytes: Bytes,
}

impl Ledger {
    pub fn new(key: &VerifyingKey) -> Self {
        Self {
            key: key.clone(),
            id: key.id(),
            chains: BTreeMap::new(),
            zone: Arc::default(),
            roster: Arc::default(),
            topics: BTreeMap::new(),
        }
    }

    /// Takes in a statement from anywhere. One that is known already gives `None`.
    pub fn accept(&mut self, bytes: Bytes) -> Result<Option<Link>> {
        let statement = Unverified::<Statement>::parse(&bytes)?;
        statement.check(&self.key)?;
        let (chain, index) = (statement.claim.change.chain(), statement.claim.index);
        match self.hash_at(&chain, index) {
            Some(known) if known == statement.digest => Ok(None),
            Some(_) => Err(fork(&chain, index)),
            None => self.extend(statement).map(|()| Some(Link { chain, index, bytes: bytes.clone() })),
        }
    }

    /// Takes in a stored chain. Each statement names the hash of the one before, so the last one's
    /// signature vouches for all.
    pub fn restore(&mut self, chain: &[Bytes]) -> Result<()> {
        let mut parsed = chain.iter().map(|bytes| Unverified::<Statement>::parse(bytes)).peekable();
        let mut first = None;
        while let Some(statement) = parsed.next().transpose()? {
            let id = statement.claim.change.chain();
            if *first.get_or_insert_with(|| id.clone()) != id {
                return Err(error!(Tampered, "a statement of `{id}` is filed under another chain"));
            }
            if parsed.peek().is_none() {
                statement.check(&self.key)?;
            }
            self.extend(statement)?;
        }
        Ok(())
    }

    /// Signs the next statement of a chain and takes it in.
    pub fn sign(&mut self, key: &SigningKey, time_s: u64, change: Change) -> Result<Link> {
        let chain = change.chain();
        let statement = Statement { index: self.length(&chain), previous: self.head(&chain), time_s, change };
        Ok(self.accept(key.sign(&statement))?.expect("the statement is past the end of its chain"))
    }

    fn extend(&mut self, statement: Unverified<Statement>) -> Result<()> {
        let Unverified { claim: Statement { index, previous, time_s, change }, digest, .. } = statement;
        let chain = change.chain();
        let length = self.length(&chain);
        if index != length {
            return Err(error!(
                Tampered,
                "statement {index} of `{chain}` came where statement {length} was due"
            ));
        }
        if previous != self.head(&chain) {
            return Err(fork(&chain, index.saturating_sub(1)));
        }
        let applied = match change {
            Change::Zone(steps) => Arc::make_mut(&mut self.zone).apply(steps),
            Change::Roster(steps) => Arc::make_mut(&mut self.roster).apply(steps),
            Change::Topic(name, steps) => {
                let topic =
                    self.topics.entry(name.clone()).or_insert_with(|| Arc::new(Topic::new(self.id, name)));
                Arc::make_mut(topic).apply(index, digest, time_s, steps)
            }
        };
        applied.map_err(|rule| error!(Tampered, "statement {index} of `{chain}` is invalid: {rule}"))?;
        Arc::make_mut(self.chains.entry(chain).or_default()).push(digest);
        Ok(())
    }

    /// Checks that a broker's credential carries this zone's signature and has not been withdrawn.
    pub fn admit_broker(&self, credential: &Credential) -> Result<KeyId> {
        let id = credential.key.id();
        let appointment =
            Unverified::<Statement>::parse(credential.appointment.as_deref().unwrap_or_default())?;
        let Ok(statement) = appointment.verify(&self.key) else {
            return Err(error!(Denied, "the broker there does not belong to this home's zone")
                .with_hint("check the address, and that this home was made from that zone's zone.pub"));
        };
        let names_it = |step: &ZoneStep| matches!(step, ZoneStep::AddBroker(_, broker) if *broker == id);
        if !matches!(&statement.change, Change::Zone(steps) if steps.iter().any(names_it)) {
            return Err(error!(Tampered, "the broker there shows another broker's appointment"));
        }
        self.zone.check_not_removed(&id).map(|()| id)
    }

    pub fn key(&self) -> &VerifyingKey {
        &self.key
    }

    /// The zone's identifier, shown as its fingerprint.
    pub fn id(&self) -> KeyId {
        self.id
    }

    pub fn chains(&self) -> impl DoubleEndedIterator<Item = &ChainId> {
        self.chains.keys()
    }

    pub fn length(&self, chain: &ChainId) -> u64 {
        self.chains.get(chain).map_or(0, |hashes| hashes.len() as u64)
    }

    pub fn hash_at(&self, chain: &ChainId, index: u64) -> Option<Digest> {
        self.chains.get(chain)?.get(usize::try_from(index).ok()?).copied()
    }

    /// The hash that the chain's next statement must name.
    pub fn head(&self, chain: &ChainId) -> Digest {
        self.chains.get(chain).and_then(|hashes| hashes.last().copied()).unwrap_or(self.id)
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

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values().filter(|topic| topic.exists())
    }
}

/// Two different statements hold the same place in a chain.
pub fn fork(chain: &ChainId, index: u64) -> Error {
    error!(
        Tampered,
        "the chain `{chain}` has forked: two different statements exist at or before number {index}"
    )
    .with_hint(
        "a copy of the authority signed without catching up; restore that copy from its backup again, and \
         run `veilbus sync` with the broker in reach before any other command",
    )
}
