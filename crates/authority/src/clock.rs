//! Noticing that the authority's clock is wrong. What is noticed here is logged, and stops no change.

use std::time::{Duration, Instant};

use humantime::{FormattedDuration, format_duration};
use veilbus_envelope::{Result, topic::Topic};
use veilbus_home::now;
use veilbus_protocol::{Connection, from_status, wire::ReadyRequest};

/// Two readings of the time that differ by no more than this agree.
const SKEW_MAX: Duration = Duration::from_secs(30);

/// The time by the broker's clock, which is only its word.
pub async fn of_broker(connection: &Connection) -> Result<Duration> {
    let reply = connection.rpc().ready(ReadyRequest {}).await.map_err(from_status)?;
    Ok(Duration::from_millis(reply.get_ref().time_ms))
}

/// Warns if this machine's clock and the broker's disagree.
pub async fn compare_with_broker(connection: &Connection) {
    let asked = now();
    // The calls that follow report a broker that does not answer.
    let Ok(theirs) = of_broker(connection).await else { return };
    let nearest = theirs.max(asked).min(now());
    let skew = nearest.abs_diff(theirs);
    if skew > SKEW_MAX {
        let way = if nearest > theirs { "ahead of" } else { "behind" };
        tracing::warn!(
            "this machine's clock is {} {way} the broker's; if it is the wrong one, put it right and run \
             `veilbus sync`",
            show(skew)
        );
    }
}

/// Warns if something that is signed for the topic now would be dated before the last.
pub fn compare_with_topic(topic: &Topic, now_s: u64) {
    let step_back = Duration::from_secs(topic.signed_s().saturating_sub(now_s));
    if step_back > SKEW_MAX {
        tracing::warn!(
            "the last signature for {} is dated {} from now, so this machine's clock is wrong now, or was then",
            topic.name,
            show(step_back)
        );
    }
}

/// Compares the wall clock with one that cannot be set.
pub struct JumpDetector {
    wall: Duration,
    monotonic: Instant,
}

impl JumpDetector {
    pub fn new() -> Self {
        Self { wall: now(), monotonic: Instant::now() }
    }

    /// Whether the wall clock has jumped since the last call. A jump is logged.
    pub fn has_jumped(&mut self) -> bool {
        let expected = self.wall + self.monotonic.elapsed();
        *self = Self::new();
        let jump = self.wall.abs_diff(expected);
        if jump > SKEW_MAX {
            let way = if self.wall > expected { "forward" } else { "back" };
            tracing::warn!("this machine's clock has jumped {way} by {}", show(jump));
        }
        jump > SKEW_MAX
    }
}

fn show(time: Duration) -> FormattedDuration {
    format_duration(Duration::from_secs(time.as_secs()))
}
