//! Turning a page of the log into one reader's items: what it may read, and what it will not get.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use veilbus_envelope::{Error, ErrorKind, Name, error, topic::Topic};
use veilbus_store::{Absence, Page, StoredBatch};
use veilbus_wire::{self as wire, item::Item};

use super::{keys::KeySender, outbox::Outbox, parts::Feeds};
use crate::rules::{
    caller::{Caller, CallerKind},
    keys::Halt,
    stop::Stop,
};

/// The store sizes a page by its batches alone, and each may bring a capsule that is far larger.
const CAPSULE_BYTES_MAX: usize = 1 << 20;

/// A feed's place in the log. It accounts for every message that it passes, with a batch or with a reason.
pub struct Cursor {
    parts: Arc<Feeds>,
    caller: Caller,
    topic: Name,
    keys: KeySender,
    /// The messages that are still to be sent.
    seqs: Range<u64>,
    /// Where the log ended at the last look.
    log_end: u64,
    /// Where the batch that was sent last begins. A group's leases may split it.
    batch_sent: Option<u64>,
}

impl Cursor {
    pub fn new(
        parts: Arc<Feeds>,
        caller: Caller,
        topic: Name,
        keys: KeySender,
        seqs: Range<u64>,
        log_end: u64,
    ) -> Self {
        Self { parts, caller, topic, keys, seqs, log_end, batch_sent: None }
    }

    pub fn seqs(&self) -> Range<u64> {
        self.seqs.clone()
    }

    pub fn log_end(&self) -> u64 {
        self.log_end
    }

    /// Sends nothing more until it is [moved](Self::move_to).
    pub fn pause(&mut self) {
        self.seqs.end = 0;
    }

    pub fn move_to(&mut self, seqs: Range<u64>) {
        if seqs.start < self.seqs.end {
            // The reader's keys have moved past these messages, so it starts afresh.
            self.keys.forget_records();
            self.batch_sent = None;
        }
        self.seqs = seqs;
    }

    pub async fn add_page(
        &mut self,
        topic: &Arc<Topic>,
        page: Page,
        outbox: &mut Outbox,
    ) -> Result<(), Halt> {
        let Page { extent, batches, gap, end_seq: page_end } = page;
        if extent.end_seq < self.log_end.min(self.seqs.start) {
            let name = &self.topic;
            let cause = error!(Tampered: Rollback, "the source of {name} has taken back messages that it called lost");
            return Err(cause.with_hint("subscribe again").into());
        }
        self.log_end = extent.end_seq;
        self.skip_expired(extent.first_seq, outbox);
        match gap.map(|gap| gap.why) {
            Some(Absence::Expired) => self.skip_expired(page_end, outbox),
            Some(Absence::Lost) if self.seqs.start < page_end => {
                self.seqs.start = page_end;
                outbox.add(Item::LostBefore(page_end));
            }
            Some(Absence::Withheld) => self.withhold(page_end, outbox),
            Some(Absence::Damaged(cause)) => {
                self.skip_damaged(page_end, Some(error!(Tampered: Damaged, "{cause}")), outbox);
            }
            Some(Absence::Lost) | None => {}
        }
        let mut damage = None;
        let mut has_sound_batch = false;
        for batch in batches {
            let batch = match batch {
                Ok(batch) => batch,
                Err(cause) => {
                    damage = Some(cause);
                    continue;
                }
            };
            if outbox.capsule_bytes() > CAPSULE_BYTES_MAX {
                return Ok(());
            }
            has_sound_batch = true;
            self.skip_damaged(batch.seq, damage.take(), outbox);
            let end_seq = batch.seq + batch.count;
            if !self.caller.may_read(topic, &batch.publisher, batch.epoch, batch.attributes) {
                self.withhold(end_seq, outbox);
                continue;
            }
            match self.keys.add_keys(topic, &batch, outbox).await {
                Ok(()) => self.add_batch(topic, batch, outbox),
                Err(halt) => return self.meet_missing_keys(halt, end_seq, outbox).await,
            }
        }
        if !has_sound_batch {
            self.skip_damaged(page_end, damage, outbox);
        }
        Ok(())
    }

    fn add_batch(&mut self, topic: &Topic, stored: StoredBatch, outbox: &mut Outbox) {
        let end_seq = stored.seq + stored.count;
        self.parts.metrics.delivered.inc_by(end_seq.min(self.seqs.end).saturating_sub(self.seqs.start));
        self.seqs.start = end_seq;
        let is_repeat = self.batch_sent.replace(stored.seq) == Some(stored.seq);
        let mut batch = wire::Batch {
            seq: stored.seq,
            count: stored.count as u32,
            batch: if is_repeat { Bytes::new() } else { stored.body },
            late_in: stored.late_in,
            age_ms: stored.age_ms,
            ..wire::Batch::default()
        };
        // Another broker is also told under which of its epochs to file the batch, and when that was stored.
        let brokers_epoch = match topic.link_of(&self.caller.id) {
            Some(link) => Some(topic.keying(link, stored.epoch).map_or(0, |keying| keying.to_epoch)),
            None if self.caller.kind == CallerKind::Relay => Some(stored.epoch),
            None => None,
        };
        if let Some(epoch) = brokers_epoch {
            batch.epoch = epoch;
            batch.stored_ms = (self.parts.time.wall().as_millis() as u64).saturating_sub(stored.age_ms);
        }
        outbox.add(Item::Batch(batch));
    }

    /// Deals with a batch that ends at `end_seq` and whose keys could not be sent.
    async fn meet_missing_keys(&mut self, halt: Halt, end_seq: u64, outbox: &mut Outbox) -> Result<(), Halt> {
        let first_seq = self.parts.store.extent(self.topic.clone()).await?.first_seq;
        match halt {
            // Retention has taken the batch and its keys since the page was read.
            _ if first_seq >= end_seq => self.skip_expired(first_seq, outbox),
            Halt::Stop(Stop::Failed(cause)) if cause.kind() == ErrorKind::Tampered => {
                self.skip_damaged(end_seq, Some(cause), outbox);
            }
            // What is ready goes out first, and the next page meets this batch again.
            _ if !outbox.is_empty() => {}
            halt => return Err(halt),
        }
        Ok(())
    }

    fn withhold(&mut self, end_seq: u64, outbox: &mut Outbox) {
        self.seqs.start = end_seq.max(self.seqs.start);
        outbox.withhold_before(end_seq);
    }

    fn skip_expired(&mut self, first_seq: u64, outbox: &mut Outbox) {
        if self.seqs.start < first_seq {
            self.seqs.start = first_seq;
            outbox.add(Item::ExpiredBefore(first_seq));
        }
    }

    /// Tells the reader that nothing usable is left before `end_seq`.
    fn skip_damaged(&mut self, end_seq: u64, cause: Option<Error>, outbox: &mut Outbox) {
        if self.seqs.start >= end_seq {
            return;
        }
        let cause = match cause {
            Some(cause) => cause.to_string(),
            None => "the record is missing from the broker's log".into(),
        };
        tracing::error!(
            "messages {} to {} of {} are damaged: {cause}",
            self.seqs.start,
            end_seq - 1,
            self.topic
        );
        self.seqs.start = end_seq;
        outbox.add(Item::Damaged(wire::Damaged { end_seq, cause }));
    }
}
