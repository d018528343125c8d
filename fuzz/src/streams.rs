//! Sealed streams and sync files: records after their lengths.

use bytes::Bytes;
use veilbus_core::frames::{FrameReader, Record};
use veilbus_envelope::{
    Compression, Digest, Result, ZoneId,
    batch::Contents,
    chunk::ChunkSealer,
    codec,
    frame::{self, FRAME_BYTES_MAX, SealedKey},
    key_record::DataKey,
    lock::{Issued, Lock, NevSet},
    random::SystemRng,
    statement::ChainId,
};
use veilbus_wire::{Update, bundle, update};

use crate::{
    Parser,
    records::{ONE_MESSAGE, data_key},
    zone::Zone,
};

/// Both readers make room for a record before they read it, up to the limit on one, beside a buffer.
const RECORD_ROOM_BYTES: usize = FRAME_BYTES_MAX as usize + (2 << 20);

pub fn parsers() -> Vec<Parser> {
    [sealed_stream(), sync_file()].map(|parser| parser.taking(RECORD_ROOM_BYTES)).into()
}

fn sealed_stream() -> Parser {
    let mut zone = Zone::new(1);
    zone.create(Lock::Compact(NevSet::Prime512));
    let DataKey { record, capsule, mut sealer } = data_key(&zone, "compact");
    let mut chunks = ChunkSealer::generate(&mut SystemRng);
    let mut small = Vec::new();
    let mut large = Vec::new();
    frame::append(&codec::encode(&SealedKey { record, capsule }), &mut small);
    let input_key = zone.member.input_key(&[0; 16], &mut SystemRng);
    frame::append(&codec::encode(&input_key.seal(&input_key.start())), &mut small);
    frame::append(&sealer.seal(ONE_MESSAGE, b"small"), &mut small);
    frame::append(&chunks.seal(b"the only piece", Compression::None), &mut large);
    let contents = Contents { upload: Some(chunks.finish().upload()), ..ONE_MESSAGE };
    frame::append(&sealer.seal(contents, b"large"), &mut large);
    Parser::new("sealed stream", [small, large], |bytes| is_whole(bytes).unwrap_or(false))
}

fn is_whole(stream: &[u8]) -> Result<bool> {
    let mut reader = FrameReader::<Vec<Bytes>>::default();
    let mut rest = stream;
    let mut is_whole = true;
    // Each record takes a byte at least, so the reader must end by then.
    for _ in 0..=stream.len() {
        let record = match reader.read(&mut rest)? {
            Some(record) => Some(record),
            None => reader.finish()?,
        };
        match record {
            None => return Ok(is_whole),
            Some(Record::Batch(batch)) => {
                let chunks = batch.header.contents.upload.map_or(0, |upload| upload.chunks);
                is_whole &= batch.chunks.len() as u64 >= chunks;
            }
            Some(Record::Key(_)) => {}
            Some(Record::Damaged(_)) => is_whole = false,
        }
    }
    panic!("the reader does not end");
}

fn sync_file() -> Parser {
    const ZONE: ZoneId = ZoneId::founded_by(Digest([1; 32]));
    let write = |addressee: &Digest, updates: &[Update]| {
        let mut writer = bundle::Writer::new(Vec::new(), &ZONE, addressee).unwrap();
        for update in updates {
            writer.write(update).unwrap();
        }
        writer.finish().unwrap()
    };
    let read = |bytes: &[u8]| {
        let reader = bundle::Reader::new(bytes, &ZONE)?;
        let addressee = reader.addressee;
        reader.collect::<Result<Vec<_>>>().map(|updates| (addressee, updates))
    };
    let key = Issued { signed: "signed".into(), broker_part: "part".into() };
    let updates = [
        Update::statement(&ChainId::Zone, "own".into()),
        Update::statement(&ChainId::Zone.of(ZONE), "foreign".into()),
        Update { update: Some(update::Update::ReaderKey(key.into())) },
    ];
    Parser::new("sync file", [write(&ZONE.key_id(), &updates)], move |bytes| {
        let Ok((addressee, mut updates)) = read(bytes) else { return false };
        // Protocol Buffers skip unknown fields, and an update of nothing else would be written as the end mark.
        updates.retain(|update| update.update.is_some());
        assert!(read(&write(&addressee, &updates)) == Ok((addressee, updates)));
        true
    })
}
