//! The checker must fail on each kind of broken promise.

use crate::{
    history::{History, Message, Reading, Violation, Violation::*, text},
    job::Exit,
};

const BYTES: usize = 12;

fn lines(numbers: &[usize]) -> Vec<Vec<u8>> {
    numbers.iter().map(|number| text(*number, BYTES)).collect()
}

/// Messages 0, 2 and 4 are a run that was acknowledged, and 1, 3 and 5 one whose process died. Bob was killed
/// once and got a message again, carol was revoked after message 1, and erin read the whole log.
fn sound() -> History {
    let message = |number: usize| Message {
        run: number % 2,
        bytes: BYTES,
        is_acknowledged: number.is_multiple_of(2),
        is_forbidden: false,
    };
    let reading = |reader, numbers: &[usize], status, owed_from| Reading {
        reader,
        is_durable: reader != "erin",
        lines: lines(numbers),
        status,
        may_read: if reader == "carol" { 0..2 } else { 0..usize::MAX },
        owed_from,
    };
    History {
        messages: (0..6).map(message).collect(),
        readings: vec![
            reading("bob", &[0, 1, 2], 137, None),
            reading("bob", &[2, 3, 4], 0, Some(0)),
            reading("carol", &[0, 1], 3, None),
            reading("erin", &[0, 1, 2, 3, 4], 0, Some(0)),
        ],
        exits: vec![Exit { name: "pub".into(), status: 137, excused: vec![137], ..Exit::default() }],
        break_ins: Vec::new(),
    }
}

fn verdict(plant: impl FnOnce(&mut History)) -> Option<Violation> {
    let mut history = sound();
    plant(&mut history);
    history.check().err()
}

fn verdict_if_read(reading: usize, numbers: &[usize]) -> Option<Violation> {
    verdict(|history| history.readings[reading].lines = lines(numbers))
}

#[test]
fn the_checker_accepts_repeats_after_a_crash_and_a_lost_message_that_was_never_acknowledged() {
    assert_eq!(sound().check(), Ok(()));
}

#[test]
fn the_checker_finds_lost_messages() {
    assert_eq!(verdict(|history| history.messages[5].is_acknowledged = true), Some(Lost("bob", 5)));
    assert_eq!(verdict_if_read(0, &[1, 2]), Some(Lost("bob", 0)));
    assert_eq!(verdict_if_read(3, &[0, 1, 2, 3]), Some(Lost("erin", 4)));
    assert_eq!(verdict_if_read(3, &[0, 2, 3, 4]), Some(Skipped("erin", 1)));
    assert_eq!(verdict_if_read(3, &[0, 1, 2, 4]), Some(Vanished("bob", 3)));
}

#[test]
fn the_checker_finds_repeats_and_changes_of_order() {
    assert_eq!(verdict_if_read(3, &[0, 1, 2, 2, 3, 4]), Some(Twice("erin", 2)));
    assert_eq!(verdict_if_read(3, &[2, 1, 0, 3, 4]), Some(OutOfOrder("erin", 0)));
    assert_eq!(verdict_if_read(2, &[1, 0]), Some(OutOfOrder("carol", 0)));
}

#[test]
fn the_checker_finds_revocations_that_do_not_hold() {
    assert_eq!(verdict_if_read(2, &[0, 1, 2]), Some(NotGranted("carol", 2)));
    assert_eq!(verdict(|history| history.break_ins.push("carol")), Some(BreakIn("carol")));
    assert_eq!(
        verdict(|history| history.messages[3].is_forbidden = true),
        Some(FromRevokedPublisher("bob", 3))
    );
}

#[test]
fn the_checker_lets_reported_damage_cost_messages_and_never_alter_one() {
    let damaged = |status, edit: fn(&mut Vec<Vec<u8>>)| {
        verdict(|history| {
            history.readings[3].status = status;
            edit(&mut history.readings[3].lines);
        })
    };
    assert_eq!(damaged(4, |lines| lines.truncate(2)), None);
    assert_eq!(damaged(0, |lines| lines.truncate(2)), Some(Lost("erin", 2)));
    assert_eq!(damaged(4, |lines| lines[2].truncate(5)), None);
    assert_eq!(damaged(0, |lines| lines[2].truncate(5)), Some(Altered("erin")));
    assert_eq!(damaged(4, |lines| lines[2][7] ^= 1), Some(Altered("erin")));
    assert_eq!(damaged(4, |lines| lines.push(text(6, BYTES))), Some(Altered("erin")));
}

#[test]
fn the_checker_finds_a_failure_that_no_fault_explains() {
    assert_eq!(verdict(|history| history.exits[0].status = 4), Some(Unexcused("pub".into(), 4)));
}
