//! One client's connection, from its first byte to its will.

mod admit;
mod answers;
mod publish;
mod reader;
mod subscribe;
mod writer;

use std::{convert::Infallible, sync::Arc, time::Duration};

use rmqtt_codec::v5::{self, DisconnectReasonCode as Code, Packet};
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{sleep, timeout},
};
use veilbus_gateway::{Arrival, Peer};

use self::{admit::Admitted, reader::Reader, writer::Writer};
use crate::{
    replay,
    shared::Shared,
    wire::{self, Input, Output, Refusal},
};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(20);
const CLOSE_TIME_MAX: Duration = Duration::from_secs(1);

pub async fn serve(shared: Arc<Shared>, arrival: Arrival, permit: OwnedSemaphorePermit) {
    // This comes before the login, so that no reload can fall between the two.
    let reloads = shared.reloads.subscribe();
    let opened = tokio::select! {
        opened = timeout(HANDSHAKE_TIME_MAX, Box::pin(handshake(arrival))) => opened,
        _ = shared.stopping.wait() => return,
    };
    let Ok(Some((mut input, mut output, peer, connect))) = opened else { return };
    let admitted = match connect {
        Ok(connect) => Box::pin(admit::admit(&shared, &peer, connect, input.is_bridge(), &mut output)).await,
        Err(refusal) => Err(refusal),
    };
    drop(permit);
    match admitted {
        Ok(admitted) => serve_admitted(&shared, admitted, reloads, &mut input, &mut output).await,
        Err(refusal) if refusal.is(Code::NormalDisconnection) => return,
        Err(Refusal { code, text }) => {
            tracing::warn!("refused a client at {}: {text}", peer.address);
            shared.metrics.refused_connections.inc();
            let reason_code = code.try_into().unwrap_or(v5::ConnectAckReason::UnspecifiedError);
            let ack = v5::ConnectAck { reason_code, reason_string: Some(text.into()), ..Default::default() };
            output.push(Packet::ConnectAck(ack.into()));
        }
    }
    let close = async {
        output.close().await;
        input.drain().await;
    };
    let _ = timeout(CLOSE_TIME_MAX, close).await;
}

/// Does any TLS and WebSocket handshakes, and reads the first packet.
async fn handshake(arrival: Arrival) -> Option<(Input, Output, Peer, Result<Box<v5::Connect>, Refusal>)> {
    let (stream, peer) = arrival.open().await?;
    let (mut input, mut output) = wire::split(stream);
    let connect = input.connect(&mut output).await;
    Some((input, output, peer, connect))
}

/// Serves a client that has been admitted, until its connection ends.
async fn serve_admitted(
    shared: &Arc<Shared>,
    client: Admitted,
    reloads: watch::Receiver<()>,
    input: &mut Input,
    output: &mut Output,
) {
    let mut reader = Reader::new(shared, &client, input, output.is_v5());
    let mut writer = Writer::new(shared, &client, output);
    // A DISCONNECT that has arrived must cancel the will, even if a write fails or the session is taken first.
    let write = async {
        let Err(reason) = writer.run().await;
        if reason.is(Code::NormalDisconnection) {
            sleep(CLOSE_TIME_MAX).await;
        }
        reason
    };
    let Refusal { code, text } = tokio::select! {
        biased;
        reason = write => reason,
        Err(reason) = reader.run() => reason,
        reason = client.line.ending.wait() => reason.clone(),
        never = replay::keep_up(shared, client.session, &client.line) => match never {},
        Err(reason) = follow_reloads(shared, &client, reloads) => reason,
        _ = shared.stopping.wait() => Refusal::new(Code::ServerShuttingDown, "the gateway is stopping"),
    };
    let has_acknowledged = writer.abandon();
    let reason_code = code.try_into().unwrap_or(Code::UnspecifiedError);
    if !matches!(reason_code, Code::NormalDisconnection | Code::ServerShuttingDown) {
        tracing::warn!("disconnected {:?}: {text}", client.client_id);
    }
    if reason_code != Code::NormalDisconnection && has_acknowledged {
        let reason_string = Some(text.into());
        output.push(Packet::Disconnect(v5::Disconnect { reason_code, reason_string, ..Default::default() }));
    }
    if shared.hub().detach(client.session, reader.wants_will) {
        shared.signals.urgent_change.notify_one();
    }
    let _ = client.line.gone.set(());
}

/// Checks the client's login again after each reload.
async fn follow_reloads(
    shared: &Shared,
    client: &Admitted,
    mut reloads: watch::Receiver<()>,
) -> Result<Infallible, Refusal> {
    loop {
        reloads.changed().await.expect("the sender is shared");
        let refusal =
            || Refusal::new(Code::NotAuthorized, "its user, password or certificate no longer holds");
        shared.gate.recheck(&client.login).ok_or_else(refusal)?;
    }
}
