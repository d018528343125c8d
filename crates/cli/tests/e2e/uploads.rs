//! Uploads that are not finished: their share of a topic's size, and what becomes of those whose publishers have gone.

use veilbus_envelope::chunk::CHUNK_BYTES;
use veilbus_testkit::{Running, Zone, eventually, free_address, http_get};

/// Starts a `pub` of standard input, and waits until the broker has so many whole chunks of it.
pub fn begin_upload(zone: &Zone, options: &str, chunks: usize) -> Running {
    let before = unfinished_chunks(zone);
    let mut alice = zone.spawn("alice", &format!("pub t --file - {options}"));
    alice.feed(vec![7; chunks * CHUNK_BYTES + 1]);
    eventually(|| unfinished_chunks(zone) == before + chunks);
    alice
}

pub fn unfinished_chunks(zone: &Zone) -> usize {
    zone.info()["upload_bytes"].as_u64().unwrap() as usize / CHUNK_BYTES
}

#[test]
fn a_topics_size_includes_its_unfinished_uploads_and_its_keys() {
    let mut zone = Zone::with_topic("", "");
    let monitor = free_address();
    zone.kill_broker();
    zone.serve("srv", &format!("{} --metrics {monitor}", zone.broker()));
    let key_bytes = zone.info()["key_bytes"].as_u64().unwrap();
    assert!(key_bytes > 100_000 && zone.info()["bytes"] == key_bytes);

    let alice = begin_upload(&zone, "", 2);
    let upload_bytes = zone.info()["upload_bytes"].as_u64().unwrap();
    let members_view = zone.run("bob", "topic info t --json").ok().json();
    let metrics = http_get(&monitor, "/metrics").1;
    for (name, bytes) in
        [("bytes", upload_bytes + key_bytes), ("upload_bytes", upload_bytes), ("key_bytes", key_bytes)]
    {
        assert_eq!(members_view[name], bytes);
        assert!(metrics.contains(&format!("veilbus_topic_{name}{{topic=\"t\"}} {bytes}\n")), "{metrics}");
    }
    assert!(
        zone.hq("topic info t").lines().iter().any(|line| line.ends_with("1.0 MiB in unfinished uploads"))
    );

    alice.finish().ok();
    assert_eq!(zone.info()["upload_bytes"], 0);
    assert!(zone.info()["bytes"].as_u64().unwrap() > upload_bytes + key_bytes);
    zone.hq("revoke t bob");
    assert!(zone.info()["key_bytes"].as_u64().unwrap() != key_bytes);
}

#[test]
fn abandoned_uploads_go_at_the_size_limit_and_a_paused_one_stays_through_a_restart_and_a_rotation() {
    let mut zone = Zone::with_topic("--retain 1MB", "");
    let relay = zone.add_relay("hq", "relay", "");
    zone.publish_singly("alice", &["one", "two"]);
    let paused = begin_upload(&zone, "", 3);
    zone.hq("topic set t --retain unlimited");
    for signal in ["INT", "KILL", "INT"] {
        let alice = begin_upload(&zone, "", 2);
        alice.signal(signal);
        alice.kill();
    }
    let monitor = free_address();
    zone.kill_broker();
    zone.serve("srv", &format!("{} --metrics {monitor}", zone.broker()));
    zone.hq("topic rotate t");
    zone.hq("topic set t --retain 1MB");

    eventually(|| http_get(&monitor, "/metrics").1.contains("veilbus_removed_uploads_total 3\n"));
    assert_eq!(unfinished_chunks(&zone), 3);
    assert_eq!(zone.history("bob"), ["one", "two"]);
    paused.finish().ok();
    eventually(|| zone.run("bob", &format!("get t 3 {relay}")).stdout == vec![7; 3 * CHUNK_BYTES + 1]);
    zone.kill("srv").says("dropped an abandoned upload").says("to t: the topic is over its size limit");
}
