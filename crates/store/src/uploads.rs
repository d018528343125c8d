//! Uploads: the chunks of a large message, which are stored before the batch that ends them.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Digest, Name, Result, Token, chunk::ChunkHeader, error, signature::KeyId};
use veilbus_home::db::Sql;

use crate::{
    Extent, Refusal, RunId, Store,
    batches::OpenUpload,
    body::{BODY_COLUMNS, Body, NewBody},
    change::{Change, Content, Record, Step},
    checksum::{checksum, verify},
};

/// A chunk of a large message, or `None` after the last, with what decides who may read it.
pub struct StoredChunk {
    pub epoch: u64,
    pub publisher: KeyId,
    pub attributes: Option<u64>,
    pub body: Option<Bytes>,
}

/// A row of `chunks` that has yet to be checked.
struct ChunkRow {
    upload: u64,
    checksum: u32,
    body: Body,
}

impl Store {
    /// One chunk of the large message at `seq`.
    pub async fn chunk(&self, topic: Name, seq: u64, index: u64) -> Result<StoredChunk> {
        let find = || {
            let topic = topic.clone();
            self.engine.read(move |db| find_chunk(db, &topic, seq, index))
        };
        let (mut chunk, row) = find().await?;
        let Some(ChunkRow { upload, checksum, body }) = row else { return Ok(chunk) };
        let body = self.load(vec![body], true).await?.remove(0);
        if let Err(damage) = verify("chunk", checksum, &[upload, index], &[&body]) {
            // Retention may have removed the body since its row was read.
            return find().await.and(Err(damage));
        }
        chunk.body = Some(body);
        Ok(chunk)
    }

    /// How many chunks of an unfinished upload are stored.
    pub async fn chunks_stored(&self, run: RunId, upload: Token) -> Result<u64> {
        let work = move |db: &Connection| {
            let upload = OpenUpload::find(db, Extent::of(db, &run.topic)?.id, &run.publisher, &upload)?;
            Ok(upload.map_or(0, |upload| upload.chunks))
        };
        self.engine.read(work).await
    }

    /// Queues a chunk at once, unless `epoch` has ended. One that is stored already is accepted and ignored.
    pub fn put_chunk(
        &self,
        run: RunId,
        epoch: Option<u64>,
        header: ChunkHeader,
        body: Bytes,
    ) -> impl Future<Output = Result<Result<(), Refusal>>> + use<> {
        self.engine.write(PutChunk { run, epoch, header, body })
    }
}

/// Returns the chunk without its body, and its row unless the message has ended before it.
fn find_chunk(db: &Connection, topic: &str, seq: u64, index: u64) -> Sql<(StoredChunk, Option<ChunkRow>)> {
    let extent = Extent::of(db, topic)?;
    if !(extent.first_seq..extent.end_seq).contains(&seq) {
        return Err(error!(Gone, "retention has removed it").into());
    }
    let lost = || error!(Tampered: Damaged, "the broker has lost chunk {index}");
    let mut select = db.prepare_cached(
        "SELECT epoch, batches.publisher, attributes, upload, chunks FROM batches
         JOIN uploads ON uploads.id = upload
         WHERE batches.topic = ?1 AND seq = ?2",
    )?;
    let (epoch, publisher, attributes, upload, chunks): (u64, _, Option<i64>, u64, u64) =
        select.query_row(params![extent.id, seq], |row| row.try_into()).optional()?.ok_or_else(lost)?;
    let attributes = attributes.map(i64::cast_unsigned);
    let chunk = StoredChunk { epoch, publisher: Digest(publisher), attributes, body: None };
    if index >= chunks {
        return Ok((chunk, None));
    }
    let sql = format!("SELECT checksum, {BODY_COLUMNS} FROM chunks WHERE upload = ?1 AND number = ?2");
    let read =
        |row: &rusqlite::Row| Ok(ChunkRow { upload, checksum: row.get(0)?, body: Body::from_row(row, 1)? });
    let row = db.prepare_cached(&sql)?.query_row([upload, index], read).optional()?.ok_or_else(lost)?;
    Ok((chunk, Some(row)))
}

#[derive(Serialize, Deserialize)]
pub struct PutChunk {
    run: RunId,
    epoch: Option<u64>,
    header: ChunkHeader,
    body: Bytes,
}

impl Change for PutChunk {
    type Output = Result<(), Refusal>;

    fn record(&mut self) -> Option<Record<'_>> {
        let content = Content::Chunk { upload: self.header.upload, body: &mut self.body };
        Some(Record { topic: &self.run.topic, content })
    }

    fn apply(&self, &mut Step { db, now_ms, staged, .. }: &mut Step) -> Sql<Self::Output> {
        let Self { run, epoch, header, .. } = self;
        let body = NewBody::of(&self.body, staged);
        let extent = Extent::of(db, &run.topic)?;
        if epoch.is_some_and(|epoch| epoch != extent.epoch) {
            return Ok(Err(Refusal::EpochEnded));
        }
        if header.index == 0 {
            db.prepare_cached("INSERT OR IGNORE INTO uploads VALUES (NULL, ?1, ?2, ?3, 0, 0, 0)")?
                .execute(params![extent.id, run.publisher.0, header.upload])?;
        }
        let Some(upload) = OpenUpload::find(db, extent.id, &run.publisher, &header.upload)? else {
            return Ok(Err(Refusal::UploadMissing));
        };
        if header.index < upload.chunks {
            return Ok(Ok(()));
        }
        if header.index > upload.chunks {
            return Ok(Err(Refusal::UploadMissing));
        }
        let location = body.location();
        db.prepare_cached("INSERT INTO chunks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?.execute(params![
            upload.id,
            header.index,
            body.checksum(checksum(&[upload.id, header.index], &[])),
            body.in_row(),
            location.map(|at| at.segment),
            location.map(|at| at.position),
            location.map(|at| at.length)
        ])?;
        db.prepare_cached(
            "UPDATE uploads SET chunks = chunks + 1, bytes = bytes + ?2, touched_ms = ?3 WHERE id = ?1",
        )?
        .execute(params![upload.id, body.length(), now_ms])?;
        Ok(Ok(()))
    }
}
