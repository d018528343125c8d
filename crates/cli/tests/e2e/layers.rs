//! Both layers on the way through real brokers: hops, passages, and what a revoked reader is left with.

use veilbus_envelope::{
    aggregate::ALL_FIELDS,
    key_record::VerifiedKeyRecord,
    lock::{Issued, SourceKeys, Transformer, Unwrapper},
};
use veilbus_home::Home;
use veilbus_testkit::{Zone, contains, eventually, files_under, stored};
use veilbus_wire::item::Item;

use crate::liar::Liar;

fn count(zone: &Zone, table: &str) -> u64 {
    zone.store().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

fn issued_keys(zone: &Zone) -> Vec<Issued> {
    stored::issued_keys(&zone.path("srv")).into_iter().map(|issued| issued.key).collect()
}

#[test]
fn a_revoked_reader_with_its_home_and_the_brokers_files_opens_nothing() {
    let mut zone = Zone::with_topic("", "carol");
    zone.run("alice", "pub t secret").ok();
    assert_eq!(zone.history("bob"), ["secret"]);
    // Bob keeps all that he was ever sent, the standard layer's seed with it.
    let [epoch_key, own] = <[Issued; 2]>::try_from(issued_keys(&zone)).ok().unwrap();
    let bob = Home::open(&zone.path("bob")).unwrap().identity;
    let topic = zone.topic("bob");
    let source_keys = SourceKeys { epoch_key: epoch_key.signed.clone(), passage: None };
    let unwrapper = Unwrapper::new(&bob, &topic, &own.signed, &source_keys).unwrap();
    let stored = zone.stored_key(zone.stored_batch(1).key);
    let record = VerifiedKeyRecord::new(&topic, &stored.record, &stored.capsule).unwrap();
    let transformer = Transformer::new(topic.lock().unwrap(), &epoch_key).unwrap();
    let work = transformer.prepare(&stored.capsule, None).unwrap();
    let opens_by = |key: &Issued| {
        let delivery = transformer.route(key).and_then(|route| route.deliver(&work, ALL_FIELDS));
        delivery.ok().map(|delivery| record.open(&unwrapper, &delivery).is_some())
    };
    assert_eq!(opens_by(&own), Some(true));

    zone.hq("grant t carol --subscribe");
    zone.hq("revoke t bob");
    zone.kill_broker();
    let tried: Vec<_> = issued_keys(&zone).iter().filter_map(opens_by).collect();
    assert_eq!(tried, [false, false], "carol's keys of both epochs");
    assert!(record.open(&unwrapper, &stored.capsule).is_none());
    for path in files_under(&zone.path("srv")) {
        let file = std::fs::read(path).unwrap();
        assert!(own.broker_part.chunks_exact(64).step_by(64).skip(1).all(|piece| !contains(&file, piece)));
    }
}

#[test]
fn a_capsule_has_one_size_and_raised_hops_carry_the_history_too() {
    let mut zone = Zone::with_topic("", "");
    zone.run("alice", "pub t first").ok();
    zone.add_zone("b", "bea");
    zone.add_zone("c", "cat");
    zone.offer("hq", "b", "").exits(2, "veilbus topic set t --hops 2");
    zone.hq("topic set t --hops 2");
    assert_eq!([&zone.info()["hops"], &zone.info()["epoch"]], [2, 2]);
    zone.hq("topic set t --hops 2").says("nothing had to change");
    zone.run("hq", "topic set t --hops 1").exits(2, "not lowered");
    zone.run("hq", "topic set t --hops 17").exits(2, "at most 16");
    zone.link("hq", "b", "bea");
    zone.await_history("bea", &["first"]);

    zone.offer("b", "c", "").exits(2, "no hop left");
    zone.run("b", "topic set t --hops 3").exits(2, "that is for the zone");
    zone.hq("topic set t --hops 13");
    zone.run("alice", "pub t second").ok();
    zone.await_history("bea", &["first", "second"]);
    zone.link("b", "c", "cat");
    eventually(|| {
        zone.run("b", "sync").ok();
        zone.history("cat") == ["first", "second"]
    });
    for broker in ["srv", "b-srv", "c-srv"] {
        zone.suspect = broker;
        assert!(
            [1, 2].iter().all(|&seq| zone.stored_key(zone.stored_batch(seq).key).capsule.len() == 21_774)
        );
    }
}

#[test]
fn only_a_delegated_topic_gains_hops() {
    let zone = Zone::new("");
    for (name, options) in
        [("a", "compact"), ("b", "attribute --attr urgent"), ("c", "aggregate --fields kw")]
    {
        zone.hq(&format!("topic create {name} --lock {options}"));
        zone.run("hq", &format!("topic set {name} --hops 2")).exits(2, "only a delegated topic");
    }
}

#[test]
fn a_copy_keeps_one_passage_for_each_source_and_for_as_long_as_its_records() {
    let mut zone = Zone::with_topic("--hops 2 --per-publisher-keys", "carol");
    zone.hq("grant t carol --publish");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    for member in ["alice", "carol", "alice"] {
        zone.pipe(member, "pub t --lines --key-per-message", format!("{member}\n{member}")).ok();
    }
    let all = ["alice", "alice", "carol", "carol", "alice", "alice"];
    zone.await_history("bea", &all);
    assert_eq!(zone.history("bob"), all);
    zone.suspect = "b-srv";
    assert_eq!([count(&zone, "key_records"), count(&zone, "passages")], [6, 2]);
    // Deliveries downstream spend the budget upstream: 6 to bob, 6 to the link, and 6 beyond it.
    eventually(|| zone.info()["deliveries"] == 18);

    // Upstream forgets the epoch's keys, and the copy does not need it to keep them.
    zone.hq("topic rotate t");
    zone.run("alice", "pub t last").ok();
    zone.await_history("bea", &[&all[..], &["last"]].concat());
    zone.hq("topic set t --retain 1B");
    zone.kill("srv");
    assert_eq!(zone.history("bea").len(), 7);
    zone.run("b", "topic set t --retain 1B").ok();
    assert_eq!(zone.history("bea"), ["last"]);
    assert_eq!(count(&zone, "passages"), 1);
    zone.run("b", "topic delete t").ok();
    eventually(|| count(&zone, "passages") == 0);
}

#[test]
fn a_damaged_passage_is_reported_and_costs_no_strike() {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    zone.run("alice", "pub t first").ok();
    zone.await_history("bea", &["first"]);
    zone.suspect = "b-srv";
    zone.tamper(|zone| _ = zone.store().execute("UPDATE passages SET body = substr(body, 2)", []).unwrap());
    let read = zone.run("bea", "sub t --no-follow").exits(4, "links are damaged");
    assert!(read.stdout.is_empty() && !read.stderr.contains("strike"));

    // The next stream from upstream brings the passage again.
    zone.run("alice", "pub t second").ok();
    eventually(|| zone.run("bea", "sub t --no-follow").lines() == ["first", "second"]);
}

#[test]
fn a_broker_that_sends_another_publishers_keys_costs_no_strike() {
    let zone = Zone::with_topic("--per-publisher-keys", "carol");
    zone.hq("grant t carol --publish");
    zone.run("alice", "pub t first").ok();
    zone.run("carol", "pub t second").ok();
    let liar = Liar::new(&zone);
    let is_access = |item: &Item| matches!(item, Item::EpochKey(_) | Item::ReaderKey(_));
    liar.lie(move |items: &mut Vec<Item>| {
        let first_batch = items.iter().position(|item| matches!(item, Item::Batch(_))).unwrap();
        let later = items.split_off(first_batch);
        items.extend(later.into_iter().filter(|item| !is_access(item)));
    });
    let read = liar.run(&zone, "bob", "sub t --no-follow").exits(4, "without the keys that open it");
    assert!(read.lines() == ["first"] && !read.stderr.contains("strike"));

    liar.lie(|items: &mut Vec<Item>| items.retain(|item| !matches!(item, Item::EpochKey(_))));
    assert!(liar.run(&zone, "bob", "sub t --no-follow").exits(4, "epoch key").stdout.is_empty());
    assert_eq!(zone.history("bob"), ["first", "second"]);
}
