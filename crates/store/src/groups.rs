//! Groups: readers that take a topic's messages in turns, each turn on a lease until it is acknowledged.

use std::{
    ops::{Range, RangeInclusive},
    time::Duration,
};

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Digest, Error, Name, Result, Token, error, signature::KeyId};
use veilbus_home::db::Sql;

use crate::{
    Extent, Store,
    change::{Change, Event, Step},
};

/// How long a seat keeps its turns after it was last heard of.
pub const LEASE: Duration = Duration::from_secs(10);
const GROUPS_PER_FOUNDER_MAX: u64 = 256;
/// Unacknowledged turns. The second limit bounds the work of each change, which all other writes wait for.
const TURNS_PER_SEAT_MAX: u64 = 1024;
const TURNS_PER_GROUP_MAX: u64 = 16_384;

/// One reader's place in a group, for as long as its stream lasts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seat {
    pub topic: Name,
    pub group: Name,
    pub token: Token,
    /// Where the reader's grant begins. Earlier messages are left for others.
    pub granted_seq: u64,
    /// Stands for the messages that the reader is shown, which must be the same for the whole group.
    pub terms: Digest,
}

impl Store {
    /// Founds the group at `start`, or checks the seat's terms against it. Its founder may change those, and
    /// so may anyone once the founder reads the topic no more.
    pub async fn join_group(&self, seat: Seat, member: KeyId, start: u64) -> Result<()> {
        self.engine.write(Join { seat: seat.clone(), member, start }).await?;
        let refound = Refound { seat, start };
        let look = refound.clone();
        if self.engine.read(move |db| look.find(db)).await?.is_some() {
            let Seat { group, topic, .. } = &refound.seat;
            tracing::warn!(
                "the group {group} began past the end of {topic}, and now begins at message {start}"
            );
            self.engine.write(refound).await?;
        }
        Ok(())
    }

    /// Up to `count` consecutive messages below `before` that no one has: those given back first.
    pub async fn take_turn(&self, seat: Seat, count: u32, before: u64) -> Result<Option<Range<u64>>> {
        let take = Take { seat, count, before };
        let look = take.clone();
        let now_ms = self.clock().now_ms();
        match self.engine.read(move |db| look.find(db, now_ms)).await? {
            Some(_) => self.engine.write(take).await,
            None => Ok(None),
        }
    }

    /// When the leases of other seats end, the first and the last, on those turns below `before` that this seat
    /// could take over.
    pub async fn leases_of_others(&self, seat: Seat, before: u64) -> Result<Option<RangeInclusive<u64>>> {
        let work = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT min(until_ms), max(until_ms) FROM turns
                 WHERE grp = ?1 AND end_seq > ?2 AND seq < ?3 AND seat IS NOT ?4",
            )?;
            let held = params![seat.group(db)?.0, seat.granted_seq, before, seat.token];
            let (first, last): (Option<u64>, Option<u64>) = select.query_row(held, |row| row.try_into())?;
            Ok(first.zip(last).map(|(first, last)| first..=last).filter(|_| seat.granted_seq < before))
        };
        self.engine.read(work).await
    }

    /// Queues the note that messages have been handled, whoever has them now.
    pub fn finish_turn(&self, seat: Seat, seqs: Range<u64>) -> impl Future<Output = Result<()>> + use<> {
        self.engine.write(Finish { seat, seqs })
    }

    /// Renews the leases of the seat's turns, or with `keep` unset gives them back. Returns whether it had any.
    pub async fn hold_turns(&self, seat: Seat, keep: bool) -> Result<bool> {
        self.engine.write(Hold { seat, keep }).await
    }

    /// Each group's topic and name, and how many messages it has not acknowledged.
    pub async fn backlogs(&self) -> Result<Vec<(String, String, u64)>> {
        let work = |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT topics.name, groups.name, max(0, topics.end_seq - max(next, first_seq))
                    + (SELECT coalesce(sum(turns.end_seq - seq), 0) FROM turns WHERE grp = groups.id)
                 FROM groups JOIN topics ON topics.id = topic",
            )?;
            Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        };
        self.engine.read(work).await
    }
}

impl Seat {
    /// The group's row, and its first message that was never handed out.
    fn group(&self, db: &Connection) -> Sql<(i64, u64)> {
        let mut select = db.prepare_cached(
            "SELECT groups.id, next FROM groups JOIN topics ON topics.id = topic
             WHERE topics.name = ?1 AND groups.name = ?2",
        )?;
        let row = select.query_row([&*self.topic, &*self.group], |row| row.try_into()).optional()?;
        Ok(row.ok_or_else(|| error!(Unavailable, "the topic of the group {} was deleted", self.group))?)
    }

    fn mismatch(&self) -> Error {
        let Self { group, topic, .. } = self;
        error!(
            Invalid,
            "the readers of the group {group} have another policy or other publishers of {topic} than you"
        )
        .with_hint("choose another group, or ask for the same grant")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    seat: Seat,
    member: KeyId,
    start: u64,
}

impl Change for Join {
    type Output = ();

    fn apply(&self, Step { db, ledger, .. }: &mut Step) -> Sql<()> {
        let Self { seat: seat @ Seat { topic, group, terms, .. }, member, start } = self;
        let id = Extent::of(db, topic)?.id;
        let mut select =
            db.prepare_cached("SELECT terms, founder FROM groups WHERE topic = ?1 AND name = ?2")?;
        let reads = |founder| ledger.topic(topic).is_some_and(|topic| topic.reader(&Digest(founder)).is_ok());
        match select
            .query_row(params![id, &**group], |row| <([u8; 32], [u8; 32])>::try_from(row))
            .optional()?
        {
            Some((known, _)) if known == terms.0 => return Ok(()),
            Some((_, founder)) if founder != member.0 && reads(founder) => {
                return Err(seat.mismatch().into());
            }
            _ => {}
        }
        db.execute(
            "INSERT INTO groups VALUES (NULL, ?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET terms = ?4, founder = ?5",
            params![id, &**group, start, terms.0, member.0],
        )?;
        let founded = "SELECT count(*) FROM groups WHERE topic = ?1 AND founder = ?2";
        if db.query_row(founded, params![id, member.0], |row| row.get::<_, u64>(0))? > GROUPS_PER_FOUNDER_MAX
        {
            let cause = error!(Invalid, "a member may found {GROUPS_PER_FOUNDER_MAX} groups on a topic");
            return Err(cause.with_hint("use one that exists").into());
        }
        Ok(())
    }
}

/// Brings back a group that a released broker let begin past the end of its log, where it would get nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Refound {
    seat: Seat,
    start: u64,
}

impl Refound {
    /// The group's row, if it is past the end.
    fn find(&self, db: &Connection) -> Sql<Option<i64>> {
        let (id, next) = self.seat.group(db)?;
        Ok((next > Extent::of(db, &self.seat.topic)?.end_seq).then_some(id))
    }
}

impl Change for Refound {
    type Output = ();

    fn apply(&self, &mut Step { db, .. }: &mut Step) -> Sql<()> {
        db.execute("UPDATE groups SET next = ?2 WHERE id = ?1", params![self.find(db)?, self.start])?;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Take {
    seat: Seat,
    count: u32,
    before: u64,
}

impl Take {
    fn find(&self, db: &Connection, now_ms: u64) -> Sql<Option<Range<u64>>> {
        let (Self { seat, count, before }, extent) = (self, Extent::of(db, &self.seat.topic)?);
        let (id, next) = seat.group(db)?;
        if !db
            .prepare_cached("SELECT 1 FROM groups WHERE id = ?1 AND terms = ?2")?
            .exists(params![id, seat.terms.0])?
        {
            return Err(seat.mismatch().into());
        }
        let mut select = db.prepare_cached(
            "SELECT seq, end_seq FROM turns
             WHERE grp = ?1 AND end_seq > ?2 AND seq < ?3 AND until_ms <= ?4 AND seat IS NOT ?5 ORDER BY seq",
        )?;
        let before = extent.end_seq.min(*before);
        let free = params![id, seat.granted_seq, before, now_ms, seat.token];
        let (start, end) = select.query_row(free, |row| row.try_into()).optional()?.unwrap_or((next, before));
        let start = seat.granted_seq.max(start);
        // What retention has removed goes with the turn, and does not count.
        let end = end.min(before).min(start.max(extent.first_seq) + u64::from(*count));
        Ok((start < end).then_some(start..end))
    }
}

impl Change for Take {
    type Output = Option<Range<u64>>;

    fn apply(&self, &mut Step { db, now_ms, .. }: &mut Step) -> Sql<Self::Output> {
        let Some(seqs) = self.find(db, now_ms)? else { return Ok(None) };
        let ((id, next), token) = (self.seat.group(db)?, self.seat.token);
        let mut count = db
            .prepare_cached("SELECT count(*) FILTER (WHERE seat = ?2), count(*) FROM turns WHERE grp = ?1")?;
        let (own, all): (u64, u64) = count.query_row(params![id, token], |row| row.try_into())?;
        if own >= TURNS_PER_SEAT_MAX || all >= TURNS_PER_GROUP_MAX && seqs.start >= next {
            let cause = error!(
                Invalid,
                "a reader may leave {TURNS_PER_SEAT_MAX} turns unacknowledged, and a group {TURNS_PER_GROUP_MAX}"
            );
            return Err(cause.with_hint("acknowledge messages once they are handled").into());
        }
        let mut insert = db.prepare_cached("INSERT INTO turns VALUES (?1, ?2, ?3, ?4, ?5)")?;
        if next < seqs.start {
            insert.execute(params![id, next, seqs.start, None::<Token>, 0])?;
        }
        clear(db, id, &seqs)?;
        insert.execute(params![id, seqs.start, seqs.end, token, now_ms + LEASE.as_millis() as u64])?;
        db.prepare_cached("UPDATE groups SET next = max(next, ?2) WHERE id = ?1")?
            .execute(params![id, seqs.end])?;
        Ok(Some(seqs))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finish {
    seat: Seat,
    seqs: Range<u64>,
}

impl Change for Finish {
    type Output = ();

    fn apply(&self, &mut Step { db, .. }: &mut Step) -> Sql<()> {
        let (id, next) = self.seat.group(db)?;
        let seqs = self.seqs.start.max(self.seat.granted_seq)..self.seqs.end.min(next);
        // A reader acknowledges a turn from its start. Splitting turns would add rows without limit.
        let mut around =
            db.prepare_cached("SELECT 1 FROM turns WHERE grp = ?1 AND seq < ?2 AND end_seq > ?3")?;
        if seqs.is_empty() || around.exists(params![id, seqs.start, seqs.end])? {
            return Ok(());
        }
        clear(db, id, &seqs)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Hold {
    seat: Seat,
    keep: bool,
}

impl Change for Hold {
    type Output = bool;

    fn apply(&self, step: &mut Step) -> Sql<bool> {
        let until_ms = if self.keep { step.now_ms + LEASE.as_millis() as u64 } else { 0 };
        let mut update =
            step.db.prepare_cached("UPDATE turns SET until_ms = ?3 WHERE grp = ?1 AND seat = ?2")?;
        let had_any = update.execute(params![self.seat.group(step.db)?.0, self.seat.token, until_ms])? > 0;
        step.events.extend((had_any && !self.keep).then(|| Event::Readable(self.seat.topic.clone())));
        Ok(had_any)
    }
}

/// Ends the leases that were last renewed before a pause, if that has outlasted them.
pub(crate) fn count_pause(db: &Connection, start_ms: u64, paused: Duration) -> Sql<()> {
    if paused >= LEASE {
        db.execute(
            "UPDATE turns SET until_ms = 0 WHERE until_ms < ?1",
            [start_ms + LEASE.as_millis() as u64],
        )?;
    }
    Ok(())
}

/// Takes `seqs` out of the group's turns, and leaves what they have on either side.
fn clear(db: &Connection, group: i64, seqs: &Range<u64>) -> Sql<()> {
    for sql in [
        "INSERT INTO turns SELECT grp, ?3, end_seq, seat, until_ms FROM turns
         WHERE grp = ?1 AND seq < ?3 AND end_seq > ?3",
        "DELETE FROM turns WHERE grp = ?1 AND seq >= ?2 AND seq < ?3",
        "UPDATE turns SET end_seq = ?2 WHERE grp = ?1 AND seq < min(?2, ?3) AND end_seq > ?2",
    ] {
        db.prepare_cached(sql)?.execute(params![group, seqs.start, seqs.end])?;
    }
    Ok(())
}
