//! Getting a message's payload piece by piece, from the broker or from a sealed stream's spool.

use bytes::Bytes;
use tonic::Streaming;
use veilbus_core::{faults, verify::Why};
use veilbus_envelope::{ErrorKind, Result, chunk::Manifest, error};
use veilbus_transport::from_status;
use veilbus_wire as wire;

use crate::{
    client::Client,
    message::{ChunkSource, Message},
};

/// A payload on its way from the broker. It resumes by itself after a break.
#[derive(Debug)]
pub struct Download {
    message: Message,
    /// The number of the next piece.
    index: u64,
    stream: Option<Streaming<wire::Chunk>>,
}

impl Message {
    /// The whole payload, in memory. Look at [`Self::size`] first, or use [`Self::download`].
    pub async fn bytes(&self) -> Result<Bytes> {
        if let Some(bytes) = self.verified.inline_bytes() {
            return Ok(bytes);
        }
        let mut download = self.download();
        let mut whole = Vec::new();
        while let Some(piece) = download.next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }

    /// The payload piece by piece, in constant memory, whatever its size.
    pub fn download(&self) -> Download {
        Download { message: self.clone(), index: 0, stream: None }
    }
}

impl Download {
    /// The next piece, verified, or `None` once the payload is whole. After an error it is incomplete:
    /// [`Gone`](ErrorKind::Gone) if retention overtook it, and
    /// [`Tampered`](ErrorKind::Tampered) if a piece was altered or withheld.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let Some(chunks) = self.message.chunks.clone() else {
            let is_first = std::mem::replace(&mut self.index, 1) == 0;
            return Ok(self.message.verified.inline_bytes().filter(|_| is_first));
        };
        let manifest = &chunks.payload.manifest;
        if self.index == manifest.upload().chunks {
            return Ok(None);
        }
        let piece = match &chunks.source {
            ChunkSource::Broker { client, retries_for_ever } => {
                self.fetch_with_retries(client, manifest, *retries_for_ever).await
            }
            ChunkSource::Spool(spool) => {
                spool.chunk(self.index).and_then(|chunk| manifest.open(self.index, &chunk))
            }
        };
        let seq = self.message.seq();
        let piece = piece.map_err(|cause| cause.during(format_args!("message {seq} is incomplete")))?;
        self.index += 1;
        Ok(Some(piece))
    }

    async fn fetch_with_retries(
        &mut self,
        client: &Client,
        manifest: &Manifest,
        for_ever: bool,
    ) -> Result<Bytes> {
        let mut retrier = client.retrier(for_ever);
        loop {
            let mut failure = match retrier.bound(self.fetch(client, manifest)).await {
                Ok(piece) => return Ok(piece),
                Err(failure) => failure,
            };
            self.stream = None;
            if failure.kind() == ErrorKind::Gone
                && let Err(doubt) = check_may_expire(client, self.message.topic()).await
            {
                failure = doubt;
            }
            retrier.after(failure).await?;
        }
    }

    async fn fetch(&mut self, client: &Client, manifest: &Manifest) -> Result<Bytes> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let request = wire::FetchRequest {
                    topic: self.message.topic().to_owned(),
                    seq: self.message.seq(),
                    from_chunk: self.index,
                };
                let response = client.connection().await?.rpc().fetch(request).await;
                self.stream.insert(response.map_err(from_status)?.into_inner())
            }
        };
        match stream.message().await.map_err(from_status)? {
            Some(chunk) => manifest.open(self.index, &chunk.chunk),
            None => Err(error!(Tampered: Gap, "the broker stopped before chunk {}", self.index)),
        }
    }
}

/// Only a topic with retention can lose a message honestly.
async fn check_may_expire(client: &Client, topic: &str) -> Result<()> {
    let (_, ledger) = client.topic(&topic.parse()?).await?;
    match ledger.topic(topic) {
        Some(topic) if Why::expiry(&ledger.provenance(topic)?) == Why::Expired => Ok(()),
        _ => Err(faults::false_expiry()),
    }
}
