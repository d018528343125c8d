//! The socket under TLS. Signs of life are counted here, since one TLS record can take seconds on a slow link.

use std::{
    io,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
    task::yield_now,
    time::Instant,
};

use crate::{
    Traffic, heap,
    keepalive::{KeepAlive, Pace},
    lock,
    traffic::until,
};

/// By itself, rustls reads 4 KiB at a time. A socket reads twice what it got the last time, within these limits.
const READ_BYTES_MIN: usize = 1 << 10;
const READ_BYTES_MAX: usize = 256 << 10;
/// What is read ahead of HTTP/2 while a write is blocked.
const AHEAD_BYTES_MAX: usize = 16 << 10;

/// The signs of life on one connection. A broker finds it among the extensions of each request.
#[derive(Clone, Debug)]
pub struct Liveness {
    keepalive: Arc<Mutex<KeepAlive>>,
    pub(crate) traffic: Traffic,
}

impl Liveness {
    pub(crate) fn new(pace: Pace, traffic: Traffic) -> Self {
        Self { keepalive: Arc::new(Mutex::new(KeepAlive::new(pace, Instant::now()))), traffic }
    }

    /// When the peer's last byte came, or else when the connection was begun.
    pub fn heard(&self) -> Instant {
        self.keepalive().heard()
    }

    /// Awaits `work`, unless the peer sends nothing for `limit`.
    pub async fn unless_silent<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let began = Instant::now();
        until(|| self.heard().max(began) + limit, work).await
    }

    pub(crate) fn keepalive(&self) -> MutexGuard<'_, KeepAlive> {
        lock(&self.keepalive)
    }

    pub(crate) fn received(&self, bytes: usize) {
        let now = Instant::now();
        let mut keepalive = self.keepalive();
        if keepalive.received(bytes, now) {
            self.traffic.note_movement(now, keepalive.lag());
        }
    }
}

pub struct Socket {
    stream: TcpStream,
    liveness: Liveness,
    /// What is left of the last read. Its memory is freed with its last byte, so an idle connection holds none.
    unread: BytesMut,
    /// What was read after that, while a write was blocked.
    ahead: BytesMut,
    /// The size of the next read.
    read_bytes: usize,
    /// What has been read since the task last gave way to others.
    turn_bytes: usize,
}

impl Socket {
    pub fn new(stream: TcpStream, liveness: Liveness) -> io::Result<Self> {
        heap::keep_buffers();
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            liveness,
            unread: BytesMut::new(),
            ahead: BytesMut::new(),
            read_bytes: READ_BYTES_MIN,
            turn_bytes: 0,
        })
    }

    /// Reads up to `capacity` bytes. It gives none at the end of the stream.
    fn poll_stream(&mut self, task: &mut Context, capacity: usize) -> Poll<io::Result<BytesMut>> {
        ready!(self.stream.poll_read_ready(task))?;
        let mut bytes = BytesMut::with_capacity(capacity);
        if ready!(pin!(self.stream.read_buf(&mut bytes)).poll(task))? > 0 {
            self.liveness.received(bytes.len());
        }
        Poll::Ready(Ok(bytes))
    }

    /// The bytes that follow those which have been handed on.
    fn poll_more(&mut self, task: &mut Context) -> Poll<io::Result<BytesMut>> {
        if !self.ahead.is_empty() {
            return Poll::Ready(Ok(std::mem::take(&mut self.ahead)));
        }
        let turn_bytes = std::mem::take(&mut self.turn_bytes);
        if turn_bytes >= READ_BYTES_MAX {
            // A bulk sender would otherwise keep this thread from looking at the other sockets.
            ready!(pin!(yield_now()).poll(task));
        }
        let bytes = ready!(self.poll_stream(task, self.read_bytes))?;
        self.turn_bytes = turn_bytes + bytes.len();
        self.read_bytes = (2 * bytes.len()).max(self.read_bytes / 2).clamp(READ_BYTES_MIN, READ_BYTES_MAX);
        Poll::Ready(Ok(bytes))
    }

    /// HTTP/2 stops reading while the answer to a probe waits behind a blocked write. On a slow link that lasts for
    /// minutes, in which the peer must still be heard.
    fn read_ahead(&mut self, task: &mut Context) -> io::Result<()> {
        if self.ahead.len() >= AHEAD_BYTES_MAX {
            return Ok(());
        }
        if let Poll::Ready(bytes) = self.poll_stream(task, READ_BYTES_MIN)?
            && !bytes.is_empty()
        {
            self.ahead.extend_from_slice(&bytes);
            task.waker().wake_by_ref();
        }
        Ok(())
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = ready!(self.poll_more(task))?;
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(task, parts);
        match written {
            Poll::Ready(_) => self.liveness.keepalive().sent(),
            Poll::Pending => self.read_ahead(task)?,
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

#[tokio::test]
async fn a_peer_is_heard_while_a_write_is_blocked_and_nobody_reads() {
    use tokio::io::AsyncWriteExt;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let liveness = Liveness::new(Pace::BROKER, Traffic::default());
    let mut socket = Socket::new(listener.accept().await.unwrap().0, liveness.clone()).unwrap();
    let began = liveness.heard();
    peer.write_all(b"one").await.unwrap();
    let heard = async {
        while liveness.heard() == began {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let mut endless = tokio::io::repeat(0);
    tokio::select! {
        _ = tokio::io::copy(&mut endless, &mut socket) => unreachable!("the peer reads nothing"),
        heard = tokio::time::timeout(Duration::from_secs(60), heard) => heard.unwrap(),
    }
    peer.write_all(b"two").await.unwrap();
    let mut read = [0; 6];
    socket.read_exact(&mut read).await.unwrap();
    assert_eq!(&read, b"onetwo");
}
