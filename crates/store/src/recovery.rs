//! What the embedded store does before it serves, in case it crashed or its disk has flipped a bit.
//!
//! Records have checksums. The numbers that say where a log ends and its epochs begin have none, and a wrong one
//! would hide records with no error, but they follow from the records and the statements.

use rusqlite::{Connection, Params, params};
use veilbus_envelope::{
    Result,
    lock::LockKind,
    topic::{Source, Topic},
};
use veilbus_home::db::Sql;

use crate::{
    Extent,
    body::BODY_COLUMNS,
    files::Segments,
    machine::Machine,
    read::{BATCH_COLUMNS, BatchRow},
};

/// The small tables, in which a damaged index would hide a row with no error.
pub const CHECKED_TABLES: &[&str] =
    &["statements", "topics", "epochs", "runs", "groups", "turns", "clock", "clock_spans", "files"];

/// The epochs of topic `?1` that do not begin where its batches pass into them.
const MISPLACED_EPOCHS: &str = "
    SELECT epoch, first_seq FROM epochs this WHERE topic = ?1 AND (first_seq > ?2
    OR epoch <= (SELECT max(epoch, late_in) FROM batches WHERE topic = ?1 AND seq < this.first_seq
                 ORDER BY seq DESC LIMIT 1)
    OR epoch > (SELECT max(epoch, late_in) FROM batches WHERE topic = ?1 AND seq >= this.first_seq
                ORDER BY seq LIMIT 1))";

impl Machine {
    pub fn check_tables(&mut self) -> Result<()> {
        self.database.check_tables(CHECKED_TABLES)
    }

    /// Mends the bounds of every log, and reports what it cannot mend.
    pub fn repair(&mut self, segments: Option<&Segments>) {
        if self.outlet.is_relay {
            return;
        }
        let ledger = self.outlet.ledgers.borrow().clone();
        for topic in ledger.topics().filter(|topic| topic.source() == Source::Publishers) {
            // One damaged topic does not stop the others.
            match self.database.write(|db| repair(db, segments, topic)) {
                Ok(0) => {}
                Ok(_) => tracing::error!("the bounds of {}'s log were damaged, and are mended", topic.name),
                Err(cause) => tracing::error!("cannot check the log of {}: {cause}", topic.name),
            }
        }
    }
}

/// Derives the bounds of a topic's log and of its epochs again. Returns how many rows were wrong.
fn repair(db: &Connection, segments: Option<&Segments>, topic: &Topic) -> Sql<usize> {
    let Extent { id, first_seq, end_seq, .. } = Extent::of(db, &topic.name)?;
    let end_seq = end_of_sound(db, segments, "topic = ?1", [id], end_seq)?.unwrap_or(end_seq);
    let mut wrong = db.execute(
        "UPDATE topics SET epoch = ?2, end_seq = ?3 WHERE id = ?1 AND (epoch, end_seq) != (?2, ?3)",
        params![id, topic.epoch(), end_seq],
    )?;
    // A window that is open when its epoch ends is stored later.
    if topic.has_lock(LockKind::Aggregate) {
        return Ok(wrong);
    }
    let mut select = db.prepare_cached(MISPLACED_EPOCHS)?;
    let misplaced = select.query_map(params![id, end_seq], |row| row.try_into())?;
    for (epoch, stored) in misplaced.collect::<Result<Vec<(u64, u64)>, _>>()? {
        // A damaged batch at the border goes to the later epoch, so that all who might read it hear of it.
        let start =
            end_of_sound(db, segments, "topic = ?1 AND max(epoch, late_in) < ?2", params![id, epoch], 0)?;
        wrong += db.execute(
            "UPDATE epochs SET first_seq = ?3 WHERE topic = ?1 AND epoch = ?2 AND first_seq != ?3",
            params![id, epoch, start.unwrap_or(stored.min(first_seq))],
        )?;
    }
    Ok(wrong)
}

/// The end of the newest batch that meets the condition and has the right checksum, if that is after `floor_seq`.
fn end_of_sound(
    db: &Connection,
    segments: Option<&Segments>,
    condition: &str,
    values: impl Params,
    floor_seq: u64,
) -> Sql<Option<u64>> {
    let sql =
        format!("SELECT {BATCH_COLUMNS}, {BODY_COLUMNS} FROM batches WHERE {condition} ORDER BY seq DESC");
    let mut select = db.prepare_cached(&sql)?;
    let mut rows = select.query(values)?;
    while let Some(row) = rows.next()? {
        let Ok(row) = BatchRow::read(row) else { continue };
        let end_seq = row.batch.seq + row.batch.count;
        if end_seq <= floor_seq {
            break;
        }
        let body = row.body.load(segments)?;
        if row.check(body).is_ok() {
            return Ok(Some(end_seq));
        }
    }
    Ok(None)
}
