//! Futures that run on Rust's threads, which never take the GIL, and whose end Python sees on a pipe.

use std::{
    io::{self, PipeReader},
    os::fd::{AsRawFd, RawFd},
    task::{Context, Poll, Waker},
};

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyGenericAlias, PyType},
};
use tokio::{sync::oneshot, task::AbortHandle};
use veilbus_client::Result;

use crate::{
    engine::{Engine, Owned},
    errors::{Error, raise},
    fork::{between_forks, detached},
};

pub trait Value: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Value for T {}

type Outcome = Box<dyn FnOnce(Python) -> PyResult<Py<PyAny>> + Send>;

/// Work that may still be under way.
#[pyclass(module = "veilbus._native")]
pub struct Job {
    outcome: oneshot::Receiver<Outcome>,
    /// It is `None` if the work was done at once, and after the job is closed.
    running: Option<Running>,
}

struct Running {
    task: Owned<AbortHandle>,
    /// This pipe becomes readable when the task ends.
    ended: PipeReader,
}

impl Engine {
    pub fn spawn<T: Value>(
        &'static self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<Job> {
        self.check()?;
        let (ended, mut end) = io::pipe()?;
        let (sender, outcome) = oneshot::channel();
        let task = self.runtime.spawn(async move {
            drop(sender.send(convertible(between_forks(work).await)));
            // Closing would not do: a fork may hold a copy of this end.
            drop(io::Write::write(&mut end, &[0]));
        });
        Ok(Job { outcome, running: Some(Running { task: self.own(task.abort_handle()), ended }) })
    }

    /// Like [`Self::spawn`], but saves the change of thread for work that seldom has to wait.
    pub fn attempt<T: Value>(
        &'static self,
        py: Python,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<Job> {
        self.check()?;
        let mut work = Box::pin(work);
        let polled = detached(py, || {
            let _entered = self.runtime.enter();
            work.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        });
        let Poll::Ready(result) = polled else { return self.spawn(work) };
        Ok(Job::done(result))
    }
}

impl Job {
    pub fn done(result: Result<impl Value>) -> Self {
        let (sender, outcome) = oneshot::channel();
        drop(sender.send(convertible(result)));
        Self { outcome, running: None }
    }

    /// Waits for the result as the blocking client does, so that other threads run and Ctrl-C is heard.
    pub fn block(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        py.import("veilbus._wait")?.call_method1("block_on", (self,))
    }
}

fn convertible(result: Result<impl Value>) -> Outcome {
    Box::new(|py| result.map_err(raise)?.into_py_any(py))
}

#[pymethods]
impl Job {
    /// What becomes readable at the end, unless the work was done at once.
    #[getter]
    fn fd(&self) -> Option<RawFd> {
        self.running.as_ref().map(|running| running.ended.as_raw_fd())
    }

    fn result(&mut self, py: Python) -> PyResult<Py<PyAny>> {
        let convert = self.outcome.try_recv().map_err(|_| Error::new_err("the work did not finish"))?;
        convert(py)
    }

    /// Stops the work if it is still under way, and closes `fd`.
    fn close(&mut self) {
        if let Some(running) = self.running.take()
            && !running.task.engine.is_inherited()
        {
            running.task.abort();
        }
    }

    #[classmethod]
    #[pyo3(signature = (item, /))]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        item: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, item)
    }
}
