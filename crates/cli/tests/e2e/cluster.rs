//! Several brokers on JetStream, and servers that die.

use std::{fs, thread, time::Duration};

use veilbus_testkit::{
    Zone, contains, eventually, files_under, free_address, http_get, nats, noise, numbered,
};

use crate::uploads::{begin_upload, unfinished_chunks};

const ALWAYS: [&str; 2] = ["sync_interval: always", ""];

/// The topic `t` in new NATS servers, with the brokers `srv` and `srv2`. Also returns the latter's address.
fn cluster(servers: usize, lines: [&str; 2], topic: &str) -> (Zone, String) {
    let mut zone = Zone::with_topic(topic, "carol");
    let second = free_address();
    zone.hq(&format!("authority brokers add {second}"));
    zone.hq("authority new-broker srv2");
    zone.hq("grant t carol --subscribe");
    for member in ["alice", "bob", "carol"] {
        zone.run(member, "sync").ok();
    }
    zone.kill_broker();
    zone.nats = Some(nats::start(servers, lines));
    zone.start_broker();
    zone.serve("srv2", &format!("{} --listen {second}", zone.broker()));
    (zone, second)
}

#[test]
fn killing_any_one_process_under_load_loses_and_repeats_nothing() {
    const ROUND: usize = 3000;
    let (mut zone, _) = cluster(3, ALWAYS, "");
    zone.hq("grant t carol --publish");
    let mut bob = zone.follow("bob", &format!("sub t --count {}", 10 * ROUND));
    let mut publishers =
        ["alice", "carol"].map(|name| (name, zone.spawn(name, "pub t --lines --timeout 2m")));
    let lines =
        |name: &str, numbers| Vec::from_iter(numbered(numbers).iter().map(|line| format!("{name} {line}")));
    for round in 0..5 {
        // The kill comes among the second third, and the last third passes without the victim.
        for third in 0..3 {
            for piece in 0..10 {
                let first = round * ROUND + third * 1000 + piece * 100;
                for (name, publisher) in &mut publishers {
                    publisher.feed(lines(name, first..first + 100).join("\n") + "\n");
                }
                thread::sleep(Duration::from_millis(2));
                match (third, piece, round) {
                    (1, 5, 0..3) => zone.nats().nodes[round].kill(),
                    (1, 5, _) => drop(zone.kill(["srv", "srv2"][round - 3])),
                    _ => {}
                }
            }
            bob.await_lines(2 * (round * ROUND + (third + 1) * 1000));
        }
        match round {
            0..3 => zone.nats().nodes[round].resume().unwrap(),
            _ => zone.resume(["srv", "srv2"][round - 3]),
        }
        for node in &zone.nats().nodes {
            eventually(|| http_get(&node.monitor, "/healthz").0 == 200);
        }
    }
    let live = bob.finish().ok().lines();
    for (name, publisher) in publishers {
        publisher.finish().ok();
        assert!(live.iter().filter(|line| line.starts_with(name)).eq(&lines(name, 0..5 * ROUND)));
    }
    assert!(zone.history("bob") == live);
    zone.kill("srv").says("synced to disk at 2 of the zone's 3 NATS replicas");
    assert!(zone.history("carol") == live);
}

#[test]
fn what_one_broker_has_acknowledged_holds_at_the_other() {
    let (mut zone, second) = cluster(1, ALWAYS, "");
    let there = format!("--broker {second}");
    let mut carol = zone.follow("carol", &format!("sub t {there}"));
    let mut alice = zone.spawn("alice", &format!("pub t --lines {there}"));
    alice.feed("before\n");
    carol.await_lines(1);
    zone.run("alice", &format!("pub t once --id x {there}")).ok();
    zone.run("alice", "pub t once --id x").ok();
    carol.await_lines(2);
    assert_eq!(zone.history("carol"), ["before", "once"]);
    assert_eq!(zone.info()["deliveries"], 2);

    // Frozen, the second broker cannot have heard of the revocation when it is next asked.
    zone.server("srv2").signal("STOP");
    zone.hq("revoke t carol");
    let late = zone.spawn("carol", &format!("sub t --no-follow {there}"));
    alice.feed("after\n");
    zone.server("srv2").signal("CONT");
    late.finish().denied();
    alice.finish().ok();
    assert_eq!(carol.finish().exits(3, "error: ").lines(), ["before", "once"]);
    assert_eq!(zone.history("bob"), ["before", "once", "after"]);

    assert_eq!(zone.run("bob", "sub t --group g --count 1").ok().lines(), ["before"]);
    assert_eq!(
        zone.run("bob", &format!("sub t --group g --no-follow {there}")).ok().lines(),
        ["once", "after"]
    );
}

#[test]
fn with_nats_away_nothing_is_acknowledged_or_served() {
    let (mut zone, _) = cluster(1, ALWAYS, "");
    let monitor = free_address();
    zone.kill_broker();
    zone.serve("srv", &format!("{} --metrics {monitor}", zone.broker()));
    let mut bob = zone.follow("bob", "sub t");
    let mut patient = zone.spawn("alice", "pub t --lines --timeout 2m");
    let mut hasty = zone.spawn("alice", "pub t --lines --timeout 8s");
    hasty.feed("before\n");
    bob.await_lines(1);
    zone.nats().nodes[0].kill();
    eventually(|| http_get(&monitor, "/health").0 == 503);
    patient.feed("waited\n");
    hasty.feed("refused\n");
    hasty.finish().exits(1, "no NATS server answers");
    assert_eq!(zone.run("carol", "sub t --no-follow --timeout 1s").exits(1, "NATS").stdout, b"");
    zone.run("hq", "revoke t carol").exits(1, "not yet in force");

    zone.nats().nodes[0].resume().unwrap();
    patient.finish().ok();
    // What was not acknowledged may have been on its way.
    let history = zone.history("bob");
    assert!(history.iter().filter(|line| *line != "refused").eq(["before", "waited"]), "{history:?}");
    bob.await_lines(history.len());
    assert_eq!(bob.kill().lines(), history);
    assert_eq!(http_get(&monitor, "/health").0, 200);
}

#[test]
fn clients_leave_a_broker_that_has_lost_nats_for_one_that_has_not() {
    let (mut zone, second) = cluster(1, ALWAYS, "");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let gate = free_address();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(&gate));
    let target = zone.nats().nodes[0].address.clone();
    runtime.spawn(async move {
        let (mut near, _) = listener.unwrap().accept().await.unwrap();
        tokio::io::copy_bidirectional(&mut near, &mut tokio::net::TcpStream::connect(target).await.unwrap())
            .await
    });
    zone.kill_broker();
    zone.serve("srv", &format!("broker --store nats://{gate}"));
    let bob = zone.follow("bob", "sub t --count 1");
    let carol = zone.follow("carol", "sub t");
    drop(runtime);
    zone.hq(&format!("revoke t carol --broker {second}"));
    zone.run("carol", &format!("sub t --no-follow --timeout 1s --broker {}", zone.address)).exits(1, "NATS");
    zone.run("alice", "pub t hello").ok();
    assert_eq!(bob.finish().ok().lines(), ["hello"]);
    carol.finish().denied();
    zone.hq("topic rotate t");
}

#[test]
fn records_and_keys_larger_than_a_nats_message_pass_and_a_repeated_entry_counts_once() {
    let (mut zone, second) = cluster(1, ["", "max_payload: 16KB"], "");
    let file = noise(1_200_000);
    zone.pipe("alice", "pub t --file -", &file).ok();
    zone.run("bob", "sub t --group g --no-follow").ok();
    zone.run("alice", "pub t unread").ok();
    nats::with_stream(zone.nats(), "journal", async |context, stream| {
        for seq in 1..=stream.cached_info().state.last_sequence {
            let entry = stream.get_raw_message(seq).await.unwrap();
            context.publish(entry.subject, entry.payload).await.unwrap().await.unwrap();
        }
    });
    assert!(zone.run("bob", &format!("get t 1 --broker {second}")).ok().stdout == file);
    assert_eq!(zone.run("bob", "sub t --group g --no-follow").ok().lines(), ["unread"]);
    assert_eq!(zone.info()["messages"], 2);
    zone.kill("srv2").says("a power cut can lose the last 120 s");
}

#[test]
fn a_revoked_readers_keys_leave_nats_and_were_never_on_a_brokers_disk() {
    let (mut zone, _) = cluster(1, ALWAYS, "");
    let blobs = |zone: &mut Zone| {
        nats::with_stream(zone.nats(), "blobs", async |_, stream| {
            let mut all = Vec::new();
            for seq in 1..=stream.cached_info().state.last_sequence {
                let key =
                    stream.get_raw_message(seq).await.ok().filter(|it| !it.subject.ends_with("snapshot"));
                all.extend(key.map(|key| key.payload));
            }
            all
        })
    };
    zone.run("alice", "pub t hello").ok();
    let before = blobs(&mut zone);
    assert_eq!(before.len(), 3);
    for file in ["srv", "srv2"].into_iter().flat_map(|home| files_under(&zone.path(home))) {
        let bytes = fs::read(&file).unwrap_or_default();
        assert!(before.iter().all(|key| !contains(&bytes, &key[key.len() - 32..])), "{file:?}");
    }
    zone.hq("revoke t carol");
    eventually(|| blobs(&mut zone).iter().filter(|key| before.contains(key)).count() == 2);
    assert_eq!(zone.history("bob"), ["hello"]);

    nats::with_stream(zone.nats(), "blobs", async |_, stream| stream.purge().await.unwrap());
    zone.run("bob", "sub t --no-follow --timeout 12s").exits(1, "veilbus sync");
}

#[test]
fn the_journal_is_compacted_and_brokers_that_missed_it_take_the_snapshot() {
    let (mut zone, second) = cluster(1, ["", ""], "--retain 2MB");
    zone.hq("topic create kept");
    zone.hq("grant kept alice bob --publish --subscribe");
    zone.run("alice", "pub kept early").ok();
    zone.kill("srv2");
    let file = noise(1 << 20);
    zone.write("file", &file);
    zone.run("alice", &format!("pub t {}", "--file file ".repeat(90))).ok();
    eventually(|| nats::stream_state(zone.nats(), "journal").bytes < 40 << 20);
    zone.run("alice", "pub kept late").ok();

    zone.resume("srv2");
    zone.hq("authority new-broker srv3");
    zone.kill_broker();
    zone.serve("srv3", &zone.broker());
    for address in [&second, &zone.address] {
        assert_eq!(
            zone.run("bob", &format!("sub kept --no-follow --broker {address}")).ok().lines(),
            ["early", "late"]
        );
        assert!(zone.run("bob", &format!("get t 90 --broker {address}")).ok().stdout == file);
    }
}

#[test]
fn a_zone_moves_into_nats_and_back_and_is_never_served_from_a_stale_home() {
    let mut zone = Zone::with_topic("", "carol");
    zone.hq("grant t carol --subscribe");
    zone.run("alice", "pub t one").ok();
    assert_eq!(zone.run("bob", "sub t --no-follow --durable d").ok().lines(), ["one"]);
    zone.kill_broker();
    zone.nats = Some(nats::start(1, ALWAYS));
    let url = zone.store_name();
    zone.run("srv", &zone.broker()).exits(1, "store copy srv nats://");
    zone.run("srv", &format!("store copy {url} file")).exits(1, "does not hold this zone");
    zone.run("srv", &format!("store copy srv {url} --replicas 3")).exits(2, "stands alone");
    zone.run("srv", &format!("store copy srv {url}")).ok();
    zone.run("srv", &format!("store copy srv {url}")).exits(1, "holds this zone already");
    zone.start_broker();
    zone.hq("revoke t carol");
    zone.run("alice", "pub t two").ok();
    assert_eq!(zone.run("bob", "sub t --no-follow --durable d").ok().lines(), ["two"]);
    zone.kill_broker();

    zone.run("srv", "broker").exits(2, "keeps its zone in NATS");
    zone.run("srv", "store copy srv/state.db file").exits(2, "out of date");
    zone.hq("sync --out changes.bin");
    zone.run("srv", "sync --in changes.bin").exits(1, "no broker answers");
    zone.run("srv", "store copy srv file").exits(2, "keeps its zone in NATS");
    zone.run("srv", &format!("store copy {url} srv")).ok();
    zone.nats = None;
    zone.start_broker();
    assert_eq!(zone.history("bob"), ["one", "two"]);
    zone.run("carol", "sub t --no-follow").denied();
}

#[test]
fn a_home_that_took_messages_after_it_was_copied_is_not_left_behind() {
    let mut zone = Zone::with_topic("", "");
    let servers = nats::start(1, ALWAYS);
    zone.run("srv", &format!("store copy srv {}", servers.url())).ok();
    zone.run("alice", "pub t stranded").ok();
    zone.hq("authority new-broker srv2");
    zone.kill_broker();
    zone.serve("srv2", &format!("broker {}", servers.options()));
    zone.hq("sync");
    zone.publish(&numbered(0..3));
    zone.run("srv", &format!("broker {}", servers.options())).exits(1, "holds messages of t that NATS lacks");
}

#[test]
fn acknowledged_writes_that_nats_loses_are_noticed_and_a_working_copy_brings_them_back() {
    let (mut zone, _) = cluster(1, ALWAYS, "");
    zone.run("alice", "pub t one").ok();
    zone.kill("srv2");
    let data = zone.nats().nodes[0].folder.join("data").display().to_string();
    zone.nats().nodes[0].kill();
    zone.copy(&data, "old-data");
    zone.nats().nodes[0].resume().unwrap();
    zone.run("alice", "pub t two").ok();
    zone.nats().nodes[0].kill();
    zone.copy("old-data", &data);
    zone.nats().nodes[0].resume().unwrap();
    eventually(|| {
        zone.run("alice", "pub t refused --timeout 1s").exits(1, "").stderr.contains("NATS has lost")
    });
    zone.kill_broker();
    // The other broker never saw what was lost, and writes other entries in those places.
    zone.resume("srv2");
    for _ in 0..4 {
        zone.run("alice", "pub t astray").ok();
    }
    zone.kill("srv2");
    zone.run("srv", &zone.broker()).exits(4, "NATS has lost or replaced");

    nats::delete_streams(zone.nats());
    zone.run("srv", &zone.broker()).exits(4, "does not hold the zone");
    zone.run("srv", &format!("store copy srv/cluster/working.db {}", zone.store_name()))
        .exits(0, "veilbus sync");
    fs::remove_dir_all(zone.path("srv/cluster")).unwrap();
    zone.start_broker();
    zone.hq("sync");
    assert_eq!(zone.history("bob"), ["one", "two"]);
}

#[test]
fn two_brokers_that_both_follow_a_link_store_each_message_once() {
    let (mut zone, second) = cluster(1, ["", ""], "");
    zone.add_zone("up", "writer");
    zone.run("up", "topic create far --hops 2").ok();
    zone.run("up", "grant far writer --publish").ok();
    zone.hq("link offer far --from up/zone.pub --out offer.bin");
    zone.run("up", "link accept offer.bin --out link.bin").ok();
    zone.hq("link import link.bin");
    zone.hq("grant far bob --subscribe");
    let lines = numbered(0..20_000);
    let file = noise(2_000_000);
    let mut bob = zone.follow("bob", &format!("sub far --count 20000 --broker {second}"));
    zone.pipe("writer", "pub far --lines", lines[..10_000].join("\n")).ok();
    bob.await_lines(10_000);
    zone.pipe("writer", "pub far --lines", lines[10_000..].join("\n")).ok();
    assert!(bob.finish().ok().lines() == lines);
    zone.pipe("writer", "pub far --file -", &file).ok();
    assert!(zone.run("bob", "sub far --from 20001 --count 1 --format raw").ok().stdout == file);
    zone.kill_broker();
    zone.run("writer", "pub far last").ok();
    assert_eq!(zone.run("bob", "sub far --from 20002 --count 1").ok().lines(), ["last"]);
}

#[test]
fn a_confirmation_goes_with_a_broker_into_a_cluster() {
    let mut zone = Zone::with_topic("--expiry 1h", "");
    let first = zone.info()["expires"].clone();
    eventually(|| {
        zone.hq("sync");
        zone.info()["expires"] != first
    });
    zone.kill_broker();
    zone.nats = Some(nats::start(1, ALWAYS));
    zone.start_broker();
    assert_eq!(zone.run("bob", "topic info t --json").ok().json()["expires"], zone.info()["expires"]);
}

#[test]
fn a_broker_drops_an_abandoned_upload_and_spares_one_that_is_paused_at_another() {
    let (mut zone, second) = cluster(1, ["", ""], "");
    let paused = begin_upload(&zone, &format!("--broker {second}"), 3);
    begin_upload(&zone, "", 2).kill();
    zone.hq("topic set t --retain 1MB");
    eventually(|| unfinished_chunks(&zone) < 5);
    paused.finish().ok();
    assert_eq!(unfinished_chunks(&zone), 0);
    zone.kill("srv2").says("dropped an abandoned upload");
}
