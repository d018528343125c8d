//! The embedded store on real files. A crash is a copy of the files, taken while the writer holds its transaction open.

use std::{
    fs,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures_util::future::join_all;
use tempfile::TempDir;
use veilbus_envelope::{
    Digest, Name, Reason, Result,
    batch::Contents,
    identity::Identity,
    ledger::Ledger,
    lock::{Lock, NevSet},
    random::SystemRng,
    statement::{Change, TopicStep, ZoneStep},
};
use veilbus_home::{DATABASE, STORE, WRITE_AHEAD, db::Database, files};

use super::{
    open::{open, open_writer},
    queue::Queue,
};
use crate::{Append, NewKey, RunId, SCHEMA, Store, append::PutBatch, engine::Job, statements::save_all};

const TOPICS: [&str; 2] = ["a", "b"];
const BLOCK_BYTES: usize = 4096;

struct Zone {
    folder: TempDir,
    authority: Identity,
    broker: Identity,
    ledger: Ledger,
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn dice(seed: u64) -> u64 {
    u64::from_le_bytes(Digest::of("a test's dice", &[&seed.to_le_bytes()]).prefix())
}

/// Message `number` of the topic's one run, which is the log's message `number + 1`.
fn message(topic: &str, number: u64, bytes: usize) -> PutBatch {
    let batch = Append {
        epoch: 1,
        sealed_in: 1,
        acknowledged: 0,
        contents: Contents { first: number, count: 1, upload: None },
        tag: [1; 10],
        attributes: None,
        key: (number == 0).then(|| NewKey { record: "record".into(), capsule: Bytes::new() }),
        body: body(topic, number, bytes),
    };
    PutBatch { run: RunId { topic: name(topic), publisher: Digest([1; 32]), token: [2; 16] }, batch }
}

fn body(topic: &str, number: u64, bytes: usize) -> Bytes {
    format!("{topic}{number:07}").repeat(bytes.div_ceil(8)).into()
}

async fn append_all(store: &Store, topic: &str, numbers: Range<u64>, bytes: impl Fn(u64) -> usize) {
    let stored = numbers.clone().map(|number| store.engine.write(message(topic, number, bytes(number))));
    for (number, seq) in numbers.zip(join_all(stored).await) {
        assert_eq!(seq.unwrap(), Ok(number + 1));
    }
}

/// Where the log ends, and the numbers of its sound messages, each of which must have its own body.
async fn sound(store: &Store, topic: &str) -> (u64, Vec<u64>) {
    let mut seqs = Vec::new();
    loop {
        let page = store.read(name(topic), seqs.last().map_or(0, |seq| seq + 1)..1 << 60).await.unwrap();
        let before = seqs.len();
        for batch in page.batches.into_iter().flatten() {
            assert!(batch.body == body(topic, batch.seq - 1, batch.body.len()));
            seqs.push(batch.seq);
        }
        if seqs.len() == before {
            return (page.extent.end_seq, seqs);
        }
    }
}

async fn reclaim_all(store: &Store) {
    while store.reclaim().await.unwrap() {}
}

fn segments(home: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(home.join(STORE)).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some());
    paths.sort();
    paths
}

fn room_used(paths: &[PathBuf]) -> u64 {
    paths.iter().map(|path| path.metadata().unwrap().blocks() * 512).sum()
}

fn edit(path: &Path, change: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

impl Zone {
    async fn new() -> Self {
        let authority = Identity::authority(name("zone"), &mut SystemRng);
        let broker = Identity::broker(name("main"), authority.zone_key(), &mut SystemRng);
        let mut ledger = Ledger::new(authority.zone_key());
        let steps = vec![
            ZoneStep::Found(name("zone")),
            ZoneStep::AddAddress("localhost:7420".parse().unwrap()),
            ZoneStep::AddBroker(name("main"), broker.id()),
        ];
        let founding = ledger.sign(authority.signing_key(), 0, Change::Zone(steps)).unwrap();
        let mut zone = Self { folder: tempfile::tempdir().unwrap(), authority, broker, ledger };
        let file = zone.home().join(DATABASE);
        files::create_secret(&file).unwrap();
        Database::open(&file, SCHEMA).unwrap().write(|db| save_all(db, &[founding])).unwrap();
        let store = zone.open(zone.home()).unwrap();
        for topic in TOPICS {
            let steps = vec![
                TopicStep::Create(Lock::Compact(NevSet::Prime512)),
                TopicStep::NewEpoch { salt: [0; 16] },
            ];
            zone.change(&store, topic, steps).await;
        }
        zone
    }

    fn home(&self) -> &Path {
        self.folder.path()
    }

    fn open(&self, home: &Path) -> Result<Store> {
        Ok(Store { engine: open(home, &self.broker)?, cluster: None })
    }

    async fn change(&mut self, store: &Store, topic: &str, steps: Vec<TopicStep>) {
        let statement = self.ledger.sign(self.authority.signing_key(), 0, Change::Topic(name(topic), steps));
        store.accept(None, statement.unwrap().bytes).await.unwrap();
    }

    /// Commits each message as an entry of one block, and returns the files as a crash would then leave them.
    fn crash_after(&self, messages: impl IntoIterator<Item = PutBatch>) -> TempDir {
        let mut writer = open_writer(self.home(), &self.broker).unwrap().unwrap();
        let queue = Queue::new(writer.is_ahead());
        for message in messages {
            let (reply, mut answer) = tokio::sync::oneshot::channel();
            queue.push(Job { change: message.into(), queued: tokio::time::Instant::now(), reply });
            writer.work(&queue, queue.next_for_writer(None).unwrap());
            assert!(answer.try_recv().unwrap().is_ok() && queue.is_ahead());
        }
        copy_of(self.home())
    }
}

fn copy_of(home: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join(STORE)).unwrap();
    for file in ["state.db", "state.db-wal", "store/write-ahead", "store/keys"] {
        fs::copy(home.join(file), copy.path().join(file)).unwrap();
    }
    copy
}

#[tokio::test]
async fn bodies_of_every_size_come_back_in_order_wherever_they_lie() {
    let zone = Zone::new().await;
    let bytes = |number| [10, 2000, 9000, 70_000, 300_000][dice(number) as usize % 5];
    let store = zone.open(zone.home()).unwrap();
    join_all(TOPICS.map(|topic| append_all(&store, topic, 0..60, bytes))).await;
    for number in 60..80 {
        append_all(&store, "a", number..number + 1, |_| 30_000).await;
    }
    let expected = [(81, Vec::from_iter(1..81)), (61, Vec::from_iter(1..61))];
    assert_eq!(join_all(TOPICS.map(|topic| sound(&store, topic))).await, expected);
    let in_rows = || {
        let sql = "SELECT max(length(body)) FROM batches JOIN topics ON id = topic WHERE name = 'a'";
        store.engine.read(|db| Ok(db.query_row(sql, [], |row| row.get::<_, u64>(0))?))
    };
    assert!(in_rows().await.unwrap() >= 30_000);
    reclaim_all(&store).await;
    assert_eq!(in_rows().await.unwrap(), 16);
    drop(store);
    let store = zone.open(zone.home()).unwrap();
    reclaim_all(&store).await;
    assert_eq!(join_all(TOPICS.map(|topic| sound(&store, topic))).await, expected);
}

#[tokio::test]
async fn a_torn_last_entry_is_cut_off_and_damage_before_it_keeps_its_numbers() {
    let zone = Zone::new().await;
    // The entries hold a1 b1 a2 b2 a3 b3 a4 a5.
    let order = [("a", 0), ("b", 0), ("a", 1), ("b", 1), ("a", 2), ("b", 2), ("a", 3), ("a", 4)];
    let crash = zone.crash_after(order.map(|(topic, number)| message(topic, number, 100)));
    for (harmed, a, b) in [
        (0..0, (6, vec![1, 2, 3, 4, 5]), (4, vec![1, 2, 3])),
        (7..8, (5, vec![1, 2, 3, 4]), (4, vec![1, 2, 3])),
        (2..3, (6, vec![1, 3, 4, 5]), (4, vec![1, 2, 3])),
        (3..7, (6, vec![1, 2, 5]), (4, vec![1])),
        // The run's key record has gone with its first message.
        (1..2, (6, vec![1, 2, 3, 4, 5]), (4, vec![])),
    ] {
        let home = copy_of(crash.path());
        edit(&home.path().join(STORE).join(WRITE_AHEAD), |file| {
            harmed.clone().for_each(|entry| file[entry * BLOCK_BYTES + 60] ^= 1);
        });
        for _start in 0..2 {
            let store = zone.open(home.path()).unwrap();
            assert_eq!(
                [sound(&store, "a").await, sound(&store, "b").await],
                [a.clone(), b.clone()],
                "{harmed:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_store_that_cannot_know_what_it_has_lost_does_not_start() {
    let zone = Zone::new().await;
    let older = fs::read(zone.home().join(DATABASE)).unwrap();
    append_all(&zone.open(zone.home()).unwrap(), "a", 0..1, |_| 10).await;
    let crash = zone.crash_after([message("b", 0, 10)]);
    let harms: [&dyn Fn(&Path); 4] = [
        &|home| edit(&home.join(STORE).join(WRITE_AHEAD), |file| file[..512].fill(0)),
        &|home| fs::remove_file(home.join(STORE).join(WRITE_AHEAD)).unwrap(),
        &|home| edit(&home.join(STORE).join(WRITE_AHEAD), |file| file.fill(0)),
        &|home| {
            fs::remove_file(home.join("state.db-wal")).unwrap();
            fs::write(home.join(DATABASE), &older).unwrap();
        },
    ];
    for harm in harms {
        let home = copy_of(crash.path());
        harm(home.path());
        for _start in 0..2 {
            assert_eq!(zone.open(home.path()).err().unwrap().reason(), Some(Reason::Damaged));
        }
    }
}

#[tokio::test]
async fn a_database_that_is_out_of_date_is_noticed_after_an_idle_start_too() {
    let zone = Zone::new().await;
    drop(zone.open(zone.home()).unwrap());
    let older = fs::read(zone.home().join(DATABASE)).unwrap();
    for number in 0..2 {
        append_all(&zone.open(zone.home()).unwrap(), "a", number..number + 1, |_| 10).await;
    }
    drop(zone.open(zone.home()).unwrap());
    fs::write(zone.home().join(DATABASE), older).unwrap();
    assert_eq!(zone.open(zone.home()).err().unwrap().reason(), Some(Reason::Damaged));
}

#[tokio::test]
async fn a_change_that_fails_takes_no_acknowledged_record_with_it() {
    let zone = Zone::new().await;
    let store = zone.open(zone.home()).unwrap();
    for number in 0..20 {
        append_all(&store, "a", number..number + 1, |_| 10).await;
        assert!(store.engine.write(message("absent", 0, 10)).await.is_err());
        assert_eq!(store.extent(name("a")).await.unwrap().end_seq, number + 2);
    }
    assert_eq!(sound(&store, "a").await, (21, Vec::from_iter(1..21)));
}

#[tokio::test]
async fn damage_to_a_segment_costs_only_its_own_batches_and_is_no_end_of_the_log() {
    let zone = Zone::new().await;
    let store = zone.open(zone.home()).unwrap();
    for number in 0..12 {
        append_all(&store, "a", number..number + 1, |_| 32 * BLOCK_BYTES).await;
    }
    drop(store);
    edit(&segments(zone.home())[0], |file| {
        file[40 * BLOCK_BYTES..270 * BLOCK_BYTES].fill(0);
        *file.last_mut().unwrap() ^= 1;
    });
    let store = zone.open(zone.home()).unwrap();
    reclaim_all(&store).await;
    assert_eq!(sound(&store, "a").await, (13, vec![1, 10, 11]));
    let page = store.read(name("a"), 2..13).await.unwrap();
    assert!(matches!(&page.batches[..], [Err(_), Ok(batch), ..] if batch.seq == 10));
}

#[tokio::test]
async fn a_deletion_gives_back_the_room_of_segments_and_of_the_database() {
    let mut zone = Zone::new().await;
    let store = zone.open(zone.home()).unwrap();
    append_all(&store, "a", 0..4000, |number| if number % 200 == 0 { 300_000 } else { 900 }).await;
    append_all(&store, "b", 0..2, |_| 100_000).await;
    drop(store);
    let store = zone.open(zone.home()).unwrap();
    let database = [zone.home().join(DATABASE)];
    assert!(room_used(&segments(zone.home())) > 6_000_000 && room_used(&database) > 3_000_000);
    zone.change(&store, "a", vec![TopicStep::Delete]).await;
    reclaim_all(&store).await;
    assert!(room_used(&segments(zone.home())) < 220_000 && room_used(&database) < 500_000);
    assert_eq!(sound(&store, "a").await, (4001, vec![]));
    assert_eq!(sound(&store, "b").await, (3, vec![1, 2]));
}

#[tokio::test]
async fn a_segment_that_was_stale_at_the_start_does_not_lend_its_number() {
    let mut zone = Zone::new().await;
    let store = zone.open(zone.home()).unwrap();
    append_all(&store, "a", 0..1, |_| 100_000).await;
    zone.change(&store, "a", vec![TopicStep::Delete]).await;
    while store.purge().await.unwrap() {}
    drop(store);
    let stale = segments(zone.home());
    fs::remove_file(&stale[0]).unwrap();
    let store = zone.open(zone.home()).unwrap();
    append_all(&store, "b", 0..1, |_| 100_000).await;
    assert!(segments(zone.home()) > stale);
}

#[tokio::test]
async fn a_replacement_that_was_cut_short_leaves_the_store_whose_database_is_there() {
    let [old, new] = [Zone::new().await, Zone::new().await];
    append_all(&old.open(old.home()).unwrap(), "a", 0..1, |_| 100_000).await;
    append_all(&new.open(new.home()).unwrap(), "a", 0..2, |_| 200_000).await;
    let incoming = old.home().join("store.incoming");
    fs::rename(new.home().join(STORE), &incoming).unwrap();

    // Before the commit, the waiting files are another store's.
    assert_eq!(sound(&old.open(old.home()).unwrap(), "a").await, (2, vec![1]));
    assert!(!incoming.exists());

    // After it they are the database's own, whatever is left of the others.
    fs::rename(old.home().join(STORE), &incoming).unwrap();
    fs::create_dir(old.home().join(STORE)).unwrap();
    assert_eq!(sound(&old.open(old.home()).unwrap(), "a").await, (2, vec![1]));

    // A home that has gone over to a cluster keeps no such files either.
    let mut database = Database::open_unmigrated(&old.home().join(DATABASE)).unwrap();
    database.write(|db| Ok(db.execute("UPDATE journal SET has_moved = 1", [])?)).unwrap();
    fs::create_dir(&incoming).unwrap();
    drop(old.open(old.home()).unwrap());
    assert!(!incoming.exists());
}
