//! Giving room back to the disk, and keeping the database small. Each step is short, since records wait behind it.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use rusqlite::{Connection, OptionalExtension};
use veilbus_envelope::{Context, Name, Result};
use veilbus_home::db::Sql;

use super::{Embedded, pack::Pack};
use crate::{Store, engine::blocking, files::DiskUse};

/// A topic's small bodies move to a segment once they add up to this.
const PACK_BYTES: usize = 256 << 10;
const SEGMENTS_PER_STEP: usize = 32;
/// The longest pause after a segment has been shrunk.
const PAUSE_MAX: Duration = Duration::from_millis(20);
/// The database gives its free pages back once it has this many, and so many in one step.
const FREE_PAGES_MAX: u64 = 512;
const PAGES_PER_STEP: u64 = 64;
/// After this long, one kind of work lets the others have their turn.
const TURN_MAX: Duration = Duration::from_millis(200);

impl Store {
    /// Fails with [`Reason::DiskFull`](veilbus_envelope::Reason) while the embedded store refuses messages.
    pub fn check_room(&self) -> Result<()> {
        self.engine.embedded().map_or(Ok(()), |embedded| embedded.files.disk.check_room())
    }

    /// The room on the embedded store's disk; `None` for any other store.
    pub fn disk(&self) -> Result<Option<DiskUse>> {
        self.engine.embedded().map(|embedded| embedded.files.disk.usage()).transpose()
    }

    /// Sets how much of the embedded store's segments is kept in memory.
    pub fn set_cache_bytes(&self, bytes: usize) {
        if let Some(embedded) = self.engine.embedded() {
            embedded.files.segments.set_cache_bytes(bytes);
        }
    }

    /// Gives back the room of what has been removed, and returns whether more is left to do at once. Otherwise call it
    /// again within a second.
    pub async fn reclaim(&self) -> Result<bool> {
        let purged = repeat(|| self.purge()).await;
        let Some(embedded) = self.engine.embedded() else { return purged };
        // Each step may be the one that makes room for the others, so none waits for another to succeed.
        let erased = self.erase_dropped_keys().await;
        let shrunk = repeat(|| self.shrink_segments(embedded)).await;
        let packed = self.pack_topics(embedded).await;
        // Free pages are soon used again while bodies pass through the database.
        let is_packing = packed.as_ref().is_ok_and(|packed| packed.has_moved_any);
        let vacuumed =
            self.vacuum(embedded, if is_packing { 16 * FREE_PAGES_MAX } else { FREE_PAGES_MAX }).await;
        let files = embedded.files.clone();
        blocking(move || files.disk.restore_ballast()).await.and(erased)?;
        Ok(purged? | shrunk? | packed?.has_more | vacuumed?)
    }

    /// Shrinks a few segments, and returns whether more may be left.
    async fn shrink_segments(&self, embedded: &Embedded) -> Result<bool> {
        let segments = embedded.files.segments.clone();
        let all = segments.clone();
        let search = || blocking(move || all.suspect_all().context("cannot list the segments"));
        embedded.searched.get_or_try_init(search).await?;
        let listed = self.engine.read(list_stale).await?;
        if listed.is_empty() && !segments.has_stale() {
            return Ok(false);
        }
        // A backup may need what is about to go.
        let Some(lock) = segments.lock_for_shrinking().context("cannot lock the segments")? else {
            return Ok(false);
        };
        let mut stale = [listed, segments.take_stale(SEGMENTS_PER_STEP)].concat();
        stale.sort_unstable();
        stale.dedup();
        let settled: Vec<_> = stale.iter().map(|segment| segments.settled(*segment)).collect();
        // A crash after this commit leaves the segments to the search of the next start.
        let claimed = stale.clone();
        let live = embedded.rearrange(move |db| claimed.iter().map(|segment| claim(db, *segment)).collect());
        let live: Vec<_> = live.await.inspect_err(|_| segments.suspect(&stale))?;
        blocking(move || {
            let _lock = lock;
            let mut outcome = segments.punch_refused();
            for ((segment, settled), live) in stale.iter().zip(settled).zip(live) {
                let started = Instant::now();
                let shrunk = segments.shrink(*segment, settled, live);
                // Syncs wait while the disk discards a segment's blocks, so they get an equal turn.
                thread::sleep(started.elapsed().min(PAUSE_MAX));
                outcome = outcome.and(shrunk.inspect_err(|_| segments.suspect(&[*segment])));
            }
            outcome.context("cannot give back the room of a segment")?;
            Ok(stale.len() >= SEGMENTS_PER_STEP)
        })
        .await
    }

    async fn pack_topics(&self, embedded: &Embedded) -> Result<Packing> {
        let mut packing = Packing::default();
        for topic in self.engine.read(topics_to_pack).await? {
            if self.check_room().is_ok() {
                packing.has_moved_any = true;
                packing.has_more |= repeat(|| self.pack(embedded, topic.clone())).await?;
            }
        }
        Ok(packing)
    }

    /// Moves some of a topic's bodies to a segment, and returns whether more are left.
    async fn pack(&self, embedded: &Embedded, topic: Name) -> Result<bool> {
        let limit_bytes = self.ledger().topic(&topic).and_then(|topic| topic.settings.retain_bytes);
        let pack = self.engine.read(move |db| Pack::of_batches(db, &topic, 2 * PACK_BYTES)).await?;
        let has_more = pack.next.is_some();
        let files = embedded.files.clone();
        let packed = blocking(move || pack.write(&files, limit_bytes)).await?;
        embedded.rearrange(move |db| packed.record(db)).await?;
        Ok(has_more)
    }

    /// Shortens the database's file if it has so many free pages, and returns whether it can be shorter still.
    async fn vacuum(&self, embedded: &Embedded, free_pages_max: u64) -> Result<bool> {
        if self.engine.read(free_pages).await? < free_pages_max {
            return Ok(false);
        }
        let has_more = repeat(|| embedded.rearrange(free_some_pages)).await?;
        embedded.on_writer(|writer| writer.checkpoint()).await?;
        Ok(has_more)
    }
}

#[derive(Default)]
struct Packing {
    has_moved_any: bool,
    has_more: bool,
}

/// Does `step` while it says that more is left, for one turn. Returns whether more is left then.
async fn repeat<F: Future<Output = Result<bool>>>(step: impl Fn() -> F) -> Result<bool> {
    let started = Instant::now();
    while step().await? {
        if started.elapsed() > TURN_MAX {
            return Ok(true);
        }
    }
    Ok(false)
}

fn list_stale(db: &Connection) -> Sql<Vec<u64>> {
    let mut select = db.prepare_cached("SELECT segment FROM stale_segments LIMIT ?1")?;
    let rows = select.query_map([SEGMENTS_PER_STEP], |row| row.get::<_, i64>(0))?;
    Ok(rows.map(|segment| segment.map(i64::cast_unsigned)).collect::<Result<_, _>>()?)
}

/// Takes a segment off the list, and returns the span of its bodies that have rows.
fn claim(db: &Connection, segment: u64) -> Sql<Option<Range<u64>>> {
    let segment = segment.cast_signed();
    db.prepare_cached("DELETE FROM stale_segments WHERE segment = ?1")?.execute([segment])?;
    for table in ["batches", "chunks"] {
        let mut select = db.prepare_cached(&format!(
            "SELECT (SELECT min(position) FROM {table} WHERE segment = ?1), position + length
             FROM {table} WHERE segment = ?1 ORDER BY position DESC LIMIT 1"
        ))?;
        match select.query_row([segment], |row| Ok(row.try_into())).optional()? {
            Some(Ok((start, end))) => return Ok(Some(start..end)),
            // A damaged row says nothing, so all of the segment stays.
            Some(Err(_)) => return Ok(Some(0..u32::MAX.into())),
            None => {}
        }
    }
    Ok(None)
}

fn topics_to_pack(db: &Connection) -> Sql<Vec<Name>> {
    let mut select = db.prepare_cached("SELECT name FROM topics WHERE unpacked_bytes >= ?1")?;
    let names = select.query_map([PACK_BYTES], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
    // A deleted topic's log has no valid name.
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

fn free_pages(db: &Connection) -> Sql<u64> {
    Ok(db.query_row("PRAGMA freelist_count", [], |row| row.get(0))?)
}

/// Returns whether that has helped, and more pages are free.
fn free_some_pages(db: &Connection) -> Sql<bool> {
    let before = free_pages(db)?;
    let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({PAGES_PER_STEP})"))?;
    let mut pages = vacuum.query([])?;
    while pages.next()?.is_some() {}
    Ok((1..before).contains(&free_pages(db)?))
}
