//! What a client sends once it is admitted.
//!
//! Its packets are taken in order. While one waits for the broker, pings and acknowledgements overtake it.

use std::{collections::VecDeque, convert::Infallible, num::NonZeroU16, pin::pin, sync::Arc, time::Duration};

use bytestring::ByteString;
use rmqtt_codec::{
    types::Publish,
    v5::{self, DisconnectReasonCode as Code, Packet, PublishAck2Reason},
};
use tokio::time::timeout;
use veilbus_gateway::subjects::is_well_formed;

use super::{admit::Admitted, answers::Pending, publish, subscribe};
use crate::{
    limits::{READ_AHEAD_BYTES_MAX, RECEIVE_MAX},
    outbox::ROOM_PERIOD,
    shared::Shared,
    wire::{Input, Refusal},
};

const DEFERRED_OVERHEAD_BYTES: usize = 256;

pub struct Reader<'a> {
    shared: &'a Arc<Shared>,
    client: &'a Admitted,
    input: &'a mut Input,
    is_v5: bool,
    /// Whether the client's messages must name its session, so that it does not get them back.
    marks_sender: bool,
    /// What has been read behind a packet that waits. A failure to read is last.
    deferred: VecDeque<Deferred>,
    deferred_bytes: usize,
    pub wants_will: bool,
}

struct Deferred {
    packet: Result<Packet, Refusal>,
    /// About what it takes in memory.
    bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(shared: &'a Arc<Shared>, client: &'a Admitted, input: &'a mut Input, is_v5: bool) -> Self {
        Self {
            shared,
            client,
            input,
            is_v5,
            marks_sender: client.is_bridge || shared.hub().peek(client.session).has_no_local(),
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            wants_will: true,
        }
    }

    pub async fn run(&mut self) -> Result<Infallible, Refusal> {
        loop {
            let packet = match self.deferred.pop_front() {
                Some(Deferred { packet, bytes }) => {
                    self.deferred_bytes -= bytes;
                    packet?
                }
                None => self.read().await?,
            };
            self.take(packet).await?;
        }
    }

    /// Answers pings and takes acknowledgements, until a packet comes that must keep its order. Dropping the future
    /// loses nothing.
    async fn read(&mut self) -> Result<Packet, Refusal> {
        let id = self.client.session;
        loop {
            let Some(packet) = self.input.next()? else {
                self.fill().await?;
                continue;
            };
            match packet {
                Packet::PingRequest => self.answer(Packet::PingResponse, false),
                Packet::PublishReceived(ack) if (ack.reason_code as u8) < Code::UnspecifiedError as u8 => {
                    let is_known = self.shared.hub().session(id).flights.release(ack.packet_id);
                    self.answer(Packet::PublishRelease(second_ack(ack.packet_id, is_known)), true);
                }
                Packet::PublishAck(ack) | Packet::PublishReceived(ack) => {
                    self.shared.hub().finish(id, ack.packet_id)
                }
                Packet::PublishComplete(ack) => self.shared.hub().finish(id, ack.packet_id),
                Packet::Disconnect(disconnect) => {
                    self.take_disconnect(&disconnect)?;
                    return Err(Refusal::HUNG_UP);
                }
                packet => return Ok(packet),
            }
        }
    }

    async fn fill(&mut self) -> Result<(), Refusal> {
        let answers = &self.client.answers;
        while answers.lock().is_clogged() {
            answers.room.notified().await;
        }
        if self.client.keep_alive_s == 0 {
            return self.input.fill().await;
        }
        let silence_max = Duration::from_millis(1500) * self.client.keep_alive_s.into();
        let silent = |_| Refusal::new(Code::KeepAliveTimeout, "it was silent past its keep-alive");
        timeout(silence_max, self.input.fill()).await.map_err(silent)?
    }

    /// Awaits `work`, and reads ahead meanwhile.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        while self.deferred_bytes < READ_AHEAD_BYTES_MAX
            && self.deferred.back().is_none_or(|it| it.packet.is_ok())
        {
            tokio::select! {
                biased;
                done = &mut work => return done,
                packet = self.read() => {
                    let bytes = self.input.last_packet_bytes() + DEFERRED_OVERHEAD_BYTES;
                    self.deferred_bytes += bytes;
                    self.deferred.push_back(Deferred { packet, bytes });
                }
            }
        }
        work.await
    }

    async fn take(&mut self, packet: Packet) -> Result<(), Refusal> {
        let shared = self.shared;
        let id = self.client.session;
        match packet {
            Packet::Publish(publish) => self.publish(*publish).await?,
            Packet::PublishRelease(ack) => {
                let is_known = shared.hub().session(id).received.remove(&ack.packet_id).is_some();
                self.answer(Packet::PublishComplete(second_ack(ack.packet_id, is_known)), true);
            }
            Packet::Subscribe(subscribe) => {
                self.check_filters(subscribe.topic_filters.iter().map(|(filter, _)| filter))?;
                Box::pin(self.subscribe(subscribe)).await;
            }
            Packet::Unsubscribe(unsubscribe) => {
                self.check_filters(&unsubscribe.topic_filters)?;
                self.unsubscribe(unsubscribe);
            }
            _ => return Err(Refusal::new(Code::ProtocolError, "a connected client sends no such packet")),
        }
        Ok(())
    }

    /// MQTT 3.1.1 has no answer to a malformed filter but to close the connection.
    fn check_filters<'f>(&self, filters: impl IntoIterator<Item = &'f ByteString>) -> Result<(), Refusal> {
        if self.is_v5 || filters.into_iter().all(|filter| is_well_formed(filter)) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::TopicFilterInvalid,
            "a filter has a wildcard that is no whole level, or a `#` before its end",
        ))
    }

    fn take_disconnect(&mut self, disconnect: &v5::Disconnect) -> Result<(), Refusal> {
        if let Some(expiry_s) = disconnect.session_expiry_interval_secs {
            if expiry_s > 0 && !self.client.is_lasting {
                let text = "a DISCONNECT cannot make a session last whose CONNECT did not";
                return Err(Refusal::new(Code::ProtocolError, text));
            }
            self.shared.hub().session(self.client.session).expiry_s = expiry_s;
        }
        self.wants_will = disconnect.reason_code != Code::NormalDisconnection;
        Ok(())
    }

    /// With `is_promise`, a lasting session is saved before the packet is sent.
    fn answer(&self, packet: Packet, is_promise: bool) {
        let mut owed = self.client.answers.lock();
        owed.ready.push(packet);
        owed.is_promise |= is_promise;
        self.client.line.wake.notify_one();
    }

    async fn publish(&mut self, publish: Publish) -> Result<(), Refusal> {
        let Self { shared, client, .. } = *self;
        let Publish { qos, packet_id, .. } = publish;
        while packet_id.is_some() && client.answers.lock().is_at_receive_maximum() {
            if self.is_v5 {
                let text = format!("it has more than {RECEIVE_MAX} messages in flight");
                return Err(Refusal::new(Code::ReceiveMaximumExceeded, text));
            }
            Box::pin(self.meanwhile(client.answers.room.notified())).await;
        }
        let outcome = loop {
            let room = {
                let mut hub = shared.hub();
                if hub.outbox.has_room(shared.layout.split(&publish.topic).0) {
                    break publish::submit(&mut hub, &shared.layout, client, publish, self.marks_sender);
                }
                let room = shared.signals.room.notified();
                let now_ms = hub.clock.now_ms();
                hub.outbox.make_room(now_ms);
                room
            };
            let _ = Box::pin(self.meanwhile(timeout(ROOM_PERIOD, room))).await;
        };
        shared.metrics.received.inc();
        let is_last = outcome.is_err() && (packet_id.is_none() || !self.is_v5);
        if packet_id.is_some() || is_last {
            let mut owed = client.answers.lock();
            // Otherwise the writer waits for an earlier message, and then comes to this one.
            if owed.pending.is_empty() {
                client.line.wake.notify_one();
            }
            owed.pending.push_back(Pending { qos, packet_id, outcome });
        }
        if is_last {
            // The writer ends the connection, once it has answered the messages before this one.
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn subscribe(&mut self, subscribe: v5::Subscribe) {
        let shared = self.shared;
        let is_away = self.meanwhile(subscribe::catch_up(shared, &subscribe)).await;
        // The writer runs in this task, so no retained value can overtake the SUBACK.
        let mut hub = shared.hub();
        let ack = subscribe::add_all(&mut hub, self.client, subscribe, is_away);
        self.marks_sender = self.client.is_bridge || hub.peek(self.client.session).has_no_local();
        self.answer(Packet::SubscribeAck(ack), true);
    }

    fn unsubscribe(&self, v5::Unsubscribe { packet_id, topic_filters, .. }: v5::Unsubscribe) {
        let status = topic_filters.iter().map(|filter| {
            match self.shared.hub().unsubscribe(self.client.session, filter) {
                true => v5::UnsubscribeAckReason::Success,
                false if !is_well_formed(filter) => v5::UnsubscribeAckReason::TopicFilterInvalid,
                false => v5::UnsubscribeAckReason::NoSubscriptionExisted,
            }
        });
        let status = status.collect();
        let ack = v5::UnsubscribeAck { packet_id, status, properties: Vec::new(), reason_string: None };
        self.answer(Packet::UnsubscribeAck(ack), true);
    }
}

fn second_ack(packet_id: NonZeroU16, is_known: bool) -> v5::PublishAck2 {
    let reason_code = if is_known { PublishAck2Reason::Success } else { PublishAck2Reason::PacketIdNotFound };
    v5::PublishAck2 { packet_id, reason_code, ..Default::default() }
}
