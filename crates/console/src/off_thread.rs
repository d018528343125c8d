//! Work that waits for the disk or for a home's lock, which must not hold up the pages.

use tokio::{runtime::Handle, sync::oneshot, task::spawn_blocking};
use veilbus_envelope::{Context, Result};

/// Runs `work` on a thread of its own. Dropping the future stops the work where it next awaits.
pub async fn off_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (mut sender, receiver) = oneshot::channel();
    spawn_blocking(move || {
        Handle::current().block_on(async {
            tokio::select! {
                outcome = work => drop(sender.send(outcome)),
                () = sender.closed() => {}
            }
        });
    });
    receiver.await.context("the console's work did not finish")?
}
