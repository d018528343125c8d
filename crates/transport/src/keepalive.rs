//! Telling a slow peer from a hung one, with no I/O and no clock.
//!
//! Any byte from the peer is a sign of life. A silent peer is sent a *probe*, which it answers. A probe can queue
//! behind minutes of data, so an end that is receiving and has nothing to say sends *heartbeats* unasked.

use std::time::Duration;

use tokio::time::Instant;

/// A probe's answer on the socket: an HTTP/2 PING frame in a TLS record of its own.
const ANSWER_BYTES: usize = 17 + 22;
/// Less than this within a heartbeat's period is the peer's own keep-alive or an acknowledgement, and no transfer.
const TRANSFER_BYTES_MIN: usize = 128;
/// A burst of this size may be a download that broke off, so the silence after it is probed.
const BURST_BYTES_MIN: usize = 1024;
/// After this much silence an end considers whether it expects anything, and after as much again it probes.
const QUIET_TIME: Duration = Duration::from_secs(1);
const LAG_MAX: Duration = Duration::from_secs(10);

/// The times that one end keeps.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The silence after which a peer is probed though nothing is expected of it.
    pub idle: Duration,
    /// How long a probe's answer may take, beside the link's lag.
    pub answer: Duration,
    /// The time between heartbeats.
    pub heartbeat: Duration,
    /// Whether this end made the connection. The other end has no answers to await.
    pub is_caller: bool,
}

impl Pace {
    /// A broker toward its callers. It waits longer than a member does, so that only one of the two probes.
    pub const BROKER: Self = Self {
        idle: Duration::from_secs(130),
        answer: Duration::from_secs(50),
        heartbeat: Duration::from_secs(1),
        is_caller: false,
    };

    /// A member pays for each idle probe, perhaps from a battery, and a broker that calls another does not. A caller
    /// with no other address to turn to gains little by hanging up early. A broker is heard from every few seconds
    /// whether or not it is receiving, so that its source can tell whether it is alive.
    pub fn of_caller(is_broker: bool, has_alternative: bool) -> Self {
        Self {
            idle: Duration::from_secs(if is_broker { 5 } else { 100 }),
            answer: Duration::from_secs(if has_alternative { 5 } else { 15 }),
            heartbeat: Duration::from_secs(if is_broker { 5 } else { 60 }),
            is_caller: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Probe,
    Heartbeat,
    HangUp,
    Wait(Instant),
    /// Like `Wait`, but to be cut short when the caller begins to await an answer.
    Idle(Instant),
}

/// One end of one connection. Tell it of the socket's reads and writes, and do what [`Self::step`] says.
#[derive(Debug)]
pub struct KeepAlive {
    pace: Pace,
    /// When the connection was begun, for as long as its handshake lasts.
    handshake_began: Option<Instant>,
    lag: Duration,
    heard: Instant,
    /// When this end, in the present silence, found that it expects something.
    expecting: Option<Instant>,
    probed: Option<Instant>,
    /// What the peer has yet to send of its answers to probes.
    owed_bytes: usize,
    /// What has come since the last silence.
    burst_bytes: usize,
    /// When the first byte came that this end has sent nothing after, and how many have come since.
    unanswered: Option<(Instant, usize)>,
}

impl KeepAlive {
    pub fn new(pace: Pace, now: Instant) -> Self {
        Self {
            pace,
            handshake_began: Some(now),
            lag: Duration::ZERO,
            heard: now,
            expecting: None,
            probed: None,
            owed_bytes: 0,
            burst_bytes: 0,
            unanswered: None,
        }
    }

    pub fn heard(&self) -> Instant {
        self.heard
    }

    /// How long the handshake took, or has taken so far. It grows with the link's delay, its slowness, and the cost
    /// of a new connection, so waits are longer by it.
    pub fn lag(&self) -> Duration {
        self.lag
    }

    pub fn end_handshake(&mut self) {
        self.handshake_began = None;
    }

    /// Returns whether the bytes are more than answers to probes.
    pub fn received(&mut self, bytes: usize, now: Instant) -> bool {
        if let Some(began) = self.handshake_began {
            self.lag = (now - began).min(LAG_MAX);
        }
        self.heard = now;
        self.expecting = None;
        self.probed = None;
        self.burst_bytes = self.burst_bytes.saturating_add(bytes);
        let (_, unanswered_bytes) = self.unanswered.get_or_insert((now, 0));
        *unanswered_bytes = unanswered_bytes.saturating_add(bytes);
        let is_more = bytes > self.owed_bytes;
        self.owed_bytes = self.owed_bytes.saturating_sub(bytes);
        is_more
    }

    pub fn sent(&mut self) {
        self.unanswered = None;
    }

    /// What is due at `now`. `is_awaited` says whether the caller awaits an answer.
    pub fn step(&mut self, now: Instant, is_awaited: bool) -> Step {
        let period = self.pace.heartbeat;
        let ended_period = self.unanswered.take_if(|(since, _)| *since + period <= now);
        if ended_period.is_some_and(|(_, bytes)| bytes >= TRANSFER_BYTES_MIN) {
            return Step::Heartbeat;
        }
        let sooner = |due: Instant, unanswered: Option<(Instant, usize)>| {
            unanswered.map_or(due, |(since, _)| due.min(since + period))
        };
        match self.judge_silence(now, is_awaited) {
            Step::Wait(due) => Step::Wait(sooner(due, self.unanswered)),
            Step::Idle(due) => Step::Idle(sooner(due, self.unanswered)),
            action => action,
        }
    }

    fn judge_silence(&mut self, now: Instant, is_awaited: bool) -> Step {
        if let Some(probed) = self.probed {
            let due = probed + self.pace.answer + self.lag;
            return if now < due { Step::Wait(due) } else { Step::HangUp };
        }
        if now < self.heard + QUIET_TIME {
            return Step::Wait(self.heard + QUIET_TIME);
        }
        let idle_end = self.heard + self.pace.idle;
        let expects = self.pace.is_caller && (is_awaited || self.burst_bytes >= BURST_BYTES_MIN);
        let due = if expects {
            idle_end.min(*self.expecting.get_or_insert(now) + QUIET_TIME + self.lag)
        } else {
            self.expecting = None;
            self.burst_bytes = 0;
            idle_end
        };
        if now < due {
            return if expects { Step::Wait(due) } else { Step::Idle(due) };
        }
        self.probed = Some(now);
        self.owed_bytes += ANSWER_BYTES;
        self.burst_bytes = 0;
        Step::Probe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    /// One end on a clock of its own, and what it has done by which second.
    struct End {
        keepalive: KeepAlive,
        began: Instant,
        now: Instant,
        done: Vec<(u64, Step)>,
    }

    impl End {
        fn new(pace: Pace) -> Self {
            let began = Instant::now();
            let mut keepalive = KeepAlive::new(pace, began);
            keepalive.end_handshake();
            Self { keepalive, began, now: began, done: Vec::new() }
        }

        /// Lets time pass, in each tick of which `bytes` come.
        fn run(&mut self, seconds: u64, bytes: usize, is_awaited: bool) {
            for _ in 0..10 * seconds {
                self.now += TICK;
                if bytes > 0 {
                    self.keepalive.received(bytes, self.now);
                }
                match self.keepalive.step(self.now, is_awaited) {
                    Step::Wait(due) | Step::Idle(due) => assert!(due > self.now),
                    Step::HangUp if matches!(self.done.last(), Some((_, Step::HangUp))) => {}
                    action => {
                        self.keepalive.sent();
                        self.done.push(((self.now - self.began).as_secs(), action));
                    }
                }
            }
        }
    }

    fn member() -> End {
        End::new(Pace::of_caller(false, true))
    }

    #[test]
    fn a_hung_broker_is_left_after_7_seconds_if_awaited_and_105_if_not() {
        let mut awaiting = member();
        awaiting.run(200, 0, true);
        assert_eq!(awaiting.done, [(2, Step::Probe), (7, Step::HangUp)]);
        let mut idle = member();
        idle.run(200, 0, false);
        assert_eq!(idle.done, [(100, Step::Probe), (105, Step::HangUp)]);
    }

    #[test]
    fn a_download_that_breaks_off_is_probed_once() {
        let mut reader = member();
        reader.run(3, 400, false);
        reader.run(3, 0, false);
        assert!(!reader.keepalive.received(ANSWER_BYTES, reader.now), "an answer is no progress");
        reader.run(90, 0, false);
        assert_eq!(reader.done, [(5, Step::Probe)]);
        assert!(reader.keepalive.received(1, reader.now));
    }

    #[test]
    fn a_message_a_minute_needs_no_probe_from_either_end() {
        for (mut end, bytes) in [(member(), 45), (End::new(Pace::BROKER), 3600)] {
            for _ in 0..10 {
                end.run(59, 0, false);
                end.run(1, 0, true);
                end.keepalive.received(bytes, end.now);
                end.keepalive.sent();
            }
            assert_eq!(end.done, []);
        }
    }

    #[test]
    fn an_end_that_receives_a_transfer_sends_heartbeats_and_never_hangs_up() {
        for (mut end, count) in [(member(), 9), (End::new(Pace::BROKER), 545)] {
            end.run(600, 400, true);
            assert!(end.done.iter().all(|(_, step)| *step == Step::Heartbeat));
            assert_eq!(end.done.len(), count);
        }
    }

    #[test]
    fn a_broker_that_follows_a_busy_source_is_heard_every_few_seconds() {
        let mut follower = End::new(Pace::of_caller(true, false));
        follower.run(12, 400, false);
        assert_eq!(follower.done, [(5, Step::Heartbeat), (10, Step::Heartbeat)]);
    }

    #[test]
    fn a_trickle_gets_no_heartbeat_and_a_hung_caller_is_dropped() {
        let mut broker = End::new(Pace::BROKER);
        broker.run(10, 4, false);
        broker.run(200, 0, false);
        assert_eq!(broker.done, [(140, Step::Probe), (190, Step::HangUp)]);
    }

    #[test]
    fn a_slow_handshake_lengthens_the_waits_up_to_a_limit() {
        let mut caller = member();
        caller.keepalive = KeepAlive::new(Pace::of_caller(false, true), caller.now);
        caller.run(30, 1, true);
        caller.keepalive.end_handshake();
        caller.run(60, 0, true);
        assert_eq!(caller.done, [(42, Step::Probe), (57, Step::HangUp)]);
    }
}
