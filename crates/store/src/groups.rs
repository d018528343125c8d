//! Groups: readers that share a topic's messages. Each range of messages is leased to one member until it is
//! acknowledged.
//!
//! The table `turns` holds the leases, and its column `seat` the token of the member that has one.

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
    generations,
};

/// How long a member keeps its leases after it was last heard of.
pub const LEASE: Duration = Duration::from_secs(10);
const LEASE_MS: u64 = LEASE.as_millis() as u64;
const GROUPS_PER_FOUNDER_MAX: u64 = 256;
/// The limits on unacknowledged leases. The second bounds the work of each change, which all other writes wait for.
const LEASES_PER_MEMBER_MAX: u64 = 1024;
const LEASES_PER_GROUP_MAX: u64 = 16_384;

/// The id of one member of a group, which lasts as long as its stream, with the terms on which it reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct MemberId {
    pub topic: Name,
    pub group: Name,
    pub token: Token,
    /// Where the reader's grant begins. Earlier messages are left for others.
    pub granted_seq: u64,
    /// A hash of which messages the reader is shown, which must be the same for the whole group.
    pub terms: Digest,
}

impl Store {
    /// Founds the group at `start`, or checks the member's terms against it. Its founder may change those, and
    /// so may anyone once the founder reads the topic no more.
    pub async fn join_group(&self, member: MemberId, reader: KeyId, start: u64) -> Result<()> {
        self.engine.write(JoinGroup { member: member.clone(), reader, start }).await?;
        let restart = RestartGroup { member, start };
        let look = restart.clone();
        if self.engine.read(move |db| look.find(db)).await?.is_some() {
            let MemberId { group, topic, .. } = &restart.member;
            tracing::warn!(
                "the group {group} began past the end of {topic}, and now begins at message {start}"
            );
            self.engine.write(restart).await?;
        }
        Ok(())
    }

    /// Leases up to `count` consecutive messages below `before` that no one has. Those that were given back go first.
    pub async fn take_lease(&self, member: MemberId, count: u32, before: u64) -> Result<Option<Range<u64>>> {
        let take = TakeLease { member, count, before };
        let look = take.clone();
        let now_ms = self.clock().now_ms();
        match self.engine.read(move |db| look.find(db, now_ms)).await? {
            Some(_) => self.engine.write(take).await,
            None => Ok(None),
        }
    }

    /// When the first and the last of the other members' leases end, among those below `before` that this member
    /// could take over.
    pub async fn leases_of_others(
        &self,
        member: MemberId,
        before: u64,
    ) -> Result<Option<RangeInclusive<u64>>> {
        let work = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT min(until_ms), max(until_ms) FROM turns
                 WHERE grp = ?1 AND end_seq > ?2 AND seq < ?3 AND seat IS NOT ?4",
            )?;
            let held = params![member.group(db)?.id, member.granted_seq, before, member.token];
            let (first, last): (Option<u64>, Option<u64>) = select.query_row(held, |row| row.try_into())?;
            match (first, last) {
                (Some(first), Some(last)) if member.granted_seq < before => Ok(Some(first..=last)),
                _ => Ok(None),
            }
        };
        self.engine.read(work).await
    }

    /// Queues the note that messages have been handled, whoever has them now.
    pub fn acknowledge(
        &self,
        member: MemberId,
        seqs: Range<u64>,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.engine.write(Acknowledge { member, seqs })
    }

    /// Renews the member's leases, or with `keep` unset gives them back. Returns whether it had any.
    pub async fn hold_leases(&self, member: MemberId, keep: bool) -> Result<bool> {
        let action = if keep { LeaseAction::Renew } else { LeaseAction::Release };
        self.engine.write(HoldLeases { member, action }).await
    }

    /// Each group's topic and name, and how many messages it has not acknowledged.
    pub async fn backlogs(&self) -> Result<Vec<(String, String, u64)>> {
        let work = |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT topics.name, groups.name, max(0, topics.end_seq - max(next, first_seq))
                    + (SELECT coalesce(sum(turns.end_seq - seq), 0) FROM turns WHERE grp = groups.id),
                    groups.id, next
                 FROM groups JOIN topics ON topics.id = topic",
            )?;
            let mut backlogs = Vec::new();
            for row in select.query_map([], |row| row.try_into())? {
                let (topic, group, numbers, id, next): (String, String, u64, i64, u64) = row?;
                let lost = generations::lost_in_backlog(db, &topic, id, next)?;
                backlogs.push((topic, group, numbers.saturating_sub(lost)));
            }
            Ok(backlogs)
        };
        self.engine.read(work).await
    }
}

/// A row of `groups`.
struct Group {
    id: i64,
    /// The first message that was never handed out.
    next: u64,
}

impl MemberId {
    fn group(&self, db: &Connection) -> Sql<Group> {
        let mut select = db.prepare_cached(
            "SELECT groups.id, next FROM groups JOIN topics ON topics.id = topic
             WHERE topics.name = ?1 AND groups.name = ?2",
        )?;
        let row = select.query_row([&*self.topic, &*self.group], |row| row.try_into()).optional()?;
        let (id, next) =
            row.ok_or_else(|| error!(Unavailable, "the topic of the group {} was deleted", self.group))?;
        Ok(Group { id, next })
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
pub struct JoinGroup {
    member: MemberId,
    reader: KeyId,
    start: u64,
}

impl Change for JoinGroup {
    type Output = ();

    fn apply(&self, Step { db, ledger, .. }: &mut Step) -> Sql<()> {
        let Self { member, reader, start } = self;
        let MemberId { topic, group, terms, .. } = member;
        let id = Extent::of(db, topic)?.id;
        let mut select =
            db.prepare_cached("SELECT terms, founder FROM groups WHERE topic = ?1 AND name = ?2")?;
        let reads = |founder| ledger.topic(topic).is_some_and(|topic| topic.reader(&Digest(founder)).is_ok());
        let found: Option<([u8; 32], [u8; 32])> =
            select.query_row(params![id, &**group], |row| row.try_into()).optional()?;
        match found {
            Some((known, _)) if known == terms.0 => return Ok(()),
            Some((_, founder)) if founder != reader.0 && reads(founder) => {
                return Err(member.mismatch().into());
            }
            _ => {}
        }
        db.execute(
            "INSERT INTO groups VALUES (NULL, ?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET terms = ?4, founder = ?5",
            params![id, &**group, start, terms.0, reader.0],
        )?;
        let founded = "SELECT count(*) FROM groups WHERE topic = ?1 AND founder = ?2";
        if db.query_row(founded, params![id, reader.0], |row| row.get::<_, u64>(0))? > GROUPS_PER_FOUNDER_MAX
        {
            let cause = error!(Invalid, "a member may found {GROUPS_PER_FOUNDER_MAX} groups on a topic");
            return Err(cause.with_hint("use one that exists").into());
        }
        Ok(())
    }
}

/// Brings back a group that a released broker let begin past the end of its log, where it would get nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct RestartGroup {
    member: MemberId,
    start: u64,
}

impl RestartGroup {
    /// The group's row, if it is past the end.
    fn find(&self, db: &Connection) -> Sql<Option<i64>> {
        let Group { id, next } = self.member.group(db)?;
        Ok((next > Extent::of(db, &self.member.topic)?.end_seq).then_some(id))
    }
}

impl Change for RestartGroup {
    type Output = ();

    fn apply(&self, &mut Step { db, .. }: &mut Step) -> Sql<()> {
        db.execute("UPDATE groups SET next = ?2 WHERE id = ?1", params![self.find(db)?, self.start])?;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TakeLease {
    member: MemberId,
    count: u32,
    before: u64,
}

impl TakeLease {
    /// The messages that the lease would cover.
    fn find(&self, db: &Connection, now_ms: u64) -> Sql<Option<Range<u64>>> {
        let Self { member, count, before } = self;
        let extent = Extent::of(db, &member.topic)?;
        let Group { id, next } = member.group(db)?;
        let mut has_terms = db.prepare_cached("SELECT 1 FROM groups WHERE id = ?1 AND terms = ?2")?;
        if !has_terms.exists(params![id, member.terms.0])? {
            return Err(member.mismatch().into());
        }
        let mut select = db.prepare_cached(
            "SELECT seq, end_seq FROM turns
             WHERE grp = ?1 AND end_seq > ?2 AND seq < ?3 AND until_ms <= ?4 AND seat IS NOT ?5 ORDER BY seq",
        )?;
        let before = extent.end_seq.min(*before);
        let free = params![id, member.granted_seq, before, now_ms, member.token];
        let (start, end) = select.query_row(free, |row| row.try_into()).optional()?.unwrap_or((next, before));
        let start = member.granted_seq.max(start);
        // What retention has removed goes with the lease, and does not count.
        let end =
            end.min(before).min(generations::lease_end(db, &extent, start.max(extent.first_seq), *count)?);
        Ok((start < end).then_some(start..end))
    }
}

impl Change for TakeLease {
    type Output = Option<Range<u64>>;

    fn apply(&self, &mut Step { db, now_ms, .. }: &mut Step) -> Sql<Self::Output> {
        let Some(seqs) = self.find(db, now_ms)? else { return Ok(None) };
        let Group { id, next } = self.member.group(db)?;
        let token = self.member.token;
        let mut count = db
            .prepare_cached("SELECT count(*) FILTER (WHERE seat = ?2), count(*) FROM turns WHERE grp = ?1")?;
        let (own, all): (u64, u64) = count.query_row(params![id, token], |row| row.try_into())?;
        if own >= LEASES_PER_MEMBER_MAX || all >= LEASES_PER_GROUP_MAX && seqs.start >= next {
            let cause = error!(
                Invalid,
                "a reader may leave {LEASES_PER_MEMBER_MAX} turns unacknowledged, and a group {LEASES_PER_GROUP_MAX}"
            );
            return Err(cause.with_hint("acknowledge messages once they are handled").into());
        }
        let mut insert = db.prepare_cached("INSERT INTO turns VALUES (?1, ?2, ?3, ?4, ?5)")?;
        if next < seqs.start {
            insert.execute(params![id, next, seqs.start, None::<Token>, 0])?;
        }
        clear(db, id, &seqs)?;
        insert.execute(params![id, seqs.start, seqs.end, token, now_ms + LEASE_MS])?;
        db.prepare_cached("UPDATE groups SET next = max(next, ?2) WHERE id = ?1")?
            .execute(params![id, seqs.end])?;
        Ok(Some(seqs))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Acknowledge {
    member: MemberId,
    seqs: Range<u64>,
}

impl Change for Acknowledge {
    type Output = ();

    fn apply(&self, &mut Step { db, .. }: &mut Step) -> Sql<()> {
        let Group { id, next } = self.member.group(db)?;
        let seqs = self.seqs.start.max(self.member.granted_seq)..self.seqs.end.min(next);
        // A reader acknowledges a lease from its start. Splitting leases would add rows without limit.
        let mut around =
            db.prepare_cached("SELECT 1 FROM turns WHERE grp = ?1 AND seq < ?2 AND end_seq > ?3")?;
        if seqs.is_empty() || around.exists(params![id, seqs.start, seqs.end])? {
            return Ok(());
        }
        clear(db, id, &seqs)
    }
}

#[derive(Serialize, Deserialize)]
pub struct HoldLeases {
    member: MemberId,
    action: LeaseAction,
}

/// What a member does with all its leases. Journals hold this as the byte 0 or 1.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum LeaseAction {
    Release,
    Renew,
}

impl Change for HoldLeases {
    type Output = bool;

    fn apply(&self, step: &mut Step) -> Sql<bool> {
        let until_ms = match self.action {
            LeaseAction::Release => 0,
            LeaseAction::Renew => step.now_ms + LEASE_MS,
        };
        let mut update =
            step.db.prepare_cached("UPDATE turns SET until_ms = ?3 WHERE grp = ?1 AND seat = ?2")?;
        let had_any =
            update.execute(params![self.member.group(step.db)?.id, self.member.token, until_ms])? > 0;
        if had_any && self.action == LeaseAction::Release {
            step.events.push(Event::Readable(self.member.topic.clone()));
        }
        Ok(had_any)
    }
}

/// Ends the leases that were last renewed before a pause, if that has outlasted them.
pub(crate) fn count_pause(db: &Connection, start_ms: u64, paused: Duration) -> Sql<()> {
    if paused >= LEASE {
        db.execute("UPDATE turns SET until_ms = 0 WHERE until_ms < ?1", [start_ms + LEASE_MS])?;
    }
    Ok(())
}

/// Takes `seqs` out of the group's leases, and leaves what they have on either side.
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

#[cfg(test)]
mod tests {
    use veilbus_envelope::codec;

    use super::*;
    use crate::change::AnyChange;

    #[test]
    fn a_journal_holds_a_release_as_0_and_a_renewal_as_1() {
        let member = MemberId {
            topic: "t".parse().unwrap(),
            group: "g".parse().unwrap(),
            token: [1; 16],
            granted_seq: 1,
            terms: Digest([2; 32]),
        };
        for (action, byte) in [(LeaseAction::Release, 0), (LeaseAction::Renew, 1)] {
            let change = AnyChange::from(HoldLeases { member: member.clone(), action });
            assert_eq!(codec::encode(&change).last(), Some(&byte));
        }
    }
}
