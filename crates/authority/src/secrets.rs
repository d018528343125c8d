//! The epochs' secrets. Each is drawn on its own, so none can be derived from another or from a backup.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, params};
use veilbus_envelope::{
    Digest, Name, Result, error,
    ledger::{Ledger, Link},
    random::Secret,
    statement::ChainId,
};
use veilbus_home::db::Sql;
use zeroize::Zeroizing;

pub const SCHEMA: &str = "
    CREATE TABLE secrets (
        topic TEXT NOT NULL, epoch INTEGER NOT NULL, secret BLOB NOT NULL, checksum BLOB NOT NULL,
        PRIMARY KEY (topic, epoch));";

pub struct EpochSecret {
    pub topic: Name,
    pub epoch: u64,
    pub secret: Secret,
}

/// The topics and epochs whose secrets the home has. One that was restored from a backup lacks some.
pub type Held = BTreeSet<(Name, u64)>;

pub fn save(db: &Connection, EpochSecret { topic, epoch, secret }: &EpochSecret) -> Sql<()> {
    let row = params![&**topic, epoch, **secret, checksum(topic, *epoch, secret).0];
    db.prepare_cached("INSERT INTO secrets VALUES (?1, ?2, ?3, ?4)")?.execute(row)?;
    Ok(())
}

pub fn get(db: &Connection, topic: &str, epoch: u64) -> Sql<Option<Secret>> {
    let mut select =
        db.prepare_cached("SELECT secret, checksum FROM secrets WHERE topic = ?1 AND epoch = ?2")?;
    let row =
        select.query_row(params![topic, epoch], |row| Ok((Zeroizing::new(row.get(0)?), Digest(row.get(1)?))));
    match row.optional()? {
        Some((secret, stored)) if stored != checksum(topic, epoch, &secret) => {
            let damage = error!(Tampered, "the secret of epoch {epoch} of {topic} is damaged");
            Err(damage.with_hint("restore the authority's home from a backup").into())
        }
        row => Ok(row.map(|(secret, _)| secret)),
    }
}

pub fn held(db: &Connection) -> Sql<Held> {
    let mut select = db.prepare("SELECT topic, epoch FROM secrets")?;
    let rows = select.query_map([], |row| <(String, u64)>::try_from(row))?.collect::<Result<Vec<_>, _>>()?;
    Ok(rows.into_iter().map(|(topic, epoch)| Ok((topic.parse()?, epoch))).collect::<Result<_>>()?)
}

/// Deleting a topic is the only thing that destroys secrets.
pub fn destroy_deleted(db: &Connection, ledger: &Ledger, links: &[Link]) -> Sql<()> {
    for link in links {
        if let ChainId::Topic(name) = &link.chain
            && let Some(topic) = ledger.topic_ever(name)
        {
            db.execute(
                "DELETE FROM secrets WHERE topic = ?1 AND epoch < ?2",
                params![&**name, topic.first_epoch],
            )?;
        }
    }
    Ok(())
}

fn checksum(topic: &str, epoch: u64, secret: &Secret) -> Digest {
    Digest::of("veilbus 1 epoch secret checksum", &[topic.as_bytes(), &epoch.to_le_bytes(), &**secret])
}
