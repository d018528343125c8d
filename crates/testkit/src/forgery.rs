//! A dishonest broker, played by editing a stopped one's store and making the checksums right again.

use rusqlite::{Connection, params};
use veilbus_envelope::{
    aggregate::ALL_FIELDS,
    batch::Contents,
    entry::{Body, Labels, Writer},
    key_record::{DataKey, UnsignedKey, VerifiedKeyRecord},
    lock::{SourceKeys, Transformer, Unwrapper},
    random,
    random::SystemRng,
    topic::Topic,
};
use veilbus_home::{Home, member_db::MemberDb};

use crate::{
    Zone, eventually,
    stored::{self, BODY_COLUMNS},
};

#[derive(Clone)]
pub struct Batch {
    pub seq: u64,
    pub count: u64,
    pub epoch: u64,
    pub key: u64,
    pub publisher: [u8; 32],
    pub attributes: Option<u64>,
    pub body: Vec<u8>,
}

pub struct Key {
    pub record: Vec<u8>,
    pub capsule: Vec<u8>,
    pub passage: Option<Vec<u8>>,
}

pub fn checksum(place: &[u64], parts: &[&[u8]]) -> u32 {
    let place: Vec<u8> = place.iter().flat_map(|number| number.to_le_bytes()).collect();
    crc32fast::hash(&[place, parts.concat()].concat())
}

/// These are for a zone whose only topic is `t`.
impl Zone {
    /// The suspect's database. If the suspect is running, that has all the messages that it has acknowledged.
    pub fn store(&self) -> Connection {
        if self.is_serving(self.suspect) {
            eventually(|| stored::has_caught_up(&self.path(self.suspect)));
        }
        Connection::open(self.path(self.suspect).join("state.db")).unwrap()
    }

    /// The topic as `home` knows it.
    pub fn topic(&self, home: &str) -> Topic {
        let ledger = MemberDb::open(&Home::open(&self.path(home)).unwrap()).unwrap().whole_ledger().unwrap();
        Topic::clone(ledger.topic("t").unwrap())
    }

    pub fn stored_batch(&self, seq: u64) -> Batch {
        let select = "SELECT count, epoch, key, publisher, attributes FROM batches WHERE seq = ?1";
        let (count, epoch, key, publisher, attributes) =
            self.store().query_row(select, [seq], |row| row.try_into()).unwrap();
        let body = self.stored_body(&format!("batches WHERE seq = {seq}"));
        Batch { seq, count, epoch, key, publisher, attributes, body }
    }

    fn stored_body(&self, row: &str) -> Vec<u8> {
        let select = format!("SELECT {BODY_COLUMNS} FROM {row}");
        self.store().query_row(&select, [], |row| stored::body(&self.path(self.suspect), row)).unwrap()
    }

    /// Puts a batch at its `seq`, in place of any that is there.
    pub fn store_batch(&self, Batch { seq, count, epoch, key, publisher, attributes, body }: &Batch) {
        let sum =
            checksum(&[&[*seq, *count, *epoch, 0, *key], attributes.as_slice()].concat(), &[publisher, body]);
        let store = self.store();
        let insert = "REPLACE INTO batches (topic, run, first, stored_ms, bytes, late_in, seq, count, \
                      epoch, key, publisher, checksum, body, attributes)
                      VALUES (1, 0, 0, 0, 0, 0, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
        store.execute(insert, params![seq, count, epoch, key, publisher, sum, body, attributes]).unwrap();
        store.execute("UPDATE topics SET end_seq = max(end_seq, ?1)", [seq + count]).unwrap();
    }

    pub fn stored_key(&self, id: u64) -> Key {
        let select = "SELECT record, capsule, passage FROM key_records WHERE id = ?1";
        let (record, capsule, passage) = self.store().query_row(select, [id], |row| row.try_into()).unwrap();
        Key { record, capsule, passage }
    }

    pub fn store_key(&self, Key { record, capsule, passage }: &Key) -> u64 {
        let store = self.store();
        let mut insert = store.prepare("INSERT INTO key_records VALUES (NULL, 1, ?1, ?2, ?3, ?4)").unwrap();
        insert.insert(params![checksum(&[], &[record, capsule]), record, capsule, passage]).unwrap() as u64
    }

    /// Flips a bit in one chunk of the only large message.
    pub fn alter_chunk(&self, number: u64) {
        let select = "SELECT upload FROM chunks WHERE number = ?1";
        let upload = self.store().query_row(select, [number], |row| row.get(0)).unwrap();
        let mut body = self.stored_body(&format!("chunks WHERE number = {number}"));
        body[100] ^= 1;
        let update = "UPDATE chunks SET checksum = ?2, body = ?3, segment = NULL WHERE number = ?1";
        self.store().execute(update, params![number, checksum(&[upload, number], &[&body]), body]).unwrap();
    }

    /// Whether the reader's keys of epoch 1, with the re-encryption key that the broker's home `kept` has
    /// for it, unwrap the data key of message `seq`. This skips every check that an honest reader makes.
    pub fn old_keys_open(&self, reader: &str, kept: &str, seq: u64) -> bool {
        // An epoch's own key is the smallest, and a reader's the largest.
        let issued = |home: &str, epoch: u64| {
            let keys = stored::issued_keys(&self.path(home)).into_iter();
            keys.filter(move |issued| issued.epoch == epoch).map(|issued| issued.key)
        };
        let identity = Home::open(&self.path(reader)).unwrap().identity;
        let old_topic = self.topic(reader);
        let topic = self.topic("hq");
        let batch = self.stored_batch(seq);
        let Key { record, capsule, .. } = self.stored_key(batch.key);
        let reader_key = issued(kept, 1).next_back().unwrap();
        let transformer =
            Transformer::new(topic.lock().unwrap(), &issued("srv", batch.epoch).next().unwrap()).unwrap();
        let work = transformer.prepare(&capsule, batch.attributes).unwrap();
        let delivered = transformer.route(&reader_key).unwrap().deliver(&work, ALL_FIELDS).unwrap();
        let source_keys = SourceKeys { epoch_key: issued(kept, 1).next().unwrap().signed, passage: None };
        let unwrapper = Unwrapper::new(&identity, &old_topic, &reader_key.signed, &source_keys).unwrap();
        VerifiedKeyRecord::new(&topic, &record, &capsule).unwrap().open(&unwrapper, &delivered).is_some()
    }

    pub fn tamper(&mut self, edit: impl FnOnce(&Self)) {
        eventually(|| stored::has_caught_up(&self.path(self.suspect)));
        let log = self.kill(self.suspect).stderr;
        self.broker_log += &log;
        edit(self);
        self.resume(self.suspect);
    }

    /// Stores `text` at `seq`, signed by `signer`, under a capsule that holds the signed key only if `honest`.
    pub fn store_signed(&self, seq: u64, signer: &str, text: &str, attributes: Option<u64>, honest: bool) {
        let alice = Home::open(&self.path("alice")).unwrap();
        let signer = Home::open(&self.path(signer)).unwrap().identity;
        let mut db = MemberDb::open(&alice).unwrap();
        let ledger = db.whole_ledger().unwrap();
        let topic = ledger.topics().next().unwrap();
        let wrapper = db.wrapper(&alice.identity, topic).unwrap().unwrap();
        let draw = || {
            UnsignedKey::draw(
                &signer,
                topic,
                &wrapper,
                random::bytes(&mut SystemRng),
                attributes,
                &mut SystemRng,
            )
            .unwrap()
        };
        let mut unsigned = draw();
        if !honest {
            unsigned.capsule = draw().capsule;
        }
        let DataKey { record, capsule, mut sealer } = unsigned.sign(&signer, topic).unwrap();
        let mut plaintext = Writer::new(attributes.map(|_| 0), 0, 0);
        plaintext.push(0, &Labels::default(), &Body::Inline(text.as_bytes()));
        self.store_batch(&Batch {
            seq,
            count: 1,
            epoch: topic.epoch(),
            key: self.store_key(&Key { record: record.into(), capsule: capsule.into(), passage: None }),
            publisher: signer.id().0,
            attributes,
            body: sealer.seal(Contents { first: 0, count: 1, upload: None }, plaintext.bytes()).into(),
        });
    }
}
