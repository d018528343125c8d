//! A subscription: one stream at a time, reopened where the last one broke.

use std::fmt;

use tokio::sync::{
    mpsc::{self, UnboundedSender},
    watch,
};
use tonic::Streaming;
use veilbus_core::{
    SubscribeOptions,
    subscriber::{Call, Peer, Subscriber},
};
use veilbus_envelope::{Error, ErrorKind, Result, error, ledger::Ledger, lock::Lock};
use veilbus_transport::{Connection, Wanted, from_status};
use veilbus_wire::{Delivery, ShareRequest};

use super::{
    attachment::{Attached, Attachment},
    group_requests::GroupRequests,
};
use crate::{client::Client, clock, event::Event, message::ChunkSource, retry::Retrier};

/// A reader's place in a topic.
pub struct Subscription {
    client: Client,
    subscriber: Subscriber,
    stream: Option<OpenStream>,
    /// What each [`Attachment`] knows of `stream`.
    attached: watch::Sender<Option<Attached>>,
    /// The first epoch of the topic that the newest stream is of.
    first_epoch: u64,
    retrier: Retrier,
    /// The failure that ends the subscription, once the events before it have been taken.
    failure: Option<Error>,
}

struct OpenStream {
    connection: Connection,
    deliveries: Streaming<Delivery>,
    /// Only a group's stream takes requests.
    requests: Option<UnboundedSender<ShareRequest>>,
}

impl Client {
    /// Attaches to a topic. Whatever is published after this returns will be delivered.
    pub async fn subscribe(&self, topic: &str, options: SubscribeOptions) -> Result<Subscription> {
        let subscriber =
            Subscriber::new(&mut self.storage(), self.identity.clone(), topic.parse()?, options)?;
        let mut subscription = Subscription {
            client: self.clone(),
            retrier: self.retrier(subscriber.follows()),
            subscriber,
            stream: None,
            attached: watch::Sender::new(None),
            first_epoch: 0,
            failure: None,
        };
        while let Err(failure) = subscription.attach().await {
            subscription.drop_stream();
            subscription.retrier.after(failure).await?;
        }
        Ok(subscription)
    }
}

impl Subscription {
    /// The next event, or `None` at the end of a subscription that has one. An error ends the subscription;
    /// a revocation is [`Denied`](crate::ErrorKind::Denied), as is the end of what a removed link brought.
    ///
    /// Dropping the future loses nothing, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        if !self.subscriber.has_events() || self.subscriber.owes_strike_report() {
            self.wait_past(u64::MAX).await?;
        }
        Ok(self.next_ready())
    }

    /// Waits as [`Self::next`] does, but takes no event, and also returns once the message `seq` has been passed
    /// over, as one that is filtered out or withheld is. The events before the sequence number that it gives
    /// are all [ready](Self::next_ready).
    pub async fn wait_past(&mut self, seq: u64) -> Result<u64> {
        loop {
            self.report_strikes().await;
            let next_seq = self.subscriber.next_seq();
            if self.subscriber.has_events() || next_seq > seq {
                return Ok(next_seq);
            }
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            if self.subscriber.is_finished() {
                return Ok(next_seq);
            }
            if self.subscriber.is_between_leases() {
                self.subscriber.handle_demand(clock::moment(), self.client.link.traffic.lag());
                self.send_requests();
            }
            self.advance().await;
        }
    }

    /// The next event if it has arrived already. `None` is a good moment to flush and acknowledge.
    #[inline]
    pub fn next_ready(&mut self) -> Option<Event> {
        let event = self.subscriber.poll_event()?;
        let chunks = || ChunkSource::Broker {
            client: self.client.clone(),
            retries_for_ever: self.subscriber.follows(),
        };
        Some(Event::new(event, chunks))
    }

    /// The sequence number before which the subscription ends, if it ends. For one that does not follow,
    /// that is no later than the end of the log.
    pub fn stops_before(&self) -> Option<u64> {
        self.subscriber.stops_before()
    }

    /// Records on disk that every event returned so far has been handled, so that a later subscription
    /// of the same durable name starts after them. In a group it sends that to the broker, and
    /// [`Self::acknowledged`] or [`Self::close`] waits until it is stored. Otherwise it does nothing.
    pub fn acknowledge(&mut self) -> Result<()> {
        self.acknowledge_taken(None, None)
    }

    /// Like [`Self::acknowledge`], for the events up to and including the message `seq`.
    pub fn acknowledge_through(&mut self, seq: u64) -> Result<()> {
        self.acknowledge_taken(Some(seq), None)
    }

    /// Either of those, for a binding that reads ahead of its program. `untaken` is the [first number](Event::first_seq)
    /// among the events that the program has not had.
    #[doc(hidden)]
    pub fn acknowledge_taken(&mut self, through: Option<u64>, untaken: Option<u64>) -> Result<()> {
        self.subscriber.acknowledge(&mut self.client.storage(), through, untaken)?;
        self.send_requests();
        Ok(())
    }

    /// The first sequence number that no event has accounted for.
    #[doc(hidden)]
    pub fn position(&self) -> u64 {
        self.subscriber.position()
    }

    /// The epoch in which the topic of the ready events was made. It changes if the subscription reconnects to a
    /// topic that was deleted and made again.
    #[doc(hidden)]
    pub fn first_epoch(&self) -> u64 {
        self.first_epoch
    }

    /// A way to check on the stream while [`Self::next`] is waiting.
    #[doc(hidden)]
    pub fn attachment(&self) -> Attachment {
        Attachment {
            topic: self.subscriber.topic().clone(),
            attached: self.attached.subscribe(),
            traffic: self.client.link.traffic.clone(),
        }
    }

    /// Lets the client's timeout count from the next wait, for a binding that has given up reading ahead.
    #[doc(hidden)]
    pub fn restart_timeout(&mut self) {
        self.retrier.progressed();
    }

    /// In a group, waits until the broker has stored every acknowledgement, for the client's
    /// [timeout](Client::with_timeout) at most. After a time-out the subscription goes on, and sends them again.
    ///
    /// Dropping the future loses nothing.
    pub async fn acknowledged(&mut self) -> Result<()> {
        let unknown =
            "it is unknown whether the acknowledgement is stored, so the group may get the messages again";
        let mut retrier = self.client.retrier(false);
        while self.subscriber.has_unconfirmed() {
            if let Some(failure) = &self.failure {
                return Err(failure.clone().during(unknown));
            }
            // This wait has a limit of its own.
            self.retrier.progressed();
            if let Err(failure) = retrier.bound(self.receive()).await {
                self.drop_stream();
                if failure.kind() != ErrorKind::Unavailable {
                    self.failure = Some(failure.clone());
                }
                retrier.after(failure).await.map_err(|failure| failure.during(unknown))?;
            }
        }
        Ok(())
    }

    /// Ends the subscription. In a group it returns once the acknowledgements are stored, and the other
    /// readers can have the rest.
    pub async fn close(mut self) -> Result<()> {
        self.acknowledged().await?;
        let Some(OpenStream { mut deliveries, requests: Some(requests), .. }) = self.stream.take() else {
            return Ok(());
        };
        drop(requests);
        let end = async {
            while deliveries.message().await.map_err(from_status)?.is_some() {}
            Ok(())
        };
        // If the broker does not hear of it, the messages go to others when their leases end.
        drop(self.client.hasty_retrier().bound(end).await);
        Ok(())
    }

    /// Opens more of what has come, or else calls [`Self::receive`], and after a failure pauses or gives up.
    async fn advance(&mut self) {
        let before = self.subscriber.next_seq();
        let received = if self.subscriber.has_backlog() {
            self.subscriber.open_backlog(&mut self.client.storage(), clock::moment())
        } else {
            self.receive().await
        };
        if self.subscriber.next_seq() != before {
            self.retrier.progressed();
        }
        if let Err(failure) = received {
            self.drop_stream();
            self.failure = self.retrier.after(failure).await.err();
        }
    }

    /// Takes in one delivery, or makes one attempt at a new stream.
    async fn receive(&mut self) -> Result<()> {
        let Some(stream) = &mut self.stream else { return self.attach().await };
        let delivery = self.retrier.bound(stream.next_delivery()).await?;
        self.subscriber.handle_delivery(&mut self.client.storage(), delivery, clock::moment())
    }

    async fn attach(&mut self) -> Result<()> {
        let attempt = async {
            let (connection, ledger) = catch_up(&self.client, &self.subscriber).await?;
            let mut stream = OpenStream::call(connection, &mut self.subscriber, &ledger).await?;
            let first = stream.next_delivery().await?;
            Ok((stream, ledger, first))
        };
        let (stream, ledger, first) = self.retrier.bound(attempt).await?;
        let connection = &stream.connection;
        let peer = Peer {
            broker: connection.broker,
            address: connection.address.clone(),
            is_relay: connection.is_relay,
        };
        let first_epoch = ledger.topic(self.subscriber.topic()).map_or(0, |topic| topic.first_epoch);
        let started = self.subscriber.handle_start(&mut self.client.storage(), peer, ledger, first)?;
        self.first_epoch = first_epoch;
        self.attached.send_replace(Some(Attached { connection: connection.clone(), first_epoch }));
        self.stream = Some(stream);
        if started.is_progress {
            self.retrier.progressed();
        }
        if let Some(trouble) = started.trouble {
            tracing::warn!("this broker's copy of {} has stopped: {trouble}", self.subscriber.topic());
        }
        Ok(())
    }

    fn drop_stream(&mut self) {
        self.stream = None;
        self.attached.send_replace(None);
        self.subscriber.handle_disconnect();
    }

    fn send_requests(&mut self) {
        if let Some(OpenStream { requests: Some(requests), .. }) = &self.stream {
            forward_requests(&mut self.subscriber, requests);
        }
    }

    async fn report_strikes(&mut self) {
        let Some(stream) = self.stream.as_ref().filter(|_| self.subscriber.owes_strike_report()) else {
            return;
        };
        let connection = &stream.connection;
        let client = &self.client;
        let strikes = self.subscriber.strike_reports(&mut client.storage());
        let report = async { client.report_strikes(connection, strikes?).await };
        // The box keeps this rare step's state out of the future that waits for every message.
        if let Err(failure) = Box::pin(client.hasty_retrier().bound(report)).await {
            tracing::warn!("cannot report a strike to the authority: {failure}");
        }
        self.subscriber.handle_strikes_reported();
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Subscription({:?})", self.subscriber)
    }
}

impl OpenStream {
    async fn call(connection: Connection, subscriber: &mut Subscriber, ledger: &Ledger) -> Result<Self> {
        let mut requests = None;
        let response = match subscriber.open_stream(ledger) {
            Call::Subscribe(request) => connection.rpc().subscribe(request).await,
            Call::Share => {
                let (sender, receiver) = mpsc::unbounded_channel();
                forward_requests(subscriber, requests.insert(sender));
                connection.rpc().share(GroupRequests::new(receiver)).await
            }
        };
        let deliveries = response.map_err(from_status)?.into_inner();
        Ok(Self { connection, deliveries, requests })
    }

    async fn next_delivery(&mut self) -> Result<Delivery> {
        let delivery = self.deliveries.message().await.map_err(from_status)?;
        delivery.ok_or_else(|| error!(Unavailable, "the broker closed the stream"))
    }
}

/// Reaches a broker, and learns its statements. Of a compact topic it also keeps the keys, with which the home can
/// open sealed streams later.
async fn catch_up(client: &Client, subscriber: &Subscriber) -> Result<(Connection, Ledger)> {
    let wanted = if subscriber.needs_main_broker() { Wanted::Root } else { Wanted::Any };
    let (connection, ledger) = client.topic_at(subscriber.topic(), wanted).await?;
    if let Some(topic) = ledger.topic(subscriber.topic())
        && topic.lock().is_ok_and(Lock::is_compact)
    {
        client.keep_keys(&connection, topic).await?;
    }
    Ok((connection, ledger))
}

fn forward_requests(subscriber: &mut Subscriber, requests: &UnboundedSender<ShareRequest>) {
    while let Some(request) = subscriber.poll_request() {
        // If the stream has ended, its deliveries say why, and the group gets its leases back.
        drop(requests.send(request));
    }
}
