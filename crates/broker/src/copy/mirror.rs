//! A relay's copy of its parent's statements, confirmations and keys.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::TryStreamExt;
use tokio::time::sleep;
use veilbus_envelope::{ErrorKind, Name, Result, signature::Unverified, statement::Statement};
use veilbus_protocol::{
    Connection, from_status,
    wire::{Spent, Want, WatchRequest},
};

use crate::{shared::Shared, updates};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Less than the parent waits for this relay.
const SPREAD_TIME_MAX: Duration = Duration::from_millis(1500);
/// Keeps a request well under its size limit.
const KEYS_PER_REQUEST: usize = 16_384;

pub async fn run(shared: Arc<Shared>) {
    loop {
        let Err(failure) = mirror(&shared).await;
        shared.sources.hang_up(shared.ledger().id(), 0);
        if shared.sources.set_parent(Err(failure.clone())) {
            tracing::warn!("the relay is out of touch with its parent: {failure}");
        }
        if failure.kind() == ErrorKind::Denied {
            shared.end_lease().await;
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn mirror(shared: &Arc<Shared>) -> Result<Infallible> {
    let parent = shared.connect(shared.ledger().id(), 0).await?;
    let (mut version, mut reported) = (0, HashMap::new());
    loop {
        let request = WatchRequest { version, spent: spent(shared, &mut reported).await? };
        let newest = parent.rpc().watch(request).await.map_err(from_status)?.into_inner().version;
        let is_news = std::mem::replace(&mut version, newest) != newest;
        if is_news {
            statements(shared, &parent).await?;
            confirmations(shared, &parent).await?;
        }
        if is_news || shared.sources.keys_wanted.swap(false, Ordering::Relaxed) {
            keys(shared, &parent).await?;
            shared.signals.for_relays.spread(SPREAD_TIME_MAX).await;
        }
        shared.ledger().zone().check_not_removed(&parent.broker)?;
        if shared.sources.set_parent(Ok(())) {
            tracing::info!("the relay follows the broker at {}", parent.address);
        }
    }
}

/// The counts of the current epochs that have grown since they were `reported`.
async fn spent(shared: &Shared, reported: &mut HashMap<Name, (u64, u64)>) -> Result<Vec<Spent>> {
    let mut spent = Vec::new();
    for topic in shared.ledger().topics() {
        let (name, epoch) = (&topic.name, topic.epoch());
        let deliveries = shared.store.deliveries(name.clone(), epoch).await?;
        if deliveries > 0 && reported.insert(name.clone(), (epoch, deliveries)) != Some((epoch, deliveries)) {
            spent.push(Spent { topic: name.to_string(), epoch, deliveries });
        }
    }
    Ok(spent)
}

/// The zone's own chains sort first, and so come before the foreign ones that they call for.
async fn statements(shared: &Arc<Shared>, parent: &Connection) -> Result<()> {
    for (chain, newest) in parent.heads(&shared.ledger()).await? {
        let Some(newest) = newest else { continue };
        if Unverified::<Statement>::parse(&newest)?.claim.index >= shared.ledger().length(&chain) {
            match shared.catch_up(parent, &chain).await {
                Err(cause) if chain.is_foreign() => tracing::warn!("cannot follow `{chain}`: {cause}"),
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

async fn confirmations(shared: &Shared, parent: &Connection) -> Result<()> {
    let differences = parent.confirmation_differences(&shared.ledger()).await?;
    for confirmation in differences.into_iter().filter_map(|difference| difference.newer) {
        shared.store.confirm(confirmation).await?;
    }
    Ok(())
}

/// The keys must be the parent's own, or a reader would get two floods of one capsule by asking both.
async fn keys(shared: &Arc<Shared>, parent: &Connection) -> Result<()> {
    for topic in shared.ledger().topics() {
        for want in shared.wants(topic).await? {
            for holders in want.holders.chunks(KEYS_PER_REQUEST) {
                let part = Want { topic: want.topic.clone(), epoch: want.epoch, holders: holders.to_vec() };
                let keys = parent.rpc().copy_keys(part).await.map_err(from_status)?.into_inner();
                updates::store(shared, keys.map_err(from_status), true).await?;
            }
        }
    }
    Ok(())
}
