//! The first start on a released store, when it is killed again and again or lacks the room.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rusqlite::{Connection, params};
use veilbus_broker::rules::Store;
use veilbus_home::Home;
use veilbus_testkit::{Zone, contains, files_under, forgery::checksum};

use crate::{
    job::{KILLED, wait_for},
    machine::Trouble,
    schedule::Dice,
    site::{Image, Site},
    small_disk::{SmallDisk, with_mounts},
};

/// The topic `shared` gets these batches. The first of them also has chunks.
const ADDED: std::ops::Range<u64> = 2..52;
const BODY_BYTES: usize = 200_000;
const CHUNKS: u64 = 30;
const ADDED_BYTES: u64 = (ADDED.end - ADDED.start + CHUNKS) * BODY_BYTES as u64;

fn body(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(BODY_BYTES / 8)
}

/// The fixture's broker as `srv`, with its reader bob, and with enough rows to take several steps. No reader would
/// accept the added rows, so they are compared at the store.
fn grown_release() -> Image {
    let zone = Zone::empty();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-2");
    for (from, to) in [("hq-srv", "srv"), ("bob", "bob")] {
        zone.copy(fixture.join(from).to_str().unwrap(), to);
    }
    let db = zone.store();
    let first =
        "SELECT topic, key, run, publisher FROM batches JOIN topics ON id = topic WHERE name = 'shared'";
    let (topic, key, run, publisher): (i64, u64, i64, Vec<u8>) =
        db.query_row(first, [], |row| row.try_into()).unwrap();
    db.execute_batch("BEGIN").unwrap();
    let upload = "INSERT INTO uploads VALUES (1, ?1, ?2, zeroblob(16), ?3, 0, NULL)";
    db.execute(upload, params![topic, publisher, CHUNKS]).unwrap();
    for index in 0..CHUNKS {
        let body = body(1000 + index);
        let row = params![index, checksum(&[1, index], &[&body]), body];
        db.execute("INSERT INTO chunks VALUES (1, ?1, ?2, ?3)", row).unwrap();
    }
    for seq in ADDED {
        let body = body(seq);
        let sum = checksum(&[seq, 1, 1, 0, key], &[&publisher, &body]);
        let upload = (seq == ADDED.start).then_some(1);
        let insert = "INSERT INTO batches VALUES (?1, ?2, 1, 1, ?3, ?4, ?2 - 1, ?5, 0, length(?8), 0, ?6, ?7, ?8, NULL)";
        db.execute(insert, params![topic, seq, key, run, upload, publisher, sum, body]).unwrap();
    }
    db.execute("UPDATE topics SET end_seq = ?2 WHERE id = ?1", params![topic, ADDED.end]).unwrap();
    db.execute_batch("COMMIT").unwrap();
    drop(db);
    Image::of(&zone)
}

fn room_used(site: &Site) -> u64 {
    let files = files_under(&site.zone.path("srv")).into_iter().filter(|file| !file.ends_with("reserve"));
    files.filter_map(|file| fs::metadata(file).ok()).map(|metadata| metadata.blocks() * 512).sum()
}

/// The broker must be running, and is stopped.
fn assert_migrated_whole(site: &mut Site) {
    assert_eq!(site.ok("bob", "sub meter --no-follow"), ["early", "on"]);
    assert_eq!(site.ok("bob", "sub records --no-follow"), ["fever"]);
    assert_eq!(site.ok("bob", "sub t --no-follow").len(), 2);
    wait_for("the room of interrupted steps", || room_used(site) < ADDED_BYTES * 3 / 2 + (2 << 20));
    site.kill_broker();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::open(&Home::open(&site.zone.path("srv")).unwrap()).unwrap();
        let topic = || "shared".parse().unwrap();
        for seq in ADDED {
            let batch = store.read(topic(), seq..seq + 1).await.unwrap().batches.remove(0).unwrap();
            assert!(batch.seq == seq && batch.body == body(seq), "batch {seq}");
        }
        for index in 0..CHUNKS {
            let chunk = store.chunk(topic(), ADDED.start, index).await.unwrap();
            assert!(chunk.body.unwrap() == body(1000 + index), "chunk {index}");
        }
    });
    assert!(site.zone.read("srv/state.db").len() < 1 << 20);
}

#[test]
fn a_migration_that_is_killed_again_and_again_loses_nothing_and_leaves_no_key_in_the_database() {
    let image = grown_release();
    for seed in 1..=2 {
        let mut dice = Dice(seed);
        let mut site = Site::new(&image);
        let samples = key_samples(&site.zone.store());
        let mut kills = 0;
        loop {
            let trouble = dice.pick(&[Trouble::Kill, Trouble::PowerCut]);
            let spared = dice.below(10 + kills * kills);
            site.note(format!("== {trouble:?} after {spared} operations"));
            site.machine("srv").arm(trouble, spared);
            site.start_broker();
            let broker = site.broker.as_mut().unwrap();
            wait_for("the broker", || broker.has_ended() || broker.stderr().contains("listening on "));
            if broker.stderr().contains("listening on ") {
                break;
            }
            assert_eq!(site.watch_broker().unwrap().status, KILLED);
            kills += 1;
        }
        assert!(kills >= 15, "only {kills} starts were cut short");
        site.kill_broker();
        site.machine("srv").mend();
        site.start_broker();
        assert!(site.await_broker());
        for file in files_under(&site.zone.path("srv"))
            .iter()
            .filter(|file| !file.starts_with(site.zone.path("srv/store")))
        {
            let bytes = fs::read(file).unwrap();
            assert!(!samples.iter().any(|sample| contains(&bytes, sample)), "{} has a key", file.display());
        }
        assert_migrated_whole(&mut site);
    }
}

/// A piece of each re-encryption key.
fn key_samples(db: &Connection) -> Vec<Vec<u8>> {
    let mut select = db
        .prepare("SELECT substr(broker_part, 5000, 24) FROM keys WHERE length(broker_part) > 6000")
        .unwrap();
    let samples: Vec<_> = select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert!(!samples.is_empty());
    samples
}

#[test]
fn a_migration_that_lacks_room_says_how_much_it_needs_and_changes_nothing() {
    with_mounts(|| {
        let mut site = Site::new(&grown_release());
        let disk = SmallDisk::under(&site.zone, "srv", 80);
        disk.leave(ADDED_BYTES / 2);
        let before = site.zone.read("srv/state.db");
        site.start_broker();
        assert!(!site.await_broker());
        let exit = site.watch_broker().unwrap();
        assert_eq!(exit.status, 1);
        assert!(site.zone.read("srv/state.db") == before);

        // What it asks for is enough.
        let needed =
            exit.stderr.split_once(" needs ").and_then(|(_, rest)| rest.split_once(" MiB of free disk"));
        let needed_mib: u64 = needed.expect(&exit.stderr).0.parse().unwrap();
        disk.empty();
        disk.leave((needed_mib << 20) + (64 << 10));
        site.start_broker();
        assert!(site.await_broker());
        disk.empty();
        assert_migrated_whole(&mut site);
    });
}
