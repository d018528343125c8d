//! Writing to a log: each message once, in its publisher's order, under the current epoch.

use bytes::Bytes;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::Result;
use veilbus_home::db::Sql;

use crate::{
    Append, Extent, Refusal, RunId, Store,
    batches::{KeyLookup, Place, find_run, insert},
    body::Staged,
    change::{Change, Content, Event, Placed, Record, Step},
    keys, named_runs,
};

/// How many placements a new stream is told at most. That is more than a publisher ever has in flight.
const PLACEMENTS_MAX: u32 = 1024;

/// Where a batch of a run went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub first: u64,
    pub count: u32,
    pub seq: u64,
}

/// What a new stream needs to know of its run.
#[derive(Default)]
pub struct Resumed {
    /// The number of the run's next message.
    pub next: u64,
    pub placements: Vec<Placement>,
    /// The checkpoint of the run's input, which is empty unless the run is named.
    pub checkpoint: Bytes,
}

impl Store {
    /// Where the run stands, and where its newest batches from `from` on went.
    pub async fn resume(&self, run: RunId, from: u64) -> Result<Resumed> {
        let work = move |db: &Connection| {
            let Some(run) = find_run(db, Extent::of(db, &run.topic)?.id, &run)? else {
                return Ok(Resumed::default());
            };
            run.check(db)?;
            let mut select = db.prepare_cached(
                "SELECT first, count, seq FROM batches WHERE run = ?1 AND first >= ?2
                 ORDER BY first DESC LIMIT ?3",
            )?;
            let placements = select.query_map(params![run.id, from, PLACEMENTS_MAX], |row| {
                row.try_into().map(|(first, count, seq)| Placement { first, count, seq })
            })?;
            Ok(Resumed {
                next: run.next,
                placements: placements.collect::<Result<_, _>>()?,
                checkpoint: named_runs::checkpoint(db, &run)?,
            })
        };
        self.engine.read(work).await
    }

    /// Queues a batch at once, and resolves to the sequence number of its first message.
    pub fn append(
        &self,
        run: RunId,
        batch: Append,
    ) -> impl Future<Output = Result<Result<u64, Refusal>>> + use<> {
        self.engine.write(PutBatch { run, batch })
    }
}

#[derive(Serialize, Deserialize)]
pub struct PutBatch {
    pub(crate) run: RunId,
    pub(crate) batch: Append,
}

impl Change for PutBatch {
    type Output = Result<u64, Refusal>;

    fn record(&mut self) -> Option<Record<'_>> {
        Some(Record { topic: &self.run.topic, content: Content::Batch(&mut self.batch) })
    }

    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        step.events.push(Event::Readable(self.run.topic.clone()));
        let placed = append(step.db, &self.run, &self.batch, step.staged, step.now_ms)?;
        Ok(placed.map(|placed| step.placed.insert(placed).seqs.start))
    }
}

fn append(
    db: &Connection,
    run_id: &RunId,
    batch: &Append,
    staged: Option<Staged>,
    stored_ms: u64,
) -> Sql<Result<Placed, Refusal>> {
    let Extent { id: topic, epoch, end_seq: seq, .. } = Extent::of(db, &run_id.topic)?;
    if epoch != batch.epoch {
        return Ok(Err(Refusal::EpochEnded));
    }
    let run = find_run(db, topic, run_id)?;
    if batch.contents.first != run.as_ref().map_or(0, |run| run.next).max(batch.acknowledged) {
        return Ok(Err(Refusal::OutOfTurn));
    }
    let late_in = if batch.sealed_in == epoch { 0 } else { epoch };
    let key_lookup = match batch.attributes {
        Some(_) => KeyLookup::Named(batch.tag.to_vec()),
        None => KeyLookup::Newest,
    };
    let place = Place { topic, seq, late_in, stored_ms, arrival_age_ms: 0, key_lookup, staged };
    let inserted = insert(db, &place, run_id, run, batch)?;
    if late_in > 0 && inserted.is_ok() {
        keys::keep(db, topic, batch.sealed_in, seq)?;
    }
    Ok(inserted)
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::batch::Contents;

    use super::*;
    use crate::NewKey;

    fn batch(first: u64, tag: u8, with_key: bool) -> Append {
        let key = with_key.then(|| NewKey { record: vec![tag].into(), capsule: Bytes::new() });
        let contents = Contents { first, count: 2, upload: None };
        Append {
            epoch: 1,
            sealed_in: 1,
            acknowledged: 0,
            contents,
            tag: [tag; 10],
            attributes: None,
            key,
            body: Bytes::new(),
        }
    }

    #[test]
    fn two_streams_of_one_run_store_each_message_once_and_under_its_own_key() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(&crate::SCHEMA.script_from(0)).unwrap();
        db.execute("INSERT INTO topics (name, epoch) VALUES ('t', 1)", []).unwrap();
        let run = RunId {
            topic: "t".parse().unwrap(),
            publisher: veilbus_envelope::Digest([1; 32]),
            token: [2; 16],
        };
        let store = |batch| append(&db, &run, &batch, None, 0).unwrap().map(|placed| placed.seqs.start);

        assert_eq!(store(batch(0, 1, true)), Ok(1));
        assert_eq!(store(batch(0, 2, true)), Err(Refusal::OutOfTurn));
        assert_eq!(store(batch(2, 2, false)), Err(Refusal::KeyMissing));
        assert_eq!(store(batch(4, 1, false)), Err(Refusal::OutOfTurn));
        assert_eq!(store(batch(2, 2, true)), Ok(3));
        assert_eq!(store(batch(4, 1, false)), Err(Refusal::KeyMissing));
        assert_eq!(store(Append { epoch: 0, ..batch(4, 2, false) }), Err(Refusal::EpochEnded));
        assert_eq!(store(batch(4, 2, true)), Ok(5));
        assert_eq!(db.query_row("SELECT count(*) FROM key_records", [], |row| row.get(0)), Ok(2));
    }
}
