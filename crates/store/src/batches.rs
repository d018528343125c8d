//! Putting a batch into a log, whether a publisher sent it, a source did, or it stands for a window.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Name, Token,
    batch::{Contents, KeyTag},
    error,
    signature::KeyId,
};
use veilbus_home::db::Sql;

use crate::{
    body::{NewBody, Staged},
    change::Placed,
    checksum::{batch_place, checksum},
};

/// One publisher process on one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunId {
    pub topic: Name,
    pub publisher: KeyId,
    pub token: Token,
}

/// A batch that is to be stored, with what the broker has learnt by checking it.
#[derive(Serialize, Deserialize)]
pub struct Append {
    /// The epoch that must be the current one.
    pub epoch: u64,
    /// The epoch of the batch's key: the same, or for a late batch an earlier one.
    pub sealed_in: u64,
    /// The publisher says that its messages below this number were acknowledged. That counts when the
    /// store has forgotten the run.
    pub acknowledged: u64,
    pub contents: Contents,
    /// The key record that the batch names.
    pub tag: KeyTag,
    /// The key record's attributes, if its topic has them.
    pub attributes: Option<u64>,
    /// The key record itself; `None` if the run's previous batch named it too, or with attributes any earlier one.
    pub key: Option<NewKey>,
    pub body: Bytes,
}

/// A key record and its capsule, which come with the first batch that needs them.
#[derive(Serialize, Deserialize)]
pub struct NewKey {
    pub record: Bytes,
    pub capsule: Bytes,
}

impl NewKey {
    pub(crate) fn bytes(&self) -> usize {
        self.record.len() + self.capsule.len()
    }
}

/// Why a batch, a chunk or a reading was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    EpochEnded,
    /// The batch does not start at the run's next message, or another stream has claimed the run.
    OutOfTurn,
    /// The batch's key record is not here: retention has removed it, or it came with a refused batch.
    KeyMissing,
    /// The earlier chunks of the payload are not here.
    UploadMissing,
    /// The open window has no room for the readings.
    WindowFull,
}

/// Where a batch is to go.
pub(crate) struct Place {
    /// The topic's row.
    pub topic: i64,
    pub seq: u64,
    /// See [`StoredBatch::late_in`](crate::StoredBatch::late_in).
    pub late_in: u64,
    pub stored_ms: u64,
    /// How old the batch is already, if this log is a replica.
    pub arrival_age_ms: u64,
    pub key_lookup: KeyLookup,
    /// Where the body is, if it has left the batch.
    pub staged: Option<Staged>,
}

/// How a batch's key record is found among those of its run.
pub(crate) enum KeyLookup {
    /// The run never goes back to an earlier key, so only its newest can be the one.
    Newest,
    /// The run goes back and forth between keys, which `key_tags` lists under such names.
    Named(Vec<u8>),
}

/// A row of `runs`.
pub(crate) struct Run {
    pub id: i64,
    /// The number of the run's next message.
    pub next: u64,
    /// The row of the run's newest key record, unless retention has removed it.
    key: Option<u64>,
    tag: KeyTag,
}

impl Run {
    /// A publisher leaves out the messages before `next`, so a flipped bit there would lose some.
    pub fn check(&self, db: &Connection) -> Sql<()> {
        let mut select = db
            .prepare_cached("SELECT first + count FROM batches WHERE run = ?1 ORDER BY first DESC LIMIT 1")?;
        let end: Option<u64> = select.query_row([self.id], |row| row.get(0)).optional()?;
        if end.is_none_or(|end| end == self.next) {
            return Ok(());
        }
        let cause = error!(Tampered: Damaged, "the broker's count of this run's messages is damaged");
        Err(cause.with_hint("see what is stored with `veilbus ls`, and publish the rest in a new run").into())
    }
}

/// An upload that no batch has taken over.
pub(crate) struct OpenUpload {
    pub id: u64,
    pub chunks: u64,
    pub bytes: u64,
}

impl OpenUpload {
    pub fn find(db: &Connection, topic: i64, publisher: &KeyId, token: &Token) -> Sql<Option<Self>> {
        let mut select = db.prepare_cached(
            "SELECT id, chunks, bytes FROM uploads
             WHERE topic = ?1 AND publisher = ?2 AND token = ?3 AND touched_ms NOT NULL",
        )?;
        let row = select.query_row(params![topic, publisher.0, token], |row| row.try_into()).optional()?;
        Ok(row.map(|(id, chunks, bytes)| Self { id, chunks, bytes }))
    }
}

pub(crate) fn find_run(db: &Connection, topic: i64, run: &RunId) -> Sql<Option<Run>> {
    let mut select = db.prepare_cached(
        "SELECT id, next, key, tag FROM runs WHERE topic = ?1 AND publisher = ?2 AND token = ?3",
    )?;
    let row =
        select.query_row(params![topic, run.publisher.0, run.token], |row| row.try_into()).optional()?;
    Ok(row.map(|(id, next, key, tag)| Run { id, next, key, tag }))
}

/// The stored key record that the batch names.
fn find_key(db: &Connection, run: &Run, batch: &Append, place: &Place) -> Sql<Option<u64>> {
    let name = match &place.key_lookup {
        KeyLookup::Newest if run.tag == batch.tag => return Ok(run.key),
        KeyLookup::Newest => return Ok(None),
        KeyLookup::Named(name) => name,
    };
    let mut select = db.prepare_cached("SELECT key FROM key_tags WHERE run = ?1 AND tag = ?2")?;
    Ok(select.query_row(params![run.id, name], |row| row.get(0)).optional()?)
}

/// Stores a batch at its place, with its key record if that is new. A refusal comes before any change.
pub(crate) fn insert(
    db: &Connection,
    place: &Place,
    run_id: &RunId,
    run: Option<Run>,
    batch: &Append,
) -> Sql<Result<Placed, Refusal>> {
    let &Place { topic, seq, late_in, stored_ms, arrival_age_ms, .. } = place;
    let Contents { first, count, upload } = batch.contents;
    let body = NewBody::of(&batch.body, place.staged);
    let mut bytes = body.length();
    let upload = match upload {
        None => None,
        Some(upload) => match OpenUpload::find(db, topic, &run_id.publisher, &upload.id)? {
            Some(stored) if stored.chunks == upload.chunks => {
                bytes += stored.bytes;
                Some(stored.id)
            }
            _ => return Ok(Err(Refusal::UploadMissing)),
        },
    };
    let mut key_bytes = 0;
    let known = match &run {
        Some(run) => find_key(db, run, batch, place)?,
        None => None,
    };
    let key = match (&batch.key, known) {
        // A stream that is opened again may repeat its key record.
        (_, Some(key)) => key,
        (Some(key @ NewKey { record, capsule }), _) => {
            key_bytes = key.bytes() as u64;
            db.prepare_cached(
                "INSERT INTO key_records (topic, checksum, record, capsule) VALUES (?1, ?2, ?3, ?4)",
            )?
            .insert(params![topic, checksum(&[], &[record, capsule]), &**record, &**capsule])?
                as u64
        }
        (None, None) => return Ok(Err(Refusal::KeyMissing)),
    };

    let next = first + u64::from(count);
    let run = match run {
        Some(Run { id, .. }) => {
            db.prepare_cached(
                "UPDATE runs SET next = ?2, key = ?3, tag = ?4, touched_ms = ?5 WHERE id = ?1 AND next < ?2",
            )?
            .execute(params![id, next, key, batch.tag, stored_ms])?;
            id
        }
        None => db
            .prepare_cached("INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7)")?
            .insert(params![topic, run_id.publisher.0, run_id.token, next, key, batch.tag, stored_ms])?,
    };
    if let KeyLookup::Named(name) = &place.key_lookup
        && known.is_none()
    {
        db.prepare_cached("INSERT INTO key_tags VALUES (?1, ?2, ?3)")?.execute(params![key, run, name])?;
    }
    if let Some(upload) = upload {
        db.prepare_cached("UPDATE uploads SET touched_ms = NULL WHERE id = ?1")?.execute([upload])?;
    }
    let sealed_in = batch.sealed_in;
    let publisher = run_id.publisher.0;
    let place = batch_place([seq, count.into(), sealed_in, late_in, key], batch.attributes);
    let sum = body.checksum(checksum(&place, &[&publisher]));
    let location = body.location();
    db.prepare_cached(
        "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        topic,
        seq,
        count,
        sealed_in,
        key,
        run,
        first,
        upload,
        stored_ms,
        // An attribute key may outlive its first batch by far, so it counts until it goes itself.
        if batch.attributes.is_some() { bytes } else { bytes + key_bytes },
        late_in,
        publisher,
        sum,
        body.in_row(),
        batch.attributes.map(u64::cast_signed),
        arrival_age_ms,
        location.map(|at| at.segment),
        location.map(|at| at.position),
        location.map(|at| at.length)
    ])?;
    let seqs = seq..seq + u64::from(count);
    db.prepare_cached(
        "UPDATE topics SET end_seq = max(end_seq, ?2), bytes = bytes + ?3, unpacked_bytes = unpacked_bytes + ?4
         WHERE id = ?1",
    )?
    .execute(params![topic, seqs.end, bytes + key_bytes, body.unpacked_bytes()])?;
    Ok(Ok(Placed { topic, seqs }))
}
