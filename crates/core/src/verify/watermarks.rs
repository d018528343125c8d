//! How far a reader has followed each run, which is what exposes a replay or a gap.
//!
//! A reader keeps the watermarks of the runs with the newest messages, by their publishers' signed times. For the
//! runs that it forgets, it keeps each publisher's *horizon*: the time of their newest message. A replay of one of
//! them cannot be dated after that.

use std::collections::HashMap;

use veilbus_envelope::{Digest, Token, link::Provenance, signature::KeyId};

use crate::cursor::{Newest, WATERMARKS_KEPT, WatermarkRow};

/// One fact that a reader remembers of what it has read.
#[derive(Clone, Copy)]
pub enum Watermark {
    /// The reader has followed a run, or a substream of one, this far.
    Series { id: Token, progress: Progress, newest: Option<Newest> },
    /// On a linked topic, the message `seq` was of this epoch of the publishers' zone.
    OriginEpoch { id: OriginId, epoch: u64, seq: u64 },
    /// The reader began at the log's first message under the grant with this serial number.
    ReadFromStart { serial: u64 },
}

/// How far a reader has followed a run or a substream. The default says that it has seen none of it.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The number within the series that its next message must have.
    pub next_number: u64,
    /// The sequence number in the log of the message before that one.
    pub last_seq: u64,
}

/// Names the [`Watermark::OriginEpoch`] of a linked topic.
#[derive(Clone, Copy)]
pub struct OriginId(Token);

/// A reader's watermarks and horizons.
pub struct Watermarks {
    rows: HashMap<Token, WatermarkRow>,
    horizons: HashMap<KeyId, u64>,
    /// Past this many watermarks, the oldest are forgotten.
    len_max: usize,
    /// Whether watermarks were forgotten since a cursor was last saved.
    pub has_forgotten: bool,
}

impl Watermark {
    /// The id and the row under which the watermark is kept, in memory and in a cursor.
    fn into_row(self) -> (Token, WatermarkRow) {
        match self {
            Self::Series { id, progress, newest } => {
                (id, WatermarkRow { level: progress.next_number, seq: progress.last_seq, newest })
            }
            Self::OriginEpoch { id, epoch, seq } => (id.0, WatermarkRow { level: epoch, seq, newest: None }),
            Self::ReadFromStart { serial } => (grant_id(serial), WatermarkRow::default()),
        }
    }
}

impl OriginId {
    /// The id for the copy that a linked topic has now. A copy that is made again begins with the oldest epoch again.
    pub fn of(provenance: &Provenance) -> Self {
        let newest = provenance.copy_generations().last();
        Self::new(provenance.topic.first_epoch, newest.map_or(&[], |generation| &generation.restore))
    }

    /// The ids for the copies that restores have lost.
    fn of_lost_copies(provenance: &Provenance) -> impl Iterator<Item = Self> {
        provenance.copy_generations().scan(&[][..], |began_with, generation| {
            Some(Self::new(provenance.topic.first_epoch, std::mem::replace(began_with, &generation.restore)))
        })
    }

    fn new(first_epoch: u64, restore: &[u8]) -> Self {
        let copy = [&first_epoch.to_le_bytes(), restore].concat();
        Self(Digest::of("veilbus 1 epoch of the origin", &[&copy]).prefix())
    }
}

impl Watermarks {
    pub fn new(rows: Vec<(Token, WatermarkRow)>, horizons: Vec<(KeyId, u64)>) -> Self {
        Self {
            rows: rows.into_iter().collect(),
            horizons: horizons.into_iter().collect(),
            len_max: 2 * WATERMARKS_KEPT,
            has_forgotten: false,
        }
    }

    /// `None` if the series is new to the reader, or has been forgotten.
    pub fn progress(&self, series: &Token) -> Option<Progress> {
        self.rows.get(series).map(|row| Progress { next_number: row.level, last_seq: row.seq })
    }

    /// The newest epoch of the publishers' zone that the reader has read from, or 0.
    pub fn origin_epoch(&self, id: OriginId) -> u64 {
        self.rows.get(&id.0).map_or(0, |row| row.level)
    }

    /// Whether the reader had left this epoch of the publishers' zone behind, in a copy that a restore has lost.
    pub fn had_passed(&self, provenance: &Provenance, epoch: u64) -> bool {
        OriginId::of_lost_copies(provenance).any(|id| epoch < self.origin_epoch(id))
    }

    pub fn has_read_from_start(&self, serial: u64) -> bool {
        self.rows.contains_key(&grant_id(serial))
    }

    /// `None` if no run of this publisher has been forgotten.
    pub fn horizon_us(&self, publisher: &KeyId) -> Option<u64> {
        self.horizons.get(publisher).copied()
    }

    pub fn insert(&mut self, watermark: Watermark) {
        advance(&mut self.rows, watermark);
        if self.rows.len() > self.len_max {
            self.forget_oldest();
        }
    }

    pub fn forget(&mut self, series: &Token) {
        self.rows.remove(series);
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.horizons.clear();
    }

    fn forget_oldest(&mut self) {
        let mut times_us: Vec<u64> = self.rows.values().filter_map(|row| Some(row.newest?.time_us)).collect();
        if let Some(last) = times_us.len().checked_sub(WATERMARKS_KEPT + 1) {
            let cut_us = *times_us.select_nth_unstable(last).1;
            self.rows.retain(|_, row| match row.newest {
                Some(newest) if newest.time_us <= cut_us => {
                    let horizon_us = self.horizons.entry(newest.publisher).or_default();
                    *horizon_us = newest.time_us.max(*horizon_us);
                    false
                }
                _ => true,
            });
            self.has_forgotten = true;
        }
        self.len_max = self.rows.len() + WATERMARKS_KEPT;
    }
}

/// The rows that these watermarks leave, when they are taken in order.
pub fn latest_rows(watermarks: impl Iterator<Item = Watermark>) -> Vec<(Token, WatermarkRow)> {
    let mut rows = HashMap::new();
    for watermark in watermarks {
        advance(&mut rows, watermark);
    }
    rows.into_iter().collect()
}

fn advance(rows: &mut HashMap<Token, WatermarkRow>, watermark: Watermark) {
    let (id, row) = watermark.into_row();
    rows.entry(id).or_insert(row).advance(row);
}

fn grant_id(serial: u64) -> Token {
    Digest::of("veilbus 1 grant read from the start", &[&serial.to_le_bytes()]).prefix()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALICE: KeyId = Digest([1; 32]);
    const BOB: KeyId = Digest([2; 32]);

    fn id(number: u64) -> Token {
        u128::from(number).to_le_bytes()
    }

    fn run(number: u64, publisher: KeyId, time_us: u64) -> Watermark {
        Watermark::Series {
            id: id(number),
            progress: Progress { next_number: 1, last_seq: 1 },
            newest: Some(Newest { publisher, time_us }),
        }
    }

    #[test]
    fn every_run_has_a_watermark_or_lies_behind_its_publishers_horizon() {
        let mut watermarks = Watermarks::new(Vec::new(), Vec::new());
        watermarks.insert(Watermark::ReadFromStart { serial: 7 });
        let numbers = 1..=5 * WATERMARKS_KEPT as u64;
        for number in numbers.clone() {
            watermarks.insert(run(number, ALICE, number));
            assert!(watermarks.rows.len() <= 2 * WATERMARKS_KEPT + 1);
        }
        let horizon_us = watermarks.horizon_us(&ALICE).unwrap();
        assert!(horizon_us <= numbers.end() - WATERMARKS_KEPT as u64);
        for number in numbers {
            assert_eq!(watermarks.progress(&id(number)).is_some(), number > horizon_us);
        }
        assert!(watermarks.has_read_from_start(7));
    }

    #[test]
    fn a_flood_of_runs_from_the_future_leaves_anothers_horizon_at_its_own_last_message() {
        let mut watermarks = Watermarks::new(Vec::new(), Vec::new());
        watermarks.insert(run(0, BOB, 50));
        watermarks.insert(run(0, BOB, 40));
        for number in 1..=3 * WATERMARKS_KEPT as u64 {
            watermarks.insert(run(number, ALICE, u64::MAX / 2 + number));
        }
        assert_eq!(watermarks.horizon_us(&BOB), Some(50));
    }

    #[test]
    fn each_kind_of_watermark_comes_back_from_its_row() {
        let origin = OriginId::new(1, &[]);
        let saved = [
            Watermark::OriginEpoch { id: origin, epoch: 2, seq: 4 },
            Watermark::OriginEpoch { id: origin, epoch: 3, seq: 9 },
            Watermark::ReadFromStart { serial: 5 },
            run(1, ALICE, 10),
        ];
        let watermarks = Watermarks::new(latest_rows(saved.into_iter()), Vec::new());
        assert_eq!(watermarks.origin_epoch(origin), 3);
        assert_eq!(watermarks.origin_epoch(OriginId::new(4, &[])), 0);
        assert!(watermarks.has_read_from_start(5));
        assert!(!watermarks.has_read_from_start(6));
        assert_eq!(watermarks.progress(&id(1)).unwrap().next_number, 1);
    }
}
