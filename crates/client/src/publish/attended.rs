//! A counted run that sends only while its caller waits.

use std::{convert::Infallible, future::pending, pin::Pin};

use tokio::io::AsyncRead;
use veilbus_envelope::{Result, Token, topic::Topic};

use super::{PublishOptions, Publisher, driver};
use crate::{Client, Labels};

/// A [counted run](Client::counted_publisher) with no task of its own, for a caller that must be able to stop it.
///
/// Once this is dropped, the process sends no more of the run. Opening the run again then shuts out what is still on
/// its way, so [`Self::stored_count`] is final. Drop it after a call that has failed or was not awaited to its end.
pub struct AttendedRun {
    publisher: Publisher,
    serving: Pin<Box<dyn Future<Output = Infallible> + Send>>,
}

#[doc(hidden)]
impl Client {
    /// Opens the run that has `token`. It never goes on in a later topic of the same name.
    pub async fn attended_run(&self, topic: &Topic, token: Token) -> Result<AttendedRun> {
        let mut options = PublishOptions::new().made_in(topic.first_epoch);
        options.run.counted = Some(token);
        let (queue, serving) = driver::start_attended(self.clone(), topic.name.clone(), &options.run).await?;
        Ok(AttendedRun { publisher: Publisher { queue }, serving: Box::pin(serving) })
    }
}

impl AttendedRun {
    /// Sends all that `source` yields as one message, and waits until it is stored. Nothing that could make the broker
    /// store it leaves before `source` has reported its end.
    pub async fn publish(&mut self, source: impl AsyncRead + Unpin, labels: &Labels) -> Result<Option<u64>> {
        let publishing = async { self.publisher.send_stream(source, labels).await?.stored().await };
        tokio::select! {
            stored = publishing => stored,
            never = &mut self.serving => match never {},
        }
    }

    /// How many of the run's messages are known to be stored. That is also the number of the next.
    pub fn stored_count(&self) -> u64 {
        self.publisher.acknowledged()
    }

    /// The sequence number of the last message that was stored before this opening, if the log still has it.
    pub fn inherited_seq(&self) -> Option<u64> {
        self.publisher.queue.inherited_seq()
    }
}

impl Drop for AttendedRun {
    fn drop(&mut self) {
        self.serving = Box::pin(pending());
        // The caller knows what it has given up. Unless it is reported here, the loss goes to standard error.
        let queue = &self.publisher.queue;
        drop(queue.poll_flush(&queue.flush()));
    }
}
