//! Topics with `--compress`.

use veilbus_testkit::{Zone, noise};

const ATTRIBUTES: &str = "--attr dept=surgery --attr level=1 --attr urgent";

/// Lines of 1,000 bytes that compress well.
fn lines(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:.<1000}")).collect()
}

fn input(lines: &[String]) -> String {
    lines.join("\n") + "\n"
}

/// Three chunks and a piece, of which only the second does not shrink.
fn file() -> Vec<u8> {
    [vec![b'a'; 512 << 10], noise(512 << 10), vec![b'b'; 600 << 10]].concat()
}

fn log_bytes(zone: &Zone) -> u64 {
    zone.info()["bytes"].as_u64().unwrap()
}

#[test]
fn every_lock_with_payloads_stores_less_and_gives_the_same_back() {
    let zones = [
        (Zone::with_topic("--compress zstd", ""), ""),
        (Zone::with_topic("--compress zstd --lock compact", ""), ""),
        (Zone::with_attributes("--compress zstd", &[("bob", "urgent")]), ATTRIBUTES),
    ];
    let lines = lines(5000);
    let file = file();
    for (zone, attributes) in zones {
        zone.write("scan", &file);
        // Each run has an id, so its repeat stores nothing.
        for _ in 0..2 {
            zone.pipe("alice", &format!("pub t --lines --id lines {attributes}"), input(&lines)).ok();
            zone.run("alice", &format!("pub t --file scan --id scan {attributes}")).ok();
        }
        assert_eq!(zone.info()["messages"], 5001);
        assert!(log_bytes(&zone) < 3 << 20);
        assert!(zone.run("bob", "sub t --from start --count 5000").ok().lines() == lines);
        assert_eq!(zone.run("bob", "get t 2500").ok().lines(), [lines[2499].as_str()]);
        assert!(zone.run("bob", "get t 5001").ok().stdout == file);
    }
}

#[test]
fn a_running_publisher_follows_each_change_and_readers_take_the_mix() {
    let zone = Zone::with_topic("", "");
    let mut bob = zone.follow("bob", "sub t");
    let mut alice = zone.spawn("alice", "pub t --lines");
    let line = "a".repeat(400_000);
    for (number, choice) in (1..).zip(["none", "zstd", "none"]) {
        zone.hq(&format!("topic set t --compress {choice}"));
        let before = log_bytes(&zone);
        alice.feed(format!("{line}\n"));
        bob.await_lines(number);
        assert_eq!(log_bytes(&zone) - before < 400_000, choice == "zstd");
        let info = zone.info();
        assert_eq!(info["compress"], choice);
        assert_eq!(info["epoch"], number, "only a change starts an epoch");
    }
    alice.finish().ok();
    assert!(zone.history("bob") == [line.as_str(); 3]);
    let audit = zone.hq("audit --topic t").lines();
    let changes = audit.iter().filter(|line| line.contains("compress"));
    assert_eq!(Vec::from_iter(changes.filter_map(|line| line.split_whitespace().last())), ["zstd", "none"]);
}

#[test]
fn groups_filters_and_durable_readers_get_all_of_a_log_that_expands_a_great_deal() {
    let zone = Zone::with_topic("--compress zstd", "");
    let lines = lines(10_000);
    zone.pipe("alice", "pub t --lines --subject bulk", input(&lines)).ok();
    zone.run("alice", "pub t last --subject rare").ok();
    assert_eq!(zone.run("bob", "sub t --no-follow --filter rare").ok().lines(), ["last"]);
    for reader in ["--group g", "--durable d"] {
        let mut read = zone.run("bob", &format!("sub t --no-follow --count 4321 {reader}")).ok().lines();
        read.extend(zone.run("bob", &format!("sub t --no-follow {reader}")).ok().lines());
        assert_eq!(read.pop().unwrap(), "last");
        assert!(read == lines, "{reader}");
    }
}

#[test]
fn links_and_relays_carry_it_and_only_the_publishers_zone_sets_it() {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    let relay = zone.add_relay("b", "b-relay", "");
    zone.hq("topic set t --compress zstd");
    let line = "a".repeat(1000);
    let file = file();
    zone.write("scan", &file);
    zone.run("alice", &format!("pub t {line}")).ok();
    zone.run("alice", "pub t --file scan").ok();
    let read = zone.run("bea", &format!("sub t --from start --count 2 --format raw {relay}")).ok();
    assert!(read.stdout == [line.as_bytes(), &file].concat());
    assert_eq!(zone.run("bea", "topic info t --json").ok().json()["compress"], "zstd");
    zone.run("b", "topic set t --compress none").exits(2, "comes over a link");
}

#[test]
fn a_sealed_stream_is_compressed_and_is_opened_or_uploaded() {
    let zone = Zone::with_topic("--lock compact --compress zstd", "");
    let file = file();
    zone.write("scan", &file);
    let line = "a".repeat(100_000);
    let stream = [
        zone.pipe("alice", "seal t", &line).ok().stdout,
        zone.run("alice", "seal t --file scan").ok().stdout,
    ]
    .concat();
    assert!(stream.len() < 520 << 10);
    let whole = [line.as_bytes(), &file].concat();
    assert!(zone.pipe("bob", "open --format raw", &stream).ok().stdout == whole);
    zone.hq("topic set t --compress none");
    zone.pipe("alice", "pub t --sealed --allow-old-epoch", &stream).ok();
    assert!(zone.run("bob", "sub t --no-follow --format raw").ok().stdout == whole);
}

#[test]
fn an_aggregate_topic_refuses_it() {
    let zone = Zone::new("");
    let create = "topic create t --lock aggregate --fields kw";
    zone.run("hq", &format!("{create} --compress zstd")).exits(2, "cannot be compressed");
    zone.hq(create);
    zone.run("hq", "topic set t --compress zstd --retain 1d").exits(2, "cannot be compressed");
    assert!(zone.info()["retain_s"].is_null(), "a refused command changes nothing");
}
