//! What each end of a link says of it.

use serde_json::Value;
use veilbus_testkit::{Zone, eventually, nats};

/// `t` goes from hq to b, where bea reads, and both ends have seen that it works.
fn linked() -> Zone {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    for home in ["hq", "b"] {
        let link = await_state(&zone, home, "active");
        assert!(link["detail"].is_null() && link["actor"].is_null());
    }
    zone
}

#[track_caller]
fn await_state(zone: &Zone, home: &str, state: &str) -> Value {
    let mut link = Value::Null;
    eventually(|| {
        link = zone.uplink(home);
        link["state"] == state
    });
    link
}

fn says(link: &Value, words: &str) -> bool {
    link["detail"].as_str().unwrap().contains(words)
}

/// A broker of a cluster cannot know that a zone follows none of the others.
fn state_without_follower() -> &'static str {
    if nats::on_jetstream() { "unknown" } else { "disconnected" }
}

#[test]
fn a_link_is_not_active_at_either_end_while_one_broker_is_down() {
    let mut zone = linked();
    assert_eq!([&zone.uplink("bea")["state"], &zone.uplink("bob")["state"]], ["active", "active"]);
    zone.kill("b-srv");
    await_state(&zone, "hq", state_without_follower());
    assert_eq!(zone.info()["links"][0]["state"], state_without_follower());
    assert_eq!(zone.uplink("b")["state"], "unknown");
    assert!(zone.run("b", "link list").ok().lines()[1].ends_with("the operator of b's broker"));
    zone.resume("b-srv");
    await_state(&zone, "hq", "active");

    zone.kill_broker();
    assert_eq!(await_state(&zone, "b", "stopped")["actor"], "the operator of hq's broker");
    assert_eq!(zone.uplink("hq")["state"], "unknown");
}

#[test]
fn a_pending_re_key_is_shown_to_the_authority_upstream_and_hides_no_outage() {
    let mut zone = linked();
    zone.run("b", "topic rotate t").ok();
    let due = await_state(&zone, "hq", "re-key due");
    assert!(says(&due, "the authority of hq must run `veilbus sync` or its key server"));
    assert_eq!([&due["actor"], &zone.uplink("b")["actor"]], ["the authority of hq"; 2]);

    zone.kill_broker();
    assert!(says(&await_state(&zone, "b", "stopped"), "; and the authority of hq has yet to re-key"));
    zone.kill("b-srv");
    let unreached = zone.uplink("b");
    assert!(unreached["state"] == "pending upstream" && says(&unreached, "no word of the link"));
    zone.start_broker();
    let both = zone.uplink("hq");
    assert!(says(&both, "has sent a new key") && says(&both, "the broker of b"));
    if !nats::on_jetstream() {
        assert_eq!([&both["state"], &both["actor"]], ["disconnected", "the operator of b's broker"]);
    }

    // A re-key by hand leaves the request at the broker, where it no longer counts.
    zone.resume("b-srv");
    zone.link("hq", "b", "");
    await_state(&zone, "hq", "active");
}

#[test]
fn a_frozen_broker_is_noticed_from_both_sides_and_an_idle_one_is_not_taken_for_frozen() {
    let mut zone = Zone::chain("");
    zone.add_zone("d", "");
    zone.link("hq", "d", "");
    let state_at_hq = |zone: &Zone, other: &str| {
        let links = zone.hq("link list --json").json();
        links.as_array().unwrap().iter().find(|link| link["zone"] == other).unwrap()["state"].clone()
    };
    await_state(&zone, "c", "active");
    eventually(|| ["b", "d"].map(|other| state_at_hq(&zone, other)) == ["active"; 2]);
    zone.server("b-srv").signal("STOP");
    assert_eq!(await_state(&zone, "c", "stopped")["actor"], "the operator of b's broker");
    eventually(|| state_at_hq(&zone, "b") == state_without_follower());
    assert_eq!(state_at_hq(&zone, "d"), "active");
}

#[test]
fn a_broker_that_cannot_know_says_unknown() {
    let mut zone = linked();
    let relay = zone.add_relay("b", "b-relay", "");
    // Unlike a listing, a reader waits for the relay to start.
    zone.run("bea", &format!("sub t --no-follow {relay}")).ok();
    let at_relay = &zone.run("bea", &format!("link list --json {relay}")).ok().json()[0];
    assert!(at_relay["state"] == "unknown" && says(at_relay, "a relay cannot tell"));

    zone.hq("authority new-broker relay --relay");
    zone.kill("b-srv");
    assert!(await_state(&zone, "hq", "unknown")["actor"].is_null());
    zone.hq("authority brokers remove relay");
    assert_eq!(zone.uplink("hq")["state"], state_without_follower());

    zone.kill_broker();
    zone.nats.get_or_insert_with(|| nats::start(1, ["", ""]));
    zone.start_broker();
    assert!(says(&await_state(&zone, "hq", "unknown"), "another of the cluster"));
}
