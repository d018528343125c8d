//! Requests, and what `authority serve` does by itself.

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use veilbus_authority::{Authority, Lock, Rights, TopicOptions};
use veilbus_client::{Client, RequestOptions};
use veilbus_testkit::{Running, Zone, eventually};

fn waiting(zone: &Zone) -> Vec<Value> {
    zone.hq("requests list --json").json().as_array().unwrap().clone()
}

#[test]
fn requests_are_made_and_decided_with_no_key_server() {
    let mut zone = Zone::with_topic("", "carol dave");
    zone.run("alice", "pub t first").ok();
    let note = "night shift\n\u{1b}[2J";
    Running::start(zone.command("carol", "request t --subscribe").args(["--note", note]))
        .finish()
        .exits(0, "pending");
    zone.run("carol", "request t --publish").ok();
    zone.run("carol", "request t --publish").ok();
    let dave = zone.spawn("dave", "request t --wait");
    eventually(|| waiting(&zone).len() == 3);
    zone.kill_broker();
    zone.start_broker();

    let table = zone.hq("requests list");
    assert!(table.lines().len() == 4 && !table.stdout.contains(&0x1b));
    let first = &waiting(&zone)[0];
    assert_eq!([&first["member"], &first["topic"], &first["note"]], ["carol", "t", note]);
    zone.run("carol", "sub t --no-follow").denied();
    zone.run("carol", "requests approve carol").denied();
    zone.run("hq", "requests approve carol").exits(2, "could mean");
    zone.run("hq", "requests approve nobody").exits(2, "no request");
    zone.hq(&format!("requests approve {}", first["id"].as_str().unwrap().to_uppercase()));
    assert_eq!(zone.history("carol"), ["first"]);
    zone.hq("requests deny --all --reason later");
    dave.finish().exits(3, "denied: later");
    zone.run("carol", "pub t x").denied();
    let own = zone.run("carol", "requests list --json").ok().json();
    assert_eq!(
        [&own[0]["state"], &own[1]["state"], &own[2]],
        [&json!("approved"), &json!("denied"), &Value::Null]
    );
    assert!(waiting(&zone).is_empty());
}

#[test]
fn a_member_cannot_fill_the_mailbox() {
    let zone = Zone::new("bob");
    let authority = Authority::open(zone.path("hq")).unwrap();
    let client = Client::open(zone.path("bob")).unwrap();
    Runtime::new().unwrap().block_on(async {
        // A topic has room for three requests of one member.
        let kinds = [Rights::PUBLISH, Rights::SUBSCRIBE, Rights::BOTH];
        for number in 0..64 {
            let topic = (number / kinds.len()).to_string();
            let rights = kinds[number % kinds.len()];
            if rights == kinds[0] {
                let created = authority.create_topic(&topic, TopicOptions::new().lock(Lock::Compact)).await;
                assert!(created.unwrap().in_force().is_ok());
            }
            let options = RequestOptions::new().publish(rights.publish).subscribe(rights.subscribe);
            client.request(&topic, options).await.unwrap();
        }
    });
    zone.run("bob", "request 21").exits(3, "64 such letters");
    zone.run("bob", &format!("request 1 --note {}", "x".repeat(9000))).exits(2, "8192 bytes");
    zone.run("bob", "requests withdraw 21").ok();
    zone.run("bob", "request 21").ok();
}

#[test]
fn the_allow_list_approves_those_on_it_and_nobody_who_was_revoked() {
    let mut zone = Zone::with_topic("", "carol dave erin");
    zone.hq("team add nurses erin");
    zone.run("hq", "authority serve --allow t:read:carol").exits(2, "not a right");
    zone.serve("hq", "authority serve --allow t:subscribe:carol,ghost --allow *:publish:@nurses");
    zone.run("carol", "request t --wait").exits(0, "approved");
    zone.run("erin", "request t --publish --wait").ok();
    zone.run("erin", "pub t first").ok();
    assert_eq!(zone.history("carol"), ["first"]);

    // The home stays free for other commands, and the server outlasts its broker.
    zone.hq("revoke t carol");
    zone.kill_broker();
    zone.start_broker();
    let token = zone.hq("invite").lines().remove(0);
    eventually(|| {
        zone.run("ghost", &format!("join hq/zone.pub --name ghost --invite {token}"))
            .ok()
            .stderr
            .contains("is a member")
    });
    for (member, right) in
        [("carol", "subscribe"), ("carol", "publish"), ("dave", "subscribe"), ("ghost", "subscribe")]
    {
        zone.run(member, &format!("request t --{right}")).ok();
        zone.server("hq").await_stderr(&format!("{member} asks for {right} on t"));
        zone.run(member, "sub t --no-follow").denied();
    }
    assert_eq!(waiting(&zone).len(), 4);
    zone.server("hq").signal("TERM");
    zone.await_end("hq").exits(0, "there is no member ghost");
}

#[test]
fn what_the_allow_list_gives_a_team_ends_with_the_membership_and_lifts_no_limit() {
    let mut zone = Zone::with_topic("", "carol dave erin");
    zone.run("alice", "pub t old").ok();
    zone.hq("team add nurses carol dave erin");
    zone.hq("grant t erin --subscribe --history none");
    zone.serve("hq", "authority serve --allow t:publish,subscribe:@nurses,bob");
    for member in ["carol", "dave", "erin"] {
        zone.run(member, "request t --publish --subscribe --wait").ok();
    }
    assert!(zone.history("erin").is_empty());
    zone.hq("grant t dave --subscribe");
    zone.hq("revoke t bob");
    for name in ["bob", "carol"] {
        zone.run(&format!("{name}2"), &format!("join hq/zone.pub --name {name}")).ok();
        zone.hq(&format!("member replace {name} {name}2/card.pub"));
    }
    assert_eq!(zone.history("carol2"), ["old"]);
    zone.run("bob2", "request t").ok();
    zone.server("hq").await_stderr("bob asks");

    zone.hq("team remove nurses carol dave").says("dave has other grants");
    zone.hq("team delete nurses");
    assert_eq!(
        [&zone.info()["publishers"], &zone.info()["subscribers"]],
        [&json!(["alice"]), &json!(["dave", "erin"])]
    );
}

#[test]
fn a_policy_is_never_approved_unread() {
    let mut zone = Zone::with_attributes("", &[("bob", "")]);
    zone.serve("hq", "authority serve --allow *:publish,subscribe:*");
    zone.run("bob", "request t --policy true").ok();
    zone.server("hq").await_stderr("bob asks");
    zone.hq("requests approve bob --policy urgent");
    assert_eq!(zone.info()["grants"][0]["policy"], "urgent");
}

#[test]
fn a_reported_strike_starts_one_epoch_and_reissues_nothing() {
    let mut zone = Zone::with_topic("", "");
    zone.run("alice", "pub t first").ok();
    zone.tamper(|zone| zone.store_signed(2, "alice", "bad", None, false));
    zone.run("bob", "sub t --no-follow").exits(4, "strike 1");
    // A report that the broker loses is made again.
    zone.tamper(|zone| assert_eq!(zone.store().execute("DELETE FROM mail", []), Ok(1)));
    zone.serve("hq", "authority serve");
    zone.run("bob", "sub t --no-follow").exits(4, "since a strike");
    zone.server("hq").await_stderr(
        "warning: bob reports a strike in epoch 1 of t, against the publisher alice or the broker srv",
    );

    // One that it shows again is not acted on again.
    zone.tamper(|zone| zone.store().execute_batch("UPDATE mail SET approved = NULL").unwrap());
    eventually(|| zone.store().query_row("SELECT approved FROM mail", [], |row| row.get(0)) == Ok(true));
    zone.run("alice", "pub t third").ok();
    assert_eq!(zone.run("bob", "sub t --no-follow").exits(4, "since a strike").lines(), ["third"]);
    assert_eq!(zone.info()["epoch"], 2);
    assert_eq!(
        zone.hq("audit --member bob --json").json().as_array().unwrap().last().unwrap()["action"],
        "strike"
    );
}

#[test]
fn a_letter_that_the_broker_alters_or_passes_off_is_refused() {
    let mut zone = Zone::with_topic("", "carol dave");
    zone.run("carol", "request t").ok();
    zone.run("dave", "request t").ok();
    let forge = "UPDATE mail SET body = (SELECT body FROM mail WHERE rowid = 1) WHERE rowid = 2;
                 UPDATE mail SET body = unhex(replace(hex(body), '01740001', '01740101')) WHERE rowid = 1";
    zone.tamper(|zone| zone.store().execute_batch(forge).unwrap());
    assert!(waiting(&zone).is_empty());
    zone.hq("sync").says("signature is wrong").says("may not write this letter");
}

#[test]
fn epochs_rotate_on_schedule_under_a_live_publisher() {
    let mut zone = Zone::with_topic("", "");
    zone.serve("hq", "authority serve --rotate-every 1s");
    let mut alice = zone.spawn("alice", "pub t --lines");
    let bob = zone.follow("bob", "sub t --count 3");
    for word in ["a", "b", "c"] {
        let epoch = zone.info()["epoch"].clone();
        eventually(|| zone.info()["epoch"] != epoch);
        alice.feed(format!("{word}\n"));
    }
    assert_eq!(bob.finish().ok().lines(), ["a", "b", "c"]);
    zone.kill("hq").says("on schedule");
}

#[test]
fn an_epoch_is_rotated_before_its_deliveries_are_spent_and_confirmed_before_it_expires() {
    let mut zone = Zone::with_topic("--tau 10 --expiry 4s", "");
    let relay = zone.add_relay("hq", "relay", "");
    zone.serve("hq", "authority serve");
    let expires = zone.info()["expires"].clone();
    eventually(|| zone.info()["expires"] != expires);
    for (epoch, at) in [(1, ""), (2, &relay)] {
        zone.pipe("alice", "pub t --lines --key-per-message", "x\n".repeat(9)).ok();
        let from = 9 * epoch - 8;
        zone.run("bob", &format!("sub t --from {from} --count 9 {at}")).ok();
        zone.server("hq")
            .await_stderr(&format!("started epoch {} of t, before its deliveries are spent", epoch + 1));
    }
    assert_eq!([&zone.info()["epoch"], &zone.info()["deliveries_left"]], [3, 10]);
}
