//! Brokers that die, are away, or come back from a backup.

use std::{thread, time::Duration};

use crate::harness::{Zone, noise};

#[test]
fn killing_the_broker_during_publishing_loses_and_repeats_nothing() {
    const ROUND: usize = 4000;
    let line = |number: usize| format!("{number:0200}");
    let mut zone = Zone::with_topic("", "");
    let mut bob = zone.follow("bob", &format!("sub t --count {}", 5 * ROUND));
    let mut alice = zone.spawn("alice", "pub t --lines --timeout 2m");
    for round in 0..5 {
        alice.feed(line(round * ROUND) + "\n");
        bob.await_lines(round * ROUND + 1);
        alice.feed(
            (round * ROUND + 1..(round + 1) * ROUND).map(|number| line(number) + "\n").collect::<String>(),
        );
        zone.kill_broker();
        zone.start_broker();
    }
    alice.finish().ok();
    let expected: Vec<_> = (0..5 * ROUND).map(line).collect();
    assert!(bob.finish().ok().lines() == expected);
    zone.kill_broker();
    zone.start_broker();
    assert!(zone.history("bob") == expected);
}

#[test]
fn a_large_file_resumes_across_a_kill_and_a_rotation() {
    let mut zone = Zone::with_topic("", "");
    let file = noise(24 << 20);
    let mut alice = zone.spawn("alice", "pub t --file - --timeout 2m");
    // More than a publisher holds unacknowledged, so that some of it is stored by now.
    alice.feed(&file[..10 << 20]);
    zone.kill_broker();
    zone.start_broker();
    assert_eq!(zone.run("bob", "sub t --no-follow").exits(0, "incomplete").stdout, b"");
    alice.feed(&file[10 << 20..20 << 20]);
    zone.hq("topic rotate t");
    alice.feed(&file[20 << 20..]);
    alice.finish().ok();
    assert!(zone.run("bob", "get t 1").ok().stdout == file);
    assert_eq!(zone.info()["messages"], 1);
}

#[test]
fn clients_wait_for_an_absent_broker_only_as_long_as_told() {
    let mut zone = Zone::with_topic("", "");
    zone.kill_broker();
    zone.run("alice", "pub t lost --timeout 300ms").exits(1, &zone.address);
    zone.run("bob", "sub t --no-follow --timeout 300ms").exits(1, &zone.address);
    let (alice, bob) = (
        zone.spawn("alice", "pub t kept --timeout 2m"),
        zone.spawn("bob", "sub t --from start --count 1 --timeout 1ms"),
    );
    thread::sleep(Duration::from_millis(300));
    zone.start_broker();
    alice.finish().ok();
    assert_eq!(bob.finish().ok().lines(), ["kept"]);
}

#[test]
fn changes_made_while_the_broker_is_away_take_force_at_sync() {
    let mut zone = Zone::with_topic("", "carol dave");
    zone.run("alice", "pub t hello").ok();
    zone.kill_broker();
    zone.run("hq", "grant t carol --subscribe").exits(1, "not yet in force");
    zone.start_broker();
    zone.run("carol", "sub t --no-follow").denied();
    zone.hq("sync");
    assert_eq!(zone.history("carol"), ["hello"]);

    zone.kill_broker();
    zone.run("hq", "grant t dave --subscribe").exits(1, "saved");
    zone.run("hq", "revoke t bob").exits(1, "saved");
    zone.hq("sync --out changes.bin");
    zone.start_broker();
    let mut damaged = zone.read("changes.bin");
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    zone.write("damaged.bin", damaged);
    zone.run("srv", "sync --in damaged.bin").exits(4, "");
    zone.run("srv", "sync --in changes.bin").ok();
    assert_eq!(zone.history("dave"), ["hello"]);
    zone.run("bob", "sub t --no-follow").denied();
}

#[test]
fn a_restored_broker_catches_up_before_it_serves_a_revoked_reader() {
    let mut zone = Zone::with_topic("", "carol");
    zone.hq("grant t carol --subscribe");
    zone.run("alice", "pub t hello").ok();
    zone.kill_broker();
    zone.copy("srv", "backup");
    zone.start_broker();
    zone.hq("revoke t bob");
    assert_eq!(zone.history("carol"), ["hello"]);
    zone.kill_broker();
    zone.copy("backup", "srv");
    zone.start_broker();

    assert_eq!(zone.run("carol", "sub t --no-follow --timeout 1s").exits(4, "sync").stdout, b"");
    zone.hq("sync");
    assert_eq!(zone.history("carol"), ["hello"]);
    zone.run("bob", "sub t --no-follow").denied();
}

#[test]
fn a_restored_authority_catches_up_before_it_signs() {
    let zone = Zone::with_topic("", "carol");
    zone.copy("hq", "backup");
    zone.hq("revoke t bob");
    zone.copy("backup", "hq");
    zone.hq("topic rotate t");
    zone.hq("grant t carol --subscribe --history none");
    zone.run("alice", "pub t hello").ok();
    assert_eq!(zone.history("carol"), ["hello"]);
    zone.run("bob", "sub t --no-follow").denied();
}

#[test]
fn one_home_serves_one_broker() {
    let zone = Zone::new("");
    zone.run("srv", "broker --listen 127.0.0.1:0").exits(1, "already running");
}

#[test]
fn a_broker_that_lost_a_named_run_gets_no_empty_stand_in() {
    let mut zone = Zone::with_topic("", "");
    zone.kill_broker();
    zone.copy("srv", "backup");
    zone.start_broker();
    zone.write("scan", "a scan");
    zone.run("alice", "pub t --file scan --id k").ok();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        use veilbus_client::{Client, ErrorKind, Labels, PublishOptions};
        let client = Client::open(zone.path("alice")).unwrap();
        let publisher = client.publisher("t", PublishOptions::new().id("k")).await.unwrap();
        zone.kill_broker();
        zone.copy("backup", "srv");
        zone.start_broker();
        let receipt = publisher.send_stream(&b"a scan"[..], &Labels::new()).await.unwrap();
        assert_eq!(receipt.stored().await.unwrap_err().kind(), ErrorKind::Tampered);
    });
    assert!(zone.history("bob").is_empty());
}

#[test]
fn a_durable_reader_notices_a_restored_log_even_after_it_has_grown_back() {
    let mut zone = Zone::with_topic("", "");
    zone.kill_broker();
    zone.copy("srv", "backup");
    zone.start_broker();
    zone.run("alice", "pub t lost").ok();
    zone.run("bob", "sub t --no-follow --durable d").ok();
    zone.kill_broker();
    zone.copy("backup", "srv");
    zone.start_broker();
    for message in ["first", "second"] {
        zone.run("bob", "sub t --no-follow --durable d").exits(4, "rolled back");
        zone.run("alice", &format!("pub t {message}")).ok();
    }
    assert_eq!(zone.run("bob", "sub t --no-follow --durable afresh").ok().lines(), ["first", "second"]);
}
