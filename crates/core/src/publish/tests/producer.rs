//! Streams that break, epochs that end, brokers that lie, and time-outs.

use std::{task::Poll, time::Duration};

use veilbus_envelope::{
    ErrorKind, Reason, chunk::CHUNK_BYTES, error, random::SystemRng, receipt, statement::TopicStep,
    topic::Settings,
};
use veilbus_wire::{self as wire, publish_reply::Reply};

use super::pair::{Broker, Pair, TIMEOUT, broken, ready, seq};
use crate::{
    publish::{Output, RunOptions, keys::KEY_AGE_MAX, stream::IN_FLIGHT_MAX},
    retry::Activity,
    testing::{NEW_EPOCH, Zone, compact},
    warning::Warning,
};

fn configured(settings: Settings) -> Pair {
    let mut zone = Zone::new(compact());
    zone.change(vec![TopicStep::Configure(settings)]);
    Pair::start(zone, Broker::default(), &RunOptions::default())
}

fn with_key_per_message() -> Pair {
    let options = RunOptions { key_per_message: true, ..RunOptions::default() };
    Pair::start(Zone::new(compact()), Broker::default(), &options)
}

fn reason_of_end(pair: &Pair) -> Option<Reason> {
    pair.ended.clone().unwrap().unwrap_err().reason()
}

#[test]
fn a_stream_opens_with_a_receipt_for_the_current_epoch() {
    let mut zone = Zone::new(compact());
    zone.rotate();
    let pair = Pair::start(zone, Broker::default(), &RunOptions::default());
    let open = &pair.opens[0];
    assert_eq!(open.epoch, 2);
    assert_eq!(receipt::is_genuine(&pair.zone.alice.card(), pair.zone.topic(), &open.receipt), Ok(true));
    assert_eq!(pair.producer.poll_timeout(), None);
}

#[test]
fn a_lone_message_leaves_at_once_and_the_next_gather_behind_it() {
    let mut pair = Pair::new();
    let receipts = ["a", "b", "c"].map(|payload| pair.send(payload));
    assert_eq!(pair.in_transit.len(), 1);
    assert!(receipts[0].poll_stored().is_pending() && pair.flush().is_pending());

    pair.settle();
    assert_eq!(pair.broker.log, ["a", "b", "c"]);
    assert_eq!(pair.broker.runs[&pair.opens[0].run].placements.len(), 2);
    assert_eq!(pair.broker.key_epochs, [1]);
    assert_eq!(receipts.each_ref().map(seq), [Some(1), Some(2), Some(3)]);
    assert_eq!(pair.flush(), Poll::Ready(Ok(())));
    assert_eq!(pair.queue().acknowledged(), 3);
}

#[test]
fn a_batch_that_is_worth_a_signature_overlaps_the_one_in_flight() {
    let mut pair = Pair::new();
    pair.send("a");
    pair.send(&"b".repeat(8 << 10));
    assert_eq!(pair.in_transit.len(), 1);
    pair.send(&"c".repeat(8 << 10));
    assert_eq!(pair.in_transit.len(), 2);
}

#[test]
fn only_so_many_requests_are_in_flight() {
    let mut pair = configured(Settings { retain_bytes: Some(16), ..Settings::default() });
    for _ in 0..100 {
        pair.send("a");
    }
    assert_eq!(pair.in_transit.len(), IN_FLIGHT_MAX);
    pair.settle();
    // The size limit is so small that each message is a batch.
    assert_eq!(pair.broker.runs[&pair.opens[0].run].placements.len(), 100);
}

#[test]
fn a_data_key_serves_for_an_hour_whichever_way_the_clock_goes() {
    let mut pair = Pair::new();
    let steps = [(7200, 1), (7200 + KEY_AGE_MAX.as_secs() - 1, 1), (7200 + KEY_AGE_MAX.as_secs(), 2), (0, 3)];
    for (wall_s, keys) in steps {
        pair.now.wall = Duration::from_secs(wall_s);
        pair.send("a");
        pair.settle();
        assert_eq!(pair.broker.key_epochs.len(), keys);
    }
}

#[test]
fn each_message_can_have_a_key_of_its_own() {
    let mut pair = with_key_per_message();
    for payload in ["a", "b", "c"] {
        pair.send(payload);
    }
    pair.settle();
    assert_eq!(pair.broker.key_epochs.len(), 3);
}

#[test]
fn a_lost_batch_is_sealed_again_in_the_new_epoch() {
    let mut pair = Pair::new();
    pair.send("a");
    pair.settle();
    let receipt = pair.send("b");
    pair.zone.rotate();
    pair.fail(broken());
    pair.settle();
    assert_eq!(pair.opens[1].run, pair.opens[0].run);
    assert_eq!(pair.opens[1].unacknowledged, 1);
    assert_eq!(pair.broker.log, ["a", "b"]);
    assert_eq!(pair.broker.key_epochs, [1, 2]);
    assert_eq!(seq(&receipt), Some(2));
    assert_eq!(pair.warnings, []);
}

#[test]
fn a_lost_acknowledgement_costs_no_duplicate_and_the_place_is_still_told() {
    let mut pair = Pair::new();
    pair.broker.log.push("another publisher's".into());
    let receipts = ["a", "b"].map(|payload| pair.send(payload));
    pair.store_one();
    pair.fail(broken());
    pair.settle();
    assert_eq!(pair.broker.log[1..], ["a", "b"]);
    assert_eq!(receipts.each_ref().map(seq), [Some(2), Some(3)]);
}

#[test]
fn a_stored_message_whose_place_is_forgotten_has_no_number() {
    let mut pair = Pair::new();
    let receipt = pair.send("a");
    pair.store_one();
    pair.broker.runs.get_mut(&pair.opens[0].run).unwrap().placements.clear();
    pair.fail(broken());
    assert_eq!(seq(&receipt), None);
}

#[test]
fn chunks_are_sent_again_unless_their_message_is_stored() {
    for (requests_stored, chunks_received) in [(2, 4), (3, 2)] {
        let mut pair = Pair::new();
        let receipt = pair.send_large(2);
        for _ in 0..requests_stored {
            pair.store_one();
        }
        pair.fail(broken());
        pair.settle();
        assert_eq!(pair.broker.chunks, chunks_received);
        assert_eq!(pair.broker.log, [(2 * CHUNK_BYTES).to_string()]);
        assert_eq!(seq(&receipt), Some(1));
    }
}

#[test]
fn an_idle_producer_sits_out_any_outage() {
    let mut pair = Pair::new();
    pair.outage();
    pair.advance(100 * TIMEOUT);
    assert_eq!(pair.opens.len(), 1);
    let receipt = pair.send("a");
    pair.settle();
    assert_eq!(seq(&receipt), Some(1));
    assert_eq!(pair.opens[1].run, pair.opens[0].run);
}

#[test]
fn a_time_out_fails_what_is_queued_and_starts_a_new_run() {
    let mut pair = Pair::new();
    let lost = pair.send("a");
    let late = pair.in_transit.pop_front().unwrap();
    pair.outage();
    assert_eq!(pair.now.steady.0, TIMEOUT);
    assert_eq!(pair.warnings, [Warning::Retrying(broken())]);
    assert_eq!(ready(lost.poll_stored()).unwrap_err().kind(), ErrorKind::Unavailable);

    // The batch that was given up arrives after all, and is not taken for the next message.
    pair.broker.store(&pair.zone, &pair.opens[0].run, late);
    let receipt = pair.send("b");
    pair.settle();
    assert_eq!(pair.broker.log, ["a", "b"]);
    assert_eq!(seq(&receipt), Some(2));
    assert_eq!(pair.ended, None);
}

#[test]
fn a_silent_broker_is_left_at_the_limit_unless_bytes_move() {
    let mut pair = Pair::new();
    pair.send("a");
    pair.advance(TIMEOUT / 2);
    pair.producer.handle_activity(Activity { moved: pair.now.steady, lag: Duration::ZERO });
    pair.advance(TIMEOUT - Duration::from_secs(1));
    assert_eq!(pair.opens.len(), 1);
    pair.advance(Duration::from_secs(1));
    assert_eq!(pair.opens.len(), 2);
}

#[test]
fn a_broker_that_opens_streams_and_stores_nothing_is_given_up() {
    let mut pair = Pair::new();
    let receipt = pair.send("a");
    while let Some(due) = pair.producer.poll_timeout() {
        assert!(due.0 < 2 * TIMEOUT);
        pair.advance(due - pair.now.steady);
    }
    assert_eq!(ready(receipt.poll_stored()).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn a_producer_that_never_gets_a_stream_ends() {
    let mut pair = Pair::unpolled(Zone::new(compact()), Broker::default(), &RunOptions::default());
    pair.outage();
    assert_eq!(pair.ended, Some(Err(broken().during("gave up after 30s"))));
}

#[test]
fn a_revocation_ends_the_producer_and_every_later_send() {
    let mut pair = Pair::new();
    let receipt = pair.send("a");
    pair.zone.change(vec![TopicStep::RevokePublish(pair.zone.alice.id()), NEW_EPOCH]);
    pair.fail(broken());
    assert_eq!(pair.opens.len(), 1);
    assert_eq!(ready(receipt.poll_stored()).unwrap_err().kind(), ErrorKind::Denied);

    pair.producer.stop(error!(Failed, "a later cause"));
    pair.poll();
    for _ in 0..2 {
        assert_eq!(ready(pair.try_send("b")).unwrap_err().kind(), ErrorKind::Denied);
    }
}

#[test]
fn an_epoch_is_checked_at_half_time_and_nothing_is_sealed_once_it_has_expired() {
    let mut pair = configured(Settings { expiry_s: Some(1000), ..Settings::default() });
    pair.advance(Duration::from_secs(600));
    for payload in ["a", "b"] {
        pair.send(payload);
        pair.settle();
    }
    assert_eq!(pair.opens.len(), 2);
    assert!(matches!(pair.warnings[..], [Warning::EpochExpiring { left, .. }] if left.as_secs() == 400));

    pair.advance(Duration::from_secs(401));
    pair.send("c");
    assert_eq!(pair.in_transit, []);
    assert_eq!(reason_of_end(&pair), Some(Reason::EpochExpired));
}

#[test]
fn a_newer_statement_puts_the_expiry_off() {
    let mut pair = configured(Settings { expiry_s: Some(1000), ..Settings::default() });
    pair.zone.time_s = 900;
    pair.zone.add_publisher("carol");
    pair.advance(Duration::from_secs(1100));
    pair.send("a");
    pair.settle();
    assert_eq!(pair.broker.log, ["a"]);
    assert_eq!(pair.warnings, []);
}

#[test]
fn a_reply_out_of_turn_ends_the_producer() {
    for reply in [Reply::Stored(1), Reply::Opened(wire::Opened::default())] {
        let mut pair = Pair::new();
        pair.reply(reply);
        pair.poll();
        assert_eq!(reason_of_end(&pair), Some(Reason::ProtocolViolation));
    }
}

#[test]
fn a_broker_that_claims_a_part_of_a_batch_ends_the_producer() {
    let mut pair = Pair::new();
    ready(pair.try_send("a")).unwrap();
    pair.send("b");
    pair.broker.runs.insert(pair.opens[0].run.clone(), wire::Opened { next: 1, ..Default::default() });
    pair.fail(broken());
    assert_eq!(reason_of_end(&pair), Some(Reason::ProtocolViolation));
}

#[test]
fn the_key_of_an_ended_epoch_is_neither_used_nor_kept() {
    let mut zone = Zone::new(compact());
    zone.rotate();
    let mut pair = Pair::unpolled(zone, Broker::default(), &RunOptions::default());
    assert!(matches!(pair.producer.poll(pair.now, &mut SystemRng), Some(Output::Connect)));
    pair.producer.handle_ledger(&pair.zone.ledger, pair.now, &mut SystemRng);
    assert!(matches!(pair.producer.poll(pair.now, &mut SystemRng), Some(Output::Open(_))));
    pair.reply(Reply::Opened(wire::Opened {
        epoch_key: pair.zone.epoch_key(1).signed,
        ..Default::default()
    }));
    assert!(matches!(pair.producer.poll(pair.now, &mut SystemRng), Some(Output::CloseStream)));
    pair.poll();
    assert_eq!(reason_of_end(&pair), Some(Reason::Altered));
}

#[test]
fn a_closed_producer_ends_only_when_all_is_stored() {
    let mut pair = Pair::new();
    pair.send("a");
    pair.queue().close();
    pair.poll();
    assert_eq!(pair.ended, None);
    pair.settle();
    assert_eq!(pair.ended, Some(Ok(())));
}

#[test]
fn draining_stores_the_rest_over_a_new_stream() {
    let mut pair = Pair::new();
    pair.send("a");
    pair.send("b");
    pair.store_one();
    pair.producer.drain();
    pair.settle();
    assert_eq!(pair.opens.len(), 2);
    assert_eq!(pair.broker.log, ["a", "b"]);
    assert_eq!(pair.ended, Some(Ok(())));
}

#[test]
fn a_time_out_while_draining_is_the_end() {
    let mut pair = Pair::new();
    pair.send("a");
    pair.producer.drain();
    pair.outage();
    assert_eq!(pair.ended.clone().unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(pair.queue().unconfirmed(), 1);
}

#[test]
fn a_full_disk_is_told_at_once_and_waited_out() {
    let full = error!(Unavailable: DiskFull, "the disk is full");
    let mut pair = Pair::new();
    let receipt = pair.send("kept");
    pair.fail(full.clone());
    assert_eq!(pair.warnings, [Warning::Retrying(full)]);
    pair.settle();
    assert_eq!(seq(&receipt), Some(1));
}
