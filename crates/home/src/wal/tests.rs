use std::fs;

use rusqlite::Connection;
use tempfile::TempDir;

use super::*;

const HEADER_BYTES: usize = 32;
const SECTOR_BYTES: usize = 512;

/// The files of a database, as a crash would leave them.
#[derive(Clone)]
struct Image {
    database: Vec<u8>,
    log: Option<Vec<u8>>,
    index: Option<Vec<u8>>,
}

impl Image {
    /// One image after each statement.
    fn after_each(statements: &[&str]) -> Vec<Self> {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("db");
        let connection = Connection::open(&file).unwrap();
        connection.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t (value)").unwrap();
        let image_after = |statement: &&str| {
            connection.execute_batch(statement).unwrap();
            Self {
                database: fs::read(&file).unwrap(),
                log: fs::read(beside(&file, "-wal")).ok(),
                index: fs::read(beside(&file, "-shm")).ok(),
            }
        };
        statements.iter().map(image_after).collect()
    }

    fn log(&self) -> &[u8] {
        self.log.as_ref().unwrap()
    }

    fn zeroed(&self, start: usize) -> Self {
        let mut log = self.log().to_vec();
        log.iter_mut().skip(start).take(SECTOR_BYTES).for_each(|byte| *byte = 0);
        Self { log: Some(log), ..self.clone() }
    }

    fn cut(&self, length: usize) -> Self {
        Self { log: Some(self.log()[..length].to_vec()), ..self.clone() }
    }

    fn with_index(self, index: &Option<Vec<u8>>) -> Self {
        Self { index: index.clone(), ..self }
    }

    fn is_damaged(&self) -> bool {
        let index = self.index.as_deref().and_then(Index::parse);
        scan::find_damage(self.log.as_deref(), index, self.database.len() as u64).unwrap().is_some()
    }
}

const INSERT: &str = "INSERT INTO t VALUES (printf('%.9000c', 'x'))";

#[test]
fn with_the_index_every_loss_is_found() {
    let image = &Image::after_each(&[INSERT; 4])[3];
    assert!(!image.is_damaged());
    assert!(Image { log: None, ..image.clone() }.is_damaged());
    for start in (0..image.log().len()).step_by(SECTOR_BYTES) {
        let zeroed = image.zeroed(start);
        assert_eq!(zeroed.is_damaged(), zeroed.log != image.log, "zeros at {start}");
    }
    for length in (0..image.log().len()).step_by(29) {
        assert!(image.cut(length).is_damaged(), "cut at {length}");
    }
}

#[test]
fn without_the_index_zeros_before_the_last_two_commits_are_found() {
    let images = Image::after_each(&[INSERT; 4]);
    let image = images[3].clone().with_index(&None);
    for start in (0..images[1].log().len() - SECTOR_BYTES).step_by(SECTOR_BYTES) {
        let zeroed = image.zeroed(start);
        assert_eq!(zeroed.is_damaged(), zeroed.log != image.log, "zeros at {start}");
    }
    assert!(Image { log: Some(vec![0; image.log().len()]), ..image }.is_damaged());
}

#[test]
fn a_transaction_that_a_crash_tore_is_no_damage() {
    let images = Image::after_each(&[INSERT; 3]);
    for index in [&None, &images[0].index, &images[1].index] {
        let image = images[2].clone().with_index(index);
        for torn in (images[1].log().len()..image.log().len()).step_by(97) {
            assert!(!image.cut(torn).is_damaged(), "cut at {torn}");
            assert!(!image.zeroed(torn).is_damaged(), "zeros at {torn}");
        }
    }
}

#[test]
fn an_index_that_a_power_cut_kept_from_a_checkpoint_is_no_damage() {
    for checkpoint in ["PRAGMA wal_checkpoint(TRUNCATE)", "PRAGMA wal_checkpoint(RESTART)"] {
        let images = Image::after_each(&[INSERT, INSERT, checkpoint, INSERT]);
        for image in &images[2..] {
            assert!(!image.is_damaged());
            assert!(!image.clone().with_index(&images[1].index).is_damaged());
        }
        let unwritten_header = images[2].clone().with_index(&images[1].index);
        assert!(!Image { log: Some(vec![0; HEADER_BYTES]), ..unwritten_header }.is_damaged());
    }
}

/// Reading the index of a database that is open would drop SQLite's locks on it.
#[test]
fn a_database_that_this_process_has_open_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("db");
    let image = Image::after_each(&[INSERT]).remove(0).zeroed(0);
    fs::write(&file, &image.database).unwrap();
    fs::write(beside(&file, "-wal"), image.log()).unwrap();
    let first = InUse::mark(&file).unwrap();
    let second = InUse::mark(&file).unwrap();
    drop(first);
    assert!(check(&file).is_ok());
    drop(second);
    assert!(check(&file).is_err());
}
