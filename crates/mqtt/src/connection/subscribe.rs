//! SUBSCRIBE: finding where the logs end, and adding the subscriptions there.

use std::{num::NonZeroU32, pin::pin, sync::Arc, time::Duration};

use rmqtt_codec::v5::{self, SubscribeAckReason as Reason};
use tokio::time::{Instant, timeout, timeout_at};
use veilbus_client::ErrorKind;
use veilbus_gateway::subjects::is_filter;

use super::admit::Admitted;
use crate::{hub::Hub, shared::Shared};

/// After this a SUBACK is sent all the same, and the retained values follow once the log is read.
const WAIT_MAX: Duration = Duration::from_secs(10);
/// A broker that has not stored a message in this time is asked whether it is there at all.
const STORE_TIME_USUAL: Duration = Duration::from_millis(200);

/// Waits until the gateway has read all that was published before the SUBSCRIBE, so that the subscriptions get the
/// newest retained values and no earlier message. The result says whether the broker is away.
pub async fn catch_up(shared: &Arc<Shared>, subscribe: &v5::Subscribe) -> bool {
    let deadline = Instant::now() + WAIT_MAX;
    let reads =
        |topic: &str| subscribe.topic_filters.iter().any(|(filter, _)| shared.layout.reads(filter, topic));
    let is_away = async || shared.refresh().await.is_err_and(|failure| failure.kind() != ErrorKind::Denied);
    let backlogs = shared.hub().outbox.backlogs(reads);
    let mut stored = pin!(async {
        for backlog in backlogs {
            backlog.settled().await;
        }
    });
    if timeout(STORE_TIME_USUAL, &mut stored).await.is_err() {
        if is_away().await {
            return true;
        }
        let _ = timeout_at(deadline, stored).await;
    }
    if is_away().await {
        return true;
    }
    let _ = timeout_at(deadline, shared.feeds.catch_up(reads)).await;
    false
}

/// Adds the subscriptions, and returns the SUBACK. `is_away` says that the broker could not be asked what the member
/// may read.
pub fn add_all(
    hub: &mut Hub,
    client: &Admitted,
    subscribe: v5::Subscribe,
    is_away: bool,
) -> v5::SubscribeAck {
    let mut status = Vec::new();
    for (filter, options) in subscribe.topic_filters {
        status.push(match add(hub, client, &filter, options, subscribe.id, is_away) {
            Ok(()) => [Reason::GrantedQos0, Reason::GrantedQos1, Reason::GrantedQos2][options.qos as usize],
            Err((reason, cause)) => {
                let shown: String = filter.chars().take(200).collect();
                tracing::warn!("refused {:?} a subscription to {shown:?}: {cause}", client.client_id);
                reason
            }
        });
    }
    v5::SubscribeAck { packet_id: subscribe.packet_id, status, properties: Vec::new(), reason_string: None }
}

fn add(
    hub: &mut Hub,
    client: &Admitted,
    filter: &str,
    mut options: v5::SubscriptionOptions,
    id: Option<NonZeroU32>,
    is_away: bool,
) -> Result<(), (Reason, &'static str)> {
    if !is_filter(filter) {
        return Err((Reason::TopicFilterInvalid, "the filter is malformed, too long or too deep"));
    }
    if filter.starts_with("$share/") {
        return Err((Reason::SharedSubscriptionNotSupported, "the gateway has no shared subscriptions"));
    }
    if !hub.peek(client.session).rights.may_receive(filter) {
        return Err((Reason::NotAuthorized, "it is outside the limits of its user"));
    }
    if !hub.reads_open_topic(filter) {
        return Err(if is_away || hub.trouble().is_some() {
            (Reason::UnspecifiedError, "the topic has not been read yet, and cannot be now")
        } else {
            (Reason::NotAuthorized, "the member may read no such topic")
        });
    }
    options.no_local |= client.is_bridge;
    options.retain_as_published |= client.is_bridge;
    if hub.subscribe(client.session, filter, options, id) {
        Ok(())
    } else {
        Err((Reason::QuotaExceeded, "its session has too many"))
    }
}
