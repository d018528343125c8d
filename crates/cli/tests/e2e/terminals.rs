//! Text that others chose cannot drive a reader's terminal.

use tokio::runtime::Runtime;
use veilbus_client::{Client, Labels, PublishOptions, RequestOptions};
use veilbus_testkit::{Ended, Zone};
use veilbus_wire::{Damaged, item::Item};

use crate::liar::Liar;

/// It sets the title and the clipboard, clears the screen, overwrites the line and reverses what follows.
const HOSTILE: &str = "\x1b]0;title\x07\x1b]52;c;eA==\x07\x1b[2J\u{9b}2J\r\x08\x7f\u{202e}the-end";

/// Checks that the text was shown that often, and none of its special characters with it.
#[track_caller]
fn harmless(ended: Ended, status: i32, times: usize) {
    let shown = String::from_utf8(ended.exits(status, "").stdout).unwrap().replace("\r\n", "\n");
    assert_eq!(shown.matches("the-end").count(), times, "{shown:?}");
    assert!(shown.chars().all(|c| c == '\n' || !c.is_control() && c != '\u{202e}'), "{shown:?}");
}

#[test]
fn payloads_subjects_headers_and_file_names_are_spelled_out() {
    let zone = Zone::with_topic("--lock compact", "");
    Runtime::new().unwrap().block_on(async {
        let client = Client::open(zone.path("alice")).unwrap();
        let labels = Labels::new().subject(HOSTILE).header(HOSTILE, HOSTILE).file_name(HOSTILE);
        // With a lone byte that some terminals take for the start of a command.
        let payload = [HOSTILE.as_bytes(), b"\x9b2J"].concat();
        let file = tokio::fs::File::create(zone.path("sealed")).await.unwrap();
        let sealer = client.sealer("t", PublishOptions::new(), file).await.unwrap();
        for publisher in [client.publisher("t", PublishOptions::new()).await.unwrap(), sealer] {
            publisher.publish(&payload, &labels).await.unwrap();
        }
    });
    for (words, times) in [
        ("sub t --no-follow", 1),
        ("sub t --no-follow --format raw", 1),
        ("sub t --no-follow --format json", 4),
        ("sub t --no-follow --out-dir out", 1),
        ("sub t --no-follow --out-dir out --format json", 5),
        ("get t 1", 1),
        ("ls t", 2),
        ("ls t --json", 4),
        ("open sealed", 1),
    ] {
        harmless(zone.run_on_terminal("bob", words), 0, times);
    }
}

#[test]
fn a_members_note_is_spelled_out_to_the_authority() {
    let zone = Zone::with_topic("", "carol");
    let options = RequestOptions::new().subscribe(true).note(HOSTILE);
    Runtime::new()
        .unwrap()
        .block_on(Client::open(zone.path("carol")).unwrap().request("t", options))
        .unwrap();
    for words in ["requests list", "requests list --json"] {
        harmless(zone.run_on_terminal("hq", words), 0, 1);
    }
}

#[test]
fn a_brokers_words_are_spelled_out() {
    let zone = Zone::with_topic("", "");
    zone.run("alice", "pub t hello").ok();
    let liar = Liar::new(&zone);
    liar.lie(|items: &mut Vec<Item>| {
        if let Item::Start(start) = &mut items[0] {
            start.trouble = HOSTILE.into();
        }
        items[1] = Item::Damaged(Damaged { end_seq: 2, cause: HOSTILE.into() });
    });
    harmless(zone.run_on_terminal("bob", &format!("sub t --no-follow {}", liar.option)), 4, 2);
}
