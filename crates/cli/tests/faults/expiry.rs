//! What expires by the authority's word, epochs and invitations, as days pass and while a clock is wrong.

use std::fs;

use serde_json::Value;

use crate::{
    job::{Exit, wait_for},
    site::{Image, Lock, Site, succeed},
};

const DAY_S: i64 = 24 * 3600;
const YEAR_S: i64 = 365 * DAY_S;

/// A zone with the topic `u`, which expires after a week, and on which alice and ann publish.
fn site_with_expiry() -> Site {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    site.ok("hq", "topic create u --lock compact --expiry 7d");
    site.ok("hq", "grant u alice ann --publish");
    site
}

/// Sets the clocks of the authority, the broker and the publishers to that many days from now.
fn go_to_day(site: &Site, day: i64) {
    for home in ["hq", "srv", "alice", "ann"] {
        site.machine(home).set_clock(day * DAY_S);
    }
}

fn run(site: &Site, home: &str, words: &str) -> Exit {
    site.spawn(home, words).finish().0
}

#[track_caller]
fn assert_exit(exit: Exit, status: i32, words: &str) {
    assert!(exit.status == status && exit.stderr.contains(words), "{exit:#?}");
}

/// How many bytes of signed objects the home's database holds.
fn signed_bytes(site: &Site, home: &str) -> u64 {
    let database = rusqlite::Connection::open(site.zone.path(home).join(veilbus_home::DATABASE)).unwrap();
    database.query_row("SELECT sum(length(body)) FROM statements", [], |row| row.get(0)).unwrap()
}

fn file_bytes(site: &Site, name: &str) -> u64 {
    fs::metadata(site.zone.path(name)).unwrap().len()
}

#[test]
fn no_download_home_or_file_grows_with_the_confirmations() {
    let site = site_with_expiry();
    let sizes = |new_device: &str| {
        site.ok(new_device, "pub u hello");
        site.ok("hq", "sync --out broker.bin");
        site.ok("hq", "sync --out alice.bin --for alice");
        let homes = ["hq", "srv", new_device].map(|home| signed_bytes(&site, home));
        (homes, ["broker.bin", "alice.bin"].map(|name| file_bytes(&site, name)))
    };
    go_to_day(&site, 5);
    site.ok("hq", "sync");
    let after_one = sizes("alice");
    for day in [10, 15, 20, 25] {
        go_to_day(&site, day);
        site.ok("hq", "sync");
    }
    assert_eq!(sizes("ann"), after_one);
}

#[test]
fn a_confirmation_crosses_an_air_gap_and_an_older_file_does_not_undo_it() {
    let mut site = site_with_expiry();
    site.kill_broker();
    for day in [5, 10] {
        go_to_day(&site, day);
        succeed(site.spawn_local("hq", &format!("sync --out broker-{day}.bin")));
        site.ok("hq", &format!("sync --out alice-{day}.bin --for alice"));
    }
    for day in [10, 5] {
        succeed(site.spawn_local("srv", &format!("sync --in broker-{day}.bin")));
        site.ok("alice", &format!("sync --in alice-{day}.bin"));
    }
    let seal = |site: &Site| site.spawn("alice", "seal u").finish().0;
    go_to_day(&site, 16);
    assert_exit(seal(&site), 0, "stops in");
    go_to_day(&site, 18);
    assert_exit(seal(&site), 3, "by this machine's clock");

    go_to_day(&site, 16);
    site.start_broker();
    assert!(site.await_broker());
    site.ok("ann", "pub u hello");
}

#[test]
fn an_authority_a_year_ahead_neither_prolongs_an_epoch_nor_blocks_later_confirmations() {
    for words in ["sync", "grant u bob --subscribe"] {
        let site = site_with_expiry();
        go_to_day(&site, 30);
        site.ok("hq", "sync");
        site.machine("hq").set_clock(YEAR_S);
        assert_exit(run(&site, "hq", words), 0, "335 days ahead of the broker's");

        // The last true confirmation holds for its week, and no longer.
        go_to_day(&site, 31);
        assert_exit(run(&site, "alice", "pub u early"), 0, "one of the two clocks is wrong");
        go_to_day(&site, 38);
        assert_exit(run(&site, "alice", "pub u late"), 3, "one of the two clocks is wrong");
        assert_exit(run(&site, "hq", "doctor"), 1, "hint, clock");

        assert_exit(run(&site, "hq", "sync"), 0, "clock is wrong now, or was then");
        assert!(!run(&site, "hq", "doctor").stderr.contains("hint, clock"));
        site.ok("alice", "pub u again");
        go_to_day(&site, 44);
        site.ok("hq", "sync");
        go_to_day(&site, 50);
        site.ok("alice", "pub u later");

        // The wrong date does not count when it comes.
        site.ok("hq", "sync");
        go_to_day(&site, 366);
        assert_exit(run(&site, "alice", "pub u x"), 3, "expired");
    }
}

#[test]
fn an_authority_a_year_behind_revokes_and_stops_no_publisher() {
    for words in ["sync", "revoke u ann"] {
        let site = site_with_expiry();
        go_to_day(&site, 30);
        site.ok("hq", "sync");
        site.machine("hq").set_clock(-YEAR_S);
        assert_exit(run(&site, "hq", words), 0, "clock is wrong now, or was then");

        go_to_day(&site, 31);
        site.ok("alice", "pub u early");
        assert_eq!(run(&site, "ann", "pub u x").status, if words == "sync" { 0 } else { 3 });
        site.ok("hq", "sync");
        go_to_day(&site, 37);
        site.ok("alice", "pub u later");
    }
}

#[test]
fn a_restored_authority_replaces_a_confirmation_from_the_future_that_only_the_broker_has() {
    let site = site_with_expiry();
    site.zone.copy("hq", "backup");
    site.machine("hq").set_clock(YEAR_S);
    site.ok("hq", "sync");
    site.zone.copy("backup", "hq");
    go_to_day(&site, 10);
    assert_eq!(run(&site, "alice", "pub u x").status, 3);
    site.ok("hq", "sync");
    site.ok("alice", "pub u x");
}

#[test]
fn a_key_server_notices_its_clock_jump_and_confirms_as_soon_as_it_is_right() {
    let site = site_with_expiry();
    let server = site.spawn("hq", "authority serve --rotate-every 30d");
    wait_for("the key server", || server.stderr().contains("listening on"));
    let info = || serde_json::from_str::<Value>(&site.ok("alice", "topic info u --json").concat()).unwrap();
    site.machine("hq").set_clock(YEAR_S);
    wait_for("a rotation", || info()["epoch"] == 2);
    assert!(server.stderr().contains("clock has jumped forward"), "{}", server.stderr());
    site.ok("alice", "pub u meanwhile");

    go_to_day(&site, 10);
    wait_for("a confirmation", || run(&site, "alice", "pub u after").status == 0);
    wait_for("the warning", || server.stderr().contains("clock has jumped back"));
}

#[test]
fn a_publisher_with_a_wrong_clock_names_it_and_goes_on_once_it_is_right() {
    let site = site_with_expiry();
    for offset_s in [YEAR_S, -YEAR_S] {
        site.machine("alice").set_clock(offset_s);
        assert_exit(run(&site, "alice", "pub u x"), 3, "by this machine's clock");
        assert_exit(run(&site, "alice", "pub t no-expiry"), 0, "the broker's; messages are dated");
        site.machine("alice").set_clock(0);
        site.ok("alice", "pub u x");
    }
}

#[test]
fn an_aggregate_epoch_that_ended_by_a_wrong_clock_serves_for_one_window() {
    for offset_s in [YEAR_S, -YEAR_S] {
        let site = Site::serving(Image::new_zone(Lock::Compact));
        site.ok("hq", "topic create u --lock aggregate --fields kw --window 100d --min-publishers 1");
        site.ok("hq", "grant u alice --publish");
        site.ok("alice", "pub u --values kw=1");
        site.machine("hq").set_clock(offset_s);
        site.ok("hq", "topic rotate u");
        site.ok("alice", "pub u --values kw=2");

        // The broker's clock stands still, so it goes on naming the old epoch.
        site.machine("alice").set_clock(101 * DAY_S);
        assert_exit(run(&site, "alice", "pub u --values kw=3"), 4, "ended more than a window ago");
    }
}

fn join(site: &Site, name: &str, token: &str) -> Exit {
    run(site, name, &format!("join hq/zone.pub --name {name} --invite {token}"))
}

fn invitation_state(site: &Site) -> Value {
    let listing = succeed(site.spawn_local("hq", "invite list --json")).concat();
    serde_json::from_str::<Value>(&listing).unwrap()[0]["state"].clone()
}

#[test]
fn an_invitation_from_a_clock_a_year_ahead_does_not_hold_for_a_year() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    site.machine("hq").set_clock(YEAR_S);
    let token = site.ok("hq", "invite --grant t:publish").concat();
    go_to_day(&site, 8);
    assert_eq!(invitation_state(&site), "postdated");
    join(&site, "zoe", &token);
    assert_exit(run(&site, "hq", "sync"), 0, "dated in the future");
    assert_eq!(invitation_state(&site), "withdrawn");
    assert_eq!(run(&site, "zoe", "pub t x").status, 3);
}

#[test]
fn an_invitee_waits_while_the_authoritys_clock_is_wrong() {
    let site = Site::serving(Image::new_zone(Lock::Compact));
    let token = site.ok("hq", "invite --grant t:publish").concat();
    assert_exit(join(&site, "zoe", &token), 0, "pending");
    for offset_s in [YEAR_S, -YEAR_S] {
        site.machine("hq").set_clock(offset_s);
        assert_exit(run(&site, "hq", "sync"), 0, "until the clocks agree");
        assert_eq!(run(&site, "zoe", "pub t x").status, 3);
    }
    site.machine("hq").set_clock(0);
    site.ok("hq", "sync");
    site.ok("zoe", "pub t x");
}
