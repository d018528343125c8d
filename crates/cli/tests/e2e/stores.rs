//! Operating a broker, on either store: backups, health, metrics, logs and draining.

use std::{fs, os::unix::fs::PermissionsExt};

use veilbus_testkit::{Zone, eventually, free_address, http_get, noise, numbered};

#[test]
fn a_backup_of_a_running_broker_restores_messages_keys_groups_and_runs_into_a_new_home() {
    let mut zone = Zone::with_topic("", "carol");
    let file = noise(1_200_000);
    zone.hq("grant t carol --subscribe");
    zone.run("alice", "pub t one --id first").ok();
    zone.hq("revoke t carol");
    zone.run("alice", "pub t two").ok();
    zone.pipe("alice", "pub t --file -", &file).ok();
    assert_eq!(zone.run("bob", "sub t --group g --count 1").ok().lines(), ["one"]);
    let copy = format!("store copy {} zone.backup", zone.store_name());
    zone.run("srv", &copy).exits(0, "copied 3 messages in 1 topic");
    assert_eq!(fs::metadata(zone.path("zone.backup")).unwrap().permissions().mode() & 0o777, 0o600);
    zone.run("srv", &copy).exits(1, "not overwritten");
    zone.run("srv", "store copy zone.backup srv").exits(1, "a broker is running");
    zone.kill_broker();

    zone.hq("authority new-broker heir");
    zone.run("heir", "store copy zone.backup heir").ok();
    zone.run("heir", "store copy zone.backup heir").exits(1, "holds messages of t");
    zone.serve("heir", "broker");
    assert_eq!(zone.run("bob", "sub t --group g --count 1").ok().lines(), ["two"]);
    assert!(zone.run("bob", "get t 3").ok().stdout == file);
    zone.run("carol", "sub t --no-follow").denied();
    zone.hq("sync");
    zone.run("alice", "pub t one --id first").ok();
    assert_eq!(zone.info()["messages"], 3);
}

#[test]
fn what_is_no_backup_of_this_zone_is_refused_and_leaves_nothing() {
    let mut zone = Zone::with_topic("", "");
    zone.add_zone("other", "");
    zone.run("srv", &format!("store copy {} good", zone.store_name())).ok();
    zone.write("noise", noise(20_000));
    zone.write("empty", "");
    zone.write("short", &zone.read("good")[..30_000]);
    for (source, status) in [("noise", 4), ("short", 4), ("empty", 2), ("absent", 1), ("hq/state.db", 2)] {
        zone.run("srv", &format!("store copy {source} copy")).exits(status, source);
    }
    zone.run("other-srv", "store copy good copy").exits(2, "this zone");
    zone.run("srv", "store copy good bob").exits(3, "broker's home");
    zone.run("srv", "store copy good .").exits(2, "name a file");
    zone.run("srv", "store copy good http://example").exits(2, "nats://");
    assert!(!zone.path("copy").exists());
    let names = fs::read_dir(zone.path("srv")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.into_iter().all(|name| !name.to_string_lossy().starts_with('.')));
}

#[test]
fn health_and_metrics_tell_what_the_broker_did() {
    let mut zone = Zone::with_topic("", "");
    let monitor = free_address();
    zone.kill_broker();
    zone.serve("srv", &format!("{} --metrics {monitor}", zone.broker()));
    assert_eq!(http_get(&monitor, "/health"), (200, "ok\n".into()));
    assert_eq!(http_get(&monitor, "/").0, 404);
    zone.publish(&numbered(0..5));
    zone.run("bob", "sub t --group g --count 2").ok();
    let mut bob = zone.follow("bob", "sub t --from start");
    bob.await_lines(5);
    let has = |line: &str| http_get(&monitor, "/metrics").1.lines().any(|it| it == line);
    eventually(|| has("veilbus_subscribers 1"));
    for line in [
        "veilbus_up 1",
        "veilbus_stored_messages_total 5",
        "veilbus_capsules_total 2",
        "veilbus_topic_messages{topic=\"t\"} 5",
        "veilbus_topic_deliveries{topic=\"t\"} 1",
        "veilbus_group_backlog{topic=\"t\",group=\"g\"} 3",
    ] {
        assert!(has(line), "no `{line}` in: {}", http_get(&monitor, "/metrics").1);
    }
    let (_, metrics) = http_get(&monitor, "/metrics");
    let key_bytes =
        metrics.lines().find_map(|line| line.strip_prefix("veilbus_topic_key_bytes{topic=\"t\"} "));
    // The publishers' key and bob's.
    assert!((100_000..130_000).contains(&key_bytes.unwrap().parse::<u64>().unwrap()), "{metrics}");
    bob.kill();
    eventually(|| has("veilbus_subscribers 0"));
}

#[test]
fn a_broker_that_is_told_to_stop_drains_and_logs_it_as_json() {
    let mut zone = Zone::with_topic("", "");
    zone.kill_broker();
    let mut broker = zone.spawn("srv", &format!("{} --log-format json", zone.broker()));
    let mut bob = zone.follow("bob", "sub t --count 20000");
    let lines = numbered(0..20_000);
    let mut alice = zone.spawn("alice", "pub t --lines --timeout 2m");
    alice.feed(lines[..1].join("\n") + "\n");
    bob.await_lines(1);
    alice.feed(lines[1..10_000].join("\n") + "\n");
    broker.signal("TERM");
    broker.await_stderr("{");
    let log = broker.finish().ok().stderr;
    let events = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let last = events.collect::<Vec<_>>().pop().unwrap();
    assert_eq!((&last["level"], &last["message"]), (&"INFO".into(), &"draining".into()), "{log}");

    zone.start_broker();
    alice.feed(lines[10_000..].join("\n"));
    alice.finish().ok();
    assert!(bob.finish().ok().lines() == lines);
}

#[test]
fn a_confirmation_reaches_a_relay_and_outlasts_a_restart_and_a_backup() {
    let mut zone = Zone::with_topic("--expiry 1h", "");
    let relay = zone.add_relay("hq", "relay", "");
    zone.copy("bob", "unused");
    zone.run("bob", &format!("sub t --no-follow {relay}")).ok();
    let expires_at = |zone: &Zone, broker: &str| {
        zone.copy("unused", "device");
        zone.run("device", &format!("topic info t --json {broker}")).ok().json()["expires"].clone()
    };
    let first = expires_at(&zone, &relay);
    eventually(|| {
        zone.hq("sync");
        zone.info()["expires"] != first
    });
    let confirmed = zone.info()["expires"].clone();
    eventually(|| expires_at(&zone, &relay) == confirmed);
    zone.kill_broker();
    zone.start_broker();
    assert_eq!(expires_at(&zone, ""), confirmed);

    zone.run("srv", &format!("store copy {} zone.backup", zone.store_name())).ok();
    zone.kill_broker();
    zone.hq("authority new-broker heir");
    zone.run("heir", "store copy zone.backup heir").ok();
    zone.serve("heir", "broker");
    assert_eq!(expires_at(&zone, ""), confirmed);
}
