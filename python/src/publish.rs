//! Sending messages, streams and readings.

use std::sync::Arc;

use pyo3::{
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyDict, PyIterator},
};
use tokio::{
    io::{AsyncWriteExt, DuplexStream},
    sync::Mutex,
};
use veilbus_client as sdk;

use crate::{
    arguments::{self, Payload},
    engine::{Engine, Owned},
    errors::raise,
    feed::Feed,
    job::{Job, Value},
    keeper::{Kept, Sender},
    receipt::{AsyncReceipt, Ticket},
    turn::Turn,
};

const PIPE_BYTES: usize = 1 << 20;

#[pyclass(frozen, module = "veilbus._native")]
pub struct Publisher {
    kept: Owned<Arc<Kept<sdk::Publisher>>>,
    turn: Turn,
}

/// What a `send` gives at once.
#[derive(IntoPyObject)]
pub enum Sent<R> {
    Queued(R),
    /// The caller has to wait or to give way, and the job then gives the receipt.
    Later(Job),
}

/// Carries the payload of one message.
#[pyclass(frozen, module = "veilbus._native")]
pub struct Pipe(Owned<Arc<Mutex<DuplexStream>>>);

#[pyclass(frozen, module = "veilbus._native")]
pub struct Contributor(pub Owned<Arc<Kept<Mutex<sdk::Contributor>>>>);

impl Publisher {
    pub fn new(kept: Owned<Arc<Kept<sdk::Publisher>>>) -> Self {
        Self { kept, turn: Turn::default() }
    }

    /// Queues one message, for a receipt of the class `R`.
    pub fn send_for<R: Value + From<Ticket>>(
        &self,
        payload: Bound<PyAny>,
        labels: Option<&Bound<PyDict>>,
    ) -> PyResult<Sent<R>> {
        let py = payload.py();
        let payload = Payload::of(payload)?;
        let payload = payload.bytes()?;
        let labels = arguments::labels(labels)?;
        let engine = self.kept.engine;
        engine.check()?;
        let queued = self.kept.try_send(payload, &labels).map_err(raise)?;
        let must_pause = self.turn.step() || engine.ending.has_begun();
        let job = match queued {
            Some(receipt) if !must_pause => {
                return Ok(Sent::Queued(Ticket::new(engine, &self.kept, receipt).into()));
            }
            Some(receipt) => engine.attempt(py, issue::<R>(engine, self.kept.clone(), receipt))?,
            None => {
                let publisher = self.kept.clone();
                let payload = payload.to_vec();
                engine.attempt(py, async move {
                    let receipt = publisher.send(&payload, &labels).await?;
                    issue::<R>(engine, publisher, receipt).await
                })?
            }
        };
        self.turn.end();
        Ok(Sent::Later(job))
    }
}

#[pymethods]
impl Publisher {
    fn send(&self, payload: Bound<PyAny>, labels: &Bound<PyDict>) -> PyResult<Sent<AsyncReceipt>> {
        self.send_for(payload, Some(labels))
    }

    fn feed(&self, messages: Bound<PyIterator>, labels: Bound<PyDict>) -> PyResult<Feed> {
        Feed::new(self.kept.engine.own(self.kept.clone()), messages, labels)
    }

    fn upload(&self, labels: &Bound<PyDict>) -> PyResult<(Pipe, Job)> {
        let labels = arguments::labels(Some(labels))?;
        let engine = self.kept.engine;
        let publisher = self.kept.clone();
        let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
        let writer = Arc::new(Mutex::new(writer));
        let pipe = Pipe(engine.own(writer.clone()));
        let upload = async move {
            // A dropped writer would look like the payload's end, and a part would be published as the whole.
            let _kept = writer;
            let receipt = publisher.send_stream(reader, &labels).await?;
            issue::<AsyncReceipt>(engine, publisher, receipt).await
        };
        Ok((pipe, engine.spawn(upload)?))
    }

    fn flush(&self, py: Python) -> PyResult<Job> {
        let publisher = self.kept.clone();
        self.kept.engine.attempt(py, async move { publisher.flush().await })
    }

    fn finish(&self, py: Python) -> PyResult<Job> {
        let publisher = self.kept.clone();
        self.kept.engine.attempt(py, async move { publisher.finish().await })
    }
}

/// Gives the receipt of a message that is queued, unless the end of the process may have missed it.
async fn issue<R: From<Ticket>>(
    engine: &'static Engine,
    publisher: Arc<Kept<sdk::Publisher>>,
    receipt: sdk::Receipt,
) -> sdk::Result<R> {
    engine.ending.stall_if_begun().await;
    Ok(Ticket::new(engine, &publisher, receipt).into())
}

#[pymethods]
impl Pipe {
    /// An empty piece ends the payload. The result says whether the upload wants more.
    fn write(&self, py: Python, piece: PyBackedBytes) -> PyResult<Job> {
        let writer = self.0.clone();
        self.0.engine.attempt(py, async move {
            let mut writer = writer.lock().await;
            let written =
                if piece.is_empty() { writer.shutdown().await } else { writer.write_all(&piece).await };
            Ok(written.is_ok() && !piece.is_empty())
        })
    }
}

#[pymethods]
impl Contributor {
    fn send_all(&self, readings: Vec<Vec<(String, i64)>>) -> PyResult<Job> {
        let contributor = self.0.clone();
        let readings: Vec<_> = readings.into_iter().map(reading).collect();
        self.0.engine.spawn(async move { contributor.lock().await.send_all(&readings).await })
    }

    fn finish(&self, py: Python) -> PyResult<Job> {
        let contributor = self.0.clone();
        self.0.engine.attempt(py, async move { contributor.finish().await })
    }
}

fn reading(values: Vec<(String, i64)>) -> sdk::Reading {
    let mut reading = sdk::Reading::new();
    for (field, value) in values {
        reading = reading.value(field, value);
    }
    reading
}
