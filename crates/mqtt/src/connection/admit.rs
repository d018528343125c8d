//! CONNECT: the password, the will and the session.

use std::{num::NonZeroU16, sync::Arc, time::Duration};

use rmqtt_codec::{
    types::Publish,
    v5::{self, ConnectAckReason as Reason, DisconnectReasonCode as Code, Packet},
};
use tokio::time::timeout;
use veilbus_client::ErrorKind;
use veilbus_envelope::random::{self, SystemRng};
use veilbus_gateway::{Login, LoginError, Peer, Rights};

use super::{answers::Answers, publish};
use crate::{
    hub::{Attached, Attachment},
    limits::{CLIENT_ID_BYTES_MAX, IN_FLIGHT_MAX, PACKET_BYTES_MAX, RECEIVE_MAX},
    message::Outgoing,
    session::{Line, Owner, SessionId, Will},
    shared::Shared,
    wire::{Output, Refusal},
};

/// A client is not kept out for longer because the broker is away.
const WILL_CHECK_TIME_MAX: Duration = Duration::from_secs(5);
/// A password may have to wait its turn to be hashed.
const LOGIN_TIME_MAX: Duration = Duration::from_secs(30);

pub struct Admitted {
    pub session: SessionId,
    pub client_id: String,
    pub login: Login,
    pub line: Arc<Line>,
    pub answers: Answers,
    pub keep_alive_s: u16,
    /// The deliveries that may be unacknowledged at once.
    pub window: u16,
    /// Whether it has said that it is a bridge, which wants no echoes.
    pub is_bridge: bool,
    /// Whether its session is to outlive the connection.
    pub is_lasting: bool,
    /// Whether its CONNACK promises something that must be on disk first.
    pub needs_save: bool,
}

/// Checks a CONNECT, attaches its session, and leaves the CONNACK in `output`.
pub async fn admit(
    shared: &Shared,
    peer: &Peer,
    connect: Box<v5::Connect>,
    is_bridge: bool,
    output: &mut Output,
) -> Result<Admitted, Refusal> {
    let login = log_in(shared, peer, &connect).await?;
    if connect.client_id.len() > CLIENT_ID_BYTES_MAX {
        let text = format!("a client identifier may have {CLIENT_ID_BYTES_MAX} bytes");
        return Err(refusal(Reason::ClientIdentifierNotValid, &text));
    }
    let will = match connect.last_will {
        Some(will) if !publish::is_bridge_notice(&will.topic) => {
            Some(take_will(shared, &login.rights, will).await?)
        }
        _ => None,
    };
    let assigned = connect
        .client_id
        .is_empty()
        .then(|| format!("{:x}", u128::from_le_bytes(random::bytes(&mut SystemRng))));
    let client_id = assigned.clone().unwrap_or_else(|| connect.client_id.to_string());
    let owner = Owner { user: login.user.clone(), client_id: client_id.clone() };
    let attachment = Attachment {
        id: shared.saver.session_id(&owner),
        owner,
        rights: login.rights.clone(),
        is_clean: connect.clean_start,
        expiry_s: connect.session_expiry_interval_secs,
        will,
        line: Arc::default(),
    };
    let (session_present, needs_save) = attach(shared, &login, &attachment).await?;
    output.push(Packet::ConnectAck(Box::new(v5::ConnectAck {
        session_present,
        assigned_client_id: assigned.map(Into::into),
        max_packet_size: Some(PACKET_BYTES_MAX),
        receive_max: NonZeroU16::new(RECEIVE_MAX).expect("the limit is not 0"),
        shared_subscription_available: false,
        ..Default::default()
    })));
    Ok(Admitted {
        session: attachment.id,
        client_id,
        login,
        line: attachment.line,
        answers: Answers::default(),
        keep_alive_s: connect.keep_alive,
        window: connect.receive_max.map_or(IN_FLIGHT_MAX, |wanted| wanted.get().min(IN_FLIGHT_MAX)),
        is_bridge,
        is_lasting: attachment.expiry_s > 0,
        needs_save,
    })
}

fn refusal(reason: Reason, text: &str) -> Refusal {
    Refusal { code: reason as u8, text: text.into() }
}

async fn log_in(shared: &Shared, peer: &Peer, connect: &v5::Connect) -> Result<Login, Refusal> {
    if connect.auth_method.is_some() {
        return Err(refusal(Reason::BadAuthenticationMethod, "the gateway takes only a name and a password"));
    }
    let name = connect.username.as_deref().unwrap_or_default();
    let password = connect.password.as_deref().unwrap_or_default();
    let outcome = timeout(LOGIN_TIME_MAX, shared.gate.log_in(peer, name, password)).await;
    outcome.unwrap_or(Err(LoginError::Unavailable)).map_err(|failure| {
        let reason = match failure {
            LoginError::Wrong => Reason::BadUserNameOrPassword,
            LoginError::TooManyTries => Reason::ConnectionRateExceeded,
            LoginError::Certificate => Reason::NotAuthorized,
            LoginError::Unavailable => Reason::ServerUnavailable,
        };
        refusal(reason, &failure.to_string())
    })
}

/// Takes the session, from another connection if need be. The result is that of [`Attached::Session`].
async fn attach(shared: &Shared, login: &Login, attachment: &Attachment) -> Result<(bool, bool), Refusal> {
    // A promise that cannot be kept is refused before it has changed anything.
    if let Some(failure) =
        shared.saver.failure().filter(|_| attachment.expiry_s > 0 || attachment.will.is_some())
    {
        return Err(Refusal::unsaved(&failure));
    }
    loop {
        let has_backlog = !attachment.is_clean && shared.hub().has_backlog(attachment.id);
        let backlog = if has_backlog { shared.saver.backlog(attachment.id).await? } else { Vec::new() };
        let attached = {
            // Under this lock a reload either is seen here, or will find the session.
            let mut hub = shared.hub();
            let rights = shared.gate.recheck(login);
            let rights =
                rights.ok_or_else(|| refusal(Reason::NotAuthorized, "the user has just been changed"))?;
            hub.attach(Attachment { rights, ..attachment.clone() }, backlog)?
        };
        match attached {
            Attached::Session { is_resumed, needs_save } => return Ok((is_resumed, needs_save)),
            Attached::Taken(other) => {
                other.end(Refusal::new(Code::SessionTakenOver, "another connection has its identifier"));
                other.gone.wait().await;
            }
        }
    }
}

/// A will that could not be published is refused now, while there is a client to tell.
async fn take_will(shared: &Shared, rights: &Rights, will: v5::LastWill) -> Result<Will, Refusal> {
    let delay_s = will.will_delay_interval_sec.unwrap_or(0);
    let publish = as_publish(will);
    {
        let mut hub = shared.hub();
        publish::check(&hub, &shared.layout, rights, &publish)?;
        let (topic, _) = shared.layout.split(&publish.topic);
        if !hub.outbox.has_room(topic) {
            let now_ms = hub.clock.now_ms();
            hub.outbox.make_room(now_ms);
        }
        if !hub.outbox.has_room(topic) && hub.outbox.trouble().is_some() {
            return Err(Refusal::new(Code::ServerBusy, "too much waits for the broker to take another will"));
        }
    }
    let message = Outgoing::new(publish).detached();
    let (topic, _) = shared.layout.split(&message.name);
    let labels = message.labels(&shared.layout, 0);
    let check = async { shared.will_checkers.publisher(topic).await?.check(&labels) };
    let wait = if shared.is_broker_away() { Duration::ZERO } else { WILL_CHECK_TIME_MAX };
    match timeout(wait, check).await {
        Ok(Err(failure)) if failure.kind() != ErrorKind::Unavailable => {
            Err(failure.during("its will").into())
        }
        _ => Ok(Will { delay_s, message }),
    }
}

fn as_publish(will: v5::LastWill) -> Publish {
    let v5::LastWill { qos, retain, topic, message: payload, .. } = will;
    let properties = Some(v5::PublishProperties {
        correlation_data: will.correlation_data,
        message_expiry_interval: will.message_expiry_interval,
        content_type: will.content_type,
        user_properties: will.user_properties,
        is_utf8_payload: will.is_utf8_payload.unwrap_or(false),
        response_topic: will.response_topic,
        ..Default::default()
    });
    Publish { dup: false, retain, qos, topic, packet_id: None, payload, properties }
}
