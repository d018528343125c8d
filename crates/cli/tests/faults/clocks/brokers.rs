//! A broker whose clock is a year out, and then put right: nothing goes early, nothing stays for ever, and it says so.

use std::path::Path;

use rusqlite::Connection;
use veilbus_home::now;
use veilbus_testkit::{Running, Zone, eventually, free_address, http_get, nats, stored};

use crate::{
    job::{Job, wait_for},
    machine::Machine,
};

const DAY_S: i64 = 24 * 3600;
const YEAR_S: i64 = 365 * DAY_S;

/// Homes that each have a clock. Those that call by way of [`Zone`] have the machine's own.
struct Clocks {
    zone: Zone,
}

struct Broker {
    job: Job,
    monitor: String,
}

impl Clocks {
    /// The topic `t` with these options, and no broker running.
    fn with_topic(options: &str) -> Self {
        let mut zone = Zone::with_topic(options, "");
        zone.kill_broker();
        Self { zone }
    }

    fn machine(&self, home: &str) -> Machine {
        Machine::at(self.zone.path(&format!("{home}.machine")))
    }

    fn set(&self, homes: &str, offset_s: i64) {
        homes.split(' ').for_each(|home| self.machine(home).set_clock(offset_s));
    }

    fn spawn(&self, home: &str, words: &str) -> Running {
        let mut command = self.zone.command(home, words);
        self.machine(home).host(&mut command);
        Running::start(&mut command)
    }

    #[track_caller]
    fn ok(&self, home: &str, words: &str) -> Vec<String> {
        self.spawn(home, words).finish().ok().lines()
    }

    #[track_caller]
    fn read(&self, member: &str) -> Vec<String> {
        self.ok(member, "sub t --no-follow")
    }

    fn serve(&self, home: &str, options: &str) -> Broker {
        let monitor = free_address();
        let mut command =
            self.zone.command(home, &format!("{} {options} --metrics {monitor}", self.zone.broker()));
        self.machine(home).host(&mut command);
        let job = Job::start(home.into(), command, &self.zone.path(&monitor.replace(['.', ':'], "-")));
        let broker = Broker { job, monitor };
        broker.await_log("listening on");
        broker
    }
}

impl Broker {
    #[track_caller]
    fn await_log(&self, words: &str) {
        wait_for(words, || self.job.stderr().contains(words));
    }

    #[track_caller]
    fn metric(&self, name: &str) -> i64 {
        let page = http_get(&self.monitor, "/metrics").1;
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("veilbus_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
    }

    /// Asking this tells the broker nothing of the time.
    #[track_caller]
    fn await_messages(&self, count: i64) {
        wait_for("the count of messages", || self.metric("topic_messages{topic=\"t\"}") == count);
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.job.stderr());
        }
    }
}

#[test]
fn a_clock_that_is_wrong_at_a_restart_or_jumps_changes_no_age() {
    for error_s in [YEAR_S, -YEAR_S] {
        let clocks = Clocks::with_topic("--lock compact --retain 30d");
        let broker = clocks.serve("srv", "");
        clocks.ok("alice", "pub t before");
        drop(broker);
        clocks.set("srv", error_s);
        let broker = clocks.serve("srv", "");
        clocks.ok("alice", "pub t restarted");
        assert_eq!(clocks.read("bob"), ["before", "restarted"]);
        broker.await_log(if error_s > 0 {
            "stopped for 365 days"
        } else {
            "clock is 365 days behind the time"
        });
        broker.await_log("the clock of alice is 365 days");
        assert_eq!(broker.metric("clock_disagreements_total"), 2);
        assert!((broker.metric("clock_unconfirmed_seconds") - error_s).abs() < 600);

        for (offset_s, message) in [(0, "right"), (error_s, "jumped"), (0, "again")] {
            clocks.set("srv", offset_s);
            clocks.ok("alice", &format!("pub t {message}"));
        }
        assert_eq!(clocks.read("bob"), ["before", "restarted", "right", "jumped", "again"]);
        broker.await_log("clock has jumped 365 days ahead");
        broker.await_log("clock has jumped 365 days back");
        broker.await_log("the time is confirmed again");
        assert_eq!(broker.metric("clock_jumps_total"), 4);

        clocks.set("srv bob", 29 * DAY_S);
        assert_eq!(clocks.read("bob").len(), 5);
        clocks.set("srv bob", 31 * DAY_S);
        assert!(clocks.read("bob").is_empty());
        broker.await_log("retention has removed messages 1 to 5 of t: 5 for their age");
        assert_eq!(broker.metric("removed_messages_total"), 5);
    }
}

#[test]
fn a_clock_that_is_wrong_from_the_first_start_changes_no_age() {
    for error_s in [YEAR_S, -YEAR_S] {
        let clocks = Clocks::with_topic("--lock compact --retain 30d");
        let broker = clocks.serve("srv", "");
        clocks.ok("hq", "authority new-broker new");
        drop(broker);
        clocks.set("new", error_s);
        let _broker = clocks.serve("new", "");
        clocks.ok("hq", "sync");
        clocks.ok("alice", "pub t first");
        clocks.set("new", 0);
        assert_eq!(clocks.read("bob"), ["first"]);
        clocks.set("new bob", 31 * DAY_S);
        assert!(clocks.read("bob").is_empty());
    }
}

#[test]
fn downtime_counts_once_a_second_clock_confirms_it_and_not_for_what_came_after() {
    let clocks = Clocks::with_topic("--lock compact --retain 30d");
    let broker = clocks.serve("srv", "");
    clocks.ok("alice", "pub t old");
    drop(broker);

    // Forty days pass. The publisher's clock is a year behind, and so confirms nothing.
    clocks.set("srv hq bob", 40 * DAY_S);
    clocks.set("alice", -YEAR_S);
    let broker = clocks.serve("srv", "");
    clocks.ok("alice", "pub t new");
    // Nor is the broker's own home a second party.
    drop(clocks.spawn("srv", "doctor").finish());
    assert!(!broker.job.stderr().contains("confirms a pause"));
    assert_eq!(broker.metric("topic_messages{topic=\"t\"}"), 2);
    clocks.ok("hq", "sync");
    broker.await_messages(1);
    assert_eq!(clocks.read("bob"), ["new"]);
    broker.await_log("the clock of the authority confirms a pause of 40 days");
}

#[test]
fn with_nobody_calling_age_grows_by_the_running_time() {
    let clocks = Clocks::with_topic("--lock compact --retain 3s");
    let broker = clocks.serve("srv", "");
    clocks.ok("alice", "pub t old");
    drop(broker);
    clocks.set("srv", -YEAR_S);
    clocks.serve("srv", "").await_messages(0);
}

#[test]
fn the_wrong_clock_of_a_member_or_the_authority_moves_nothing() {
    let clocks = Clocks::with_topic("--lock compact --retain 30d");
    let broker = clocks.serve("srv", "");
    clocks.ok("alice", "pub t kept");
    for (home, words) in [("alice", "topic list"), ("hq", "topic info t")] {
        for offset_s in [YEAR_S, -YEAR_S, 0] {
            clocks.set(home, offset_s);
            clocks.ok(home, words);
            assert_eq!(clocks.read("bob"), ["kept"]);
        }
    }
    let log = broker.job.stderr();
    for name in ["alice", "the authority"] {
        assert_eq!(log.matches(&format!("the clock of {name} is 365 days ahead of")).count(), 1, "{log}");
    }
}

#[test]
fn a_jump_drops_no_upload_run_or_letter_and_a_confirmed_pause_does() {
    let clocks = Clocks::with_topic("--lock compact");
    let broker = clocks.serve("srv", "");
    clocks.ok("alice", "pub t first");
    eventually(|| stored::has_caught_up(&clocks.zone.path("srv")));
    drop(broker);
    let store = || Connection::open(clocks.zone.path("srv/state.db")).unwrap();
    let leftovers = "
        INSERT INTO uploads SELECT NULL, topic, publisher, token, 0, 0, touched_ms FROM runs;
        INSERT INTO mail SELECT publisher, publisher, publisher, touched_ms, 1, '', x'' FROM runs;
        INSERT INTO runs SELECT NULL, topic, publisher, zeroblob(16), 1, NULL, tag, touched_ms FROM runs;";
    store().execute_batch(leftovers).unwrap();
    let rows =
        "SELECT (SELECT count(*) FROM uploads) + (SELECT count(*) FROM mail) + (SELECT count(*) FROM runs)";
    let count_rows = || store().query_row(rows, [], |row| row.get::<_, u64>(0)).unwrap();
    assert_eq!(count_rows(), 4, "the leftovers are not planted");

    // A broker sweeps as it starts, before it stores anything else.
    clocks.set("srv", YEAR_S);
    let broker = clocks.serve("srv", "");
    clocks.ok("hq", "topic rotate t");
    assert_eq!(count_rows(), 4);
    clocks.set("bob", YEAR_S);
    clocks.read("bob");
    broker.await_log("1 unfinished uploads, 1 runs with no messages left, and 1 answered letters");
    eventually(|| count_rows() == 1);
    assert_eq!(broker.metric("removed_uploads_total"), 1);
}

#[test]
fn one_broker_of_a_cluster_deletes_nothing_and_two_confirm_each_other() {
    let mut clocks = Clocks::with_topic("--lock compact --retain 30d");
    clocks.zone.nats = Some(nats::start(1, ["", ""]));
    let first = clocks.serve("srv", "");
    clocks.ok("hq", "authority new-broker srv2");
    clocks.ok("alice", "pub t first");
    let address = free_address();
    let listen = format!("--listen {address}");
    for (error_s, message) in [(YEAR_S, "ahead"), (-YEAR_S, "behind")] {
        clocks.set("srv2", error_s);
        let _second = clocks.serve("srv2", &listen);
        clocks.ok("alice", &format!("pub t {message} --broker {address}"));
        clocks.ok("bob", &format!("sub t --no-follow --broker {address}"));
    }
    assert_eq!(clocks.read("bob"), ["first", "ahead", "behind"]);
    first.await_log("the clock of the broker srv2 is 365 days ahead of");
    drop(first);

    clocks.set("srv srv2", 31 * DAY_S);
    let first = clocks.serve("srv", "");
    assert_eq!(first.metric("topic_messages{topic=\"t\"}"), 3);
    let _second = clocks.serve("srv2", &listen);
    first.await_log("retention has removed messages 1 to 3 of t");
}

#[test]
fn a_relay_and_a_linked_zone_keep_a_message_for_as_long_as_its_source() {
    let mut clocks = Clocks::with_topic("--hops 2 --retain 30d");
    let _source = clocks.serve("srv", "");
    clocks.zone.add_zone("b", "bea");
    clocks.ok("b", "link offer t --from hq/zone.pub --out offer.bin");
    clocks.ok("hq", "link accept offer.bin --out link.bin");
    clocks.ok("b", "link import link.bin");
    clocks.ok("b", "grant t bea --subscribe");
    clocks.zone.kill("b-srv");
    clocks.ok("hq", "authority new-broker edge --relay");
    clocks.ok("alice", "pub t old");
    clocks.set("srv alice bob bea", 20 * DAY_S);
    clocks.ok("alice", "pub t new");

    // The copies take the messages in twenty days late, and by wrong clocks.
    let address = free_address();
    clocks.set("edge", YEAR_S);
    clocks.set("b-srv", YEAR_S);
    let copies = [clocks.serve("edge", &format!("--listen {address}")), clocks.serve("b-srv", "")];
    let expect = |lines: &[&str]| {
        copies.iter().for_each(|copy| copy.await_messages(lines.len() as i64));
        assert_eq!(clocks.ok("bob", &format!("sub t --no-follow --broker {address}")), lines);
        assert_eq!(clocks.read("bea"), lines);
    };
    expect(&["old", "new"]);
    clocks.set("edge b-srv", 20 * DAY_S);
    expect(&["old", "new"]);

    // The source's clock is wrong, and no copy follows it.
    clocks.set("srv", -YEAR_S);
    clocks.ok("alice", "pub t last");
    expect(&["old", "new", "last"]);

    // Nobody calls the copies, so they ask their source.
    clocks.set("srv edge b-srv bob bea", 31 * DAY_S);
    expect(&["new", "last"]);
}

#[test]
fn batches_that_the_last_release_dated_wrongly_age_with_those_that_follow() {
    let clocks = Clocks { zone: Zone::empty() };
    for home in ["hq", "hq-srv", "bob"] {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-2").join(home);
        clocks.zone.copy(fixture.to_str().unwrap(), home);
    }
    let redate = "UPDATE batches SET stored_ms = 1000 * (?1 + iif(seq = 1, ?2, ?3))
                  WHERE topic = (SELECT id FROM topics WHERE name = 't')";
    let store = Connection::open(clocks.zone.path("hq-srv/state.db")).unwrap();
    assert_eq!(store.execute(redate, [now().as_secs().cast_signed(), YEAR_S, -10 * DAY_S]), Ok(2));
    drop(store);

    let address = &clocks.zone.address;
    let read = || clocks.ok("bob", &format!("sub t --no-follow --broker {address}"));
    clocks.set("hq-srv", 2 * YEAR_S);
    let broker = clocks.serve("hq-srv", &format!("--listen {address}"));
    clocks.ok("hq", &format!("topic set t --retain 30d --broker {address}"));
    assert_eq!(read(), ["first", "second"]);
    clocks.set("hq-srv", 0);
    assert_eq!(read(), ["first", "second"]);
    clocks.set("hq-srv bob", 21 * DAY_S);
    assert!(read().is_empty());
    broker.await_log("1 batches of t were dated by a wrong clock");
}

#[test]
fn a_groups_turn_is_neither_taken_from_a_live_reader_nor_left_with_a_dead_one() {
    use veilbus_client::{Client, Start, SubscribeOptions};

    let clocks = Clocks::with_topic("--lock compact");
    let broker = clocks.serve("srv", "");
    clocks.ok("alice", "pub t job");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let holder = runtime.block_on(async {
        let options = SubscribeOptions::new().group("g").start(Start::Beginning);
        let client = Client::open(clocks.zone.path("bob")).unwrap();
        let mut subscription = client.subscribe("t", options).await.unwrap();
        subscription.next().await.unwrap();
        subscription
    });
    clocks.set("srv", YEAR_S);
    assert!(clocks.ok("bob", "sub t --group g --no-follow").is_empty());

    // The reader has renewed its lease by the wrong clock, and dies with the broker.
    drop(broker);
    runtime.block_on(async { drop(holder) });
    drop(runtime);
    clocks.set("srv bob", DAY_S);
    let _broker = clocks.serve("srv", "");
    assert_eq!(clocks.ok("bob", "sub t --group g --count 1"), ["job"]);
}

#[test]
fn a_window_outlasts_a_jump_and_has_the_right_dates() {
    for error_s in [YEAR_S, -YEAR_S] {
        let clocks = Clocks::with_topic("--lock aggregate --fields kw --window 1d --min-publishers 1");
        // At noon no window is about to end.
        let noon_s = DAY_S * 3 / 2 - now().as_secs().cast_signed() % DAY_S;
        let midnight_s = now().as_secs().cast_signed() + noon_s + DAY_S / 2;
        clocks.set("srv alice bob", noon_s);
        let _broker = clocks.serve("srv", "");
        clocks.read("bob");
        for (offset_s, kw) in [(error_s, 1), (0, 2), (error_s, 4)] {
            clocks.set("srv", noon_s + offset_s);
            clocks.ok("alice", &format!("pub t --values kw={kw}"));
        }
        assert!(clocks.read("bob").is_empty());

        clocks.set("srv bob", noon_s + DAY_S);
        let window = clocks.spawn("bob", "sub t --no-follow --format json").finish().ok().json();
        assert_eq!(window["sum"]["kw"], 7);
        let end = humantime::parse_rfc3339(window["end"].as_str().unwrap()).unwrap();
        let end_s = end.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs().cast_signed();
        assert!((end_s - midnight_s).abs() <= 1, "{window}");
    }
}

#[test]
fn a_broker_that_is_ahead_lets_no_invitation_expire_and_no_relays_lease_end() {
    let clocks = Clocks::with_topic("--lock compact");
    let broker = clocks.serve("srv", "");
    let token = clocks.ok("hq", "invite --expires 1d").remove(0);
    clocks.ok("hq", "authority new-broker edge --relay --lease 12h");
    let address = free_address();
    let relay = clocks.serve("edge", &format!("--listen {address}"));
    clocks.ok("bob", &format!("sub t --no-follow --broker {address}"));
    drop([relay, broker]);

    clocks.set("srv", YEAR_S);
    let _broker = clocks.serve("srv", "");
    clocks.ok("eve", &format!("join hq/zone.pub --name eve --invite {token}"));
    clocks.spawn("hq", "revoke t bob").await_stderr("waiting for the relay edge");
    let info = clocks.spawn("hq", "topic info t --json").finish().ok().json();
    let end = humantime::parse_rfc3339(info["relays_behind"][0]["lease_ends"].as_str().unwrap()).unwrap();
    assert!(
        end.duration_since(std::time::UNIX_EPOCH).unwrap()
            > now() + std::time::Duration::from_secs(11 * 3600)
    );
}
