//! Statements with every kind of step, and the files that carry them between zones.

use std::{rc::Rc, time::Duration};

use veilbus_envelope::{
    Compression, Digest,
    codec::{self, Kind},
    generation::{RestoreReport, RestoredLog, numbers_to_skip},
    grant::{Grant, History, Rights, TeamGrant},
    invitation::{Invitation, Promise},
    ledger::Ledger,
    link::{Hop, LinkFile, LinkTarget, Offer, Passage, VerifiedPassage},
    lock::{EpochKey, Lock, Transformer, linked_key},
    random::SystemRng,
    request::VerifiedRequest,
    signature::Unverified,
    statement::{ChainId, Change, RosterStep, Statement, TopicStep, ZoneStep},
    topic::{Confirmation, Settings},
};
use veilbus_pre::{Params, checked};

use crate::{
    Parser, TABLES_BYTES_MAX, assert_stable,
    zone::{self, NEW_EPOCH, Zone, fields, name, sign},
};

fn linkable() -> Lock {
    Lock::delegated(&checked::Params::default(), 3, false).unwrap()
}

fn grant() -> Grant {
    let publishers = vec![name("alice")];
    let policy = Some("urgent".into());
    Grant { rights: Rights::BOTH, history: History::None, publishers, policy }
}

/// The input is the change of the next statement of whichever chain it names.
pub fn chains() -> Vec<Parser> {
    let zone = Rc::new(Zone::with_every_lock());
    let changes = [
        ("zone statement", vec![zone_change()]),
        ("roster statement", roster_changes(&zone)),
        ("topic statement", topic_changes(&zone)),
        ("link statement", link_changes()),
    ];
    let parser = |(noun, changes): (_, Vec<Change>)| {
        let zone = zone.clone();
        let start = [&[codec::VERSION, Kind::Statement as u8][..], &[0; 34]].concat();
        let statement = |change| Statement { index: 0, previous: Digest::default(), time_s: 0, change };
        let samples: Vec<_> = changes
            .into_iter()
            .map(|change| codec::encode(&statement(change)).split_off(start.len()))
            .collect();
        let read = move |bytes: &[u8]| {
            let Ok(statement) = codec::decode::<Statement>(&[&start, bytes].concat()) else { return false };
            assert_stable(&statement);
            let mut ledger = zone.ledger.clone();
            let signed = ledger.sign(zone.authority.signing_key(), u64::MAX, statement.change);
            signed.inspect(|signed| assert_usable(&ledger, &signed.chain)).is_ok()
        };
        Parser::new(noun, samples, read).taking(TABLES_BYTES_MAX)
    };
    changes.map(parser).into_iter().chain([confirmation(), restore_report()]).collect()
}

fn confirmation() -> Parser {
    let mut zone = Zone::new(1);
    let topic = name("delegated");
    zone.create(linkable());
    let settings = Settings { expiry_s: Some(60), ..Settings::default() };
    zone.sign(Change::Topic(topic.clone(), vec![TopicStep::Configure(settings)]));
    let signed_at = |time_s| zone.ledger.clone().confirm(zone.authority.signing_key(), time_s, &topic);
    let samples = [30, 1 << 40].map(|time_s| fields(&signed_at(time_s).unwrap().unwrap().bytes));
    Parser::new("confirmation", samples, move |bytes| {
        let mut ledger = zone.ledger.clone();
        assert!(ledger.accept_confirmation(sign(&zone.member, Kind::Confirmation, bytes)).is_err());
        let signed = sign(&zone.authority, Kind::Confirmation, bytes);
        let Ok(Some(accepted)) = ledger.accept_confirmation(signed.clone()) else { return false };
        let claim = Unverified::<Confirmation>::parse(&signed).unwrap().claim;
        assert_stable(&claim);
        assert_eq!(Some(claim.head), zone.ledger.last_hash(&accepted.chain), "it confirms another statement");
        assert!(ledger.accept_confirmation(signed).unwrap().is_none(), "a repeat is taken for news");
        assert_usable(&ledger, &accepted.chain);
        true
    })
    .taking(TABLES_BYTES_MAX)
}

/// Asks what brokers and members ask of a topic whose chain they have accepted.
fn assert_usable(ledger: &Ledger, chain: &ChainId) {
    let ChainId::Topic(name) = chain else { return };
    let Some(topic) = ledger.topic(name) else { return };
    let lock = topic.lock().unwrap();
    let epoch = topic.epoch();
    topic.epoch_id(epoch).expect("a topic has an epoch");
    assert!(topic.holders(epoch).any(|holder| holder.reader.is_none()) || lock.has_publisher_keys());
    let _ = (lock.parameters(), lock.capsule_bytes(), lock.budget().map(|tau| tau.map(|tau| tau.due_at())));
    let _ = (lock.upgraded(), topic.lock_of(topic.first_epoch), topic.upgraded_in());
    for link in topic.links.values() {
        let _ = topic.first_unkeyed_epoch(link);
        let _ = topic.lock_of_next_key(link);
    }
    let _ = (
        topic.hops_left(),
        topic.expires_s(Duration::ZERO),
        topic.reading_publisher(),
        LinkFile::path(ledger, topic),
    );
}

fn zone_change() -> Change {
    let broker = Digest([3; 32]);
    let address = || "[::1]:7420".parse().unwrap();
    Change::Zone(vec![
        ZoneStep::AddAddress(address()),
        ZoneStep::RemoveAddress(address()),
        ZoneStep::AddBroker(name("relay"), broker),
        ZoneStep::MakeRelay(broker),
        ZoneStep::Lease { relay: broker, seconds: 60 },
        ZoneStep::RemoveBroker(broker),
        ZoneStep::AcceptRestore { restore: [4; 16], topics: 1 },
        ZoneStep::Linkable(linkable().params_bytes().unwrap().clone()),
    ])
}

fn roster_changes(zone: &Zone) -> Vec<Change> {
    use RosterStep::*;

    let team = || name("team");
    let member = zone.member.id();
    let card = zone::identity("bob", zone.ledger.key(), 7).card();
    let grants = vec![Promise { topic: name("compact"), first_epoch: 1, grant: grant() }];
    let terms =
        Invitation { key: card.verifying.clone(), uses: 1, expires_s: 9, grants, teams: vec![team()] };
    let changes = [
        vec![CreateTeam(team()), JoinTeam(team(), member), LeaveTeam(team(), member), DeleteTeam(team())],
        vec![Invite(terms.into()), Redeem(card.id(), card.clone().into()), Withdraw(card.id())],
        vec![Remove(member), Add(card.into())],
    ];
    changes.map(Change::Roster).into()
}

fn restore_report() -> Parser {
    let log = RestoredLog { end_seq: 41, replica_since: Some(1) };
    let report =
        RestoreReport { zone: Zone::new(1).ledger.id(), restore: [4; 16], logs: [(name("t"), log)].into() };
    Parser::new("restore report", [codec::encode(&report)], |bytes| {
        let Ok(report) = codec::decode::<RestoreReport>(bytes) else { return false };
        assert_stable(&report);
        for log in report.logs.values() {
            let lost = numbers_to_skip(&[], log.end_seq);
            assert!(lost.is_none_or(|lost| log.end_seq < lost.end && lost.end < 1 << 53));
        }
        true
    })
}

fn topic_changes(zone: &Zone) -> Vec<Change> {
    use TopicStep::*;

    let member = zone.member.id();
    let alice = || name("alice");
    let team = || name("team");
    let short_key = zone.member.card().verifying.short_key();
    let lending = vec![
        Configure(Settings { retain_s: Some(60), retain_bytes: None, expiry_s: Some(60) }),
        AllowTeam(TeamGrant { team: team(), grant: grant(), from_epoch: 1 }),
        ForTeams,
        AllowPublish { name: alice(), member, short_key },
        AllowSubscribe { name: alice(), member, from_epoch: 1, publisher: None },
        Condition { member, rights: Rights::BOTH, team: Some(team()) },
        RevokeTeam(team(), Rights::PUBLISH),
    ];
    let strike = NoteStrike { reader: member, epoch: 1, publisher: member, broker: member };
    let changes = [
        ("delegated", lending),
        ("delegated", vec![Compress(Compression::Zstd), NEW_EPOCH]),
        ("delegated", vec![NEW_EPOCH, NewGeneration { restore: [4; 16], lost: 3..100 }]),
        ("compact", vec![strike, RevokePublish(member), RevokeSubscribe(member), NEW_EPOCH]),
        ("attribute", vec![AllowPolicy { name: alice(), member, from_epoch: 1, policy: "level<2".into() }]),
        ("aggregate", vec![AllowFields { name: alice(), member, from_epoch: 1, fields: 1 }]),
    ];
    let again = zone.ledger.topics().map(|topic| {
        Change::Topic(topic.name.clone(), vec![Delete, Create(topic.lock().unwrap().clone()), NEW_EPOCH])
    });
    changes.map(|(topic, steps)| Change::Topic(name(topic), steps)).into_iter().chain(again).collect()
}

fn link_changes() -> Vec<Change> {
    use TopicStep::*;

    let path = vec![Hop { name: name("other"), key: Zone::new(2).ledger.key().clone(), first_epoch: 1 }];
    let linked = [vec![Create(linkable()), NEW_EPOCH], link_to(&Zone::new(2), Digest::default())].concat();
    let following = vec![Create(linkable()), Follow(path), NEW_EPOCH, Unfollow];
    let old = Lock::OneLayerDelegated {
        params: Params::default_capsule().to_bytes().into(),
        publisher_keys: false,
    };
    let upgraded = vec![Create(old), Relock(linkable()), NEW_EPOCH];
    [linked, following, upgraded].map(|steps| Change::Topic(name("linked"), steps)).into()
}

fn link_to(other: &Zone, key: Digest) -> Vec<TopicStep> {
    vec![
        TopicStep::AllowLink {
            name: name("other"),
            key: other.ledger.key().clone(),
            from_epoch: 1,
            since: 1,
        },
        TopicStep::KeyLink { zone: other.ledger.id(), to_epoch: 1, key },
    ]
}

pub fn links() -> Vec<Parser> {
    let mut upstream = Zone::new(1);
    let mut downstream = Zone::new(2);
    let lock = linkable();
    upstream.create(lock.clone());
    let public_key = linked_key(&[9; 32].into(), lock.params_bytes().unwrap(), upstream.ledger.id()).unwrap();
    let target = LinkTarget { epoch: 1, public_key };
    upstream.sign(Change::Topic(name("delegated"), link_to(&downstream, target.digest())));
    let path = LinkFile::path(&upstream.ledger, upstream.topic("delegated")).unwrap();
    let steps = vec![TopicStep::Create(lock), TopicStep::Follow(path), NEW_EPOCH];
    downstream.sign(Change::Topic(name("delegated"), steps));
    let upstream = Rc::new(upstream);
    let downstream = Rc::new(downstream);
    vec![
        offer(&upstream, downstream.clone()),
        link_file(upstream.clone(), &downstream),
        passage(&upstream, downstream.clone(), &target),
        key(upstream, downstream),
    ]
}

fn passage(upstream: &Zone, downstream: Rc<Zone>, target: &LinkTarget) -> Parser {
    let issuer = upstream.issuer("delegated");
    let broker = Transformer::new(&linkable(), &issuer.epoch_key(None, &mut SystemRng).unwrap()).unwrap();
    let route = broker
        .route(&issuer.link_key(None, downstream.ledger.id(), target, &mut SystemRng).unwrap())
        .unwrap();
    let target = target.digest();
    Parser::new("passage", [route.passage(None).unwrap().unwrap().0], move |bytes| {
        let passage = Passage::verify(Some(&Passage(bytes.to_vec().into())), downstream.topic("delegated"));
        let assert_signed = |passage: &VerifiedPassage| {
            assert_eq!((passage.source(), passage.target()), (Some((1, None)), Some(target)));
        };
        passage.inspect(assert_signed).is_ok()
    })
}

fn offer(upstream: &Zone, downstream: Rc<Zone>) -> Parser {
    let params = linkable().params_bytes().unwrap().clone();
    let id = upstream.ledger.id();
    let keys = vec![(params.clone(), linked_key(&[9; 32].into(), &params, id).unwrap())];
    let zone = downstream.file();
    let topic = name("delegated");
    let offer = Offer { zone, upstream: (name("zone"), id), topic, since: Some(1), epoch: 1, keys };
    Parser::new("offer", [&codec::encode(&offer)[2..]], move |bytes| {
        let Ok((offer, ledger)) = Offer::read(&sign(&downstream.authority, Kind::Offer, bytes)) else {
            return false;
        };
        assert_eq!(ledger.id(), downstream.ledger.id(), "the offer is not its signer's");
        assert_stable(&offer);
        true
    })
}

fn link_file(upstream: Rc<Zone>, downstream: &Zone) -> Parser {
    let chains = [ChainId::Zone, ChainId::Topic(name("delegated"))];
    let file = LinkFile {
        key: upstream.ledger.key().clone(),
        downstream: (name("other"), downstream.ledger.id()),
        topic: name("delegated"),
        chains: chains.map(|chain| (chain.to_string(), upstream.chain(&chain))).into(),
    };
    Parser::new("link file", [&codec::encode(&file)[2..]], move |bytes| {
        let Ok((file, ledger)) = LinkFile::read(&sign(&upstream.authority, Kind::LinkFile, bytes)) else {
            return false;
        };
        for chain in ledger.chains() {
            assert_eq!(ledger.last_hash(chain), upstream.ledger.hash_at(chain, ledger.length(chain) - 1));
            assert_usable(&ledger, chain);
        }
        assert_stable(&file);
        true
    })
}

/// The request in which a downstream zone sends the key of its new epoch.
fn key(upstream: Rc<Zone>, downstream: Rc<Zone>) -> Parser {
    let issued = downstream
        .issuer("delegated")
        .epoch_key(Some(upstream.ledger.id().key_id()), &mut SystemRng)
        .unwrap();
    Parser::new("link's key", [fields(&issued.signed)], move |bytes| {
        let request = sign(&downstream.authority, Kind::EpochKey, bytes);
        let verified = VerifiedRequest::verify(&upstream.ledger, downstream.ledger.id().key_id(), &request);
        verified.inspect(|_| assert_stable(&Unverified::<EpochKey>::parse(&request).unwrap().claim)).is_ok()
    })
}
