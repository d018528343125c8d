//! The verifier's keyless layer: every check of a stream that takes no secret.

use std::{ops::Range, sync::Arc};

use veilbus_envelope::{
    Error, Result,
    aggregate::{Outcome, Sum, Window},
    batch::{Header, KeyTag},
    error,
    key_record::VerifiedKeyRecord,
    link::{Coverage, Passage, Provenance},
    lock::LockKind,
    signature::KeyId,
    topic::Topic,
};
use veilbus_wire::{self as wire, KeyTable, item::Item, plain};

use super::step::{Absent, PlacedBatch, Step, UncheckedKey, Why};
use crate::faults;

/// No log gets this long, and sums of smaller numbers cannot overflow.
pub const SEQ_MAX: u64 = 1 << 62;

/// Checks one stream of a topic's log, from the item after its `Start`.
///
/// Hand each item to [`handle_item`](Self::handle_item), and do what the [`Step`] says. `K` is what the receiver
/// keeps of a key record: a reader keeps the data key, and a replica the record itself.
pub struct LogVerifier<K> {
    receiver: Receiver,
    /// The topic as of the newest statement that the receiver has stored.
    provenance: Provenance,
    /// For each of the stream's key records: its key, or the reason that there is none.
    keys: KeyTable<Result<K>>,
    /// On an aggregate topic: the window whose batch comes next.
    window: Option<wire::Key>,
}

/// Who a stream is for.
pub enum Receiver {
    /// A member, whose grant may cover only a part of the log.
    Reader(KeyId),
    /// A broker that stores the log: a relay, or the far end of a link.
    Replica {
        /// How errors name the sender.
        source: String,
        /// What turns the sender's sequence numbers into the replica's.
        shift: i64,
        /// The replica's log never reaches this number.
        seq_max: u64,
    },
}

/// A batch that its publisher signed, and that is counted and dated as it should be.
pub struct SignedBatch {
    pub header: Header,
    pub key: Arc<VerifiedKeyRecord>,
    /// Whether `key` is the last key record that the stream brought.
    pub has_newest_key: bool,
}

impl<K> LogVerifier<K> {
    pub fn new(receiver: Receiver, provenance: Provenance) -> Self {
        Self { receiver, provenance, keys: KeyTable::default(), window: None }
    }

    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Takes the topic's provenance after a [`Step::Statement`].
    pub fn set_provenance(&mut self, provenance: Provenance) {
        self.provenance = provenance;
    }

    /// Takes the stream's next item. `wanted` holds the messages that are still to come, and its start moves past
    /// those that the step accounts for. After an error the stream cannot go on.
    pub fn handle_item(&mut self, wanted: &mut Range<u64>, item: Item) -> Result<Step> {
        let is_reader = matches!(self.receiver, Receiver::Reader(_));
        let (end_seq, why) = match item {
            Item::Statement(statement) => {
                return Ok(Step::Statement { chain: self.provenance.topic.chain(), statement });
            }
            Item::Foreign(wire::Foreign { chain, statement }) => {
                return Ok(Step::Statement { chain: chain.parse()?, statement });
            }
            Item::Passage(passage) => return Ok(Step::Passage(Passage(passage))),
            Item::EpochKey(signed) if is_reader => return Ok(Step::EpochKey(signed)),
            Item::ReaderKey(signed) if is_reader => return Ok(Step::ReaderKey(signed)),
            Item::Key(key) => return Ok(self.take_key(key)),
            Item::Batch(batch) => return self.place(wanted, batch),
            Item::Start(_) if is_reader => return Err(violation("the broker started the stream twice")),
            Item::Turn(_) if is_reader => {
                return Err(violation("the broker sent a turn that was not asked for"));
            }
            Item::Start(_) | Item::Turn(_) | Item::EpochKey(_) | Item::ReaderKey(_) => {
                return Err(violation("the broker there sent an item out of place"));
            }
            Item::WithheldBefore(seq) => (self.local_seq(seq)?, self.judge_withholding()?),
            Item::ExpiredBefore(seq) => (self.local_seq(seq)?, Why::expiry(&self.provenance)),
            Item::LostBefore(seq) => {
                let end_seq = self.local_seq(seq)?;
                check_loss(&self.provenance, wanted.start..end_seq, 0)?;
                (end_seq, Why::Lost)
            }
            Item::Damaged(wire::Damaged { end_seq, cause }) => {
                (self.record_seq(end_seq)?, Why::Damaged(plain(&cause)))
            }
        };
        Ok(skip_to(wanted, end_seq, why).map_or(Step::Nothing, Step::Absent))
    }

    /// Adds the outcome of a [`Step::Key`], and returns the key's number in the stream. A record that failed its
    /// checks has no `tag`, and its cause is given for each batch that finds no other key.
    pub fn add_key(&mut self, tag: Option<KeyTag>, key: Result<K>) -> u64 {
        self.keys.push(tag, key)
    }

    /// Pairs a batch of an aggregate topic with the window that came before it, and returns the window with its
    /// record and sum. Nobody signs a window, so only its form can be checked.
    pub fn check_window(&mut self, batch: &PlacedBatch) -> Result<(Window, wire::Key)> {
        let key = self.window.take().ok_or_else(faults::misplaced_window)?;
        let window = Window::read(&self.provenance.origin, &key.record)?;
        window.check_batch(&batch.wire.batch, batch.seqs.end - batch.seqs.start)?;
        Ok((window, key))
    }

    /// The key that a batch names, and its number in the stream.
    pub(super) fn key(&mut self, tag: KeyTag) -> Result<(u64, &mut K)> {
        find_key(&mut self.keys, tag)
    }

    /// Expects every key record again.
    pub(super) fn forget_keys(&mut self) {
        self.keys.clear();
    }

    /// Compares what the sender says of a batch with what its publisher signed, and returns the epoch in which the
    /// publishers' zone stored it. That may be no earlier than `epoch_min`.
    pub(super) fn check_claims(
        &self,
        batch: &PlacedBatch,
        header: &Header,
        publisher: &KeyId,
        sealed_in: u64,
        epoch_min: u64,
    ) -> Result<u64> {
        if batch.seqs.end - batch.seqs.start != u64::from(header.contents.count) {
            return Err(violation("the broker has miscounted the batch's messages"));
        }
        let origin = &self.provenance.origin;
        let stored_in = batch.wire.late_in.max(sealed_in);
        if stored_in < epoch_min
            || stored_in > origin.epoch()
            || origin.tenure(publisher, stored_in).is_none()
        {
            return Err(error!(
                Tampered: Replay,
                "the batch is of epoch {sealed_in}, which had ended: it was replayed or backdated"
            ));
        }
        if !self.provenance.fits_generation(batch.seqs.start, stored_in) {
            return Err(violation("the broker has numbered the batch before its generation"));
        }
        Ok(stored_in)
    }

    fn take_key(&mut self, key: wire::Key) -> Step {
        if self.provenance.topic.has_lock(LockKind::Aggregate) {
            self.window = Some(key);
            return Step::Nothing;
        }
        self.keys.remove(key.replaces);
        Step::Key(UncheckedKey::new(key, &self.provenance))
    }

    fn place(&self, wanted: &mut Range<u64>, batch: wire::Batch) -> Result<Step> {
        let seq = self.record_seq(batch.seq)?;
        // A reader may start in the middle of a batch, but a replica stores only whole ones.
        if let Receiver::Replica { source, .. } = &self.receiver
            && (seq < wanted.start || batch.count == 0)
        {
            return Err(error!(Tampered: Replay, "{source} sent message {} again", batch.seq));
        }
        let seqs = seq..seq + u64::from(batch.count.max(1));
        let missing = skip_to(wanted, seq, Why::Missing);
        if wanted.is_empty() {
            return Ok(missing.map_or(Step::Nothing, Step::Absent));
        }
        if seqs.end <= wanted.start {
            return Ok(Step::Replayed(seqs));
        }
        let part = wanted.start..seqs.end.min(wanted.end);
        wanted.start = part.end;
        Ok(Step::Batch { missing, batch: PlacedBatch { seqs, wanted: part, wire: batch } })
    }

    fn judge_withholding(&self) -> Result<Why> {
        let Provenance { topic, coverage, .. } = &self.provenance;
        let is_entitled_to_all = *coverage == Coverage::Whole
            && match &self.receiver {
                Receiver::Reader(member) => topic.reader(member)?.may_read_all(topic.first_epoch),
                Receiver::Replica { .. } => true,
            };
        Ok(if is_entitled_to_all { Why::FalselyWithheld } else { Why::Withheld })
    }

    /// The receiver's number for the sender's `seq`, which must be one that a log can reach.
    fn local_seq(&self, seq: u64) -> Result<u64> {
        let (sender, shift, seq_max) = match &self.receiver {
            Receiver::Reader(_) => ("the broker", 0, SEQ_MAX),
            Receiver::Replica { source, shift, seq_max } => (source.as_str(), *shift, *seq_max),
        };
        let local = seq.saturating_add_signed(shift);
        if local >= seq_max {
            return Err(error!(Tampered: ProtocolViolation, "{sender} named a message that no log reaches"));
        }
        Ok(local)
    }

    /// [`Self::local_seq`] for the number of a record. A reader takes any, since it reports what lies before a
    /// record as missing or damaged and does not excuse it.
    fn record_seq(&self, seq: u64) -> Result<u64> {
        match self.receiver {
            Receiver::Reader(_) => Ok(seq.min(SEQ_MAX)),
            Receiver::Replica { .. } => self.local_seq(seq),
        }
    }
}

impl LogVerifier<Arc<VerifiedKeyRecord>> {
    /// Checks a batch without opening it. A reader makes the same checks, and that of the signature as it opens.
    pub fn check_batch(&mut self, batch: &PlacedBatch) -> Result<SignedBatch> {
        let header = Header::peek(&batch.wire.batch)?;
        let (number, key) = self.key(header.key)?;
        let key = key.clone();
        key.check_batch(&batch.wire.batch)?;
        let claim = key.claim();
        // A replica repairs its log out of order, so it leaves the order of epochs to its readers.
        self.check_claims(batch, &header, &claim.publisher, claim.epoch, 0)?;
        Ok(SignedBatch { header, key, has_newest_key: number == self.keys.newest() })
    }
}

/// Checks that `sum` is what a replica of `topic` should store for this window. Parsing a sum is costly.
pub fn check_sum(topic: &Topic, window: &Window, sum: &[u8]) -> Result<()> {
    let is_sound = match window.outcome {
        Outcome::Released { count, .. } => {
            let sum = Sum::from_bytes(topic.lock()?, sum)?;
            let hops_left = topic.hops_left()?;
            sum.count() == count && sum.hops_left() == hops_left
        }
        Outcome::Withheld | Outcome::Lost => sum.is_empty(),
    };
    if is_sound { Ok(()) } else { Err(error!(Tampered: Altered, "the sum is not that of its window")) }
}

/// A delivery's items. One of a kind that this version does not know could matter, so it is an error.
pub fn items_of(delivery: wire::Delivery) -> Result<Vec<Item>> {
    let unknown =
        || error!(Failed, "the broker sent an item of an unknown kind").with_hint("upgrade Veilbus");
    delivery.items.into_iter().map(|item| item.item.ok_or_else(unknown)).collect()
}

/// The key in `keys` that a batch names, and its number; or the reason that there is none.
pub(crate) fn find_key<K>(keys: &mut KeyTable<Result<K>>, tag: KeyTag) -> Result<(u64, &mut K)> {
    match keys.find(tag) {
        Some((number, Ok(key))) => Ok((number, key)),
        Some((_, Err(cause))) => Err(cause.clone()),
        None => Err(error!(
            Tampered: Altered,
            "the batch's key record is missing, or the batch was altered or forged"
        )),
    }
}

/// Refuses a loss that no authority has signed. That ends the stream, since going on would take the receiver's place
/// far past the end of the true log. [`Provenance::is_lost`] explains `epoch_read`.
pub(super) fn check_loss(provenance: &Provenance, seqs: Range<u64>, epoch_read: u64) -> Result<()> {
    if seqs.is_empty() || provenance.is_lost(&seqs, epoch_read) {
        return Ok(());
    }
    Err(error!(
        Tampered: Rollback,
        "the broker says that a restore lost the messages of {} from {} on, which no authority has signed",
        provenance.topic.name,
        seqs.start
    ))
}

/// Moves past the messages before `seq`, and returns those of them that were wanted.
pub(super) fn skip_to(wanted: &mut Range<u64>, seq: u64, why: Why) -> Option<Absent> {
    let seqs = wanted.start..seq.min(wanted.end);
    if seqs.is_empty() {
        return None;
    }
    wanted.start = seqs.end;
    Some(Absent { seqs, why })
}

fn violation(cause: &str) -> Error {
    error!(Tampered: ProtocolViolation, "{cause}")
}

#[cfg(test)]
mod tests;
