//! What a client is sent: all that is due goes out in one write.

use std::{convert::Infallible, sync::Arc};

use rmqtt_codec::{
    types::QoS,
    v5::{self, DisconnectReasonCode as Code, Packet},
};

use super::{admit::Admitted, answers::Pending};
use crate::{
    outbox::Published,
    session::Outlet,
    shared::Shared,
    wire::{Output, Refusal},
};

pub struct Writer<'a> {
    shared: &'a Arc<Shared>,
    client: &'a Admitted,
    output: &'a mut Output,
    /// The output holds a promise that must be kept through a crash.
    needs_save: bool,
    has_written: bool,
}

/// What the answers to the client's messages have stopped at.
enum Next {
    Nothing,
    Message(Published),
    End(Refusal),
}

impl<'a> Writer<'a> {
    /// `output` holds the CONNACK.
    pub fn new(shared: &'a Arc<Shared>, client: &'a Admitted, output: &'a mut Output) -> Self {
        Self { shared, client, output, needs_save: client.needs_save, has_written: false }
    }

    pub async fn run(&mut self) -> Result<Infallible, Refusal> {
        let line = &self.client.line;
        loop {
            let next = self.gather();
            if !self.output.is_empty() {
                if self.needs_save {
                    self.shared.save().await.map_err(|failure| Refusal::unsaved(&failure))?;
                    self.needs_save = false;
                }
                self.has_written = true;
                self.output.flush().await?;
                self.client.answers.room.notify_one();
            }
            match next {
                Next::End(refusal) => return Err(refusal),
                Next::Nothing => line.wake.notified().await,
                Next::Message(published) => tokio::select! {
                    biased;
                    _ = published.stored() => {}
                    () = line.wake.notified() => {}
                },
            }
        }
    }

    /// Takes back what was waiting for a save, and tells whether the client has had its CONNACK.
    pub fn abandon(self) -> bool {
        if self.needs_save {
            self.output.clear();
        }
        self.has_written
    }

    fn gather(&mut self) -> Next {
        let client = self.client;
        let mut owed = client.answers.lock();
        self.needs_save |= std::mem::take(&mut owed.is_promise) && client.is_lasting;
        for packet in owed.ready.drain(..) {
            if !self.output.push(packet) {
                return Next::End(Refusal::new(
                    Code::PacketTooLarge,
                    "an answer is over its maximum packet size",
                ));
            }
        }
        let next = loop {
            let Some(pending) = owed.pending.front() else { break Next::Nothing };
            let outcome = match &pending.outcome {
                Ok(published) => match published.outcome() {
                    Some(stored) => stored.map_err(Refusal::from),
                    None => break Next::Message(published.clone()),
                },
                Err(refusal) => Err(refusal.clone()),
            };
            if let Err(refusal) = self.answer(pending, outcome) {
                break Next::End(refusal);
            }
            owed.pending.pop_front();
        };
        drop(owed);
        let has_qos_2 = self.shared.hub().send(client.session, client.window, self.output);
        self.needs_save |= has_qos_2 && client.is_lasting;
        if self.output.is_full() {
            client.line.wake.notify_one();
        }
        next
    }

    /// Fails if the only way to refuse is to disconnect. That is also how a client is made to try again.
    fn answer(&mut self, pending: &Pending, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        if outcome.is_err() {
            self.shared.metrics.refused_messages.inc();
        }
        let Some(packet_id) = pending.packet_id else { return outcome };
        let mut ack = v5::PublishAck { packet_id, ..Default::default() };
        if let Err(refusal) = outcome {
            if !self.output.is_v5() || refusal.is(Code::ServerBusy) {
                return Err(refusal);
            }
            tracing::warn!("refused a message of {:?}: {}", self.client.client_id, refusal.text);
            ack.reason_code = refusal.code.try_into().unwrap_or(v5::PublishAckReason::UnspecifiedError);
            ack.reason_string = Some(refusal.text.into());
            // The client may use the packet identifier again, so no crash may bring the message back.
            self.needs_save |= pending.qos == QoS::ExactlyOnce && self.client.is_lasting;
        }
        let is_once = pending.qos == QoS::ExactlyOnce;
        self.output.push(if is_once { Packet::PublishReceived(ack) } else { Packet::PublishAck(ack) });
        Ok(())
    }
}

impl Outlet for Output {
    fn is_full(&self) -> bool {
        self.is_full()
    }

    fn push(&mut self, packet: Packet) -> bool {
        self.push(packet)
    }
}
