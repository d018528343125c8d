//! What a topic's log holds: issued keys, key records, batches and their entries, chunks, and windows.

use std::rc::Rc;

use veilbus_envelope::{
    Compression,
    aggregate::{ALL_FIELDS, Outcome, Sum, Window},
    batch::{Contents, Header, RECORD_BYTES_MAX},
    chunk::{ChunkHeader, ChunkSealer},
    codec::{self, Kind},
    compression,
    entry::{self, Body, Labels, Writer},
    key_record::{Claim, DataKey, VerifiedKeyRecord},
    lock::LockKind,
    lock::{Holder, SourceKeys, Transformer, Unwrapper, Wrapper},
    random::SystemRng,
};

use crate::{
    Parser, assert_stable,
    zone::{self, Zone, fields, name, sign},
};

pub const ONE_MESSAGE: Contents = Contents { first: 5, count: 1, upload: None };

pub fn parsers() -> Vec<Parser> {
    let zone = Rc::new(Zone::with_every_lock());
    let mut parsers = vec![
        key_record(zone.clone(), "delegated", Kind::TwoLayerKeyRecord),
        key_record(zone.clone(), "attribute", Kind::TwoLayerKeyRecord),
        short_key_record(zone.clone()),
        batch(&zone),
        chunk(),
        compressed_batch(),
        compressed_chunk(),
        window(zone.clone()),
        totals(&zone),
    ];
    parsers.extend(issued_keys(zone).into_iter().chain(entries()));
    parsers
}

fn wrapper(zone: &Zone, topic: &str) -> Wrapper {
    Wrapper::new(
        &zone.member,
        zone.topic(topic),
        &zone.issuer(topic).epoch_key(None, &mut SystemRng).unwrap().signed,
    )
    .unwrap()
}

pub fn data_key(zone: &Zone, topic: &str) -> DataKey {
    let attributes = zone.topic(topic).schema().map(|_| 1);
    DataKey::draw(&zone.member, zone.topic(topic), &wrapper(zone, topic), [0; 16], attributes, &mut SystemRng)
        .unwrap()
}

fn issued_keys(zone: Rc<Zone>) -> [Parser; 3] {
    let issuer = zone.issuer("compact");
    let id = zone.member.id();
    let reader = zone.clone();
    let epoch_key = issuer.epoch_key(None, &mut SystemRng).unwrap().signed;
    let reader_key = issuer.reader_key(None, &zone.member.card(), &mut SystemRng).unwrap().signed;
    [
        Parser::new("epoch key", [fields(&epoch_key)], move |bytes| {
            let signed = sign(&zone.authority, Kind::EpochKey, bytes);
            let topic = zone.topic("compact");
            Wrapper::new(&zone.member, topic, &signed)
                .and_then(|key| DataKey::draw(&zone.member, topic, &key, [0; 16], None, &mut SystemRng))
                .is_ok()
        }),
        Parser::new("reader key", [fields(&reader_key)], move |bytes| {
            let signed = sign(&reader.authority, Kind::ReaderKey, bytes);
            let key =
                Unwrapper::new(&reader.member, reader.topic("compact"), &signed, &SourceKeys::default());
            key.inspect(|key| assert_eq!((key.epoch, key.serial), (1, 0))).is_ok()
        }),
        Parser::new(
            "holder",
            [Holder { publisher: Some(id), reader: Some((id, 300)) }.to_bytes()],
            |bytes| {
                let holder = Holder::from_bytes(bytes);
                holder
                    .inspect(|holder| assert_eq!(Holder::from_bytes(&holder.to_bytes()), Some(*holder)))
                    .is_some()
            },
        ),
    ]
}

fn key_record(zone: Rc<Zone>, topic: &'static str, kind: Kind) -> Parser {
    let DataKey { record, capsule, .. } = data_key(&zone, topic);
    Parser::new(format!("key record, {topic}"), [fields(&record)], move |bytes| {
        let signed = sign(&zone.member, kind, bytes);
        let topic = zone.topic(topic);
        let Ok(record) = VerifiedKeyRecord::new(topic, &signed, &capsule) else { return false };
        let Claim { topic: name, epoch, publisher, .. } = record.claim();
        assert_eq!((name, *epoch, *publisher), (&topic.name, 1, zone.member.id()));
        assert_eq!(record.attributes().is_some(), topic.has_lock(LockKind::Attribute));
        assert!(!record.covers(bytes) && record.check_batch(bytes).is_err());
        true
    })
}

fn short_key_record(zone: Rc<Zone>) -> Parser {
    let DataKey { record, capsule, .. } = data_key(&zone, "compact");
    let tag = VerifiedKeyRecord::new(zone.topic("compact"), &record, &capsule).unwrap().tag;
    Parser::new("key record, compact", [record], move |bytes| {
        let record = VerifiedKeyRecord::new(zone.topic("compact"), bytes, &capsule);
        record.inspect(|record| assert_eq!(record.tag, tag, "an altered record was accepted")).is_ok()
    })
}

fn batch(zone: &Zone) -> Parser {
    let topic = zone.topic("compact");
    let issued = zone.issuer("compact").reader_key(None, &zone.member.card(), &mut SystemRng);
    let key = Unwrapper::new(&zone.member, topic, &issued.unwrap().signed, &SourceKeys::default()).unwrap();
    let DataKey { record, capsule, mut sealer } = data_key(zone, "compact");
    let record = VerifiedKeyRecord::new(topic, &record, &capsule).unwrap();
    let large =
        Contents { upload: Some(ChunkSealer::generate(&mut SystemRng).finish().upload()), ..ONE_MESSAGE };
    let sealed = [ONE_MESSAGE, large].map(|contents| sealer.seal(contents, b"plaintext"));
    Parser::new("batch", sealed.clone(), move |bytes| {
        let _ = Header::peek(bytes).inspect(assert_stable);
        let opened = record.open(&key, &capsule).unwrap().open(bytes).is_ok();
        assert_eq!(opened, sealed.iter().any(|batch| batch == bytes), "only what was sealed opens");
        opened
    })
}

fn chunk() -> Parser {
    let mut sealer = ChunkSealer::generate(&mut SystemRng);
    let sealed = sealer.seal(b"the last piece", Compression::None);
    let manifest = sealer.finish();
    Parser::new("chunk", [sealed.clone()], move |bytes| {
        let _ = ChunkHeader::peek(bytes).inspect(assert_stable);
        let opened = manifest.open(0, bytes).is_ok();
        assert_eq!(opened, sealed == bytes, "only what was sealed opens");
        opened
    })
}

/// Frames that hold `length` bytes: text, and zeros.
fn frames(length: usize) -> [Vec<u8>; 2] {
    let text: Vec<u8> =
        (0..).flat_map(|number| format!("pulse {}\n", number % 97).into_bytes()).take(length).collect();
    [text, vec![0; length]].map(|plaintext| zstd::bulk::compress(&plaintext, 1).unwrap())
}

/// The frame inside a batch's seal, which a publisher chooses freely.
fn compressed_batch() -> Parser {
    let parser =
        Parser::new("compressed batch", [frames(2000), frames(RECORD_BYTES_MAX)].concat(), |bytes| {
            let Some(plaintext) = compression::expand_batch(bytes) else { return false };
            assert!(plaintext.len() <= RECORD_BYTES_MAX);
            true
        });
    parser.taking(RECORD_BYTES_MAX)
}

fn compressed_chunk() -> Parser {
    const LENGTH: usize = 2000;
    let parser = Parser::new("compressed chunk", frames(LENGTH), |bytes| {
        let Some(piece) = compression::expand(bytes, LENGTH) else { return false };
        assert_eq!(piece.len(), LENGTH);
        true
    });
    parser.taking(LENGTH)
}

/// The inside of a batch, which a publisher chooses freely.
fn entries() -> [Parser; 2] {
    let headers = vec![("unit".into(), "bpm".into())];
    let labels = Labels { subject: Some("icu/bed-3".into()), name: Some("a.txt".into()), headers };
    let mut inline = Writer::new(Some(2), 1 << 50, 0);
    let mut large = Writer::new(None, 1 << 50, 0);
    inline.push(1 << 50, &labels, &Body::Inline(b"pulse 72"));
    inline.push(2 << 50, &Labels::default(), &Body::Inline(b""));
    let manifest = ChunkSealer::generate(&mut SystemRng).finish();
    let upload = Some(manifest.upload());
    large.push(1 << 50, &labels, &Body::Large(manifest));
    [
        entries_of("entries", &inline, Contents { count: 2, ..ONE_MESSAGE }, true),
        entries_of("entry of a large message", &large, Contents { upload, ..ONE_MESSAGE }, false),
    ]
}

fn entries_of(noun: &str, sample: &Writer, contents: Contents, has_rank: bool) -> Parser {
    Parser::new(noun, [sample.bytes()], move |bytes| {
        let Ok((rank, entries)) = entry::read(bytes, &contents, has_rank) else { return false };
        assert_eq!((rank.is_some(), entries.len()), (has_rank, contents.count as usize));
        let mut writer = Writer::new(rank, 0, 0);
        for entry in &entries {
            writer.push(entry.time_us, &entry.labels, &entry.body);
        }
        let (_, again) = entry::read(writer.bytes(), &contents, has_rank).unwrap();
        assert!(entries.iter().zip(&again).all(|(a, b)| (a.time_us, &a.labels) == (b.time_us, &b.labels)));
        true
    })
}

fn window(zone: Rc<Zone>) -> Parser {
    let window = |outcome| {
        codec::encode(&Window {
            topic: name("aggregate"),
            epoch: 1,
            number: 1,
            start_s: 60,
            end_s: 120,
            outcome,
        })
    };
    let outcomes = [Outcome::Released { count: 3, publishers: 2 }, Outcome::Withheld, Outcome::Lost];
    Parser::new("window", outcomes.map(window), move |bytes| {
        let Ok(window) = Window::read(zone.topic("aggregate"), bytes) else { return false };
        assert_stable(&window);
        Header::peek(&window.batch()).expect("a window's batch keeps the limits");
        true
    })
}

/// A delivered sum, which nobody signs. Whatever it decrypts to, totals outside the ranges are refused.
fn totals(zone: &Zone) -> Parser {
    let topic = zone.topic("aggregate");
    let issuer = zone.issuer("aggregate");
    let lock = topic.lock().unwrap();
    let issued = issuer.reader_key(None, &zone.member.card(), &mut SystemRng).unwrap();
    let mut sum = Sum::new(lock).unwrap();
    sum.add_reading(&wrapper(zone, "aggregate").encrypt(&zone::layout(), &[60, -2], &mut SystemRng).unwrap())
        .unwrap();
    let broker = Transformer::new(lock, &issuer.epoch_key(None, &mut SystemRng).unwrap()).unwrap();
    let work = broker.prepare(&sum.to_bytes(), None).unwrap();
    let route = broker.route(&issued).unwrap();
    let key = Unwrapper::new(&zone.member, topic, &issued.signed, &SourceKeys::default()).unwrap();
    Parser::new("totals", [ALL_FIELDS, 1].map(|fields| route.deliver(&work, fields).unwrap()), move |bytes| {
        let Ok(totals) = key.totals(bytes, 1, 1) else { return false };
        assert!(totals.fields.iter().all(|field| (-5..=100).contains(&field.sum)));
        true
    })
}
