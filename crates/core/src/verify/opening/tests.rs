use veilbus_envelope::{
    ErrorKind, Reason,
    statement::{ChainId, TopicStep},
    topic::Settings,
};
use veilbus_wire::{self as wire, item::Item};

use crate::{
    strikes::STRIKES_MAX,
    subscribe_options::{Start, SubscribeOptions},
    testing::{
        NEW_EPOCH, Zone, attribute, compact, delegated, name,
        stream::{
            Reading, Run,
            Seen::{Expired, Late, Lost, Message, NotGranted, Rejected, Repeated},
            flip_last_bit,
        },
    },
};

fn from_beginning() -> SubscribeOptions {
    SubscribeOptions::new().start(Start::Beginning)
}

/// Bob follows a log that was empty when he began, and has been sent the keys of one run.
fn following(zone: &Zone) -> (Reading, Run) {
    let mut reading = Reading::started(zone, from_beginning(), 1);
    let run = Run::new(zone);
    assert_eq!(reading.take(run.keys(zone)), []);
    (reading, run)
}

fn with_retention() -> TopicStep {
    TopicStep::Configure(Settings { retain_s: Some(60), ..Settings::default() })
}

#[test]
fn an_honest_stream_gives_its_messages_under_every_lock_that_has_them() {
    for lock in [compact(), delegated(), attribute()] {
        let (mut reading, mut run) = following(&Zone::new(lock));
        assert_eq!(reading.take_batch(run.batch(1..3)), [Message(1), Message(2)]);
        assert_eq!(reading.take_batch(run.batch(3..4)), [Message(3)]);
    }
}

#[test]
fn a_batch_that_comes_again_is_a_replay_under_any_number() {
    let zone = Zone::new(compact());
    let (mut reading, mut run) = following(&zone);
    let batch = run.batch(1..2);
    assert_eq!(reading.take_batch(batch.clone()), [Message(1)]);
    assert_eq!(reading.take_batch(batch.clone()), [Rejected(1..2, Reason::Replay)]);
    assert_eq!(reading.take_batch(wire::Batch { seq: 2, ..batch.clone() }), [Rejected(2..3, Reason::Replay)]);
    // A key record that comes again opens the batch anew, so only the run's watermark exposes it.
    reading.take(run.keys(&zone));
    assert_eq!(reading.take_batch(wire::Batch { seq: 3, ..batch }), [Rejected(3..4, Reason::Replay)]);
    assert_eq!(reading.take_batch(run.batch(4..5)), [Message(4)]);
}

#[test]
fn a_record_that_the_log_lacks_is_one_gap() {
    let (mut reading, mut run) = following(&Zone::new(compact()));
    reading.take_batch(run.batch(1..2));
    run.seal(2);
    assert_eq!(reading.take_batch(run.batch(4..5)), [Rejected(2..4, Reason::Gap), Message(4)]);
}

#[test]
fn a_batch_that_is_dropped_and_numbered_over_is_a_gap_in_its_run() {
    let (mut reading, mut run) = following(&Zone::new(compact()));
    run.seal(1);
    assert_eq!(reading.take_batch(run.batch(1..2)), [Rejected(1..1, Reason::Gap), Message(1)]);
    run.seal(1);
    assert_eq!(reading.take_batch(run.batch(2..3)), [Rejected(2..2, Reason::Gap), Message(2)]);
}

#[test]
fn an_altered_batch_is_rejected_and_excuses_no_gap() {
    let (mut reading, mut run) = following(&Zone::new(compact()));
    let mut altered = run.batch(1..2);
    altered.batch = flip_last_bit(&altered.batch);
    assert_eq!(reading.take_batch(altered), [Rejected(1..2, Reason::Altered)]);
    assert_eq!(reading.take_batch(run.batch(2..3)), [Rejected(2..2, Reason::Gap), Message(2)]);
}

#[test]
fn a_batch_needs_its_key_record_and_its_true_count() {
    let zone = Zone::new(compact());
    let (mut reading, mut run) = following(&zone);
    assert_eq!(reading.take_batch(Run::new(&zone).batch(1..2)), [Rejected(1..2, Reason::Altered)]);
    let miscounted = wire::Batch { count: 1, ..run.batch(2..4) };
    assert_eq!(reading.take_batch(miscounted), [Rejected(2..3, Reason::ProtocolViolation)]);
}

#[test]
fn a_log_that_has_shrunk_is_a_rollback() {
    let (mut reading, mut run) = following(&Zone::new(compact()));
    reading.take_batch(run.batch(1..4));
    assert_eq!(reading.connect(3, 3).unwrap_err().reason(), Some(Reason::Rollback));
    reading.connect(4, 4).unwrap();
}

#[test]
fn withholding_what_the_grant_covers_is_a_gap() {
    let (mut reading, _) = following(&Zone::new(compact()));
    assert_eq!(reading.take([Item::WithheldBefore(3)]), [Rejected(1..3, Reason::Gap)]);
}

#[test]
fn a_policy_excuses_withheld_messages_but_no_gap_in_a_substream() {
    let (mut reading, mut run) = following(&Zone::new(attribute()));
    assert_eq!(reading.take_batch(run.batch(1..2)), [Message(1)]);
    // The run's next message has other attributes.
    run.next += 1;
    assert_eq!(reading.take([Item::WithheldBefore(3), Item::Batch(run.batch(3..4))]), [Message(3)]);
    run.seal(1);
    let events = reading.take([Item::WithheldBefore(5), Item::Batch(run.batch(5..6))]);
    assert_eq!(events, [Rejected(5..5, Reason::Gap), Message(5)]);
}

#[test]
fn a_key_record_outside_the_policy_is_rejected_and_costs_no_strike() {
    let zone = Zone::new(attribute());
    let (mut reading, _) = following(&zone);
    let mut routine = Run::of(&zone, &zone.alice, Some(0));
    let events = reading.take([Item::Key(routine.stored_key()), Item::Batch(routine.batch(1..2))]);
    assert_eq!(events, [Rejected(1..2, Reason::Altered)]);
    assert!(reading.subscriber.strike_reports(&mut reading.storage).unwrap().is_empty());
}

#[test]
fn expiry_is_believed_only_once_the_topic_has_had_retention() {
    let mut zone = Zone::new(compact());
    let (mut reading, mut run) = following(&zone);
    assert_eq!(reading.take([Item::ExpiredBefore(3)]), [Rejected(1..3, Reason::Gap)]);
    let retention = Item::Statement(zone.change(vec![with_retention()]));
    assert_eq!(reading.take([retention, Item::ExpiredBefore(5)]), [Expired(3..5)]);
    run.seal(4);
    assert_eq!(reading.take_batch(run.batch(5..6)), [Message(5)]);
}

#[test]
fn damage_that_the_broker_reports_is_passed_on() {
    let (mut reading, _) = following(&Zone::new(compact()));
    let damaged = Item::Damaged(wire::Damaged { end_seq: 3, cause: "bad sector".into() });
    assert_eq!(reading.take([damaged]), [Rejected(1..3, Reason::Damaged)]);
}

#[test]
fn a_batch_of_an_ended_epoch_is_backdated_unless_it_is_marked_late() {
    let mut zone = Zone::new(compact());
    let (mut reading, mut old) = following(&zone);
    reading.take([Item::Statement(zone.rotate())]);
    let mut new = Run::new(&zone);
    reading.take(new.keys(&zone));
    assert_eq!(reading.take_batch(new.batch(1..2)), [Message(1)]);
    assert_eq!(reading.take_batch(wire::Batch { late_in: 2, ..old.batch(2..3) }), [Late(2)]);
    assert_eq!(reading.take_batch(old.batch(3..4)), [Rejected(3..4, Reason::Replay)]);
    let from_the_future = wire::Batch { late_in: 3, ..old.batch(4..5) };
    assert_eq!(reading.take_batch(from_the_future), [Rejected(4..5, Reason::Replay)]);
}

#[test]
fn a_revoked_publisher_adds_nothing_after_the_log_that_the_stream_began_with() {
    let mut zone = Zone::new(compact());
    let mut run = Run::new(&zone);
    zone.change(vec![TopicStep::RevokePublish(zone.alice.id()), NEW_EPOCH]);
    let mut reading = Reading::started(&zone, from_beginning(), 2);
    reading.take(run.keys(&zone));
    assert_eq!(reading.take_batch(run.batch(1..2)), [Message(1)]);
    assert_eq!(reading.take_batch(run.batch(2..3)), [Rejected(2..3, Reason::Replay)]);
    let marked_late = wire::Batch { late_in: 2, ..run.batch(3..4) };
    assert_eq!(reading.take_batch(marked_late), [Rejected(3..4, Reason::Replay)]);
}

#[test]
fn messages_before_a_later_grant_are_reported_as_not_granted() {
    let mut zone = Zone::new(compact());
    let member = zone.bob.id();
    let again = TopicStep::AllowSubscribe { name: name("bob"), member, from_epoch: 2, publisher: None };
    zone.change(vec![TopicStep::RevokeSubscribe(member), NEW_EPOCH, again]);
    let mut reading = Reading::new(&zone, zone.storage(), SubscribeOptions::new().start(Start::Seq(2)));
    reading.connect(5, 9).unwrap();
    assert_eq!(reading.events(), [NotGranted(2..5)]);
}

#[test]
fn nothing_that_relies_on_a_statement_is_delivered_until_that_is_saved() {
    let mut zone = Zone::new(compact());
    let (mut reading, _) = following(&zone);
    let statement = Item::Statement(zone.rotate());
    let mut run = Run::new(&zone);
    let items = [vec![statement.clone()], run.keys(&zone), vec![Item::Batch(run.batch(1..2))]].concat();
    reading.storage.is_full = true;
    assert_eq!(reading.deliver(items.clone()).unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(reading.events(), []);

    reading.storage.is_full = false;
    reading.connect(1, 1).unwrap();
    assert_eq!(reading.take(items), [Message(1)]);
    assert_eq!(reading.storage.ledger().length(&ChainId::Topic(name("t"))), 2);
    assert_eq!(reading.deliver([statement]).unwrap_err().reason(), Some(Reason::ProtocolViolation));
}

#[test]
fn an_altered_capsule_is_a_strike_that_bars_its_publisher_across_streams() {
    let zone = Zone::new(delegated());
    let mut reading = Reading::started(&zone, from_beginning(), 1);
    let mut run = Run::new(&zone);
    let mut items = run.altered_keys(&zone);
    items.push(Item::Batch(run.batch(1..2)));
    assert_eq!(reading.take(items), [Rejected(1..2, Reason::Strike)]);

    reading.connect(2, 2).unwrap();
    assert_eq!(reading.take(run.keys(&zone)), []);
    assert_eq!(reading.take_batch(run.batch(2..3)), [Rejected(2..3, Reason::Strike)]);
}

#[test]
fn strikes_with_no_batch_are_announced_and_the_last_retires_the_key() {
    let mut zone = Zone::new(delegated());
    let others: Vec<_> = (0..STRIKES_MAX).map(|number| zone.add_publisher(&format!("p{number}"))).collect();
    let mut reading = Reading::started(&zone, from_beginning(), 1);
    for publisher in &others {
        let keys = Run::of(&zone, publisher, None).altered_keys(&zone);
        assert_eq!(reading.take(keys), [Rejected(1..1, Reason::Strike)]);
    }
    let mut run = Run::new(&zone);
    reading.take(run.keys(&zone));
    assert_eq!(reading.take_batch(run.batch(1..2)), [Rejected(1..2, Reason::KeyRetired)]);

    // In a group the retired member stops, so that the others get the messages.
    let mut member = Reading::new(&zone, reading.storage, SubscribeOptions::new().group("g"));
    member.connect(1, 2).unwrap();
    assert_eq!(member.deliver(run.keys(&zone)).unwrap_err().reason(), Some(Reason::KeyRetired));
}

#[test]
fn a_filter_leaves_out_messages_and_still_follows_their_run() {
    let zone = Zone::new(compact());
    let mut reading = Reading::started(&zone, from_beginning().filter("1").filter("3"), 1);
    let mut run = Run::new(&zone);
    reading.take(run.keys(&zone));
    assert_eq!(reading.take_batch(run.batch(1..4)), [Message(2)]);
    assert_eq!(reading.take_batch(run.batch(4..6)), [Message(4)]);
}

/// Signs that a restore has lost the messages from `end_seq` on, and that the log goes on at 100.
fn restore(zone: &mut Zone, end_seq: u64) -> Item {
    let generation = TopicStep::NewGeneration { restore: [1; 16], lost: end_seq..100 };
    Item::Statement(zone.change(vec![NEW_EPOCH, generation]))
}

#[test]
fn a_loss_is_believed_only_within_what_is_signed_and_a_false_one_moves_nothing() {
    let mut zone = Zone::new(compact());
    let (mut reading, mut run) = following(&zone);
    assert_eq!(reading.take_batch(run.batch(1..2)), [Message(1)]);
    let refuses = |reading: &mut Reading, end_seq| {
        let next_seq = reading.subscriber.next_seq();
        assert_eq!(
            reading.deliver([Item::LostBefore(end_seq)]).unwrap_err().reason(),
            Some(Reason::Rollback)
        );
        assert_eq!(reading.subscriber.next_seq(), next_seq);
    };
    refuses(&mut reading, 100);
    assert_eq!(reading.take([restore(&mut zone, 3)]), []);
    refuses(&mut reading, 100);
    assert_eq!(reading.take_batch(run.batch(2..3)), [Message(2)]);
    refuses(&mut reading, 101);
    assert_eq!(reading.take([Item::LostBefore(100)]), [Lost(3..100)]);
}

#[test]
fn a_run_may_repeat_what_a_restore_has_lost_and_nothing_else() {
    for (end_seq, is_lost) in [(1, true), (3, false)] {
        let mut zone = Zone::new(compact());
        let (mut reading, mut run) = following(&zone);
        assert_eq!(reading.take_batch(run.batch(1..3)), [Message(1), Message(2)]);
        assert_eq!(reading.take([restore(&mut zone, end_seq), Item::LostBefore(100)]), [Lost(3..100)]);
        run.next = 1;
        let events = reading.take_batch(run.batch(100..102));
        if is_lost {
            assert_eq!(events, [Repeated(100..101), Message(101)]);
        } else {
            assert_eq!(events, [Rejected(100..102, Reason::Replay)]);
        }
    }
}
