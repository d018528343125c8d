//! Taking in what the authority signed: statements, and the keys that they call for.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, TryStreamExt, future::BoxFuture};
use veilbus_envelope::{
    Context, Result, error,
    ledger::Ledger,
    lock::{EpochKey, Issued, ReaderKey},
    signature::Unverified,
    statement::ChainId,
    topic::Topic,
};
use veilbus_protocol::wire::{Update, update};
use veilbus_store::Holder;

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
            update::Update::EpochKey(key) => queued.extend(epoch_key(shared, key.into()).await?),
            update::Update::ReaderKey(key) => queued.extend(reader_key(shared, key.into()).await?),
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
fn topic_of<'a>(ledger: &'a Ledger, name: &str, epoch: u64) -> Option<&'a Arc<Topic>> {
    ledger.topic(name).filter(|topic| epoch >= topic.first_epoch)
}

async fn epoch_key(shared: &Shared, issued: Issued) -> Result<Option<Queued>> {
    let _turn = shared.updating.lock().await;
    let ledger = shared.ledger();
    let key = Unverified::<EpochKey>::parse(&issued.signed)?.verify(ledger.key())?;
    let Some(topic) = topic_of(&ledger, &key.topic, key.epoch) else { return Ok(None) };
    key.check(topic, &issued.broker_part)?;
    Ok(Some(shared.store.put_key(key.topic, key.epoch, Holder::Epoch, issued).boxed()))
}

async fn reader_key(shared: &Shared, issued: Issued) -> Result<Option<Queued>> {
    let _turn = shared.updating.lock().await;
    let ledger = shared.ledger();
    let key = Unverified::<ReaderKey>::parse(&issued.signed)?.verify(ledger.key())?;
    let granted = |topic: &&Arc<Topic>| {
        topic.readers.get(&key.member).is_some_and(|reader| reader.serial == key.serial)
    };
    let Some(topic) = topic_of(&ledger, &key.topic, key.epoch).filter(granted) else { return Ok(None) };
    key.check(topic, &issued.broker_part)?;
    let holder = Holder::Reader { member: key.member, serial: key.serial };
    Ok(Some(shared.store.put_key(key.topic, key.epoch, holder, issued).boxed()))
}
