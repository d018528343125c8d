//! Forking. A child has only the thread that forked, so it would wait for ever for a lock that another thread held,
//! or for a table that another was building. A fork therefore waits until no thread is at work in this library.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicU32, Ordering},
    },
};

use pyo3::prelude::*;
use veilbus_home::member_db::fork::{AllClosed, close_all};

use crate::sqlite::GlobalMutexes;

/// A call of an authority holds this for reading from its start to its end. It keeps its database and its home's file
/// locks while it waits for the broker, and a child must inherit neither.
static IN_AUTHORITY_CALL: RwLock<()> = RwLock::new(());
/// Work holds this for reading, and never waits for the GIL meanwhile, which the forking thread has.
static AT_WORK: RwLock<()> = RwLock::new(());

static DEPTH: AtomicU32 = AtomicU32::new(0);

/// What the forking thread holds from before the fork until after it. The fields are dropped in this order, which is
/// the reverse of that in which they are taken.
struct Standstill {
    _sqlite: GlobalMutexes,
    _databases: AllClosed,
    _work: RwLockWriteGuard<'static, ()>,
    _authority_calls: RwLockWriteGuard<'static, ()>,
}

thread_local! {
    static HELD: Cell<Option<Standstill>> = const { Cell::new(None) };
}

/// Python's own `register_at_fork` would miss the forks of servers that are written in C. It also runs Python code
/// between the hook and the fork, which may wait for what the hook holds.
#[expect(unsafe_code)]
pub fn watch() -> io::Result<()> {
    // SAFETY: the handlers are functions of this library, which Python never unloads.
    match unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after_in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// An authority's call may need a member's database and the sandbox's broker to end, so it is waited for first.
extern "C" fn before() {
    let authority_calls = IN_AUTHORITY_CALL.write().unwrap_or_else(PoisonError::into_inner);
    let work = AT_WORK.write().unwrap_or_else(PoisonError::into_inner);
    let databases = close_all();
    let sqlite = GlobalMutexes::take();
    HELD.set(Some(Standstill {
        _sqlite: sqlite,
        _databases: databases,
        _work: work,
        _authority_calls: authority_calls,
    }));
}

extern "C" fn after() {
    HELD.set(None);
}

extern "C" fn after_in_child() {
    DEPTH.fetch_add(1, Ordering::Relaxed);
    after();
}

/// How many forks lie between this process and the one that loaded the library. It tells a process from its
/// ancestors as the process id does, but without a system call.
pub fn depth() -> u32 {
    DEPTH.load(Ordering::Relaxed)
}

/// Runs `work` with the GIL released, and with no fork meanwhile.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| without_fork(work))
}

/// Awaits `work`, and lets the process fork only while that is waiting.
pub async fn between_forks<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| without_fork(|| work.as_mut().poll(context))).await
}

/// Runs a whole call of an authority with no fork meanwhile. The call must not need the GIL.
pub fn during_authority_call<T>(call: impl FnOnce() -> T) -> T {
    let _shared = IN_AUTHORITY_CALL.read().unwrap_or_else(PoisonError::into_inner);
    call()
}

fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    let _shared = AT_WORK.read().unwrap_or_else(PoisonError::into_inner);
    work()
}
