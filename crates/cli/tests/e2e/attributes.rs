//! Messages on attribute topics.

use serde_json::json;
use veilbus_client::{AttributeValue, Client, ErrorKind, Event, Labels, PublishOptions, SubscribeOptions};
use veilbus_testkit::{Zone, contains, files_under, forgery::Batch, noise};

const BOB: (&str, &str) = ("bob", "dept=cardiology and (urgent or level<=2)");

fn level(level: usize) -> Labels {
    Labels::new().attribute("dept", "cardiology").attribute("level", level)
}

/// Message `i` is `m{i}`, with `levels[i]`. All are one run, and each is a batch of its own.
fn publish_levels(zone: &Zone, options: PublishOptions, levels: &[usize]) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let publisher = Client::open(zone.path("alice")).unwrap().publisher("t", options).await.unwrap();
        for (i, &value) in levels.iter().enumerate() {
            publisher.publish(format!("m{i}").as_bytes(), &level(value)).await.unwrap();
        }
    });
}

fn key_records(zone: &Zone) -> u64 {
    zone.store().query_row("SELECT count(*) FROM key_records", [], |row| row.get(0)).unwrap()
}

#[test]
fn each_reader_gets_what_meets_its_policy_even_one_written_later() {
    let zone = Zone::with_attributes("", &[BOB, ("carol", "")]);
    let mut live = zone.follow("bob", "sub t --count 2");
    for (text, attributes) in [
        ("routine-scan", "dept=cardiology --attr level=5"),
        ("urgent-ecg", "dept=cardiology --attr urgent --attr level=5"),
        ("urgent-biopsy", "DEPT=Oncology --attr urgent --attr level=0"),
        ("routine-ecg", "dept=cardiology --attr urgent=false --attr level=2"),
    ] {
        zone.run("alice", &format!("pub t {text} --attr {attributes}")).ok();
    }
    live.await_lines(2);
    assert_eq!(live.finish().ok().lines(), ["urgent-ecg", "routine-ecg"]);
    zone.grant("carol", "not dept in (cardiology, surgery) or level>2 and not urgent").ok();
    assert_eq!(zone.history("carol"), ["routine-scan", "urgent-biopsy"]);
    assert_eq!(zone.history("hq").len(), 4);

    let first = &zone.run("bob", "sub t --no-follow --format json").ok().json_lines()[0];
    assert_eq!(
        (&first["seq"], &first["attributes"]),
        (&json!(2), &json!({"dept": "cardiology", "urgent": true, "level": 5}))
    );
    assert!(zone.run("bob", "ls t").ok().lines()[1].ends_with("dept=cardiology  urgent=true  level=5"));
    zone.run("bob", "get t 3").denied();
    assert_eq!(
        zone.info()["attributes"],
        json!(["dept=cardiology,oncology,surgery", "urgent", "level=0..7"])
    );
    assert!(
        files_under(&zone.path("srv"))
            .iter()
            .all(|file| !contains(&std::fs::read(file).unwrap(), b"urgent-ecg"))
    );
}

#[test]
fn wrong_or_missing_values_publish_nothing() {
    let zone = Zone::with_attributes("", &[]);
    for (attributes, cause) in [
        ("", "`dept` needs a value"),
        ("--attr dept=surgery", "`level` needs a value"),
        ("--attr dept=surgery --attr level=8", "from 0 to 7"),
        ("--attr dept=surgey --attr level=1", "did you mean `surgery`?"),
        ("--attr dept=surgery --attr level=1 --attr ward=3", "no attribute `ward`"),
        ("--attr dept=surgery --attr dept=oncology --attr level=1", "given twice"),
    ] {
        zone.run("alice", &format!("pub t x {attributes}")).exits(2, cause);
        zone.pipe("alice", &format!("pub t --lines {attributes}"), "").exits(2, cause);
    }
    assert_eq!(zone.info()["messages"], 0);
}

#[test]
fn one_publisher_keeps_its_order_and_one_key_for_each_set_of_values() {
    let zone = Zone::with_attributes("", &[BOB, ("carol", "true")]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let alice = Client::open(zone.path("alice")).unwrap();
        let publisher = alice.publisher("t", PublishOptions::new()).await.unwrap();
        let refused = publisher.send(b"", &level(8)).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Invalid);
        for i in 0..600 {
            publisher.send(i.to_string().as_bytes(), &level(i / 3 % 5)).await.unwrap();
        }
        publisher.flush().await.unwrap();
        let bob = Client::open(zone.path("bob")).unwrap();
        let mut subscription = bob.subscribe("t", SubscribeOptions::new().follow(false)).await.unwrap();
        for i in (0..600).filter(|i| i / 3 % 5 <= 2) {
            let Some(Event::Message(message)) = subscription.next().await.unwrap() else {
                panic!("{i} is missing")
            };
            assert_eq!((message.seq(), message.inline().unwrap()), (i + 1, i.to_string().as_bytes()));
            assert_eq!(
                message.attributes().last(),
                Some(("level", &AttributeValue::Integer((i / 3 % 5).into())))
            );
        }
        assert!(subscription.next().await.unwrap().is_none());
    });
    assert_eq!((zone.history("carol").len(), key_records(&zone)), (600, 5));
}

#[test]
fn a_named_run_and_a_cursor_carry_on_and_a_wider_policy_raises_no_alarm() {
    let zone = Zone::with_attributes("", &[BOB]);
    let levels = [1, 5, 1, 5, 5, 1, 1, 5, 1, 6, 5];
    let named = || PublishOptions::new().id("day");
    let resume = || zone.run("bob", "sub t --no-follow --durable d").ok().lines();
    publish_levels(&zone, named(), &levels[..4]);
    assert_eq!(resume(), ["m0", "m2"]);
    publish_levels(&zone, named(), &levels[..7]);
    assert_eq!(resume(), ["m5", "m6"]);
    let mut live = zone.follow("bob", "sub t --from start --count 7");
    live.await_lines(4);
    zone.grant("bob", "level=5").ok();
    publish_levels(&zone, named(), &levels[..9]);
    assert_eq!(resume(), ["m7", "m8"]);
    live.await_lines(6);
    zone.grant("bob", "true").ok();
    publish_levels(&zone, named(), &levels);
    assert_eq!(resume(), ["m9", "m10"]);
    assert_eq!(live.finish().ok().lines(), ["m0", "m2", "m5", "m6", "m7", "m8", "m9"]);
    assert_eq!(zone.history("bob").len(), 11);
}

#[test]
fn a_revoked_reader_is_cut_off_and_its_kept_keys_open_no_later_epoch() {
    let mut zone = Zone::with_attributes("", &[BOB, ("carol", "")]);
    let mut publisher = zone.spawn("alice", "pub t --lines --attr dept=cardiology,level=1");
    let mut bob = zone.follow("bob", "sub t");
    publisher.feed("before\n");
    bob.await_lines(1);
    zone.kill_broker();
    zone.copy("srv", "kept");
    zone.start_broker();
    zone.grant("carol --history none", "level<4").ok();
    let mut carol = zone.follow("carol", "sub t --from start --count 2");
    publisher.feed("between\n");
    bob.await_lines(2);
    zone.hq("revoke t bob");
    publisher.feed("after\n");
    carol.await_lines(2);
    publisher.finish().ok();
    assert_eq!(bob.finish().exits(3, "revoked").lines(), ["before", "between"]);
    assert_eq!(carol.finish().ok().lines(), ["between", "after"]);
    assert!(zone.old_keys_open("bob", "kept", 1) && !zone.old_keys_open("bob", "kept", 3));
}

#[test]
fn a_denied_reader_fails_even_when_handed_the_raw_records() {
    let mut zone = Zone::with_attributes("", &[BOB]);
    publish_levels(&zone, PublishOptions::new(), &[1, 5, 2]);
    assert_eq!(zone.history("bob"), ["m0", "m2"]);
    assert!(zone.old_keys_open("bob", "srv", 1) && !zone.old_keys_open("bob", "srv", 2));

    // The broker files the message under values that bob may read, and so evaluates and sends it.
    zone.tamper(|zone| {
        zone.store_batch(&Batch { attributes: zone.stored_batch(1).attributes, ..zone.stored_batch(2) })
    });
    assert!(!zone.old_keys_open("bob", "srv", 2));
    let ended = zone.run("bob", "sub t --no-follow").exits(4, "do not meet your policy");
    assert!(ended.lines() == ["m0", "m2"] && !ended.stderr.contains("strike"), "{}", ended.stderr);

    // Nor can it change the values in the key record, which end just before the KEM's ciphertext and the signatures.
    let mut key = zone.stored_key(zone.stored_batch(2).key);
    let allowed = zone.stored_batch(1).attributes.unwrap();
    let last = key.record.len() - 3309 - 64 - 1122 - 1;
    assert_eq!(key.record[last], 5 << 3);
    key.record[last] = allowed as u8;
    zone.tamper(|zone| zone.store_batch(&Batch { key: zone.store_key(&key), ..zone.stored_batch(2) }));
    assert_eq!(zone.run("bob", "sub t --no-follow").exits(4, "signature").lines(), ["m0", "m2"]);
}

#[test]
fn a_broker_that_withholds_or_reorders_what_matches_is_caught() {
    let mut zone = Zone::with_attributes("", &[BOB, ("carol", "true")]);
    publish_levels(&zone, PublishOptions::new(), &[1, 2, 5, 1, 2, 1]);
    let sound: Vec<Batch> = (1..=6).map(|seq| zone.stored_batch(seq)).collect();
    for (hidden, rest) in [(0, ["m1", "m3", "m4", "m5"]), (3, ["m0", "m1", "m4", "m5"])] {
        zone.tamper(|zone| {
            zone.store_batch(&Batch { attributes: sound[2].attributes, ..sound[hidden].clone() })
        });
        assert_eq!(
            zone.run("bob", "sub t --no-follow").exits(4, "gap in alice's run: 1 missing").lines(),
            rest
        );
        zone.tamper(|zone| zone.store_batch(&sound[hidden]));
    }
    zone.tamper(|zone| {
        zone.store_batch(&Batch { seq: 1, ..sound[1].clone() });
        zone.store_batch(&Batch { seq: 2, ..sound[0].clone() });
    });
    zone.run("bob", "sub t --no-follow").exits(4, "reordered");
    zone.tamper(|zone| {
        sound.iter().for_each(|batch| zone.store_batch(batch));
        sound[3..].iter().for_each(|batch| zone.store_batch(&Batch { seq: batch.seq - 1, ..batch.clone() }));
        zone.store()
            .execute_batch("DELETE FROM batches WHERE seq = 6; UPDATE topics SET end_seq = 6")
            .unwrap();
    });
    assert_eq!(zone.history("bob"), ["m0", "m1", "m3", "m4", "m5"]);
    zone.run("carol", "sub t --no-follow").exits(4, "1 missing before message 3");
}

#[test]
fn a_capsule_without_its_key_is_a_strike_until_the_authority_issues_another() {
    let mut zone = Zone::with_attributes("", &[BOB]);
    publish_levels(&zone, PublishOptions::new(), &[1]);
    zone.tamper(|zone| zone.store_signed(2, "alice", "lie", zone.stored_batch(1).attributes, false));
    publish_levels(&zone, PublishOptions::new(), &[2]);
    assert_eq!(zone.run("bob", "sub t --no-follow").exits(4, "strike 1 of 4").lines(), ["m0"]);
    zone.run("bob", "get t 3").exits(4, "since a strike");
    zone.hq("topic rotate t --reissue bob");
    assert_eq!(zone.run("bob", "get t 3").ok().stdout, b"m0");

    // No department has the code 3.
    zone.grant("bob", "true").ok();
    publish_levels(&zone, PublishOptions::new(), &[3]);
    zone.tamper(|zone| zone.store_signed(5, "alice", "odd", Some(3), true));
    zone.run("bob", "get t 5").exits(4, "attribute values that the topic does not");
}

#[test]
fn files_and_sealed_streams_follow_the_policy() {
    let zone = Zone::with_attributes("", &[BOB]);
    let scan = noise(1_200_000);
    zone.write("scan", &scan);
    zone.run("alice", "pub t --file scan --attr dept=surgery,level=1").ok();
    zone.run("alice", "pub t --file scan --attr dept=cardiology,level=1").ok();
    zone.run("bob", "get t 1").denied();
    assert!(zone.run("bob", "get t 2").ok().stdout == scan);

    // Many sets of values, and then the first ones again under the keys that they had.
    let labels = |i: usize| level(i % 8).attribute("urgent", i / 8 % 2 == 1);
    let other = |i: usize| {
        Labels::new()
            .attribute("dept", ["oncology", "surgery"][i / 16 % 2])
            .attribute("level", i % 8)
            .attribute("urgent", i / 8 % 2)
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let file = tokio::fs::File::create(zone.path("day")).await.unwrap();
        let alice = Client::open(zone.path("alice")).unwrap().offline();
        let sealer = alice.sealer("t", PublishOptions::new(), file).await.unwrap();
        for labels in (0..16).chain(0..2).map(labels).chain((0..32).map(other)).chain((0..2).map(labels)) {
            sealer.publish(b"sealed", &labels).await.unwrap();
        }
    });
    zone.run("alice", "pub --sealed --file day").ok().says("52 messages stored");
    assert_eq!(key_records(&zone), 2 + 48);
    assert_eq!(zone.run("bob", "sub t --no-follow --from 3").ok().lines().len(), 3 + 8 + 2 + 2);
    zone.run("bob", "open day").exits(2, "not a compact topic");
}

#[test]
fn retention_keeps_a_key_record_until_its_last_batch_goes() {
    let zone = Zone::with_attributes("", &[("bob", "true")]);
    publish_levels(&zone, PublishOptions::new(), &[1, 2, 3, 1, 3]);
    // Two key records of 263 KB fit.
    zone.hq("topic set t --retain 600KB");
    let ended = zone.run("bob", "sub t --no-follow").ok().says("removed messages 1 to 2");
    assert_eq!((ended.lines().join(" "), key_records(&zone)), ("m2 m3 m4".into(), 2));
    let stored = "SELECT (SELECT sum(coalesce(length, length(body))) FROM batches)
                  + sum(length(record) + length(capsule)) FROM key_records";
    let info = zone.info();
    let message_bytes = info["bytes"].as_u64().unwrap() - info["key_bytes"].as_u64().unwrap();
    assert_eq!(message_bytes, zone.store().query_row(stored, [], |row| row.get::<_, u64>(0)).unwrap());
    publish_levels(&zone, PublishOptions::new(), &[1, 2, 3, 4, 1, 1]);
    assert_eq!(zone.history("bob"), ["m3", "m4", "m5"]);
}

#[test]
fn a_resumed_reader_notices_that_the_start_of_a_new_run_is_withheld() {
    let mut zone = Zone::with_attributes("", &[BOB]);
    publish_levels(&zone, PublishOptions::new(), &[5, 1]);
    assert_eq!(zone.run("bob", "sub t --no-follow --durable d").ok().lines(), ["m1"]);
    publish_levels(&zone, PublishOptions::new(), &[1, 1]);
    zone.tamper(|zone| {
        zone.store_batch(&Batch { attributes: zone.stored_batch(1).attributes, ..zone.stored_batch(3) })
    });
    zone.run("bob", "sub t --no-follow --durable d").exits(4, "1 missing before message 4");
    zone.run("bob", "sub t --no-follow --from 1").exits(4, "1 missing before message 4");
}

#[test]
fn a_publisher_stops_when_its_topic_is_made_again_with_other_attributes() {
    let mut zone = Zone::with_attributes("", &[BOB]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let alice = Client::open(zone.path("alice")).unwrap();
    let publisher = runtime.block_on(alice.publisher("t", PublishOptions::new())).unwrap();
    zone.kill_broker();
    for change in
        ["topic delete t", "topic create t --lock attribute --attr a=0..63", "grant t alice --publish"]
    {
        zone.run("hq", change).exits(1, "not yet in force");
    }
    zone.hq("sync --out changes");
    zone.run("srv", "sync --in changes").ok();
    zone.start_broker();
    let refusal = runtime.block_on(publisher.publish(b"x", &level(1))).unwrap_err();
    assert!(refusal.to_string().contains("other attributes"), "{refusal}");
}
