//! Accounting for all that a publisher or a contributor has taken: each message is stored, or Python has had an
//! exception about it, or it is reported as lost when its sender is dropped or the process ends.

use std::{
    ops::Deref,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use tokio::{
    sync::{Mutex, mpsc},
    time::sleep,
};
use veilbus_client::{self as sdk, Labels, Result};
use veilbus_envelope::chunk::CHUNK_BYTES;

use crate::{
    engine::Engine,
    exit::{Hold, say},
};

/// An end that takes longer than this says what it is waiting for.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// A publisher or a contributor.
pub trait Sender: Send + Sync + 'static {
    fn unconfirmed(&self) -> u64;
    fn finish(&self) -> impl Future<Output = Result<()>> + Send;
}

/// A sender with a [`Keeper`].
pub struct Kept<S> {
    sender: Arc<S>,
    /// While this lives, more may be sent.
    _open: Token,
    /// While a clone of this lives, Python may yet learn of a failure. Each receipt has one.
    pub listening: Token,
}

/// A channel on which nothing is sent. Its receiver learns when the last clone is dropped. Cloning the
/// `Arc` costs half as much as cloning the sender.
pub type Token = Arc<mpsc::Sender<()>>;

/// The task that outlives a sender's Python object, and holds up the end of the process.
struct Keeper<S> {
    topic: String,
    sender: Arc<S>,
    hold: Hold,
}

impl<S: Sender> Kept<S> {
    pub fn new(engine: &Engine, topic: String, sender: S) -> Arc<Self> {
        let sender = Arc::new(sender);
        let (open, closed) = mpsc::channel(1);
        let (listening, unheard) = mpsc::channel(1);
        let keeper = Keeper { topic, sender: sender.clone(), hold: engine.ending.hold() };
        engine.runtime.spawn(keeper.run([closed, unheard]));
        Arc::new(Self { sender, _open: open.into(), listening: listening.into() })
    }
}

impl Kept<sdk::Publisher> {
    /// Queues a message if that takes neither a wait nor the sealing of chunks. After `None`, nothing has changed.
    ///
    /// This is brief, so the caller keeps the GIL, which also keeps forks away.
    pub fn try_send(&self, payload: &[u8], labels: &Labels) -> Result<Option<sdk::Receipt>> {
        if payload.len() > CHUNK_BYTES {
            return Ok(None);
        }
        match pin!(self.send(payload, labels)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(sent) => sent.map(Some),
            Poll::Pending => Ok(None),
        }
    }
}

impl<S> Deref for Kept<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.sender
    }
}

impl<S: Sender> Keeper<S> {
    async fn run(mut self, stages: [mpsc::Receiver<()>; 2]) {
        for mut tokens in stages {
            tokio::select! {
                _ = tokens.recv() => {}
                () = self.hold.until_ending() => {}
            }
            if self.sender.unconfirmed() == 0 {
                return;
            }
        }
        if let Err(failure) = self.finish().await {
            self.hold.report_loss(format_args!("publishing to {}: {failure}", self.topic));
        }
    }

    async fn finish(&mut self) -> Result<()> {
        let mut finish = pin!(self.sender.finish());
        let is_slow = async {
            self.hold.until_ending().await;
            sleep(QUIET_TIME).await;
        };
        tokio::select! {
            finished = &mut finish => return finished,
            () = is_slow => {}
        }
        say(format_args!(
            "waiting for the broker, with {} queued for {}",
            self.sender.unconfirmed(),
            self.topic
        ));
        finish.await
    }
}

impl Sender for sdk::Publisher {
    fn unconfirmed(&self) -> u64 {
        self.unconfirmed()
    }

    async fn finish(&self) -> Result<()> {
        self.finish().await
    }
}

impl Sender for Mutex<sdk::Contributor> {
    /// A call that is under way has told Python of no success.
    fn unconfirmed(&self) -> u64 {
        self.try_lock().map_or(0, |contributor| contributor.unconfirmed())
    }

    async fn finish(&self) -> Result<()> {
        self.lock().await.finish()
    }
}
