//! Making, changing, rotating and deleting topics.

use veilbus_envelope::{
    Compression, Name, Result, error,
    grant::Rights,
    lock::{Lock, LockKind},
    random,
    request::Strike,
    signature::KeyId,
    statement::{Change, TopicStep},
    topic::Settings,
};

use super::{Draft, Plan, links::check_own};

impl Draft<'_> {
    /// Makes a topic, with its first epoch.
    pub fn create_topic(
        &mut self,
        name: &Name,
        lock: Lock,
        settings: Settings,
        compression: Compression,
    ) -> Result<()> {
        if self.ledger.topic(name).is_some() {
            return Err(error!(Invalid, "the topic {name} exists").with_hint(
                "change it with `veilbus topic set`; `veilbus sync` pushes it if it is not yet in force",
            ));
        }
        check_compressible(name, &lock, compression)?;
        let mut steps = vec![TopicStep::Create(lock), TopicStep::Configure(settings)];
        if compression != Compression::None {
            steps.push(TopicStep::Compress(compression));
        }
        let secret = random::secret(self.rng);
        steps.push(self.new_epoch(name, secret));
        self.sign(Change::Topic(name.clone(), steps))?;
        self.list_if_linkable(name)
    }

    /// Changes a topic's retention or expiry.
    pub fn configure(&mut self, name: &Name, change: impl FnOnce(Settings) -> Settings) -> Result<()> {
        let topic = self.topic(name)?;
        let settings = change(topic.settings);
        if settings.expiry_s.is_some() {
            check_own(&topic, "an expiry")?;
        }
        if settings == topic.settings {
            return Ok(());
        }
        self.sign(Change::Topic(name.clone(), vec![TopicStep::Configure(settings)]))
    }

    /// Switches compression on or off. That starts an epoch, so the broker stores no batch from a publisher who has
    /// not seen the change.
    pub fn set_compression(&mut self, name: &Name, compression: Compression) -> Result<()> {
        let topic = self.topic(name)?;
        check_own(&topic, "a compression setting")?;
        check_compressible(name, topic.lock()?, compression)?;
        if compression == topic.compression {
            return Ok(());
        }
        self.carry_out(&topic, Plan { new_epoch: true, compression: Some(compression), ..Plan::default() })
    }

    /// Starts an epoch. The readers in `reissue` get new keys for their whole history, which clears strikes.
    pub fn rotate(&mut self, name: &Name, reissue: &[Name]) -> Result<()> {
        let topic = self.topic(name)?;
        let mut plan = Plan { new_epoch: true, ..Plan::default() };
        let members = || topic.readers.iter().filter(|(id, _)| topic.link_of(id).is_none());
        if let Some(other) = reissue.iter().find(|name| members().all(|(_, reader)| reader.name != **name)) {
            return Err(error!(Invalid, "{other} does not subscribe to {name}")
                .with_hint(format!("`veilbus topic info {name}` shows who does")));
        }
        for (&member, _) in members().filter(|(_, reader)| reissue.contains(&reader.name)) {
            plan.revoke(&topic, member, Rights::SUBSCRIBE);
            self.allow_again(&mut plan, &topic, member, &topic.own(&member), &topic.team_grants)?;
        }
        self.carry_out(&topic, plan)
    }

    /// Destroys the topic's secrets here, and its messages and keys at the broker.
    pub fn delete_topic(&mut self, name: &Name) -> Result<()> {
        self.topic(name)?;
        self.sign(Change::Topic(name.clone(), vec![TopicStep::Delete]))
    }

    /// Puts a reader's strike on record, once, and ends its epoch if that is the current one. It issues no
    /// key for the struck epoch again: only an operator does. Returns the publisher's name if it was news.
    pub fn note_strike(&mut self, reader: KeyId, strike: &Strike) -> Result<Option<Name>> {
        let &Strike { epoch, publisher, broker, .. } = strike;
        let topic = self.topic(&strike.topic)?;
        if topic.strikes.contains(&(reader, epoch, publisher)) {
            return Ok(None);
        }
        let could_read = (topic.reader(&reader)?.first_epoch()..=topic.epoch()).contains(&epoch);
        let provenance = self.ledger.provenance(&topic)?;
        let name = match provenance.origin.publisher_name(&publisher) {
            Some(name) if could_read => name.clone(),
            _ => return Err(error!(Invalid, "the strike names no capsule that its sender had")),
        };
        let allow = vec![TopicStep::NoteStrike { reader, epoch, publisher, broker }];
        self.carry_out(&topic, Plan { new_epoch: epoch == topic.epoch(), allow, ..Plan::default() })?;
        Ok(Some(name))
    }
}

fn check_compressible(name: &Name, lock: &Lock, compression: Compression) -> Result<()> {
    if lock.kind() == LockKind::Aggregate && compression != Compression::None {
        return Err(error!(
            Invalid,
            "{name} cannot be compressed: an aggregate topic's readings are ciphertexts of one size, which the \
             broker sums"
        ));
    }
    Ok(())
}
