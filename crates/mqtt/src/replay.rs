//! Reading the log again for a client that is behind. Other sessions that stand on its way are served too.

use std::{convert::Infallible, ops::Range, sync::Arc, time::Duration};

use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep, timeout},
};
use veilbus_client::Result;
use veilbus_envelope::error;
use veilbus_gateway::{LogReader, Slice};

use crate::{
    hub::{Progress, Wanted},
    message::Message,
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
/// After this a replay lets another begin, since it may be stuck on a topic that the broker cannot serve.
const PERMIT_TIME_MAX: Duration = Duration::from_secs(10);
const OPEN_TIME_MAX: Duration = Duration::from_secs(60);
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
        let Some(Wanted { topic, seqs }) = shared.hub().wanted(id, last_topic.as_deref()) else { continue };
        let topic = last_topic.insert(topic);
        // The box keeps a replay's state out of every connection's.
        let mut replay =
            Box::pin(Replay { shared, id, line, topic: topic.clone(), began: Instant::now() }.run(seqs));
        let outcome = timeout(PERMIT_TIME_MAX, &mut replay).await;
        drop(permit);
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(_) => replay.await,
        };
        let had_failed = std::mem::replace(&mut has_failed, outcome.is_err());
        if let Err(failure) = outcome {
            if !had_failed {
                tracing::warn!("cannot read {topic} for a client that is behind: {failure}; trying again");
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

struct Replay<'a> {
    shared: &'a Arc<Shared>,
    id: SessionId,
    line: &'a Line,
    topic: TopicName,
    began: Instant,
}

impl Replay<'_> {
    async fn run(self, seqs: Range<u64>) -> Result<()> {
        let Self { shared, topic, .. } = &self;
        shared.metrics.replays.inc();
        // A long replay has no end of its own, so that it can catch up with messages that are still coming.
        let stop_seq = if seqs.end - seqs.start <= SHORT_MESSAGES_MAX { seqs.end } else { u64::MAX };
        let opening =
            timeout(OPEN_TIME_MAX, LogReader::of_range(&shared.client, topic, seqs.start..stop_seq));
        let mut reader = opening.await.map_err(|_| error!(Unavailable, "the broker does not serve it"))??;
        let mut converter = Converter::new(Arc::clone(shared), topic.clone(), Reading::Replay);
        loop {
            let slice = reader.next(&mut converter).await?;
            let next_seq = self.serve(&slice).await?;
            if next_seq.is_none_or(|seq| seq >= stop_seq) || self.must_give_way() {
                return Ok(());
            }
            consume_budget().await;
        }
    }

    /// Routes a slice until the session is past it, and returns what that wants next. The result is `None` if the
    /// replay is to end, because the session has caught up or is too slow.
    async fn serve(&self, slice: &Slice<Arc<Message>>) -> Result<Option<u64>> {
        let Self { shared, id, topic, .. } = self;
        let mut first_seq = slice.seqs.start;
        let mut stored = Vec::new();
        let mut stored_end = slice.seqs.start;
        loop {
            let routed = {
                let mut hub = shared.hub();
                let trail_seq = hub.trail_seq(topic).min(slice.seqs.end);
                if trail_seq <= stored_end {
                    hub.route_replay(topic, slice, &stored, first_seq);
                    Some(hub.progress(*id, topic))
                } else {
                    stored_end = trail_seq;
                    None
                }
            };
            match routed {
                None => stored = shared.saver.spans(topic.clone(), slice.seqs.clone()).await?,
                Some(Progress::CaughtUp) => return Ok(None),
                Some(Progress::Wants(seq)) if seq < slice.seqs.start => return Ok(None),
                Some(Progress::Wants(seq)) if seq >= slice.seqs.end => return Ok(Some(seq)),
                Some(Progress::Wants(seq)) => first_seq = seq,
                Some(Progress::Full(seq)) => {
                    let hold = if self.is_contended() { HOLD_CONTENDED } else { HOLD };
                    if timeout(hold, self.line.hunger.notified()).await.is_err() {
                        return Ok(None);
                    }
                    first_seq = seq;
                }
            }
            consume_budget().await;
        }
    }

    fn is_contended(&self) -> bool {
        self.shared.replays.available_permits() == 0
    }

    fn must_give_way(&self) -> bool {
        let has_other_topic = || {
            let next = self.shared.hub().wanted(self.id, Some(&self.topic));
            next.is_some_and(|next| next.topic != self.topic)
        };
        self.began.elapsed() > TURN && (self.is_contended() || has_other_topic())
    }
}
