//! A dishonest broker that holds the real one's credentials. It passes each call on to the real one, in the
//! caller's name, and edits what goes there and what comes back.

use std::{
    any::Any,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::{net::TcpListener, runtime::Runtime};
use tonic::{Request, Response, Status, Streaming};
use veilbus_envelope::{identity::Identity, statement::ChainId};
use veilbus_home::{Home, chains};
use veilbus_testkit::{Ended, Zone};
use veilbus_transport::{
    Channel, Peer,
    grpc::{broker_client::BrokerClient, broker_server::Broker},
};
use veilbus_wire::{self as wire, item::Item};

use crate::raw::dial;

pub struct Liar {
    double: Double,
    /// The option with which a command reaches it.
    pub option: String,
    _runtime: Runtime,
}

/// Whether a list starts over whenever it has ended.
pub struct Endless(pub bool);

/// Whether a record or a letter goes on to the real broker. One that does not is acknowledged all the same.
pub struct Kept(pub bool);

/// The caller of a call that goes on, or the error with which the call is refused.
pub struct Admission(pub veilbus_envelope::Result<Peer>);

type Lie = Box<dyn Fn(&mut dyn Any) + Send>;
type Items<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Double {
    real: String,
    folder: PathBuf,
    lies: Arc<Mutex<Vec<Lie>>>,
}

impl Liar {
    pub fn new(zone: &Zone) -> Self {
        Self::before(zone, "srv", zone.address.clone())
    }

    /// A double of the broker that has this home and serves at `address`.
    pub fn before(zone: &Zone, home: &str, address: String) -> Self {
        let runtime = Runtime::new().unwrap();
        let home = Home::open(&zone.path(home)).unwrap();
        let statements =
            home.database_unmigrated().unwrap().read(|db| chains::read(db, &ChainId::Zone, chains::ALL));
        let appointment = statements.unwrap().swap_remove(1);
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let option = format!("--broker {}", listener.local_addr().unwrap());
        let double = Double { real: address, folder: zone.path(""), lies: Arc::default() };
        let service = double.clone();
        let gate = double.clone();
        let admit = move |peer: Peer, _: &str| std::future::ready(gate.edited(Admission(Ok(peer))).0);
        runtime.spawn(async move {
            let never = std::future::pending();
            veilbus_transport::serve(listener, &home.identity, appointment, service, admit, never).await
        });
        Self { double, option, _runtime: runtime }
    }

    /// Edits every `T` during the next [`Self::run`]. A streamed answer is a `Vec` of its messages, except that
    /// statements are a `Vec<Bytes>`, and a subscription a `Vec<Item>` that ends where the log does.
    pub fn lie<T: 'static>(&self, edit: impl Fn(&mut T) + Send + 'static) -> &Self {
        let lie = move |value: &mut dyn Any| value.downcast_mut().map_or((), &edit);
        self.double.lies.lock().unwrap().push(Box::new(lie));
        self
    }

    pub fn run(&self, zone: &Zone, home: &str, words: &str) -> Ended {
        let ended = zone.run(home, &format!("{words} {}", self.option));
        self.double.lies.lock().unwrap().clear();
        ended
    }

    /// Every `T` that passes while a command runs, which must end well.
    #[track_caller]
    pub fn overhear<T: Clone + Send + 'static>(&self, zone: &Zone, home: &str, words: &str) -> Vec<T> {
        let (heard, hearing) = std::sync::mpsc::channel();
        self.lie(move |value: &mut T| heard.send(value.clone()).unwrap()).run(zone, home, words).ok();
        hearing.try_iter().collect()
    }
}

impl Double {
    fn edited<T: 'static>(&self, mut value: T) -> T {
        self.lies.lock().unwrap().iter().for_each(|lie| lie(&mut value));
        value
    }

    /// The caller's own connection to the real broker. It stands for a store that the double could read.
    async fn split<T>(&self, request: Request<T>) -> (BrokerClient<Channel>, T) {
        let caller = request.extensions().get::<Peer>().unwrap().id;
        let mut homes = self.folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let is_callers = |home: &PathBuf| {
            let file = std::fs::read(home.join("identity.key"));
            file.is_ok_and(|file| Identity::from_bytes(&file).unwrap().id() == caller)
        };
        let home = homes.find(is_callers).unwrap();
        (dial(&home, &self.real).await.rpc(), request.into_inner())
    }

    async fn listed<T: Clone + Send + 'static>(&self, answer: Answer<Streaming<T>>) -> Answer<Items<T>> {
        let list = stream::iter(self.edited::<Vec<T>>(answer?.into_inner().try_collect().await?));
        let list = if self.edited(Endless(false)).0 { list.cycle().boxed() } else { list.boxed() };
        Ok(Response::new(list.map(Ok).boxed()))
    }
}

/// Writes the service, with the calls that are named first passed on in the plain way.
macro_rules! service {
    (
        lists { $($list:ident($asked:ident) -> $stream:ident of $item:ident,)* }
        replies { $($call:ident($request:ident) -> $reply:ident,)* }
        $($rest:tt)*
    ) => {
        #[tonic::async_trait]
        impl Broker for Double {
            $(
                type $stream = Items<wire::$item>;

                async fn $list(&self, request: Request<wire::$asked>) -> Answer<Self::$stream> {
                    let (mut real, request) = self.split(request).await;
                    self.listed(real.$list(self.edited(request)).await).await
                }
            )*
            $(
                async fn $call(&self, request: Request<wire::$request>) -> Answer<wire::$reply> {
                    let (mut real, request) = self.split(request).await;
                    Ok(Response::new(self.edited(real.$call(self.edited(request)).await?.into_inner())))
                }
            )*
            $($rest)*
        }
    };
}

service! {
    lists {
        topics(TopicsRequest) -> TopicsStream of TopicLog,
        keys(KeysRequest) -> KeysStream of MemberKey,
        fetch(FetchRequest) -> FetchStream of Chunk,
        heads(HeadsRequest) -> HeadsStream of Head,
        confirmations(ConfirmationsRequest) -> ConfirmationsStream of ConfirmationDifference,
        wants(WantsRequest) -> WantsStream of Want,
        copy_keys(Want) -> CopyKeysStream of Update,
        letters(LettersRequest) -> LettersStream of Letter,
        lagging_relays(LaggingRelaysRequest) -> LaggingRelaysStream of LaggingRelay,
        receipts(ReceiptsRequest) -> ReceiptsStream of Receipt,
    }
    replies {
        ready(ReadyRequest) -> ReadyReply,
        window(WindowRequest) -> WindowReply,
        watch(WatchRequest) -> WatchReply,
        answer(AnswerRequest) -> AnswerReply,
        lease(LeaseRequest) -> LeaseReply,
        restore(RestoreRequest) -> RestoreReply,
        spend(SpendRequest) -> SpendReply,
    }

    type StatementsStream = Items<wire::StatementPage>;
    type PublishStream = Items<wire::PublishReply>;
    type SubscribeStream = Items<wire::Delivery>;
    type ShareStream = Items<wire::Delivery>;

    async fn statements(&self, request: Request<wire::StatementsRequest>) -> Answer<Self::StatementsStream> {
        let (mut real, request) = self.split(request).await;
        let is_topic = request.chain.starts_with("topic/");
        let pages = real.statements(if is_topic { self.edited(request) } else { request }).await?.into_inner();
        let pages: Vec<_> = pages.try_collect().await?;
        let confirmation = pages.last().map(|page| page.confirmation.clone()).unwrap_or_default();
        let statements: Vec<_> = pages.into_iter().flat_map(|page| page.statements).collect();
        let statements = if is_topic { self.edited(statements) } else { statements };
        Ok(Response::new(stream::iter([Ok(wire::StatementPage { statements, confirmation })]).boxed()))
    }

    async fn publish(&self, request: Request<Streaming<wire::PublishRequest>>) -> Answer<Self::PublishStream> {
let (mut real, requests) = self.split(request).await;
let double = self.clone();
        let mut requests = requests.filter_map(move |it| std::future::ready(it.ok().map(|it| double.edited(it))));
        let (replies, double) = if self.edited(Kept(true)).0 {
            (real.publish(requests).await?.into_inner().boxed(), self.clone())
        } else {
            let opened = real.publish(stream::iter(requests.next().await)).await?.into_inner().take(1);
            let stored = wire::PublishReply { reply: Some(wire::publish_reply::Reply::Stored(1)) };
            (opened.chain(requests.map(move |_| Ok(stored.clone()))).boxed(), self.clone())
        };
        Ok(Response::new(replies.map_ok(move |reply| double.edited(reply)).boxed()))
    }

    async fn subscribe(&self, request: Request<wire::SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let (mut real, request) = self.split(request).await;
        let mut deliveries = real.subscribe(self.edited(request)).await?.into_inner();
        let mut items = Vec::new();
        while !reaches_the_end(&items) {
            let delivery = deliveries.message().await?.unwrap();
            items.extend(delivery.items.into_iter().filter_map(|item| item.item));
        }
        let alone = |item| Ok(wire::Delivery { items: vec![wire::Item { item: Some(item) }], acknowledged: 0 });
        Ok(Response::new(stream::iter(self.edited::<Vec<Item>>(items)).map(alone).boxed()))
    }

    async fn push(&self, request: Request<Streaming<wire::Update>>) -> Answer<wire::PushReply> {
        let (mut real, updates) = self.split(request).await;
        real.push(stream::iter(updates.try_collect::<Vec<_>>().await?)).await
    }

    async fn post(&self, request: Request<wire::PostRequest>) -> Answer<wire::PostReply> {
        let (mut real, request) = self.split(request).await;
        if self.edited(Kept(true)).0 { real.post(request).await } else { Ok(Response::new(Default::default())) }
    }

    async fn share(&self, _: Request<Streaming<wire::ShareRequest>>) -> Answer<Self::ShareStream> {
        Err(Status::permission_denied("this broker serves no groups"))
    }

    async fn contribute(&self, _: Request<Streaming<wire::ContributeRequest>>) -> Answer<wire::ContributeReply> {
        Err(Status::permission_denied("this broker takes no readings"))
    }
}

fn reaches_the_end(items: &[Item]) -> bool {
    match items {
        [Item::Start(start)] => start.seq >= start.end_seq,
        [Item::Start(start), .., Item::Batch(last)] => last.seq + u64::from(last.count) >= start.end_seq,
        _ => false,
    }
}
