//! Statements, and what they do to a topic's rows.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Name, Result, error,
    ledger::{Accepted, Ledger},
    statement::ChainId,
    topic::{Source, Topic},
};
use veilbus_home::{chains, db::Sql};

use crate::{
    Extent, Store,
    change::{Change, Event, Step},
    generations, keys,
    purge::retire_log,
    replica::NOT_YET,
};

/// A page of statements ends at whichever of these it reaches first.
const PAGE_STATEMENTS: u64 = 64;
const PAGE_BYTES: usize = 1 << 20;

impl Store {
    pub async fn statements(&self, chain: ChainId, numbers: Range<u64>) -> Result<Vec<Bytes>> {
        self.engine.read(move |db| chains::read(db, &chain, numbers)).await
    }

    /// The first of those statements, as many as should travel in one message, and one at least.
    pub async fn statement_page(&self, chain: ChainId, numbers: Range<u64>) -> Result<Vec<Bytes>> {
        let end = numbers.end.min(numbers.start.saturating_add(PAGE_STATEMENTS));
        let mut page = self.statements(chain.clone(), numbers.start..end).await?;
        let mut bytes = 0;
        page.retain(|statement| {
            let fits = bytes < PAGE_BYTES;
            bytes += statement.len();
            fits
        });
        if page.is_empty() {
            Err(error!(Tampered: Damaged, "the broker has lost statements of `{chain}`"))
        } else {
            Ok(page)
        }
    }

    /// Checks and stores a statement of `chain`, or of any of the zone's own. In the same transaction a
    /// topic's new epoch takes its place in the log, and revoked keys are deleted. They are overwritten next.
    pub async fn accept(&self, chain: Option<&ChainId>, statement: Bytes) -> Result<()> {
        let change = Accept { chain: chain.map(ChainId::to_string), statement };
        // What is known or forged stays out of the journal.
        if change.extend(&self.ledger())?.is_none() {
            return Ok(());
        }
        let unneeded = match self.engine.write(change.clone()).await {
            // The answer was lost in a cluster, and the statement has arrived all the same.
            Err(_) if matches!(change.extend(&self.ledger()), Ok(None)) => None,
            outcome => outcome?,
        };
        // Overwriting a whole epoch's keys can take seconds, which a revocation must not wait for.
        let erase = async {
            if let Some(topic) = unneeded {
                self.engine.write(keys::DropUnneededKeys(topic)).await?;
            }
            self.erase_dropped_keys().await
        };
        if let Err(cause) = erase.await {
            tracing::error!(
                "a statement is in force, but the keys that it ends may still be on disk: {cause}"
            );
        }
        Ok(())
    }

    pub async fn extent(&self, topic: Name) -> Result<Extent> {
        self.engine.read(move |db| Extent::of(db, &topic)).await
    }

    /// The sequence number at which an epoch began, or the end of a replica that has not reached it.
    pub async fn epoch_start(&self, topic: Name, epoch: u64) -> Result<u64> {
        let sql = "SELECT min(first_seq, ?3) FROM epochs WHERE topic = ?1 AND epoch = ?2";
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            Ok(db.query_row(sql, params![extent.id, epoch, extent.end_seq], |row| row.get(0))?)
        };
        self.engine.read(work).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Accept {
    chain: Option<String>,
    statement: Bytes,
}

impl Accept {
    /// The ledger that the statement leads to, unless it is known.
    fn extend(&self, ledger: &Ledger) -> Result<Option<(Ledger, Accepted)>> {
        let mut ledger = ledger.clone();
        let statement = self.statement.clone();
        let entry = match &self.chain {
            Some(chain) => ledger.accept_in(&chain.parse()?, statement),
            None => ledger.accept(statement),
        };
        Ok(entry?.map(|entry| (ledger, entry)))
    }
}

impl Change for Accept {
    /// The topic, if it is left with keys that nothing needs.
    type Output = Option<Name>;

    fn apply(&self, step: &mut Step) -> Sql<Option<Name>> {
        let Some((ledger, entry)) = self.extend(&step.ledger)? else { return Ok(None) };
        chains::save(step.db, &entry)?;
        let before = std::mem::replace(&mut step.ledger, Arc::new(ledger));
        step.events.push(Event::Statement(entry.chain.to_string(), entry.index));
        if let ChainId::Topic(name) = &entry.chain
            && let Some(topic) = step.ledger.topic_ever(name)
        {
            follow(step.db, topic, step.is_relay)?;
        }
        generations::follow(step, &before, &entry.chain)?;
        let ChainId::Topic(name) = entry.chain else { return Ok(None) };
        Ok(keys::has_unneeded(step.db, Extent::of(step.db, &name)?.id)?.then_some(name))
    }
}

/// Stores statements that have been checked.
pub(crate) fn save_all(db: &Connection, statements: &[Accepted]) -> Sql<()> {
    for statement in statements {
        chains::save(db, statement)?;
    }
    Ok(())
}

/// Brings a topic's rows in line with its newest statement.
fn follow(db: &Connection, topic: &Topic, is_relay: bool) -> Sql<()> {
    db.execute("INSERT OR IGNORE INTO topics (name) VALUES (?1)", [&*topic.name])?;
    let Extent { id, end_seq, .. } = Extent::of(db, &topic.name)?;
    if !topic.exists() {
        let tables = [
            "keys",
            "epochs",
            "gaps",
            "relay_deliveries",
            "groups",
            "windows",
            "window_publishers",
            "window_times",
            "receipts",
        ];
        for table in tables {
            db.execute(&format!("DELETE FROM {table} WHERE topic = ?1"), [id])?;
        }
        return retire_log(db, id, &topic.name);
    }
    db.execute("UPDATE topics SET epoch = ?2 WHERE id = ?1", params![id, topic.epoch()])?;
    let is_replica = is_relay || topic.source() == Source::Link;
    let first_seq = if is_replica { NOT_YET } else { end_seq };
    let keep_seq = if is_replica { NOT_YET } else { 0 };
    db.execute(
        "INSERT OR IGNORE INTO epochs (topic, epoch, first_seq, keep_seq) VALUES (?1, ?2, ?3, ?4)",
        params![id, topic.epoch(), first_seq, keep_seq],
    )?;
    // A relay can fetch an epoch's keys again when its records come, and a linked topic's main broker cannot.
    keys::release_spare(db, id, topic, if is_relay { NOT_YET } else { end_seq })?;
    keys::delete_revoked(db, id, topic)
}
