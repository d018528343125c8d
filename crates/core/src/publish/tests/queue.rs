//! Backpressure, attributes, and who is told of a loss.

use std::{cell::RefCell, sync::Arc, task::Poll, time::Duration};

use veilbus_envelope::{
    Error, ErrorKind, Name, Remedy, Result,
    chunk::CHUNK_BYTES,
    entry::{self, Labels},
    random::SystemRng,
};

use super::pair::{Pair, broken, ready};
use crate::{
    publish::{
        Host, Queue, Receipt, Stored,
        batches::{BATCH_BYTES, Item},
        queue::QUEUE_BYTES_MAX,
    },
    testing::{Zone, attribute, compact, name},
};

thread_local! {
    static ANNOUNCED: RefCell<Vec<Error>> = const { RefCell::new(Vec::new()) };
}

/// A host that counts how often each signal is raised, and notes what is announced.
#[derive(Debug)]
struct Noting;

impl Host for Noting {
    type Signal = RefCell<u32>;

    fn raise(signal: &RefCell<u32>) {
        *signal.borrow_mut() += 1;
    }

    fn announce(_: &Name, loss: &Error) {
        ANNOUNCED.with_borrow_mut(|announced| announced.push(loss.clone()));
    }
}

fn open_queue() -> Queue<Noting> {
    let queue = Queue::new(name("t"), None);
    queue.opened(Stored::default(), BATCH_BYTES, Duration::ZERO).unwrap();
    queue
}

fn send(queue: &Queue<Noting>, attributes: Option<u64>) -> Result<Receipt<Noting>> {
    let labels = Labels::default();
    ready(queue.poll_send(&mut queue.prepare(b"a", attributes, &labels)?, Duration::ZERO))
}

fn fill(pair: &Pair) -> usize {
    let payload = "a".repeat(CHUNK_BYTES);
    let mut messages = 0;
    while pair.try_send(&payload).is_ready() {
        messages += 1;
    }
    messages
}

#[test]
fn a_full_queue_holds_its_caller_until_something_is_stored() {
    let mut pair = Pair::new();
    assert_eq!(fill(&pair), QUEUE_BYTES_MAX / CHUNK_BYTES);
    pair.poll();
    let reply = pair.store_one();
    assert!(pair.try_send("b").is_pending());
    pair.reply(reply);
    ready(pair.try_send("b")).unwrap();
}

#[test]
fn a_message_that_waited_through_a_time_out_fails_although_another_call_has_reported_it() {
    let mut pair = Pair::new();
    fill(&pair);
    let queue = Arc::clone(pair.producer.queue());
    let labels = Labels::default();
    let mut draft = queue.prepare(b"b", None, &labels).unwrap();
    assert!(queue.poll_send(&mut draft, Duration::ZERO).is_pending());
    pair.outage();
    ready(pair.flush()).unwrap_err();
    assert_eq!(
        ready(queue.poll_send(&mut draft, Duration::ZERO)).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    ready(pair.try_send("c")).unwrap();
}

#[test]
fn a_large_message_does_not_go_on_after_its_chunks_were_given_up() {
    let queue = open_queue();
    let labels = Labels::default();
    let mut draft = queue.prepare_large(None, &labels).unwrap();
    ready(queue.poll_chunk(&mut draft, &vec![0; CHUNK_BYTES], &mut SystemRng)).unwrap();
    queue.time_out([], broken(), &mut SystemRng);
    assert_eq!(ready(queue.poll_send_large(&mut draft, Duration::ZERO)).unwrap_err(), broken());
}

#[test]
fn a_chunk_that_waits_for_room_is_sealed_once() {
    let mut pair = Pair::new();
    let queue = Arc::clone(pair.producer.queue());
    let labels = Labels::default();
    let mut draft = queue.prepare_large(None, &labels).unwrap();
    let piece = vec![0; CHUNK_BYTES];
    let mut chunks = 0;
    while queue.poll_chunk(&mut draft, &piece, &mut SystemRng).is_ready() {
        chunks += 1;
    }
    pair.settle();
    ready(queue.poll_chunk(&mut draft, &piece, &mut SystemRng)).unwrap();
    ready(queue.poll_send_large(&mut draft, Duration::ZERO)).unwrap();
    pair.settle();
    assert_eq!(pair.broker.log, [((chunks + 1) * CHUNK_BYTES).to_string()]);
}

#[test]
fn the_producer_is_woken_once_for_a_small_batch_and_a_receipt_by_its_own_batch() {
    let queue = open_queue();
    let first = send(&queue, None).unwrap();
    send(&queue, None).unwrap();
    assert_eq!(*queue.work().borrow(), 1);
    let batch = queue.take(true).unwrap();
    let later = send(&queue, None).unwrap();
    queue.settle(batch, Some(5), Duration::ZERO);
    assert_eq!(*first.settled().unwrap().borrow(), 1);
    assert_eq!(*later.settled().unwrap().borrow(), 0);
}

#[test]
fn a_loss_fails_the_next_send_unless_every_receipt_has_reported_it() {
    for (receipts_polled, is_send_refused) in [(vec![], true), (vec![0, 0], true), (vec![0, 1], false)] {
        let queue = open_queue();
        let receipts = [send(&queue, None).unwrap(), send(&queue, None).unwrap()];
        queue.time_out([], broken(), &mut SystemRng);
        for index in receipts_polled {
            ready(receipts[index].poll_stored()).unwrap_err();
        }
        assert_eq!(send(&queue, None).is_err(), is_send_refused);
        send(&queue, None).unwrap();
    }
    assert_eq!(ANNOUNCED.take(), []);
}

#[test]
fn a_loss_is_announced_once_when_nothing_is_left_to_report_it() {
    let queue = open_queue();
    let receipt = send(&queue, None).unwrap();
    queue.end([], broken());
    drop(queue);
    assert_eq!(ANNOUNCED.take(), []);
    drop(receipt);
    assert_eq!(ANNOUNCED.take().len(), 1);

    let queue = open_queue();
    send(&queue, None).unwrap();
    queue.end([], broken());
    queue.announce_loss();
    assert_eq!(ANNOUNCED.take().len(), 1);
    drop(queue);
    assert_eq!(ANNOUNCED.take(), []);
}

#[test]
fn a_watch_sees_a_time_out_that_is_new_or_unreported() {
    let queue = open_queue();
    let early = queue.watch_failures();
    assert!(queue.poll_failure(&early).is_pending());
    send(&queue, None).unwrap();
    queue.time_out([], broken(), &mut SystemRng);
    let late = queue.watch_failures();
    assert_eq!(queue.poll_failure(&late), Poll::Ready(broken()));
    ready(queue.poll_flush(&queue.flush())).unwrap_err();
    assert!(queue.poll_failure(&late).is_pending());
    assert_eq!(queue.poll_failure(&early), Poll::Ready(broken()));
}

#[test]
fn a_batch_has_one_set_of_attributes_and_counts_its_substream() {
    let queue = open_queue();
    for attributes in [1, 1, 0, 1] {
        send(&queue, Some(attributes)).unwrap();
    }
    for (attributes, first, first_in_substream) in [(1, 0, 0), (0, 2, 0), (1, 3, 2)] {
        let Some(Item::Batch(batch)) = queue.take(true) else { panic!("three batches are queued") };
        assert_eq!(batch.attributes, Some(attributes));
        assert_eq!(batch.contents.first, first);
        assert_eq!(
            entry::read(batch.plaintext(), &batch.contents, true).unwrap().0,
            Some(first_in_substream)
        );
    }
}

#[test]
fn attributes_keep_the_meaning_that_they_had_at_the_first_look() {
    let plain = Zone::new(compact());
    let queue = open_queue();
    queue.bind(plain.topic()).unwrap();
    assert_eq!(queue.attributes([]), Ok(None));
    assert_eq!(
        queue.attributes([("urgent", "true")]).unwrap_err().remedy(),
        Some(&Remedy::UseAttributeTopic)
    );

    let queue = open_queue();
    queue.bind(Zone::new(attribute()).topic()).unwrap();
    assert_eq!(queue.attributes([("urgent", "true")]), Ok(Some(1)));
    assert_eq!(queue.bind(plain.topic()).unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn a_bulk_draft_waits_for_room_and_its_messages_are_stored_in_order() {
    let mut pair = Pair::new();
    let queue = pair.producer.queue().clone();
    let labels = Labels::default();
    let payloads: Vec<_> = (0..3000).map(|number| format!("{number:4000}")).collect();
    let mut draft = queue.prepare_bulk(&payloads, None, &labels).unwrap();
    let mut waits = 0;
    while !draft.is_empty() {
        if queue.poll_send_group(&mut draft, Duration::ZERO).map(Result::unwrap).is_pending() {
            assert!(queue.unconfirmed() * 4000 < (QUEUE_BYTES_MAX + 2 * BATCH_BYTES) as u64);
            waits += 1;
            pair.settle();
        }
    }
    pair.settle();
    assert_eq!(waits, 1);
    assert!(pair.broker.log == payloads);
}

#[test]
fn a_bulk_draft_does_not_go_on_after_a_time_out_that_another_call_has_reported() {
    let queue = open_queue();
    let labels = Labels::default();
    let payloads = [vec![0; BATCH_BYTES], vec![1]];
    let mut draft = queue.prepare_bulk(&payloads, None, &labels).unwrap();
    ready(queue.poll_send_group(&mut draft, Duration::ZERO)).unwrap();
    queue.time_out([], broken(), &mut SystemRng);
    ready(queue.poll_flush(&queue.flush())).unwrap_err();
    ready(queue.poll_send_group(&mut draft, Duration::ZERO)).unwrap_err();
    assert_eq!(queue.unconfirmed(), 0);
}
