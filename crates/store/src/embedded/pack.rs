//! Moving bodies from their rows to segments: small ones once a topic has many, and all of a database that had no files.

use bytes::Bytes;
use rusqlite::{Connection, Row, params};
use veilbus_envelope::{Context, Name, Result};
use veilbus_home::{db::Sql, lock};

use super::Files;
use crate::{
    body::PACKED_BYTES_MIN,
    files::{Stream, Written},
};

/// How many rows one pack looks at.
const ROWS_MAX: usize = 256;

/// Bodies that go to a segment together.
pub struct Pack {
    owner: Owner,
    stream: Stream,
    rows: Vec<i64>,
    bodies: Vec<Bytes>,
    /// The sequence number or chunk number at which the next pack starts; `None` if this one has reached the end.
    pub next: Option<u64>,
}

#[derive(Clone, Copy)]
enum Owner {
    /// The row of a topic, and where its log ended.
    Topic {
        id: i64,
        end_seq: u64,
    },
    Upload,
}

/// A pack that is on disk, and waits for its rows to name it.
pub struct Packed {
    pack: Pack,
    written: Vec<Written>,
}

impl Pack {
    /// The topic's oldest bodies that have not been packed, until they have `bytes_enough`.
    pub fn of_batches(db: &Connection, topic: &Name, bytes_enough: usize) -> Sql<Self> {
        let mut select = db.prepare_cached("SELECT id, packed_seq, end_seq FROM topics WHERE name = ?1")?;
        let (id, packed_seq, end_seq): (i64, u64, u64) =
            select.query_row([&**topic], |row| row.try_into())?;
        let sql = "SELECT rowid, seq, body FROM batches WHERE topic = ?1 AND seq >= ?2 ORDER BY seq";
        let pack = Self::new(Owner::Topic { id, end_seq }, Stream { topic: topic.clone(), upload: None });
        pack.fill(db, sql, (id, packed_seq), bytes_enough)
    }

    /// The bodies of an upload's chunks from `number` on, until they have `bytes_enough`.
    pub fn of_chunks(
        db: &Connection,
        topic: &Name,
        upload: i64,
        number: u64,
        bytes_enough: usize,
    ) -> Sql<Self> {
        let sql = "SELECT rowid, number, body FROM chunks WHERE upload = ?1 AND number >= ?2 ORDER BY number";
        let stream = Stream { topic: topic.clone(), upload: Some(i128::from(upload).to_le_bytes()) };
        Self::new(Owner::Upload, stream).fill(db, sql, (upload, number), bytes_enough)
    }

    fn new(owner: Owner, stream: Stream) -> Self {
        Self { owner, stream, rows: Vec::new(), bodies: Vec::new(), next: None }
    }

    fn fill(mut self, db: &Connection, sql: &str, from: (i64, u64), bytes_enough: usize) -> Sql<Self> {
        let mut select = db.prepare_cached(sql)?;
        let mut rows = select.query(from)?;
        let mut seen = 0;
        let mut bytes = 0;
        while let Some(row) = rows.next()? {
            if seen == ROWS_MAX || bytes >= bytes_enough {
                // A damaged number must not make the next pack start here again.
                self.next = Some(row.get::<_, u64>(1)?.max(from.1 + 1));
                break;
            }
            seen += 1;
            if let Some(body) = movable_body(row) {
                bytes += body.len();
                self.rows.push(row.get(0)?);
                self.bodies.push(body);
            }
        }
        Ok(self)
    }

    /// Appends the bodies to a segment. `limit_bytes` is their topic's size limit.
    pub fn write(self, files: &Files, limit_bytes: Option<u64>) -> Result<Packed> {
        let written = lock(&files.appender).append(&self.stream, limit_bytes, &self.bodies);
        Ok(Packed { written: written.context("cannot write a segment")?, pack: self })
    }
}

fn movable_body(row: &Row) -> Option<Bytes> {
    let body = row.get_ref(2).ok()?.as_blob().ok()?;
    (body.len() >= PACKED_BYTES_MIN).then(|| Bytes::copy_from_slice(body))
}

impl Packed {
    /// Makes the rows name the segment. A row that has gone meanwhile leaves its body to be reclaimed.
    pub fn record(&self, db: &Connection) -> Sql<()> {
        let Pack { owner, rows, bodies, next, .. } = &self.pack;
        let table = if matches!(owner, Owner::Upload) { "chunks" } else { "batches" };
        // Another row may have taken the id of one that has gone, so the body is compared.
        let mut update = db.prepare_cached(&format!(
            "UPDATE {table} SET body = x'', segment = ?3, position = ?4, length = ?5 WHERE rowid = ?1 AND body = ?2"
        ))?;
        for ((row, body), written) in rows.iter().zip(bodies).zip(&self.written) {
            let at = written.location;
            if update.execute(params![row, &**body, at.segment, at.position, at.length])? == 0 {
                db.execute("INSERT OR IGNORE INTO stale_segments VALUES (?1)", [at.segment])?;
            }
        }
        if let Owner::Topic { id, end_seq } = owner {
            let moved_bytes: usize = bodies.iter().map(Bytes::len).sum();
            db.prepare_cached(
                "UPDATE topics SET packed_seq = coalesce(?2, ?3),
                    unpacked_bytes = iif(?2 IS NULL, 0, max(0, unpacked_bytes - ?4)) WHERE id = ?1",
            )?
            .execute(params![id, next, end_seq, moved_bytes])?;
        }
        Ok(())
    }
}
