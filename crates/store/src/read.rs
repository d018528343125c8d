//! Reading a log, a bounded piece at a time: first the rows, and then the bodies that they name.

use std::ops::Range;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Row, params};
use veilbus_envelope::{Digest, Name, Result, error, signature::KeyId};
use veilbus_home::db::Sql;

use crate::{
    Extent, Gap, Store,
    body::{BODY_COLUMNS, Body},
    checksum::{batch_place, verify},
    clock::Timeline,
    engine::blocking,
    files::ReadAhead,
    replica::next_gap,
};

/// A page ends at whichever of these it reaches first.
const PAGE_BYTES: u64 = 256 << 10;
const PAGE_BATCHES: usize = 128;

/// The next batches of a log, and where the log stood when they were read.
pub struct Page {
    pub extent: Extent,
    /// The batches, among which an error stands for one that is damaged.
    pub batches: Vec<Result<StoredBatch>>,
    /// The gap in which the page starts, if it does. Such a page has no batches.
    pub gap: Option<Gap>,
    /// No batch from here on was looked for.
    pub end_seq: u64,
}

/// A batch as the log holds it.
pub struct StoredBatch {
    pub seq: u64,
    pub count: u64,
    pub epoch: u64,
    /// The epoch in which the publishers' zone stored the batch, if that is later than the batch's own; otherwise 0.
    pub late_in: u64,
    /// When this store took the batch, by its own clock. That is no date.
    pub stored_ms: u64,
    /// How long ago, at least, the publishers' zone stored the batch.
    pub age_ms: u64,
    /// The store's id of the batch's run. No checksum covers it.
    pub run: i64,
    pub publisher: KeyId,
    pub attributes: Option<u64>,
    /// The row of the batch's key record, for [`Store::key_record`].
    pub key: u64,
    pub body: Bytes,
}

/// A key record as the log holds it.
pub struct StoredKey {
    pub record: Bytes,
    pub capsule: Bytes,
    /// The hash of the record's [passage](Store::passage), on a linked topic with checked delivery.
    pub passage: Option<Digest>,
}

impl Store {
    /// The first batches that hold messages in `seqs`. Unless the log has none, one of them is sound or
    /// all are damaged up to the end of `seqs`.
    pub async fn read(&self, topic: Name, seqs: Range<u64>) -> Result<Page> {
        let mut query = PageQuery { topic, seqs, skipped_rows: 0, timeline: self.clock().timeline() };
        let mut batches: Vec<Result<StoredBatch>> = Vec::new();
        loop {
            let asked = query.clone();
            let (page, rows) = self.engine.read(move |db| asked.run(db)).await?;
            let is_cut_short = PageQuery::is_full(&rows);
            query.skipped_rows += rows.len();
            let bodies = rows.iter().flatten().map(|row| row.body.clone()).collect();
            let mut bodies = self.load(bodies, is_cut_short).await?.into_iter();
            for row in rows {
                match row.and_then(|row| row.check(bodies.next().unwrap_or_default())) {
                    Err(_) if matches!(batches.last(), Some(Err(_))) => {}
                    batch => batches.push(batch),
                }
            }
            if batches.iter().any(Result::is_err) && self.has_lost_rows(&query.topic, &page.extent).await? {
                // The bodies may have gone since their rows were read, which is no damage.
                query.skipped_rows = 0;
                batches.clear();
            } else if !is_cut_short || batches.iter().any(Result::is_ok) {
                return Ok(Page { batches, ..page });
            }
        }
    }

    /// Whether retention or a deletion has removed batches since the log stood at `earlier`.
    pub(crate) async fn has_lost_rows(&self, topic: &Name, earlier: &Extent) -> Result<bool> {
        let now = self.extent(topic.clone()).await?;
        Ok(now.id != earlier.id || now.first_seq != earlier.first_seq)
    }

    /// The bytes of each body, unchecked. `reads_on` says that the caller will want what follows them.
    pub(crate) async fn load(&self, bodies: Vec<Body>, reads_on: bool) -> Result<Vec<Bytes>> {
        let segments = self.engine.embedded().map(|embedded| embedded.files.segments.clone());
        if let Some(at_hand) = bodies.iter().map(|body| body.at_hand(segments.as_deref())).collect() {
            // A reader whose stretches leave the cache unused never gets here, and so wastes no more of the disk.
            if reads_on
                && let (Some(segments), Some(Body::InSegment(last))) = (&segments, bodies.last())
                && let Some(ahead) = ReadAhead::claim(segments, last)
            {
                tokio::task::spawn_blocking(move || ahead.run());
            }
            return Ok(at_hand);
        }
        blocking(move || bodies.iter().map(|body| body.load(segments.as_deref())).collect()).await
    }

    pub async fn key_record(&self, key: u64) -> Result<StoredKey> {
        let work = move |db: &Connection| {
            let mut select = db
                .prepare_cached("SELECT checksum, record, capsule, passage FROM key_records WHERE id = ?1")?;
            let row = select.query_row([key], |row| row.try_into()).optional()?;
            let (sum, record, capsule, passage): (u32, Vec<u8>, Vec<u8>, Option<[u8; 32]>) =
                row.ok_or_else(|| error!(Tampered: Damaged, "the broker has lost the key record"))?;
            verify("key record", sum, &[], &[&record, &capsule])?;
            Ok(StoredKey { record: record.into(), capsule: capsule.into(), passage: passage.map(Digest) })
        };
        self.engine.read(work).await
    }
}

#[derive(Clone)]
struct PageQuery {
    topic: Name,
    seqs: Range<u64>,
    /// How many of the first rows have turned out to be damaged.
    skipped_rows: usize,
    timeline: Timeline,
}

impl PageQuery {
    /// Returns a page without batches, and their rows.
    fn run(&self, db: &Connection) -> Sql<(Page, Vec<Result<BatchRow>>)> {
        let extent = Extent::of(db, &self.topic)?;
        let start = self.seqs.start;
        let mut page =
            Page { extent, batches: Vec::new(), gap: None, end_seq: self.seqs.end.min(extent.end_seq) };
        let mut found = Vec::new();
        if start >= page.end_seq {
            return Ok((page, found));
        }
        match next_gap(db, &extent, start)? {
            Some(gap) if gap.seqs.start <= start.max(extent.first_seq) => {
                page.end_seq = page.end_seq.min(gap.seqs.end);
                page.gap = Some(gap);
                return Ok((page, found));
            }
            Some(gap) => page.end_seq = page.end_seq.min(gap.seqs.start),
            None => {}
        }
        let mut select = db.prepare_cached(&format!(
            "SELECT {BATCH_COLUMNS}, {BODY_COLUMNS} FROM batches WHERE topic = ?1 AND seq < ?3
             AND seq >= coalesce((SELECT max(seq) FROM batches WHERE topic = ?1 AND seq <= ?2), ?2)
             AND seq + count > ?2 ORDER BY seq LIMIT -1 OFFSET ?4"
        ))?;
        let mut rows = select.query(params![extent.id, start, page.end_seq, self.skipped_rows])?;
        while !Self::is_full(&found)
            && let Some(row) = rows.next()?
        {
            let mut row = BatchRow::read(row);
            if let Ok(BatchRow { batch, .. }) = &mut row {
                batch.age_ms += self.timeline.age(db, batch.stored_ms)?.as_millis() as u64;
            }
            found.push(row);
        }
        Ok((page, found))
    }

    fn is_full(rows: &[Result<BatchRow>]) -> bool {
        rows.len() >= PAGE_BATCHES
            || rows.iter().flatten().map(|row| row.body.length()).sum::<u64>() >= PAGE_BYTES
    }
}

/// The columns that [`BatchRow::read`] reads before [`BODY_COLUMNS`].
pub(crate) const BATCH_COLUMNS: &str =
    "seq, count, epoch, late_in, key, publisher, attributes, stored_ms, run, arrival_age_ms, checksum";

/// A row of `batches` that has yet to be checked.
pub(crate) struct BatchRow {
    /// The batch without its body. Its age is that at which it arrived.
    pub batch: StoredBatch,
    pub checksum: u32,
    pub body: Body,
}

impl BatchRow {
    pub fn read(row: &Row) -> Result<Self> {
        let read = || -> rusqlite::Result<Self> {
            let batch = StoredBatch {
                seq: row.get(0)?,
                count: row.get(1)?,
                epoch: row.get(2)?,
                late_in: row.get(3)?,
                key: row.get(4)?,
                publisher: Digest(row.get(5)?),
                attributes: row.get::<_, Option<i64>>(6)?.map(i64::cast_unsigned),
                stored_ms: row.get(7)?,
                run: row.get(8)?,
                age_ms: row.get(9)?,
                body: Bytes::new(),
            };
            Ok(Self { batch, checksum: row.get(10)?, body: Body::from_row(row, 11)? })
        };
        read().map_err(|_| error!(Tampered: Damaged, "the broker's copy of the batch is damaged"))
    }

    /// The numbers that the checksum covers.
    pub fn place(&self) -> Vec<u64> {
        let StoredBatch { seq, count, epoch, late_in, key, attributes, .. } = self.batch;
        batch_place([seq, count, epoch, late_in, key], attributes)
    }

    pub fn check(self, body: Bytes) -> Result<StoredBatch> {
        verify("batch", self.checksum, &self.place(), &[&self.batch.publisher.0, &body])?;
        Ok(StoredBatch { body, ..self.batch })
    }
}
