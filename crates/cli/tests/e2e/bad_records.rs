//! A dishonest publisher at an honest broker: what it stores costs readers none of the others' messages.

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use tokio::runtime::Runtime;
use veilbus_envelope::{
    Compression, Result, Token,
    batch::{Contents, MESSAGES_MAX},
    chunk::ChunkSealer,
    entry::{Body, Labels, Writer},
    key_record::{DataKey, UnsignedKey},
    random::{self, SystemRng},
    topic::Topic,
};
use veilbus_home::{Home, member_db::MemberDb};
use veilbus_testkit::{Zone, files_under};
use veilbus_transport::from_status;
use veilbus_wire::{Append, Open, PublishRequest, publish_request::Request};

use crate::raw::dial;

const ONE: Contents = Contents { first: 0, count: 1, upload: None };

/// One run of the publisher mallory, under one data key.
struct Run {
    token: Token,
    key: DataKey,
}

fn plaintext(time_us: u64, labels: &Labels, body: &Body) -> Vec<u8> {
    let mut writer = Writer::new(None, time_us, 0);
    writer.push(time_us, labels, body);
    writer.bytes().to_vec()
}

fn text() -> Vec<u8> {
    plaintext(0, &Labels::default(), &Body::Inline(b"bad"))
}

/// Mallory has published message 1, `m`.
fn with_mallory(options: &str) -> Zone {
    let zone = Zone::with_topic(options, "mallory");
    zone.hq("grant t mallory --publish");
    zone.run("mallory", "pub t m").ok();
    zone
}

impl Run {
    /// Signs a capsule that `edit` has had its way with.
    fn new(zone: &Zone, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        Self::on(zone, &zone.topic("mallory"), edit)
    }

    /// Compresses, whatever the topic says.
    fn compressing(zone: &Zone) -> Self {
        let mut topic = Topic::clone(&zone.topic("mallory"));
        topic.compression = Compression::Zstd;
        Self::on(zone, &topic, |_| ())
    }

    fn on(zone: &Zone, topic: &Topic, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let home = Home::open(&zone.path("mallory")).unwrap();
        let wrapper = MemberDb::open(&home).unwrap().wrapper(&home.identity, topic).unwrap().unwrap();
        let token = random::bytes(&mut SystemRng);
        let mut unsigned =
            UnsignedKey::draw(&home.identity, topic, &wrapper, token, None, &mut SystemRng).unwrap();
        edit(&mut unsigned.capsule);
        let key = unsigned.sign(&home.identity, topic).unwrap();
        Self { token, key }
    }

    fn send(self, zone: &Zone, chunks: Vec<Bytes>, batch: Bytes) -> Result<()> {
        let open = Open { topic: "t".into(), epoch: 1, run: self.token.to_vec().into(), ..Open::default() };
        let append =
            Append { batch, key_record: self.key.record, capsule: self.key.capsule, ..Append::default() };
        let chunks = chunks.into_iter().map(Request::Chunk);
        let requests = [Request::Open(open)].into_iter().chain(chunks).chain([Request::Append(append)]);
        let requests = stream::iter(requests.map(|request| PublishRequest { request: Some(request) }));
        Runtime::new().unwrap().block_on(async {
            let replies = dial(&zone.path("mallory"), &zone.address).await.rpc().publish(requests).await;
            let replies = replies.map_err(from_status)?.into_inner();
            replies.try_collect::<Vec<_>>().await.map(drop).map_err(from_status)
        })
    }

    fn publish(mut self, zone: &Zone, contents: Contents, plaintext: &[u8]) -> Result<()> {
        let batch = self.key.sealer.seal(contents, plaintext);
        self.send(zone, Vec::new(), batch)
    }
}

#[test]
fn malformed_batches_and_chunks_are_skipped_and_their_neighbours_delivered() {
    let zone = with_mallory("");
    let run = || Run::new(&zone, |_| ());
    let after = |text| zone.run("alice", &format!("pub t {text}")).ok();
    let crowded = Labels { headers: vec![Default::default(); 1025], ..Labels::default() };
    for (contents, plaintext) in [
        (ONE, vec![0xff; 40]),
        (Contents { count: MESSAGES_MAX, ..ONE }, text()),
        (ONE, [text(), vec![0]].concat()),
        (ONE, plaintext(u64::MAX, &Labels::default(), &Body::Inline(b"bad"))),
        (ONE, plaintext(0, &crowded, &Body::Inline(b"bad"))),
    ] {
        run().publish(&zone, contents, &plaintext).unwrap();
    }
    after("a1");

    let mut unsigned = run();
    let mut batch = unsigned.key.sealer.seal(ONE, &text()).to_vec();
    *batch.last_mut().unwrap() ^= 1;
    unsigned.send(&zone, Vec::new(), batch.into()).unwrap();
    after("a2");

    let mut large = run();
    let mut sealer = ChunkSealer::generate(&mut SystemRng);
    let chunk = sealer.seal(b"bad", Compression::None);
    let manifest = sealer.finish();
    let contents = Contents { upload: Some(manifest.upload()), ..ONE };
    let batch = large.key.sealer.seal(contents, &plaintext(0, &Labels::default(), &Body::Large(manifest)));
    large.send(&zone, vec![chunk.slice(..chunk.len() - 1)], batch).unwrap();
    after("a3");

    for options in ["", "--durable d", "--group g"] {
        let ended = zone.run("bob", &format!("sub t --no-follow {options}")).exits(4, "malformed batch");
        assert!(!ended.stderr.contains("no batch"), "each turn of a group must get the true cause");
        assert_eq!(ended.lines(), ["m", "a1", "a2", "", "a3"]);
    }
    zone.run("bob", "sub t --no-follow --out-dir out").exits(4, "7 faults");
    assert_eq!(files_under(&zone.path("out")).len(), 4);
    after("a4");
    for options in ["--durable d", "--group g"] {
        assert_eq!(zone.run("bob", &format!("sub t --no-follow {options}")).ok().lines(), ["a4"]);
    }
}

#[test]
fn any_number_of_bad_capsules_is_one_strike_at_the_reader_and_at_a_relay() {
    for lock in ["delegated", "compact"] {
        let mut zone = with_mallory(&format!("--lock {lock}"));
        let relay = zone.add_relay("hq", "relay", "");
        // Some that the broker cannot parse, and more well-formed ones than a key has strikes.
        for start in [0, 14] {
            Run::new(&zone, |capsule| capsule[start..].fill(0xff)).publish(&zone, ONE, &text()).unwrap();
        }
        zone.run("alice", "pub t a1").ok();
        for _ in 0..5 {
            Run::new(&zone, |capsule| capsule[14..].fill(0)).publish(&zone, ONE, &text()).unwrap();
        }
        zone.run("alice", "pub t a2").ok();

        let ended = zone.run("bob", "sub t --no-follow").exits(4, "strike 1 of 4");
        assert_eq!(ended.lines(), ["m", "a1", "a2"]);
        let later =
            zone.run("bob", &format!("sub t --from start --count 2 {relay}")).exits(4, "since a strike");
        assert_eq!(later.lines(), ["a1", "a2"]);
        assert!(!(ended.stderr + &later.stderr).contains("strike 2"));
    }
}

#[test]
fn records_past_the_formats_limits_are_not_stored() {
    let zone = with_mallory("");
    let refusal = |stored: Result<()>| stored.unwrap_err().to_string();
    let run = || Run::new(&zone, |_| ());
    assert!(refusal(run().publish(&zone, ONE, &vec![0; 640 << 10])).contains("limits"));
    let too_many = Contents { count: MESSAGES_MAX + 1, ..ONE };
    assert!(refusal(run().publish(&zone, too_many, &text())).contains("limits"));
    assert!(refusal(run().send(&zone, vec![vec![0; 641 << 10].into()], Bytes::new())).contains("at most"));
    assert!(refusal(run().send(&zone, Vec::new(), vec![0; 65 << 20].into())).contains("over its limit"));
    assert!(
        refusal(Run::new(&zone, |capsule| capsule.push(0)).publish(&zone, ONE, &text())).contains("capsule")
    );
    assert_eq!(zone.history("bob"), ["m"]);
}

#[test]
fn a_batch_that_expands_too_far_or_on_a_topic_without_compression_is_malformed() {
    for (options, length) in [("--compress zstd", 20 << 20), ("", 1000)] {
        let zone = with_mallory(options);
        let zeros = plaintext(0, &Labels::default(), &Body::Inline(&vec![0; length]));
        Run::compressing(&zone).publish(&zone, ONE, &zeros).unwrap();
        zone.run("alice", "pub t after").ok();
        assert_eq!(zone.run("bob", "sub t --no-follow").exits(4, "malformed batch").lines(), ["m", "after"]);
    }
}
