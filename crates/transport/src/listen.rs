//! The listening end: tells each call whose key is behind it, and holds it to its limits.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};
use tokio_rustls::TlsAcceptor;
use tonic::{body::Body, codegen::http};
use tower::ServiceExt;
use veilbus_envelope::{
    Result,
    identity::{Credential, Identity},
    signature::KeyId,
};

use crate::{
    CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, MESSAGE_BYTES_MAX, STREAM_WINDOW_BYTES,
    codec::prefixes_first,
    executor::Executor,
    grpc::broker_server::{Broker, BrokerServer},
    pending::{self, Authenticated, ConnectionState},
    permits::{PERMITS_PER_KEY_MAX, Permits},
    stated_time, tls, to_status,
};

/// The calls whose requests carry a statement, a key, a capsule or a reading.
const LARGE_CALLS: [&str; 5] = ["/Statements", "/Publish", "/Contribute", "/Push", "/Post"];
/// The limit on the request of any other call.
const REQUEST_BYTES_MAX: usize = 4 << 20;

/// The key that a caller proved, and what it showed with it.
#[derive(Clone)]
pub struct Peer {
    pub id: KeyId,
    pub credential: Arc<Credential>,
    /// The time since 1970 by its clock, if it has stated that with the call.
    pub time: Option<Duration>,
}

/// Serves until `stop` resolves and the calls that are open have ended. `admit` sees each call's peer and path
/// before any of its body is read, and what it returns goes with the request as an extension.
pub async fn serve<Caller: Clone + Send + Sync + 'static, F: Future<Output = Result<Caller>> + Send>(
    listener: TcpListener,
    identity: &Arc<Identity>,
    appointment: Bytes,
    broker: impl Broker,
    admit: impl Fn(Peer, &str) -> F + Clone + Send + Sync + 'static,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let acceptor = TlsAcceptor::from(Arc::new(tls::server(identity, appointment)));
    let service = BrokerServer::new(broker);
    let permits = Permits::default();
    let answer = move |connection: Arc<ConnectionState>, mut request: http::Request<Body>| {
        let is_large = LARGE_CALLS.iter().any(|call| request.uri().path().ends_with(call));
        let bytes_max = if is_large { MESSAGE_BYTES_MAX } else { REQUEST_BYTES_MAX };
        let service = service.clone().max_decoding_message_size(bytes_max);
        let admit = admit.clone();
        let permits = permits.clone();
        async move {
            let peer = Peer { time: stated_time::read(request.headers()), ..connection.peer.clone() };
            let admitted = admit(peer, request.uri().path());
            let permit = admitted.await.and_then(|caller| {
                request.extensions_mut().insert(caller);
                request.extensions_mut().insert(connection.liveness.clone());
                connection.admit(&permits)?;
                permits.take(connection.peer.id)
            });
            let permit = match permit {
                Ok(permit) => permit,
                Err(refusal) => return Ok(to_status(refusal).into_http()),
            };
            // A call lasts for as long as its answer's body.
            let holding_permit = move |frame| {
                let _ = &permit;
                frame
            };
            let answer = service.oneshot(request).await;
            answer.map(|answer| answer.map(|body| Body::new(body.map_frame(holding_permit))))
        }
    };
    let (accepted, mut incoming) = mpsc::channel(64);
    // Each connection holds a receiver until it has ended.
    let stopping = watch::Sender::new(false);
    let spawn_each = async {
        while let Some(stream) = incoming.recv().await {
            tokio::spawn(serve_connection(stream, answer.clone(), stopping.subscribe()));
        }
    };
    tokio::select! {
        () = pending::accept(listener, acceptor, accepted) => {}
        () = spawn_each => {}
        () = stop => {}
    }
    drop(incoming);
    stopping.send_replace(true);
    stopping.closed().await;
    Ok(())
}

/// Answers a connection's calls. Once `stopping` is set it takes no new ones, and ends after the last.
async fn serve_connection<F>(
    stream: Authenticated,
    answer: impl Fn(Arc<ConnectionState>, http::Request<Body>) -> F,
    mut stopping: watch::Receiver<bool>,
) where
    F: Future<Output = Result<http::Response<Body>, Infallible>> + Send + 'static,
{
    let connection = stream.connection.clone();
    let service = service_fn(move |request: http::Request<Incoming>| {
        answer(connection.clone(), request.map(Body::new).map(prefixes_first))
    });
    let serving = http2::Builder::new(Executor)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES_MAX)
        // The permits run out first. Past HTTP/2's limit a call would wait in silence, and not be refused.
        .max_concurrent_streams(PERMITS_PER_KEY_MAX as u32)
        .serve_connection(TokioIo::new(stream), service);
    let mut serving = pin!(serving);
    // A connection that fails is the caller's to report.
    tokio::select! {
        _ = &mut serving => return,
        _ = stopping.wait_for(|is_stopping| *is_stopping) => {}
    }
    serving.as_mut().graceful_shutdown();
    drop(serving.await);
}
