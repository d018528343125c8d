//! What earlier releases stored must open in this one.
//!
//! The folders in `tests/data` hold throwaway zones, with their secret keys. Never write one again: a new format
//! adds a folder beside them, with `scripts/make-fixture`.

use std::{fs, path::Path, sync::Mutex};

use base64::{Engine, prelude::BASE64_STANDARD};
use veilbus_envelope::identity::Role;
use veilbus_home::{db::Database, schema};
use veilbus_testkit::{Zone, nats};

/// Copies these entries of `format-2` into a zone's folder. The zones keep their addresses, so tests take turns.
pub fn format_2(entries: &str) -> Zone {
    static TURN: Mutex<()> = Mutex::new(());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-2");
    let mut zone = Zone::empty();
    zone.fixed_ports = Some(veilbus_home::lock(&TURN));
    for name in entries.split(' ') {
        match folder.join(name) {
            path if path.is_dir() => zone.copy(path.to_str().unwrap(), name),
            path => zone.write(name, fs::read(path).unwrap()),
        }
    }
    zone
}

#[test]
fn linked_zones_of_format_2_open_whole_with_every_lock() {
    let mut zone =
        format_2("hq hq-srv alice bob lab lab-srv carol day.sealed token.txt passphrase.txt hq.backup");
    zone.serve("hq-srv", "broker");
    zone.serve("lab-srv", "broker");
    let read = |home, words: &str| zone.run(home, &format!("sub {words} --no-follow")).ok();
    let locked =
        |home, words: &str| zone.run(home, &format!("{words} --passphrase-file passphrase.txt")).ok();

    let first = &read("bob", "t --format json").json_lines()[0];
    assert_eq!([&first["subject"], &first["headers"]["unit"]], ["icu/bed-3", "bpm"]);
    assert_eq!(read("bob", "meter").lines(), ["early", "on"]);
    assert_eq!(zone.run("bob", "open day.sealed --offline").ok().lines(), ["recorded"]);
    assert_eq!(read("bob", "records").lines(), ["fever"]);
    assert_eq!(read("bob", "load --format json").json()["sum"]["drops"], -3);
    assert_eq!(read("carol", "shared").lines(), ["linked"]);
    assert_eq!(zone.hq("requests list --json").json()[0]["note"], "night shift");

    // A new reader needs every epoch's secret, which the backup must have too.
    locked("restored", "authority restore hq.backup");
    zone.run("eve", "join hq/zone.pub --name eve --invite-file token.txt").ok();
    locked("restored", "sync");
    assert_eq!(read("eve", "meter").lines(), ["early", "on"]);
    locked("restored", "grant records eve --subscribe --policy true");
    assert_eq!(read("eve", "records").lines(), ["routine", "fever"]);
    locked("restored", "grant open eve --subscribe");
    assert_eq!(
        zone.run("eve", "sub open --from start --count 1 --format json").ok().json()["sum"]["drops"],
        7
    );
    locked("alice", "pub t repeated --id first");
    locked("alice", "pub t third");
    assert_eq!(read("bob", "t --durable d").lines(), ["second", "third"]);
    assert_eq!(read("bob", "t --group g").lines(), ["second", "third"]);
    locked("restored", "grant t eve --subscribe");
    assert_eq!(read("eve", "t").lines(), ["first", "second", "third"]);
}

#[test]
fn a_cluster_and_a_backup_of_format_2_open_whole() {
    let mut zone = format_2("far far-srv dan nats far.backup");
    let mut servers = nats::start(1, ["", ""]);
    servers.nodes[0].kill();
    zone.copy("nats", servers.nodes[0].folder.join("data").to_str().unwrap());
    servers.nodes[0].resume().unwrap();
    zone.serve("far-srv", &format!("broker {}", servers.options()));
    zone.run("far", "sync").ok();
    zone.run("dan", "pub t new").ok();
    assert_eq!(zone.history("dan"), ["moved", "journaled", "new"]);
    assert_eq!(zone.run("dan", "sub t --no-follow --group g").ok().lines(), ["journaled", "new"]);

    zone.run("far", "authority new-broker heir").ok();
    zone.kill("far-srv");
    zone.run("heir", "store copy far.backup heir").ok();
    zone.serve("heir", "broker");
    zone.run("far", "sync").ok().says("from 2 on are lost");
    zone.run("dan", "pub t restored").ok();
    assert_eq!(zone.history("dan"), ["moved", "restored"]);
    assert_eq!(zone.run("dan", "get t 10000000000000").ok().stdout, b"restored");
}

#[test]
fn a_file_of_a_newer_format_is_refused_by_name() {
    let zone = format_2("hq lab alice bob day.sealed offer.bin hq.backup far far-srv far.backup");
    let binary: fn(Vec<u8>) -> Vec<u8> = |bytes| [&[99], &bytes[1..]].concat();
    let armored: fn(Vec<u8>) -> Vec<u8> = |bytes| {
        let text = String::from_utf8(bytes).unwrap();
        let line = text.lines().skip_while(|line| !line.starts_with("-----")).nth(1).unwrap();
        let newer = [&[99], &BASE64_STANDARD.decode(line).unwrap()[1..]].concat();
        text.replacen(line, &BASE64_STANDARD.encode(newer), 1).into()
    };
    // SQLite keeps `user_version` in bytes 60 to 63.
    let database: fn(Vec<u8>) -> Vec<u8> = |bytes| [&bytes[..63], &[99], &bytes[64..]].concat();
    let framed: fn(Vec<u8>) -> Vec<u8> = |bytes| {
        let start = bytes.windows(2).position(|pair| pair == [1, 12]).unwrap();
        [&bytes[..start], &[99], &bytes[start + 1..]].concat()
    };
    for (file, newer, home, words) in [
        ("bob/identity.key", binary, "bob", "whoami"),
        ("alice/identity.key", binary, "alice", "whoami --passphrase-file hq/zone.pub"),
        ("bob/state.db", database, "bob", "topic list"),
        ("bob/state.db", database, "bob", "whoami"),
        ("hq/state.db", database, "hq", "member list"),
        ("far-srv/state.db", database, "far-srv", "whoami"),
        ("far.backup", database, "far-srv", "store copy far.backup copy.backup"),
        ("hq.backup", binary, "restored", "authority restore hq.backup"),
        ("offer.bin", binary, "hq", "link accept offer.bin --out link.bin"),
        ("hq/zone.pub", armored, "eve", "join hq/zone.pub --name eve"),
        ("bob/card.pub", armored, "hq", "member add bob/card.pub"),
        ("day.sealed", framed, "bob", "open day.sealed --offline"),
    ] {
        let old = zone.read(file);
        let new = newer(zone.read(file));
        zone.write(file, &new);
        let refusal = zone.run(home, words).says("format version 99").says("upgrade");
        // A sealed stream may come through a pipe, so it is the record that is named.
        let refusal = refusal.says(if file == "day.sealed" { "the record at byte 0" } else { file });
        assert!(refusal.status != Some(0) && zone.read(file) == new, "{file}");
        zone.write(file, old);
    }
}

#[test]
fn the_doctor_does_not_call_a_newer_database_sound() {
    let zone = format_2("bob");
    let old = zone.read("bob/state.db");
    zone.write("bob/state.db", [&old[..63], &[99], &old[64..]].concat());
    let report = zone.run("bob", "doctor").exits(1, "upgrade").lines().join("\n");
    assert!(report.contains("state.db: it has format version 99"), "{report}");
}

/// Every table's columns in their order, and the names of the indices and triggers.
fn structure(file: &Path) -> Vec<String> {
    let db = rusqlite::Connection::open(file).unwrap();
    let describe = "
        SELECT format('%s %s: %s %s %s %s %s', s.type, s.name, c.name, c.type, c.[notnull], c.dflt_value, c.pk)
        FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c ORDER BY s.name, c.cid";
    let mut select = db.prepare(describe).unwrap();
    select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_migrated_database_has_the_tables_of_a_new_one() {
    let old = format_2("hq hq-srv bob");
    let new = Zone::with_topic("", "");
    for (migrated, fresh, schema) in [
        ("hq", "hq", schema::of(Role::Authority)),
        ("bob", "bob", schema::of(Role::Member)),
        ("hq-srv", "srv", veilbus_broker::SCHEMA),
    ] {
        let migrated = old.path(migrated).join("state.db");
        let expected = structure(&new.path(fresh).join("state.db"));
        assert_ne!(structure(&migrated), expected);
        Database::open(&migrated, schema).unwrap();
        assert_eq!(structure(&migrated), expected);
    }
}

#[test]
fn a_database_older_than_any_release_is_refused_and_left_alone() {
    let zone = format_2("bob");
    let released = zone.read("bob/state.db");
    let older = [&released[..63], &[1], &released[64..]].concat();
    zone.write("bob/state.db", &older);
    zone.run("bob", "topic list").exits(1, "format version 1, which no release");
    assert!(zone.read("bob/state.db") == older);
}

#[test]
fn a_store_of_a_newer_format_is_refused_and_left_alone() {
    let mut zone = Zone::new("");
    zone.kill_broker();
    zone.store().pragma_update(None, "user_version", 99).unwrap();
    zone.run("srv", "broker").exits(1, "format version 99").says("upgrade");
    assert_eq!(zone.store().pragma_query_value(None, "user_version", |row| row.get(0)), Ok(99));
}
