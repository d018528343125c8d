//! `veilbus broker`.

use std::{net::SocketAddr, path::Path};

use clap::Args;
use tokio::net::TcpListener;
use tracing::Level;
use veilbus_broker::{Broker, Nats};
use veilbus_envelope::{Context, Result, error, zone::Address};
use veilbus_home::Home;

use crate::{
    report::{LogFormat, READY},
    signals,
    store::NatsAccess,
    values,
};

#[derive(Args)]
pub struct Serve {
    /// Where to listen; port 0 takes any free one [default: the zone's first address]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// For a relay: the broker or relay to copy [default: the zone's main broker]
    #[arg(long, value_name = "ADDR")]
    parent: Option<Address>,
    /// Serve /health and /metrics over plain HTTP here
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,
    /// Memory for the messages that were last written or read [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, conflicts_with = "store")]
    cache: Option<u64>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: Level,
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// Keep the zone in NATS JetStream, with any other brokers; commas separate servers [default: in the home]
    #[arg(
        long,
        value_name = "nats://HOST:PORT",
        env = "VEILBUS_STORE",
        hide_env_values = true,
        help_heading = "NATS"
    )]
    store: Option<String>,
    /// A NATS server's monitoring port, asked at start-up whether it syncs; may repeat
    #[arg(long, value_name = "ADDR", value_delimiter = ',', help_heading = "NATS")]
    nats_monitor: Vec<Address>,
    #[command(flatten)]
    access: NatsAccess,
}

impl Serve {
    pub async fn run(self, home: &Path) -> Result<()> {
        let nats = match &self.store {
            Some(servers) => Some(Nats { monitors: self.nats_monitor, ..self.access.to(servers)? }),
            None if self.access == NatsAccess::default() && self.nats_monitor.is_empty() => None,
            None => {
                return Err(error!(
                    Invalid,
                    "`--replicas`, `--allow-plaintext` and the `--nats-` options need a store in NATS"
                )
                .with_hint("add `--store nats://HOST:PORT`"));
            }
        };
        let opening = Broker::open(Home::open(home)?, nats.as_ref());
        let Some(opened) = signals::unless_stopped(opening).await else { return Ok(()) };
        let broker = opened?.ok_or_else(|| {
            error!(Failed, "a broker is already running in {}", home.display())
                .with_hint("stop that one first")
        })?;
        if let Some(bytes) = self.cache {
            broker.set_cache_bytes(bytes.try_into().unwrap_or(usize::MAX));
        }
        if self.parent.is_some() && !broker.is_relay() {
            return Err(error!(Invalid, "only a relay has a parent")
                .with_hint("make one with `veilbus authority new-broker DIR --relay`"));
        }
        if self.listen.is_none() && broker.is_relay() {
            return Err(
                error!(Invalid, "a relay needs an address of its own").with_hint("add `--listen HOST:PORT`")
            );
        }
        let address = match self.listen {
            Some(address) => address,
            None => broker.default_address()?,
        };
        let (listener, address) = listen(&address, "`--listen`, such as 0.0.0.0:7420").await?;
        let mut monitor = None;
        if let Some(address) = &self.metrics {
            let (listener, address) = listen(address, "`--metrics`").await?;
            tracing::info!("health and metrics at http://{address}");
            monitor = Some(listener);
        }
        let serving = broker.serve(listener, monitor, self.parent, signals::stopped()).await?;
        match broker.durability().await? {
            Some(durability) if durability.survives_power_loss() => tracing::info!("{durability}"),
            Some(durability) if durability.lacks_monitors() => {
                tracing::warn!("{durability} with `--nats-monitor`")
            }
            Some(durability) => tracing::warn!("{durability}"),
            None => tracing::info!("an acknowledged message is synced to disk in this broker's home"),
        }
        tracing::info!(target: READY, "listening on {address}");
        serving.await
    }
}

async fn listen(address: &Address, option: &str) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address.as_str()).await.map_err(|cause| {
        error!(Failed, "cannot listen on {address}: {cause}")
            .with_hint(format!("choose another address with {option}"))
    })?;
    let address = listener.local_addr().context("cannot listen")?;
    Ok((listener, address))
}
