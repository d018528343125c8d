//! Requests for grants: which are taken, how they are withdrawn, and what their lists say.

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use veilbus_authority::{RequestState, Viewer};
use veilbus_envelope::{Digest, request::AuthorityRequest};
use veilbus_home::Home;
use veilbus_testkit::{Zone, eventually, nats};
use veilbus_wire::{LettersRequest, PostRequest};

use crate::raw::dial;

/// One field of each request that the home lists.
fn column(zone: &Zone, home: &str, field: &str) -> Value {
    let requests = zone.run(home, "requests list --json").ok().json();
    requests.as_array().unwrap().iter().map(|request| request[field].clone()).collect()
}

#[test]
fn an_impossible_request_is_refused_at_once_or_when_it_becomes_so() {
    let mut zone = Zone::with_topic("--hops 2", "carol");
    let relay = zone.add_relay("hq", "relay", "");
    zone.run("carol", "request u").exits(2, "there is no topic u");
    zone.run("carol", &format!("request t --policy true {relay}")).exits(2, "takes no policy");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "");
    zone.run("bea", "request t --publish").exits(2, "comes over a link");
    zone.run("bea", "request t").exits(0, "pending");

    zone.hq("topic create u --lock compact");
    zone.run("carol", "request u").ok();
    zone.run("carol", "request t").ok();
    zone.hq("topic delete u --yes");
    assert_eq!(column(&zone, "hq", "topic"), json!(["t"]));
    zone.hq("requests approve --all").says("granted carol subscribe on t");
    zone.hq("sync").says("cannot grant carol subscribe on u: there is no topic u");
    assert_eq!(column(&zone, "carol", "state"), json!(["denied", "approved"]));
}

fn check_withdrawals(zone: &Zone, route: &str) {
    let withdraw = |member, word: &str| zone.run(member, &format!("requests withdraw {word} {route}"));
    zone.run("carol", "request t --publish").ok();
    let waiter = zone.spawn("carol", "request t --wait");
    eventually(|| column(zone, "hq", "subscribe") == json!([false, true]));
    let ids = column(zone, "carol", "id");
    let id = ids[1].as_str().unwrap();
    withdraw("carol", "t").exits(2, "could mean 2");
    withdraw("carol", &id[..5]).exits(2, "no request of yours");
    withdraw("bob", id).exits(2, "no request of yours");
    withdraw("carol", &id[..6]).ok();
    waiter.finish().exits(3, "its sender has withdrawn it");
    for home in ["hq", "carol"] {
        assert_eq!(column(zone, home, "subscribe"), json!([false]));
    }
    zone.hq("requests approve --all");
    withdraw("carol", "t").exits(2, "too late to withdraw the request: the authority has approved it");
    zone.run("carol", "request t").exits(0, "pending");
    withdraw("carol", "t").ok();
}

#[test]
fn a_request_is_withdrawn_through_a_relay_until_it_is_answered() {
    let mut zone = Zone::with_topic("--lock compact", "carol");
    let relay = zone.add_relay("hq", "relay", "");
    check_withdrawals(&zone, &relay);
}

#[test]
fn a_request_is_withdrawn_in_a_cluster() {
    let mut zone = Zone::with_topic("--lock compact", "carol");
    zone.kill_broker();
    zone.nats.get_or_insert_with(|| nats::start(1, ["", ""]));
    zone.start_broker();
    check_withdrawals(&zone, "");
    zone.kill_broker();
    zone.start_broker();
    assert_eq!(column(&zone, "carol", "state"), json!(["approved"]));
}

#[test]
fn only_its_sender_withdraws_a_request() {
    let zone = Zone::with_topic("--lock compact", "carol");
    zone.run("carol", "request t").ok();
    let bob = Home::open(&zone.path("bob")).unwrap().identity;
    Runtime::new().unwrap().block_on(async {
        let mut as_carol = dial(&zone.path("carol"), &zone.address).await.rpc();
        let mut letters = as_carol.letters(LettersRequest::default()).await.unwrap().into_inner();
        let stored = letters.message().await.unwrap().unwrap();
        let letter = AuthorityRequest::Withdrawal(Digest(stored.id[..].try_into().unwrap())).sign(&bob, 0);
        let request = PostRequest { letter, sender: stored.sender, wait: false };
        let refusal = dial(&zone.path("bob"), &zone.address).await.rpc().post(request).await.unwrap_err();
        assert!(refusal.message().contains("no such request of yours"), "{refusal}");
    });
    assert_eq!(column(&zone, "hq", "member"), json!(["carol"]));
}

#[test]
fn an_approval_shows_what_is_left_of_it_and_a_new_request_what_was_revoked() {
    let zone = Zone::with_topic("--lock compact", "carol");
    let own = || [column(&zone, "carol", "state")[0].clone(), column(&zone, "carol", "granted")[0].clone()];
    zone.run("carol", "request t --publish --subscribe").ok();
    assert_eq!(column(&zone, "hq", "revoked_before"), json!([null]));
    zone.hq("requests approve carol --history none");
    assert_eq!(own(), ["approved", "publish,subscribe (no history)"]);
    zone.hq("revoke t carol --subscribe");
    assert!(zone.run("carol", "requests list").ok().lines()[1].contains("ended: you have only publish"));
    zone.hq("member remove alice");
    zone.hq("revoke t carol");
    assert_eq!(own(), [json!("ended"), Value::Null]);
    let viewer = Viewer::open(zone.path("carol")).unwrap();
    let overview = Runtime::new().unwrap().block_on(viewer.overview()).unwrap();
    assert_eq!(overview.requests.unwrap()[0].state, RequestState::Ended);

    zone.run("alice2", "join hq/zone.pub --name alice").ok();
    zone.hq("member add alice2/card.pub");
    zone.run("alice2", "request t").ok();
    assert_eq!(column(&zone, "hq", "revoked_before"), json!([{"publish": true, "subscribe": false}]));
    assert!(zone.hq("requests list").lines()[1].contains("pending: publish was revoked before"));
    zone.hq("grant t alice --publish");
    assert_eq!(column(&zone, "hq", "revoked_before"), json!([null]));
}
