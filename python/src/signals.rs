//! SIGTERM and SIGHUP, which would kill the process with its messages queued. A `Pool` stops its workers so.
//!
//! A handler in Python could be set only by the main thread, and would not run while that is busy in C. Tokio's would
//! share its pipe with forks, and could not give way to a handler that the program has set.

#![expect(unsafe_code)]

use std::{
    ffi::c_int,
    io::{self, Read},
    mem,
    os::fd::IntoRawFd,
    process, ptr,
    sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst},
    thread,
};

use pyo3::{PyResult, Python};

use crate::{engine::Engine, exit};

const SIGNALS: [c_int; 2] = [libc::SIGTERM, libc::SIGHUP];

/// The process that has a thread reading from [`PIPE`]. A fork inherits the handler, but not the thread.
static WATCHER: AtomicU32 = AtomicU32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The first signal that [`WATCHER`] has received, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// Makes those signals that the program neither handles nor ignores wait for [`exit::finish`]. The GIL keeps two
/// calls apart.
pub fn watch(_: Python, engine: &'static Engine) -> PyResult<()> {
    engine.check()?;
    if WATCHER.load(SeqCst) != process::id() {
        let (mut reader, writer) = io::pipe()?;
        let watcher = move || reader.read_exact(&mut [0]).map(|()| exit::finish(engine));
        thread::Builder::new().name("veilbus-signals".into()).spawn(watcher)?;
        PIPE.store(writer.into_raw_fd(), SeqCst);
        RECEIVED.store(0, SeqCst);
        WATCHER.store(process::id(), SeqCst);
    }
    for signal in SIGNALS {
        // SAFETY: zeros are a valid `sigaction`, and the handler makes only async-signal-safe calls.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = handle as extern "C" fn(c_int) as libc::sighandler_t;
                action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
    Ok(())
}

extern "C" fn handle(signal: c_int) {
    if WATCHER.load(SeqCst) != process::id() {
        raise_unhandled(signal);
    } else if RECEIVED.compare_exchange(0, signal, SeqCst, SeqCst).is_ok() {
        // SAFETY: the pipe is never closed. It is empty, so the write succeeds and leaves `errno` alone.
        unsafe { libc::write(PIPE.load(SeqCst), [0u8].as_ptr().cast(), 1) };
    }
}

/// Ends the process as the signal that it has received would have, if there is one.
pub fn die_if_signalled() {
    let signal = RECEIVED.load(SeqCst);
    if signal != 0 && WATCHER.load(SeqCst) == process::id() {
        raise_unhandled(signal);
        // SAFETY: this takes no pointer. It is reached in a container's first process, which such signals spare.
        unsafe { libc::_exit(128 + signal) }
    }
}

fn raise_unhandled(signal: c_int) {
    // SAFETY: both calls are async-signal-safe, and take no pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
