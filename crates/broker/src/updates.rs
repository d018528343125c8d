//! Taking in what the authority signed: statements, and the keys that they call for.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, TryStreamExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use tonic::Streaming;
use veilbus_envelope::{
    Context, Result,
    codec::Object,
    error,
    ledger::Ledger,
    lock::{EpochKey, Issued, Label, LinkKey, ReaderKey},
    signature::Unverified,
    statement::ChainId,
};
use veilbus_protocol::{
    from_status,
    wire::{Update, update},
};

use crate::{
    callers::{Caller, Kind},
    shared::Shared,
};

/// Keys are queued without waiting for each to be stored, so that many share one commit.
const KEYS_IN_FLIGHT: usize = 16;
/// How long a push waits for the relays, so that it is in force at those too when it returns.
const SPREAD_TIME_MAX: Duration = Duration::from_secs(2);

/// Takes in a caller's updates, and returns the names of the relays that have not confirmed them in time.
pub async fn push(shared: &Arc<Shared>, caller: Caller, updates: Streaming<Update>) -> Result<Vec<String>> {
    if caller.kind == Kind::Zone && shared.ledger().topics().all(|topic| topic.link(&caller.id).is_none()) {
        return Err(error!(Denied, "your zone has no link from this one"));
    }
    let is_broker = matches!(caller.kind, Kind::Zone | Kind::Relay);
    if is_broker && shared.is_relay {
        // A linked zone's news is for the main broker, from which it comes back to every relay.
        let updates = tokio_stream::StreamExt::map_while(updates, Result::ok);
        return shared.attached_parent().await?.push(updates).await.map(|()| Vec::new());
    }
    store(shared, updates.map_err(from_status), false).await?;
    let late = if is_broker { Vec::new() } else { shared.for_relays.spread(SPREAD_TIME_MAX).await };
    let ledger = shared.ledger();
    Ok(late.iter().filter_map(|id| Some(ledger.zone().brokers.get(id)?.to_string())).collect())
}

pub async fn store(
    shared: &Arc<Shared>,
    updates: impl Stream<Item = Result<Update>>,
    is_from_parent: bool,
) -> Result<()> {
    let mut updates = pin!(updates);
    let mut queued = Vec::new();
    while let Some(Update { update }) = updates.try_next().await? {
        match update
            .ok_or_else(|| error!(Invalid, "the update is of a kind that this broker does not know"))?
        {
            update::Update::Statement(bytes) => statement(shared, None, bytes).await?,
            update::Update::Foreign(foreign) => {
                // Another zone's trouble must not hold up this one's changes.
                if let Err(cause) = statement(shared, Some(foreign.chain.parse()?), foreign.statement).await {
                    tracing::warn!("a statement of another zone is left out: {cause}");
                }
            }
            // See `copy::mirror`.
            _ if shared.is_relay && !is_from_parent => {}
            update::Update::LinkKey(issued) => {
                queued.extend(key(shared, issued.into(), |key: LinkKey| key.label).await?)
            }
            update::Update::EpochKey(issued) => {
                queued.extend(key(shared, issued.into(), |key: EpochKey| key.label).await?)
            }
            update::Update::ReaderKey(issued) => {
                queued.extend(key(shared, issued.into(), |key: ReaderKey| key.label).await?)
            }
        }
        if queued.len() == KEYS_IN_FLIGHT {
            settle(shared, &mut queued).await?;
        }
    }
    settle(shared, &mut queued).await
}

type Queued = BoxFuture<'static, Result<()>>;

async fn settle(shared: &Shared, queued: &mut Vec<Queued>) -> Result<()> {
    if queued.is_empty() {
        return Ok(());
    }
    for key in queued.drain(..) {
        key.await?;
    }
    shared.keys_arrived.send_replace(());
    shared.for_relays.tell();
    Ok(())
}

/// Takes in a statement of `chain`, or of any of the zone's own.
pub async fn statement(shared: &Arc<Shared>, chain: Option<ChainId>, bytes: Bytes) -> Result<()> {
    // In a task of its own, so that a caller who hangs up cannot leave it stored and not in force.
    tokio::spawn(enforce(shared.clone(), chain, bytes)).await.context("the broker is stopping")?
}

async fn enforce(shared: Arc<Shared>, chain: Option<ChainId>, bytes: Bytes) -> Result<()> {
    let _turn = shared.updating.lock().await;
    let mut ledger = Ledger::clone(&shared.ledger());
    let accepted = match chain {
        Some(chain) => ledger.accept_in(&chain, bytes),
        None => ledger.accept(bytes),
    };
    let Some(entry) = accepted? else { return Ok(()) };
    let topic = match &entry.chain {
        ChainId::Topic(name) => ledger.topic_ever(name).cloned(),
        _ => None,
    };
    shared.store.apply(entry.clone(), topic, shared.is_relay).await?;
    shared.ledger.send_replace(Arc::new(ledger));
    shared.for_relays.tell();
    shared.for_authority.tell();
    tracing::info!("statement {} of `{}` is in force", entry.index, entry.chain);
    Ok(())
}

/// A key may come late, from an old file: that of a deleted topic or a revoked reader is ignored.
async fn key<T: Object + DeserializeOwned>(
    shared: &Shared,
    issued: Issued,
    label: fn(T) -> Label,
) -> Result<Option<Queued>> {
    let _turn = shared.updating.lock().await;
    let ledger = shared.ledger();
    let label = label(Unverified::parse(&issued.signed)?.verify(ledger.key())?);
    let Some(topic) = ledger.topic(&label.topic).filter(|topic| topic.calls_for(label.epoch, &label.holder))
    else {
        return Ok(None);
    };
    label.check_epoch(topic)?;
    label.check_broker_part(&issued.broker_part)?;
    Ok(Some(shared.store.put_key(label.topic, label.epoch, label.holder, issued).boxed()))
}
