use std::ops::Range;

use veilbus_envelope::{
    Compression, ErrorKind, Reason,
    batch::Contents,
    chunk::CHUNK_BYTES,
    entry::{Body, Labels, Writer},
    statement::TopicStep,
};
use veilbus_wire::share_request::Request;

use super::*;
use crate::testing::{
    NEW_EPOCH, Zone, compact, delegated, name,
    stream::{
        Reading, Run,
        Seen::{Incomplete, Message, Rejected},
    },
};

fn options() -> SubscribeOptions {
    SubscribeOptions::new()
}

impl Reading {
    fn request(&mut self) -> SubscribeRequest {
        match self.call() {
            Call::Subscribe(request) => request,
            Call::Share => panic!("the subscription is in no group"),
        }
    }

    fn requests(&mut self) -> Vec<Request> {
        std::iter::from_fn(|| self.subscriber.poll_request()?.request).collect()
    }

    /// Waits for an event, and returns what that makes a group's member send.
    fn demand(&mut self) -> Vec<Request> {
        self.subscriber.handle_demand(self.now, Duration::ZERO);
        self.requests()
    }

    fn saved_seq(&mut self) -> u64 {
        self.storage.cursor(&name("t"), &name("d")).unwrap().unwrap().place.next_seq
    }
}

fn lease(seqs: Range<u64>) -> Item {
    Item::Turn(wire::Turn { seq: seqs.start, end_seq: seqs.end })
}

fn done(seqs: Range<u64>) -> Request {
    Request::Done(wire::Turn { seq: seqs.start, end_seq: seqs.end })
}

#[test]
fn a_group_takes_neither_a_durable_name_nor_a_filter() {
    let zone = Zone::new(compact());
    for options in [options().group("g").durable("d"), options().group("g").filter("#")] {
        let refusal = Subscriber::new(&mut zone.storage(), zone.bob.clone(), name("t"), options).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Invalid);
    }
}

#[test]
fn only_the_first_stream_asks_for_what_is_new() {
    let zone = Zone::new(compact());
    let mut reading = Reading::new(&zone, zone.storage(), options());
    let first = reading.request();
    assert_eq!(first.from_seq, None);
    assert!(first.fresh);

    reading.connect(7, 7).unwrap();
    let mut run = Run::new(&zone);
    reading.take(run.keys(&zone));
    reading.take_batch(run.batch(7..9));
    let second = reading.request();
    assert_eq!(second.from_seq, Some(9));
    assert_eq!(second.read_seq, 8);
    assert_eq!(second.statements, 1);
    assert!(!second.fresh);
}

#[test]
fn a_read_that_does_not_follow_ends_where_the_log_first_did() {
    let zone = Zone::new(compact());
    let mut reading = Reading::started(&zone, options().follow(false), 3);
    assert!(!reading.connect(1, 9).unwrap().is_progress);
    assert_eq!(reading.subscriber.stops_before(), Some(3));
    assert!(!reading.subscriber.is_finished());
    let mut run = Run::new(&zone);
    reading.take(run.keys(&zone));
    assert_eq!(reading.take_batch(run.batch(1..5)), [Message(1), Message(2)]);
    assert!(reading.subscriber.is_finished());
}

#[test]
fn a_start_past_the_end_is_a_mistake_unless_it_only_looks_one_message_up() {
    let zone = Zone::new(compact());
    let past_the_end = options().start(Start::Seq(9)).follow(false);
    let mut reading = Reading::new(&zone, zone.storage(), past_the_end.clone());
    assert_eq!(reading.connect(3, 3).unwrap_err().kind(), ErrorKind::Invalid);
    let mut look_up = Reading::new(&zone, zone.storage(), past_the_end.stop_before(10));
    look_up.connect(3, 3).unwrap();
    assert!(look_up.subscriber.is_finished());
}

#[test]
fn a_relay_that_is_behind_is_tried_again_and_not_accused() {
    let mut reading = Reading::started(&Zone::new(compact()), options(), 9);
    reading.peer.is_relay = true;
    assert_eq!(reading.connect(1, 5).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn unfinished_messages_are_reported_once_and_only_of_known_publishers() {
    let zone = Zone::new(compact());
    let unfinished =
        |member: &Identity| wire::Unfinished { publisher: member.id().0.to_vec().into(), bytes: 5 };
    let start = wire::Start {
        seq: 1,
        end_seq: 1,
        unfinished: vec![unfinished(&zone.alice), unfinished(&zone.bob)],
        ..wire::Start::default()
    };
    let mut reading = Reading::new(&zone, zone.storage(), options());
    for _ in 0..2 {
        reading.call();
        reading.start(start.clone()).unwrap();
    }
    assert_eq!(reading.events(), [Incomplete("alice".into())]);
}

#[test]
fn a_new_cursor_is_saved_at_once_so_that_a_restart_misses_nothing() {
    let zone = Zone::new(compact());
    let options = options().durable("d").start(Start::New);
    let mut reading = Reading::new(&zone, zone.storage(), options.clone());
    reading.connect(7, 7).unwrap();
    assert_eq!(Reading::new(&zone, reading.storage, options).request().from_seq, Some(7));
}

#[test]
fn an_acknowledgement_saves_only_what_the_application_has_taken() {
    let zone = Zone::new(compact());
    let mut reading = Reading::started(&zone, options().durable("d"), 1);
    let mut run = Run::new(&zone);
    reading.take(run.keys(&zone));
    reading.deliver([Item::Batch(run.batch(1..6))]).unwrap();
    for _ in 0..3 {
        reading.subscriber.poll_event();
    }
    reading.subscriber.acknowledge(&mut reading.storage, Some(1), None).unwrap();
    assert_eq!(reading.saved_seq(), 2);
    reading.subscriber.acknowledge(&mut reading.storage, Some(99), None).unwrap();
    assert_eq!(reading.saved_seq(), 4);
    reading.events();
    // The driver has read ahead, and still holds message 5.
    for through in [None, Some(5)] {
        reading.subscriber.acknowledge(&mut reading.storage, through, Some(5)).unwrap();
        assert_eq!(reading.saved_seq(), 5);
    }
    reading.subscriber.acknowledge(&mut reading.storage, None, None).unwrap();
    assert_eq!(reading.saved_seq(), 6);
}

#[test]
fn a_cursor_carries_the_checks_into_the_next_process() {
    let zone = Zone::new(compact());
    let mut first = Reading::started(&zone, options().durable("d"), 1);
    let mut run = Run::new(&zone);
    let batch = run.batch(1..4);
    first.take(run.keys(&zone));
    first.take_batch(batch.clone());
    first.subscriber.acknowledge(&mut first.storage, Some(2), None).unwrap();

    let mut second = Reading::new(&zone, first.storage, options().durable("d"));
    assert_eq!(second.connect(1, 2).unwrap_err().reason(), Some(Reason::Rollback));
    second.connect(3, 4).unwrap();
    second.take(run.keys(&zone));
    assert_eq!(second.take_batch(batch.clone()), [Message(3)]);
    second.subscriber.acknowledge(&mut second.storage, None, None).unwrap();

    let mut third = Reading::new(&zone, second.storage, options().durable("d"));
    third.connect(4, 4).unwrap();
    third.take(run.keys(&zone));
    assert_eq!(third.take_batch(wire::Batch { seq: 4, ..batch }), [Rejected(4..7, Reason::Replay)]);
}

#[test]
fn a_strike_is_reported_on_each_stream_until_the_chain_shows_it() {
    let mut zone = Zone::new(delegated());
    let mut reading = Reading::started(&zone, options(), 1);
    reading.subscriber.handle_strikes_reported();
    assert!(!reading.subscriber.owes_strike_report());
    reading.take(Run::new(&zone).altered_keys(&zone));
    for _ in 0..2 {
        assert!(reading.subscriber.owes_strike_report());
        let reports = reading.subscriber.strike_reports(&mut reading.storage).unwrap();
        assert_eq!(Vec::from_iter(reports.iter().map(|strike| strike.publisher)), [zone.alice.id()]);
        reading.subscriber.handle_strikes_reported();
        reading.connect(1, 1).unwrap();
    }
    let noted = TopicStep::NoteStrike {
        reader: zone.bob.id(),
        epoch: 1,
        publisher: zone.alice.id(),
        broker: reading.peer.broker,
    };
    reading.take([Item::Statement(zone.change(vec![noted]))]);
    assert!(reading.subscriber.strike_reports(&mut reading.storage).unwrap().is_empty());
}

#[test]
fn a_member_asks_for_a_lease_only_when_the_application_waits() {
    let zone = Zone::new(compact());
    let mut reading = Reading::started(&zone, options().group("g").follow(false), 4);
    assert!(matches!(reading.requests()[..], [Request::Join(_)]));
    assert_eq!(reading.demand(), [Request::Ask(wire::Ask { count: 1, before: 4 })]);
    assert_eq!(reading.demand(), []);

    let mut run = Run::new(&zone);
    reading
        .deliver([vec![lease(1..2)], run.keys(&zone), vec![Item::Batch(run.batch(1..4))]].concat())
        .unwrap();
    assert_eq!(reading.demand(), []);
    assert_eq!(reading.events(), [Message(1)]);
    reading.subscriber.acknowledge(&mut reading.storage, None, None).unwrap();
    assert_eq!(reading.demand(), [done(1..2), Request::Ask(wire::Ask { count: 2, before: 4 })]);

    // Another member has had message 2. The batch does not come again for message 3.
    let same_batch = Item::Batch(wire::Batch { seq: 1, count: 3, ..wire::Batch::default() });
    assert_eq!(reading.take([lease(3..4), same_batch]), [Message(3)]);
    reading.demand();
    assert!(!reading.subscriber.is_finished());
    reading.take([lease(4..4)]);
    assert!(reading.subscriber.is_finished());
}

#[test]
fn a_lease_that_goes_back_is_no_replay() {
    let zone = Zone::new(compact());
    let mut reading = Reading::started(&zone, options().group("g"), 3);
    let mut run = Run::new(&zone);
    let first = run.batch(1..2);
    let second = run.batch(2..3);
    for batch in [second, first] {
        let seq = batch.seq;
        reading.demand();
        let items = [vec![lease(seq..seq + 1)], run.keys(&zone), vec![Item::Batch(batch)]].concat();
        assert_eq!(reading.take(items), [Message(seq)]);
    }
}

#[test]
fn a_lease_that_was_not_asked_for_breaks_the_protocol() {
    let zone = Zone::new(compact());
    for options in [options(), options().group("g")] {
        let mut reading = Reading::started(&zone, options, 3);
        assert_eq!(reading.deliver([lease(1..3)]).unwrap_err().reason(), Some(Reason::ProtocolViolation));
    }
}

#[test]
fn a_break_gives_the_rest_of_a_lease_back_and_keeps_what_was_read() {
    let zone = Zone::new(compact());
    let mut reading = Reading::started(&zone, options().group("g"), 9);
    let mut run = Run::new(&zone);
    reading.demand();
    reading.take([vec![lease(1..9)], run.keys(&zone), vec![Item::Batch(run.batch(1..3))]].concat());
    reading.connect(1, 9).unwrap();
    assert!(matches!(reading.demand()[..], [Request::Join(_), Request::Ask(_)]));
    reading.subscriber.acknowledge(&mut reading.storage, None, None).unwrap();
    assert_eq!(reading.requests(), [done(1..3)]);
    assert!(reading.subscriber.has_unconfirmed());
    let confirmation = Delivery { items: Vec::new(), acknowledged: 1 };
    reading.subscriber.handle_delivery(&mut reading.storage, confirmation, reading.now).unwrap();
    assert!(!reading.subscriber.has_unconfirmed());
}

/// A batch of one message at `seq`, whose payload is `length` zeros.
fn zeros(run: &mut Run, seq: u64, length: usize) -> Item {
    let mut writer = Writer::new(None, 1, 0);
    writer.push(1, &Labels::default(), &Body::Inline(&vec![0; length]));
    let batch = run.key.sealer.seal(Contents { first: seq - 1, count: 1, upload: None }, writer.bytes());
    Item::Batch(wire::Batch { seq, count: 1, batch, ..wire::Batch::default() })
}

fn compressed_zone() -> Zone {
    let mut zone = Zone::new(compact());
    zone.change(vec![TopicStep::Compress(Compression::Zstd), NEW_EPOCH]);
    zone
}

#[test]
fn a_delivery_that_expands_a_great_deal_is_opened_as_the_application_takes_it() {
    let zone = compressed_zone();
    let mut reading = Reading::started(&zone, options(), 21);
    let mut run = Run::new(&zone);
    let mut items = run.keys(&zone);
    items.extend((1..=19).map(|seq| zeros(&mut run, seq, CHUNK_BYTES)));
    reading.deliver(items).unwrap();
    // A group's member that waits for a confirmation takes deliveries, and no events.
    reading.deliver([zeros(&mut run, 20, CHUNK_BYTES)]).unwrap();
    let mut seen = reading.events();
    assert_eq!(seen.len(), 3);
    while reading.subscriber.has_backlog() {
        reading.subscriber.open_backlog(&mut reading.storage, reading.now).unwrap();
        let events = reading.events();
        assert!((1..=3).contains(&events.len()));
        seen.extend(events);
    }
    assert_eq!(seen, Vec::from_iter((1..=20).map(Message)));
}

#[test]
fn a_batch_that_expands_past_the_limit_is_malformed() {
    let zone = compressed_zone();
    let mut reading = Reading::started(&zone, options(), 2);
    let mut run = Run::new(&zone);
    reading.take(run.keys(&zone));
    assert_eq!(reading.take([zeros(&mut run, 1, 2 * CHUNK_BYTES)]), [Rejected(1..2, Reason::Altered)]);
}
