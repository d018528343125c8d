//! The limit on what a WebSocket takes from a client that has not logged in.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::peer::Admission;

/// A WebSocket message is held whole before the gateway sees any of it, so the gateway's own limit on a first
/// request comes too late.
pub const RATION_BYTES: usize = 512 << 10;

/// A stream whose reads fail after [`RATION_BYTES`], unless its client has been admitted by then.
pub struct Rationed<S> {
    stream: S,
    admission: Admission,
    read_bytes: usize,
}

impl<S> Rationed<S> {
    pub fn new(stream: S, admission: Admission) -> Self {
        Self { stream, admission, read_bytes: 0 }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Rationed<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.read_bytes >= RATION_BYTES && !self.admission.is_granted() {
            let text = "the client sent too much before it logged in";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, text)));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.read_bytes = self.read_bytes.saturating_add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Rationed<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
