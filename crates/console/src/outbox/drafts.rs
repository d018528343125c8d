//! What has been typed into a topic's form, and not sent.

use serde::{Deserialize, Serialize};
use veilbus_envelope::{Name, Result};

use super::{
    entry::{Id, Text},
    store::Store,
};

#[derive(Serialize, Deserialize)]
pub struct Draft {
    /// The id under which exactly these contents are sent. The page draws another with each edit.
    pub id: Id,
    /// The page that wrote the draft. It counts its saves in `version`, since they may arrive out of order.
    pub page: Id,
    pub version: u64,
    pub fields: Vec<(String, Text)>,
}

#[derive(Deserialize)]
pub struct Load {
    topic: Name,
}

#[derive(Deserialize)]
pub struct Save {
    topic: Name,
    draft: Draft,
}

#[derive(Serialize)]
pub struct Loaded {
    draft: Draft,
    /// Whether the outbox took the draft, and its page did not live to empty it.
    is_sent: bool,
}

impl Draft {
    pub fn is_later_than(&self, other: &Self) -> bool {
        self.page == other.page && self.version > other.version
    }
}

pub fn load(store: &Store, Load { topic }: Load) -> Result<Option<Loaded>> {
    let Some(draft) = store.draft(&topic)? else { return Ok(None) };
    Ok(Some(Loaded { is_sent: store.has_accepted(draft.id)?, draft }))
}

pub fn save(store: &Store, Save { topic, draft }: Save) -> Result<()> {
    store.save_draft(&topic, &draft)
}
