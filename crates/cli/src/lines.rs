//! Publishing each line of an input as a message.

use std::{
    io,
    pin::Pin,
    task::{Context as Task, Poll, ready},
};

use memchr::{memchr, memchr_iter};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, ReadBuf};
use veilbus_client::{Labels, Publisher};
use veilbus_envelope::{Context, Result, chunk::CHUNK_BYTES};

/// Splits at `\n` alone. A line of any length takes constant memory.
pub struct Lines<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        Self(BufReader::with_capacity(256 << 10, input))
    }

    pub async fn send(mut self, publisher: &Publisher, labels: &Labels) -> Result<()> {
        let mut line = Vec::new();
        loop {
            self.send_buffered(publisher, labels).await?;
            // The next line runs past the end of the buffer, so it is gathered.
            line.clear();
            let mut start = (&mut self.0).take(CHUNK_BYTES as u64);
            let length = start.read_until(b'\n', &mut line).await.context("cannot read a line")?;
            match line.strip_suffix(b"\n") {
                Some(whole) => publisher.send(whole, labels).await?,
                None if length == 0 => return Ok(()),
                None if length < CHUNK_BYTES => return publisher.send(&line, labels).await.map(drop),
                None => {
                    let rest = RestOfLine { input: &mut self.0, ended: false };
                    publisher.send_stream(line.as_slice().chain(rest), labels).await?
                }
            };
        }
    }

    /// Sends the lines that lie whole in the buffer, straight from there.
    async fn send_buffered(&mut self, publisher: &Publisher, labels: &Labels) -> Result<()> {
        let buffered = self.0.buffer();
        let mut lines = Vec::new();
        let mut start = 0;
        for end in memchr_iter(b'\n', buffered) {
            lines.push(&buffered[start..end]);
            start = end + 1;
        }
        publisher.send_all(&lines, labels).await?;
        self.0.consume(start);
        Ok(())
    }
}

/// Reads up to the next newline, and drops that.
struct RestOfLine<'a, R> {
    input: &'a mut BufReader<R>,
    ended: bool,
}

impl<R: AsyncRead + Unpin> AsyncRead for RestOfLine<'_, R> {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Task, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.ended {
            return Poll::Ready(Ok(()));
        }
        let available = ready!(Pin::new(&mut *self.input).poll_fill_buf(task))?;
        let piece = &available[..available.len().min(out.remaining())];
        let newline = memchr(b'\n', piece);
        let length = newline.unwrap_or(piece.len());
        out.put_slice(&piece[..length]);
        let has_ended = newline.is_some() || available.is_empty();
        self.input.consume(length + usize::from(newline.is_some()));
        self.ended = has_ended;
        Poll::Ready(Ok(()))
    }
}
