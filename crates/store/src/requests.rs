//! Requests that wait for the authority, and its answers.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Digest, Result, request::VerifiedRequest, signature::KeyId};
use veilbus_home::db::Sql;

use crate::{
    Store,
    change::{Change, Event, Step},
};

/// How many requests one call lists at most. The rest comes once these are answered.
const LISTED_MAX: u32 = 16_384;
/// How many answered requests of one sender are kept. The oldest make room for new ones.
const ANSWERED_MAX: u32 = 64;
/// What a process that still waits for a withdrawn request is told.
const WITHDRAWN: &str = "its sender has withdrawn it";

/// The authority's answer to a request.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub is_approved: bool,
    /// Why the request was refused, if it was.
    pub reason: String,
}

/// A signed request, and the authority's answer once there is one.
pub struct StoredRequest {
    pub id: Bytes,
    pub sender: KeyId,
    pub body: Bytes,
    pub answer: Option<Answer>,
}

/// What became of a request that was handed to the store.
#[derive(Debug, PartialEq)]
pub enum Posted {
    New,
    Known,
    /// The sender has as many unanswered requests as it may.
    OverQuota,
}

/// What became of a sender's wish to take a request back.
#[derive(Debug, PartialEq)]
pub enum Withdrawal {
    /// The request is withdrawn, now or earlier.
    Done,
    /// The authority had answered the request.
    TooLate { is_approved: bool },
    /// The sender has no such request.
    Unknown,
}

impl Store {
    /// Keeps a request in its slot. One that is there already keeps its answer, unless it is asked `again`.
    pub async fn post(
        &self,
        request: &VerifiedRequest,
        body: Bytes,
        quota: u64,
        again: bool,
    ) -> Result<Posted> {
        let post =
            PostRequest { sender: request.sender, slot: request.slot(), id: request.id, body, quota, again };
        self.engine.write(post).await
    }

    pub async fn answer_to(&self, id: Digest) -> Result<Option<Answer>> {
        let sql = "SELECT approved, reason FROM mail WHERE id = ?1 AND approved NOT NULL";
        let work = move |db: &Connection| {
            let row = db.query_row(sql, [id.0], |row| row.try_into()).optional()?;
            Ok(row.map(|(is_approved, reason)| Answer { is_approved, reason }))
        };
        self.engine.read(work).await
    }

    /// The sender's request in this slot, if it has no answer yet.
    pub async fn unanswered(&self, sender: KeyId, slot: Digest) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM mail WHERE sender = ?1 AND slot = ?2 AND approved IS NULL";
        let work = move |db: &Connection| {
            Ok(db.prepare_cached(sql)?.query_row([sender.0, slot.0], |row| row.get(0)).optional()?)
        };
        self.engine.read(work).await
    }

    /// One sender's requests, or with `None` everyone's that have no answer. The oldest come first, and
    /// those that were withdrawn are left out.
    pub async fn requests(&self, sender: Option<KeyId>) -> Result<Vec<StoredRequest>> {
        let work = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT id, sender, body, approved, reason FROM mail
                 WHERE iif(?1 IS NULL, approved IS NULL, sender = ?1) AND length(body) > 0
                 ORDER BY rowid LIMIT ?2",
            )?;
            let rows = select.query_map(params![sender.map(|id| id.0), LISTED_MAX], |row| {
                let (id, sender, body, approved, reason): (Vec<u8>, _, Vec<u8>, Option<bool>, _) =
                    row.try_into()?;
                let answer = approved.map(|is_approved| Answer { is_approved, reason });
                Ok(StoredRequest { id: id.into(), sender: Digest(sender), body: body.into(), answer })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        self.engine.read(work).await
    }

    pub async fn answer(&self, ids: Vec<Bytes>, answer: Answer) -> Result<()> {
        self.engine.write(AnswerRequests { ids, answer }).await
    }

    pub async fn withdraw(&self, sender: KeyId, id: Digest) -> Result<Withdrawal> {
        self.engine.write(WithdrawRequest { sender, id }).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct PostRequest {
    sender: KeyId,
    slot: Digest,
    id: Digest,
    body: Bytes,
    quota: u64,
    again: bool,
}

impl Change for PostRequest {
    type Output = Posted;

    fn apply(&self, step: &mut Step) -> Sql<Posted> {
        let db = step.db;
        let sender = self.sender.0;
        let slot = self.slot.0;
        let id = self.id.0;
        let known = "SELECT 1 FROM mail WHERE id = ?1 AND sender = ?2 AND (approved IS NULL OR NOT ?3)";
        if db.prepare_cached(known)?.exists(params![id, sender, self.again])? {
            return Ok(Posted::Known);
        }
        let others = "SELECT count(*) FROM mail WHERE sender = ?1 AND slot != ?2 AND approved IS NULL";
        if db.query_row(others, [sender, slot], |row| row.get::<_, u64>(0))? >= self.quota {
            return Ok(Posted::OverQuota);
        }
        db.execute(
            "INSERT OR REPLACE INTO mail VALUES (?1, ?2, ?3, ?4, NULL, '', ?5)",
            params![sender, slot, id, step.now_ms, &*self.body],
        )?;
        db.execute(
            "DELETE FROM mail WHERE rowid IN (SELECT rowid FROM mail
             WHERE sender = ?1 AND approved NOT NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?2)",
            params![sender, ANSWERED_MAX],
        )?;
        step.events.push(Event::Request);
        Ok(Posted::New)
    }
}

#[derive(Serialize, Deserialize)]
pub struct AnswerRequests {
    ids: Vec<Bytes>,
    answer: Answer,
}

impl Change for AnswerRequests {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let Answer { is_approved, reason } = &self.answer;
        let mut update =
            step.db.prepare_cached("UPDATE mail SET approved = ?2, reason = ?3 WHERE id = ?1")?;
        step.events.push(Event::Answer);
        for id in &self.ids {
            update.execute(params![&**id, is_approved, reason])?;
        }
        Ok(())
    }
}

/// A withdrawn request stays as a refused one without a body. A process that waits for the answer posts the request
/// again and again, and would bring a deleted one back.
#[derive(Serialize, Deserialize)]
pub struct WithdrawRequest {
    sender: KeyId,
    id: Digest,
}

impl Change for WithdrawRequest {
    type Output = Withdrawal;

    fn apply(&self, step: &mut Step) -> Sql<Withdrawal> {
        let sender = self.sender.0;
        let id = self.id.0;
        let select = "SELECT approved, length(body) = 0 FROM mail WHERE sender = ?1 AND id = ?2";
        let row = step.db.query_row(select, [sender, id], |row| row.try_into()).optional()?;
        let Some((approved, is_withdrawn)): Option<(Option<bool>, bool)> = row else {
            return Ok(Withdrawal::Unknown);
        };
        match approved {
            Some(false) if is_withdrawn => return Ok(Withdrawal::Done),
            Some(is_approved) => return Ok(Withdrawal::TooLate { is_approved }),
            None => {}
        }
        step.db.execute(
            "UPDATE mail SET approved = 0, reason = ?3, body = x'' WHERE sender = ?1 AND id = ?2",
            params![sender, id, WITHDRAWN],
        )?;
        step.events.push(Event::Answer);
        Ok(Withdrawal::Done)
    }
}
