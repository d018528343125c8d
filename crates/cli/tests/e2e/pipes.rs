//! Readers whose output fails, and publishers that are stopped with input in hand.

use std::fs::File;

use crate::harness::{Zone, eventually, numbered};

const CURSORS: [&str; 2] = ["--durable d", "--group g"];

fn rest(zone: &Zone, cursor: &str) -> Vec<String> {
    let mut lines = zone.run("bob", &format!("sub t --no-follow {cursor}")).ok().lines();
    lines.sort();
    lines
}

#[test]
fn a_full_disk_fails_every_reader_and_moves_no_cursor() {
    let zone = Zone::with_topic("--lock compact", "");
    zone.publish(&numbered(0..3));
    zone.write("sealed", zone.run("alice", "seal t one").ok().stdout);
    let readers = CURSORS.map(|cursor| format!("sub t --count 2 {cursor}"));
    let others = [("bob", "ls t"), ("bob", "get t 1"), ("bob", "open sealed"), ("alice", "seal t one")];
    for (home, words) in readers.iter().map(|words| ("bob", &**words)).chain(others) {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let ended = zone.command(home, words).stdout(full).output().unwrap();
        assert_eq!(ended.status.code(), Some(1), "{words}");
    }
    for cursor in CURSORS {
        assert_eq!(rest(&zone, cursor), numbered(0..3));
    }
}

#[test]
fn a_signal_stores_the_whole_lines_that_were_read_or_says_that_their_fate_is_unknown() {
    let mut zone = Zone::with_topic("", "");
    let mut bob = zone.follow("bob", "sub t");
    for (round, broker_answers) in [true, false].into_iter().enumerate() {
        let mut alice = zone.spawn("alice", "pub t --lines");
        alice.feed("first\n");
        bob.await_lines(3 * round + 1);
        zone.server("srv").signal("STOP");
        // The third waits in the publisher for the second's acknowledgement. The next byte to leave the pipe shows
        // that the line before it is queued.
        for input in ["second\n", "third\n", "half a ", "line"] {
            alice.feed(input);
            eventually(|| rustix::io::ioctl_fionread(alice.stdin.as_ref().unwrap()) == Ok(0));
        }
        alice.signal("INT");
        if broker_answers {
            zone.server("srv").signal("CONT");
            alice.finish().exits(130, "the first 3 messages are stored");
            assert_eq!(zone.history("bob"), ["first", "second", "third"]);
        } else {
            alice.finish().exits(130, "messages is unknown");
        }
    }
}
