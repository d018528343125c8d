//! The features that go by the clock, when it jumps under a running process.

use serde_json::Value;

use crate::{
    job::wait_for,
    site::{Image, Lock, Site, succeed},
};

const YEAR_S: i64 = 365 * 24 * 3600;

#[test]
fn a_publishers_clock_sets_the_times_of_its_messages_and_not_their_order() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    let (alice, mut bob) = (
        site.spawn("alice", "pub t --lines --timeout 1h"),
        site.spawn("bob", "sub t --from start -n 3 --format json"),
    );
    for offset_s in [0, -YEAR_S, YEAR_S] {
        site.machine("alice").set_clock(offset_s);
        alice.feed_line(offset_s.to_string().into());
        wait_for("the message", || !bob.new_lines().is_empty());
    }
    succeed(alice);
    let time = |line: &String| serde_json::from_str::<Value>(line).unwrap()["time"].to_string();
    let times: Vec<_> = succeed(bob).iter().map(time).collect();
    assert!(times[1] < times[0] && times[0] < times[2], "{times:?}");
}

#[test]
fn a_publisher_whose_clock_jumps_past_the_expiry_stops_and_loses_nothing_acknowledged() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    site.ok("hq", "topic create u --lock compact --expiry 7d");
    site.ok("hq", "grant u alice --publish --subscribe");
    let (alice, mut reader) =
        (site.spawn("alice", "pub u --lines --timeout 1h"), site.spawn("alice", "sub u --from start -n 1"));
    alice.feed_line("before".into());
    wait_for("the message", || reader.has_ended());
    site.machine("alice").set_clock(YEAR_S);
    alice.feed_line("after".into());
    let (exit, _) = alice.finish();
    assert!(exit.status == 3 && exit.stderr.contains("expired"), "{exit:?}");
    assert_eq!(site.ok("alice", "sub u --no-follow"), ["before"]);
}

#[test]
fn a_brokers_clock_that_jumps_past_the_retention_costs_messages_and_says_so() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    site.ok("hq", "topic create u --lock compact --retain 30d");
    site.ok("hq", "grant u alice --publish --subscribe");
    site.ok("alice", "pub u old");
    site.machine("srv").set_clock(-YEAR_S);
    assert_eq!(site.ok("alice", "sub u --no-follow"), ["old"]);
    site.machine("srv").set_clock(YEAR_S);
    let (exit, lines) = site.spawn("alice", "sub u --no-follow").finish();
    assert!(lines.is_empty() && exit.stderr.contains("retention has removed message 1"), "{exit:?}");
}
