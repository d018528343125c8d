//! A verified message, and its payload piece by piece. What has to wait for a broker or a disk is in
//! `veilbus._payload`.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyDict, PyString, PyTuple},
};
use tokio::sync::Mutex;
use veilbus_client::{self as sdk, AttributeValue};

use crate::{
    engine::Owned,
    errors::{InvalidError, invalid},
    job::Job,
};

/// Copying a smaller payload again costs no more than keeping it.
const HELD_BYTES_MIN: usize = 1024;

/// What the messages of the two clients have in common. Nothing becomes a Python object before it is asked for.
#[pyclass(frozen, subclass, module = "veilbus._native")]
pub struct BaseMessage {
    source: Source,
    /// The payload, once it has been asked for, unless it is small. It is set only under the GIL.
    payload: OnceLock<Py<PyBytes>>,
}

/// A message whose publisher and contents have been verified.
///
/// Two messages are equal if they are the same message of the same topic. A pickle holds the payload in the clear.
#[pyclass(frozen, extends = BaseMessage, module = "veilbus")]
pub struct Message;

/// A message whose publisher and contents have been verified.
#[pyclass(frozen, extends = BaseMessage, name = "Message", module = "veilbus.aio")]
pub struct AsyncMessage;

#[pyclass(frozen, module = "veilbus._native")]
pub struct Download(Owned<Arc<Mutex<sdk::Download>>>);

enum Source {
    Received(Owned<sdk::Message>),
    Unpickled(Box<Metadata>),
}

/// What a pickle holds beside the payload.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct Metadata {
    topic: String,
    seq: u64,
    time_us: u64,
    publisher: String,
    zone: String,
    subject: Option<String>,
    name: Option<String>,
    headers: Vec<(String, String)>,
    attributes: Py<PyDict>,
    size: u64,
    is_late: bool,
}

impl BaseMessage {
    pub fn new(message: Owned<sdk::Message>) -> Self {
        Self { source: Source::Received(message), payload: OnceLock::new() }
    }

    /// The SDK's message, unless this one comes from a pickle.
    pub fn received(&self) -> Option<&Owned<sdk::Message>> {
        match &self.source {
            Source::Received(message) => Some(message),
            Source::Unpickled(_) => None,
        }
    }

    fn unpickled(metadata: Metadata, payload: Py<PyBytes>) -> PyClassInitializer<Self> {
        Self { source: Source::Unpickled(Box::new(metadata)), payload: payload.into() }.into()
    }

    /// What tells a message from all others. The time does so between zones or topics that share a name.
    fn identity(&self) -> (u64, SystemTime, &str, &str, &str) {
        (self.seq(), self.time(), self.topic(), self.publisher(), self.zone())
    }
}

#[pymethods]
impl BaseMessage {
    /// The topic that it was published on.
    #[getter]
    fn topic(&self) -> &str {
        match &self.source {
            Source::Received(message) => message.topic(),
            Source::Unpickled(metadata) => &metadata.topic,
        }
    }

    /// Its place in the topic's log, from 1.
    #[getter]
    fn seq(&self) -> u64 {
        match &self.source {
            Source::Received(message) => message.seq(),
            Source::Unpickled(metadata) => metadata.seq,
        }
    }

    /// When it was published, by the publisher's clock.
    #[getter]
    fn time(&self) -> SystemTime {
        match &self.source {
            Source::Received(message) => message.time(),
            Source::Unpickled(metadata) => SystemTime::UNIX_EPOCH + Duration::from_micros(metadata.time_us),
        }
    }

    /// The name under which the authority let its sender publish.
    #[getter]
    fn publisher(&self) -> &str {
        match &self.source {
            Source::Received(message) => message.publisher(),
            Source::Unpickled(metadata) => &metadata.publisher,
        }
    }

    /// The publisher's zone.
    #[getter]
    fn zone(&self) -> &str {
        match &self.source {
            Source::Received(message) => message.zone(),
            Source::Unpickled(metadata) => &metadata.zone,
        }
    }

    /// Its subject, if it has one.
    #[getter]
    fn subject(&self) -> Option<&str> {
        match &self.source {
            Source::Received(message) => message.subject(),
            Source::Unpickled(metadata) => metadata.subject.as_deref(),
        }
    }

    /// Its file name, if it is a file. The publisher chose it, so never use it as a path unchecked.
    #[getter]
    fn name(&self) -> Option<&str> {
        match &self.source {
            Source::Received(message) => message.file_name(),
            Source::Unpickled(metadata) => metadata.name.as_deref(),
        }
    }

    /// Its headers as pairs, in order. A key may repeat.
    #[getter]
    fn headers(&self) -> Vec<(String, String)> {
        match &self.source {
            Source::Received(message) => {
                message.headers().map(|(key, value)| (key.into(), value.into())).collect()
            }
            Source::Unpickled(metadata) => metadata.headers.clone(),
        }
    }

    /// The attributes that its publisher signed, on an attribute topic.
    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let message = match &self.source {
            Source::Received(message) => message,
            Source::Unpickled(metadata) => return metadata.attributes.bind(py).copy(),
        };
        let attributes = PyDict::new(py);
        for (name, value) in message.attributes() {
            let value = match value {
                AttributeValue::Flag(flag) => flag.into_py_any(py),
                AttributeValue::Integer(number) => number.into_py_any(py),
                choice => choice.to_string().into_py_any(py),
            };
            attributes.set_item(name, value?)?;
        }
        Ok(attributes)
    }

    /// The size of the payload in bytes.
    #[getter]
    fn size(&self) -> u64 {
        match &self.source {
            Source::Received(message) => message.size(),
            Source::Unpickled(metadata) => metadata.size,
        }
    }

    /// Whether it arrived after the epoch in which it was sealed, so that revoked readers may have opened it.
    #[getter]
    fn is_late(&self) -> bool {
        match &self.source {
            Source::Received(message) => message.is_late(),
            Source::Unpickled(metadata) => metadata.is_late,
        }
    }

    /// The payload as UTF-8.
    #[getter]
    fn text<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyString>> {
        if let Some(bytes) = this.get().received().and_then(|message| message.inline()) {
            return PyString::from_bytes(this.py(), bytes);
        }
        PyString::from_encoded_object(&this.getattr("payload")?, None, None)
    }

    /// The payload, unless it is still at the broker.
    #[getter]
    fn _held<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyBytes>> {
        if let Some(payload) = self.payload.get() {
            return Some(payload.bind(py).clone());
        }
        let bytes = self.received()?.inline()?;
        let payload = PyBytes::new(py, bytes);
        if bytes.len() >= HELD_BYTES_MIN {
            self._hold(payload.clone().unbind());
        }
        Some(payload)
    }

    fn _hold(&self, payload: Py<PyBytes>) {
        self.payload.get_or_init(|| payload);
    }

    fn _download(&self) -> PyResult<Download> {
        let message = self.received().ok_or_else(|| invalid("an unpickled message has nothing to fetch"))?;
        Ok(Download(message.engine.own(Arc::new(Mutex::new(message.download())))))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let payload = this.getattr("payload")?;
        let message = this.get();
        let since_1970 = message.time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let metadata = Metadata {
            topic: message.topic().into(),
            seq: message.seq(),
            time_us: since_1970.as_micros() as u64,
            publisher: message.publisher().into(),
            zone: message.zone().into(),
            subject: message.subject().map(String::from),
            name: message.name().map(String::from),
            headers: message.headers(),
            attributes: message.attributes(this.py())?.unbind(),
            size: message.size(),
            is_late: message.is_late(),
        };
        (this.get_type(), (metadata, payload)).into_pyobject(this.py())
    }

    /// A message cannot change, so it is its own copy, and copying it fetches nothing.
    fn __copy__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.identity().hash(&mut hasher);
        hasher.finish()
    }

    /// Leaves out everything that was sealed.
    fn __repr__(&self) -> String {
        format!("Message({} {} from {}, {} bytes)", self.topic(), self.seq(), self.publisher(), self.size())
    }
}

#[pymethods]
impl Message {
    #[new]
    fn unpickle(metadata: Metadata, payload: Py<PyBytes>) -> PyClassInitializer<Self> {
        BaseMessage::unpickled(metadata, payload).add_subclass(Self)
    }

    /// The whole payload. One above 512 KiB is fetched now; look at `size` first, or use `open` or `save`.
    #[getter]
    fn payload<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        match this.as_super().get()._held(this.py()) {
            Some(payload) => Ok(payload.into_any()),
            None => payload_module(this.py())?.call_method1("read_blocking", (this,)),
        }
    }

    /// The payload as a stream, in constant memory. It is whole only if its end is reached without an error.
    fn open<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        payload_module(this.py())?.call_method1("open_stream", (this,))
    }

    /// Writes the payload to a file, which appears, or is replaced, only once it is whole.
    fn save<'py>(this: &Bound<'py, Self>, path: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        payload_module(this.py())?.call_method1("save_blocking", (this, path))
    }
}

#[pymethods]
impl AsyncMessage {
    #[new]
    fn unpickle(metadata: Metadata, payload: Py<PyBytes>) -> PyClassInitializer<Self> {
        BaseMessage::unpickled(metadata, payload).add_subclass(Self)
    }

    /// The whole payload. For one above 512 KiB this raises `InvalidError`, until `read` has fetched it.
    #[getter]
    fn payload<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyBytes>> {
        let message = this.as_super().get();
        message._held(this.py()).ok_or_else(|| {
            let cause =
                format!("the {} bytes of message {} are still at the broker", message.size(), message.seq());
            InvalidError::new_err((cause, "fetch them first, with `await message.read()`"))
        })
    }

    /// The whole payload. Look at `size` first, or use `chunks` or `save`.
    fn read<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        // An import takes longer than all the rest. This is set only under the GIL, and so never during a fork.
        static READ: OnceLock<Py<PyAny>> = OnceLock::new();
        let read = match READ.get() {
            Some(read) => read,
            None => {
                let read = payload_module(this.py())?.getattr("read")?.unbind();
                READ.get_or_init(|| read)
            }
        };
        read.bind(this.py()).call1((this,))
    }

    /// The payload in verified pieces. It is whole only if the iteration ends without an error.
    fn chunks<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        payload_module(this.py())?.call_method1("chunks", (this,))
    }

    /// Writes the payload to a file, which appears, or is replaced, only once it is whole.
    fn save<'py>(this: &Bound<'py, Self>, path: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        payload_module(this.py())?.call_method1("save", (this, path))
    }
}

fn payload_module(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("veilbus._payload")
}

#[pymethods]
impl Download {
    fn next(&self) -> PyResult<Job> {
        let download = self.0.clone();
        self.0.engine.spawn(async move { Ok(download.lock().await.next().await?.map(Vec::from)) })
    }
}
