//! The gateway's database in the member's home. Each save is one transaction, however much has changed.
//!
//! Only the names of the zone's topics and the positions in them are in the clear, as they are elsewhere in the home.

mod format_1;
mod rows;

use std::{
    fs::{File, TryLockError},
    ops::Range,
    path::Path,
    sync::Arc,
};

use rusqlite::{Connection, OptionalExtension, ToSql, params};
use veilbus_client::Client;
use veilbus_envelope::{Context, Result, error, state_key::StateKey};
use veilbus_gateway::{Position, Span};
use veilbus_home::{
    db::{Database, Sql},
    files::open_lock,
    schema::{STATEMENTS, Schema},
    wal,
};

pub use self::rows::session_id;
use self::rows::{Place, each, open, retained_id, seal};
use crate::{
    clock::SavedClock,
    hub::{Changes, Page, Saved},
    names::Layout,
    session::{Delivery, SessionId, Source},
};

const SCHEMA: &Schema = &Schema {
    oldest_version: 1,
    tables: &[STATEMENTS, include_str!("version_1.sql")],
    migrations: &[&[include_str!("version_2.sql")]],
};

/// A write-ahead log that a large transaction has grown shrinks to this again.
const LOG_SETTING: &str = "journal_size_limit = 4194304";
/// The first number of the page of topic `?1` that covers the number `?2`.
const PAGE_OF: &str = "(SELECT coalesce(max(first_seq), 0) FROM trail WHERE topic = ?1 AND first_seq <= ?2)";

pub struct Store {
    database: Database,
    key: Arc<StateKey>,
    /// The name of the durable subscriptions, by which the home remembers what it has checked of each log.
    pub cursor_name: String,
    _lock: File,
}

impl Store {
    /// Each layout has a file of its own, since a name means something else in each.
    pub fn open(client: &Client, home: &Path, layout: &Layout) -> Result<Self> {
        let stem = match layout {
            Layout::ByFirstLevel => "mqtt".into(),
            Layout::Within(topic) => format!("mqtt-{topic}"),
        };
        let file = home.join(format!("{stem}.db"));
        let lock = open_lock(&home.join(format!("{stem}.lock")))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(error!(Failed, "a gateway is already using {}", file.display())
                    .with_hint("stop that one first, or give this one a member of its own"));
            }
            locked => locked.context("cannot lock the gateway's state")?,
        }
        // This makes an empty file that only the owner can read, if there is none.
        open_lock(&file)?;
        wal::check(&file)?;
        let mut database = Database::open(&file, SCHEMA)?;
        database.pragma(LOG_SETTING)?;
        let cursor_name: String =
            database.read(|db| Ok(db.query_row("SELECT cursor FROM gateway", [], |row| row.get(0))?))?;
        let key = Arc::new(client.state_key(cursor_name.as_bytes()));
        format_1::migrate(&mut database, &key, layout)?;
        Ok(Self { database, key, cursor_name, _lock: lock })
    }

    pub fn key(&self) -> &Arc<StateKey> {
        &self.key
    }

    pub fn load(&mut self) -> Result<Saved> {
        let key = &self.key;
        self.database.read(|db| {
            let clock: Option<Vec<u8>> =
                db.query_row("SELECT body FROM clock", [], |row| row.get(0)).optional()?;
            let clock = match clock {
                Some(body) => open(key, Place::Clock, &body)?,
                None => SavedClock::starting_at(veilbus_home::now()),
            };
            let positions = each(db, "SELECT * FROM places", [], |row| {
                let (topic, first_epoch, next_seq, history_end, is_open): (String, _, _, _, _) =
                    row.try_into()?;
                Ok((topic.into(), Position { first_epoch, next_seq, history_end, is_open }))
            })?;
            let retained = each(db, "SELECT id, body FROM retained", [], |row| {
                let (id, body): (_, Vec<u8>) = row.try_into()?;
                open(key, Place::Retained(id), &body)
            })?;
            let sessions = each(db, "SELECT id, body FROM sessions", [], |row| {
                let (id, body): (_, Vec<u8>) = row.try_into()?;
                Ok((id, open(key, Place::Session(id), &body)?))
            })?;
            let obligations = each(db, "SELECT number, body FROM outbox ORDER BY number", [], |row| {
                let (number, body): (_, Vec<u8>) = row.try_into()?;
                Ok((number, open(key, Place::Outbox(number), &body)?))
            })?;
            Ok(Saved { clock, positions, retained, sessions, obligations })
        })
    }

    /// What a database of format 1 had queued for a session, in order.
    pub fn backlog(&mut self, id: SessionId) -> Result<Vec<Delivery>> {
        let key = &self.key;
        self.database.read(|db| {
            each(db, "SELECT number, body FROM backlog WHERE session = ?1 ORDER BY number", [id], |row| {
                let (number, body): (_, Vec<u8>) = row.try_into()?;
                let (terms, message) = open(key, Place::Backlog(id, number), &body)?;
                Ok(Delivery { message, terms, source: Source::Backlog(number) })
            })
        })
    }

    /// The spans of the pages of a topic's trail that cover `seqs`, in order.
    pub fn spans(&mut self, topic: &str, seqs: Range<u64>) -> Result<Vec<Span>> {
        let select = format!(
            "SELECT first_seq, body FROM trail WHERE topic = ?1 AND first_seq >= {PAGE_OF} AND first_seq < ?3
             ORDER BY first_seq"
        );
        let key = &self.key;
        let pages: Vec<Vec<Span>> = self.database.read(|db| {
            each(db, &select, params![topic, seqs.start, seqs.end], |row| {
                let (first_seq, body): (_, Vec<u8>) = row.try_into()?;
                open(key, Place::Trail(topic, first_seq), &body)
            })
        })?;
        Ok(pages.concat())
    }

    /// Saving the same changes twice does no harm.
    pub fn save(&mut self, changes: &Changes) -> Result<()> {
        let write = |db: &Connection| write(db, &self.key, changes);
        match changes {
            Changes { must_erase: true, .. } => self.database.erase(write),
            _ if changes.is_empty() => Ok(()),
            _ => self.database.write(write),
        }
    }
}

fn write(db: &Connection, key: &StateKey, changes: &Changes) -> Sql<()> {
    let run = |sql: &str, values: &[&dyn ToSql]| db.prepare_cached(sql)?.execute(values);
    for topic in &changes.deleted {
        run("DELETE FROM places WHERE topic = ?1", params![topic])?;
        run("DELETE FROM backlog WHERE topic = ?1", params![topic])?;
        run("DELETE FROM trail WHERE topic = ?1", params![topic])?;
    }
    for (topic, Position { first_epoch, next_seq, history_end, is_open }) in &changes.positions {
        let values = params![topic, first_epoch, next_seq, history_end, is_open];
        run("REPLACE INTO places VALUES (?1, ?2, ?3, ?4, ?5)", values)?;
    }
    for Page { topic, first_seq, spans } in &changes.pages {
        let body = seal(key, Place::Trail(topic, *first_seq), spans);
        run("REPLACE INTO trail VALUES (?1, ?2, ?3)", params![topic, first_seq, body])?;
    }
    for (topic, first_seq) in &changes.shortened {
        run(
            &format!("DELETE FROM trail WHERE topic = ?1 AND first_seq < {PAGE_OF}"),
            params![topic, first_seq],
        )?;
    }
    for (name, value) in &changes.retained {
        let id = retained_id(key, name);
        match value {
            Some(value) => run(
                "REPLACE INTO retained VALUES (?1, ?2)",
                params![id, seal(key, Place::Retained(id), value)],
            )?,
            None => run("DELETE FROM retained WHERE id = ?1", params![id])?,
        };
    }
    for id in &changes.ended {
        run("DELETE FROM sessions WHERE id = ?1", params![id])?;
        run("DELETE FROM backlog WHERE session = ?1", params![id])?;
    }
    for (id, record) in &changes.sessions {
        run("REPLACE INTO sessions VALUES (?1, ?2)", params![id, seal(key, Place::Session(*id), record)])?;
        if record.backlog_from.is_none() {
            run("DELETE FROM backlog WHERE session = ?1", params![id])?;
        }
    }
    for (number, obligation) in &changes.outbox {
        match obligation {
            Some(obligation) => run(
                "REPLACE INTO outbox VALUES (?1, ?2)",
                params![number, seal(key, Place::Outbox(*number), obligation)],
            )?,
            None => run("DELETE FROM outbox WHERE number = ?1", params![number])?,
        };
    }
    run("REPLACE INTO clock VALUES (0, ?1)", params![seal(key, Place::Clock, &changes.clock)])?;
    Ok(())
}
