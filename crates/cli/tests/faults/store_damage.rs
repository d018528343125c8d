//! The embedded store under load: seeded crashes with torn writes, and then damage to each of its files in turn.
//!
//! The checker goes by sequence numbers. Each one that a publisher or a reader has been told stands for that message for
//! good, and a later reader gets the message or is told the range in which it is lost.

use std::{
    collections::BTreeMap,
    env, fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{runtime::Runtime, task::JoinHandle};
use veilbus_client::{Client, Event, Labels, PublishOptions, Result, Start, SubscribeOptions};
use veilbus_home::lock;
use veilbus_testkit::{files_under, stored};

use crate::{
    job::wait_for,
    machine::Trouble,
    schedule::Dice,
    site::{Image, Lock, Site},
};

const CRASHES: usize = 6;
const BLOCK: usize = 4096;
/// Each publisher's topic, the size of its messages, how many it sends at a time, and its pause after them.
const LOADS: [(&str, usize, usize, u64); 4] =
    [("t", 20, 1, 2), ("t", 3000, 1, 10), ("u", 16_000, 20, 200), ("u", 1_200_000, 1, 700)];
const TOPICS: [&str; 2] = ["t", "u"];

/// What a message's payload is made from.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Payload {
    id: u64,
    bytes: usize,
}

impl Payload {
    fn new(bytes: usize) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(1);
        Self { id: MADE.fetch_add(1, Ordering::Relaxed), bytes }
    }

    fn to_bytes(self) -> Vec<u8> {
        self.id.to_le_bytes().repeat(self.bytes.div_ceil(8))[..self.bytes].to_vec()
    }

    fn of(bytes: &[u8]) -> Self {
        let payload = Self { id: u64::from_le_bytes(bytes[..8].try_into().unwrap()), bytes: bytes.len() };
        assert!(payload.to_bytes() == bytes, "{payload:?} was altered");
        payload
    }
}

/// The message that each topic's numbers are known to stand for.
#[derive(Clone, Default)]
struct Numbers(BTreeMap<(&'static str, u64), Payload>);

impl Numbers {
    fn learn(&mut self, topic: &'static str, seq: u64, payload: Payload) {
        let known = *self.0.entry((topic, seq)).or_insert(payload);
        assert_eq!(known, payload, "number {seq} of {topic} is used twice");
    }

    /// The known messages of `topic` that the reading neither delivered nor reported.
    fn skipped_by(&self, topic: &str, reading: &Reading) -> Vec<u64> {
        let seqs = self.0.keys().filter(|(its_topic, _)| *its_topic == topic).map(|(_, seq)| *seq);
        let is_reported = |seq: &u64| reading.reported.iter().any(|range| range.contains(seq));
        seqs.filter(|seq| !reading.delivered.contains_key(seq) && !is_reported(seq)).collect()
    }
}

/// What a reader of a whole topic got.
#[derive(Default)]
struct Reading {
    delivered: BTreeMap<u64, Payload>,
    reported: Vec<Range<u64>>,
}

fn client(site: &Site, home: &str, timeout: Duration) -> Result<Client> {
    Ok(Client::open(site.zone.path(home))?
        .with_broker(&site.proxy.address.to_string())?
        .with_timeout(timeout))
}

async fn read_all(reader: Client, topic: &str) -> Result<Reading> {
    let options = SubscribeOptions::new().start(Start::Beginning).follow(false);
    let mut subscription = reader.subscribe(topic, options).await?;
    let mut reading = Reading::default();
    while let Some(event) = subscription.next().await? {
        match event {
            Event::Message(message) => match message.bytes().await {
                Ok(bytes) => assert_eq!(reading.delivered.insert(message.seq(), Payload::of(&bytes)), None),
                Err(_) => reading.reported.push(message.seq()..message.seq() + 1),
            },
            Event::Rejected { seqs, .. } => reading.reported.push(seqs),
            _ => {}
        }
    }
    Ok(reading)
}

/// Publishers, and a reader of `t`, that work until they are stopped.
struct Load {
    numbers: Arc<Mutex<Numbers>>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    fn start(runtime: &Runtime, site: &Site) -> Self {
        let patient = |home| client(site, home, Duration::from_secs(3600)).unwrap();
        let numbers = Arc::new(Mutex::default());
        let mut clients = vec![runtime.spawn(Self::follow(patient("carol"), numbers.clone()))];
        for load in LOADS {
            clients.push(runtime.spawn(Self::publish(patient("alice"), load, numbers.clone())));
        }
        Self { numbers, clients }
    }

    async fn publish(
        alice: Client,
        (topic, bytes, burst, pause_ms): (&'static str, usize, usize, u64),
        numbers: Arc<Mutex<Numbers>>,
    ) {
        let publisher = alice.publisher(topic, PublishOptions::new()).await.unwrap();
        loop {
            let mut sent = Vec::new();
            for payload in (0..burst).map(|_| Payload::new(bytes)) {
                sent.push((publisher.send(&payload.to_bytes(), &Labels::new()).await.unwrap(), payload));
            }
            for (receipt, payload) in sent {
                let seq = receipt.stored().await.unwrap().expect("the broker says where a recent batch went");
                lock(&numbers).learn(topic, seq, payload);
            }
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        }
    }

    async fn follow(carol: Client, numbers: Arc<Mutex<Numbers>>) {
        let mut subscription =
            carol.subscribe("t", SubscribeOptions::new().start(Start::Beginning)).await.unwrap();
        loop {
            match subscription.next().await.unwrap().unwrap() {
                Event::Message(message) => {
                    lock(&numbers).learn("t", message.seq(), Payload::of(message.inline().unwrap()))
                }
                other => panic!("a crash has cost the reader {other:?}"),
            }
        }
    }

    fn await_progress(&self, messages: usize) {
        let known = || lock(&self.numbers).0.len();
        let wanted = known() + messages;
        wait_for("messages", || {
            assert!(!self.clients.iter().any(JoinHandle::is_finished), "a client has failed");
            known() >= wanted
        });
    }

    /// Ends the clients, which must have been waiting for the broker.
    fn stop(self, runtime: &Runtime) -> Numbers {
        for client in self.clients {
            client.abort();
            assert!(runtime.block_on(client).unwrap_err().is_cancelled(), "a client has failed");
        }
        lock(&self.numbers).clone()
    }
}

fn store_files(site: &Site) -> Vec<PathBuf> {
    let mut files = files_under(&site.zone.path("srv"));
    files.retain(|file| !file.ends_with("identity.key") && fs::metadata(file).unwrap().len() > 0);
    files.sort();
    files
}

fn is_segment(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "segment")
}

/// Leaves a part of a write that was never synced after the end of each file that grows.
fn tear_tails(site: &Site, dice: &mut Dice) {
    for file in store_files(site).iter().filter(|file| is_segment(file) || file.ends_with("keys")) {
        let mut bytes = fs::read(file).unwrap();
        let torn = dice.below(bytes.len().min(3 * BLOCK) as u64) as usize;
        bytes.extend_from_within(..torn);
        fs::write(file, bytes).unwrap();
    }
}

/// Returns the homes of a broker that was killed in the middle of its work.
fn crash_under_load(dice: &mut Dice) -> (Image, Numbers) {
    let mut site = Site::serving(Image::new_zone(Lock::Compact));
    site.ok("hq", "topic create u --lock compact");
    site.ok("hq", "grant u alice --publish");
    site.ok("hq", "grant u bob --subscribe");
    let runtime = Runtime::new().unwrap();
    let load = Load::start(&runtime, &site);
    for _ in 0..CRASHES {
        load.await_progress(10 + dice.below(60) as usize);
        let trouble = dice.pick(&[Trouble::Kill, Trouble::PowerCut, Trouble::PowerCut]);
        let spared = dice.below(150);
        site.note(format!("== {trouble:?} after {spared} operations"));
        site.machine("srv").arm(trouble, spared);
        wait_for("the crash", || site.watch_broker().is_some());
        tear_tails(&site, dice);
        // Half of the recoveries are cut short too.
        if dice.one_in(2) {
            site.machine("srv").arm(Trouble::PowerCut, dice.below(20));
            site.start_broker();
            wait_for("the crash", || site.watch_broker().is_some());
        }
        site.start_broker();
        assert!(site.await_broker(), "the broker does not start after a crash");
    }
    load.await_progress(20);
    site.kill_broker();
    let numbers = load.stop(&runtime);
    let image = Image::of(&site.zone);
    // The end of the runtime waits for what the publishers have queued.
    site.start_broker();
    assert!(site.await_broker());
    drop(runtime);
    (image, numbers)
}

async fn publish_one(site: &Site, topic: &'static str, numbers: &mut Numbers) -> Result<()> {
    let publisher =
        client(site, "alice", Duration::from_secs(20))?.publisher(topic, PublishOptions::new()).await?;
    let payload = Payload::new(20);
    let seq = publisher.publish(&payload.to_bytes(), &Labels::new()).await?.unwrap();
    numbers.learn(topic, seq, payload);
    Ok(())
}

/// Publishes on each topic and then reads it, and returns how many ranges were reported.
fn audit(runtime: &Runtime, site: &Site, mut numbers: Numbers) -> Result<usize> {
    let mut reported = 0;
    for topic in TOPICS {
        runtime.block_on(publish_one(site, topic, &mut numbers))?;
        let reading = runtime.block_on(read_all(client(site, "bob", Duration::from_secs(20))?, topic))?;
        for (seq, payload) in &reading.delivered {
            numbers.learn(topic, *seq, *payload);
        }
        assert_eq!(
            numbers.skipped_by(topic, &reading),
            [0; 0],
            "messages of {topic} were skipped in silence"
        );
        reported += reading.reported.len();
    }
    Ok(reported)
}

/// The part of the write-ahead segment before its newest entry, or after it if it is the first. Damage to that entry
/// itself cannot be told from a write that the crash has torn.
fn beside_newest_entry(file: &[u8]) -> Range<usize> {
    let entries = stored::write_ahead_entries(file);
    match entries.iter().max_by_key(|(_, number)| number).unwrap() {
        (0, _) => entries[1].0..file.len(),
        (newest, _) => 0..*newest,
    }
}

/// Flips a bit or zeroes a range, starting where the file holds something.
fn damage(site: &Site, file: &Path, zeroes: bool, dice: &mut Dice) {
    let mut bytes = fs::read(file).unwrap();
    let exposed = if file.ends_with("write-ahead") { beside_newest_entry(&bytes) } else { 0..bytes.len() };
    let is_used = |start: &usize| bytes[*start..].iter().take(BLOCK).any(|byte| *byte != 0);
    let used: Vec<_> = exposed.clone().step_by(BLOCK).filter(is_used).collect();
    let block = dice.pick(&used);
    let used_bytes = bytes[block..].iter().take(BLOCK).rposition(|byte| *byte != 0).unwrap_or(0) + 1;
    let start = block + dice.below(used_bytes as u64) as usize;
    if zeroes {
        let end = exposed.end.min(start + dice.pick(&[512, BLOCK, 16 * BLOCK]));
        site.note(format!("== bytes {start}..{end} of {} are zeroed", file.display()));
        bytes[start..end].fill(0);
    } else {
        site.note(format!("== byte {start} of {} is flipped", file.display()));
        bytes[start] ^= 1 << dice.below(8);
    }
    fs::write(file, bytes).unwrap();
}

/// Damages one file whose name ends so, and audits what is left.
fn audit_damaged(
    runtime: &Runtime,
    image: &Image,
    numbers: &Numbers,
    ending: &str,
    zeroes: bool,
    dice: &mut Dice,
) {
    let mut site = Site::new(image);
    let files = store_files(&site);
    let matching: Vec<_> = files.iter().filter(|file| file.to_string_lossy().ends_with(ending)).collect();
    let file = dice.pick(&matching);
    damage(&site, file, zeroes, dice);
    // No range can be told from a damaged index, or without the newest entries, so an error that says so is the report.
    let has_lost_start = || stored::write_ahead_entries(&fs::read(file).unwrap())[0].0 > 0;
    let may_refuse = ending.starts_with("state.db") || ending == "write-ahead" && has_lost_start();
    site.start_broker();
    if !site.await_broker() {
        let exit = site.watch_broker().unwrap();
        assert!(may_refuse && exit.status == 4, "{exit:?}");
        return;
    }
    if ending == "keys" {
        // The first use of a damaged key drops it, and the authority's next push replaces it.
        for topic in TOPICS {
            site.spawn("alice", &format!("pub {topic} --lines --timeout 0s")).finish();
            site.spawn("bob", &format!("sub {topic} --no-follow --count 1 --timeout 0s")).finish();
        }
        site.ok("hq", "sync");
    }
    match audit(runtime, &site, numbers.clone()) {
        Ok(reported) => assert!(ending != "keys" || reported == 0),
        Err(failure) => assert!(may_refuse, "{failure}"),
    }
}

fn play(seed: u64) {
    println!("seed {seed}");
    let mut dice = Dice(seed);
    let runtime = Runtime::new().unwrap();
    let (image, numbers) = crash_under_load(&mut dice);
    assert_eq!(audit(&runtime, &Site::serving(&image), numbers.clone()), Ok(0));
    for ending in [".segment", "write-ahead", "keys", "state.db", "state.db-wal"] {
        for zeroes in [false, true] {
            audit_damaged(&runtime, &image, &numbers, ending, zeroes, &mut dice);
        }
    }
}

#[test]
fn crashes_lose_nothing_and_damage_is_reported_by_range() {
    let setting = |name| env::var(name).map_or(1, |value| value.parse::<u64>().expect(name));
    let first = setting("SOAK_FIRST");
    (first..first + setting("SOAK_COUNT")).for_each(play);
}

#[test]
fn the_checker_finds_a_silent_skip_and_a_number_that_is_used_twice() {
    let mut numbers = Numbers::default();
    for seq in 1..=3 {
        numbers.learn("t", seq, Payload::new(20));
    }
    let reading = Reading { delivered: [(1, Payload::new(20))].into(), reported: vec![3..4, 5..6] };
    assert_eq!(numbers.skipped_by("t", &reading), [2]);
    assert!(std::panic::catch_unwind(move || numbers.learn("t", 1, Payload::new(20))).is_err());
}
