//! Reading the home's chains: those that a command is about, and then whatever other processes have added.
//!
//! The table `chains` has each chain's length, and how much of it a broker has taken with all its keys. A command on
//! one topic thus finds what else is waiting to be pushed, and notices a lost statement, without reading the rest.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::{Connection, OptionalExtension, params};
use veilbus_envelope::{
    Name, Result, error,
    ledger::{Accepted, Ledger},
    statement::ChainId,
};
use veilbus_home::{DATABASE, Home, chains, db::Sql};

use super::OpenHome;

/// The topics whose chains are in the ledger. The zone's chain and the roster always are.
pub(super) enum Scope {
    All,
    Topics(BTreeSet<Name>),
}

/// The chains that a handle has read, for [`OpenHome::reopen`].
#[derive(Clone)]
pub struct ReadChains {
    pub(super) ledger: Ledger,
    /// The last row of the statements' table at that time.
    pub(super) row: Option<i64>,
}

impl Scope {
    /// The zone's own chains that are in the scope, or `None` for all of them.
    pub fn chains(&self) -> Option<Vec<ChainId>> {
        let Self::Topics(topics) = self else { return None };
        let topics = topics.iter().cloned().map(ChainId::Topic);
        Some([ChainId::Zone, ChainId::Roster].into_iter().chain(topics).collect())
    }
}

impl OpenHome {
    /// Takes in what has been stored since the ledger was last read.
    pub(super) fn refresh(&mut self) -> Result<()> {
        self.read_row = self.database.read(|db| {
            let newest_row =
                db.query_row("SELECT coalesce(max(rowid), 0) FROM statements", [], |row| row.get(0))?;
            if self.read_row == Some(newest_row) {
                return Ok(self.read_row);
            }
            let wanted = match self.scope.chains() {
                Some(wanted) => wanted,
                None => changed_since(db, self.read_row.unwrap_or(0))?,
            };
            chains::extend(db, &mut self.ledger, &wanted)?;
            wanted.iter().try_for_each(|chain| check_length(db, &self.home, &self.ledger, chain))?;
            Ok(Some(newest_row))
        })?;
        Ok(())
    }

    /// The chains with statements or keys that no broker is known to have.
    pub fn unpushed(&mut self) -> Result<Vec<ChainId>> {
        self.database.read(unpushed)
    }

    /// For each of those chains, how many of its statements a broker has taken with all their keys.
    pub fn pushed_lengths(&mut self) -> Result<BTreeMap<ChainId, u64>> {
        self.database.read(|db| {
            let mut select = db.prepare_cached("SELECT chain, pushed FROM chains WHERE pushed < length")?;
            let rows = select.query_map([], |row| <(String, u64)>::try_from(row))?;
            rows.map(|row| {
                let (chain, pushed) = row?;
                Ok((chain.parse()?, pushed))
            })
            .collect()
        })
    }

    /// What this handle has read. It must have been opened for every chain.
    pub fn read_chains(&self) -> ReadChains {
        ReadChains { ledger: self.ledger.clone(), row: self.read_row }
    }

    /// Adds the topics with changes that no broker has taken, so that any command pushes those too.
    pub(super) fn load_unpushed(&mut self) -> Result<()> {
        if let Scope::Topics(topics) = &mut self.scope {
            for chain in self.database.read(unpushed)? {
                if let ChainId::Topic(name) = chain
                    && topics.insert(name)
                {
                    self.read_row = None;
                }
            }
        }
        self.refresh()
    }
}

fn changed_since(db: &Connection, row: i64) -> Sql<Vec<ChainId>> {
    let mut changed = select_chains(db, "SELECT DISTINCT chain FROM statements WHERE rowid > ?1", [row])?;
    changed.retain(|chain| !chain.is_foreign());
    Ok(changed)
}

pub(super) fn unpushed(db: &Connection) -> Sql<Vec<ChainId>> {
    select_chains(db, "SELECT chain FROM chains WHERE pushed < length", [])
}

fn select_chains(db: &Connection, sql: &str, values: impl rusqlite::Params) -> Sql<Vec<ChainId>> {
    let mut select = db.prepare_cached(sql)?;
    let names = select.query_map(values, |row| row.get::<_, String>(0))?;
    names.map(|name| Ok(name?.parse()?)).collect()
}

fn check_length(db: &Connection, home: &Home, ledger: &Ledger, chain: &ChainId) -> Sql<()> {
    let mut select = db.prepare_cached("SELECT length FROM chains WHERE chain = ?1")?;
    let length: Option<u64> = select.query_row([chain.to_string()], |row| row.get(0)).optional()?;
    if length.is_some_and(|length| length > ledger.length(chain)) {
        let file = home.path.join(DATABASE);
        let cause =
            error!(Tampered: Damaged, "{} is damaged: it has lost statements of `{chain}`", file.display());
        return Err(cause.with_hint("restore the home from a backup").into());
    }
    Ok(())
}

pub(super) fn note_stored(db: &Connection, entry: &Accepted) -> Sql<()> {
    if !entry.chain.is_foreign() {
        let sql = "INSERT INTO chains VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET length = max(length, ?2)";
        db.prepare_cached(sql)?.execute(params![entry.chain.to_string(), entry.index + 1])?;
    }
    Ok(())
}

pub(super) fn note_pushed(db: &Connection, chain: &ChainId, length: u64) -> Sql<()> {
    db.prepare_cached("UPDATE chains SET pushed = ?2 WHERE chain = ?1 AND pushed < ?2")?
        .execute(params![chain.to_string(), length])?;
    Ok(())
}
