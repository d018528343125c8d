//! Aggregate topics, on either store: exact totals, windows, fields, epochs and crashes.

use std::{
    thread,
    time::{Duration, SystemTime},
};

use rand::RngExt;
use serde_json::{Value, json};
use veilbus_client::{Client, PublishOptions, Reading};
use veilbus_testkit::{
    Zone,
    aggregate::{WINDOW_S, await_boundary, now},
    eventually,
};

/// Repeats `work` until all of it has fallen within one window, and waits for that to end.
pub fn in_one_window(mut work: impl FnMut()) {
    await_boundary();
    eventually(|| {
        let window = now().as_secs() / WINDOW_S;
        work();
        let fits = now().as_secs() / WINDOW_S == window;
        await_boundary();
        fits
    });
}

/// The count, and the sums of packets and drops, over all the windows.
pub fn overall(windows: &[Value]) -> [i64; 3] {
    ["/count", "/sum/packets", "/sum/drops"]
        .map(|path| windows.iter().map(|window| window.pointer(path).unwrap().as_i64().unwrap()).sum())
}

#[test]
fn totals_of_2000_readings_from_50_publishers_equal_a_plain_computation() {
    let zone = Zone::new("bob");
    let text = String::from_utf8(zone.read("hq/zone.pub")).unwrap();
    let names = (0..50).map(|n| format!("p{n}"));
    let names: Vec<_> =
        names.inspect(|name| drop(Client::join(zone.path(name), &text, name).unwrap())).collect();
    zone.hq(&format!("member add {}/card.pub", names.join("/card.pub ")));
    zone.hq(&format!(
        "topic create t --lock aggregate --fields x,y --window {WINDOW_S}s --min-publishers 1 --variance \
         --product x*y --histogram x=-500000,0,1,900000"
    ));
    zone.hq(&format!("grant t {} --publish", names.join(",")));
    zone.hq("grant t bob --subscribe");
    let value = || rand::rng().random_range(-1_000_000..=1_000_000_i64);
    let mut rows: Vec<_> = (0..2000).map(|_| [value(), value()]).collect();
    rows[..5].copy_from_slice(&[[0, 0], [1, -1], [-500_000, 7], [1_000_000; 2], [-1_000_000, 1_000_000]]);
    for (name, rows) in names.iter().zip(rows.chunks(40)) {
        let mut table = "y,x\n".to_owned();
        for [x, y] in rows.iter() {
            table += &format!("{y},{x}\n");
        }
        zone.pipe(name, "pub t --csv -", table).ok();
    }

    // The publishers took turns, so each window has the next rows.
    let mut rest = &rows[..];
    let mut last_end = String::new();
    for window in zone.windows("bob") {
        let rows = rest.split_off(..window["count"].as_u64().unwrap() as usize).unwrap();
        let sum = |term: &dyn Fn(&[i64; 2]) -> i64| rows.iter().map(term).sum::<i64>();
        assert_eq!(window["publishers"], rows.len() / 40);
        assert_eq!(window["product"], json!({ "x*y": sum(&|[x, y]| x * y) }));
        for (place, field) in ["x", "y"].into_iter().enumerate() {
            assert_eq!(window["sum"][field], sum(&|row| row[place]));
            assert_eq!(window["sum_of_squares"][field], sum(&|row| row[place].pow(2)));
            let mean = sum(&|row| row[place]) as f64 / rows.len() as f64;
            let variance =
                rows.iter().map(|row| (row[place] as f64 - mean).powi(2)).sum::<f64>() / rows.len() as f64;
            for (shown, plain) in [(&window["mean"][field], mean), (&window["variance"][field], variance)] {
                assert!(
                    (shown.as_f64().unwrap() - plain).abs() <= 1e-12 * plain.abs(),
                    "{shown} is not {plain}"
                );
            }
        }
        let bounds = [i64::MIN, -500_000, 0, 1, 900_000, i64::MAX];
        let counts: Vec<_> =
            bounds.windows(2).map(|it| sum(&|[x, _]| (it[0]..it[1]).contains(x).into())).collect();
        assert_eq!(window["histogram"], json!({ "x": { "edges": bounds[1..5], "counts": counts } }));
        let start = window["start"].as_str().unwrap().to_owned();
        let end = window["end"].as_str().unwrap().to_owned();
        let start_s =
            humantime::parse_rfc3339(&start).unwrap().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        assert!(
            start >= std::mem::replace(&mut last_end, end) && start_s.as_secs().is_multiple_of(WINDOW_S),
            "{window}"
        );
    }
    assert!(rest.is_empty());
}

#[test]
fn a_window_with_too_few_publishers_is_withheld_and_never_joins_another() {
    let zone = Zone::with_readings("--min-publishers 2", "");
    let mut bob = zone.follow("bob", "sub t");
    zone.pipe("alice", "pub t --csv -", "packets,drops\n1,2\n5,7\n9,9").ok();
    bob.await_lines(1);
    assert!(bob.kill().lines()[0].ends_with("withheld: fewer than 2 publishers"));
    in_one_window(|| {
        zone.send("alice", 1 << 49, -3);
        zone.send("amy", 1 << 49, 1);
    });
    let windows = zone.closed_windows("bob");
    let first = &windows[0];
    let last = windows.last().unwrap();
    assert!(first["withheld"] == true && first["count"].is_null() && first["sum"].is_null(), "{first}");
    assert_eq!([&last["count"], &last["sum"]], [&json!(2), &json!({ "packets": 1_u64 << 50, "drops": -2 })]);
    assert_eq!(zone.closed_windows("bob"), windows);
    let line = zone.history("bob").pop().unwrap();
    assert!(
        line.contains("count 2, from 2 publishers; ") && line.ends_with("drops: sum -2, mean -1"),
        "{line}"
    );

    assert_eq!(zone.run("bob", "ls t --json").ok().json(), json!(windows));
    assert_eq!(zone.run("bob", "get t 1").ok().json(), *first);
    for cursor in ["--durable d", "--group g"] {
        let read =
            |limit| zone.run("bob", &format!("sub t --format json {cursor} {limit}")).ok().json_lines();
        assert_eq!([read("--count 1"), read("--no-follow")].concat(), windows);
    }
}

#[test]
fn a_new_epoch_waits_for_the_end_of_the_window_but_a_revocation_does_not() {
    let zone = Zone::with_readings("--min-publishers 2", "carol dave");
    in_one_window(|| {
        zone.hq("revoke t dave");
        zone.hq("grant t amy --publish");
        zone.send("alice", 10, 1);
        zone.hq("grant t dave --subscribe --history none");
        zone.send("amy", 20, 2);
        zone.hq("revoke t amy");
    });
    zone.run("amy", "pub t --values packets=1,drops=1").denied();
    zone.hq("grant t carol --subscribe");
    let windows = zone.closed_windows("bob");
    assert_eq!(overall(&windows[windows.len() - 1..]), [2, 30, 3]);
    assert_eq!(zone.closed_windows("carol"), windows);
    assert_eq!(zone.closed_windows("dave"), [] as [Value; 0]);

    let carol = zone.follow("carol", "sub t");
    zone.send("alice", 5, 5);
    zone.hq("revoke t carol");
    carol.finish().exits(3, "revoked");
    assert_eq!(zone.windows("dave")[0]["withheld"], true);
}

#[test]
fn each_reading_counts_once_through_crashes_rotations_and_reruns() {
    let mut zone = Zone::with_readings("--min-publishers 1", "");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let send = |member: &str| {
        let client = Client::open(zone.path(member)).unwrap();
        let stopped = stopped.clone();
        runtime.spawn(async move {
            let client = client.with_timeout(Duration::from_secs(120));
            let mut contributor = client.contributor("t", PublishOptions::new()).await.unwrap();
            let mut sent = 0;
            while !*stopped.borrow() {
                sent += 1;
                contributor.send(&Reading::new().value("packets", sent).value("drops", -1)).await.unwrap();
            }
            sent
        })
    };
    let senders = ["alice", "alice", "amy", "amy"].map(send);
    for _ in 0..4 {
        thread::sleep(Duration::from_millis(700));
        zone.kill_broker();
        zone.start_broker();
        zone.hq("topic rotate t");
    }
    stop.send_replace(true);
    let sent = senders.map(|sender| runtime.block_on(sender).unwrap());
    assert!(sent.iter().all(|sent| *sent > 0));
    zone.pipe("alice", "pub t --csv - --id day", "packets,drops\n100,0").ok();
    zone.kill_broker();
    zone.start_broker();
    for skipped in ["1 reading", "2 readings"] {
        zone.pipe("alice", "pub t --csv - --id day", "packets,drops\n100,0\n200,0").exits(0, skipped);
    }
    let count = sent.iter().sum::<i64>();
    let packets = sent.iter().map(|n| n * (n + 1) / 2).sum::<i64>();
    assert_eq!(overall(&zone.windows("bob")), [count + 2, packets + 300, -count]);
}

#[test]
fn a_table_that_would_overfill_the_window_is_refused_whole() {
    let zone = Zone::with_readings(
        "--min-publishers 1 --max-readings 3 --range packets=0..10 --range drops=0..99",
        "",
    );
    let table = "packets,drops\n1,1\n\n2,2\n";
    let mut second = None;
    in_one_window(|| {
        let ended = [(); 2].map(|()| zone.pipe("alice", "pub t --csv -", table));
        _ = zone.run("amy", "pub t --values packets=7,drops=7");
        second = ended.into_iter().last();
    });
    second.unwrap().exits(2, "row 4, column drops: the total could wrap");
    let windows = zone.closed_windows("bob");
    assert_eq!(overall(&windows[windows.len() - 1..]), [3, 10, 10]);
}

#[test]
fn a_restored_backup_never_releases_the_window_that_was_open() {
    let mut zone = Zone::with_topic("--lock aggregate --fields n --window 366d --min-publishers 1", "");
    zone.run("alice", "pub t --values n=1").ok();
    zone.run("srv", &format!("store copy {} zone.backup", zone.store_name())).ok();
    zone.kill_broker();
    zone.hq("authority new-broker heir");
    zone.run("heir", "store copy zone.backup heir").ok();
    zone.run("heir", "store copy zone.backup heir").exits(1, "holds messages of t");
    zone.serve("heir", "broker");
    zone.hq("sync");
    zone.run("alice", "pub t --values n=2").ok();
    assert_eq!(zone.run("bob", "sub t --no-follow").exits(4, "restored from a backup").stdout, b"");

    zone.hq("topic delete t");
    zone.hq("topic create t --lock aggregate --fields n --window 366d --max-readings 3");
    zone.hq("grant t alice --publish");
    zone.pipe("alice", "pub t --csv -", "n\n1\n2\n4").ok();
}
