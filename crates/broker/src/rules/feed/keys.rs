//! The keys that go before a batch: its key record, and what the caller needs to open or copy that.

use std::{num::NonZeroUsize, sync::Arc};

use bytes::Bytes;
use lru::LruCache;
use veilbus_envelope::{
    Digest, Error, Result, error,
    ledger::Ledger,
    link::Link,
    lock::{Holder, Route},
    signature::KeyId,
    topic::Topic,
};
use veilbus_store::{StoredBatch, StoredKey};
use veilbus_wire::{self as wire, item::Item};

use super::{outbox::Outbox, parts::Feeds, sent::SentKeys};
use crate::rules::{
    caller::{Caller, CallerKind},
    keys::Halt,
    replica_status::PENDING_UPSTREAM,
};

/// On a topic with a key for each publisher, a reader has as many re-encryption keys.
const ROUTES_CACHED: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// Knows which keys a stream's receiver has, and sends it the others.
pub struct KeySender {
    parts: Arc<Feeds>,
    caller: Caller,
    /// Serial number of the caller's grant; `None` for a relay.
    serial: Option<u64>,
    /// The caller's own keys, by epoch and scope.
    readers_keys: LruCache<(u64, Option<KeyId>), ReadersKey>,
    /// The context of the key record that was sent last.
    context_sent: Option<KeyContext>,
    records_sent: SentKeys,
}

/// What a reader or a link opens the capsules of one epoch and scope with.
#[derive(Clone)]
enum ReadersKey {
    /// A relay has no key, and gets records as they are stored.
    Relay,
    /// The capsules of a compact topic go as they are.
    Compact { signed: Bytes },
    /// Capsules are transformed along the route.
    Routed { signed: Bytes, route: Arc<Route> },
}

/// What decides the keys that a key record needs.
#[derive(Clone, Copy, PartialEq)]
struct KeyContext {
    epoch: u64,
    scope: Option<KeyId>,
    passage: Option<Digest>,
}

impl KeySender {
    pub fn new(parts: Arc<Feeds>, caller: Caller, serial: Option<u64>) -> Self {
        Self {
            parts,
            caller,
            serial,
            readers_keys: LruCache::new(ROUTES_CACHED),
            context_sent: None,
            records_sent: SentKeys::new(),
        }
    }

    /// Notes that the receiver has dropped every key record.
    pub fn forget_records(&mut self) {
        self.records_sent.clear();
    }

    /// Adds the keys that the batch needs and the caller lacks.
    pub async fn add_keys(
        &mut self,
        topic: &Arc<Topic>,
        batch: &StoredBatch,
        outbox: &mut Outbox,
    ) -> Result<(), Halt> {
        if self.records_sent.reuse(batch.key, batch.stored_ms) {
            return Ok(());
        }
        let readers_key = self.readers_key(topic, batch).await?;
        let StoredKey { record, capsule, passage } = match &readers_key {
            ReadersKey::Routed { route, .. } => self.transform(topic, batch, route, outbox).await?,
            ReadersKey::Relay | ReadersKey::Compact { .. } => self.parts.store.key_record(batch.key).await?,
        };
        let context = KeyContext { epoch: batch.epoch, scope: topic.scope(&batch.publisher), passage };
        if self.context_sent != Some(context) {
            self.add_context(topic, readers_key, passage, outbox).await?;
            self.context_sent = Some(context);
        }
        let replaces = self.records_sent.send(batch.key, (batch.run, batch.attributes), batch.stored_ms);
        outbox.add(Item::Key(wire::Key { record, capsule, replaces }));
        Ok(())
    }

    async fn transform(
        &self,
        topic: &Arc<Topic>,
        batch: &StoredBatch,
        route: &Arc<Route>,
        outbox: &mut Outbox,
    ) -> Result<StoredKey, Halt> {
        let fields = topic.reader(&self.caller.id)?.fields_in(batch.epoch);
        let key = self.parts.key_cache.deliver(topic, batch, route.clone(), fields).await?;
        // Evaluating a policy uses no secret, so it spends nothing, and neither does a withheld window.
        if batch.attributes.is_none() && !key.capsule.is_empty() {
            outbox.add_count(self.parts.store.count_delivery(
                topic.name.clone(),
                batch.epoch,
                batch.key,
                route.id,
            ));
        }
        Ok(key)
    }

    async fn add_context(
        &self,
        topic: &Topic,
        readers_key: ReadersKey,
        passage: Option<Digest>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let mut passage = match passage {
            Some(digest) => Some(self.parts.store.passage(topic.name.clone(), digest).await?),
            None => None,
        };
        let mut epoch_key = None;
        if let ReadersKey::Routed { route, .. } = &readers_key {
            passage = route.passage(passage)?;
            epoch_key = route.epoch_key().cloned();
        }
        if let Some(passage) = passage {
            outbox.add(Item::Passage(passage.0));
        }
        if let Some(epoch_key) = epoch_key {
            outbox.add(Item::EpochKey(epoch_key));
        }
        if let ReadersKey::Compact { signed } | ReadersKey::Routed { signed, .. } = readers_key
            && self.caller.kind != CallerKind::Zone
        {
            outbox.add(Item::ReaderKey(signed));
        }
        Ok(())
    }

    async fn readers_key(&mut self, topic: &Arc<Topic>, batch: &StoredBatch) -> Result<ReadersKey, Halt> {
        let Some(serial) = self.serial else { return Ok(ReadersKey::Relay) };
        let epoch = batch.epoch;
        let scope = topic.scope(&batch.publisher);
        if let Some(cached) = self.readers_keys.get(&(epoch, scope)) {
            return Ok(cached.clone());
        }
        if let Some(link) = topic.link_of(&self.caller.id)
            && topic.keying(link, epoch).is_none()
        {
            return Err(unkeyed(&self.parts.store.ledger(), link).into());
        }
        let holder = Holder { publisher: scope, reader: Some((self.caller.id, serial)) };
        if !topic.calls_for(epoch, &holder) {
            let cause =
                error!(Tampered: Damaged, "the batch is of epoch {epoch}, which is out of place in the log");
            return Err(cause.into());
        }
        let issued = self.parts.keys.get(topic, epoch, holder).await?;
        let signed = issued.signed.clone();
        let key = if topic.lock()?.is_compact() {
            ReadersKey::Compact { signed }
        } else {
            ReadersKey::Routed { signed, route: self.parts.key_cache.route(topic, batch, issued).await? }
        };
        // A policy's route is large, and a stream seldom goes back to an earlier epoch.
        if self.readers_keys.peek_mru().is_some_and(|((cached, _), _)| *cached != epoch) {
            self.readers_keys.clear();
        }
        self.readers_keys.put((epoch, scope), key.clone());
        Ok(key)
    }
}

/// Why a link stands still. Its messages wait in the log, and all of them follow once it has its key.
pub fn unkeyed(ledger: &Ledger, link: &Link) -> Error {
    let upstream = ledger.zone().name();
    if link.keyings.is_empty() {
        return error!(
            Unavailable,
            "{PENDING_UPSTREAM}: the authority of {upstream} has yet to key the link"
        );
    }
    error!(
        Unavailable,
        "{PENDING_UPSTREAM}: {upstream} has upgraded the topic, and the link has no key for that yet; it needs `veilbus \
         sync` in the authority's home of {}, and then in that of {upstream}",
        link.name
    )
}
