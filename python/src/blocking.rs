//! The bases of the blocking `Publisher` and `Subscription`, whose calls for one message run no Python unless they
//! have to wait.

use pyo3::{
    IntoPyObjectExt, PyTraverseError, PyVisit,
    prelude::*,
    types::{PyDict, PyString},
};

use crate::{
    publish::{Publisher, Sent},
    receipt::Receipt,
    subscribe::Subscription,
};

#[pyclass(frozen, subclass, module = "veilbus._native")]
pub struct BasePublisher(Resource);

#[pyclass(frozen, subclass, module = "veilbus._native")]
pub struct BaseSubscription(Resource);

/// The package's `Resource`, which owns a native object until it is closed.
struct Resource {
    object: Py<PyAny>,
    /// The name of the attribute that has the native object, or `None`.
    attribute: Py<PyString>,
}

#[pymethods]
impl BasePublisher {
    #[new]
    fn new(inner: Bound<PyAny>) -> Self {
        Self(Resource::new(inner))
    }

    /// Queues one message, and waits only while the queue is full.
    #[pyo3(signature = (payload, **labels))]
    fn send<'py>(
        &self,
        payload: Bound<'py, PyAny>,
        labels: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = payload.py();
        let mut publisher = self.0.native(py)?;
        if publisher.is_none() {
            // This raises the error that says so.
            publisher = self.0.object.bind(py).getattr("_open")?;
        }
        match publisher.cast::<Publisher>()?.get().send_for::<Receipt>(payload, labels)? {
            Sent::Queued(receipt) => receipt.into_bound_py_any(py),
            Sent::Later(job) => job.block(py),
        }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.0.object)
    }
}

#[pymethods]
impl BaseSubscription {
    #[new]
    fn new(inner: Bound<PyAny>) -> Self {
        Self(Resource::new(inner))
    }

    fn __iter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    fn __next__<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = this.py();
        if let Ok(subscription) = this.get().0.native(py)?.cast::<Subscription>()
            && let Some(message) = subscription.get().take_message(py)?
        {
            return Ok(Some(message));
        }
        let item = this.call_method0("_wait_for_next")?;
        Ok((!item.is_none()).then_some(item))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.0.object)
    }
}

impl Resource {
    fn new(object: Bound<PyAny>) -> Self {
        let attribute = PyString::intern(object.py(), "_native").unbind();
        Self { object: object.unbind(), attribute }
    }

    fn native<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.object.bind(py).getattr(self.attribute.bind(py))
    }
}
