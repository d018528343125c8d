//! Uploads that no batch has ended: listing them, keeping them fresh, and dropping one whose publisher has gone.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Digest, Name, Result, Token, signature::KeyId};
use veilbus_home::db::Sql;

use crate::{
    Extent, Store,
    change::{Change, Event, Step},
    purge::discard_upload,
};

/// An upload, as its publisher names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UploadId {
    pub topic: Name,
    pub publisher: KeyId,
    pub token: Token,
}

/// An upload that no batch has taken over.
#[derive(Clone, Debug)]
pub struct UnfinishedUpload {
    pub id: UploadId,
    pub version: UploadVersion,
    pub bytes: u64,
    /// The time since the upload's last chunk or renewal.
    pub idle: Duration,
}

/// An upload at one moment. Each chunk and each renewal gives it another version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UploadVersion {
    row: u64,
    touched_ms: u64,
}

/// Why an abandoned upload may not stay. The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DropCause {
    SizeLimit,
    AgeLimit,
    DiskFull,
}

/// An upload that [`Store::drop_upload`] has removed.
#[derive(Clone, Debug, PartialEq)]
pub struct DroppedUpload {
    pub upload: UploadVersion,
    pub topic: Name,
    pub bytes: u64,
    pub cause: DropCause,
}

impl Store {
    /// The unfinished uploads of all topics. The one that has been idle for longest is first.
    pub async fn unfinished_uploads(&self) -> Result<Vec<UnfinishedUpload>> {
        let timeline = self.clock().timeline();
        let work = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT uploads.id, touched_ms, name, publisher, token, uploads.bytes
                 FROM uploads INDEXED BY open_uploads CROSS JOIN topics ON topics.id = topic
                 WHERE touched_ms NOT NULL ORDER BY touched_ms",
            )?;
            let mut uploads = Vec::new();
            for row in select.query_map([], |row| <(_, _, String, _, _, _)>::try_from(row))? {
                let (row, touched_ms, topic, publisher, token, bytes) = row?;
                uploads.push(UnfinishedUpload {
                    id: UploadId { topic: topic.parse()?, publisher: Digest(publisher), token },
                    version: UploadVersion { row, touched_ms },
                    bytes,
                    idle: timeline.age(db, touched_ms)?,
                });
            }
            Ok(uploads)
        };
        self.engine.read(work).await
    }

    /// The publisher and size so far of the topic's newest unfinished uploads.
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

    /// Notes that a stream is still writing the upload, for the sweep and for the other brokers of a cluster.
    pub fn renew_upload(&self, upload: UploadVersion) -> impl Future<Output = Result<()>> + use<> {
        self.engine.write(RenewUpload(upload))
    }

    /// Drops an upload, unless it has been continued, renewed or finished since it was listed.
    pub fn drop_upload(
        &self,
        upload: UploadVersion,
        cause: DropCause,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.engine.write(DropUpload { upload, cause })
    }
}

#[derive(Serialize, Deserialize)]
pub struct RenewUpload(UploadVersion);

impl Change for RenewUpload {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        step.db
            .prepare_cached("UPDATE uploads SET touched_ms = ?2 WHERE id = ?1 AND touched_ms NOT NULL")?
            .execute([self.0.row, step.now_ms])?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct DropUpload {
    upload: UploadVersion,
    cause: DropCause,
}

impl Change for DropUpload {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let db = step.db;
        let UploadVersion { row, touched_ms } = self.upload;
        let found: Option<(String, u64)> = db
            .prepare_cached(
                "SELECT name, uploads.bytes FROM uploads JOIN topics ON topics.id = topic
                 WHERE uploads.id = ?1 AND touched_ms = ?2",
            )?
            .query_row(params![row, touched_ms], |row| row.try_into())
            .optional()?;
        let Some((topic, bytes)) = found else { return Ok(()) };
        discard_upload(db, row)?;
        let dropped = DroppedUpload { upload: self.upload, topic: topic.parse()?, bytes, cause: self.cause };
        step.events.push(Event::UploadDropped(dropped));
        Ok(())
    }
}
