//! A verified message, and its payload piece by piece.

use std::{sync::Arc, time::SystemTime};

use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};
use tokio::sync::Mutex;
use veilbus_client::{self as sdk, AttributeValue};

use crate::{engine::Owned, job::Job};

#[pyclass(frozen, subclass, module = "veilbus._native")]
pub struct Message(pub Owned<sdk::Message>);

#[pyclass(frozen, module = "veilbus._native")]
pub struct Download(Owned<Arc<Mutex<sdk::Download>>>);

#[pymethods]
impl Message {
    #[new]
    fn copy(other: &Self) -> Self {
        Self(other.0.engine.own(other.0.clone()))
    }

    /// The topic that it was published on.
    #[getter]
    fn topic(&self) -> &str {
        self.0.topic()
    }

    /// Its place in the topic's log, from 1.
    #[getter]
    fn seq(&self) -> u64 {
        self.0.seq()
    }

    /// When it was published, by the publisher's clock.
    #[getter]
    fn time(&self) -> SystemTime {
        self.0.time()
    }

    /// The name under which the authority let its sender publish.
    #[getter]
    fn publisher(&self) -> &str {
        self.0.publisher()
    }

    /// The publisher's zone.
    #[getter]
    fn zone(&self) -> &str {
        self.0.zone()
    }

    /// Its subject, if it has one.
    #[getter]
    fn subject(&self) -> Option<&str> {
        self.0.subject()
    }

    /// Its file name, if it is a file. The publisher chose it, so never use it as a path unchecked.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.0.file_name()
    }

    /// Its headers as pairs, in order. A key may repeat.
    #[getter]
    fn headers(&self) -> Vec<(&str, &str)> {
        self.0.headers().collect()
    }

    /// The attributes that its publisher signed, on an attribute topic.
    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let attributes = PyDict::new(py);
        for (name, value) in self.0.attributes() {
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
        self.0.size()
    }

    /// Whether it arrived after the epoch in which it was sealed, so that revoked readers may have opened it.
    #[getter]
    fn is_late(&self) -> bool {
        self.0.is_late()
    }

    fn _inline(&self) -> Option<&[u8]> {
        self.0.inline()
    }

    fn _download(&self) -> Download {
        Download(self.0.engine.own(Arc::new(Mutex::new(self.0.download()))))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.0)
    }
}

#[pymethods]
impl Download {
    fn next(&self) -> PyResult<Job> {
        let download = self.0.clone();
        self.0.engine.spawn(async move { Ok(download.lock().await.next().await?.map(Vec::from)) })
    }
}
