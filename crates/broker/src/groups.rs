//! One reader's seat in a group: it takes turns as the reader asks, and gives them back when the reader is gone.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval, timeout},
};
use tonic::Streaming;
use veilbus_envelope::{Digest, Result, aggregate::ALL_FIELDS, error, random, topic::Reader};
use veilbus_protocol::{
    Liveness, from_status,
    wire::{Ask, Join, ShareRequest, Turn, share_request::Request},
};
use veilbus_store::{LEASE, Seat};

use crate::{
    callers::Caller,
    shared::{Shared, Stop},
    subscribe::Feed,
};

/// How often leases are renewed, and those of others looked at.
const TICK: Duration = Duration::from_secs(2);
/// Acknowledgements that may wait for the store. Past it the stream is not read.
const IN_FLIGHT_MAX: usize = 64;

pub enum Offer {
    Turn(Turn),
    NoneYet,
}

pub async fn join(
    shared: Arc<Shared>,
    caller: Caller,
    liveness: Liveness,
    mut requests: Streaming<ShareRequest>,
) -> Result<Feed, Stop> {
    let Some(ShareRequest { request: Some(Request::Join(Join { group, subscribe: Some(subscribe) })) }) =
        requests.message().await.map_err(from_status)?
    else {
        return Err(error!(Invalid, "a group's stream starts with `Join`").into());
    };
    shared.check_not_relay().map_err(|cause| cause.during("a group needs the zone's main broker"))?;
    let (group, name) = (group.parse()?, subscribe.topic.clone());
    let mut feed = Feed::open(shared.clone(), caller, subscribe).await?;
    let (topic, (offers, offered)) = (shared.topic_to_read(&name, &caller)?, mpsc::channel(1));
    let (terms, granted_seq) = (terms(topic.reader(&caller.id)?), feed.granted_seq);
    let seat = Seat { topic: topic.name.clone(), group, token: random::bytes(), granted_seq, terms };
    shared.store.join_group(seat.clone(), caller.id, feed.take_turns(offered)).await?;
    tokio::spawn(async move {
        let attended = attend(&shared, &caller, &seat, &liveness, &mut requests, &offers).await;
        let given_back = shared.store.hold_turns(seat, false).await;
        if let Err(cause) = attended.and(given_back) {
            // A reader that has gone away needs no answer.
            drop(timeout(LEASE, offers.send(Err(cause))).await);
        }
    });
    Ok(feed)
}

/// Stands for the messages that a reader is shown, from where its grant begins. A turn skips what its reader may
/// not read, so readers that differ in this would lose each other's messages.
fn terms(reader: &Reader) -> Digest {
    let first = reader.first_epoch();
    let since = |epoch: &u64| if *epoch > first { *epoch } else { 0 };
    let publishers = reader.approvals.iter().filter(|_| !reader.covers(None, first));
    let publishers =
        publishers.map(|(who, from)| format!("{} {:?}", since(from), who.as_ref().map(|(_, id)| id.0)));
    let policies = reader.policies.iter().map(|(policy, from)| format!("{} if {policy}", since(from)));
    let fields = reader.fields.iter().filter(|_| reader.fields_in(first) != ALL_FIELDS);
    let fields = fields.map(|(from, _)| format!("{} of {}", since(from), reader.fields_in(*from)));
    let parts: BTreeSet<_> = publishers.chain(policies).chain(fields).collect();
    Digest::of("veilbus 1 terms of a group", &Vec::from_iter(parts.iter().map(String::as_bytes)))
}

/// Returns once the reader has left or the stream has ended, and every acknowledgement is stored.
async fn attend(
    shared: &Shared,
    caller: &Caller,
    seat: &Seat,
    liveness: &Liveness,
    requests: &mut Streaming<ShareRequest>,
    offers: &mpsc::Sender<Result<Offer>>,
) -> Result<()> {
    let (store, mut appended) = (&shared.store, shared.signals.appended(&seat.topic).subscribe());
    let mut ticks = interval(TICK);
    let mut finishing = FuturesUnordered::new();
    let mut heard = Instant::now();
    let (mut asked, mut has_turns) = (None, false);
    let mut statements = store.ledgers().subscribe();
    statements.mark_changed();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some(finished) = finishing.next() => finished?,
            // The feed checks this too, but only while its reader reads.
            _ = statements.changed() => drop(shared.topic_to_read(&seat.topic, caller)?),
            _ = ticks.tick() => {
                has_turns = has_turns && store.hold_turns(seat.clone(), true).await?;
                appended.mark_changed();
            }
            request = requests.message(), if finishing.len() < IN_FLIGHT_MAX => {
                let Ok(Some(ShareRequest { request })) = request else { break };
                heard = Instant::now();
                match request {
                    Some(Request::Ask(ask)) => {
                        asked = Some((ask, false));
                        appended.mark_changed();
                    }
                    Some(Request::Done(done)) => finishing.push(store.finish_turn(seat.clone(), done.seq..done.end_seq)),
                    Some(Request::Join(_)) | None => {}
                }
            }
            () = offers.closed() => break,
            () = tokio::time::sleep_until(heard + LEASE), if finishing.is_empty() => {
                // The reader's heartbeats may be queued behind an upload on the same connection.
                heard = liveness.heard();
                if heard.elapsed() >= LEASE {
                    return Err(error!(Unavailable, "the reader was silent for too long, and its turns went to others"));
                }
            }
            _ = appended.changed(), if asked.is_some() => {
                let Some((ask, was_told)) = asked.take() else { continue };
                let offer = offer(shared, seat, ask).await?;
                match offer {
                    Offer::Turn(_) => has_turns = true,
                    Offer::NoneYet => asked = Some((ask, true)),
                }
                let is_news = !was_told || asked.is_none();
                if is_news && !matches!(timeout(LEASE, offers.send(Ok(offer))).await, Ok(Ok(()))) {
                    break;
                }
            }
        }
    }
    finishing.collect::<Vec<_>>().await.into_iter().collect()
}

async fn offer(shared: &Shared, seat: &Seat, Ask { count, before }: Ask) -> Result<Offer> {
    let is_reached = shared.store.extent(seat.topic.clone()).await?.end_seq >= before;
    Ok(match shared.store.take_turn(seat.clone(), count, before).await? {
        Some(seqs) => Offer::Turn(Turn { seq: seqs.start, end_seq: seqs.end }),
        None if is_reached => Offer::Turn(Turn::default()),
        None => Offer::NoneYet,
    })
}
