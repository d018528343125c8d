//! Taking in the readings of aggregate topics.

use std::sync::Arc;

use bytes::Bytes;
use veilbus_envelope::{
    Error, Name, Result, Token,
    aggregate::Sum,
    batch::RUN_LENGTH_MAX,
    error,
    lock::{Holder, LockKind},
    signature::KeyId,
    topic::Topic,
};
use veilbus_store::{Contribution, Refusal, RunId, Store, Vacancy};
use veilbus_wire::{
    self as wire, ContributeRequest, WindowReply, WindowRequest, contribute_request::Request,
};

use super::{
    access::Access,
    keys::{Halt, Keys},
    publish::check_checkpoint,
    stop::Stop,
};
use crate::{
    compute::Compute,
    metrics::{Metrics, OpenStream, Stopwatch},
};

/// The part of the broker that takes readings.
pub struct Readings {
    store: Arc<Store>,
    access: Arc<Access>,
    keys: Arc<Keys>,
    compute: Compute,
    metrics: Arc<Metrics>,
}

/// One call's readings, which are summed as they come, so that any number of them takes the memory of one.
///
/// [Add](Self::add) each request until the call [is complete](Self::is_complete), and then hand it to
/// [`Readings::store`].
pub struct ReadingsCall {
    parts: Arc<Readings>,
    epoch: u64,
    contribution: Contribution,
    checkpoint: Bytes,
    sum: Arc<Sum>,
    bytes: usize,
    /// Runs from the call's last reading.
    stopwatch: Stopwatch,
}

impl Readings {
    pub(super) fn new(
        store: &Arc<Store>,
        access: &Arc<Access>,
        keys: &Arc<Keys>,
        compute: &Compute,
        metrics: &Arc<Metrics>,
    ) -> Self {
        Self {
            store: store.clone(),
            access: access.clone(),
            keys: keys.clone(),
            compute: compute.clone(),
            metrics: metrics.clone(),
        }
    }

    /// Tells a publisher of the window that would take its readings now.
    pub async fn window(&self, publisher: KeyId, request: &WindowRequest) -> Result<WindowReply, Halt> {
        let (topic, run) = self.admit_run(&request.topic, publisher, &request.run)?;
        self.access.check_has_generation(&topic).await?;
        if request.epoch == topic.epoch() {
            self.keys.keep_receipt(&topic, publisher, request.receipt.clone()).await;
        }
        let Vacancy { epoch, count, next, checkpoint } = self.store.vacancy(run).await?;
        let key = self.keys.get(&topic, epoch, Holder { publisher: None, reader: None }).await?;
        Ok(WindowReply { epoch, epoch_key: key.signed, count, next, checkpoint })
    }

    /// Counts a call among the publishers' open streams. Drop the result when the caller leaves, though its readings
    /// may still be waiting for the store.
    pub fn count_open_stream(&self) -> OpenStream {
        self.metrics.publishers.open()
    }

    /// Checks a call's first request, which announces its readings.
    pub fn begin(self: &Arc<Self>, publisher: KeyId, first: ContributeRequest) -> Result<ReadingsCall, Stop> {
        let Some(Request::Contribution(announced)) = first.request else { return Err(malformed().into()) };
        let wire::Contribution { topic, epoch, run, first, count, checkpoint } = announced;
        let (topic, run) = self.admit_run(&topic, publisher, &run)?;
        topic.epoch_id(epoch).map_err(|_| Stop::EPOCH_ENDED)?;
        if count == 0 || first >= RUN_LENGTH_MAX {
            return Err(malformed().into());
        }
        check_checkpoint(&checkpoint)?;
        Ok(ReadingsCall {
            parts: self.clone(),
            epoch,
            contribution: Contribution { run, first, count },
            checkpoint,
            sum: Arc::new(Sum::new(topic.lock()?)?),
            bytes: 0,
            stopwatch: Stopwatch::start(),
        })
    }

    /// Stores complete calls of one topic, in one commit if it can, and returns the outcome of each.
    pub async fn store(&self, calls: &[ReadingsCall]) -> Vec<Result<(), Stop>> {
        let together = self.store_together(calls).await;
        let is_disputed = matches!(together, Ok(Err(_))) && calls.len() > 1;
        let mut outcomes = Vec::new();
        for call in calls {
            // One call's refusal must not be the others'.
            let stored = match is_disputed {
                true => self.store_together(std::slice::from_ref(call)).await,
                false => together.clone(),
            };
            self.metrics.note_stored(call.contribution.count, call.bytes, call.stopwatch, &stored);
            outcomes.push(match stored {
                Ok(accepted) => accepted.map_err(Stop::from),
                Err(cause) => Err(cause.into()),
            });
        }
        outcomes
    }

    async fn store_together(&self, calls: &[ReadingsCall]) -> Result<Result<(), Refusal>> {
        let Some(first) = calls.first() else { return Ok(Ok(())) };
        if calls.iter().any(|call| call.epoch != first.epoch) {
            return Ok(Err(Refusal::EpochEnded));
        }
        let sums: Vec<_> = calls.iter().map(|call| call.sum.clone()).collect();
        let add_up = move || {
            let mut total = Sum::clone(&sums[0]);
            for sum in &sums[1..] {
                if total.add(sum).is_err() {
                    return Ok(None);
                }
            }
            Ok(Some(total.to_bytes()))
        };
        let Some(total) = self.compute.run(add_up).await? else { return Ok(Err(Refusal::WindowFull)) };
        let mut contributions = Vec::new();
        let mut checkpoints = Vec::new();
        for call in calls {
            contributions.push(call.contribution.clone());
            if !call.checkpoint.is_empty() {
                checkpoints.push((call.contribution.run.clone(), call.checkpoint.clone()));
            }
        }
        let topic = first.topic().clone();
        let stored =
            self.store.add_readings(topic, first.epoch, contributions, checkpoints, total.into()).await;
        stored.inspect_err(|cause| tracing::error!("cannot store readings: {cause}"))
    }

    fn admit_run(&self, name: &str, publisher: KeyId, token: &[u8]) -> Result<(Arc<Topic>, RunId)> {
        self.access.check_not_relay()?;
        let topic = self.access.topic(name, "send readings to", |topic| {
            topic.may_publish(&publisher) && topic.has_lock(LockKind::Aggregate)
        })?;
        let token = Token::try_from(token).map_err(|_| error!(Invalid, "the run is malformed"))?;
        let run = RunId { topic: topic.name.clone(), publisher, token };
        Ok((topic, run))
    }
}

impl ReadingsCall {
    pub fn topic(&self) -> &Name {
        &self.contribution.run.topic
    }

    /// Whether all the readings that the call announced have come.
    pub fn is_complete(&self) -> bool {
        self.sum.count() >= self.contribution.count
    }

    pub async fn add(mut self, request: ContributeRequest) -> Result<Self, Stop> {
        let Some(Request::Reading(reading)) = request.request else { return Err(malformed().into()) };
        self.parts.access.check_available()?;
        self.bytes += reading.len();
        let mut sum = self.sum;
        let add = move || {
            // Nothing else holds the sum yet, so this makes no copy.
            Arc::make_mut(&mut sum).add_reading(&reading)?;
            Ok(sum)
        };
        self.sum = self.parts.compute.run(add).await?;
        self.stopwatch = Stopwatch::start();
        Ok(self)
    }
}

fn malformed() -> Error {
    error!(Invalid, "the call must hold a contribution, and then its readings")
}
