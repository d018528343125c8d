//! `veilbus topic list` and `topic info`, for the authority and for members.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use serde::Serialize;
use veilbus_client::TopicStatus;
use veilbus_envelope::{
    ErrorKind, Name, Result,
    identity::Role,
    topic::{Topic, denied},
};
use veilbus_home::{Home, memory::Memory, now};

use crate::{
    Reach,
    admin::Route,
    listing::{Style, names},
    report::{count, say},
    values::{show_retention, show_seconds, show_size},
};

/// What is known of a topic. The fields about the log are null if the broker is away.
#[derive(Serialize)]
struct Summary {
    name: Name,
    lock: &'static str,
    parameters: String,
    hops: u32,
    per_publisher_keys: bool,
    /// The definitions, as `topic create` took them.
    attributes: Vec<String>,
    epoch: u64,
    retain_s: Option<u64>,
    retain_bytes: Option<u64>,
    expiry_s: Option<u64>,
    expires: Option<String>,
    publishers: Vec<Name>,
    subscribers: Vec<Name>,
    grants: Vec<Subscriber>,
    messages: Option<u64>,
    first_seq: Option<u64>,
    next_seq: Option<u64>,
    bytes: Option<u64>,
    deliveries: Option<u64>,
    delivery_budget: Option<u64>,
    deliveries_left: Option<u64>,
    rotation_due: bool,
    #[serde(skip)]
    has_expired: bool,
    #[serde(skip)]
    retention: String,
}

#[derive(Serialize)]
struct Subscriber {
    name: Name,
    from_epoch: u64,
    /// Null for all of them.
    publishers: Option<Vec<Name>>,
    authority: bool,
    /// On an attribute topic: what it may read in the current epoch.
    policy: Option<String>,
}

pub async fn list(home: &Path, route: Route, style: Style) -> Result<()> {
    let (_, topics) = summaries(home, route).await?;
    let titles = ["NAME", "LOCK", "EPOCH", "MESSAGES", "SIZE", "RETAIN", "PUBLISHERS", "SUBSCRIBERS"];
    style.list(&topics, titles, |topic| {
        [
            topic.name.to_string(),
            topic.lock.into(),
            topic.epoch.to_string(),
            names(topic.messages),
            names(topic.bytes.map(show_size)),
            topic.retention.clone(),
            topic.publishers.len().to_string(),
            topic.subscribers.len().to_string(),
        ]
    })?;
    topics.iter().for_each(Summary::warn);
    Ok(())
}

pub async fn info(home: &Path, name: &Name, route: Route, style: Style) -> Result<()> {
    let (role, topics) = summaries(home, route).await?;
    let topic = topics.iter().find(|topic| topic.name == *name).ok_or_else(|| match role {
        Role::Authority => veilbus_authority::unknown("topic", name, "topic list"),
        _ => denied(name, "use"),
    })?;
    style.show(topic, topic.lines())?;
    topic.warn();
    Ok(())
}

async fn summaries(home: &Path, route: Route) -> Result<(Role, Vec<Summary>)> {
    let logs = Reach::impatient(route.broker).client(home)?.topics().await;
    let home = Home::open(home)?;
    let role = home.identity.role();
    let logs = match logs {
        Err(away) if role == Role::Authority && away.kind() != ErrorKind::Tampered => {
            say(format_args!("warning: the state of the logs is unknown: {away}"));
            Vec::new()
        }
        logs => logs?,
    };
    let ledger = Memory::open(&home)?.whole_ledger()?;
    let topics = ledger.topics().map(|topic| (topic, logs.iter().find(|log| log.name == *topic.name)));
    // A member's home also remembers topics on which its grant has ended.
    let current = topics.filter(|(_, log)| role == Role::Authority || log.is_some());
    Ok((role, current.map(|(topic, log)| Summary::new(topic, log)).collect::<Result<_>>()?))
}

impl Summary {
    fn new(topic: &Topic, log: Option<&TopicStatus>) -> Result<Self> {
        let (lock, settings) = (topic.lock()?, &topic.settings);
        let (budget, deliveries) = (lock.budget()?, log.map(|log| log.deliveries));
        let mut publishers: Vec<_> = topic.publishers().map(|(_, name)| name.clone()).collect();
        publishers.sort();
        let subscribers = topic.readers.iter().map(|(id, reader)| Subscriber {
            name: reader.name.clone(),
            from_epoch: reader.first_epoch(),
            publishers: reader
                .approvals
                .keys()
                .map(|approved| approved.as_ref().map(|(name, _)| name.clone()))
                .collect(),
            authority: *id == topic.zone,
            policy: topic.schema().map(|_| reader.policy(topic.epoch()).to_string()),
        });
        let mut grants: Vec<_> = subscribers.collect();
        grants.sort_by(|a, b| a.name.cmp(&b.name));
        let has_expired = topic.has_expired(now());
        let date = |seconds| humantime::format_rfc3339(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        Ok(Self {
            name: topic.name.clone(),
            lock: lock.name(),
            parameters: lock.parameters()?,
            hops: lock.hops()?,
            per_publisher_keys: lock.has_publisher_keys(),
            attributes: topic.schema().iter().flat_map(|schema| schema.definitions()).collect(),
            epoch: topic.epoch(),
            retain_s: settings.retain_s,
            retain_bytes: settings.retain_bytes,
            expiry_s: settings.expiry_s,
            expires: topic.expires_s().map(|seconds| date(seconds).to_string()),
            publishers,
            subscribers: grants
                .iter()
                .filter(|grant| !grant.authority)
                .map(|grant| grant.name.clone())
                .collect(),
            grants,
            messages: log.map(|log| log.seqs.end - log.seqs.start),
            first_seq: log.map(|log| log.seqs.start),
            next_seq: log.map(|log| log.seqs.end),
            bytes: log.map(|log| log.bytes),
            deliveries,
            delivery_budget: budget.map(|budget| budget.0),
            deliveries_left: budget.zip(deliveries).map(|(budget, made)| budget.0.saturating_sub(made)),
            rotation_due: budget.zip(deliveries).is_some_and(|(budget, made)| made >= budget.due_at())
                || has_expired,
            has_expired,
            retention: show_retention(settings),
        })
    }

    fn lines(&self) -> Vec<(&'static str, String)> {
        let keys = if self.per_publisher_keys { ", with a key for each publisher" } else { "" };
        let expiry = self.expiry_s.zip(self.expires.as_ref());
        let mut lines = vec![
            ("topic", self.name.to_string()),
            ("lock", format!("{} ({}){keys}", self.lock, self.parameters)),
            ("epoch", self.epoch.to_string()),
            ("retention", self.retention.clone()),
            (
                "expiry",
                expiry.map_or("never".into(), |(time, date)| {
                    format!("{}; the epoch holds until {date}", show_seconds(time))
                }),
            ),
            ("publishers", names(&self.publishers)),
            ("subscribers", names(self.grants.iter().map(Subscriber::describe))),
        ];
        lines.extend((!self.attributes.is_empty()).then(|| ("attributes", self.attributes.join(" "))));
        let policy =
            |grant: &Subscriber| Some(("policy", format!("{}: {}", grant.name, grant.policy.as_ref()?)));
        lines.extend(self.grants.iter().filter_map(policy));
        if let (Some(messages), Some(next_seq), Some(bytes)) = (self.messages, self.next_seq, self.bytes) {
            let size = show_size(bytes);
            lines.push((
                "log",
                format!(
                    "{} in {size}, keys included; the next is number {next_seq}",
                    count(messages, "message")
                ),
            ));
        }
        if let (Some(made), Some(left), Some(budget)) =
            (self.deliveries, self.deliveries_left, self.delivery_budget)
        {
            lines.push(("deliveries", format!("{made} of {budget} in this epoch; {left} left")));
        }
        lines
    }

    fn warn(&self) {
        let name = &self.name;
        if self.has_expired {
            say(format_args!("warning: the epoch of {name} has expired, so its publishers have stopped"));
            say(format_args!("hint: the authority runs `veilbus sync`, or `veilbus topic rotate {name}`"));
        } else if self.rotation_due {
            say(format_args!(
                "warning: a rotation of {name} is due: its epoch has spent most of its deliveries"
            ));
            say(format_args!("hint: the authority runs `veilbus topic rotate {name}`"));
        }
    }
}

impl Subscriber {
    fn describe(&self) -> String {
        let notes = [
            self.authority.then(|| "the authority".to_owned()),
            (self.from_epoch > 1).then(|| format!("from epoch {}", self.from_epoch)),
            self.publishers.as_ref().map(|publishers| format!("only {}", names(publishers))),
        ];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        if notes.is_empty() { self.name.to_string() } else { format!("{} ({})", self.name, notes.join("; ")) }
    }
}
