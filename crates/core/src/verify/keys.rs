//! A reader's secrets on one stream: its receiving key, and the data keys that it unwraps with that.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use veilbus_envelope::{
    Digest, Error, Remedy, Result,
    batch::{Header, KeyTag, Opener},
    entry::{self, Body},
    error,
    identity::Identity,
    key_record::VerifiedKeyRecord,
    lock::Unwrapper,
    topic::{Source, Topic},
};
use zeroize::Zeroizing;

use crate::{
    event::{Entry, Event, LargePayload, Message, OpenBatch, Origin},
    storage::{ReceivingKey, Storage},
    strikes::{self, STRIKES_MAX, Unwrapped},
};

/// Turns verified key records into data keys, under the strike rule.
pub struct KeyOpener {
    reader: Arc<Identity>,
    /// How a strike names whoever brought the records.
    carrier: String,
    /// The name of the publishers' zone.
    zone: String,
    /// The receiving key for the next key records.
    pub unwrapper: Option<Unwrapper>,
    /// Whether there may be strikes that the authority has not been sent.
    pub owes_report: bool,
    /// Why this reader can open nothing more of an epoch, once a key record has shown that.
    pub retirement: Option<Error>,
    /// The strikes for which no batch has been refused yet.
    unannounced: Vec<(KeyTag, Error)>,
}

/// Opens the batches of one key record, each at most once and in order. It is kept in a box, so that it leaves no
/// copy when a table of keys changes.
pub struct DataKey {
    opener: Opener,
    origin: Arc<Origin>,
}

/// A batch whose signature and seal are sound. Its place among the others is still to be checked.
#[derive(Clone)]
pub struct Opened {
    pub header: Header,
    /// On an attribute topic: the number of the batch's first message among those of its run that have the same
    /// attributes.
    pub substream_seq: Option<u64>,
    pub origin: Arc<Origin>,
    batch: Arc<OpenBatch>,
    /// The messages that are still to be handed on. At first they are the whole batch.
    pub seqs: Range<u64>,
    /// How much longer the plaintext is than the sealed batch; 0 unless the batch was compressed.
    pub expansion_bytes: usize,
}

impl KeyOpener {
    pub fn new(reader: Arc<Identity>, carrier: String, zone: String) -> Self {
        Self {
            reader,
            carrier,
            zone,
            unwrapper: None,
            owes_report: true,
            retirement: None,
            unannounced: Vec::new(),
        }
    }

    /// The record's data key, or the reason that there is none, which is reported with each batch that needs it.
    /// The outer error ends the stream: storage has failed, or the grant has ended.
    pub fn open(
        &mut self,
        storage: &mut dyn Storage,
        topic: &Topic,
        record: &VerifiedKeyRecord,
        capsule: &[u8],
    ) -> Result<Result<Box<DataKey>>> {
        let claim = record.claim();
        let publisher = &record.publisher_name;
        let unwrapper = match &self.unwrapper {
            // A link brings a capsule under a key of this zone, whose epochs are its own.
            Some(unwrapper) if topic.source() == Source::Link || unwrapper.epoch == claim.epoch => unwrapper,
            _ => {
                return Ok(Err(error!(
                    Tampered: Altered,
                    "the key record is of epoch {}, which is out of place in the log", claim.epoch
                )));
            }
        };
        let epoch = unwrapper.epoch;
        // Its capsule cannot open for this reader, so trying would only earn the publisher a strike.
        if !topic.reader(&self.reader.id())?.may_read(&claim.publisher, epoch, record.attributes()) {
            return Ok(Err(not_covered(record)));
        }
        if !record.suits(unwrapper) {
            return Ok(Err(
                error!(Tampered: Altered, "{publisher}'s key record came without the keys that open it"),
            ));
        }

        let key = ReceivingKey { topic: &topic.name, epoch, serial: unwrapper.serial };
        let unwrapped =
            strikes::try_unwrap(storage, key, claim.publisher, || record.open(unwrapper, capsule))?;
        let remedy =
            || Remedy::ReportStrike { topic: topic.name.to_string(), reader: self.reader.name().to_string() };
        Ok(match unwrapped {
            Unwrapped::Opened(opener) => {
                Ok(Box::new(DataKey { opener, origin: Arc::new(self.origin(topic, record, epoch)) }))
            }
            Unwrapped::Strike(count) => {
                let cause = error!(
                    Tampered: Strike,
                    "strike {count} of {STRIKES_MAX}: a capsule does not hold the key that was signed, so \
                     either the publisher {publisher} or {} is at fault; no more of {publisher}'s capsules \
                     of epoch {epoch} will be unwrapped",
                    self.carrier
                )
                .with_remedy(remedy());
                self.owes_report = true;
                self.unannounced.push((record.tag, cause.clone()));
                Err(cause)
            }
            Unwrapped::Barred => Err(error!(
                Tampered: Strike,
                "{publisher}'s capsules of epoch {epoch} are not unwrapped since a strike"
            )
            .with_remedy(remedy())),
            Unwrapped::Retired => {
                let cause = error!(
                    Tampered: KeyRetired,
                    "your key for epoch {epoch} is retired after {STRIKES_MAX} strikes"
                )
                .with_remedy(remedy());
                self.retirement = Some(cause.clone());
                Err(cause)
            }
        })
    }

    /// Notes that a batch has named this key record. If the record was a strike, the batch's rejection says so.
    pub fn note_batch(&mut self, tag: KeyTag) {
        self.unannounced.retain(|(struck, _)| *struck != tag);
    }

    /// A broker could send altered capsules with no batch after them, and the application must hear of these too.
    pub fn unannounced_strikes(&mut self, seq: u64) -> impl Iterator<Item = Event> {
        self.unannounced.drain(..).map(move |(_, cause)| Event::Rejected { seqs: seq..seq, cause })
    }

    fn origin(&self, topic: &Topic, record: &VerifiedKeyRecord, reader_epoch: u64) -> Origin {
        let claim = record.claim();
        let run = Digest::of(
            "veilbus 1 run of publisher",
            &[&claim.publisher.0, &claim.run, &topic.first_epoch.to_le_bytes()],
        );
        let values = match (topic.schema(), record.attributes()) {
            (Some(schema), Some(bits)) => schema.decode(bits).unwrap_or_default(),
            _ => Vec::new(),
        };
        Origin {
            topic: topic.name.clone(),
            zone: self.zone.clone(),
            publisher: record.publisher_name.clone(),
            publisher_id: claim.publisher,
            epoch: claim.epoch,
            reader_epoch,
            run: run.prefix(),
            attributes: record.attributes(),
            values,
        }
    }
}

impl DataKey {
    /// Opens a batch whole, and numbers its messages from `first_seq`. `header` is the batch's own.
    pub fn open(&mut self, header: Header, batch: &[u8], first_seq: u64) -> Result<Opened> {
        let mut plaintext = Zeroizing::new(self.opener.open(batch)?);
        // A large message's plaintext holds its key and no payload, so it is wiped instead of shared.
        let is_large = header.contents.upload.is_some();
        let shared = if is_large { Bytes::new() } else { std::mem::take(&mut *plaintext).into() };
        let text = if is_large { &plaintext[..] } else { &shared };
        let (substream_seq, entries) = entry::read(text, &header.contents, self.origin.attributes.is_some())?;
        let expansion_bytes = text.len().saturating_sub(batch.len());
        let mut large = None;
        let place = |entry: entry::Entry| {
            let payload = match entry.body {
                Body::Inline(bytes) => {
                    let start = bytes.as_ptr().addr() - text.as_ptr().addr();
                    start..start + bytes.len()
                }
                Body::Large(mut manifest) => {
                    manifest.may_expand = self.opener.may_expand;
                    large = Some(Arc::new(LargePayload { manifest }));
                    0..0
                }
            };
            Entry { time_us: entry.time_us, labels: entry.labels, payload }
        };
        let entries: Vec<_> = entries.into_iter().map(place).collect();
        let origin = self.origin.clone();
        Ok(Opened {
            seqs: first_seq..first_seq + entries.len() as u64,
            batch: Arc::new(OpenBatch {
                origin: origin.clone(),
                first_seq,
                first_number: header.contents.first,
                plaintext: shared,
                entries,
                large,
            }),
            header,
            substream_seq,
            origin,
            expansion_bytes,
        })
    }
}

impl Opened {
    /// Those of the messages that lie `within` the range.
    pub fn messages(&self, within: &Range<u64>, is_late: bool, age_s: u32) -> impl Iterator<Item = Message> {
        let seqs = self.seqs.start.max(within.start)..self.seqs.end.min(within.end);
        seqs.map(move |seq| Message { batch: self.batch.clone(), seq, is_late, age_s })
    }

    /// The latest time of the messages, by their publisher's clock.
    pub fn newest_us(&self) -> u64 {
        let index = |seq| (seq - self.batch.first_seq) as usize;
        let entries = &self.batch.entries[index(self.seqs.start)..index(self.seqs.end)];
        entries.iter().map(|entry| entry.time_us).max().unwrap_or(0)
    }

    /// Gives up the messages from `seq` on, and returns them.
    pub fn split_off(&mut self, seq: u64) -> Self {
        let seq = seq.clamp(self.seqs.start, self.seqs.end);
        let rest = Self { seqs: seq..self.seqs.end, expansion_bytes: 0, ..self.clone() };
        self.seqs.end = seq;
        rest
    }
}

fn not_covered(record: &VerifiedKeyRecord) -> Error {
    let publisher = &record.publisher_name;
    match record.attributes() {
        Some(_) => {
            error!(Tampered: Altered, "the attributes that {publisher} signed do not meet your policy")
        }
        None => error!(Tampered: Altered, "the key record is {publisher}'s, whom your grant does not cover"),
    }
}
