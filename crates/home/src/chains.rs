//! The statements that a home has accepted. Keeping them is what makes a rollback visible.

use std::ops::Range;

use bytes::Bytes;
use rusqlite::{Connection, params};
use veilbus_envelope::{
    ledger::{Accepted, Ledger, fork},
    signature::{Unverified, VerifyingKey},
    statement::{ChainId, Statement},
};

use crate::db::Sql;

pub(crate) const SCHEMA: &str = "
    CREATE TABLE statements (
        chain TEXT NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (chain, number));";

/// Every statement of a chain, for [`read`].
pub const ALL: Range<u64> = 0..i64::MAX as u64;

/// Stores a statement. Another process may have stored the same one, but not a different one.
pub fn save(db: &Connection, entry: &Accepted) -> Sql<()> {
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
    chains.iter().try_for_each(|chain| restore(db, &mut ledger, chain))?;
    let foreign: Vec<_> = ledger.foreign_chains().cloned().collect();
    foreign.iter().try_for_each(|chain| restore(db, &mut ledger, chain)).map(|()| ledger)
}

fn restore(db: &Connection, ledger: &mut Ledger, chain: &ChainId) -> Sql<()> {
    Ok(ledger.restore(chain, &read(db, chain, ALL)?).map_err(|cause| {
        cause.during("this home's stored statements are damaged").with_hint("restore the home from a backup")
    })?)
}

/// The ledger of the zone's chain and `chain`, and the latter's newest statement.
pub fn load_with_newest(
    db: &Connection,
    zone_key: &VerifyingKey,
    chain: &ChainId,
) -> Sql<(Ledger, Option<Bytes>)> {
    let both = [ChainId::Zone, chain.clone()];
    let ledger = load(db, zone_key, &both[usize::from(*chain == ChainId::Zone)..])?;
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
    let mut select = db.prepare("SELECT DISTINCT chain FROM statements")?;
    let names = select.query_map([], |row| row.get::<_, String>(0))?;
    let mut chains = names.map(|name| Ok(name?.parse()?)).collect::<Sql<Vec<ChainId>>>()?;
    chains.retain(|chain| !chain.is_foreign());
    load(db, zone_key, &chains)
}
