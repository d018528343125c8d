//! Reading a log, a bounded piece at a time.

use std::ops::Range;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Row, params};
use veilbus_envelope::{Digest, Name, Result, error, signature::KeyId};

use crate::{
    Extent, Gap, Store,
    checksum::{batch_place, verify},
    replica::next_gap,
};

/// A page ends at whichever of these it reaches first.
const PAGE_BYTES: usize = 256 << 10;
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

/// A chunk of a large message, or `None` after the last, with what decides who may read it.
pub struct StoredChunk {
    pub epoch: u64,
    pub publisher: KeyId,
    pub attributes: Option<u64>,
    pub body: Option<Bytes>,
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
        let timeline = self.clock().timeline();
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            let start = seqs.start;
            let mut end = seqs.end.min(extent.end_seq);
            let mut batches = Vec::new();
            if start >= end {
                return Ok(Page { extent, batches, gap: None, end_seq: end });
            }
            match next_gap(db, &extent, start)? {
                Some(gap) if gap.seqs.start <= start.max(extent.first_seq) => {
                    return Ok(Page { extent, batches, end_seq: end.min(gap.seqs.end), gap: Some(gap) });
                }
                Some(gap) => end = end.min(gap.seqs.start),
                None => {}
            }
            let mut select = db.prepare_cached(&format!(
                "SELECT {BATCH_COLUMNS} FROM batches WHERE topic = ?1 AND seq < ?3
                 AND seq >= coalesce((SELECT max(seq) FROM batches WHERE topic = ?1 AND seq <= ?2), ?2)
                 ORDER BY seq"
            ))?;
            let mut rows = select.query(params![extent.id, start, end])?;
            let mut bytes = 0;
            while (bytes == 0 || bytes < PAGE_BYTES && batches.len() < PAGE_BATCHES)
                && let Some(row) = rows.next()?
            {
                match batch(row) {
                    Ok(batch) if batch.seq + batch.count <= start => {}
                    Ok(mut batch) => {
                        batch.age_ms += timeline.age(db, batch.stored_ms)?.as_millis() as u64;
                        bytes += batch.body.len();
                        batches.push(Ok(batch));
                    }
                    Err(_) if matches!(batches.last(), Some(Err(_))) => {}
                    damaged => batches.push(damaged),
                }
            }
            Ok(Page { extent, batches, gap: None, end_seq: end })
        };
        self.engine.read(work).await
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

    /// One chunk of the large message at `seq`.
    pub async fn chunk(&self, topic: Name, seq: u64, index: u64) -> Result<StoredChunk> {
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            if !(extent.first_seq..extent.end_seq).contains(&seq) {
                return Err(error!(Gone, "retention has removed it").into());
            }
            let lost = || error!(Tampered: Damaged, "the broker has lost chunk {index}");
            let mut select = db.prepare_cached(
                "SELECT epoch, batches.publisher, attributes, upload, chunks FROM batches
                 JOIN uploads ON uploads.id = upload
                 WHERE batches.topic = ?1 AND seq = ?2",
            )?;
            let (epoch, publisher, attributes, upload, chunks): (u64, _, Option<i64>, u64, u64) = select
                .query_row(params![extent.id, seq], |row| row.try_into())
                .optional()?
                .ok_or_else(lost)?;
            let publisher = Digest(publisher);
            let attributes = attributes.map(i64::cast_unsigned);
            if index >= chunks {
                return Ok(StoredChunk { epoch, publisher, attributes, body: None });
            }
            let mut select =
                db.prepare_cached("SELECT checksum, body FROM chunks WHERE upload = ?1 AND number = ?2")?;
            let (sum, body): (u32, Vec<u8>) =
                select.query_row([upload, index], |row| row.try_into()).optional()?.ok_or_else(lost)?;
            verify("chunk", sum, &[upload, index], &[&body])?;
            Ok(StoredChunk { epoch, publisher, attributes, body: Some(body.into()) })
        };
        self.engine.read(work).await
    }

    /// The publisher and size so far of the newest uploads that no message has completed.
    pub async fn unfinished(&self, topic: Name) -> Result<Vec<(KeyId, u64)>> {
        let work = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT publisher, bytes FROM uploads INDEXED BY open_uploads
                 WHERE topic = ?1 AND touched_ms NOT NULL
                 ORDER BY touched_ms DESC LIMIT 16",
            )?;
            let rows = select
                .query_map([Extent::of(db, &topic)?.id], |row| Ok((Digest(row.get(0)?), row.get(1)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        self.engine.read(work).await
    }
}

/// The columns that [`batch`] reads.
pub(crate) const BATCH_COLUMNS: &str =
    "seq, count, epoch, late_in, key, publisher, checksum, body, attributes, stored_ms, run, arrival_age_ms";

/// Reads and checks a row of `batches`. The batch's age is that at which it arrived.
pub(crate) fn batch(row: &Row) -> Result<StoredBatch> {
    type Fields = (u64, u64, u64, u64, u64, [u8; 32], u32, Vec<u8>, Option<i64>, u64, i64, u64);
    let (seq, count, epoch, late_in, key, publisher, sum, body, attributes, stored_ms, run, age_ms): Fields =
        row.try_into().map_err(|_| error!(Tampered: Damaged, "the broker's copy of the batch is damaged"))?;
    let attributes = attributes.map(i64::cast_unsigned);
    verify("batch", sum, &batch_place([seq, count, epoch, late_in, key], attributes), &[&publisher, &body])?;
    Ok(StoredBatch {
        seq,
        count,
        epoch,
        late_in,
        stored_ms,
        age_ms,
        run,
        publisher: Digest(publisher),
        attributes,
        key,
        body: body.into(),
    })
}
