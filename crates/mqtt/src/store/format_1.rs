//! Sealing a database of format 1, whose rows are plaintext with a checksum.
//!
//! Its queued messages have no sequence numbers, so they cannot become places in the log. They stay a backlog, which
//! goes once its session has had it.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    num::{NonZeroU16, NonZeroU32},
    sync::Arc,
};

use bytes::Bytes;
use bytestring::ByteString;
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, de::DeserializeOwned};
use veilbus_envelope::{Digest, Result, state_key::StateKey};
use veilbus_home::db::{Database, Sql};

use super::rows::{Place, damaged, each, retained_id, seal, session_id};
use crate::{
    message::Message,
    names::Layout,
    session::{Delivery, Flight, Flights, Owner, Record, Source, Subscription, Terms},
};

#[derive(Deserialize)]
struct PlainMessage {
    name: ByteString,
    time_s: u64,
    headers: Vec<(ByteString, ByteString)>,
    payload: Bytes,
}

#[derive(Deserialize)]
struct PlainSession {
    owner: Owner,
    expiry_s: u32,
    left_at_s: Option<u64>,
    subscriptions: BTreeMap<String, PlainSubscription>,
    received: Vec<NonZeroU16>,
    flights: Vec<PlainFlight>,
}

#[derive(Deserialize)]
struct PlainSubscription {
    qos: u8,
    no_local: bool,
    retain_as_published: bool,
    id: Option<NonZeroU32>,
}

#[derive(Deserialize)]
struct PlainFlight {
    /// The number of its row in the backlog.
    number: u64,
    packet_id: NonZeroU16,
    is_released: bool,
}

/// Finishes the migration, also one that a crash has cut short.
pub fn migrate(database: &mut Database, key: &StateKey, layout: &Layout) -> Result<()> {
    let mut has_table = |name| database.read(|db| Ok(db.table_exists(None, name)?));
    if !has_table("plain_pages")? {
        return Ok(());
    }
    if has_table("plain_sessions")? {
        database.erase(|db| seal_rows(db, key, layout))?;
    }
    // Rows that format 1 deleted are still in the file's free space. The copy that this makes is all sealed.
    database.pragma("temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")?;
    database.erase(|db| Ok(db.execute_batch("DROP TABLE plain_pages")?))
}

fn seal_rows(db: &Connection, key: &StateKey, layout: &Layout) -> Sql<()> {
    each(db, "SELECT body FROM plain_retained", [], |row| {
        let value = decode::<PlainMessage>(row)?.upgrade(layout);
        let id = retained_id(key, &value.name);
        let body = seal(key, Place::Retained(id), &value);
        Ok(db.prepare_cached("INSERT INTO retained VALUES (?1, ?2)")?.execute(params![id, body])?)
    })?;
    each(db, "SELECT body, id FROM plain_sessions", [], |row| {
        seal_session(db, key, layout, row.get(1)?, decode(row)?)
    })?;
    Ok(db.execute_batch("DROP TABLE plain_retained; DROP TABLE plain_sessions; DROP TABLE plain_backlog")?)
}

fn seal_session(
    db: &Connection,
    key: &StateKey,
    layout: &Layout,
    plain_id: i64,
    session: PlainSession,
) -> Sql<()> {
    let id = session_id(key, &session.owner);
    let sent: HashMap<_, _> = session.flights.iter().map(|flight| (flight.number, flight)).collect();
    let mut flights = VecDeque::new();
    let mut first_unsent = None;
    let select = "SELECT body, number FROM plain_backlog WHERE session = ?1 ORDER BY number";
    let rows = each(db, select, [plain_id], |row| {
        let number = row.get(1)?;
        let (terms, message): (Terms, PlainMessage) = decode(row)?;
        let message = Arc::new(message.upgrade(layout));
        let body = seal(key, Place::Backlog(id, number), &(&terms, &message));
        let mut insert = db.prepare_cached("INSERT INTO backlog VALUES (?1, ?2, ?3, ?4)")?;
        insert.execute(params![id, number, message.topic, body])?;
        match sent.get(&number) {
            Some(flight) => {
                let delivery = Delivery { message, terms, source: Source::Backlog(number) };
                flights.push_back(Flight::new(delivery, flight.packet_id, flight.is_released));
            }
            None => drop(first_unsent.get_or_insert(number)),
        }
        Ok(())
    })?;
    let record = Record {
        owner: session.owner,
        expiry_s: session.expiry_s,
        left_ms: session.left_at_s.map(|seconds| seconds.saturating_mul(1000)),
        will: None,
        subscriptions: session
            .subscriptions
            .into_iter()
            .map(|(filter, plain)| (filter, plain.upgrade()))
            .collect(),
        next_subscription: 1,
        received: session.received,
        places: BTreeMap::new(),
        flights: Flights::of(flights).runs(),
        backlog_from: (!rows.is_empty()).then(|| first_unsent.unwrap_or(u64::MAX)),
    };
    let body = seal(key, Place::Session(id), &record);
    db.prepare_cached("REPLACE INTO sessions VALUES (?1, ?2)")?.execute(params![id, body])?;
    Ok(())
}

impl PlainMessage {
    fn upgrade(self, layout: &Layout) -> Message {
        let Self { name, time_s, headers, payload } = self;
        let topic = layout.split(&name).0.into();
        Message {
            topic,
            seq: 0,
            publisher: None,
            stored_ms: time_s.saturating_mul(1000),
            name,
            headers,
            payload,
        }
    }
}

impl PlainSubscription {
    fn upgrade(self) -> Subscription {
        let Self { qos, no_local, retain_as_published, id } = self;
        Subscription { number: 0, qos, takes_backlog: qos > 0, no_local, retain_as_published, id }
    }
}

/// Reads the row's first column.
fn decode<T: DeserializeOwned>(row: &Row) -> Sql<T> {
    let blob: Vec<u8> = row.get(0)?;
    let is_whole = |(body, checksum): &(&[u8], &[u8; 8])| {
        Digest::of("veilbus 1 mqtt row", &[body]).prefix() == **checksum
    };
    let (body, _) = blob.split_last_chunk().filter(is_whole).ok_or_else(damaged)?;
    Ok(postcard::from_bytes(body).map_err(|_| damaged())?)
}
