//! At ten times the size, a job takes no more than ten times the work and the memory.

use tokio::runtime::Runtime;
use veilbus_authority::Authority;
use veilbus_client::{Client, Event, SubscribeOptions};
use veilbus_envelope::identity::Identity;
use veilbus_home::Home;

use crate::{
    confined::Cost,
    harness::{Zone, noise, numbered},
};

/// How much more memory the larger job may take.
#[derive(Clone, Copy)]
enum Memory {
    /// None, beyond buffers of a fixed size that the smaller job did not fill.
    Constant,
    Linear,
}

/// Runs `job` at `size` and at ten times that, and compares the costs of each of its steps. The margin is a
/// factor of two, where quadratic growth would need ten.
#[track_caller]
fn compare<const N: usize>(size: usize, memory: Memory, job: impl Fn(usize) -> [Cost; N]) {
    for (step, (small, large)) in job(size).into_iter().zip(job(10 * size)).enumerate() {
        let peak_mib_max = match memory {
            Memory::Constant => small.peak_mib + 48.0,
            Memory::Linear => 10.0 * small.peak_mib,
        };
        eprintln!("step {step}: {small:?}, then {large:?}");
        assert!(large.cpu_s < 20.0 * small.cpu_s.max(0.05) && large.peak_mib < peak_mib_max, "step {step}");
    }
}

#[test]
fn messages() {
    compare(10_000, Memory::Constant, |count| {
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
    compare(10 << 20, Memory::Constant, |bytes| {
        let mut zone = Zone::with_topic("", "");
        zone.write("scan", noise(1 << 10).repeat(bytes >> 10));
        zone.write("line", vec![b'x'; bytes]);
        let (_, file) = zone.measure("alice", "pub t --file scan");
        let (_, reading) = zone.measure("bob", "sub t --no-follow --out-dir out");
        assert!(zone.read("out/scan") == zone.read("scan"));
        let (_, line) = zone.measure("alice", "pub t --lines --file line");
        [file, reading, line, zone.server("srv").cost()]
    });
}

#[test]
fn members_in_one_command() {
    compare(110, Memory::Linear, |count| {
        let mut zone = Zone::new("");
        let authority = Home::open(&zone.path("hq")).unwrap().identity;
        // At the larger size, a list of these names is longer than a padded cell can be.
        let names: Vec<_> = (0..count).map(|number| format!("{number:064}")).collect();
        for name in &names {
            zone.write(name, Identity::member(name.parse().unwrap(), authority.zone_key()).card_text());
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
    compare(50, Memory::Linear, |count| {
        let mut zone = Zone::with_topic("--lock compact", "");
        let mut authority = Authority::open(Home::open(&zone.path("hq")).unwrap()).unwrap();
        let topic = "t".parse().unwrap();
        authority.commit(|draft| (0..count).try_for_each(|_| draft.rotate(&topic, &[]))).unwrap();
        drop(authority);
        let (_, pushing) = zone.measure("hq", "sync");
        let (_, publishing) = zone.measure("alice", "pub t hello");
        let (read, reading) = zone.measure("bob", "sub t --no-follow");
        assert_eq!(read.lines(), ["hello"]);
        [pushing, publishing, reading, zone.server("srv").cost()]
    });
}

#[test]
fn the_connections_of_readers_at_one_address() {
    compare(30, Memory::Linear, |count| {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let mut zone = Zone::with_topic("", "");
        Runtime::new().unwrap().block_on(async {
            let (bob, mut readers) = (Client::open(zone.path("bob")).unwrap(), Vec::new());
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
