//! One call of `send_many`.

use std::{
    future::pending,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake, Waker},
};

use pyo3::{
    PyTraverseError, PyVisit,
    exceptions::PyTypeError,
    prelude::*,
    types::{PyDict, PyIterator, PyList, PyTuple},
};
use tokio::sync::Notify;
use veilbus_client::{self as sdk, Labels};
use veilbus_home::lock;

use crate::{
    arguments::{self, Payload, wrong_type},
    engine::Owned,
    errors::{InvalidError, raise},
    fork::detached,
    job::Job,
    keeper::Kept,
    turn::Turn,
};

/// Moves the messages of an iterator into a publisher's queue.
///
/// A message is queued only within [`Self::advance`], and never by a job, so `taken` is exact wherever the call is
/// cancelled or interrupted.
#[pyclass(module = "veilbus._native")]
pub struct Feed {
    publisher: Owned<Arc<Kept<sdk::Publisher>>>,
    messages: Py<PyIterator>,
    /// The labels of all the messages, as the caller gave them.
    given_labels: Py<PyDict>,
    labels: Labels,
    /// How many messages are queued.
    #[pyo3(get)]
    taken: u64,
    waiting: Option<Owned<Waiting>>,
    turn: Turn,
}

/// A message that could not be queued at once.
struct Waiting {
    send: Mutex<Pin<Box<dyn Future<Output = sdk::Result<()>> + Send>>>,
    signal: Arc<Signal>,
}

/// This is notified when a waiting message can go on.
#[derive(Default)]
struct Signal(Notify);

impl Feed {
    pub fn new(
        publisher: Owned<Arc<Kept<sdk::Publisher>>>,
        messages: Bound<PyIterator>,
        given_labels: Bound<PyDict>,
    ) -> PyResult<Self> {
        // The labels are read again for each message that has some of its own, and an iterator gives its items once.
        if let Some(headers) = given_labels.get_item("headers")?
            && headers.is_instance_of::<PyIterator>()
        {
            given_labels.set_item("headers", headers.py().get_type::<PyList>().call1((headers,))?)?;
        }
        Ok(Self {
            publisher,
            messages: messages.unbind(),
            labels: arguments::labels(Some(&given_labels))?,
            given_labels: given_labels.unbind(),
            taken: 0,
            waiting: None,
            turn: Turn::default(),
        })
    }
}

#[pymethods]
impl Feed {
    /// Queues messages for one turn. It gives a job to finish before the next call, or `None` once all are queued.
    fn advance(&mut self, py: Python) -> PyResult<Option<Job>> {
        let engine = self.publisher.engine;
        let mut messages = self.messages.bind(py).clone();
        let mut has_ended = false;
        self.turn.end();
        loop {
            engine.check()?;
            if engine.ending.has_begun() {
                return engine.spawn::<()>(pending()).map(Some);
            }
            if has_ended {
                return Ok(None);
            }
            if let Some(job) = self.resume(py)? {
                return Ok(Some(job));
            }
            if self.turn.step() {
                return Ok(Some(Job::done(Ok(()))));
            }
            match messages.next() {
                Some(message) => self.offer(message?)?,
                None => has_ended = true,
            }
        }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.messages)?;
        visit.call(&self.given_labels)
    }
}

impl Feed {
    /// Queues a payload, or a pair of a payload and its labels, or else leaves it waiting.
    fn offer(&mut self, message: Bound<PyAny>) -> PyResult<()> {
        let py = message.py();
        let (payload, own_labels) = self.parse(message).map_err(|failure| self.located(py, failure))?;
        let payload = payload.bytes()?;
        let labels = own_labels.as_ref().unwrap_or(&self.labels);
        // The iterator is the program's code, and may have forked.
        self.publisher.engine.check()?;
        if self.publisher.try_send(payload, labels).map_err(raise)?.is_some() {
            self.taken += 1;
            return Ok(());
        }
        let publisher = self.publisher.clone();
        let payload = payload.to_vec();
        let labels = labels.clone();
        let send = async move { publisher.send(&payload, &labels).await.map(drop) };
        let waiting = Waiting { send: Mutex::new(Box::pin(send)), signal: Arc::default() };
        self.waiting = Some(self.publisher.engine.own(waiting));
        Ok(())
    }

    /// An element's payload, and its labels if it has some of its own.
    fn parse<'py>(&self, message: Bound<'py, PyAny>) -> PyResult<(Payload<'py>, Option<Labels>)> {
        let Some(pair) = message.cast::<PyTuple>().ok().filter(|pair| pair.len() == 2) else {
            return Ok((Payload::of(message)?, None));
        };
        let labels = self.merged_labels(&pair.get_item(1)?)?;
        self.publisher.check(&labels).map_err(raise)?;
        Ok((Payload::of(pair.get_item(0)?)?, Some(labels)))
    }

    /// A message's own labels replace the call's labels of the same name.
    fn merged_labels(&self, own: &Bound<PyAny>) -> PyResult<Labels> {
        let Ok(own) = own.cast::<PyDict>() else { return Err(wrong_type("the labels", "a dict", own)) };
        let merged = self.given_labels.bind(own.py()).copy()?;
        merged.update(own.as_mapping())?;
        arguments::labels(Some(&merged))
    }

    /// Goes on with the waiting message, if there is one. If it must wait again, the job ends when it can go on.
    fn resume(&mut self, py: Python) -> PyResult<Option<Job>> {
        let Some(waiting) = &self.waiting else { return Ok(None) };
        let engine = waiting.engine;
        let signal = waiting.signal.clone();
        let waker = Waker::from(signal.clone());
        let polled = detached(py, || {
            let _entered = engine.runtime.enter();
            lock(&waiting.send).as_mut().poll(&mut Context::from_waker(&waker))
        });
        let Poll::Ready(sent) = polled else {
            let woken = async move {
                signal.0.notified().await;
                Ok(())
            };
            return engine.spawn(woken).map(Some);
        };
        self.waiting = None;
        sent.map_err(raise)?;
        self.taken += 1;
        Ok(None)
    }

    /// Puts the message's index in an error that is the message's fault.
    fn located(&self, py: Python, failure: PyErr) -> PyErr {
        if !failure.is_instance_of::<PyTypeError>(py) && !failure.is_instance_of::<InvalidError>(py) {
            return failure;
        }
        let exception = failure.value(py);
        let words = format!("the message at index {}: {exception}", self.taken);
        exception.setattr("args", (words,)).err().unwrap_or(failure)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
