//! A broker, a relay or a linked zone whose disk is really full.

use std::time::Duration;

use veilbus_client::{Client, ErrorKind, Labels, PublishOptions, Reason};
use veilbus_testkit::{Zone, eventually, free_address, http_get, noise};

use crate::small_disk::{SmallDisk, with_mounts};

const MB: u64 = 1_000_000;
const FULL: &str = "the broker's disk is full";

/// A zone in which one broker has a small disk and serves its health.
struct Cramped {
    disk: SmallDisk,
    zone: Zone,
    monitor: String,
}

/// What has filled the disk.
#[derive(Clone, Copy)]
enum Filler {
    Messages,
    /// Another file has taken the last byte.
    OtherFile,
}

impl Cramped {
    /// Stops the broker in `home`, and starts it with `words` on a disk of that size.
    fn new(mut zone: Zone, home: &str, words: &str, megabytes: u64) -> Self {
        zone.kill(home);
        let disk = SmallDisk::under(&zone, home, megabytes);
        let monitor = free_address();
        zone.serve(home, &format!("{words} --metrics {monitor}"));
        Self { disk, zone, monitor }
    }

    /// Alice publishes on `t` and on the other topics, and bob and carol read them all.
    fn with_topics(others: &[&str], megabytes: u64) -> Self {
        let zone = Zone::with_topic("", "carol");
        zone.hq("grant t carol --subscribe");
        for topic in others {
            zone.hq(&format!("topic create {topic}"));
            zone.hq(&format!("grant {topic} alice --publish"));
            zone.hq(&format!("grant {topic} bob carol --subscribe"));
        }
        Self::new(zone, "srv", "broker", megabytes)
    }

    fn health(&self) -> u16 {
        http_get(&self.monitor, "/health").0
    }

    fn metric(&self, name: &str) -> u64 {
        let metrics = http_get(&self.monitor, "/metrics").1;
        let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("veilbus_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
    }

    #[track_caller]
    fn assert_full(&self) {
        let (status, text) = http_get(&self.monitor, "/health");
        assert!(status == 503 && text.contains(FULL), "{status}: {text}");
        assert_eq!(self.metric("up"), 0);
        assert!(self.metric("disk_free_bytes") < self.metric("disk_reserve_bytes"));
    }
}

/// Lines of 16 KB, to that size in all.
fn bulk(bytes: u64) -> String {
    ("x".repeat(15_999) + "\n").repeat((bytes / 16_000) as usize)
}

#[test]
fn a_topic_of_more_than_half_the_disk_is_deleted_and_holds_up_no_revocation() {
    with_mounts(|| {
        let cramped = Cramped::with_topics(&["big", "third"], 200);
        let zone = &cramped.zone;
        zone.pipe("alice", "pub big --lines", bulk(60 * MB)).ok();
        zone.pipe("alice", "pub big --file -", vec![7; 60 * MB as usize]).ok();
        assert!(cramped.disk.free_bytes() < 80 * MB);

        zone.hq("topic delete big --yes");
        zone.hq("revoke t carol");
        zone.hq("topic rotate third");
        for topic in ["t", "third"] {
            zone.run("alice", &format!("pub {topic} new")).ok();
            assert_eq!(zone.run("bob", &format!("sub {topic} --no-follow")).ok().lines(), ["new"]);
        }
        zone.run("carol", "sub t --no-follow").denied();
        eventually(|| cramped.disk.free_bytes() > 175 * MB);
        assert_eq!(cramped.health(), 200);
    });
}

/// Fills the disk, and does all that must work there.
fn assert_usable_when_full(filler: Filler, restarts: bool) {
    let mut cramped = Cramped::with_topics(&["logs", "big"], 80);
    cramped.zone.publish_singly("alice", &["one", "two", "three"]);
    cramped.zone.pipe("alice", "pub logs --lines", bulk(2 * MB)).ok();
    cramped.zone.pipe("alice", "pub big --lines", bulk(25 * MB)).ok();
    match filler {
        Filler::Messages => {
            // The first refusals may be of batches that still fit, once the others' room has been given back.
            eventually(|| {
                cramped.zone.pipe("alice", "pub big --lines --timeout 2s", bulk(50 * MB)).exits(1, FULL);
                cramped.health() == 503
            });
        }
        Filler::OtherFile => cramped.disk.fill(),
    }
    if restarts {
        cramped.zone.kill("srv");
        if let Filler::OtherFile = filler {
            cramped.disk.fill();
        }
        cramped.zone.resume("srv");
    }
    let zone = &cramped.zone;
    cramped.assert_full();
    zone.run("alice", "pub t refused --timeout 0s").exits(1, FULL);
    assert!(cramped.metric("disk_full_refusals_total") > 0);
    let mut waiting = zone.spawn("alice", "pub t four --timeout 1h");
    waiting.await_stderr(&format!("warning: {FULL}"));

    assert_eq!(zone.history("carol"), ["one", "two", "three"]);
    for reader in ["--durable d", "--group g"] {
        assert_eq!(zone.run("bob", &format!("sub t {reader} --count 2")).ok().lines(), ["one", "two"]);
        assert_eq!(zone.run("bob", &format!("sub t {reader} --count 1")).ok().lines(), ["three"]);
    }
    zone.hq("revoke t carol");
    zone.run("carol", "sub t --no-follow").denied();
    assert_eq!(zone.history("bob"), ["one", "two", "three"]);

    zone.hq("topic set logs --retain 1MB");
    eventually(|| zone.hq("topic info logs --json").json()["first_seq"] != 1);
    zone.hq("topic delete big --yes");
    eventually(|| cramped.disk.free_bytes() > 12 * MB);
    waiting.finish().ok();
    assert_eq!(cramped.health(), 200);
    assert_eq!(zone.history("bob"), ["one", "two", "three", "four"]);
    cramped.zone.server("srv").await_stderr_containing("has room again");
    cramped.zone.kill("srv").says(FULL);
}

#[test]
fn a_disk_that_messages_have_filled_stops_only_messages() {
    with_mounts(|| assert_usable_when_full(Filler::Messages, false));
}

#[test]
fn a_disk_that_messages_have_filled_stops_only_messages_after_a_restart() {
    with_mounts(|| assert_usable_when_full(Filler::Messages, true));
}

#[test]
fn a_disk_that_another_file_has_filled_stops_only_messages() {
    with_mounts(|| assert_usable_when_full(Filler::OtherFile, false));
}

#[test]
fn a_disk_that_another_file_has_filled_stops_only_messages_after_a_restart() {
    with_mounts(|| assert_usable_when_full(Filler::OtherFile, true));
}

#[test]
fn shorter_retention_alone_frees_a_full_disk_and_the_same_publisher_goes_on() {
    with_mounts(|| {
        let mut cramped = Cramped::with_topics(&["big"], 60);
        cramped.zone.pipe("alice", "pub big --lines", bulk(30 * MB)).ok();
        cramped.disk.fill();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client =
                Client::open(cramped.zone.path("alice")).unwrap().with_timeout(Duration::from_secs(3));
            let publisher = client.publisher("t", PublishOptions::new()).await.unwrap();
            let refusal = publisher.publish(b"refused", &Labels::new()).await.unwrap_err();
            assert_eq!((refusal.kind(), refusal.reason()), (ErrorKind::Unavailable, Some(Reason::DiskFull)));

            cramped.zone.hq("topic set big --retain 1MB");
            eventually(|| cramped.disk.free_bytes() > 15 * MB);
            assert_eq!(publisher.publish(b"stored", &Labels::new()).await, Ok(Some(1)));
        });
        cramped.zone.server("srv").await_stderr_containing("has room again");
        let log = cramped.zone.kill("srv").stderr;
        assert_eq!(log.matches(FULL).count(), 1, "{log}");
    });
}

#[test]
fn an_abandoned_upload_that_has_filled_the_disk_goes_though_its_topic_has_no_limit() {
    with_mounts(|| {
        let mut cramped = Cramped::with_topics(&[], 50);
        cramped.zone.run("alice", "pub t kept").ok();
        cramped.zone.pipe("alice", "pub t --file - --timeout 1s", vec![7; 60 * MB as usize]).exits(1, FULL);
        eventually(|| cramped.disk.free_bytes() > 25 * MB);
        cramped.zone.run("alice", "pub t later").ok();
        assert_eq!(cramped.zone.history("bob"), ["kept", "later"]);
        cramped.zone.kill("srv").says("dropped an abandoned upload").says("to t: the disk is full");
    });
}

/// Fills the disk of the replica in `home`, which `reader` reaches with `option`.
fn assert_replica_catches_up(mut cramped: Cramped, home: &str, reader: &str, option: &str) {
    let read = |zone: &Zone| zone.run(reader, &format!("sub t --no-follow {option}"));
    cramped.zone.run("alice", "pub t before").ok();
    eventually(|| read(&cramped.zone).lines() == ["before"]);
    cramped.disk.fill();
    let file = noise(2 * MB as usize);
    cramped.zone.run("alice", "pub t during").ok();
    cramped.zone.pipe("alice", "pub t --file -", &file).ok();
    cramped.zone.server(home).await_stderr_containing("the copy of t has stopped");
    cramped.assert_full();
    assert_eq!(read(&cramped.zone).says(FULL).lines(), ["before"]);

    cramped.disk.empty();
    let zone = &cramped.zone;
    eventually(|| zone.run(reader, &format!("get t 3 {option}")).stdout == file);
    assert_eq!(zone.run(reader, &format!("get t 2 {option}")).ok().lines(), ["during"]);
    assert_eq!(cramped.health(), 200);
    let log = cramped.zone.kill(home).stderr;
    assert_eq!(log.matches("the copy of t has stopped").count(), 1, "{log}");
}

/// The zone with a relay on a small disk, and the option with which a member reaches that.
fn with_cramped_relay() -> (Cramped, String) {
    let mut zone = Zone::with_topic("", "carol");
    zone.hq("grant t carol --subscribe");
    let option = zone.add_relay("hq", "relay", "");
    let words = option.replace("--broker", "broker --listen");
    (Cramped::new(zone, "relay", &words, 50), option)
}

#[test]
fn a_relay_with_a_full_disk_says_so_and_catches_up() {
    with_mounts(|| {
        let (cramped, option) = with_cramped_relay();
        assert_replica_catches_up(cramped, "relay", "bob", &option);
    });
}

#[test]
fn a_relay_with_a_full_disk_takes_a_revocation() {
    with_mounts(|| {
        let (cramped, option) = with_cramped_relay();
        let zone = &cramped.zone;
        let read = |reader| zone.run(reader, &format!("sub t --no-follow {option}"));
        zone.run("alice", "pub t before").ok();
        eventually(|| read("carol").lines() == ["before"]);
        cramped.disk.fill();
        zone.run("alice", "pub t during").ok();
        zone.hq("revoke t carol");
        read("carol").denied();
        assert_eq!(read("bob").lines(), ["before"]);
    });
}

#[test]
fn a_linked_zone_with_a_full_disk_says_so_and_catches_up() {
    with_mounts(|| {
        let mut zone = Zone::with_topic("--hops 2", "");
        zone.add_zone("b", "bea");
        zone.link("hq", "b", "bea");
        assert_replica_catches_up(Cramped::new(zone, "b-srv", "broker", 50), "b-srv", "bea", "");
    });
}
