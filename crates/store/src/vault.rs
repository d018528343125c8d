//! Where keys lie when their rows only refer to them: in the embedded store's file of keys, or in JetStream.

use std::sync::Arc;

use rusqlite::Connection;
use veilbus_envelope::{Context, Result, Token, lock::Issued};
use veilbus_home::db::Sql;

use crate::{
    Store,
    cluster::{Blobs, ForgetBlobs},
    embedded::Files,
    engine::blocking,
    files::KeySlot,
    key_rows::{read_from_file, write_to_file},
};

const CANNOT_ERASE: &str = "cannot overwrite a deleted key";

pub enum Vault {
    File(Arc<Files>),
    Nats(Box<Blobs>),
}

impl Vault {
    /// Stores a key, and returns what stands for it in its row.
    pub async fn put(&self, key: Issued) -> Result<(Issued, Token)> {
        match self {
            Self::Nats(blobs) => blobs.put_key(&key).await,
            Self::File(files) => {
                let files = files.clone();
                let write =
                    move |files: &Files| write_to_file(&files.keys, &[&key]).context("cannot store a key");
                blocking(move || Ok(files.disk.with_room_for_keys(|| write(&files))?.remove(0))).await
            }
        }
    }

    /// The key that a row stands for; `None` if it is lost or damaged.
    pub async fn get(&self, reference: Issued, blob: Token) -> Result<Option<Issued>> {
        match self {
            Self::Nats(blobs) => blobs.key(&reference.signed).await,
            Self::File(files) => {
                let files = files.clone();
                blocking(move || read_from_file(&files.keys, &reference, blob).context("cannot read a key"))
                    .await
            }
        }
    }

    /// Deals with a key that may have no row, so that no revocation would reach it.
    pub async fn abandon(&self, blob: Token) -> Result<()> {
        // A cluster's upkeep deletes the blobs that nothing names.
        let Self::File(files) = self else { return Ok(()) };
        let files = files.clone();
        blocking(move || files.keys.erase(&[KeySlot::from_token(blob)]).context(CANNOT_ERASE)).await
    }
}

impl Store {
    /// Returns `None` if the rows hold the keys themselves.
    pub(crate) fn vault(&self) -> Option<Vault> {
        match &self.cluster {
            Some(cluster) => Some(Vault::Nats(Box::new(cluster.blobs.clone()))),
            None => self.engine.embedded().map(|embedded| Vault::File(embedded.files.clone())),
        }
    }

    /// Overwrites the embedded store's keys whose rows have been deleted. A cluster's upkeep does that for its own.
    pub(crate) async fn erase_dropped_keys(&self) -> Result<()> {
        let Some(embedded) = self.engine.embedded() else { return Ok(()) };
        let turn = embedded.erasing.clone().lock_owned().await;
        let blobs = self.engine.read(dropped_blobs).await?;
        if blobs.is_empty() {
            return Ok(());
        }
        let slots: Vec<_> = blobs.iter().copied().map(KeySlot::from_token).collect();
        let files = embedded.files.clone();
        // The lock goes along, since the work goes on if this call is cancelled.
        let erase = move || files.keys.erase(&slots).context(CANNOT_ERASE).map(|()| (turn, files, slots));
        let (turn, files, slots) = blocking(erase).await?;
        self.engine.write(ForgetBlobs(blobs)).await?;
        blocking(move || {
            let _turn = turn;
            files.keys.free(&slots).context("cannot shorten the file of keys")
        })
        .await
    }
}

fn dropped_blobs(db: &Connection) -> Sql<Vec<Token>> {
    let mut select = db.prepare_cached("SELECT id FROM dropped_blobs")?;
    // An id that damage has made unreadable names no slot.
    Ok(select
        .query_map([], |row| Ok(row.get(0).ok()))?
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()?)
}
