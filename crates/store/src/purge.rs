//! Removing the rows of deleted topics and dropped uploads, a few at a time.
//!
//! A deletion only moves them out of sight, so it is as quick and needs as little room for a large log as for a small one.

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};
use veilbus_envelope::Result;
use veilbus_home::db::Sql;

use crate::{
    Store,
    change::{Change, Step},
};

/// How many rows one change removes. Appends wait behind it.
const ROWS_PER_STEP: usize = 128;
/// The topic of a dropped upload. No row of `topics` has this id.
const NO_TOPIC: i64 = 0;
/// Hides the upload `?1` and its chunks, under [`NO_TOPIC`].
pub(crate) const DISCARD_UPLOAD: &str =
    "UPDATE uploads SET topic = 0, token = id, touched_ms = NULL WHERE id = ?1";

impl Store {
    /// Does one step, and returns whether there was anything to remove.
    pub(crate) async fn purge(&self) -> Result<bool> {
        let is_due = self.engine.read(|db| Ok(next_owner(db)?.is_some())).await?;
        Ok(is_due && self.engine.write(Purge).await?)
    }
}

/// Hides a topic's log under the name `#ID`, and gives the topic an empty one whose numbers go on.
pub(crate) fn retire_log(db: &Connection, id: i64, name: &str) -> Sql<()> {
    db.execute("UPDATE topics SET name = '#' || id WHERE id = ?1", [id])?;
    db.execute("UPDATE uploads SET touched_ms = NULL WHERE topic = ?1 AND touched_ms NOT NULL", [id])?;
    // No epoch is 0, so appends that are already queued are refused.
    db.execute(
        "INSERT INTO topics (name, epoch, first_seq, end_seq) SELECT ?2, 0, end_seq, end_seq FROM topics WHERE id = ?1",
        (id, name),
    )?;
    Ok(())
}

pub(crate) fn discard_upload(db: &Connection, upload: u64) -> Sql<()> {
    db.prepare_cached(DISCARD_UPLOAD)?.execute([upload])?;
    Ok(())
}

/// The id under which hidden rows are left, if any are.
fn next_owner(db: &Connection) -> Sql<Option<i64>> {
    let mut select = db.prepare_cached(
        "SELECT topic FROM uploads WHERE topic = ?1
         UNION ALL SELECT id FROM topics WHERE name > '#' AND name < '$' LIMIT 1",
    )?;
    Ok(select.query_row([NO_TOPIC], |row| row.get(0)).optional()?)
}

/// Does one step, and returns whether there was anything to remove.
pub(crate) fn purge(db: &Connection) -> Sql<bool> {
    let Some(owner) = next_owner(db)? else { return Ok(false) };
    let first_uploads = "SELECT id FROM uploads WHERE topic = ?1 ORDER BY publisher, token LIMIT ?2";
    for (table, rows) in [
        ("chunks", format!("upload IN ({first_uploads})")),
        ("uploads", format!("id IN ({first_uploads})")),
        ("batches", "topic = ?1".into()),
        ("key_records", "topic = ?1".into()),
        ("runs", "topic = ?1".into()),
        ("topics", "id = ?1".into()),
    ] {
        let delete =
            format!("DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {rows} LIMIT ?2)");
        if db.prepare_cached(&delete)?.execute((owner, ROWS_PER_STEP))? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Serialize, Deserialize)]
pub struct Purge;

impl Change for Purge {
    type Output = bool;

    fn apply(&self, step: &mut Step) -> Sql<bool> {
        purge(step.db)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Extent;

    #[test]
    fn hidden_rows_go_in_bounded_steps_and_no_others_do() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&crate::SCHEMA.script_from(0)).unwrap();
        db.execute_batch(
            "INSERT INTO topics (id, name, epoch, end_seq) VALUES (1, 'gone', 3, 301), (2, 'kept', 1, 301);
             CREATE TEMP VIEW numbers AS
                WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 300) SELECT n FROM up;
             INSERT INTO batches (topic, seq, count, epoch, key, run, first, stored_ms, bytes, late_in, publisher,
                checksum, body, segment) SELECT id, n, 1, 1, 1, id, n, 0, 0, 0, x'', 0, x'', id FROM topics, numbers;
             INSERT INTO uploads SELECT NULL, id, x'', n, 2, 0, 1 FROM topics, numbers ORDER BY id;
             INSERT INTO chunks (upload, number, checksum, body) SELECT id, n, 0, x'' FROM uploads, numbers WHERE n < 3",
        )
        .unwrap();
        retire_log(&db, 1, "gone").unwrap();
        discard_upload(&db, 600).unwrap();
        let extent = Extent::of(&db, "gone").unwrap();
        assert_eq!((extent.epoch, extent.first_seq, extent.end_seq), (0, 301, 301));

        let mut changed = db.total_changes();
        while purge(&db).unwrap() {
            assert!(db.total_changes() - changed <= ROWS_PER_STEP as u64 + 1);
            changed = db.total_changes();
        }
        let count = |table| db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0));
        assert_eq!(
            ["topics", "batches", "uploads", "chunks"].map(count),
            [2, 300, 299, 598].map(Ok::<u32, _>)
        );
        assert_eq!(
            db.query_row("SELECT group_concat(segment) FROM stale_segments", [], |row| row.get(0)),
            Ok("1".to_owned())
        );
    }
}
