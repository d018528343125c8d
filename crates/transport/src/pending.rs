//! Pending connections. Anyone can finish a handshake, so a connection has a time limit, and may be closed to make
//! room, until the broker admits a call on it.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context as Task, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{Notify, mpsc, oneshot},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use veilbus_envelope::Result;

use crate::{
    HANDSHAKE_TIME_MAX, Liveness, Peer, Traffic, WRITE_BYTES_MAX,
    accept::next_connection,
    keepalive::Pace,
    permits::{Permit, Permits},
    socket::Socket,
    tls,
    watched::Watched,
};

/// The time allowed for the caller's first byte, and again from the end of the handshake to the first admitted call.
const STEP_TIME_MAX: Duration = Duration::from_secs(10);
const PENDING_MAX: usize = 1024;
/// With [`PENDING_MAX`] connections pending, one that has sent nothing makes room after this time, so that idle
/// sockets cannot keep members out.
const CROWDED_IDLE_TIME_MAX: Duration = Duration::from_secs(2);
/// Any other pending connection makes room after this time. It is enough for a handshake at 32 kbit/s, so that a crowd
/// of slow members does not push itself out for ever, and less than a client waits for the broker's first byte.
const CROWDED_TIME_MAX: Duration = Duration::from_secs(8);

type Accepted = mpsc::Sender<Authenticated>;
type Stream = Watched<TlsStream<Socket>>;

/// What the calls of one connection share.
pub struct ConnectionState {
    pub peer: Peer,
    pub liveness: Liveness,
    permit: OnceLock<Permit>,
    admitted: Notify,
}

impl ConnectionState {
    /// Takes a permit for the connection, unless it has one, so that it is pending no longer.
    pub fn admit(&self, permits: &Permits) -> Result<()> {
        if self.permit.get().is_none() && self.permit.set(permits.take(self.peer.id)?).is_ok() {
            self.admitted.notify_one();
        }
        Ok(())
    }
}

/// A connection on which no call has been admitted.
struct Pending {
    accepted_at: Instant,
    liveness: Liveness,
    task: JoinHandle<Option<()>>,
}

impl Pending {
    fn must_make_room(&self) -> bool {
        let has_spoken = self.liveness.heard() > self.accepted_at;
        let time_max = if has_spoken { CROWDED_TIME_MAX } else { CROWDED_IDLE_TIME_MAX };
        self.accepted_at.elapsed() >= time_max
    }
}

/// Accepts connections for ever, and sends each to `accepted` once it has finished its handshake.
pub async fn accept(listener: TcpListener, acceptor: TlsAcceptor, accepted: Accepted) {
    let mut pending = VecDeque::<Pending>::new();
    loop {
        if pending.len() == PENDING_MAX {
            pending.retain(|connection| !connection.task.is_finished());
        }
        if pending.len() == PENDING_MAX {
            match pending.iter().position(Pending::must_make_room).and_then(|index| pending.remove(index)) {
                Some(connection) => connection.task.abort(),
                None => sleep(Duration::from_millis(10)).await,
            }
            continue;
        }
        let (socket, _) = next_connection(&listener).await;
        let liveness = Liveness::new(Pace::BROKER, Traffic::default());
        let accepted_at = liveness.heard();
        let task = tokio::spawn(authenticate(socket, liveness.clone(), acceptor.clone(), accepted.clone()));
        pending.push_back(Pending { accepted_at, liveness, task });
    }
}

/// Does the handshake, and hands the connection on. If this ends or is aborted before a call has been admitted, the
/// connection closes.
async fn authenticate(
    socket: TcpStream,
    liveness: Liveness,
    acceptor: TlsAcceptor,
    accepted: Accepted,
) -> Option<()> {
    timeout(STEP_TIME_MAX, socket.readable()).await.ok()?.ok()?;
    let socket = Socket::new(socket, liveness.clone()).ok()?;
    // Silence says nothing here: the broker's part of the handshake may be on its way for most of this time.
    let mut stream = timeout(HANDSHAKE_TIME_MAX, acceptor.accept(socket)).await.ok()?.ok()?;
    stream.get_mut().1.set_buffer_limit(Some(WRITE_BYTES_MAX));
    let credential = Arc::new(tls::peer(stream.get_ref().1)?);
    let peer = Peer { id: credential.key.id(), credential, time: None };
    let stream = Watched::new(stream, liveness.clone());
    let call_time_max = STEP_TIME_MAX + liveness.keepalive().lag();
    let connection =
        Arc::new(ConnectionState { peer, liveness, permit: OnceLock::new(), admitted: Notify::new() });
    let (mut still_pending, pending_end) = oneshot::channel();
    accepted
        .send(Authenticated { stream, connection: connection.clone(), pending_end: Some(pending_end) })
        .await
        .ok()?;
    tokio::select! {
        admitted = timeout(call_time_max, connection.admitted.notified()) => admitted.ok(),
        () = still_pending.closed() => None,
    }
}

/// A connection whose caller has proved its key.
pub struct Authenticated {
    stream: Stream,
    pub connection: Arc<ConnectionState>,
    /// This resolves when the connection stops being pending, with a permit or without.
    pending_end: Option<oneshot::Receiver<Infallible>>,
}

impl Authenticated {
    /// The stream, unless the connection has been given up with no admitted call.
    fn stream(&mut self, task: &mut Task) -> io::Result<Pin<&mut Stream>> {
        self.pending_end.take_if(|pending_end| Pin::new(pending_end).poll(task).is_ready());
        if self.pending_end.is_none() && self.connection.permit.get().is_none() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl AsyncRead for Authenticated {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Task, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.stream(task)?.poll_read(task, buffer)
    }
}

impl AsyncWrite for Authenticated {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Task, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream(task)?.poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Task,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stream(task)?.poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Task) -> Poll<io::Result<()>> {
        self.stream(task)?.poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Task) -> Poll<io::Result<()>> {
        self.stream(task)?.poll_shutdown(task)
    }
}
