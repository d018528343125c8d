//! Deciding what is sent next. One console of a home does this at a time, and another takes over when it ends.

use std::{collections::HashMap, convert::Infallible, fs::File, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use veilbus_client::Client;
use veilbus_envelope::Result;

use super::{
    Shared,
    entry::{Entry, Id, State, Track},
    intake::interrupted,
    lane::{Lane, Turn},
    now_s,
    store::Store,
};

/// How soon the courier notices what another console has done.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A small send is tried afresh after this long without progress. A large one would start from its first byte, and
/// has the console's longer limit.
const MAIN_STALL_TIME_MAX: Duration = Duration::from_secs(10);
/// Sends that have ended well stay listed for this long, unless there are too many.
const ENDED_TIME_MAX_S: u64 = 3600;
const ENDED_MAX: usize = 20;

type LaneId = (String, Track);

struct Courier {
    shared: Arc<Shared>,
    /// Each track has a connection of its own, so that a text does not queue behind a file's bytes.
    main_client: Client,
    bulk_client: Client,
    lanes: HashMap<LaneId, watch::Sender<Option<Turn>>>,
    tasks: JoinSet<()>,
    /// Whether what an earlier console left behind has been dealt with.
    has_swept: bool,
    lock: Arc<File>,
}

pub async fn run(shared: Arc<Shared>) -> Infallible {
    let lock = loop {
        match shared.store.courier_lock() {
            Ok(file) if file.try_lock().is_ok() => break file,
            _ => sleep(LOOK_PERIOD).await,
        }
    };
    let mut courier = Courier {
        main_client: shared.client.clone().disconnected().with_timeout(MAIN_STALL_TIME_MAX),
        bulk_client: shared.client.clone().disconnected(),
        shared,
        lanes: HashMap::new(),
        tasks: JoinSet::new(),
        has_swept: false,
        lock: Arc::new(lock),
    };
    loop {
        // The page's own calls meet a store that cannot be used, and show why.
        drop(courier.look());
        let _ = timeout(LOOK_PERIOD, courier.shared.store.changed.notified()).await;
    }
}

impl Courier {
    fn look(&mut self) -> Result<()> {
        let entries = self.shared.store.entries()?;
        self.assign(turns(&entries));
        let expired = expired(&entries, now_s());
        if !expired.is_empty() {
            self.shared.store.clear(&expired)?;
        }
        if !self.has_swept || entries.iter().any(|entry| entry.state == State::Arriving) {
            self.has_swept |= sweep(&self.shared.store)?;
        }
        Ok(())
    }

    fn assign(&mut self, turns: HashMap<LaneId, Turn>) {
        // A lane ends only by a panic, and is then started again.
        while self.tasks.try_join_next().is_some() {}
        self.lanes.retain(|_, lane| !lane.is_closed());
        for id in turns.keys() {
            if !self.lanes.contains_key(id) {
                self.start_lane(id.clone());
            }
        }
        for (id, lane) in &self.lanes {
            let turn = turns.get(id).copied();
            lane.send_if_modified(|current| std::mem::replace(current, turn) != turn);
        }
    }

    fn start_lane(&mut self, id: LaneId) {
        let client = match id.1 {
            Track::Main => &self.main_client,
            Track::Bulk => &self.bulk_client,
        };
        let (sender, turns) = watch::channel(None);
        self.tasks.spawn(Lane::new(self.shared.clone(), client.clone(), self.lock.clone()).run(turns));
        self.lanes.insert(id, sender);
    }
}

/// The send that each lane is to work on. Within a topic, only the main track may overtake, and only the bulk track.
fn turns(entries: &[Entry]) -> HashMap<LaneId, Turn> {
    let mut firsts = HashMap::new();
    for entry in entries.iter().filter(|entry| entry.is_under_way()) {
        let is_behind_main = firsts.contains_key(&(entry.topic.clone(), Track::Main));
        let turn = (entry.state == State::Waiting && !is_behind_main).then(|| Turn::of(entry));
        firsts.entry((entry.topic.clone(), entry.track)).or_insert(turn);
    }
    firsts.into_iter().filter_map(|(lane, turn)| Some((lane, turn?))).collect()
}

fn expired(entries: &[Entry], now_s: u64) -> Vec<Id> {
    let mut ended: Vec<_> =
        entries.iter().filter_map(|entry| Some((entry.ended_well_s()?, entry.id))).collect();
    ended.sort_by_key(|(at_s, _)| *at_s);
    let too_old = ended.partition_point(|(at_s, _)| at_s + ENDED_TIME_MAX_S < now_s);
    let too_many = ended.len().saturating_sub(ENDED_MAX);
    ended[..too_old.max(too_many)].iter().map(|(_, id)| *id).collect()
}

/// Reports the hand-overs of a console that has died, and removes its files. While any console is receiving a payload,
/// this does nothing and returns false.
fn sweep(store: &Store) -> Result<bool> {
    let lock = store.hand_over_lock()?;
    if lock.try_lock().is_err() {
        return Ok(false);
    }
    let entries = store.entries()?;
    for entry in entries.iter().filter(|entry| entry.state == State::Arriving) {
        store.update(entry.id, |entry| entry.break_off(&interrupted()))?;
    }
    store.spool.keep_only(entries.iter().filter_map(Entry::kept_payload))?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outbox::entry::tests::{arriving, waiting};

    fn bulk(entry: Entry) -> Entry {
        Entry { track: Track::Bulk, ..entry }
    }

    fn started(entries: &[Entry]) -> Vec<u8> {
        let mut numbers: Vec<_> = turns(entries).values().map(|turn| turn.id.0[0]).collect();
        numbers.sort_unstable();
        numbers
    }

    #[test]
    fn only_a_large_file_is_overtaken_within_a_topic() {
        assert_eq!(started(&[bulk(waiting(1)), bulk(waiting(2)), waiting(3), waiting(4)]), [1, 3]);
        assert_eq!(started(&[waiting(1), bulk(waiting(2))]), [1]);
        assert_eq!(started(&[bulk(arriving(1)), bulk(waiting(2)), waiting(3)]), [3]);
        assert_eq!(started(&[arriving(1), waiting(2), Entry { topic: "other".into(), ..waiting(3) }]), [3]);
        assert_eq!(started(&[Entry { state: State::Failed, ..waiting(1) }, waiting(2)]), [2]);
    }

    #[test]
    fn only_sends_that_ended_well_leave_the_list_by_themselves() {
        let stored =
            |number| Entry { state: State::Stored { seq: None, at_s: number as u64 }, ..waiting(number) };
        let mut entries =
            vec![Entry { wants_cancel: true, ..stored(0) }, Entry { state: State::Failed, ..waiting(99) }];
        entries.extend((1..=ENDED_MAX as u8 + 1).rev().map(stored));
        assert_eq!(expired(&entries, 0), [stored(1).id]);
        assert_eq!(expired(&entries, ENDED_TIME_MAX_S + 3), [stored(1).id, stored(2).id]);
    }
}
