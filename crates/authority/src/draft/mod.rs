//! The authority's decisions, turned into statements. Asking for what already holds signs nothing.

mod allow;
mod brokers;
mod fields;
mod generations;
mod grants;
mod invitations;
mod links;
mod members;
mod plan;
mod policies;
mod requests;
mod teams;
mod topics;
mod upgrades;
mod upkeep;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use allow::Allowance;
pub(crate) use brokers::founding;
pub use grants::{Grantee, Terms, parse_rights};
pub(crate) use requests::{Decision, Received, lacking, unmet};
use veilbus_envelope::{
    CLOCK_SKEW_MAX, Error, ErrorKind, Name, Result,
    identity::Identity,
    ledger::{Accepted, Ledger},
    link::LinkTarget,
    random::{self, Random, Secret},
    signature::KeyId,
    statement::{ChainId, Change, RosterStep, TopicStep},
    topic::Topic,
};

use self::plan::Plan;
use crate::{Warning, text::unknown};

/// Changes that will be committed together.
///
/// Make one with [`Draft::new`], call the methods for the changes, and store what [`Draft::finish`] returns. After
/// an error, drop the draft: it may hold part of the failed change. A draft reads no file, clock or global generator.
pub struct Draft<'a> {
    identity: &'a Identity,
    ledger: Ledger,
    knowledge: Knowledge,
    /// The date of every statement in the draft, in seconds since 1970.
    now_s: u64,
    rng: &'a mut Random,
    entries: Vec<Accepted>,
    secrets: Vec<EpochSecret>,
    targets: Vec<(Name, LinkTarget)>,
    warnings: RefCell<Vec<Warning>>,
}

/// What the authority has besides its ledger, and what that ledger lacks.
pub(crate) struct Knowledge {
    /// The topics and epochs whose secrets the authority has. A home that was restored from a backup lacks some.
    pub secrets: BTreeSet<(Name, u64)>,
    pub has_all_topics: bool,
    /// The chains of which a broker has shown a statement that the home could not take in, and why not.
    pub outdated: BTreeMap<ChainId, Error>,
}

/// The secret from which all keys of one epoch are made.
pub(crate) struct EpochSecret {
    pub topic: Name,
    pub epoch: u64,
    pub secret: Secret,
}

/// What a draft has signed and drawn. All of it must be stored at once.
pub(crate) struct Signed {
    /// The ledger with the new entries.
    pub ledger: Ledger,
    pub entries: Vec<Accepted>,
    pub secrets: Vec<EpochSecret>,
    /// The public keys of downstream zones, each with its topic.
    pub targets: Vec<(Name, LinkTarget)>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(
        identity: &'a Identity,
        ledger: Ledger,
        knowledge: Knowledge,
        now_s: u64,
        rng: &'a mut Random,
    ) -> Self {
        Self {
            identity,
            ledger,
            knowledge,
            now_s,
            rng,
            entries: Vec::new(),
            secrets: Vec::new(),
            targets: Vec::new(),
            warnings: RefCell::default(),
        }
    }

    /// The ledger with the changes so far.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The warnings so far. They are of use after an error too.
    pub(crate) fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.take()
    }

    pub(crate) fn finish(self) -> Signed {
        Signed { ledger: self.ledger, entries: self.entries, secrets: self.secrets, targets: self.targets }
    }

    fn warn(&self, warning: Warning) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Makes a change, or on an error none of it, so that the draft can go on.
    fn attempt<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let ledger = self.ledger.clone();
        let entry_count = self.entries.len();
        let secret_count = self.secrets.len();
        let target_count = self.targets.len();
        let outcome = change(self);
        if outcome.is_err() {
            self.ledger = ledger;
            self.entries.truncate(entry_count);
            self.targets.truncate(target_count);
            for undone in &self.secrets[secret_count..] {
                self.knowledge.secrets.remove(&(undone.topic.clone(), undone.epoch));
            }
            self.secrets.truncate(secret_count);
        }
        outcome
    }

    fn carry_out(&mut self, topic: &Topic, plan: Plan) -> Result<()> {
        let Plan { revoke: mut steps, new_epoch, mut lock, compression, allow, lent } = plan;
        // Nothing can be sealed in an epoch with one layer, so any new epoch brings the upgrade.
        if new_epoch && lock.is_none() {
            lock = self.due_lock(topic);
        }
        let is_relocked = lock.is_some();
        steps.extend(lock.map(TopicStep::Relock));
        steps.extend(compression.map(TopicStep::Compress));
        if new_epoch {
            let secret = random::secret(self.rng);
            steps.push(self.new_epoch(&topic.name, secret));
        }
        steps.extend(allow);
        if !lent.is_empty() {
            steps.push(TopicStep::ForTeams);
            steps.extend(lent);
        }
        if steps.is_empty() {
            return Ok(());
        }
        self.sign(Change::Topic(topic.name.clone(), steps))?;
        if is_relocked {
            self.list_if_linkable(&topic.name)?;
        }
        self.check_roles_apart(&topic.name)?;
        self.check_lent_policies(&topic.name)
    }

    fn new_epoch(&mut self, topic: &Name, secret: Secret) -> TopicStep {
        let epoch = self.ledger.next_epoch(topic);
        self.knowledge.secrets.insert((topic.clone(), epoch));
        self.secrets.push(EpochSecret { topic: topic.clone(), epoch, secret });
        TopicStep::NewEpoch { salt: random::bytes(self.rng) }
    }

    /// The first epoch, from `wanted` on, after which this home lacks no secret. It may be the next one.
    fn grantable(&self, topic: &Topic, wanted: u64) -> u64 {
        let is_lacking = |epoch: &u64| !self.knowledge.secrets.contains(&(topic.name.clone(), *epoch));
        let Some(epoch) = (wanted..=topic.epoch()).rfind(is_lacking) else { return wanted };
        self.warn(Warning::HistoryUnavailable { topic: topic.name.clone(), epoch });
        epoch + 1
    }

    fn is_outdated(&self, chain: &ChainId) -> bool {
        self.knowledge.outdated.contains_key(chain)
    }

    fn sign(&mut self, change: Change) -> Result<()> {
        // Signing would fork a chain that is only behind. One that has forked must not stop a change to several.
        if let Some(cause) = self.knowledge.outdated.get(&change.chain())
            && cause.kind() != ErrorKind::Tampered
        {
            return Err(cause.clone());
        }
        let before = match &change {
            Change::Topic(name, _) => self.ledger.topic(name).cloned(),
            _ => None,
        };
        self.entries.push(self.ledger.sign(self.identity.signing_key(), self.now_s, change)?);
        let Some(before) = before else { return Ok(()) };
        let ahead = Duration::from_secs(before.signed_s().saturating_sub(self.now_s));
        if ahead > CLOCK_SKEW_MAX {
            self.warn(Warning::SignatureInFuture { topic: before.name.clone(), ahead });
        }
        // The statement has outdated the last confirmation, whose time counts on if this clock is wrong.
        if self.ledger.topic(&before.name).is_some_and(|topic| topic.has_jumped()) {
            self.sign_confirmation(&before.name)?;
        }
        Ok(())
    }

    fn sign_confirmation(&mut self, topic: &Name) -> Result<()> {
        self.entries.extend(self.ledger.confirm(self.identity.signing_key(), self.now_s, topic)?);
        Ok(())
    }

    fn sign_roster(&mut self, steps: Vec<RosterStep>) -> Result<()> {
        if steps.is_empty() { Ok(()) } else { self.sign(Change::Roster(steps)) }
    }

    fn topic(&self, name: &Name) -> Result<Arc<Topic>> {
        self.ledger.topic(name).cloned().ok_or_else(|| unknown("topic", name, "topic list"))
    }

    fn topics(&self) -> Vec<Arc<Topic>> {
        assert!(self.knowledge.has_all_topics, "a change to every topic needs every topic's chain");
        self.ledger.topics().cloned().collect()
    }

    /// The topics whose upkeep can be put in force.
    fn sound_topics(&self) -> Vec<Arc<Topic>> {
        self.topics().into_iter().filter(|topic| !self.is_outdated(&topic.chain())).collect()
    }

    fn member(&self, name: &Name) -> Result<KeyId> {
        self.ledger.roster().id_of(name).ok_or_else(|| unknown("member", name, "member list"))
    }

    fn members<'n>(&self, names: &'n [Name]) -> Result<BTreeMap<&'n Name, KeyId>> {
        names.iter().map(|name| Ok((name, self.member(name)?))).collect()
    }
}
