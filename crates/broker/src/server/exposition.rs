//! The broker's health, and its metrics in Prometheus's text format.

use std::sync::Arc;

use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use veilbus_envelope::{Context, Result};
use veilbus_store::Store;
use veilbus_transport::monitor::Monitored;

use crate::{
    metrics::Metrics,
    removals::Removals,
    rules::{Access, Clocks},
};

pub struct Exposition {
    pub store: Arc<Store>,
    pub access: Arc<Access>,
    pub clocks: Arc<Clocks>,
    pub metrics: Arc<Metrics>,
    pub removals: Arc<Removals>,
}

impl Monitored for Exposition {
    fn check_health(&self) -> Result<()> {
        self.access.check_health()?;
        self.store.check_room()
    }

    async fn metrics_text(&self) -> Result<String> {
        let mut registry = Registry::with_prefix("veilbus");
        self.metrics.register_counters(&mut registry);
        self.removals.register(&mut registry);
        self.clocks.register(&mut registry);
        self.metrics.register_store_time(&mut registry);
        self.register_gauges(&mut registry);
        self.register_topics(&mut registry).await?;
        self.register_groups(&mut registry).await?;
        let mut text = String::new();
        encode(&mut text, &registry).context("cannot write the metrics")?;
        Ok(text)
    }
}

impl Exposition {
    fn register_gauges(&self, registry: &mut Registry) {
        let mut register = |name, help, value| {
            let gauge = Gauge::<i64>::default();
            gauge.set(value);
            registry.register(name, help, gauge);
        };
        register("up", "1 if the broker can serve", self.check_health().is_ok().into());
        register("publishers", "Open streams of publishers", self.metrics.publishers.get());
        register("subscribers", "Open streams of readers", self.metrics.subscribers.get());
        if let Ok(Some(disk)) = self.store.disk() {
            let clamp = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
            register("disk_free_bytes", "Free room on the store's disk", clamp(disk.free_bytes));
            register(
                "disk_reserve_bytes",
                "Messages are refused while less is free",
                clamp(disk.reserve_bytes),
            );
        }
        if let Some((applied, end)) = self.store.journal_position() {
            register("journal_applied", "The last journal entry in the working copy", applied as i64);
            register("journal_lag", "Journal entries that it has yet to apply", (end - applied) as i64);
        }
    }

    async fn register_topics(&self, registry: &mut Registry) -> Result<()> {
        let mut register = |name, help| {
            let family = Family::<[(&str, String); 1], Gauge>::default();
            registry.register(name, help, family.clone());
            family
        };
        let messages = register("topic_messages", "Messages in the topic's log");
        let bytes = register("topic_bytes", "Bytes of the topic's messages, unfinished uploads and keys");
        let upload_bytes = register("topic_upload_bytes", "Bytes of the topic's unfinished uploads");
        let key_bytes =
            register("topic_key_bytes", "Bytes of the keys that the authority has issued for the topic");
        let epochs = register("topic_epoch", "The topic's epoch");
        let deliveries = register("topic_deliveries", "Distinct deliveries in that epoch");
        for topic in self.store.ledger().topics() {
            let labels = [("topic", topic.name.to_string())];
            let set = |family: &Family<_, Gauge>, value: u64| {
                family.get_or_create(&labels).set(value as i64);
            };
            let (log, losses) = self.store.extent_and_losses(topic.name.clone()).await?;
            let skipped: u64 = losses.iter().map(|lost| lost.end - lost.start).sum();
            set(&messages, log.end_seq - log.first_seq - skipped);
            let size = self.store.topic_size(topic.name.clone()).await?;
            set(&bytes, size.total());
            set(&upload_bytes, size.upload_bytes);
            set(&key_bytes, size.key_bytes);
            set(&epochs, log.epoch);
            set(&deliveries, self.store.deliveries(topic.name.clone(), log.epoch).await?);
        }
        Ok(())
    }

    async fn register_groups(&self, registry: &mut Registry) -> Result<()> {
        let backlogs = Family::<[(&str, String); 2], Gauge>::default();
        for (topic, group, backlog) in self.store.backlogs().await? {
            backlogs.get_or_create(&[("topic", topic), ("group", group)]).set(backlog as i64);
        }
        registry.register("group_backlog", "Messages that the group has not acknowledged", backlogs);
        Ok(())
    }
}
