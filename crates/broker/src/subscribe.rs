//! One stream of a topic, to a reader, a linked zone or a relay.
//!
//! It reads a page from the log only when the connection has room for it, so a slow
//! reader costs no growing memory.

use std::{collections::VecDeque, num::NonZeroUsize, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use lru::LruCache;
use tokio::sync::watch;
use veilbus_envelope::{
    Error, ErrorKind, Name,
    batch::Header,
    error,
    ledger::Ledger,
    lock::{Holder, Route},
    signature::KeyId,
    statement::ChainId,
    topic::{Reader, Topic},
};
use veilbus_home::now;
use veilbus_protocol::{
    STREAM_KEYS_MAX,
    wire::{self, Delivery, SubscribeRequest, item::Item},
};
use veilbus_store::{Absence, Page, StoredBatch, StoredKey};

use crate::{
    callers::{Caller, Kind},
    shared::{Shared, Stop},
};

/// On a topic with a key for each publisher, a reader has as many re-encryption keys.
const ROUTES_CACHED: NonZeroUsize = NonZeroUsize::new(4).unwrap();
const GRANT_CHANGED: Stop = Stop::Reopen("the grant has changed");

pub struct Feed {
    shared: Arc<Shared>,
    topic: Name,
    first_epoch: u64,
    caller: Caller,
    /// That of the caller's grant. A relay has none.
    serial: Option<u64>,
    statements: watch::Receiver<Arc<Ledger>>,
    /// The chains that go with the topic, each with how many of its statements the caller has.
    chains: Vec<(ChainId, u64)>,
    /// Why nothing more will come over the topic's link, as of the last statement.
    cut: Option<Error>,
    appended: watch::Receiver<()>,
    next_seq: u64,
    end_seq: u64,
    /// Where the log ended at the last look.
    log_end: u64,
    /// The epoch whose reader key was sent last.
    epoch: u64,
    /// That epoch's routes, by [`Holder::publisher`]; `None` on a compact topic.
    routes: LruCache<Option<KeyId>, Option<Arc<Route>>>,
    keys_sent: VecDeque<u64>,
    items: Vec<wire::Item>,
    /// The counting of the capsules in `items`, which must be on disk before they leave.
    counts: Vec<BoxFuture<'static, Result<(), Error>>>,
}

impl Feed {
    pub async fn open(shared: Arc<Shared>, caller: Caller, request: SubscribeRequest) -> Result<Self, Stop> {
        let topic = shared.topic_to_read(&request.topic, &caller)?;
        if request.fresh && shared.follows(&topic) {
            shared.freshen(&topic).await;
        }
        let (statements, ledger) = (shared.ledger.subscribe(), shared.ledger());
        let topic = shared.topic_to_read(&request.topic, &caller)?;
        let (store, name, reader) = (&shared.store, &topic.name, topic.readers.get(&caller.id));
        if topic.link(&caller.id).is_some_and(|link| link.keyings.is_empty()) {
            let zone = ledger.zone().name();
            return Err(error!(
                Unavailable,
                "pending upstream: the authority of {zone} has yet to key the link"
            )
            .into());
        }
        if topic.settings.has_retention() {
            store.trim(name, topic.settings, now()).await?;
        }
        let read = store.read(name.clone(), request.read_seq..request.read_seq.saturating_add(1)).await?;
        let is_other = |batch: &StoredBatch| {
            caller.may_read(&topic, &batch.publisher, batch.epoch, batch.attributes)
                && Header::peek(&batch.body).is_ok_and(|header| header.key != *request.read_key)
        };
        if read.batches.iter().flatten().any(is_other) {
            return Err(error!(
                Tampered,
                "the log of {name} has been rolled back: message {} is not the one that was read",
                request.read_seq
            )
            .with_hint(
                "if the broker was restored or replaced, subscribe afresh, under a new durable name if you \
                 used one",
            )
            .into());
        }
        let end_seq = read.extent.end_seq;
        if shared.is_relay && read.extent.shift.is_none() && topic.first_epoch > 1 {
            return Err(
                error!(Unavailable, "the relay has yet to learn where the log of {name} begins").into()
            );
        }
        let first_epoch = reader.map_or(topic.first_epoch, Reader::first_epoch);
        let granted_seq = store.epoch_start(name.clone(), first_epoch).await?;
        let unfinished = store.unfinished(name.clone()).await?.into_iter();
        let unfinished = unfinished
            .map(|(id, bytes)| wire::Unfinished { publisher: id.0.to_vec().into(), bytes })
            .collect();
        let seq = request.from_seq.unwrap_or(end_seq).max(granted_seq);
        let trouble = shared.sources.trouble(name).filter(|_| shared.follows(&topic));
        let start = wire::Start {
            seq,
            end_seq,
            unfinished,
            trouble: trouble.map(|it| it.to_string()).unwrap_or_default(),
        };
        let is_link = caller.kind == Kind::Zone;
        let chains = topic.upstream_chains().chain([topic.chain()]).chain(is_link.then_some(ChainId::Zone));
        let known = |chain: ChainId| {
            let foreign =
                request.foreign.get(&chain.clone().of(topic.zone).to_string()).copied().unwrap_or(0);
            let length = if is_link || chain.is_foreign() { foreign } else { request.statements };
            (chain, length)
        };
        Ok(Self {
            topic: name.clone(),
            first_epoch: topic.first_epoch,
            caller,
            serial: reader.map(|reader| reader.serial),
            statements,
            chains: chains.map(known).collect(),
            cut: ledger.trail(&topic)?.cut,
            appended: shared.appended(name).subscribe(),
            next_seq: start.seq,
            end_seq: request.end_seq.unwrap_or(u64::MAX),
            log_end: end_seq,
            epoch: 0,
            routes: LruCache::new(ROUTES_CACHED),
            keys_sent: VecDeque::new(),
            items: vec![wire::Item { item: Some(Item::Start(start)) }],
            counts: Vec::new(),
            shared,
        })
    }

    /// Waits until there is something to send.
    pub async fn next(&mut self) -> Result<Delivery, Stop> {
        while self.items.is_empty() {
            self.appended.mark_unchanged();
            let has_news = self.statements.borrow_and_update().has_changed();
            // Asked before the page is read, so that an empty page is the end of all that came.
            let is_drained = self.cut.is_some() && self.is_drained()?;
            let page = self.shared.store.read(self.topic.clone(), self.next_seq..self.end_seq).await?;
            // Taken after the page, so that it has every statement that the page's records rely on.
            let topic = self.authorise()?;
            if !self.add_statements().await? {
                self.add_page(&topic, page).await?;
            }
            if has_news && topic.upstream.is_some() {
                self.cut = self.shared.ledger().trail(&topic)?.cut;
            } else if self.items.is_empty() {
                if let Some(cut) = self.cut.as_ref().filter(|_| is_drained && self.next_seq < self.end_seq) {
                    return Err(cut.clone().into());
                }
                tokio::select! {
                    _ = self.appended.changed() => {}
                    _ = self.statements.changed() => self.statements.mark_changed(),
                }
            }
        }
        self.settle_counts().await;
        self.authorise()?;
        Ok(Delivery { items: std::mem::take(&mut self.items) })
    }

    /// A spent budget warns and never blocks, and neither does a count that cannot be written.
    async fn settle_counts(&mut self) {
        for count in self.counts.drain(..) {
            if let Err(cause) = count.await {
                tracing::error!("cannot count a delivery of {}: {cause}", self.topic);
            }
        }
    }

    fn authorise(&self) -> Result<Arc<Topic>, Stop> {
        let topic = self.shared.topic_to_read(&self.topic, &self.caller)?;
        self.shared.check_still_admitted(&self.caller)?;
        let serial = topic.readers.get(&self.caller.id).map(|reader| reader.serial);
        if serial == self.serial && topic.first_epoch == self.first_epoch {
            Ok(topic)
        } else {
            Err(GRANT_CHANGED)
        }
    }

    /// Whether this broker's own source has nothing more for it.
    fn is_drained(&self) -> Result<bool, Stop> {
        Ok(!self.shared.follows(&*self.authorise()?) || self.shared.sources.is_refused(&self.topic))
    }

    fn add(&mut self, item: Item) {
        self.items.push(wire::Item { item: Some(item) });
    }

    /// Whether the reader lacked any.
    async fn add_statements(&mut self) -> Result<bool, Stop> {
        let ledger = self.shared.ledger();
        let Some((chain, sent)) = self.chains.iter_mut().find(|(chain, sent)| *sent < ledger.length(chain))
        else {
            return Ok(false);
        };
        let page = self.shared.store.statement_page(chain.clone(), *sent..ledger.length(chain)).await?;
        *sent += page.len() as u64;
        let foreign =
            (chain.is_foreign() || self.caller.kind == Kind::Zone).then(|| chain.clone().of(ledger.id()));
        for statement in page {
            self.add(match &foreign {
                Some(chain) => Item::Foreign(wire::Foreign { chain: chain.to_string(), statement }),
                None => Item::Statement(statement),
            });
        }
        Ok(true)
    }

    async fn add_page(&mut self, topic: &Arc<Topic>, page: Page) -> Result<(), Stop> {
        let Page { extent, batches, gap, end_seq: page_end } = page;
        if extent.end_seq < std::mem::replace(&mut self.log_end, extent.end_seq).min(self.next_seq) {
            let cause =
                error!(Tampered, "the source of {} has taken back messages that it called lost", self.topic);
            return Err(cause.with_hint("subscribe again").into());
        }
        self.skip_expired(extent.first_seq);
        match gap.map(|gap| gap.why) {
            Some(Absence::Expired) => self.skip_expired(page_end),
            Some(Absence::Withheld) => self.withhold(page_end),
            Some(Absence::Damaged(cause)) => self.skip_damaged(page_end, Some(error!(Tampered, "{cause}"))),
            None => {}
        }
        let (mut damage, mut progressed) = (None, false);
        for batch in batches {
            let batch = match batch {
                Ok(batch) => batch,
                Err(cause) => {
                    damage = Some(cause);
                    continue;
                }
            };
            progressed = true;
            self.skip_damaged(batch.seq, damage.take());
            let end_seq = batch.seq + batch.count;
            if !self.caller.may_read(topic, &batch.publisher, batch.epoch, batch.attributes) {
                self.withhold(end_seq);
                continue;
            }
            match self.add_key(topic, &batch).await {
                Ok(()) => {
                    self.next_seq = end_seq;
                    let (epoch, stored_ms) = match topic.link(&self.caller.id) {
                        Some(link) => (link.keying(batch.epoch).map_or(0, |it| it.to_epoch), batch.stored_ms),
                        None if self.caller.kind == Kind::Relay => (batch.epoch, batch.stored_ms),
                        None => (0, 0),
                    };
                    self.add(Item::Batch(wire::Batch {
                        seq: batch.seq,
                        count: batch.count as u32,
                        batch: batch.body,
                        late_in: batch.late_in,
                        epoch,
                        stored_ms,
                    }));
                }
                Err(stop) => {
                    // Retention may have taken the batch's keys since the page was read.
                    let first_seq = self.shared.store.extent(self.topic.clone()).await?.first_seq;
                    match stop {
                        _ if first_seq >= end_seq => self.skip_expired(first_seq),
                        Stop::Failed(cause) if cause.kind() == ErrorKind::Tampered => {
                            self.skip_damaged(end_seq, Some(cause))
                        }
                        // What is ready goes out first; the next page meets this batch again.
                        _ if !self.items.is_empty() => {}
                        stop => return Err(stop),
                    }
                    return Ok(());
                }
            }
        }
        if !progressed {
            self.skip_damaged(page_end, damage);
        }
        Ok(())
    }

    fn withhold(&mut self, end_seq: u64) {
        self.next_seq = end_seq.max(self.next_seq);
        self.items.pop_if(|last| matches!(last.item, Some(Item::WithheldBefore(_))));
        self.add(Item::WithheldBefore(end_seq));
    }

    fn skip_expired(&mut self, first_seq: u64) {
        if self.next_seq < first_seq {
            self.next_seq = first_seq;
            self.add(Item::ExpiredBefore(first_seq));
        }
    }

    /// Tells the reader that nothing usable is left before `end_seq`.
    fn skip_damaged(&mut self, end_seq: u64, cause: Option<Error>) {
        if self.next_seq < end_seq {
            let cause = cause.map_or_else(
                || "the record is missing from the broker's log".into(),
                |cause| cause.to_string(),
            );
            tracing::error!(
                "messages {} to {} of {} are damaged: {cause}",
                self.next_seq,
                end_seq - 1,
                self.topic
            );
            self.next_seq = end_seq;
            self.add(Item::Damaged(wire::Damaged { end_seq, cause }));
        }
    }

    /// Adds the keys that the batch needs and the reader lacks.
    async fn add_key(&mut self, topic: &Arc<Topic>, batch: &StoredBatch) -> Result<(), Stop> {
        if self.keys_sent.iter().rev().any(|sent| *sent == batch.key) {
            return Ok(());
        }
        let key = match self.route(topic, batch).await? {
            Some(route) => {
                let key = self.shared.deliver_key(topic, batch, route.clone()).await?;
                // Evaluating a policy uses no secret, so it spends nothing.
                if batch.attributes.is_none() {
                    self.counts.push(self.shared.count_delivery(topic, batch, &route).boxed());
                }
                key
            }
            None => {
                let StoredKey { record, capsule } = self.shared.store.key_record(batch.key).await?;
                wire::Key { record, capsule }
            }
        };
        self.add(Item::Key(key));
        if self.keys_sent.len() == STREAM_KEYS_MAX {
            self.keys_sent.pop_front();
        }
        self.keys_sent.push_back(batch.key);
        Ok(())
    }

    async fn route(&mut self, topic: &Arc<Topic>, batch: &StoredBatch) -> Result<Option<Arc<Route>>, Stop> {
        let Some(serial) = self.serial else { return Ok(None) };
        let (epoch, publisher) = (batch.epoch, topic.scope(&batch.publisher));
        if let Some(route) = self.routes.get(&publisher).filter(|_| self.epoch == epoch) {
            return Ok(route.clone());
        }
        let holder = Holder { publisher, reader: Some((self.caller.id, serial)) };
        if !topic.calls_for(epoch, &holder) {
            return Err(
                error!(Tampered, "the batch is of epoch {epoch}, which is out of place in the log").into()
            );
        }
        let key = self.shared.key(topic, epoch, holder).await?.ok_or(GRANT_CHANGED)?;
        let signed = key.signed.clone();
        let route =
            if topic.lock()?.is_compact() { None } else { Some(self.shared.route(topic, batch, key).await?) };
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.routes.clear();
            if self.caller.kind != Kind::Zone {
                self.add(Item::ReaderKey(signed));
            }
        }
        self.routes.put(publisher, route.clone());
        Ok(route)
    }
}
