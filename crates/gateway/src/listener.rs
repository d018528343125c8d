//! Accepting a gateway's clients.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::OwnedSemaphorePermit,
    task::JoinSet,
};
use tokio_util::either::Either;
use veilbus_transport::accept::{self, Incoming};

use crate::{
    gate::Gate,
    peer::Peer,
    rationed::Rationed,
    websocket::{Handshake, WebSocketOptions},
};

/// A listener's limit on clients that have yet to be admitted. Further ones wait in the system's backlog.
const HANDSHAKES_MAX: usize = 1024;

/// One of a gateway's ports. It speaks TLS if the gate has a certificate.
pub struct Listener {
    socket: TcpListener,
    gate: Arc<Gate>,
    framing: Framing,
}

/// How a protocol's bytes travel, within any TLS.
#[derive(Clone, Copy)]
pub enum Framing {
    Bare,
    WebSocket(WebSocketOptions),
}

/// A client that has connected, and has not been read from.
pub struct Arrival {
    pub peer: SocketAddr,
    socket: TcpStream,
    gate: Arc<Gate>,
    framing: Framing,
}

/// A client's bytes, after any TLS and WebSocket. Only plain TCP is sure to send what is written without a flush.
pub type Stream = Either<TcpStream, Box<dyn Layered>>;

/// TLS, a WebSocket, or both.
pub trait Layered: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Layered for S {}

impl Listener {
    pub fn new(socket: TcpListener, gate: Arc<Gate>, framing: Framing) -> Self {
        Self { socket, gate, framing }
    }

    /// Runs `serve` for each client, in a task of `tasks`. It must drop the permit once the client is admitted or
    /// refused, and must limit the time until then. Dropping the future closes the port.
    pub async fn accept<F>(
        self,
        tasks: &mut JoinSet<()>,
        mut serve: impl FnMut(Arrival, OwnedSemaphorePermit) -> F,
    ) -> Infallible
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let start = |Incoming { socket, peer, permit }| {
            serve(Arrival { peer, socket, gate: self.gate.clone(), framing: self.framing }, permit)
        };
        accept::spawn_each(&self.socket, HANDSHAKES_MAX, tasks, start).await
    }
}

impl Arrival {
    /// Does the handshakes of TLS and of a WebSocket, where the listener has them. A failed one is logged, and gives
    /// `None`.
    pub async fn open(self) -> Option<(Stream, Peer)> {
        let Self { peer: address, socket, gate, framing } = self;
        socket.set_nodelay(true).ok()?;
        let mut peer = Peer::new(address);
        let acceptor = gate.acceptor();
        let stream: Stream = match &acceptor {
            None => Either::Left(socket),
            Some(acceptor) => {
                let accepted = acceptor.accept(socket).await;
                let stream = accepted
                    .inspect_err(|cause| tracing::warn!("no TLS with the client at {address}: {cause}"))
                    .ok()?;
                let (_, connection) = stream.get_ref();
                peer.chain = connection.peer_certificates().unwrap_or_default().into();
                Either::Right(Box::new(stream))
            }
        };
        let Framing::WebSocket(options) = framing else { return Some((stream, peer)) };
        let handshake = Handshake { options, pages: gate.pages(), has_tls: acceptor.is_some() };
        // The box keeps the handshake's state out of the task of every client that has no WebSocket.
        match Box::pin(handshake.accept(Rationed::new(stream, peer.admission.clone()))).await {
            Ok(stream) => Some((Either::Right(Box::new(stream)), peer)),
            Err(cause) => {
                tracing::warn!("no WebSocket with the client at {address}: {cause}");
                None
            }
        }
    }
}
