//! Runs with an id, across processes and time-outs.

use std::task::Poll;

use veilbus_envelope::{Reason, chunk::CHUNK_BYTES};

use super::pair::{Broker, Pair, broken, ready, seq};
use crate::{
    publish::RunOptions,
    testing::{Zone, compact},
    warning::Warning,
};

fn options() -> RunOptions {
    RunOptions { id: Some("job".into()), ..RunOptions::default() }
}

fn having_stored(payloads: &[&str]) -> Pair {
    let mut pair = Pair::start(Zone::new(compact()), Broker::default(), &options());
    for payload in payloads {
        pair.send(payload);
    }
    pair.settle();
    pair
}

/// Another process of the same member, at the same broker.
fn restarted(pair: Pair) -> Pair {
    Pair::start(pair.zone, pair.broker, &options())
}

#[test]
fn a_second_process_skips_what_is_stored_and_sends_the_rest() {
    let mut pair = restarted(having_stored(&["a", "b"]));
    assert_eq!(pair.queue().acknowledged(), 2);
    let receipts = ["a", "b", "c"].map(|payload| pair.send(payload));
    pair.settle();
    assert_eq!(pair.broker.log, ["a", "b", "c"]);
    assert_eq!(receipts.each_ref().map(seq), [None, None, Some(3)]);
    assert_eq!(pair.queue().end_input(), Ok(()));
}

#[test]
fn other_input_is_refused_and_nothing_follows_it() {
    let mut pair = restarted(having_stored(&["a", "b"]));
    pair.send("x");
    for payload in ["b", "c"] {
        assert_eq!(ready(pair.try_send(payload)).unwrap_err().reason(), Some(Reason::OtherInput));
    }
    pair.settle();
    assert_eq!(pair.broker.log, ["a", "b"]);
}

#[test]
fn a_shorter_input_is_unconfirmed_and_then_refused() {
    let mut pair = restarted(having_stored(&["a", "b"]));
    pair.send("a");
    assert_eq!(pair.queue().unconfirmed(), 1);
    assert_eq!(pair.queue().end_input().unwrap_err().reason(), Some(Reason::OtherInput));
}

#[test]
fn a_stored_large_message_is_compared_without_an_upload() {
    let mut pair = having_stored(&[]);
    pair.send_large(2);
    pair.settle();
    let mut pair = restarted(pair);
    assert_eq!(seq(&pair.send_large(2)), None);
    assert_eq!(pair.in_transit, []);
    assert_eq!(pair.queue().end_input(), Ok(()));
    assert_eq!(pair.broker.log, [(2 * CHUNK_BYTES).to_string()]);
}

#[test]
fn a_process_that_finds_the_write_of_another_is_fenced() {
    let first = having_stored(&["a"]);
    let mut second = Pair::start(first.zone, first.broker, &options());
    second.send("a");
    second.send("theirs");
    second.settle();

    let mut first = Pair { producer: first.producer, ..second };
    let receipt = first.send("ours");
    first.fail(broken());
    assert_eq!(ready(receipt.poll_stored()).unwrap_err().reason(), Some(Reason::Fenced));
    assert_eq!(first.broker.log, ["a", "theirs"]);
}

#[test]
fn after_a_time_out_the_next_message_waits_to_learn_what_arrived() {
    let mut pair = having_stored(&["a"]);
    pair.send("b");
    pair.send("c");
    pair.store_one();
    pair.outage();
    ready(pair.flush()).unwrap_err();

    assert!(pair.try_send("b").is_pending());
    pair.poll();
    let receipts = ["b", "c"].map(|payload| pair.send(payload));
    pair.settle();
    assert_eq!(pair.broker.log, ["a", "b", "c"]);
    assert_eq!(receipts.each_ref().map(seq), [None, Some(3)]);
    assert_eq!(pair.flush(), Poll::Ready(Ok(())));
}

#[test]
fn a_broker_that_has_lost_acknowledged_messages_stops_the_run() {
    let mut pair = having_stored(&["a"]);
    pair.broker = Broker::default();
    let receipt = pair.send("b");
    pair.fail(broken());
    assert_eq!(ready(receipt.poll_stored()).unwrap_err().reason(), Some(Reason::Rollback));
}

#[test]
fn messages_without_a_digest_are_skipped_with_a_warning() {
    let mut pair = having_stored(&["a"]);
    pair.broker.runs.get_mut(&pair.opens[0].run).unwrap().checkpoint.clear();
    let mut pair = restarted(pair);
    assert_eq!(pair.warnings, [Warning::SkippedUncompared { messages: 1 }]);
    assert_eq!(seq(&pair.send("anything")), None);
}

#[test]
fn a_time_out_ends_a_counted_run_and_its_next_producer_learns_the_count() {
    let options = RunOptions { counted: Some([7; 16]), ..RunOptions::default() };
    let mut pair = Pair::start(Zone::new(compact()), Broker::default(), &options);
    pair.send("a");
    pair.settle();
    pair.send("b");
    let late = pair.in_transit.pop_front().unwrap();
    pair.outage();
    assert!(pair.opens[0].is_named && matches!(pair.ended, Some(Err(_))));

    pair.broker.store(&pair.zone, &pair.opens[0].run, late);
    let next = Pair::start(pair.zone, pair.broker, &options);
    assert_eq!((next.queue().acknowledged(), &next.warnings[..]), (2, &[][..]));
    assert_eq!(next.queue().inherited_seq(), Some(2));
}

#[test]
fn a_run_opens_only_in_the_topic_for_which_it_was_made() {
    for (epochs_later, opens) in [(0, 1), (1, 0)] {
        let zone = Zone::new(compact());
        let first_epoch = Some(zone.topic().first_epoch + epochs_later);
        let pair = Pair::start(zone, Broker::default(), &RunOptions { first_epoch, ..RunOptions::default() });
        assert_eq!((pair.opens.len(), pair.ended.is_some()), (opens, opens == 0));
    }
}
