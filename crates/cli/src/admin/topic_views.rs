//! Printing topics, for `veilbus topic list` and `topic info`.

use veilbus_authority::{AggregateInfo, Direction, Field, LinkInfo, Subscriber, TopicDetails, TopicInfo};
use veilbus_envelope::{Compression, Result, topic::Settings};

use super::wording;
use crate::{
    listing::{Style, names},
    report::count,
    values::{show_retention, show_seconds, show_size},
};

/// A label, and the text after it.
type Line = (&'static str, String);

pub fn print_list(topics: &[TopicInfo], style: Style) -> Result<()> {
    let titles =
        ["NAME", "LOCK", "EPOCH", "MESSAGES", "SIZE", "RETAIN", "PUBLISHERS", "SUBSCRIBERS", "COMPRESS"];
    style.list(topics, titles, |topic| {
        [
            topic.name.to_string(),
            topic.lock.into(),
            topic.epoch.to_string(),
            names(topic.messages),
            names(topic.bytes.map(show_size)),
            retention(topic),
            topic.publishers.len().to_string(),
            topic.subscribers.len().to_string(),
            topic.compress.to_string(),
        ]
    })?;
    for warning in topics.iter().filter_map(TopicInfo::warning) {
        wording::warn(&warning);
    }
    Ok(())
}

pub fn print_details(details: &TopicDetails, style: Style) -> Result<()> {
    let mut lines = settings_lines(&details.info);
    lines.extend(log_lines(&details.info));
    lines.extend(reach_lines(details));
    style.show(details, lines)?;
    if let Some(warning) = details.info.warning() {
        wording::warn(&warning);
    }
    Ok(())
}

fn retention(topic: &TopicInfo) -> String {
    show_retention(&Settings { retain_s: topic.retain_s, retain_bytes: topic.retain_bytes, expiry_s: None })
}

fn settings_lines(topic: &TopicInfo) -> Vec<Line> {
    let keys = if topic.per_publisher_keys { ", with a key for each publisher" } else { "" };
    let mut lines = vec![
        ("topic", topic.name.to_string()),
        ("lock", format!("{} ({}){keys}", topic.lock, topic.parameters)),
    ];
    if let Some(layer) = topic.standard_layer {
        let since = topic.upgraded_in.map(|epoch| format!(", from epoch {epoch} on")).unwrap_or_default();
        lines.push(("standard layer", format!("{layer}{since}")));
    }
    let expiry = match topic.expiry_s.zip(topic.expires) {
        Some((time, date)) => format!("{}; the epoch holds until {date}", show_seconds(time)),
        None => "never".into(),
    };
    lines.push(("epoch", topic.epoch.to_string()));
    lines.push(("retention", retention(topic)));
    lines.push(("expiry", expiry));
    lines.push(("publishers", names(&topic.publishers)));
    lines.push(("subscribers", names(topic.grants.iter().map(describe_subscriber))));
    if topic.compress != Compression::None {
        lines.push(("compression", topic.compress.to_string()));
    }
    if topic.hops > 1 {
        lines.push(("hops", topic.hops.to_string()));
    }
    if !topic.attributes.is_empty() {
        lines.push(("attributes", topic.attributes.join(" ")));
    }
    if let Some(aggregate) = &topic.aggregate {
        lines.extend(aggregate_lines(aggregate));
    }
    if !topic.teams.is_empty() {
        lines.push(("teams", topic.teams.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")));
    }
    lines.extend(topic.links.iter().map(|link| ("link", describe_link(link))));
    for grant in &topic.grants {
        if let Some(policy) = &grant.policy {
            lines.push(("policy", format!("{}: {policy}", grant.name)));
        }
        for (span, next) in grant.reads.iter().zip(grant.reads.iter().skip(1)) {
            lines.push(("earlier", format!("{}, before epoch {}: {span}", grant.name, next.from_epoch)));
        }
    }
    lines
}

fn aggregate_lines(aggregate: &AggregateInfo) -> Vec<Line> {
    let mut lines = Vec::new();
    let variance = if aggregate.variance { ", with variance" } else { "" };
    for Field { name, low, high, edges } in &aggregate.fields {
        let histogram =
            if edges.is_empty() { String::new() } else { format!("; buckets start at {}", names(edges)) };
        lines.push(("field", format!("{name}, {low}..{high}{variance}{histogram}")));
    }
    if !aggregate.products.is_empty() {
        lines.push(("products", names(&aggregate.products)));
    }
    let window = format!(
        "{}; needs {}, holds {} of {} each",
        show_seconds(aggregate.window_s),
        count(aggregate.min_publishers, "publisher"),
        count(aggregate.max_readings, "reading"),
        show_size(aggregate.reading_bytes as u64)
    );
    lines.push(("window", window));
    lines
}

fn log_lines(topic: &TopicInfo) -> Vec<Line> {
    let mut lines = Vec::new();
    if let TopicInfo { messages: Some(messages), next_seq: Some(next_seq), .. } = topic {
        let messages = count(*messages, "message");
        lines.push(("log", format!("{messages}; the next is number {next_seq}")));
    }
    if let TopicInfo {
        bytes: Some(bytes),
        upload_bytes: Some(upload_bytes),
        key_bytes: Some(key_bytes),
        ..
    } = topic
    {
        let size = show_size(*bytes);
        let uploads = show_size(*upload_bytes);
        let keys = show_size(*key_bytes);
        lines.push(("size", format!("{size}, of which {keys} in keys and {uploads} in unfinished uploads")));
    }
    if let TopicInfo {
        deliveries: Some(made),
        deliveries_left: Some(left),
        delivery_budget: Some(budget),
        ..
    } = topic
    {
        lines.push(("deliveries", format!("{made} of {budget} in this epoch; {left} left")));
    }
    lines
}

fn reach_lines(details: &TopicDetails) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some(behind) = &details.publishers_behind
        && !behind.is_empty()
    {
        let epoch = details.info.epoch;
        lines.push(("publishers behind", format!("{} (nothing signed in epoch {epoch} yet)", names(behind))));
    }
    for relay in details.relays_behind.iter().flatten() {
        let end = relay.lease_ends.map_or("it is upgraded".into(), |end| end.to_string());
        lines.push(("relay behind", format!("{} lacks a revocation, and may serve until {end}", relay.name)));
    }
    lines
}

fn describe_subscriber(subscriber: &Subscriber) -> String {
    let mut notes = Vec::new();
    if subscriber.authority {
        notes.push("the authority".to_owned());
    }
    if subscriber.from_epoch > 1 {
        notes.push(format!("from epoch {}", subscriber.from_epoch));
    }
    if let [.., _, newest] = &subscriber.reads[..] {
        notes.push(format!("less before epoch {}", newest.from_epoch));
    }
    if let Some(publishers) = &subscriber.publishers {
        notes.push(format!("only {}", names(publishers)));
    }
    if let Some(fields) = &subscriber.fields {
        notes.push(format!("only {}", names(fields)));
    }
    if notes.is_empty() {
        subscriber.name.to_string()
    } else {
        format!("{} ({})", subscriber.name, notes.join("; "))
    }
}

fn describe_link(link: &LinkInfo) -> String {
    let way = if link.direction == Direction::Upstream { "from" } else { "to" };
    format!(
        "{way} {} ({}); {} can follow",
        link.zone,
        link_state(link),
        count(link.links_left.into(), "more link")
    )
}

/// A link's state, with its cause if it carries nothing.
pub fn link_state(link: &LinkInfo) -> String {
    match &link.detail {
        Some(detail) => format!("{}: {detail}", link.state),
        None => link.state.to_string(),
    }
}
