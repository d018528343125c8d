//! `veilbus broker`.

use std::path::Path;

use clap::Args;
use tokio::net::TcpListener;
use veilbus_broker::Broker;
use veilbus_envelope::{Context, Result, error, zone::Address};
use veilbus_home::Home;

use crate::{report::say, signals};

#[derive(Args)]
pub struct Serve {
    /// Where to listen; port 0 takes any free one [default: the zone's first address]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// For a relay: the broker or relay to copy [default: the zone's main broker]
    #[arg(long, value_name = "ADDR")]
    parent: Option<Address>,
}

impl Serve {
    pub async fn run(self, home: &Path) -> Result<()> {
        let broker = Broker::open(Home::open(home)?).await?.ok_or_else(|| {
            error!(Failed, "a broker is already running in {}", home.display())
                .with_hint("stop that one first")
        })?;
        if self.parent.is_some() && !broker.is_relay() {
            return Err(error!(Invalid, "only a relay has a parent")
                .with_hint("make one with `veilbus authority new-broker DIR --relay`"));
        }
        if self.listen.is_none() && broker.is_relay() {
            return Err(
                error!(Invalid, "a relay needs an address of its own").with_hint("add `--listen HOST:PORT`")
            );
        }
        let address = self.listen.map_or_else(|| broker.default_address(), Ok)?;
        let listener = TcpListener::bind(address.as_str()).await.map_err(|cause| {
            error!(Failed, "cannot listen on {address}: {cause}")
                .with_hint("choose another address with `--listen`, such as 0.0.0.0:7420")
        })?;
        let address = listener.local_addr().context("cannot listen")?;
        let serving = broker.serve(listener, self.parent).await?;
        say(format_args!("listening on {address}"));
        signals::unless_stopped(serving).await.unwrap_or(Ok(()))
    }
}
