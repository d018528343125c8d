//! The gRPC service: who may make which call, and the calls that are no more than a lookup.

use std::sync::Arc;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use veilbus_envelope::{
    Result, error,
    ledger::{Ledger, fork},
    lock::Holder,
    signature::{KeyId, Unverified},
    statement::{ChainId, Statement},
    topic::denied,
};
use veilbus_protocol::{
    Peer, from_status, to_status,
    wire::{self, broker_server::Broker, member_key},
};
use veilbus_store::StoredChunk;

use crate::{
    publish,
    shared::{Shared, Stop},
    subscribe::{Feed, STATEMENTS_PER_PAGE},
    updates,
};

pub struct Service(pub Arc<Shared>);

type Items<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

impl Service {
    /// Splits a request, which [`Shared::admit`] has let in, into its caller and its message.
    fn split<T>(&self, request: Request<T>) -> Result<(KeyId, Arc<Ledger>, T), Status> {
        Ok((Peer::of(&request)?.0, self.0.ledger(), request.into_inner()))
    }

    fn admit_authority<T>(&self, request: Request<T>) -> Result<Arc<Ledger>, Status> {
        match self.split(request)? {
            (peer, ledger, _) if peer == ledger.id() => Ok(ledger),
            _ => Err(to_status(error!(Denied, "only the authority may ask this"))),
        }
    }

    async fn member_keys(
        &self,
        member: KeyId,
        topic: &str,
        epoch: u64,
    ) -> Result<Vec<member_key::Key>, Stop> {
        let (topic, mut keys) = (self.0.topic(topic, "use", |topic| topic.admits(&member))?, Vec::new());
        if topic.epoch() != epoch {
            return Err(publish::EPOCH_ENDED);
        }
        if topic.may_publish(&member) {
            keys.push(member_key::Key::EpochKey(self.0.hand_out_key(&topic, &member).await?));
        }
        if let (Ok(reader), true) = (topic.reader(&member), topic.lock()?.is_compact()) {
            let holder = Holder { publisher: None, reader: Some((member, reader.serial)) };
            // Waits for the newest key, which the authority pushes right after its statement.
            self.0.key(&topic, epoch, holder).await?;
            for epoch in
                self.0.store.live_epochs(topic.name.clone()).await?.into_iter().filter(|live| *live <= epoch)
            {
                let key = self.0.store.key(topic.name.clone(), epoch, holder).await?;
                keys.extend(key.map(|key| member_key::Key::ReaderKey(key.signed)));
            }
        }
        Ok(keys)
    }

    /// How many statements of the chain the caller has, once it is clear that they are the broker's too.
    fn compare(&self, ledger: &Ledger, chain: &ChainId, newest: &[u8]) -> Result<u64> {
        if newest.is_empty() {
            return Ok(0);
        }
        let newest = Unverified::<Statement>::parse(newest)?;
        let index = newest.claim.index;
        match ledger.hash_at(chain, index) {
            Some(known) if known == newest.digest => {}
            _ if newest.check(ledger.key()).is_err() || newest.claim.change.chain() != *chain => {
                return Err(error!(Invalid, "the statement shown is not one of `{chain}`"));
            }
            Some(_) => return Err(fork(chain, index)),
            // Members learn the zone's chain from zone.pub too, so they may be ahead on that one.
            None if *chain == ChainId::Zone => {}
            None => self.0.mark_behind(chain, index + 1),
        }
        Ok(index + 1)
    }

    /// Where the caller's copy of the chain ends, if the caller may see the rest.
    fn first_unknown(&self, peer: &KeyId, ledger: &Ledger, chain: &ChainId, newest: &[u8]) -> Result<u64> {
        let visible = match chain {
            _ if *peer == ledger.id() => return self.compare(ledger, chain, newest),
            ChainId::Zone => true,
            ChainId::Roster => false,
            ChainId::Topic(name) => ledger.topic(name).is_some_and(|topic| topic.admits(peer)),
        };
        // A signed statement that the broker lacks proves a rollback, whatever the stale grants say.
        let known = self.compare(ledger, chain, newest)?;
        if visible || known > ledger.length(chain) {
            return self.0.check_caught_up(&self.0.ledger(), chain).map(|()| known);
        }
        Err(match chain {
            ChainId::Topic(name) => denied(name, "use"),
            _ => error!(Denied, "only the authority may ask for the roster"),
        })
    }
}

/// Answers with the results of `each`, computed as the caller reads them.
fn lazily<I, T, F>(inputs: I, each: impl FnMut(I::Item) -> F + Send + 'static) -> Answer<Items<T>>
where
    I: IntoIterator<IntoIter: Send + 'static>,
    F: Future<Output = Result<T>> + Send + 'static,
{
    Ok(Response::new(stream::iter(inputs).then(each).map_err(to_status).boxed()))
}

#[tonic::async_trait]
impl Broker for Service {
    type StatementsStream = Items<wire::StatementPage>;
    type TopicsStream = Items<wire::TopicLog>;
    type KeysStream = Items<wire::MemberKey>;
    type PublishStream = ReceiverStream<Result<wire::PublishReply, Status>>;
    type SubscribeStream = Items<wire::Delivery>;
    type FetchStream = Items<wire::Chunk>;
    type HeadsStream = Items<wire::Head>;
    type WantsStream = Items<wire::Want>;

    async fn statements(&self, request: Request<wire::StatementsRequest>) -> Answer<Self::StatementsStream> {
        let (peer, ledger, request) = self.split(request)?;
        let chain: ChainId = request.chain.parse().map_err(to_status)?;
        let from = self.first_unknown(&peer, &ledger, &chain, &request.newest).map_err(to_status)?;
        let (shared, length) = (self.0.clone(), ledger.length(&chain));
        lazily((from..length).step_by(STATEMENTS_PER_PAGE as usize), move |from| {
            let (shared, chain, numbers) =
                (shared.clone(), chain.clone(), from..length.min(from + STATEMENTS_PER_PAGE));
            async move { Ok(wire::StatementPage { statements: shared.store.statements(chain, numbers).await? }) }
        })
    }

    async fn topics(&self, request: Request<wire::TopicsRequest>) -> Answer<Self::TopicsStream> {
        let (peer, ledger, _) = self.split(request)?;
        let visible = ledger.topics().filter(|topic| peer == ledger.id() || topic.admits(&peer));
        let shared = self.0.clone();
        lazily(visible.map(|topic| topic.name.clone()).collect::<Vec<_>>(), move |name| {
            let shared = shared.clone();
            async move {
                let log = shared.store.extent(name.clone()).await?;
                Ok(wire::TopicLog {
                    topic: name.to_string(),
                    first_seq: log.first_seq,
                    end_seq: log.end_seq,
                    bytes: log.bytes,
                    deliveries: shared.store.deliveries(name.clone(), log.epoch).await?,
                })
            }
        })
    }

    async fn keys(&self, request: Request<wire::KeysRequest>) -> Answer<Self::KeysStream> {
        let (peer, _, request) = self.split(request)?;
        let keys = self.member_keys(peer, &request.topic, request.epoch).await?;
        Ok(Response::new(stream::iter(keys).map(|key| Ok(wire::MemberKey { key: Some(key) })).boxed()))
    }

    async fn publish(
        &self,
        request: Request<Streaming<wire::PublishRequest>>,
    ) -> Answer<Self::PublishStream> {
        let (peer, _, requests) = self.split(request)?;
        Ok(Response::new(publish::open(self.0.clone(), peer, requests).await?.into()))
    }

    async fn subscribe(&self, request: Request<wire::SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let (peer, _, request) = self.split(request)?;
        let feed = Feed::open(self.0.clone(), peer, request).await?;
        let deliveries = stream::try_unfold(feed, |mut feed| async { Ok(Some((feed.next().await?, feed))) });
        Ok(Response::new(deliveries.boxed()))
    }

    async fn fetch(&self, request: Request<wire::FetchRequest>) -> Answer<Self::FetchStream> {
        let (peer, _, request) = self.split(request)?;
        let (shared, seq) = (self.0.clone(), request.seq);
        let name = shared.topic_to_read(&request.topic, &peer).map_err(to_status)?.name.clone();
        let chunks = stream::try_unfold(request.from_chunk, move |index| {
            let (shared, name) = (shared.clone(), name.clone());
            async move {
                let StoredChunk { epoch, publisher, attributes, body } =
                    shared.store.chunk(name.clone(), seq, index).await?;
                // Checked for each chunk, so that a revocation ends a download too.
                shared.topic(&name, "read this message of", |topic| {
                    topic.reader(&peer).is_ok_and(|reader| reader.may_read(&publisher, epoch, attributes))
                })?;
                Ok(body.map(|chunk| (wire::Chunk { chunk }, index + 1)))
            }
        });
        Ok(Response::new(chunks.map_err(to_status).boxed()))
    }

    async fn heads(&self, request: Request<wire::HeadsRequest>) -> Answer<Self::HeadsStream> {
        let (ledger, shared) = (self.admit_authority(request)?, self.0.clone());
        let chains: Vec<_> = ledger.chains().map(|chain| (chain.clone(), ledger.length(chain))).collect();
        lazily(chains, move |(chain, length)| {
            let shared = shared.clone();
            async move {
                let newest = shared.store.statements(chain, length - 1..length).await?.pop();
                Ok(wire::Head { newest: newest.unwrap_or_default() })
            }
        })
    }

    async fn wants(&self, request: Request<wire::WantsRequest>) -> Answer<Self::WantsStream> {
        let mut wants = Vec::new();
        for topic in self.admit_authority(request)?.topics() {
            for (epoch, holders) in self.0.store.missing_keys(topic.clone()).await.map_err(to_status)? {
                let holders = holders.iter().map(|holder| holder.to_bytes().into()).collect();
                wants.push(Ok(wire::Want { topic: topic.name.to_string(), epoch, holders }));
            }
        }
        Ok(Response::new(stream::iter(wants).boxed()))
    }

    async fn push(&self, request: Request<Streaming<wire::Update>>) -> Answer<wire::PushReply> {
        let (_, _, updates) = self.split(request)?;
        updates::apply(&self.0, updates.map_err(from_status)).await.map_err(to_status)?;
        Ok(Response::new(wire::PushReply {}))
    }
}
