//! At ten times the size, a job takes no more than ten times the work and the memory.

use tokio::runtime::Runtime;
use veilbus_authority::Authority;
use veilbus_client::{Client, Event, SubscribeOptions};
use veilbus_envelope::{identity::Identity, random::SystemRng};
use veilbus_home::Home;
use veilbus_testkit::{
    Zone,
    confined::{Cost, measure_python},
    noise, numbered,
};

/// How much more memory the larger job may take.
#[derive(Clone, Copy)]
enum MemberDb {
    /// None, beyond buffers of a fixed size that the smaller job did not fill.
    Constant,
    Linear,
}

/// How much more a job of ten times the size may take. Linear growth needs 10, and quadratic growth 100.
const GROWTH_MAX: f64 = 20.0;
/// How much the time that a process takes to start varies, as a share of that time.
const NOISE_SHARE: f64 = 0.2;
const NOISE_MIB: f64 = 2.0;
/// What [`MemberDb::Constant`] allows for buffers.
const BUFFERS_MIB: f64 = 48.0;
/// A virtual machine's kernel spends from a tenth of this to all of it on each byte of a new file, and most often the
/// least on a small one. Adding it at every size leaves room for that, and quadratic growth still exceeds the limit.
const NEW_FILE_S_PER_BYTE: f64 = 3e-9;
const ROUNDS_MAX: usize = 3;

/// Runs `job` at `size` and at ten times that, and returns a complaint about each step that grows too fast.
///
/// What a step costs at size 1, which is mostly the start of a process, is taken off first, since it would hide the
/// growth. A busy machine only adds to a cost, so after a complaint the job runs again, and the least costs count.
fn complaints<const N: usize>(
    size: usize,
    memory: MemberDb,
    job: impl Fn(usize) -> [Cost; N],
) -> Vec<String> {
    let mut least = [[Cost { cpu_s: f64::INFINITY, peak_mib: f64::INFINITY }; 3]; N];
    let mut complaints = Vec::new();
    for _ in 0..ROUNDS_MAX {
        for (place, size) in [1, size, 10 * size].into_iter().enumerate() {
            for (step, cost) in job(size).into_iter().enumerate() {
                let least = &mut least[step][place];
                least.cpu_s = least.cpu_s.min(cost.cpu_s);
                least.peak_mib = least.peak_mib.min(cost.peak_mib);
            }
        }
        complaints.clear();
        for (step, costs @ [fixed, small, large]) in least.into_iter().enumerate() {
            eprintln!("step {step}: {costs:.3?}");
            let peak_mib_max = match memory {
                MemberDb::Constant => small.peak_mib + BUFFERS_MIB,
                MemberDb::Linear => limit(fixed.peak_mib, small.peak_mib, NOISE_MIB),
            };
            if large.cpu_s > limit(fixed.cpu_s, small.cpu_s, NOISE_SHARE * fixed.cpu_s) {
                complaints.push(format!("the time of step {step}"));
            }
            if large.peak_mib > peak_mib_max {
                complaints.push(format!("the memory of step {step}"));
            }
        }
        if complaints.is_empty() {
            break;
        }
    }
    complaints
}

/// The most that the large job may cost. A small one that is within `noise` of the `fixed` cost counts as that far.
fn limit(fixed: f64, small: f64, noise: f64) -> f64 {
    fixed + GROWTH_MAX * (small - fixed).max(noise)
}

#[track_caller]
fn compare<const N: usize>(size: usize, memory: MemberDb, job: impl Fn(usize) -> [Cost; N]) {
    assert_eq!(complaints(size, memory, job), [""; 0]);
}

/// Every planted step takes less than a second.
#[test]
fn planted_growth_is_found() {
    let spend = |cpu_ms: usize, mib: usize| {
        measure_python(&format!(
            "import time\nheld = b'x' * ({mib} << 20)\nend = time.process_time() + {cpu_ms} / 1000\n\
             while time.process_time() < end: pass"
        ))
    };
    let job = |size: usize| [spend(size / 2, 0), spend(size * size / 16, 0), spend(0, size * size / 100)];
    assert_eq!(complaints(10, MemberDb::Linear, job), ["the time of step 1", "the memory of step 2"]);
    let complaints = complaints(10, MemberDb::Constant, |size| [spend(0, size)]);
    assert!(complaints.contains(&"the memory of step 0".into()));
}

#[test]
fn messages() {
    compare(20_000, MemberDb::Constant, |count| {
        let mut zone = Zone::with_topic("", "");
        zone.write("feed", numbered(0..count).join("\n"));
        let (_, publishing) = zone.measure("alice", "pub t --lines --file feed");
        let (read, reading) = zone.measure("bob", "sub t --no-follow --durable d --format json");
        assert_eq!(read.lines().len(), count);
        [publishing, reading, zone.server("srv").cost()]
    });
}

#[test]
fn the_bytes_of_a_file_or_of_one_line() {
    compare(10 << 20, MemberDb::Constant, |bytes| {
        let mut zone = Zone::with_topic("", "");
        // The smaller job fills a cache of this size.
        zone.kill_broker();
        zone.serve("srv", "broker --cache 8MiB");
        zone.write("scan", noise(1 << 10).repeat(bytes.div_ceil(1 << 10)));
        zone.write("line", vec![b'x'; bytes]);
        let (_, file) = zone.measure("alice", "pub t --file scan");
        let (_, mut reading) = zone.measure("bob", "sub t --no-follow --out-dir out");
        reading.cpu_s += NEW_FILE_S_PER_BYTE * bytes as f64;
        assert!(zone.read("out/scan") == zone.read("scan"));
        let (_, line) = zone.measure("alice", "pub t --lines --file line");
        [file, reading, line, zone.server("srv").cost()]
    });
}

#[test]
fn members_in_one_command() {
    compare(110, MemberDb::Linear, |count| {
        let mut zone = Zone::new("");
        let authority = Home::open(&zone.path("hq")).unwrap().identity;
        // At the larger size, a list of these names is longer than a padded cell can be.
        let names: Vec<_> = (0..count).map(|number| format!("{number:064}")).collect();
        for name in &names {
            zone.write(
                name,
                Identity::member(name.parse().unwrap(), authority.zone_key(), &mut SystemRng).card_text(),
            );
        }
        zone.hq("topic create t --lock compact");
        let names = names.join(" ");
        let (_, adding) = zone.measure("hq", &format!("member add {names}"));
        let (_, granting) = zone.measure("hq", &format!("grant t {names} --subscribe"));
        let (shown, showing) = zone.measure("hq", "topic info t");
        assert!((64 * count..70 * count + 1000).contains(&shown.stdout.len()));
        let (_, revoking) = zone.measure("hq", &format!("revoke t {names}"));
        [adding, granting, showing, revoking, zone.server("srv").cost()]
    });
}

#[test]
fn the_statements_of_a_topic() {
    compare(150, MemberDb::Linear, |count| {
        let mut zone = Zone::with_topic("--lock compact", "");
        let authority = Authority::open(zone.path("hq")).unwrap();
        let topic = "t".parse().unwrap();
        authority.commit(|draft| (0..count).try_for_each(|_| draft.rotate(&topic, &[]))).unwrap();
        let (_, pushing) = zone.measure("hq", "sync");
        let (_, publishing) = zone.measure("alice", "pub t hello");
        let (read, reading) = zone.measure("bob", "sub t --no-follow");
        assert_eq!(read.lines(), ["hello"]);
        [pushing, publishing, reading, zone.server("srv").cost()]
    });
}

#[test]
fn the_connections_of_readers_at_one_address() {
    compare(30, MemberDb::Linear, |count| {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let mut zone = Zone::with_topic("", "");
        Runtime::new().unwrap().block_on(async {
            let bob = Client::open(zone.path("bob")).unwrap();
            let mut readers = Vec::new();
            for _ in 0..count {
                // Naming the broker gives the clone a connection of its own.
                let client = bob.clone().with_broker(&zone.address).unwrap();
                readers.push(client.subscribe("t", SubscribeOptions::new()).await.unwrap());
            }
            zone.run("alice", "pub t hello").ok();
            for reader in &mut readers {
                assert!(matches!(reader.next().await, Ok(Some(Event::Message(_)))));
            }
        });
        [zone.server("srv").cost()]
    });
}
