//! The tasks that carry the outbox's lanes to the broker.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{sync::Notify, task::JoinSet, time::sleep};
use veilbus_client::{ErrorKind, Publisher, Result};
use veilbus_envelope::random::{self, SystemRng};

use crate::{
    names::TopicName,
    outbox::{Books, Lane},
    shared::Shared,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Starts a courier for each new lane. Dropping the future ends them all.
pub async fn dispatch(shared: &Arc<Shared>) -> Infallible {
    let mut couriers = JoinSet::new();
    loop {
        let topics = shared.hub().outbox.take_new_lanes();
        for topic in topics {
            couriers.spawn(Courier { shared: shared.clone(), topic, handed: Notify::new() }.run());
        }
        while couriers.try_join_next().is_some() {}
        shared.signals.new_lane.notified().await;
    }
}

struct Courier {
    shared: Arc<Shared>,
    topic: TopicName,
    /// Tells that the publisher has been given another message.
    handed: Notify,
}

impl Courier {
    /// Serves the lane, one run after another, until a failure leaves it empty.
    async fn run(self) {
        loop {
            let Err(failure) = self.serve_run().await;
            let may_be_granted = failure.kind() == ErrorKind::Denied
                && self.with_lane(|lane, _| lane.has_obligations())
                && self.may_be_granted().await;
            if self.with_lane(|lane, books| lane.fail(&failure, may_be_granted, books)) {
                tracing::warn!("cannot publish to {}: {failure}", self.topic);
            }
            if self.shared.hub().outbox.remove_if_empty(&self.topic) {
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Whether a refusal may have another cause than the grant, as a relay's has.
    async fn may_be_granted(&self) -> bool {
        match self.shared.client.topics().await {
            Ok(topics) => topics.iter().any(|topic| topic.name == *self.topic && topic.may_publish),
            Err(failure) => failure.kind() != ErrorKind::Denied,
        }
    }

    async fn serve_run(&self) -> Result<Infallible> {
        let client = &self.shared.client;
        while let Some(run) = self.with_lane(|lane, _| lane.doubtful_run()) {
            let stored_count = client.end_counted_run(&self.topic, run).await?;
            self.with_lane(|lane, books| lane.resolve(run, stored_count, books));
        }
        let token = random::bytes(&mut SystemRng);
        let publisher = Arc::new(client.counted_publisher(&self.topic, token).await?);
        self.with_lane(|lane, books| lane.begin_run(publisher.clone(), token, books));
        if !self.shared.hub().is_open(&self.topic) {
            // The topic may be new, and have subscribers here.
            self.shared.refresh_wanted.notify_one();
        }
        tokio::select! {
            biased;
            failure = publisher.failed() => Err(failure),
            failed = self.hand_over(&publisher) => failed,
            failed = self.settle() => failed,
        }
    }

    async fn hand_over(&self, publisher: &Publisher) -> Result<Infallible> {
        let wake = self.with_lane(|lane, _| lane.wake.clone());
        loop {
            let now_ms = self.shared.hub().clock.now_ms();
            let parcels = self.with_lane(|lane, books| lane.number(now_ms, books));
            if parcels.iter().any(|parcel| parcel.needs_save) {
                while self.shared.save().await.is_err() {
                    sleep(RETRY_PAUSE).await;
                }
            }
            for parcel in parcels {
                let receipt = publisher.send(&parcel.payload, &parcel.labels).await?;
                self.with_lane(|lane, _| lane.hand_over(receipt));
                self.handed.notify_one();
            }
            wake.notified().await;
        }
    }

    async fn settle(&self) -> Result<Infallible> {
        loop {
            match self.with_lane(Lane::settle) {
                Some(receipt) => drop(receipt.stored().await?),
                None => self.handed.notified().await,
            }
        }
    }

    fn with_lane<T>(&self, work: impl FnOnce(&mut Lane, &mut Books) -> T) -> T {
        let mut hub = self.shared.hub();
        let (lane, books) = hub.outbox.lane(&self.topic);
        work(lane, books)
    }
}
