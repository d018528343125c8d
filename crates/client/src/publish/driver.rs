//! The task behind a publisher. It carries out what its [`Producer`] asks, and decides nothing.

use std::{convert::Infallible, future::pending, sync::Arc};

use tokio::{
    runtime::{self, Handle},
    task::yield_now,
    time::sleep_until,
};
use veilbus_core::{
    publish::{Output, Producer, RunOptions},
    retry::is_transient,
};
use veilbus_envelope::{Name, Result, error, random::SystemRng};
use veilbus_home::lock;
use veilbus_transport::{Connection, Wanted};
use veilbus_wire::PublishRequest;

use super::{
    call::Call,
    host::{Queue, Tokio},
    shutdown::run_alone,
};
use crate::{client::Client, clock, retry::Link};

/// Opens the first stream, and leaves a task to serve the queue.
pub async fn start(client: Client, topic: Name, options: &RunOptions) -> Result<Arc<Queue>> {
    let (mut driver, session) = Driver::ready(client, topic, options).await?;
    let queue = driver.producer.queue().clone();
    driver.runtime = Some(Handle::current().id());
    tokio::spawn(async move { driver.serve(session).await });
    Ok(queue)
}

/// Opens the first stream, and returns the queue with the future that serves it. Dropping that future ends the run at
/// once, and fails what is queued.
pub async fn start_attended(
    client: Client,
    topic: Name,
    options: &RunOptions,
) -> Result<(Arc<Queue>, impl Future<Output = Infallible> + use<>)> {
    let (mut driver, session) = Driver::ready(client, topic, options).await?;
    let queue = driver.producer.queue().clone();
    let serving = async move {
        driver.serve(session).await;
        pending().await
    };
    Ok((queue, serving))
}

struct Driver {
    client: Client,
    producer: Producer<Tokio>,
    /// The runtime that has the task, from its spawning to its end.
    runtime: Option<runtime::Id>,
}

/// What the task has open at the broker. It ends with the task's runtime, while the driver may outlive that.
enum Session {
    Closed,
    Connected(Connection),
    Streaming(Box<Call>),
}

impl Driver {
    /// A driver whose first stream is open.
    async fn ready(client: Client, topic: Name, options: &RunOptions) -> Result<(Self, Session)> {
        let producer = Producer::new(client.identity.clone(), topic, options, client.timeout, &mut SystemRng);
        let mut driver = Self { client, producer, runtime: None };
        let mut session = Session::Closed;
        driver.drive(&mut session).await?;
        Ok((driver, session))
    }

    async fn serve(&mut self, mut session: Session) {
        // The queue has any failure, and gives it to the application.
        drop(self.drive(&mut session).await);
        self.runtime = None;
    }

    /// Runs the producer until it is ready for messages, or has ended.
    async fn drive(&mut self, session: &mut Session) -> Result<()> {
        let queue = self.producer.queue().clone();
        loop {
            let work = queue.work().notified();
            let Some(output) = self.producer.poll(clock::now(), &mut SystemRng) else {
                tokio::select! {
                    biased;
                    () = self.listen(session) => {}
                    () = work => {}
                }
                continue;
            };
            match output {
                Output::Connect => *session = self.connect().await,
                Output::Open(request) => *session = self.open(session, request).await,
                Output::Send(request) => self.send(session, request).await,
                Output::CloseStream => *session = Session::Closed,
                Output::Disconnect => self.client.link.disconnect(),
                Output::KeepEpochKey { topic, signed } => {
                    let kept = self.client.database().keep_verified_epoch_key(&topic, &signed);
                    kept.inspect_err(|failure| self.producer.stop(failure.clone()))?;
                }
                Output::Warning(warning) => tracing::warn!("{warning}"),
                Output::Ready => return Ok(()),
                Output::Ended(outcome) => return outcome,
            }
        }
    }

    async fn connect(&mut self) -> Session {
        let topic = self.producer.queue().topic().clone();
        let caught_up = self.client.topic_at(&topic, Wanted::Root);
        let Some((connection, ledger)) = answer(&mut self.producer, &self.client.link, caught_up).await
        else {
            return Session::Closed;
        };
        self.producer.handle_ledger(&ledger, clock::now(), &mut SystemRng);
        Session::Connected(connection)
    }

    async fn open(&mut self, session: &mut Session, request: PublishRequest) -> Session {
        let Session::Connected(connection) = session else {
            unreachable!("a producer connects before it opens")
        };
        match answer(&mut self.producer, &self.client.link, Call::open(connection, request)).await {
            Some(call) => Session::Streaming(Box::new(call)),
            None => Session::Closed,
        }
    }

    async fn send(&mut self, session: &mut Session, request: PublishRequest) {
        let Session::Streaming(call) = session else { unreachable!("a producer opens before it sends") };
        call.send(request);
        if self.producer.in_flight() > 1 {
            // The connection writes what is sealed while more is being sealed.
            yield_now().await;
        }
    }

    /// Waits for the stream or for the end of a pause, and tells the producer. It may be dropped at any time.
    async fn listen(&mut self, session: &mut Session) {
        if let Session::Streaming(call) = session {
            let reply = answer(&mut self.producer, &self.client.link, call.receive()).await;
            if let Some(reply) = reply {
                self.producer.handle_reply(reply, clock::now(), &mut SystemRng);
            }
        } else if let Some(pause_end) = self.producer.poll_timeout() {
            sleep_until(clock::instant(pause_end)).await;
            self.producer.handle_timeout(clock::now(), &mut SystemRng);
        } else {
            pending().await
        }
    }

    /// Stores what is queued, although `runtime` is being dropped. It drops its tasks one by one, so once one of the
    /// client's publishers has waited in vain for a broker, the others do not.
    fn outlive(&mut self, runtime: runtime::Id) {
        self.producer.drain();
        if self.producer.queue().is_finished() {
            return;
        }
        let outage = self.client.outage_at_shutdown.clone();
        if let Some((runtime_of_outage, failure)) = lock(&outage).clone()
            && runtime_of_outage == runtime
        {
            return self.producer.stop(failure);
        }
        self.client = self.client.clone().disconnected();
        run_alone(async {
            if let Err(failure) = self.drive(&mut Session::Closed).await
                && is_transient(&failure)
            {
                *lock(&outage) = Some((runtime, failure));
            }
        });
    }
}

impl Drop for Driver {
    /// If the runtime drops the task, nothing may be lost in silence, and nobody left waiting.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime {
            self.outlive(runtime);
        }
        self.producer.stop(error!(Failed, "the publisher has stopped"));
        // The publisher may be in a static, which is never dropped.
        if self.runtime.is_some() {
            self.producer.queue().announce_loss();
        }
    }
}

/// Awaits the broker's answer. After `None`, the producer has been told of a failure or a time-out.
async fn answer<T>(
    producer: &mut Producer<Tokio>,
    link: &Link,
    request: impl Future<Output = Result<T>>,
) -> Option<T> {
    let deadline = |activity| {
        producer.handle_activity(activity);
        producer.poll_timeout()
    };
    match link.await_answer(deadline, request).await {
        Some(Ok(answer)) => return Some(answer),
        Some(Err(failure)) => {
            producer.handle_activity(link.activity());
            producer.handle_failure(failure, clock::now(), &mut SystemRng);
        }
        None => producer.handle_timeout(clock::now(), &mut SystemRng),
    }
    None
}
