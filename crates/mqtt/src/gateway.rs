//! Starting, serving, reloading and stopping.

use std::{
    convert::Infallible,
    future::pending,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    net::TcpListener,
    sync::{Notify, Semaphore, SetOnce, watch},
    task::{JoinSet, spawn_blocking},
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use veilbus_client::{Client, ErrorKind, Result};
use veilbus_envelope::{Context, Name};
use veilbus_gateway::{Access, Feeds, Framing, Gate, Listener, PublisherPool, WebSocketOptions};
use veilbus_transport::{absorbing_wake, monitor};

use crate::{
    attribution, connection, courier,
    hub::Hub,
    limits::{PACKET_BYTES_MAX, REPLAYS_MAX},
    metrics::Metrics,
    names::Layout,
    saver::Saver,
    shared::Shared,
    store::Store,
};

/// How long [`Gateway::serve`] may wait for clients and the broker, once it is told to stop.
pub const STOP_TIME_MAX: Duration = Duration::from_secs(6);
const SAVE_PERIOD: Duration = Duration::from_secs(1);
/// How soon a new grant is noticed when no client uses its topic.
const REFRESH_PERIOD: Duration = Duration::from_secs(10);
/// While the broker is away, its return is looked for this often.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// A feed that fails asks for a refresh, which starts it again. This pause keeps the two from spinning.
const REFRESH_PAUSE_MIN: Duration = Duration::from_millis(200);

const WEBSOCKET: WebSocketOptions =
    WebSocketOptions { subprotocols: &["mqtt", "mqttv3.1"], message_bytes_max: PACKET_BYTES_MAX as usize };

pub struct Options {
    /// The one topic whose subjects are MQTT's whole tree. Without it, a name's first level is its topic.
    pub topic: Option<Name>,
    pub access: Access,
    /// Whether MQTT 5 clients are told each message's verified publisher, in user properties.
    pub shows_publisher: bool,
}

/// The ports that a gateway serves.
pub struct Sockets {
    pub mqtt: TcpListener,
    pub websocket: Option<TcpListener>,
    /// The port for health and metrics.
    pub monitor: Option<TcpListener>,
}

/// An MQTT server. Make it with [`open`](Self::open), and run it with [`serve`](Self::serve).
pub struct Gateway {
    shared: Arc<Shared>,
}

impl Gateway {
    /// Takes up the state in `home`, which is the client's. The broker may be away.
    pub async fn open(client: Client, home: &Path, options: Options) -> Result<Self> {
        let gate = Arc::new(Gate::open(options.access)?);
        let layout = options.topic.map_or(Layout::ByFirstLevel, Layout::Within);
        let metrics = Arc::new(Metrics::default());
        let mut store = Store::open(&client, home, &layout)?;
        let mut hub = Hub::restore(store.load()?, layout.clone(), metrics.clone());
        hub.shows_publisher = options.shows_publisher;
        hub.apply_rights(|user| gate.rights(user));
        let shared = Arc::new(Shared {
            feeds: Feeds::new(client.clone(), store.cursor_name.clone()),
            will_checkers: PublisherPool::new(client.clone()),
            client,
            layout,
            gate,
            reloads: watch::Sender::default(),
            signals: hub.outbox.signals().clone(),
            hub: Arc::new(Mutex::new(hub)),
            saver: Saver::new(store),
            metrics,
            replays: Semaphore::new(REPLAYS_MAX),
            refresh_wanted: Notify::new(),
            refresh_failure: Mutex::default(),
            stopping: SetOnce::new(),
        });
        let gateway = Self { shared };
        match gateway.shared.refresh().await {
            Err(away) if away.kind() == ErrorKind::Unavailable => tracing::warn!("{away}; trying again"),
            refreshed => refreshed?,
        }
        gateway.sweep();
        Ok(gateway)
    }

    /// Reads the users and the certificates again, and applies them to every session.
    pub async fn reload(&self) -> Result<()> {
        let shared = self.shared.clone();
        let reload = move || {
            shared.gate.reload()?;
            shared.hub().apply_rights(|user| shared.gate.rights(user));
            shared.reloads.send_replace(());
            Ok(())
        };
        spawn_blocking(reload).await.context("cannot reload")?
    }

    /// Serves until `stop`. It then disconnects the clients, publishes their wills, and saves.
    pub async fn serve(&self, sockets: Sockets, stop: impl Future<Output = ()>) -> Result<()> {
        let shared = &self.shared;
        let monitor = async {
            let Some(socket) = sockets.monitor else { return pending().await };
            monitor::serve(shared.clone(), socket).await
        };
        tokio::select! {
            () = self.serve_clients(sockets.mqtt, sockets.websocket, stop) => {}
            never = courier::dispatch(shared) => match never {},
            never = attribution::attribute_all(shared) => match never {},
            never = monitor => match never {},
            never = self.keep_saving() => match never {},
            never = self.keep_refreshing() => match never {},
        }
        shared.feeds.stop().await;
        shared.metrics.log_dropped();
        shared.save().await
    }

    async fn serve_clients(
        &self,
        mqtt: TcpListener,
        websocket: Option<TcpListener>,
        stop: impl Future<Output = ()>,
    ) {
        let shared = &self.shared;
        let mut connections = [JoinSet::new(), JoinSet::new()];
        let [bare, websockets] = &mut connections;
        tokio::select! {
            () = stop => {}
            never = self.accept(Some(mqtt), Framing::Bare, bare) => match never {},
            never = self.accept(websocket, Framing::WebSocket(WEBSOCKET), websockets) => match never {},
        }
        let _ = shared.stopping.set(());
        let drain = async {
            for tasks in &mut connections {
                while tasks.join_next().await.is_some() {}
            }
            shared.hub().sweep(u64::MAX);
            let backlogs = shared.hub().outbox.backlogs(|_| true);
            // Should the process be killed while it waits, the wills are on disk.
            drop(shared.save().await);
            for backlog in backlogs {
                backlog.settled().await;
            }
        };
        if timeout(STOP_TIME_MAX, drain).await.is_err() {
            tracing::warn!(
                "stopping before the broker has stored every message; wills, retained values and QoS 2 messages wait \
                 for the next start"
            );
        }
        for tasks in &mut connections {
            tasks.shutdown().await;
        }
    }

    async fn accept(
        &self,
        socket: Option<TcpListener>,
        framing: Framing,
        tasks: &mut JoinSet<()>,
    ) -> Infallible {
        let Some(socket) = socket else { return pending().await };
        let serve = |arrival, permit| {
            absorbing_wake(Box::pin(connection::serve(self.shared.clone(), arrival, permit)))
        };
        Listener::new(socket, self.shared.gate.clone(), framing).accept(tasks, serve).await
    }

    async fn keep_saving(&self) -> Infallible {
        let shared = &self.shared;
        let mut ticks = interval(SAVE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.sweep(),
                () = shared.signals.urgent_change.notified(), if shared.saver.failure().is_none() => {}
            }
            // The saver logs a failure, and tries the same changes again.
            drop(shared.save().await);
        }
    }

    fn sweep(&self) {
        let mut hub = self.shared.hub();
        let now_ms = hub.clock.now_ms();
        hub.sweep(now_ms);
        self.shared.metrics.log_dropped();
    }

    async fn keep_refreshing(&self) -> Infallible {
        let shared = &self.shared;
        loop {
            let pause = if shared.is_broker_away() { RETRY_PERIOD } else { REFRESH_PERIOD };
            sleep(REFRESH_PAUSE_MIN).await;
            let _ = timeout(pause, shared.refresh_wanted.notified()).await;
            // The feeds report an outage themselves.
            if shared.refresh().await.is_ok() {
                drop(shared.compare_clocks().await);
            }
            let mut hub = shared.hub();
            hub.clear_expired_values();
            hub.shorten_trails();
        }
    }
}
