//! Trying again: how soon, and for how long.

use std::time::Duration;

use veilbus_envelope::{
    Error, ErrorKind, Reason, Remedy, Result, error,
    random::{self, Random},
};

use crate::{time::Moment, warning::Warning};

const PAUSE_FIRST: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// However short the limit, an attempt may be silent for this long, beside the link's lag.
const ATTEMPT_MIN: Duration = Duration::from_secs(2);
/// A longer limit counts as this century, which any driver can still add to its clock.
const LIMIT_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// An epoch change costs one attempt and a restart a few, and neither is worth a warning.
const FAILURES_BEFORE_WARNING: u32 = 6;
/// Each attempt at a hung broker takes long, so a repeated failure this long after progress is worth a warning too.
const TIME_BEFORE_WARNING: Duration = Duration::from_secs(5);

/// One wait for progress at a broker, over any number of attempts.
///
/// Call [`Self::begin_attempt`], and wait for the broker until [`Self::deadline`]. If the attempt fails, or ends in
/// [`Self::silence`], then [`Self::after`] says when to make the next one. Call [`Self::progressed`] when the work has
/// advanced.
///
/// Bytes that move count as progress until an attempt fails. After that they only keep an attempt going, or a broker
/// that shakes hands and then refuses would be tried for ever.
#[derive(Clone, Debug)]
pub struct Retry {
    /// How long to try without progress; `None` is for ever.
    limit: Option<Duration>,
    /// When the wait for progress began.
    waiting_since: Option<Moment>,
    attempt_began: Moment,
    failures: u32,
    last_failure: Option<Error>,
    has_warned: bool,
    backoff: Backoff,
}

/// What a driver has seen of its link to the broker. The default says that nothing has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// When the broker last sent anything but the answer to a probe.
    pub moved: Moment,
    /// How long the last handshake took.
    pub lag: Duration,
}

/// The wait between two attempts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: Moment,
    /// Each wait for progress has one warning at most.
    pub warning: Option<Warning>,
}

impl Retry {
    /// Gives up after `limit` without progress, or never.
    pub fn new(limit: Option<Duration>) -> Self {
        Self {
            limit,
            waiting_since: None,
            attempt_began: Moment::default(),
            failures: 0,
            last_failure: None,
            has_warned: false,
            backoff: Backoff::new(PAUSE_FIRST, PAUSE_MAX),
        }
    }

    /// Forgets the failures so far, and lets the limit count from the next attempt.
    pub fn progressed(&mut self) {
        *self = Self::new(self.limit);
    }

    pub fn begin_attempt(&mut self, now: Moment) {
        // With no limit, an attempt may be a quiet stream, and the wait begins with its failure.
        if self.limit.is_some() {
            self.waiting_since.get_or_insert(now);
        }
        self.attempt_began = now;
    }

    /// When the attempt has been silent for too long. Activity moves this later, so ask again when it is reached.
    pub fn deadline(&self, activity: Activity) -> Option<Moment> {
        let limit = self.limit?.min(LIMIT_MAX);
        let moved = activity.moved.max(self.attempt_began);
        // An attempt that has long been moving has earned as long a silence.
        let earned = (moved - self.attempt_began).min(limit);
        let silence_max = earned.max(ATTEMPT_MIN + activity.lag);
        let limit_reached = self.counted_from(self.attempt_began, activity) + limit;
        Some(limit_reached.max(moved + silence_max))
    }

    /// The failure of an attempt that has passed its deadline. An earlier attempt's failure says more than silence.
    pub fn silence(&self) -> Error {
        match &self.last_failure {
            Some(failure) => failure.clone(),
            None => error!(Unavailable, "the broker does not answer").with_remedy(Remedy::CheckBroker),
        }
    }

    /// The pause before the next attempt, or the failure again if it is final or the limit has passed.
    pub fn after(
        &mut self,
        failure: Error,
        now: Moment,
        activity: Activity,
        rng: &mut Random,
    ) -> Result<Pause> {
        if !is_transient(&failure) {
            return Err(failure);
        }
        let since = self.counted_from(now, activity);
        self.waiting_since = Some(since);
        let waited = now - since;
        // An epoch change is no outage, so the second attempt comes at once, even with a limit of zero.
        let mut pause = Duration::ZERO;
        if self.failures > 0 {
            pause = self.backoff.pause(rng);
            match self.limit {
                Some(Duration::ZERO) => return Err(final_form(failure)),
                Some(limit) if waited >= limit => {
                    return Err(final_form(failure).during(format_args!("gave up after {limit:?}")));
                }
                Some(limit) => pause = pause.min(limit - waited),
                None => {}
            }
        }
        let is_long = self.failures > 0 && waited >= TIME_BEFORE_WARNING;
        let mut warning = None;
        // A full disk does not pass by itself.
        let is_full = failure.reason() == Some(Reason::DiskFull);
        if !self.has_warned && (is_long || is_full || self.failures == FAILURES_BEFORE_WARNING) {
            warning = Some(Warning::Retrying(failure.clone()));
            self.has_warned = true;
        }
        self.failures = self.failures.saturating_add(1);
        self.last_failure = Some(failure);
        Ok(Pause { until: now + pause, warning })
    }

    /// The moment from which the limit counts. It is `now` if no wait has begun.
    fn counted_from(&self, now: Moment, activity: Activity) -> Moment {
        let since = self.waiting_since.unwrap_or(now);
        if self.failures == 0 { since.max(activity.moved) } else { since }
    }
}

/// Whether another attempt, on a new connection, may succeed.
pub fn is_transient(failure: &Error) -> bool {
    failure.kind() == ErrorKind::Unavailable
}

/// What a transient failure is to a caller that gives up. A restore which the authority has not signed is a rollback.
fn final_form(failure: Error) -> Error {
    if failure.reason() != Some(Reason::Rollback) {
        return failure;
    }
    let rollback = error!(Tampered: Rollback, "{failure}");
    match failure.hint() {
        Some(hint) => rollback.with_hint(hint),
        None => rollback,
    }
}

/// Pauses that grow exponentially up to a ceiling, for a loop that decides for itself when to stop.
///
/// Each is cut to between half and all of its length, so that a restarted server is not met by all its callers at once.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    level: Duration,
}

impl Backoff {
    /// The pauses are 1, 3, 7, 15 and so on times `first`, until they reach `max`.
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, level: Duration::ZERO }
    }

    /// Pauses that do not grow, and are only spread out.
    pub const fn steady(pause: Duration) -> Self {
        Self::new(pause, pause)
    }

    /// The length of the last pause before it was cut, or zero if there has been none.
    pub fn level(&self) -> Duration {
        self.level
    }

    /// How long to wait after one more failure.
    pub fn pause(&mut self, rng: &mut Random) -> Duration {
        self.level = (2 * self.level + self.first).min(self.max);
        let [jitter] = random::bytes(rng);
        self.level.mul_f64(0.5 + f64::from(jitter) / 512.0)
    }

    /// Starts again from the first pause.
    pub fn reset(&mut self) {
        self.level = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use veilbus_envelope::random::SystemRng;

    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn limited(seconds: u64) -> Retry {
        Retry::new(Some(Duration::from_secs(seconds)))
    }

    fn moved_at(seconds: u64) -> Activity {
        Activity { moved: at(seconds), lag: Duration::ZERO }
    }

    fn refused() -> Error {
        error!(Unavailable, "refused")
    }

    fn fail(retry: &mut Retry, now: Moment) -> Result<Pause> {
        retry.after(refused(), now, Activity::default(), &mut SystemRng)
    }

    #[test]
    fn pauses_grow_to_their_ceiling_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(100));
        for _ in 0..2 {
            for longest_ms in [10, 30, 70, 100, 100] {
                let longest = Duration::from_millis(longest_ms);
                let pause = backoff.pause(&mut SystemRng);
                assert_eq!(backoff.level(), longest);
                assert!(longest / 2 <= pause && pause <= longest, "{pause:?} for {longest:?}");
            }
            backoff.reset();
        }
    }

    #[test]
    fn callers_that_fail_together_come_back_apart() {
        let first_pause = |_| Backoff::steady(PAUSE_MAX).pause(&mut SystemRng);
        let pauses: HashSet<Duration> = (0..100).map(first_pause).collect();
        assert!(pauses.len() > 20);
    }

    #[test]
    fn a_quiet_stream_does_not_count_as_an_outage() {
        let mut retry = Retry::new(None);
        retry.begin_attempt(at(0));
        assert_eq!(fail(&mut retry, at(60)).unwrap().warning, None);
        assert_eq!(fail(&mut retry, at(60)).unwrap().warning, None);
        assert!(fail(&mut retry, at(65)).unwrap().warning.is_some());
    }

    #[test]
    fn only_an_unavailable_broker_is_tried_again() {
        let denied = error!(Denied, "revoked");
        let outcome = Retry::new(None).after(denied.clone(), at(0), Activity::default(), &mut SystemRng);
        assert_eq!(outcome, Err(denied));
    }

    #[test]
    fn even_a_limit_of_zero_allows_a_second_attempt_at_once() {
        let mut retry = limited(0);
        assert_eq!(fail(&mut retry, at(7)), Ok(Pause { until: at(7), warning: None }));
        assert_eq!(fail(&mut retry, at(7)), Err(refused()));
    }

    #[test]
    fn the_last_attempt_is_at_the_limit_and_one_warning_comes_before() {
        let mut retry = limited(30);
        let mut now = at(100);
        let mut warned_at_failures = Vec::new();
        let failure = loop {
            match fail(&mut retry, now) {
                Ok(pause) => {
                    now = pause.until;
                    if pause.warning.is_some() {
                        warned_at_failures.push(retry.failures);
                    }
                }
                Err(failure) => break failure,
            }
        };
        assert_eq!(now, at(130));
        assert_eq!(failure, refused().during("gave up after 30s"));
        assert_eq!(warned_at_failures, [FAILURES_BEFORE_WARNING + 1]);
    }

    #[test]
    fn slow_failures_bring_the_warning_sooner() {
        let mut retry = Retry::new(None);
        retry.begin_attempt(at(0));
        assert_eq!(fail(&mut retry, at(10)).unwrap().warning, None);
        assert_eq!(fail(&mut retry, at(20)).unwrap().warning, Some(Warning::Retrying(refused())));
        assert_eq!(fail(&mut retry, at(1_000_000)).unwrap().warning, None);
        assert_eq!(retry.deadline(Activity::default()), None);
    }

    #[test]
    fn progress_restarts_the_limit() {
        let mut retry = limited(30);
        fail(&mut retry, at(0)).unwrap();
        retry.progressed();
        fail(&mut retry, at(40)).unwrap();
        fail(&mut retry, at(69)).unwrap();
        fail(&mut retry, at(70)).unwrap_err();
    }

    #[test]
    fn moving_bytes_are_progress_only_until_an_attempt_fails() {
        let mut retry = limited(30);
        retry.begin_attempt(at(0));
        assert_eq!(retry.deadline(Activity::default()), Some(at(30)));
        assert_eq!(retry.deadline(moved_at(20)), Some(at(50)));

        retry.after(refused(), at(21), moved_at(20), &mut SystemRng).unwrap();
        retry.begin_attempt(at(45));
        assert_eq!(retry.deadline(moved_at(46)), Some(at(50)));
        // Ten seconds of movement earn ten of silence.
        assert_eq!(retry.deadline(moved_at(55)), Some(at(65)));
        assert!(retry.after(refused(), at(55), moved_at(55), &mut SystemRng).is_err());
    }

    #[test]
    fn a_short_limit_leaves_an_attempt_two_seconds_and_the_lag() {
        let mut retry = limited(0);
        retry.begin_attempt(at(10));
        let slow_link = Activity { moved: at(0), lag: Duration::from_secs(3) };
        assert_eq!(retry.deadline(slow_link), Some(at(15)));
    }

    #[test]
    fn the_longest_limit_is_a_century() {
        let mut retry = Retry::new(Some(Duration::MAX));
        retry.begin_attempt(at(0));
        assert_eq!(retry.deadline(Activity::default()), Some(Moment(LIMIT_MAX)));
    }

    #[test]
    fn silence_is_reported_as_the_failure_before_it() {
        let mut retry = limited(30);
        assert_eq!(retry.silence().remedy(), Some(&Remedy::CheckBroker));
        fail(&mut retry, at(0)).unwrap();
        assert_eq!(retry.silence(), refused());
    }
}
