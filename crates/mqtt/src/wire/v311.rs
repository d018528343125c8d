//! MQTT 5 packets as the MQTT 3.1.1 packets that mean the same.

use rmqtt_codec::{
    types::QoS,
    v3::{self, Packet as V311},
    v5::{ConnectAckReason as Reason, Packet},
};

/// The MQTT 3.1.1 form of a packet, or `None` for what MQTT 3.1.1 says only by closing the connection.
pub fn downgrade(packet: Packet) -> Option<V311> {
    Some(match packet {
        Packet::ConnectAck(ack) => {
            let return_code = match ack.reason_code {
                Reason::Success => v3::ConnectAckReason::ConnectionAccepted,
                Reason::UnsupportedProtocolVersion => v3::ConnectAckReason::UnacceptableProtocolVersion,
                Reason::ClientIdentifierNotValid => v3::ConnectAckReason::IdentifierRejected,
                Reason::BadUserNameOrPassword => v3::ConnectAckReason::BadUserNameOrPassword,
                Reason::NotAuthorized | Reason::Banned => v3::ConnectAckReason::NotAuthorized,
                Reason::ServerUnavailable
                | Reason::ServerBusy
                | Reason::QuotaExceeded
                | Reason::ConnectionRateExceeded => v3::ConnectAckReason::ServiceUnavailable,
                _ => return None,
            };
            V311::ConnectAck(v3::ConnectAck { return_code, session_present: ack.session_present })
        }
        Packet::Publish(publish) => V311::Publish(publish),
        Packet::PublishAck(ack) => V311::PublishAck { packet_id: ack.packet_id },
        Packet::PublishReceived(ack) => V311::PublishReceived { packet_id: ack.packet_id },
        Packet::PublishRelease(ack) => V311::PublishRelease { packet_id: ack.packet_id },
        Packet::PublishComplete(ack) => V311::PublishComplete { packet_id: ack.packet_id },
        Packet::SubscribeAck(ack) => {
            let granted = |reason| QoS::try_from(reason as u8).map(v3::SubscribeReturnCode::Success);
            let status = ack.status.into_iter().map(granted);
            let status = status.map(|it| it.unwrap_or(v3::SubscribeReturnCode::Failure)).collect();
            V311::SubscribeAck { packet_id: ack.packet_id, status }
        }
        Packet::UnsubscribeAck(ack) => V311::UnsubscribeAck { packet_id: ack.packet_id },
        Packet::PingResponse => V311::PingResponse,
        _ => return None,
    })
}
