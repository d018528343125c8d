//! The verifier's opening layer: it opens batches, and follows each publisher's run through them.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use veilbus_envelope::{
    Digest, Name, Result,
    batch::Header,
    error,
    generation::unsigned_restore,
    identity::Identity,
    ledger::Ledger,
    link::{Coverage, Provenance},
    lock::{LockKind, SourceKeys, Unwrapper},
    statement::ChainId,
    topic::{Reader, Source, denied},
};
use veilbus_wire::{self as wire, item::Item};

use super::{
    keyless::{LogVerifier, Receiver, SEQ_MAX, check_loss, skip_to},
    keys::{DataKey, KeyOpener, Opened},
    span::{Epoch, Series, Span},
    step::{Absent, PlacedBatch, Step, UncheckedKey, Why},
    watermarks::{OriginId, Progress, Watermark, Watermarks, latest_rows},
};
use crate::{
    cursor::{Cursor, LastRead, Newest, Place},
    event::{Event, Message},
    faults,
    filter::Filter,
    storage::Storage,
    window::Window,
};

/// What a reader keeps from one stream to the next.
///
/// Each [`Stream`] begins with [`handle_start`](Self::handle_start), and its other items go to
/// [`handle_item`](Self::handle_item). What they come to is queued in `events`.
pub struct Verifier {
    reader: Arc<Identity>,
    filters: Vec<Filter>,
    /// The messages that are wanted and not yet accounted for. It starts at 0 until a stream says where that is.
    pub wanted: Range<u64>,
    /// The log is known to have reached this.
    pub log_end: u64,
    pub last_read: LastRead,
    pub events: VecDeque<Event>,
    /// What expansion has added to the batches that were opened since the subscriber last set this to 0.
    pub expansion_bytes: usize,
    /// The newest epoch of the reader's own zone that it has read from.
    epoch: u64,
    /// The end of the newest stretch that the reader was not shown. A run may have a gap there.
    lost_before: u64,
    /// The serial number of the grant under which this process began at the log's first message, if it did.
    began_under: Option<u64>,
    watermarks: Watermarks,
    /// Whether the reader has had a group's lease.
    is_in_group: bool,
    /// For a durable subscription: the batches that have not been wholly acknowledged.
    unacknowledged: Option<VecDeque<Span>>,
}

/// What one stream adds to that.
pub struct Stream {
    pub keys: KeyOpener,
    log: LogVerifier<Box<DataKey>>,
    ledger: Ledger,
    /// The public keys that have come for the next receiving key.
    source_keys: SourceKeys,
    /// No record from this sequence number on can be of an epoch before `present_epoch`.
    present_seq: u64,
    /// The epoch that was known when the stream began.
    present_epoch: u64,
    rest: Option<Rest>,
}

/// What is left of the last batch. A broker does not send it again if a group's next lease goes on in it.
struct Rest {
    /// The batch's first sequence number.
    seq: u64,
    /// The batch's messages that lie past the lease, or why it did not open.
    opened: Result<Opened>,
}

impl Stream {
    /// `carrier` is how a strike names the broker. From `present_seq` on, the log was written after the `ledger`'s
    /// newest statement.
    pub fn new(
        reader: Arc<Identity>,
        ledger: Ledger,
        provenance: Provenance,
        carrier: String,
        present_seq: u64,
    ) -> Self {
        let receiver = Receiver::Reader(reader.id());
        Self {
            keys: KeyOpener::new(reader, carrier, provenance.origin_zone.clone()),
            present_seq,
            present_epoch: provenance.topic.epoch(),
            log: LogVerifier::new(receiver, provenance),
            ledger,
            source_keys: SourceKeys::default(),
            rest: None,
        }
    }

    /// The topic as of the newest statement that the stream has brought.
    pub fn provenance(&self) -> &Provenance {
        self.log.provenance()
    }

    /// A statement is saved before it counts, and so before any message that relies on it is delivered.
    fn take_statement(&mut self, storage: &mut dyn Storage, chain: &ChainId, statement: Bytes) -> Result<()> {
        let Some(accepted) = self.ledger.accept_in(chain, statement)? else {
            return Err(error!(
                Tampered: ProtocolViolation,
                "the broker sent a statement that does not continue the topic's chain"
            ));
        };
        storage.save_statements(&[accepted])?;
        let name = &self.log.provenance().topic.name;
        let topic = self.ledger.topic(name).ok_or_else(|| denied(name, "subscribe to"))?;
        self.log.set_provenance(self.ledger.provenance(topic)?);
        Ok(())
    }

    fn take_reader_key(&mut self, reader: &Identity, signed: &[u8]) -> Result<()> {
        let source_keys = std::mem::take(&mut self.source_keys);
        self.keys.unwrapper = Some(Unwrapper::new(reader, &self.provenance().topic, signed, &source_keys)?);
        Ok(())
    }

    /// A bad key record is no error here: it is reported with each batch that needs it.
    fn take_key(&mut self, storage: &mut dyn Storage, key: &UncheckedKey) -> Result<()> {
        match key.verify() {
            Ok(record) => {
                let data_key =
                    self.keys.open(storage, &self.log.provenance().topic, &record, &key.capsule)?;
                self.log.add_key(Some(record.tag), data_key)
            }
            Err(cause) => self.log.add_key(None, Err(cause)),
        };
        Ok(())
    }

    /// Opens a batch, or takes up the last one again, and holds back the messages that lie past the wanted ones.
    fn open(&mut self, batch: &PlacedBatch) -> Result<Opened> {
        let seq = batch.seqs.start;
        let outcome = match self.rest.take() {
            Some(rest) if batch.wire.batch.is_empty() && rest.seq == seq => rest.opened,
            _ => self.unseal(&batch.wire.batch, seq),
        };
        let mut opened = match outcome {
            Ok(opened) => opened,
            Err(cause) => {
                self.rest = Some(Rest { seq, opened: Err(cause.clone()) });
                return Err(cause);
            }
        };
        if batch.wanted.end < batch.seqs.end {
            let rest = opened.split_off(batch.wanted.end);
            self.rest = Some(Rest { seq, opened: Ok(rest) });
        }
        Ok(opened)
    }

    fn unseal(&mut self, batch: &[u8], seq: u64) -> Result<Opened> {
        let header = Header::peek(batch)?;
        self.keys.note_batch(header.key);
        let (_, key) = self.log.key(header.key)?;
        key.open(header, batch, seq)
    }
}

impl Verifier {
    /// A verifier that goes on from `cursor`, up to `stop_seq`. Only a durable one can give new cursors.
    pub fn new(
        reader: Arc<Identity>,
        filters: Vec<Filter>,
        cursor: Cursor,
        stop_seq: u64,
        is_durable: bool,
    ) -> Self {
        Self {
            reader,
            filters,
            wanted: cursor.place.next_seq..stop_seq,
            log_end: 0,
            last_read: cursor.place.last_read,
            events: VecDeque::new(),
            expansion_bytes: 0,
            epoch: cursor.place.epoch,
            lost_before: cursor.place.lost_before,
            began_under: None,
            watermarks: Watermarks::new(cursor.watermarks, cursor.horizons),
            is_in_group: false,
            unacknowledged: is_durable.then(VecDeque::new),
        }
    }

    /// Takes the first item of a stream. `is_from_now` says that only new messages were asked for.
    pub fn handle_start(&mut self, stream: &Stream, start: &wire::Start, is_from_now: bool) -> Result<()> {
        let topic = &stream.provenance().topic;
        let grant = topic.reader(&self.reader.id())?;
        if topic.has_lock(LockKind::Aggregate) && !self.filters.is_empty() {
            return Err(error!(
                Invalid,
                "{} is an aggregate topic, whose windows have no subject to filter on", topic.name
            ));
        }
        if start.end_seq < self.log_end && start.awaits_generation {
            return Err(unsigned_restore());
        }
        if start.end_seq < self.log_end || start.end_seq.max(start.seq) > SEQ_MAX {
            return Err(error!(
                Tampered: Rollback,
                "the log of {} has been rolled back: it ends at message {}, and had reached {}",
                topic.name,
                start.end_seq.saturating_sub(1),
                self.log_end.saturating_sub(1)
            )
            .with_hint(
                "if a copy of the broker's home was put back, its operator must stop it and run `veilbus store \
                 mark-restored` there",
            ));
        }
        self.log_end = start.end_seq;
        // A reader cannot tell where the epoch of its grant began, unless that is the first one.
        let grant_may_start_later = grant.first_epoch() > self.epoch.max(1);
        if self.wanted.start == 0 {
            self.wanted.start = if is_from_now || grant_may_start_later { start.seq.max(1) } else { 1 };
            self.lost_before = self.wanted.start;
        } else if grant_may_start_later
            && let Some(absent) = skip_to(&mut self.wanted, start.seq, Why::Withheld)
        {
            let seqs = absent.seqs;
            self.lost_before = seqs.end;
            let is_lost = stream.provenance().is_copy_lost(seqs.end);
            self.events.push_back(if is_lost { Event::Lost { seqs } } else { Event::NotGranted { seqs } });
        }
        if self.wanted.start == 1 && topic.has_lock(LockKind::Attribute) {
            self.began_under = Some(grant.serial);
            self.watermarks.insert(Watermark::ReadFromStart { serial: grant.serial });
        }
        Ok(())
    }

    /// Takes any later item. A fault in a record becomes an event, and an error ends the stream.
    pub fn handle_item(&mut self, storage: &mut dyn Storage, stream: &mut Stream, item: Item) -> Result<()> {
        if let Item::LostBefore(end_seq) = item {
            let provenance = stream.provenance();
            let epoch_read = self.watermarks.origin_epoch(OriginId::of(provenance));
            check_loss(provenance, self.wanted.start..end_seq, epoch_read)?;
        }
        match stream.log.handle_item(&mut self.wanted, item)? {
            Step::Nothing => {}
            Step::Statement { chain, statement } => stream.take_statement(storage, &chain, statement)?,
            Step::Passage(passage) => stream.source_keys.passage = Some(passage),
            Step::EpochKey(signed) => stream.source_keys.epoch_key = signed,
            Step::ReaderKey(signed) => stream.take_reader_key(&self.reader, &signed)?,
            Step::Key(key) => stream.take_key(storage, &key)?,
            Step::Absent(absent) => self.report_absent(stream.provenance(), absent),
            Step::Replayed(seqs) => {
                let cause = error!(Tampered: Replay, "the broker delivered it again");
                self.events.push_back(Event::Rejected { seqs, cause });
            }
            Step::Batch { missing, batch } => {
                if let Some(missing) = missing {
                    self.report_absent(stream.provenance(), missing);
                }
                self.take_batch(stream, batch);
            }
        }
        Ok(())
    }

    /// Goes on at a group's next lease. What lies between is the other members', and so excuses gaps in runs.
    pub fn begin_lease(&mut self, stream: &mut Stream, lease: Range<u64>) {
        if lease.start < self.wanted.start {
            // A data key opens its batches only once and in order, so the broker sends every key record again.
            stream.log.forget_keys();
            self.watermarks.clear();
            self.epoch = 0;
        }
        if lease.start != self.wanted.start {
            self.lost_before = lease.start;
        }
        self.is_in_group = true;
        self.wanted = lease;
    }

    /// What to save so that a later process carries on at `next_seq` with the same checks.
    pub fn cursor_at(&self, next_seq: u64) -> Cursor {
        let spans = self.unacknowledged.iter().flatten().take_while(|span| span.seqs.start < next_seq);
        let mut place = Place { next_seq, lost_before: self.lost_before.min(next_seq), ..Place::default() };
        if let Some(last) = spans.clone().last() {
            place.epoch = last.own_epoch();
            place.last_read = last.last_before(next_seq);
        }
        let of_spans = spans.flat_map(|span| span.watermarks_before(next_seq));
        let of_grant = self.began_under.map(|serial| Watermark::ReadFromStart { serial });
        Cursor { place, watermarks: latest_rows(of_spans.chain(of_grant)), horizons: Vec::new() }
    }

    /// Notes that the cursor at `next_seq` has been saved.
    pub fn forget_spans_before(&mut self, next_seq: u64) {
        if let Some(spans) = &mut self.unacknowledged {
            spans.drain(..spans.partition_point(|span| span.seqs.end <= next_seq));
        }
    }

    /// Whether watermarks were forgotten since the last call, so that storage should drop its old ones too.
    pub fn take_has_forgotten(&mut self) -> bool {
        std::mem::take(&mut self.watermarks.has_forgotten)
    }

    fn report_absent(&mut self, provenance: &Provenance, Absent { seqs, why }: Absent) {
        let end_seq = seqs.end;
        let why = if provenance.is_copy_lost(end_seq) { Why::Lost } else { why };
        if matches!(why, Why::Withheld | Why::FalselyWithheld | Why::Lost) {
            self.log_end = self.log_end.max(end_seq);
        }
        let event = match why {
            // This excuses no gap, since a grant covers all of a run or substream, or its end.
            Why::Withheld if provenance.coverage != Coverage::Broken => return,
            Why::Withheld => Event::NotGranted { seqs },
            Why::Expired => Event::Expired { seqs },
            Why::Lost => Event::Lost { seqs },
            Why::FalselyExpired => Event::Rejected { seqs, cause: faults::false_expiry() },
            Why::FalselyWithheld => {
                let cause = error!(Tampered: Gap, "the broker withholds what your grant covers");
                Event::Rejected { seqs, cause }
            }
            Why::Missing => {
                let cause = error!(Tampered: Gap, "the record is missing from the broker's log");
                Event::Rejected { seqs, cause }
            }
            Why::Damaged(cause) => Event::Rejected { seqs, cause: error!(Tampered: Damaged, "{cause}") },
        };
        self.lost_before = end_seq;
        self.events.push_back(event);
    }

    fn take_batch(&mut self, stream: &mut Stream, batch: PlacedBatch) {
        self.log_end = self.log_end.max(batch.seqs.end);
        let outcome = if stream.provenance().topic.has_lock(LockKind::Aggregate) {
            self.open_window(stream, &batch).map(Some)
        } else {
            self.open_messages(stream, &batch)
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(span)) => {
                self.epoch = self.epoch.max(span.own_epoch());
                self.last_read = span.last_before(span.seqs.end);
                if let Some(unacknowledged) = &mut self.unacknowledged {
                    unacknowledged.push_back(span);
                }
            }
            // `lost_before` stays, because a forged record must not excuse a gap in a genuine run.
            Err(cause) => self.events.push_back(Event::Rejected { seqs: batch.wanted, cause }),
        }
    }

    /// No signature orders windows, so their spans only serve the cursor.
    fn open_window(&mut self, stream: &mut Stream, batch: &PlacedBatch) -> Result<Span> {
        let (window, key) = stream.log.check_window(batch)?;
        let unwrapper = stream.keys.unwrapper.as_ref();
        let opened = Window::open(stream.provenance(), unwrapper, &window, &key.capsule, batch.seqs.start)?;
        self.events.push_back(Event::Window(opened.into()));
        Ok(Span {
            seqs: batch.seqs.clone(),
            run: Series::default(),
            substream: None,
            key: window.header().key,
            epoch: Epoch::Unknown,
            newest: None,
        })
    }

    /// Checks a batch whole, and then queues those of its messages that are wanted. Returns `None` if all are repeats.
    fn open_messages(&mut self, stream: &mut Stream, batch: &PlacedBatch) -> Result<Option<Span>> {
        let opened = stream.open(batch)?;
        self.expansion_bytes += opened.expansion_bytes;
        let origin = &opened.origin;
        let epoch = self.check_epoch(stream, batch, &opened)?;
        let provenance = stream.provenance();
        let grant = provenance.topic.reader(&self.reader.id())?;

        // A copy that is made again begins with epochs that had ended, to which a revoked publisher could add.
        if let Epoch::Origin(_, epoch) = epoch
            && !self.is_in_group
            && self.watermarks.had_passed(provenance, epoch)
        {
            self.events.push_back(Event::Repeated { seqs: batch.wanted.clone() });
            return Ok(None);
        }
        let seqs = self.pass_repeats(provenance, batch, &opened);
        if seqs.is_empty() {
            return Ok(None);
        }
        let skipped = seqs.start - batch.seqs.start;
        let run = Series { id: origin.run, first_number: opened.header.contents.first + skipped };
        let time_us = opened.newest_us();
        let span = Span {
            seqs,
            run,
            substream: substream_of(grant, &opened, run, skipped),
            key: opened.header.key,
            epoch,
            newest: Some(Newest { publisher: origin.publisher_id, time_us }),
        };
        let sees_starts = match span.substream {
            Some(_) if !self.watermarks.has_read_from_start(grant.serial) => false,
            Some(_) if grant.may_read_all(origin.epoch) => grant.may_read_all(provenance.topic.first_epoch),
            _ => {
                provenance.coverage == Coverage::Whole
                    && grant.may_read(&origin.publisher_id, provenance.topic.first_epoch, origin.attributes)
            }
        };
        self.follow_run(&span, &origin.publisher, sees_starts)?;

        let is_late = batch.wire.late_in > origin.epoch;
        let age_s = u32::try_from(batch.wire.age_ms / 1000).unwrap_or(u32::MAX);
        let messages = opened.messages(&span.seqs, is_late, age_s);
        if self.filters.is_empty() {
            self.events.extend(messages.map(Event::Message));
        } else {
            let passes = |message: &Message| {
                self.filters.iter().any(|filter| filter.matches(message.labels().subject.as_deref()))
            };
            self.events.extend(messages.filter(passes).map(Event::Message));
        }
        Ok(Some(span))
    }

    /// Deals with a batch whose run the reader has followed into messages that a restore has lost. The publisher may
    /// have stored those again. Returns the wanted messages that are to be delivered.
    fn pass_repeats(&mut self, provenance: &Provenance, batch: &PlacedBatch, opened: &Opened) -> Range<u64> {
        let wanted = batch.wanted.clone();
        let run = &opened.origin.run;
        let Some(Progress { next_number, last_seq }) = self.watermarks.progress(run) else { return wanted };
        let first_new = batch.seqs.start + next_number.saturating_sub(opened.header.contents.first);
        let is_lost =
            || provenance.is_lost(&(last_seq..last_seq + 1), 0) || provenance.is_copy_lost(last_seq + 1);
        if first_new <= wanted.start || last_seq >= self.lost_before || !is_lost() {
            return wanted;
        }
        if self.is_in_group {
            // Another member may have left the first copies unhandled, so the group gets these too.
            self.watermarks.forget(run);
            return wanted;
        }
        let first_new = first_new.min(wanted.end);
        self.events.push_back(Event::Repeated { seqs: wanted.start..first_new });
        first_new..wanted.end
    }

    /// Epochs never go back along the log, which is what keeps a revoked publisher's old keys out of it.
    fn check_epoch(&self, stream: &Stream, batch: &PlacedBatch, opened: &Opened) -> Result<Epoch> {
        let Opened { header, origin, .. } = opened;
        let check =
            |epoch_min| stream.log.check_claims(batch, header, &origin.publisher_id, origin.epoch, epoch_min);
        match stream.provenance().topic.source() {
            Source::Link => {
                let id = OriginId::of(stream.provenance());
                Ok(Epoch::Origin(id, check(self.watermarks.origin_epoch(id))?))
            }
            Source::Publishers if batch.seqs.start >= stream.present_seq => {
                check(self.epoch.max(stream.present_epoch)).map(Epoch::Own)
            }
            Source::Publishers => check(self.epoch).map(Epoch::Own),
        }
    }

    /// Refuses numbers that the run has used, and reports those that it has skipped. Unless the reader
    /// `sees_starts`, the run may have begun before its grant.
    fn follow_run(&mut self, span: &Span, publisher: &Name, sees_starts: bool) -> Result<()> {
        let run = self.watermarks.progress(&span.run.id);
        if span.run.first_number < run.unwrap_or_default().next_number {
            return Err(faults::replayed(publisher));
        }
        let seq = span.seqs.start;
        let horizon_us = span.newest.and_then(|newest| self.watermarks.horizon_us(&newest.publisher));
        let time_us = span.newest.map(|newest| newest.time_us);
        if run.is_none() && horizon_us.is_some() && time_us <= horizon_us {
            let cause = faults::beyond_horizon(publisher, seq);
            self.events.push_back(Event::Rejected { seqs: seq..seq, cause });
        }

        let shown = span.substream.unwrap_or(span.run);
        let known = self.watermarks.progress(&shown.id);
        let may_be_forgotten = known.is_none() && horizon_us.is_some();
        // A series that is new to the reader counts as last seen just before the log's first message.
        let progress = known.unwrap_or_default();
        let is_followed = progress.last_seq > 0 || sees_starts && !may_be_forgotten;
        let is_excused = progress.last_seq + 1 < self.lost_before;
        if shown.first_number > progress.next_number && is_followed && !is_excused {
            let cause = faults::gap(publisher, shown.first_number - progress.next_number, seq);
            self.events.push_back(Event::Rejected { seqs: seq..seq, cause });
        }
        for watermark in span.watermarks_before(span.seqs.end) {
            self.watermarks.insert(watermark);
        }
        Ok(())
    }
}

/// On an attribute topic: the substream of a batch, of which the first `skipped` messages are not wanted. For a
/// reader who may read everything it is the whole run, and otherwise the run's messages with these attributes.
fn substream_of(grant: &Reader, opened: &Opened, run: Series, skipped: u64) -> Option<Series> {
    let attributes = opened.origin.attributes?.to_le_bytes();
    let substream_seq = opened.substream_seq?;
    // A wider policy shows messages that were withheld before, so each grant has substreams of its own.
    let id = |which: &[u8]| {
        Digest::of("veilbus 1 strand", &[&run.id, &grant.serial.to_le_bytes(), which]).prefix()
    };
    Some(if grant.may_read_all(opened.origin.epoch) {
        Series { id: id(&[]), first_number: run.first_number }
    } else {
        Series { id: id(&attributes), first_number: substream_seq + skipped }
    })
}

#[cfg(test)]
mod tests;
