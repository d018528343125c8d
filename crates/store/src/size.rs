//! How much a topic stores.

use rusqlite::Connection;
use veilbus_envelope::{Name, Result};

use crate::{Extent, Store};

/// The bytes that a topic holds, by what they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicSize {
    /// The log's messages, with their data keys and large payloads.
    pub message_bytes: u64,
    /// The chunks of large messages that are not finished.
    pub upload_bytes: u64,
    /// The keys that the authority has issued.
    pub key_bytes: u64,
}

impl TopicSize {
    pub fn total(&self) -> u64 {
        self.message_bytes + self.upload_bytes + self.key_bytes
    }
}

impl Store {
    pub async fn topic_size(&self, topic: Name) -> Result<TopicSize> {
        let key_bytes = self.key_bytes(topic.clone()).await?;
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            let mut select = db.prepare_cached(
                "SELECT coalesce(sum(bytes), 0) FROM uploads INDEXED BY open_uploads
                 WHERE touched_ms NOT NULL AND topic = ?1",
            )?;
            let upload_bytes = select.query_row([extent.id], |row| row.get(0))?;
            Ok(TopicSize { message_bytes: extent.bytes, upload_bytes, key_bytes })
        };
        self.engine.read(work).await
    }
}
