//! Finding one message by its sequence number.

use veilbus_envelope::{Error, Result};

use crate::{Client, Event, Message, Start, SubscribeOptions, Window};

/// What [`Client::look_up`] found at a sequence number.
#[derive(Debug)]
#[non_exhaustive]
pub enum Found {
    /// The message, verified.
    Message(Message),
    /// The window, on an aggregate topic.
    Window(Box<Window>),
    /// The message is there, and did not pass its checks. The cause has also gone to `on_rejected`.
    Rejected(Error),
    /// The message is older than the grant.
    OlderThanGrant,
    /// The grant does not cover the message's publisher, or its attributes.
    OutsideGrant,
    /// Retention has removed the message.
    Expired,
    /// A restore has skipped that number, and lost any message that had it.
    Lost,
    /// The log ends before that number.
    Absent,
}

impl Client {
    /// Fetches the message `seq` of a topic, or says why it cannot be had.
    ///
    /// Each [`Event::Rejected`] on the way goes to `on_rejected`, also one that leaves the message itself intact.
    pub async fn look_up(&self, topic: &str, seq: u64, mut on_rejected: impl FnMut(Event)) -> Result<Found> {
        let options =
            SubscribeOptions::new().start(Start::Seq(seq)).stop_before(seq.saturating_add(1)).follow(false);
        let mut subscription = self.subscribe(topic, options).await?;
        let mut rejection = None;
        while let Some(event) = subscription.next().await? {
            match event {
                Event::Message(message) => return Ok(Found::Message(message)),
                Event::Window(window) => return Ok(Found::Window(window)),
                Event::NotGranted { .. } => return Ok(Found::OlderThanGrant),
                Event::Expired { .. } => return Ok(Found::Expired),
                Event::Lost { .. } => return Ok(Found::Lost),
                Event::Repeated { .. } | Event::Incomplete { .. } => {}
                Event::Rejected { seqs, cause } => {
                    if seqs.contains(&seq) {
                        rejection = Some(cause.clone());
                    }
                    on_rejected(Event::Rejected { seqs, cause });
                }
            }
        }
        Ok(match rejection {
            Some(cause) => Found::Rejected(cause),
            None if subscription.stops_before() > Some(seq) => Found::OutsideGrant,
            None => Found::Absent,
        })
    }
}
