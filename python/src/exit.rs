//! The end of the process, which waits until every queued message is stored or reported as lost.
//!
//! None of this needs Python, so it can run after the last of the program's own code, or while that is stuck.

use std::{
    fmt::Arguments,
    future::pending,
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
};

use pyo3::{exceptions::PyRuntimeError, prelude::*};
use tokio::sync::watch;

use crate::{engine::Engine, signals};

/// Whether one process is ending, and whether it has lost anything.
#[derive(Default)]
pub struct Ending {
    has_begun: watch::Sender<bool>,
    /// This is set just before `has_begun`, and can be read for every message, since that takes no lock.
    is_under_way: AtomicBool,
    has_lost: Arc<AtomicBool>,
}

/// The process does not end while one of these lives.
pub struct Hold {
    has_begun: watch::Receiver<bool>,
    has_lost: Arc<AtomicBool>,
}

impl Ending {
    pub fn hold(&self) -> Hold {
        Hold { has_begun: self.has_begun.subscribe(), has_lost: self.has_lost.clone() }
    }

    pub fn has_begun(&self) -> bool {
        self.is_under_way.load(Ordering::SeqCst)
    }

    /// Never returns once the end has begun. A thread that runs on is then told of no success that the end might miss.
    pub async fn stall_if_begun(&self) {
        if self.has_begun() {
            pending().await
        }
    }
}

impl Hold {
    pub async fn until_ending(&mut self) {
        drop(self.has_begun.wait_for(|has_begun| *has_begun).await);
    }

    /// Says what is lost, and makes the process fail when it ends.
    pub fn report_loss(self, what: Arguments) {
        self.has_lost.store(true, Ordering::SeqCst);
        say(format_args!("error: {what}"));
    }
}

/// A closed standard error must not keep the process from ending, so this does not panic as `eprintln` would.
pub fn say(line: Arguments) {
    drop(io::stderr().write_all(format!("veilbus: {line}\n").as_bytes()));
}

/// Begins the end, waits for every [`Hold`], and says whether nothing is lost. If a signal has asked for the end,
/// the process dies of it here.
pub fn finish(engine: &'static Engine) -> bool {
    engine.ending.is_under_way.store(true, Ordering::SeqCst);
    engine.ending.has_begun.send_replace(true);
    let (sender, released) = mpsc::channel();
    engine.runtime.spawn(async move {
        engine.ending.has_begun.closed().await;
        sender.send(())
    });
    let was_released = released.recv().is_ok();
    signals::die_if_signalled();
    was_released && !engine.ending.has_lost.load(Ordering::SeqCst)
}

/// For `os._exit`: stores what is queued, and says whether nothing is lost. The process must end after it.
#[pyfunction]
pub fn finish_process(py: Python) -> bool {
    Engine::started().is_none_or(|engine| py.detach(|| finish(engine)))
}

/// Unlike `atexit`, this hook runs after every handler and destructor of the program, any of which may publish.
#[expect(unsafe_code)]
pub fn watch(_: Python) -> PyResult<()> {
    // SAFETY: this thread has the GIL, and the hook makes no call to Python.
    match unsafe { pyo3::ffi::Py_AtExit(Some(after_interpreter)) } {
        0 => Ok(()),
        _ => Err(PyRuntimeError::new_err("Python has no room for another exit hook")),
    }
}

#[expect(unsafe_code)]
extern "C" fn after_interpreter() {
    if !Engine::started().is_none_or(finish) {
        // SAFETY: Python calls `exit` next in any case. Only the status differs.
        unsafe { libc::exit(1) }
    }
}
