//! The gateway's health, and its metrics in Prometheus's text format.

use prometheus_client::{encoding::text::encode, metrics::gauge::Gauge, registry::Registry};
use veilbus_envelope::{Context, Result, error};
use veilbus_home::lock;
use veilbus_transport::monitor::Monitored;

use crate::shared::Shared;

impl Monitored for Shared {
    fn check_health(&self) -> Result<()> {
        if self.stopping.initialized() {
            return Err(error!(Unavailable, "the gateway is stopping"));
        }
        let failure = self.saver.failure().or_else(|| lock(&self.refresh_failure).clone());
        let hub = self.hub();
        failure.or_else(|| hub.trouble()).or_else(|| hub.outbox.trouble()).map_or(Ok(()), Err)
    }

    async fn metrics_text(&self) -> Result<String> {
        let mut registry = Registry::with_prefix("veilbus_mqtt");
        self.metrics.register(&mut registry);
        let is_up = self.check_health().is_ok();
        let hub = self.hub();
        let census = hub.census();
        for (name, help, value) in [
            ("up", "1 if the gateway can serve", is_up.into()),
            ("connections", "Clients that are connected", census.connected),
            ("sessions", "Sessions, connected or not", census.sessions),
            ("sessions_behind", "Sessions for which messages wait in a log", census.behind),
            ("retained_values", "Retained values", hub.retained.count()),
            ("retained_bytes", "Their names, properties and payloads", hub.retained.bytes()),
            ("outbox_messages", "Messages that wait in the gateway for the broker", hub.outbox.count()),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(value as i64);
            registry.register(name, help, gauge);
        }
        drop(hub);
        let mut text = String::new();
        encode(&mut text, &registry).context("cannot write the metrics")?;
        Ok(text)
    }
}
