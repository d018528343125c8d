//! Writing offers and link files, and taking a link file in.

use bytes::Bytes;
use veilbus_envelope::{
    Name, Result, error,
    ledger::Ledger,
    link::{LinkFile, Offer},
    lock::{first_secret, linked_key},
    statement::ChainId,
};
use veilbus_home::chains;

use crate::{Authority, secrets, unknown};

/// An offer has a key for this many of the upstream zone's parameter sets, the newest. A topic with an older
/// one is linked all the same, and gets its key as it gets later ones.
const OFFERED_SETS_MAX: usize = 8;

impl Authority {
    /// An offer for a topic of the `upstream` zone. If the topic is linked, it carries the current key.
    pub fn offer(&mut self, name: &Name, upstream: &Ledger) -> Result<Bytes> {
        let (id, zone) = (upstream.id(), upstream.zone().name());
        if id == self.ledger.id() {
            return Err(error!(
                Invalid,
                "that zone.pub is this zone's own, and a link to itself would be a cycle"
            )
            .with_hint("give the zone.pub of the zone that has the topic"));
        }
        let next_epoch = self.ledger.next_epoch(name);
        let (since, epoch, keys) = match self.ledger.topic(name) {
            None => {
                let offered = self
                    .database
                    .write(|db| secrets::offer(db, &self.home.identity, name, &id, next_epoch))?;
                let key = |set: &Bytes| {
                    Some((set.clone(), linked_key(&first_secret(&offered, set), set, id).ok()?))
                };
                let sets = upstream.zone().linkable.iter().rev().take(OFFERED_SETS_MAX);
                (Some(next_epoch), next_epoch, sets.filter_map(key).collect())
            }
            Some(topic) if topic.upstream.as_ref().is_some_and(|upstream| upstream.zone == id) => {
                let epoch = topic.epoch();
                let secret = self
                    .database
                    .read(|db| secrets::get(db, &self.home.identity, name, epoch))?
                    .ok_or_else(|| {
                        error!(Failed, "this home lacks the secret of the current epoch of {name}")
                            .with_hint(format!("run `veilbus topic rotate {name}` first"))
                    })?;
                let key =
                    topic.lock()?.params_bytes().map(|set| Ok((set.clone(), linked_key(&secret, set, id)?)));
                (Some(topic.first_epoch), epoch, key.into_iter().collect::<Result<_>>()?)
            }
            // Only the other zone can tell whether this is a cycle or a clash of names.
            Some(topic) => {
                tracing::warn!("this zone has a topic {name} already, so {zone} will refuse the offer");
                (None, topic.epoch(), Vec::new())
            }
        };
        let (upstream, topic) = ((zone.parse()?, id), name.clone());
        let offer = Offer { zone: self.zone_file()?, upstream, topic, since, epoch, keys };
        Ok(self.home.identity.signing_key().sign(&offer))
    }

    /// The answer to an offer that has been accepted.
    pub fn link_file(&mut self, name: &Name, downstream: &Ledger) -> Result<Bytes> {
        let topic = self.ledger.topic(name).ok_or_else(|| unknown("topic", name, "topic list"))?;
        let wanted = [ChainId::Zone, topic.chain()].into_iter().chain(topic.upstream_chains());
        let read = |db: &_| {
            wanted.map(|chain| Ok((chain.to_string(), chains::read(db, &chain, chains::ALL)?))).collect()
        };
        let file = LinkFile {
            key: self.ledger.key().clone(),
            downstream: (downstream.zone().name().parse()?, downstream.id()),
            topic: name.clone(),
            chains: self.database.read(read)?,
        };
        Ok(self.home.identity.signing_key().sign(&file))
    }

    /// Commits the link that a file from the `upstream` zone makes.
    pub fn import_link(&mut self, file: &LinkFile, upstream: &Ledger) -> Result<()> {
        let epoch = self.ledger.next_epoch(&file.topic);
        let offered = self
            .database
            .read(|db| secrets::offered(db, &self.home.identity, &file.topic, &upstream.id(), epoch))?;
        self.commit(|draft| draft.import_link(file, upstream, offered)).map(drop)
    }
}
