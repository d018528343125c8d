//! What a topic is made with: its lock, the lock's parameters, and its settings.

use std::time::Duration;

use veilbus_envelope::{
    AdminRemedy, Compression, Error, Result, error,
    lock::{self, NevSet, check_hops},
    policy::Schema,
    topic::Settings,
};
use veilbus_pre::{Security, checked, tally};

use crate::Aggregate;

/// The expiry of new topics while a key server is there to renew it.
const EXPIRY_DEFAULT_S: u64 = 7 * 24 * 3600;

/// How a new topic is made. Unless something is set it is delegated, has one hop and 128 bits of security, and
/// keeps its messages for ever, uncompressed.
#[derive(Clone, Debug)]
pub struct TopicOptions {
    lock: Lock,
    security: Security,
    hops: u32,
    delivery_budget: Option<u64>,
    per_publisher_keys: bool,
    pub(super) compression: Compression,
    /// The retention and the expiry, where they differ from the defaults.
    settings: TopicChanges,
}

/// How data keys reach a topic's readers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Lock {
    /// The broker re-encrypts for each reader, who never holds a topic secret.
    #[default]
    Delegated,
    /// Readers are given each epoch's NEV key. This is for small devices and thin links.
    Compact,
    /// Each reader opens only the messages whose attributes meet its policy. This lock is experimental.
    ///
    /// Each definition is a flag (`urgent`), an enumeration (`dept=a,b,c`) or a range (`level=0..7`).
    Attribute(Vec<String>),
    /// The broker sums readings, and readers get each window's totals.
    Aggregate(Aggregate),
}

/// How much of its messages a topic keeps. The default is all of them, for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// How long a message is kept, in whole seconds.
    pub time: Option<Duration>,
    /// How many bytes of the newest messages are kept.
    pub bytes: Option<u64>,
}

/// What to change about a topic. Whatever is not set stays as it is.
#[derive(Clone, Debug, Default)]
pub struct TopicChanges {
    retention: Option<Retention>,
    expiry: Expiry,
    pub(super) hops: Option<u32>,
    pub(super) compression: Option<Compression>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expiry {
    #[default]
    Unchanged,
    Never,
    After(Duration),
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            lock: Lock::default(),
            security: Security::Bits128,
            hops: 1,
            delivery_budget: None,
            per_publisher_keys: false,
            compression: Compression::None,
            settings: TopicChanges::default(),
        }
    }
}

impl TopicOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the lock, which cannot be changed later.
    #[must_use]
    pub fn lock(self, lock: Lock) -> Self {
        Self { lock, ..self }
    }

    /// Sets the security against a quantum computer. An attribute topic has only 128 bits.
    #[must_use]
    pub fn security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    /// Sets how many re-encryptions a key can pass through: one for each link, and one for the delivery.
    #[must_use]
    pub fn hops(self, hops: u32) -> Self {
        Self { hops, ..self }
    }

    /// Sets τ, the deliveries that one epoch must withstand: 2^28 unless set, or 2^18 on an aggregate topic.
    #[must_use]
    pub fn delivery_budget(self, deliveries: u64) -> Self {
        Self { delivery_budget: Some(deliveries), ..self }
    }

    /// Gives each publisher of a delegated topic its own key, so that a grant can name the publishers to be read.
    #[must_use]
    pub fn per_publisher_keys(self, per_publisher_keys: bool) -> Self {
        Self { per_publisher_keys, ..self }
    }

    /// Sets how much the topic keeps.
    #[must_use]
    pub fn retention(self, retention: Retention) -> Self {
        Self { settings: self.settings.retention(retention), ..self }
    }

    /// Sets how long publishers go on after the authority last confirmed the epoch. `None` is for ever.
    ///
    /// Unless this is called, a topic has 7 days if a key server is running, and otherwise no expiry. A compact topic
    /// has none either, since its publishers may be out of reach for long.
    #[must_use]
    pub fn expiry(self, expiry: Option<Duration>) -> Self {
        Self { settings: self.settings.expiry(expiry), ..self }
    }

    /// Has publishers compress what they seal. The broker sees the compressed sizes, which can give away content.
    /// An aggregate topic cannot have it.
    #[must_use]
    pub fn compress(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    pub(super) fn has_expiry_chosen(&self) -> bool {
        self.settings.expiry != Expiry::Unchanged
    }

    pub(super) fn settings(&self, has_key_server: bool) -> Result<Settings> {
        self.settings.check()?;
        let expires = has_key_server && !matches!(self.lock, Lock::Compact);
        let defaults = Settings { expiry_s: expires.then_some(EXPIRY_DEFAULT_S), ..Settings::default() };
        Ok(self.settings.applied_to(defaults))
    }

    pub(crate) fn build_lock(&self) -> Result<lock::Lock> {
        match &self.lock {
            Lock::Delegated => {
                lock::Lock::delegated(&self.delegated_params()?, self.hops, self.per_publisher_keys)
            }
            Lock::Aggregate(aggregate) => self.aggregate_lock(aggregate),
            Lock::Attribute(definitions) => self.attribute_lock(definitions),
            Lock::Compact => {
                self.check_no_reencryption()?;
                let set =
                    if self.security == Security::Bits128 { NevSet::Prime512 } else { NevSet::Prime1024 };
                Ok(lock::Lock::Compact(set))
            }
        }
    }

    /// The parameter set that a delegated topic gets from these options.
    #[doc(hidden)]
    pub fn delegated_params(&self) -> Result<checked::Params> {
        check_hops(self.hops)?;
        let mut demand = checked::Demand::default();
        demand.security = self.security;
        demand.delivery_budget = self.delivery_budget.unwrap_or(demand.delivery_budget);
        checked::Params::generate(&demand).map_err(refusal)
    }

    fn aggregate_lock(&self, aggregate: &Aggregate) -> Result<lock::Lock> {
        if self.per_publisher_keys {
            return Err(error!(
                Invalid,
                "readings are summed under one key, so publishers have no keys of their own"
            )
            .with_remedy(AdminRemedy::OmitPublisherKeys.into()));
        }
        let layout = aggregate.layout()?;
        let mut demand = layout.demand();
        demand.security = self.security;
        demand.hops = self.hops;
        demand.delivery_budget = self.delivery_budget.unwrap_or(demand.delivery_budget);
        lock::Lock::aggregate(&tally::Params::generate(&demand).map_err(refusal)?, layout)
    }

    fn attribute_lock(&self, definitions: &[String]) -> Result<lock::Lock> {
        self.check_no_reencryption()?;
        if self.security != Security::Bits128 {
            return Err(error!(Invalid, "the attribute lock has one parameter set, of 128 bits")
                .with_remedy(AdminRemedy::OmitSecurity.into()));
        }
        if definitions.is_empty() {
            return Err(error!(Invalid, "an attribute topic needs attributes")
                .with_remedy(AdminRemedy::AddAttributes.into()));
        }
        Ok(lock::Lock::Attribute(Schema::parse(definitions)?.into()))
    }

    fn check_no_reencryption(&self) -> Result<()> {
        if self.hops == 1 && self.delivery_budget.is_none() && !self.per_publisher_keys {
            return Ok(());
        }
        Err(error!(
            Invalid,
            "a compact or attribute topic does not re-encrypt, so it has no hops, delivery budget or keys for \
             each publisher"
        )
        .with_remedy(AdminRemedy::OmitReencryption.into()))
    }
}

impl TopicChanges {
    /// No change yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces both limits of the retention.
    #[must_use]
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Sets how long publishers go on after the authority last confirmed the epoch. `None` is for ever.
    #[must_use]
    pub fn expiry(self, expiry: Option<Duration>) -> Self {
        Self { expiry: expiry.map_or(Expiry::Never, Expiry::After), ..self }
    }

    /// Raises the hops of a delegated topic, for its earlier messages too. That starts an epoch.
    #[must_use]
    pub fn hops(self, hops: u32) -> Self {
        Self { hops: Some(hops), ..self }
    }

    /// Switches [compression](TopicOptions::compress) on or off for the messages to come. That starts an epoch.
    #[must_use]
    pub fn compress(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Refuses a limit of nothing, which would remove every message or stop every publisher at once.
    pub(super) fn check(&self) -> Result<()> {
        let retention = self.retention.unwrap_or_default();
        if retention.time.is_some_and(|time| time.as_secs() == 0) || retention.bytes == Some(0) {
            return Err(error!(Invalid, "a retention is at least one second, or one byte"));
        }
        if matches!(self.expiry, Expiry::After(time) if time.as_secs() == 0) {
            return Err(error!(Invalid, "an expiry is at least one second"));
        }
        Ok(())
    }

    pub(super) fn applied_to(&self, mut settings: Settings) -> Settings {
        if let Some(retention) = self.retention {
            settings.retain_s = retention.time.map(|time| time.as_secs());
            settings.retain_bytes = retention.bytes;
        }
        match self.expiry {
            Expiry::Unchanged => {}
            Expiry::Never => settings.expiry_s = None,
            Expiry::After(time) => settings.expiry_s = Some(time.as_secs()),
        }
        settings
    }
}

fn refusal(cause: veilbus_pre::Error) -> Error {
    let refusal = error!(Invalid, "{cause}");
    match cause {
        veilbus_pre::Error::Unsatisfiable { demand, reason } => {
            refusal.with_remedy(AdminRemedy::DemandLess { demand, reason }.into())
        }
        _ => refusal,
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::lock::LockKind;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn by_default_a_topic_is_delegated_with_one_hop_and_keeps_everything() {
        let lock = TopicOptions::new().build_lock().unwrap();
        assert_eq!(lock.kind(), LockKind::Delegated);
        assert_eq!(lock.hops(), Ok(1));
        assert_eq!(lock.budget().unwrap().unwrap().0, 1 << 28);
        assert!(!lock.has_publisher_keys());
        assert_eq!(TopicOptions::new().settings(false), Ok(Settings::default()));
    }

    #[test]
    fn a_key_server_gives_a_week_of_expiry_unless_the_topic_is_compact_or_says_otherwise() {
        let expiry_s = |options: TopicOptions| options.settings(true).unwrap().expiry_s;
        assert_eq!(expiry_s(TopicOptions::new()), Some(7 * 24 * 3600));
        assert_eq!(expiry_s(TopicOptions::new().lock(Lock::Compact)), None);
        assert_eq!(expiry_s(TopicOptions::new().expiry(None)), None);
        assert_eq!(expiry_s(TopicOptions::new().lock(Lock::Compact).expiry(Some(HOUR))), Some(3600));
    }

    #[test]
    fn a_compact_topic_takes_the_larger_set_above_128_bits() {
        let compact = TopicOptions::new().lock(Lock::Compact);
        assert_eq!(compact.build_lock(), Ok(lock::Lock::Compact(NevSet::Prime512)));
        assert_eq!(
            compact.security(Security::Bits192).build_lock(),
            Ok(lock::Lock::Compact(NevSet::Prime1024))
        );
    }

    #[test]
    fn an_option_that_the_lock_has_no_use_for_is_refused() {
        let compact = TopicOptions::new().lock(Lock::Compact);
        let attribute = TopicOptions::new().lock(Lock::Attribute(vec!["urgent".into()]));
        let aggregate = TopicOptions::new().lock(Lock::Aggregate(Aggregate::new(&["packets"]).unwrap()));
        for (options, remedy) in [
            (compact.clone().hops(2), AdminRemedy::OmitReencryption),
            (compact.delivery_budget(1000), AdminRemedy::OmitReencryption),
            (attribute.clone().per_publisher_keys(true), AdminRemedy::OmitReencryption),
            (attribute.security(Security::Bits256), AdminRemedy::OmitSecurity),
            (aggregate.per_publisher_keys(true), AdminRemedy::OmitPublisherKeys),
        ] {
            assert_eq!(options.build_lock().unwrap_err().remedy(), Some(&remedy.into()));
        }
    }

    #[test]
    fn a_new_retention_replaces_both_limits_and_leaves_the_expiry() {
        let old = Settings { retain_s: Some(5), retain_bytes: Some(6), expiry_s: Some(7) };
        let changes = TopicChanges::new().retention(Retention { time: Some(HOUR), bytes: None });
        assert_eq!(changes.applied_to(old), Settings { retain_s: Some(3600), retain_bytes: None, ..old });
    }

    #[test]
    fn a_limit_that_rounds_to_nothing_is_refused() {
        let moment = Some(Duration::from_millis(999));
        assert!(TopicChanges::new().retention(Retention { time: moment, bytes: None }).check().is_err());
        assert!(TopicChanges::new().retention(Retention { time: None, bytes: Some(0) }).check().is_err());
        assert!(TopicOptions::new().expiry(moment).settings(false).is_err());
    }
}
