//! A WebSocket as a stream of bytes, in which the bounds of frames mean nothing.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{Sink, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::{
    WebSocketStream, accept_hdr_async_with_config,
    tungstenite::{
        Error, Message,
        handshake::server::{Callback, ErrorResponse, Request, Response},
        http::{
            HeaderValue, StatusCode,
            header::{CONTENT_LENGTH, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL},
        },
        protocol::WebSocketConfig,
    },
};

use crate::origin::Pages;

/// Every connection holds a buffer of this size, even when it is idle.
const READ_BUFFER_BYTES: usize = 8 << 10;
const SENT_FRAME_BYTES_MAX: usize = 64 << 10;

/// What a protocol asks of its WebSockets.
#[derive(Clone, Copy)]
pub struct WebSocketOptions {
    /// A client that offers subprotocols must offer one of these, of which the first is preferred.
    pub subprotocols: &'static [&'static str],
    /// A larger frame or message ends the connection. Clients put a whole packet into one, so the largest must fit.
    pub message_bytes_max: usize,
}

pub struct WebSocket<S> {
    frames: WebSocketStream<S>,
    /// The rest of the last message.
    unread: Bytes,
}

/// The checks of a client's request to open a WebSocket, at any path.
pub struct Handshake<'a> {
    pub options: WebSocketOptions,
    pub pages: Pages<'a>,
    pub has_tls: bool,
}

impl Handshake<'_> {
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(self, stream: S) -> io::Result<WebSocket<S>> {
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .write_buffer_size(0)
            // This bounds the pongs that pile up for a client that sends pings and does not read.
            .max_write_buffer_size(2 * SENT_FRAME_BYTES_MAX)
            .max_frame_size(Some(self.options.message_bytes_max))
            .max_message_size(Some(self.options.message_bytes_max));
        match accept_hdr_async_with_config(stream, self, Some(config)).await {
            Ok(frames) => Ok(WebSocket { frames, unread: Bytes::new() }),
            Err(Error::Http(refusal)) => {
                let reason = refusal.into_body().unwrap_or_default();
                Err(io::Error::other(String::from_utf8_lossy(&reason)))
            }
            Err(cause) => Err(to_io(cause)),
        }
    }
}

impl Callback for Handshake<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let headers = request.headers();
        let host = headers.get(HOST).map_or("", text);
        for origin in headers.get_all(ORIGIN).iter().map(text) {
            if !self.pages.allow(origin, host, self.has_tls) {
                let reason = format!("the origin `{origin:.200}` is not among those that may connect");
                return Err(refusal(StatusCode::FORBIDDEN, reason));
            }
        }
        if headers.contains_key(SEC_WEBSOCKET_PROTOCOL) {
            let known = self.options.subprotocols;
            let offered =
                || headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().flat_map(|it| text(it).split(','));
            let Some(chosen) = known.iter().find(|name| offered().any(|offer| offer.trim() == **name)) else {
                let reason = format!("the subprotocol must be {}", known.join(" or "));
                return Err(refusal(StatusCode::BAD_REQUEST, reason));
            };
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
        }
        Ok(response)
    }
}

/// A header that is not printable ASCII reads as empty, which no check accepts.
fn text(header: &HeaderValue) -> &str {
    header.to_str().unwrap_or_default()
}

fn refusal(status: StatusCode, reason: String) -> ErrorResponse {
    let length = reason.len();
    let mut response = ErrorResponse::new(Some(reason));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    response
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for WebSocket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(Pin::new(&mut self.frames).poll_next(cx)).transpose().map_err(to_io)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(_)) => {
                    let text = "a WebSocket frame is text, and must be binary";
                    return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, text)));
                }
                // The library answers a ping or a close at the next poll, and after a close it ends the stream.
                Some(_) => {}
                None => return Poll::Ready(Ok(())),
            }
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WebSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // A frame that does not fit into the library's buffer is an error, so the buffer is emptied first.
        ready!(self.as_mut().poll_flush(cx))?;
        ready!(Pin::new(&mut self.frames).poll_ready(cx)).map_err(to_io)?;
        let count = bytes.len().min(SENT_FRAME_BYTES_MAX);
        let frame = Message::Binary(Bytes::copy_from_slice(&bytes[..count]));
        Pin::new(&mut self.frames).start_send(frame).map_err(to_io)?;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.frames).poll_flush(cx).map_err(to_io)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.frames).poll_close(cx)).map_err(to_io)?;
        Pin::new(self.frames.get_mut()).poll_shutdown(cx)
    }
}

fn to_io(cause: Error) -> io::Error {
    match cause {
        Error::Io(cause) => cause,
        cause => io::Error::other(cause),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{SinkExt, StreamExt};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio_tungstenite::client_async;

    use super::*;
    use crate::{
        peer::Admission,
        rationed::{RATION_BYTES, Rationed},
    };

    const OPTIONS: WebSocketOptions = WebSocketOptions { subprotocols: &[], message_bytes_max: 1 << 20 };

    async fn pair(
        admission: Admission,
    ) -> (WebSocketStream<DuplexStream>, WebSocket<Rationed<DuplexStream>>) {
        let (near, far) = duplex(4096);
        let handshake = Handshake { options: OPTIONS, pages: Pages::Only(&[]), has_tls: false };
        let accepting = handshake.accept(Rationed::new(far, admission));
        let (client, server) = tokio::join!(client_async("ws://localhost/any", near), accepting);
        (client.unwrap().0, server.unwrap())
    }

    #[tokio::test]
    async fn frames_join_into_one_stream_and_pings_are_answered() {
        let (mut client, mut server) = pair(Admission::default()).await;
        for message in
            [Message::binary("ab"), Message::binary(""), Message::Ping("?".into()), Message::binary("c")]
        {
            client.send(message).await.unwrap();
        }
        client.close(None).await.unwrap();
        let mut found = String::new();
        server.read_to_string(&mut found).await.unwrap();
        assert_eq!(found, "abc");
        assert_eq!(client.next().await.unwrap().unwrap(), Message::Pong("?".into()));
        assert!(client.next().await.unwrap().unwrap().is_close());
    }

    #[tokio::test]
    async fn a_large_write_waits_for_a_slow_reader() {
        let (mut client, mut server) = pair(Admission::default()).await;
        let sent: Vec<_> = (0..=250).cycle().take(1 << 20).collect();
        let write = async {
            server.write_all(&sent).await.unwrap();
            server.shutdown().await.unwrap();
        };
        let read = async {
            let mut found = Vec::new();
            while let Message::Binary(bytes) = client.next().await.unwrap().unwrap() {
                found.extend(bytes);
            }
            found
        };
        assert!(tokio::join!(write, read).1 == sent);
    }

    #[tokio::test]
    async fn text_and_messages_past_a_limit_are_errors() {
        for (message, is_admitted, is_read) in [
            (Message::text("a"), true, false),
            (Message::binary(vec![0; 2 * RATION_BYTES]), false, false),
            (Message::binary(vec![0; OPTIONS.message_bytes_max]), true, true),
            (Message::binary(vec![0; OPTIONS.message_bytes_max + 1]), true, false),
        ] {
            let admission = Admission::default();
            if is_admitted {
                admission.grant();
            }
            let (mut client, mut server) = pair(admission).await;
            let read = async move { server.read_u8().await };
            assert_eq!(tokio::join!(client.send(message), read).1.is_ok(), is_read);
        }
    }
}
