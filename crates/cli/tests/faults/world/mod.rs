//! Plays rounds on real processes, starts again whatever dies, and writes down what happens.

mod orders;
mod publishers;
mod readers;

use std::{
    collections::{BTreeMap, HashSet},
    thread,
    time::Duration,
};

use self::publishers::Run;
use crate::{
    aftermath::{Aftermath, Grant},
    collusion::StolenKey,
    history::{History, check_exit},
    job::{Exit, Job, KILLED, wait_for},
    machine::Trouble,
    schedule::{Fault, Order, Round},
    site::{Image, Lock, PUBLISHERS, READERS, Site},
};

pub struct World {
    runs: BTreeMap<&'static str, Run>,
    followers: BTreeMap<&'static str, Job>,
    /// The authority's command, which is repeated until it succeeds.
    order: Option<(Order, Job)>,
    site: Site,
    history: History,
    grants: BTreeMap<&'static str, Grant>,
    /// From when the revocation begins until a new grant is confirmed.
    revoked: HashSet<&'static str>,
    stolen: Vec<StolenKey>,
    /// The messages that bob has been given.
    witnessed: HashSet<usize>,
    /// The home whose disk is in trouble, and the status that its processes may end with for that.
    troubled: Option<(&'static str, i32)>,
    /// How many messages were sent before this round.
    settled: usize,
    runs_begun: usize,
    /// Whether this round's fault kills the broker, and its end has not yet been seen. It can take longer to die
    /// than the round lasts, and the next round's fault would then meet its restart.
    is_broker_doomed: bool,
}

impl World {
    pub fn new(lock: Lock) -> Self {
        Self {
            runs: BTreeMap::new(),
            followers: BTreeMap::new(),
            order: None,
            site: Site::serving(Image::new_zone(lock)),
            history: History::default(),
            grants: READERS.map(|reader| (reader, Grant::default())).into(),
            revoked: HashSet::new(),
            stolen: Vec::new(),
            witnessed: HashSet::new(),
            troubled: None,
            settled: 0,
            runs_begun: 0,
            is_broker_doomed: false,
        }
    }

    /// Returns once the fault has struck, and the order and the messages have got through in spite of it.
    pub fn play(&mut self, round: &Round) {
        self.site.note(format!("== {round:?}"));
        self.tend();
        let stolen = match round.order {
            Some(Order::Revoke(member)) if READERS.contains(&member) => {
                Some(StolenKey::take(&self.site, member))
            }
            _ => None,
        };
        self.settled = self.history.messages.len();
        round.fault.inspect(|fault| self.arm(*fault));
        for (publisher, (count, bytes)) in PUBLISHERS.into_iter().zip(round.messages) {
            if !self.revoked.contains(publisher) {
                self.send(publisher, count, bytes, round.names_runs);
            }
        }
        round.order.inspect(|order| self.begin(*order));
        round.fault.inspect(|fault| self.suffer(*fault, Duration::from_millis(round.pause_ms)));
        self.until("the round's messages and its order", Self::is_quiet);
        self.stolen.extend(stolen.map(|key| key.revoked_by_now(&self.site)));
        match round.order {
            Some(Order::Revoke(publisher)) if PUBLISHERS.contains(&publisher) => {
                self.send(publisher, 1, 20, false);
                self.end_runs();
            }
            _ if round.ends_runs => self.end_runs(),
            _ => {}
        }
    }

    /// Leaves a named run that no reader has seen, and kills everything.
    pub fn stop(mut self) -> Aftermath {
        self.end_runs();
        READERS.into_iter().for_each(|reader| self.dismiss(reader));
        self.send("alice", 3, 20, true);
        let last_run = self.runs["alice"].id;
        self.runs.values_mut().for_each(Run::end);
        wait_for("the last run", || {
            self.tend_broker();
            self.tend_publishers();
            self.runs.is_empty()
        });
        let intruders = self.stolen.iter().filter(|key| key.opens_a_later_record(&self.site));
        self.history.break_ins = intruders.map(|key| key.reader).collect();
        self.site.kill_broker();
        let image = Image::of(&self.site.zone);
        Aftermath { image, history: self.history, grants: self.grants, last_run, _site: self.site }
    }

    pub fn silence_connections(&self) {
        self.site.proxy.silence();
    }

    fn arm(&mut self, fault: Fault) {
        match fault {
            Fault::Disk { home, trouble, spared } => {
                // A broker outlasts a full disk.
                let status = if trouble != Trouble::Full { KILLED } else { (home != "srv").into() };
                self.troubled = Some((home, status));
                self.is_broker_doomed = home == "srv" && status == KILLED;
                self.job_in(home).into_iter().for_each(|job| job.excuse(&[status]));
                self.site.machine(home).arm(trouble, spared);
            }
            Fault::Stall { way, after_bytes, .. } => self.site.proxy.stall(way, after_bytes),
            Fault::Kill { .. } | Fault::Clock { .. } => {}
        }
    }

    fn suffer(&mut self, fault: Fault, pause: Duration) {
        match fault {
            Fault::Disk { home, .. } => {
                let machine = self.site.machine(home);
                self.work_until(["hq", "alice"].contains(&home), |_| machine.has_struck());
                self.until("the broker's end", |world| !world.is_broker_doomed);
            }
            Fault::Stall { .. } => self.work_until(false, |site| site.proxy.has_stalled()),
            Fault::Kill { .. } | Fault::Clock { .. } => {}
        }
        thread::sleep(pause);
        match fault {
            Fault::Kill { home: "srv" } => self.site.kill_broker(),
            Fault::Kill { home } => self.job_in(home).unwrap().kill(),
            Fault::Disk { home, .. } => self.site.machine(home).mend(),
            Fault::Stall { is_cut: true, .. } => self.site.proxy.cut(),
            Fault::Stall { .. } => self.site.proxy.resume(),
            Fault::Clock { home, offset_s } => self.site.machine(home).set_clock(offset_s),
        }
        self.troubled = None;
    }

    /// Makes more work for a fault that the round's own did not reach. Only a new epoch makes the authority and
    /// a publisher write.
    fn work_until(&mut self, rotates: bool, has_struck: impl Fn(&Site) -> bool) {
        wait_for("the fault", || {
            self.tend();
            let has_struck = has_struck(&self.site);
            if !has_struck && self.is_quiet() {
                self.send("alice", 2, 20_000, true);
                rotates.then(|| self.begin(Order::Rotate));
            }
            has_struck
        });
    }

    fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_for(what, || {
            self.tend();
            holds(self)
        });
    }

    fn is_quiet(&self) -> bool {
        let awaited = self.runs.iter().filter(|(publisher, _)| !self.revoked.contains(*publisher));
        self.order.is_none()
            && self.site.proxy.has_broker()
            && awaited.flat_map(|(_, run)| &run.messages).all(|number| self.witnessed.contains(number))
    }

    fn job_in(&mut self, home: &str) -> Option<&mut Job> {
        match home {
            "srv" => self.site.broker.as_mut(),
            "hq" => self.order.as_mut().map(|(_, job)| job),
            _ => self.runs.get_mut(home).map(|run| &mut run.job).or(self.followers.get_mut(home)),
        }
    }

    fn spawn(&self, home: &str, words: &str) -> Job {
        let mut job = self.site.spawn(home, words);
        job.excuse(self.troubled.filter(|(troubled, _)| *troubled == home).map(|it| it.1).as_slice());
        job
    }

    /// Fails at once, since a process that keeps failing would be started again for ever.
    fn record(&mut self, mut exit: Exit) {
        self.site.note(format!("   {} ended with {}", exit.name, exit.status));
        let home = exit.name.split(':').next().unwrap();
        exit.excused.extend(self.revoked.contains(home).then_some(3));
        // A broker whose clock jumps by a day takes an upload for abandoned.
        exit.excused.extend(exit.stderr.contains("the broker drops an upload whose").then_some(1));
        assert_eq!(check_exit(&exit), Ok(()));
        self.history.exits.push(exit);
    }

    fn tend(&mut self) {
        self.tend_broker();
        self.tend_authority();
        self.tend_publishers();
        self.tend_readers();
    }

    fn tend_broker(&mut self) {
        if let Some(exit) = self.site.watch_broker() {
            self.is_broker_doomed = false;
            self.record(exit);
            self.site.start_broker();
            self.site.broker.as_mut().unwrap().excuse(self.troubled.map(|(_, status)| status).as_slice());
        }
    }
}
