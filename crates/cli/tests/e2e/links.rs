//! Topics that cross zones.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use veilbus_testkit::{Zone, contains, eventually, files_under, noise};

use crate::homes::secrets;

#[test]
fn figure_1_survives_a_restart_of_each_broker_during_publishing() {
    let mut zone = Zone::chain("");
    let relay = zone.add_relay("b", "b-relay", "");
    let words = "sub t --from start --format json";
    let mut readers = [zone.follow("bea", &format!("{words} {relay}")), zone.follow("cat", words)];
    let mut alice = zone.spawn("alice", "pub t --lines");
    let stop = AtomicBool::new(false);
    let sent = thread::scope(|scope| {
        let feeder = scope.spawn(|| {
            let numbers = (1..).take_while(|_| !stop.load(Ordering::Relaxed));
            let feed = |number: u64| {
                alice.feed(format!("reading {number}\n"));
                thread::sleep(Duration::from_millis(2));
                number
            };
            numbers.map(feed).fold(0, u64::max)
        });
        for (round, broker) in ["srv", "b-srv", "b-relay", "c-srv"].into_iter().enumerate() {
            readers.iter_mut().for_each(|reader| reader.await_lines(100 * round + 10));
            zone.kill(broker);
            thread::sleep(Duration::from_millis(200));
            zone.resume(broker);
            zone.hq("topic rotate t");
        }
        stop.store(true, Ordering::Relaxed);
        feeder.join().unwrap()
    });
    alice.finish().ok();
    let origin = zone.run("bob", "sub t --no-follow --format json").ok().json_lines();
    assert_eq!(zone.history("bob"), (1..=sent).map(|number| format!("reading {number}")).collect::<Vec<_>>());
    assert_eq!([&origin[0]["publisher"], &origin[0]["zone"]], ["alice", "hq"]);
    for mut reader in readers {
        reader.await_lines(sent as usize);
        let ended = reader.kill();
        assert!(ended.json_lines() == origin && !ended.stderr.contains("error: "), "{}", ended.stderr);
    }

    let original = zone.stored_batch(1);
    let capsule = zone.stored_key(original.key).capsule;
    let mut capsules = vec![capsule];
    for broker in ["b-srv", "b-relay", "c-srv"] {
        zone.suspect = broker;
        assert!(zone.stored_batch(1).body == original.body);
        capsules.push(zone.stored_key(zone.stored_batch(1).key).capsule);
        assert!(
            files_under(&zone.path(broker))
                .iter()
                .all(|file| !contains(&std::fs::read(file).unwrap(), b"reading 1"))
        );
    }
    assert!(capsules[0] != capsules[1] && capsules[1] == capsules[2] && capsules[2] != capsules[3]);
}

#[test]
fn a_chain_of_13_hops_delivers() {
    let mut zone = Zone::with_topic("--hops 13", "");
    zone.run("alice", "pub t first").ok();
    let mut upstream = "hq".to_owned();
    for hop in 1..=12 {
        let name = format!("z{hop}");
        let reader = if hop == 12 { "last" } else { "" };
        zone.add_zone(&name, reader);
        zone.link(&upstream, &name, reader);
        upstream = name;
    }
    let mut last = zone.follow("last", "sub t --from start --count 2 --format json");
    last.await_lines(1);
    zone.hq("topic rotate t");
    zone.run("alice", "pub t second").ok();
    let read = last.finish().ok().json_lines();
    assert_eq!(read, zone.run("bob", "sub t --no-follow --format json").json_lines());
    assert_eq!([&read[1]["publisher"], &read[1]["zone"]], ["alice", "hq"]);
    zone.add_zone("z13", "");
    zone.offer("z12", "z13", "").exits(2, "no hop left");
}

#[test]
fn no_secret_of_either_zone_is_in_the_files_or_at_the_other_zone() {
    let zone = Zone::chain("");
    for (owner, others) in [("b", ["hq", "srv", "c", "c-srv"]), ("c", ["b", "b-srv", "hq", "c-srv"])] {
        let files = others.iter().flat_map(|home| files_under(&zone.path(home)));
        for file in files.chain(["offer.bin", "link.bin"].map(|name| zone.path(name))) {
            let bytes = std::fs::read(&file).unwrap();
            let secrets = secrets(&zone, owner);
            assert!(secrets.len() == 1 && !contains(&bytes, &secrets[0]), "{file:?}");
        }
    }
}

#[test]
fn a_link_that_was_down_catches_up_across_epochs_publishers_and_large_messages() {
    let mut zone = Zone::chain("--per-publisher-keys");
    zone.run("alice", "pub t one").ok();
    assert_eq!(zone.run("cat", "sub t --durable d --count 1").ok().lines(), ["one"]);
    zone.kill("b-srv");
    let file = noise(3 << 20);
    zone.write("scan", &file);
    zone.write("day.sealed", zone.pipe("alice", "seal t", "late").ok().stdout);
    zone.hq("grant t bob --publish");
    zone.run("bob", "pub t two").ok();
    zone.hq("revoke t bob");
    zone.run("alice", "pub t --file scan").ok();
    zone.run("alice", "pub --sealed --file day.sealed --allow-old-epoch").ok();
    eventually(|| zone.uplink("c")["state"] == "stopped");
    zone.run("cat", "sub t --no-follow").exits(0, "copy of t has stopped");

    zone.resume("b-srv");
    let read = zone.run("cat", "sub t --durable d --count 3 --format json").ok().json_lines();
    let column = |name: &str| read.iter().map(|message| message[name].clone()).collect::<Value>();
    assert_eq!([column("seq"), column("publisher")], [json!([2, 3, 4]), json!(["bob", "alice", "alice"])]);
    assert_eq!(read[2]["late"], true);
    assert!(zone.run("cat", "get t 3").ok().stdout == file);
    assert_eq!(zone.uplink("c")["state"], "active");
}

#[test]
fn a_downstream_revocation_holds_at_once_and_is_pending_until_every_zone_upstream_has_re_keyed() {
    let mut zone = Zone::chain("");
    zone.run("dan", "join c/zone.pub --name dan").ok();
    zone.run("c", "member add dan/card.pub").ok();
    zone.run("c", "grant t dan --subscribe").ok();
    let dan = zone.follow("dan", "sub t");
    zone.run("c", "revoke t dan").exits(0, "pending upstream");
    dan.finish().denied();
    zone.run("alice", "pub t meanwhile").ok();
    zone.await_history("cat", &["meanwhile"]);
    zone.run("dan", "sub t --no-follow").denied();
    assert_eq!(zone.run("c", "topic info t --json").json()["pending_upstream"], true);

    eventually(|| zone.run("b", "sync").ok().stderr.contains("re-keyed the link of t to the zone c"));
    eventually(|| zone.uplink("c")["detail"].as_str().unwrap().contains("authority of hq"));
    assert_eq!(zone.uplink("c")["state"], "pending upstream");
    zone.serve("hq", "authority serve");
    eventually(|| zone.uplink("c")["state"] == "active");
    zone.run("alice", "pub t afterwards").ok();
    zone.await_history("cat", &["meanwhile", "afterwards"]);
    // No key of the epoch that dan had is used any more, in any zone.
    for broker in ["srv", "b-srv", "c-srv"] {
        zone.suspect = broker;
        assert_eq!([1, 2].map(|seq| zone.stored_batch(seq).epoch), [1, 2]);
    }
}

#[test]
fn a_new_offer_re_keys_a_link_by_hand_and_an_old_one_cannot_undo_it() {
    let zone = Zone::chain("");
    zone.run("b", "link offer t --from hq/zone.pub --out old.bin").ok();
    zone.run("alice", "pub t before").ok();
    zone.await_history("bea", &["before"]);
    zone.run("b", "revoke t ben").ok();
    zone.run("b", "grant t ben --subscribe --history none").exits(0, "pending upstream");
    let mut ben = zone.follow("ben", "sub t --from start");
    zone.run("alice", "pub t meanwhile").ok();
    zone.link("hq", "b", "");
    eventually(|| zone.uplink("b")["state"] == "active");
    zone.run("hq", "link accept old.bin --out link.bin").exits(2, "older");
    zone.run("alice", "pub t after").ok();
    ben.await_lines(1);
    assert_eq!(ben.kill().lines(), ["after"]);
    zone.await_history("ben", &["after"]);
    zone.await_history("cat", &["before", "meanwhile", "after"]);
}

#[test]
fn an_offer_from_an_older_zone_file_gets_its_key_afterwards() {
    let mut zone = Zone::new("alice");
    zone.add_zone("b", "bea");
    zone.run("b", "link offer t --from hq/zone.pub --out offer.bin").ok();
    zone.hq("topic create t --hops 2");
    zone.hq("grant t alice --publish");
    zone.run("alice", "pub t first").ok();
    zone.hq("link accept offer.bin --out link.bin").says("older zone.pub");
    assert_eq!(zone.uplink("hq")["state"], "awaiting key");
    zone.run("b", "link import link.bin").exits(0, "pending upstream");
    zone.run("b", "grant t bea --subscribe").ok();
    eventually(|| zone.uplink("hq")["state"] == "re-key due");
    eventually(|| zone.uplink("b")["detail"] == "the authority of hq has yet to re-key");
    // The wait for the first key does not hide an outage.
    zone.kill_broker();
    eventually(|| zone.uplink("b")["state"] == "stopped");
    zone.start_broker();
    eventually(|| zone.hq("sync").stderr.contains("re-keyed"));
    zone.await_history("bea", &["first"]);
}

#[test]
fn removing_a_link_cuts_off_its_subtree_and_no_other_branch() {
    let mut zone = Zone::chain("");
    zone.add_zone("d", "dot");
    zone.link("hq", "d", "dot");
    let mut readers = ["bea", "cat"].map(|reader| zone.follow(reader, "sub t"));
    let mut alice = zone.spawn("alice", "pub t --lines");
    alice.feed("before\n");
    readers.iter_mut().for_each(|reader| reader.await_lines(1));
    zone.run("hq", "link remove t").exits(2, "links with");
    zone.hq("link remove t b");
    alice.feed("after\n");
    for reader in readers {
        assert_eq!(reader.finish().exits(3, "hq has removed the link").lines(), ["before"]);
    }
    zone.await_history("dot", &["before", "after"]);
    assert_eq!(zone.history("cat"), ["before"]);
    assert_eq!([&zone.uplink("c")["state"], &zone.uplink("hq")["zone"]], ["cut off", "d"]);
    assert_eq!(zone.run("b", "link list --json").ok().json()[1]["state"], "cut off");
    zone.run("b", "link import link.bin").exits(2, "another zone");

    zone.offer("hq", "b", "--history none").ok();
    zone.run("b", "link import link.bin").ok();
    alice.feed("again\n");
    alice.finish().ok();
    zone.await_history("cat", &["before", "again"]);
    zone.run("cat", "sub t --no-follow").exits(0, "does not cover message 2");

    let cat = zone.follow("cat", "sub t");
    zone.run("b", "link remove t hq").exits(0, "no longer comes");
    cat.finish().exits(3, "b has removed its link");
    zone.run("alice", "pub t last").ok();
    assert_eq!(zone.history("bea"), ["before", "again"]);
    zone.run("b", "link import link.bin").ok();
    zone.await_history("cat", &["before", "again", "last"]);
}

#[test]
fn a_link_without_history_starts_at_the_next_message() {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    let mut alice = zone.spawn("alice", "pub t --lines");
    let mut bob = zone.follow("bob", "sub t");
    alice.feed("old\n");
    bob.await_lines(1);
    zone.offer("hq", "b", "--history none").ok();
    zone.run("b", "link import link.bin").ok();
    zone.run("b", "grant t bea --subscribe").ok();
    alice.feed("new\n");
    alice.finish().ok();
    zone.await_history("bea", &["new"]);
}

#[test]
fn a_topic_that_is_deleted_at_either_end_can_be_linked_anew() {
    let zone = Zone::chain("");
    zone.run("alice", "pub t first").ok();
    assert_eq!(zone.run("cat", "sub t --durable d --count 1").ok().lines(), ["first"]);
    zone.run("c", "topic delete t").ok();
    zone.link("b", "c", "cat");
    zone.await_history("cat", &["first"]);

    let cat = zone.follow("cat", "sub t");
    zone.hq("topic delete t");
    cat.finish().exits(3, "hq has deleted t");
    zone.hq("topic create t --hops 2");
    zone.hq("grant t alice --publish");
    zone.run("alice", "pub t second").ok();
    zone.offer("hq", "b", "").ok();
    zone.run("b", "link import link.bin").exits(2, "topic delete t");
    zone.run("c", "topic delete t").ok();
    zone.link("hq", "c", "cat");
    zone.await_history("cat", &["second"]);
    assert_eq!(zone.run("cat", "sub t --durable d --no-follow").ok().lines(), ["second"]);
}

#[test]
fn what_expired_upstream_while_the_link_was_down_is_reported_as_expired() {
    let mut zone = Zone::chain("--retain 1MiB");
    for home in ["b", "c"] {
        assert_eq!(zone.run(home, "topic info t --json").json()["retain_bytes"], 1 << 20);
        zone.run(home, "topic set t --retain unlimited").ok();
    }
    zone.run("alice", "pub t kept").ok();
    zone.await_history("cat", &["kept"]);
    zone.kill("b-srv");
    zone.run("alice", "pub t lost").ok();
    zone.hq("topic set t --retain 1s");
    eventually(|| zone.history("bob").is_empty());
    zone.hq("topic set t --retain unlimited");
    zone.run("alice", "pub t new").ok();
    zone.resume("b-srv");
    zone.await_history("cat", &["kept", "new"]);
    zone.run("cat", "sub t --no-follow").exits(0, "retention has removed message 2");
}

#[test]
fn a_downstream_zone_can_replace_its_broker_and_shut_the_old_one_out() {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    zone.run("alice", "pub t first").ok();
    zone.await_history("bea", &["first"]);
    zone.kill("b-srv");
    zone.run("b", "authority new-broker spare").ok();
    zone.serve("spare", "broker");
    zone.await_history("bea", &["first"]);
    zone.run("b", "authority brokers remove b-srv").exits(0, "pending upstream");
    eventually(|| zone.hq("sync").stderr.contains("re-keyed"));
    zone.serve("b-srv", "broker --listen 127.0.0.1:0");
    zone.server("b-srv").await_stderr("warning: the copy of t has stopped: the authority has shut out");
    zone.run("alice", "pub t second").ok();
    zone.await_history("bea", &["first", "second"]);
}
