//! The web console: one home's pages, served to a browser on the same machine, so that no key leaves it.
//!
//! Neither this crate nor its HTTP routes are a stable interface.

mod admin;
mod assets;
mod guard;
mod http;
mod log;
mod off_thread;
mod outbox;
mod routes;
mod zone;

use std::{convert::Infallible, future::pending, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use log::WindowJson;
use tokio::net::{TcpListener, TcpStream};
use veilbus_authority::Authority;
use veilbus_client::Client;
use veilbus_envelope::{Context, Remedy, Result, error};
use veilbus_home::Home;
use veilbus_transport::accept;

use crate::{admin::Jobs, guard::Guard, log::Logs, outbox::Outbox, zone::Monitor};

/// The time that [`Console::serve`] should be given to return once it is told to stop.
pub const STOP_TIME_MAX: Duration = Duration::from_secs(8);

/// The most connections at once. A browser opens six.
const CONNECTIONS_MAX: usize = 128;
const HEAD_TIME_MAX: Duration = Duration::from_secs(10);
/// How long sending and downloading go on without progress.
const STALL_TIME_MAX: Duration = Duration::from_secs(30);

/// A console that has its port and its token.
pub struct Console {
    listener: TcpListener,
    state: Arc<State>,
}

struct State {
    guard: Guard,
    client: Client,
    /// An outbox that cannot be opened must not take the other pages with it.
    outbox: Result<Outbox>,
    logs: Logs,
    monitor: Monitor,
    /// In a member's home, this is the refusal that every action gets.
    authority: Result<Authority>,
    jobs: Jobs,
}

impl Console {
    /// Takes the port for the pages of `home`. Any address but a loopback one is refused. With `broker`, the console
    /// uses that address in place of the zone's.
    pub async fn bind(address: SocketAddr, home: Home, broker: Option<&str>) -> Result<Self> {
        let mut client = Client::open(&home.path)?.with_timeout(STALL_TIME_MAX);
        let mut authority = Authority::from_home(home.clone());
        if let Some(broker) = broker {
            client = client.with_broker(broker)?;
            authority = authority.and_then(|authority| authority.with_broker(broker));
        }
        if !address.ip().is_loopback() {
            return Err(error!(
                Invalid,
                "{address} is not a loopback address, and the console shows decrypted messages over plain HTTP"
            )
            .with_hint("listen on 127.0.0.1, and from another machine forward the same port with `ssh -L`"));
        }
        let listener = TcpListener::bind(address).await.context(format_args!("cannot listen on {address}"));
        let listener = listener.map_err(|cause| cause.with_remedy(Remedy::ChooseOtherPort))?;
        let state = State {
            guard: Guard::new(listener.local_addr().context("cannot listen")?),
            outbox: Outbox::open(&home, client.clone()),
            logs: Logs::new(client.clone()),
            client,
            monitor: Monitor::new(&home, broker)?,
            authority,
            jobs: Jobs::default(),
        };
        Ok(Self { listener, state: Arc::new(state) })
    }

    pub fn address(&self) -> SocketAddr {
        self.state.guard.address
    }

    /// The address to open. It holds the token.
    pub fn url(&self) -> String {
        self.state.guard.url()
    }

    /// Serves until `stop`, and then lets the authority's actions save their changes.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let State { monitor, authority, jobs, outbox, .. } = &*self.state;
        let sending = async {
            match outbox {
                Ok(outbox) => outbox.run().await,
                Err(_) => pending().await,
            }
        };
        tokio::select! {
            () = stop => {}
            never = monitor.run(authority.as_ref().ok(), jobs) => match never {},
            never = self.accept() => match never {},
            never = sending => match never {},
        }
        monitor.stop();
        if jobs.is_busy() || monitor.is_push_due() {
            tracing::warn!(
                "some changes are not known to be in force; run `veilbus sync` once the broker answers"
            );
        }
        jobs.finish().await;
    }

    async fn accept(&self) -> Infallible {
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME_MAX);
        let serve = |socket: TcpStream| {
            drop(socket.set_nodelay(true));
            let state = self.state.clone();
            let service = service_fn(move |request| routes::answer(state.clone(), request));
            server.serve_connection(TokioIo::new(socket), service)
        };
        accept::serve_each(&self.listener, CONNECTIONS_MAX, serve).await
    }
}
