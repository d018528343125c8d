//! Opening a compact topic's sealed stream, which needs no broker.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use veilbus_envelope::{
    Digest, Error, ErrorKind, Name, Remedy, Result, Token,
    batch::Header,
    error,
    frame::SealedKey,
    identity::Identity,
    key_record::{Claim, VerifiedKeyRecord},
    ledger::Ledger,
    lock::{SourceKeys, Unwrapper},
    topic::Topic,
};
use veilbus_wire::KeyTable;

use crate::{
    event::Event,
    faults,
    storage::Storage,
    time::Moment,
    verify::{
        find_key,
        keys::{DataKey, KeyOpener, Opened},
    },
};

/// How long a broker that did not answer is left alone, and how long a look-up is relied on.
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(10);

/// Verifies the records of a sealed stream as a subscriber does those of a log.
///
/// Hand it each record that a [`FrameReader`](crate::frames::FrameReader) gives, and poll it for events. Before
/// [`handle_key`](Self::handle_key), make the look-up that [`look_up_for`](Self::look_up_for) may ask for.
pub struct Unsealer {
    reader: Arc<Identity>,
    opener: KeyOpener,
    keys: KeyTable<Result<Box<DataKey>>>,
    /// Each topic as it was when it was last looked up.
    topics: HashMap<Name, Arc<Topic>>,
    looked_up: Moment,
    /// When a broker last failed to answer, unless one has answered since.
    unanswered: Option<Moment>,
    /// The number of each run's next message.
    runs: HashMap<Token, u64>,
    /// The number in `keys` of each run's newest key, which is all that its next batches need.
    newest_keys: HashMap<Token, u64>,
    next_seq: u64,
    events: VecDeque<Event>,
}

/// A topic whose statements the driver is to load from storage.
#[derive(Debug, PartialEq, Eq)]
pub struct LookUp {
    pub topic: Name,
    /// Whether to bring storage up to date first, if a broker is in reach.
    pub asks_broker: bool,
}

impl Unsealer {
    /// `zone` is the name of the reader's zone.
    pub fn new(reader: Arc<Identity>, zone: String, now: Moment) -> Self {
        Self {
            opener: KeyOpener::new(reader.clone(), "whoever issued your key".into(), zone),
            reader,
            keys: KeyTable::default(),
            topics: HashMap::new(),
            looked_up: now,
            unanswered: None,
            runs: HashMap::new(),
            newest_keys: HashMap::new(),
            next_seq: 1,
            events: VecDeque::new(),
        }
    }

    /// The look-up that must come before this key record, if what is known is old or does not explain the record.
    pub fn look_up_for(&self, key: &SealedKey, now: Moment) -> Option<LookUp> {
        let claim = Claim::peek(&key.record).ok()?;
        let is_explained = self.topics.get(&claim.topic).is_some_and(|topic| {
            claim.epoch <= topic.epoch() && topic.tenure(&claim.publisher, claim.epoch).is_some()
        });
        if is_explained && now - self.looked_up <= LOOK_UP_INTERVAL {
            return None;
        }
        let asks_broker = self.unanswered.is_none_or(|since| now - since > LOOK_UP_INTERVAL);
        Some(LookUp { topic: claim.topic, asks_broker })
    }

    /// Takes the outcome of asking a broker: whether one answered, or how that failed. An error that it gives back
    /// fails the look-up.
    pub fn handle_refresh(&mut self, answered: Result<bool>, now: Moment) -> Result<()> {
        match answered {
            Ok(true) => self.unanswered = None,
            Ok(false) => self.unanswered = Some(now),
            // A reader that the broker turns away still has the epochs that it was given.
            Err(refusal) if refusal.kind() == ErrorKind::Denied => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Takes the statements that a look-up has found.
    pub fn handle_ledger(&mut self, name: &Name, ledger: &Ledger, now: Moment) {
        self.looked_up = now;
        if let Some(topic) = ledger.topic(name) {
            self.topics.insert(name.clone(), topic.clone());
        }
    }

    /// Takes a key record. One that is bad, or that the member has no key for, is reported with its batches.
    pub fn handle_key(&mut self, storage: &mut dyn Storage, key: &SealedKey) -> Result<()> {
        let (topic, record) = match self.verify(key) {
            Ok(verified) => verified,
            Err(cause) => return self.refuse_key(cause),
        };
        let claim = record.claim();
        // A key from a grant that has since been replaced counts as none.
        self.opener.unwrapper = storage
            .reader_key(&topic.name, claim.epoch)?
            .and_then(|signed| Unwrapper::new(&self.reader, &topic, &signed, &SourceKeys::default()).ok());
        let data_key = match self.opener.unwrapper {
            Some(_) => self.opener.open(storage, &topic, &record, &key.capsule)?,
            None => Err(no_key(&topic.name, claim.epoch)),
        };
        let number = self.keys.push(Some(record.tag), data_key);
        let run = Digest::of("veilbus 1 run in a stream", &[&claim.publisher.0, &claim.run]).prefix();
        if let Some(replaced) = self.newest_keys.insert(run, number) {
            self.keys.remove(replaced);
        }
        Ok(())
    }

    /// Takes the place of [`Self::handle_key`] for a record whose look-up failed. It gives back a failure that
    /// ends the stream.
    pub fn refuse_key(&mut self, cause: Error) -> Result<()> {
        if !matches!(cause.kind(), ErrorKind::Tampered | ErrorKind::Denied) {
            return Err(cause);
        }
        self.keys.push(None, Err(cause));
        Ok(())
    }

    /// Takes a batch, with the header that was read from it.
    pub fn handle_batch(&mut self, header: Header, batch: &[u8]) {
        let count = u64::from(header.contents.count);
        if let Err(cause) = self.open(header, batch) {
            self.reject(count, cause);
        }
        self.next_seq += count;
    }

    /// Takes a record that could not be read.
    pub fn handle_damage(&mut self, cause: Error) {
        self.reject(0, cause);
    }

    /// Notes the end of the stream.
    pub fn handle_end(&mut self) {
        self.events.extend(self.opener.unannounced_strikes(self.next_seq));
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The number that the stream's next message will get.
    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    fn verify(&self, key: &SealedKey) -> Result<(Arc<Topic>, VerifiedKeyRecord)> {
        let Claim { topic: name, epoch, .. } = Claim::peek(&key.record)?;
        let topic = self.topics.get(&name).filter(|topic| epoch <= topic.epoch());
        let topic = topic.ok_or_else(|| no_key(&name, epoch))?;
        let record = VerifiedKeyRecord::new(topic, &key.record, &key.capsule)?;
        if !topic.lock()?.is_compact() {
            return Err(error!(
                Invalid,
                "{name} is not a compact topic, so only its broker can make its records readable"
            )
            .with_remedy(Remedy::UploadStream));
        }
        Ok((topic.clone(), record))
    }

    fn open(&mut self, header: Header, batch: &[u8]) -> Result<()> {
        self.opener.note_batch(header.key);
        let (_, key) = find_key(&mut self.keys, header.key)?;
        let opened = key.open(header, batch, self.next_seq)?;
        let Opened { header, origin, .. } = &opened;
        let first = header.contents.first;
        let due = match self.runs.get(&origin.run) {
            Some(due) => *due,
            // A reader may join a run at any of its key records.
            None => first.saturating_sub(header.index.into()),
        };
        if first < due {
            return Err(faults::replayed(&origin.publisher));
        }
        if first > due {
            self.reject(0, faults::gap(&origin.publisher, first - due, self.next_seq));
        }
        self.runs.insert(origin.run, first + u64::from(header.contents.count));
        let is_late = self.topics.get(&origin.topic).is_some_and(|topic| origin.epoch < topic.epoch());
        self.events.extend(opened.messages(&opened.seqs, is_late, 0).map(Event::Message));
        Ok(())
    }

    fn reject(&mut self, count: u64, cause: Error) {
        self.events.push_back(Event::Rejected { seqs: self.next_seq..self.next_seq + count, cause });
    }
}

fn no_key(topic: &Name, epoch: u64) -> Error {
    error!(Denied, "this home has no key for epoch {epoch} of {topic}").with_remedy(Remedy::SyncKeys)
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::Reason;

    use super::*;
    use crate::{
        memory_storage::MemoryStorage,
        testing::{
            Zone, at, compact, name,
            stream::{Run, Seen},
        },
    };

    /// Bob's unsealer, which has looked the topic up at time 0.
    fn unsealer(zone: &Zone) -> Unsealer {
        let mut unsealer = Unsealer::new(zone.bob.clone(), "zone".into(), at(0).steady);
        unsealer.handle_ledger(&name("t"), &zone.ledger, at(0).steady);
        unsealer
    }

    fn storage_with_first_key(zone: &Zone) -> MemoryStorage {
        let mut storage = zone.storage();
        storage.keep_reader_key(&name("t"), 1, &zone.reader_key(1).signed);
        storage
    }

    fn sealed_key(run: &Run) -> SealedKey {
        SealedKey { record: run.key.record.clone(), capsule: run.key.capsule.clone() }
    }

    fn take(unsealer: &mut Unsealer, batch: &[u8]) -> Vec<Seen> {
        unsealer.handle_batch(Header::peek(batch).unwrap(), batch);
        std::iter::from_fn(|| unsealer.poll_event()).map(Seen::from).collect()
    }

    #[test]
    fn a_stream_is_checked_for_gaps_and_replays() {
        let zone = Zone::new(compact());
        let mut storage = storage_with_first_key(&zone);
        let mut unsealer = unsealer(&zone);
        let mut run = Run::new(&zone);
        unsealer.handle_key(&mut storage, &sealed_key(&run)).unwrap();
        let first = run.seal(2);
        assert_eq!(take(&mut unsealer, &first), [Seen::Message(1), Seen::Message(2)]);
        run.seal(1);
        assert_eq!(take(&mut unsealer, &run.seal(1)), [Seen::Rejected(3..3, Reason::Gap), Seen::Message(3)]);
        unsealer.handle_key(&mut storage, &sealed_key(&run)).unwrap();
        assert_eq!(take(&mut unsealer, &first), [Seen::Rejected(4..6, Reason::Replay)]);
    }

    #[test]
    fn an_ended_epoch_is_late_and_one_without_a_key_is_denied() {
        let mut zone = Zone::new(compact());
        let mut old = Run::new(&zone);
        zone.rotate();
        let mut new = Run::new(&zone);
        let mut storage = storage_with_first_key(&zone);
        let mut unsealer = unsealer(&zone);
        unsealer.handle_key(&mut storage, &sealed_key(&old)).unwrap();
        assert_eq!(take(&mut unsealer, &old.seal(1)), [Seen::Late(1)]);
        unsealer.handle_key(&mut storage, &sealed_key(&new)).unwrap();
        let batch = new.seal(1);
        unsealer.handle_batch(Header::peek(&batch).unwrap(), &batch);
        let Some(Event::Rejected { cause, .. }) = unsealer.poll_event() else { panic!("it was opened") };
        assert_eq!(cause.kind(), ErrorKind::Denied);
    }

    #[test]
    fn a_topic_is_looked_up_when_it_is_stale_or_explains_no_record() {
        let mut zone = Zone::new(compact());
        let mut unsealer = unsealer(&zone);
        let known = sealed_key(&Run::new(&zone));
        zone.rotate();
        let newer = sealed_key(&Run::new(&zone));
        let asks_broker = |unsealer: &Unsealer, key, seconds| {
            unsealer.look_up_for(key, at(seconds).steady).map(|look_up| look_up.asks_broker)
        };
        assert_eq!(asks_broker(&unsealer, &known, 10), None);
        assert_eq!(asks_broker(&unsealer, &known, 11), Some(true));
        assert_eq!(asks_broker(&unsealer, &newer, 1), Some(true));
        unsealer.handle_refresh(Ok(false), at(1).steady).unwrap();
        assert_eq!(asks_broker(&unsealer, &newer, 11), Some(false));
        assert_eq!(asks_broker(&unsealer, &newer, 12), Some(true));
    }
}
