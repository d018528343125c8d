//! Batches from before steady time, whose stamps are dates by a clock that may have been wrong.

use rusqlite::{Connection, params};
use veilbus_envelope::Name;
use veilbus_home::db::Sql;

use super::{SKEW_MAX_MS, timeline::ORIGIN_MS};
use crate::Extent;

/// Restamps the batches that are dated after `date_ms`, or before an earlier batch. Each takes the date of the next
/// sound one, since it was stored no later. Returns how many there were.
pub fn repair(db: &Connection, topic: &Name, date_ms: u64) -> Sql<usize> {
    let Extent { id, end_seq, .. } = Extent::of(db, topic)?;
    let mut select = db.prepare("SELECT seq, stored_ms FROM batches WHERE topic = ?1 ORDER BY seq")?;
    let mut latest_ms: u64 = 0;
    let mut wrong_from = None;
    let mut restamps = Vec::new();
    for row in select.query_map([id], |row| <(u64, u64)>::try_from(row))? {
        let (seq, stored_ms) = row?;
        let is_dated = stored_ms < ORIGIN_MS;
        if is_dated && !(latest_ms.saturating_sub(SKEW_MAX_MS)..=date_ms + SKEW_MAX_MS).contains(&stored_ms) {
            wrong_from.get_or_insert(seq);
            continue;
        }
        if let Some(first) = wrong_from.take() {
            restamps.push((first..seq, stored_ms.min(ORIGIN_MS)));
        }
        if !is_dated {
            break;
        }
        latest_ms = latest_ms.max(stored_ms);
    }
    if let Some(first) = wrong_from {
        restamps.push((first..end_seq, ORIGIN_MS));
    }
    let mut update =
        db.prepare("UPDATE batches SET stored_ms = ?4 WHERE topic = ?1 AND seq >= ?2 AND seq < ?3")?;
    let mut count = 0;
    for (seqs, stored_ms) in restamps {
        count += update.execute(params![id, seqs.start, seqs.end, stored_ms])?;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: u64 = 24 * 3600 * 1000;

    #[test]
    fn a_batch_that_is_dated_ahead_or_behind_takes_the_date_of_the_next_sound_one() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&crate::SCHEMA.script_from(0)).unwrap();
        db.execute("INSERT INTO topics (id, name, end_seq) VALUES (1, 't', 8)", []).unwrap();
        let insert = "INSERT INTO batches VALUES (1, ?1, 1, 1, 1, 1, ?1, NULL, ?2, 0, 0, x'', 0, x'', NULL, 0, NULL, NULL, NULL)";
        for (seq, day) in (1..).zip([400, 765, 766, 402, 38, 404, 769]) {
            db.execute(insert, [seq, day * DAY_MS]).unwrap();
        }
        assert_eq!(repair(&db, &"t".parse().unwrap(), 410 * DAY_MS).unwrap(), 4);
        let mut select = db.prepare("SELECT stored_ms FROM batches ORDER BY seq").unwrap();
        let stamps: Vec<u64> = select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        assert_eq!(stamps[..6], [400, 402, 402, 402, 404, 404].map(|day| day * DAY_MS));
        assert_eq!(stamps[6], ORIGIN_MS);
    }
}
