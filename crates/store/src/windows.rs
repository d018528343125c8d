//! The open window of an aggregate topic: a running sum, which enters the log when its time is up.
//!
//! Readings join the sum in the transaction that notes their numbers, so each counts once. A window has its dates
//! from the clock that opened it, and ends when it has aged by what was left of it then.

use std::time::Duration;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, ffi, params};
use serde::{Deserialize, Serialize};
use veilbus_envelope::{
    Name, Result, ZoneId,
    aggregate::{CLOCK_SKEW_S_MAX, Layout, Outcome, Sum, Window},
    error,
    lock::LockKind,
    topic::Topic,
};
use veilbus_home::db::Sql;

use crate::{
    Append, Extent, NewKey, Refusal, RunId, Store,
    batches::{KeyLookup, Place, find_run, insert},
    change::{Change, Event, Step},
    checksum::checksum,
    clock::Timeline,
    cluster::Position,
    generations, keys,
    named_runs::{self, AddNamedReadings},
};

/// Consecutive readings of one run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contribution {
    pub run: RunId,
    pub first: u64,
    pub count: u64,
}

/// What a publisher needs to know of the window that would take its readings now.
pub struct Vacancy {
    pub epoch: u64,
    pub count: u64,
    /// The run's readings below this number are stored.
    pub next: u64,
    /// The checkpoint of the run's input, which is empty unless the run is named.
    pub checkpoint: Bytes,
}

/// A row of `windows`, without its sum.
#[derive(Clone, Copy, Default)]
struct Newest {
    epoch: u64,
    start_s: u64,
    end_s: u64,
    count: u64,
    received: u64,
}

impl Store {
    pub async fn vacancy(&self, run: RunId) -> Result<Vacancy> {
        let timeline = self.clock().timeline();
        let work = move |db: &Connection| {
            let extent = Extent::of(db, &run.topic)?;
            let mut vacancy = Vacancy { epoch: extent.epoch, count: 0, next: 0, checkpoint: Bytes::new() };
            let newest = Newest::of(db, extent.id)?;
            if newest.takes_readings(db, extent.id, &timeline)? {
                vacancy.epoch = newest.epoch;
                vacancy.count = newest.count;
            }
            if let Some(run) = find_run(db, extent.id, &run)? {
                vacancy.next = run.next;
                vacancy.checkpoint = named_runs::checkpoint(db, &run)?;
            }
            Ok(vacancy)
        };
        self.engine.read(work).await
    }

    /// Adds the `sum` of all the contributions' readings under `epoch` to the open window, or refuses them all.
    /// `checkpoints` has one entry for each named run among them.
    pub fn add_readings(
        &self,
        topic: Name,
        epoch: u64,
        contributions: Vec<Contribution>,
        checkpoints: Vec<(RunId, Bytes)>,
        sum: Bytes,
    ) -> impl Future<Output = Result<Result<(), Refusal>>> + use<> {
        let readings = AddReadings { topic, epoch, contributions, sum };
        let date_offset_ms = self.clock().shown_offset_ms();
        let change = AddNamedReadings { readings, checkpoints, date_offset_ms };
        let stored = self.check_room().map(|()| self.engine.write(change));
        async { stored?.await }
    }

    /// Closes the topic's window, if it has one whose time is up.
    pub async fn close_window(&self, topic: &Topic) -> Result<()> {
        let name = topic.name.clone();
        let timeline = self.clock().timeline();
        let is_due = move |db: &Connection| Ok(Newest::due(db, &name, &timeline)?.is_some());
        if !topic.has_lock(LockKind::Aggregate)
            || !self.engine.read(is_due).await?
            || self.awaits_generation(topic).await?
        {
            return Ok(());
        }
        self.engine.write(CloseWindow(topic.name.clone())).await
    }

    /// All the readings that the topic has had here.
    pub(crate) async fn readings_received(&self, topic: Name) -> Result<u64> {
        self.engine.read(move |db| Ok(Newest::of(db, Extent::of(db, &topic)?.id)?.received)).await
    }
}

impl Newest {
    fn of(db: &Connection, topic: i64) -> Sql<Self> {
        let mut select =
            db.prepare_cached("SELECT epoch, start_s, end_s, count, received FROM windows WHERE topic = ?1")?;
        let row = select.query_row([topic], |row| row.try_into()).optional()?.unwrap_or_default();
        let (epoch, start_s, end_s, count, received) = row;
        Ok(Self { epoch, start_s, end_s, count, received })
    }

    /// The topic's window, if it has readings and its time is up.
    fn due(db: &Connection, topic: &Name, timeline: &Timeline) -> Sql<Option<Self>> {
        let id = Extent::of(db, topic)?.id;
        let window = Self::of(db, id)?;
        Ok((window.count > 0 && !window.takes_readings(db, id, timeline)?).then_some(window))
    }

    fn takes_readings(&self, db: &Connection, topic: i64, timeline: &Timeline) -> Sql<bool> {
        if self.count == 0 {
            return Ok(false);
        }
        if timeline.is_dated() {
            return Ok(self.is_open_on(timeline.now_ms / 1000));
        }
        let mut select = db.prepare_cached("SELECT opened_ms, left_ms FROM window_times WHERE topic = ?1")?;
        let times = select.query_row([topic], |row| row.try_into()).optional()?;
        if let Some((opened_ms, left_ms)) = times {
            return Ok(timeline.age(db, opened_ms)? < Duration::from_millis(left_ms));
        }
        // A window of an earlier format has only its dates.
        let age = timeline.age(db, self.start_s.saturating_mul(1000))?;
        let length_ms = self.end_s.saturating_sub(self.start_s).saturating_mul(1000);
        Ok(age < Duration::from_millis(length_ms))
    }

    /// The rule by which journal entries from before steady time were applied, and so must be applied again.
    fn is_open_on(&self, now_s: u64) -> bool {
        now_s < self.end_s && self.start_s <= now_s + (self.end_s - self.start_s) + CLOCK_SKEW_S_MAX
    }

    /// An empty window that holds `now_s`, unless that one has been closed already.
    fn next(&self, layout: &Layout, epoch: u64, now_s: u64) -> Self {
        let follows = (now_s..=now_s + layout.window_s + CLOCK_SKEW_S_MAX).contains(&self.end_s);
        let start_s = if follows { self.end_s } else { now_s - now_s % layout.window_s };
        Self { epoch, start_s, end_s: start_s + layout.window_s, count: 0, received: self.received }
    }

    fn checksum(&self, sum: &[u8]) -> u32 {
        checksum(&[self.epoch, self.start_s, self.end_s, self.count], &[sum])
    }

    /// The window's sum; `None` if it is damaged, or was left out of a backup.
    fn sum(&self, db: &Connection, topic: i64) -> Sql<Option<Vec<u8>>> {
        let mut select = db.prepare_cached("SELECT checksum, sum FROM windows WHERE topic = ?1")?;
        let (stored, sum): (u32, Option<Vec<u8>>) = select.query_row([topic], |row| row.try_into())?;
        if sum.as_ref().is_none_or(|sum| self.checksum(sum) == stored) {
            return Ok(sum);
        }
        if Position::read(db)?.is_in_journal() {
            // The other brokers of a cluster have the sum, and this one must not close the window by itself.
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), None).into());
        }
        Ok(None)
    }
}

#[derive(Serialize, Deserialize)]
pub struct AddReadings {
    topic: Name,
    epoch: u64,
    contributions: Vec<Contribution>,
    sum: Bytes,
}

impl Change for AddReadings {
    type Output = Result<(), Refusal>;

    /// Only a journal from before steady time has this change by itself, and its time is the date.
    fn apply(&self, step: &mut Step) -> Sql<Self::Output> {
        self.apply_on(step, step.now_ms)
    }
}

impl AddReadings {
    /// A window that this opens is the one that holds `date_ms`.
    pub(crate) fn apply_on(&self, step: &mut Step, date_ms: u64) -> Sql<Result<(), Refusal>> {
        let db = step.db;
        let ledger = step.ledger.clone();
        let timeline = step.timeline()?;
        let Some(topic) = ledger.topic(&self.topic) else { return Ok(Err(Refusal::EpochEnded)) };
        let Some(layout) = topic.layout() else { return Ok(Err(Refusal::EpochEnded)) };
        if generations::is_awaited(db, topic)? {
            return Ok(Err(Refusal::EpochEnded));
        }
        let id = Extent::of(db, &self.topic)?.id;
        let lock = topic.lock()?;
        let mut window = Newest::of(db, id)?;
        let earlier = if window.takes_readings(db, id, &timeline)? { window.sum(db, id)? } else { None };
        if earlier.is_none() {
            close(step, topic, &window)?;
            window = window.next(layout, topic.epoch(), date_ms / 1000);
        }
        let added: u64 = self.contributions.iter().map(|it| it.count).sum();
        if window.epoch != self.epoch
            || self.contributions.iter().any(|it| !topic.may_publish(&it.run.publisher))
        {
            return Ok(Err(Refusal::EpochEnded));
        }
        if window.count + added > layout.readings_max {
            return Ok(Err(Refusal::WindowFull));
        }
        for (place, Contribution { run, first, .. }) in self.contributions.iter().enumerate() {
            let is_same =
                |other: &Contribution| other.run.publisher == run.publisher && other.run.token == run.token;
            if self.contributions[..place].iter().any(is_same)
                || find_run(db, id, run)?.is_some_and(|run| *first < run.next)
            {
                return Ok(Err(Refusal::OutOfTurn));
            }
        }

        let sum: Bytes = match earlier {
            Some(earlier) => {
                let mut sum = Sum::from_bytes(lock, &earlier)?;
                sum.add(&Sum::from_bytes(lock, &self.sum)?)?;
                sum.to_bytes().into()
            }
            None => {
                // The window will be the log's next entry, whatever epochs start before then.
                keys::keep(db, id, window.epoch, Extent::of(db, &self.topic)?.end_seq)?;
                if !timeline.is_dated() {
                    db.prepare_cached("INSERT OR REPLACE INTO window_times VALUES (?1, ?2, ?3)")?
                        .execute(params![id, step.now_ms, window.end_s * 1000 - date_ms])?;
                }
                self.sum.clone()
            }
        };
        let window = Newest { count: window.count + added, received: window.received + added, ..window };
        let Newest { epoch, start_s, end_s, count, received } = window;
        db.prepare_cached(
            "INSERT INTO windows VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
             SET epoch = ?2, start_s = ?3, end_s = ?4, count = ?5, received = ?6, checksum = ?7, sum = ?8",
        )?
        .execute(params![
            id,
            epoch,
            start_s,
            end_s,
            count,
            received,
            window.checksum(&sum),
            &*sum
        ])?;
        for Contribution { run, first, count } in &self.contributions {
            db.prepare_cached(
                "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, ?4, NULL, zeroblob(10), ?5)
                 ON CONFLICT DO UPDATE SET next = ?4, touched_ms = ?5",
            )?
            .execute(params![id, run.publisher.0, run.token, first + count, step.now_ms])?;
            db.prepare_cached("INSERT OR IGNORE INTO window_publishers VALUES (?1, ?2)")?
                .execute(params![id, topic.publisher_name(&run.publisher).map(|name| &**name)])?;
        }
        Ok(Ok(()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct CloseWindow(Name);

impl Change for CloseWindow {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let Some(topic) = step.ledger.topic(&self.0).cloned() else { return Ok(()) };
        if !generations::is_awaited(step.db, &topic)?
            && let Some(window) = Newest::due(step.db, &self.0, &step.timeline()?)?
        {
            close(step, &topic, &window)?;
        }
        Ok(())
    }
}

/// Makes the window the log's next entry, unless it has no readings.
fn close(step: &mut Step, topic: &Topic, window: &Newest) -> Sql<()> {
    let db = step.db;
    let &Newest { epoch, start_s, end_s, count, .. } = window;
    let Some(layout) = topic.layout() else { return Ok(()) };
    if count == 0 {
        return Ok(());
    }
    let Extent { id, end_seq: seq, .. } = Extent::of(db, &topic.name)?;
    let publishers = db.execute("DELETE FROM window_publishers WHERE topic = ?1", [id])? as u64;
    let (outcome, sum) = match window.sum(db, id)? {
        None => (Outcome::Lost, Vec::new()),
        Some(_) if publishers < layout.min_publishers => (Outcome::Withheld, Vec::new()),
        Some(sum) => (Outcome::Released { count, publishers }, sum),
    };
    db.execute("UPDATE windows SET count = 0, sum = NULL WHERE topic = ?1", [id])?;

    let window = Window { topic: topic.name.clone(), epoch, number: seq, start_s, end_s, outcome };
    let run = RunId::of_windows(topic.name.clone(), topic.zone);
    let key = NewKey { record: window.record(), capsule: sum.into() };
    let place = Place {
        topic: id,
        seq,
        late_in: 0,
        stored_ms: step.now_ms,
        arrival_age_ms: 0,
        key_lookup: KeyLookup::Newest,
        staged: None,
    };
    let stored = insert(db, &place, &run, find_run(db, id, &run)?, &Append::of_window(&window, epoch, key))?;
    step.events.push(Event::Readable(topic.name.clone()));
    Ok(stored.map(drop).map_err(|refusal| error!(Failed, "the log did not take a window ({refusal:?})"))?)
}

impl RunId {
    /// Windows are stored as the messages of one run, whose publisher is the zone that summed them.
    pub fn of_windows(topic: Name, zone: ZoneId) -> Self {
        Self { topic, publisher: zone.key_id(), token: Default::default() }
    }
}

impl Append {
    /// The batch that stands for a window in the log. `epoch` is the one here that the window's sum is under.
    pub fn of_window(window: &Window, epoch: u64, key: NewKey) -> Self {
        let header = window.header();
        Self {
            epoch,
            sealed_in: epoch,
            acknowledged: 0,
            contents: header.contents,
            tag: header.key,
            attributes: None,
            key: Some(key),
            body: window.batch(),
        }
    }
}

#[cfg(test)]
mod tests {
    use veilbus_envelope::aggregate::{Definition, Field};

    use super::*;

    #[test]
    fn windows_are_aligned_and_outlast_a_clock_that_is_wrong() {
        let fields = vec![Field { name: "x".parse().unwrap(), low: 0, high: 1, edges: vec![] }];
        let definition = Definition {
            fields,
            variance: false,
            products: vec![],
            window_s: 10,
            min_publishers: 1,
            readings_max: 1,
        };
        let layout = definition.try_into().unwrap();
        let open = Newest { count: 1, ..Newest::default().next(&layout, 1, 5007) };
        assert_eq!((open.start_s, open.end_s), (5000, 5010));
        assert_eq!([4389, 4390, 5009, 5010].map(|now_s| open.is_open_on(now_s)), [false, true, true, false]);
        assert_eq!(
            [4399, 5008, 5010, 5033].map(|now_s| open.next(&layout, 1, now_s).start_s),
            [4390, 5010, 5010, 5030]
        );
        assert!((4000..6000).all(|now_s| open.next(&layout, 1, now_s).is_open_on(now_s)));
    }
}
