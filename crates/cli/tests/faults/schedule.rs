//! What a seed stands for. It fixes the actions, the faults and their order, and not the timing of threads
//! or the keys that are drawn.

use crate::{
    machine::Trouble,
    proxy::Way,
    site::{Lock, PUBLISHERS},
};

const ROUNDS: usize = 12;
const FLIPS: usize = 3;
/// More than fits a batch, so that it travels in chunks.
const LARGE_BYTES: usize = 600_000;
const DAY_S: i64 = 24 * 3600;

#[derive(Debug, PartialEq)]
pub struct Schedule {
    pub lock: Lock,
    pub rounds: Vec<Round>,
    pub flips: Vec<Flip>,
}

/// Its messages, its order and its fault all happen at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    /// For each publisher: how many messages, and of how many bytes.
    pub messages: [(usize, usize); PUBLISHERS.len()],
    pub order: Option<Order>,
    pub fault: Option<Fault>,
    /// How long a stall or a full disk lasts, and how long a kill or a jump waits.
    pub pause_ms: u64,
    /// Whether a run that begins here has an `--id`, and so is taken up again if its process dies.
    pub names_runs: bool,
    /// Whether the publishers' input ends afterwards.
    pub ends_runs: bool,
}

/// A command of the authority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Rotate,
    Revoke(&'static str),
    Grant { member: &'static str, with_history: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill { home: &'static str },
    Disk { home: &'static str, trouble: Trouble, spared: u64 },
    Stall { way: Way, after_bytes: usize, is_cut: bool },
    Clock { home: &'static str, offset_s: i64 },
}

/// One bit of a stored file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flip {
    pub home: &'static str,
    pub region: Region,
    /// Chooses among the region's bits.
    pub pick: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Region {
    Identity,
    /// Anywhere in the database, most of which is keys and records.
    Database,
    /// The database's rows, indices and page headers.
    Structure,
    /// The write-ahead log that a killed broker leaves, short of its last two commits.
    Log,
}

impl Schedule {
    pub fn of(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let mut revoked = Vec::new();
        Self {
            lock: dice.pick(&[Lock::Delegated, Lock::Delegated, Lock::Compact]),
            rounds: (0..ROUNDS).map(|_| dice.round(&mut revoked)).collect(),
            flips: (0..FLIPS).map(|_| dice.flip()).collect(),
        }
    }
}

/// SplitMix64, so that no upgrade of a library changes what a seed means.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    fn round(&mut self, revoked: &mut Vec<&'static str>) -> Round {
        Round {
            messages: PUBLISHERS.map(|_| match self.one_in(24) {
                true => (1, LARGE_BYTES),
                false => self.pick(&[(1, 20), (3, 20), (40, 100), (5, 9000)]),
            }),
            order: self.order(revoked),
            fault: Some(self.fault()),
            pause_ms: self.pick(&[0, 2, 10, 30, 100]),
            names_runs: self.one_in(2),
            ends_runs: self.one_in(3),
        }
    }

    /// Alice and bob keep their grants, so that there is always traffic for a fault to meet.
    fn order(&mut self, revoked: &mut Vec<&'static str>) -> Option<Order> {
        let member = self.pick(&["ann", "carol", "dave"]);
        match self.below(6) {
            0 | 1 => None,
            2 => Some(Order::Rotate),
            _ if revoked.contains(&member) => {
                revoked.retain(|other| *other != member);
                Some(Order::Grant { member, with_history: self.one_in(2) })
            }
            _ => {
                revoked.push(member);
                Some(Order::Revoke(member))
            }
        }
    }

    fn fault(&mut self) -> Fault {
        match self.below(12) {
            // The authority runs too briefly to be hit from outside, and is killed at one of its writes.
            0 | 1 => Fault::Kill { home: self.pick(&["srv", "srv", "alice", "bob"]) },
            2..8 => {
                let (home, writes) =
                    self.pick(&[("srv", 12), ("srv", 400), ("hq", 40), ("alice", 50), ("bob", 20)]);
                let trouble = self.pick(&[Trouble::Kill, Trouble::PowerCut, Trouble::Full]);
                Fault::Disk { home, trouble, spared: self.below(writes) }
            }
            8..11 => {
                let bytes = self.pick(&[1, 300, 20_000, 100_000]);
                let way = self.pick(&[Way::ToBroker, Way::FromBroker]);
                Fault::Stall { way, after_bytes: self.below(bytes) as usize, is_cut: !self.one_in(3) }
            }
            _ => Fault::Clock {
                home: self.pick(&["srv", "hq", "alice", "bob"]),
                offset_s: self.pick(&[-1, 1]) * self.pick(&[7200, 40 * DAY_S, 50 * 365 * DAY_S]),
            },
        }
    }

    fn flip(&mut self) -> Flip {
        let region = self.pick(&[Region::Identity, Region::Database, Region::Log]);
        let region = if self.one_in(2) { Region::Structure } else { region };
        let home = self.pick(&["srv", "srv", "srv", "hq", "alice", "bob"]);
        Flip { home: if region == Region::Log { "srv" } else { home }, region, pick: self.below(u64::MAX) }
    }
}
