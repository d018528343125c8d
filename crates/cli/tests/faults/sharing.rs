//! Several processes in one home at once.

use std::collections::HashSet;

use veilbus_testkit::stored::{self, BODY_COLUMNS};

use crate::{
    collusion::store,
    job::wait_for,
    site::{Image, Lock, Site, succeed},
};

const LINES: usize = 20;

/// The lines differ only at their start, so a key and nonce that sealed two would give the same ciphertext.
fn line(run: &str, number: usize) -> String {
    format!("{run} {number:02} {}", "x".repeat(400))
}

/// The pieces of 16 bytes that occur in more than one of the batches, past their headers.
fn repeats(batches: &[Vec<u8>]) -> usize {
    let pieces: Vec<_> = batches.iter().flat_map(|batch| batch[64..].windows(16)).collect();
    pieces.len() - HashSet::<_>::from_iter(&pieces).len()
}

#[test]
fn processes_that_share_a_home_reuse_no_nonce_and_leave_it_sound() {
    let site = Site::serving(Image::new_zone(Lock::Delegated));
    site.zone.copy("alice", "twin");
    let runs = [("alice", "a"), ("alice", "b"), ("twin", "c")];
    let publishers =
        runs.map(|(home, run)| site.spawn(home, &format!("pub t --lines --timeout 1h --id {run}")));
    let follow = format!("sub t --from start --count {}", 3 * LINES);
    let mut readers =
        ["", "--durable d", "--durable e"].map(|name| site.spawn("bob", &format!("{follow} {name}")));
    let mut victim = site.spawn("bob", "sub t --durable victim");
    let mut rotations = Vec::new();
    let mut seen = 0;
    for number in 0..LINES {
        for (publisher, (_, run)) in publishers.iter().zip(runs) {
            publisher.feed_line(line(run, number).into());
        }
        if number % 8 == 2 {
            rotations.extend([(); 2].map(|()| site.spawn("hq", "topic rotate t")));
            victim.kill();
            victim = site.spawn("bob", "sub t --durable victim");
        }
        wait_for("the lines", || {
            seen += readers[0].new_lines().len();
            seen == 3 * (number + 1)
        });
    }
    let epochs = 1 + rotations.len();
    rotations.into_iter().chain(publishers).for_each(|job| drop(succeed(job)));
    victim.kill();

    let log = site.ok("carol", "sub t --no-follow");
    assert_eq!(readers.map(succeed), [(); 3].map(|()| log.clone()));
    for run in ["a", "b", "c"] {
        assert!(log.iter().filter(|it| it.starts_with(run)).cloned().eq((0..LINES).map(|it| line(run, it))));
    }
    assert_eq!(site.ok("bob", "sub t --no-follow --durable d"), [""; 0]);
    assert_eq!(store(&site).query_row("SELECT epoch FROM topics", [], |row| row.get(0)), Ok(epochs));
    for home in ["alice", "bob", "hq"] {
        let database = rusqlite::Connection::open(site.zone.path(home).join("state.db")).unwrap();
        assert_eq!(database.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
    }

    let home = site.zone.path("srv");
    wait_for("the database", || stored::has_caught_up(&home));
    let store = store(&site);
    let mut select = store.prepare(&format!("SELECT {BODY_COLUMNS} FROM batches")).unwrap();
    let bodies = select.query_map([], |row| stored::body(&home, row)).unwrap();
    let mut batches: Vec<Vec<u8>> = bodies.map(Result::unwrap).collect();
    assert_eq!((batches.len(), repeats(&batches)), (3 * LINES, 0));
    batches.push(batches[0][..200].to_vec());
    assert_ne!(repeats(&batches), 0, "a repeated key stream must show");
}
