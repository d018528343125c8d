//! Stopping a publisher whose epoch has expired, warning it before, and deciding when to look for a confirmation.

use std::time::Duration;

use humantime::format_duration;
use veilbus_envelope::{Result, error, topic::Topic};
use veilbus_home::{now, show_roughly};

/// Past half time, a running publisher looks for a confirmation this often, and warns if there is none.
const REMINDER_PAUSE: Duration = Duration::from_secs(3600);

/// A publisher's last look at its topic's chain.
#[derive(Clone, Copy)]
pub struct Look {
    /// When it warned, if the epoch was past half time.
    warned: Option<Duration>,
}

impl Look {
    /// Takes a look at a topic that has just been brought up to date, and warns if it is past half time.
    pub fn at(topic: &Topic) -> Self {
        Self { warned: None }.again(topic)
    }

    /// [`Self::at`], without repeating a recent warning.
    pub fn again(self, topic: &Topic) -> Self {
        let now = now();
        let Some(expires_s) = topic.expires_s(now).filter(|_| topic.is_expiring(now)) else {
            return Self { warned: None };
        };
        if !self.is_due(topic) {
            return self;
        }
        let left = Duration::from_secs(expires_s.saturating_sub(now.as_secs()));
        let doubt = if topic.is_misdated(now) || topic.signed_s() > now.as_secs() {
            "one of the two clocks is wrong"
        } else {
            "its key server may be down, or the broker may be hiding its confirmations"
        };
        tracing::warn!(
            "publishing to {} stops in {} unless the authority confirms its epoch; {}, so {doubt}",
            topic.name,
            format_duration(left),
            last_confirmation(topic, now)
        );
        Self { warned: Some(now) }
    }

    /// Whether to bring the topic up to date before anything more is sealed.
    pub fn is_due(&self, topic: &Topic) -> bool {
        let now = now();
        let is_reminder_due = self.warned.is_none_or(|warned| now.abs_diff(warned) > REMINDER_PAUSE);
        topic.has_expired(now) || topic.is_expiring(now) && is_reminder_due
    }
}

/// Refuses a topic whose epoch the authority has not confirmed within the expiry of this machine's time.
pub fn check(topic: &Topic) -> Result<()> {
    let now = now();
    if !topic.has_expired(now) {
        return Ok(());
    }
    let name = &topic.name;
    let last = last_confirmation(topic, now);
    Err(if topic.is_misdated(now) {
        error!(Denied, "the epoch of {name} counts as expired: {last}, so one of the two clocks is wrong")
            .with_hint("check this machine's clock; if it is right, the authority corrects its own and runs `veilbus sync`")
    } else {
        error!(Denied, "the epoch of {name} has expired: {last}").with_hint(format!(
            "check this machine's clock; if it is right, ask the authority to check its own, and to run `veilbus \
             sync` or `veilbus topic rotate {name}`"
        ))
    })
}

fn last_confirmation(topic: &Topic, now: Duration) -> String {
    let distance = show_roughly(Duration::from_secs(now.as_secs().abs_diff(topic.signed_s())));
    let way = if topic.signed_s() > now.as_secs() { "in the future" } else { "ago" };
    format!("by this machine's clock the authority's last confirmation is dated {distance} {way}")
}
