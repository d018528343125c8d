//! Telling the broker which large messages are still being written.

use veilbus_envelope::{
    chunk::{CHUNK_BYTES, ChunkHeader},
    entry::Labels,
    random::SystemRng,
};
use veilbus_wire::publish_request::Request;

use super::pair::{Pair, TIMEOUT, broken, ready, seq};
use crate::publish::{LargeDraft, Queue};

/// Begins a large message, and lets the broker store its first chunk. Returns its id too.
fn begin<'a>(pair: &mut Pair, queue: &'a Queue, labels: &'a Labels) -> (LargeDraft<'a>, Vec<u8>) {
    let mut draft = queue.prepare_large(None, labels).unwrap();
    ready(queue.poll_chunk(&mut draft, &vec![0; CHUNK_BYTES], &mut SystemRng)).unwrap();
    pair.poll();
    let Some(Request::Chunk(chunk)) = pair.in_transit.front() else { panic!("no chunk was sent") };
    let upload = ChunkHeader::peek(chunk).unwrap().upload.to_vec();
    pair.settle();
    (draft, upload)
}

#[test]
fn a_paused_upload_outlasts_any_outage_and_is_named_on_the_next_stream() {
    let mut pair = Pair::new();
    let queue = pair.producer.queue().clone();
    let labels = Labels::default();
    let (mut draft, upload) = begin(&mut pair, &queue, &labels);
    pair.is_down = true;
    pair.fail(broken());
    while pair.now.steady.0 < 3 * TIMEOUT {
        pair.advance(pair.producer.poll_timeout().unwrap() - pair.now.steady);
    }
    pair.is_down = false;
    pair.advance(pair.producer.poll_timeout().unwrap() - pair.now.steady);
    assert_eq!(pair.opens[1].uploads, [upload]);

    let receipt = ready(queue.poll_send_large(&mut draft, pair.now.wall)).unwrap();
    drop(draft);
    pair.settle();
    assert_eq!(seq(&receipt), Some(1));
    pair.fail(broken());
    assert_eq!(pair.producer.poll_timeout(), None);
}

#[test]
fn a_draft_that_is_dropped_is_given_up_at_the_broker() {
    let mut pair = Pair::new();
    let queue = pair.producer.queue().clone();
    let labels = Labels::default();
    let (draft, upload) = begin(&mut pair, &queue, &labels);
    drop(draft);
    pair.poll();
    assert_eq!(pair.in_transit, [Request::Abandon(upload.into())]);
    pair.fail(broken());
    let receipt = pair.send("next");
    pair.settle();
    assert_eq!(seq(&receipt), Some(1));
    assert!(pair.opens[1].uploads.is_empty());
}
