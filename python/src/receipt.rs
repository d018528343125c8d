//! The receipts of the two clients.

use pyo3::prelude::*;
use veilbus_client as sdk;

use crate::{
    engine::{Engine, Owned},
    job::Job,
    keeper::{Kept, Token},
};

/// The fate of one queued message.
#[pyclass(frozen, module = "veilbus")]
pub struct Receipt(Ticket);

/// The fate of one queued message.
#[pyclass(frozen, name = "Receipt", module = "veilbus.aio")]
pub struct AsyncReceipt(Ticket);

/// What either kind of receipt holds.
pub struct Ticket(Owned<(sdk::Receipt, Token)>);

#[pymethods]
impl Receipt {
    /// Waits until the message is stored, and gives its sequence number.
    ///
    /// That is `None` if an earlier run of the same `id` stored it. After an error it may or may not be stored.
    fn stored<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.stored(py)?.block(py)
    }
}

#[pymethods]
impl AsyncReceipt {
    /// Waits until the message is stored, and gives its sequence number.
    fn stored<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("veilbus._aio_publish")?.call_method1("stored", (this,))
    }

    fn _stored(&self, py: Python) -> PyResult<Job> {
        self.0.stored(py)
    }
}

impl Ticket {
    pub fn new(engine: &'static Engine, publisher: &Kept<sdk::Publisher>, receipt: sdk::Receipt) -> Self {
        Self(engine.own((receipt, publisher.listening.clone())))
    }

    fn stored(&self, py: Python) -> PyResult<Job> {
        let (receipt, _) = self.0.clone();
        self.0.engine.attempt(py, async move { receipt.stored().await })
    }
}

impl From<Ticket> for Receipt {
    fn from(ticket: Ticket) -> Self {
        Self(ticket)
    }
}

impl From<Ticket> for AsyncReceipt {
    fn from(ticket: Ticket) -> Self {
        Self(ticket)
    }
}
