//! A restored store: it takes no messages until the authority has signed a generation, and then skips to that.
//!
//! The numbers that a log skips are a row of `gaps`, so they are reported to readers and left out of every count.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Digest, Name, Result, Token,
    generation::{Generation, RestoreReport, RestoredLog},
    ledger::Ledger,
    random::{self, SystemRng},
    statement::ChainId,
    topic::{Source, Topic},
};
use veilbus_home::db::Sql;

use crate::{
    Absence, Extent, Gap, Store,
    change::{Change, Event, Step},
    relay_leases,
    replica::{LOST, put_gap},
};

impl Store {
    /// Notes that another store may have gone further than this one. A relay needs no such note.
    pub async fn mark_restored(&self) -> Result<()> {
        self.engine.write(MarkRestored(random::bytes(&mut SystemRng))).await
    }

    /// Whether the store was restored, and the authority has yet to sign some of its generations.
    pub async fn is_restored(&self) -> Result<bool> {
        Ok(self.engine.read(restore_id).await?.is_some())
    }

    /// Whether the topic's log must not grow until the authority has signed its generation.
    pub async fn awaits_generation(&self, topic: &Topic) -> Result<bool> {
        Ok(self.engine.read(restore_id).await?.is_some_and(|restore| !topic.has_generation(&restore)))
    }

    /// What the authority needs to sign the generations; `None` unless the store [is restored](Self::is_restored).
    pub async fn restore_report(&self) -> Result<Option<RestoreReport>> {
        let ledger = self.ledger();
        let work = move |db: &Connection| {
            let Some(restore) = restore_id(db)? else { return Ok(None) };
            let mut report = RestoreReport { zone: ledger.id(), restore, logs: Default::default() };
            for topic in ledger.topics_ever() {
                let extent = Extent::of(db, &topic.name)?;
                let replica_since = extent.is_replica().then_some(topic.first_epoch);
                report
                    .logs
                    .insert(topic.name.clone(), RestoredLog { end_seq: extent.end_seq, replica_since });
            }
            Ok(Some(report))
        };
        self.engine.read(work).await
    }

    /// Where a topic's log stands, and the ranges within it that restores have skipped, in order.
    pub async fn extent_and_losses(&self, topic: Name) -> Result<(Extent, Vec<Range<u64>>)> {
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &topic)?;
            Ok((extent, losses(db, &extent)?))
        };
        self.engine.read(work).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct MarkRestored(Token);

impl Change for MarkRestored {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        mark(step, self.0)
    }
}

fn mark(step: &Step, restore: Token) -> Sql<()> {
    let db = step.db;
    // The other store goes on to release its open windows. If this one did too, the difference would show readings.
    db.execute("UPDATE windows SET sum = NULL", [])?;
    relay_leases::forget(db, step.ledger.id())?;
    db.execute("DELETE FROM restore", [])?;
    if !step.is_relay {
        db.execute("INSERT INTO restore VALUES (?1)", [restore])?;
    }
    Ok(())
}

fn restore_id(db: &Connection) -> Sql<Option<Token>> {
    Ok(db.prepare_cached("SELECT id FROM restore")?.query_row([], |row| row.get(0)).optional()?)
}

/// See [`Store::awaits_generation`].
pub(crate) fn is_awaited(db: &Connection, topic: &Topic) -> Sql<bool> {
    Ok(restore_id(db)?.is_some_and(|restore| !topic.has_generation(&restore)))
}

/// Acts on the statement of `chain` that has led from the ledger `before` to the step's.
pub(crate) fn follow(step: &mut Step, before: &Ledger, chain: &ChainId) -> Sql<()> {
    if step.is_relay {
        return Ok(());
    }
    let ledger = step.ledger.clone();
    if let ChainId::Topic(name) = chain
        && let Some(topic) = ledger.topic_ever(name)
    {
        let known = before.topic_ever(name).map_or(0, |topic| topic.generations.len());
        for generation in &topic.generations[known..] {
            match restore_id(step.db)? {
                Some(restore) if restore == generation.restore => begin(step, topic, generation)?,
                Some(_) => {}
                // Another store has taken this one's place, so this one is a copy that was put back unannounced.
                None => {
                    let parts = [&generation.restore[..], &step.now_ms.to_le_bytes()];
                    mark(step, Digest::of("veilbus 1 restore that was found out", &parts).prefix())?;
                }
            }
        }
    }
    if let Some(restore) = restore_id(step.db)?
        && let Some(&signed) = ledger.zone().restores.get(&restore)
        && ledger.topics_ever().filter(|topic| topic.has_generation(&restore)).count() as u64 >= signed
    {
        step.db.execute("DELETE FROM restore", [])?;
    }
    Ok(())
}

/// Moves the end of the topic's log to the generation's first number.
fn begin(step: &mut Step, topic: &Topic, generation: &Generation) -> Sql<()> {
    let db = step.db;
    let extent = Extent::of(db, &topic.name)?;
    let Extent { id, end_seq, .. } = extent;
    let start = generation.lost.end;
    if extent.is_replica() || start <= end_seq {
        return Ok(());
    }
    db.execute("UPDATE topics SET end_seq = ?2 WHERE id = ?1", params![id, start])?;
    if !topic.exists() || topic.source() == Source::Link {
        db.execute("UPDATE topics SET first_seq = ?2 WHERE id = ?1", params![id, start])?;
        return Ok(());
    }
    put_gap(db, id, &Gap { seqs: end_seq..start, why: Absence::Lost })?;
    // A relay may hold records of the epochs that began after the backup, and gets their keys from here.
    db.execute(
        "UPDATE epochs SET keep_seq = ?3 WHERE topic = ?1 AND max(first_seq, keep_seq) >= ?2",
        params![id, end_seq, start],
    )?;
    db.execute(
        "UPDATE epochs SET first_seq = ?3 WHERE topic = ?1 AND epoch = ?2",
        params![id, generation.epoch, start],
    )?;
    step.events.push(Event::Readable(topic.name.clone()));
    Ok(())
}

/// The ranges of the log that restores have skipped, in order.
pub(crate) fn losses(db: &Connection, extent: &Extent) -> Sql<Vec<Range<u64>>> {
    let mut select = db.prepare_cached(
        "SELECT max(seq, ?2), end_seq FROM gaps WHERE topic = ?1 AND end_seq > ?2 AND expired = ?3 ORDER BY end_seq",
    )?;
    let rows =
        select.query_map(params![extent.id, extent.first_seq, LOST], |row| Ok(row.get(0)?..row.get(1)?))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Where a group's lease of `count` messages from `start` ends. A loss is a lease by itself, so that one member
/// hears of it, once.
pub(crate) fn lease_end(db: &Connection, extent: &Extent, start: u64, count: u32) -> Sql<u64> {
    let end = start + u64::from(count);
    Ok(match losses(db, extent)?.into_iter().find(|lost| lost.end > start) {
        Some(lost) if lost.start <= start => lost.end,
        Some(lost) => end.min(lost.start),
        None => end,
    })
}

/// How many of the numbers that a group has yet to acknowledge stand for no message. `next` is the first that it has
/// never handed out.
pub(crate) fn lost_in_backlog(db: &Connection, topic: &str, group: i64, next: u64) -> Sql<u64> {
    let mut leased = db.prepare_cached(
        "SELECT coalesce(sum(max(0, min(end_seq, ?3) - max(seq, ?2))), 0) FROM turns WHERE grp = ?1",
    )?;
    let mut count = 0;
    for lost in losses(db, &Extent::of(db, topic)?)? {
        count += lost.end.saturating_sub(lost.start.max(next));
        count += leased.query_row(params![group, lost.start, lost.end], |row| row.get::<_, u64>(0))?;
    }
    Ok(count)
}
