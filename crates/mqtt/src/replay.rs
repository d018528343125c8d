//! Reading the log again for a client that is behind. Other sessions that stand on its way are served too.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep, timeout},
};
use veilbus_client::Result;
use veilbus_gateway::LogReader;

use crate::{
    hub::{Progress, Wanted},
    names::TopicName,
    session::{Line, SessionId},
    shared::Shared,
    sink::{Converter, Reading},
};

/// A replay gives way after this, if other sessions or topics wait.
const TURN: Duration = Duration::from_secs(1);
/// How long a replay waits for a slow client, if others wait for a turn, and if none do.
const HOLD_CONTENDED: Duration = Duration::from_millis(20);
const HOLD: Duration = Duration::from_millis(500);
/// The broker is not made to send more than a replay of this size wants.
const SHORT_MESSAGES_MAX: u64 = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Keeps a connected session supplied with what the feeds have passed.
pub async fn keep_up(shared: &Arc<Shared>, id: SessionId, line: &Line) -> Infallible {
    let mut last_topic: Option<TopicName> = None;
    let mut has_failed = false;
    loop {
        while shared.hub().wanted(id, None).is_none() {
            line.hunger.notified().await;
        }
        let permit = shared.replays.acquire().await;
        // Another session's replay may have served this one meanwhile.
        let Some(wanted) = shared.hub().wanted(id, last_topic.as_deref()) else { continue };
        let topic = last_topic.insert(wanted.topic.clone());
        // The box keeps a replay's state out of every connection's.
        let outcome = Box::pin(replay(shared, id, line, wanted)).await;
        drop(permit);
        let had_failed = std::mem::replace(&mut has_failed, outcome.is_err());
        if let Err(failure) = outcome {
            if !had_failed {
                tracing::warn!("cannot read {topic} for a client that is behind: {failure}; trying again");
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

async fn replay(
    shared: &Arc<Shared>,
    id: SessionId,
    line: &Line,
    Wanted { topic, seqs }: Wanted,
) -> Result<()> {
    shared.metrics.replays.inc();
    // A long replay has no end of its own, so that it can catch up with messages that are still coming.
    let stop_seq = if seqs.end - seqs.start <= SHORT_MESSAGES_MAX { seqs.end } else { u64::MAX };
    let mut reader = LogReader::of_range(&shared.client, &topic, seqs.start..stop_seq).await?;
    let mut converter = Converter::new(shared.clone(), topic.clone(), Reading::Replay);
    let began = Instant::now();
    let is_contended = || shared.replays.available_permits() == 0;
    loop {
        let slice = reader.next(&mut converter).await?;
        let mut first_seq = slice.seqs.start;
        loop {
            let progress = {
                let mut hub = shared.hub();
                hub.route_replay(&topic, &slice, first_seq);
                hub.progress(id, &topic)
            };
            match progress {
                Progress::CaughtUp => return Ok(()),
                Progress::Wants(seq) if seq < slice.seqs.start || seq >= stop_seq => return Ok(()),
                Progress::Wants(seq) if seq >= slice.seqs.end => break,
                Progress::Wants(seq) => first_seq = seq,
                Progress::Full(seq) => {
                    let hold = if is_contended() { HOLD_CONTENDED } else { HOLD };
                    if timeout(hold, line.hunger.notified()).await.is_err() {
                        return Ok(());
                    }
                    first_seq = seq;
                }
            }
            consume_budget().await;
        }
        let has_other_topic =
            || shared.hub().wanted(id, Some(&topic)).is_some_and(|next| next.topic != topic);
        if began.elapsed() > TURN && (is_contended() || has_other_topic()) {
            return Ok(());
        }
        consume_budget().await;
    }
}
