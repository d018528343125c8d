//! Where lattice and signature work runs.

use std::{num::NonZeroUsize, sync::Arc, thread::available_parallelism};

use tokio::sync::Semaphore;
use veilbus_envelope::{Context, Result};

/// A handle on the broker's compute pool.
#[derive(Clone)]
pub struct Compute(Pool);

#[derive(Clone)]
enum Pool {
    /// There is one permit for each core, so that a thousand readers do not start a thousand threads.
    Threads(Arc<Semaphore>),
    Inline,
}

impl Compute {
    /// A pool of Tokio's blocking threads, which serve no sockets.
    pub fn threads() -> Self {
        let cores = available_parallelism().map_or(1, NonZeroUsize::get);
        Self(Pool::Threads(Arc::new(Semaphore::new(cores))))
    }

    /// A pool of the same kind with one worker, for work whose cost a caller chooses. It takes no permit of this one.
    pub fn aside(&self) -> Self {
        match self.0 {
            Pool::Threads(_) => Self(Pool::Threads(Arc::new(Semaphore::new(1)))),
            Pool::Inline => Self::inline(),
        }
    }

    /// A pool that works on its caller's thread, and needs no runtime.
    pub fn inline() -> Self {
        Self(Pool::Inline)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match &self.0 {
            Pool::Threads(cores) => {
                let core = cores.clone().acquire_owned().await.context("the broker is stopping")?;
                // The work goes on if its caller hangs up, so it keeps the permit itself.
                let work = move || {
                    let _core = core;
                    work()
                };
                tokio::task::spawn_blocking(work).await.context("a worker of the broker failed")?
            }
            Pool::Inline => work(),
        }
    }
}
