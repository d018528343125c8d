//! Reaching one of a zone's brokers. The addresses are tried in order, but one that is silent holds up the next only
//! for a moment.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;
use veilbus_envelope::{
    Error, ErrorKind, Result, error, identity::Identity, ledger::Ledger, signature::KeyId, zone::Address,
};

use crate::{
    CONNECTION_WINDOW_BYTES, Channel, Connection, FRAME_BYTES_MAX, HANDSHAKE_TIME_MAX, Liveness,
    STREAM_WINDOW_BYTES, Traffic, WRITE_BYTES_MAX,
    dial_failure::{DialFailure, no_broker},
    executor::Executor,
    from_status,
    keepalive::Pace,
    socket::Socket,
    tls,
    traffic::until,
    watched::Watched,
    wire::ReadyRequest,
};

/// The silence of one address after which the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(300);
/// The silence after which an address is given up.
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// Which of a zone's brokers will do.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Any,
    /// Only the main broker will do, and no relay.
    Root,
}

/// Makes connections in the name of one key, to the brokers of one zone.
pub struct Dialer {
    connector: TlsConnector,
    /// The caller's key, if the caller is a broker.
    own_broker: Option<KeyId>,
    traffic: Traffic,
}

enum Outcome {
    Ready(Connection),
    /// The broker is stopping, or cannot use its store.
    Unready(Connection),
    /// Something answers that will not do.
    Refused(Error),
    Failed(DialFailure),
}

impl Dialer {
    /// A broker that calls shows its `appointment`. The connections report to `traffic`.
    pub fn new(
        identity: &Arc<Identity>,
        appointment: Option<Bytes>,
        ledger: &Ledger,
        traffic: Traffic,
    ) -> Self {
        Self {
            own_broker: appointment.as_ref().map(|_| identity.id()),
            connector: TlsConnector::from(Arc::new(tls::client(identity, appointment, ledger))),
            traffic,
        }
    }

    /// Connects to the first broker at `addresses` that answers and is ready, or failing that, to one that answers.
    pub async fn dial(&self, addresses: &[Address], wanted: Wanted) -> Result<Connection> {
        let has_alternative = addresses.len() > 1;
        let pace = Pace::of_caller(self.own_broker.is_some(), has_alternative);
        let mut untried = addresses.iter().enumerate();
        let mut attempts = FuturesUnordered::new();
        let mut outcomes = Vec::new();
        loop {
            let ended = match untried.next() {
                Some((index, address)) => {
                    let liveness = Liveness::new(pace, self.traffic.clone());
                    let attempt = self.attempt(address, liveness.clone(), wanted, has_alternative);
                    attempts.push(async move { (index, attempt.await) });
                    until(|| liveness.heard() + STAGGER, attempts.next()).await.flatten()
                }
                None if attempts.is_empty() => break,
                None => attempts.next().await,
            };
            match ended {
                Some((_, Outcome::Ready(connection))) => return Ok(connection),
                Some(outcome) => outcomes.push(outcome),
                None => {}
            }
        }
        outcomes.sort_by_key(|(index, _)| *index);
        best_of(outcomes.into_iter().map(|(_, outcome)| outcome))
    }

    async fn attempt(
        &self,
        address: &Address,
        liveness: Liveness,
        wanted: Wanted,
        has_alternative: bool,
    ) -> Outcome {
        let socket = match in_time(&liveness, TcpStream::connect(address.as_str())).await {
            Ok(socket) => socket,
            Err(failure) => return Outcome::Failed(DialFailure::unreachable(address, failure)),
        };
        // The other machine has answered, which is a sign of life too.
        liveness.received(1);
        match in_time(&liveness, self.shake_hands(address, socket, &liveness)).await {
            Ok(connection) if Some(connection.broker) == self.own_broker => {
                Outcome::Refused(error!(Invalid, "the broker at {address} is this one"))
            }
            Ok(connection) if connection.is_relay && wanted == Wanted::Root => Outcome::Refused(
                error!(Denied, "the broker at {address} is a relay, which only serves readers")
                    .with_hint("use the address of the zone's main broker"),
            ),
            Ok(connection) if !has_alternative || connection.is_ready().await => Outcome::Ready(connection),
            Ok(connection) => Outcome::Unready(connection),
            Err(failure) => match tls::refusal(&failure) {
                Some(refusal) => Outcome::Refused(refusal.during(format_args!("cannot use {address}"))),
                None => Outcome::Failed(DialFailure::in_handshake(address, failure)),
            },
        }
    }

    async fn shake_hands(
        &self,
        address: &Address,
        socket: TcpStream,
        liveness: &Liveness,
    ) -> io::Result<Connection> {
        let name = ServerName::from(socket.peer_addr()?.ip());
        let mut stream = self.connector.connect(name, Socket::new(socket, liveness.clone())?).await?;
        stream.get_mut().1.set_buffer_limit(Some(WRITE_BYTES_MAX));
        let credential = tls::peer(stream.get_ref().1).ok_or(io::ErrorKind::InvalidData)?;
        let mut stream = Some(TokioIo::new(Watched::new(stream, liveness.clone())));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::ConnectionReset)))
        });
        let transport = Endpoint::from_static("http://broker")
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .executor(Executor)
            .connect_with_connector(once)
            .await
            .map_err(io::Error::other)?;
        Ok(Connection {
            channel: Channel { transport, traffic: self.traffic.clone() },
            broker: credential.key.id(),
            address: address.clone(),
            is_relay: credential.is_relay(),
        })
    }
}

async fn in_time<T>(liveness: &Liveness, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let outcome = timeout(HANDSHAKE_TIME_MAX, liveness.unless_silent(SILENCE_MAX, step)).await;
    outcome.ok().flatten().unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
}

impl Connection {
    /// Whether the broker answers, and can serve now. Any other refusal is left for the call that follows to report.
    pub async fn is_ready(&self) -> bool {
        let limit = SILENCE_MAX + self.traffic().lag();
        let answer = timeout(limit, self.rpc().ready(ReadyRequest {})).await;
        match answer {
            Ok(Ok(_)) => true,
            Ok(Err(status)) => from_status(status).kind() != ErrorKind::Unavailable,
            Err(_) => false,
        }
    }
}

/// What to make of the addresses' outcomes, in their order.
fn best_of(outcomes: impl Iterator<Item = Outcome>) -> Result<Connection> {
    let mut refused = None;
    let mut failures = Vec::new();
    for outcome in outcomes {
        match outcome {
            // If the broker is not ready, the first call says why.
            Outcome::Ready(connection) | Outcome::Unready(connection) => return Ok(connection),
            Outcome::Refused(refusal) => refused = Some(refusal),
            Outcome::Failed(failure) => failures.push(failure),
        }
    }
    match refused {
        Some(refusal) if failures.is_empty() => Err(refusal),
        _ => Err(no_broker(&failures)),
    }
}
