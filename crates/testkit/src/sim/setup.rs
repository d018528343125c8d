//! Founding a run's zone, before any fault strikes.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use rand::{SeedableRng, rngs::StdRng};
use veilbus_authority::{
    Aggregate, Lock as LockChoice, TopicOptions,
    rules::{MemoryAuthority, lock_for},
};
use veilbus_broker::rules::{Image, Peer};
use veilbus_core::{MemoryStorage, storage::Storage, subscriber};
use veilbus_envelope::{
    Compression, Result,
    identity::{Credential, Identity},
    ledger::Accepted,
    lock::{Lock, LockKind},
    statement::ChainId,
    topic::Settings,
    zone::Address,
};

use super::{
    authority::{self, Authority},
    broker::Broker,
    checker::Checker,
    clock::Clock,
    contributor::ReadingSender,
    input::{ATTRIBUTE, FIELD},
    liar::Liar,
    member::Member,
    network::Network,
    producer::MessageSender,
    publisher::Publisher,
    reader::Reader,
    scenario::{Node, Scenario},
    world::{Counts, Plant, Process, World},
};

/// The length of an aggregate topic's windows.
pub const WINDOW: Duration = Duration::from_secs(3);
const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// The zone must name an address. Nothing dials it.
const ADDRESS: &str = "broker.invalid:7450";

/// The four default locks. Finding their parameters takes longer than a run.
static LOCKS: LazyLock<[Lock; 4]> = LazyLock::new(|| {
    let fields = Aggregate::new(&[FIELD]).expect("the name is sound").window(WINDOW).min_publishers(1);
    let choices = [
        LockChoice::Delegated,
        LockChoice::Compact,
        LockChoice::Attribute(vec![ATTRIBUTE.into()]),
        LockChoice::Aggregate(fields),
    ];
    choices.map(|choice| lock_for(&TopicOptions::new().lock(choice)).expect("the lock is sound"))
});

static EMPTY_STORE: LazyLock<Image> = LazyLock::new(|| Image::empty().expect("the schema is sound"));

/// The nodes of a run.
pub struct Zone {
    pub broker: Broker,
    pub authority: Authority,
    running: Vec<Box<dyn Process>>,
    /// The readers that have not been started.
    waiting: BTreeMap<Node, Member>,
    broker_peer: subscriber::Peer,
}

impl Zone {
    pub fn set_up(seed: u64, plant: Option<Plant>) -> Result<(World, Self)> {
        let mut world = new_world(seed, plant)?;
        let address: Address = ADDRESS.parse()?;
        let now_s = world.clock.now().wall.as_secs();
        let mut rules =
            MemoryAuthority::found("zone".parse()?, std::slice::from_ref(&address), now_s, &mut world.rng)?;
        let identities = new_members(&mut world, &rules)?;
        let broker_identity = sign_zone(&mut world, &mut rules, &identities)?;
        let zone_chain: Vec<Accepted> = statements_of(&rules, &ChainId::Zone).cloned().collect();
        let topic_chain = ChainId::Topic(world.topic.clone());
        world.statements.extend(statements_of(&rules, &topic_chain).map(|entry| entry.bytes.clone()));

        let mut peers = BTreeMap::from([(Node::Authority, peer(rules.identity()))]);
        peers.extend(identities.iter().map(|(node, identity)| (*node, peer(identity))));
        let broker_peer = subscriber::Peer { broker: broker_identity.id(), address, is_relay: false };
        let liar = Liar::new(world.scenario.lie_rate, StdRng::from_rng(&mut world.rng));
        let disk = EMPTY_STORE.with_statements(&zone_chain)?;
        let mut broker = Broker::new(broker_identity.into(), peers, disk, world.clock.another(), liar);
        broker.step(&mut world);
        let wants = broker.push(&world, rules.updates())?;
        let keys = rules.answer(&wants, &mut world.rng)?;
        broker.push(&world, keys)?;

        let mut storage = MemoryStorage::new(rules.ledger().key());
        storage.save_statements(&zone_chain)?;
        let authority = Authority::new(rules, world.clock.another());
        let mut zone = Self { broker, authority, running: Vec::new(), waiting: BTreeMap::new(), broker_peer };
        for (node, identity) in identities {
            let member = Member::new(node, identity, world.clock.another(), storage.clone());
            zone.add(&mut world, member);
        }
        Ok((world, zone))
    }

    pub fn start_reader(&mut self, world: &World, node: Node) {
        let member = self.waiting.remove(&node).expect("a reader is started once");
        self.running.push(Box::new(Reader::new(member, self.broker_peer.clone(), world.now())));
    }

    /// Every node that has been started, but the broker.
    pub fn processes(&mut self) -> impl Iterator<Item = &mut (dyn Process + 'static)> {
        let members = self.running.iter_mut().map(Box::as_mut);
        members.chain([&mut self.authority as &mut dyn Process])
    }

    pub fn process(&mut self, node: Node) -> Option<&mut (dyn Process + 'static)> {
        self.processes().find(|process| process.node() == node)
    }

    fn add(&mut self, world: &mut World, member: Member) {
        let node = member.node;
        if !Node::PUBLISHERS.contains(&node) {
            self.waiting.insert(node, member);
            if !matches!(node, Node::LateReader | Node::Auditor) {
                self.start_reader(world, node);
            }
        } else if world.scenario.lock == LockKind::Aggregate {
            self.running.push(Box::new(Publisher::<ReadingSender>::new(world, member)));
        } else {
            self.running.push(Box::new(Publisher::<MessageSender>::new(world, member)));
        }
    }
}

fn new_world(seed: u64, plant: Option<Plant>) -> Result<World> {
    let mut rng = StdRng::seed_from_u64(seed);
    let scenario = Scenario::draw(seed, &mut rng);
    let clock = Clock::default();
    Ok(World {
        plant,
        topic: "t".parse()?,
        statements: Vec::new(),
        network: Network::new(scenario.network, clock.clone(), StdRng::from_rng(&mut rng)),
        checker: Checker::new(scenario.lock),
        counts: Counts::default(),
        trace: Vec::new(),
        scenario,
        clock,
        rng,
    })
}

fn new_members(world: &mut World, rules: &MemoryAuthority) -> Result<BTreeMap<Node, Arc<Identity>>> {
    let mut identities = BTreeMap::new();
    for node in [&Node::PUBLISHERS[..], &Node::READERS, &[Node::Auditor]].concat() {
        let identity = Identity::member(node.name().parse()?, rules.ledger().key(), &mut world.rng);
        identities.insert(node, identity.into());
    }
    Ok(identities)
}

/// Appoints the broker, adds the members, makes the topic and grants it. Returns the broker's identity.
fn sign_zone(
    world: &mut World,
    rules: &mut MemoryAuthority,
    members: &BTreeMap<Node, Arc<Identity>>,
) -> Result<Identity> {
    let kind = world.scenario.lock;
    let lock = LOCKS.iter().find(|lock| lock.kind() == kind).expect("there is a lock of each kind");
    let retain_s = world.scenario.has_retention.then_some(RETENTION.as_secs());
    let cards: Vec<_> = members.values().map(|member| member.card()).collect();
    let topic = &world.topic;
    let committed = rules.commit(world.clock.now().wall.as_secs(), &mut world.rng, |draft| {
        let broker = draft.add_broker("broker".parse()?, None)?;
        draft.add_members(&cards)?;
        draft.create_topic(
            topic,
            lock.clone(),
            Settings { retain_s, ..Settings::default() },
            Compression::None,
        )?;
        for &node in members.keys().filter(|node| **node != Node::LateReader) {
            authority::grant(draft, topic, kind, node)?;
        }
        Ok(broker)
    })?;
    Ok(committed.value)
}

fn statements_of<'a>(rules: &'a MemoryAuthority, chain: &'a ChainId) -> impl Iterator<Item = &'a Accepted> {
    rules.entries().iter().filter(move |entry| entry.chain == *chain)
}

fn peer(identity: &Identity) -> Peer {
    let credential = Credential { key: identity.signing_key().public().clone(), appointment: None };
    Peer { id: identity.id(), credential: credential.into(), time: None }
}
