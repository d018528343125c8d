//! The statements that a home has accepted. Keeping them is what makes a rollback visible.
//!
//! A topic's newest confirmation is kept with its chain, so that it goes wherever the statements do.

use std::ops::Range;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use veilbus_envelope::{
    Error,
    codec::Kind,
    ledger::{Accepted, Ledger, fork},
    signature::{Unverified, VerifyingKey},
    statement::{ChainId, Statement},
    topic::Confirmation,
};

use crate::{damage::as_damage, db::Sql};

/// Every statement of a chain, for [`read`].
pub const ALL: Range<u64> = 0..i64::MAX as u64;

/// The number of the row that holds a chain's confirmation. It lies outside [`ALL`].
const CONFIRMATION_ROW: i64 = -1;

/// Stores a statement or a confirmation.
pub fn save(db: &Connection, entry: &Accepted) -> Sql<()> {
    if Kind::Confirmation.marks(&entry.bytes) {
        save_confirmation(db, entry)
    } else {
        save_statement(db, entry)
    }
}

/// Stores a confirmation, unless another process has stored a newer one.
fn save_confirmation(db: &Connection, entry: &Accepted) -> Sql<()> {
    let order = |bytes: &[u8]| Unverified::<Confirmation>::parse(bytes).map(|parsed| parsed.claim.order());
    if let Some(stored) = confirmation(db, &entry.chain)?
        && order(&stored)? >= order(&entry.bytes)?
    {
        return Ok(());
    }
    let row = params![entry.chain.to_string(), CONFIRMATION_ROW, &*entry.bytes];
    db.prepare_cached("REPLACE INTO statements VALUES (?1, ?2, ?3)")?.execute(row)?;
    Ok(())
}

/// The chain's stored confirmation, which later statements may have outdated.
fn confirmation(db: &Connection, chain: &ChainId) -> Sql<Option<Bytes>> {
    let mut select = db.prepare_cached("SELECT body FROM statements WHERE chain = ?1 AND number = ?2")?;
    let body = select.query_row(params![chain.to_string(), CONFIRMATION_ROW], |row| row.get::<_, Vec<u8>>(0));
    Ok(body.optional()?.map(Bytes::from))
}

/// Stores a statement. Another process may have stored the same statement, but not a different one.
fn save_statement(db: &Connection, entry: &Accepted) -> Sql<()> {
    let mut insert = db.prepare_cached("INSERT OR IGNORE INTO statements VALUES (?1, ?2, ?3)")?;
    if insert.execute(params![entry.chain.to_string(), entry.index, &*entry.bytes])? == 1 {
        return Ok(());
    }
    let digest = |bytes: &[u8]| Unverified::<Statement>::parse(bytes).map(|statement| statement.digest);
    match read(db, &entry.chain, entry.index..entry.index + 1)?.first() {
        Some(known) if digest(known)? == digest(&entry.bytes)? => Ok(()),
        _ => Err(fork(&entry.chain, entry.index).into()),
    }
}

pub fn read(db: &Connection, chain: &ChainId, numbers: Range<u64>) -> Sql<Vec<Bytes>> {
    let mut select = db.prepare_cached(
        "SELECT body FROM statements WHERE chain = ?1 AND number >= ?2 AND number < ?3 ORDER BY number",
    )?;
    let rows = select
        .query_map(params![chain.to_string(), numbers.start, numbers.end], |row| row.get::<_, Vec<u8>>(0))?;
    Ok(rows.map(|body| body.map(Bytes::from)).collect::<Result<_, _>>()?)
}

/// The ledger of the given chains, and of the other zones' chains that those call for.
pub fn load(db: &Connection, zone_key: &VerifyingKey, chains: &[ChainId]) -> Sql<Ledger> {
    let mut ledger = Ledger::new(zone_key);
    extend(db, &mut ledger, chains)?;
    Ok(ledger)
}

/// Adds to `ledger` what is stored of the given chains and it lacks, and the same of the other zones' chains.
pub fn extend(db: &Connection, ledger: &mut Ledger, chains: &[ChainId]) -> Sql<()> {
    for chain in chains {
        restore(db, ledger, chain)?;
    }
    let foreign: Vec<_> = ledger.foreign_chains().cloned().collect();
    for chain in &foreign {
        restore(db, ledger, chain)?;
    }
    Ok(())
}

fn restore(db: &Connection, ledger: &mut Ledger, chain: &ChainId) -> Sql<()> {
    let damaged = |cause: Error| {
        as_damage(cause)
            .during("this home's stored statements are damaged")
            .with_hint("restore the home from a backup")
    };
    ledger.restore(chain, &read(db, chain, ledger.length(chain)..ALL.end)?).map_err(damaged)?;
    if let Some(bytes) = confirmation(db, chain)? {
        ledger.accept_confirmation(bytes).map_err(damaged)?;
    }
    Ok(())
}

/// The ledger of the zone's chain and `chain`, and the latter's newest statement.
pub fn load_with_newest(
    db: &Connection,
    zone_key: &VerifyingKey,
    chain: &ChainId,
) -> Sql<(Ledger, Option<Bytes>)> {
    let mut ledger = load(db, zone_key, &[ChainId::Zone])?;
    if *chain != ChainId::Zone {
        extend(db, &mut ledger, std::slice::from_ref(chain))?;
    }
    let newest = newest(db, &ledger, chain)?;
    Ok((ledger, newest))
}

/// The last statement of `chain` that `ledger` has.
pub fn newest(db: &Connection, ledger: &Ledger, chain: &ChainId) -> Sql<Option<Bytes>> {
    let length = ledger.length(chain);
    Ok(read(db, chain, length.saturating_sub(1)..length)?.pop())
}

/// The ledger of every stored chain.
pub fn load_all(db: &Connection, zone_key: &VerifyingKey) -> Sql<Ledger> {
    let mut ledger = Ledger::new(zone_key);
    extend_all(db, &mut ledger)?;
    Ok(ledger)
}

/// Adds to `ledger` whatever is stored and it lacks.
pub fn extend_all(db: &Connection, ledger: &mut Ledger) -> Sql<()> {
    let mut select = db.prepare("SELECT DISTINCT chain FROM statements")?;
    let names = select.query_map([], |row| row.get::<_, String>(0))?;
    let mut chains = names.map(|name| Ok(name?.parse()?)).collect::<Sql<Vec<ChainId>>>()?;
    chains.retain(|chain| !chain.is_foreign());
    extend(db, ledger, &chains)
}
