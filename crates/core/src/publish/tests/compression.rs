//! A producer on a topic whose compression changes.

use veilbus_envelope::{
    Compression, ErrorKind, chunk::CHUNK_BYTES, entry::Labels, random::SystemRng, statement::TopicStep,
};
use veilbus_wire::publish_request::Request;

use super::pair::{Pair, TIMEOUT, broken, ready};
use crate::testing::NEW_EPOCH;

impl Pair {
    /// Changes the topic, and ends the stream as the broker does at the end of an epoch.
    fn switch(&mut self, compression: Compression) {
        self.zone.change(vec![TopicStep::Compress(compression), NEW_EPOCH]);
        self.fail(broken());
    }

    fn sizes_in_transit(&self) -> Vec<usize> {
        let size = |request: &Request| match request {
            Request::Append(append) => append.batch.len(),
            Request::Chunk(chunk) => chunk.len(),
            _ => panic!("the request holds no record"),
        };
        self.in_transit.iter().map(size).collect()
    }
}

/// A producer whose stream is open in an epoch with compression.
fn compressing() -> Pair {
    let mut pair = Pair::new();
    pair.switch(Compression::Zstd);
    pair.send("first");
    pair.advance(TIMEOUT / 10);
    pair.settle();
    pair
}

#[test]
fn an_unacknowledged_batch_is_sealed_again_raw_once_compression_is_off() {
    let mut pair = compressing();
    let text = "a".repeat(10_000);
    pair.send(&text);
    assert!(matches!(pair.sizes_in_transit()[..], [..200]));
    pair.switch(Compression::None);
    pair.advance(TIMEOUT / 10);
    assert!(matches!(pair.sizes_in_transit()[..], [(10_000..)]));
    pair.settle();
    assert_eq!(pair.broker.log, ["first", &text]);
}

#[test]
fn the_batch_that_holds_a_large_messages_key_is_not_compressed() {
    let mut pair = compressing();
    let labels = Labels { subject: Some("a".repeat(10_000)), ..Labels::default() };
    let queue = pair.producer.queue().clone();
    let mut draft = queue.prepare_large(None, &labels).unwrap();
    ready(queue.poll_chunk(&mut draft, &vec![7; CHUNK_BYTES], &mut SystemRng)).unwrap();
    ready(queue.poll_send_large(&mut draft, pair.now.wall)).unwrap();
    pair.poll();
    assert!(matches!(pair.sizes_in_transit()[..], [..200, (10_000..)]));
}

#[test]
fn an_idle_producer_learns_that_compression_is_off_before_it_seals_a_chunk() {
    let mut pair = compressing();
    pair.switch(Compression::None);
    let labels = Labels::default();
    let piece = vec![7; CHUNK_BYTES];
    let queue = pair.producer.queue().clone();
    let mut draft = queue.prepare_large(None, &labels).unwrap();
    assert!(queue.poll_chunk(&mut draft, &piece, &mut SystemRng).is_pending());
    pair.poll();
    pair.advance(TIMEOUT / 10);
    ready(queue.poll_chunk(&mut draft, &piece, &mut SystemRng)).unwrap();
    pair.poll();
    assert!(matches!(pair.sizes_in_transit()[..], [(CHUNK_BYTES..)]));
}

#[test]
fn a_chunk_that_waits_to_learn_the_compression_times_out() {
    let mut pair = compressing();
    pair.fail(broken());
    let labels = Labels::default();
    let piece = vec![7; CHUNK_BYTES];
    let queue = pair.producer.queue().clone();
    let mut draft = queue.prepare_large(None, &labels).unwrap();
    assert!(queue.poll_chunk(&mut draft, &piece, &mut SystemRng).is_pending());
    pair.outage();
    let failure = ready(queue.poll_chunk(&mut draft, &piece, &mut SystemRng)).unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Unavailable);
}
