//! The gRPC service: who may make which call, and which part of the broker answers it.

use std::sync::Arc;

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use veilbus_envelope::{Result, codec, lock::Holder, random::SystemRng};
use veilbus_transport::{Liveness, all, from_status, grpc::broker_server::Broker, to_status};
use veilbus_wire::{self as wire, share_request};

use super::{
    feed::FeedDriver, groups::MemberDriver, key_wait::KeyWaiter, links::LinkMonitor, publish,
    readings::ReadingsDriver, requests, updates::PushDriver,
};
use crate::{
    replica::{Freshener, Sources},
    room::is_disk_full,
    rules::{
        AuthorityRequests, Caller,
        CallerKind::{self, Authority, Invitee, Member, Relay, Zone},
        Rules,
    },
};

/// Everyone but an invitee.
const KNOWN: &[CallerKind] = &[Authority, Member, Relay, Zone];
const ANYONE: &[CallerKind] = &[Authority, Member, Relay, Zone, Invitee];

type Items<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

pub struct Service {
    rules: Arc<Rules>,
    sources: Arc<Sources>,
    freshener: Freshener,
    waiter: KeyWaiter,
    pushes: PushDriver,
    readings: Arc<ReadingsDriver>,
    links: Arc<LinkMonitor>,
}

impl Service {
    pub fn new(rules: Arc<Rules>, sources: Arc<Sources>) -> Self {
        Self {
            freshener: Freshener {
                store: rules.store.clone(),
                access: rules.access.clone(),
                status: rules.replica_status.clone(),
                signals: rules.signals.clone(),
                sources: sources.clone(),
            },
            waiter: KeyWaiter {
                store: rules.store.clone(),
                keys: rules.keys.clone(),
                signals: rules.signals.clone(),
                time: rules.time.clone(),
            },
            pushes: PushDriver {
                store: rules.store.clone(),
                updates: rules.updates.clone(),
                keys: rules.keys.clone(),
                signals: rules.signals.clone(),
                sources: sources.clone(),
            },
            readings: Arc::new(ReadingsDriver::new(rules.readings.clone())),
            links: Arc::new(LinkMonitor::new(rules.clone())),
            rules,
            sources,
        }
    }

    /// The caller, if it is the authority or a relay. A relay is told nothing by one that is itself out of touch, and
    /// the authority works on no relay.
    fn overseer<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        let caller = caller(request, &[Authority, Relay])?;
        let checked = match caller.kind {
            Relay if self.is_relay() => self.rules.replica_status.check_attached(),
            _ => self.rules.access.check_not_relay(),
        };
        checked.map_err(to_status)?;
        Ok(caller)
    }

    fn is_relay(&self) -> bool {
        self.rules.store.is_relay()
    }
}

#[tonic::async_trait]
impl Broker for Service {
    type StatementsStream = Items<wire::StatementPage>;
    type TopicsStream = Items<wire::TopicLog>;
    type KeysStream = Items<wire::MemberKey>;
    type PublishStream = ReceiverStream<Result<wire::PublishReply, Status>>;
    type SubscribeStream = Items<wire::Delivery>;
    type ShareStream = Items<wire::Delivery>;
    type FetchStream = Items<wire::Chunk>;
    type HeadsStream = Items<wire::Head>;
    type ConfirmationsStream = Items<wire::ConfirmationDifference>;
    type WantsStream = Items<wire::Want>;
    type CopyKeysStream = Items<wire::Update>;
    type LaggingRelaysStream = Items<wire::LaggingRelay>;
    type ReceiptsStream = Items<wire::Receipt>;
    type LettersStream = Items<wire::Letter>;

    async fn ready(&self, _: Request<wire::ReadyRequest>) -> Answer<wire::ReadyReply> {
        Ok(Response::new(wire::ReadyReply {
            time_ms: self.rules.time.wall().as_millis() as u64,
            is_disk_full: self.rules.store.check_room().is_err_and(|failure| is_disk_full(&failure)),
        }))
    }

    async fn statements(&self, request: Request<wire::StatementsRequest>) -> Answer<Self::StatementsStream> {
        let caller = caller(&request, KNOWN)?;
        let pages = self.rules.statements.pages(&caller, request.get_ref()).map_err(to_status)?;
        streamed(stream::try_unfold(pages, |mut pages| async move {
            let page = pages.next().await?;
            Ok(page.map(|page| (page, pages)))
        }))
    }

    async fn topics(&self, request: Request<wire::TopicsRequest>) -> Answer<Self::TopicsStream> {
        let caller = caller(&request, KNOWN)?;
        let feeds = self.rules.feeds.clone();
        let links = self.links.clone();
        let names = feeds.visible_topics(&caller, &request.get_ref().topics);
        streamed(stream::iter(names).then(move |name| {
            let feeds = feeds.clone();
            let links = links.clone();
            async move {
                let links = links.describe(&name).await?;
                Ok(wire::TopicLog { links, ..feeds.describe(name).await? })
            }
        }))
    }

    async fn keys(&self, request: Request<wire::KeysRequest>) -> Answer<Self::KeysStream> {
        let caller = caller(&request, KNOWN)?;
        let request = request.into_inner();
        listed(self.waiter.call(|| self.rules.keys.of_member(caller.id, &request)).await?)
    }

    async fn publish(
        &self,
        request: Request<Streaming<wire::PublishRequest>>,
    ) -> Answer<Self::PublishStream> {
        let caller = caller(&request, KNOWN)?;
        let ledgers = self.rules.store.ledgers().subscribe();
        let replies =
            publish::open(&self.rules.publishing, &self.waiter, ledgers, caller.id, request.into_inner())
                .await?;
        Ok(Response::new(replies.into()))
    }

    async fn window(&self, request: Request<wire::WindowRequest>) -> Answer<wire::WindowReply> {
        let caller = caller(&request, KNOWN)?;
        let request = request.into_inner();
        let reply = self.waiter.call(|| self.rules.readings.window(caller.id, &request)).await?;
        Ok(Response::new(reply))
    }

    async fn contribute(
        &self,
        request: Request<Streaming<wire::ContributeRequest>>,
    ) -> Answer<wire::ContributeReply> {
        let caller = caller(&request, KNOWN)?;
        let liveness = liveness(&request)?;
        self.readings.contribute(caller.id, &liveness, request.into_inner()).await?;
        Ok(Response::new(wire::ContributeReply {}))
    }

    async fn subscribe(&self, request: Request<wire::SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let caller = caller(&request, KNOWN)?;
        let liveness = liveness(&request)?;
        let request = request.into_inner();
        self.freshener.freshen(&caller, &request).await;
        let feed = self.rules.feeds.open(caller, &request).await?;
        let topic = feed.topic().clone();
        let mut deliveries = FeedDriver::new(feed, self.waiter.clone()).deliveries();
        // A stream with an end only repairs a copy, or asks where the log ends.
        if caller.kind == Zone && request.end_seq.is_none() {
            deliveries = self.links.track(topic, caller.zone_id(), liveness, deliveries);
        }
        Ok(Response::new(deliveries))
    }

    async fn share(&self, request: Request<Streaming<wire::ShareRequest>>) -> Answer<Self::ShareStream> {
        let caller = caller(&request, &[Authority, Member])?;
        let liveness = liveness(&request)?;
        let mut requests = request.into_inner();
        let first = requests.message().await.map_err(|status| to_status(from_status(status)))?;
        let first = first.unwrap_or_default();
        if !self.is_relay()
            && let Some(share_request::Request::Join(wire::Join { subscribe: Some(subscribe), .. })) =
                &first.request
        {
            self.freshener.freshen(&caller, subscribe).await;
        }
        let (feed, member) = self.rules.groups.join(caller, &first, &mut SystemRng).await?;
        let driver = MemberDriver {
            requests,
            liveness,
            log: self.rules.signals.watch_log(feed.topic()),
            ledgers: self.rules.store.ledgers().subscribe(),
            time: self.rules.time.clone(),
        };
        let from_member = driver.spawn(member);
        Ok(Response::new(FeedDriver::new(feed, self.waiter.clone()).group_deliveries(from_member)))
    }

    async fn fetch(&self, request: Request<wire::FetchRequest>) -> Answer<Self::FetchStream> {
        let caller = caller(&request, KNOWN)?;
        let wire::FetchRequest { topic, seq, from_chunk } = request.into_inner();
        let name = self.rules.access.topic_to_read(&topic, &caller).map_err(to_status)?.name.clone();
        let feeds = self.rules.feeds.clone();
        streamed(stream::try_unfold(from_chunk, move |index| {
            let feeds = feeds.clone();
            let name = name.clone();
            async move {
                let chunk = feeds.chunk(&caller, &name, seq, index).await?;
                Ok(chunk.map(|chunk| (chunk, index + 1)))
            }
        }))
    }

    async fn heads(&self, request: Request<wire::HeadsRequest>) -> Answer<Self::HeadsStream> {
        self.overseer(&request)?;
        streamed(self.rules.statements.heads(request.get_ref()).map_err(to_status)?)
    }

    async fn confirmations(
        &self,
        request: Request<wire::ConfirmationsRequest>,
    ) -> Answer<Self::ConfirmationsStream> {
        self.overseer(&request)?;
        listed(self.rules.statements.confirmations(request.into_inner()))
    }

    async fn wants(&self, request: Request<wire::WantsRequest>) -> Answer<Self::WantsStream> {
        caller(&request, &[Authority])?;
        listed(self.rules.keys.wants_of(request.get_ref()).await.map_err(to_status)?)
    }

    async fn push(&self, request: Request<Streaming<wire::Update>>) -> Answer<wire::PushReply> {
        let caller = caller(&request, KNOWN)?;
        answered(self.pushes.push(caller, request.into_inner()).await)
    }

    async fn copy_keys(&self, request: Request<wire::Want>) -> Answer<Self::CopyKeysStream> {
        caller(&request, &[Relay])?;
        let wire::Want { topic, epoch, holders } = request.into_inner();
        let Some(topic) = self.rules.store.ledger().topic(&topic).cloned() else { return listed(Vec::new()) };
        let holders: Vec<_> = holders.iter().filter_map(|holder| Holder::from_bytes(holder)).collect();
        let keys = self.rules.keys.clone();
        streamed(stream::iter(holders).map(Ok).try_filter_map(move |holder| {
            let keys = keys.clone();
            let topic = topic.clone();
            async move { keys.for_relay(&topic, epoch, holder).await }
        }))
    }

    async fn watch(&self, request: Request<wire::WatchRequest>) -> Answer<wire::WatchReply> {
        let caller = self.overseer(&request)?;
        let wire::WatchRequest { version, spent } = request.into_inner();
        self.rules.budgets.count_relayed(&caller, spent).await.map_err(to_status)?;
        let signals = &self.rules.signals;
        let watch = if caller.kind == Relay { &signals.for_relays } else { &signals.for_authority };
        Ok(Response::new(wire::WatchReply { version: watch.wait(caller.id, version).await }))
    }

    async fn lease(&self, request: Request<wire::LeaseRequest>) -> Answer<wire::LeaseReply> {
        let caller = caller(&request, &[Relay])?;
        let request = request.into_inner();
        if request.relay != caller.id.0[..] {
            self.rules.store.ledger().zone().check_not_removed(&caller.id).map_err(to_status)?;
        }
        if self.is_relay() {
            return answered(self.sources.ask_for_lease(request).await);
        }
        answered(self.rules.relay_leases.answer(&request).await)
    }

    async fn lagging_relays(
        &self,
        request: Request<wire::LaggingRelaysRequest>,
    ) -> Answer<Self::LaggingRelaysStream> {
        caller(&request, &[Authority])?;
        self.rules.access.check_not_relay().map_err(to_status)?;
        listed(self.rules.relay_leases.lagging_relays().await.map_err(to_status)?)
    }

    async fn receipts(&self, request: Request<wire::ReceiptsRequest>) -> Answer<Self::ReceiptsStream> {
        caller(&request, &[Authority])?;
        listed(self.rules.keys.receipts(&request.get_ref().topic).await.map_err(to_status)?)
    }

    async fn restore(&self, request: Request<wire::RestoreRequest>) -> Answer<wire::RestoreReply> {
        let store = &self.rules.store;
        if !store.ledger().zone().brokers.contains_key(&caller(&request, KNOWN)?.id) {
            caller(&request, &[Authority])?;
        }
        let report = store.restore_report().await.map_err(to_status)?;
        let report = report.as_ref().map(codec::encode).unwrap_or_default();
        Ok(Response::new(wire::RestoreReply { report: report.into() }))
    }

    async fn spend(&self, request: Request<wire::SpendRequest>) -> Answer<wire::SpendReply> {
        let caller = caller(&request, &[Zone])?;
        self.rules.budgets.count_linked(&caller, request.get_ref()).await.map_err(to_status)?;
        Ok(Response::new(wire::SpendReply {}))
    }

    async fn post(&self, request: Request<wire::PostRequest>) -> Answer<wire::PostReply> {
        let caller = caller(&request, ANYONE)?;
        let request = request.into_inner();
        let sender = AuthorityRequests::sender(&caller, &request.sender);
        // A relay keeps no requests to the authority, and passes them on to its parent.
        if self.is_relay() {
            let parent = self.sources.attached_parent().await.map_err(to_status)?;
            let reply =
                parent.rpc().post(wire::PostRequest { sender: sender.0.to_vec().into(), ..request }).await;
            return answered(reply.map(Response::into_inner).map_err(from_status));
        }
        answered(requests::post(&self.rules.requests, &self.rules.signals, sender, request).await)
    }

    async fn letters(&self, request: Request<wire::LettersRequest>) -> Answer<Self::LettersStream> {
        let caller = caller(&request, KNOWN)?;
        let sender = AuthorityRequests::sender(&caller, &request.get_ref().sender);
        let requests = if self.is_relay() {
            let parent = self.sources.attached_parent().await.map_err(to_status)?;
            all(parent.rpc().letters(wire::LettersRequest { sender: sender.0.to_vec().into() }).await).await
        } else {
            self.rules.requests.list(&caller, sender).await
        };
        listed(requests.map_err(to_status)?)
    }

    async fn answer(&self, request: Request<wire::AnswerRequest>) -> Answer<wire::AnswerReply> {
        caller(&request, &[Authority])?;
        self.rules.requests.answer(request.into_inner()).await.map_err(to_status)?;
        Ok(Response::new(wire::AnswerReply {}))
    }
}

/// The caller whom [`Rules::admit`] has let in, if it is of one of those kinds.
fn caller<T>(request: &Request<T>, kinds: &[CallerKind]) -> Result<Caller, Status> {
    let caller = request.extensions().get::<Caller>().ok_or_else(|| Status::unauthenticated("no key"))?;
    caller.require(kinds).map_err(to_status)
}

fn liveness<T>(request: &Request<T>) -> Result<Liveness, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::internal("the call has no connection"))
}

fn answered<T>(reply: Result<T>) -> Answer<T> {
    reply.map(Response::new).map_err(to_status)
}

/// Answers with items that are computed as the caller reads them.
fn streamed<T>(items: impl Stream<Item = Result<T>> + Send + 'static) -> Answer<Items<T>> {
    Ok(Response::new(items.map_err(to_status).boxed()))
}

fn listed<T: Send + 'static>(items: Vec<T>) -> Answer<Items<T>> {
    Ok(Response::new(stream::iter(items).map(Ok).boxed()))
}
