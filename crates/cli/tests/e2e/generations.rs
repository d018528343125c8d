//! A broker that is restored: the generation that the authority signs, and how everyone else goes on.

use std::{fs, ops::Range};

use serde_json::json;
use tokio::runtime::Runtime;
use veilbus_client::{Client, Event, SubscribeOptions};
use veilbus_envelope::{codec, generation::RestoreReport};
use veilbus_home::Home;
use veilbus_testkit::{Ended, Zone, eventually, free_address, http_get, nats};
use veilbus_wire::{RestoreReply, Start, item::Item};

use crate::liar::Liar;

/// Where the first generation after a restore begins.
const FIRST: u64 = 10_000_000_000_000;
const DURABLE: &str = "sub t --no-follow --durable d";
const GROUP: &str = "sub t --no-follow --group g";

fn back_up(zone: &Zone, file: &str) {
    zone.run("srv", &format!("store copy {} {file}", zone.store_name())).ok();
}

/// Puts the new broker `heir`, filled from `backup`, in the place of `old`. The authority does not sync.
fn replace(zone: &mut Zone, old: &str, heir: &str, backup: &str) {
    zone.kill(old);
    zone.hq(&format!("authority new-broker {heir}"));
    zone.run(heir, &format!("store copy {backup} {heir}")).ok().says("veilbus sync");
    zone.serve(heir, "broker");
}

/// Restores the file `backup` as the manual says.
fn restore(zone: &mut Zone) {
    replace(zone, "srv", "heir", "backup");
    zone.hq("sync");
}

fn publish(zone: &Zone, words: &str) {
    zone.pipe("alice", "pub t --lines", words.replace(' ', "\n")).ok();
}

/// Checks that a command has ended well with these lines, and has reported just these losses.
#[track_caller]
fn expect(ended: Ended, lines: &str, losses: &[(u64, u64)]) {
    let ended = ended.ok();
    assert_eq!(ended.lines().join(" "), lines, "{}", ended.stderr);
    let reported = Vec::from_iter(ended.stderr.lines().filter(|line| line.contains("are lost")));
    assert_eq!(reported.len(), losses.len(), "{}", ended.stderr);
    for (line, (start, end)) in reported.iter().zip(losses) {
        assert!(
            line.ends_with(&format!("from {start} on are lost, and the numbers go on at {end}")),
            "{line}"
        );
    }
}

fn numbers(zone: &Zone, member: &str) -> Vec<u64> {
    let messages = zone.run(member, "sub t --no-follow --format json").ok().json_lines();
    messages.iter().map(|message| message["seq"].as_u64().unwrap()).collect()
}

#[test]
fn readers_ahead_of_the_backup_and_behind_it_hear_of_the_loss_once_and_go_on() {
    let mut zone = Zone::with_topic("", "");
    publish(&zone, "a b");
    expect(zone.run("bob", "sub t --durable behind --count 1"), "a", &[]);
    back_up(&zone, "backup");
    zone.hq("topic rotate t");
    publish(&zone, "c d");
    expect(zone.run("bob", DURABLE), "a b c d", &[]);
    zone.kill_broker();
    zone.start_broker();

    replace(&mut zone, "srv", "heir", "backup");
    zone.run("bob", &format!("{DURABLE} --timeout 0")).exits(4, "rolled back").says("veilbus sync");
    zone.run("alice", "pub t early --timeout 0").exits(1, "until the authority has signed");
    zone.hq("sync")
        .says(&format!("any messages of t from 3 on are lost, and that its numbers go on at {FIRST}"));
    assert!(!zone.hq("sync").stderr.contains("lost"));
    publish(&zone, "e");

    expect(zone.run("bob", DURABLE), "e", &[(5, FIRST)]);
    expect(zone.run("bob", DURABLE), "", &[]);
    expect(zone.run("bob", "sub t --no-follow --durable behind"), "b e", &[(3, FIRST)]);
    zone.run("bob", "get t 4").exits(1, "a restore has skipped");
    let info = zone.info();
    assert_eq!((&info["messages"], &info["lost"]), (&json!(3), &json!([{"start": 3, "end": FIRST}])));
    let audit = zone.hq("audit").lines().join("\n");
    assert!(audit.contains("accept restore") && audit.contains("any messages from 3 on are lost"), "{audit}");

    Runtime::new().unwrap().block_on(async {
        let client = Client::open(zone.path("bob")).unwrap();
        assert_eq!(client.topics().await.unwrap()[0].messages, 3);
        let mut subscription = client.subscribe("t", SubscribeOptions::new().follow(false)).await.unwrap();
        let mut losses: Vec<Range<u64>> = Vec::new();
        while let Some(event) = subscription.next().await.unwrap() {
            if let Event::Lost { seqs } = event {
                losses.push(seqs);
            }
        }
        assert_eq!(losses.pop(), Some(3..FIRST));
        assert!(losses.is_empty());
    });
}

#[test]
fn programs_that_run_through_a_restore_wait_for_the_signature_and_go_on() {
    let mut zone = Zone::with_topic("", "");
    let mut alice = zone.spawn("alice", "pub t --lines");
    let mut bob = zone.follow("bob", "sub t --from start --count 3");
    let mut worker = zone.follow("bob", "sub t --group g --count 3");
    back_up(&zone, "backup");
    // The backup knows nothing of carol.
    zone.run("carol", "join hq/zone.pub --name carol").ok();
    zone.hq("member add carol/card.pub");
    zone.hq("grant t carol --subscribe");
    let mut carol = zone.follow("carol", "sub t --from start --count 3");
    for (count, line) in [(1, "a\n"), (2, "b\n")] {
        alice.feed(line);
        for reader in [&mut bob, &mut worker, &mut carol] {
            reader.await_lines(count);
        }
    }

    replace(&mut zone, "srv", "heir", "backup");
    alice.feed("c\n");
    for program in [&mut alice, &mut bob, &mut worker, &mut carol] {
        program.await_stderr("warning");
    }
    zone.hq("sync");
    alice.finish().ok().says("of this publisher's messages");
    expect(bob.finish(), "a b c", &[(3, FIRST)]);
    expect(carol.finish(), "a b c", &[(3, FIRST)]);
    expect(worker.finish(), "a b c", &[(1, FIRST)]);
}

#[test]
fn no_number_is_used_twice_whichever_backups_are_restored_in_whichever_order() {
    let mut zone = Zone::with_topic("", "");
    publish(&zone, "a");
    back_up(&zone, "older");
    publish(&zone, "b");
    back_up(&zone, "newer");
    expect(zone.run("bob", DURABLE), "a b", &[]);
    let mut old = "srv";
    let mut next_seq = 3;
    for (round, heir, backup, kept) in [(1, "h1", "newer", 2), (2, "h2", "newer", 2), (3, "h3", "older", 1)] {
        replace(&mut zone, old, heir, backup);
        zone.hq("sync");
        publish(&zone, heir);
        assert_eq!(numbers(&zone, "bob"), Vec::from_iter((1..=kept).chain([round * FIRST])));
        expect(zone.run("bob", DURABLE), heir, &[(next_seq, round * FIRST)]);
        next_seq = round * FIRST + 1;
        old = heir;
    }
}

#[test]
fn topics_that_were_made_or_deleted_after_the_backup_get_new_numbers_too() {
    let mut zone = Zone::new("alice");
    let create = |zone: &Zone, topic: &str| {
        zone.hq(&format!("topic create {topic}"));
        zone.hq(&format!("grant {topic} alice --publish --subscribe"));
    };
    let publish = |zone: &Zone, topic: &str| {
        zone.run("alice", &format!("pub {topic} x")).ok();
        zone.hq(&format!("topic info {topic} --json")).json()["next_seq"].as_u64().unwrap() - 1
    };
    create(&zone, "deleted");
    back_up(&zone, "backup");
    create(&zone, "made");
    assert_eq!([publish(&zone, "deleted"), publish(&zone, "made")], [1, 1]);
    zone.hq("topic delete deleted --yes");
    restore(&mut zone);
    create(&zone, "deleted");
    create(&zone, "later");
    assert_eq!(["deleted", "made", "later"].map(|topic| publish(&zone, topic)), [FIRST, FIRST, 1]);
}

#[test]
fn a_group_goes_back_to_the_backup_and_no_count_takes_the_jump_for_messages() {
    let mut zone = Zone::with_topic("--retain 1MB", "");
    publish(&zone, "a b c");
    expect(zone.run("bob", &format!("{GROUP} --count 1")), "a", &[]);
    back_up(&zone, "backup");
    publish(&zone, "d");
    expect(zone.run("bob", GROUP), "b c d", &[]);
    restore(&mut zone);
    publish(&zone, "e f");
    zone.kill("heir");
    let monitor = free_address();
    zone.serve("heir", &format!("broker --metrics {monitor}"));
    let has_metric = |line: &str| http_get(&monitor, "/metrics").1.lines().any(|it| it == line);
    assert!(has_metric(r#"veilbus_topic_messages{topic="t"} 5"#));
    assert!(has_metric(r#"veilbus_group_backlog{topic="t",group="g"} 4"#));
    expect(zone.run("bob", GROUP), "b c e f", &[(4, FIRST)]);
    expect(zone.run("bob", GROUP), "", &[]);
    assert!(has_metric(r#"veilbus_group_backlog{topic="t",group="g"} 0"#));

    zone.hq("topic set t --retain 1s");
    eventually(|| zone.history("bob").is_empty());
    assert_eq!(zone.info()["messages"], 0);
}

#[test]
fn relays_keep_what_the_main_broker_lost_and_their_readers_get_a_rerun_once() {
    let mut zone = Zone::with_topic("", "carol");
    let upper = zone.add_relay("hq", "upper", "");
    let lower = zone.add_relay("hq", "lower", &upper.replace("--broker", "--parent"));
    let feed = |zone: &Zone, lines: &str| zone.pipe("alice", "pub t --lines --id feed", lines).ok();
    feed(&zone, "a\n");
    back_up(&zone, "backup");
    zone.hq("topic rotate t");
    feed(&zone, "a\nb\nc\n");
    zone.hq("topic rotate t");
    let mut bob = zone.follow("bob", &format!("sub t --from start --count 4 {lower}"));
    bob.await_lines(3);

    restore(&mut zone);
    feed(&zone, "a\nb\nc\nd\n");
    expect(bob.finish().says("published again"), "a b c d", &[(4, FIRST)]);
    expect(zone.run("bob", "sub t --no-follow"), "a b c d", &[(2, FIRST)]);
    // Only the relays have records of the second epoch, and a new reader needs its keys there.
    zone.hq("grant t carol --subscribe");
    expect(zone.run("carol", &format!("sub t --from start --count 4 {lower}")), "a b c d", &[(4, FIRST)]);
}

#[test]
fn links_two_deep_keep_what_the_first_zone_lost_and_go_on() {
    let mut zone = Zone::chain("");
    publish(&zone, "a");
    back_up(&zone, "backup");
    publish(&zone, "b");
    zone.await_history("cat", &["a", "b"]);
    expect(zone.run("bea", DURABLE), "a b", &[]);
    let cat = zone.follow("cat", "sub t --count 1");
    restore(&mut zone);
    publish(&zone, "c");
    expect(cat.finish(), "c", &[(3, FIRST)]);
    expect(zone.run("bea", DURABLE), "c", &[(3, FIRST)]);
    assert_eq!(numbers(&zone, "cat"), [1, 2, FIRST]);
    assert_eq!(zone.run("c", "topic info t --json").ok().json()["messages"], 3);
}

/// Links `t` to the zone `b` without its history, so that bea reads it under numbers of its own.
fn link_from_now(zone: &Zone) {
    publish(zone, "old older");
    zone.offer("hq", "b", "--history none").ok();
    zone.run("b", "link import link.bin").ok();
    zone.run("b", "grant t bea --subscribe").ok();
}

#[test]
fn a_link_with_numbers_of_its_own_goes_on_after_a_restore_at_either_end() {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    link_from_now(&zone);
    publish(&zone, "a");
    zone.await_history("bea", &["a"]);
    back_up(&zone, "backup");
    let store = zone.nats.as_ref().map_or("b-srv".into(), |servers| servers.url());
    zone.run("b-srv", &format!("store copy {store} b.backup")).ok();
    restore(&mut zone);
    publish(&zone, "b");
    expect(zone.run("bea", "sub t --durable d --count 2"), "a b", &[(2, FIRST - 2)]);

    zone.kill("b-srv");
    zone.run("b", "authority new-broker b-heir").ok();
    zone.run("b-heir", "store copy b.backup b-heir").ok();
    zone.serve("b-heir", "broker");
    assert!(!zone.run("b", "sync").ok().stderr.contains("lost"));
    publish(&zone, "c");
    expect(zone.run("bea", "sub t --durable d --count 1"), "c", &[]);
    assert_eq!(numbers(&zone, "bea"), [1, FIRST - 2, FIRST - 1]);
}

#[test]
fn a_copy_with_numbers_of_its_own_that_is_lost_whole_is_made_again_under_new_ones() {
    let mut zone = Zone::with_topic("--hops 2", "");
    zone.add_zone("b", "bea");
    zone.kill("b-srv");
    zone.copy("b-srv", "b-copy");
    zone.resume("b-srv");
    link_from_now(&zone);
    publish(&zone, "a");
    zone.hq("topic rotate t");
    publish(&zone, "b");
    expect(zone.run("bea", "sub t --durable d --count 2"), "a b", &[]);
    expect(zone.run("bea", "sub t --durable later --from 2 --count 1"), "b", &[]);

    zone.kill("b-srv");
    zone.copy("b-copy", "b-srv");
    zone.run("b-srv", "store mark-restored").ok();
    zone.resume("b-srv");
    zone.run("b", "sync").ok().says("from 1 on are lost");
    publish(&zone, "c");
    expect(zone.run("bea", "sub t --durable d --count 1"), "c", &[(3, FIRST)]);
    // An epoch that a reader had left behind stays closed, even to a run that it has never seen.
    expect(zone.run("bea", "sub t --durable later --count 1"), "c", &[(3, FIRST)]);
    assert_eq!(numbers(&zone, "bea"), [FIRST, FIRST + 1, FIRST + 2]);

    // Messages under lost numbers would leave the rest of those to excuse a later gap.
    let ledger = Home::open(&zone.path("b")).unwrap().zone_ledger().unwrap();
    Liar::before(&zone, "b-srv", ledger.zone().addresses[0].to_string())
        .lie(|items: &mut Vec<Item>| {
            items.retain(|item| !matches!(item, Item::ExpiredBefore(_)));
            for item in items {
                match item {
                    Item::Start(start) => (start.seq, start.end_seq) = (1, 4),
                    Item::Batch(batch) => batch.seq -= FIRST - 1,
                    _ => {}
                }
            }
        })
        .run(&zone, "bea", "sub t --no-follow")
        .exits(4, "before its generation");
}

#[test]
fn a_link_whose_origin_is_deleted_does_not_hold_up_a_restore() {
    let mut zone = Zone::chain("");
    publish(&zone, "a");
    zone.await_history("bea", &["a"]);
    let bea = zone.follow("bea", "sub t");
    zone.hq("topic delete t");
    bea.finish().exits(3, "hq has deleted t");
    zone.run("b", "sync").ok();

    zone.kill("b-srv");
    zone.run("b", "authority new-broker b-heir").ok();
    zone.serve("b-heir", "broker");
    zone.run("b", "sync").ok().says("from 1 on are lost");
    zone.run("b", "topic create own").ok();
    zone.run("b", "grant own bea --publish").ok();
    zone.run("bea", "pub own hello").ok();
}

#[test]
fn an_aggregate_topic_and_its_link_go_on_after_a_restore() {
    let mut zone = Zone::with_readings("--min-publishers 1 --hops 2", "");
    zone.add_zone("b", "bea");
    zone.link("hq", "b", "bea");
    back_up(&zone, "backup");
    zone.send("alice", 1, 1);
    let read = |zone: &Zone, member: &str| zone.run(member, "sub t --durable d --count 1 --format json").ok();
    for member in ["bob", "bea"] {
        assert_eq!(read(&zone, member).json()["seq"], 1);
    }
    replace(&mut zone, "srv", "heir", "backup");
    zone.run("alice", "pub t --values packets=2,drops=2 --timeout 0")
        .exits(1, "until the authority has signed");
    zone.hq("sync");
    zone.send("alice", 2, 2);
    for member in ["bob", "bea"] {
        assert_eq!(read(&zone, member).says("from 2 on are lost").json()["seq"], FIRST);
    }
}

#[test]
fn a_plain_copy_of_the_home_is_marked_or_else_found_out_by_a_later_generation() {
    let mut zone = Zone::with_topic("", "");
    if zone.nats.is_some() {
        zone.kill_broker();
        zone.run("srv", "store mark-restored").exits(2, "keeps its zone in NATS");
        return;
    }
    zone.run("srv", "store mark-restored").exits(1, "a broker is running");
    zone.kill_broker();
    zone.copy("srv", "copy");
    zone.start_broker();
    publish(&zone, "a");
    expect(zone.run("bob", DURABLE), "a", &[]);
    for (round, is_marked) in [(1, true), (2, false)] {
        zone.kill_broker();
        zone.copy("copy", "srv");
        if is_marked {
            zone.run("srv", "store mark-restored").ok();
        }
        zone.start_broker();
        zone.hq("sync");
        publish(&zone, "b");
        assert_eq!(numbers(&zone, "bob"), [round * FIRST]);
        assert_eq!(zone.run("bob", DURABLE).ok().says("are lost").lines(), ["b"]);
    }
}

#[test]
fn a_replacement_with_no_backup_does_not_count_from_1() {
    for into_nats in [false, true] {
        let mut zone = Zone::with_topic("", "");
        publish(&zone, "a");
        expect(zone.run("bob", DURABLE), "a", &[]);
        zone.kill_broker();
        zone.nats = into_nats.then(|| nats::start(1, ["", ""]));
        zone.hq("authority new-broker heir");
        zone.serve("heir", &zone.broker());
        zone.hq("sync");
        publish(&zone, "b");
        expect(zone.run("bob", DURABLE), "b", &[(2, FIRST)]);
    }
}

#[test]
fn a_restore_into_nats_starts_a_generation_for_every_broker_there() {
    let mut zone = Zone::with_topic("", "");
    publish(&zone, "a");
    back_up(&zone, "backup");
    publish(&zone, "b");
    expect(zone.run("bob", DURABLE), "a b", &[]);
    zone.kill_broker();
    zone.nats = Some(nats::start(1, ["", ""]));
    let other = format!("--broker {}", free_address());
    for home in ["east", "west"] {
        zone.hq(&format!("authority new-broker {home}"));
    }
    zone.run("east", &format!("store copy backup {}", zone.store_name())).ok().says("veilbus sync");
    zone.serve("east", &zone.broker());
    zone.serve("west", &format!("{} {}", zone.broker(), other.replace("--broker", "--listen")));
    zone.run("alice", &format!("pub t early --timeout 0 {other}")).exits(1, "until the authority has signed");
    zone.hq("sync");
    zone.run("alice", &format!("pub t c {other}")).ok();
    expect(zone.run("bob", DURABLE), "c", &[(3, FIRST)]);
}

#[test]
fn an_air_gapped_authority_signs_the_generation_from_the_brokers_report() {
    let mut zone = Zone::with_topic("", "");
    publish(&zone, "a");
    back_up(&zone, "backup");
    publish(&zone, "b");
    expect(zone.run("bob", DURABLE), "a b", &[]);
    replace(&mut zone, "srv", "heir", "backup");
    let away = format!("--broker {}", free_address());
    zone.hq(&format!("sync --out changes {away}"));
    zone.run("heir", "sync --in changes").ok().says("takes no messages");
    zone.run("heir", "sync --out report").ok();
    zone.run("hq", &format!("sync --out changes --restored backup {away}")).exits(2, "no restore report");
    let answer = format!("sync --out changes --restored report {away}");
    zone.hq(&answer).says("from 2 on are lost");
    zone.hq("topic create later");
    assert!(!zone.hq(&answer).stderr.contains("lost"));
    assert!(!zone.run("heir", "sync --in changes").ok().stderr.contains("warning"));
    publish(&zone, "c");
    expect(zone.run("bob", DURABLE), "c", &[(3, FIRST)]);
    fs::remove_file(zone.path("report")).unwrap();
    zone.run("heir", "sync --out report").exits(3, "no restore to report");
}

#[test]
fn a_key_server_tells_of_a_restore_and_signs_no_loss() {
    let mut zone = Zone::with_topic("", "");
    back_up(&zone, "backup");
    replace(&mut zone, "srv", "heir", "backup");
    zone.serve("hq", "authority serve");
    zone.run("alice", "pub t early --timeout 0").exits(1, "until the authority has signed");
    zone.kill("hq").says("the broker says that it was restored");
}

#[test]
fn a_broker_cannot_drop_messages_by_claiming_a_generation_that_was_not_signed() {
    let mut zone = Zone::with_topic("", "");
    zone.publish_singly("alice", &["a", "b"]);
    let liar = Liar::new(&zone);
    let claim_loss = |end_seq: u64| {
        move |items: &mut Vec<Item>| {
            *items =
                vec![Item::Start(Start { seq: 1, end_seq, ..Start::default() }), Item::LostBefore(end_seq)]
        }
    };
    liar.lie(claim_loss(FIRST)).run(&zone, "bob", DURABLE).exits(4, "no authority has signed");
    expect(zone.run("bob", DURABLE), "a b", &[]);
    let shorter = Start { seq: 1, end_seq: 1, awaits_generation: true, ..Start::default() };
    liar.lie(move |items: &mut Vec<Item>| *items = vec![Item::Start(shorter.clone())])
        .run(&zone, "bob", &format!("{DURABLE} --timeout 0"))
        .exits(4, "rolled back");

    // A true restore excuses only what it has lost.
    back_up(&zone, "backup");
    restore(&mut zone);
    publish(&zone, "c");
    for (from, end_seq) in [(2, FIRST), (3, FIRST + 1)] {
        let words = format!("sub t --no-follow --from {from}");
        liar.lie(move |items: &mut Vec<Item>| {
            items.retain(|item| matches!(item, Item::Start(_) | Item::Statement(_)));
            items.push(Item::LostBefore(end_seq));
        })
        .run(&zone, "bob", &words)
        .exits(4, "no authority has signed");
    }

    // New messages under lost numbers would leave the rest of those to excuse a later gap.
    liar.lie(|items: &mut Vec<Item>| {
        items.retain(|item| !matches!(item, Item::LostBefore(_)));
        for item in items {
            match item {
                Item::Start(start) => start.end_seq = 4,
                Item::Batch(batch) => batch.seq = 3,
                _ => {}
            }
        }
    })
    .run(&zone, "bob", "sub t --from 3 --no-follow")
    .exits(4, "before its generation");
}

#[test]
fn a_false_report_of_a_restore_is_signed_only_with_a_warning_and_a_record() {
    let zone = Zone::with_topic("", "");
    publish(&zone, "a");
    let zone_id = Home::open(&zone.path("hq")).unwrap().identity.zone_id();
    let report = RestoreReport { zone: zone_id, restore: [7; 16], logs: Default::default() };
    Liar::new(&zone)
        .lie(move |reply: &mut RestoreReply| reply.report = codec::encode(&report).into())
        .run(&zone, "hq", "sync")
        .says(
            "warning: the broker says that it was restored: signed that any messages of t from 1 on are lost",
        );
    assert!(zone.hq("audit").lines().iter().any(|line| line.contains("from 1 on are lost")));
}
