//! The embedded store's write-ahead segment, and its entries.

use veilbus_envelope::{Digest, Token, batch::Contents};
use veilbus_store::{Append, NewKey, RunId, WriteAheadEntry, sound_payloads};

use crate::Parser;

const STORE: Token = [7; 16];
/// The place of a batch among the kinds of change.
const PUT_BATCH: u32 = 1;

pub fn parsers() -> Vec<Parser> {
    let entry = sample_entry();
    vec![
        Parser::new("write-ahead segment", [framed(&entry)], |file| {
            let Some(payload) = sound_payloads(file, &STORE).next() else { return false };
            let frame = framed(payload);
            assert!(file.windows(frame.len()).any(|bytes| bytes == frame), "a damaged entry was accepted");
            true
        }),
        Parser::new("write-ahead entry", [entry], |payload| {
            let Ok(entry) = WriteAheadEntry::decode(payload) else { return false };
            let bytes = entry.encode();
            assert!(WriteAheadEntry::decode(&bytes).unwrap().encode() == bytes, "an entry changed");
            true
        }),
    ]
}

fn framed(payload: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(&[&(payload.len() as u64).to_le_bytes(), payload].concat());
    [&STORE[..], &(payload.len() as u32).to_le_bytes(), &checksum.to_le_bytes(), payload].concat()
}

/// One batch whose body is in a segment.
fn sample_entry() -> Vec<u8> {
    let run = RunId { topic: "t".parse().unwrap(), publisher: Digest([1; 32]), token: [2; 16] };
    let batch = Append {
        epoch: 1,
        sealed_in: 1,
        acknowledged: 0,
        contents: Contents { first: 0, count: 3, upload: None },
        tag: [3; 10],
        attributes: None,
        key: Some(NewKey { record: "record".into(), capsule: "capsule".into() }),
        body: Default::default(),
    };
    let staged = Some((1_u64, 0_u64, 9000_u64, 77_u32));
    let placed = Some((1_i64, 5_u64..8));
    let ends = vec![(1_i64, 5_u64)];
    postcard::to_allocvec(&(9_u64, 1_u64 << 50, 8_u64, ends, vec![(PUT_BATCH, run, batch, staged, placed)]))
        .unwrap()
}
