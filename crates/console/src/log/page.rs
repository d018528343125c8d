//! A page: so many messages that the reader may read and the filters let pass, however far apart they lie.
//!
//! Only the reader can tell which those are, and a log can only be read forwards. So a page that ends at a number is
//! found by reading ever longer stretches before it.

use std::{collections::VecDeque, ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use veilbus_client::{Client, Found, SubscribeOptions};
use veilbus_envelope::{Name, Result, error};

use super::{
    cursor::{Cursor, FilterWords, Filters, Source, Step},
    holes::Holes,
    lines::{Halt, Line, Lines},
    room::{Newest, Room},
};
use crate::http::Response;

const MESSAGES_MAX: usize = 100;
const WINDOWS_MAX: usize = 48;
const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub struct Wanted {
    topic: Name,
    place: Place,
    #[serde(default)]
    filters: FilterWords,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", content = "seq", rename_all = "snake_case")]
enum Place {
    Newest,
    Before(u64),
    After(u64),
    /// The page has this number in its middle.
    At(u64),
}

/// What there is at the number that a jump asked for.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Readable,
    Rejected,
    OlderThanGrant,
    OutsideGrant,
    Expired,
    Lost,
    Absent,
}

pub fn open(client: &Client, Wanted { topic, place, filters }: Wanted) -> Result<Response> {
    let filters = Filters::parse(filters)?;
    Ok(Lines::answer(client, |client, lines| send(client, topic, place, filters, lines)))
}

async fn send(client: Client, topic: Name, place: Place, filters: Filters, lines: Lines) -> Result<(), Halt> {
    let status = client.topic_to_read(&topic).await?;
    let first_epoch = status.first_epoch;
    let is_aggregate = status.is_aggregate;
    let length = if is_aggregate { WINDOWS_MAX } else { MESSAGES_MAX };
    let end_seq = status.seqs.end.max(1);
    let trouble = status.trouble.as_deref();
    lines.send(Line::Begun { first_epoch, is_aggregate, length, end_seq, trouble }).await;

    // Windows have nothing to filter on.
    let filters = if is_aggregate { Filters::default() } else { filters };
    let source = Source { client, topic, first_epoch, filters };
    let anchor = place.anchor().clamp(1, end_seq);
    let holes = Holes::new(status.seqs.start, &status.lost);
    let total = holes.messages_in(match place {
        Place::Newest | Place::Before(_) => 1..anchor,
        Place::After(_) => anchor..end_seq,
        Place::At(_) => 1..end_seq,
    });
    let mut scan =
        Scan { source: &source, lines: &lines, holes, looked: 0, total, report_due: Instant::now() };
    lines.send(Line::Covered { seqs: anchor..anchor }).await;
    match place {
        Place::Newest | Place::Before(_) => scan.backwards(anchor, Room::new(length)).await,
        Place::After(_) => scan.forwards(anchor..end_seq, &mut Room::new(length)).await,
        Place::At(seq) => {
            lines.send(Line::Target { outcome: Target::find(&source, seq).await? }).await;
            let mut later_half = Room::new(length / 2);
            scan.forwards(anchor..end_seq, &mut later_half).await?;
            scan.backwards(anchor, Room::new(length / 2 + later_half.messages)).await
        }
    }
}

impl Place {
    /// The page grows from the boundary before this number.
    fn anchor(self) -> u64 {
        match self {
            Self::Newest => u64::MAX,
            Self::Before(seq) | Self::At(seq) => seq,
            Self::After(seq) => seq.saturating_add(1),
        }
    }
}

impl Target {
    async fn find(source: &Source, seq: u64) -> Result<Self> {
        if seq == 0 {
            return Err(error!(Invalid, "messages are numbered from 1"));
        }
        Ok(match source.client.look_up(&source.topic, seq, drop).await? {
            Found::Message(_) | Found::Window(_) => Self::Readable,
            Found::Rejected(_) => Self::Rejected,
            Found::OlderThanGrant => Self::OlderThanGrant,
            Found::OutsideGrant => Self::OutsideGrant,
            Found::Expired => Self::Expired,
            Found::Lost => Self::Lost,
            _ => Self::Absent,
        })
    }
}

/// The search for one page's entries. It sends them as soon as their place on the page is certain.
struct Scan<'a> {
    source: &'a Source,
    lines: &'a Lines,
    holes: Holes,
    /// How many messages have been passed, of the `total` that may have to be.
    looked: u64,
    total: u64,
    report_due: Instant,
}

/// What came of reading a stretch.
enum Read {
    Whole(Newest),
    /// These parts, oldest first, take the stretch's place.
    Split([Range<u64>; 3]),
}

impl<'a> Scan<'a> {
    async fn forwards(&mut self, seqs: Range<u64>, room: &mut Room) -> Result<(), Halt> {
        if seqs.is_empty() {
            return Ok(());
        }
        let mut cursor = self.open(&seqs).await?;
        while !room.is_used_up()
            && let Some(mut step) = self.step(&mut cursor).await?
        {
            let end = room.keep_oldest(&mut step.entries).unwrap_or(step.seqs.end);
            self.lines.send_entries(step.entries, step.seqs.start..end).await;
        }
        Ok(())
    }

    async fn backwards(&mut self, end: u64, mut room: Room) -> Result<(), Halt> {
        let mut stretches: VecDeque<_> = self.holes.stretches_before(end, room.messages as u64).collect();
        while !room.is_used_up()
            && let Some(stretch) = stretches.pop_front()
        {
            match self.read_stretch(stretch, room).await? {
                Read::Whole(newest) => {
                    room = newest.room;
                    self.lines.send_entries(newest.entries, newest.seqs).await;
                }
                Read::Split(parts) => {
                    for part in parts.into_iter().filter(|part| !part.is_empty()) {
                        stretches.push_front(part);
                    }
                }
            }
        }
        Ok(())
    }

    /// A long stretch may fill the page many times over, and only its last entries count. So once the page is full,
    /// the stretch is split, and its newer part is tried first.
    async fn read_stretch(&mut self, stretch: Range<u64>, room: Room) -> Result<Read, Halt> {
        let mut cursor = self.open(&stretch).await?;
        let mut newest = Newest::new(stretch.clone(), room);
        while let Some(step) = self.step(&mut cursor).await? {
            for entry in step.entries {
                newest.push(entry);
            }
            let page = newest.seqs.start..step.seqs.end;
            if newest.room.is_used_up()
                && let Some(middle) = self.holes.shortcut(page.clone(), stretch.end)
            {
                self.looked = self.looked.saturating_sub(self.holes.messages_in(page.clone()));
                return Ok(Read::Split([stretch.start..page.start, page.start..middle, middle..stretch.end]));
            }
        }
        Ok(Read::Whole(newest))
    }

    async fn open(&self, seqs: &Range<u64>) -> Result<Cursor<'a>> {
        let options = SubscribeOptions::new().follow(false).stop_before(seqs.end);
        let cursor = self.source.open(seqs.start, options).await?;
        // After a change of broker, a relay that is behind could pass a part of the range off as all of it.
        if cursor.subscription.stops_before() != Some(seqs.end) {
            return Err(error!(Unavailable, "this broker's log ends before message {}", seqs.end - 1));
        }
        Ok(cursor)
    }

    /// Returns `None` at the cursor's end.
    async fn step(&mut self, cursor: &mut Cursor<'_>) -> Result<Option<Step>, Halt> {
        if cursor.is_at_end() {
            return Ok(None);
        }
        let step = cursor.step().await?;
        self.looked += self.holes.messages_in(step.seqs.clone());
        if Instant::now() >= self.report_due {
            self.report_due = Instant::now() + PROGRESS_PERIOD;
            self.lines.send(Line::Progress { looked: self.looked, total: self.total }).await;
        }
        Ok(Some(step))
    }
}
