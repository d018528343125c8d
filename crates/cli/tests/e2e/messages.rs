//! What is published is what is read.

use base64::prelude::*;
use serde_json::{Value, json};
use veilbus_testkit::{Running, Zone, contains, files_under, noise};

fn payload(message: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(message["payload_base64"].as_str().unwrap()).unwrap()
}

#[test]
fn two_publishers_reach_three_subscribers() {
    for lock in ["delegated", "compact"] {
        let zone = Zone::with_topic(&format!("--lock {lock}"), "ann carol dave");
        zone.hq("grant t ann --publish");
        zone.hq("grant t carol dave --subscribe");
        let readers = ["bob", "carol", "dave"].map(|name| zone.follow(name, "sub t --count 4 --format json"));
        let binary = (0..=255).collect::<Vec<u8>>();
        let file = noise(1_700_000);
        zone.write("scan.dcm", &file);

        Running::start(
            zone.command("alice", "pub t --subject icu/bed-3 --header unit=bpm").arg("pulse 72 ♥"),
        )
        .finish()
        .ok();
        Running::start(zone.command("ann", "pub t").arg("")).finish().ok();
        zone.pipe("alice", "pub t --file -", &binary).ok();
        zone.run("ann", "pub t --file scan.dcm").ok();

        for reader in readers {
            let got = reader.finish().ok().json_lines();
            assert!(got.iter().map(payload).eq(["pulse 72 ♥".into(), vec![], binary.clone(), file.clone()]));
            let field = |name: &str| got.iter().map(|message| message[name].clone()).collect::<Value>();
            assert_eq!(field("seq"), json!([1, 2, 3, 4]));
            assert_eq!(field("publisher"), json!(["alice", "ann", "alice", "ann"]));
            assert_eq!(field("name"), json!([null, null, null, "scan.dcm"]));
            let first = &got[0];
            assert_eq!([&first["topic"], &first["zone"], &first["subject"]], ["t", "hq", "icu/bed-3"]);
            assert_eq!(first["headers"], json!({ "unit": "bpm" }));
            assert!(humantime::parse_rfc3339(first["time"].as_str().unwrap()).is_ok());
        }
    }
}

#[test]
fn the_broker_keeps_and_logs_no_plaintext() {
    let mut zone = Zone::with_topic("", "");
    zone.write("secret-name", "secret-file ".repeat(60_000));
    zone.run("alice", "pub t secret-payload --subject secret-subject --header secret-key=secret-value").ok();
    zone.run("alice", "pub t --file secret-name --id secret-id").ok();
    assert_eq!(zone.history("bob")[0], "secret-payload");
    zone.kill_broker();
    let kept: Vec<u8> =
        files_under(&zone.path("srv")).iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
    assert!(
        kept.len() > 720_000 && contains(&kept, b"alice"),
        "the search must cover what the broker stores"
    );
    assert!(!contains(&kept, b"secret-"));
    assert!(zone.broker_log.contains("listening on") && !zone.broker_log.contains("secret-"));
}

#[test]
fn lines_are_split_at_newlines_only() {
    let zone = Zone::with_topic("", "");
    zone.pipe("alice", "pub t --lines", b"a\r\n\n\xff\x1b[2J\nlast").ok();
    assert_eq!(zone.run("bob", "sub t --no-follow").ok().stdout, b"a\r\n\n\xff\x1b[2J\nlast\n");
    assert_eq!(zone.run("bob", "sub t --no-follow --format raw").ok().stdout, b"a\r\xff\x1b[2Jlast");
}

#[test]
fn lines_of_every_length_cross_the_ends_of_buffers_whole() {
    let zone = Zone::with_topic("", "");
    let lengths = [100_000, 0, 200_000, 1, (512 << 10) - 1, 512 << 10, 7, 1_200_000];
    let mut lines = Vec::from_iter(
        lengths.iter().zip('a'..).map(|(length, letter)| String::from(letter).repeat(*length)),
    );
    lines.extend((0..60_000).map(|number| number.to_string()));
    let text = lines.join("\n") + "\n";
    zone.write("lines", &text);
    zone.run("alice", "pub t --lines --file lines").ok();
    zone.pipe("alice", "pub t --lines", &text).ok();
    assert!(zone.run("bob", "sub t --no-follow").ok().stdout == text.repeat(2).as_bytes());
}

#[test]
fn send_all_keeps_the_order_of_small_and_large_payloads_and_a_named_run_skips_them_again() {
    use veilbus_client::{Client, Labels, PublishOptions};
    let zone = Zone::with_topic("", "");
    let mut payloads = Vec::from_iter((0..2500).map(|number| number.to_string()));
    for position in [0, 1200, 1201, 2499] {
        payloads[position] = format!("{position} ").repeat(300_000);
    }
    let publish = |payloads: &[String]| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = Client::open(zone.path("alice"))?;
            let publisher = client.publisher("t", PublishOptions::new().id("run")).await?;
            publisher.send_all(payloads, &Labels::new().subject("s")).await?;
            publisher.finish().await
        })
    };
    publish(&payloads[..1500]).unwrap();
    publish(&payloads).unwrap();
    assert!(zone.run("bob", "sub t --no-follow --filter s").ok().lines() == payloads);
    payloads[1300] += "!";
    assert_eq!(publish(&payloads).unwrap_err().kind(), veilbus_client::ErrorKind::Invalid);
}

#[test]
fn readers_choose_where_to_start_and_what_to_see() {
    let zone = Zone::with_topic("", "");
    for (message, subject) in [("1", "icu/a/pulse"), ("2", "ward/a/pulse"), ("3", "icu/b/temp"), ("4", "icu")]
    {
        zone.run("alice", &format!("pub t {message} --subject {subject}")).ok();
    }
    let read = |options| zone.run("bob", &format!("sub t --no-follow {options}")).ok().lines().concat();
    assert_eq!(read("--from 3"), "34");
    assert_eq!(read("--from new"), "");
    assert_eq!(read("--filter icu/#"), "134");
    assert_eq!(read("--filter +/+/pulse"), "12");
    assert_eq!(read("--filter icu/# --count 2"), "13");
    zone.run("bob", "sub t --filter icu/#/x").exits(2, "#");
    zone.run("bob", "sub t --no-follow --filter icu.>").exits(2, "no wildcards here");

    let follower = zone.follow("bob", "sub t --count 1");
    zone.run("alice", "pub t 5").ok();
    assert_eq!(follower.finish().ok().lines(), ["5"]);
}

#[test]
fn a_durable_reader_resumes_inside_a_batch() {
    let zone = Zone::with_topic("", "");
    zone.pipe("alice", "pub t --lines", "1\n2\n3\n4\n5\n").ok();
    let read = |options| zone.run("bob", &format!("sub t --no-follow {options}")).ok().lines().concat();
    assert_eq!(read("--durable d --count 2"), "12");
    assert_eq!(read("--durable other --count 1"), "1");
    assert_eq!(read("--durable d --from start"), "345");
    assert_eq!(read("--durable d"), "");
    zone.run("alice", "pub t 6").ok();
    assert_eq!(read("--durable d"), "6");
}

#[test]
fn a_named_run_stores_nothing_twice() {
    let zone = Zone::with_topic("", "");
    zone.pipe("alice", "pub t --lines --id day-1", "1\n2\n").ok();
    zone.hq("topic rotate t");
    zone.pipe("alice", "pub t --lines --id day-1", "1\n2\n").ok();
    zone.pipe("alice", "pub t --lines --id day-1", "1\n2\n3\n").ok();
    zone.pipe("alice", "pub t --lines --id day-2 --key-per-message", "1\n2\n").ok();
    assert_eq!(zone.history("bob").concat(), "12312");
}

#[test]
fn files_of_every_size_arrive_under_their_names() {
    let zone = Zone::with_topic("", "");
    let sizes = [0, 1, 512 << 10, (512 << 10) + 1, 1 << 20];
    let files = sizes.map(noise);
    for (number, file) in files.iter().enumerate() {
        zone.write(&format!("f{number}"), file);
    }
    zone.run("alice", "pub t --file f0 --file f1 --file f2 --file f3 --file f4 --file ./f1").ok();
    zone.run("alice", "pub t text").ok();
    zone.run("alice", "pub t --file f0 --file absent").exits(2, "absent");

    zone.run("bob", "sub t --no-follow --out-dir out").ok();
    for (number, file) in files.iter().enumerate() {
        assert!(zone.read(&format!("out/f{number}")) == *file);
        assert!(zone.run("bob", &format!("get t {}", number + 1)).ok().stdout == *file);
    }
    assert_eq!((zone.read("out/6-f1"), zone.read("out/7")), (files[1].clone(), b"text".into()));
    assert_eq!(files_under(&zone.path("out")).len(), 7);
    let listed = zone.run("bob", "ls t --json").ok().json();
    assert!(listed.as_array().unwrap().iter().map(|message| &message["size"]).take(5).eq(&sizes));
    zone.run("bob", "get t 8").exits(1, "8");
}

#[test]
fn a_file_name_cannot_leave_the_folder() {
    use veilbus_client::{Client, Labels, PublishOptions};
    let zone = Zone::with_topic("", "");
    let outside = zone.path("outside");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let publisher =
            Client::open(zone.path("alice")).unwrap().publisher("t", PublishOptions::new()).await.unwrap();
        for name in ["../outside", outside.to_str().unwrap(), "..", "a\0b", &"x".repeat(400)] {
            publisher.publish(b"x", &Labels::new().file_name(name)).await.unwrap();
        }
    });
    zone.run("bob", "sub t --no-follow --out-dir out").ok();
    assert_eq!(files_under(&zone.path("out")).len(), 5);
    assert!(!outside.exists());
}

#[test]
fn the_back_ends_read_each_other() {
    let zone = Zone::with_topic("", "");
    let portable =
        |home, words| Running::start(zone.command(home, words).env("VEILBUS_BACKEND", "portable")).finish();
    portable("alice", "pub t slow").ok();
    zone.run("alice", "pub t fast").ok();
    assert_eq!(portable("bob", "sub t --no-follow").ok().lines(), ["slow", "fast"]);
    assert_eq!(zone.history("bob"), ["slow", "fast"]);
}

#[test]
fn a_file_replaces_nothing_and_follows_no_link() {
    let zone = Zone::with_topic("", "");
    let names = ["file", "folder", "link", "dangling"];
    std::fs::create_dir_all(zone.path("out/folder")).unwrap();
    for name in ["out/file", "out/1-file", "target"] {
        zone.write(name, "old");
    }
    for (link, target) in [("out/link", "target"), ("out/dangling", "absent")] {
        std::os::unix::fs::symlink(zone.path(target), zone.path(link)).unwrap();
    }
    for name in names {
        zone.write(name, "new");
    }
    zone.run("alice", &format!("pub t --file {}", names.join(" --file "))).ok();
    zone.run("bob", "sub t --no-follow --out-dir out").ok();
    assert!(["out/file", "out/1-file", "out/link", "target"].iter().all(|name| zone.read(name) == b"old"));
    assert!(!zone.path("absent").exists());
    for name in ["1-2-file", "2-folder", "3-link", "4-dangling"] {
        assert_eq!(zone.read(&format!("out/{name}")), b"new");
    }
}
