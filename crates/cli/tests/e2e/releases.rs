//! What earlier releases stored must open in this one.
//!
//! `tests/data/format-1` holds a throwaway zone, with its secret keys, as format version 1 wrote it.
//! Never write it again: a new format adds a folder beside it.

use crate::harness::Zone;

#[test]
fn a_zone_of_format_1_opens_whole_and_carries_on() {
    let zone = Zone::empty();
    zone.copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1"), "old");
    let mut broker = zone.spawn("old/srv", &format!("broker --listen {}", zone.address));
    broker.await_stderr("listening on");
    let run = |home: &str, words: &str| {
        zone.run(&format!("old/{home}"), &format!("{words} --broker {}", zone.address)).ok()
    };

    zone.run("old/srv", "whoami").ok();
    let first = &run("bob", "sub t --no-follow --format json").json_lines()[0];
    assert_eq!(
        [&first["publisher"], &first["subject"], &first["headers"]["unit"]],
        ["alice", "icu/bed-3", "bpm"]
    );
    assert!(run("bob", "get meter 1").stdout == [b'x'; (512 << 10) + 1]);
    assert_eq!(zone.run("old/bob", "open old/day.sealed --offline").ok().lines(), ["recorded"]);
    run("srv", "sync --in old/changes.sync");
    run("alice", "pub --sealed --file old/day.sealed");
    run("alice", "pub t repeated --id first");
    run("alice", "pub t third");
    assert_eq!(run("bob", "sub t --no-follow --durable d").lines(), ["second", "third"]);

    zone.run("old/carol", "join old/hq/zone.pub --name carol").ok();
    run("hq", "member add old/bob/card.pub old/carol/card.pub");
    run("hq", "grant t carol --subscribe");
    assert_eq!(run("carol", "sub t --no-follow").lines(), ["first", "second", "third"]);
    assert_eq!(run("bob", "sub meter --no-follow --from 2").lines(), ["recorded"]);
}

#[test]
fn a_zone_of_format_1_can_be_linked_and_relayed() {
    let mut zone = Zone::empty();
    for home in ["hq", "srv", "alice", "bob"] {
        zone.copy(&format!("{}/tests/data/format-1/{home}", env!("CARGO_MANIFEST_DIR")), home);
    }
    let address = zone.address.clone();
    zone.serve("srv", &format!("broker --listen {address}"));
    let old =
        zone.run("hq", "authority brokers list --json").json()[0]["address"].as_str().unwrap().to_owned();
    zone.hq(&format!("authority brokers add {address} --broker {address}"));
    zone.hq(&format!("authority brokers remove {old} --broker {address}"));
    let relay = zone.add_relay("hq", "relay", "");
    assert_eq!(zone.run("bob", &format!("sub t --no-follow {relay}")).ok().lines(), ["first", "second"]);

    zone.hq("topic delete t");
    zone.hq("topic create t --hops 2");
    zone.hq("grant t alice --publish");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    zone.run("alice", &format!("pub t linked --broker {address}")).ok();
    zone.await_history("bea", &["linked"]);
}

#[test]
fn a_store_of_a_newer_format_is_refused_and_left_alone() {
    let mut zone = Zone::new("");
    zone.kill_broker();
    zone.store().pragma_update(None, "user_version", 99).unwrap();
    zone.run("srv", "broker").exits(1, "format version 99").says("upgrade");
    assert_eq!(zone.store().pragma_query_value(None, "user_version", |row| row.get(0)), Ok(99));
}
