//! Taking in what the authority signed: statements, and the keys that they call for.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, TryStreamExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use veilbus_envelope::{
    Context, Result,
    codec::Object,
    error,
    ledger::Ledger,
    lock::{EpochKey, Issued, Label, ReaderKey},
    signature::Unverified,
    statement::ChainId,
};
use veilbus_protocol::wire::{Update, update};

use crate::shared::Shared;

/// Keys are queued without waiting for each to be stored, so that many share one commit.
const KEYS_IN_FLIGHT: usize = 16;

pub async fn apply(shared: &Arc<Shared>, updates: impl Stream<Item = Result<Update>>) -> Result<()> {
    let mut updates = pin!(updates);
    let mut queued = Vec::new();
    while let Some(Update { update }) = updates.try_next().await? {
        match update
            .ok_or_else(|| error!(Invalid, "the update is of a kind that this broker does not know"))?
        {
            update::Update::Statement(bytes) => {
                // In a task of its own, so that a caller who hangs up cannot leave it stored and not in force.
                tokio::spawn(statement(shared.clone(), bytes)).await.context("the broker is stopping")??;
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
    for key in queued.drain(..) {
        key.await?;
    }
    shared.keys_arrived.send_replace(());
    Ok(())
}

async fn statement(shared: Arc<Shared>, bytes: Bytes) -> Result<()> {
    let _turn = shared.updating.lock().await;
    let mut ledger = Ledger::clone(&shared.ledger());
    let Some(link) = ledger.accept(bytes)? else { return Ok(()) };
    let topic = match &link.chain {
        ChainId::Topic(name) => ledger.topic_ever(name).cloned(),
        ChainId::Zone | ChainId::Roster => None,
    };
    shared.store.apply(link.clone(), topic).await?;
    shared.ledger.send_replace(Arc::new(ledger));
    tracing::info!("statement {} of `{}` is in force", link.index, link.chain);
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
