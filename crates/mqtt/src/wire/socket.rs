//! The two directions of a client's socket, each with its buffer.

use std::time::Duration;

use bytes::BytesMut;
use rmqtt_codec::v5::{self, DisconnectReasonCode as Code, Packet};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{Decoder, Encoder, Refusal};

const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES_MAX: usize = 128 << 10;
const WRITE_BYTES: usize = 128 << 10;
/// A larger buffer is given back after its flush, since most clients are idle most of the time.
const KEPT_BYTES_MAX: usize = 16 << 10;
/// A client that takes no byte for this long is given up, whatever its keep-alive.
const STALL_MAX: Duration = Duration::from_secs(60);

pub struct Input {
    socket: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
    /// The size of the next read, which grows for a busy client only.
    read_bytes: usize,
    last_packet_bytes: usize,
    decoder: Decoder,
}

pub struct Output {
    socket: Box<dyn AsyncWrite + Send + Unpin>,
    buffer: BytesMut,
    /// How much of the buffer a flush has begun to write. The client may have part of a packet from it.
    begun_bytes: usize,
    encoder: Encoder,
}

/// Both halves speak MQTT 3.1.1 until [`Input::connect`] finds otherwise.
pub fn split(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> (Input, Output) {
    let (reader, writer) = tokio::io::split(socket);
    let input = Input {
        socket: Box::new(reader),
        buffer: BytesMut::new(),
        read_bytes: READ_BYTES_MIN,
        last_packet_bytes: 0,
        decoder: Decoder::default(),
    };
    let output = Output {
        socket: Box::new(writer),
        buffer: BytesMut::new(),
        begun_bytes: 0,
        encoder: Encoder::default(),
    };
    (input, output)
}

impl Input {
    /// Reads the first packet. Even if that is refused, `output` is set to the client's version and limits.
    pub async fn connect(&mut self, output: &mut Output) -> Result<Box<v5::Connect>, Refusal> {
        loop {
            let connect = self.decoder.connect(&mut self.buffer);
            output.encoder = self.decoder.encoder();
            match connect? {
                Some(connect) => return Ok(connect),
                None => self.fill().await?,
            }
        }
    }

    /// Whether the CONNECT had the top bit of its protocol level set, as that of Mosquitto's bridge does.
    pub fn is_bridge(&self) -> bool {
        self.decoder.is_bridge()
    }

    /// The next packet among those that have been read. See [`Decoder::packet`].
    pub fn next(&mut self) -> Result<Option<Packet>, Refusal> {
        let bytes_before = self.buffer.len();
        let packet = self.decoder.packet(&mut self.buffer);
        self.last_packet_bytes = bytes_before - self.buffer.len();
        packet
    }

    /// The size of the packet that [`Self::next`] has just given.
    pub fn last_packet_bytes(&self) -> usize {
        self.last_packet_bytes
    }

    /// Reads more bytes. Dropping the future loses nothing.
    pub async fn fill(&mut self) -> Result<(), Refusal> {
        self.buffer.reserve(self.read_bytes);
        let read = self.socket.read_buf(&mut self.buffer).await?;
        self.read_bytes = (2 * read).clamp(READ_BYTES_MIN, READ_BYTES_MAX);
        if read == 0 { Err(Refusal::HUNG_UP) } else { Ok(()) }
    }

    /// Closing a socket with unread bytes resets it, and the client might not see the last packet.
    pub async fn drain(&mut self) {
        drop(tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await);
    }
}

impl Output {
    pub fn is_v5(&self) -> bool {
        self.encoder.is_v5()
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= WRITE_BYTES
    }

    /// Takes back the packets that were pushed since the last flush began.
    pub fn clear(&mut self) {
        self.buffer.truncate(self.begun_bytes);
        self.encoder.roll_back();
    }

    /// Adds a packet, or returns `false` if the client cannot be sent it. See [`Encoder::encode`].
    pub fn push(&mut self, packet: Packet) -> bool {
        self.encoder.encode(packet, &mut self.buffer)
    }

    /// Writes all that has been pushed. Dropping the future loses nothing.
    pub async fn flush(&mut self) -> Result<(), Refusal> {
        let stalled = |_| Refusal::new(Code::KeepAliveTimeout, "the client has stopped reading");
        let is_large = self.buffer.len() > KEPT_BYTES_MAX;
        self.encoder.commit();
        self.begun_bytes = self.buffer.len();
        while !self.buffer.is_empty() {
            let written =
                timeout(STALL_MAX, self.socket.write_buf(&mut self.buffer)).await.map_err(stalled)??;
            if written == 0 {
                return Err(Refusal::HUNG_UP);
            }
            self.begun_bytes = self.buffer.len();
        }
        if is_large {
            self.buffer = BytesMut::new();
        }
        Ok(timeout(STALL_MAX, self.socket.flush()).await.map_err(stalled)??)
    }

    pub async fn close(&mut self) {
        if self.flush().await.is_ok() {
            drop(self.socket.shutdown().await);
        }
    }
}
