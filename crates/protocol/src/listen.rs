//! The listening end: accepts connections, and tells each call whose key is behind it.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context as Task, Poll},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    body::Body,
    codegen::http,
    transport::{Server, server::Connected},
};
use tower::ServiceExt;
use veilbus_envelope::{
    Context, Result,
    identity::{Credential, Identity},
    signature::KeyId,
};

use crate::{
    CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, MESSAGE_BYTES_MAX, STREAM_WINDOW_BYTES, tls, to_status,
    wire::broker_server::{Broker, BrokerServer},
};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);
const HANDSHAKES_MAX: usize = 1024;
const STREAMS_PER_CONNECTION_MAX: u32 = 1024;
/// By itself, rustls reads 4 KiB at a time.
const READ_BYTES: usize = 32 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// The key that a caller proved, and what it showed with it.
#[derive(Clone)]
pub struct Peer {
    pub id: KeyId,
    pub credential: Arc<Credential>,
}

/// Serves until `stop` resolves and the calls that are open have ended. `admit` sees each call before any of its
/// body is read, and what it returns goes with the request as an extension.
pub async fn serve<Caller: Clone + Send + Sync + 'static, F: Future<Output = Result<Caller>> + Send>(
    listener: TcpListener,
    identity: &Arc<Identity>,
    appointment: Bytes,
    broker: impl Broker,
    admit: impl Fn(Peer) -> F + Clone + Send + Sync + 'static,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(tls::server(identity, appointment)));
    let (accepted, incoming) = mpsc::channel(64);
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES_MAX)
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(4 * PING_INTERVAL));
    let service = BrokerServer::new(broker).max_decoding_message_size(MESSAGE_BYTES_MAX);
    let service = tower::service_fn(move |mut request: http::Request<Body>| {
        let (service, admit) = (service.clone(), admit.clone());
        async move {
            let peer = request.extensions().get().cloned().expect("every connection is authenticated");
            match admit(peer).await {
                Ok(caller) => drop(request.extensions_mut().insert(caller)),
                Err(refusal) => return Ok(to_status(refusal).into_http()),
            }
            service.oneshot(request).await
        }
    });
    let (stopped, has_stopped) = oneshot::channel::<()>();
    let accepting = async {
        tokio::select! {
            () = accept(listener, acceptor, accepted) => drop(stopped),
            () = stop => drop(stopped),
        }
    };
    let incoming = ReceiverStream::new(incoming);
    let serving = server.serve_with_incoming_shutdown(service, incoming, async { drop(has_stopped.await) });
    tokio::join!(serving, accepting).0.context("the server stopped")
}

async fn accept(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    accepted: mpsc::Sender<io::Result<Authenticated>>,
) {
    let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let (acceptor, accepted) = (acceptor.clone(), accepted.clone());
        tokio::spawn(async move {
            if let Some(connection) = authenticate(socket, acceptor).await {
                // This fails only when the server is gone, and dropping the connection is then right.
                drop(accepted.send(Ok(connection)).await);
            }
            drop(permit);
        });
    }
}

async fn authenticate(socket: TcpStream, acceptor: TlsAcceptor) -> Option<Authenticated> {
    socket.set_nodelay(true).ok()?;
    let socket = BufReader::with_capacity(READ_BYTES, socket);
    let stream = timeout(HANDSHAKE_TIME_MAX, acceptor.accept(socket)).await.ok()?.ok()?;
    let credential = Arc::new(tls::peer(stream.get_ref().1)?);
    Some(Authenticated { peer: Peer { id: credential.key.id(), credential }, stream })
}

struct Authenticated {
    stream: TlsStream<BufReader<TcpStream>>,
    peer: Peer,
}

impl Connected for Authenticated {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Authenticated {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Task, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl AsyncWrite for Authenticated {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Task, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Task,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Task) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Task) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
