//! What a broker counts, in Prometheus's text format.

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tokio::time::Instant;
use veilbus_envelope::{Context, Result};
use veilbus_store::Refusal;

use crate::shared::Shared;

pub struct Metrics {
    stored: Counter,
    stored_bytes: Counter,
    store_failures: Counter,
    store_time: Histogram,
    pub delivered: Counter,
    pub capsules: Counter,
    pub refused: Counter,
    pub publishers: Open,
    pub subscribers: Open,
}

/// How many streams of one kind are open.
#[derive(Default)]
pub struct Open(Gauge);

/// Counts until it is dropped.
pub struct Entered(Gauge);

impl Open {
    pub fn count(&self) -> u32 {
        self.0.get() as u32
    }

    pub fn enter(&self) -> Entered {
        self.0.inc();
        Entered(self.0.clone())
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let [stored, stored_bytes, store_failures, delivered, capsules, refused] = Default::default();
        let [publishers, subscribers] = Default::default();
        let store_time = Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        Self {
            stored,
            stored_bytes,
            store_failures,
            store_time,
            delivered,
            capsules,
            refused,
            publishers,
            subscribers,
        }
    }
}

impl Metrics {
    /// Counts a record of `count` messages once `storing` has resolved.
    pub fn count_stored<T, F: Future<Output = Result<Result<T, Refusal>>>>(
        &self,
        count: u64,
        bytes: usize,
        storing: F,
    ) -> impl Future<Output = F::Output> + use<T, F> {
        let (began, time) = (Instant::now(), self.store_time.clone());
        let [stored, stored_bytes, failures] =
            [&self.stored, &self.stored_bytes, &self.store_failures].map(Clone::clone);
        async move {
            let outcome = storing.await;
            if let Ok(Ok(_)) = outcome {
                stored.inc_by(count);
                stored_bytes.inc_by(bytes as u64);
                time.observe(began.elapsed().as_secs_f64());
            }
            failures.inc_by(outcome.is_err().into());
            outcome
        }
    }
}

impl Shared {
    pub async fn metrics_text(&self) -> Result<String> {
        let (metrics, mut registry) = (&self.metrics, Registry::with_prefix("veilbus"));
        for (name, help, counter) in [
            (
                "stored_messages",
                "Messages and readings that publishers stored through this broker",
                &metrics.stored,
            ),
            ("stored_bytes", "Their bytes, sealed", &metrics.stored_bytes),
            ("store_failures", "Records that the store failed on", &metrics.store_failures),
            ("delivered_messages", "Messages sent to readers, relays and other zones", &metrics.delivered),
            ("capsules", "Capsules transformed for readers", &metrics.capsules),
            (
                "refused_calls",
                "Calls of strangers, and calls while the broker could not serve",
                &metrics.refused,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        self.signals.removals.register(&mut registry);
        self.register_clock_metrics(&mut registry);
        let time = metrics.store_time.clone();
        registry.register_with_unit(
            "store",
            "From a record's arrival until it is stored",
            Unit::Seconds,
            time,
        );
        let mut gauges = vec![
            ("up", "1 if the broker can serve", self.check_health().is_ok().into()),
            ("publishers", "Open streams of publishers", metrics.publishers.count().into()),
            ("subscribers", "Open streams of readers", metrics.subscribers.count().into()),
        ];
        if let Some((applied, end)) = self.store.journal_position() {
            gauges.push(("journal_applied", "The last journal entry in the working copy", applied as i64));
            gauges.push(("journal_lag", "Journal entries that it has yet to apply", (end - applied) as i64));
        }
        for (name, help, value) in gauges {
            let gauge = Gauge::<i64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        }
        let by_topic = [
            ("topic_messages", "Messages in the topic's log"),
            ("topic_bytes", "Bytes in the topic's log"),
            ("topic_key_bytes", "Bytes of the keys that the authority has issued for the topic"),
            ("topic_epoch", "The topic's epoch"),
            ("topic_deliveries", "Distinct deliveries in that epoch"),
        ];
        let families = by_topic.map(|(name, help)| {
            let family = Family::<[(&str, String); 1], Gauge>::default();
            registry.register(name, help, family.clone());
            family
        });
        for topic in self.ledger().topics() {
            let log = self.store.extent(topic.name.clone()).await?;
            let deliveries = self.store.deliveries(topic.name.clone(), log.epoch).await?;
            let key_bytes = self.store.key_bytes(topic.name.clone()).await?;
            let values = [log.end_seq - log.first_seq, log.bytes, key_bytes, log.epoch, deliveries];
            for (family, value) in families.iter().zip(values) {
                family.get_or_create(&[("topic", topic.name.to_string())]).set(value as i64);
            }
        }
        let backlogs = Family::<[(&str, String); 2], Gauge>::default();
        for (topic, group, backlog) in self.store.backlogs().await? {
            backlogs.get_or_create(&[("topic", topic), ("group", group)]).set(backlog as i64);
        }
        registry.register("group_backlog", "Messages that the group has not acknowledged", backlogs);
        let mut text = String::new();
        encode(&mut text, &registry).context("cannot write the metrics").map(|()| text)
    }
}
