//! One stream from a source: each record goes through the verifier's keyless layer, and is stored.
//!
//! A record that fails becomes a gap with its cause, so that one bad batch holds up nothing after it.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use tonic::Streaming;
use veilbus_core::verify::{
    Absent, LogVerifier, PlacedBatch, Receiver, SignedBatch, Step, UncheckedKey, Why, check_sum, items_of,
};
use veilbus_envelope::{
    Digest, Error, ErrorKind, Result, Token,
    batch::Upload,
    chunk::ChunkHeader,
    error,
    key_record::VerifiedKeyRecord,
    link::Passage,
    lock::LockKind,
    statement::ChainId,
    topic::{Source, Topic},
};
use veilbus_store::{Absence, Append, Copied, Gap, NewKey, PassageOfKey, Refusal, RunId, UploadId};
use veilbus_transport::{Connection, from_status};
use veilbus_wire::{self as wire, FetchRequest, item::Item};

use super::{passage::CheckedPassage, topic::Replica};
use crate::{in_flight::InFlight, room::is_disk_full};

/// How many records may wait for the store. Past that the stream is not read.
const IN_FLIGHT_MAX: usize = 64;
/// No topic has this many messages. The limit keeps a source from using up the numbers of a later link.
const MESSAGES_MAX: u64 = 1 << 50;
/// A cause grows at each zone that it passes.
const CAUSE_CHARS_MAX: usize = 1024;

pub struct Ingest<'a> {
    replica: &'a Replica,
    source: &'a Connection,
    verifier: LogVerifier<Arc<VerifiedKeyRecord>>,
    /// What is still to come, in this log's numbers.
    wanted: Range<u64>,
    is_repair: bool,
    /// The stream's last key record, until a batch has taken it to the store.
    unstored_key: Option<NewKey>,
    /// The stream's last passage, or why it was refused.
    passage: Result<CheckedPassage>,
    in_flight: InFlight<Result<Result<(), Refusal>>>,
    /// The epoch of the stream's last batch.
    last_epoch: Option<u64>,
}

/// Why a stream was opened. The numbers are this log's.
pub enum Purpose {
    Follow {
        from_seq: u64,
    },
    /// The log has these messages as a gap, because they failed their checks.
    Repair(Range<u64>),
}

/// A batch as it is to be stored.
struct Checked {
    copied: Copied,
    /// The passage of a key record that it takes along.
    passage: Option<PassageOfKey>,
}

impl<'a> Ingest<'a> {
    /// `shift` is what this log's numbers exceed the source's by.
    pub async fn new(
        replica: &'a Replica,
        source: &'a Connection,
        shift: i64,
        purpose: Purpose,
    ) -> Result<Self> {
        let first_seq = replica.store.epoch_start(replica.id.topic.clone(), replica.id.first_epoch).await?;
        let provenance = replica.provenance()?;
        let skipped = provenance.origin.generations.last().map_or(0, |newest| newest.lost.end);
        let receiver = Receiver::Replica {
            source: source_name(replica, source, &provenance.topic),
            shift,
            seq_max: first_seq + skipped + MESSAGES_MAX,
        };
        Ok(Self {
            replica,
            source,
            verifier: LogVerifier::new(receiver, provenance),
            is_repair: matches!(purpose, Purpose::Repair(_)),
            wanted: match purpose {
                Purpose::Follow { from_seq } => from_seq..u64::MAX,
                Purpose::Repair(seqs) => seqs,
            },
            unstored_key: None,
            passage: Err(error!(Tampered: Altered, "the keys of its links did not come with it")),
            in_flight: InFlight::new(),
            last_epoch: None,
        })
    }

    /// Takes the source's word that its stream has nothing before `seq`, which is one of its own numbers.
    pub async fn withheld_before(&mut self, seq: u64) -> Result<()> {
        self.take(Item::WithheldBefore(seq)).await
    }

    /// Returns once the stream or what is wanted of it has ended, and all that came is stored.
    pub async fn take_all(mut self, mut deliveries: Streaming<wire::Delivery>) -> Result<()> {
        let taken = self.take_until_end(&mut deliveries).await;
        self.settle(0).await?;
        taken
    }

    async fn take_until_end(&mut self, deliveries: &mut Streaming<wire::Delivery>) -> Result<()> {
        while !self.wanted.is_empty() {
            let delivery = tokio::select! {
                biased;
                Some(stored) = self.in_flight.next() => {
                    stored?.map_err(refused)?;
                    continue;
                }
                delivery = deliveries.message() => delivery.map_err(from_status)?,
            };
            let Some(delivery) = delivery else { break };
            for item in items_of(delivery)? {
                self.take(item).await?;
                self.settle(IN_FLIGHT_MAX).await?;
            }
        }
        Ok(())
    }

    /// Waits until no more than `left` records are in flight.
    async fn settle(&mut self, left: usize) -> Result<()> {
        while self.in_flight.len() > left
            && let Some(stored) = self.in_flight.next().await
        {
            stored?.map_err(refused)?;
        }
        Ok(())
    }

    async fn take(&mut self, item: Item) -> Result<()> {
        match self.verifier.handle_item(&mut self.wanted, item)? {
            Step::Nothing => {}
            Step::Statement { chain, statement } => self.take_statement(chain, statement).await?,
            Step::Passage(passage) => self.take_passage(passage).await?,
            Step::Key(key) => self.take_key(key).await?,
            Step::Absent(absent) => self.take_absent(absent),
            Step::Batch { missing, batch } => {
                if let Some(missing) = missing {
                    self.take_absent(missing);
                }
                self.take_batch(batch).await?;
            }
            Step::EpochKey(_) | Step::ReaderKey(_) | Step::Replayed(_) => {
                unreachable!("the verifier gives a replica an error in place of these steps")
            }
        }
        Ok(())
    }

    async fn take_statement(&mut self, chain: ChainId, statement: Bytes) -> Result<()> {
        let replica = self.replica;
        if let Err(cause) = replica.store.accept(Some(&chain), statement).await {
            return Err(cause.during(format_args!("cannot take in a statement from {}", self.source_name())));
        }
        self.verifier.set_provenance(replica.provenance()?);
        let ledger = replica.store.ledger();
        let zone = replica.sources.zone_of(&self.verifier.provenance().topic);
        let there = ledger.foreign(&zone).unwrap_or(&ledger);
        there.zone().check_not_removed(&self.source.broker).map_err(|cause| error!(Unavailable, "{cause}"))
    }

    async fn take_passage(&mut self, passage: Passage) -> Result<()> {
        let topic = self.verifier.provenance().topic.clone();
        self.passage = self.replica.compute.run(move || Ok(CheckedPassage::new(passage, &topic))).await?;
        Ok(())
    }

    /// A bad key record is no error here. It makes a gap of each batch that needs it.
    async fn take_key(&mut self, key: UncheckedKey) -> Result<()> {
        self.unstored_key = Some(NewKey { record: key.record.clone(), capsule: key.capsule.clone() });
        match self.replica.compute.run(move || key.verify_with_capsule()).await {
            Ok(record) => self.verifier.add_key(Some(record.tag), Ok(Arc::new(record))),
            Err(cause) if cause.kind() == ErrorKind::Tampered => self.verifier.add_key(None, Err(cause)),
            Err(failure) => return Err(failure),
        };
        Ok(())
    }

    fn take_absent(&mut self, Absent { seqs, why }: Absent) {
        let why = match why {
            Why::Withheld => Absence::Withheld,
            Why::Expired => Absence::Expired,
            Why::Lost => Absence::Lost,
            Why::FalselyWithheld => self.blame_source("withholds it", "the link covers it"),
            Why::FalselyExpired => self.blame_source("claims expiry", "the topic has no retention"),
            Why::Missing => self.blame_source("left it out", "the record is missing"),
            Why::Damaged(cause) => self.blame_source("reports", &cause),
        };
        self.store_gap(Gap { seqs, why });
    }

    async fn take_batch(&mut self, batch: PlacedBatch) -> Result<()> {
        let seqs = batch.wanted.clone();
        let checked = if self.verifier.provenance().topic.has_lock(LockKind::Aggregate) {
            self.check_window(batch).await
        } else {
            self.check_batch(batch).await
        };
        match checked {
            Ok(checked) => self.store_batch(checked).await?,
            Err(cause) if cause.kind() == ErrorKind::Tampered => {
                let why = self.blame_source("passed on a bad record", &cause.to_string());
                self.store_gap(Gap { seqs, why });
            }
            // The source no longer has the chunks of a large message.
            Err(cause) if cause.kind() == ErrorKind::Gone => {
                self.take_absent(Absent { seqs, why: Why::expiry(self.verifier.provenance()) });
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// If the batch ends a large message, this stores the chunks too.
    async fn check_batch(&mut self, batch: PlacedBatch) -> Result<Checked> {
        let SignedBatch { header, key, has_newest_key } = self.verifier.check_batch(&batch)?;
        let claim = key.claim();
        let topic = self.replica.topic()?;
        let epoch = epoch_here(&topic, &batch.wire, claim.epoch)?;
        let token = run_here(&self.verifier.provenance().origin, claim.run, claim.epoch);
        let run = RunId { topic: topic.name.clone(), publisher: claim.publisher, token };
        if let Some(upload) = header.contents.upload {
            self.fetch_chunks(&run, batch.wire.seq, upload).await?;
        }
        if topic.lock_of(epoch)?.params_bytes() != key.lock().params_bytes() {
            return Err(
                error!(Tampered: Altered, "the batch is filed under an epoch with another parameter set"),
            );
        }
        let brings_key = has_newest_key && self.unstored_key.is_some();
        let mut passage = None;
        if brings_key && key.lock().is_checked() && topic.source() == Source::Link {
            let last = self.passage.as_mut().map_err(|cause| cause.clone())?;
            passage = Some(last.of_key(&key)?);
        }
        let wire::Batch { batch: body, late_in, age_ms, .. } = batch.wire;
        let append = Append {
            epoch,
            sealed_in: epoch,
            acknowledged: 0,
            contents: header.contents,
            tag: header.key,
            attributes: key.attributes(),
            key: if brings_key { self.unstored_key.take() } else { None },
            body,
        };
        Ok(Checked { copied: Copied { seq: batch.seqs.start, late_in, age_ms, run, batch: append }, passage })
    }

    async fn check_window(&mut self, batch: PlacedBatch) -> Result<Checked> {
        let (window, wire::Key { record, capsule, .. }) = self.verifier.check_window(&batch)?;
        let topic = self.replica.topic()?;
        let check = {
            let topic = topic.clone();
            let sum = capsule.clone();
            move || check_sum(&topic, &window, &sum).map(|()| window)
        };
        let window = self.replica.compute.run(check).await?;
        let epoch = epoch_here(&topic, &batch.wire, window.epoch)?;
        let copied = Copied {
            seq: batch.seqs.start,
            late_in: 0,
            age_ms: batch.wire.age_ms,
            run: RunId::of_windows(topic.name.clone(), self.verifier.provenance().origin.zone),
            batch: Append::of_window(&window, epoch, NewKey { record, capsule }),
        };
        Ok(Checked { copied, passage: None })
    }

    /// `seq` is the source's number of the large message.
    async fn fetch_chunks(&mut self, run: &RunId, seq: u64, upload: Upload) -> Result<()> {
        let id = UploadId { topic: run.topic.clone(), publisher: run.publisher, token: upload.id };
        let _hold = self.replica.uploads.hold(id);
        // A failure of this broker's store must not pass for a fault of the record.
        let own_failure =
            |failure: Error| if is_disk_full(&failure) { failure } else { error!(Unavailable, "{failure}") };
        self.settle(0).await.map_err(own_failure)?;
        let store = &self.replica.store;
        let from_chunk = store.chunks_stored(run.clone(), upload.id).await?;
        let request = FetchRequest { topic: run.topic.to_string(), seq, from_chunk };
        let mut chunks = self.source.rpc().fetch(request).await.map_err(from_status)?.into_inner();
        for index in from_chunk..upload.chunks {
            let chunk = chunks.message().await.map_err(from_status)?;
            let chunk = chunk.ok_or_else(|| error!(Tampered: Gap, "chunk {index} is missing"))?.chunk;
            upload.check(index, &chunk)?;
            let header = ChunkHeader { upload: upload.id, index };
            self.in_flight.push(store.put_chunk(run.clone(), None, header, chunk));
            self.settle(IN_FLIGHT_MAX / 4).await.map_err(own_failure)?;
        }
        Ok(())
    }

    async fn store_batch(&mut self, Checked { copied, passage }: Checked) -> Result<()> {
        let replica = self.replica;
        let epoch = copied.batch.sealed_in;
        let is_new_epoch = self.last_epoch.replace(epoch) != Some(epoch);
        // A relay keeps the keys of only a few ended epochs of which it has no record.
        let enters_ended_epoch = is_new_epoch && replica.id.is_relay && epoch < replica.topic()?.epoch();
        let is_out_of_order = copied.batch.key.is_some() && (copied.late_in > 0 || self.is_repair);
        let id = replica.id.clone();
        match passage {
            Some(passage) => self.in_flight.push(replica.store.copy_with_passage(id, copied, passage)),
            None => self.in_flight.push(replica.store.copy(id, copied)),
        }
        if enters_ended_epoch || is_out_of_order {
            self.settle(0).await?;
            replica.sources.keys_wanted.store(true, Ordering::Relaxed);
            replica.signals.for_authority.notify();
        }
        Ok(())
    }

    /// A repair that fails leaves the gap as it was.
    fn store_gap(&mut self, gap: Gap) {
        if self.is_repair {
            return;
        }
        if let Gap { seqs, why: Absence::Damaged(cause) } = &gap {
            let topic = &self.replica.id.topic;
            tracing::error!("messages {} to {} of {topic} are refused: {cause}", seqs.start, seqs.end - 1);
        }
        self.in_flight.push(self.replica.store.copy_gap(self.replica.id.clone(), gap));
    }

    fn blame_source(&self, what_it_did: &str, cause: &str) -> Absence {
        let text = format!("{} {what_it_did}: {cause}", self.source_name());
        Absence::Damaged(text.chars().take(CAUSE_CHARS_MAX).collect())
    }

    fn source_name(&self) -> String {
        source_name(self.replica, self.source, &self.verifier.provenance().topic)
    }
}

fn source_name(replica: &Replica, source: &Connection, topic: &Topic) -> String {
    let ledger = replica.store.ledger();
    let zone = ledger.foreign(&replica.sources.zone_of(topic)).unwrap_or(&ledger).zone();
    let name = zone.brokers.get(&source.broker).map_or("?", |name| name);
    format!("the broker {name} of the zone {}", zone.name())
}

/// The token under which a replica files a run's batches of this epoch. A run may use its numbers again after a
/// restore, and a replica may hold both copies, so in each generation it counts as another run.
fn run_here(origin: &Topic, run: Token, epoch: u64) -> Token {
    match origin.generations.iter().rfind(|generation| generation.epoch <= epoch) {
        Some(generation) => {
            Digest::of("veilbus 1 run in a generation", &[&run, &generation.restore]).prefix()
        }
        None => run,
    }
}

/// The epoch of `topic` that a batch's capsule is under, given the batch's epoch in the publishers' zone.
fn epoch_here(topic: &Topic, batch: &wire::Batch, at_origin: u64) -> Result<u64> {
    let epoch = if topic.source() == Source::Link { batch.epoch } else { at_origin };
    if topic.epoch_id(epoch).is_err() {
        return Err(error!(
            Unavailable,
            "the link leads to epoch {epoch} of {}, which this broker does not have", topic.name
        )
        .with_hint("run `veilbus sync` in the authority's home"));
    }
    Ok(epoch)
}

/// Another stream gets past each refusal: it starts where the log ends, and brings the key record again.
fn refused(refusal: Refusal) -> Error {
    error!(Unavailable, "the store did not take a record ({refusal:?})")
}
