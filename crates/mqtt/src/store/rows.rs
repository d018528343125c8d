//! Sealed rows, and the keyed hashes that stand for their names.

use rusqlite::{Connection, Params, Row};
use serde::{Serialize, de::DeserializeOwned};
use veilbus_envelope::{Error, error, random::SystemRng, state_key::StateKey};
use veilbus_home::db::Sql;
use zeroize::Zeroizing;

use crate::session::{Owner, SessionId};

/// A row's table and key, to which its seal binds it. Its variants are a stored format.
#[derive(Serialize)]
pub enum Place<'a> {
    Clock,
    Retained(i64),
    Session(SessionId),
    Outbox(u64),
    Backlog(SessionId, u64),
    Trail(&'a str, u64),
}

pub fn session_id(key: &StateKey, owner: &Owner) -> SessionId {
    SessionId::from_le_bytes(key.blind("session", &encode(owner)).prefix())
}

pub fn retained_id(key: &StateKey, name: &str) -> i64 {
    i64::from_le_bytes(key.blind("retained", name.as_bytes()).prefix())
}

pub fn seal(key: &StateKey, place: Place, value: &impl Serialize) -> Vec<u8> {
    key.seal(&encode(&place), &Zeroizing::new(encode(value)), &mut SystemRng)
}

pub fn open<T: DeserializeOwned>(key: &StateKey, place: Place, body: &[u8]) -> Sql<T> {
    let plaintext = key.open(&encode(&place), body).ok_or_else(damaged)?;
    Ok(postcard::from_bytes(&plaintext).map_err(|_| damaged())?)
}

pub fn damaged() -> Error {
    error!(Tampered: Damaged, "the gateway's stored state is damaged, or is another member's")
        .with_hint("restore its `mqtt*.db` from a backup, or delete that to lose sessions and old values")
}

/// What `take` makes of each row of a query.
pub fn each<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    take: impl FnMut(&Row) -> Sql<T>,
) -> Sql<Vec<T>> {
    db.prepare_cached(sql)?.query_and_then(values, take)?.collect()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every stored type has a known length")
}
